//! Following a path through a value's bytes. Only the value at its end is decoded, which saves the checks that
//! a [`Json`] makes of every header and key on the way.

use std::cmp::Ordering;

use super::encoder::{ARRAY, OBJECT};
use super::{Json, Step, parse_index, position};

/// Little-endian numbers of one width, side by side.
#[derive(Clone, Copy)]
struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Numbers<'a> {
    /// Moves `rest` past them.
    #[inline]
    fn take(rest: &mut &'a [u8], count: usize, width: u8) -> Option<Self> {
        let width = usize::from(width);
        let (bytes, after) = rest.split_at_checked(count * width)?;
        *rest = after;
        Some(Self { bytes, width })
    }

    #[inline]
    fn get(self, index: usize) -> Option<usize> {
        if self.width == 1 {
            return self.bytes.get(index).map(|&byte| usize::from(byte));
        }
        let bytes = self.bytes.get(index * self.width..(index + 1) * self.width)?;
        Some(bytes.iter().rev().fold(0, |number, &byte| (number << 8) | usize::from(byte)))
    }
}

pub fn find<'a>(bytes: &'a [u8], steps: &[Step]) -> Option<Json<'a>> {
    let (&header, mut rest) = bytes.split_first()?;
    let width = (header >> 6) + 1;
    let count = Numbers::take(&mut rest, 1, width)?.get(0)?;
    let offsets = Numbers::take(&mut rest, count + 1, width)?;
    let (names, root) = rest.split_at_checked(offsets.get(count)?)?;
    let name = |id: usize| names.get(offsets.get(id)?..offsets.get(id + 1)?);
    let value = steps.iter().try_fold(root, |value, step| follow(value, step, &name))?;
    Some(Json::within(bytes, value))
}

/// A value's bytes run on to the end of its document.
#[inline]
fn follow<'a>(value: &'a [u8], step: &Step, name: &impl Fn(usize) -> Option<&'a [u8]>) -> Option<&'a [u8]> {
    let (&header, mut rest) = value.split_first()?;
    let (is_large, id_width) = match (header & 3, step) {
        (OBJECT, _) => (header & 0x40 != 0, ((header >> 4) & 3) + 1),
        (ARRAY, _) => (header & 0x10 != 0, 0),
        (_, Step::LooseIndex(index)) => return position(*index, 1).and(Some(value)),
        _ => return None,
    };
    let count = Numbers::take(&mut rest, 1, if is_large { 4 } else { 1 })?.get(0)?;
    let ids = Numbers::take(&mut rest, count, id_width)?;
    let offsets = Numbers::take(&mut rest, count + 1, ((header >> 2) & 3) + 1)?;
    let at = match (header & 3, step) {
        (OBJECT, Step::Key(key) | Step::KeyOrIndex(key)) => {
            search(count, |at| Some(name(ids.get(at)?)?.iter().cmp(key.as_bytes())))
        }
        (ARRAY, Step::Index(index) | Step::LooseIndex(index)) => position(*index, count),
        (ARRAY, Step::KeyOrIndex(key)) => position(parse_index(key)?, count),
        _ => None,
    };
    rest.get(offsets.get(at?)?..)
}

#[inline]
fn search(count: usize, compare: impl Fn(usize) -> Option<Ordering>) -> Option<usize> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = (low + high) / 2;
        match compare(middle)? {
            Ordering::Less => low = middle + 1,
            Ordering::Equal => return Some(middle),
            Ordering::Greater => high = middle,
        }
    }
    None
}
