//! Following a path through a value's bytes. Only the value at its end is decoded, which saves the checks that
//! a [`Json`] makes of every header and key on the way.

use std::cmp::Ordering;

use super::layout::{ARRAY, OBJECT};
use super::{Json, Number, Step, parse_index, position};
use crate::values::views::short_word;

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

    #[inline(always)]
    fn get(self, index: usize) -> Option<usize> {
        if self.width == 1 {
            return self.bytes.get(index).map(|&byte| usize::from(byte));
        }
        Some(match *self.bytes.get(index * self.width..(index + 1) * self.width)? {
            [low, high] => u16::from_le_bytes([low, high]).into(),
            ref bytes => bytes.iter().rev().fold(0, |number, &byte| (number << 8) | usize::from(byte)),
        })
    }
}

/// The head of an object or array.
#[derive(Clone, Copy)]
struct Items<'a> {
    is_object: bool,
    count: usize,
    ids: Numbers<'a>,
    offsets: Numbers<'a>,
    values: &'a [u8],
}

impl<'a> Items<'a> {
    /// `None` for a scalar.
    #[inline]
    fn of(value: &'a [u8]) -> Option<Self> {
        let (&header, mut rest) = value.split_first()?;
        let (is_large, id_width) = match header & 3 {
            OBJECT => (header & 0x40 != 0, ((header >> 4) & 3) + 1),
            ARRAY => (header & 0x10 != 0, 0),
            _ => return None,
        };
        let count = Numbers::take(&mut rest, 1, if is_large { 4 } else { 1 })?.get(0)?;
        let ids = Numbers::take(&mut rest, count, id_width)?;
        let offsets = Numbers::take(&mut rest, count + 1, ((header >> 2) & 3) + 1)?;
        Some(Self { is_object: header & 3 == OBJECT, count, ids, offsets, values: rest })
    }

    #[inline]
    fn value(self, at: usize) -> Option<&'a [u8]> {
        self.values.get(self.offsets.get(at)?..)
    }
}

/// A value's bytes run on to the end of its document.
#[derive(Clone, Copy)]
pub(crate) struct Document<'a> {
    bytes: &'a [u8],
    offsets: Numbers<'a>,
    names: &'a [u8],
    pub root: &'a [u8],
}

impl<'a> Document<'a> {
    #[inline]
    pub fn open(bytes: &'a [u8]) -> Option<Self> {
        let (&header, mut rest) = bytes.split_first()?;
        let width = (header >> 6) + 1;
        let count = Numbers::take(&mut rest, 1, width)?.get(0)?;
        let offsets = Numbers::take(&mut rest, count + 1, width)?;
        let (names, root) = rest.split_at_checked(offsets.get(count)?)?;
        Some(Self { bytes, offsets, names, root })
    }

    #[inline]
    fn name(self, id: usize) -> Option<&'a [u8]> {
        self.names.get(self.offsets.get(id)?..self.offsets.get(id + 1)?)
    }

    /// Of its keys, in the order of their ids.
    pub fn names(self) -> impl Iterator<Item = &'a [u8]> {
        (0..).map_while(move |id| self.name(id))
    }

    pub fn metadata(self) -> &'a [u8] {
        &self.bytes[..self.bytes.len() - self.root.len()]
    }

    /// An array's element, or an object's member with its key.
    #[inline]
    pub fn item(self, value: &'a [u8], position: usize) -> Option<(Option<&'a [u8]>, &'a [u8])> {
        let items = Items::of(value).filter(|items| position < items.count)?;
        let key = if items.is_object { Some(self.name(items.ids.get(position)?)?) } else { None };
        Some((key, items.value(position)?))
    }

    /// Short strings, booleans and integers, which most values are, need no look at the metadata.
    #[inline(always)]
    pub fn decode(self, value: &'a [u8]) -> Json<'a> {
        match value {
            [header, rest @ ..]
                if header & 3 == 1
                    && let Some(text) = rest.get(..usize::from(header >> 2)).and_then(short_text) =>
            {
                Json::String(text)
            }
            [header @ (4 | 8), ..] => Json::Bool(*header == 4),
            // Of one, two, four or eight bytes.
            [header, rest @ ..]
                if let (0, kind @ 3..=6) = (header & 3, header >> 2)
                    && let Some([lower @ .., top]) = rest.get(..1usize << (kind - 3)) =>
            {
                let high = i64::from(*top as i8);
                Json::Number(Number::integer(
                    lower.iter().rev().fold(high, |high, &byte| (high << 8) | i64::from(byte)),
                ))
            }
            _ => Json::within(self.bytes, value),
        }
    }

    #[inline(always)]
    pub fn find(self, start: &'a [u8], steps: &[Step]) -> Option<Json<'a>> {
        Some(self.decode(self.locate(start, steps)?))
    }

    #[inline(always)]
    pub fn locate(self, start: &'a [u8], steps: &[Step]) -> Option<&'a [u8]> {
        steps.iter().try_fold(start, |value, step| self.follow(value, step))
    }

    /// The value whose bytes, to the end of the document, are this many.
    #[inline(always)]
    pub fn value_of_length(self, length: usize) -> Option<&'a [u8]> {
        self.root.get(self.root.len().checked_sub(length)?..).filter(|value| !value.is_empty())
    }

    #[inline]
    fn follow(self, value: &'a [u8], step: &Step) -> Option<&'a [u8]> {
        let Some(items) = Items::of(value) else {
            let Step::LooseIndex(index) = step else { return None };
            return position(*index, 1).and(Some(value));
        };
        let at = match (items.is_object, step) {
            (true, Step::Key(key) | Step::KeyOrIndex(key)) => {
                search(items.count, |at| Some(self.name(items.ids.get(at)?)?.iter().cmp(key.as_bytes())))
            }
            (false, Step::Index(index) | Step::LooseIndex(index)) => position(*index, items.count),
            (false, Step::KeyOrIndex(key)) => position(parse_index(key)?, items.count),
            _ => None,
        };
        items.value(at?)
    }
}

/// Each key's id, and its value. Empty unless `value` is an object.
#[inline(always)]
pub(super) fn members(value: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let object = Items::of(value).filter(|items| items.is_object);
    (0..object.map_or(0, |object| object.count)).map_while(move |at| object?.ids.get(at).zip(object?.value(at)))
}

/// [`members`], with a loop of its own for each of the usual widths.
#[inline(always)]
pub(super) fn visit_members<'a>(value: &'a [u8], mut visit: impl FnMut(usize, &'a [u8])) {
    let Some(Items { is_object: true, ids, offsets, values, .. }) = Items::of(value) else { return };
    let mut at = |id: &u8, offset: u16| visit(usize::from(*id), values.get(usize::from(offset)..).unwrap_or_default());
    match (ids.width, offsets.width) {
        (1, 1) => ids.bytes.iter().zip(offsets.bytes).for_each(|(id, offset)| at(id, (*offset).into())),
        (1, 2) => {
            ids.bytes.iter().zip(offsets.bytes.as_chunks().0).for_each(|(id, it)| at(id, u16::from_le_bytes(*it)))
        }
        _ => members(value).for_each(|(id, member)| visit(id, member)),
    }
}

/// The values in an object or array, if `opens`, which is told whether it is an object.
#[inline(always)]
pub fn items(value: &[u8], opens: impl FnOnce(bool) -> bool) -> impl Iterator<Item = &[u8]> {
    let opened = Items::of(value).filter(|items| opens(items.is_object));
    (0..opened.map_or(0, |items| items.count)).map_while(move |at| opened?.value(at))
}

/// Empty unless `value` is an array.
#[inline(always)]
pub(super) fn elements(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    items(value, |is_object| !is_object)
}

#[inline(always)]
fn short_text(bytes: &[u8]) -> Option<&str> {
    let is_ascii =
        if bytes.len() <= 16 { short_word(bytes) & u128::from_ne_bytes([0x80; 16]) == 0 } else { bytes.is_ascii() };
    // SAFETY: ASCII is UTF-8.
    if is_ascii { Some(unsafe { std::str::from_utf8_unchecked(bytes) }) } else { std::str::from_utf8(bytes).ok() }
}

pub fn find<'a>(bytes: &'a [u8], steps: &[Step]) -> Option<Json<'a>> {
    let document = Document::open(bytes)?;
    document.find(document.root, steps)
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
