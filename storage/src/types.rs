//! How SQL types are held in Arrow.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{BinaryViewType, ByteViewType, DataType, Field, IntervalUnit, StringViewType, TimeUnit};
use staddle_catalog::{Numeric, SqlType};

pub fn arrow_type(sql_type: SqlType) -> DataType {
    match sql_type {
        SqlType::Bool => DataType::Boolean,
        SqlType::Int2 => DataType::Int16,
        SqlType::Int4 => DataType::Int32,
        SqlType::Int8 | SqlType::Oid(_) => DataType::Int64,
        SqlType::Float4 => DataType::Float32,
        SqlType::Float8 => DataType::Float64,
        // Two precisions only, so that a change of precision is rarely a change of Arrow type.
        SqlType::Numeric(numeric) if numeric.is_narrow() => {
            DataType::Decimal64(Numeric::MAX_NARROW_PRECISION, numeric.scale as i8)
        }
        SqlType::Numeric(numeric) => DataType::Decimal128(Numeric::MAX_PRECISION, numeric.scale as i8),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Record(_) | SqlType::Vector { .. } => {
            DataType::Utf8View
        }
        SqlType::Bytea | SqlType::Jsonb => DataType::BinaryView,
        SqlType::Date => DataType::Date32,
        SqlType::Time => DataType::Time64(TimeUnit::Microsecond),
        SqlType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        SqlType::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        SqlType::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        SqlType::Uuid => DataType::FixedSizeBinary(16),
        SqlType::Array(element) => DataType::new_list(arrow_type(element.sql_type()), true),
    }
}

/// A column of arrays over `elements`, in the Arrow type that [`arrow_type`] gives.
pub fn list_array(offsets: OffsetBuffer<i32>, elements: ArrayRef, nulls: Option<NullBuffer>) -> ArrayRef {
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Arc::new(ListArray::new(field, offsets, elements, nulls))
}

/// A type whose values are held as `data_type`, for rows that are only stored and read back.
pub fn holding_type(data_type: &DataType) -> Option<SqlType> {
    match data_type {
        DataType::Decimal64(precision, scale) | DataType::Decimal128(precision, scale) => {
            Some(SqlType::Numeric(Numeric::computed(*precision, *scale as u8)))
        }
        DataType::List(element) => holding_type(element.data_type()).map(SqlType::array),
        _ => SqlType::ALL.into_iter().find(|known| arrow_type(*known) == *data_type),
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
    if let Some(lists) = array.as_list_opt::<i32>() {
        let (offsets, elements) = used_elements(lists);
        return list_array(offsets, compact(&elements), lists.nulls().cloned());
    }
    compact_views::<StringViewType>(array)
        .or_else(|| compact_views::<BinaryViewType>(array))
        .unwrap_or_else(|| Arc::clone(array))
}

/// Where a string's view goes in a table of recent ones, which has `1 << bits` places.
#[inline(always)]
pub fn view_slot(view: u128, bits: u32) -> usize {
    let folded = (view as u64).rotate_left(29) ^ (view >> 64) as u64 ^ (view >> 96) as u64;
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
}

/// The elements that the rows span, and offsets into just those.
pub fn used_elements(lists: &ListArray) -> (OffsetBuffer<i32>, ArrayRef) {
    let (start, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    (OffsetBuffer::from_lengths(lists.offsets().lengths()), lists.values().slice(start, end - start))
}

/// The bytes that the array's own values take, whatever larger buffers they lie in.
pub fn used_bytes(array: &dyn Array) -> usize {
    let views = array.len() * size_of::<u128>();
    match array.data_type() {
        DataType::Utf8View => views + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + array.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => views + used_bytes(&used_elements(array.as_list()).1),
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
