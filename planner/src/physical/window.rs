//! Windows. The binder has put calls with the same partitioning and order together.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Operator, SortExpr, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, create_window_expr};
use staddle_catalog::{Error, Result};
use staddle_engine::aggregate::for_groups;
use staddle_engine::error::ForClient;
use staddle_engine::functions::cast::is_lossless;
use staddle_engine::operator::Plan;
use staddle_engine::window::{
    HeldRows, MAX_PRECEDING_ROWS, Running, RunningCall, RunningWindow, WindowTotals, can_move,
};

use super::aggregate::{argument, filters_on, names_of, native, native_call};
use super::sort::{describe, sort_keys};
use super::{JoinFilter, Planner, Rows, expression};
use crate::explain::list;
use crate::plans::{Names, as_function, as_integer, column_name, columns_in, has_column, with_constant_last};

type Call = (String, Box<WindowFunction>);

fn is_total(call: &WindowFunction) -> bool {
    let frame = &call.params.window_frame;
    matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_))
        && frame.start_bound.is_unbounded()
        && match call.params.order_by.is_empty() {
            true => {
                frame.end_bound.is_unbounded()
                    || frame.units != WindowFrameUnits::Rows && frame.end_bound == WindowFrameBound::CurrentRow
            }
            false => frame.end_bound.is_unbounded() && matches!(call.fun.name(), "count" | "exact_sum" | "min" | "max"),
        }
}

fn running(call: &WindowFunction, input: &Rows) -> Option<RunningCall> {
    let (frame, schema) = (&call.params.window_frame, input.plan.schema());
    let function = match for_groups(call.fun.name()) {
        "row_number" => Running::RowNumber,
        "rank" => Running::Rank,
        "dense_rank" => Running::DenseRank,
        _ if frame.end_bound != WindowFrameBound::CurrentRow => return None,
        "count" => Running::Count,
        "exact_sum" => Running::Sum,
        "float_sum" => Running::FloatSum,
        "min" => Running::Min,
        "max" => Running::Max,
        _ => return None,
    };
    let Some(value) = call.params.args.first() else {
        return Some(RunningCall { function, argument: None, includes_peers: false, preceding: None });
    };
    let held = value.get_type(&datafusion::common::DFSchema::try_from(Arc::clone(&schema)).ok()?).ok()?;
    let fits = match function {
        Running::Count => true,
        Running::FloatSum => held == DataType::Float64,
        _ => {
            held.is_signed_integer() || held.is_decimal() || matches!(held, DataType::Date32 | DataType::Timestamp(..))
        }
    };
    let preceding = match (&frame.start_bound, frame.units, function) {
        (start, ..) if start.is_unbounded() => None,
        (_, _, Running::Min | Running::Max) => return None,
        (
            WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows @ ..=MAX_PRECEDING_ROWS))),
            WindowFrameUnits::Rows,
            _,
        ) if function == Running::Count || can_move(&held) => Some(*rows as usize),
        _ => return None,
    };
    let argument = Some(expression(value.clone(), &schema).ok().filter(|_| fits)?);
    Some(RunningCall { function, argument, includes_peers: frame.units != WindowFrameUnits::Rows, preceding })
}

/// The most rows of a partition, ties aside, that can pass a condition such as `row_number() <= 3`.
fn top(condition: &Expr, calls: &[Call]) -> Option<usize> {
    let (mut value, operator, limit) = with_constant_last(condition)?;
    while let Some((function, [operand])) = as_function(value) {
        let is_widening = function.name == "$cast"
            && function.returns.is_integer()
            && is_lossless(function.types[0], function.returns);
        value = (function.name == "$signed" || is_widening).then_some(operand)?;
    }
    // Rows after the cut must not matter to any call.
    let is_rank = |(_, call): &Call| matches!(call.fun.name(), "row_number" | "rank");
    let applies = calls.iter().all(is_rank) && calls.iter().any(|(name, _)| Some(name.as_str()) == column_name(value));
    usize::try_from(as_integer(limit)?)
        .ok()
        .filter(|_| applies && matches!(operator, Operator::Eq | Operator::Lt | Operator::LtEq))
}

impl Planner<'_> {
    /// `conditions` are those that its rows will be put to next.
    pub(super) fn window(
        &mut self,
        window: &Window,
        needed: &Names,
        filters: &[JoinFilter],
        conditions: &[Expr],
    ) -> Result<Rows> {
        let wanted: Vec<&Expr> =
            window.window_expr.iter().filter(|call| needed.contains(&call.qualified_name().1)).collect();
        let unwrap = |call: &&Expr| match (*call).clone().unalias_nested().data {
            Expr::WindowFunction(function) => Ok((call.qualified_name().1, function)),
            other => Err(Error::internal(format_args!("{other} is not a window function"))),
        };
        let calls: Vec<Call> = wanted.iter().map(unwrap).collect::<Result<_>>()?;
        let Some((_, first)) = calls.first() else { return self.plan(&window.input, needed, filters) };
        let (keys, within) = (names_of(&first.params.partition_by), &first.params.order_by);
        let mut used = columns_in(wanted.iter().copied());
        used.extend(needed.iter().filter(|name| has_column(&window.input, name)).cloned());
        let input = self.plan(&window.input, &used, &filters_on(&keys, filters))?;
        let input = self.sieve(
            input,
            &keys,
            within,
            conditions.iter().filter_map(|condition| top(condition, &calls)).min(),
            None,
        )?;
        let (is_together, input) = (input.is_together_by(&keys), self.only(input, &used, true)?);
        let rows = self.bring_together(input, &keys, is_together)?;
        let order: Vec<SortExpr> =
            first.params.partition_by.iter().map(|key| key.clone().sort(true, false)).chain(within.clone()).collect();
        let title = if order.is_empty() { "Window".into() } else { format!("Window by {}", describe(&order)) };
        let added = calls
            .iter()
            .filter_map(|(name, _)| window.schema.fields().find(name))
            .map(|(_, field)| Arc::new(field.as_ref().clone().with_nullable(true)));
        let schema =
            Arc::new(Schema::new(rows.plan.schema().fields().iter().cloned().chain(added).collect::<Vec<_>>()));
        let rows = if self.options.native && calls.iter().all(|(_, call)| is_total(call)) {
            let lower = |(name, call): &Call| {
                native_call(name.clone(), for_groups(call.fun.name()), &call.params.args, false, &rows)
            };
            let calls = calls.iter().map(lower).collect::<Result<_>>()?;
            let totals = native(&keys, calls, &rows, &self.estimator)?;
            rows.then_ours(WindowTotals(totals), schema)
        } else {
            let rows = self.sort_partitions(rows, &order, None)?;
            let rows = if order.is_empty() { rows } else { self.note(rows, "Sort", Vec::new()) };
            match calls
                .iter()
                .map(|(_, call)| running(call, &rows))
                .collect::<Option<_>>()
                .filter(|_| self.options.native)
            {
                Some(calls) => {
                    let within: Vec<Expr> = within.iter().map(|key| key.expr.clone()).collect();
                    let (partition, order) = (rows.positions(&keys)?, rows.positions(&names_of(&within))?);
                    rows.then_ours(RunningWindow { partition, order, calls }, schema)
                }
                None => general_window(rows, &calls)?,
            }
        };
        Ok(self.note(rows, title, vec![list(wanted)]))
    }
}

fn general_window(rows: Rows, calls: &[Call]) -> Result<Rows> {
    let mut functions = Vec::new();
    for (name, call) in calls {
        let lower = |values: &[Expr]| values.iter().map(|value| argument(&rows, value)).collect::<Result<Vec<_>>>();
        let (params, schema) = (&call.params, rows.plan.schema());
        let (arguments, partition, order) =
            (lower(&params.args)?, lower(&params.partition_by)?, sort_keys(&rows, &params.order_by)?);
        let frame = Arc::new(params.window_frame.clone());
        let function = create_window_expr(
            &call.fun,
            name.clone(),
            &arguments,
            &partition,
            &order,
            frame,
            schema,
            false,
            false,
            None,
        );
        functions.push(function.for_client()?);
    }
    let input = Arc::clone(&rows.plan);
    let plan: Plan = if functions.iter().all(|function| function.uses_bounded_memory()) {
        Arc::new(BoundedWindowAggExec::try_new(functions, input, InputOrderMode::Sorted, true).for_client()?)
    } else {
        let held = rows.clone().then_ours(HeldRows, input.schema()).plan;
        Arc::new(WindowAggExec::try_new(functions, held, true).for_client()?)
    };
    Ok(rows.then(plan))
}
