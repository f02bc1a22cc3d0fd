//! A document's scalars, encoded end to end in the order in which they are read.

use std::ops::Range;

use parquet_variant::Variant;
use staddle_catalog::{Error, Result};

use super::{Number, check_size};

/// A short value is copied with its neighbours, as this many bytes: a fixed length needs no call and no branch.
pub(super) const COPY_BYTES: usize = 64;

/// The low two bits of such a value's first byte.
const SHORT_STRING: u8 = 1;
const MAX_SHORT_STRING_BYTES: usize = 63;
/// The metadata of a document without objects: a version, a count and the end of the names.
const NO_KEYS: [u8; 3] = [1, 0, 0];

/// Parquet's numbers for the primitive types that JSON needs.
enum Primitive {
    Null = 0,
    True = 1,
    False = 2,
    Int8 = 3,
    Int16 = 4,
    Int32 = 5,
    Int64 = 6,
    Double = 7,
    Decimal4 = 8,
    Decimal8 = 9,
    Decimal16 = 10,
    String = 16,
}

/// The first and only byte of JSON's null.
pub(super) const NULL: u8 = Primitive::Null as u8;

/// If `value` starts with a string: its length, and all that follows its header.
#[inline(always)]
pub(super) fn string_in(value: &[u8]) -> Option<(usize, &[u8])> {
    match value.split_first()? {
        (first, rest) if first & 3 == SHORT_STRING => Some((usize::from(first >> 2), rest)),
        (&first, rest) if first == (Primitive::String as u8) << 2 => {
            rest.split_first_chunk().map(|(length, rest)| (u32::from_le_bytes(*length) as usize, rest))
        }
        _ => None,
    }
}

/// What follows a scalar's first byte.
fn payload_bytes(value: &[u8]) -> usize {
    /// By [`Primitive`], up to the strings.
    const FIXED: [usize; 11] = [0, 0, 0, 1, 2, 4, 8, 8, 5, 9, 17];
    let detail = usize::from(value[0] >> 2);
    let long_string = || 4 + u32::from_le_bytes([value[1], value[2], value[3], value[4]]) as usize;
    if value[0] & 3 == SHORT_STRING { detail } else { FIXED.get(detail).copied().unwrap_or_else(long_string) }
}

#[derive(Default)]
pub(super) struct Scalars {
    /// [`COPY_BYTES`] of room come before the first.
    pub bytes: Vec<u8>,
    /// How much of `bytes` counts.
    pub used: usize,
    /// Where the first starts, and then where each ends.
    ends: Vec<u32>,
}

impl Scalars {
    #[inline]
    pub fn clear(&mut self) {
        self.ends.clear();
        self.used = 0;
        self.room(COPY_BYTES);
        self.end_after(COPY_BYTES);
    }

    pub fn latest(&self) -> usize {
        self.ends.len() - 2
    }

    #[inline(always)]
    pub fn place(&self, scalar: usize) -> Range<usize> {
        self.ends[scalar] as usize..self.ends[scalar + 1] as usize
    }

    /// The only one, as a document.
    pub fn alone(&mut self) -> &[u8] {
        let start = COPY_BYTES - NO_KEYS.len();
        self.bytes[start..COPY_BYTES].copy_from_slice(&NO_KEYS);
        &self.bytes[start..self.used]
    }

    #[inline(always)]
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.bytes.len() < self.used + bytes {
            std::hint::cold_path();
            self.bytes.resize(self.used + bytes, 0);
        }
        &mut self.bytes[self.used..][..bytes]
    }

    #[inline(always)]
    fn end_after(&mut self, bytes: usize) {
        self.used += bytes;
        self.ends.push(self.used as u32);
    }

    /// Only `length` bytes of `rest` count.
    #[inline(always)]
    fn push(&mut self, first: u8, lead: &[u8], rest: &[u8], length: usize) {
        let room = self.room(1 + lead.len() + rest.len());
        room[0] = first;
        room[1..=lead.len()].copy_from_slice(lead);
        room[1 + lead.len()..].copy_from_slice(rest);
        self.end_after(1 + lead.len() + length);
    }

    #[inline(always)]
    fn primitive(&mut self, primitive: Primitive, lead: &[u8], rest: &[u8]) {
        self.push((primitive as u8) << 2, lead, rest, rest.len());
    }

    /// The one that `encoded` starts with.
    pub fn copy(&mut self, encoded: &[u8]) {
        let length = payload_bytes(encoded);
        self.push(encoded[0], &[], &encoded[1..=length], length);
    }

    /// `None` is null.
    #[inline(always)]
    pub fn constant(&mut self, value: Option<bool>) {
        let primitive = value.map_or(Primitive::Null, |value| if value { Primitive::True } else { Primitive::False });
        self.primitive(primitive, &[], &[]);
    }

    #[inline(always)]
    pub fn integer(&mut self, value: i64) {
        let bits = i64::BITS + 1 - (value ^ (value >> 63)).leading_zeros();
        // One, two, four or eight bytes, whose types have consecutive numbers.
        let size = u8::from(bits > 8) + u8::from(bits > 16) + u8::from(bits > 32);
        self.push((Primitive::Int8 as u8 + size) << 2, &[], &value.to_le_bytes(), 1 << size);
    }

    #[inline]
    pub fn number(&mut self, number: Number) -> Result<()> {
        use Primitive::{Decimal4, Decimal8, Decimal16, Double, Int8, Int16, Int32, Int64};
        match number.to_variant()? {
            Variant::Int8(value) => self.primitive(Int8, &[], &value.to_le_bytes()),
            Variant::Int16(value) => self.primitive(Int16, &[], &value.to_le_bytes()),
            Variant::Int32(value) => self.primitive(Int32, &[], &value.to_le_bytes()),
            Variant::Int64(value) => self.primitive(Int64, &[], &value.to_le_bytes()),
            Variant::Double(value) => self.primitive(Double, &[], &value.to_le_bytes()),
            Variant::Decimal4(value) => self.primitive(Decimal4, &[value.scale()], &value.integer().to_le_bytes()),
            Variant::Decimal8(value) => self.primitive(Decimal8, &[value.scale()], &value.integer().to_le_bytes()),
            Variant::Decimal16(value) => self.primitive(Decimal16, &[value.scale()], &value.integer().to_le_bytes()),
            other => return Err(Error::internal(format_args!("{other:?} is not a number"))),
        }
        Ok(())
    }

    #[inline]
    pub fn string(&mut self, string: &str) -> Result<()> {
        check_size(self.used + string.len())?;
        if string.len() <= MAX_SHORT_STRING_BYTES {
            self.short_string(string.as_bytes(), string.len());
        } else {
            self.primitive(Primitive::String, &(string.len() as u32).to_le_bytes(), string.as_bytes());
        }
        Ok(())
    }

    /// The first `length` bytes of `text`, which must be UTF-8 and fewer than [`COPY_BYTES`].
    #[inline(always)]
    pub fn short_string(&mut self, text: &[u8], length: usize) {
        self.push(((length as u8) << 2) | SHORT_STRING, &[], text, length);
    }
}
