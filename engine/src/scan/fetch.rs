//! Getting a row group's columns from the cache or the bucket.

use std::sync::Arc;

use arrow::datatypes::DataType;
use staddle_catalog::{ColumnId, Result};
use staddle_storage::hot::HotColumn;
use staddle_storage::read::{Footer, ReadCounts};

use super::TableScan;
use crate::join::KeyFilter;
use crate::runtime::WorkerStorage;

/// It owns what it needs, so that it can run ahead of the scan.
pub struct Fetch {
    pub scan: Arc<TableScan>,
    pub storage: Arc<WorkerStorage>,
    pub columns: Arc<[(ColumnId, DataType)]>,
    /// The joins' filters that are known so far, and the column that each applies to.
    pub keys: Vec<(usize, Arc<KeyFilter>)>,
    pub file: usize,
    pub row_group: usize,
}

pub struct Fetched {
    pub file: usize,
    pub row_group: usize,
    pub footer: Arc<Footer>,
    /// Those that the file has. Absent if the statistics rule the row group out.
    pub columns: Option<Vec<Arc<HotColumn>>>,
    pub counts: ReadCounts,
}

impl Fetch {
    pub async fn run(self) -> Result<Fetched> {
        let (reader, file, mut counts) =
            (&self.storage.reader, &self.scan.files[self.file].file, ReadCounts::default());
        let (footer, mut columns) = (reader.footer(file, &mut counts).await?, None);
        if self.may_match(&footer) {
            let stored: Vec<_> = self.columns.iter().filter(|(id, _)| footer.has(*id)).cloned().collect();
            columns = Some(reader.columns(file, &footer, self.row_group, &stored, &mut counts).await?);
        }
        Ok(Fetched { file: self.file, row_group: self.row_group, footer, columns, counts })
    }

    fn may_match(&self, footer: &Footer) -> bool {
        let stats = |column| footer.stats(self.row_group, column);
        let meets_keys = |(column, keys): &(usize, Arc<KeyFilter>)| keys.may_meet(stats(self.columns[*column].0));
        self.scan.prune.may_hold(&stats) && self.keys.iter().all(meets_keys)
    }
}
