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
use staddle_engine::Expression;
use staddle_engine::aggregate::for_groups;
use staddle_engine::error::ForClient;
use staddle_engine::functions::cast::is_lossless;
use staddle_engine::operator::{Operator as EngineOperator, Plan};
use staddle_engine::window::{
    End, HeldRows, MovingCall, MovingWindow, OverFrame, Running, RunningCall, RunningWindow, WindowTotals,
};
use staddle_storage::hash::interval_span_nanos;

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

/// The call's first argument, if `function` can take it.
fn argument_for(function: &str, call: &WindowFunction, input: &Rows) -> Option<Expression> {
    let (value, schema) = (call.params.args.first()?, input.plan.schema());
    let held = value.get_type(&datafusion::common::DFSchema::try_from(Arc::clone(&schema)).ok()?).ok()?;
    let fits = match function {
        "float_sum" => held == DataType::Float64,
        "exact_sum" | "min" | "max" => {
            held.is_signed_integer() || held.is_decimal() || matches!(held, DataType::Date32 | DataType::Timestamp(..))
        }
        _ => true,
    };
    expression(value.clone(), &schema).ok().filter(|_| fits)
}

fn running(call: &WindowFunction, input: &Rows) -> Option<RunningCall> {
    let (frame, name) = (&call.params.window_frame, for_groups(call.fun.name()));
    let function = match name {
        "row_number" => Running::RowNumber,
        "rank" => Running::Rank,
        "dense_rank" => Running::DenseRank,
        _ if !frame.start_bound.is_unbounded() || frame.end_bound != WindowFrameBound::CurrentRow => return None,
        "count" => Running::Count,
        "exact_sum" => Running::Sum,
        "float_sum" => Running::FloatSum,
        "min" => Running::Min,
        "max" => Running::Max,
        _ => return None,
    };
    if call.params.args.is_empty() {
        return Some(RunningCall { function, argument: None, includes_peers: false });
    }
    let argument = Some(argument_for(name, call, input)?);
    Some(RunningCall { function, argument, includes_peers: frame.units != WindowFrameUnits::Rows })
}

/// `None` for a count of groups, and for a distance that is a float or has months.
fn end_of(bound: &WindowFrameBound, units: WindowFrameUnits) -> Option<End> {
    let (sign, offset) = match bound {
        _ if bound.is_unbounded() => return Some(End::Unbounded),
        WindowFrameBound::CurrentRow if units == WindowFrameUnits::Rows => return Some(End::Rows(0)),
        WindowFrameBound::CurrentRow => return Some(End::Peers),
        WindowFrameBound::Preceding(offset) => (-1, offset),
        WindowFrameBound::Following(offset) => (1, offset),
    };
    let distance = match *offset {
        ScalarValue::UInt64(Some(rows)) if units == WindowFrameUnits::Rows => {
            return Some(End::Rows(sign * rows as i64));
        }
        ScalarValue::Decimal128(Some(digits), ..) => digits,
        ScalarValue::IntervalMonthDayNano(Some(interval)) if interval.months == 0 => {
            interval_span_nanos(interval) / 1000
        }
        _ => return None,
    };
    Some(End::Distance(i128::from(sign) * distance))
}

fn moving(call: &WindowFunction, input: &Rows) -> Option<MovingCall> {
    let (frame, name) = (&call.params.window_frame, for_groups(call.fun.name()));
    let (argument, count) = (argument_for(name, call, input)?, call.params.args.get(1).and_then(as_integer));
    if let "lag" | "lead" = name {
        let only = End::Rows(i64::try_from(if name == "lag" { -count? } else { count? }).ok()?);
        return Some(MovingCall { function: OverFrame::Last, argument, start: only, end: only });
    }
    let (start, mut end) = (end_of(&frame.start_bound, frame.units)?, end_of(&frame.end_bound, frame.units)?);
    let function = match name {
        "first_value" => OverFrame::Nth(1),
        "nth_value" => OverFrame::Nth(count?.try_into().ok()?),
        "last_value" => OverFrame::Last,
        // DataFusion keeps only a total, where we would keep the partition.
        _ if start == End::Unbounded && end != End::Unbounded => return None,
        "count" => OverFrame::Count,
        "exact_sum" => OverFrame::Sum,
        "float_sum" => OverFrame::FloatSum,
        "min" => OverFrame::Min,
        "max" => OverFrame::Max,
        _ => return None,
    };
    // Then no row need wait for later ones.
    if (function, start) == (OverFrame::Nth(1), End::Unbounded) && matches!(end, End::Peers | End::Unbounded) {
        end = End::Rows(0);
    }
    Some(MovingCall { function, argument, start, end })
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
        let rows = if self.options.native && calls.iter().all(|(_, call)| is_total(call)) {
            let lower = |(name, call): &Call| {
                native_call(name.clone(), for_groups(call.fun.name()), &call.params.args, false, &rows)
            };
            let totals = native(&keys, calls.iter().map(lower).collect::<Result<_>>()?, &rows, &self.estimator)?;
            let names: Vec<String> = calls.iter().map(|(name, _)| name.clone()).collect();
            then_calls(rows, WindowTotals(totals), window, &names)
        } else {
            let rows = self.sort_partitions(rows, &order, None)?;
            let rows = if order.is_empty() { rows } else { self.note(rows, "Sort", Vec::new()) };
            if self.options.native {
                sorted_window(rows, window, calls.clone())?
            } else {
                general_window(rows, &calls)?
            }
        };
        Ok(self.note(rows, title, vec![list(wanted)]))
    }
}

/// `operator` adds a column for each of these calls.
fn then_calls(rows: Rows, operator: impl Into<EngineOperator>, window: &Window, names: &[String]) -> Rows {
    let added = names.iter().filter_map(|name| window.schema.fields().find(name));
    let added = added.map(|(_, field)| Arc::new(field.as_ref().clone().with_nullable(true)));
    let schema = Schema::new(Vec::from_iter(rows.plan.schema().fields().iter().cloned().chain(added)));
    if names.is_empty() { rows } else { rows.then_ours(operator, Arc::new(schema)) }
}

/// Takes out the calls that `lower` can make something of. Gives their names, and that.
fn take_calls<T>(calls: &mut Vec<Call>, lower: impl Fn(&WindowFunction) -> Option<T>) -> (Vec<String>, Vec<T>) {
    let mut taken = Vec::new();
    calls.retain(|(name, call)| lower(call).map(|lowered| taken.push((name.clone(), lowered))).is_none());
    taken.into_iter().unzip()
}

/// Each call goes to the quickest operator that can make it. DataFusion's comes first, since it must see the sort.
fn sorted_window(rows: Rows, window: &Window, mut calls: Vec<Call>) -> Result<Rows> {
    let params = calls[0].1.params.clone();
    let within: Vec<Expr> = params.order_by.iter().map(|key| key.expr.clone()).collect();
    let (partition, order) = (rows.positions(&names_of(&params.partition_by))?, rows.positions(&names_of(&within))?);
    let (running_names, running_calls) = take_calls(&mut calls, |call| running(call, &rows));
    let (moving_names, moving_calls) = take_calls(&mut calls, |call| moving(call, &rows));
    let rows = if calls.is_empty() { rows } else { general_window(rows, &calls)? };
    let running = RunningWindow { partition: partition.clone(), order: order.clone(), calls: running_calls };
    let (is_descending, has_nulls_first) =
        params.order_by.first().map(|key| (!key.asc, key.nulls_first)).unwrap_or_default();
    let moving = MovingWindow { partition, order, is_descending, has_nulls_first, calls: moving_calls };
    Ok(then_calls(then_calls(rows, running, window, &running_names), moving, window, &moving_names))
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
