//! Functions that the planner adds on its own: to raise an error, to compare values that Arrow would not, and so on.

use arrow::array::ArrayRef;
use staddle_catalog::SqlType::{Bool, Float8, Int4, Int8, Interval, Text};
use staddle_catalog::{Error, Numeric, Progression, Result, SqlState, SqlType, bail};
use staddle_storage::hash::mix;
use staddle_storage::types::canonical;

use super::kernel::{Call, rowwise};
use super::{Builtin, builtin};
use crate::aggregate::bucket;
use crate::values::decimal::{Decimal, power_of_ten};
use crate::values::{interval, text_of};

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
        builtin("$saturated", &[SqlType::NUMERIC], span, saturated),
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
            "$ntile",
            &[Int8, Int8, Int8],
            Int4,
            rowwise!(|number: i64, rows: i64, buckets: i64| bucket(
                number as usize - 1,
                rows as usize,
                buckets as usize
            )),
        ),
        builtin(
            "$percent_rank",
            &[Int8, Int8],
            Float8,
            rowwise!(|rank: i64, rows: i64| (rank - 1) as f64 / (rows - 1).max(1) as f64),
        ),
        builtin("$raise", &[Text, Text, Text], Bool, raise).sees_nulls().volatile(),
        builtin("$json", &[SqlType::Jsonb], SqlType::Jsonb, |call| Ok(call.arrays[0].clone())),
        builtin("$record", &[], Text, record).sees_nulls(),
        builtin("$field", &[Text, Int4], Text, rowwise!(|record: &str, position: i32| field(record, position))),
        // The value of a sequence that is drawn so many after the first.
        builtin(
            "$value_after",
            &[Int8; 5],
            Int8,
            rowwise!(|first: i64, skipped: i64, increment: i64, min: i64, max: i64| {
                Progression { increment, min, max, cycles: true }.value("", first.into(), skipped.into())?
            }),
        ),
        // From 0 to 1, and the same for the same row and seed.
        builtin(
            "$chance",
            &[Int8, Float8],
            Float8,
            rowwise!(|row: i64, seed: f64| (mix(mix(row as u64) ^ seed.to_bits()) >> 11) as f64 / (1u64 << 53) as f64),
        ),
        // Lets tests show that a bug in one query harms no other.
        #[cfg(debug_assertions)]
        builtin("debug_panic", &[], Bool, |_| panic!("debug_panic() was called")).volatile(),
    ]
}

/// Gives a number more decimals, to be compared. One that then has too many digits lies just beyond all that fit.
fn saturated(call: &Call<'_>) -> Result<ArrayRef> {
    let (scale, beyond) = (call.returns.as_numeric().map_or(0, |to| to.scale), power_of_ten(Numeric::MAX_PRECISION));
    call.map(|(value,): (Decimal,)| {
        Ok(value.at_scale(scale).map_or(beyond * value.digits.signum(), |digits| digits.clamp(-beyond, beyond)))
    })
}

/// Fails with the first row's SQLSTATE, message and detail.
fn raise(call: &Call<'_>) -> Result<ArrayRef> {
    if call.rows == 0 {
        return Ok(arrow::array::new_empty_array(&arrow::datatypes::DataType::Boolean));
    }
    let [state, message, detail] = [0, 1, 2].map(|index| text_of(&call.arrays[index], 0, Text, call.zone));
    let state = state.and_then(|code| SqlState::from_code(&code)).unwrap_or(SqlState::InternalError);
    Err(detail.into_iter().fold(Error::new(state, message.unwrap_or_default()), Error::detail))
}

/// A row's text, as in `(1,"a b",)`.
fn record(call: &Call<'_>) -> Result<ArrayRef> {
    call.each_row(|row| {
        let field =
            |index: usize| match text_of(&call.arrays[index], call.row_of(index, row), call.types[index], call.zone) {
                Some(text)
                    if text.is_empty()
                        || text.contains(|next: char| next.is_ascii_whitespace() || "\"\\(),".contains(next)) =>
                {
                    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""))
                }
                plain => plain.unwrap_or_default(),
            };
        Ok(format!("({})", (0..call.arrays.len()).map(field).collect::<Vec<_>>().join(",")))
    })
}

/// One of the values that [`record`] was given, as text.
fn field(record: &str, position: i32) -> Option<String> {
    let mut is_quoted = false;
    let mut fields = record.get(1..record.len().checked_sub(1)?)?.split(|next| {
        is_quoted ^= next == '"';
        next == ',' && !is_quoted
    });
    let text = fields.nth(position as usize).filter(|text| !text.is_empty())?;
    let unquoted = text.strip_prefix('"').and_then(|inside| inside.strip_suffix('"'));
    Some(unquoted.map_or(text.to_owned(), |inside| inside.replace("\"\"", "\"").replace("\\\\", "\\")))
}

/// Reverses the order of the negative numbers, as a float's sign bit does. It is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}
