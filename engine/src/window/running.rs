//! Ranks, and aggregates from a partition's start to the current row or its last peer.
//!
//! The rows come sorted by partition and order. Each call carries one value from batch to batch, so a partition can be
//! of any size. Only rows whose peers may be yet to come are held back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Numeric, Result};
use staddle_storage::types::{Integer, native_array, native_values};

use super::marks::Marked;
use super::over_frames::{add_floats, widened};
use crate::Expression;
use crate::error::ForClient;
use crate::operator::{Batches, Run, in_batches};
use crate::stash::{Piece, Stash};
use crate::values::decimal::{power_of_ten, sum_overflow};

#[derive(Debug, Serialize, Deserialize)]
pub struct RunningWindow {
    pub partition: Vec<usize>,
    pub order: Vec<usize>,
    pub calls: Vec<RunningCall>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunningCall {
    pub function: Running,
    /// Of an aggregate. Unless it is only counted, it holds integers or numerics, or floats to be summed.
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
    FloatSum,
    Min,
    Max,
}

struct Progress {
    window: Arc<RunningWindow>,
    run: Run,
    /// The latest row, with its calls' values.
    last: Option<RecordBatch>,
    /// The latest row and its peers before it, whose values may still change.
    held: Vec<Piece>,
    stash: Stash,
    /// For each call: its value so far, and the rows of the partition so far.
    carried: Vec<(Option<i128>, i128)>,
}

impl RunningWindow {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let input = run.input(0, run.partition)?.map_ok(Some).chain(stream::once(ready(Ok(None))));
        let (stash, carried) = (Stash::new(&run), vec![(None, 0); self.calls.len()]);
        let mut progress = Progress { window: self, run, last: None, held: Vec::new(), stash, carried };
        Ok(input.map(move |rows| progress.next(rows?)).try_flatten().boxed())
    }
}

impl Progress {
    /// `None` is the end of the input.
    fn next(&mut self, rows: Option<RecordBatch>) -> Result<Batches> {
        let busy = self.run.busy.clone();
        let _busy = busy.timer();
        let Some(rows) = rows else { return Ok(self.release(self.last.clone())) };
        let (count, mut columns) = (rows.num_rows(), rows.columns().to_vec());
        if count == 0 {
            return Ok(stream::empty().boxed());
        }
        let marked = Marked::new(rows, &self.window.partition, &self.window.order, self.last.as_ref())?;
        for (call, carried) in self.window.calls.iter().zip(&mut self.carried) {
            columns.push(call.evaluate(&marked, carried, self.run.schema.field(columns.len()).data_type())?);
        }
        let rows = self.run.batch(columns, count)?;
        let previous = self.last.replace(rows.slice(count - 1, 1));
        if !self.window.calls.iter().any(|call| call.includes_peers) {
            return Ok(in_batches(rows));
        }
        let starts = || marked.peers.set_indices();
        let released = match starts().next() {
            Some(first) => self.release(first.checked_sub(1).map(|row| rows.slice(row, 1)).or(previous)),
            None => stream::empty().boxed(),
        };
        let settled = starts().last().unwrap_or(0);
        self.held.push(self.stash.keep(rows.slice(settled, count - settled))?);
        Ok(released.chain(in_batches(rows.slice(0, settled))).boxed())
    }

    /// Gives the held rows the values of their `last` peer.
    fn release(&mut self, last: Option<RecordBatch>) -> Batches {
        let (window, run) = (Arc::clone(&self.window), self.run.clone());
        let settle = move |piece: Piece| {
            let (mut columns, first) = (piece.read()?.columns().to_vec(), UInt32Array::from(vec![0; piece.rows]));
            let calls = window.calls.iter().zip(columns.len() - window.calls.len()..);
            for ((_, column), last) in calls.filter(|(call, _)| call.includes_peers).zip(last.iter().cycle()) {
                columns[column] = take(last.column(column), &first, None).for_client()?;
            }
            run.batch(columns, piece.rows)
        };
        stream::iter(std::mem::take(&mut self.held)).map(settle).boxed()
    }
}

impl RunningCall {
    fn evaluate(
        &self,
        marked: &Marked,
        (value, number): &mut (Option<i128>, i128),
        returns: &DataType,
    ) -> Result<ArrayRef> {
        let count = marked.rows.num_rows();
        let argument = self.argument.as_ref().map(|argument| argument.evaluate(&marked.rows)).transpose()?;
        let nulls = argument.as_ref().and_then(|argument| argument.logical_nulls());
        let inputs: Vec<i128> = match argument.filter(|_| self.function != Running::Count) {
            // A float travels as its bits.
            Some(array) if self.function == Running::FloatSum => {
                native_values::<i64>(&array).iter().map(|it| it.widen()).collect()
            }
            Some(array) => widened(&array),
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
                (Running::FloatSum, Some(sum)) => {
                    Some(add_floats(f64::from_bits(sum as u64), f64::from_bits(input as u64))?.to_bits().into())
                }
                (Running::Min, Some(least)) => Some(least.min(input)),
                (Running::Max, Some(greatest)) => Some(greatest.max(input)),
                (_, Some(sum)) => {
                    Some(sum.checked_add(input).filter(|sum| sum.unsigned_abs() < limit).ok_or_else(sum_overflow)?)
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
