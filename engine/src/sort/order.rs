//! Finding the order of rows by sorting integers.
//!
//! Each key becomes an unsigned integer of as few bits as keep its order: a number's distance from the least,
//! or a string's rank among the distinct ones. Keys are packed side by side, above the row's own number. When 128
//! bits are full, the keys so far are sorted and replaced by their rank.

use arrow::array::{Array, ArrayRef, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, sort_to_indices};
use staddle_catalog::Result;
use staddle_storage::stats::integer_extremes;
use staddle_storage::types::Integer;
use staddle_storage::{BATCH_ROWS, with_integers};

use super::SortKey;
use crate::error::ForClient;
use crate::group::Keys;

fn bits_for(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

/// Also gives the greatest. A NULL gets any.
fn ascending_codes(array: &ArrayRef) -> Result<(Vec<u64>, u64)> {
    if let Some((min, max)) = integer_extremes(array)
        && let Some(span) =
            max.checked_sub(min).and_then(|span| u64::try_from(span).ok()).filter(|&span| span < u64::MAX)
    {
        let code = |value: i128| (value.wrapping_sub(min) as u64).min(span);
        return Ok((
            with_integers!(array, |values| values.iter().map(|value| code(value.widen())).collect(), Vec::new()),
            span,
        ));
    }
    let (mut keys, mut numbers) = (Keys::new([array.data_type()].into_iter())?, Vec::with_capacity(array.len()));
    for start in (0..array.len()).step_by(BATCH_ROWS) {
        let part = array.slice(start, BATCH_ROWS.min(array.len() - start));
        numbers.extend(keys.number(std::slice::from_ref(&part), part.len())?);
    }
    let distinct = keys.finish()?.remove(0);
    let mut ranks = vec![0; distinct.len()];
    let in_order = if distinct.data_type().is_nested() {
        // Arrow's sort does not take lists of strings.
        let compare = make_comparator(&distinct, &distinct, SortOptions::default().nulls_last()).for_client()?;
        let mut numbers = Vec::from_iter(0..distinct.len() as u32);
        numbers.sort_unstable_by(|left, right| compare(*left as usize, *right as usize));
        numbers.into()
    } else {
        sort_to_indices(&distinct, None, None).for_client()?
    };
    in_order.values().iter().zip(0..).for_each(|(&number, rank)| ranks[number as usize] = rank);
    Ok((numbers.into_iter().map(|number| ranks[number]).collect(), distinct.len() as u64))
}

/// Also gives how many bits they take.
fn codes(array: &ArrayRef, key: SortKey) -> Result<(Vec<u64>, u32)> {
    let (mut codes, mut greatest) = ascending_codes(array)?;
    if key.descending {
        codes.iter_mut().for_each(|code| *code = greatest - *code);
    }
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        greatest += 1;
        codes.iter_mut().for_each(|code| *code += u64::from(key.nulls_first));
        (!nulls.inner()).set_indices().for_each(|row| codes[row] = if key.nulls_first { 0 } else { greatest });
    }
    Ok((codes, bits_for(greatest)))
}

/// The rows' numbers, in order. Ties keep the order they came in.
pub(super) fn order(rows: &RecordBatch, keys: &[SortKey]) -> Result<Vec<u32>> {
    let count = rows.num_rows();
    let row_bits = bits_for(count as u64);
    let (mut packed, mut bits) = (vec![0u128; count], 0);
    for key in keys.iter().filter(|_| count > 1) {
        let (codes, width) = codes(rows.column(key.column), *key)?;
        if bits + width + row_bits > u128::BITS {
            let (mut ranked, mut rank, mut previous) = (vec![0; count], 0, 0);
            for row in sorted(&packed, bits, row_bits).into_iter().map(|row| row as usize) {
                rank += u64::from(packed[row] != std::mem::replace(&mut previous, packed[row]));
                ranked[row] = rank.into();
            }
            (packed, bits) = (ranked, bits_for(rank));
        }
        packed.iter_mut().zip(codes).for_each(|(packed, code)| *packed = *packed << width | u128::from(code));
        bits += width;
    }
    Ok(sorted(&packed, bits, row_bits))
}

fn sorted(packed: &[u128], bits: u32, row_bits: u32) -> Vec<u32> {
    fn sort<T: Ord + Copy + Into<u128>>(mut numbered: Vec<T>, row_bits: u32) -> Vec<u32> {
        numbered.sort_unstable();
        numbered.into_iter().map(|numbered| (numbered.into() & ((1 << row_bits) - 1)) as u32).collect()
    }
    let numbered = packed.iter().zip(0..).map(|(key, row)| key << row_bits | row);
    match bits + row_bits {
        ..=64 => sort(numbered.map(|numbered| numbered as u64).collect(), row_bits),
        _ => sort(numbered.collect(), row_bits),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringViewArray, UInt32Array};
    use arrow::compute::{SortColumn, SortOptions, lexsort, take};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn the_order_is_arrows(
            rows in prop::collection::vec(prop::array::uniform6(prop::option::weighted(0.8, -2..=2i64)), 0..300),
            kinds in prop::array::uniform6((0..3, any::<bool>(), any::<bool>())),
        ) {
            let (mut columns, mut keys) = (Vec::new(), Vec::new());
            for (column, (kind, descending, nulls_first)) in kinds.into_iter().enumerate() {
                let values = rows.iter().map(|row| row[column]);
                let values: ArrayRef = match kind {
                    0 => Arc::new(StringViewArray::from_iter(values.map(|value| value.map(|value| value.to_string())))),
                    1 => Arc::new(Int64Array::from_iter(values.map(|value| value.map(|value| value.saturating_mul(1 << 62))))),
                    _ => Arc::new(Int64Array::from_iter(values.map(|value| value.map(|value| value << 50)))),
                };
                columns.push(SortColumn { values, options: Some(SortOptions { descending, nulls_first }) });
                keys.push(SortKey { column, descending, nulls_first });
            }
            let batch = RecordBatch::try_from_iter(columns.iter().map(|column| ("", Arc::clone(&column.values)))).unwrap();
            let order = UInt32Array::from(order(&batch, &keys).unwrap());
            for (column, expected) in batch.columns().iter().zip(lexsort(&columns, None).unwrap()) {
                prop_assert_eq!(take(column, &order, None).unwrap().to_data(), expected.to_data());
            }
        }
    }
}
