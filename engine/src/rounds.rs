//! Many rounds of a recursion in one go, for as long as they are small.
//!
//!   Rounds
//!     Scan latest              the rows to start from, which are not given again
//!     Compute n + 1            the recursive term, run afresh for each round
//!       RoundRows              the rows of the round before
//!     Scan all                 only for UNION: the keys of the rows so far
//!
//! Nothing here spills. A round that turns out to be large, or whose keys find no memory, is dropped whole, and the
//! coordinator runs it as a plan of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::HashSet;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};
use staddle_storage::BATCH_ROWS;
use staddle_storage::types::used_bytes;

use crate::concat::concat_rows;
use crate::error::ForClient;
use crate::operator::{Batches, Run};
use crate::runtime::QueryRuntime;

/// With more rows, the cost of a plan for each round no longer shows.
pub const MAX_SMALL_ROUND_ROWS: usize = BATCH_ROWS;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// A set's slot, the room that it keeps free, and an allocation's slack.
const BYTES_PER_KEY: usize = 64;

const START: usize = 0;
const TERM: usize = 1;
const SEEN: usize = 2;

/// Has one partition. The term gives the output's columns, and then for `UNION` the keys that tell rows apart.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rounds {
    pub max_rounds: usize,
    /// No round starts once there are this many.
    pub wanted_rows: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RoundsReport {
    pub rounds: usize,
    /// Of the last of them. These rows come last, and nothing has yet been made of them.
    pub last_rows: u64,
}

impl Rounds {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let next = |mut looping: Loop| async move { Ok(looping.next_batch().await?.map(|batch| (batch, looping))) };
        let batches = Loop::start(*self, run).map_ok(move |looping| stream::try_unfold(looping, next));
        Ok(batches.try_flatten_stream().boxed())
    }
}

struct Loop {
    limits: Rounds,
    run: Run,
    runtime: Arc<QueryRuntime>,
    /// Absent once no more rounds are to be run.
    latest: Option<RecordBatch>,
    seen: Option<Seen>,
    rows: u64,
    report: RoundsReport,
}

impl Loop {
    async fn start(limits: Rounds, run: Run) -> Result<Self> {
        let start: Vec<RecordBatch> = run.input(START, 0)?.try_collect().await?;
        let (mut latest, mut seen) = (Some(concat_rows(&run.schema, &start)?), None);
        if run.inputs.len() > SEEN {
            seen = Seen::read(&run).await?;
            latest = latest.filter(|_| seen.is_some());
        }
        Ok(Self { limits, runtime: run.runtime()?, run, latest, seen, rows: 0, report: RoundsReport::default() })
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rounds, first_row, mut bytes) = (Vec::new(), self.rows, 0);
        while self.rows - first_row < BATCH_ROWS as u64
            && bytes < MAX_BATCH_BYTES
            && let Some(latest) = self.latest.take()
            && let Some(rows) = self.round_after(latest).await?
        {
            self.report = RoundsReport { rounds: self.report.rounds + 1, last_rows: rows.num_rows() as u64 };
            self.rows += self.report.last_rows;
            bytes += rows.columns().iter().map(|column| used_bytes(column)).sum::<usize>();
            let has_room = self.report.rounds < self.limits.max_rounds && self.rows < self.limits.wanted_rows;
            self.latest = (has_room && rows.num_rows() > 0).then(|| rows.clone());
            rounds.push(rows);
        }
        self.runtime.report_rounds(self.report);
        (!rounds.is_empty()).then(|| concat_rows(&self.run.schema, &rounds)).transpose()
    }

    /// `None` if the round is dropped.
    async fn round_after(&mut self, latest: RecordBatch) -> Result<Option<RecordBatch>> {
        let mut term = self.run.input_afresh(TERM, self.runtime.for_round(latest))?;
        let (mut batches, mut count) = (Vec::new(), 0);
        while let Some(batch) = term.try_next().await? {
            count += batch.num_rows();
            if count > MAX_SMALL_ROUND_ROWS {
                return Ok(None);
            }
            batches.push(batch);
        }
        let rows = match <[RecordBatch; 1]>::try_from(batches) {
            Ok([only]) => only,
            Err(batches) => concat_rows(&self.run.inputs[TERM].schema(), &batches)?,
        };
        let (values, keys) = rows.columns().split_at(self.run.schema.fields().len());
        let rows = self.run.batch(values.to_vec(), count)?;
        let Some(seen) = &mut self.seen else { return Ok(Some(rows)) };
        seen.add(keys, &self.run)?.map(|is_new| filter_record_batch(&rows, &is_new).for_client()).transpose()
    }
}

struct Seen {
    converter: RowConverter,
    keys: HashSet<Box<[u8]>>,
    memory: MemoryReservation,
}

impl Seen {
    /// `None` if there is no memory to spare for them.
    async fn read(run: &Run) -> Result<Option<Self>> {
        let schema = run.inputs[SEEN].schema();
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = RowConverter::new(fields.collect()).for_client()?;
        let mut seen = Self { converter, keys: HashSet::default(), memory: run.reserve_memory("recursion") };
        let mut input = run.input(SEEN, 0)?;
        while let Some(batch) = input.try_next().await? {
            if seen.add(batch.columns(), run)?.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(seen))
    }

    /// Says which rows are new, or `None` if there is no memory to spare for them.
    fn add(&mut self, keys: &[ArrayRef], run: &Run) -> Result<Option<BooleanArray>> {
        let keys = self.converter.convert_columns(keys).for_client()?;
        let (mut is_new, mut bytes) = (Vec::with_capacity(keys.num_rows()), 0);
        for key in &keys {
            let was_added = self.keys.insert(key.data().into());
            bytes += usize::from(was_added) * (key.data().len() + BYTES_PER_KEY);
            is_new.push(was_added);
        }
        Ok((run.has_spare_memory(bytes) && self.memory.try_grow(bytes).is_ok()).then(|| is_new.into()))
    }
}

/// These columns of the round before.
#[derive(Debug, Serialize, Deserialize)]
pub struct RoundRows(pub Vec<usize>);

impl RoundRows {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let runtime = run.runtime()?;
        let rows = runtime.round.as_ref().ok_or_else(|| Error::internal("a round was read outside its recursion"))?;
        let columns = self.0.iter().map(|&position| Arc::clone(rows.column(position)));
        Ok(stream::iter([run.batch(columns.collect(), rows.num_rows())]).boxed())
    }
}
