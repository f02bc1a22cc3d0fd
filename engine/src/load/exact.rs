//! Converting a file's numbers and timestamps to the type of a table's column, where a cast would round them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use staddle_catalog::{Result, SqlType, bail, error};

use super::infer::fits_float;
use crate::functions::cast;
use crate::values::array::map_elements;
use crate::values::datetime::{MICROS_PER_DAY, parse_timestamp};
use crate::values::{ColumnBuilder, Zone, client_text, text_writer};

pub(super) fn may_round(from: SqlType, to: SqlType) -> bool {
    match (from.element().zip(to.element()), to.as_numeric()) {
        (Some((from, to)), _) => may_round(from, to),
        (_, Some(to)) => from.as_numeric().map_or(from.is_text() || from.is_float(), |from| from.scale > to.scale),
        _ => to == SqlType::Date && (from.is_text() || matches!(from, SqlType::Timestamp | SqlType::TimestampTz)),
    }
}

/// The types must be the same, ones that [`may_round`], or an exact number's and `Float8`. A float counts as its shortest
/// digits, and an instant as its time in `zone`.
pub(super) fn convert(array: &ArrayRef, from: SqlType, to: SqlType, zone: Zone) -> Result<ArrayRef> {
    if from == to {
        return Ok(Arc::clone(array));
    }
    if let Some((from, to)) = from.element().zip(to.element()) {
        return map_elements(array, |elements| convert(elements, from, to, zone));
    }
    if to == SqlType::Float8
        && from.is_integer()
        && let Some(floats) = small_integers_as_floats(array)
    {
        return Ok(floats);
    }
    let write = text_writer(array, from, zone);
    let (mut column, mut text) = (ColumnBuilder::new(to, zone), Vec::new());
    for row in 0..array.len() {
        if array.is_null(row) {
            column.push_null();
            continue;
        }
        text.clear();
        write(row, &mut text);
        let value = client_text(&text)?;
        if to == SqlType::Date {
            check_midnight(value)?;
            column.push_text(value)?;
        } else if to == SqlType::Float8 {
            check_float(value)?;
            column.push_text(value)?;
        } else {
            column.push_exact(value)?;
        }
    }
    // Those of a large one end in zeros that the integer does not have.
    if from.is_float() && to.is_integer() { cast::assign(array, from, to, zone) } else { Ok(column.finish()) }
}

/// Absent unless every one is small enough to be a float, which is quicker to tell than from their digits.
fn small_integers_as_floats(array: &ArrayRef) -> Option<ArrayRef> {
    let floats = arrow::compute::cast(array, &DataType::Float64).ok()?;
    let is_small = |float: f64| float.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    floats.as_primitive::<Float64Type>().iter().flatten().all(is_small).then_some(floats)
}

/// Refuses a number that a double would change, in a queried column that has floats elsewhere.
pub(super) fn check_float(plain: &str) -> Result<()> {
    if fits_float(plain) || plain.parse().is_ok_and(|float: f64| format!("{float:.0}") == plain) {
        return Ok(());
    }
    Err(error!(InvalidTextRepresentation, "value \"{plain}\" would lose digits as type double precision")
        .detail("Other values of this column are floats.")
        .hint("Use COPY INTO with a table whose column is bigint or numeric."))
}

/// Refuses a value with a time of day, which a date would drop.
pub(super) fn check_midnight(value: &str) -> Result<()> {
    if value.contains(':') && parse_timestamp(value, None)? % MICROS_PER_DAY != 0 {
        bail!(InvalidDatetimeFormat, "value \"{value}\" would lose its time as type date");
    }
    Ok(())
}

/// Refuses an array literal if a `numeric[]` would round one of its elements. Integers refuse decimals as they are read.
pub(super) fn check_elements(literal: &str, to: SqlType) -> Result<()> {
    if !matches!(to.element(), Some(SqlType::Numeric(_))) || !literal.contains(['.', 'e', 'E']) {
        return Ok(());
    }
    let from = SqlType::array(SqlType::Text);
    let mut written = ColumnBuilder::new(from, Zone::UTC);
    written.push_text(literal)?;
    convert(&written.finish(), from, to, Zone::UTC).map(drop)
}
