//! Getting a row group's columns from the cache or the bucket.

use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::DataType;
use staddle_catalog::{ColumnId, Result};
use staddle_storage::hot::HotColumn;
use staddle_storage::read::{Footer, ReadCounts};

use super::{ROW_ID, ScanFile, TableScan};
use crate::error::ForClient;
use crate::join::KeyFilter;
use crate::runtime::WorkerStorage;
use crate::values::{Zone, parse_scalar};

/// By position in the scan, those that have been got so far.
pub type Columns = Vec<Option<Arc<HotColumn>>>;

/// It owns what it needs, so that it can run ahead of the scan.
pub struct Fetch {
    pub scan: Arc<TableScan>,
    pub storage: Arc<WorkerStorage>,
    pub columns: Arc<[(ColumnId, DataType)]>,
    /// The joins' filters that are known so far, and the column that each applies to.
    pub keys: Vec<(usize, Arc<KeyFilter>)>,
    pub file: usize,
    pub row_group: usize,
    /// The positions of the columns to get now.
    pub first: Arc<[usize]>,
}

pub struct Fetched {
    pub fetch: Fetch,
    pub footer: Arc<Footer>,
    /// Absent if the statistics rule the row group out.
    pub columns: Option<Columns>,
    pub counts: ReadCounts,
}

impl Fetch {
    pub async fn run(self) -> Result<Fetched> {
        let mut counts = ReadCounts::default();
        let footer = self.storage.reader.footer(&self.scan.files[self.file].file, &mut counts).await?;
        let columns = self.may_match(&footer).then(|| vec![None; self.columns.len()]);
        let first = Arc::clone(&self.first);
        let mut fetched = Fetched { fetch: self, footer, columns, counts };
        fetched.get(&first).await?;
        Ok(fetched)
    }

    fn may_match(&self, footer: &Footer) -> bool {
        let stats = |column| footer.stats(self.row_group, column);
        let meets_keys = |(column, keys): &(usize, Arc<KeyFilter>)| keys.may_meet(stats(self.columns[*column].0));
        self.scan.prune.may_hold(&stats) && self.keys.iter().all(meets_keys)
    }
}

impl Fetched {
    /// Gets those of these columns that it lacks, in one request.
    pub async fn get(&mut self, positions: &[usize]) -> Result<()> {
        let Some(columns) = &mut self.columns else { return Ok(()) };
        let Fetch { scan, storage, columns: types, file, row_group, .. } = &self.fetch;
        let lacking = positions.iter().copied().filter(|&position| columns[position].is_none());
        let (stored, absent): (Vec<usize>, Vec<usize>) =
            lacking.partition(|&position| self.footer.has(types[position].0));
        let (ScanFile { file, first_row_id, .. }, rows) = (&scan.files[*file], self.footer.rows(*row_group));
        if !stored.is_empty() {
            let wanted: Vec<_> = stored.iter().map(|&position| types[position].clone()).collect();
            let found = storage.reader.columns(file, &self.footer, *row_group, &wanted, &mut self.counts).await?;
            stored.into_iter().zip(found).for_each(|(position, column)| columns[position] = Some(column));
        }
        for position in absent {
            let (id, sql_type) = scan.columns[position];
            let made = match scan.backfills.iter().find(|(column, _)| *column == id) {
                _ if id == ROW_ID => {
                    HotColumn::counting(*first_row_id as i64 + self.footer.first_row(*row_group) as i64, rows)
                }
                Some((_, text)) => {
                    HotColumn::encode(parse_scalar(text, sql_type, Zone::UTC)?.to_array_of_size(rows).for_client()?)
                }
                None => HotColumn::encode(new_null_array(&types[position].1, rows)),
            };
            columns[position] = Some(Arc::new(made));
        }
        Ok(())
    }

    /// These columns, which are got first if need be.
    pub async fn at(&mut self, positions: &[usize]) -> Result<Vec<Arc<HotColumn>>> {
        self.get(positions).await?;
        Ok(positions.iter().filter_map(|&position| self.columns.as_ref()?[position].clone()).collect())
    }
}
