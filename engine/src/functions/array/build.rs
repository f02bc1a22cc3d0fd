//! Making arrays, and taking them apart, without looking at their elements' values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::ArrowNativeType;
use staddle_catalog::{Result, bail};
use staddle_storage::types::{arrow_type, list_array, native_array, native_values, used_bytes};

use super::{Length, element_of, optional};
use crate::error::ForClient;
use crate::functions::kernel::Call;
use crate::values::array::{Lengths, Lists, check_element_count, too_many_dimensions};

/// Copies of a long string share its bytes, but only until they are written out.
const MAX_ELEMENT_BYTES: usize = 1 << 30;

/// Runs `of_row` on each row, and lays the values end to end. `None` is a NULL array.
fn collect<T, I: Iterator<Item = T>>(
    call: &Call<'_>,
    of_row: impl Fn(usize) -> Result<Option<I>>,
) -> Result<(Lengths, Vec<T>)> {
    let (mut lengths, mut all) = (Lengths::new(), Vec::<T>::new());
    for row in 0..call.rows {
        let Some(values) = of_row(row)? else {
            lengths.push_null();
            continue;
        };
        let before = all.len();
        check_element_count(before.saturating_add(values.size_hint().0))?;
        all.extend(values);
        lengths.push(all.len() - before)?;
    }
    Ok((lengths, all))
}

/// Arrays of the numbers that `of_row` gives.
pub(super) fn generate<T: ArrowNativeType, I: Iterator<Item = T>>(
    call: &Call<'_>,
    of_row: impl Fn(usize) -> Result<Option<I>>,
) -> Result<ArrayRef> {
    let (mut lengths, values) = collect(call, of_row)?;
    Ok(lengths.finish(native_array::<T>(values, None, &arrow_type(element_of(call.returns)))))
}

/// Arrays of the elements at the positions that `of_row` gives, counted through `sources` laid end to end.
pub(super) fn pick<I: Iterator<Item = usize>>(
    call: &Call<'_>,
    sources: &[&ArrayRef],
    of_row: impl Fn(usize) -> Result<Option<I>>,
) -> Result<ArrayRef> {
    if sources.iter().any(|source| source.data_type().is_nested()) {
        return Err(too_many_dimensions());
    }
    let (mut lengths, positions) = collect(call, |row| Ok(of_row(row)?.map(|picked| picked.map(|at| at as u32))))?;
    let sources: Vec<&dyn Array> = sources.iter().map(|&source| source.as_ref()).collect();
    let elements = take(&concat(&sources).for_client()?, &UInt32Array::from(positions), None).for_client()?;
    if used_bytes(&elements) > MAX_ELEMENT_BYTES {
        bail!(ProgramLimitExceeded, "the arrays of one batch of rows exceed {MAX_ELEMENT_BYTES} bytes");
    }
    Ok(lengths.finish(elements))
}

pub(super) fn construct(call: &Call<'_>) -> Result<ArrayRef> {
    // `ARRAY[]` has no argument to take the elements' type from.
    let nothing = new_empty_array(&arrow_type(element_of(call.returns)));
    let (mut sources, mut starts, mut total) = (vec![&nothing], Vec::new(), 0usize);
    for array in call.arrays {
        sources.push(array);
        starts.push(total);
        total += array.len();
    }
    pick(call, &sources, |row| {
        Ok(Some(starts.iter().enumerate().map(move |(index, &start)| start + call.row_of(index, row))))
    })
}

pub(super) fn subscript(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, index) = (Lists::new(&call.arrays[0]), optional::<i32>(call, 1));
    let position = |row: usize| -> Option<u32> {
        let skipped = usize::try_from(index(row)?).ok()?.checked_sub(1)?;
        Some(lists.range(row)?.nth(skipped)? as u32)
    };
    take(&lists.elements, &(0..call.rows).map(position).collect::<UInt32Array>(), None).for_client()
}

pub(super) fn slice(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, lower, upper) = (Lists::new(&call.arrays[0]), optional::<i32>(call, 1), optional::<i32>(call, 2));
    let of_row = |row: usize| {
        let (range, lower, upper) = (lists.range(row)?, lower(row)?, upper(row)?);
        Some(range.start + (lower.max(1) - 1) as usize..range.end.min(range.start + upper.max(0) as usize))
    };
    pick(call, &[&lists.elements], |row| Ok(of_row(row)))
}

/// An argument that is not an array counts as an array of one element. A NULL array counts as empty,
/// unless both are NULL.
pub(super) fn concatenate(call: &Call<'_>) -> Result<ArrayRef> {
    let operand = |index: usize| {
        let array = &call.arrays[index];
        if call.types[index].element().is_some() {
            return Lists::new(array);
        }
        Lists::new(&list_array(OffsetBuffer::from_repeated_length(1, array.len()), Arc::clone(array), None))
    };
    let (left, right) = (operand(0), operand(1));
    let shift = left.elements.len();
    pick(call, &[&left.elements, &right.elements], |row| {
        let (first, second) = (left.range(row), right.range(row).map(|range| range.start + shift..range.end + shift));
        let is_present = first.is_some() || second.is_some();
        Ok(is_present.then_some(first.unwrap_or_default().chain(second.unwrap_or_default())))
    })
}

pub(super) fn fill(call: &Call<'_>) -> Result<ArrayRef> {
    let dimensions = Lists::new(&call.arrays[1]);
    let lengths = native_values::<i32>(&dimensions.elements);
    pick(call, &[&call.arrays[0]], |row| {
        let length = match dimensions.range(row) {
            Some(range) if range.is_empty() => 0,
            Some(range) if range.len() > 1 => return Err(too_many_dimensions()),
            Some(range) if dimensions.elements.is_valid(range.start) => lengths[range.start],
            _ => bail!(NullValueNotAllowed, "dimension values cannot be null"),
        };
        if length < 0 {
            bail!(ProgramLimitExceeded, "array size cannot be negative");
        }
        Ok(Some(std::iter::repeat_n(call.row_of(0, row), length as usize)))
    })
}

pub(super) fn trim(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, count) = (Lists::new(&call.arrays[0]), optional::<i32>(call, 1));
    pick(call, &[&lists.elements], |row| {
        let Some((range, count)) = lists.range(row).zip(count(row)) else { return Ok(None) };
        match usize::try_from(count) {
            Ok(count) if count <= range.len() => Ok(Some(range.start..range.end - count)),
            _ => bail!(ArraySubscriptError, "number of elements to trim must be between 0 and {}", range.len()),
        }
    })
}

pub(super) fn reverse(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = Lists::new(&call.arrays[0]);
    pick(call, &[&lists.elements], |row| Ok(lists.range(row).map(Iterator::rev)))
}

pub(super) fn subscripts(call: &Call<'_>) -> Result<ArrayRef> {
    let (length, axis) = (optional::<Length>(call, 0), optional::<i32>(call, 1));
    generate(call, |row| Ok(length(row).zip(axis(row)).map(|(length, axis)| 1..=length.along(axis).unwrap_or(0))))
}

pub(super) fn series(call: &Call<'_>) -> Result<ArrayRef> {
    let (start, stop, step) = (optional::<i64>(call, 0), optional::<i64>(call, 1), optional::<i64>(call, 2));
    generate(call, |row| {
        let (Some(start), Some(stop), Some(step)) = (start(row), stop(row), step(row)) else { return Ok(None) };
        if step == 0 {
            bail!(InvalidParameterValue, "step size cannot equal zero");
        }
        let distance = (i128::from(stop) - i128::from(start)) * i128::from(step.signum());
        let count = (distance.div_euclid(i128::from(step).abs()) + 1).clamp(0, i64::MAX.into()) as i64;
        // Every value lies between the ends, even where the product does not fit.
        Ok(Some((0..count).map(move |index| start.wrapping_add(step.wrapping_mul(index)))))
    })
}
