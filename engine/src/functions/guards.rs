//! Functions that the planner adds to raise an error, or to compare values that Arrow would not.

use staddle_catalog::SqlType::{self, Bool, Float8, Int8, Interval, Text};
use staddle_catalog::{Error, Numeric, bail, error};

use staddle_storage::types::canonical;

use super::kernel::rowwise;
use super::{Builtin, builtin};
use crate::values::decimal::Decimal;
use crate::values::interval;

pub(super) fn all() -> Vec<Builtin> {
    let span = SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, 0));
    vec![
        builtin(
            "$at_most_one_row",
            &[Int8],
            Bool,
            rowwise!(|rows: i64| {
                if rows > 1 {
                    bail!(CardinalityViolation, "more than one row returned by a subquery used as an expression");
                }
                true
            }),
        ),
        builtin(
            "$interval_span",
            &[Interval],
            span,
            rowwise!(|value: interval::Interval| Decimal::integer(value.span_micros())),
        ),
        // Integers in the order of the floats, with one zero and one NaN, which is the greatest.
        builtin("$float_key", &[Float8], Int8, |call| {
            Ok(call
                .zip(|value: f64, _: f64| (flip_negative(canonical(value + 0.0).to_bits() as i64), false))
                .expect("it never fails"))
        }),
        builtin("$key_float", &[Int8], Float8, rowwise!(|key: i64| f64::from_bits(flip_negative(key) as u64))),
        // DataFusion numbers rows with unsigned integers.
        builtin("$signed", &[Int8], Int8, |call| call.map(|(number,): (i64,)| Ok(number))),
        builtin(
            "$whole",
            &[Float8, Text],
            Float8,
            rowwise!(|value: f64, column: &str| {
                if value.fract() == 0.0 { value } else { return Err(not_whole(value, column)) }
            }),
        ),
        builtin(
            "$whole",
            &[SqlType::NUMERIC, Text],
            span,
            rowwise!(|value: Decimal, column: &str| {
                if value.trimmed().scale == 0 { value } else { return Err(not_whole(value.to_float(), column)) }
            }),
        ),
        // Lets tests show that a bug in one query harms no other.
        #[cfg(debug_assertions)]
        builtin("debug_panic", &[], Bool, |_| panic!("debug_panic() was called")).volatile(),
    ]
}

fn not_whole(value: f64, column: &str) -> Error {
    error!(InvalidTextRepresentation, "{value} is not a whole number, as column \"{column}\" needs")
}

/// Reverses the order of the negative numbers, as a float's sign bit does. It is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}
