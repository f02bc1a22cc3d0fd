//! Instants from the clock, and on the calendar of a zone that the call names.

use arrow::array::ArrayRef;
use staddle_catalog::Result;
use staddle_catalog::SqlType::{self, Float8, Int4, Text, TimestampTz};

use super::calendar::make_timestamp;
use super::kernel::{Call, LastUsed, rowwise};
use super::{Builtin, builtin};
use crate::values::Zone;
use crate::values::interval::Interval;

pub(super) fn all() -> Vec<Builtin> {
    let mut all = vec![
        builtin("clock_timestamp", &[], TimestampTz, |call| {
            call.each_row(|_| Ok(chrono::Utc::now().timestamp_micros()))
        })
        .volatile(),
        builtin(
            "make_timestamptz",
            &[Int4, Int4, Int4, Int4, Int4, Float8],
            TimestampTz,
            rowwise!(call, |year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64| {
                call.zone.to_utc(make_timestamp([year, month, day, hour, minute], second)?)
            }),
        ),
        builtin(
            "make_timestamptz",
            &[Int4, Int4, Int4, Int4, Int4, Float8, Text],
            TimestampTz,
            rowwise!(|year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64, zone: &str| {
                Zone::parse_iso(zone)?.to_utc(make_timestamp([year, month, day, hour, minute], second)?)
            }),
        ),
    ];
    let parameters = [TimestampTz, SqlType::Interval, Text];
    for parameters in [&parameters[..2], &parameters[..]] {
        all.push(builtin("date_add", parameters, TimestampTz, |call| shift(call, std::convert::identity)));
        all.push(builtin("date_subtract", parameters, TimestampTz, |call| shift(call, Interval::negated)));
    }
    all
}

fn shift(call: &Call<'_>, direct: fn(Interval) -> Interval) -> Result<ArrayRef> {
    if call.arrays.len() == 2 {
        return call.map::<(i64, Interval), _>(|(at, span)| direct(span).add_to(at, call.zone));
    }
    let mut zone = LastUsed::default();
    call.map::<(i64, Interval, &str), _>(|(at, span, name)| {
        direct(span).add_to(at, *zone.get(name, || Zone::parse(name))?)
    })
}
