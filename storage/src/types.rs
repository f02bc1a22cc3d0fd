//! How SQL types are held in Arrow and in Parquet.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, IntervalMonthDayNanoArray};
use arrow::datatypes::{
    BinaryViewType, ByteViewType, DataType, IntervalMonthDayNanoType, IntervalUnit, StringViewType, TimeUnit,
};
use staddle_catalog::{Numeric, SqlType};

const INTERVAL_BYTES: i32 = 16;

pub fn arrow_type(sql_type: SqlType) -> DataType {
    match sql_type {
        SqlType::Bool => DataType::Boolean,
        SqlType::Int2 => DataType::Int16,
        SqlType::Int4 => DataType::Int32,
        SqlType::Int8 => DataType::Int64,
        SqlType::Float4 => DataType::Float32,
        SqlType::Float8 => DataType::Float64,
        // Two precisions only, so that a change of precision is rarely a change of Arrow type.
        SqlType::Numeric(numeric) if numeric.is_narrow() => {
            DataType::Decimal64(Numeric::MAX_NARROW_PRECISION, numeric.scale as i8)
        }
        SqlType::Numeric(numeric) => DataType::Decimal128(Numeric::MAX_PRECISION, numeric.scale as i8),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) => DataType::Utf8View,
        SqlType::Bytea => DataType::BinaryView,
        SqlType::Date => DataType::Date32,
        SqlType::Time => DataType::Time64(TimeUnit::Microsecond),
        SqlType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        SqlType::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        SqlType::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        SqlType::Uuid => DataType::FixedSizeBinary(16),
    }
}

/// Parquet's own interval is unsigned and counts milliseconds, so ours is stored as plain bytes.
pub(crate) fn stored_type(sql_type: SqlType) -> DataType {
    if sql_type == SqlType::Interval { DataType::FixedSizeBinary(INTERVAL_BYTES) } else { arrow_type(sql_type) }
}

pub(crate) fn to_stored(array: &ArrayRef) -> ArrayRef {
    match array.as_primitive_opt::<IntervalMonthDayNanoType>() {
        Some(intervals) => Arc::new(FixedSizeBinaryArray::new(
            INTERVAL_BYTES,
            intervals.values().inner().clone(),
            array.nulls().cloned(),
        )),
        None => Arc::clone(array),
    }
}

pub(crate) fn from_stored(array: ArrayRef, wanted: &DataType) -> ArrayRef {
    match (array.as_fixed_size_binary_opt(), wanted) {
        (Some(bytes), DataType::Interval(_)) => {
            // Copied, because bytes need not be aligned as intervals must be.
            let aligned = arrow::buffer::Buffer::from_slice_ref(bytes.value_data());
            Arc::new(IntervalMonthDayNanoArray::new(aligned.into(), array.nulls().cloned()))
        }
        _ => array,
    }
}

/// Arrow tells NaNs apart by their bits and puts some first, so only one is ever let in.
#[inline]
pub fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// Lets go of string buffers that the array mostly does not use, before it is kept for long.
pub fn compact(array: &ArrayRef) -> ArrayRef {
    fn compact_views<T: ByteViewType>(array: &ArrayRef) -> Option<ArrayRef> {
        let views = array.as_byte_view_opt::<T>()?;
        let held: usize = views.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
        (held > 2 * views.total_buffer_bytes_used()).then(|| Arc::new(views.gc()) as ArrayRef)
    }
    compact_views::<StringViewType>(array)
        .or_else(|| compact_views::<BinaryViewType>(array))
        .unwrap_or_else(|| Arc::clone(array))
}

/// The bytes that the array's own values take, whatever larger buffers they lie in.
pub fn used_bytes(array: &dyn Array) -> usize {
    let views = array.len() * size_of::<u128>();
    match array.data_type() {
        DataType::Utf8View => views + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + array.as_binary_view().total_buffer_bytes_used(),
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// Runs `$body` with `$values` bound to the slice behind an array of integers, decimals, dates or
/// times, or else runs `$otherwise`.
#[macro_export]
macro_rules! with_integers {
    ($array:expr, |$values:ident| $body:expr, $otherwise:expr) => {{
        use arrow::datatypes::DataType;
        let array: &dyn arrow::array::Array = $array;
        match array.data_type() {
            DataType::Int16 => {
                let buffer = $crate::types::native_values::<i16>(array);
                let $values: &[i16] = &buffer;
                $body
            }
            DataType::Int32 | DataType::Date32 => {
                let buffer = $crate::types::native_values::<i32>(array);
                let $values: &[i32] = &buffer;
                $body
            }
            DataType::Int64 | DataType::Decimal64(..) | DataType::Time64(_) | DataType::Timestamp(..) => {
                let buffer = $crate::types::native_values::<i64>(array);
                let $values: &[i64] = &buffer;
                $body
            }
            DataType::Decimal128(..) => {
                let buffer = $crate::types::native_values::<i128>(array);
                let $values: &[i128] = &buffer;
                $body
            }
            _ => $otherwise,
        }
    }};
}

/// The values of any primitive array whose elements are `T`s.
pub fn native_values<T: arrow::datatypes::ArrowNativeType>(array: &dyn Array) -> arrow::buffer::ScalarBuffer<T> {
    assert_eq!(array.data_type().primitive_width(), Some(size_of::<T>()), "elements of {}", array.data_type());
    let data = array.to_data();
    arrow::buffer::ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// A primitive array of `data_type` over `values`.
pub fn native_array<T: arrow::datatypes::ArrowNativeType>(
    values: impl Into<arrow::buffer::ScalarBuffer<T>>,
    nulls: Option<arrow::buffer::NullBuffer>,
    data_type: &DataType,
) -> ArrayRef {
    let values = values.into();
    let length = values.len();
    let values = values.into_inner();
    macro_rules! build {
        ($primitive:ty) => {
            Arc::new(
                arrow::array::PrimitiveArray::<$primitive>::new(
                    arrow::buffer::ScalarBuffer::new(values, 0, length),
                    nulls,
                )
                .with_data_type(data_type.clone()),
            )
        };
    }
    assert_eq!(data_type.primitive_width(), Some(size_of::<T>()), "elements of {data_type}");
    arrow::array::downcast_primitive! {
        data_type => (build),
        _ => unreachable!("{data_type} has a primitive width"),
    }
}

/// What every integer-like element converts to and from.
pub trait Integer: arrow::datatypes::ArrowNativeType + Ord + Into<i128> + TryFrom<i128> {
    /// Keeps the low bits.
    fn wrap(value: i64) -> Self;
    /// Keeps the low bits.
    fn low_bits(self) -> i64;
    fn widen(self) -> i128 {
        self.into()
    }
}

macro_rules! integers {
    ($($native:ty),*) => {$(
        impl Integer for $native {
            #[inline(always)]
            fn wrap(value: i64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn low_bits(self) -> i64 {
                self as i64
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, i16, i32, i64, i128);
