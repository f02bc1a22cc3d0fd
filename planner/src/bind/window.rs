//! Window functions.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::{lead_lag, nth_value, rank, row_number};
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, LogicalPlan, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, lit,
};
use sqlparser::ast;
use sqlparser::ast::{FunctionArgumentClause, FunctionArguments, NamedWindowExpr, WindowType};
use staddle_catalog::{Error, Result, SqlType, bail, error};
use staddle_engine::aggregate::{Collected, Exclusion, Framed, FramedCall, for_windows};
use staddle_engine::functions::cast::Context;

use super::aggregate::is_aggregate;
use super::call::no_function;
use super::scope::Typed;
use super::select::sort_key;
use super::window_frame::{UNBOUNDED, offset_of, rows_frame};
use super::{Binder, refuse};
use crate::parse::{marker, normalize};
use crate::plans;
use crate::plans::column;

#[derive(Clone, PartialEq)]
pub struct Window {
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    frame: WindowFrame,
    exclusion: Exclusion,
}

#[derive(Clone)]
pub struct WindowCall {
    pub name: String,
    function: WindowFunctionDefinition,
    arguments: Vec<Expr>,
    window: Window,
}

impl WindowCall {
    /// What must become a column before the call can run. Offsets and counts stay constants.
    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let (first, count) = match &self.function {
            WindowFunctionDefinition::AggregateUDF(function) => (Collected::described_by(function), usize::MAX),
            function if function.name() == Framed::NAME => (Framed::DESCRIBED_BY, usize::MAX),
            _ => (0, 1),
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
            null_treatment: None,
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
            || !(spec.order_by.iter().all(|key| marker(&key.expr).is_some()) || base.order_by.is_empty())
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
        let earlier = std::mem::take(&mut self.frame.set_calls);
        let value = self.window_of(call).and_then(|window| match is_aggregate(name) {
            true => self.aggregate_over(name, call, Some(&window)),
            false if is_window_function(name) => self.positional(name, call, &window),
            false => Err(super::call::suggesting_function(
                error!(
                    WrongObjectType,
                    "OVER specified, but {name} is not a window function nor an aggregate function"
                ),
                name,
            )),
        });
        self.frame.bans_windows = None;
        if !std::mem::replace(&mut self.frame.set_calls, earlier).is_empty() {
            bail!(FeatureNotSupported, "window function calls cannot contain set-returning function calls");
        }
        value
    }

    fn window_of(&mut self, call: &ast::Function) -> Result<Window> {
        let mut spec = match &call.over {
            Some(WindowType::WindowSpec(spec)) => self.inherit(spec)?,
            Some(WindowType::NamedWindow(name)) => self.named_window(name)?,
            None => return Err(Error::internal("a window function without OVER")),
        };
        let excluded = spec.order_by.pop_if(|key| marker(&key.expr).is_some());
        let exclusion = match excluded.as_ref().and_then(|key| marker(&key.expr)) {
            Some("current row") => Exclusion::CurrentRow,
            Some("group") => Exclusion::Group,
            Some("ties") => Exclusion::Ties,
            _ => Exclusion::Nothing,
        };
        let partition = self
            .exprs(spec.partition_by.iter().flat_map(|key| match key {
                ast::Expr::Tuple(keys) => keys.as_slice(),
                key => std::slice::from_ref(key),
            }))?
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
        Ok(Window { partition, order: order.collect::<Result<_>>()?, frame, exclusion })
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
        if let Some(value) = self.row_by_row(name, &arguments, window, ignore_nulls)? {
            return Ok(value);
        }
        let over =
            |binder: &mut Self, function: std::sync::Arc<datafusion::logical_expr::WindowUDF>, arguments, returns| {
                let function =
                    if ignore_nulls { staddle_engine::aggregate::ignoring_nulls(function) } else { function };
                binder.window_call(function.into(), arguments, window, returns)
            };
        let (function, arguments) = match (name, arguments.as_slice()) {
            ("row_number", []) => (row_number::row_number_udwf(), Vec::new()),
            ("rank", []) => (rank::rank_udwf(), Vec::new()),
            ("dense_rank", []) => (rank::dense_rank_udwf(), Vec::new()),
            ("percent_rank" | "cume_dist", []) => return self.share_of_partition(name, window),
            ("ntile", [buckets]) => match self.constant_integer(buckets.clone())? {
                Some(buckets @ 1..) => {
                    let number = over(self, row_number::row_number_udwf(), Vec::new(), SqlType::Int8);
                    let arguments =
                        vec![self.call("$signed", vec![number])?, self.partition_size(window)?, Typed::int8(buckets)];
                    return self.call("$ntile", arguments);
                }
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
                // The last choice has the first say in the type.
                return self.choose(vec![reached.expr.is_null()], vec![default.clone(), shifted], name);
            }
            _ => return Err(no_function(name, &arguments)),
        };
        let position = over(self, function, arguments, SqlType::Int8);
        self.call("$signed", vec![position])
    }

    /// A count of its own, so that no call need hold its partition in memory to learn it.
    fn partition_size(&mut self, window: &Window) -> Result<Typed> {
        let frame = rows_frame(WindowFrameBound::Following(UNBOUNDED));
        let whole = Window { order: Vec::new(), frame, exclusion: Exclusion::Nothing, ..window.clone() };
        self.window_aggregate(count_udaf(), vec![lit(true)], &whole, SqlType::Int8)
    }

    /// `percent_rank` and `cume_dist`
    fn share_of_partition(&mut self, name: &str, window: &Window) -> Result<Typed> {
        let size = self.partition_size(window)?;
        if name == "percent_rank" {
            let rank = self.window_call(rank::rank_udwf().into(), Vec::new(), window, SqlType::Int8);
            return self.call("$signed", vec![rank]).and_then(|rank| self.call("$percent_rank", vec![rank, size]));
        }
        let frame = match window.order.is_empty() {
            true => rows_frame(WindowFrameBound::Following(UNBOUNDED)),
            false => WindowFrame::new(Some(false)),
        };
        let with_peers = Window { frame, exclusion: Exclusion::Nothing, ..window.clone() };
        let reached = self.window_aggregate(count_udaf(), vec![lit(true)], &with_peers, SqlType::Int8)?;
        let reached = self.coerce(reached, SqlType::Float8, Context::Implicit)?;
        self.call("/", vec![reached, size])
    }

    /// The calls that DataFusion cannot make: with a count that differs by row, or a frame that has a hole.
    fn row_by_row(
        &mut self,
        name: &str,
        arguments: &[Typed],
        window: &Window,
        ignore_nulls: bool,
    ) -> Result<Option<Typed>> {
        let varies = |count: &Typed| count.expr.as_literal().is_none();
        let has_hole = window.exclusion != Exclusion::Nothing;
        let (call, value, count) = match (name, arguments) {
            ("ntile", [buckets]) if varies(buckets) => (FramedCall::Ntile, Typed::int4(0), buckets.clone()),
            ("lag", [value, offset, ..]) if varies(offset) => (FramedCall::Lag, value.clone(), offset.clone()),
            ("lead", [value, offset, ..]) if varies(offset) => (FramedCall::Lead, value.clone(), offset.clone()),
            ("nth_value", [value, nth]) if varies(nth) || has_hole => (FramedCall::Nth, value.clone(), nth.clone()),
            ("first_value", [value]) if has_hole => (FramedCall::Nth, value.clone(), Typed::int4(1)),
            ("last_value", [value]) if has_hole => (FramedCall::NthFromEnd, value.clone(), Typed::int4(1)),
            _ => return Ok(None),
        };
        refuse([(ignore_nulls, "IGNORE NULLS with EXCLUDE or a count that is not a constant")])?;
        let (value, count) = (self.settle(value)?, self.coerce(count, SqlType::Int8, Context::Implicit)?);
        let found = self.framed(call.clone(), vec![value.expr, count.expr.clone()], window, value.sql_type)?;
        let Some(default) = arguments.get(2) else { return Ok(Some(found)) };
        let reached = self.framed(call, vec![lit(true), count.expr.clone()], window, SqlType::Bool)?;
        self.choose(vec![reached.expr.is_null().and(count.expr.is_not_null())], vec![default.clone(), found], name)
            .map(Some)
    }

    fn framed(&mut self, call: FramedCall, values: Vec<Expr>, window: &Window, returns: SqlType) -> Result<Typed> {
        let description = [lit(Framed { call, exclusion: window.exclusion }.to_argument()), Typed::null(returns)?.expr];
        Ok(self.window_call(
            Framed::function().into(),
            description.into_iter().chain(values).collect(),
            window,
            returns,
        ))
    }

    pub(super) fn window_aggregate(
        &mut self,
        function: Arc<AggregateUDF>,
        mut arguments: Vec<Expr>,
        window: &Window,
        returns: SqlType,
    ) -> Result<Typed> {
        if window.exclusion == Exclusion::Nothing {
            return Ok(self.window_call(for_windows(function).into(), arguments, window, returns));
        }
        let described = arguments.drain(..Collected::described_by(&function)).find_map(|argument| match argument {
            Expr::Literal(datafusion::common::ScalarValue::Binary(bytes), _) => bytes,
            _ => None,
        });
        self.framed(FramedCall::Aggregate(function.name().into(), described), arguments, window, returns)
    }

    fn window_call(
        &mut self,
        function: WindowFunctionDefinition,
        arguments: Vec<Expr>,
        window: &Window,
        returns: SqlType,
    ) -> Typed {
        let is_same =
            |call: &&WindowCall| (&call.function, &call.arguments, &call.window) == (&function, &arguments, window);
        let name = self.frame.windows.iter().find(is_same).map(|call| call.name.clone()).unwrap_or_else(|| {
            let name = self.fresh_name(&format!("{}#", crate::explain::call_label(function.name(), &arguments)));
            self.frame.windows.push(WindowCall { name: name.clone(), function, arguments, window: window.clone() });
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
        let (plan, unsigned) = self.running(plan, function.into(), Vec::new(), partition, order)?;
        let mut number = self.call("$signed", vec![Typed::new(unsigned, SqlType::Int8)])?.expr;
        Ok((self.materialize(plan, [&mut number])?, number))
    }

    /// Adds a call over each row and those before it. The arguments and keys must be columns.
    pub(super) fn running(
        &mut self,
        plan: LogicalPlan,
        function: WindowFunctionDefinition,
        arguments: Vec<Expr>,
        mut partition: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        // Partitions are found by sorting, which would part a float's two zeros.
        for key in &mut partition {
            let sql_type = match key.get_type(plan.schema()) {
                Ok(DataType::Float32) => SqlType::Float4,
                Ok(DataType::Float64) => SqlType::Float8,
                _ => continue,
            };
            *key = self.sortable(Typed::new(key.clone(), sql_type))?.expr;
        }
        let plan = self.materialize(plan, &mut partition)?;
        let name = self.fresh_name(function.name());
        let window =
            Window { partition, order, frame: rows_frame(WindowFrameBound::CurrentRow), exclusion: Exclusion::Nothing };
        let call = WindowCall { name: name.clone(), function, arguments, window };
        Ok((plans::window(plan, vec![call.into_expr()])?, column(name)))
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
