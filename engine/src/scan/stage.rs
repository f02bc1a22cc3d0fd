//! Reads files from a stage.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::datatypes::{DataType, Date32Type, Time64MicrosecondType, TimestampMicrosecondType};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, bail};
use staddle_storage::stage::{Location, PartReport, StageReader};
use staddle_storage::stats::integer_extremes;

use crate::load::{Part, Purpose, Reading};
use crate::operator::{Batches, Run};
use crate::values::datetime::{MICROS_PER_DAY, checked_date, checked_timestamp, is_infinite, out_of_range};

/// By one thread, so that small files do not each wait for a request of their own.
const CONCURRENT_OPENS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct StageScan {
    pub location: Location,
    pub reading: Arc<Reading>,
    /// What a thread takes at a time: part of a large file, or several small ones.
    pub splits: Vec<Vec<Part>>,
}

impl StageScan {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (reader, next) = (Arc::new(StageReader::open(&self.location)?), run.shared(AtomicUsize::default));
        let (reading, runtime) = (Arc::clone(&self.reading), run.runtime()?);
        let open = move |part: Part| {
            let runtime = (reading.purpose != Purpose::Query).then(|| Arc::clone(&runtime));
            let report = move |report: PartReport| {
                if let Some(runtime) = runtime {
                    runtime.report_part(report);
                }
            };
            part.read(Arc::clone(&reader), Arc::clone(&reading), report)
        };
        let splits = std::iter::from_fn(move || self.splits.get(next.fetch_add(1, Ordering::Relaxed)).cloned());
        let read = move |parts: Vec<Part>| {
            futures::stream::iter(parts).map(open.clone()).buffered(CONCURRENT_OPENS).try_flatten().boxed()
        };
        let batches = futures::stream::iter(splits).flat_map(read);
        Ok(batches.map(move |batch| batch.and_then(|(columns, rows)| run.batch(columns, rows))).boxed())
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
        // Values between two that are in range are too.
        DataType::Date32
            if integer_extremes(array)
                .is_some_and(|(min, max)| checked_date(min as i64).and(checked_date(max as i64)).is_ok()) =>
        {
            Ok(())
        }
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
        DataType::List(_) => check_values(array.as_list::<i32>().values()),
        _ => Ok(()),
    }
}
