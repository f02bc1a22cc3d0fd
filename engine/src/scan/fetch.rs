//! Getting a row group's columns from the cache or the bucket.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::DataType;
use staddle_catalog::{ColumnId, Result, SqlType};
use staddle_storage::hot::{HotColumn, Rows};
use staddle_storage::read::{Footer, ReadCounts};
use staddle_storage::stats::ColumnStats;
use staddle_storage::types::arrow_type;

use super::{PathColumn, ROW_ID, ScanFile, TableScan, path_column};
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
    /// Otherwise none is got until it is asked for.
    pub every_column: bool,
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
        let first = Vec::from_iter(0..if self.every_column { self.columns.len() } else { 0 });
        let mut fetched = Fetched { fetch: self, footer, columns, counts };
        fetched.get(&first).await?;
        Ok(fetched)
    }

    fn stats(&self, footer: &Footer, column: ColumnId) -> Option<ColumnStats> {
        let Some(path) = path_column(&self.scan.paths, column) else { return footer.stats(self.row_group, column) };
        let shred = path.shred_in(&self.scan.files[self.file].shreds, Some(self.row_group))?;
        path.stats(shred, &footer.stats(self.row_group, shred.id)?)
    }

    /// What to read for one of the scan's columns, and the path to compute from that, if any.
    fn input(&self, position: usize) -> ((ColumnId, SqlType), Option<&PathColumn>) {
        let column = self.scan.columns[position];
        let Some(path) = path_column(&self.scan.paths, column.0) else { return (column, None) };
        match path.shred_in(&self.scan.files[self.file].shreds, Some(self.row_group)) {
            None => ((path.document, SqlType::Jsonb), Some(path)),
            // No file has a column of this id, so it is all NULL.
            Some(shred) if path.is_rejects && path.stats(shred, &shred.stats).is_some() => (column, None),
            Some(shred) => ((shred.id, shred.sql_type), (!path.is_stored_as(shred)).then_some(path)),
        }
    }

    /// The values of a column that the file lacks.
    fn absent(&self, footer: &Footer, id: ColumnId, sql_type: SqlType) -> Result<HotColumn> {
        let (first_row_id, rows) = (self.scan.files[self.file].first_row_id, footer.rows(self.row_group));
        Ok(match self.scan.backfills.iter().find(|(column, _)| *column == id) {
            _ if id == ROW_ID => {
                HotColumn::counting(first_row_id as i64 + footer.first_row(self.row_group) as i64, rows)
            }
            Some((_, text)) => {
                HotColumn::encode(parse_scalar(text, sql_type, Zone::UTC)?.to_array_of_size(rows).for_client()?)
            }
            None => HotColumn::encode(new_null_array(&arrow_type(sql_type), rows)),
        })
    }

    fn may_match(&self, footer: &Footer) -> bool {
        let stats = |column| self.stats(footer, column);
        let meets_keys = |(column, keys): &(usize, Arc<KeyFilter>)| keys.may_meet(stats(self.columns[*column].0));
        self.scan.prune.may_hold(&stats) && self.keys.iter().all(meets_keys)
    }
}

impl Fetched {
    /// Gets those of these columns that it lacks, in one request.
    pub async fn get(&mut self, positions: &[usize]) -> Result<()> {
        let Self { fetch, footer, columns: Some(columns), counts } = self else { return Ok(()) };
        let (fetch, footer) = (&*fetch, &**footer);
        let (ScanFile { file, .. }, row_group) = (&fetch.scan.files[fetch.file], fetch.row_group);
        let (reader, mut lacking, mut inputs) =
            (&fetch.storage.reader, Vec::new(), BTreeMap::<ColumnId, SqlType>::new());
        for &position in positions {
            if columns[position].is_some() {
                continue;
            }
            let ((id, sql_type), path) = fetch.input(position);
            if let Some(path) = path {
                columns[position] = reader.derived(file, row_group, path).await;
                counts.cache_hits += usize::from(columns[position].is_some());
            }
            if columns[position].is_none() {
                lacking.push((position, id, path));
                inputs.insert(id, sql_type);
            }
        }
        let mut read: BTreeMap<ColumnId, Arc<HotColumn>> = BTreeMap::new();
        let mut stored: Vec<(ColumnId, DataType)> = Vec::new();
        for (&id, &sql_type) in &inputs {
            if footer.has(id) {
                stored.push((id, arrow_type(sql_type)));
            } else {
                read.insert(id, Arc::new(fetch.absent(footer, id, sql_type)?));
            }
        }
        let found = reader.columns(file, footer, row_group, &stored, counts).await?;
        read.extend(stored.iter().map(|(id, _)| *id).zip(found));
        for (position, id, path) in lacking {
            let mut column = Arc::clone(&read[&id]);
            if let Some(path) = path {
                let input = column.read(&Rows::Run(0..footer.rows(row_group)), &arrow_type(inputs[&id]));
                column = Arc::new(HotColumn::encode(path.compute(&input)?));
                reader.keep_derived(file, row_group, path, &column);
            }
            columns[position] = Some(column);
        }
        Ok(())
    }

    /// These columns, which are got first if need be.
    pub async fn at(&mut self, positions: &[usize]) -> Result<Vec<Arc<HotColumn>>> {
        self.get(positions).await?;
        Ok(positions.iter().filter_map(|&position| self.columns.as_ref()?[position].clone()).collect())
    }
}
