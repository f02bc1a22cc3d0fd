//! Parquet's structs, maps and lists of lists, which are read as documents.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{EncoderOptions, make_encoder};
use staddle_catalog::SqlType;

use super::plain_type;

/// JSON has no bytes, and no keys but strings.
pub(super) fn fits_json(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| fits_json(field.data_type())),
        DataType::List(element) => fits_json(element.data_type()),
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) => pair[0].data_type().is_string() && fits_json(entry.data_type()),
            _ => false,
        },
        other => plain_type(other).is_some_and(|plain| plain != SqlType::Bytea),
    }
}

/// Arrow would write them as null.
fn check_finite(array: &ArrayRef) -> Result<(), ArrowError> {
    if !array.data_type().is_floating() {
        return array.to_data().child_data().iter().try_for_each(|child| check_finite(&make_array(child.clone())));
    }
    match cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().iter().flatten().find(|it| !it.is_finite()) {
        Some(value) => Err(ArrowError::JsonError(format!("a document cannot hold {value}"))),
        None => Ok(()),
    }
}

pub(super) fn json_text(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    check_finite(array)?;
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options)?;
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(array.len()), Vec::new());
    for row in 0..array.len() {
        if encoder.is_null(row) {
            texts.append_null();
            continue;
        }
        text.clear();
        encoder.encode(row, &mut text);
        texts.try_append_value(str::from_utf8(&text)?)?;
    }
    Ok(Arc::new(texts.finish()))
}
