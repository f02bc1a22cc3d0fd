//! Aggregate functions, each written in terms of a few that the engine runs.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::functions_aggregate::{
    bit_and_or_xor, bool_and_or, correlation, count, covariance, min_max, regr, stddev, variance,
};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, lit};
use sqlparser::ast;
use sqlparser::ast::{DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments};
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType, bail};
use staddle_engine::aggregate::{Collected, any_value, exact_sum, float_sum};
use staddle_engine::functions::cast::Context;

use super::call::no_function;
use super::document::is_loose;
use super::ordered::{is_hypothetical, is_ordered, needs_within_group};
use super::scope::{Named, Typed};
use super::window::Window;
use super::{Binder, refuse};
use crate::plans;
use crate::plans::{case, column};

pub const IN_AGGREGATE: &str = "aggregate function calls";
pub const NAMES: &str = "any_value approx_count_distinct avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop \
    covar_samp every max min regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy \
    stddev stddev_pop stddev_samp sum var_pop var_samp variance";

/// A call of one of the engine's aggregates. All of them pass over NULL, so `FILTER` is a `CASE` in the argument.
#[derive(Clone, PartialEq)]
pub struct AggregateCall {
    pub name: String,
    pub function: Arc<AggregateUDF>,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
}

impl AggregateCall {
    pub fn new(name: String, function: Arc<AggregateUDF>, arguments: Vec<Expr>) -> Self {
        Self { name, function, arguments, distinct: false }
    }

    pub fn count_rows(name: String) -> Self {
        Self::new(name, count::count_udaf(), vec![lit(true)])
    }

    pub fn counts(&self) -> bool {
        is_count(&self.function)
    }

    /// The arguments that are values of the rows, as opposed to a description of the call.
    pub fn values(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.arguments.iter_mut().skip(Collected::described_by(&self.function))
    }

    /// What must become a column before the call can run. A constant to count need not.
    pub fn inputs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let counts_rows = self.counts() && !self.distinct;
        self.values().filter(move |argument| !(counts_rows && argument.as_literal().is_some()))
    }

    pub fn into_expr(self) -> Expr {
        Expr::AggregateFunction(AggregateFunction::new_udf(
            self.function,
            self.arguments,
            self.distinct,
            None,
            Vec::new(),
            None,
        ))
        .alias(self.name)
    }
}

/// Whether it gives 0, and not NULL, for no rows.
pub fn is_count(function: &AggregateUDF) -> bool {
    matches!(function.name(), "count" | "regr_count")
}

/// How the written call applies: the engine's calls that it is made of all share this.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner<'w> {
    pub filter: Option<&'w Expr>,
    pub distinct: bool,
    pub window: Option<&'w Window>,
}

impl Manner<'_> {
    pub fn filtered(&self, argument: &Typed) -> Expr {
        match self.filter {
            Some(condition) => case(vec![(condition.clone(), argument.expr.clone())], None),
            None => argument.expr.clone(),
        }
    }
}

pub fn is_aggregate(name: &str) -> bool {
    is_ordered(name) || NAMES.split(' ').any(|known| known == name)
}

impl Binder<'_> {
    /// `None` if `name` is not an aggregate.
    pub(super) fn aggregate_function(&mut self, name: &str, call: &ast::Function) -> Result<Option<Typed>> {
        if name != "grouping" && !is_aggregate(name) && (call.within_group.is_empty() || !is_hypothetical(name)) {
            return Ok(None);
        }
        if let Some(level) = self.owning_level(call) {
            return self.outer_aggregate(level, name, call).map(Some);
        }
        let ban = self.frame.bans_aggregates;
        match ban {
            Some(IN_AGGREGATE) => bail!(GroupingError, "aggregate function calls cannot be nested"),
            Some(clause) => bail!(GroupingError, "aggregate functions are not allowed in {clause}"),
            None => {}
        }
        self.in_clause(IN_AGGREGATE, |binder| match name {
            "grouping" => {
                let (name, arguments) = (binder.fresh_name(name), binder.arguments(call)?);
                binder
                    .frame
                    .groupings
                    .push((name.clone(), arguments.into_iter().map(|argument| argument.expr).collect()));
                Ok(Typed::new(column(name), SqlType::Int4))
            }
            _ => binder.aggregate_over(name, call, None),
        })
        .map(Some)
    }

    /// An aggregate of only outer columns belongs to the innermost query that one of them is from.
    fn owning_level(&self, call: &ast::Function) -> Option<usize> {
        let (mut level, mut is_local) = (None, false);
        let _ = ast::visit_expressions(call, |part| {
            let names = match part {
                ast::Expr::Identifier(name) => std::slice::from_ref(name),
                ast::Expr::CompoundIdentifier(names) => names,
                ast::Expr::Subquery(_) | ast::Expr::Exists { .. } | ast::Expr::InSubquery { .. } => {
                    is_local = true;
                    return ControlFlow::Break(());
                }
                _ => return ControlFlow::Continue(()),
            };
            match self.find_column(names).map(|found| found.value.expr) {
                Ok(Expr::OuterReferenceColumn(_, outer)) => {
                    level = level.max(self.outer.iter().rposition(|frame| frame.scope.has_plan_column(&outer.name)));
                }
                _ => is_local = true,
            }
            ControlFlow::Continue(())
        });
        level.filter(|_| !is_local)
    }

    fn outer_aggregate(&mut self, level: usize, name: &str, call: &ast::Function) -> Result<Typed> {
        self.outer.push(std::mem::take(&mut self.frame));
        let mut hidden = self.outer.split_off(level);
        self.frame = hidden.remove(0);
        let value = self.aggregate_function(name, call);
        let outputs = self.frame.aggregate_outputs.clone();
        self.outer.push(std::mem::take(&mut self.frame));
        self.outer.extend(hidden);
        self.frame = self.outer.pop().unwrap_or_default();
        let value = value?.ok_or_else(|| Error::internal("not an aggregate"))?;
        let as_outer = |part: &Expr| {
            outputs.iter().find(|output| output.expr == *part).map(|output| output.seen_from_subquery().expr)
        };
        Ok(Typed { expr: plans::replace(value.expr.clone(), as_outer)?, ..value })
    }

    pub(super) fn aggregate_over(
        &mut self,
        name: &str,
        call: &ast::Function,
        window: Option<&Window>,
    ) -> Result<Typed> {
        let FunctionArguments::List(list) = &call.args else { return Err(no_function(name, &[])) };
        let (inner_order, has_other_clause) = match list.clauses.as_slice() {
            [FunctionArgumentClause::OrderBy(order)] => (order.as_slice(), false),
            others => (&[][..], !others.is_empty()),
        };
        match (call.within_group.is_empty(), needs_within_group(name)) {
            (true, true) => bail!(WrongObjectType, "WITHIN GROUP is required for ordered-set aggregate {name}"),
            (false, false) if name != "listagg" => {
                bail!(WrongObjectType, "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP")
            }
            (false, _) if !inner_order.is_empty() => {
                bail!(SyntaxError, "cannot use multiple ORDER BY clauses with WITHIN GROUP")
            }
            _ => {}
        }
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        refuse([
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS in an aggregate"),
            (has_other_clause, "a clause other than ORDER BY among an aggregate's arguments"),
            (distinct && window.is_some(), "DISTINCT in a window function"),
        ])?;
        let arguments = match list.args.as_slice() {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if distinct => {
                bail!(SyntaxError, "syntax error at or near \"*\"")
            }
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" => vec![Typed::boolean(lit(true))],
            arguments if name.starts_with("jsonb_") => self.json_arguments(arguments)?,
            arguments => self.argument_list(arguments)?,
        };
        let filter = call
            .filter
            .as_deref()
            .map(|condition| self.in_clause("FILTER", |binder| binder.boolean(condition, "FILTER")))
            .transpose()?;
        let manner = Manner { filter: filter.as_ref(), distinct, window };
        if is_hypothetical(name) {
            return self.hypothetical_rank(name, &arguments, &call.within_group, manner);
        }
        if is_ordered(name) {
            return self.ordered_aggregate(name, &arguments, &[inner_order, &call.within_group].concat(), manner);
        }
        let arguments = match name {
            "any_value" | "approx_count_distinct" | "count" | "max" | "min" => arguments,
            "bool_and" | "bool_or" | "every" => self.tightened(arguments, SqlType::Bool)?,
            _ => self.tightened(arguments, SqlType::NUMERIC)?,
        };
        // Order changes none of the others.
        let arguments: Vec<Typed> =
            arguments.into_iter().map(|argument| self.settle(argument)).collect::<Result<_>>()?;
        self.compose(name, &arguments, manner)
    }

    pub(super) fn compose(&mut self, name: &str, arguments: &[Typed], manner: Manner<'_>) -> Result<Typed> {
        use SqlType::*;
        let types: Vec<SqlType> = arguments.iter().map(|argument| argument.sql_type).collect();
        let as_is = |binder: &mut Self, function| binder.emit(function, arguments, types[0], manner);
        match (name, types.as_slice()) {
            ("count", [Record(_)]) => self.compose(name, &[Typed { sql_type: Text, ..arguments[0].clone() }], manner),
            ("count" | "approx_count_distinct", [_]) => {
                let distinct = manner.distinct || name != "count";
                let counted = if arguments[0].nullable || distinct {
                    self.sortable(arguments[0].clone())?
                } else {
                    Typed::boolean(lit(true))
                };
                Ok(Typed {
                    nullable: false,
                    ..self.emit(count::count_udaf(), &[counted], Int8, Manner { distinct, ..manner })?
                })
            }
            ("sum", [Int2 | Int4]) => {
                let total = self.exact_sum(&arguments[0], manner)?;
                self.coerce(total, Int8, Context::Explicit)
            }
            ("sum", [Int8 | Numeric(_)]) => self.exact_sum(&arguments[0], manner),
            ("sum", [Float4 | Float8]) => {
                let total = self.of_floats(float_sum(), arguments, manner)?;
                self.coerce(total, types[0], Context::Explicit)
            }
            ("avg", [number]) if number.is_number() => {
                let total = if number.is_float() {
                    self.of_floats(float_sum(), arguments, manner)?
                } else {
                    self.exact_sum(&arguments[0], manner)?
                };
                let count = self.compose("count", arguments, manner)?;
                self.call("/", vec![total, count])
            }
            ("sum" | "avg", [Interval]) => {
                refuse([(manner.distinct, &format!("{name} of distinct intervals"))])?;
                let mut totals = Vec::new();
                for field in ["$months", "$days", "$micros"] {
                    let field = self.call(field, arguments.to_vec())?;
                    totals.push(self.exact_sum(&field, manner)?);
                }
                let total = self.call("$interval", totals)?;
                if name == "sum" {
                    return Ok(total);
                }
                let count = self.compose("count", arguments, manner)?;
                self.call("/", vec![total, count])
            }
            ("min" | "max", [Interval]) => {
                let keys = [self.call("$interval_key", arguments.to_vec())?];
                let extreme = self.compose(name, &keys, manner)?;
                self.call("$key_interval", vec![extreme])
            }
            ("min" | "max", [Float4 | Float8]) => {
                let keys = [self.sortable(arguments[0].clone())?];
                let extreme = self.compose(name, &keys, manner)?;
                let extreme = self.call("$key_float", vec![extreme])?;
                self.coerce(extreme, types[0], Context::Explicit)
            }
            ("min" | "max", [Array(_)]) => self.first_in_order(&arguments[0], name == "min", manner),
            ("min" | "max", [Jsonb]) if is_loose(&arguments[0]) => {
                // JSON's null would always be the least.
                let value = self.unwrap_json(arguments[0].clone(), Jsonb)?;
                let extreme = self.first_in_order(&value, name == "min", manner)?;
                Ok(Typed { is_colon_path: true, ..extreme })
            }
            ("min" | "max", [Jsonb | Record(_)]) => Err(no_function(name, arguments)),
            ("min" | "max", [Varchar(_)]) => {
                self.compose(name, &[Typed { sql_type: Text, ..arguments[0].clone() }], manner)
            }
            ("min", [ordered]) if *ordered != Bool => as_is(self, min_max::min_udaf()),
            ("max", [ordered]) if *ordered != Bool => as_is(self, min_max::max_udaf()),
            ("any_value", [_]) if manner.window.is_none() => as_is(self, any_value()),
            ("bool_and" | "every", [Bool]) => as_is(self, bool_and_or::bool_and_udaf()),
            ("bool_or", [Bool]) => as_is(self, bool_and_or::bool_or_udaf()),
            ("bit_and", [Int2 | Int4 | Int8]) => as_is(self, bit_and_or_xor::bit_and_udaf()),
            ("bit_or", [Int2 | Int4 | Int8]) => as_is(self, bit_and_or_xor::bit_or_udaf()),
            ("bit_xor", [Int2 | Int4 | Int8]) => as_is(self, bit_and_or_xor::bit_xor_udaf()),
            (_, [number])
                if number.is_number()
                    && let Some(function) = spread_function(name) =>
            {
                let spread = self.of_floats(function, arguments, manner)?;
                if number.is_float() {
                    // NaN if any value is infinite, which DataFusion misses when there is only one.
                    let total = self.of_floats(float_sum(), arguments, manner)?;
                    let zero = self.call("-", vec![total.clone(), total])?;
                    self.call("+", vec![spread, zero])
                } else {
                    self.coerce_loosely(spread, SqlType::NUMERIC, Context::Explicit)
                }
            }
            // A level line fits perfectly.
            ("regr_r2", [y, x]) if y.is_number() && x.is_number() => {
                let [sxx, syy, r2] = [regr::regr_sxx_udaf(), regr::regr_syy_udaf(), regr::regr_r2_udaf()]
                    .map(|function| self.of_floats(function, arguments, manner));
                let is_level = syy?.expr.eq(lit(0.0)).and(sxx?.expr.not_eq(lit(0.0)));
                Ok(Typed::new(case(vec![(is_level, lit(1.0))], Some(r2?.expr)), Float8))
            }
            ("regr_count", [y, x]) if y.is_number() && x.is_number() => {
                let both = arguments[0].expr.clone().is_not_null().and(arguments[1].expr.clone().is_not_null());
                let pair = if manner.distinct {
                    let fields: Vec<Named> = arguments.iter().map(|value| Named::new("", value.clone())).collect();
                    self.record_value(&fields)?
                } else {
                    Typed::boolean(lit(true))
                };
                self.compose("count", &[Typed::new(case(vec![(both, pair.expr)], None), pair.sql_type)], manner)
            }
            (_, [y, x])
                if y.is_number()
                    && x.is_number()
                    && let Some(function) = regression_function(name) =>
            {
                self.of_floats(function, arguments, manner)
            }
            _ => Err(no_function(name, arguments)),
        }
    }

    fn exact_sum(&mut self, value: &Typed, manner: Manner<'_>) -> Result<Typed> {
        let numeric = value.sql_type.as_numeric().unwrap_or(Numeric::BARE);
        let style = if numeric.style == NumericStyle::Trimmed { numeric.style } else { NumericStyle::Computed };
        let total = SqlType::Numeric(Numeric { precision: Numeric::MAX_PRECISION, style, ..numeric });
        self.emit(exact_sum(), std::slice::from_ref(value), total, manner)
    }

    fn of_floats(&mut self, function: Arc<AggregateUDF>, arguments: &[Typed], manner: Manner<'_>) -> Result<Typed> {
        let floats = arguments.iter().map(|argument| self.coerce(argument.clone(), SqlType::Float8, Context::Implicit));
        let floats: Vec<Typed> = floats.collect::<Result<_>>()?;
        self.emit(function, &floats, SqlType::Float8, manner)
    }

    fn emit(
        &mut self,
        function: Arc<AggregateUDF>,
        arguments: &[Typed],
        returns: SqlType,
        manner: Manner<'_>,
    ) -> Result<Typed> {
        self.note_call(function, arguments.iter().map(|argument| manner.filtered(argument)).collect(), returns, manner)
    }

    /// Notes one call for the plan, unless the same is already there, and gives its column.
    pub(super) fn note_call(
        &mut self,
        function: Arc<AggregateUDF>,
        arguments: Vec<Expr>,
        returns: SqlType,
        manner: Manner<'_>,
    ) -> Result<Typed> {
        let shown = Collected::described_by(&function);
        if let Some(window) = manner.window {
            return self.window_aggregate(function, arguments, window, returns);
        }
        let distinct = manner.distinct && !matches!(function.name(), "min" | "max");
        let is_same = |call: &&AggregateCall| {
            call.function == function && call.arguments == arguments && call.distinct == distinct
        };
        let name = match self.frame.aggregates.iter().find(is_same).filter(|_| !arguments.iter().any(Expr::is_volatile))
        {
            Some(call) => call.name.clone(),
            None => {
                let name =
                    self.fresh_name(&format!("{}#", crate::explain::call_label(function.name(), &arguments[shown..])));
                self.frame
                    .aggregates
                    .push(AggregateCall { distinct, ..AggregateCall::new(name.clone(), function, arguments) });
                name
            }
        };
        let output = Typed::new(column(name), returns);
        self.frame.aggregate_outputs.push(output.clone());
        Ok(output)
    }
}

fn spread_function(name: &str) -> Option<Arc<AggregateUDF>> {
    Some(match name {
        "stddev" | "stddev_samp" => stddev::stddev_udaf(),
        "stddev_pop" => stddev::stddev_pop_udaf(),
        "variance" | "var_samp" => variance::var_samp_udaf(),
        "var_pop" => variance::var_pop_udaf(),
        _ => return None,
    })
}

fn regression_function(name: &str) -> Option<Arc<AggregateUDF>> {
    Some(match name {
        "corr" => correlation::corr_udaf(),
        "covar_pop" => covariance::covar_pop_udaf(),
        "covar_samp" => covariance::covar_samp_udaf(),
        "regr_avgx" => regr::regr_avgx_udaf(),
        "regr_avgy" => regr::regr_avgy_udaf(),
        "regr_intercept" => regr::regr_intercept_udaf(),
        "regr_slope" => regr::regr_slope_udaf(),
        "regr_sxx" => regr::regr_sxx_udaf(),
        "regr_sxy" => regr::regr_sxy_udaf(),
        "regr_syy" => regr::regr_syy_udaf(),
        _ => return None,
    })
}
