//! The statements that a pipe runs, and `SHOW PIPES`.

use std::collections::HashSet;
use std::sync::Arc;

use staddle_catalog::SqlType::Text;
use staddle_catalog::{Object, Result};
use staddle_planner::Input;
use staddle_planner::parse::{CopyInto, Statement};
use staddle_storage::stage::StagedFile;

use super::{Rows, Session, guard, last_write};

fn only(copy: &CopyInto, files: HashSet<StagedFile>) -> Statement {
    Statement::CopyInto(Box::new(CopyInto { only: Some(files), ..copy.clone() }))
}

impl Session {
    /// Those that `copy` would load, in order of name. It only binds, and so takes no lock and wakes no warehouse.
    pub(crate) async fn new_files(&mut self, copy: &CopyInto) -> Result<Vec<StagedFile>> {
        let statement = only(copy, HashSet::new());
        let bound = guard(None, std::future::pending(), self.bind(&statement, Input::default())).await;
        let files = bound.map(|program| last_write(&program).map_or(Vec::new(), |write| write.staged.left_out.clone()));
        self.end_with(files).await
    }

    pub(crate) async fn load_files(&mut self, copy: &CopyInto, files: HashSet<StagedFile>) -> Result<()> {
        let statement = only(copy, files);
        let loaded = guard(None, std::future::pending(), self.execute(&statement, &[])).await.map(drop);
        self.end_with(loaded).await
    }

    /// Those of this database that the role owns. An error can quote data, so no others.
    pub(super) fn pipes(&self) -> Result<Rows> {
        let catalog = self.coordinator.metadata.latest();
        let rights = self.identity(&catalog)?.rights;
        let name = |id| catalog.get(id).map(|object| object.name.clone());
        let row = |object: &Arc<Object>| {
            let pipe = object.as_pipe().filter(|_| rights.owns(object))?;
            Some([
                name(object.id),
                name(object.parent),
                name(object.owner),
                Some(String::from(if pipe.is_paused { "PAUSED" } else { "RUNNING" })),
                pipe.settings.get("warehouse").cloned(),
                Some(pipe.statement.clone()),
                pipe.last_error.clone(),
            ])
        };
        let columns = ["name", "schema_name", "owner", "state", "warehouse", "definition", "last_error"];
        Rows::shown(columns.map(|name| (name, Text)), catalog.pipes(self.database).filter_map(row))
    }
}
