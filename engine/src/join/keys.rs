//! Reducing a row's join key to one 64-bit code.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use staddle_catalog::Result;
use staddle_storage::hash::hash_rows;
use staddle_storage::stats::integer_extremes;
use staddle_storage::types::{Integer, native_values};
use staddle_storage::with_integers;

/// The code of a row that can match nothing.
pub(super) const NO_CODE: u64 = u64::MAX;

/// `None` unless the column holds integers of at most 64 bits.
fn integer_bounds(array: &ArrayRef) -> Option<(i64, i64)> {
    let is_narrow = with_integers!(array, |_values| array.data_type().primitive_width()? <= size_of::<i64>(), false);
    is_narrow.then(|| integer_extremes(array).map_or((0, 0), |(min, max)| (min as i64, max as i64)))
}

/// A key column of integers, dates, times or narrow decimals.
pub(super) struct IntegerKey {
    values: ScalarBuffer<i64>,
    nulls: Option<NullBuffer>,
    bounds: (i64, i64),
}

impl IntegerKey {
    pub fn new(array: &ArrayRef) -> Option<Self> {
        let bounds = integer_bounds(array)?;
        let values = match array.data_type().primitive_width()? {
            8 => native_values(array),
            _ => with_integers!(array, |values| values.iter().map(|value| value.low_bits()).collect(), return None),
        };
        Some(Self { values, nulls: array.nulls().cloned(), bounds })
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn bounds(&self) -> (i64, i64) {
        self.bounds
    }

    pub fn present(&self) -> impl Iterator<Item = i64> {
        let is_present = |row: &usize| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
        (0..self.values.len()).filter(is_present).map(|row| self.values[row])
    }
}

pub(super) enum Coder {
    /// Each column's offset from its least build value is a digit of the code, so equal codes mean
    /// equal keys. Holds each column's least value and count of values.
    Packed(Vec<(i64, u64)>),
    /// Equal codes must still be compared. Holds whether NULL matches NULL in each column.
    Hashed(Vec<bool>),
}

impl Coder {
    pub fn new(build_keys: &[ArrayRef], nulls_match: Vec<bool>) -> Self {
        let mut codes: u64 = 1;
        let digit = |(key, nulls_match): (&ArrayRef, &bool)| {
            let (min, max) = integer_bounds(key).filter(|_| !nulls_match || key.null_count() == 0)?;
            let count = (max.wrapping_sub(min) as u64).checked_add(1)?;
            codes = codes.checked_mul(count).filter(|&codes| codes < NO_CODE)?;
            Some((min, count))
        };
        let digits: Option<Vec<_>> = build_keys.iter().zip(&nulls_match).map(digit).collect();
        digits.map_or(Self::Hashed(nulls_match), Self::Packed)
    }

    /// The greatest code, if codes are exact.
    pub fn span(&self) -> Option<u64> {
        match self {
            Self::Packed(digits) => Some(digits.iter().map(|(_, count)| count).product::<u64>() - 1),
            Self::Hashed(_) => None,
        }
    }

    pub fn codes(&self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
        let mut codes = match self {
            Self::Hashed(_) => hash_rows(keys, rows)?.into_iter().map(|hash| hash >> 1).collect(),
            Self::Packed(digits) => {
                let mut codes = vec![0; rows];
                for (key, &(min, count)) in keys.iter().zip(digits) {
                    with_integers!(
                        key,
                        |values| append_digit(&mut codes, values, min, count),
                        unreachable!("key types match")
                    );
                }
                codes
            }
        };
        for (column, key) in keys.iter().enumerate() {
            let nulls_match = matches!(self, Self::Hashed(nulls_match) if nulls_match[column]);
            if let Some(nulls) = key.nulls().filter(|_| !nulls_match) {
                (!nulls.inner()).set_indices().for_each(|row| codes[row] = NO_CODE);
            }
        }
        Ok(codes)
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512dq", "x86_64+avx2"))]
fn append_digit<T: Integer>(codes: &mut [u64], values: &[T], min: i64, count: u64) {
    for (code, value) in codes.iter_mut().zip(values) {
        let digit = value.low_bits().wrapping_sub(min) as u64;
        *code =
            if (digit < count) & (*code != NO_CODE) { code.wrapping_mul(count).wrapping_add(digit) } else { NO_CODE };
    }
}
