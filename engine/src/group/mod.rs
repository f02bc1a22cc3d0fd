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
mod slots;
mod table;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use futures::future::ready;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};
use staddle_storage::hash::hash_rows;

pub(crate) use self::keys::Keys;
use self::table::Table;
pub(crate) use self::table::Totals;
use crate::Expression;
use crate::error::{ForClient, out_of_memory};
use crate::operator::{Batches, Run, in_batches};
use crate::stash::{Bins, Piece, merge_bins};

/// Bins are merged together until they have this many rows.
const TASK_ROWS: usize = 16 * 1024;
/// Rows that are still together after being dealt out this often are a few huge groups.
const MAX_DEALS: u64 = 4;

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
    /// Each with the columns of its state.
    calls: Vec<(Arc<AggregateFunctionExpr>, Range<usize>)>,
    /// Both start with the keys.
    states: SchemaRef,
    values: SchemaRef,
    /// Whether a row is cheaply made into the state of a group of its own.
    can_pass: bool,
}

/// Bins to merge, and how often their rows have been dealt out.
type Task = (Vec<Piece>, u64);

enum Grouped {
    Finished(RecordBatch),
    Dealt(Vec<Vec<Piece>>),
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
        let can_pass = calls.iter().all(|(call, _)| call.groups_accumulator_supported() && !call.is_distinct());
        let [states, values] = [states, values].map(|fields| Arc::new(Schema::new(fields)));
        Ok(Shape { keys: self.keys.clone(), varied_key: self.varied_key, calls, states, values, can_pass })
    }

    /// `None` if the groups do not fit in memory.
    pub(crate) async fn totals(&self, mut input: Batches, run: &Run) -> Result<Option<Totals>> {
        let mut table = Table::new(&Arc::new(self.shape()?), Form::Rows, true, run)?;
        while let Some(rows) = input.try_next().await? {
            if table.add(rows)?.is_some() {
                return Ok(None);
            }
            tokio::task::coop::consume_budget().await;
        }
        table.into_totals().map(Some)
    }

    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let shape = Arc::new(self.shape()?);
        if self.step == Step::Partial {
            return partial(Table::new(&shape, Form::Rows, false, &run)?, run);
        }
        if self.step == Step::Final || run.partitions == 1 {
            let table =
                Table::new(&shape, if self.step == Step::Final { Form::States } else { Form::Rows }, false, &run)?;
            let grouped =
                group(table, run.input(0, run.partition)?, Some(Form::Values), 0, Arc::clone(&shape), run.clone());
            return Ok(grouped.map_ok(move |grouped| finish(grouped, 0, shape, run)).try_flatten_stream().boxed());
        }
        let shared_shape = Arc::clone(&shape);
        let tasks = run.once(|run| async move {
            let start = |input| {
                Ok(group(
                    Table::new(&shared_shape, Form::Rows, false, &run)?,
                    input,
                    None,
                    0,
                    Arc::clone(&shared_shape),
                    run.clone(),
                ))
            };
            let threads = run.on_every_thread(0, start).await?;
            let bins = threads
                .into_iter()
                .filter_map(|grouped| if let Grouped::Dealt(bins) = grouped { Some(bins) } else { None });
            Ok(Arc::new(Mutex::new(tasks(merge_bins(bins.collect()), 1))))
        })?;
        Ok(tasks.map_ok(move |tasks| merge(tasks, shape, run)).try_flatten_stream().boxed())
    }
}

fn partial(table: Table, run: Run) -> Result<Batches> {
    let input = run.input(0, run.partition)?.map_ok(Some).chain(stream::once(ready(Ok(None))));
    let states = input.scan(table, move |table, rows| {
        let _busy = run.busy.timer();
        ready(Some(rows.and_then(|rows| match rows {
            Some(rows) => table.add(rows),
            None => table.take(Form::States).map(Some),
        })))
    });
    Ok(states.try_filter_map(|states| ready(Ok(states))).map_ok(in_batches).try_flatten().boxed())
}

/// Finishes the groups only if asked for a `result`, and if the table kept them all.
async fn group(
    mut table: Table,
    mut input: Batches,
    result: Option<Form>,
    deals: u64,
    shape: Arc<Shape>,
    run: Run,
) -> Result<Grouped> {
    let mut bins = None;
    let deal = |states: RecordBatch, bins: &mut Option<Bins>| {
        if deals == MAX_DEALS {
            return Err(out_of_memory());
        }
        let by = shape.varied_key.filter(|_| deals == 0).map_or(0..shape.keys.len(), |key| key..key + 1);
        let hashes = hash_rows(&states.columns()[by], states.num_rows())?;
        bins.get_or_insert_with(|| Bins::new(&run, deals)).add(states, &hashes)
    };
    while let Some(rows) = input.try_next().await? {
        let _busy = run.busy.timer();
        table.add(rows)?.into_iter().try_for_each(|states| deal(states, &mut bins))?;
        tokio::task::coop::consume_budget().await;
    }
    let _busy = run.busy.timer();
    if let Some(form) = result.filter(|_| bins.is_none()) {
        return table.take(form).map(Grouped::Finished);
    }
    deal(table.take(Form::States)?, &mut bins)?;
    bins.map_or(Ok(Vec::new()), Bins::finish).map(Grouped::Dealt)
}

fn tasks(bins: Vec<Vec<Piece>>, deals: u64) -> Vec<Task> {
    let mut tasks: Vec<Task> = Vec::new();
    for bin in bins {
        match tasks.last_mut() {
            Some((pieces, _)) if deals == 1 && pieces.iter().map(|piece| piece.rows).sum::<usize>() < TASK_ROWS => {
                pieces.extend(bin)
            }
            _ => tasks.push((bin, deals)),
        }
    }
    tasks
}

fn finish(grouped: Grouped, deals: u64, shape: Arc<Shape>, run: Run) -> Batches {
    match grouped {
        Grouped::Finished(groups) => in_batches(groups),
        Grouped::Dealt(bins) => merge(Arc::new(Mutex::new(tasks(bins, deals + 1))), shape, run),
    }
}

fn merge(tasks: Arc<Mutex<Vec<Task>>>, shape: Arc<Shape>, run: Run) -> Batches {
    let merged = stream::iter(std::iter::from_fn(move || tasks.lock().pop())).then(move |(pieces, deals)| {
        let (shape, run) = (Arc::clone(&shape), run.clone());
        async move {
            let mut table = Table::new(&shape, Form::States, true, &run)?;
            table.expect(pieces.iter().map(|piece| piece.rows).sum());
            let states = stream::iter(pieces).map(|piece| piece.read());
            let grouped =
                group(table, states.boxed(), Some(Form::Values), deals, Arc::clone(&shape), run.clone()).await?;
            Ok::<_, Error>(finish(grouped, deals, shape, run))
        }
    });
    merged.try_flatten().boxed()
}
