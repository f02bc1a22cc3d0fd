//! Intervals in forms that the aggregates of other types can work on.

use staddle_catalog::SqlType::{self, Bytea, Int4, Int8};

use super::kernel::rowwise;
use super::{Builtin, builtin};
use crate::values::datetime::out_of_range;
use crate::values::decimal::Decimal;
use crate::values::interval::Interval;

const INTERVAL: SqlType = SqlType::Interval;

pub(super) fn all() -> Vec<Builtin> {
    vec![
        builtin("$months", &[INTERVAL], Int4, rowwise!(|span: Interval| span.months)),
        builtin("$days", &[INTERVAL], Int4, rowwise!(|span: Interval| span.days)),
        builtin("$micros", &[INTERVAL], Int8, rowwise!(|span: Interval| span.micros)),
        builtin(
            "$interval",
            &[SqlType::NUMERIC; 3],
            INTERVAL,
            rowwise!(|months: Decimal, days: Decimal, micros: Decimal| Interval {
                months: field(months)?,
                days: field(days)?,
                micros: field(micros)?,
            }),
        ),
        builtin("$interval_key", &[INTERVAL], Bytea, rowwise!(|span: Interval| to_key(span))),
        builtin("$key_interval", &[Bytea], INTERVAL, rowwise!(|key: &[u8]| from_key(key))),
    ]
}

fn field<T: TryFrom<i128>>(total: Decimal) -> staddle_catalog::Result<T> {
    total.digits.try_into().map_err(|_| out_of_range("interval"))
}

/// Bytes that sort as intervals do, and keep `1 day` apart from `24 hours`.
fn to_key(span: Interval) -> Vec<u8> {
    [&(span.span_micros() ^ i128::MIN).to_be_bytes()[..], &span.months.to_be_bytes(), &span.days.to_be_bytes()].concat()
}

fn from_key(key: &[u8]) -> Option<Interval> {
    let (length, rest) = key.split_first_chunk()?;
    let (months, days) = (i32::from_be_bytes(*rest.first_chunk()?), i32::from_be_bytes(*rest.last_chunk()?));
    let whole_days = Interval { months, days, micros: 0 };
    Some(Interval {
        micros: ((i128::from_be_bytes(*length) ^ i128::MIN) - whole_days.span_micros()) as i64,
        ..whole_days
    })
}
