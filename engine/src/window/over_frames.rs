//! A function's value over each of some frames, whose starts and ends only move forwards.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, i256};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Numeric, Result};
use staddle_storage::types::{Integer, canonical, native_array, native_values};
use staddle_storage::with_integers;

use crate::error::ForClient;
use crate::functions::float_overflow;
use crate::values::decimal::{power_of_ten, sum_overflow};

/// `Sum`, `Min` and `Max` are of integers, numerics, dates or times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OverFrame {
    Count,
    Sum,
    FloatSum,
    Min,
    Max,
    /// Counted from 1.
    Nth(usize),
    Last,
}

pub(super) fn widened(integers: &ArrayRef) -> Vec<i128> {
    with_integers!(integers, |values| values.iter().map(|value| value.widen()).collect(), Vec::new())
}

pub(super) fn add_floats(sum: f64, value: f64) -> Result<f64> {
    let total = sum + value;
    if total.is_infinite() && sum.is_finite() && value.is_finite() {
        Err(float_overflow())
    } else {
        Ok(canonical(total))
    }
}

impl OverFrame {
    pub(super) fn apply(self, values: &ArrayRef, frames: &[Range<usize>], returns: &DataType) -> Result<ArrayRef> {
        let nulls = values.logical_nulls();
        let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let counts = || {
            let before = totals_before((0..values.len()).map(|row| i64::from(is_valid(row))));
            frames.iter().map(move |frame| before[frame.end] - before[frame.start])
        };
        let has_values = || Some(NullBuffer::from_iter(counts().map(|count| count > 0)));
        let rows: Vec<Option<usize>> = match self {
            Self::Count => return Ok(Arc::new(Int64Array::from_iter_values(counts()))),
            Self::Sum => return Ok(native_array(sums(&widened(values), is_valid, frames)?, has_values(), returns)),
            Self::FloatSum => {
                return Ok(native_array(float_sums(&native_values(values), is_valid, frames)?, has_values(), returns));
            }
            Self::Min => least(&widened(values), is_valid, frames),
            Self::Max => least(&Vec::from_iter(widened(values).into_iter().map(|value| !value)), is_valid, frames),
            Self::Nth(nth) => frames.iter().map(|frame| frame.clone().nth(nth - 1)).collect(),
            Self::Last => frames.iter().map(|frame| frame.clone().next_back()).collect(),
        };
        take(values, &UInt64Array::from_iter(rows.into_iter().map(|row| Some(row? as u64))), None).for_client()
    }
}

/// For each value, and for the end.
fn totals_before<T: Copy + Default + std::ops::Add<Output = T>>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut total = T::default();
    let totals = values.map(|value| {
        total = total + value;
        total
    });
    [T::default()].into_iter().chain(totals).collect()
}

fn sums(values: &[i128], is_valid: impl Fn(usize) -> bool, frames: &[Range<usize>]) -> Result<Vec<i128>> {
    let counted = values.iter().zip(0..).map(|(value, row)| i256::from_i128(if is_valid(row) { *value } else { 0 }));
    let (before, limit) = (totals_before(counted), power_of_ten(Numeric::MAX_PRECISION) as u128);
    let sum = |frame: &Range<usize>| before[frame.end].wrapping_sub(before[frame.start]).to_i128();
    frames.iter().map(|frame| sum(frame).filter(|sum| sum.unsigned_abs() < limit).ok_or_else(sum_overflow)).collect()
}

/// Taking a float out again would lose digits. So a short frame is summed afresh, in PostgreSQL's order. A long one is
/// cut in two: the sums from each row up to `middle` are kept, and later rows go into a running total.
fn float_sums(values: &[f64], is_valid: impl Fn(usize) -> bool, frames: &[Range<usize>]) -> Result<Vec<f64>> {
    const MAX_SHORT_ROWS: usize = 128;
    let value = |row: usize| if is_valid(row) { values[row] } else { -0.0 };
    let (mut up_to_middle, mut middle, mut end, mut total) = (Vec::new(), 0, 0, -0.0);
    let sum = |frame: &Range<usize>| {
        if frame.len() <= MAX_SHORT_ROWS && frame.start != middle {
            (middle, end, total) = (frame.start, frame.start, -0.0);
        } else if frame.start > middle {
            (middle, end, total) = (frame.end, frame.end, -0.0);
            up_to_middle.clear();
            for row in frame.clone().rev() {
                up_to_middle.push(add_floats(up_to_middle.last().copied().unwrap_or(-0.0), value(row))?);
            }
        }
        let rest = || (end..frame.end).map(value);
        total = match rest().fold(total, |sum, value| sum + value) {
            total if total.is_finite() => total,
            _ => rest().try_fold(total, add_floats)?,
        };
        end = frame.end;
        if frame.start < middle { add_floats(up_to_middle[middle - 1 - frame.start], total) } else { Ok(total) }
    };
    frames.iter().map(sum).collect()
}

/// The row with the least value in each frame.
fn least(values: &[i128], is_valid: impl Fn(usize) -> bool, frames: &[Range<usize>]) -> Vec<Option<usize>> {
    // The rows seen that no later one undercuts.
    let (mut candidates, mut seen) = (VecDeque::<usize>::new(), 0);
    let find = |frame: &Range<usize>| {
        for row in (seen.max(frame.start)..frame.end).filter(|row| is_valid(*row)) {
            while candidates.pop_back_if(|last| values[*last] >= values[row]).is_some() {}
            candidates.push_back(row);
        }
        seen = frame.end;
        while candidates.pop_front_if(|first| *first < frame.start).is_some() {}
        candidates.front().copied()
    };
    frames.iter().map(find).collect()
}
