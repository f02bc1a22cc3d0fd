//! Building a column of strings or bytes. Arrow's own builder has a case for each short length, and so
//! mispredicts a branch for most values.

use arrow::array::MAX_INLINE_VIEW_LEN;
use arrow::buffer::{Buffer, ScalarBuffer};

const FIRST_BLOCK_BYTES: usize = 16 << 10;
const MAX_BLOCK_BYTES: usize = 2 << 20;

/// At most 16 bytes as a little-endian number. Two reads that overlap take the place of a loop.
#[inline(always)]
pub(super) fn short_word(bytes: &[u8]) -> u128 {
    let length = bytes.len();
    if let Some((low, high)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(*low)) | (u128::from(u64::from_le_bytes(*high)) << (8 * (length - 8)))
    } else if let Some((low, high)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        (u64::from(u32::from_le_bytes(*low)) | (u64::from(u32::from_le_bytes(*high)) << (8 * (length - 4)))).into()
    } else if length > 0 {
        let byte = |at: usize| u32::from(bytes[at]) << (8 * at);
        (byte(0) | byte(length / 2) | byte(length - 1)).into()
    } else {
        0
    }
}

#[derive(Default)]
pub(super) struct Views {
    views: Vec<u128>,
    full: Vec<Buffer>,
    block: Vec<u8>,
}

impl Views {
    pub fn reserve(&mut self, rows: usize) {
        self.views.reserve(rows);
    }

    /// The value must be shorter than 4 GiB.
    #[inline(always)]
    pub fn push(&mut self, value: &[u8]) {
        let rest = if value.len() <= MAX_INLINE_VIEW_LEN as usize {
            short_word(value)
        } else {
            if self.block.capacity() - self.block.len() < value.len() {
                self.start_block(value.len());
            }
            let place = ((self.block.len() as u128) << 64) | ((self.full.len() as u128) << 32);
            self.block.extend_from_slice(value);
            place | short_word(&value[..4])
        };
        self.views.push((rest << 32) | value.len() as u128);
    }

    #[cold]
    fn start_block(&mut self, least_bytes: usize) {
        let bytes = (2 * self.block.capacity()).clamp(FIRST_BLOCK_BYTES, MAX_BLOCK_BYTES).max(least_bytes);
        let block = std::mem::replace(&mut self.block, Vec::with_capacity(bytes));
        self.full.extend((!block.is_empty()).then(|| block.into()));
    }

    pub fn finish(&mut self) -> (ScalarBuffer<u128>, Vec<Buffer>) {
        let Self { views, mut full, block } = std::mem::take(self);
        full.extend((!block.is_empty()).then(|| block.into()));
        (views.into(), full)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::BinaryViewArray;

    use super::*;

    #[test]
    fn values_of_every_length_are_valid_views() {
        let bytes: Vec<u8> = (1..=u8::MAX).cycle().take(MAX_BLOCK_BYTES + 1).collect();
        let values: Vec<&[u8]> = (0..400).chain([bytes.len(), 13]).map(|length| &bytes[..length]).collect();
        let mut column = Views::default();
        values.iter().for_each(|value| column.push(value));
        let (views, blocks) = column.finish();
        assert!(BinaryViewArray::try_new(views, blocks, None).unwrap().iter().flatten().eq(values));
    }
}
