//! The least and greatest value of a column in some set of rows.

use arrow::array::{Array, AsArray, StringViewArray};
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};

use crate::types::Integer;
use crate::with_integers;

pub(crate) const MAX_BOUND_BYTES: usize = 32;

/// Floats have no bounds: NaN sorts above everything in SQL, and Parquet's statistics leave it out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Bound {
    /// Also dates, times, and decimals without their point.
    Integer(i128),
    Text(#[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStats {
    /// Every value that is not NULL lies between these. Absent if the type has none, or all are NULL.
    pub bounds: Option<(Bound, Bound)>,
    pub nulls: u64,
    pub rows: u64,
}

impl ColumnStats {
    pub fn of(array: &dyn Array) -> Self {
        if let Some(strings) = array.as_string_view_opt() {
            return Self::of_texts(strings, text_extremes(strings));
        }
        let bounds = integer_extremes(array).map(|(min, max)| (Bound::Integer(min), Bound::Integer(max)));
        Self { bounds, nulls: array.null_count() as u64, rows: array.len() as u64 }
    }

    pub(crate) fn of_texts(strings: &StringViewArray, extremes: Option<(&str, &str)>) -> Self {
        let bounds = extremes.map(|(min, max)| text_bounds(min.as_bytes(), max.as_bytes()));
        Self { bounds, nulls: strings.null_count() as u64, rows: strings.len() as u64 }
    }

    /// `None` where the footer leaves the number of NULLs unsaid.
    pub(crate) fn from_parquet(statistics: &Statistics, is_text: bool, rows: u64) -> Option<Self> {
        let integers = |min: i64, max: i64| (Bound::Integer(min.into()), Bound::Integer(max.into()));
        let bounds = match statistics {
            Statistics::Int32(s) => s.min_opt().zip(s.max_opt()).map(|(&min, &max)| integers(min.into(), max.into())),
            Statistics::Int64(s) => s.min_opt().zip(s.max_opt()).map(|(&min, &max)| integers(min, max)),
            Statistics::ByteArray(s) if is_text => {
                s.min_bytes_opt().zip(s.max_bytes_opt()).map(|(min, max)| text_bounds(min, max))
            }
            _ => None,
        };
        Some(Self { bounds, nulls: statistics.null_count_opt()?, rows })
    }

    pub fn merge(&mut self, other: &Self) {
        self.nulls += other.nulls;
        self.rows += other.rows;
        self.bounds = match (self.bounds.take(), other.bounds.clone()) {
            (Some(ours), Some(theirs)) => Some((ours.0.min(theirs.0), ours.1.max(theirs.1))),
            (ours, theirs) => ours.or(theirs),
        };
    }

    pub fn integer_bounds(&self) -> Option<(i128, i128)> {
        match self.bounds {
            Some((Bound::Integer(min), Bound::Integer(max))) => Some((min, max)),
            _ => None,
        }
    }
}

fn text_bounds(min: &[u8], max: &[u8]) -> (Bound, Bound) {
    let prefix = |text: &[u8]| text[..text.len().min(MAX_BOUND_BYTES)].to_vec();
    let mut upper = prefix(max);
    if upper.len() < max.len() {
        // Above any byte of UTF-8.
        upper.push(0xff);
    }
    (Bound::Text(prefix(min)), Bound::Text(upper))
}

/// Most strings are ruled out by the four bytes that their view has, or by being a view of the best so far.
pub(crate) fn text_extremes(strings: &StringViewArray) -> Option<(&str, &str)> {
    let (views, first) = (strings.views(), (0..strings.len()).find(|row| strings.is_valid(*row))?);
    let start = |row: usize| ((views[row] >> 32) as u32).swap_bytes();
    let [mut min, mut max] = [first; 2];
    for row in first..views.len() {
        let may_be_less = (start(row) <= start(min)) & (views[row] != views[min]);
        let may_be_more = (start(row) >= start(max)) & (views[row] != views[max]);
        if (may_be_less | may_be_more) && strings.is_valid(row) {
            if may_be_less && strings.value(row) < strings.value(min) {
                min = row;
            } else if may_be_more && strings.value(row) > strings.value(max) {
                max = row;
            }
        }
    }
    Some((strings.value(min), strings.value(max)))
}

/// `None` if the array is not of integers, decimals, dates or times, or has no value.
pub fn integer_extremes(array: &dyn Array) -> Option<(i128, i128)> {
    with_integers!(
        array,
        |values| {
            let (min, max) = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
                None => extremes(values)?,
                Some(nulls) => extremes(&nulls.valid_indices().map(|row| values[row]).collect::<Vec<_>>())?,
            };
            Some((min.widen(), max.widen()))
        },
        None
    )
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn extremes<T: Integer>(values: &[T]) -> Option<(T, T)> {
    let [mut min, mut max] = [*values.first()?; 2];
    for &value in values {
        (min, max) = (min.min(value), max.max(value));
    }
    Some((min, max))
}
