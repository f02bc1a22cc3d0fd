//! Window functions.

use datafusion::common::ScalarValue;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, LogicalPlan, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit,
};
use sqlparser::ast::{self, FunctionArgumentClause, FunctionArguments, NamedWindowExpr, WindowType};
use staddle_catalog::{Error, Numeric, Result, SqlType, bail, error};
use staddle_engine::aggregate::Collected;
use staddle_engine::functions::cast::Context;

use super::aggregate::is_aggregate;
use super::call::no_function;
use super::scope::Typed;
use super::select::sort_key;
use super::{Binder, refuse};
use crate::parse::normalize;
use crate::plans::{self, as_integer, column};

const MAX_FRAME_OFFSET: u64 = 1 << 48;
const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);

#[derive(Clone, PartialEq)]
pub struct Window {
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    frame: WindowFrame,
}

#[derive(Clone)]
pub struct WindowCall {
    pub name: String,
    function: WindowFunctionDefinition,
    arguments: Vec<Expr>,
    window: Window,
    ignore_nulls: bool,
}

impl WindowCall {
    /// What must become a column before the call can run. Offsets and counts stay constants.
    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let (first, count) = match &self.function {
            WindowFunctionDefinition::AggregateUDF(function) => (Collected::described_by(function), usize::MAX),
            function => (0, usize::from(function.name() != "ntile")),
        };
        let keys = self.window.partition.iter_mut().chain(self.window.order.iter_mut().map(|key| &mut key.expr));
        self.arguments.iter_mut().skip(first).take(count).chain(keys)
    }

    fn into_expr(self) -> Expr {
        let params = WindowFunctionParams {
            args: self.arguments,
            partition_by: self.window.partition,
            order_by: self.window.order,
            window_frame: self.window.frame,
            filter: None,
            null_treatment: self.ignore_nulls.then_some(NullTreatment::IgnoreNulls),
            distinct: false,
        };
        Expr::WindowFunction(Box::new(WindowFunction { fun: self.function, params })).alias(self.name)
    }
}

pub fn is_window_function(name: &str) -> bool {
    "row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value"
        .split(' ')
        .any(|known| known == name)
}

fn offset_of(end: &WindowFrameBound) -> Option<&ScalarValue> {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = end else { return None };
    Some(offset).filter(|offset| !offset.is_null())
}

fn rows_frame(end: WindowFrameBound) -> WindowFrame {
    WindowFrame::new_bounds(WindowFrameUnits::Rows, WindowFrameBound::Preceding(UNBOUNDED), end)
}

impl Binder<'_> {
    pub(super) fn name_windows(&mut self, definitions: &[ast::NamedWindowDefinition]) -> Result<()> {
        for ast::NamedWindowDefinition(name, definition) in definitions {
            let spec = match definition {
                NamedWindowExpr::NamedWindow(other) => self.named_window(other)?,
                NamedWindowExpr::WindowSpec(spec) => self.inherit(spec)?,
            };
            if self.named_window(name).is_ok() {
                bail!(WindowingError, "window \"{}\" is already defined", normalize(name));
            }
            self.frame.named_windows.push((normalize(name), spec));
        }
        Ok(())
    }

    fn named_window(&self, name: &ast::Ident) -> Result<ast::WindowSpec> {
        let name = normalize(name);
        let found = self.frame.named_windows.iter().find(|(known, _)| *known == name).map(|(_, spec)| spec.clone());
        found.ok_or_else(|| error!(UndefinedObject, "window \"{name}\" does not exist"))
    }

    /// `OVER (w ORDER BY x)` takes what it lacks from `w`.
    fn inherit(&self, spec: &ast::WindowSpec) -> Result<ast::WindowSpec> {
        let Some(name) = &spec.window_name else { return Ok(spec.clone()) };
        let base = self.named_window(name)?;
        if !spec.partition_by.is_empty()
            || base.window_frame.is_some()
            || !(spec.order_by.is_empty() || base.order_by.is_empty())
        {
            bail!(WindowingError, "cannot override a clause of window \"{}\"", normalize(name));
        }
        let order_by = [base.order_by, spec.order_by.clone()].concat();
        Ok(ast::WindowSpec {
            window_name: None,
            partition_by: base.partition_by,
            order_by,
            window_frame: spec.window_frame.clone(),
        })
    }

    pub(super) fn window_function(&mut self, name: &str, call: &ast::Function) -> Result<Typed> {
        if self.frame.bans_windows == Some(super::aggregate::IN_AGGREGATE) {
            bail!(GroupingError, "aggregate function calls cannot contain window function calls");
        }
        if let Some(clause) = self.frame.bans_windows {
            bail!(WindowingError, "window functions are not allowed in {clause}");
        }
        self.frame.bans_windows = Some("window function calls");
        let value = self.window_of(call).and_then(|window| match is_aggregate(name)? {
            true => self.aggregate_over(name, call, Some(&window)),
            false if is_window_function(name) => self.positional(name, call, &window),
            false => {
                bail!(WrongObjectType, "OVER specified, but {name} is not a window function nor an aggregate function")
            }
        });
        self.frame.bans_windows = None;
        value
    }

    fn window_of(&mut self, call: &ast::Function) -> Result<Window> {
        let spec = match &call.over {
            Some(WindowType::WindowSpec(spec)) => self.inherit(spec)?,
            Some(WindowType::NamedWindow(name)) => self.named_window(name)?,
            None => return Err(Error::internal("a window function without OVER")),
        };
        let partition = self
            .exprs(&spec.partition_by)?
            .into_iter()
            .map(|key| Ok(self.sortable(key)?.expr))
            .collect::<Result<_>>()?;
        let mut keys = self.exprs(spec.order_by.iter().map(|key| &key.expr))?;
        let frame = self.frame_of(&spec.window_frame.unwrap_or_default(), &mut keys)?;
        let has_distances = frame.units == WindowFrameUnits::Range
            && [&frame.start_bound, &frame.end_bound].into_iter().any(|end| offset_of(end).is_some());
        let order = keys
            .into_iter()
            .zip(&spec.order_by)
            .map(|(key, written)| Ok(sort_key(if has_distances { key } else { self.sortable(key)? }.expr, written)));
        Ok(Window { partition, order: order.collect::<Result<_>>()?, frame })
    }

    /// May convert the sort key, to a type that the frame's offsets can be added to.
    fn frame_of(&mut self, written: &ast::WindowFrame, keys: &mut [Typed]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::*;
        let ends = [&written.start_bound, written.end_bound.as_ref().unwrap_or(&CurrentRow)];
        let place = |end: &ast::WindowFrameBound| {
            [Preceding(None), CurrentRow, Following(None)]
                .iter()
                .position(|kind| std::mem::discriminant(kind) == std::mem::discriminant(end))
        };
        if place(ends[0]) > place(ends[1]) || *ends[0] == Following(None) || *ends[1] == Preceding(None) {
            bail!(WindowingError, "a window frame cannot end before it starts");
        }
        let offsets = ends
            .iter()
            .filter_map(|end| if let Preceding(offset) | Following(offset) = end { offset.as_deref() } else { None });
        let offsets = self.exprs(offsets)?;
        let (units, mut offsets) = match written.units {
            ast::WindowFrameUnits::Range if offsets.is_empty() && keys.is_empty() => {
                return Ok(rows_frame(WindowFrameBound::Following(UNBOUNDED)));
            }
            ast::WindowFrameUnits::Range => (WindowFrameUnits::Range, self.range_offsets(offsets, keys)?),
            ast::WindowFrameUnits::Groups if keys.is_empty() => {
                bail!(WindowingError, "GROUPS mode requires an ORDER BY clause")
            }
            units => {
                let counts = offsets.into_iter().map(|offset| match self.constant_integer(offset)? {
                    Some(count @ 0..) => Ok(ScalarValue::UInt64(Some(MAX_FRAME_OFFSET.min(count as u64)))),
                    Some(_) => Err(negative_offset()),
                    None => bail!(NullValueNotAllowed, "frame offset must not be null"),
                });
                (
                    if units == ast::WindowFrameUnits::Rows {
                        WindowFrameUnits::Rows
                    } else {
                        WindowFrameUnits::Groups
                    },
                    counts.collect::<Result<_>>()?,
                )
            }
        };
        let [start, end] = ends.map(|end| match end {
            CurrentRow => WindowFrameBound::CurrentRow,
            Preceding(offset) => WindowFrameBound::Preceding(offset.as_ref().map_or(UNBOUNDED, |_| offsets.remove(0))),
            Following(offset) => WindowFrameBound::Following(offset.as_ref().map_or(UNBOUNDED, |_| offsets.remove(0))),
        });
        let is_backwards = match (&start, &end, offset_of(&start).zip(offset_of(&end))) {
            (WindowFrameBound::Preceding(_), WindowFrameBound::Preceding(_), Some((first, last))) => first < last,
            (WindowFrameBound::Following(_), WindowFrameBound::Following(_), Some((first, last))) => first > last,
            _ => false,
        };
        refuse([(is_backwards && units == WindowFrameUnits::Range, "a RANGE frame that ends before it starts")])?;
        // DataFusion fails on a backwards frame. One past the end of any partition is just as empty.
        let beyond = || WindowFrameBound::Following(ScalarValue::UInt64(Some(MAX_FRAME_OFFSET)));
        Ok(if is_backwards {
            WindowFrame::new_bounds(WindowFrameUnits::Rows, beyond(), beyond())
        } else {
            WindowFrame::new_bounds(units, start, end)
        })
    }

    fn range_offsets(&mut self, offsets: Vec<Typed>, keys: &mut [Typed]) -> Result<Vec<ScalarValue>> {
        if offsets.is_empty() {
            return Ok(Vec::new());
        }
        let [key] = keys else {
            bail!(WindowingError, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column")
        };
        let scale = offsets
            .iter()
            .chain([&*key])
            .filter_map(|value| value.sql_type.as_numeric())
            .map(|numeric| numeric.scale)
            .max();
        let (key_type, offset_type) = match key.sql_type {
            SqlType::Date | SqlType::Timestamp => (SqlType::Timestamp, SqlType::Interval),
            SqlType::TimestampTz if self.environment.zone == staddle_engine::values::Zone::UTC => {
                (SqlType::Timestamp, SqlType::Interval)
            }
            SqlType::Float4 | SqlType::Float8 => (SqlType::Float8, SqlType::Float8),
            // Wide enough that no offset overflows it.
            exact if exact.is_number() => {
                [SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, scale.unwrap_or(0))); 2].into()
            }
            other => return Err(Error::unsupported(format_args!("RANGE with an offset for column type {other}"))),
        };
        *key = self.coerce(key.clone(), key_type, Context::Assignment)?;
        let convert = |offset| {
            let offset = self.coerce(offset, offset_type, Context::Implicit)?;
            let is_negative = match self.comparable(offset.clone())?.expr {
                Expr::Literal(ScalarValue::Float64(Some(distance)), _) => distance < 0.0,
                exact => as_integer(&exact).ok_or_else(not_constant)? < 0,
            };
            offset.expr.as_literal().cloned().filter(|_| !is_negative).ok_or_else(negative_offset)
        };
        offsets.into_iter().map(convert).collect()
    }

    /// A parameter that is not yet bound counts as 1.
    fn constant_integer(&mut self, value: Typed) -> Result<Option<i64>> {
        let is_unbound = matches!(value.untyped, Some(super::scope::Untyped::Parameter(_)));
        let value = self.coerce(value, SqlType::Int8, Context::Assignment)?;
        value.expr.as_literal().ok_or_else(not_constant)?;
        Ok(as_integer(&value.expr).map(|value| value as i64).or(is_unbound.then_some(1)))
    }

    /// The functions that only make sense over a window.
    fn positional(&mut self, name: &str, call: &ast::Function, window: &Window) -> Result<Typed> {
        let (clauses, distinct) = match &call.args {
            FunctionArguments::List(list) => (list.clauses.as_slice(), list.duplicate_treatment.is_some()),
            _ => (&[][..], false),
        };
        let ignoring = FunctionArgumentClause::IgnoreOrRespectNulls(ast::NullTreatment::IgnoreNulls);
        let ignore_nulls = call.null_treatment == Some(ast::NullTreatment::IgnoreNulls) || clauses.contains(&ignoring);
        let has_other = clauses.iter().any(|clause| !matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_)));
        refuse([(
            call.filter.is_some() || distinct || has_other,
            "this clause in a window function that is not an aggregate",
        )])?;
        let arguments = self.arguments(call)?;
        let over =
            |binder: &mut Self, function: std::sync::Arc<datafusion::logical_expr::WindowUDF>, arguments, returns| {
                binder.window_call(function.into(), arguments, window, ignore_nulls, returns)
            };
        let (function, arguments) = match (name, arguments.as_slice()) {
            ("row_number", []) => (row_number::row_number_udwf(), Vec::new()),
            ("rank", []) => (rank::rank_udwf(), Vec::new()),
            ("dense_rank", []) => (rank::dense_rank_udwf(), Vec::new()),
            ("percent_rank", []) => return Ok(over(self, rank::percent_rank_udwf(), Vec::new(), SqlType::Float8)),
            ("cume_dist", []) => return Ok(over(self, cume_dist::cume_dist_udwf(), Vec::new(), SqlType::Float8)),
            ("ntile", [buckets]) => match self.constant_integer(buckets.clone())? {
                Some(buckets @ 1..) => (ntile::ntile_udwf(), vec![lit(buckets)]),
                Some(_) => bail!(InvalidArgumentForNtile, "argument of ntile must be greater than zero"),
                None => return Typed::null(SqlType::Int4),
            },
            ("first_value" | "last_value", [value]) => {
                let (function, value) = (
                    if name == "first_value" { nth_value::first_value_udwf() } else { nth_value::last_value_udwf() },
                    self.settle(value.clone())?,
                );
                return Ok(over(self, function, vec![value.expr], value.sql_type));
            }
            ("nth_value", [value, nth]) => {
                return match (self.settle(value.clone())?, self.constant_integer(nth.clone())?) {
                    (value, Some(nth @ 1..)) => {
                        Ok(over(self, nth_value::nth_value_udwf(), vec![value.expr, lit(nth)], value.sql_type))
                    }
                    (_, Some(_)) => {
                        bail!(InvalidArgumentForNthValue, "argument of nth_value must be greater than zero")
                    }
                    (value, None) => Typed::null(value.sql_type),
                };
            }
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let (function, value) = (
                    if name == "lag" { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() },
                    self.settle(value.clone())?,
                );
                let Some(offset) = self.constant_integer(rest.first().cloned().unwrap_or(Typed::int4(1)))? else {
                    return Typed::null(value.sql_type);
                };
                let shifted = over(self, function.clone(), vec![value.expr, lit(offset)], value.sql_type);
                let Some(default) = rest.get(1) else { return Ok(shifted) };
                let reached = if ignore_nulls {
                    shifted.clone()
                } else {
                    over(self, function, vec![lit(true), lit(offset)], SqlType::Bool)
                };
                return self.choose(vec![reached.expr.is_not_null()], vec![shifted, default.clone()], name);
            }
            _ => return Err(no_function(name, &arguments)),
        };
        let position = over(self, function, arguments, SqlType::Int8);
        let position = self.call("$signed", vec![position])?;
        self.coerce(position, if name == "ntile" { SqlType::Int4 } else { SqlType::Int8 }, Context::Explicit)
    }

    pub(super) fn window_call(
        &mut self,
        function: WindowFunctionDefinition,
        arguments: Vec<Expr>,
        window: &Window,
        ignore_nulls: bool,
        returns: SqlType,
    ) -> Typed {
        let is_same = |call: &&WindowCall| {
            (&call.function, &call.arguments, &call.window, call.ignore_nulls)
                == (&function, &arguments, window, ignore_nulls)
        };
        let name = self.frame.windows.iter().find(is_same).map(|call| call.name.clone()).unwrap_or_else(|| {
            let name = self.fresh_name(&format!("{}#", crate::explain::call_label(function.name(), &arguments)));
            self.frame.windows.push(WindowCall {
                name: name.clone(),
                function,
                arguments,
                window: window.clone(),
                ignore_nulls,
            });
            name
        });
        Typed::new(column(name), returns)
    }

    /// Adds the frame's window calls to the plan, one step for each way of sorting.
    pub(super) fn add_windows(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut calls = std::mem::take(&mut self.frame.windows);
        let mut plan = self.materialize(plan, calls.iter_mut().flat_map(WindowCall::exprs))?;
        while let Some(first) = calls.first().map(|call| call.window.clone()) {
            let alike = calls.extract_if(.., |call| {
                (&call.window.partition, &call.window.order) == (&first.partition, &first.order)
            });
            plan = plans::window(plan, alike.map(WindowCall::into_expr).collect())?;
        }
        Ok(plan)
    }

    /// Numbers the rows of each partition from 1. With `ties`, it ranks them. The keys must be columns.
    pub(super) fn number_rows(
        &mut self,
        plan: LogicalPlan,
        partition: Vec<Expr>,
        order: Vec<SortExpr>,
        ties: bool,
    ) -> Result<(LogicalPlan, Expr)> {
        let function = if ties { rank::rank_udwf() } else { row_number::row_number_udwf() };
        let (name, window) = (
            self.fresh_name(function.name()),
            Window { partition, order, frame: rows_frame(WindowFrameBound::CurrentRow) },
        );
        let mut number = self.call("$signed", vec![Typed::new(column(&name), SqlType::Int8)])?.expr;
        let call = WindowCall { name, function: function.into(), arguments: Vec::new(), window, ignore_nulls: false };
        let plan = self.materialize(plans::window(plan, vec![call.into_expr()])?, [&mut number])?;
        Ok((plan, number))
    }

    pub(super) fn first_of_each(
        &mut self,
        plan: LogicalPlan,
        keys: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<LogicalPlan> {
        let (plan, number) = self.number_rows(plan, keys, order, false)?;
        plans::filter(plan, vec![number.eq(lit(1i64))])
    }
}

fn not_constant() -> Error {
    Error::unsupported("an offset or count in a window function that is not a constant")
}

fn negative_offset() -> Error {
    error!(InvalidPrecedingOrFollowingSize, "frame offset must not be negative")
}
