//! Aggregates whose result depends on the order of the values: `array_agg`, `string_agg`, percentiles and the like.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, SortExpr, lit};
use sqlparser::ast::OrderByExpr;
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_engine::aggregate::{Collected, Outcome};
use staddle_engine::functions::cast::Context;

use super::aggregate::Manner;
use super::array::constant_elements;
use super::call::no_function;
use super::scope::{Named, Typed, Untyped};
use super::select::sort_key;
use super::{Binder, refuse};

pub fn is_ordered(name: &str) -> bool {
    matches!(name, "array_agg" | "jsonb_agg" | "jsonb_object_agg" | "listagg" | "median" | "string_agg")
        || needs_within_group(name) && !is_hypothetical(name)
}

pub fn needs_within_group(name: &str) -> bool {
    matches!(name, "mode" | "percentile_cont" | "percentile_disc") || is_hypothetical(name)
}

/// These are aggregates only when written with `WITHIN GROUP`.
pub fn is_hypothetical(name: &str) -> bool {
    matches!(name, "rank" | "dense_rank" | "percent_rank" | "cume_dist")
}

impl Binder<'_> {
    /// `written` is the call's `ORDER BY`, inside its brackets or in `WITHIN GROUP`.
    pub(super) fn ordered_aggregate(
        &mut self,
        name: &str,
        arguments: &[Typed],
        written: &[OrderByExpr],
        manner: Manner<'_>,
    ) -> Result<Typed> {
        let keys = written.iter().map(|key| self.expr(&key.expr).and_then(|key| self.settle(key)));
        let keys: Vec<Typed> = keys.collect::<Result<_>>()?;
        let keys = if name == "percentile_cont" { self.tightened(keys, SqlType::Float8)? } else { keys };
        refuse([(manner.window.is_some() && !keys.is_empty(), "an aggregate's own order in a window function")])?;
        if manner.distinct && !keys.iter().all(|key| arguments.iter().any(|argument| argument.expr == key.expr)) {
            bail!(
                InvalidColumnReference,
                "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
            );
        }
        let mut order = Vec::new();
        for (key, written) in keys.iter().zip(written) {
            order.push(sort_key(self.sortable(key.clone())?.expr, written));
        }
        let mismatch = |_| no_function(name, &[arguments, &keys].concat());
        let float = |binder: &mut Self, value: &Typed| {
            binder.coerce(value.clone(), SqlType::Float8, Context::Implicit).map_err(mismatch)
        };
        let (result, values) = match (name, arguments, keys.as_slice()) {
            ("array_agg", [value], _) => return self.array_aggregate(value, order, manner),
            ("jsonb_agg", [value], _) => {
                order = self.order_for_distinct(value, order, manner)?;
                let value = self.call("to_jsonb", vec![value.clone()])?;
                (Outcome::JsonArray, vec![Typed::boolean(lit(true)), value])
            }
            ("jsonb_object_agg", [key, value], _) => {
                let key = self.tightened(vec![key.clone()], SqlType::Text)?.remove(0);
                let (key, value) =
                    (self.coerce(key, SqlType::Text, Context::Explicit)?, self.call("to_jsonb", vec![value.clone()])?);
                (Outcome::JsonObject, vec![Typed::boolean(lit(true)), key, value])
            }
            ("percentile_cont" | "percentile_disc", [fractions], [_])
                if let Some(fractions) = constant_elements(fractions)? =>
            {
                let each =
                    fractions.into_iter().map(|fraction| self.ordered_aggregate(name, &[fraction], written, manner));
                let each = each.collect::<Result<_>>()?;
                let (all, count) = (self.array_of(each, None)?, self.compose("count", &keys, manner)?);
                return self.choose(vec![count.expr.gt(lit(0i64))], vec![all, Typed::untyped(None)], name);
            }
            ("string_agg", [_, _], _) | ("listagg", [_] | [_, _], _) => {
                let context = if name == "listagg" { Context::Explicit } else { Context::Implicit };
                let texts =
                    self.tightened(arguments.to_vec(), SqlType::Text)?.into_iter().chain([Typed::text("")]).take(2);
                let texts = texts.map(|text| self.coerce(text, SqlType::Text, context));
                (Outcome::Joined, texts.collect::<Result<_>>().map_err(|_| no_function(name, arguments))?)
            }
            ("median", [value], []) => {
                let value = self.tightened(vec![value.clone()], SqlType::Float8)?.remove(0);
                let value = float(self, &value)?;
                order.push(self.sortable(value.clone())?.expr.sort(true, false));
                (Outcome::Continuous(0.5), vec![value])
            }
            ("mode", [], [_]) => (Outcome::MostFrequent, keys.clone()),
            ("percentile_cont", [_], [key]) if key.sql_type == SqlType::Interval => {
                let span = self.comparable(key.clone())?;
                let span = self.coerce(span, SqlType::Float8, Context::Implicit)?;
                let fraction = constant_fraction(&arguments[0], float(self, &arguments[0])?)?;
                let Some(fraction) = fraction else { return Typed::null(SqlType::Interval) };
                let micros = self.collect(Outcome::Continuous(fraction), order, &[span], manner)?;
                let micro =
                    self.coerce(Typed::untyped(Some("1 microsecond".into())), SqlType::Interval, Context::Explicit)?;
                let span = self.call("*", vec![micro, micros])?;
                return self.call("justify_hours", vec![span]);
            }
            ("percentile_cont" | "percentile_disc", [fraction], [key]) => {
                let fraction = constant_fraction(fraction, float(self, fraction)?)?;
                let (result, value) = match name {
                    "percentile_cont" => (Outcome::Continuous(fraction.unwrap_or(0.0)), float(self, key)?),
                    _ => (Outcome::Discrete(fraction.unwrap_or(0.0)), key.clone()),
                };
                let null = self.coerce(Typed::untyped(None), value.sql_type, Context::Explicit)?;
                (result, vec![if fraction.is_some() { value } else { null }])
            }
            _ => return Err(no_function(name, &[arguments, &keys].concat())),
        };
        self.collect(result, order, &values, manner)
    }

    pub(super) fn array_aggregate(&mut self, value: &Typed, order: Vec<SortExpr>, manner: Manner<'_>) -> Result<Typed> {
        refuse([(value.sql_type.element().is_some(), "an array of more than one dimension")])?;
        let value = self.settle(value.clone())?;
        let order = self.order_for_distinct(&value, order, manner)?;
        self.collect(Outcome::Array, order, &[Typed::boolean(lit(true)), value], manner)
    }

    /// `DISTINCT` tells values apart by their sort key, so there must be one.
    fn order_for_distinct(
        &mut self,
        value: &Typed,
        mut order: Vec<SortExpr>,
        manner: Manner<'_>,
    ) -> Result<Vec<SortExpr>> {
        if manner.distinct && order.is_empty() && !matches!(value.sql_type, SqlType::Record(_)) {
            order.push(self.sortable(value.clone())?.expr.sort(true, false));
        }
        Ok(order)
    }

    pub(super) fn first_in_order(&mut self, value: &Typed, ascending: bool, manner: Manner<'_>) -> Result<Typed> {
        let order = vec![self.sortable(value.clone())?.expr.sort(ascending, false)];
        self.collect(Outcome::Discrete(0.0), order, std::slice::from_ref(value), manner)
    }

    /// The rank that a row of `arguments` would have among the group's.
    pub(super) fn hypothetical_rank(
        &mut self,
        name: &str,
        arguments: &[Typed],
        order: &[OrderByExpr],
        manner: Manner<'_>,
    ) -> Result<Typed> {
        let keys = self.exprs(order.iter().map(|key| &key.expr))?;
        if keys.len() != arguments.len() {
            return Err(no_function(name, &[arguments, &keys].concat()));
        }
        let mut precedes = lit(name == "cume_dist");
        for ((key, argument), written) in keys.iter().zip(arguments).zip(order).rev() {
            let SortExpr { asc, nulls_first, .. } = sort_key(lit(true), written);
            let (null, other) = if nulls_first { (key, argument) } else { (argument, key) };
            let is_before =
                self.compare(key.clone(), if asc { Operator::Lt } else { Operator::Gt }, argument.clone())?;
            let is_tied = self.compare(key.clone(), Operator::IsNotDistinctFrom, argument.clone())?;
            precedes = is_before
                .or(null.expr.clone().is_null().and(other.expr.clone().is_not_null()))
                .or(is_tied.and(precedes));
        }
        let precedes = manner.filter.cloned().into_iter().fold(precedes, Expr::and);
        let row = self.record_value(&keys.into_iter().map(|key| Named::new("", key)).collect::<Vec<_>>())?;
        let counted = if name == "dense_rank" { row } else { Typed::boolean(lit(true)) };
        let before = self.compose(
            "count",
            &[counted],
            Manner { filter: Some(&precedes), distinct: name == "dense_rank", ..manner },
        )?;
        let plus = |binder: &mut Self, count: Typed, more| binder.call("+", vec![count, Typed::int8(more)]);
        if matches!(name, "rank" | "dense_rank") {
            return plus(self, before, 1);
        }
        let rows = self.compose("count", &[Typed::boolean(lit(true))], manner)?;
        let [part, whole] = [before, rows].map(|count| plus(self, count, (name == "cume_dist").into()));
        let (part, whole) = (
            self.coerce(part?, SqlType::Float8, Context::Implicit)?,
            self.scalar_function("greatest", vec![whole?, Typed::int8(1)])?,
        );
        self.call("/", vec![part, whole])
    }

    fn collect(
        &mut self,
        result: Outcome,
        order: Vec<SortExpr>,
        values: &[Typed],
        manner: Manner<'_>,
    ) -> Result<Typed> {
        let directions = order.iter().map(|key| (!key.asc, key.nulls_first)).collect();
        let description = lit(Collected { result, order: directions, distinct: manner.distinct }.to_argument());
        let keys = order.into_iter().map(|key| key.expr);
        let arguments = [description].into_iter().chain(keys).chain(values.iter().map(|value| manner.filtered(value)));
        let manner = Manner { distinct: false, ..manner };
        let (last, is_array) = (values[values.len() - 1].sql_type, matches!(result, Outcome::Array));
        self.note_call(
            Collected::function(is_array),
            arguments.collect(),
            if is_array { last.array() } else { last },
            manner,
        )
    }
}

/// `None` for NULL, and for a parameter that has no value yet.
fn constant_fraction(written: &Typed, float: Typed) -> Result<Option<f64>> {
    match float.expr.as_literal() {
        Some(&ScalarValue::Float64(Some(fraction))) if !(0.0..=1.0).contains(&fraction) => {
            bail!(NumericValueOutOfRange, "percentile value {fraction} is not between 0 and 1")
        }
        Some(&ScalarValue::Float64(fraction)) => Ok(fraction),
        _ if matches!(written.untyped, Some(Untyped::Parameter(_))) => Ok(None),
        _ => Err(Error::unsupported("a percentile that is not a constant")),
    }
}
