//! Bytes that stand for a value: they compare as PostgreSQL compares the values, equality included.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder};
use arrow::datatypes::{ArrowNativeType, IntervalMonthDayNano};
use staddle_catalog::{Result, SqlType, bail};
use staddle_storage::types::{canonical, native_values};

use super::{Builtin, Parameter, generic};
use crate::values::ValueWriter;
use crate::values::array::positions;
use crate::values::interval::Interval;
use crate::values::json::write_sort_key;

/// Arrow's views give a length in 31 bits.
const MAX_KEY_BYTES: usize = i32::MAX as usize;

/// What comes before each element of an array. NULL sorts last.
const PRESENT: u8 = 1;
const NULL: u8 = 2;

pub(super) fn all() -> Vec<Builtin> {
    vec![generic("$sort_key", &[Parameter::Any], |_, _| SqlType::Bytea, |call| keys(&call.arrays[0], call.types[0]))]
}

/// A `BinaryView` column, with NULL for NULL. Only keys of the same type can be compared.
pub(crate) fn keys(array: &ArrayRef, sql_type: SqlType) -> Result<ArrayRef> {
    if sql_type.is_text() {
        return Ok(Arc::new(array.as_string_view().clone().to_binary_view()));
    }
    let write = writer(array, sql_type);
    let (mut column, mut key, mut total_bytes) = (BinaryViewBuilder::with_capacity(array.len()), Vec::new(), 0);
    for row in 0..array.len() {
        if array.is_null(row) {
            column.append_null();
            continue;
        }
        key.clear();
        write(row, &mut key);
        total_bytes += key.len();
        if total_bytes > MAX_KEY_BYTES {
            bail!(ProgramLimitExceeded, "the values of one batch of rows are too large to compare");
        }
        column.append_value(key.as_slice());
    }
    Ok(Arc::new(column.finish()))
}

fn writer(array: &ArrayRef, sql_type: SqlType) -> ValueWriter<'_> {
    match sql_type {
        SqlType::Bool => {
            let values = array.as_boolean();
            Box::new(move |row, out| out.push(values.value(row).into()))
        }
        SqlType::Float4 => fixed(array, |value: f32| float_key(value.into())),
        SqlType::Float8 => fixed(array, float_key),
        SqlType::Interval => {
            fixed(array, |value: IntervalMonthDayNano| (Interval::from(value).span_micros() ^ i128::MIN).to_be_bytes())
        }
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) => {
            let values = array.as_string_view();
            Box::new(move |row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
        SqlType::Bytea | SqlType::Uuid => crate::values::binary_writer(array, sql_type),
        SqlType::Jsonb => {
            let values = array.as_binary_view();
            Box::new(move |row, out| write_sort_key(values.value(row), out))
        }
        SqlType::Array(element) => array_writer(array, element.sql_type()),
        // The rest are signed integers underneath.
        _ => match array.data_type().primitive_width() {
            Some(2) => fixed(array, |value: i16| (value ^ i16::MIN).to_be_bytes()),
            Some(4) => fixed(array, |value: i32| (value ^ i32::MIN).to_be_bytes()),
            Some(8) => fixed(array, |value: i64| (value ^ i64::MIN).to_be_bytes()),
            _ => fixed(array, |value: i128| (value ^ i128::MIN).to_be_bytes()),
        },
    }
}

fn fixed<'a, T: ArrowNativeType, const N: usize>(array: &ArrayRef, key: impl Fn(T) -> [u8; N] + 'a) -> ValueWriter<'a> {
    let values = native_values::<T>(array);
    Box::new(move |row, out| out.extend_from_slice(&key(values[row])))
}

/// With one zero and one NaN, which is the greatest.
fn float_key(value: f64) -> [u8; 8] {
    let bits = canonical(value + 0.0).to_bits();
    u64::to_be_bytes(if bits >> 63 == 1 { !bits } else { bits | (1 << 63) })
}

fn array_writer(array: &ArrayRef, element: SqlType) -> ValueWriter<'_> {
    let list = array.as_list::<i32>();
    let write = writer(list.values(), element);
    let varies = element.is_text() || matches!(element, SqlType::Bytea | SqlType::Jsonb);
    Box::new(move |row, out| {
        for at in positions(list, row) {
            if list.values().is_null(at) {
                out.push(NULL);
                continue;
            }
            out.push(PRESENT);
            let start = out.len();
            write(at, out);
            if varies {
                terminate(start, out);
            }
        }
    })
}

/// Ends the key at `start` so that it sorts before its extensions, whatever follows it.
fn terminate(start: usize, out: &mut Vec<u8>) {
    if out[start..].contains(&0) {
        for byte in out.split_off(start) {
            out.push(byte);
            if byte == 0 {
                out.push(u8::MAX);
            }
        }
    }
    out.extend_from_slice(&[0, 0]);
}
