//! Conversions between types.

use arrow::array::{Array as _, ArrayRef, new_null_array};
use staddle_catalog::SqlType::*;
use staddle_catalog::{Error, Result, SqlType};
use staddle_storage::types::arrow_type;

use super::arithmetic::{float_overflow, numeric, out_of_range};
use super::kernel::{Call, rowwise};
use super::{Builtin, builtin};
use crate::values::array::map_elements;
use crate::values::datetime::{MICROS_PER_DAY, date_to_timestamp, is_infinite, timestamp_to_date};
use crate::values::decimal::{Decimal, power_of_ten};
use crate::values::{BINARY_EPOCH_DAYS, ColumnBuilder, fit_text, interval, json, text_writer};

/// Where a conversion may happen, from the least to the most permissive.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Context {
    Implicit,
    Assignment,
    Explicit,
}

pub const EXPLICIT: &str = "$cast";
/// Refuses text that is too long, where an explicit cast cuts it.
pub const ASSIGNMENT: &str = "$assign";
/// Gives NULL where an explicit cast fails.
pub const TRY: &str = "$try_cast";
/// Rounds a time or timestamp to a number of digits after the second.
pub const ROUND_SECONDS: &str = "$round_seconds";

/// A type converts implicitly to one of the same family with a higher rank.
pub fn family_and_rank(sql_type: SqlType) -> (char, u8) {
    match sql_type {
        Int2 => ('N', 0),
        Int4 => ('N', 1),
        Int8 => ('N', 2),
        Numeric(_) => ('N', 3),
        Float4 => ('N', 4),
        Float8 => ('N', 5),
        Char(_) => ('S', 0),
        Varchar(_) => ('S', 1),
        Text => ('S', 2),
        Date => ('D', 0),
        Timestamp => ('D', 1),
        TimestampTz => ('D', 2),
        Time => ('T', 0),
        Interval => ('T', 1),
        Bool => ('B', 0),
        Bytea => ('Y', 0),
        Uuid => ('U', 0),
        Jsonb => ('J', 0),
        Record(_) => ('R', 0),
        Vector { .. } => ('V', 0),
        // They compare with integers, and yield to no other number.
        Oid(_) => ('N', 2),
        Array(element) => {
            let (family, rank) = family_and_rank(element.sql_type());
            (family.to_ascii_lowercase(), rank)
        }
    }
}

/// Converts a column as storing it would.
pub fn assign(array: &ArrayRef, from: SqlType, to: SqlType, zone: crate::values::Zone) -> Result<ArrayRef> {
    cast(&Call { arrays: std::slice::from_ref(array), types: &[from], returns: to, zone, rows: array.len() }, false)
}

/// The least permissive context in which `from` converts to `to`, if it does at all.
pub fn required_context(from: SqlType, to: SqlType) -> Option<Context> {
    let ((from_family, from_rank), (to_family, to_rank)) = (family_and_rank(from), family_and_rank(to));
    match (from, to) {
        (Array(from), Array(to)) => required_context(from.sql_type(), to.sql_type()),
        (Jsonb, _) if to == Bool || to.is_number() => Some(Context::Explicit),
        (Oid(_), Int4) => Some(Context::Assignment),
        (Oid(_), Numeric(_) | Float4 | Float8) | (Numeric(_) | Float4 | Float8, Oid(_)) => None,
        _ if from_family == to_family && (from_rank <= to_rank || from.is_text()) => Some(Context::Implicit),
        _ if from_family == to_family || to.is_text() => Some(Context::Assignment),
        (Timestamp | TimestampTz, Time) => Some(Context::Assignment),
        (Int4, Bool) | (Bool, Int4) => Some(Context::Explicit),
        _ => from.is_text().then_some(Context::Explicit),
    }
}

/// Whether every value of `from` is the same exact number, or the same text, in `to`.
pub fn is_lossless(from: SqlType, to: SqlType) -> bool {
    match (from, to) {
        _ if from == to => true,
        (Array(from), Array(to)) => is_lossless(from.sql_type(), to.sql_type()),
        (Oid(_) | Int8, Oid(_) | Int8) => true,
        (Int2 | Int4 | Int8, Int2 | Int4 | Int8) => from.size_bytes() <= to.size_bytes(),
        (Int2 | Int4 | Int8 | Numeric(_), Numeric(to)) => {
            numeric(from).scale <= to.scale && numeric(from).integer_digits() <= to.integer_digits()
        }
        (Text | Varchar(_) | Char(_) | Record(_) | Vector { .. }, Text | Varchar(None)) | (Char(_), Char(None)) => true,
        (Varchar(Some(from)) | Char(Some(from)), Varchar(Some(to))) | (Char(Some(from)), Char(Some(to))) => from <= to,
        _ => false,
    }
}

pub(super) fn all() -> Vec<Builtin> {
    vec![
        builtin(EXPLICIT, &[], Text, |call| cast(call, true)),
        builtin(ASSIGNMENT, &[], Text, |call| cast(call, false)),
        builtin(TRY, &[], Text, try_cast),
        builtin(
            ROUND_SECONDS,
            &[],
            Timestamp,
            rowwise!(call, |micros: i64, digits: i32| {
                // A half goes away from PostgreSQL's epoch, not from ours.
                let epoch = i128::from(if call.returns == Time { 0 } else { date_to_timestamp(BINARY_EPOCH_DAYS) });
                let rounded = Decimal { digits: i128::from(micros) - epoch, scale: 6 }.round(digits, false)?;
                if is_infinite(micros) { micros } else { (rounded.digits + epoch) as i64 }
            }),
        ),
    ]
}

fn cast(call: &Call<'_>, truncate: bool) -> Result<ArrayRef> {
    let (from, to, zone) = (call.types[0], call.returns, call.zone);
    if let Some(widened) = widen(call) {
        return Ok(widened);
    }
    match (from, to) {
        _ if from.is_text() && to.is_text() => call.map::<(&str,), _>(|(text,)| fit_text(text, to, truncate)),
        (Bool, _) if to.is_text() => {
            call.map(|(value,): (bool,)| fit_text(if value { "true" } else { "false" }, to, truncate))
        }
        _ if to.is_text() || from.is_text() => through_text(call, truncate),
        (Array(from), Array(to)) => map_elements(&call.arrays[0], |elements| {
            let (arrays, types) = (std::slice::from_ref(elements), &[from.sql_type()]);
            if from == to {
                return Ok(elements.clone());
            }
            cast(&Call { arrays, types, returns: to.sql_type(), zone, rows: elements.len() }, truncate)
        }),
        (Jsonb, _) => json::cast_to(call),
        // As the sum of integers is.
        (Numeric(wide), Int8)
            if !wide.is_narrow()
                && wide.scale == 0
                && let Some(integers) =
                    call.zip(|value: i128, _: i128| (value as i64, i64::try_from(value).is_err())) =>
        {
            Ok(integers)
        }
        (Int2 | Int4 | Int8 | Numeric(_) | Oid(_), Int2 | Int4 | Int8 | Numeric(_) | Oid(_)) => {
            call.map(|(value,): (Decimal,)| Ok(value))
        }
        (Int4, Float8) if let Some(floats) = call.zip(|value: i32, _: i32| (f64::from(value), false)) => Ok(floats),
        (Int8, Float8) if let Some(floats) = call.zip(|value: i64, _: i64| (value as f64, false)) => Ok(floats),
        (Int2 | Int4 | Int8 | Numeric(_), Float8) => call.map(|(value,): (Decimal,)| Ok(value.to_float())),
        (Int2 | Int4 | Int8 | Numeric(_), Float4) => call.map(|(value,): (Decimal,)| Ok(value.to_float() as f32)),
        (Float4, Float8) => call.map(|(value,): (f32,)| Ok(f64::from(value))),
        (Float8, Float4) => call.map(|(value,): (f64,)| match value as f32 {
            narrow if narrow.is_infinite() && value.is_finite() || narrow == 0.0 && value != 0.0 => {
                Err(float_overflow())
            }
            narrow => Ok(narrow),
        }),
        (Float4, _) => call.map(|(value,): (f32,)| float_to_exact(value.into(), f32::DIGITS, to)),
        (Float8, _) => call.map(|(value,): (f64,)| float_to_exact(value, f64::DIGITS, to)),
        (Int4, Bool) => call.map(|(value,): (i32,)| Ok(value != 0)),
        (Bool, Int4) => call.map(|(value,): (bool,)| Ok(i32::from(value))),
        (Date, Timestamp) => call.map(|(days,): (i32,)| Ok(date_to_timestamp(days))),
        (Date, TimestampTz) => call.map(|(days,): (i32,)| Ok(zone.to_utc(date_to_timestamp(days)))),
        (Timestamp, Date) => call.map(|(micros,): (i64,)| Ok(timestamp_to_date(micros))),
        (Timestamp, Time) => call.map(|(micros,): (i64,)| Ok(time_of_day(micros))),
        (Timestamp, TimestampTz) => call.map(|(micros,): (i64,)| Ok(zone.to_utc(micros))),
        (TimestampTz, Date) => call.map(|(micros,): (i64,)| Ok(timestamp_to_date(zone.to_local(micros)))),
        (TimestampTz, Time) => call.map(|(micros,): (i64,)| Ok(time_of_day(zone.to_local(micros)))),
        (TimestampTz, Timestamp) => call.map(|(micros,): (i64,)| Ok(zone.to_local(micros))),
        (Time, Interval) => call.map(|(micros,): (i64,)| Ok(interval::Interval::from_micros(micros))),
        (Interval, Time) => call.map(|(span,): (interval::Interval,)| Ok(span.micros.rem_euclid(MICROS_PER_DAY))),
        _ => Err(Error::internal(format_args!("no cast from {from} to {to}"))),
    }
}

fn time_of_day(micros: i64) -> Option<i64> {
    (!is_infinite(micros)).then(|| micros.rem_euclid(MICROS_PER_DAY))
}

/// The conversions between exact numbers that cannot fail, as one multiplication.
fn widen(call: &Call<'_>) -> Option<ArrayRef> {
    let (from, to) = (call.types[0], call.returns);
    let factor = power_of_ten(to.as_numeric()?.scale.checked_sub(from.as_numeric()?.scale)?);
    macro_rules! run {
        ($from:ty, $to:ty) => {
            call.zip(move |value: $from, _: $from| ((value as $to).wrapping_mul(factor as $to), false))
        };
    }
    match (arrow_type(from).primitive_width()?, arrow_type(to).primitive_width()?) {
        _ if !is_lossless(from, to) => None,
        (2, 4) => run!(i16, i32),
        (2, 8) => run!(i16, i64),
        (4, 8) => run!(i32, i64),
        (8, 8) => run!(i64, i64),
        (4, 16) => run!(i32, i128),
        (8, 16) => run!(i64, i128),
        (16, 16) => run!(i128, i128),
        _ => None,
    }
}

fn float_to_exact(value: f64, significant: u32, to: SqlType) -> Result<Decimal> {
    match to {
        Numeric(numeric) => Decimal::from_float(value, significant as usize, numeric.scale),
        _ if value.is_finite() => Ok(Decimal::integer(value.round_ties_even() as i128)),
        _ => Err(out_of_range(to)),
    }
}

fn through_text(call: &Call<'_>, truncate: bool) -> Result<ArrayRef> {
    let array = &call.arrays[0];
    let write = text_writer(array, call.types[0], call.zone);
    let (mut column, mut buffer) = (ColumnBuilder::new(call.returns, call.zone), Vec::new());
    for row in 0..call.rows {
        if array.is_null(row) {
            column.push_null();
            continue;
        }
        buffer.clear();
        write(row, &mut buffer);
        column.push_text(fit_text(&String::from_utf8_lossy(&buffer), call.returns, truncate)?)?;
    }
    Ok(column.finish())
}

fn try_cast(call: &Call<'_>) -> Result<ArrayRef> {
    if let Ok(all) = cast(call, true) {
        return Ok(all);
    }
    let one = |row| {
        let result = cast(&Call { arrays: &[call.arrays[0].slice(row, 1)], rows: 1, ..*call }, true);
        result.unwrap_or_else(|_| new_null_array(&arrow_type(call.returns), 1))
    };
    let rows: Vec<ArrayRef> = (0..call.rows).map(one).collect();
    arrow::compute::concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(Error::internal)
}
