//! `extract` and `date_part`: one field of a date, a time or an interval.

use arrow::array::ArrayRef;
use chrono::{Datelike, NaiveDate};
use staddle_catalog::SqlType::{self, Date, Float8, Int8, Text, Time, Timestamp, TimestampTz};
use staddle_catalog::{Numeric, Result, error};

use super::calendar::{parse_unit, zone_of};
use super::kernel::{Call, LastUsed, Output};
use super::{Builtin, builtin};
use crate::values::datetime::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, civil, days_of, is_infinite, split};
use crate::values::decimal::Decimal;
use crate::values::interval::{Interval, Unit};

const INTERVAL: SqlType = SqlType::Interval;

pub(super) fn all() -> Vec<Builtin> {
    let mut all: Vec<Builtin> = Vec::new();
    for source in [Date, Time, Timestamp, TimestampTz, INTERVAL] {
        // The planner passes the field's scale, since the result's type depends on the field.
        let typed = |_: &[SqlType], constants: &[Option<i64>]| match constants[2] {
            Some(0) => SqlType::Numeric(Numeric::computed(Numeric::MAX_NARROW_PRECISION, 0)),
            scale => SqlType::Numeric(Numeric::computed(24, scale.unwrap_or(6) as u8)),
        };
        all.push(
            builtin("$extract", &[Text, source, Int8], SqlType::NUMERIC, |call| extract(call, |value| value, |_| None))
                .typed_by(typed),
        );
        all.push(builtin("date_part", &[Text, source], Float8, |call| {
            extract(call, Decimal::to_float, |is_future| {
                Some(if is_future { f64::INFINITY } else { f64::NEG_INFINITY })
            })
        }));
    }
    all
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Unit(Unit),
    Epoch,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Zone,
}

impl Field {
    fn is_unbounded(self) -> bool {
        matches!(self, Self::Epoch | Self::IsoYear) || matches!(self, Self::Unit(unit) if unit >= Unit::Year)
    }

    fn parse(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "epoch" => Self::Epoch,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "timezone" => Self::Zone,
            _ => Self::Unit(parse_unit(name)?),
        })
    }

    fn of_clock(self, micros: i64) -> Option<Decimal> {
        let in_minute = |scale| Decimal { digits: (micros % MICROS_PER_MINUTE).into(), scale };
        Some(match self {
            Self::Unit(Unit::Microsecond) => in_minute(0),
            Self::Unit(Unit::Millisecond) => in_minute(3),
            Self::Unit(Unit::Second) => in_minute(6),
            Self::Unit(Unit::Minute) => Decimal::integer(micros / MICROS_PER_MINUTE % 60),
            Self::Unit(Unit::Hour) => Decimal::integer(micros / MICROS_PER_HOUR),
            Self::Epoch => Decimal { digits: micros.into(), scale: 6 },
            _ => return None,
        })
    }

    #[inline]
    fn of_date(self, date: NaiveDate) -> Option<Decimal> {
        // There is no year 0, nor century 0.
        let counted = |year: i32, years: i32| if year > 0 { (year - 1) / years + 1 } else { year / years - 1 };
        Some(Decimal::integer(match self {
            Self::Unit(Unit::Day) => date.day() as i32,
            Self::Unit(Unit::Week) => date.iso_week().week() as i32,
            Self::Unit(Unit::Month) => date.month() as i32,
            Self::Unit(Unit::Quarter) => date.quarter() as i32,
            Self::Unit(Unit::Year) => counted(date.year(), 1),
            Self::Unit(Unit::Decade) => date.year().div_euclid(10),
            Self::Unit(Unit::Century) => counted(date.year(), 100),
            Self::Unit(Unit::Millennium) => counted(date.year(), 1000),
            Self::DayOfWeek => date.weekday().num_days_from_sunday() as i32,
            Self::IsoDayOfWeek => date.weekday().number_from_monday() as i32,
            Self::DayOfYear => date.ordinal() as i32,
            Self::IsoYear => counted(date.iso_week().year(), 1),
            Self::Epoch => return Some(Decimal::integer(i64::from(days_of(date)) * 86_400)),
            _ => return None,
        }))
    }

    fn of_interval(self, span: Interval) -> Option<Decimal> {
        Some(Decimal::integer(match self {
            Self::Unit(Unit::Day) => span.days,
            Self::Unit(Unit::Week) => span.days / 7,
            Self::Unit(Unit::Month) => span.months % 12,
            Self::Unit(Unit::Quarter) => span.months % 12 / 3 + if span.months < 0 { -1 } else { 1 },
            Self::Unit(unit) if unit >= Unit::Year => span.months / unit.length().months,
            // A year counts as 365.25 days, where the span has 360.
            Self::Epoch => {
                let digits = span.span_micros() + i128::from(span.months / 12) * i128::from(MICROS_PER_DAY * 21 / 4);
                return Some(Decimal { digits, scale: 6 });
            }
            _ => return self.of_clock(span.micros),
        }))
    }
}

/// How many digits after the point `extract` gives for a field.
pub fn extract_scale(field: &str, source: SqlType) -> Result<u8> {
    Ok(if source == Date { 0 } else { Field::parse(field)?.of_clock(0).map_or(0, |value| value.scale) })
}

fn extract<R: Output>(
    call: &Call<'_>,
    convert: impl Fn(Decimal) -> R,
    infinity: impl Fn(bool) -> Option<R>,
) -> Result<ArrayRef> {
    let (source, mut last) = (call.types[1], LastUsed::default());
    let mut field = |name| last.get(name, || Field::parse(name)).copied();
    let supported = |value: Option<Decimal>, name: &str| {
        value
            .map(&convert)
            .map(Some)
            .ok_or_else(|| error!(FeatureNotSupported, "unit \"{name}\" not supported for type {source}"))
    };
    // A field that goes round has no value at infinity.
    let infinite = |field: Field, is_future: bool| match field.is_unbounded() {
        true => infinity(is_future)
            .map(Some)
            .ok_or_else(|| error!(DatetimeFieldOverflow, "a numeric cannot be infinite").hint("Use date_part.")),
        false => Ok(None),
    };
    match source {
        Date => call.map::<(&str, i32), _>(|(name, days)| match days {
            i32::MIN | i32::MAX => infinite(field(name)?, days > 0),
            _ => supported(field(name)?.of_date(civil(days)?), name),
        }),
        Time => call.map::<(&str, i64), _>(|(name, micros)| supported(field(name)?.of_clock(micros), name)),
        INTERVAL => call.map::<(&str, Interval), _>(|(name, span)| supported(field(name)?.of_interval(span), name)),
        _ => call.map::<(&str, i64), _>(|(name, instant)| {
            if is_infinite(instant) {
                return infinite(field(name)?, instant > 0);
            }
            let local = zone_of(call).to_local(instant);
            let value = match field(name)? {
                Field::Epoch => Field::Epoch.of_clock(instant),
                Field::Zone => (source == TimestampTz).then(|| Decimal::integer(call.zone.offset_at(instant))),
                field => match field.of_clock(local.rem_euclid(MICROS_PER_DAY)) {
                    None => field.of_date(split(local)?.0),
                    of_clock => of_clock,
                },
            };
            supported(value, name)
        }),
    }
}
