//! Plain numbers, read without the parser that takes every spelling. What is declined here goes to that one.

use super::Cell;

const MAX_DIGITS: usize = 18;
const POWERS_OF_TEN: [i64; MAX_DIGITS + 1] = {
    let (mut powers, mut exponent) = ([1; MAX_DIGITS + 1], 1);
    while exponent <= MAX_DIGITS {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

/// Plain digits, as an integer with `scale` decimals. Anything else gives `None`, as does a leading zero.
#[inline(always)]
pub(super) fn number(text: &[u8], cell: Cell, scale: u8, may_have_point: bool) -> Option<i64> {
    let is_negative = text.get(cell.start as usize) == Some(&b'-');
    let start = cell.start as usize + usize::from(is_negative);
    let length = (cell.end as usize).checked_sub(start)?;
    let (value, decimals) = match text[start..].first_chunk() {
        Some(eight) if (1..=8).contains(&length) => short(u64::from_le_bytes(*eight), length)?,
        _ => long(&text[start..start + length])?,
    };
    if decimals > 0 && !may_have_point {
        return None;
    }
    let value = value.checked_mul(*POWERS_OF_TEN.get(usize::from(scale).checked_sub(decimals)?)?)?;
    Some(if is_negative { -value } else { value })
}

/// The digits in the first `length` bytes of `word`, and how many follow a point. No branch depends on the length.
#[inline(always)]
fn short(word: u64, length: usize) -> Option<(i64, usize)> {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    // Zeros come in at the front, and what follows the number drops off the end.
    let mut digits = (word ^ each(b'0')) << (8 * (8 - length));
    let (others, mut decimals) = ((digits.wrapping_add(each(0x80 - 10)) | digits) & each(0x80), 0);
    if others != 0 {
        let at = others.trailing_zeros() as usize / 8;
        decimals = 7 - at;
        let is_point = others & (others - 1) == 0 && (digits >> (8 * at)) as u8 == b'.' ^ b'0';
        if !is_point || decimals == 0 || decimals + 1 == length {
            return None;
        }
        let whole = (1 << (8 * at)) - 1;
        digits = ((digits & whole) << 8) | (digits & (!whole << 8));
    }
    if (word as u8 == b'0') & (length - decimals - usize::from(decimals > 0) > 1) {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((((fours & 0xffff) * 10_000 + (fours >> 32)) as i64, decimals))
}

fn long(text: &[u8]) -> Option<(i64, usize)> {
    if text.len() > MAX_DIGITS || !matches!(text, [b'0'] | [b'0', b'.', ..] | [b'1'..=b'9', ..]) {
        return None;
    }
    let (mut value, mut decimals) = (0, 0);
    for (at, &byte) in text.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + i64::from(digit),
            _ if byte == b'.' && decimals == 0 && at + 1 < text.len() => decimals = text.len() - at - 1,
            _ => return None,
        }
    }
    Some((value, decimals))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn a_word_at_once_reads_as_byte_by_byte(
            text in "[0-9]{0,4}[-./:é0-9]{0,2}[0-9]{1,4}[.,0-9]{8}",
            length in 1..=8usize,
        ) {
            let word = u64::from_le_bytes(*text.as_bytes().first_chunk().unwrap());
            prop_assert_eq!(short(word, length), long(&text.as_bytes()[..length]));
        }
    }
}
