//! A join's build keys, in a form that scans on its probe side can test rows against.

use std::sync::Arc;

use staddle_storage::hot::{HotColumn, Selection};

use super::keys::IntegerKey;

/// Unique within a query.
pub type FilterId = u32;

/// A bitmap is worth its memory up to this many bits for each key, or up to the fixed size.
const MAX_BITS_PER_KEY: u64 = 512;
const ALWAYS_AFFORDABLE_BITS: u64 = 1 << 23;

/// A set of small unsigned integers.
#[derive(Debug)]
pub(super) struct Bitmap {
    /// Ends with a word of zeros, which stands for everything out of range.
    pub words: Vec<u64>,
}

impl Bitmap {
    pub fn is_affordable(span: u64, keys: usize) -> bool {
        span <= ALWAYS_AFFORDABLE_BITS.max(keys as u64 * MAX_BITS_PER_KEY)
    }

    /// Members above `span` are left out.
    pub fn new(members: impl Iterator<Item = u64>, span: u64) -> Self {
        let mut words = vec![0; span as usize / 64 + 2];
        members.filter(|&member| member <= span).for_each(|member| words[member as usize / 64] |= 1 << (member % 64));
        Self { words }
    }
}

#[derive(Debug)]
pub struct KeyFilter {
    min: i64,
    max: i64,
    members: Members,
}

#[derive(Debug)]
enum Members {
    /// Offsets from `min`.
    Exact(Arc<Bitmap>),
    /// Each key sets three bits of one word.
    Bloom(Vec<u64>),
}

impl KeyFilter {
    /// `bitmap` is the join's own, if it has one of just this key.
    pub(super) fn new(key: &IntegerKey, bitmap: Option<&Arc<Bitmap>>) -> Self {
        let (min, max) = key.bounds();
        let span = max.wrapping_sub(min) as u64;
        let members = match bitmap {
            Some(bitmap) => Members::Exact(Arc::clone(bitmap)),
            None if Bitmap::is_affordable(span, key.len()) => {
                Members::Exact(Arc::new(Bitmap::new(key.present().map(|value| value.wrapping_sub(min) as u64), span)))
            }
            None => {
                let mut words = vec![0; (key.len() / 4).next_power_of_two().max(2)];
                let count = words.len();
                key.present().map(|value| bloom_position(value, count)).for_each(|(word, bits)| words[word] |= bits);
                Members::Bloom(words)
            }
        };
        Self { min, max, members }
    }

    /// Whether any key may lie from `low` to `high`.
    pub fn may_meet(&self, low: i64, high: i64) -> bool {
        let (low, high) = (low.max(self.min), high.min(self.max));
        let word = |value: i64| (value.wrapping_sub(self.min) as u64 / 64) as usize;
        low <= high
            && match &self.members {
                Members::Exact(bitmap) => bitmap.words[word(low)..=word(high)].iter().any(|&word| word != 0),
                Members::Bloom(_) => true,
            }
    }

    pub fn apply(&self, column: &HotColumn, selection: &mut Selection) {
        let Some(bounds) = column.integer_bounds() else { return };
        // Comparing is far cheaper than looking up, and it skips whole blocks.
        let overlap = i128::from(self.max.min(*bounds.end())) - i128::from(self.min.max(*bounds.start()));
        if overlap * 2 < i128::from(*bounds.end()) - i128::from(*bounds.start()) {
            let _ = column.retain_between(self.min.into()..=self.max.into(), selection);
        }
        match &self.members {
            Members::Exact(bitmap) => {
                let (words, min) = (bitmap.words.as_slice(), self.min);
                let Some(last) = words.len().checked_sub(1) else { return };
                column.retain_integers(selection, move |value| {
                    let offset = value.wrapping_sub(min) as u64;
                    words[(offset as usize / 64).min(last)] >> (offset % 64) & 1 != 0
                });
            }
            Members::Bloom(words) => {
                let words = words.as_slice();
                column.retain_integers(selection, move |value| {
                    let (word, bits) = bloom_position(value, words.len());
                    words[word] & bits == bits
                });
            }
        }
    }
}

#[inline(always)]
fn bloom_position(value: i64, words: usize) -> (usize, u64) {
    let hash = staddle_storage::hash::mix(value as u64);
    ((hash >> 18) as usize & (words - 1), 1 << (hash % 64) | 1 << ((hash >> 6) % 64) | 1 << ((hash >> 12) % 64))
}
