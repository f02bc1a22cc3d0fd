//! The statements that a pipe runs, and `SHOW PIPES`.

use std::collections::HashSet;

use staddle_catalog::{Catalog, Result, Rights};
use staddle_planner::parse::{CopyInto, Statement};
use staddle_planner::{Input, Listing};
use staddle_storage::stage::StagedFile;

use super::{Session, guard, last_write};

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

    pub(crate) async fn load_files(&mut self, text: &str, copy: &CopyInto, files: HashSet<StagedFile>) -> Result<()> {
        let statement = only(copy, files);
        let loaded = guard(None, std::future::pending(), self.submit(text, &statement, &[])).await.map(drop);
        self.end_with(loaded).await
    }

    /// Those of this database that the role owns. An error can quote data, so no others.
    pub(super) fn pipes(&self, catalog: &Catalog, rights: &Rights) -> Listing {
        let mut listing = Listing::new("name schema_name owner state warehouse definition last_error");
        let name = |id| catalog.get(id).map(|object| &object.name);
        for (object, pipe) in
            catalog.pipes(self.database).filter(|it| rights.owns(it)).filter_map(|it| Some((it, it.as_pipe()?)))
        {
            let state = if pipe.is_paused { "PAUSED" } else { "RUNNING" };
            listing.add(&[
                &object.name,
                &name(object.parent),
                &name(object.owner),
                &state,
                &pipe.settings.get("warehouse"),
                &pipe.statement,
                &pipe.last_error,
            ]);
        }
        listing
    }
}
