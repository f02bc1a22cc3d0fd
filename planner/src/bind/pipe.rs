//! `CREATE PIPE`.

use std::collections::BTreeMap;

use staddle_catalog::{Kind, Pipe, Privilege, Result};

use super::{Binder, refuse};
use crate::parse::CopyInto;
use crate::resources::whole_path_pattern;

/// Those that decide what a `COPY INTO` means, and where it runs.
const KEPT_SETTINGS: [&str; 3] = ["search_path", "TimeZone", "warehouse"];

impl Binder<'_> {
    /// Finds now the mistakes that need no look at the files. Every run checks its owner's rights again.
    pub(super) fn pipe(&self, copy: &CopyInto, text: &str) -> Result<Pipe> {
        let (table, stage) =
            (self.find_exactly(Kind::Table, &copy.table)?, self.find(Kind::Stage, &copy.source.stage)?);
        refuse([(self.is_temporary(table) || self.is_temporary(stage), "a pipe that uses a temporary object")])?;
        self.require(Privilege::Insert, table)?;
        self.locate(&copy.source, Privilege::Usage)?;
        copy.pattern.as_deref().map(whole_path_pattern).transpose()?;
        let mut settings = BTreeMap::new();
        for name in KEPT_SETTINGS {
            settings.insert(name.to_owned(), self.environment.host.setting(name)?);
        }
        Ok(Pipe { statement: text.into(), settings, is_paused: false, last_error: None })
    }
}
