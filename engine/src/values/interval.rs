//! Intervals: months, days and microseconds, kept apart because none is a fixed number of the next.

use std::io::Write;

use arrow::datatypes::IntervalMonthDayNano;
use chrono::Months;
use staddle_catalog::{Result, error};

use super::Zone;
use super::datetime::{self, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, out_of_range};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl From<IntervalMonthDayNano> for Interval {
    fn from(stored: IntervalMonthDayNano) -> Self {
        Self { months: stored.months, days: stored.days, micros: stored.nanoseconds / 1000 }
    }
}

/// A unit of time, under any of its spellings.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

impl Unit {
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word.to_ascii_lowercase().as_str() {
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Self::Microsecond,
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" => Self::Century,
            "millennium" | "millennia" | "millenniums" | "mil" | "mils" => Self::Millennium,
            _ => return None,
        })
    }

    pub fn length(self) -> Interval {
        let (months, days, micros) = match self {
            Self::Microsecond => (0, 0, 1),
            Self::Millisecond => (0, 0, 1000),
            Self::Second => (0, 0, MICROS_PER_SECOND),
            Self::Minute => (0, 0, MICROS_PER_MINUTE),
            Self::Hour => (0, 0, MICROS_PER_HOUR),
            Self::Day => (0, 1, 0),
            Self::Week => (0, 7, 0),
            Self::Month => (1, 0, 0),
            Self::Quarter => (3, 0, 0),
            Self::Year => (12, 0, 0),
            Self::Decade => (120, 0, 0),
            Self::Century => (1200, 0, 0),
            Self::Millennium => (12_000, 0, 0),
        };
        Interval { months, days, micros }
    }

    /// A fraction of a year or more rounds to whole months; other fractions spill into smaller fields.
    fn times(self, count: f64) -> Result<Interval> {
        if self >= Self::Year {
            return Self::Month
                .length()
                .scaled(|months| (months * count * f64::from(self.length().months)).round_ties_even());
        }
        self.length().scaled(|field| field * count)
    }
}

impl Interval {
    pub fn from_micros(micros: i64) -> Self {
        Self { micros, ..Self::default() }
    }

    pub fn to_stored(self) -> Result<IntervalMonthDayNano> {
        let nanos = self.micros.checked_mul(1000).ok_or_else(|| out_of_range("interval"))?;
        Ok(IntervalMonthDayNano::new(self.months, self.days, nanos))
    }

    /// The length by which intervals compare.
    pub fn span_micros(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(MICROS_PER_DAY) + i128::from(self.micros)
    }

    pub fn checked_add(self, other: Self) -> Result<Self> {
        let sum = || {
            Some(Self {
                months: self.months.checked_add(other.months)?,
                days: self.days.checked_add(other.days)?,
                micros: self.micros.checked_add(other.micros)?,
            })
        };
        sum().ok_or_else(|| out_of_range("interval"))
    }

    pub fn negated(self) -> Self {
        Self {
            months: self.months.saturating_neg(),
            days: self.days.saturating_neg(),
            micros: self.micros.saturating_neg(),
        }
    }

    /// Applies `scale` to each field. Fractions of a month become days, and of a day, time.
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        let to_micro = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let month_days = to_micro(months.fract() * 30.0);
        let seconds = to_micro((days.fract() + month_days.fract()) * 86_400.0);
        let days = days.trunc() + month_days.trunc() + (seconds / 86_400.0).trunc();
        let micros = (scale(self.micros as f64) + seconds % 86_400.0 * 1e6).round_ties_even();
        if months.abs() <= i32::MAX.into() && days.abs() <= i32::MAX.into() && micros.abs() < i64::MAX as f64 {
            return Ok(Self { months: months as i32, days: days as i32, micros: micros as i64 });
        }
        Err(out_of_range("interval"))
    }

    /// Adds months and days on the calendar of `zone`, then the time.
    pub fn add_to(self, timestamp: i64, zone: Zone) -> Result<i64> {
        if datetime::is_infinite(timestamp) {
            return Ok(timestamp);
        }
        let mut moved = timestamp;
        if self.months != 0 || self.days != 0 {
            let (date, time) = datetime::split(zone.to_local(timestamp))?;
            let months = Months::new(self.months.unsigned_abs());
            let date = if self.months < 0 { date.checked_sub_months(months) } else { date.checked_add_months(months) };
            let days =
                i128::from(datetime::days_of(date.ok_or_else(|| out_of_range("timestamp"))?)) + i128::from(self.days);
            moved = zone.to_utc(datetime::checked_timestamp(days * i128::from(MICROS_PER_DAY) + i128::from(time))?);
        }
        datetime::checked_timestamp(i128::from(moved) + i128::from(self.micros))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let trimmed = text.trim_ascii();
        let parts = match trimmed.strip_prefix('P') {
            Some(iso) => iso_parts(iso),
            None => written_parts(trimmed.trim_start_matches('@').trim_end_matches("ago")),
        };
        let parts = parts.filter(|parts| !parts.is_empty());
        let parts =
            parts.ok_or_else(|| error!(InvalidDatetimeFormat, "invalid input syntax for type interval: \"{text}\""))?;
        let sum =
            parts.into_iter().try_fold(Self::default(), |sum, (count, unit)| sum.checked_add(unit.times(count)?))?;
        Ok(if trimmed.ends_with("ago") { sum.negated() } else { sum })
    }

    pub fn write_text(self, out: &mut Vec<u8>) {
        let start = out.len();
        let mut after_negative = false;
        let mut begin_field = |value: i64, out: &mut Vec<u8>| {
            out.extend((out.len() > start).then_some(b' '));
            out.extend(if value < 0 { Some(b'-') } else { after_negative.then_some(b'+') });
            after_negative = value < 0;
        };
        for (value, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if value != 0 {
                begin_field(value.into(), out);
                let _ = write!(out, "{} {unit}{}", value.unsigned_abs(), if value == 1 { "" } else { "s" });
            }
        }
        if self.micros != 0 || out.len() == start {
            begin_field(self.micros, out);
            datetime::write_time(self.micros.unsigned_abs(), out);
        }
    }
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|next: char| !matches!(next, '0'..='9' | '.' | '-' | '+' | ':')).unwrap_or(text.len()))
}

/// `1Y2M3DT4H5M6S`
fn iso_parts(text: &str) -> Option<Vec<(f64, Unit)>> {
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut parts = Vec::new();
    for (mut rest, meaning_of_m) in [(date, Unit::Month), (time, Unit::Minute)] {
        while !rest.is_empty() {
            let (number, after) = split_number(rest);
            let (letter, after) = after.split_at_checked(1)?;
            parts.push((number.parse().ok()?, if letter == "M" { meaning_of_m } else { Unit::parse(letter)? }));
            rest = after;
        }
    }
    Some(parts)
}

/// `1 year 2 mons 3 days 04:05:06`, or `1-2 3 04:05:06`.
fn written_parts(text: &str) -> Option<Vec<(f64, Unit)>> {
    let (mut parts, mut rest) = (Vec::new(), text.trim_ascii());
    while !rest.is_empty() {
        let (number, after) = split_number(rest);
        let after = after.trim_ascii_start();
        let (word, after) = after.split_at(after.find(|next: char| !next.is_ascii_alphabetic()).unwrap_or(after.len()));
        rest = after.trim_start_matches([' ', ',']);
        let sign = if number.starts_with('-') { -1.0 } else { 1.0 };
        let unsigned = number.trim_start_matches(['-', '+']);
        if !word.is_empty() {
            parts.push((number.parse().ok()?, Unit::parse(word)?));
        } else if number.contains(':') {
            parts.push((sign * datetime::parse_clock(unsigned)?? as f64, Unit::Microsecond));
        } else if let Some((years, months)) = unsigned.split_once('-') {
            parts.push((sign * (years.parse::<f64>().ok()? * 12.0 + months.parse::<f64>().ok()?), Unit::Month));
        } else if rest.is_empty() || split_number(rest).0.contains(':') {
            parts.push((number.parse().ok()?, if rest.is_empty() { Unit::Second } else { Unit::Day }));
        } else {
            return None;
        }
    }
    Some(parts)
}
