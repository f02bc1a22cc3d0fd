//! Turning a function of values into a function of columns.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, StringViewArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, IntervalMonthDayNano};
use staddle_catalog::{Result, SqlType};
use staddle_storage::types::{arrow_type, native_array, native_values};

use crate::values::decimal::Decimal;
use crate::values::interval::Interval;
use crate::values::{ColumnBuilder, Zone};

/// One call of a function on a batch.
pub struct Call<'a> {
    /// A constant is an array of one row.
    pub arrays: &'a [ArrayRef],
    pub types: &'a [SqlType],
    pub returns: SqlType,
    pub zone: Zone,
    pub rows: usize,
}

impl<'a> Call<'a> {
    /// The row of argument `index` that goes with `row` of the result.
    #[inline]
    pub fn row_of(&self, index: usize, row: usize) -> usize {
        self.rows_of(index)(row)
    }

    /// [`Self::row_of`], for a loop that cannot afford to ask the array's length each time.
    #[inline]
    pub fn rows_of(&self, index: usize) -> impl Fn(usize) -> usize + use<> {
        let is_whole = self.arrays[index].len() == self.rows;
        move |row| if is_whole { row } else { 0 }
    }

    /// The rows in which some argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.arrays.iter().filter(|array| array.null_count() > 0).fold(None, |nulls, array| {
            if array.len() == self.rows {
                NullBuffer::union(nulls.as_ref(), array.nulls())
            } else {
                Some(NullBuffer::new_null(self.rows))
            }
        })
    }

    /// Runs `function` on each row in which no argument is NULL. The other rows give NULL.
    #[inline]
    pub fn map<A: Arguments<'a>, R: Output>(&self, mut function: impl FnMut(A) -> Result<R>) -> Result<ArrayRef> {
        let (readers, nulls) = (A::readers(self), self.nulls());
        let mut column = ColumnBuilder::new(self.returns, self.zone);
        for row in 0..self.rows {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                column.push_null();
            } else {
                function(A::read(&readers, row))?.push(&mut column)?;
            }
        }
        Ok(column.finish())
    }

    /// Runs `function` on the number of each row, for a kernel that reads its own arguments.
    pub fn each_row<R: Output>(&self, mut function: impl FnMut(usize) -> Result<R>) -> Result<ArrayRef> {
        let mut column = ColumnBuilder::new(self.returns, self.zone);
        for row in 0..self.rows {
            function(row)?.push(&mut column)?;
        }
        Ok(column.finish())
    }

    /// Runs `function` on every row of two primitive arguments, NULL or not, in a loop that vectorizes.
    /// It also says whether it failed; then the result is `None`, and [`Self::map`] should find out if
    /// that was on a real value.
    #[inline]
    pub fn zip<A, B, R>(&self, function: impl Fn(A, B) -> (R, bool) + Copy) -> Option<ArrayRef>
    where
        A: ArrowNativeType,
        B: ArrowNativeType,
        R: ArrowNativeType,
    {
        let (left, right) =
            (native_values::<A>(&self.arrays[0]), native_values::<B>(&self.arrays[self.arrays.len() - 1]));
        let values = zip_slices(&left, &right, self.rows, function)?;
        Some(native_array(values, self.nulls(), &arrow_type(self.returns)))
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq+bmi2", "x86_64+avx2+bmi2"))]
fn zip_slices<A: Copy, B: Copy, R: Copy + Default, F: Fn(A, B) -> (R, bool) + Copy>(
    left: &[A],
    right: &[B],
    rows: usize,
    function: F,
) -> Option<Vec<R>> {
    let (mut results, mut failed) = (vec![R::default(); rows], false);
    // Loops, since a closure in here could not be inlined into an iterator that lacks these features.
    macro_rules! apply {
        ($rows:expr, $operands:pat => $left:expr, $right:expr) => {
            for (result, $operands) in results.iter_mut().zip($rows) {
                let failure;
                (*result, failure) = function($left, $right);
                failed |= failure;
            }
        };
    }
    match (left, right) {
        (&[left], &[right]) => apply!(0..rows, _ => left, right),
        (&[left], _) => apply!(right, &right => left, right),
        (_, &[right]) => apply!(left, &left => left, right),
        _ => apply!(left.iter().zip(right), (&left, &right) => left, right),
    }
    (!failed).then_some(results)
}

/// Saves compiling a pattern that is the same as the previous row's.
pub struct LastUsed<K, T>(Option<(K, T)>);

impl<K, T> Default for LastUsed<K, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: PartialEq, T> LastUsed<K, T> {
    pub fn get(&mut self, key: K, compile: impl FnOnce() -> Result<T>) -> Result<&T> {
        let entry = match self.0.take() {
            Some(entry) if entry.0 == key => entry,
            _ => (key, compile()?),
        };
        Ok(&self.0.insert(entry).1)
    }
}

/// A Rust type in which a function can take an argument.
pub trait Argument<'a>: Sized {
    type Reader;

    fn reader(array: &'a ArrayRef) -> Self::Reader;
    fn read(reader: &Self::Reader, row: usize) -> Self;
}

/// A Rust type in which a function can give its result.
pub trait Output {
    fn push(self, column: &mut ColumnBuilder) -> Result<()>;
}

macro_rules! argument {
    ($rust:ty, $reader:ty, |$array:ident| $open:expr, |$values:ident, $row:ident| $read:expr) => {
        impl<'a> Argument<'a> for $rust {
            type Reader = $reader;

            fn reader($array: &'a ArrayRef) -> $reader {
                $open
            }

            #[inline]
            fn read($values: &$reader, $row: usize) -> Self {
                $read
            }
        }
    };
}

macro_rules! output {
    ($rust:ty, |$value:ident, $column:ident| $push:expr) => {
        impl Output for $rust {
            #[inline]
            fn push(self, $column: &mut ColumnBuilder) -> Result<()> {
                let $value = self;
                $push;
                Ok(())
            }
        }
    };
}

macro_rules! natives {
    ($($native:ty),*) => {$(
        argument!($native, ScalarBuffer<$native>, |array| native_values(array), |values, row| values[row]);
        output!($native, |value, column| column.push_native(value));
    )*};
}
natives!(i16, i32, i64, f32, f64);

argument!(bool, &'a BooleanArray, |array| array.as_boolean(), |values, row| values.value(row));
argument!(&'a str, &'a StringViewArray, |array| array.as_string_view(), |values, row| values.value(row));
argument!(&'a [u8], &'a BinaryViewArray, |array| array.as_binary_view(), |values, row| values.value(row));
argument!(Interval, ScalarBuffer<IntervalMonthDayNano>, |array| native_values(array), |values, row| values[row].into());
argument!(Decimal, (Digits, u8), |array| digits(array), |values, row| Decimal {
    digits: match &values.0 {
        Digits::I16(digits) => digits[row].into(),
        Digits::I32(digits) => digits[row].into(),
        Digits::I64(digits) => digits[row].into(),
        Digits::I128(digits) => digits[row],
    },
    scale: values.1,
});

output!(bool, |value, column| column.push_native(u8::from(value)));
output!(&str, |value, column| column.push_string(value)?);
output!(String, |value, column| column.push_string(&value)?);
output!(std::borrow::Cow<'_, str>, |value, column| column.push_string(&value)?);
output!(Vec<u8>, |value, column| column.push_bytes(&value)?);
output!(i128, |digits, column| column.push_native(digits));
output!(Decimal, |value, column| column.push_decimal(value)?);
output!(Interval, |value, column| column.push_native(value.to_stored()?));

impl<T: Output> Output for Option<T> {
    #[inline]
    fn push(self, column: &mut ColumnBuilder) -> Result<()> {
        match self {
            Some(value) => value.push(column)?,
            None => column.push_null(),
        }
        Ok(())
    }
}

/// Any exact number can be read as a [`Decimal`].
pub enum Digits {
    I16(ScalarBuffer<i16>),
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    I128(ScalarBuffer<i128>),
}

fn digits(array: &ArrayRef) -> (Digits, u8) {
    match array.data_type() {
        DataType::Int16 => (Digits::I16(native_values(array)), 0),
        DataType::Int32 => (Digits::I32(native_values(array)), 0),
        DataType::Decimal64(_, scale) => (Digits::I64(native_values(array)), *scale as u8),
        DataType::Decimal128(_, scale) => (Digits::I128(native_values(array)), *scale as u8),
        _ => (Digits::I64(native_values(array)), 0),
    }
}

/// A tuple of [`Argument`]s.
pub trait Arguments<'a> {
    type Readers;

    fn readers(call: &Call<'a>) -> Self::Readers;
    fn read(readers: &Self::Readers, row: usize) -> Self;
}

macro_rules! arguments {
    ($($name:ident $index:tt),*) => {
        impl<'a, $($name: Argument<'a>),*> Arguments<'a> for ($($name,)*) {
            /// Each with a mask for the row number, which is zero for a constant.
            type Readers = ($(($name::Reader, usize),)*);

            fn readers(call: &Call<'a>) -> Self::Readers {
                ($(($name::reader(&call.arrays[$index]), call.row_of($index, usize::MAX)),)*)
            }

            #[inline]
            fn read(readers: &Self::Readers, row: usize) -> Self {
                ($($name::read(&readers.$index.0, row & readers.$index.1),)*)
            }
        }
    };
}
arguments!(A 0);
arguments!(A 0, B 1);
arguments!(A 0, B 1, C 2);
arguments!(A 0, B 1, C 2, D 3);
arguments!(A 0, B 1, C 2, D 3, E 4);
arguments!(A 0, B 1, C 2, D 3, E 4, F 5);
arguments!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);

/// `rowwise!(|text: &str, count: i32| text.repeat(count as usize))` is a kernel. The body may use `?`.
/// With a leading name, it also gets the [`Call`].
macro_rules! rowwise {
    (|$($argument:ident: $rust:ty),+| $body:expr) => {
        rowwise!(_call, |$($argument: $rust),+| $body)
    };
    ($call:ident, |$($argument:ident: $rust:ty),+| $body:expr) => {
        |$call: &$crate::functions::kernel::Call<'_>| {
            $call.map::<($($rust,)+), _>(|($($argument,)+)| {
                let result = $body;
                Ok(result)
            })
        }
    };
}
pub(crate) use rowwise;
