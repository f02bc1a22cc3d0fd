//! Reading a document that differs from an earlier one only in its scalars, as most of those in a file do.
//!
//!   {"id":7,"tags":["a"]}     has the gaps     {"id":     ,"tags":[     ]}
//!
//! The gaps of earlier documents make a tree. Text that follows a path through it, with a scalar between each gap and
//! the next, is valid and has the layout that is kept at the path's end. So its keys are not looked up, sorted or
//! numbered. Any other text is left to the parser, which also gives the errors.

use wide::u8x16;

use super::layout::Layout;
use super::parser::{read_plain_scalar, read_scalar, read_string};
use super::scalars::{COPY_BYTES, Scalars};

/// Longer documents are seldom alike.
const MAX_TEXT_BYTES: usize = 16 << 10;
/// Keys can be data, such as ids. So a gap has only so many alternatives, and all are forgotten once they take this much.
const MAX_ALTERNATIVES: usize = 8;
const MAX_KEPT_BYTES: usize = 2 << 20;
/// Each miss adds two to the doubt, and each hit takes one off. Past this much, the next documents are not tried.
const MAX_DOUBT: usize = 512;
const UNTRIED_DOCUMENTS: usize = 16_384;
const HEAD_BYTES: usize = 32;

/// A position in `Skeletons::gaps`, in which 0 stands for none.
type Link = u32;

#[derive(Default)]
struct Gap {
    /// The start of `text`.
    head: [u8x16; 2],
    text: Box<[u8]>,
    /// Another that can stand in its place.
    alternative: Link,
    /// The first of those that can come after the next scalar.
    next: Link,
    /// Set if it ends its document.
    layout: Option<Box<Layout>>,
}

impl Gap {
    fn new(text: &[u8]) -> Self {
        let half = |start: usize| u8x16::new(std::array::from_fn(|at| text.get(start + at).copied().unwrap_or(0)));
        Self { head: [0, 16].map(half), text: text.into(), ..Self::default() }
    }

    #[inline(always)]
    fn starts(&self, padded: &[u8]) -> bool {
        let Some(([low, high], _)) = padded.get(..HEAD_BYTES).map(<[u8]>::as_chunks) else { return false };
        let same = |ours: u8x16, theirs: &[u8; 16]| ours.cmp_eq(u8x16::new(*theirs)).move_mask() as u32;
        let same_bytes = (same(self.head[0], low) | (same(self.head[1], high) << 16)).trailing_ones() as usize;
        same_bytes >= self.text.len() || same_bytes == HEAD_BYTES && padded.starts_with(&self.text)
    }
}

#[derive(Default)]
pub(super) struct Skeletons {
    /// The first is no gap, and leads to those that start documents.
    gaps: Vec<Gap>,
    bytes: usize,
    /// The text with zeros after it, so that a fixed number of bytes can be read anywhere.
    padded: Vec<u8>,
    doubt: usize,
    untried: usize,
}

#[inline(always)]
fn starts_scalar(byte: u8) -> bool {
    matches!(byte, b'"' | b'-' | b'0'..=b'9' | b't' | b'f' | b'n')
}

/// Of a valid document.
fn gaps_of(text: &str) -> Option<Vec<&[u8]>> {
    let (mut gaps, mut start, mut rest) = (Vec::new(), 0, text);
    while let Some(skipped) = rest.bytes().position(starts_scalar) {
        rest = &rest[skipped..];
        let end = text.len() - rest.len();
        if rest.starts_with('"') {
            read_string(&mut rest).ok()?;
        } else {
            rest = rest.trim_start_matches(|next: char| next.is_ascii_alphanumeric() || "+-.".contains(next));
        }
        if !rest.trim_ascii_start().starts_with(':') {
            gaps.push(&text.as_bytes()[start..end]);
            start = text.len() - rest.len();
        }
    }
    gaps.push(&text.as_bytes()[start..]);
    Some(gaps)
}

impl Skeletons {
    #[inline]
    pub fn is_worth_trying(&mut self, text: &str) -> bool {
        self.untried = self.untried.saturating_sub(1);
        self.untried == 0 && text.len() <= MAX_TEXT_BYTES
    }

    /// If the document's skeleton is known, leaves its scalars in `scalars`, and gives what [`Self::layout`] takes.
    pub fn find(&mut self, text: &str, scalars: &mut Scalars) -> Option<usize> {
        self.padded.clear();
        self.padded.extend_from_slice(text.as_bytes());
        self.padded.extend_from_slice(&[0; COPY_BYTES + 1]);
        scalars.clear();
        let (gaps, padded) = (self.gaps.as_slice(), self.padded.as_slice());
        let (mut at, mut link) = (0, gaps.first()?.next as usize);
        while link != 0 {
            let gap = &gaps[link];
            let after = at + gap.text.len();
            if gap.starts(&padded[at..]) {
                if gap.layout.is_some() {
                    if after == text.len() {
                        self.doubt = self.doubt.saturating_sub(1);
                        return Some(link);
                    }
                } else if let Some(length) = read_plain_scalar(&padded[after..], scalars) {
                    (at, link) = (after + length, gap.next as usize);
                    continue;
                } else if starts_scalar(padded[after]) {
                    let mut rest = &text[after..];
                    read_scalar(&mut rest, scalars).ok()?;
                    (at, link) = (text.len() - rest.len(), gap.next as usize);
                    continue;
                }
            }
            link = gap.alternative as usize;
        }
        None
    }

    pub fn layout(&self, found: usize) -> &Layout {
        self.gaps[found].layout.as_ref().expect("only a last gap is found")
    }

    /// For a valid document that was not found.
    pub fn learn(&mut self, text: &str, layout: &Layout) {
        self.doubt += 2;
        if self.doubt > MAX_DOUBT {
            (self.doubt, self.untried) = (0, UNTRIED_DOCUMENTS);
        }
        if self.gaps.is_empty() || self.bytes > MAX_KEPT_BYTES {
            (self.gaps, self.bytes) = (vec![Gap::default()], 0);
        }
        let Some(gaps) = gaps_of(text) else { return };
        let mut link = 0;
        for (number, text) in (1..).zip(&gaps) {
            let Some(next) = self.find_or_add(link, text, Some(layout).filter(|_| number == gaps.len())) else {
                return;
            };
            link = next;
        }
    }

    /// Among the gaps that can come after this one. `None` if there are too many.
    fn find_or_add(&mut self, before: usize, text: &[u8], layout: Option<&Layout>) -> Option<usize> {
        let (added, mut link, mut last) = (self.gaps.len(), self.gaps[before].next as usize, None);
        for _ in 0..MAX_ALTERNATIVES {
            if link == 0 {
                match last {
                    None => self.gaps[before].next = added as Link,
                    Some(last) => self.gaps[last as usize].alternative = added as Link,
                }
                self.bytes += size_of::<Gap>() + text.len() + layout.map_or(0, Layout::memory_bytes);
                self.gaps.push(Gap { layout: layout.cloned().map(Box::new), ..Gap::new(text) });
                return Some(added);
            }
            if *self.gaps[link].text == *text && self.gaps[link].layout.is_some() == layout.is_some() {
                return Some(link);
            }
            (last, link) = (Some(link as Link), self.gaps[link].alternative as usize);
        }
        None
    }
}
