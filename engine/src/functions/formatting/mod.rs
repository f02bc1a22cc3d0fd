//! `to_char` and its inverses.

mod dates;
mod numbers;
mod numerals;

use staddle_catalog::SqlType::{self, Date, Float8, Int4, Int8, Interval, Text, Timestamp, TimestampTz};
use staddle_catalog::{Numeric, Result};

use self::dates::{DatePattern, Moment};
use self::numbers::NumberPattern;
use self::numerals::pretty_size;
use super::kernel::{Call, LastUsed, rowwise};
use super::{Builtin, builtin};
use crate::values::datetime::{is_infinite, timestamp_to_date};
use crate::values::decimal::Decimal;
use crate::values::{Zone, interval};

/// For `to_number`, whose digits are not known in advance.
const READ_NUMBER: Numeric = Numeric { scale: 15, ..Numeric::BARE };

pub(super) fn all() -> Vec<Builtin> {
    let mut all = vec![
        builtin("to_char", &[TimestampTz, Text], Text, |call| format_instants(call, Some(call.zone))),
        builtin("to_char", &[Timestamp, Text], Text, |call| format_instants(call, None)),
        builtin(
            "to_char",
            &[Interval, Text],
            Text,
            rowwise!(|span: interval::Interval, pattern: &str| {
                DatePattern::new(pattern).format(&Moment::of_interval(span))?
            }),
        ),
        builtin(
            "to_char",
            &[Float8, Text],
            Text,
            rowwise!(|value: f64, pattern: &str| NumberPattern::new(pattern)?.format_float(value)?),
        ),
        builtin(
            "to_date",
            &[Text, Text],
            Date,
            rowwise!(|text: &str, pattern: &str| { timestamp_to_date(DatePattern::new(pattern).read(text)?.0) }),
        ),
        builtin(
            "to_timestamp",
            &[Text, Text],
            TimestampTz,
            rowwise!(call, |text: &str, pattern: &str| {
                let (local, zone) = DatePattern::new(pattern).read(text)?;
                zone.unwrap_or(call.zone).to_utc(local)
            }),
        ),
        builtin(
            "to_number",
            &[Text, Text],
            SqlType::Numeric(READ_NUMBER),
            rowwise!(|text: &str, pattern: &str| { NumberPattern::new(pattern)?.read(text)? }),
        ),
    ];
    all.extend([Int4, Int8, SqlType::NUMERIC].map(|exact| {
        builtin("to_char", &[exact, Text], Text, |call| {
            let mut patterns = LastUsed::default();
            call.map::<(Decimal, &str), _>(|(value, pattern)| {
                patterns.get(pattern, || NumberPattern::new(pattern))?.format(value)
            })
        })
    }));
    all.extend(
        [Int8, SqlType::NUMERIC]
            .map(|exact| builtin("pg_size_pretty", &[exact], Text, rowwise!(|bytes: Decimal| pretty_size(bytes)))),
    );
    all
}

fn format_instants(call: &Call<'_>, zone: Option<Zone>) -> Result<arrow::array::ArrayRef> {
    let mut patterns = LastUsed::default();
    call.map::<(i64, &str), _>(|(micros, pattern)| {
        if is_infinite(micros) || pattern.is_empty() {
            return Ok(None);
        }
        patterns.get(pattern, || Ok(DatePattern::new(pattern)))?.format(&Moment::of_instant(micros, zone)?).map(Some)
    })
}
