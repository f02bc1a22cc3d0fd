//! Hot columns: one column of one row group, in the form that is quickest to filter.
//!
//! Dates from 1992 to 1998 become two-byte offsets from the earliest. Seven ship modes become one-byte
//! positions in a sorted dictionary. A filter then compares codes, and only the rows that pass every
//! filter are turned back into Arrow arrays.

mod codes;
mod selection;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringViewArray, UInt32Array, make_view,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::codes::Codes;
pub use self::selection::{Rows, Selection};
use crate::ipc::Batch;
use crate::stats::integer_extremes;
use crate::types::{Integer, native_array, view_slot};
use crate::with_integers;

const MAX_DICTIONARY_ENTRIES: usize = 48 * 1024;
const TRIAL_ENTRIES: usize = 8 * 1024;
/// Past this many ranges of codes, one look-up beats a comparison with each.
pub const MAX_RUNS: usize = 6;

#[derive(Debug, Serialize, Deserialize)]
pub struct HotColumn {
    encoding: Encoding,
    /// Booleans: which rows are not NULL. A NULL row has some valid code.
    present: Option<Stored>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Encoding {
    /// Each value is `base + code`.
    Offsets {
        base: i64,
        codes: Codes,
    },
    /// Each value is `entries[code]`. The entries are sorted.
    Dictionary {
        entries: Stored,
        codes: Codes,
    },
    /// Strings end to end, with offsets, which take a quarter of the room of views.
    Text(Stored),
    Plain(Stored),
}

impl HotColumn {
    pub fn encode(array: ArrayRef) -> Self {
        let present = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let present = present.map(|nulls| Stored(Arc::new(BooleanArray::new(nulls.inner().clone(), None))));
        let encoding = match array.as_string_view_opt() {
            Some(strings) => dictionary(strings).or_else(|| text(strings)),
            None => offsets(&array),
        };
        Self { encoding: encoding.unwrap_or(Encoding::Plain(Stored(array))), present }
    }

    /// Holds `first`, `first + 1` and so on.
    pub fn counting(first: i64, rows: usize) -> Self {
        let max = rows.saturating_sub(1) as u64;
        Self { encoding: Encoding::Offsets { base: first, codes: Codes::new(0..rows as u64, max) }, present: None }
    }

    pub fn memory_bytes(&self) -> usize {
        let values = match &self.encoding {
            Encoding::Offsets { codes, .. } => codes.memory_bytes(),
            Encoding::Dictionary { entries, codes } => entries.0.get_array_memory_size() + codes.memory_bytes(),
            Encoding::Text(array) | Encoding::Plain(array) => array.0.get_array_memory_size(),
        };
        size_of::<Self>() + values + self.present().map_or(0, |present| present.len() / 8)
    }

    fn present(&self) -> Option<&BooleanBuffer> {
        self.present.as_ref().map(|present| present.0.as_boolean().values())
    }

    /// Decodes some rows. Integers and decimals may be asked for at any width that holds them.
    pub fn read(&self, rows: &Rows, data_type: &DataType) -> ArrayRef {
        self.read_with(self.present(), rows, data_type)
    }

    /// [`Self::read`], for rows that are known not to be NULL.
    pub fn read_present(&self, rows: &Rows, data_type: &DataType) -> ArrayRef {
        self.read_with(None, rows, data_type)
    }

    /// Whether any of the selected rows is NULL.
    pub fn has_nulls_in(&self, selection: &Selection) -> bool {
        self.present().is_some_and(|present| {
            selection
                .words
                .iter()
                .zip(present.bit_chunks().iter_padded())
                .any(|(selected, present)| selected & !present != 0)
        })
    }

    fn read_with(&self, present: Option<&BooleanBuffer>, rows: &Rows, data_type: &DataType) -> ArrayRef {
        let nulls = || {
            present.map(|present| {
                NullBuffer::new(match rows {
                    Rows::Run(run) => present.slice(run.start, run.len()),
                    Rows::Picked(rows) => {
                        BooleanBuffer::collect_bool(rows.len(), |at| present.value(rows[at] as usize))
                    }
                })
            })
        };
        match (&self.encoding, rows) {
            (Encoding::Offsets { base, codes }, _) => {
                fn add<T: Integer>(base: i64) -> impl Fn(u64) -> T + Copy {
                    move |code| T::wrap(base.wrapping_add(code as i64))
                }
                match data_type.primitive_width() {
                    Some(2) => native_array(codes.decode(rows, add::<i16>(*base)), nulls(), data_type),
                    Some(4) => native_array(codes.decode(rows, add::<i32>(*base)), nulls(), data_type),
                    Some(8) => native_array(codes.decode(rows, add::<i64>(*base)), nulls(), data_type),
                    _ => native_array(codes.decode(rows, add::<i128>(*base)), nulls(), data_type),
                }
            }
            (Encoding::Dictionary { entries, codes }, _) => {
                let entries = entries.0.as_string_view();
                let entry_views: &[u128] = entries.views();
                let views = codes.decode(rows, |code| entry_views[code as usize]);
                // SAFETY: every view is copied from a valid array, whose buffers go with it.
                Arc::new(unsafe {
                    StringViewArray::new_unchecked(views.into(), entries.data_buffers().to_vec(), nulls())
                })
            }
            (Encoding::Text(texts), _) => {
                let texts = texts.0.as_binary::<i32>();
                let (offsets, bytes) = (texts.value_offsets(), texts.values());
                let view = |row: usize| {
                    make_view(&bytes[offsets[row] as usize..offsets[row + 1] as usize], 0, offsets[row] as u32)
                };
                let views: Vec<u128> = match rows {
                    Rows::Run(run) => run.clone().map(view).collect(),
                    Rows::Picked(rows) => rows.iter().map(|&row| view(row as usize)).collect(),
                };
                // SAFETY: each view is of one whole string that was copied from a valid array.
                Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), vec![bytes.clone()], nulls()) })
            }
            (Encoding::Plain(array), Rows::Run(run)) => array.0.slice(run.start, run.len()),
            (Encoding::Plain(array), Rows::Picked(rows)) => {
                take(&array.0, &UInt32Array::from(rows.clone()), None).expect("the rows are in the column")
            }
        }
    }

    /// The least and greatest value, if the column holds integers that the `retain_` methods can test.
    pub fn integer_bounds(&self) -> Option<RangeInclusive<i64>> {
        match &self.encoding {
            Encoding::Offsets { base, codes } => Some(*base..=base.wrapping_add(codes.max as i64)),
            _ => None,
        }
    }

    /// Keeps the rows whose value is in one of `ranges`. Returns false, having done nothing, if the column has
    /// no [`Self::integer_bounds`].
    #[must_use]
    pub fn retain_between(&self, ranges: &[RangeInclusive<i128>], selection: &mut Selection) -> bool {
        let Encoding::Offsets { base, codes } = &self.encoding else { return false };
        let run = |range: &RangeInclusive<i128>| {
            let low = range.start().saturating_sub((*base).into()).max(0);
            let high = range.end().saturating_sub((*base).into()).min(codes.max.into());
            (low <= high).then_some(low as u64..=high as u64)
        };
        codes.retain_runs(&ranges.iter().filter_map(run).collect::<Vec<_>>(), selection);
        self.retain_present(selection);
        true
    }

    /// Keeps the rows whose value passes `test`. Does nothing without [`Self::integer_bounds`].
    pub fn retain_integers(&self, selection: &mut Selection, test: impl Fn(i64) -> bool + Copy) {
        if let Encoding::Offsets { base, codes } = &self.encoding {
            let base = *base;
            codes.retain(selection, move |code| test(base.wrapping_add(code as i64)));
            self.retain_present(selection);
        }
    }

    /// Keeps the rows for which bit `value - first` is set. The last word of `bits` must be zero.
    pub fn retain_members(&self, first: i64, bits: &[u64], selection: &mut Selection) {
        if let Encoding::Offsets { base, codes } = &self.encoding {
            codes.retain_members(bits, base.wrapping_sub(first), selection);
            self.retain_present(selection);
        }
    }

    /// Every value that a row could have, if there are at most `limit`. A filter can be run once on
    /// these and its verdicts passed to [`Self::retain_entries`]. Some may be in no row.
    pub fn entries(&self, data_type: &DataType, limit: usize) -> Option<ArrayRef> {
        match &self.encoding {
            Encoding::Dictionary { entries, .. } if entries.0.len() <= limit => Some(Arc::clone(&entries.0)),
            Encoding::Offsets { base, codes } if codes.max < limit as u64 => {
                let every = Encoding::Offsets { base: *base, codes: Codes::new(0..=codes.max, codes.max) };
                Some(Self { encoding: every, present: None }.read(&Rows::Run(0..codes.max as usize + 1), data_type))
            }
            _ => None,
        }
    }

    /// Keeps the rows whose entry has a set bit in `verdicts`, and NULL rows if `keep_nulls`.
    pub fn retain_entries(&self, verdicts: &BooleanBuffer, keep_nulls: bool, selection: &mut Selection) {
        let (Encoding::Offsets { codes, .. } | Encoding::Dictionary { codes, .. }) = &self.encoding else { return };
        let nulls = self.present().filter(|_| keep_nulls).map(|present| {
            let mut nulls = selection.clone();
            nulls.intersect(0, &!present);
            nulls
        });
        let runs = verdicts.set_slices().take(MAX_RUNS + 1).map(|(start, end)| start as u64..=end as u64 - 1);
        let runs: Vec<_> = runs.collect();
        if runs.len() <= MAX_RUNS {
            codes.retain_runs(&runs, selection);
        } else {
            let verdicts: &[bool] = &verdicts.iter().collect::<Vec<_>>();
            codes.retain(selection, |code| verdicts[code as usize]);
        }
        self.retain_present(selection);
        if let Some(nulls) = nulls {
            selection.words.iter_mut().zip(nulls.words).for_each(|(word, nulls)| *word |= nulls);
        }
    }

    pub fn has_nulls(&self) -> bool {
        self.present.is_some()
    }

    pub fn retain_present(&self, selection: &mut Selection) {
        if let Some(present) = self.present() {
            selection.intersect(0, present);
        }
    }
}

fn offsets(array: &ArrayRef) -> Option<Encoding> {
    let is_integer = with_integers!(array, |_values| true, false);
    let (min, max) = integer_extremes(array).or(is_integer.then_some((0, 0)))?;
    let (base, top) = (i64::try_from(min).ok()?, i64::try_from(max).ok()?);
    let max = top.wrapping_sub(base) as u64;
    // The clamp keeps whatever lies under a NULL from becoming an invalid code.
    let code = |value: i64| (value.wrapping_sub(base) as u64).min(max);
    let codes =
        with_integers!(array, |values| Codes::new(values.iter().map(|value| code(value.low_bits())), max), return None);
    Some(Encoding::Offsets { base, codes })
}

fn dictionary(strings: &StringViewArray) -> Option<Encoding> {
    let limit = MAX_DICTIONARY_ENTRIES.min(strings.len().div_ceil(2));
    // Parquet's reader gives equal strings equal views where a page has a dictionary, so most rows are
    // found without reading their bytes.
    let mut by_view = vec![(u128::MAX, 0u16); 1 << 12];
    let mut by_text: foldhash::HashMap<&str, u16> = Default::default();
    let mut codes = Vec::with_capacity(strings.len());
    for (row, view) in strings.views().iter().enumerate() {
        let recent = &mut by_view[view_slot(*view, 12)];
        if strings.is_null(row) {
            codes.push(0);
        } else if recent.0 == *view {
            codes.push(recent.1);
        } else {
            let next = by_text.len() as u16;
            let code = *by_text.entry(strings.value(row)).or_insert(next);
            // If the first few hardly repeat, the rest are not worth hashing.
            if by_text.len() > limit || by_text.len() == TRIAL_ENTRIES && 8 * row < 9 * TRIAL_ENTRIES {
                return None;
            }
            *recent = (*view, code);
            codes.push(code);
        }
    }
    let mut entries: Vec<(&str, u16)> = by_text.into_iter().collect();
    entries.sort_unstable();
    let max = entries.len().checked_sub(1)? as u64;
    let mut ranks = vec![0; entries.len()];
    entries.iter().enumerate().for_each(|(rank, (_, code))| ranks[*code as usize] = rank as u64);
    let entries = StringViewArray::from_iter_values(entries.iter().map(|(text, _)| text)).gc();
    let codes = Codes::new(codes.iter().map(|&code| ranks[code as usize]), max);
    Some(Encoding::Dictionary { entries: Stored(Arc::new(entries)), codes })
}

fn text(strings: &StringViewArray) -> Option<Encoding> {
    let bytes =
        Some(strings.lengths().map(|length| length as usize).sum()).filter(|&bytes| bytes <= i32::MAX as usize)?;
    let (mut values, mut offsets) = (Vec::with_capacity(bytes), Vec::with_capacity(strings.len() + 1));
    offsets.push(0);
    for text in strings.bytes_iter() {
        values.extend_from_slice(text);
        offsets.push(values.len() as i32);
    }
    Some(Encoding::Text(Stored(Arc::new(BinaryArray::new(OffsetBuffer::new(offsets.into()), values.into(), None)))))
}

/// An array that can go to the disk cache.
#[derive(Debug)]
struct Stored(ArrayRef);

impl Serialize for Stored {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let batch = RecordBatch::try_from_iter([("", Arc::clone(&self.0))]).map_err(serde::ser::Error::custom)?;
        Batch(batch).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Arc::clone(Batch::deserialize(deserializer)?.0.column(0))))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::compute::concat;
    use proptest::prelude::*;
    use staddle_catalog::format;

    use super::*;

    fn selected(column: &HotColumn, selection: &Selection, data_type: &DataType) -> ArrayRef {
        let mut cursor = 0;
        let mut parts = vec![arrow::array::new_empty_array(data_type)];
        parts
            .extend(std::iter::from_fn(|| selection.next_batch(&mut cursor)).map(|rows| column.read(&rows, data_type)));
        concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
    }

    fn through_disk(column: HotColumn) -> HotColumn {
        format::decode(&format::encode(&column).unwrap(), "a column").unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_range_filter_on_codes_matches_one_on_values(
            values in prop::collection::vec(prop::option::weighted(0.95, any::<i64>()), 0..10_000),
            shift in 0..64u32,
            ends in any::<(i64, i64)>(),
        ) {
            let values: Vec<_> = values.iter().map(|value| value.map(|value| value >> shift)).collect();
            let range = i128::from(ends.0.min(ends.1) >> shift)..=i128::from(ends.0.max(ends.1) >> shift);
            let column = through_disk(HotColumn::encode(Arc::new(Int64Array::from(values.clone()))));
            let mut selection = Selection::all(values.len());
            prop_assert!(column.retain_between(std::slice::from_ref(&range), &mut selection));
            let expected: Int64Array = values.into_iter().flatten().filter(|&value| range.contains(&value.into())).collect();
            prop_assert_eq!(selected(&column, &selection, &DataType::Int64).to_data(), expected.to_data());
        }

        #[test]
        fn a_filter_on_dictionary_entries_matches_one_on_rows(
            values in prop::collection::vec(prop::option::weighted(0.9, 0..40u32), 200..10_000),
            divisor in 1..30u32,
            keep_nulls: bool,
        ) {
            let text = |value: u32| format!("a string too long to be inline {value}");
            let keep = |entry: &str| (0..40).step_by(divisor as usize).any(|value| text(value) == entry);
            let strings: StringViewArray = values.iter().map(|value| value.map(text)).collect();
            let column = through_disk(HotColumn::encode(Arc::new(strings.clone())));
            let entries = column.entries(&DataType::Utf8View, 100).unwrap();
            let verdicts: BooleanBuffer = entries.as_string_view().iter().flatten().map(keep).collect();
            let mut selection = Selection::all(values.len());
            column.retain_entries(&verdicts, keep_nulls, &mut selection);
            let expected: StringViewArray = strings.iter().filter(|value| value.map_or(keep_nulls, keep)).collect();
            prop_assert_eq!(selected(&column, &selection, &DataType::Utf8View).to_data(), expected.to_data());
        }
    }
}
