//! `unnest`, run for each input row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::BATCH_ROWS;

use crate::error::ForClient;
use crate::operator::{Batches, Run};
use crate::values::array::Lists;

/// A carried array is copied for every output row, so a batch also ends once it has copied this many elements.
const MAX_CARRIED_ELEMENTS: usize = 1 << 22;

/// The input ends with this many arrays. The output has an element of each in their place, and then its
/// ordinal. Arrays shorter than the row's longest are padded with NULL.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unnest {
    pub arrays: usize,
}

/// How far through an input batch the output has come.
#[derive(Default)]
struct Cursor {
    row: usize,
    element: usize,
}

impl Unnest {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let expanded = run.input(0, run.partition)?.map_ok(move |batch| {
            let (unnest, run, mut cursor) = (Arc::clone(&self), run.clone(), Cursor::default());
            futures::stream::iter(std::iter::from_fn(move || {
                (cursor.row < batch.num_rows()).then(|| unnest.next_batch(&batch, &mut cursor, &run))
            }))
        });
        Ok(expanded.try_flatten().boxed())
    }

    fn next_batch(&self, input: &RecordBatch, cursor: &mut Cursor, run: &Run) -> Result<RecordBatch> {
        let _busy = run.busy.timer();
        let (carried, arrays) = input.columns().split_at(input.num_columns() - self.arrays);
        let arrays: Vec<Lists> = arrays.iter().map(Lists::new).collect();
        let carried_arrays: Vec<_> = carried.iter().filter_map(|column| column.as_list_opt::<i32>()).collect();
        let (mut parents, mut ordinals, mut copied) = (Vec::<u32>::new(), Vec::<i64>::new(), 0);
        while cursor.row < input.num_rows() && parents.len() < BATCH_ROWS && copied < MAX_CARRIED_ELEMENTS {
            let Cursor { row, element } = *cursor;
            let longest = arrays.iter().filter_map(|lists| lists.range(row)).map(|range| range.len()).max();
            let width: usize = carried_arrays.iter().map(|list| list.value_length(row) as usize).sum();
            let room = (BATCH_ROWS - parents.len()).min(MAX_CARRIED_ELEMENTS.div_ceil(width.max(1)));
            let remaining = longest.unwrap_or(0) - element;
            let count = remaining.min(room);
            parents.extend(std::iter::repeat_n(row as u32, count));
            ordinals.extend((element..element + count).map(|index| index as i64 + 1));
            copied += count * width;
            (cursor.row, cursor.element) = if count == remaining { (row + 1, 0) } else { (row, element + count) };
        }
        let parents = UInt32Array::from(parents);
        let mut columns: Vec<ArrayRef> =
            carried.iter().map(|column| take(column, &parents, None).for_client()).collect::<Result<_>>()?;
        for lists in &arrays {
            let position = |(&row, &ordinal): (&u32, &i64)| -> Option<u32> {
                Some(lists.range(row as usize)?.nth(ordinal as usize - 1)? as u32)
            };
            let positions = || parents.values().iter().zip(&ordinals).map(position);
            columns.push(match (positions().next(), positions().next_back()) {
                // A lone array needs no padding, so its elements mostly lie side by side already.
                (Some(Some(first)), Some(Some(last)))
                    if self.arrays == 1 && (last - first) as usize + 1 == parents.len() =>
                {
                    lists.elements.slice(first as usize, parents.len())
                }
                _ => take(&lists.elements, &positions().collect::<UInt32Array>(), None).for_client()?,
            });
        }
        columns.push(Arc::new(Int64Array::from(ordinals)));
        run.batch(columns, parents.len())
    }
}
