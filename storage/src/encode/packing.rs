//! Parquet's ways of writing integers in few bits.

use arrow::buffer::BooleanBuffer;

use crate::stats::extremes;

const BLOCK_VALUES: usize = 512;
const MINIBLOCK_VALUES: usize = 128;
const MINIBLOCKS: usize = BLOCK_VALUES / MINIBLOCK_VALUES;

fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn write_zigzag(number: i64, out: &mut Vec<u8>) {
    write_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

fn bits_of(number: i64) -> u32 {
    i64::BITS - number.leading_zeros()
}

/// Each number's `width` bits, lowest first, with zeros after them to make up `count` numbers.
#[inline(always)]
fn pack(numbers: &[i64], count: usize, width: u32, out: &mut Vec<u8>) {
    let end = out.len() + count * width as usize / 8;
    let (mut word, mut filled) = (0u64, 0);
    for &number in numbers {
        word |= (number as u64) << filled;
        filled += width;
        if filled >= u64::BITS {
            out.extend_from_slice(&word.to_le_bytes());
            filled -= u64::BITS;
            word = (number as u64).unbounded_shr(width - filled);
        }
    }
    out.extend_from_slice(&word.to_le_bytes());
    out.resize(end, 0);
}

/// `DELTA_BINARY_PACKED`. The differences of a narrow column wrap at 32 bits, as they do in its readers.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
pub fn write_deltas(numbers: &[i64], is_narrow: bool, out: &mut Vec<u8>) {
    [BLOCK_VALUES, MINIBLOCKS, numbers.len()].into_iter().for_each(|count| write_varint(count as u64, out));
    write_zigzag(numbers.first().copied().unwrap_or(0), out);
    let (unused_bits, mut room) = (if is_narrow { 32 } else { 0 }, [0i64; BLOCK_VALUES]);
    for (earlier, later) in numbers.chunks(BLOCK_VALUES).zip(numbers.get(1..).unwrap_or_default().chunks(BLOCK_VALUES))
    {
        let deltas = &mut room[..later.len()];
        for ((delta, later), earlier) in deltas.iter_mut().zip(later).zip(earlier) {
            *delta = (later.wrapping_sub(*earlier) << unused_bits) >> unused_bits;
        }
        let (least, _) = extremes(deltas).unwrap_or_default();
        deltas.iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least));
        let mut widths = [0; MINIBLOCKS];
        for (width, miniblock) in widths.iter_mut().zip(deltas.chunks(MINIBLOCK_VALUES)) {
            *width = bits_of(miniblock.iter().fold(0, |all, delta| all | delta)) as u8;
        }
        write_zigzag(least, out);
        out.extend_from_slice(&widths);
        for (width, miniblock) in widths.into_iter().zip(deltas.chunks(MINIBLOCK_VALUES)) {
            pack(miniblock, MINIBLOCK_VALUES, width.into(), out);
        }
    }
}

/// `RLE_DICTIONARY`, as a single run. Repeats within it are left to the page's compression.
#[multiversion::multiversion(targets("x86_64+avx2+bmi2"))]
pub fn write_codes(codes: &[i64], out: &mut Vec<u8>) {
    let (least, greatest) = extremes(codes).unwrap_or_default();
    let width = bits_of(greatest).max(1);
    out.push(width as u8);
    if least == greatest {
        write_varint((codes.len() as u64) << 1, out);
        out.extend_from_slice(&least.to_le_bytes()[..width.div_ceil(8) as usize]);
    } else {
        write_varint((codes.len().div_ceil(8) as u64) << 1 | 1, out);
        pack(codes, codes.len().next_multiple_of(8), width, out);
    }
}

/// A page's definition levels, after their length. Packed, they are Arrow's own bitmap.
pub fn write_presence(present: &BooleanBuffer, out: &mut Vec<u8>) {
    let (start, count) = (out.len(), present.count_set_bits());
    out.extend_from_slice(&[0; 4]);
    if count == 0 || count == present.len() {
        write_varint((present.len() as u64) << 1, out);
        out.push(u8::from(count > 0));
    } else {
        let bytes = present.len().div_ceil(8);
        write_varint((bytes as u64) << 1 | 1, out);
        out.extend_from_slice(&present.sliced()[..bytes]);
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
