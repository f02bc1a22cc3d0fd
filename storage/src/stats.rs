//! The least and greatest value of a column in some set of rows.

use arrow::array::{Array, AsArray, StringViewArray};
use parquet::basic::Type;
use parquet::file::statistics::{Statistics, ValueStatistics};
use serde::{Deserialize, Serialize};

use crate::types::Integer;
use crate::with_integers;

const MAX_BOUND_BYTES: usize = 32;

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
        let bounds = match array.as_string_view_opt() {
            Some(strings) => text_extremes(strings).map(|(min, max)| text_bounds(min.as_bytes(), max.as_bytes())),
            None => integer_extremes(array).map(|(min, max)| (Bound::Integer(min), Bound::Integer(max))),
        };
        Self { bounds, ..Self::counts(array) }
    }

    /// Without the bounds.
    pub(crate) fn counts(array: &dyn Array) -> Self {
        Self { bounds: None, nulls: array.null_count() as u64, rows: array.len() as u64 }
    }

    pub(crate) fn to_parquet(&self, held_as: Type) -> Statistics {
        let ((min, max), nulls) = (self.integer_bounds().unzip(), Some(self.nulls));
        match (held_as, &self.bounds) {
            (Type::INT32, _) => Statistics::int32(min.map(|it| it as i32), max.map(|it| it as i32), None, nulls, false),
            (Type::INT64, _) => Statistics::int64(min.map(|it| it as i64), max.map(|it| it as i64), None, nulls, false),
            (_, Some((Bound::Text(min), Bound::Text(max)))) => {
                let (low, high) = (whole_characters(min), utf8_above(max));
                let statistics =
                    ValueStatistics::new(Some(low.into()), high.as_deref().map(Into::into), None, nulls, false);
                let [is_min, is_max] = [min, max].map(|bound| bound.len() < MAX_BOUND_BYTES);
                Statistics::ByteArray(statistics.with_min_is_exact(is_min).with_max_is_exact(is_max))
            }
            _ => Statistics::byte_array(None, None, None, nulls, false),
        }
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

fn whole_characters(bound: &[u8]) -> &str {
    bound.utf8_chunks().next().map_or("", |start| start.valid())
}

/// An upper bound as other readers of Parquet need it. One that was cut short has its last character raised.
fn utf8_above(bound: &[u8]) -> Option<String> {
    let text = whole_characters(bound);
    if text.len() == bound.len() {
        return Some(text.into());
    }
    let raised = |(at, last): (usize, char)| Some(format!("{}{}", &text[..at], (last..=char::MAX).nth(1)?));
    text.char_indices().rev().find_map(raised)
}

/// Most strings are ruled out by the four bytes that their view has, or by being a view of the best so far.
fn text_extremes(strings: &StringViewArray) -> Option<(&str, &str)> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bounds_are_utf8_enclose_every_string_and_are_exact_when_short() {
        let pieces = ["", "a", "abcd", "abce", "é", "\u{d7ff}", "\u{10ffff}", "a long run of text that is cut short"];
        let words: Vec<String> =
            pieces.iter().flat_map(|start| pieces.map(|end| format!("{start}{}", end.repeat(11)))).collect();
        for (step, count) in (1..40).flat_map(|step| [2, 5, 40].map(|count| (step, count))) {
            let chosen: Vec<Option<&str>> =
                (1..=count).map(|at| (at % 4 != 1).then(|| words[at * step % words.len()].as_str())).collect();
            let (min, max) = (*chosen.iter().flatten().min().unwrap(), *chosen.iter().flatten().max().unwrap());

            let stored = ColumnStats::of(&StringViewArray::from(chosen)).to_parquet(Type::BYTE_ARRAY);
            let [low, high] = [stored.min_bytes_opt(), stored.max_bytes_opt()];
            let [low, high] = [low, high].map(|bound| bound.map(|bound| str::from_utf8(bound).unwrap()));
            assert!(low.unwrap() <= min && high.map_or(max.starts_with(char::MAX), |high| max <= high));
            assert_eq!([stored.min_is_exact(), stored.max_is_exact()], [min, max].map(|it| it.len() < MAX_BOUND_BYTES));
            assert!((!stored.min_is_exact() || low == Some(min)) && (!stored.max_is_exact() || high == Some(max)));
        }
    }
}
