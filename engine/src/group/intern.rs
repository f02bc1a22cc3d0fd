//! Numbering distinct strings.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use arrow::array::{ArrayBuilder, BinaryViewArray, BinaryViewBuilder};
use arrow::buffer::Buffer;
use staddle_storage::types::view_slot;

use super::slots::{FETCHED_ROWS, Slots};

const RECENT_BITS: u32 = 12;

#[derive(Default)]
pub struct Interner {
    strings: BinaryViewBuilder,
    slots: Slots,
    hasher: foldhash::fast::RandomState,
    /// Strings from a dictionary, or from a join's table, come again and again as the same view. Such a one
    /// is found here, with its number, without reading its bytes. An entry counts only in its `era`.
    recent: Vec<(u128, u32, u32)>,
    /// What the views of this era point into.
    buffers: Vec<Buffer>,
    era: u32,
}

impl Interner {
    pub fn memory_bytes(&self) -> usize {
        self.strings.allocated_size() + self.slots.memory_bytes()
    }

    pub fn intern_views(&mut self, strings: &BinaryViewArray) -> Vec<i64> {
        let (views, buffers) = (strings.views(), strings.data_buffers());
        if self.era == 0 || !self.buffers.iter().map(Buffer::as_ptr).eq(buffers.iter().map(Buffer::as_ptr)) {
            (self.buffers, self.era) = (buffers.to_vec(), self.era + 1);
            self.recent.resize(1 << RECENT_BITS, (0, 0, 0));
        }
        // A few first, so that the rest of even the first batch is found among the recent.
        let (mut numbers, few) = (vec![0; views.len()], views.len().min(FETCHED_ROWS));
        [0..few, few..views.len()].into_iter().for_each(|rows| self.number_rows(strings, rows, &mut numbers));
        numbers
    }

    fn number_rows(&mut self, strings: &BinaryViewArray, rows: Range<usize>, numbers: &mut [i64]) {
        let (views, mut unknown): (&[u128], _) = (strings.views(), Vec::new());
        let (recent, current) = (&self.recent[..1 << RECENT_BITS], self.era);
        for ((row, number), &view) in rows.clone().zip(&mut numbers[rows.clone()]).zip(&views[rows]) {
            match recent[view_slot(view, RECENT_BITS)] {
                (known, found, era) if known == view && era == current => *number = found.into(),
                _ => unknown.push(row),
            }
        }
        // Loads that wait for nothing, since the strings may lie anywhere.
        let texts: Vec<&[u8]> = unknown.iter().map(|&row| strings.value(row)).collect();
        std::hint::black_box(
            texts.iter().fold(0, |sum, text| sum ^ text.first().unwrap_or(&0) ^ text.last().unwrap_or(&0)),
        );
        for (row, number) in unknown.into_iter().zip(self.intern(&texts)) {
            numbers[row] = number;
            self.recent[view_slot(views[row], RECENT_BITS)] = (views[row], number as u32, self.era);
        }
    }

    pub fn intern(&mut self, strings: &[&[u8]]) -> Vec<i64> {
        let hash = |bytes: &&[u8]| {
            let mut hasher = self.hasher.build_hasher();
            hasher.write(bytes);
            hasher.finish()
        };
        let (hashes, mut numbers): (Vec<u64>, _) =
            (strings.iter().map(hash).collect(), Vec::with_capacity(strings.len()));
        self.slots.reserve(self.strings.len() + hashes.len());
        for (strings, hashes) in strings.chunks(FETCHED_ROWS).zip(hashes.chunks(FETCHED_ROWS)) {
            if !self.strings.is_empty() {
                self.slots.fetch(hashes, |known| self.strings.get_value(known).last().copied().unwrap_or(0).into());
            }
            for (&bytes, &hash) in strings.iter().zip(hashes) {
                let new = self.strings.len() as u32;
                let found = self.slots.find_or_add(hash, new, |known| self.strings.get_value(known) == bytes);
                if found == new {
                    self.strings.append_value(bytes);
                }
                numbers.push(found.into());
            }
        }
        numbers
    }

    /// By number.
    pub fn finish(mut self) -> BinaryViewArray {
        self.strings.finish()
    }
}
