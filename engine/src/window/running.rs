//! Ranks, and aggregates from a partition's start to the current row or its last peer.
//!
//! The rows come sorted by partition and order. Each call carries one value from batch to batch, so a partition can be
//! of any size. Only rows whose peers may be yet to come are held back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::Operator;
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Numeric, Result, error};
use staddle_storage::types::{Integer, native_array};
use staddle_storage::with_integers;

use crate::Expression;
use crate::error::ForClient;
use crate::functions::conditional::compare;
use crate::operator::{Batches, Run, in_batches};
use crate::stash::batch_bytes;
use crate::values::decimal::power_of_ten;

#[derive(Debug, Serialize, Deserialize)]
pub struct RunningWindow {
    pub partition: Vec<usize>,
    pub order: Vec<usize>,
    pub calls: Vec<RunningCall>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunningCall {
    pub function: Running,
    /// Of an aggregate. Unless it is only counted, it holds integers or numerics.
    pub argument: Option<Expression>,
    /// `RANGE` and not `ROWS`.
    pub includes_peers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Running {
    RowNumber,
    Rank,
    DenseRank,
    Count,
    Sum,
    Min,
    Max,
}

/// Rows, and which of them start a partition, and a run of peers.
struct Marked {
    rows: RecordBatch,
    partitions: BooleanBuffer,
    peers: BooleanBuffer,
}

struct Progress {
    window: Arc<RunningWindow>,
    run: Run,
    /// The latest row that was given out, and the latest that came in.
    last_given: Option<RecordBatch>,
    last_seen: Option<RecordBatch>,
    held: Vec<RecordBatch>,
    memory: MemoryReservation,
    /// For each call: its value so far, and the rows of the partition so far.
    carried: Vec<(Option<i128>, i128)>,
}

impl RunningWindow {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let input = run.input(0, run.partition)?.map_ok(Some).chain(stream::once(ready(Ok(None))));
        let (memory, carried) = (run.reserve_memory("window"), vec![(None, 0); self.calls.len()]);
        let mut progress =
            Progress { window: self, run, last_given: None, last_seen: None, held: Vec::new(), memory, carried };
        let outputs = input.try_filter_map(move |rows| ready(progress.next(rows)));
        Ok(outputs.map_ok(in_batches).try_flatten().boxed())
    }

    fn mark(&self, rows: RecordBatch, previous: Option<&RecordBatch>) -> Result<Marked> {
        let count = rows.num_rows();
        let changes = |start: BooleanBuffer, columns: &[usize]| {
            columns.iter().try_fold(start, |changes, &column| {
                let differ = |left: &ArrayRef, right: &ArrayRef| compare(left, Operator::IsDistinctFrom, right);
                let values = rows.column(column);
                let first =
                    previous.map(|previous| differ(previous.column(column), &values.slice(0, 1))).transpose()?;
                let mut own = arrow::array::BooleanBufferBuilder::new(count);
                own.append(first.is_some_and(|first| first.value(0)));
                own.append_buffer(differ(&values.slice(0, count - 1), &values.slice(1, count - 1))?.values());
                Ok::<_, staddle_catalog::Error>(&changes | &own.finish())
            })
        };
        let partitions =
            changes(BooleanBuffer::collect_bool(count, |row| row == 0 && previous.is_none()), &self.partition)?;
        Ok(Marked { peers: changes(partitions.clone(), &self.order)?, partitions, rows })
    }
}

fn last_row(rows: &RecordBatch) -> Option<RecordBatch> {
    Some(rows.slice(rows.num_rows().checked_sub(1)?, 1))
}

impl Progress {
    /// `None` is the end of the input.
    fn next(&mut self, rows: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        let busy = self.run.busy.clone();
        let _busy = busy.timer();
        let mut complete = Vec::new();
        match rows {
            Some(rows) if rows.num_rows() == 0 => {}
            Some(rows) if self.window.calls.iter().any(|call| call.includes_peers) => {
                let previous = std::mem::replace(&mut self.last_seen, last_row(&rows));
                let start = self.window.mark(rows.clone(), previous.as_ref())?.peers.set_indices().last();
                if let Some(start) = start {
                    complete = std::mem::take(&mut self.held);
                    complete.push(rows.slice(0, start));
                    self.memory.free();
                }
                let rest = rows.slice(start.unwrap_or(0), rows.num_rows() - start.unwrap_or(0));
                self.memory.try_grow(2 * batch_bytes(&rest)).for_client()?;
                self.held.push(rest);
            }
            Some(rows) => complete.push(rows),
            None => complete = std::mem::take(&mut self.held),
        }
        if complete.iter().all(|rows| rows.num_rows() == 0) {
            return Ok(None);
        }
        let rows = concat_batches(complete[0].schema_ref(), &complete).for_client()?;
        let previous = std::mem::replace(&mut self.last_given, last_row(&rows));
        let marked = self.window.mark(rows, previous.as_ref())?;
        let mut columns = marked.rows.columns().to_vec();
        for (call, carried) in self.window.calls.iter().zip(&mut self.carried) {
            columns.push(call.evaluate(&marked, carried, self.run.schema.field(columns.len()).data_type())?);
        }
        self.run.batch(columns, marked.rows.num_rows()).map(Some)
    }
}

impl RunningCall {
    fn evaluate(
        &self,
        marked: &Marked,
        (value, number): &mut (Option<i128>, i128),
        returns: &DataType,
    ) -> Result<ArrayRef> {
        let (count, overflow) =
            (marked.rows.num_rows(), || error!(NumericValueOutOfRange, "value out of range: overflow in a sum"));
        let argument = self.argument.as_ref().map(|argument| argument.evaluate(&marked.rows)).transpose()?;
        let nulls = argument.as_ref().and_then(|argument| argument.logical_nulls());
        let inputs: Vec<i128> = match argument.filter(|_| self.function != Running::Count) {
            Some(array) => {
                with_integers!(&array, |values| values.iter().map(|value| value.widen()).collect(), Vec::new())
            }
            None => vec![1; count],
        };
        let (mut values, limit) = (Vec::with_capacity(count), power_of_ten(Numeric::MAX_PRECISION) as u128);
        for (row, input) in inputs.into_iter().enumerate() {
            if marked.partitions.value(row) {
                (*value, *number) = ((self.function == Running::Count).then_some(0), 0);
            }
            *number += 1;
            *value = match (self.function, *value) {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => *value,
                (Running::Rank | Running::DenseRank, _) if !marked.peers.value(row) => *value,
                (Running::RowNumber | Running::Rank, _) => Some(*number),
                (_, None) => Some(input),
                (Running::Min, Some(least)) => Some(least.min(input)),
                (Running::Max, Some(greatest)) => Some(greatest.max(input)),
                (_, Some(sum)) => {
                    Some(sum.checked_add(input).filter(|sum| sum.unsigned_abs() < limit).ok_or_else(overflow)?)
                }
            };
            values.push(*value);
        }
        if self.includes_peers {
            (1..count).rev().filter(|&row| !marked.peers.value(row)).for_each(|row| values[row - 1] = values[row]);
        }
        let nulls = values
            .contains(&None)
            .then(|| NullBuffer::new(BooleanBuffer::collect_bool(count, |row| values[row].is_some())));
        let values = values.into_iter().map(Option::unwrap_or_default);
        Ok(match returns.primitive_width() {
            _ if *returns == DataType::UInt64 => {
                Arc::new(UInt64Array::from_iter_values(values.map(|value| value as u64)))
            }
            Some(2) => native_array(values.map(|value| value as i16).collect::<Vec<_>>(), nulls, returns),
            Some(4) => native_array(values.map(|value| value as i32).collect::<Vec<_>>(), nulls, returns),
            Some(8) => native_array(values.map(|value| value as i64).collect::<Vec<_>>(), nulls, returns),
            _ => native_array(values.collect::<Vec<_>>(), nulls, returns),
        })
    }
}
