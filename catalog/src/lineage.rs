//! Where the columns of tables and views come from.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{ColumnId, ObjectId};

pub type Lineage = BTreeSet<Derivation>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Derivation {
    /// Absent if the source only decides which rows there are. Of a view, its position from 1.
    pub column: Option<ColumnId>,
    pub source: SourceName,
    pub operation: String,
}

/// A column of a table, a view or a stage's files. Its ids follow it through renames. Once it is dropped, its
/// names find whatever has taken its place, as dbt's new tables do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceName {
    pub object: ObjectId,
    pub column_id: ColumnId,
    /// Database, schema and name.
    pub path: Vec<String>,
    pub column: String,
}

impl Derivation {
    pub(crate) fn supersedes(&self, old: &Self) -> bool {
        let names = |each: &Self| (each.column, each.source.path.clone(), each.source.column.clone());
        self.operation == old.operation && names(self) == names(old)
    }
}
