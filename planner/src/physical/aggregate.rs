//! Grouping. Where a key's rows are on several workers, each aggregates its own, and the partial results are shuffled.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::{Aggregate, Expr};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use staddle_catalog::{Error, Result};
use staddle_engine::error::ForClient;
use staddle_engine::group::{AggregateCall, HashAggregate, Step};

use super::exchange::{columns_of, physical_column};
use super::{JoinFilter, Placement, Planner, Rows, expression};
use crate::explain::list;
use crate::optimize::Estimator;
use crate::plans::{self, Names, column_name, columns_in};

const MIN_VARIED_VALUES: f64 = 2e4;
const MAX_SPAN_PER_VALUE: f64 = 8.0;

/// An argument of one of DataFusion's own operators, which get only columns and constants.
pub(super) fn argument(rows: &Rows, value: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
    match value {
        Expr::Literal(constant, _) => Ok(Arc::new(Literal::new(constant.clone()))),
        Expr::Column(column) => physical_column(rows, &column.name),
        other => Err(Error::internal(format_args!("{other} is not a column"))),
    }
}

pub(super) fn names_of(columns: &[Expr]) -> Vec<String> {
    columns.iter().filter_map(column_name).map(str::to_owned).collect()
}

/// A filter on a key drops whole groups or partitions, and leaves the others as they were.
pub(super) fn filters_on(keys: &[String], filters: &[JoinFilter]) -> Vec<JoinFilter> {
    filters.iter().filter(|(_, name)| keys.contains(name)).cloned().collect()
}

fn lower(call: &Expr, input: &Rows) -> Result<Arc<AggregateFunctionExpr>> {
    let (name, call) = plans::as_aggregate(call)?;
    let arguments = call.params.args.iter().map(|value| argument(input, value)).collect::<Result<_>>()?;
    let builder = AggregateExprBuilder::new(Arc::clone(&call.func), arguments).schema(input.plan.schema()).alias(name);
    builder.with_distinct(call.params.distinct).build().map(Arc::new).for_client()
}

pub(super) fn native_call(
    name: String,
    function: &str,
    arguments: &[Expr],
    distinct: bool,
    input: &Rows,
) -> Result<AggregateCall> {
    let arguments =
        arguments.iter().map(|value| expression(value.clone(), &input.plan.schema())).collect::<Result<_>>()?;
    Ok(AggregateCall { name, function: function.into(), arguments, distinct })
}

pub(super) fn native(
    keys: &[String],
    calls: Vec<AggregateCall>,
    input: &Rows,
    estimator: &Estimator,
) -> Result<HashAggregate> {
    let is_number =
        |key: &String| input.plan.schema().field_with_name(key).is_ok_and(|field| field.data_type().is_primitive());
    let variety = |key: &String| estimator.distinct(&plans::column(key)).filter(|&count| count >= MIN_VARIED_VALUES);
    let varied = (0..keys.len()).filter_map(|key| Some((key, (is_number(&keys[key]), variety(&keys[key])? as u64))));
    let varied_key = varied.max_by_key(|(_, merit)| *merit).map(|(key, _)| key);
    let dense_span = |key: &String| {
        let (span, values) = estimator.span(key).zip(variety(key))?;
        let is_integer = input.plan.schema().field_with_name(key).is_ok_and(|field| field.data_type().is_integer());
        (is_integer && keys.len() == 1 && span <= MAX_SPAN_PER_VALUE * values).then_some(span as u64)
    };
    Ok(HashAggregate {
        dense_span: keys.first().and_then(dense_span),
        rows: Schema::clone(&input.plan.schema()),
        keys: input.positions(keys)?,
        calls,
        step: Step::Whole,
        varied_key,
        estimated_rows: input.estimate / estimator.workers as f64,
        estimated_groups: estimator.groups(&keys.iter().cloned().collect()).min(input.estimate),
    })
}

impl Planner<'_> {
    pub(super) fn aggregate(
        &mut self,
        aggregate: &Aggregate,
        needed: &Names,
        filters: &[JoinFilter],
        estimate: f64,
        is_early: bool,
    ) -> Result<Rows> {
        let keys = names_of(&aggregate.group_expr);
        let calls: Vec<&Expr> =
            aggregate.aggr_expr.iter().filter(|call| needed.contains(&call.qualified_name().1)).collect();
        if keys.is_empty() && calls.is_empty() {
            return self.plan(&plans::single_row(), needed, &[]);
        }
        let used = columns_in(calls.iter().copied().chain(&aggregate.group_expr));
        let input = self.plan(&aggregate.input, &used, &filters_on(&keys, filters))?;
        let (schema, is_together) = (input.plan.schema(), input.is_together_by(&keys));
        let as_ours = |call: &&Expr| {
            let (name, call) = plans::as_aggregate(call)?;
            native_call(name.into(), call.func.name(), &call.params.args, call.params.distinct, &input)
        };
        let ours = || native(&keys, calls.iter().map(as_ours).collect::<Result<_>>()?, &input, &self.estimator);
        let ours = (self.options.native && !keys.is_empty()).then(ours).transpose()?;
        let theirs = calls.iter().filter(|_| ours.is_none()).map(|call| lower(call, &input));
        let theirs: Vec<_> = theirs.collect::<Result<_>>()?;
        let take_step = |step, mut rows: Rows| -> Result<Rows> {
            if let Placement::Spread(layouts) = &mut rows.placement {
                layouts.retain(|layout| layout.iter().all(|name| keys.contains(name)));
            }
            rows.estimate = estimate;
            if let Some(ours) = ours.clone().map(|ours| HashAggregate { step, ..ours }) {
                let schema = ours.schema()?;
                return Ok(rows.then_ours(ours, schema));
            }
            let mode = match step {
                Step::Whole => AggregateMode::Single,
                Step::Partial => AggregateMode::Partial,
                Step::Final if keys.is_empty() => AggregateMode::Final,
                Step::Final => AggregateMode::FinalPartitioned,
            };
            let by = keys.iter().map(|key| Ok((physical_column(&rows, key)?, key.clone()))).collect::<Result<_>>()?;
            let (by, filters) = (PhysicalGroupBy::new_single(by), vec![None; theirs.len()]);
            let plan =
                AggregateExec::try_new(mode, by, theirs.clone(), filters, Arc::clone(&rows.plan), Arc::clone(&schema));
            Ok(rows.then(Arc::new(plan.for_client()?)))
        };
        let by = if keys.is_empty() { String::new() } else { format!(" by {}", list(&aggregate.group_expr)) };
        let details = calls.first().map(|_| list(calls.iter().copied())).into_iter().collect();
        if is_early {
            // These calls' states are their values, under other names.
            let rows = take_step(Step::Partial, input)?;
            let names = keys.iter().cloned().chain(calls.iter().map(|call| call.qualified_name().1));
            let renamed = columns_of(&rows).into_iter().zip(names).map(|(state, name)| state.alias(name)).collect();
            let rows = self.note(rows, format!("Early aggregate{by}"), details);
            return self.compute(rows, Vec::new(), renamed, false);
        }
        let rows = if is_together && (ours.is_some() || input.partitions() == 1) {
            take_step(Step::Whole, input)?
        } else {
            let partial = self.note(take_step(Step::Partial, input)?, format!("Partial aggregate{by}"), Vec::new());
            take_step(Step::Final, self.bring_together(partial, &keys, is_together)?)?
        };
        Ok(self.note(rows, format!("Aggregate{by}"), details))
    }
}
