//! Dates (days from 1970), times and timestamps (microseconds). The extremes of each integer type
//! stand for `infinity` and `-infinity`.

use std::io::Write;

use chrono::{Datelike, NaiveDate};
use staddle_catalog::{Error, Result, SqlType, error};

use super::zone::{Zone, parse_offset};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
const DAYS_FROM_YEAR_ONE: i32 = 719_163;
/// From 4714 BC to the year 200,000.
const DAYS: std::ops::RangeInclusive<i64> = -2_440_588..=72_328_000;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub fn is_infinite(micros: i64) -> bool {
    micros == i64::MAX || micros == i64::MIN
}

pub fn out_of_range(what: &str) -> Error {
    error!(DatetimeFieldOverflow, "{what} out of range")
}

pub fn checked_date(days: i64) -> Result<i32> {
    if DAYS.contains(&days) { Ok(days as i32) } else { Err(out_of_range("date")) }
}

pub fn checked_timestamp(micros: i128) -> Result<i64> {
    let valid = i64::try_from(micros).ok().filter(|micros| DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)));
    valid.ok_or_else(|| out_of_range("timestamp"))
}

#[inline]
pub fn civil(days: i32) -> Result<NaiveDate> {
    NaiveDate::from_num_days_from_ce_opt(days.saturating_add(DAYS_FROM_YEAR_ONE)).ok_or_else(|| out_of_range("date"))
}

#[inline]
pub fn days_of(date: NaiveDate) -> i32 {
    date.num_days_from_ce() - DAYS_FROM_YEAR_ONE
}

#[inline]
pub fn date_to_timestamp(days: i32) -> i64 {
    i64::from(days).saturating_mul(MICROS_PER_DAY)
}

#[inline]
pub fn timestamp_to_date(micros: i64) -> i32 {
    match micros {
        i64::MAX => i32::MAX,
        i64::MIN => i32::MIN,
        _ => micros.div_euclid(MICROS_PER_DAY) as i32,
    }
}

/// The date and the time of day.
#[inline]
pub fn split(micros: i64) -> Result<(NaiveDate, i64)> {
    Ok((civil(timestamp_to_date(micros))?, micros.rem_euclid(MICROS_PER_DAY)))
}

/// Only `2030-01-31`.
#[inline(always)]
pub(crate) fn iso_date(text: &[u8]) -> Option<i32> {
    const DAYS_BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return None };
    let digits = u64::from_le_bytes([y0, y1, y2, y3, m0, m1, d0, d1]) ^ 0x3030_3030_3030_3030;
    if (digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pair = |at: u32| u32::from(((digits * 10 + (digits >> 8)) >> (16 * at)) as u8);
    let (century, year, month, day) = (pair(0), pair(1), pair(2) as usize, pair(3));
    let is_leap = (if year == 0 { century } else { year }) & 3 == 0;
    let end_of = |month: usize| Some(DAYS_BEFORE_MONTH.get(month)? + u32::from(is_leap & (month >= 2)));
    let (ordinal, years) = (end_of(month.checked_sub(1)?)? + day, (century * 100 + year).checked_sub(1)?);
    let days = years * 365 + years / 4 - years / 100 + years / 400 + ordinal;
    (day > 0 && ordinal <= end_of(month)?).then_some(days as i32 - DAYS_FROM_YEAR_ONE)
}

pub fn parse_date(text: &str) -> Result<i32> {
    let written = Written::parse(text, SqlType::Date)?;
    written.date.ok_or_else(|| invalid(text, SqlType::Date))
}

pub fn parse_time(text: &str) -> Result<i64> {
    Written::parse(text, SqlType::Time)?.time.ok_or_else(|| invalid(text, SqlType::Time))
}

/// With a `zone`, reads a `timestamptz`. Without one, a zone in the text is ignored, as in PostgreSQL.
pub fn parse_timestamp(text: &str, zone: Option<Zone>) -> Result<i64> {
    let sql_type = if zone.is_some() { SqlType::TimestampTz } else { SqlType::Timestamp };
    let written = Written::parse(text, sql_type)?;
    let midnight = date_to_timestamp(written.date.ok_or_else(|| invalid(text, sql_type))?);
    let local = midnight.saturating_add(written.time.unwrap_or(0));
    Ok(zone.map_or(local, |zone| written.zone.unwrap_or(zone).to_utc(local)))
}

fn invalid(text: &str, sql_type: SqlType) -> Error {
    let name = if sql_type == SqlType::TimestampTz { sql_type.name() } else { sql_type.internal_name().into() };
    error!(InvalidDatetimeFormat, "invalid input syntax for type {name}: \"{text}\"")
}

enum Problem {
    Syntax,
    Range,
}

/// The parts found in a date or time as people write it.
#[derive(Default)]
struct Written {
    date: Option<i32>,
    time: Option<i64>,
    zone: Option<Zone>,
}

/// The fields of a date before their order is known.
#[derive(Default)]
struct DateFields<'a> {
    numbers: [&'a str; 3],
    count: usize,
    month: Option<u32>,
    before_christ: bool,
}

impl Written {
    fn parse(text: &str, sql_type: SqlType) -> Result<Self> {
        Self::parse_iso(text).map_or_else(|| Self::parse_words(text.trim_ascii()), Ok).map_err(
            |problem| match problem {
                Problem::Syntax => invalid(text, sql_type),
                Problem::Range => error!(DatetimeFieldOverflow, "date/time field value out of range: \"{text}\""),
            },
        )
    }

    /// `2030-01-31[ 12:00:00[.123456][+01]]`, which is nearly all that loads bring. Anything else gives `None`.
    #[inline]
    fn parse_iso(text: &str) -> Option<Self> {
        let number = |digits: &[u8]| {
            digits
                .iter()
                .try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + u32::from(digit - b'0')))
        };
        let (day, rest) = text.as_bytes().split_at_checked(10)?;
        let date = Some(iso_date(day)?);
        let Some((clock @ [b' ' | b'T', _, _, b':', _, _, b':', _, _], rest)) = rest.split_first_chunk() else {
            return rest.is_empty().then_some(Self { date, ..Self::default() });
        };
        let [hours, minutes, seconds] =
            [(1, 24), (4, 60), (7, 60)].map(|(at, limit)| number(&clock[at..at + 2]).filter(|value| *value < limit));
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => rest.split_at(rest.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count()),
            _ => (&[][..], rest),
        };
        let micros = number(fraction)? * 10u32.pow(6 - fraction.len() as u32);
        let time = i64::from((hours? * 60 + minutes?) * 60 + seconds?) * MICROS_PER_SECOND + i64::from(micros);
        let zone = match rest {
            [] => None,
            [b'Z'] => Some(Zone::UTC),
            [b'+' | b'-', ..] if !rest.contains(&b' ') => {
                Some(Zone::Fixed(parse_offset(&text[text.len() - rest.len()..])?))
            }
            _ => return None,
        };
        Some(Self { date, time: Some(time), zone })
    }

    fn parse_words(text: &str) -> Result<Self, Problem> {
        for (word, date) in [("infinity", i32::MAX), ("+infinity", i32::MAX), ("-infinity", i32::MIN), ("epoch", 0)] {
            if text.eq_ignore_ascii_case(word) {
                return Ok(Self { date: Some(date), time: None, zone: Some(Zone::UTC) });
            }
        }
        let (mut written, mut fields) = (Self::default(), DateFields::default());
        for word in text.split([' ', ',', '\t']).filter(|word| !word.is_empty()) {
            let starts_with_digit = word.starts_with(|first: char| first.is_ascii_digit());
            match word.split_once(['T', 't']) {
                Some((date, time)) if starts_with_digit && date.ends_with(|last: char| last.is_ascii_digit()) => {
                    fields.add(date)?;
                    written.add_time(time)?;
                }
                _ if starts_with_digit && word.contains(':') => written.add_time(word)?,
                _ if starts_with_digit || month_number(word.split('-').next().unwrap_or(word)).is_some() => {
                    fields.add(word)?
                }
                _ if word.eq_ignore_ascii_case("bc") => fields.before_christ = true,
                _ if word.eq_ignore_ascii_case("ad") || WEEKDAYS.iter().any(|day| abbreviates(word, day)) => {}
                _ => written.add_suffix(word)?,
            }
        }
        written.date = fields.resolve()?;
        Ok(written)
    }

    fn add_time(&mut self, word: &str) -> Result<(), Problem> {
        let end = word.find(|next: char| !matches!(next, '0'..='9' | ':' | '.')).unwrap_or(word.len());
        let micros = parse_clock(&word[..end]).filter(|_| self.time.is_none()).ok_or(Problem::Syntax)?;
        self.time = Some(micros.filter(|&micros| micros <= MICROS_PER_DAY).ok_or(Problem::Range)?);
        if end < word.len() { self.add_suffix(&word[end..]) } else { Ok(()) }
    }

    /// AM, PM or a zone.
    fn add_suffix(&mut self, word: &str) -> Result<(), Problem> {
        const NOON: i64 = 12 * MICROS_PER_HOUR;
        if let Some(half) = ["am", "pm"].iter().position(|half| word.eq_ignore_ascii_case(half)) {
            let time = self.time.ok_or(Problem::Syntax)?;
            self.time = Some(
                (time < NOON + MICROS_PER_HOUR).then_some(time % NOON + half as i64 * NOON).ok_or(Problem::Range)?,
            );
            return Ok(());
        }
        let zone =
            if word.starts_with(['+', '-']) { parse_offset(word).map(Zone::Fixed) } else { Zone::parse(word).ok() };
        self.zone = Some(zone.filter(|_| self.zone.is_none()).ok_or(Problem::Syntax)?);
        Ok(())
    }
}

impl<'a> DateFields<'a> {
    fn add(&mut self, word: &'a str) -> Result<(), Problem> {
        for part in word.split(['-', '/', '.']) {
            if !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()) {
                *self.numbers.get_mut(self.count).ok_or(Problem::Syntax)? = part;
                self.count += 1;
            } else {
                self.month = Some(month_number(part).filter(|_| self.month.is_none()).ok_or(Problem::Syntax)?);
            }
        }
        Ok(())
    }

    /// A leading field of three or more digits is a year. Otherwise the month comes before the day.
    fn resolve(&self) -> Result<Option<i32>, Problem> {
        let number = |digits: &str| digits.parse::<u32>().map_err(|_| Problem::Range);
        let (year, month, day) = match (&self.numbers[..self.count], self.month) {
            ([], None) => return Ok(None),
            (&[packed], None) if matches!(packed.len(), 6 | 8) => {
                let (year, rest) = packed.split_at(packed.len() - 4);
                (year, number(&rest[..2])?, &rest[2..])
            }
            (&[year, month, day], None) if year.len() > 2 => (year, number(month)?, day),
            (&[month, day, year], None) => (year, number(month)?, day),
            (&[year, day], Some(month)) if year.len() > 2 => (year, month, day),
            (&[day, year], Some(month)) => (year, month, day),
            _ => return Err(Problem::Syntax),
        };
        let year = match number(year)?.min(1_000_000) as i32 {
            short if year.len() <= 2 && !self.before_christ => short + if short < 70 { 2000 } else { 1900 },
            0 => return Err(Problem::Range),
            year if self.before_christ => 1 - year,
            year => year,
        };
        let date = NaiveDate::from_ymd_opt(year, month, number(day)?).ok_or(Problem::Range)?;
        checked_date(days_of(date).into()).map(Some).map_err(|_| Problem::Range)
    }
}

fn abbreviates(word: &str, name: &str) -> bool {
    word.len() >= 3 && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

fn month_number(word: &str) -> Option<u32> {
    MONTHS.iter().position(|month| abbreviates(word, month)).map(|index| index as u32 + 1)
}

/// `H:M[:S[.F]]` as microseconds. The inner `None` is for a field out of range.
pub(super) fn parse_clock(text: &str) -> Option<Option<i64>> {
    let mut fields = text.splitn(3, ':');
    let (hours, minutes) = (fields.next()?.parse::<u32>().ok()?, fields.next()?.parse::<u32>().ok()?);
    let seconds = fields.next().map_or(Some(0.0), |seconds| seconds.parse::<f64>().ok())?;
    let whole = (i64::from(hours) * 60 + i64::from(minutes)).checked_mul(MICROS_PER_MINUTE);
    let whole = whole.filter(|_| minutes < 60 && (0.0..=60.0).contains(&seconds));
    Some(whole.and_then(|whole| whole.checked_add((seconds * 1e6).round_ties_even() as i64)))
}

fn write_two_digits(value: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(&[b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]);
}

/// Hours may pass 24, as they do in an interval.
pub fn write_time(micros: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    match seconds / 3600 {
        hours @ ..100 => write_two_digits(hours as u32, out),
        hours => out.extend_from_slice(itoa::Buffer::new().format(hours).as_bytes()),
    }
    for field in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        write_two_digits(field as u32, out);
    }
    if fraction > 0 {
        out.push(b'.');
        out.extend_from_slice(itoa::Buffer::new().format(fraction + 1_000_000)[1..].trim_end_matches('0').as_bytes());
    }
}

fn write_offset(east_seconds: i32, out: &mut Vec<u8>) {
    let seconds = east_seconds.unsigned_abs();
    out.push(if east_seconds < 0 { b'-' } else { b'+' });
    write_two_digits(seconds / 3600, out);
    for unit in [60, 1].into_iter().filter(|unit| !seconds.is_multiple_of(unit * 60)) {
        out.push(b':');
        write_two_digits(seconds / unit % 60, out);
    }
}

pub fn offset_text(east_seconds: i32) -> String {
    let mut text = Vec::new();
    write_offset(east_seconds, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// Writes a date, then whatever `rest` adds, then the era if it is BC.
fn write_dated(days: i32, out: &mut Vec<u8>, rest: impl FnOnce(&mut Vec<u8>)) {
    let Ok(date) = civil(days) else {
        return out.extend_from_slice(if days > 0 { b"infinity" } else { b"-infinity" });
    };
    let (is_common_era, year) = date.year_ce();
    if year < 10_000 {
        write_two_digits(year / 100, out);
        write_two_digits(year % 100, out);
    } else {
        let _ = write!(out, "{year}");
    }
    for field in [date.month(), date.day()] {
        out.push(b'-');
        write_two_digits(field, out);
    }
    rest(out);
    if !is_common_era {
        out.extend_from_slice(b" BC");
    }
}

pub fn write_date(days: i32, out: &mut Vec<u8>) {
    write_dated(days, out, |_| {});
}

/// With a `zone`, writes a `timestamptz`.
pub fn write_timestamp(micros: i64, zone: Option<Zone>, out: &mut Vec<u8>) {
    let local = zone.map_or(micros, |zone| zone.to_local(micros));
    write_dated(timestamp_to_date(local), out, |out| {
        out.push(b' ');
        write_time(local.rem_euclid(MICROS_PER_DAY) as u64, out);
        if zone.is_some() {
            write_offset(((local - micros) / MICROS_PER_SECOND) as i32, out);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iso_dates_are_those_of_the_calendar() {
        for year in (0..=404).chain(1896..=2104).chain([9999]) {
            for (month, day) in (0..=13).flat_map(|month| (0..=32).map(move |day| (month, day))) {
                let expected = NaiveDate::from_ymd_opt(year, month, day).filter(|_| year > 0).map(days_of);
                assert_eq!(iso_date(format!("{year:04}-{month:02}-{day:02}").as_bytes()), expected);
            }
        }
        assert_eq!(iso_date(b"2030-01-0:"), None);
    }
}
