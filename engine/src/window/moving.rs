//! Counts and sums over a row and a fixed number before it, and running sums of floats.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use staddle_catalog::Result;
use staddle_storage::types::{Integer, canonical, compact, native_array, native_values};
use staddle_storage::with_integers;

use super::Running;
use crate::error::ForClient;
use crate::functions::float_overflow;

/// So many are carried from batch to batch.
pub const MAX_PRECEDING_ROWS: u64 = 16 * 1024;

/// Whether the sum of a frame of these is sure to fit.
pub fn can_move(argument: &DataType) -> bool {
    argument.primitive_width().is_some_and(|bytes| bytes <= 8)
}

pub(super) fn add_floats(sum: f64, value: f64) -> Result<f64> {
    let total = sum + value;
    if total.is_infinite() && sum.is_finite() && value.is_finite() {
        Err(float_overflow())
    } else {
        Ok(canonical(total))
    }
}

/// `recent` has the latest values of the open partition, before and after.
pub(super) fn moving(
    function: Running,
    preceding: usize,
    argument: &ArrayRef,
    partitions: &BooleanBuffer,
    recent: &mut Option<ArrayRef>,
    returns: &DataType,
) -> Result<ArrayRef> {
    let values = recent.take().map_or(Ok(Arc::clone(argument)), |recent| concat(&[&recent, argument])).for_client()?;
    let (carried, mut first) = (values.len() - argument.len(), 0);
    let frames = partitions.iter().zip(carried..).map(|(starts, row)| {
        first = if starts { row } else { first.max(row.saturating_sub(preceding)) };
        first..row + 1
    });
    let frames: Vec<_> = frames.collect();
    *recent = Some(compact(&values.slice(first, values.len() - first)));

    let nulls = values.logical_nulls();
    let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let counts = totals_before((0..values.len()).map(|row| i64::from(is_valid(row))));
    let counts = frames.iter().map(|frame| counts[frame.end] - counts[frame.start]);
    if function == Running::Count {
        return Ok(Arc::new(Int64Array::from_iter_values(counts)));
    }
    let has_values = nulls.as_ref().map(|_| NullBuffer::from_iter(counts.map(|count| count > 0)));
    if function == Running::FloatSum {
        // Taking a float out again would lose digits.
        let floats = native_values::<f64>(&values);
        let sum = |frame: std::ops::Range<usize>| frame.filter(|row| is_valid(*row)).map(|row| floats[row]);
        let checked = |frame: std::ops::Range<usize>| match sum(frame.clone()).sum::<f64>() {
            total if total.is_finite() => Ok(total),
            _ => sum(frame).try_fold(0.0, add_floats),
        };
        return Ok(native_array(frames.into_iter().map(checked).collect::<Result<Vec<_>>>()?, has_values, returns));
    }
    let sums: Vec<i128> = with_integers!(
        &values,
        |integers| totals_before(integers.iter().zip(0..).map(|(it, row)| it.widen() * i128::from(is_valid(row)))),
        Vec::new()
    );
    Ok(native_array(
        Vec::from_iter(frames.iter().map(|frame| sums[frame.end] - sums[frame.start])),
        has_values,
        returns,
    ))
}

/// For each value, and for the end.
fn totals_before<T: Copy + Default + std::ops::AddAssign>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut total = T::default();
    let totals = values.map(|value| {
        total += value;
        total
    });
    [T::default()].into_iter().chain(totals).collect()
}
