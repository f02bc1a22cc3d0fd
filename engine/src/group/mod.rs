//! Grouping.
//!
//! Each thread first groups its own rows in a [`Table`], which lets go of its groups when keeping them no longer
//! pays or no longer fits. What the tables let go is dealt into bins by key, in memory or on disk. Threads then
//! take a few bins at a time and merge them, so the second table is small too. A bin that is still too large for
//! memory is dealt out again.
//!
//! Between workers, a `Partial` step gives what its tables let go, and a `Final` one does the rest.

mod column;
mod intern;
mod keys;
mod merge;
mod slots;
mod table;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use futures::future::ready;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};

pub(crate) use self::keys::Keys;
use self::merge::{Grouped, Pass};
use self::table::Table;
pub(crate) use self::table::Totals;
use crate::Expression;
use crate::error::ForClient;
use crate::operator::{Batches, Run, in_batches};
use crate::stash::{BINS, merge_bins};
use crate::turns::{TURN, pause_after};

/// With more groups than this, growing a thread's table is slower than dealing its rows out.
const MAX_LOCAL_GROUPS: f64 = 2e6;
/// From this many rows, there are more bins, so that each one's table still fits a core's cache.
const MANY_ROWS: f64 = 6e6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HashAggregate {
    /// Of the rows that the keys and the calls' arguments refer to.
    #[serde(with = "crate::expression::schema")]
    pub rows: Schema,
    pub keys: Vec<usize>,
    pub calls: Vec<AggregateCall>,
    pub step: Step,
    /// A position in `keys` that has many values. Dealing by it alone is quicker, and leaves each bin fewer values
    /// of the keys that follow from it.
    pub varied_key: Option<usize>,
    /// The length of the range of an only key, if it is an integer that fills much of it. Each bin then gets a stretch
    /// of the range, so its table is an array, and rows that come in order are dealt without being moved.
    pub dense_span: Option<u64>,
    /// For one worker.
    pub estimated_rows: f64,
    pub estimated_groups: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AggregateCall {
    pub name: String,
    pub function: String,
    pub arguments: Vec<Expression>,
    pub distinct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Whole,
    Partial,
    /// Equal keys are in one partition of its input.
    Final,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Rows,
    States,
    Values,
}

struct Shape {
    keys: Vec<usize>,
    varied_key: Option<usize>,
    /// How many of a dense key's low bits make no difference to its bin.
    dense_bits: Option<u32>,
    /// Each with the columns of its state.
    calls: Vec<(Arc<AggregateFunctionExpr>, Range<usize>)>,
    /// Both start with the keys.
    states: SchemaRef,
    values: SchemaRef,
    /// Whether a table may let rows go without grouping them.
    can_pass: bool,
    expects_few_groups: bool,
    bins: usize,
}

impl Shape {
    fn keys_of(&self, form: Form, rows: &RecordBatch) -> Vec<ArrayRef> {
        let column = |(position, &key)| Arc::clone(rows.column(if form == Form::Rows { key } else { position }));
        self.keys.iter().enumerate().map(column).collect()
    }
}

impl HashAggregate {
    pub fn schema(&self) -> Result<SchemaRef> {
        self.shape().map(|shape| if self.step == Step::Partial { shape.states } else { shape.values })
    }

    fn shape(&self) -> Result<Shape> {
        let (rows, functions) = (Arc::new(self.rows.clone()), crate::aggregate::all());
        let mut states: Vec<FieldRef> = self.keys.iter().map(|&key| Arc::clone(&rows.fields()[key])).collect();
        let (mut values, mut calls) = (states.clone(), Vec::new());
        for call in &self.calls {
            let function = functions.iter().find(|function| function.name() == call.function);
            let function = function.ok_or_else(|| Error::internal(format_args!("no aggregate {}", call.function)))?;
            let builder = AggregateExprBuilder::new(
                Arc::clone(function),
                call.arguments.iter().map(Expression::physical).collect(),
            );
            let built = builder
                .schema(Arc::clone(&rows))
                .alias(&call.name)
                .with_distinct(call.distinct)
                .build()
                .for_client()?;
            let first = states.len();
            states.extend(built.state_fields().for_client()?);
            values.push(built.field());
            calls.push((Arc::new(built), first..states.len()));
        }
        // A partial step must make each such row into a state, which only some functions do cheaply.
        let can_pass = self.step != Step::Partial
            || calls.iter().all(|(call, _)| call.groups_accumulator_supported() && !call.is_distinct());
        let [states, values] = [states, values].map(|fields| Arc::new(Schema::new(fields)));
        let (expects_few_groups, bins) =
            (self.estimated_groups <= MAX_LOCAL_GROUPS, if self.estimated_rows < MANY_ROWS { BINS } else { 4 * BINS });
        Ok(Shape {
            keys: self.keys.clone(),
            varied_key: self.varied_key,
            dense_bits: self.dense_span.map(|span| (span / bins as u64).next_power_of_two().trailing_zeros()),
            calls,
            states,
            values,
            can_pass,
            expects_few_groups,
            bins,
        })
    }

    /// `None` if the groups do not fit in memory.
    pub(crate) async fn totals(&self, mut input: Batches, run: &Run) -> Result<Option<Totals>> {
        let mut table = Table::new(&Arc::new(self.shape()?), true, run)?;
        while let Some(rows) = input.try_next().await? {
            if table.add(Form::Rows, rows)?.is_some() {
                return Ok(None);
            }
            pause_after(TURN).await;
        }
        table.into_totals().map(Some)
    }

    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let pass = Pass { shape: Arc::new(self.shape()?), run: run.detached(), deals: 0 };
        if self.step == Step::Partial {
            return partial(Table::new(&pass.shape, false, &run)?, run);
        }
        let form = if self.step == Step::Final { Form::States } else { Form::Rows };
        let tagged = move |input: Batches| input.map_ok(move |rows| (form, rows)).boxed();
        if self.step == Step::Final || run.partitions == 1 {
            let grouped = pass.clone().group(tagged(run.input(0, run.partition)?), true, 0);
            return Ok(grouped.map_ok(|grouped| pass.finish(grouped)).try_flatten_stream().boxed());
        }
        let first = pass.clone();
        let tasks = run.once(|run| async move {
            let threads = run.on_every_thread(0, |input| Ok(first.clone().group(tagged(input), false, 0))).await?;
            let bins = threads
                .into_iter()
                .filter_map(|grouped| if let Grouped::Dealt(bins) = grouped { Some(bins) } else { None });
            Ok(first.tasks(merge_bins(bins.collect())))
        })?;
        Ok(tasks.map_ok(|tasks| pass.merge(tasks)).try_flatten_stream().boxed())
    }
}

fn partial(table: Table, run: Run) -> Result<Batches> {
    let input = run.input(0, run.partition)?.map_ok(Some).chain(stream::once(ready(Ok(None))));
    let states = input.scan(table, move |table, rows| {
        let _busy = run.busy.timer();
        ready(Some(rows.and_then(|rows| match rows {
            Some(rows) => table.add(Form::Rows, rows)?.map(|(form, rows)| table.as_states(form, rows)).transpose(),
            None => table.take(Form::States).map(Some),
        })))
    });
    Ok(states.try_filter_map(|states| ready(Ok(states))).map_ok(in_batches).try_flatten().boxed())
}
