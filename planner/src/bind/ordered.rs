//! Aggregates whose result depends on the order of the values: `string_agg`, percentiles and `mode`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{SortExpr, lit};
use sqlparser::ast::OrderByExpr;
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_engine::aggregate::{Collected, Outcome};
use staddle_engine::functions::cast::Context;

use super::aggregate::Manner;
use super::call::no_function;
use super::scope::{Typed, Untyped};
use super::select::sort_key;
use super::{Binder, refuse};

pub fn is_ordered(name: &str) -> bool {
    matches!(name, "listagg" | "median" | "string_agg") || needs_within_group(name)
}

pub fn needs_within_group(name: &str) -> bool {
    matches!(name, "mode" | "percentile_cont" | "percentile_disc")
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
            ("string_agg", [_, _], _) | ("listagg", [_] | [_, _], _) => {
                let context = if name == "listagg" { Context::Explicit } else { Context::Implicit };
                let texts = arguments.iter().cloned().chain([Typed::text("")]).take(2);
                let texts = texts.map(|text| self.coerce(text, SqlType::Text, context));
                (Outcome::Joined, texts.collect::<Result<_>>().map_err(|_| no_function(name, arguments))?)
            }
            ("median", [value], []) => {
                let value = float(self, value)?;
                order.push(self.sortable(value.clone())?.expr.sort(true, false));
                (Outcome::Continuous(0.5), vec![value])
            }
            ("mode", [], [_]) => (Outcome::MostFrequent, keys.clone()),
            ("percentile_cont", [_], [key]) if key.sql_type == SqlType::Interval => {
                return Err(Error::unsupported("percentile_cont of intervals"));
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
        Ok(self.note_call(Collected::function(), arguments.collect(), values[0].sql_type, manner))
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
