//! Turning a key column of any type into integers that are equal where its values are, and back.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, BooleanArray, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use staddle_catalog::Result;
use staddle_storage::types::{Integer, canonical, native_array, native_values};

use super::intern::Interner;
use crate::error::ForClient;

pub struct KeyColumn {
    data_type: DataType,
    strings: Interner,
    /// For the types that are neither strings nor narrow numbers: turns them into strings.
    converter: Option<RowConverter>,
}

fn widened<T: Integer>(array: &ArrayRef) -> ScalarBuffer<i64> {
    native_values::<T>(array).iter().map(|value| value.low_bits()).collect()
}

impl KeyColumn {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let is_plain = matches!(data_type, DataType::Boolean | DataType::Utf8View | DataType::BinaryView)
            || matches!(data_type.primitive_width(), Some(2 | 4 | 8));
        let converter = (!is_plain).then(|| RowConverter::new(vec![SortField::new(data_type.clone())]));
        Ok(Self {
            data_type: data_type.clone(),
            strings: Interner::default(),
            converter: converter.transpose().for_client()?,
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.strings.memory_bytes()
    }

    /// A NULL gives any integer.
    pub fn encode(&mut self, array: &ArrayRef) -> Result<ScalarBuffer<i64>> {
        // Adding zero makes the two zeros one.
        let float = |value: f64| canonical(value + 0.0).to_bits() as i64;
        Ok(match (&self.data_type, &self.converter) {
            (_, Some(converter)) => {
                let rows = converter.convert_columns(std::slice::from_ref(array)).for_client()?;
                self.strings.intern(&Vec::from_iter(rows.iter().map(|row| row.data()))).into()
            }
            (DataType::Boolean, _) => array.as_boolean().values().iter().map(i64::from).collect(),
            (DataType::Utf8View, _) => {
                self.strings.intern_views(&array.as_string_view().clone().to_binary_view()).into()
            }
            (DataType::BinaryView, _) => self.strings.intern_views(array.as_binary_view()).into(),
            (DataType::Float32, _) => native_values::<f32>(array).iter().map(|&value| float(value.into())).collect(),
            (DataType::Float64, _) => native_values::<f64>(array).iter().copied().map(float).collect(),
            (other, _) => match other.primitive_width() {
                Some(2) => widened::<i16>(array),
                Some(4) => widened::<i32>(array),
                _ => native_values(array),
            },
        })
    }

    /// Each must have come from [`Self::encode`].
    pub fn decode(self, values: Vec<i64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        fn mapped<T>(values: &[i64], map: impl Fn(i64) -> T) -> Vec<T> {
            values.iter().copied().map(map).collect()
        }
        let data_type = &self.data_type;
        if let Some(converter) = &self.converter {
            let (strings, parser) = (self.strings.finish(), converter.parser());
            let rows = values.iter().map(|&number| parser.parse(strings.value(number as usize)));
            let array = converter.convert_rows(rows).for_client()?.remove(0);
            let is_null = |nulls: NullBuffer| BooleanArray::new(!nulls.inner(), None);
            return nulls
                .map_or(Ok(Arc::clone(&array)), |nulls| arrow::compute::nullif(&array, &is_null(nulls)).for_client());
        }
        Ok(match data_type {
            DataType::Boolean => {
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |row| values[row] != 0), nulls))
            }
            DataType::Utf8View | DataType::BinaryView => {
                let (views, buffers, _) = self.strings.finish().into_parts();
                let views = mapped(&values, |number| views[number as usize]).into();
                match data_type {
                    // SAFETY: the views are of a valid array, which has only strings of a column of this type.
                    DataType::Utf8View => Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, nulls) }),
                    // SAFETY: as above.
                    _ => Arc::new(unsafe { BinaryViewArray::new_unchecked(views, buffers, nulls) }),
                }
            }
            DataType::Float32 => {
                native_array(mapped(&values, |bits| f64::from_bits(bits as u64) as f32), nulls, data_type)
            }
            other => match other.primitive_width() {
                Some(2) => native_array(mapped(&values, i16::wrap), nulls, data_type),
                Some(4) => native_array(mapped(&values, i32::wrap), nulls, data_type),
                _ => native_array(values, nulls, data_type),
            },
        })
    }
}
