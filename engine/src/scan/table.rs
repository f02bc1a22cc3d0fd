//! Reads a table.
//!
//! Threads take row groups from one queue. Each is first tested against its statistics, then its rows
//! are narrowed down on the encoded columns, and only the survivors are decoded. While it is reading from a
//! remote bucket, a thread has several row groups on their way at once.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::runtime::SpawnedTask;
use datafusion::physical_plan::metrics::Count;
use futures::StreamExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_catalog::{ColumnId, Error, Result, SqlType};
use staddle_storage::deletion::Deletions;
use staddle_storage::hot::{HotColumn, Selection};
use staddle_storage::manifest::FileRef;
use staddle_storage::prune::Condition;
use staddle_storage::shred::Shred;
use staddle_storage::types::arrow_type;

use super::fetch::{Fetch, Fetched};
use super::{PathColumn, ScanFilter, Share, metric};
use crate::join::{FilterId, KeyFilter};
use crate::operator::{Batches, Run};
use crate::runtime::QueryRuntime;
use crate::turns::{TURN, pause_after};

/// A join's filter that keeps more than this share of rows costs more than it saves. It is high because a join
/// that finds a match for every row need not copy any.
const USEFUL_PASS_RATE: f64 = 0.99;
/// A filter that is switched off is tried again on every so many row groups, in case the data changes.
const RETRY_INTERVAL: usize = 32;
/// A column of a row group is about this large, and those on their way may fill this share of the cache.
const TYPICAL_COLUMN_BYTES: usize = 512 << 10;
const CACHE_SHARE_AHEAD: usize = 4;
/// For each thread.
const COLUMNS_AHEAD: RangeInclusive<usize> = 32..=512;
const MAX_ROW_GROUPS_AHEAD: usize = 48;
const MIN_BYTES_AHEAD: usize = 64 << 20;
/// Starting a stage on another worker takes several turns of this one's threads, so none may be long.
const SHORT_TURN: Duration = Duration::from_micros(250);

/// Not stored: the `bigint` position of a row among all those in the table's files.
pub const ROW_ID: ColumnId = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanFile {
    pub file: FileRef,
    /// Other workers may have the rest.
    pub row_groups: Vec<usize>,
    pub first_row_id: u64,
    pub deletions: Option<Deletions>,
    /// Those that the scan's paths can use.
    pub shreds: Vec<Shred>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableScan {
    pub files: Vec<ScanFile>,
    /// The output's columns, then those that only filters need.
    pub columns: Vec<(ColumnId, SqlType)>,
    /// The columns that are paths into documents, by their ids from `FIRST_PATH_ID` on.
    pub paths: Vec<PathColumn>,
    /// As text, the values of columns in the files that are older than they are.
    pub backfills: Vec<(ColumnId, String)>,
    pub prune: Condition,
    pub filters: Vec<ScanFilter>,
    /// Filters that joins may publish, and the column that each applies to.
    pub join_filters: Vec<(FilterId, usize)>,
    pub share: Option<Share>,
    /// For a top-k that wants the greatest values, which are most often the latest.
    pub backwards: bool,
}

impl TableScan {
    fn queue(&self, runtime: &QueryRuntime, threads: usize) -> Queue {
        let room = runtime.storage.reader.memory_bytes / CACHE_SHARE_AHEAD / TYPICAL_COLUMN_BYTES / threads;
        let columns_ahead = room.clamp(*COLUMNS_AHEAD.start(), *COLUMNS_AHEAD.end());
        let largest = self.files.iter().map(|scanned| scanned.file.largest_chunk_bytes as usize).max().unwrap_or(0);
        let may_read_it = !self.paths.is_empty() || self.columns.iter().any(|(_, it)| !arrow_type(*it).is_primitive());
        let room_bytes = (room * TYPICAL_COLUMN_BYTES).max(MIN_BYTES_AHEAD);
        let most_ahead = if may_read_it { room_bytes / largest.max(1) } else { usize::MAX };
        let files = self.files.iter().enumerate();
        let row_groups = files.flat_map(|(index, scanned)| scanned.row_groups.iter().map(move |&group| (index, group)));
        Queue {
            row_groups: if self.backwards { row_groups.rev().collect() } else { row_groups.collect() },
            next: AtomicUsize::new(0),
            columns: self.columns.iter().map(|&(id, sql_type)| (id, arrow_type(sql_type))).collect(),
            ahead: columns_ahead.div_ceil(self.columns.len().max(1)).min(most_ahead.clamp(1, MAX_ROW_GROUPS_AHEAD)),
            early: Mutex::default(),
        }
    }

    /// With its first row groups on their way. They are fetched whatever the joins' filters turn out to be.
    pub(crate) fn started_early(self: &Arc<Self>, runtime: &QueryRuntime, partitions: usize) -> Queue {
        let mut queue = self.queue(runtime, partitions);
        let fetches = std::iter::from_fn(|| queue.take(self, runtime, Vec::new(), true)).take(partitions * queue.ahead);
        let early = fetches.map(|fetch| SpawnedTask::spawn(fetch.run())).collect();
        *queue.early.get_mut() = early;
        queue
    }

    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let join_filters =
            self.join_filters.iter().map(|&(id, column)| JoinFilter { id, column, ..JoinFilter::default() });
        let runtime = run.runtime()?;
        let queue = run.shared(|| self.queue(&runtime, run.partitions));
        let scanner = Scanner {
            queue,
            // Finding out first would cost a round trip.
            is_waiting_on_bucket: runtime.storage.bucket.is_remote(),
            runtime,
            join_filters: join_filters.collect(),
            ahead: VecDeque::new(),
            current: None,
            turn: if run.workers() > 1 { SHORT_TURN } else { TURN },
            counters: Counters::new(&run),
            scan: self,
            run,
        };
        let next = |mut scanner: Scanner| async move { Ok(scanner.next_batch().await?.map(|batch| (batch, scanner))) };
        Ok(futures::stream::try_unfold(scanner, next).boxed())
    }
}

pub(crate) struct Queue {
    row_groups: Vec<(usize, usize)>,
    next: AtomicUsize,
    columns: Arc<[(ColumnId, DataType)]>,
    /// How many row groups a thread may have on their way.
    ahead: usize,
    early: Mutex<VecDeque<SpawnedTask<Result<Fetched>>>>,
}

impl Queue {
    /// Asking for `every_column` at once saves round trips, though no row may turn out to need some.
    fn take(
        &self,
        scan: &Arc<TableScan>,
        runtime: &QueryRuntime,
        keys: Vec<(usize, Arc<KeyFilter>)>,
        every_column: bool,
    ) -> Option<Fetch> {
        let &(file, row_group) = self.row_groups.get(self.next.fetch_add(1, Ordering::Relaxed))?;
        let (scan, storage) = (Arc::clone(scan), Arc::clone(&runtime.storage));
        Some(Fetch { scan, storage, columns: Arc::clone(&self.columns), keys, file, row_group, every_column })
    }
}

#[derive(Default)]
struct JoinFilter {
    id: FilterId,
    column: usize,
    /// Absent until the join has built its table. The scan never waits for it.
    keys: Option<Arc<KeyFilter>>,
    /// A moving average.
    pass_rate: f64,
    row_groups: usize,
}

struct Counters {
    bytes_read: Count,
    cache_hits: Count,
    cache_misses: Count,
    row_groups: Count,
    row_groups_read: Count,
    dropped_by_joins: Count,
}

impl Counters {
    fn new(run: &Run) -> Self {
        Self {
            bytes_read: run.counter(metric::BYTES_READ),
            cache_hits: run.counter(metric::CACHE_HITS),
            cache_misses: run.counter(metric::CACHE_MISSES),
            row_groups: run.counter(metric::ROW_GROUPS),
            row_groups_read: run.counter(metric::ROW_GROUPS_READ),
            dropped_by_joins: run.counter(metric::ROWS_DROPPED_BY_JOINS),
        }
    }
}

struct RowGroup {
    columns: Vec<Arc<HotColumn>>,
    selection: Selection,
    /// For each of the output's columns, among the selected rows.
    has_nulls: Vec<bool>,
    cursor: usize,
}

struct Scanner {
    scan: Arc<TableScan>,
    run: Run,
    runtime: Arc<QueryRuntime>,
    queue: Arc<Queue>,
    join_filters: Vec<JoinFilter>,
    is_waiting_on_bucket: bool,
    /// Dropping one stops it.
    ahead: VecDeque<SpawnedTask<Result<Fetched>>>,
    current: Option<RowGroup>,
    turn: Duration,
    counters: Counters,
}

impl Scanner {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let busy = self.run.busy.clone();
        let _busy = busy.timer();
        loop {
            pause_after(self.turn).await;
            if let Some(group) = &mut self.current
                && let Some(rows) = group.selection.next_batch(&mut group.cursor)
            {
                let outputs = group.columns.iter().zip(self.run.schema.fields()).zip(&group.has_nulls);
                let read = |has_nulls: bool| if has_nulls { HotColumn::read } else { HotColumn::read_present };
                let arrays = outputs
                    .map(|((column, field), &has_nulls)| read(has_nulls)(column, &rows, field.data_type()))
                    .collect();
                return self.run.batch(arrays, rows.count()).map(Some);
            }
            // Its columns may be large, and not cached.
            self.current = None;
            let Some(mut fetched) = self.next_fetched().await? else { return Ok(None) };
            self.current = self.open(&mut fetched).await?;
            let counts = fetched.counts;
            if fetched.columns.is_some() {
                self.is_waiting_on_bucket = counts.bytes_fetched > 0 && self.runtime.storage.bucket.is_remote();
            }
            self.counters.row_groups.add(1);
            self.runtime.row_groups.fetch_add(1, Ordering::Relaxed);
            self.counters.row_groups_read.add(fetched.columns.is_some().into());
            self.counters.bytes_read.add(counts.bytes_fetched);
            self.counters.cache_hits.add(counts.cache_hits);
            self.counters.cache_misses.add(counts.cache_misses);
        }
    }

    fn take_from_queue(&mut self) -> Option<Fetch> {
        for filter in &mut self.join_filters {
            filter.keys = self.runtime.filter(filter.id);
        }
        let keys = self.join_filters.iter().filter_map(|filter| Some((filter.column, filter.keys.clone()?))).collect();
        self.queue.take(&self.scan, &self.runtime, keys, self.is_waiting_on_bucket)
    }

    async fn next_fetched(&mut self) -> Result<Option<Fetched>> {
        // A fair share, or one thread would be left with all of a small table.
        let share = self.queue.row_groups.len().div_ceil(self.run.partitions);
        while self.ahead.len() < share.min(self.queue.ahead) {
            let early = self.queue.early.lock().pop_front();
            let start = || {
                self.is_waiting_on_bucket.then(|| self.take_from_queue())?.map(|fetch| SpawnedTask::spawn(fetch.run()))
            };
            let Some(task) = early.or_else(start) else { break };
            self.ahead.push_back(task);
        }
        match self.ahead.pop_front() {
            Some(task) => task.join_unwind().await.map_err(Error::internal)?.map(Some),
            None => OptionFuture::from(self.take_from_queue().map(Fetch::run)).await.transpose(),
        }
    }

    /// A column is got only once some row has passed the filters before the first that needs it.
    async fn open(&mut self, fetched: &mut Fetched) -> Result<Option<RowGroup>> {
        if fetched.columns.is_none() {
            return Ok(None);
        }
        let (scan, row_group) = (Arc::clone(&self.scan), fetched.fetch.row_group);
        let ScanFile { file, deletions, .. } = &scan.files[fetched.fetch.file];
        let mut selection = Selection::all(fetched.footer.rows(row_group));
        if let Some(deletions) = deletions {
            let deleted = self.runtime.storage.reader.deleted_rows(file, deletions).await?;
            selection.remove(&deleted, fetched.footer.first_row(row_group) as u32);
        }
        // The planner puts the cheap filters first. Joins' filters are cheaper than the rest.
        let cheap = scan.filters.iter().take_while(|filter| filter.ranges.is_some()).count();
        for turn in 0..=scan.filters.len() {
            if turn == cheap && !selection.is_empty() {
                self.apply_join_filters(fetched, &mut selection).await?;
            }
            if let Some(filter) = scan.filters.get(turn).filter(|_| !selection.is_empty()) {
                filter.apply(&fetched.at(&filter.columns).await?, &self.queue.columns, &mut selection)?;
            }
        }
        if let Some(share) = scan.share.as_ref().filter(|_| !selection.is_empty()) {
            share.apply(file.range, &fetched.at(&share.key).await?, &self.queue.columns, &mut selection)?;
        }
        if selection.is_empty() {
            return Ok(None);
        }
        let columns = fetched.at(&Vec::from_iter(0..self.run.schema.fields().len())).await?;
        let has_nulls = columns.iter().map(|column| column.has_nulls_in(&selection)).collect();
        Ok(Some(RowGroup { columns, selection, has_nulls, cursor: 0 }))
    }

    async fn apply_join_filters(&mut self, fetched: &mut Fetched, selection: &mut Selection) -> Result<()> {
        let rank = |filter: &JoinFilter| {
            filter.pass_rate - f64::from(filter.keys.as_ref().is_some_and(|keys| keys.is_range()))
        };
        self.join_filters.sort_by(|left, right| rank(left).total_cmp(&rank(right)));
        let at_first = selection.count();
        let mut left = at_first;
        for filter in &mut self.join_filters {
            let Some(keys) = filter.keys.as_ref().filter(|_| left > 0) else { continue };
            filter.row_groups += 1;
            for column in fetched.at(&[filter.column]).await? {
                keys.drop_nulls(&column, selection);
                left = selection.count();
                if left > 0 && (filter.pass_rate <= USEFUL_PASS_RATE || filter.row_groups % RETRY_INTERVAL == 0) {
                    keys.apply(&column, selection);
                    let before = std::mem::replace(&mut left, selection.count());
                    filter.pass_rate = 0.25 * filter.pass_rate + 0.75 * left as f64 / before as f64;
                }
            }
        }
        self.counters.dropped_by_joins.add(at_first - left);
        Ok(())
    }
}
