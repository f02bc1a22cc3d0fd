//! How SQL types are held in Parquet, where that differs from Arrow.
//!
//! Parquet's own interval is unsigned and counts milliseconds, so ours is stored as plain bytes.
//! A `jsonb` is a Variant: a group of its metadata and its value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryViewBuilder, FixedSizeBinaryArray, IntervalMonthDayNanoArray,
    StructArray,
};
use arrow::datatypes::{DataType, Field, Fields, IntervalMonthDayNanoType, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::LogicalType;
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use staddle_catalog::SqlType;

use crate::types::{arrow_type, list_array, used_elements};

const INTERVAL_BYTES: i32 = 16;
const VARIANT_PARTS: [&str; 2] = ["metadata", "value"];

fn variant_fields() -> Fields {
    VARIANT_PARTS.iter().map(|name| Field::new(*name, DataType::Binary, false)).collect()
}

pub fn stored_type(sql_type: SqlType) -> DataType {
    match sql_type {
        SqlType::Interval => DataType::FixedSizeBinary(INTERVAL_BYTES),
        SqlType::Jsonb => DataType::Struct(variant_fields()),
        SqlType::Array(element) => DataType::new_list(stored_type(element.sql_type()), true),
        _ => arrow_type(sql_type),
    }
}

/// Arrow's conversion, with the Variants marked as such.
pub fn parquet_schema(stored: &Schema) -> Result<SchemaDescriptor> {
    fn marked(field: &TypePtr) -> Result<TypePtr> {
        if field.is_primitive() {
            return Ok(Arc::clone(field));
        }
        let info = field.get_basic_info();
        let is_variant = info.has_repetition() && field.get_fields().iter().map(|part| part.name()).eq(VARIANT_PARTS);
        let logical_type = is_variant.then(|| LogicalType::variant(Some(1))).or(info.logical_type_ref().cloned());
        let mut group = Type::group_type_builder(field.name())
            .with_fields(field.get_fields().iter().map(marked).collect::<Result<_>>()?)
            .with_logical_type(logical_type)
            .with_id(info.has_id().then(|| info.id()));
        if info.has_repetition() {
            group = group.with_repetition(info.repetition());
        }
        group.build().map(Arc::new)
    }
    marked(&ArrowSchemaConverter::new().convert(stored)?.root_schema_ptr()).map(SchemaDescriptor::new)
}

/// The metadata and the value. The first is a header, a count, one more offset than that, and the names.
#[inline]
pub fn variant_parts(variant: &[u8]) -> [&[u8]; 2] {
    let width = usize::from(variant[0] >> 6) + 1;
    let number = |at: usize| variant[at..at + width].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    let last_offset = 1 + width * (1 + number(1));
    variant.split_at(last_offset + width + number(last_offset)).into()
}

pub fn to_stored(array: &ArrayRef, sql_type: SqlType) -> ArrayRef {
    let nulls = array.nulls().cloned();
    match sql_type {
        SqlType::Interval => {
            let bytes = array.as_primitive::<IntervalMonthDayNanoType>().values().inner().clone();
            Arc::new(FixedSizeBinaryArray::new(INTERVAL_BYTES, bytes, nulls))
        }
        SqlType::Jsonb => {
            let variants = array.as_binary_view().iter();
            let halves = variants.map(|variant| variant.map(|bytes| variant_parts(bytes).into()));
            let (metadata, values): (Vec<&[u8]>, Vec<&[u8]>) = halves.map(Option::unwrap_or_default).unzip();
            let parts = [metadata, values].map(|part| Arc::new(BinaryArray::from_vec(part)) as ArrayRef);
            Arc::new(StructArray::new(variant_fields(), parts.into(), nulls))
        }
        SqlType::Array(element) => {
            let (offsets, elements) = used_elements(array.as_list());
            list_array(offsets, to_stored(&elements, element.sql_type()), nulls)
        }
        _ => Arc::clone(array),
    }
}

pub fn from_stored(array: ArrayRef, wanted: &DataType) -> ArrayRef {
    let nulls = array.nulls().cloned();
    match (array.data_type(), wanted) {
        (DataType::FixedSizeBinary(_), DataType::Interval(_)) => {
            // Copied, because bytes need not be aligned as intervals must be.
            let aligned = arrow::buffer::Buffer::from_slice_ref(array.as_fixed_size_binary().value_data());
            Arc::new(IntervalMonthDayNanoArray::new(aligned.into(), nulls))
        }
        (DataType::Struct(_), _) => {
            let [metadata, values] = [0, 1].map(|part| array.as_struct().column(part).as_binary::<i32>());
            let (mut variants, mut joined) = (BinaryViewBuilder::with_capacity(array.len()), Vec::new());
            for row in 0..array.len() {
                joined.clear();
                [metadata, values].into_iter().for_each(|part| joined.extend_from_slice(part.value(row)));
                variants.append_option(array.is_valid(row).then_some(&joined));
            }
            Arc::new(variants.finish())
        }
        (DataType::List(_), DataType::List(element)) => {
            let (offsets, elements) = used_elements(array.as_list());
            list_array(offsets, from_stored(elements, element.data_type()), nulls)
        }
        _ => array,
    }
}
