//! Making and tidying intervals, and comparing periods of time.

use arrow::array::{Array, ArrayRef};
use staddle_catalog::SqlType::{self, Bool, Float8, Int4, Text, Time, Timestamp, TimestampTz};
use staddle_catalog::{Result, bail};
use staddle_storage::types::native_values;

use super::calendar::parse_unit;
use super::kernel::{Call, rowwise};
use super::{Builtin, builtin};
use crate::values::datetime::{MICROS_PER_DAY, MICROS_PER_MINUTE, out_of_range};
use crate::values::interval::{Interval, Unit};

const INTERVAL: SqlType = SqlType::Interval;
const DAY_MICROS: i128 = MICROS_PER_DAY as i128;
const MONTH_DAYS: i128 = 30;

pub(super) fn all() -> Vec<Builtin> {
    let unary = |name, kernel| builtin(name, &[INTERVAL], INTERVAL, kernel);
    let mut all = vec![
        unary(
            "justify_hours",
            rowwise!(|span: Interval| {
                let micros = Interval { months: 0, ..span }.span_micros();
                from_fields(span.months.into(), micros / DAY_MICROS, micros % DAY_MICROS)?
            }),
        ),
        unary(
            "justify_days",
            rowwise!(|span: Interval| {
                let days = i128::from(span.months) * MONTH_DAYS + i128::from(span.days);
                from_fields(days / MONTH_DAYS, days % MONTH_DAYS, span.micros.into())?
            }),
        ),
        unary(
            "justify_interval",
            rowwise!(|span: Interval| {
                let days = span.span_micros() / DAY_MICROS;
                from_fields(days / MONTH_DAYS, days % MONTH_DAYS, span.span_micros() % DAY_MICROS)?
            }),
        ),
        builtin(
            "make_interval",
            &[Int4, Int4, Int4, Int4, Int4, Int4, Float8],
            INTERVAL,
            rowwise!(|years: i32, months: i32, weeks: i32, days: i32, hours: i32, minutes: i32, seconds: f64| {
                make_interval([years, months, weeks, days, hours, minutes], seconds)?
            }),
        )
        .with_defaults(&["0"; 7]),
        builtin(
            "date_trunc",
            &[Text, INTERVAL],
            INTERVAL,
            rowwise!(|unit: &str, span: Interval| truncate(unit, span)?),
        ),
    ];
    all.extend([Timestamp, TimestampTz, Time].map(|end| builtin("$overlaps", &[end; 4], Bool, overlaps).sees_nulls()));
    all
}

fn from_fields(months: i128, days: i128, micros: i128) -> Result<Interval> {
    match (i32::try_from(months), i32::try_from(days), i64::try_from(micros)) {
        (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
        _ => Err(out_of_range("interval")),
    }
}

fn make_interval(fields: [i32; 6], seconds: f64) -> Result<Interval> {
    if !seconds.is_finite() {
        return Err(out_of_range("interval"));
    }
    let [years, months, weeks, days, hours, minutes] = fields.map(i128::from);
    let micros = (hours * 60 + minutes) * i128::from(MICROS_PER_MINUTE);
    from_fields(years * 12 + months, weeks * 7 + days, micros.saturating_add((seconds * 1e6).round_ties_even() as i128))
}

fn truncate(name: &str, span: Interval) -> Result<Interval> {
    let unit = parse_unit(name)?;
    Ok(match unit {
        Unit::Week => bail!(FeatureNotSupported, "unit \"{name}\" not supported for type interval"),
        Unit::Day => Interval { micros: 0, ..span },
        _ if unit < Unit::Day => Interval { micros: span.micros - span.micros % unit.length().micros, ..span },
        _ => Interval { months: span.months - span.months % unit.length().months, days: 0, micros: 0 },
    })
}

fn overlaps(call: &Call<'_>) -> Result<ArrayRef> {
    let values: Vec<_> = call.arrays.iter().map(|array| native_values::<i64>(array)).collect();
    call.each_row(|row| {
        let end = |index: usize| {
            let row = call.row_of(index, row);
            call.arrays[index].is_valid(row).then(|| values[index][row])
        };
        let periods = Period::new(end(0), end(1)).zip(Period::new(end(2), end(3)));
        Ok(periods.and_then(|(left, right)| left.overlaps(right)))
    })
}

/// Holds its start but not its end, unless the two are equal.
#[derive(Clone, Copy)]
struct Period {
    start: i64,
    end: Option<i64>,
}

impl Period {
    /// The ends may come in either order. If only one is known, it counts as the start.
    fn new(one: Option<i64>, other: Option<i64>) -> Option<Self> {
        Some(match one.zip(other) {
            Some((one, other)) => Self { start: one.min(other), end: Some(one.max(other)) },
            None => Self { start: one.or(other)?, end: None },
        })
    }

    fn overlaps(self, other: Self) -> Option<bool> {
        let (earlier, later) = if self.start <= other.start { (self, other) } else { (other, self) };
        if earlier.start < later.start && later.start < earlier.end? {
            return Some(true);
        }
        earlier.end.and(later.end).map(|_| earlier.start == later.start)
    }
}
