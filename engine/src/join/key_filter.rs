//! A join's build keys, or the bound of a top-k, in a form that scans below can test rows against.

use std::sync::Arc;

use arrow::array::ArrayRef;
use staddle_storage::hot::{HotColumn, Selection};
use staddle_storage::stats::ColumnStats;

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
    keeps_nulls: bool,
}

#[derive(Debug)]
enum Members {
    All,
    /// Offsets from `min`.
    Exact(Arc<Bitmap>),
    /// Each key sets three bits of one word.
    Bloom(Vec<u64>),
}

impl Members {
    /// `count` is of the integers from the least key to the greatest.
    fn of(bitmap: Arc<Bitmap>, count: u64) -> Self {
        let is_full = bitmap.words[..count as usize / 64].iter().all(|&word| word == u64::MAX)
            && u64::from(bitmap.words[count as usize / 64].count_ones()) == count % 64;
        if is_full { Self::All } else { Self::Exact(bitmap) }
    }
}

impl KeyFilter {
    pub(super) const NOTHING: Self = Self { min: i64::MAX, max: i64::MIN, members: Members::All, keeps_nulls: false };

    pub(crate) fn between(min: i64, max: i64, keeps_nulls: bool) -> Self {
        Self { min, max, members: Members::All, keeps_nulls }
    }

    /// From the table of a join that has just this key.
    pub(super) fn of_table(min: i64, count: u64, bitmap: &Arc<Bitmap>) -> Self {
        Self {
            members: Members::of(Arc::clone(bitmap), count),
            ..Self::between(min, min.wrapping_add((count - 1) as i64), false)
        }
    }

    /// `None` if they are not integers.
    pub(super) fn of_values(values: &ArrayRef) -> Option<Self> {
        if values.null_count() == values.len() {
            Some(Self::NOTHING)
        } else {
            IntegerKey::new(values).map(|key| Self::new(&key))
        }
    }

    fn new(key: &IntegerKey) -> Self {
        let (min, max) = key.bounds();
        let span = max.wrapping_sub(min) as u64;
        let members = match Bitmap::is_affordable(span, key.len()) {
            true => Members::of(
                Arc::new(Bitmap::new(key.present().map(|value| value.wrapping_sub(min) as u64), span)),
                span + 1,
            ),
            false => {
                let mut words = vec![0; (key.len() / 4).next_power_of_two().max(2)];
                let count = words.len();
                key.present().map(|value| bloom_position(value, count)).for_each(|(word, bits)| words[word] |= bits);
                Members::Bloom(words)
            }
        };
        Self { min, max, members, keeps_nulls: false }
    }

    /// Whether any of the rows that these statistics describe may pass.
    pub fn may_meet(&self, stats: Option<ColumnStats>) -> bool {
        let Some(stats) = stats.filter(|stats| !self.keeps_nulls || stats.nulls == 0) else {
            return self.min <= self.max;
        };
        let Some((low, high)) = stats.integer_bounds() else { return self.min <= self.max && stats.nulls < stats.rows };
        let (low, high) = ((low as i64).max(self.min), (high as i64).min(self.max));
        let word = |value: i64| (value.wrapping_sub(self.min) as u64 / 64) as usize;
        low <= high
            && match &self.members {
                Members::Exact(bitmap) => bitmap.words[word(low)..=word(high)].iter().any(|&word| word != 0),
                Members::All | Members::Bloom(_) => true,
            }
    }

    /// The part of [`Self::apply`] that costs next to nothing.
    pub fn drop_nulls(&self, column: &HotColumn, selection: &mut Selection) {
        if !self.keeps_nulls {
            column.retain_present(selection);
        }
    }

    /// Whether it only compares, which is much cheaper than looking up.
    pub fn is_range(&self) -> bool {
        matches!(self.members, Members::All)
    }

    pub fn apply(&self, column: &HotColumn, selection: &mut Selection) {
        let Some(bounds) = column.integer_bounds().filter(|_| !(self.keeps_nulls && column.has_nulls())) else {
            return;
        };
        // Comparing is far cheaper than looking up, and it skips whole blocks.
        let overlap = i128::from(self.max.min(*bounds.end())) - i128::from(self.min.max(*bounds.start()));
        if self.is_range() || overlap * 2 < i128::from(*bounds.end()) - i128::from(*bounds.start()) {
            let _ = column.retain_between(&[self.min.into()..=self.max.into()], selection);
        }
        match &self.members {
            Members::All => {}
            Members::Exact(bitmap) => column.retain_members(self.min, &bitmap.words, selection),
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
