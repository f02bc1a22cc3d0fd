//! A hash table of numbers, whose keys are kept elsewhere.

/// A table this large is not in the processor's nearest caches.
const FAR_SLOTS: usize = 128 * 1024;
/// Up to this size it grows fourfold, since growing is slow and so are collisions.
const MAX_HASTY_SLOTS: usize = 512 * 1024;
/// As many as stay in the nearest cache between being fetched and being used.
pub const FETCHED_ROWS: usize = 256;

/// Linear probing, at most half full. A slot has the high half of a hash, then a number plus one.
pub struct Slots {
    slots: Vec<u64>,
    shift: u32,
}

impl Default for Slots {
    fn default() -> Self {
        Self { slots: vec![0; 2], shift: 63 }
    }
}

impl Slots {
    pub fn memory_bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
    }

    /// Makes room for `count` numbers in all.
    pub fn reserve(&mut self, count: usize) {
        if 2 * count > self.slots.len() {
            let length = (2 * count).next_power_of_two().max(MAX_HASTY_SLOTS.min(4 * self.slots.len()));
            let mut old = std::mem::replace(&mut self.slots, vec![0; length]);
            self.shift = 64 - length.trailing_zeros();
            // Without a branch, which would be mispredicted at every other slot.
            let mut filled = 0;
            for at in 0..old.len() {
                old[filled] = old[at];
                filled += usize::from(old[at] != 0);
            }
            old[..filled].iter().for_each(|&slot| _ = self.find_or_add(slot, slot as u32 - 1, |_| false));
        }
    }

    /// Loads the slots of `hashes`, and then by `touch` their keys. These loads wait for nothing, so their cache
    /// misses overlap.
    #[inline(always)]
    pub fn fetch(&self, hashes: &[u64], touch: impl Fn(usize) -> u64) {
        if self.slots.len() >= FAR_SLOTS {
            let slot = |hash: &u64| self.slots[(hash >> self.shift) as usize];
            std::hint::black_box(hashes.iter().fold(0, |sum, hash| sum ^ slot(hash)));
            let likely =
                |hash: &u64| std::hint::select_unpredictable((slot(hash) ^ hash) >> 32 == 0, slot(hash) as u32, 0);
            std::hint::black_box(
                hashes.iter().fold(0, |sum, hash| sum ^ touch(likely(hash).saturating_sub(1) as usize)),
            );
        }
    }

    /// The number with this hash that `is_same`, or else `new`, which is added.
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u64, new: u32, is_same: impl Fn(usize) -> bool) -> u32 {
        let mut at = (hash >> self.shift) as usize;
        loop {
            let slot = self.slots[at];
            if slot == 0 {
                self.slots[at] = hash >> 32 << 32 | u64::from(new + 1);
                return new;
            }
            if (slot ^ hash) >> 32 == 0 && is_same(slot as u32 as usize - 1) {
                return slot as u32 - 1;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }
}
