//! Writing values for clients.

use std::io::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::ArrowNativeType;
use staddle_catalog::{Numeric, NumericStyle, SqlType};
use staddle_storage::types::native_values;

use super::datetime::{self, MICROS_PER_DAY};
use super::decimal::Decimal;
use super::interval::Interval;
use super::{BINARY_EPOCH_DAYS, BINARY_JSON_VERSION, Zone, json};
use crate::functions::kernel::Argument;

/// Appends the value in a row that is not NULL.
pub type ValueWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

fn each<'a, T: ArrowNativeType>(array: &dyn Array, write: impl Fn(T, &mut Vec<u8>) + 'a) -> ValueWriter<'a> {
    let values = native_values::<T>(array);
    Box::new(move |row, out| write(values[row], out))
}

fn each_decimal(array: &ArrayRef, numeric: Numeric, write: fn(Decimal, &mut Vec<u8>)) -> ValueWriter<'_> {
    let decimals = Decimal::reader(array);
    Box::new(move |row, out| {
        let decimal = Decimal::read(&decimals, row);
        write(if numeric.style == NumericStyle::Trimmed { decimal.trimmed() } else { decimal }, out);
    })
}

fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub fn text_writer(array: &ArrayRef, sql_type: SqlType, zone: Zone) -> ValueWriter<'_> {
    match sql_type {
        SqlType::Bool => Box::new(|row, out| out.push(if array.as_boolean().value(row) { b't' } else { b'f' })),
        SqlType::Int2 => each::<i16>(array, write_integer),
        SqlType::Int4 => each::<i32>(array, write_integer),
        SqlType::Int8 | SqlType::Oid(_) => each::<i64>(array, write_integer),
        SqlType::Jsonb => Box::new(|row, out| json::write_text(array.as_binary_view().value(row), out)),
        SqlType::Array(element) => super::array::text_writer(array, element.sql_type(), zone),
        SqlType::Float4 => each::<f32>(array, |value, out| write_float(value, f64::from(1e-4f32)..1e6, out)),
        SqlType::Float8 => each::<f64>(array, |value, out| write_float(value, 1e-4..1e15, out)),
        SqlType::Numeric(numeric) => each_decimal(array, numeric, Decimal::write_text),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Record(_) | SqlType::Vector { .. } => {
            let strings = array.as_string_view();
            Box::new(move |row, out| {
                let text = strings.value(row);
                out.extend_from_slice(text.as_bytes());
                if let SqlType::Char(Some(length)) = sql_type {
                    out.resize(out.len() + (length as usize).saturating_sub(text.chars().count()), b' ');
                }
            })
        }
        SqlType::Bytea => Box::new(|row, out| {
            let _ = write!(out, "\\x{}", hex::encode(array.as_binary_view().value(row)));
        }),
        SqlType::Date => each(array, datetime::write_date),
        SqlType::Time => each::<i64>(array, |micros, out| datetime::write_time(micros.unsigned_abs(), out)),
        SqlType::Timestamp => each(array, |micros, out| datetime::write_timestamp(micros, None, out)),
        SqlType::TimestampTz => each(array, move |micros, out| datetime::write_timestamp(micros, Some(zone), out)),
        SqlType::Interval => {
            let intervals = Interval::reader(array);
            Box::new(move |row, out| Interval::read(&intervals, row).write_text(out))
        }
        SqlType::Uuid => Box::new(|row, out| {
            let uuid = uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default();
            let _ = write!(out, "{uuid}");
        }),
    }
}

/// One value as text, for messages.
pub fn text_of(array: &ArrayRef, row: usize, sql_type: SqlType, zone: Zone) -> Option<String> {
    array.is_valid(row).then(|| {
        let mut text = Vec::new();
        text_writer(array, sql_type, zone)(row, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    })
}

/// The shortest digits that read back as `value`, with an exponent unless its size is zero or within `plain`.
fn write_float<F: ryu::Float + Into<f64> + std::fmt::LowerExp>(value: F, plain: Range<f64>, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    let mut buffer = ryu::Buffer::new();
    if !wide.is_finite() {
        out.extend_from_slice(if wide.is_nan() {
            b"NaN"
        } else if wide > 0.0 {
            b"Infinity"
        } else {
            b"-Infinity"
        });
    } else if wide == 0.0 || plain.contains(&wide.abs()) {
        let text = buffer.format_finite(value);
        out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    } else if let Some((digits, exponent)) = format!("{value:e}").split_once('e') {
        let _ = write!(out, "{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0));
    }
}

pub fn binary_writer(array: &ArrayRef, sql_type: SqlType) -> ValueWriter<'_> {
    match sql_type {
        SqlType::Bool => Box::new(|row, out| out.push(array.as_boolean().value(row).into())),
        SqlType::Int2 => each::<i16>(array, |value, out| out.extend(value.to_be_bytes())),
        SqlType::Int4 | SqlType::Float4 => each::<i32>(array, |bits, out| out.extend(bits.to_be_bytes())),
        SqlType::Int8 | SqlType::Float8 | SqlType::Time => {
            each::<i64>(array, |bits, out| out.extend(bits.to_be_bytes()))
        }
        SqlType::Oid(_) => each::<i64>(array, |oid, out| out.extend((oid as u32).to_be_bytes())),
        SqlType::Jsonb => Box::new(|row, out| {
            out.push(BINARY_JSON_VERSION);
            json::write_text(array.as_binary_view().value(row), out);
        }),
        SqlType::Array(element) => super::array::binary_writer(array, element.sql_type()),
        SqlType::Numeric(numeric) => each_decimal(array, numeric, Decimal::write_binary),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Record(_) | SqlType::Vector { .. } => {
            text_writer(array, sql_type, Zone::UTC)
        }
        SqlType::Bytea => Box::new(|row, out| out.extend_from_slice(array.as_binary_view().value(row))),
        SqlType::Uuid => Box::new(|row, out| out.extend_from_slice(array.as_fixed_size_binary().value(row))),
        SqlType::Date => each::<i32>(array, |days, out| {
            let is_infinite = days == i32::MAX || days == i32::MIN;
            out.extend(if is_infinite { days } else { days.saturating_sub(BINARY_EPOCH_DAYS) }.to_be_bytes());
        }),
        SqlType::Timestamp | SqlType::TimestampTz => each::<i64>(array, |micros, out| {
            let epoch = if datetime::is_infinite(micros) { 0 } else { i64::from(BINARY_EPOCH_DAYS) * MICROS_PER_DAY };
            out.extend(micros.saturating_sub(epoch).to_be_bytes());
        }),
        SqlType::Interval => {
            let intervals = Interval::reader(array);
            Box::new(move |row, out| {
                let Interval { months, days, micros } = Interval::read(&intervals, row);
                out.extend(micros.to_be_bytes());
                out.extend([days, months].into_iter().flat_map(i32::to_be_bytes));
            })
        }
    }
}
