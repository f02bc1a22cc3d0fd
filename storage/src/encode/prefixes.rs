//! Strings without the start that they share with the one before, as addresses, times and sorted text do.
//! Cutting it off is quicker than leaving it for compression to find.

const SAMPLED_STRINGS: usize = 64;

#[inline(always)]
pub fn shared_bytes(one: &[u8], other: &[u8]) -> usize {
    let mut shared = 0;
    for (one, other) in one.as_chunks().0.iter().zip(other.as_chunks().0) {
        let difference = u64::from_le_bytes(*one) ^ u64::from_le_bytes(*other);
        if difference != 0 {
            return shared + difference.trailing_zeros() as usize / 8;
        }
        shared += 8;
    }
    shared + one[shared..].iter().zip(&other[shared..]).take_while(|(one, other)| one == other).count()
}

/// Whether the first strings share more than half their bytes.
pub fn share_much<'a>(strings: impl Iterator<Item = &'a [u8]>) -> bool {
    let (mut before, mut shared, mut all) = ([].as_slice(), 0, 0);
    for string in strings.take(SAMPLED_STRINGS) {
        (shared, all, before) = (shared + shared_bytes(before, string), all + string.len(), string);
    }
    2 * shared > all
}
