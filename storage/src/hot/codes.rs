//! Unsigned integers at the narrowest width that holds them, and the loops that filter them.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Rows, Selection};
use crate::stats::extremes;
use crate::types::Integer;

const BLOCK_ROWS: usize = 4096;
const BLOCK_WORDS: usize = BLOCK_ROWS / 64;
/// With fewer rows of 64 left, testing just those beats testing all.
const SPARSE_ROWS: u32 = 14;

#[derive(Debug, Serialize, Deserialize)]
enum Values {
    #[serde(with = "raw")]
    U8(Vec<u8>),
    #[serde(with = "raw")]
    U16(Vec<u16>),
    #[serde(with = "raw")]
    U32(Vec<u32>),
    #[serde(with = "raw")]
    U64(Vec<u64>),
}

macro_rules! with_values {
    ($codes:expr, |$values:ident| $body:expr) => {
        match &$codes.values {
            Values::U8($values) => $body,
            Values::U16($values) => $body,
            Values::U32($values) => $body,
            Values::U64($values) => $body,
        }
    };
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Codes {
    values: Values,
    /// The least and greatest code in each block.
    blocks: Vec<(u64, u64)>,
    pub max: u64,
}

impl Codes {
    /// No code may exceed `max`.
    pub fn new(codes: impl Iterator<Item = u64>, max: u64) -> Self {
        let values = match max {
            0..0x100 => Values::U8(codes.map(|code| code as u8).collect()),
            0x100..0x1_0000 => Values::U16(codes.map(|code| code as u16).collect()),
            0x1_0000..0x1_0000_0000 => Values::U32(codes.map(|code| code as u32).collect()),
            _ => Values::U64(codes.collect()),
        };
        let mut codes = Self { values, blocks: Vec::new(), max };
        codes.blocks = with_values!(codes, |values| {
            let blocks = values.chunks(BLOCK_ROWS).filter_map(extremes);
            blocks.map(|(min, max)| (min.low_bits() as u64, max.low_bits() as u64)).collect()
        });
        codes
    }

    pub fn memory_bytes(&self) -> usize {
        with_values!(self, |values| size_of_val(values.as_slice())) + size_of_val(self.blocks.as_slice())
    }

    /// Keeps the rows whose code is in one of `runs`.
    pub fn retain_runs(&self, runs: &[RangeInclusive<u64>], selection: &mut Selection) {
        with_values!(self, |values| {
            let blocks = values.chunks(BLOCK_ROWS).zip(selection.words.chunks_mut(BLOCK_WORDS)).zip(&self.blocks);
            for ((values, words), &(min, max)) in blocks {
                if runs.iter().any(|run| run.contains(&min) && run.contains(&max))
                    || words.iter().all(|&word| word == 0)
                {
                    continue;
                }
                let mut matches = [0; BLOCK_WORDS];
                for run in runs.iter().filter(|run| *run.start() <= max && *run.end() >= min) {
                    let [low, high] = [*run.start(), *run.end().min(&max)].map(|end| Integer::wrap(end as i64));
                    mark_between(values, low, high, &mut matches);
                }
                words.iter_mut().zip(matches).for_each(|(word, matches)| *word &= matches);
            }
        })
    }

    /// Keeps the rows whose code passes `test`.
    pub fn retain(&self, selection: &mut Selection, test: impl Fn(u64) -> bool + Copy) {
        with_values!(self, |values| retain_passing(values, &mut selection.words, test))
    }

    /// Keeps the rows for which bit `code + shift` is set. The last word of `bits` must be zero.
    pub fn retain_members(&self, bits: &[u64], shift: i64, selection: &mut Selection) {
        const SMALL: u64 = 1 << 30;
        let Some(last) = bits.len().checked_sub(1) else { return };
        if self.max >= SMALL || shift.unsigned_abs() >= SMALL || bits.len() as u64 * 64 >= SMALL {
            return self.retain(selection, move |code| {
                let bit = code.wrapping_add(shift as u64);
                bits[(bit as usize / 64).min(last)] >> (bit % 64) & 1 != 0
            });
        }
        // In 32 bits throughout, this compiles to gathers.
        let (halves, last, shift) = (bits.as_ptr().cast::<u32>(), 2 * last as u32, shift as u32);
        self.retain(selection, move |code| {
            let bit = (code as u32).wrapping_add(shift);
            let half = (bit / 32).min(last) ^ u32::from(cfg!(target_endian = "big"));
            // SAFETY: `half` is at most one more than `last`, and so within the last word.
            (unsafe { *halves.add(half as usize) }) >> (bit % 32) & 1 != 0
        });
    }

    pub fn decode<T>(&self, rows: &Rows, decode: impl Fn(u64) -> T + Copy) -> Vec<T> {
        with_values!(self, |values| decode_rows(values, rows, decode))
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq", "x86_64+avx2"))]
fn mark_between<T: Integer>(values: &[T], low: T, high: T, matches: &mut [u64; BLOCK_WORDS]) {
    // Comparing into bytes and then packing them is the form that compilers vectorize at every width.
    let mut verdicts = [0u8; BLOCK_ROWS];
    for (verdict, &value) in verdicts.iter_mut().zip(values) {
        *verdict = u8::from((value >= low) & (value <= high));
    }
    for (word, verdicts) in matches.iter_mut().zip(verdicts.as_chunks::<64>().0) {
        *word |= pack(verdicts);
    }
}

/// Each byte must be 0 or 1.
#[inline(always)]
fn pack(verdicts: &[u8; 64]) -> u64 {
    // The product gathers the low bit of each of eight bytes into the top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    verdicts.as_chunks::<8>().0.iter().enumerate().fold(0, |word, (index, eight)| word | gather(eight) << (8 * index))
}

#[multiversion::multiversion(targets(
    "x86_64+avx512f+avx512bw+avx512vl+avx512dq+bmi1+bmi2+popcnt",
    "x86_64+avx2+bmi1+bmi2+popcnt"
))]
fn retain_passing<T: Integer, F: Fn(u64) -> bool + Copy>(values: &[T], words: &mut [u64], test: F) {
    for (values, word) in values.chunks(64).zip(words) {
        if let Some(values) = values.as_array::<64>().filter(|_| word.count_ones() >= SPARSE_ROWS) {
            let mut verdicts = [0u8; 64];
            for (verdict, value) in verdicts.iter_mut().zip(values) {
                *verdict = u8::from(test(value.low_bits() as u64));
            }
            *word &= pack(&verdicts);
        } else {
            let (mut rest, mut kept) = (*word, 0);
            while rest != 0 {
                let row = rest.trailing_zeros();
                kept |= u64::from(test(values[row as usize].low_bits() as u64)) << row;
                rest &= rest - 1;
            }
            *word = kept;
        }
    }
}

/// With loops, since a closure in here could not be inlined into an iterator that lacks these features.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq", "x86_64+avx2"))]
fn decode_rows<C: Integer, T, F: Fn(u64) -> T + Copy>(values: &[C], rows: &Rows, decode: F) -> Vec<T> {
    let mut decoded = Vec::with_capacity(rows.count());
    let room = &mut decoded.spare_capacity_mut()[..rows.count()];
    match rows {
        Rows::Run(run) => {
            for (room, code) in room.iter_mut().zip(&values[run.clone()]) {
                room.write(decode(code.low_bits() as u64));
            }
        }
        Rows::Picked(rows) => {
            for (room, &row) in room.iter_mut().zip(rows) {
                room.write(decode(values[row as usize].low_bits() as u64));
            }
        }
    }
    // SAFETY: either loop wrote one value for each row.
    unsafe { decoded.set_len(rows.count()) };
    decoded
}

/// Serializes a vector as its bytes. Only the machine that wrote them reads them.
mod raw {
    use arrow::buffer::{Buffer, ScalarBuffer};
    use arrow::datatypes::{ArrowNativeType, ToByteSlice};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<T: ArrowNativeType, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(values.to_byte_slice())
    }

    pub fn deserialize<'de, T: ArrowNativeType, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        let aligned = Buffer::from_slice_ref(<&serde_bytes::Bytes>::deserialize(deserializer)?.as_ref());
        Ok(ScalarBuffer::<T>::from(aligned).to_vec())
    }
}
