//! Running a function once for each distinct string, where a column repeats a few.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use staddle_catalog::Result;

use super::Kernel;
use super::kernel::Call;
use crate::error::ForClient;
use crate::group::Keys;

const MIN_ROWS: usize = 1024;
const SAMPLE_ROWS: usize = 128;
/// So many repeats in so small a sample mean that a batch has several rows for each value.
const MIN_REPEATS: usize = 16;

/// The one argument that is not a constant, if it is of strings that look to come from a dictionary.
fn repetitive_argument(call: &Call<'_>) -> Option<usize> {
    let mut columns = call.arrays.iter().enumerate().filter(|(_, array)| array.len() > 1);
    let (Some((position, array)), None) = (columns.next(), columns.next()) else { return None };
    let views = array.as_string_view_opt().filter(|_| call.rows >= MIN_ROWS)?.views();
    let sample: foldhash::HashSet<&u128> = views.iter().step_by(call.rows / SAMPLE_ROWS).take(SAMPLE_ROWS).collect();
    (sample.len() + MIN_REPEATS <= SAMPLE_ROWS).then_some(position)
}

/// The function must give equal results for equal arguments.
pub(super) fn once_for_each_value(kernel: Kernel, call: &Call<'_>) -> Result<ArrayRef> {
    let Some(position) = repetitive_argument(call) else { return kernel(call) };
    let mut arrays = call.arrays.to_vec();
    let mut keys = Keys::new([arrays[position].data_type()].into_iter())?;
    let numbers = keys.number(&[Arc::clone(&arrays[position])], call.rows)?;
    arrays[position] = keys.finish()?.remove(0);
    let results = kernel(&Call { rows: arrays[position].len(), arrays: &arrays, ..*call })?;
    take(&results, &UInt32Array::from_iter_values(numbers.into_iter().map(|number| number as u32)), None).for_client()
}
