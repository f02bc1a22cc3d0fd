//! `+ - * / %` on numbers. Overflow and division by zero are errors.
//!
//! A numeric's precision is a proven bound, so a result typed with fewer than 38 digits needs no check,
//! and one typed with at most 18 needs no 128-bit arithmetic.

use arrow::array::ArrayRef;
use staddle_catalog::SqlType::{Float4, Float8, Int2, Int4, Int8};
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType, error};

use super::kernel::{Call, rowwise};
use super::{Builtin, builtin};
use crate::values::decimal::{Decimal, division_by_zero, power_of_ten};

const NUMERIC: SqlType = SqlType::NUMERIC;
/// As many digits as PostgreSQL gives a typical quotient. It leaves 22 before the point.
const QUOTIENT_SCALE: u8 = 16;
/// A product of quotients is rounded, or there would be no room before the point.
const MAX_PRODUCT_SCALE: u8 = 20;

pub(super) fn out_of_range(sql_type: SqlType) -> Error {
    error!(NumericValueOutOfRange, "{sql_type} out of range")
}

macro_rules! integer_operators {
    ($sql_type:expr, $rust:ty) => {{
        let checked = |name, kernel| builtin(name, &[$sql_type, $sql_type], $sql_type, kernel);
        vec![
            checked("+", integer_operators!(@checked $sql_type, $rust, overflowing_add, checked_add)),
            checked("-", integer_operators!(@checked $sql_type, $rust, overflowing_sub, checked_sub)),
            checked("*", integer_operators!(@checked $sql_type, $rust, overflowing_mul, checked_mul)),
            checked("/", rowwise!(|dividend: $rust, divisor: $rust| match divisor {
                0 => return Err(division_by_zero()),
                _ => dividend.checked_div(divisor).ok_or_else(|| out_of_range($sql_type))?,
            })),
            checked("%", rowwise!(|dividend: $rust, divisor: $rust| match divisor {
                0 => return Err(division_by_zero()),
                _ => dividend.wrapping_rem(divisor),
            })),
            checked("&", rowwise!(|left: $rust, right: $rust| left & right)),
            checked("|", rowwise!(|left: $rust, right: $rust| left | right)),
            checked("#", rowwise!(|left: $rust, right: $rust| left ^ right)),
            builtin("<<", &[$sql_type, Int4], $sql_type, rowwise!(|value: $rust, bits: i32| value.wrapping_shl(bits as u32))),
            builtin(">>", &[$sql_type, Int4], $sql_type, rowwise!(|value: $rust, bits: i32| value.wrapping_shr(bits as u32))),
            builtin("~", &[$sql_type], $sql_type, rowwise!(|value: $rust| !value)),
            builtin("-", &[$sql_type], $sql_type, rowwise!(|value: $rust| value.checked_neg().ok_or_else(|| out_of_range($sql_type))?)),
            builtin("abs", &[$sql_type], $sql_type, rowwise!(|value: $rust| value.checked_abs().ok_or_else(|| out_of_range($sql_type))?)),
        ]
    }};
    (@checked $sql_type:expr, $rust:ty, $overflowing:ident, $checked:ident) => {
        |call| match call.zip(<$rust>::$overflowing) {
            Some(result) => Ok(result),
            None => call.map(|(left, right): ($rust, $rust)| left.$checked(right).ok_or_else(|| out_of_range($sql_type))),
        }
    };
}

macro_rules! float_operators {
    ($sql_type:expr, $rust:ty) => {{
        let binary = |name, kernel| builtin(name, &[$sql_type, $sql_type], $sql_type, kernel);
        vec![
            binary("+", float_operators!(@checked $rust, +, false, false)),
            binary("-", float_operators!(@checked $rust, -, false, false)),
            binary("*", float_operators!(@checked $rust, *, true, false)),
            binary("/", float_operators!(@checked $rust, /, true, true)),
            builtin("-", &[$sql_type], $sql_type, rowwise!(|value: $rust| if value.is_nan() { value } else { -value })),
            builtin("abs", &[$sql_type], $sql_type, rowwise!(|value: $rust| value.abs())),
        ]
    }};
    (@checked $rust:ty, $operator:tt, $can_underflow:expr, $divides:expr) => {
        |call| {
            let underflows = |left: $rust, right: $rust| {
                $can_underflow & (left $operator right == 0.0) & (left != 0.0) & (right != 0.0) & right.is_finite()
            };
            let quick = |left: $rust, right: $rust| {
                (left $operator right, !(left $operator right).is_finite() | underflows(left, right))
            };
            call.zip(quick).map_or_else(|| call.map(|(left, right): ($rust, $rust)| match left $operator right {
                _ if $divides && right == 0.0 && !left.is_nan() => Err(division_by_zero()),
                // The processor's own NaN has its sign bit set, and would sort first.
                result if result.is_nan() => Ok(<$rust>::NAN),
                result if result.is_infinite() && left.is_finite() && right.is_finite() => Err(float_overflow()),
                _ if underflows(left, right) => Err(error!(NumericValueOutOfRange, "value out of range: underflow")),
                result => Ok(result),
            }), Ok)
        }
    };
}

pub(crate) fn float_overflow() -> Error {
    error!(NumericValueOutOfRange, "value out of range: overflow")
}

pub(super) fn all() -> Vec<Builtin> {
    let binary = |name, kernel, rule| builtin(name, &[NUMERIC, NUMERIC], NUMERIC, kernel).typed_by(rule);
    let unary = |name, kernel| builtin(name, &[NUMERIC], NUMERIC, kernel).typed_by(|types, _| same_size(types[0]));
    let numerics = vec![
        binary("+", |call| add(call, 1), sum_type),
        binary("-", |call| add(call, -1), sum_type),
        binary("*", multiply, product_type),
        binary(
            "/",
            rowwise!(call, |left: Decimal, right: Decimal| left.divide(right, numeric(call.returns).scale)?),
            quotient_type,
        ),
        binary("%", rowwise!(|left: Decimal, right: Decimal| left.remainder(right)?), sum_type),
        unary("-", rowwise!(|value: Decimal| value.negated())),
        unary("abs", rowwise!(|value: Decimal| Decimal { digits: value.digits.abs(), ..value })),
    ];
    let integers = [integer_operators!(Int2, i16), integer_operators!(Int4, i32), integer_operators!(Int8, i64)];
    integers
        .into_iter()
        .chain([numerics, float_operators!(Float4, f32), float_operators!(Float8, f64)])
        .flatten()
        .collect()
}

pub(super) fn numeric(sql_type: SqlType) -> Numeric {
    sql_type.as_numeric().unwrap_or(Numeric::BARE)
}

/// A result is printed without trailing zeros if an operand is.
fn result_type(operands: &[SqlType], precision: u8, scale: u8) -> SqlType {
    let is_trimmed = operands.iter().any(|operand| numeric(*operand).style == NumericStyle::Trimmed);
    let style = if is_trimmed { NumericStyle::Trimmed } else { NumericStyle::Computed };
    SqlType::Numeric(Numeric { style, ..Numeric::computed(precision, scale) })
}

pub(super) fn same_size(operand: SqlType) -> SqlType {
    result_type(&[operand], numeric(operand).precision, numeric(operand).scale)
}

fn sum_type(types: &[SqlType], _: &[Option<i64>]) -> SqlType {
    let (left, right) = (numeric(types[0]), numeric(types[1]));
    let scale = left.scale.max(right.scale);
    result_type(types, left.integer_digits().max(right.integer_digits()) + 1 + scale, scale)
}

// Scales must not depend on precisions, which come from statistics: an answer would change with them.
fn product_type(types: &[SqlType], _: &[Option<i64>]) -> SqlType {
    let (left, right) = (numeric(types[0]), numeric(types[1]));
    let scale = (left.scale + right.scale).min(MAX_PRODUCT_SCALE.max(left.scale).max(right.scale));
    let is_rounded = scale < left.scale + right.scale;
    result_type(types, if is_rounded { Numeric::MAX_PRECISION } else { left.precision + right.precision }, scale)
}

fn quotient_type(types: &[SqlType], _: &[Option<i64>]) -> SqlType {
    let scale = QUOTIENT_SCALE.max(numeric(types[0]).scale).max(numeric(types[1]).scale);
    SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, scale))
}

/// Computes a result that cannot overflow, in the narrowest integers that hold it.
macro_rules! unchecked {
    ($call:expr, |$left:ident, $right:ident, $int:ident| $body:expr) => {{
        let [left, right, result] = [$call.types[0], $call.types[1], $call.returns].map(numeric);
        macro_rules! run {
            ($a:ty, $b:ty, $result:ty) => {
                $call.zip(move |left: $a, right: $b| {
                    type $int = $result;
                    let ($left, $right) = (<$int>::from(left), <$int>::from(right));
                    ($body, false)
                })
            };
        }
        match (left.is_narrow(), right.is_narrow()) {
            _ if result.precision == Numeric::MAX_PRECISION => None,
            _ if result.is_narrow() => run!(i64, i64, i64),
            (true, true) => run!(i64, i64, i128),
            (true, false) => run!(i64, i128, i128),
            (false, true) => run!(i128, i64, i128),
            (false, false) => run!(i128, i128, i128),
        }
    }};
}

fn add(call: &Call<'_>, sign: i128) -> Result<ArrayRef> {
    let factor = |operand: usize| power_of_ten(numeric(call.returns).scale - numeric(call.types[operand]).scale);
    let (left_factor, right_factor) = (factor(0), sign * factor(1));
    let sum = unchecked!(call, |left, right, Int| {
        left.wrapping_mul(left_factor as Int).wrapping_add(right.wrapping_mul(right_factor as Int))
    });
    let checked = |(left, right): (Decimal, Decimal)| left.checked_add(if sign < 0 { right.negated() } else { right });
    sum.map_or_else(|| call.map(checked), Ok)
}

fn multiply(call: &Call<'_>) -> Result<ArrayRef> {
    let checked = |(left, right): (Decimal, Decimal)| left.multiply(right, numeric(call.returns).scale);
    unchecked!(call, |left, right, Int| left.wrapping_mul(right)).map_or_else(|| call.map(checked), Ok)
}
