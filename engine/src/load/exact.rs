//! Converting a file's numbers and timestamps to the type of a table's column, where a cast would round them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Decimal128Type};
use staddle_catalog::{Error, Result, SqlType, bail, error};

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

/// The types must be the same, ones that [`may_round`], or a whole number's and `Float8`. A float counts as its shortest
/// digits, and an instant as its time in `zone`.
pub(super) fn convert(array: &ArrayRef, from: SqlType, to: SqlType, zone: Zone) -> Result<ArrayRef> {
    if from == to {
        return Ok(Arc::clone(array));
    }
    if let Some((from, to)) = from.element().zip(to.element()) {
        return map_elements(array, |elements| convert(elements, from, to, zone));
    }
    if to == SqlType::Float8 {
        return whole_as_floats(array);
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
        } else {
            column.push_exact(value)?;
        }
    }
    // Those of a large one end in zeros that the integer does not have.
    if from.is_float() && to.is_integer() { cast::assign(array, from, to, zone) } else { Ok(column.finish()) }
}

fn whole_as_floats(array: &ArrayRef) -> Result<ArrayRef> {
    let whole = arrow::compute::cast(array, &DataType::Decimal128(38, 0)).map_err(Error::internal)?;
    let floats: Float64Array = whole.as_primitive::<Decimal128Type>().try_unary(|value| {
        if value as f64 as i128 == value {
            return Ok(value as f64);
        }
        Err(error!(InvalidTextRepresentation, "value \"{value}\" would lose digits as type double precision")
            .detail("Another of the files holds this column as floats.")
            .hint("Query the files apart, or use COPY INTO with a table whose column is bigint or numeric."))
    })?;
    Ok(Arc::new(floats))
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
