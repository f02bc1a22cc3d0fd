//! Trigonometry in degrees, and the functions that have poles.
//!
//! Converting to radians would make `sind(30)` 0.49999999999999994. So, as in PostgreSQL, each result
//! is divided by the function's own value at a nearby angle whose answer is known exactly.

use staddle_catalog::SqlType::Float8;
use staddle_catalog::{Result, bail};
use staddle_storage::types::canonical;

use super::kernel::rowwise;
use super::{Builtin, builtin};

pub(super) fn all() -> Vec<Builtin> {
    let unary = |name, kernel| builtin(name, &[Float8], Float8, kernel);
    vec![
        unary("cot", rowwise!(|angle: f64| defined(angle, 1.0 / angle.tan())?)),
        unary("atanh", rowwise!(|value: f64| defined(value, value.atanh())?)),
        unary("sind", rowwise!(|angle: f64| defined(angle, sine_and_cosine(angle).0)?)),
        unary("cosd", rowwise!(|angle: f64| defined(angle, sine_and_cosine(angle).1)?)),
        unary("tand", rowwise!(|angle: f64| defined(angle, ratio(angle, |sine, cosine| sine / cosine))?)),
        unary("cotd", rowwise!(|angle: f64| defined(angle, ratio(angle, |sine, cosine| cosine / sine))?)),
        unary("asind", rowwise!(|value: f64| defined(value, arcsine(value.abs()).copysign(value))?)),
        unary("acosd", rowwise!(|value: f64| defined(value, arccosine(value))?)),
        unary("atand", rowwise!(|value: f64| to_degrees(value.atan()))),
        builtin("atan2d", &[Float8, Float8], Float8, rowwise!(|y: f64, x: f64| to_degrees(y.atan2(x)))),
    ]
}

/// At a pole the result is infinite, which is not an overflow.
fn defined(argument: f64, result: f64) -> Result<f64> {
    if result.is_nan() && !argument.is_nan() {
        bail!(NumericValueOutOfRange, "input is out of range");
    }
    Ok(canonical(result))
}

fn sine_and_cosine(degrees: f64) -> (f64, f64) {
    let sine_to_30 = |angle: f64| angle.to_radians().sin() / 30f64.to_radians().sin() / 2.0;
    let cosine_to_60 = |angle: f64| 1.0 - (1.0 - angle.to_radians().cos()) / (1.0 - 60f64.to_radians().cos()) / 2.0;
    let turn = degrees.abs() % 360.0;
    let (half, sine_sign) = if turn > 180.0 { (360.0 - turn, -degrees.signum()) } else { (turn, degrees.signum()) };
    let (acute, cosine_sign) = if half > 90.0 { (180.0 - half, -1.0) } else { (half, 1.0) };
    let sine = if acute <= 30.0 { sine_to_30(acute) } else { cosine_to_60(90.0 - acute) };
    let cosine = if acute <= 60.0 { cosine_to_60(acute) } else { sine_to_30(90.0 - acute) };
    (sine_sign * sine, cosine_sign * cosine)
}

fn ratio(degrees: f64, divide: fn(f64, f64) -> f64) -> f64 {
    let (sine, cosine) = sine_and_cosine(degrees);
    // Adding zero turns -0 into 0.
    divide(sine, cosine) + 0.0
}

/// For a value that is not negative.
fn arcsine(value: f64) -> f64 {
    if value <= 0.5 { value.asin() / 0.5f64.asin() * 30.0 } else { 90.0 - value.acos() / 0.5f64.acos() * 60.0 }
}

fn arccosine(value: f64) -> f64 {
    if value > 0.5 { value.acos() / 0.5f64.acos() * 60.0 } else { 90.0 - arcsine(value.abs()).copysign(value) }
}

fn to_degrees(radians: f64) -> f64 {
    canonical(radians / std::f64::consts::FRAC_PI_4 * 45.0)
}
