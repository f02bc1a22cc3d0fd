//! Which rows of a row group are still wanted.

use std::ops::Range;

use arrow::array::{Array, BooleanArray};
use arrow::buffer::BooleanBuffer;

use crate::BATCH_ROWS;

/// One bit for each row. Bits past the last row are zero.
#[derive(Clone, Debug)]
pub struct Selection {
    pub(super) words: Vec<u64>,
    rows: usize,
}

/// The rows of one batch, in order.
#[derive(Clone, Debug)]
pub enum Rows {
    /// Starts at a multiple of 64.
    Run(Range<usize>),
    Picked(Vec<u32>),
}

impl Rows {
    pub fn count(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Picked(rows) => rows.len(),
        }
    }
}

impl Selection {
    pub fn all(rows: usize) -> Self {
        let mut words = vec![u64::MAX; rows / 64];
        words.extend((!rows.is_multiple_of(64)).then_some((1 << (rows % 64)) - 1));
        Self { words, rows }
    }

    pub fn count(&self) -> usize {
        count_ones(&self.words)
    }

    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    /// Drops the rows that are in `gone`, in which the first row has the number `first`.
    pub fn remove(&mut self, gone: &roaring::RoaringBitmap, first: u32) {
        for row in gone.range(first..first + self.rows as u32).map(|row| (row - first) as usize) {
            self.words[row / 64] &= !(1 << (row % 64));
        }
    }

    /// The next batch of selected rows at or after `*cursor`, which it advances.
    pub fn next_batch(&self, cursor: &mut usize) -> Option<Rows> {
        self.next_rows(cursor, 1.0)
    }

    /// Like [`Self::next_batch`], but gives a whole run, unselected rows and all, where at least the
    /// share `density` of it is selected. Copying a run is much cheaper than picking from it.
    pub fn next_rows(&self, cursor: &mut usize, density: f64) -> Option<Rows> {
        let run = (*cursor).min(self.rows)..(*cursor + BATCH_ROWS).min(self.rows);
        if run.is_empty() {
            return None;
        }
        if count_ones(&self.words[run.start / 64..run.end.div_ceil(64)]) as f64 >= run.len() as f64 * density {
            *cursor = run.end;
            return Some(Rows::Run(run));
        }
        let picked = pick(&self.words, cursor);
        (!picked.is_empty()).then_some(Rows::Picked(picked))
    }

    /// Keeps those of `rows` whose verdict is true. NULL is not.
    pub fn retain(&mut self, rows: &Rows, verdicts: &BooleanArray) {
        let keep =
            verdicts.nulls().map_or_else(|| verdicts.values().clone(), |nulls| verdicts.values() & nulls.inner());
        match rows {
            Rows::Run(run) => self.intersect(run.start, &keep),
            Rows::Picked(rows) => {
                for (row, keep) in rows.iter().zip(&keep) {
                    self.words[*row as usize / 64] &= !(u64::from(!keep) << (row % 64));
                }
            }
        }
    }

    pub(super) fn intersect(&mut self, first_row: usize, keep: &BooleanBuffer) {
        let words = &mut self.words[first_row / 64..(first_row + keep.len()).div_ceil(64)];
        match keep.values().as_chunks::<8>().0 {
            whole if keep.offset() == 0 && whole.len() >= words.len() && keep.len().is_multiple_of(64) => {
                words.iter_mut().zip(whole).for_each(|(word, keep)| *word &= u64::from_le_bytes(*keep));
            }
            _ => words.iter_mut().zip(keep.bit_chunks().iter_padded()).for_each(|(word, keep)| *word &= keep),
        }
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512vpopcntdq", "x86_64+avx2+popcnt"))]
fn count_ones(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi1+popcnt"))]
fn pick(words: &[u64], cursor: &mut usize) -> Vec<u32> {
    let mut picked = Vec::with_capacity(BATCH_ROWS + 64);
    for &word in &words[*cursor / 64..] {
        let first = *cursor as u32;
        *cursor += 64;
        if word == u64::MAX {
            picked.extend(first..first + 64);
        } else {
            // Four at a time whether or not there are four: a branch on each bit would be mispredicted.
            let (mut rest, end) = (word, picked.len() + word.count_ones() as usize);
            while rest != 0 {
                picked.extend([(); 4].map(|()| {
                    let row = first + rest.trailing_zeros();
                    rest &= rest.wrapping_sub(1);
                    row
                }));
            }
            picked.truncate(end);
        }
        if picked.len() > BATCH_ROWS - 64 {
            break;
        }
    }
    picked
}
