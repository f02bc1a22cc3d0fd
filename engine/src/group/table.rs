//! One thread's groups, and when to let go of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use staddle_catalog::Result;

use super::keys::Keys;
use super::{Form, Shape};
use crate::error::ForClient;
use crate::operator::{Run, batch};

/// About as many groups as stay in a core's cache.
const CACHED_GROUPS: usize = 64 * 1024;
/// Room is made at once for up to this many, which is well within [`ASSURED_BYTES`].
const MAX_EXPECTED_GROUPS: usize = 200_000;
const MAX_GROUPS: usize = 1 << 30;
/// Taken even if the pool has none to give, or no query could end.
const ASSURED_BYTES: usize = 8 << 20;
/// A table grows if one row in this many still finds a group from an earlier batch.
const ROWS_PER_REVISIT: usize = 16;
/// After rows have proved distinct, this many times as many are passed on unexamined.
const PASSING_FACTOR: usize = 32;

fn accumulator(call: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if call.groups_accumulator_supported() {
        return call.create_groups_accumulator().for_client();
    }
    let call = Arc::clone(call);
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())))
}

pub(super) struct Table {
    shape: Arc<Shape>,
    keys: Keys,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    memory: MemoryReservation,
    rows: usize,
    /// At this many groups, it asks whether more are worth keeping. Absent if a later step will not merge them.
    review_at: Option<usize>,
    rows_to_pass: usize,
}

impl Table {
    pub fn new(shape: &Arc<Shape>, is_last: bool, run: &Run) -> Result<Self> {
        let (keys, accumulators) = Self::empty(shape)?;
        let (memory, review_at) = (run.reserve_memory("grouping"), (!is_last).then_some(CACHED_GROUPS));
        Ok(Self { shape: Arc::clone(shape), keys, accumulators, memory, rows: 0, review_at, rows_to_pass: 0 })
    }

    fn empty(shape: &Shape) -> Result<(Keys, Vec<Box<dyn GroupsAccumulator>>)> {
        let keys = Keys::new(shape.states.fields()[..shape.keys.len()].iter().map(|field| field.data_type()))?;
        Ok((keys, shape.calls.iter().map(|(call, _)| accumulator(call)).collect::<Result<_>>()?))
    }

    pub fn expect(&mut self, rows: usize) {
        self.keys.expected = rows.min(MAX_EXPECTED_GROUPS);
    }

    /// For each call.
    fn inputs(&self, form: Form, rows: &RecordBatch) -> Result<Vec<Vec<ArrayRef>>> {
        let inputs = |(call, state): &(Arc<AggregateFunctionExpr>, Range<usize>)| match form {
            Form::Rows => {
                call.expressions().iter().map(|argument| argument.evaluate(rows)?.into_array(rows.num_rows())).collect()
            }
            _ => Ok(rows.columns()[state.clone()].to_vec()),
        };
        self.shape.calls.iter().map(inputs).collect::<datafusion::common::Result<_>>().for_client()
    }

    pub fn as_states(&self, form: Form, rows: RecordBatch) -> Result<RecordBatch> {
        if form == Form::States {
            return Ok(rows);
        }
        let mut columns = self.shape.keys_of(form, &rows);
        for (accumulator, values) in self.accumulators.iter().zip(self.inputs(form, &rows)?) {
            columns.extend(accumulator.convert_to_state(&values, None).for_client()?);
        }
        batch(&self.shape.states, columns, rows.num_rows())
    }

    /// Gives what it will not keep.
    pub fn add(&mut self, form: Form, rows: RecordBatch) -> Result<Option<(Form, RecordBatch)>> {
        let count = rows.num_rows();
        if self.rows_to_pass > 0 {
            self.rows_to_pass = self.rows_to_pass.saturating_sub(count);
            return Ok(Some((form, rows)));
        }
        let (keys, values) = (self.shape.keys_of(form, &rows), self.inputs(form, &rows)?);
        let known = self.keys.count();
        let groups = self.keys.number(&keys, count)?;
        for (accumulator, values) in self.accumulators.iter_mut().zip(values) {
            match form {
                Form::States => accumulator.merge_batch(&values, &groups, self.keys.count()),
                _ => accumulator.update_batch(&values, &groups, None, self.keys.count()),
            }
            .for_client()?;
        }
        self.rows += count;
        let keeps = self.has_room() && self.is_worth_keeping(&groups, known);
        if keeps { Ok(None) } else { self.take(Form::States).map(|states| Some((Form::States, states))) }
    }

    fn has_room(&mut self) -> bool {
        let bytes = self.keys.memory_bytes() + self.accumulators.iter().map(|each| each.size()).sum::<usize>();
        if bytes <= ASSURED_BYTES {
            self.memory.resize(bytes);
            return true;
        }
        // Growing, and giving the groups out, each take about as much again.
        self.memory.try_resize(2 * bytes).is_ok() && self.keys.count() < MAX_GROUPS
    }

    /// Keys that come in order are best let go while they are still in the cache, and those that never come
    /// twice are best not looked up at all.
    fn is_worth_keeping(&mut self, groups: &[usize], known: usize) -> bool {
        let Some(review_at) = self.review_at.as_mut().filter(|at| self.keys.count() >= **at) else { return true };
        let revisits = groups.iter().filter(|&&group| group < known).count();
        let has_reduced = 2 * self.rows >= 3 * self.keys.count();
        // Skewed keys are revisited too, but their tail has no end.
        let may_converge = self.shape.expects_few_groups && revisits * ROWS_PER_REVISIT >= groups.len();
        if may_converge || 8 * revisits >= 7 * groups.len() || !has_reduced && revisits > 1 && self.keys.is_narrow() {
            *review_at *= 2;
            return true;
        }
        if !has_reduced && self.shape.can_pass {
            self.rows_to_pass = PASSING_FACTOR * self.rows;
        }
        false
    }

    pub fn into_totals(mut self) -> Result<Totals> {
        let values = self.accumulators.iter_mut().map(|accumulator| accumulator.evaluate(EmitTo::All).for_client());
        let values = if self.rows == 0 { Vec::new() } else { values.collect::<Result<_>>()? };
        Ok(Totals { values, table: self })
    }

    /// Gives all the groups, and forgets them.
    pub fn take(&mut self, form: Form) -> Result<RecordBatch> {
        let (schema, count) =
            (if form == Form::States { &self.shape.states } else { &self.shape.values }, self.keys.count());
        if count == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(schema)));
        }
        let (keys, accumulators) = Self::empty(&self.shape)?;
        let mut columns = std::mem::replace(&mut self.keys, keys).finish()?;
        for mut accumulator in std::mem::replace(&mut self.accumulators, accumulators) {
            match form {
                Form::States => columns.extend(accumulator.state(EmitTo::All).for_client()?),
                _ => columns.push(accumulator.evaluate(EmitTo::All).for_client()?),
            }
        }
        self.rows = 0;
        self.memory.free();
        batch(schema, columns, count)
    }
}

/// Finished groups, which rows can still be looked up in.
pub struct Totals {
    table: Table,
    /// For each call, by group.
    pub values: Vec<ArrayRef>,
}

impl Totals {
    /// The rows must be among those that were added.
    pub fn groups_of(&mut self, rows: &RecordBatch) -> Result<Vec<usize>> {
        self.table.keys.number(&self.table.shape.keys_of(Form::Rows, rows), rows.num_rows())
    }
}
