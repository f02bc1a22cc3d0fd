//! Numbering distinct strings.

use std::hash::{BuildHasher, Hasher};

use arrow::array::{ArrayBuilder, BinaryViewArray, BinaryViewBuilder};
use arrow::buffer::Buffer;

use super::slots::Slots;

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

#[inline(always)]
fn recent_position(view: u128) -> usize {
    let folded = (view as u64).rotate_left(29) ^ (view >> 64) as u64 ^ (view >> 96) as u64;
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize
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
        let (mut numbers, mut unknown) = (vec![0; views.len()], Vec::new());
        for (row, (number, &view)) in numbers.iter_mut().zip(views.iter()).enumerate() {
            match self.recent[recent_position(view)] {
                (known, found, era) if known == view && era == self.era => *number = found.into(),
                _ => unknown.push(row),
            }
        }
        let found = self.intern(unknown.iter().map(|&row| strings.value(row)));
        for (row, number) in unknown.into_iter().zip(found) {
            numbers[row] = number;
            self.recent[recent_position(views[row])] = (views[row], number as u32, self.era);
        }
        numbers
    }

    pub fn intern<'a>(&mut self, strings: impl Iterator<Item = &'a [u8]> + Clone) -> Vec<i64> {
        let hash = |bytes: &[u8]| {
            let mut hasher = self.hasher.build_hasher();
            hasher.write(bytes);
            hasher.finish()
        };
        let hashes: Vec<u64> = strings.clone().map(hash).collect();
        self.slots.prepare(self.strings.len() + hashes.len(), &hashes);
        let number = |(bytes, hash): (&[u8], u64)| {
            let new = self.strings.len() as u32;
            let found = self.slots.find_or_add(hash, new, |known| self.strings.get_value(known) == bytes);
            if found == new {
                self.strings.append_value(bytes);
            }
            i64::from(found)
        };
        strings.zip(hashes).map(number).collect()
    }

    /// By number.
    pub fn finish(mut self) -> BinaryViewArray {
        self.strings.finish()
    }
}
