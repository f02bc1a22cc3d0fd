//! Reads Parquet files from a stage.

use std::future::ready;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::datatypes::{DataType, Date32Type, Time64MicrosecondType, TimestampMicrosecondType};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result, bail};
use staddle_storage::stage::{Location, StageReader, StagedFile};

use crate::operator::{Batches, Run};
use crate::values::datetime::{MICROS_PER_DAY, checked_date, checked_timestamp, is_infinite, out_of_range};

#[derive(Debug, Serialize, Deserialize)]
pub struct StageScan {
    pub location: Location,
    pub splits: Vec<StageSplit>,
}

/// Part of a file, small enough that threads and workers get even shares.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageSplit {
    pub file: StagedFile,
    pub row_groups: Range<usize>,
    /// For each output column, its position in this file.
    pub columns: Vec<usize>,
}

impl StageScan {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (reader, next) = (Arc::new(StageReader::open(&self.location)?), run.shared(AtomicUsize::default));
        let splits = std::iter::from_fn(move || self.splits.get(next.fetch_add(1, Ordering::Relaxed)).cloned());
        let batches = futures::stream::iter(splits).then(move |split| {
            let (reader, schema) = (Arc::clone(&reader), Arc::clone(&run.schema));
            async move {
                let batches = reader.read(&split.file, split.row_groups, split.columns, schema).await?;
                let in_file = move |error: Error| error.context(format!("reading \"{}\"", split.file.url()));
                Ok::<_, Error>(batches.and_then(move |batch| {
                    ready(batch.columns().iter().try_for_each(check_values).map(|()| batch).map_err(&in_file))
                }))
            }
        });
        Ok(batches.try_flatten().boxed())
    }
}

fn has_zero_byte(strings: &StringViewArray) -> bool {
    const ONES: u128 = u128::MAX / 0xff;
    let may_have = |(row, &view): (usize, &u128)| match view as u32 {
        // The text is in the view. With every other byte set, a borrow shows a zero.
        length @ ..=MAX_INLINE_VIEW_LEN => {
            let text = view >> 32 | u128::MAX << (8 * length);
            text.wrapping_sub(ONES) & !text & ONES << 7 != 0
        }
        _ => memchr::memchr(0, strings.value(row).as_bytes()).is_some(),
    } && strings.is_valid(row);
    strings.views().iter().enumerate().any(may_have)
}

/// Parquet can hold values that SQL's types cannot.
pub fn check_values(array: &ArrayRef) -> Result<()> {
    match array.data_type() {
        DataType::Date32 => {
            let dates = array.as_primitive::<Date32Type>().iter().flatten();
            dates
                .filter(|days| days.unsigned_abs() < i32::MAX as u32)
                .try_for_each(|days| checked_date(days.into()).map(drop))
        }
        DataType::Timestamp(..) => {
            let instants = array.as_primitive::<TimestampMicrosecondType>().iter().flatten();
            instants
                .filter(|&micros| !is_infinite(micros))
                .try_for_each(|micros| checked_timestamp(micros.into()).map(drop))
        }
        DataType::Time64(_) => {
            let mut times = array.as_primitive::<Time64MicrosecondType>().iter().flatten();
            if times.all(|micros| (0..=MICROS_PER_DAY).contains(&micros)) { Ok(()) } else { Err(out_of_range("time")) }
        }
        DataType::Utf8View if has_zero_byte(array.as_string_view()) => {
            bail!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\": 0x00")
        }
        _ => Ok(()),
    }
}
