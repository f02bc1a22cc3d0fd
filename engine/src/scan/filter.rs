//! Filters that run inside a table scan, on hot columns.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use staddle_catalog::{ColumnId, Result};
use staddle_storage::hash::{HashRange, Ownership, hash_rows};
use staddle_storage::hot::{HotColumn, Rows, Selection};

use crate::Expression;

/// From this share of selected rows, running a filter on all beats picking them out.
const DENSE: f64 = 0.25;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanFilter {
    /// The scan's columns that make up the condition's input.
    pub columns: Vec<usize>,
    pub condition: Expression,
    /// Set if the condition says exactly that its one integer column is in one of these few ranges.
    pub ranges: Option<Vec<RangeInclusive<i128>>>,
    /// It is cheap and cannot fail, so running it on unselected rows does no harm.
    pub is_simple: bool,
}

impl ScanFilter {
    /// Takes the cheapest way that applies: comparing codes, judging each distinct value once, or
    /// decoding the selected rows. `hot` has just its own columns.
    pub(super) fn apply(
        &self,
        hot: &[Arc<HotColumn>],
        types: &[(ColumnId, DataType)],
        selection: &mut Selection,
    ) -> Result<()> {
        if let &[column] = self.columns.as_slice() {
            if self.ranges.as_ref().is_some_and(|ranges| hot[0].retain_between(ranges, selection)) {
                return Ok(());
            }
            // An entry that fails may be in no selected row, so an error here proves nothing.
            if let Some(Ok((verdicts, keep_nulls))) =
                self.judge_entries(&hot[0], &types[column].1, selection.count() / 4)
            {
                hot[0].retain_entries(&verdicts, keep_nulls, selection);
                return Ok(());
            }
        }
        let mut cursor = 0;
        while let Some(rows) = selection.next_rows(&mut cursor, if self.is_simple { DENSE } else { 1.0 }) {
            let arrays = self.columns.iter().zip(hot).map(|(&column, hot)| hot.read(&rows, &types[column].1)).collect();
            selection.retain(&rows, &self.condition.test_columns(arrays, rows.count())?);
        }
        Ok(())
    }

    fn judge_entries(
        &self,
        column: &HotColumn,
        data_type: &DataType,
        limit: usize,
    ) -> Option<Result<(BooleanBuffer, bool)>> {
        let passing = |values: ArrayRef| {
            let verdicts = self.condition.test_columns(vec![Arc::clone(&values)], values.len())?;
            Ok(verdicts.nulls().map_or_else(|| verdicts.values().clone(), |nulls| verdicts.values() & nulls.inner()))
        };
        Some(
            passing(column.entries(data_type, limit)?).and_then(|verdicts| {
                Ok((verdicts, column.has_nulls() && passing(new_null_array(data_type, 1))?.value(0)))
            }),
        )
    }
}

/// The rows of a distributed table that are one worker's to give.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    /// The scan's columns that make up the distribution key.
    pub key: Vec<usize>,
    pub ownership: Ownership,
    pub worker: usize,
}

impl Share {
    pub(super) fn apply(
        &self,
        range: HashRange,
        hot: &[Arc<HotColumn>],
        types: &[(ColumnId, DataType)],
        selection: &mut Selection,
    ) -> Result<()> {
        if self.ownership.readers(range) == [self.worker] {
            return Ok(());
        }
        let read = |rows: &Rows| {
            self.key.iter().zip(hot).map(|(&column, hot)| hot.read(rows, &types[column].1)).collect::<Vec<_>>()
        };
        let mut cursor = 0;
        while let Some(rows) = selection.next_batch(&mut cursor) {
            let hashes = hash_rows(&read(&rows), rows.count())?;
            let owned =
                BooleanBuffer::collect_bool(hashes.len(), |row| self.ownership.owner(hashes[row]) == self.worker);
            selection.retain(&rows, &BooleanArray::new(owned, None));
        }
        Ok(())
    }
}
