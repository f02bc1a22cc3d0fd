//! Calls over a frame that moves with the row, `lag` and `lead` among them.
//!
//! The rows come sorted by partition and order. A row is given out once a row past its frame has been seen, and is kept
//! for as long as a later frame can reach it. So only a frame that runs to the partition's end holds all of that.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;

use super::marks::Marked;
use super::over_frames::{OverFrame, widened};
use crate::Expression;
use crate::concat::concat_rows;
use crate::error::ForClient;
use crate::operator::{Batches, Run, in_batches};
use crate::stash::batch_bytes;

/// For a call: a row's frame, its value as a wide integer, and a running total.
const WORKING_BYTES_PER_ROW: usize = 64;

/// Stands for infinity in a timestamp that distances are measured from. It is past every timestamp, with room to add to.
pub const INFINITE_KEY: i64 = 7_000_000_000_000_000_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct MovingWindow {
    pub partition: Vec<usize>,
    pub order: Vec<usize>,
    /// Of the first column of `order`.
    pub is_descending: bool,
    pub has_nulls_first: bool,
    pub calls: Vec<MovingCall>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MovingCall {
    pub function: OverFrame,
    pub argument: Expression,
    pub start: End,
    pub end: End,
}

/// One end of a frame. What precedes the row is negative.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    Unbounded,
    Rows(i64),
    Peers,
    /// From the row's one sort key, which is a numeric or a timestamp.
    Distance(i128),
}

struct Progress {
    window: Arc<MovingWindow>,
    run: Run,
    kept: Vec<RecordBatch>,
    /// How many of the kept rows have been given out.
    given: usize,
    /// How many more must come before they are gone over again. As many as were kept, which keeps the work linear.
    awaited: usize,
    memory: MemoryReservation,
}

/// The runs that begin at each of `starts`.
fn runs(starts: &BooleanBuffer) -> impl Iterator<Item = Range<usize>> {
    starts.set_indices().zip(starts.set_indices().skip(1).chain([starts.len()])).map(|(start, end)| start..end)
}

impl MovingWindow {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let input = run.input(0, run.partition)?.map_ok(Some).chain(stream::once(ready(Ok(None))));
        let memory = run.reserve_memory("window");
        let mut progress = Progress { window: self, run, kept: Vec::new(), given: 0, awaited: 0, memory };
        Ok(input.map(move |rows| progress.next(rows?)).try_flatten().boxed())
    }

    /// The sort keys, ascending, each with whether it is finite. NULL is beyond every value.
    fn places(&self, rows: &RecordBatch) -> Vec<(i128, bool)> {
        let keys = rows.column(self.order[0]);
        let is_timestamp = matches!(keys.data_type(), DataType::Timestamp(..));
        let place = |(row, key): (usize, i128)| match keys.is_valid(row) {
            true => {
                (if self.is_descending { -key } else { key }, !is_timestamp || key.abs() < i128::from(INFINITE_KEY))
            }
            false => (if self.has_nulls_first { i128::MIN } else { i128::MAX }, false),
        };
        widened(keys).into_iter().enumerate().map(place).collect()
    }

    /// For each row, the first row of its frame, or with `is_last` the row after it.
    fn ends(&self, end: End, is_last: bool, marked: &Marked) -> Vec<usize> {
        let mut ends = Vec::with_capacity(marked.rows.num_rows());
        match end {
            End::Unbounded | End::Peers => {
                for run in runs(if end == End::Peers { &marked.peers } else { &marked.partitions }) {
                    ends.resize(run.end, if is_last { run.end } else { run.start });
                }
            }
            End::Rows(offset) => {
                let offset = offset.saturating_add(is_last.into()) as isize;
                for run in runs(&marked.partitions) {
                    ends.extend(run.clone().map(|row| row.saturating_add_signed(offset).clamp(run.start, run.end)));
                }
            }
            End::Distance(distance) => {
                let places = self.places(&marked.rows);
                for run in runs(&marked.partitions) {
                    let mut at = run.start;
                    for &(place, is_finite) in &places[run.clone()] {
                        let moved = place.saturating_add(distance).clamp(i128::MIN + 1, i128::MAX - 1);
                        let target = if is_finite { moved } else { place };
                        while at < run.end && (places[at].0 < target || is_last && places[at].0 == target) {
                            at += 1;
                        }
                        ends.push(at);
                    }
                }
            }
        }
        ends
    }

    fn frames(&self, call: &MovingCall, marked: &Marked) -> Vec<Range<usize>> {
        let (starts, ends) = (self.ends(call.start, false, marked), self.ends(call.end, true, marked));
        starts.into_iter().zip(ends).map(|(start, end)| start.min(end)..end).collect()
    }
}

impl MovingCall {
    /// What this frame and those after it need: so many rows at the partition's start, and all from some row on.
    fn reach(&self, frame: &Range<usize>) -> (usize, usize) {
        match (self.start, self.function) {
            (End::Unbounded, OverFrame::Nth(nth)) => (nth, frame.end.saturating_sub(1)),
            (End::Unbounded, OverFrame::Last) => (0, frame.end.saturating_sub(1)),
            _ => (0, frame.start),
        }
    }
}

impl Progress {
    /// `None` is the end of the input.
    fn next(&mut self, rows: Option<RecordBatch>) -> Result<Batches> {
        let busy = self.run.busy.clone();
        let (_busy, is_last) = (busy.timer(), rows.is_none());
        if let Some(rows) = rows.filter(|rows| rows.num_rows() > 0) {
            self.awaited = self.awaited.saturating_sub(rows.num_rows());
            self.memory.try_grow(self.bytes_for(&rows)).for_client()?;
            self.kept.push(rows);
        }
        if self.kept.is_empty() || self.awaited > 0 && !is_last {
            return Ok(stream::empty().boxed());
        }
        self.give(is_last).map(in_batches)
    }

    fn bytes_for(&self, rows: &RecordBatch) -> usize {
        2 * batch_bytes(rows) + rows.num_rows() * self.window.calls.len() * WORKING_BYTES_PER_ROW
    }

    fn give(&mut self, is_last: bool) -> Result<RecordBatch> {
        let window = Arc::clone(&self.window);
        let rows = concat_rows(&self.run.inputs[0].schema(), &std::mem::take(&mut self.kept))?;
        let (count, marked) = (rows.num_rows(), Marked::new(rows, &window.partition, &window.order, None)?);
        let frames: Vec<_> = window.calls.iter().map(|call| window.frames(call, &marked)).collect();
        let complete = frames.iter().map(|frames| frames.partition_point(|frame| frame.end < count));
        // The last row waits in any case: its frames say what those yet to come can reach.
        let ready = self.given..if is_last { count } else { complete.fold(count - 1, usize::min).max(self.given) };
        let mut columns = marked.rows.slice(ready.start, ready.len()).columns().to_vec();
        for (call, frames) in window.calls.iter().zip(&frames) {
            let returns = self.run.schema.field(columns.len()).data_type();
            columns.push(call.function.apply(
                &call.argument.evaluate(&marked.rows)?,
                &frames[ready.clone()],
                returns,
            )?);
        }
        if !is_last {
            let reaches = window.calls.iter().zip(&frames).map(|(call, frames)| call.reach(&frames[ready.end]));
            let (head, tail) = reaches.fold((0, ready.end), |all, (head, tail)| (all.0.max(head), all.1.min(tail)));
            let first = marked.partitions.set_indices().take_while(|row| *row <= ready.end).last().unwrap_or(0);
            let head = head.min(tail.saturating_sub(first));
            self.kept = vec![marked.rows.slice(first, head), marked.rows.slice(tail, count - tail)];
            (self.given, self.awaited) = (head + ready.end - tail, head + count - tail);
            self.memory.resize(self.bytes_for(&marked.rows) / count * self.awaited);
        }
        self.run.batch(columns, ready.len())
    }
}
