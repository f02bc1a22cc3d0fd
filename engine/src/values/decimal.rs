//! Exact decimal numbers of up to 38 digits.

use std::cmp::Ordering;

use arrow::datatypes::i256;
use staddle_catalog::{Error, Numeric, NumericStyle, Result, bail, error};

/// `digits / 10^scale`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal {
    pub digits: i128,
    pub scale: u8,
}

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// `exponent` must be at most 38.
#[inline]
pub fn power_of_ten(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

pub fn digit_count(value: i128) -> u8 {
    value.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1)
}

/// Whether it is the type of a column that took its decimals from a query. To round to those would be a surprise.
#[inline]
pub fn refuses_rounding(numeric: Numeric) -> bool {
    numeric.style == NumericStyle::Computed
        && numeric.precision == Numeric::MAX_PRECISION
        && numeric.scale < Numeric::BARE.scale
}

pub fn overflow() -> Error {
    error!(NumericValueOutOfRange, "value overflows numeric format").detail("A numeric has at most 38 digits.")
}

pub(crate) fn sum_overflow() -> Error {
    error!(NumericValueOutOfRange, "value out of range: overflow in a sum")
}

pub fn division_by_zero() -> Error {
    error!(DivisionByZero, "division by zero")
}

/// Towards zero. The processor divides narrow numbers itself.
#[inline]
pub(crate) fn quotient(dividend: i128, divisor: i128) -> i128 {
    match (u64::try_from(dividend), u64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => (dividend / divisor).into(),
        _ => dividend / divisor,
    }
}

/// Halves round away from zero.
#[inline]
fn divide_rounding(dividend: i128, divisor: i128) -> i128 {
    let quotient = quotient(dividend, divisor);
    let remainder = (dividend - quotient * divisor).unsigned_abs();
    quotient + if remainder >= divisor.unsigned_abs() - remainder { dividend.signum() * divisor.signum() } else { 0 }
}

/// Narrow factors, which most are, need no check.
#[inline]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// `dividend * 10^exponent / divisor`, rounded, through 256 bits.
fn scale_and_divide(dividend: i256, exponent: i32, divisor: i256) -> Result<i128> {
    let power = i256::from_i128(10).checked_pow(exponent.unsigned_abs()).ok_or_else(overflow)?;
    let scaled = if exponent >= 0 {
        dividend.checked_mul(power).zip(Some(divisor))
    } else {
        Some(dividend).zip(divisor.checked_mul(power))
    };
    let (dividend, divisor) = scaled.ok_or_else(overflow)?;
    let remainder = (dividend % divisor).wrapping_abs();
    let away =
        if remainder >= divisor.wrapping_abs() - remainder { dividend.signum() * divisor.signum() } else { i256::ZERO };
    (dividend / divisor + away).to_i128().ok_or_else(overflow)
}

impl Decimal {
    pub fn integer(value: impl Into<i128>) -> Self {
        Self { digits: value.into(), scale: 0 }
    }

    /// Plain digits that fit in 64 bits, with the decimals that they are written with.
    #[inline]
    fn parse_short(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        if !unsigned.first()?.is_ascii_digit() || unsigned.len() > Numeric::MAX_NARROW_PRECISION.into() {
            return None;
        }
        let (mut digits, mut point) = (0i64, None);
        for (at, byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
                b'.' if point.is_none() => point = Some(at),
                _ => return None,
            }
        }
        let scale = point.map_or(0, |point| unsigned.len() - point - 1) as u8;
        Some(Self { digits: (if unsigned.len() < text.len() { -digits } else { digits }).into(), scale })
    }

    /// Rounds to `scale` if that is given, and else keeps the digits as written.
    pub fn parse(text: &str, scale: Option<u8>) -> Result<Self> {
        if let Some(short) = Self::parse_short(text).filter(|short| scale.is_none_or(|scale| scale == short.scale)) {
            return Ok(short);
        }
        let invalid = || error!(InvalidTextRepresentation, "invalid input syntax for type numeric: \"{text}\"");
        let trimmed = text.trim_ascii();
        let unsigned = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed);
        let (mantissa, exponent) = match unsigned.bytes().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&unsigned[..at], unsigned[at + 1..].parse::<i16>().map_err(|_| invalid())?.into()),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = || whole.bytes().chain(fraction.bytes());
        if written().next().is_none() || !written().all(|byte| byte.is_ascii_digit()) {
            if ["nan", "infinity", "inf"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
                return Err(Error::unsupported(format_args!("the numeric value \"{text}\"")));
            }
            return Err(invalid());
        }
        let point = whole.len() as i64 + exponent;
        let scale = scale.unwrap_or_else(|| {
            let whole_digits = point - written().take_while(|&byte| byte == b'0').count() as i64;
            (fraction.len() as i64 - exponent).min(i64::from(Numeric::MAX_PRECISION) - whole_digits.max(0)).max(0) as u8
        });
        let kept = point + i64::from(scale);
        let mut padded = written().chain(std::iter::repeat(b'0'));
        let mut digits: i128 = 0;
        for byte in padded.by_ref().take(kept.max(0) as usize) {
            if digits >= power_of_ten(Numeric::MAX_PRECISION - 1) {
                return Err(overflow());
            }
            digits = digits * 10 + i128::from(byte - b'0');
        }
        digits += i128::from(kept >= 0 && padded.next() >= Some(b'5'));
        Ok(Self { digits: if trimmed.starts_with('-') { -digits } else { digits }, scale })
    }

    /// Keeps the `significant` digits that the float can be trusted for.
    pub fn from_float(value: f64, significant: usize, scale: u8) -> Result<Self> {
        if value == 0.0 {
            return Ok(Self { digits: 0, scale });
        }
        // These powers of ten are exact as floats, and a fused multiplication tells how far a product is off.
        let places = (significant as i32 - 1).saturating_sub(value.abs().log10().floor() as i32);
        if let Ok(places @ ..=22) = u8::try_from(places) {
            let (power, least) = (
                power_of_ten(places / 2) as i64 as f64 * power_of_ten(places - places / 2) as i64 as f64,
                power_of_ten(significant as u8 - 1) as u64,
            );
            let digits = (value * power + 0.5f64.copysign(value)) as i64;
            let error = value.mul_add(power, -(digits as f64));
            if (least + 1..10 * least).contains(&digits.unsigned_abs()) && error.abs() < 0.499 {
                return Ok(Self { digits: Self { digits: digits.into(), scale: places }.at_scale(scale)?, scale });
            }
        }
        Self::parse(&format!("{value:.*e}", significant - 1), Some(scale))
    }

    pub fn to_float(self) -> f64 {
        // Both are exact as floats, so their quotient is correctly rounded.
        if self.digits.unsigned_abs() < 1 << 53 && self.scale <= 18 {
            return self.digits as i64 as f64 / power_of_ten(self.scale) as i64 as f64;
        }
        format!("{}e-{}", self.digits, self.scale).parse().unwrap_or(f64::NAN)
    }

    /// The digits at another scale, rounded.
    #[inline]
    pub fn at_scale(self, scale: u8) -> Result<i128> {
        match scale.cmp(&self.scale) {
            Ordering::Equal => Ok(self.digits),
            Ordering::Greater => product(self.digits, power_of_ten(scale - self.scale)).ok_or_else(overflow),
            Ordering::Less => Ok(divide_rounding(self.digits, power_of_ten(self.scale - scale))),
        }
    }

    /// The digits as a value of `numeric`.
    #[inline]
    pub fn fit(self, numeric: Numeric) -> Result<i128> {
        let digits = self.at_scale(numeric.scale)?;
        if digits.unsigned_abs() < power_of_ten(numeric.precision) as u128 {
            return Ok(digits);
        }
        if numeric.style == NumericStyle::Computed {
            return Err(overflow());
        }
        Err(error!(NumericValueOutOfRange, "numeric field overflow").detail(format!(
            "A field with precision {}, scale {} must round to an absolute value less than 10^{}.",
            numeric.precision,
            numeric.scale,
            numeric.integer_digits()
        )))
    }

    /// Rounds, or cuts off, to `places` after the point; before it if negative.
    pub fn round(self, places: i32, truncate: bool) -> Result<Self> {
        let dropped = i32::from(self.scale).saturating_sub(places).max(0);
        let Some(&unit) = POWERS_OF_TEN.get(dropped as usize) else { return Ok(Self::integer(0)) };
        let units = if truncate { quotient(self.digits, unit) } else { divide_rounding(self.digits, unit) };
        Ok(Self { digits: units.checked_mul(unit).ok_or_else(overflow)?, ..self })
    }

    pub fn checked_add(self, other: Self) -> Result<Self> {
        let scale = self.scale.max(other.scale);
        Ok(Self { digits: self.at_scale(scale)?.checked_add(other.at_scale(scale)?).ok_or_else(overflow)?, scale })
    }

    pub fn negated(self) -> Self {
        Self { digits: -self.digits, ..self }
    }

    pub fn multiply(self, other: Self, scale: u8) -> Result<Self> {
        let exponent = i32::from(scale) - i32::from(self.scale) - i32::from(other.scale);
        let digits = match product(self.digits, other.digits) {
            Some(product) if exponent == 0 => product,
            _ => scale_and_divide(i256::from_i128(self.digits) * i256::from_i128(other.digits), exponent, i256::ONE)?,
        };
        Ok(Self { digits, scale })
    }

    #[inline]
    pub fn divide(self, divisor: Self, scale: u8) -> Result<Self> {
        if divisor.digits == 0 {
            return Err(division_by_zero());
        }
        let exponent = i32::from(scale) - i32::from(self.scale) + i32::from(divisor.scale);
        let digits = match POWERS_OF_TEN.get(exponent as usize).and_then(|power| product(self.digits, *power)) {
            Some(dividend) => divide_rounding(dividend, divisor.digits),
            None => scale_and_divide(i256::from_i128(self.digits), exponent, i256::from_i128(divisor.digits))?,
        };
        Ok(Self { digits, scale })
    }

    pub fn remainder(self, divisor: Self) -> Result<Self> {
        let scale = self.scale.max(divisor.scale);
        let digits = self.at_scale(scale)?.checked_rem(divisor.at_scale(scale)?).ok_or_else(division_by_zero)?;
        Ok(Self { digits, scale })
    }

    pub fn trimmed(mut self) -> Self {
        while self.scale > 0 && self.digits % 10 == 0 {
            self = Self { digits: self.digits / 10, scale: self.scale - 1 };
        }
        self
    }

    pub fn write_text(self, out: &mut Vec<u8>) {
        let mut buffer = itoa::Buffer::new();
        let magnitude = self.digits.unsigned_abs();
        let digits = match u64::try_from(magnitude) {
            Ok(narrow) => buffer.format(narrow),
            Err(_) => buffer.format(magnitude),
        };
        let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(self.scale.into()));
        out.extend((self.digits < 0).then_some(b'-'));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if self.scale > 0 {
            out.push(b'.');
            out.resize(out.len() + usize::from(self.scale) - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        }
    }

    /// Groups of four digits, aligned on the point, after a header of count, weight, sign and scale.
    pub fn write_binary(self, out: &mut Vec<u8>) {
        let (mut rest, mut groups) = (self.digits.unsigned_abs(), Vec::with_capacity(11));
        if let odd_digits @ 1.. = self.scale % 4 {
            let unit = power_of_ten(odd_digits) as u128;
            groups.push((rest % unit * power_of_ten(4 - odd_digits) as u128) as i16);
            rest /= unit;
        }
        while rest > 0 {
            groups.push((rest % 10_000) as i16);
            rest /= 10_000;
        }
        let weight = if self.digits == 0 { 0 } else { groups.len() as i16 - i16::from(self.scale.div_ceil(4)) - 1 };
        let groups = &groups[groups.iter().take_while(|&&group| group == 0).count()..];
        let header = [groups.len() as i16, weight, if self.digits < 0 { 0x4000 } else { 0 }, self.scale.into()];
        out.extend(header.iter().chain(groups.iter().rev()).flat_map(|field| field.to_be_bytes()));
    }

    /// Like [`Self::parse`], for the binary form.
    pub fn parse_binary(bytes: &[u8], scale: Option<u8>) -> Result<Self> {
        let fields: Vec<i16> = bytes.as_chunks().0.iter().map(|field| i16::from_be_bytes(*field)).collect();
        let [count, weight, sign, written_scale, groups @ ..] = fields.as_slice() else {
            bail!(InvalidBinaryRepresentation, "invalid length in external \"numeric\" value");
        };
        if *count as usize != groups.len() || groups.iter().any(|group| !(0..10_000).contains(group)) {
            bail!(InvalidBinaryRepresentation, "invalid digit in external \"numeric\" value");
        }
        if !matches!(sign, 0 | 0x4000) {
            return Err(Error::unsupported("a numeric value that is NaN or infinite"));
        }
        let digits: String = groups.iter().map(|group| format!("{group:04}")).collect();
        let text = format!("{}0.{digits}e{}", if *sign == 0 { "" } else { "-" }, (i32::from(*weight) + 1) * 4);
        let exact = Self::parse(&text, scale)?;
        let scale = scale.unwrap_or((*written_scale).clamp(0, Numeric::MAX_PRECISION.into()) as u8);
        Ok(exact.at_scale(scale).map_or(exact, |digits| Self { digits, scale }))
    }
}
