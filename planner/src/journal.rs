//! The tables in which coordinators record what happens. The schema `system` shows them.

use staddle_catalog::{Column, Table};

use crate::system::SystemColumn;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Journal {
    Queries,
    Accesses,
    Usage,
}

impl Journal {
    pub const ALL: [Self; 3] = [Self::Queries, Self::Accesses, Self::Usage];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queries => "query_history",
            Self::Accesses => "access_history",
            Self::Usage => "warehouse_usage",
        }
    }

    pub fn retention_days(self) -> u16 {
        if self == Self::Queries { 30 } else { 365 }
    }

    /// The first is the time. Those that start with `_` decide who sees a row, and are not shown.
    pub(crate) fn columns(self) -> &'static str {
        match self {
            Self::Queries => {
                "started_at:timestamptz query_id:uuid query_text query_tag user_name role_name database_name warehouse
                status error_code error_message duration_ms:float8 rows:int8 bytes_scanned:int8 partitions_scanned:int8
                partitions_total:int8 bytes_shuffled:int8 bytes_spilled:int8 from_cache:bool profile
                _user:int8 _role:int8 _restricted:bool"
            }
            Self::Accesses => {
                "occurred_at:timestamptz query_id:uuid user_name role_name action object_type object_name
                columns:text[] detail succeeded:bool _user:int8 _role:int8"
            }
            Self::Usage => "recorded_at:timestamptz warehouse worker_seconds:float8 bytes_scanned:int8 _warehouse:int8",
        }
    }

    pub fn table(self) -> Table {
        let declared = self.columns().split_whitespace().map(SystemColumn::parse);
        let columns: Vec<Column> =
            declared.zip(1..).map(|(each, id)| Column::new(id, each.name, each.sql_type)).collect();
        Table { last_column: columns.len() as u32, columns, ..Table::default() }
    }
}
