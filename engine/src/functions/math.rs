//! Mathematical functions.

use staddle_catalog::SqlType::{Float8, Int4, Int8};
use staddle_catalog::{Numeric, NumericStyle, Result, SqlType, bail};
use uuid::Uuid;

use super::arithmetic::{float_overflow, numeric, out_of_range};
use super::kernel::{Call, rowwise};
use super::{Builtin, builtin};
use crate::values::decimal::{Decimal, division_by_zero, overflow, power_of_ten, quotient};

const NUMERIC: SqlType = SqlType::NUMERIC;
/// Roots, powers and logarithms of numerics are computed as floats, which give this many digits.
const INEXACT_SCALE: u8 = 15;

/// A function of floats, and the same for numerics.
macro_rules! inexact {
    ($name:expr, |$($argument:ident),+| $body:expr) => {{
        let count = [$(stringify!($argument)),+].len();
        let returns = SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, INEXACT_SCALE));
        [
            builtin($name, &[Float8; 2][..count], Float8, rowwise!(|$($argument: f64),+| finite($body, &[$($argument),+])?)),
            builtin($name, &[NUMERIC; 2][..count], returns, rowwise!(|$($argument: Decimal),+| {
                $(let $argument = $argument.to_float();)+
                Decimal::parse(&format!("{:e}", finite($body, &[$($argument),+])?), Some(INEXACT_SCALE))?
            })),
        ]
    }};
}

macro_rules! floats {
    ($($name:literal => $method:ident),*) => {
        [$(builtin($name, &[Float8], Float8, rowwise!(|value: f64| finite(value.$method(), &[value])?))),*]
    };
}

pub(super) fn all() -> Vec<Builtin> {
    let whole = |name, kernel| builtin(name, &[NUMERIC], NUMERIC, kernel).typed_by(|types, _| rounded_type(types, &[]));
    let to_places =
        |name, kernel| builtin(name, &[NUMERIC, Int4], NUMERIC, kernel).with_defaults(&["0"]).typed_by(rounded_type);
    let random_uuid = |name| {
        builtin(name, &[], SqlType::Uuid, |call| call.each_row(|_| Ok(Uuid::new_v4().as_bytes().to_vec()))).volatile()
    };
    let mut all = vec![
        to_places("round", |call| round(call, false)),
        to_places("trunc", |call| round(call, true)),
        whole("floor", rowwise!(|value: Decimal| floor(value))),
        whole("ceil", rowwise!(|value: Decimal| floor(value.negated()).negated())),
        whole("sign", rowwise!(|value: Decimal| Decimal::integer(value.digits.signum()))),
        builtin(
            "sign",
            &[Float8],
            Float8,
            rowwise!(|value: f64| f64::from(i8::from(value > 0.0) - i8::from(value < 0.0))),
        ),
        builtin(
            "div",
            &[NUMERIC, NUMERIC],
            SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, 0)),
            rowwise!(|dividend: Decimal, divisor: Decimal| dividend
                .checked_add(dividend.remainder(divisor)?.negated())?
                .divide(divisor, 0)?),
        ),
        builtin(
            "gcd",
            &[Int4, Int4],
            Int4,
            rowwise!(|a: Decimal, b: Decimal| Decimal::integer(gcd(a.digits, b.digits))),
        ),
        builtin(
            "gcd",
            &[Int8, Int8],
            Int8,
            rowwise!(|a: Decimal, b: Decimal| Decimal::integer(gcd(a.digits, b.digits))),
        ),
        builtin("lcm", &[Int4, Int4], Int4, rowwise!(|a: Decimal, b: Decimal| lcm(a.digits, b.digits))),
        builtin("lcm", &[Int8, Int8], Int8, rowwise!(|a: Decimal, b: Decimal| lcm(a.digits, b.digits))),
        builtin("atan2", &[Float8, Float8], Float8, rowwise!(|y: f64, x: f64| y.atan2(x))),
        builtin(
            "width_bucket",
            &[Float8, Float8, Float8, Int4],
            Int4,
            rowwise!(|value: f64, low: f64, high: f64, count: i32| width_bucket(value, low, high, count)?),
        ),
        builtin("pi", &[], Float8, |call| call.each_row(|_| Ok(std::f64::consts::PI))),
        builtin("random", &[], Float8, |call| call.each_row(|_| Ok(rand::random::<f64>()))).volatile(),
        builtin("random", &[Int4, Int4], Int4, rowwise!(|low: Decimal, high: Decimal| random(low, high)?)).volatile(),
        builtin("random", &[Int8, Int8], Int8, rowwise!(|low: Decimal, high: Decimal| random(low, high)?)).volatile(),
        random_uuid("gen_random_uuid"),
        random_uuid("uuidv4"),
        builtin("uuidv7", &[], SqlType::Uuid, |call| call.each_row(|_| Ok(Uuid::now_v7().as_bytes().to_vec())))
            .volatile(),
        builtin(
            "factorial",
            &[Int8],
            SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, 0)),
            rowwise!(|count: i64| factorial(count)?),
        ),
        // A scale belongs to a type, so only the way that the value is printed can change.
        builtin("trim_scale", &[NUMERIC], NUMERIC, rowwise!(|value: Decimal| value))
            .typed_by(|types, _| SqlType::Numeric(Numeric { style: NumericStyle::Trimmed, ..numeric(types[0]) })),
    ];
    all.extend(floats!(
        "round" => round_ties_even, "trunc" => trunc, "floor" => floor, "ceil" => ceil, "cbrt" => cbrt,
        "sin" => sin, "cos" => cos, "tan" => tan, "asin" => asin, "acos" => acos, "atan" => atan,
        "sinh" => sinh, "cosh" => cosh, "tanh" => tanh, "asinh" => asinh, "acosh" => acosh,
        "degrees" => to_degrees, "radians" => to_radians
    ));
    all.extend(inexact!("exp", |value| value.exp()));
    all.extend(inexact!("ln", |value| positive(value)?.ln()));
    all.extend(inexact!("log", |value| positive(value)?.log10()));
    all.extend(inexact!("^", |base, exponent| power(base, exponent)?));
    all.extend(inexact!("sqrt", |value| match value {
        ..0.0 => bail!(InvalidArgumentForPowerFunction, "cannot take square root of a negative number"),
        _ => value.sqrt(),
    }));
    let [_, of_numerics] = inexact!("log", |base, value| match positive(base)?.log2() {
        0.0 => return Err(division_by_zero()),
        base_log => positive(value)?.log2() / base_log,
    });
    all.push(of_numerics);
    all
}

/// The scale is the number of places asked for, if that is a constant.
fn rounded_type(types: &[SqlType], constants: &[Option<i64>]) -> SqlType {
    let value = numeric(types[0]);
    let scale = match constants.get(1) {
        None => 0,
        Some(Some(places)) => (*places).clamp(0, Numeric::MAX_PRECISION.into()) as u8,
        Some(None) => value.scale,
    };
    let may_carry_far = constants.get(1).is_some_and(|places| places.is_none_or(|places| places < 0));
    let precision = if may_carry_far { Numeric::MAX_PRECISION } else { value.integer_digits() + 1 + scale };
    SqlType::Numeric(Numeric::computed(precision, scale))
}

fn round(call: &Call<'_>, truncate: bool) -> Result<arrow::array::ArrayRef> {
    let (value, result) = (numeric(call.types[0]), numeric(call.returns));
    // Only a constant number of places gives a smaller scale.
    let quick = (value.is_narrow() && result.is_narrow() && result.scale < value.scale).then(|| {
        let unit = power_of_ten(value.scale - result.scale) as i64;
        let half = if truncate { 0 } else { unit / 2 };
        call.zip(move |digits: i64, _: i32| (digits.wrapping_add(half * digits.signum()) / unit, false))
    });
    quick.flatten().map_or_else(|| call.map(|(value, places): (Decimal, i32)| value.round(places, truncate)), Ok)
}

fn floor(value: Decimal) -> Decimal {
    let unit = power_of_ten(value.scale);
    let whole = quotient(value.digits, unit);
    Decimal::integer(whole - i128::from(whole * unit > value.digits))
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

fn lcm(a: i128, b: i128) -> Decimal {
    Decimal::integer((a * b).abs() / gcd(a, b).max(1))
}

fn factorial(count: i64) -> Result<Decimal> {
    if count < 0 {
        bail!(NumericValueOutOfRange, "factorial of a negative number is undefined");
    }
    (2..=i128::from(count)).try_fold(1, i128::checked_mul).map(Decimal::integer).ok_or_else(overflow)
}

fn random(low: Decimal, high: Decimal) -> Result<Decimal> {
    if low.digits > high.digits {
        bail!(InvalidParameterValue, "lower bound must be less than or equal to upper bound");
    }
    Ok(Decimal { digits: rand::random_range(low.digits..=high.digits), scale: 0 })
}

fn finite(result: f64, arguments: &[f64]) -> Result<f64> {
    match result {
        _ if result.is_nan() && !arguments.iter().any(|argument| argument.is_nan()) => {
            bail!(NumericValueOutOfRange, "input is out of range")
        }
        _ if result.is_infinite() && arguments.iter().all(|argument| argument.is_finite()) => Err(float_overflow()),
        _ => Ok(staddle_storage::types::canonical(result)),
    }
}

fn positive(value: f64) -> Result<f64> {
    match value {
        0.0 => bail!(InvalidArgumentForLogarithm, "cannot take logarithm of zero"),
        ..0.0 => bail!(InvalidArgumentForLogarithm, "cannot take logarithm of a negative number"),
        _ => Ok(value),
    }
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    if base == 0.0 && exponent < 0.0 {
        bail!(InvalidArgumentForPowerFunction, "zero raised to a negative power is undefined");
    }
    if base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0 {
        bail!(
            InvalidArgumentForPowerFunction,
            "a negative number raised to a non-integer power yields a complex result"
        );
    }
    Ok(base.powf(exponent))
}

fn width_bucket(value: f64, low: f64, high: f64, count: i32) -> Result<i32> {
    if count <= 0 || low == high || value.is_nan() || !(high - low).is_finite() {
        bail!(InvalidParameterValue, "width_bucket needs a positive count and two different finite bounds");
    }
    match (value - low) / (high - low) {
        ..0.0 => Ok(0),
        1.0.. => count.checked_add(1).ok_or_else(|| out_of_range(Int4)),
        share => Ok(((share * f64::from(count)) as i32).min(count - 1) + 1),
    }
}
