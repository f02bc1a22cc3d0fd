//! Making dates and times, arithmetic on them, and truncating them.

use chrono::{Datelike, NaiveDate};
use staddle_catalog::SqlType::{self, Bool, Date, Float8, Int4, Int8, Text, Time, Timestamp, TimestampTz};
use staddle_catalog::{Error, Result, bail, error};

use super::kernel::{Call, LastUsed, rowwise};
use super::{Builtin, builtin};
use crate::values::Zone;
use crate::values::datetime::*;
use crate::values::decimal::division_by_zero;
use crate::values::interval::{Interval, Unit};

const INTERVAL: SqlType = SqlType::Interval;

pub(super) fn all() -> Vec<Builtin> {
    let mut all = vec![
        builtin("+", &[Date, Int4], Date, rowwise!(|date: i32, days: i32| add_days(date, days.into())?)),
        builtin("+", &[Int4, Date], Date, rowwise!(|days: i32, date: i32| add_days(date, days.into())?)),
        builtin("-", &[Date, Int4], Date, rowwise!(|date: i32, days: i32| add_days(date, -i64::from(days))?)),
        builtin("-", &[Date, Date], Int4, |call| {
            let quick = |end: i32, start: i32| {
                (end.wrapping_sub(start), (end.unsigned_abs() | start.unsigned_abs()) >> 20 != 0)
            };
            let checked = |(end, start): (i32, i32)| Ok(checked_date(end.into())? - checked_date(start.into())?);
            call.zip(quick).map_or_else(|| call.map(checked), Ok)
        }),
        builtin(
            "+",
            &[Date, Time],
            Timestamp,
            rowwise!(|date: i32, time: i64| {
                Interval::from_micros(time).add_to(date_to_timestamp(date), Zone::UTC)?
            }),
        ),
        builtin(
            "+",
            &[Time, INTERVAL],
            Time,
            rowwise!(|time: i64, span: Interval| (time + span.micros).rem_euclid(MICROS_PER_DAY)),
        ),
        builtin(
            "-",
            &[Time, INTERVAL],
            Time,
            rowwise!(|time: i64, span: Interval| (time - span.micros).rem_euclid(MICROS_PER_DAY)),
        ),
        builtin("-", &[Time, Time], INTERVAL, rowwise!(|end: i64, start: i64| Interval::from_micros(end - start))),
        builtin(
            "+",
            &[INTERVAL, INTERVAL],
            INTERVAL,
            rowwise!(|left: Interval, right: Interval| left.checked_add(right)?),
        ),
        builtin(
            "-",
            &[INTERVAL, INTERVAL],
            INTERVAL,
            rowwise!(|left: Interval, right: Interval| left.checked_add(right.negated())?),
        ),
        builtin("-", &[INTERVAL], INTERVAL, rowwise!(|span: Interval| span.negated())),
        builtin(
            "*",
            &[INTERVAL, Float8],
            INTERVAL,
            rowwise!(|span: Interval, factor: f64| span.scaled(|field| field * factor)?),
        ),
        builtin(
            "*",
            &[Float8, INTERVAL],
            INTERVAL,
            rowwise!(|factor: f64, span: Interval| span.scaled(|field| field * factor)?),
        ),
        builtin(
            "/",
            &[INTERVAL, Float8],
            INTERVAL,
            rowwise!(|span: Interval, divisor: f64| match divisor {
                0.0 => return Err(division_by_zero()),
                _ => span.scaled(|field| field / divisor)?,
            }),
        ),
        builtin("timezone", &[Text, TimestampTz], Timestamp, |call| with_zone(call, Zone::to_local)),
        builtin("timezone", &[Text, Timestamp], TimestampTz, |call| with_zone(call, Zone::to_utc)),
        builtin(
            "date_trunc",
            &[Text, TimestampTz, Text],
            TimestampTz,
            rowwise!(|unit: &str, instant: i64, zone: &str| {
                truncate(parse_unit(unit)?, instant, Zone::parse(zone)?)?
            }),
        ),
        builtin(
            "make_date",
            &[Int4, Int4, Int4],
            Date,
            rowwise!(|year: i32, month: i32, day: i32| make_date(year, month, day)?),
        ),
        builtin(
            "make_time",
            &[Int4, Int4, Float8],
            Time,
            rowwise!(|hour: i32, minute: i32, second: f64| { make_time(hour, minute, second)? }),
        ),
        builtin(
            "make_timestamp",
            &[Int4, Int4, Int4, Int4, Int4, Float8],
            Timestamp,
            rowwise!(|year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64| {
                make_timestamp([year, month, day, hour, minute], second)?
            }),
        ),
        builtin(
            "to_timestamp",
            &[Float8],
            TimestampTz,
            rowwise!(|seconds: f64| match seconds {
                _ if seconds.is_nan() => return Err(out_of_range("timestamp")),
                _ if seconds.is_infinite() => seconds as i64,
                _ => checked_timestamp((seconds * 1e6).round_ties_even() as i128)?,
            }),
        ),
        builtin("isfinite", &[Date], Bool, rowwise!(|date: i32| !is_infinite(date_to_timestamp(date)))),
    ];
    for instant in [Timestamp, TimestampTz] {
        all.extend([
            builtin(
                "+",
                &[instant, INTERVAL],
                instant,
                rowwise!(call, |at: i64, span: Interval| span.add_to(at, zone_of(call))?),
            ),
            builtin(
                "+",
                &[INTERVAL, instant],
                instant,
                rowwise!(call, |span: Interval, at: i64| span.add_to(at, zone_of(call))?),
            ),
            builtin(
                "-",
                &[instant, INTERVAL],
                instant,
                rowwise!(call, |at: i64, span: Interval| { span.negated().add_to(at, zone_of(call))? }),
            ),
            builtin(
                "-",
                &[instant, instant],
                INTERVAL,
                rowwise!(|end: i64, start: i64| {
                    let micros = checked_timestamp(end.into())? - checked_timestamp(start.into())?;
                    Interval { months: 0, days: (micros / MICROS_PER_DAY) as i32, micros: micros % MICROS_PER_DAY }
                }),
            ),
            builtin(
                "age",
                &[instant, instant],
                INTERVAL,
                rowwise!(call, |end: i64, start: i64| {
                    age(zone_of(call).to_local(end), zone_of(call).to_local(start))?
                }),
            ),
            builtin("date_trunc", &[Text, instant], instant, |call| {
                let mut unit = LastUsed::default();
                call.map::<(&str, i64), _>(|(name, at)| {
                    truncate(*unit.get(name, || parse_unit(name))?, at, zone_of(call))
                })
            }),
            builtin(
                "date_bin",
                &[INTERVAL, instant, instant],
                instant,
                rowwise!(|stride: Interval, at: i64, origin: i64| { bin(stride, at, origin)? }),
            ),
            builtin("$dateadd", &[Text, Int8, instant], instant, |call| {
                let mut unit = LastUsed::default();
                call.map::<(&str, i64, i64), _>(|(name, count, at)| {
                    let length = unit.get(name, || parse_unit(name))?.length();
                    length.scaled(|field| field * count as f64)?.add_to(at, zone_of(call))
                })
            }),
            builtin("$datediff", &[Text, instant, instant], Int8, |call| {
                let mut unit = LastUsed::default();
                call.map::<(&str, i64, i64), _>(|(name, start, end)| {
                    boundaries_between(*unit.get(name, || parse_unit(name))?, [start, end], zone_of(call))
                })
            }),
            builtin("isfinite", &[instant], Bool, rowwise!(|at: i64| !is_infinite(at))),
        ]);
    }
    // A date plus an interval is a timestamp, though an implicit cast would prefer one with a zone.
    all.extend([
        builtin(
            "+",
            &[Date, INTERVAL],
            Timestamp,
            rowwise!(|date: i32, span: Interval| span.add_to(date_to_timestamp(date), Zone::UTC)?),
        ),
        builtin(
            "+",
            &[INTERVAL, Date],
            Timestamp,
            rowwise!(|span: Interval, date: i32| span.add_to(date_to_timestamp(date), Zone::UTC)?),
        ),
        builtin(
            "-",
            &[Date, INTERVAL],
            Timestamp,
            rowwise!(|date: i32, span: Interval| { span.negated().add_to(date_to_timestamp(date), Zone::UTC)? }),
        ),
    ]);
    all
}

/// The calendar on which the call's timestamps lie.
pub(super) fn zone_of(call: &Call<'_>) -> Zone {
    if call.types.contains(&TimestampTz) { call.zone } else { Zone::UTC }
}

fn with_zone(call: &Call<'_>, convert: fn(Zone, i64) -> i64) -> Result<arrow::array::ArrayRef> {
    let mut zone = LastUsed::default();
    call.map::<(&str, i64), _>(|(name, at)| Ok(convert(*zone.get(name, || Zone::parse(name))?, at)))
}

fn add_days(date: i32, days: i64) -> Result<i32> {
    if date == i32::MAX || date == i32::MIN { Ok(date) } else { checked_date(i64::from(date) + days) }
}

fn make_date(year: i32, month: i32, day: i32) -> Result<i32> {
    let date = NaiveDate::from_ymd_opt(if year < 0 { year + 1 } else { year }, month as u32, day as u32);
    match date.filter(|_| year != 0) {
        Some(date) => checked_date(days_of(date).into()),
        None => bail!(DatetimeFieldOverflow, "date field value out of range: {year}-{month:02}-{day:02}"),
    }
}

fn make_time(hour: i32, minute: i32, second: f64) -> Result<i64> {
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let micros = || i64::from(hour * 60 + minute) * MICROS_PER_MINUTE + (second * 1e6).round_ties_even() as i64;
    let micros = is_valid.then(micros).filter(|&micros| micros <= MICROS_PER_DAY);
    micros.ok_or_else(|| error!(DatetimeFieldOverflow, "time field value out of range: {hour}:{minute:02}:{second:02}"))
}

pub(super) fn make_timestamp([year, month, day, hour, minute]: [i32; 5], second: f64) -> Result<i64> {
    Ok(date_to_timestamp(make_date(year, month, day)?) + make_time(hour, minute, second)?)
}

pub(super) fn parse_unit(name: &str) -> Result<Unit> {
    Unit::parse(name).ok_or_else(|| error!(InvalidParameterValue, "unit \"{name}\" not recognized"))
}

fn truncate(unit: Unit, instant: i64, zone: Zone) -> Result<i64> {
    if is_infinite(instant) {
        return Ok(instant);
    }
    let local = zone.to_local(instant);
    if unit < Unit::Day {
        return Ok(instant - local.rem_euclid(unit.length().micros));
    }
    let date = split(local)?.0;
    let first_of = |year: i32, month: u32| NaiveDate::from_ymd_opt(year, month, 1).map(days_of);
    let days = match unit {
        Unit::Week => Some(days_of(date) - date.weekday().num_days_from_monday() as i32),
        Unit::Month => first_of(date.year(), date.month()),
        Unit::Quarter => first_of(date.year(), date.month0() / 3 * 3 + 1),
        Unit::Year => first_of(date.year(), 1),
        Unit::Decade => first_of(date.year().div_euclid(10) * 10, 1),
        Unit::Century => first_of((date.year() - 1).div_euclid(100) * 100 + 1, 1),
        Unit::Millennium => first_of((date.year() - 1).div_euclid(1000) * 1000 + 1, 1),
        _ => Some(days_of(date)),
    };
    Ok(zone.to_utc(date_to_timestamp(days.ok_or_else(|| out_of_range("timestamp"))?)))
}

/// How many times a new unit begins after the first instant, up to the second.
fn boundaries_between(unit: Unit, instants: [i64; 2], zone: Zone) -> Result<i64> {
    let length = unit.length();
    let position = |instant: i64| -> Result<i128> {
        let start = truncate(unit, checked_timestamp(instant.into())?, zone)?;
        Ok(match unit {
            _ if unit < Unit::Day => start.into(),
            Unit::Day | Unit::Week => zone.to_local(start).div_euclid(MICROS_PER_DAY).into(),
            _ => split(zone.to_local(start)).map(|(date, _)| date.year() * 12 + date.month() as i32)?.into(),
        })
    };
    let step = i128::from(length.months) + i128::from(length.days) + i128::from(length.micros);
    i64::try_from((position(instants[1])? - position(instants[0])?) / step).map_err(|_| out_of_range("interval"))
}

fn bin(stride: Interval, instant: i64, origin: i64) -> Result<i64> {
    if stride.months != 0 {
        return Err(Error::unsupported("binning timestamps into intervals containing months or years"));
    }
    if stride.span_micros() <= 0 {
        bail!(DatetimeFieldOverflow, "stride must be greater than zero");
    }
    if is_infinite(instant) {
        return Ok(instant);
    }
    checked_timestamp(i128::from(instant) - (i128::from(instant) - i128::from(origin)).rem_euclid(stride.span_micros()))
}

/// Subtracts field by field, borrowing days from the earlier date's month.
fn age(end: i64, start: i64) -> Result<Interval> {
    if end < start {
        return age(start, end).map(Interval::negated);
    }
    let ((end_date, end_time), (start_date, start_time)) = (split(end)?, split(start)?);
    let mut months = (end_date.year() - start_date.year()) * 12 + end_date.month() as i32 - start_date.month() as i32;
    let mut days = end_date.day() as i32 - start_date.day() as i32 - i32::from(end_time < start_time);
    if days < 0 {
        (months, days) = (months - 1, days + i32::from(start_date.num_days_in_month()));
    }
    Ok(Interval { months, days, micros: (end_time - start_time).rem_euclid(MICROS_PER_DAY) })
}
