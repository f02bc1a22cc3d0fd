//! JSON numbers, which keep the digits they were written with.

use parquet_variant::Variant;
use staddle_catalog::{Error, Numeric, Result};

use crate::values::decimal::{Decimal, digit_count, overflow, power_of_ten};

#[derive(Clone, Copy)]
pub enum Number {
    Exact(Decimal),
    /// Too large or too small for a decimal. It stands for its shortest digits, not its binary value.
    Double(f64),
}

/// The digits without leading zeros, and the power of ten of the last.
fn written(text: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let digits = mantissa.chars().filter(char::is_ascii_digit).skip_while(|&digit| digit == '0').collect();
    Some((digits, i64::from(exponent.parse::<i32>().ok()?) - places as i64))
}

impl Number {
    pub fn integer(value: i64) -> Self {
        Self::Exact(Decimal::integer(value))
    }

    /// `text` must have a JSON number's syntax.
    pub fn parse(text: &str) -> Result<Self> {
        let limit = i64::from(Numeric::MAX_PRECISION);
        if let Ok(integer) = text.parse::<i64>() {
            return Ok(Self::integer(integer));
        }
        if text.len() as i64 <= limit && !text.contains(['e', 'E']) {
            return Decimal::parse(text, None).map(Self::Exact);
        }
        let (digits, exponent) = written(text).ok_or_else(overflow)?;
        if digits.is_empty() {
            return Ok(Self::Exact(Decimal { digits: 0, scale: (-exponent).clamp(0, limit) as u8 }));
        }
        if -exponent <= limit && digits.len() as i64 + exponent.max(0) <= limit {
            let magnitude = digits.parse::<i128>().map_err(Error::internal)? * power_of_ten(exponent.max(0) as u8);
            let digits = if text.starts_with('-') { -magnitude } else { magnitude };
            return Ok(Self::Exact(Decimal { digits, scale: (-exponent).max(0) as u8 }));
        }
        let double = text.parse::<f64>().map_err(Error::internal)?;
        let (kept, kept_exponent) = written(&format!("{double:e}")).ok_or_else(overflow)?;
        let is_same =
            kept == digits.trim_end_matches('0') && kept.len() as i64 + kept_exponent == digits.len() as i64 + exponent;
        if is_same { Ok(Self::Double(double)) } else { Err(overflow()) }
    }

    pub fn to_float(self) -> f64 {
        match self {
            Self::Exact(exact) => exact.to_float(),
            Self::Double(value) => value,
        }
    }

    /// Orders as the numbers do: by the place of the first digit, then by the digits from there.
    pub fn rank(self) -> (i16, i128) {
        /// Makes every place positive, so that the number's sign decides first.
        const PLACE_BIAS: i64 = 1000;
        let (digits, exponent) = match self {
            Self::Exact(exact) => (exact.digits, -i64::from(exact.scale)),
            Self::Double(value) => {
                let (digits, exponent) = written(&format!("{value:e}")).unwrap_or_default();
                (digits.parse::<i128>().unwrap_or(0) * (value.signum() as i128), exponent)
            }
        };
        let count = digit_count(digits);
        let place = (exponent + i64::from(count) + PLACE_BIAS) as i16;
        (place * (digits.signum() as i16), digits * power_of_ten(Numeric::MAX_PRECISION.saturating_sub(count)))
    }

    /// In the narrowest type that holds it.
    #[inline]
    pub(super) fn to_variant(self) -> Result<Variant<'static, 'static>> {
        let Decimal { digits, scale } = match self {
            Self::Exact(exact) => exact,
            Self::Double(value) => return Ok(Variant::Double(value)),
        };
        if let (Ok(integer), 0) = (i64::try_from(digits), scale) {
            return Ok(i8::try_from(integer)
                .map(Variant::Int8)
                .or_else(|_| i16::try_from(integer).map(Variant::Int16))
                .or_else(|_| i32::try_from(integer).map(Variant::Int32))
                .unwrap_or(Variant::Int64(integer)));
        }
        let decimal = match digit_count(digits).max(scale) {
            0..=9 => Variant::try_from((digits as i32, scale)),
            10..=18 => Variant::try_from((digits as i64, scale)),
            _ => Variant::try_from((digits, scale)),
        };
        decimal.map_err(|_| overflow())
    }
}
