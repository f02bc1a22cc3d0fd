//! All of a document's encoding that does not depend on its scalars, and putting the two together.
//!
//! A document is written backwards, from the end of the output: a header comes before its items but depends on
//! their sizes, and this way nothing is measured first or moved after.

use std::ops::Range;

use super::scalars::{COPY_BYTES, Scalars};

/// The low two bits of a value's first byte.
pub(super) const PRIMITIVE: u8 = 0;
pub(super) const OBJECT: u8 = 2;
pub(super) const ARRAY: u8 = 3;

/// An offset in its parent, and its own first byte and last offset.
const MAX_HEADER_BYTES_PER_PART: usize = 9;

/// The fewest bytes that hold `number`.
pub(super) fn width_of(number: usize) -> usize {
    (number | 1).ilog2() as usize / 8 + 1
}

#[derive(Clone, Copy)]
enum Part {
    Scalar(u32),
    /// Of the latest `count` values. Its first byte lacks the width of the offsets, and its head ends at `head_end`.
    Header {
        first: u8,
        count: u32,
        head_end: u32,
    },
}

#[derive(Clone, Default)]
pub(super) struct Layout {
    metadata: Vec<u8>,
    /// The last comes first.
    parts: Vec<Part>,
    /// After [`COPY_BYTES`] of room, each header's count and its keys' ids.
    heads: Vec<u8>,
}

/// Buffers that are used again.
#[derive(Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    /// Of the values that have no header over them yet.
    ends: Vec<usize>,
}

/// Copies some of `source` so that it ends at `end`, and says where it starts.
#[inline(always)]
fn copy_before(out: &mut [u8], end: usize, source: &[u8], range: Range<usize>) -> usize {
    let length = range.end - range.start;
    // Both have room at the front, and what lands before the start is written over later.
    match (out[..end].last_chunk_mut::<COPY_BYTES>(), source[..range.end].last_chunk()) {
        (Some(out), Some(bytes)) if length <= COPY_BYTES => *out = *bytes,
        _ => out[end - length..end].copy_from_slice(&source[range]),
    }
    end - length
}

impl Layout {
    pub fn start(&mut self, metadata: &[u8]) {
        metadata.clone_into(&mut self.metadata);
        self.parts.clear();
        self.heads.resize(COPY_BYTES, 0);
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.metadata.len() + size_of_val(self.parts.as_slice()) + self.heads.len()
    }

    #[inline]
    pub fn prepend_scalar(&mut self, scalar: u32) {
        self.parts.push(Part::Scalar(scalar));
    }

    /// `ids` has one for each item, and they ascend. In an array they mean nothing.
    #[inline]
    pub fn prepend_header(
        &mut self,
        kind: u8,
        ids: impl ExactSizeIterator<Item = usize> + DoubleEndedIterator + Clone,
    ) {
        let (count, heads) = (ids.len(), &mut self.heads);
        let mut append = |number: usize, width: usize| {
            heads.extend_from_slice(&(number as u32).to_le_bytes());
            heads.truncate(heads.len() - (4 - width));
        };
        let is_large = count > usize::from(u8::MAX);
        append(count, if is_large { 4 } else { 1 });
        let mut flags = u8::from(is_large);
        if kind == OBJECT {
            let width = width_of(ids.clone().next_back().unwrap_or(0));
            ids.for_each(|id| append(id, width));
            flags = (flags << 2) | (width as u8 - 1);
        }
        self.parts.push(Part::Header { first: (flags << 4) | kind, count: count as u32, head_end: heads.len() as u32 });
    }

    pub fn write<'o>(&self, scalars: &Scalars, Output { bytes, ends }: &'o mut Output) -> &'o [u8] {
        let end = self.metadata.len() + scalars.used + self.heads.len() + self.parts.len() * MAX_HEADER_BYTES_PER_PART;
        bytes.resize(end.max(bytes.len()), 0);
        ends.resize(self.parts.len().max(ends.len()), 0);
        let (out, ends) = (&mut bytes[..end], ends.as_mut_slice());
        let (mut start, mut loose, mut head_start) = (end, 0, COPY_BYTES);
        for &part in &self.parts {
            match part {
                Part::Scalar(scalar) => {
                    ends[loose] = start;
                    start = copy_before(out, start, &scalars.bytes, scalars.place(scalar as usize));
                }
                Part::Header { first, count, head_end } => {
                    // The items' ends, and then their start, are the offsets from last to first.
                    ends[loose] = start;
                    loose -= count as usize;
                    let (items_start, width) = (start, width_of(ends[loose] - start));
                    for item_end in &ends[loose..][..count as usize + 1] {
                        let offset = ((item_end - items_start) as u32) << (8 * (4 - width));
                        out[start - 4..start].copy_from_slice(&offset.to_le_bytes());
                        start -= width;
                    }
                    start = copy_before(out, start, &self.heads, head_start..head_end as usize) - 1;
                    (out[start], head_start) = (first | ((width as u8 - 1) << 2), head_end as usize);
                }
            }
            loose += 1;
        }
        out[start - self.metadata.len()..start].copy_from_slice(&self.metadata);
        &out[start - self.metadata.len()..]
    }
}
