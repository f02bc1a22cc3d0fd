//! Converting a Parquet file's numbers to the type of a table's column, where a cast would round them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use staddle_catalog::{Result, SqlType};

use crate::functions::cast;
use crate::values::array::map_elements;
use crate::values::{ColumnBuilder, Zone, client_text, text_writer};

pub(super) fn may_round(from: SqlType, to: SqlType) -> bool {
    match (from.element().zip(to.element()), to.as_numeric()) {
        (Some((from, to)), _) => may_round(from, to),
        (_, Some(to)) => from.as_numeric().map_or(from.is_text() || from.is_float(), |from| from.scale > to.scale),
        _ => false,
    }
}

/// The types must be the same, or ones that [`may_round`]. A float counts as its shortest digits.
pub(super) fn convert(array: &ArrayRef, from: SqlType, to: SqlType) -> Result<ArrayRef> {
    if from == to {
        return Ok(Arc::clone(array));
    }
    if let Some((from, to)) = from.element().zip(to.element()) {
        return map_elements(array, |elements| convert(elements, from, to));
    }
    let write = text_writer(array, from, Zone::UTC);
    let (mut column, mut text) = (ColumnBuilder::new(to, Zone::UTC), Vec::new());
    for row in 0..array.len() {
        if array.is_null(row) {
            column.push_null();
            continue;
        }
        text.clear();
        write(row, &mut text);
        column.push_exact(client_text(&text)?)?;
    }
    // Those of a large one end in zeros that the integer does not have.
    if from.is_float() && to.is_integer() { cast::assign(array, from, to, Zone::UTC) } else { Ok(column.finish()) }
}
