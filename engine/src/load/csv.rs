//! Finding the fields of delimited text.
//!
//! A quote opens only at the start of a field, perhaps after spaces. Elsewhere it is a character, as in `5" disk`.
//! The `csv` crate is not used here: it copies each field, and cannot tell an empty one from `""`.

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::{Cell, Form};

const BLOCK_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub newline: u8,
    pub trims: bool,
}

pub(super) struct Record {
    /// Where the next one starts.
    pub next: usize,
    pub fault: Option<&'static str>,
}

pub(super) struct Tokenizer<'a> {
    text: &'a [u8],
    is_last: bool,
    dialect: Dialect,
    /// A bit for each delimiter, newline and quote in one block of the text.
    block: usize,
    marks: u64,
}

/// A bit for each of up to 64 bytes that is one of `wanted`.
fn marks_of(bytes: &[u8], wanted: [u8; 3]) -> u64 {
    let mut flags = [0u8; BLOCK_BYTES];
    for (flag, &byte) in flags.iter_mut().zip(bytes) {
        *flag = u8::from((byte == wanted[0]) | (byte == wanted[1]) | (byte == wanted[2]));
    }
    // The product gathers the low bits of eight bytes in its top one.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks::<8>().0.iter().rev().fold(0, |marks, eight| (marks << 8) | gather(eight))
}

#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn block_marks(block: &[u8; BLOCK_BYTES], wanted: [u8; 3]) -> u64 {
    marks_of(block, wanted)
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn block_marks(block: &[u8; BLOCK_BYTES], wanted: [u8; 3]) -> u64 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8};
    block.as_chunks::<16>().0.iter().rev().fold(0, |marks, sixteen| {
        // SAFETY: every x86-64 processor has SSE2, and the load is of exactly these 16 bytes.
        let found = unsafe {
            let bytes = _mm_loadu_si128(sixteen.as_ptr().cast());
            let equal = |at: usize| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(wanted[at] as i8));
            _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(equal(0), equal(1)), equal(2)))
        };
        (marks << 16) | found as u64
    })
}

impl<'a> Tokenizer<'a> {
    pub fn new(text: &'a [u8], is_last: bool, dialect: Dialect) -> Self {
        Self { text, is_last, dialect, block: usize::MAX, marks: 0 }
    }

    fn mark(&mut self, block: usize) {
        let (Dialect { delimiter, newline, quote, .. }, rest) = (self.dialect, &self.text[block * BLOCK_BYTES..]);
        let wanted = [delimiter, newline, quote.unwrap_or(newline)];
        self.marks = match rest.first_chunk() {
            Some(whole) => block_marks(whole, wanted),
            None => marks_of(rest, wanted),
        };
        self.block = block;
    }

    /// The next delimiter or newline, or the end of the text.
    #[inline]
    fn stop_from(&mut self, mut at: usize) -> usize {
        while at < self.text.len() {
            if at / BLOCK_BYTES != self.block {
                self.mark(at / BLOCK_BYTES);
            }
            let ahead = self.marks >> (at % BLOCK_BYTES);
            if ahead == 0 {
                at = (self.block + 1) * BLOCK_BYTES;
                continue;
            }
            at += ahead.trailing_zeros() as usize;
            if Some(self.text[at]) != self.dialect.quote {
                return at;
            }
            at += 1;
        }
        self.text.len()
    }

    /// From just inside an opening quote to the closing one.
    fn quoted(&self, start: usize) -> Option<Cell> {
        let (quote, mut at, mut form) = (self.dialect.quote?, start, Form::Quoted);
        loop {
            at += memchr(quote, &self.text[at..])?;
            if self.text.get(at + 1) != Some(&quote) {
                return Some(Cell::new(start, at, form));
            }
            (at, form) = (at + 2, Form::Escaped);
        }
    }

    /// Reads the record at `at` into `cells`, of which it keeps no more than `limit`. `None` if more text is needed.
    #[inline]
    pub fn record(&mut self, at: usize, cells: &mut Vec<Cell>, limit: usize) -> Option<Record> {
        if !self.dialect.trims {
            cells.resize(limit, Cell::NULL);
            if let Some((next, count)) = self.plain_record(at, cells) {
                cells.truncate(count);
                return Some(Record { next, fault: None });
            }
        }
        self.rest_of_record(at, false, cells, limit)
    }

    /// Steps from mark to mark, and gives the next record's start and the number of cells. It declines a record that
    /// is unended, has too many fields, or has a quote that neither starts nor ends a field and is not doubled.
    fn plain_record(&mut self, mut start: usize, cells: &mut [Cell]) -> Option<(usize, usize)> {
        let (text, Dialect { delimiter, newline, .. }) = (self.text, self.dialect);
        if start / BLOCK_BYTES != self.block {
            self.mark(start / BLOCK_BYTES);
        }
        let mut ahead = self.marks & (u64::MAX << (start % BLOCK_BYTES));
        let mut next_mark = || {
            while ahead == 0 {
                text.get((self.block + 1) * BLOCK_BYTES)?;
                self.mark(self.block + 1);
                ahead = self.marks;
            }
            let at = self.block * BLOCK_BYTES + ahead.trailing_zeros() as usize;
            ahead &= ahead - 1;
            Some((at, text[at]))
        };
        let bare = |start, end| Cell::new(start, end, if start == end { Form::Null } else { Form::Bare });
        for (position, cell) in cells.iter_mut().enumerate() {
            let (mut stop, mut byte) = next_mark()?;
            if byte == delimiter {
                *cell = bare(start, stop);
            } else if byte == newline {
                *cell = bare(start, stop - usize::from(stop > start && text[stop - 1] == b'\r'));
            } else if stop == start {
                let (quote, mut form) = (byte, Form::Quoted);
                *cell = loop {
                    let (end, mark) = next_mark()?;
                    if mark != quote {
                        continue;
                    }
                    (stop, byte) = next_mark()?;
                    match (stop - end, byte == quote) {
                        (1, true) => form = Form::Escaped,
                        (1, false) => break Cell::new(start + 1, end, form),
                        (2, false) if text[end + 1] == b'\r' => break Cell::new(start + 1, end, form),
                        _ => return None,
                    }
                };
            } else {
                return None;
            }
            start = stop + 1;
            if byte == newline {
                return Some((start, position + 1));
            }
        }
        None
    }

    #[inline]
    fn rest_of_record(
        &mut self,
        mut at: usize,
        mut in_quotes: bool,
        cells: &mut Vec<Cell>,
        limit: usize,
    ) -> Option<Record> {
        let (text, Dialect { delimiter, quote, newline, trims }, mut fault) = (self.text, self.dialect, None);
        cells.clear();
        loop {
            let mut first = at;
            while text.get(first) == Some(&b' ') && delimiter != b' ' {
                first += 1;
            }
            let (cell, stop) = if in_quotes || (quote.is_some() && text.get(first).copied() == quote) {
                let start = if in_quotes { at } else { first + 1 };
                // A stray quote spoils its own line, and not the rows between it and the next quote.
                let line_end = |end: usize| memchr(newline, &text[start..end]).map(|length| start + length + 1);
                let Some(cell) = self.quoted(start) else {
                    let next = line_end(text.len()).unwrap_or(text.len());
                    return self.is_last.then_some(Record { next, fault: Some("a quote is never closed") });
                };
                let after = cell.end as usize + 1;
                let stop = self.stop_from(after);
                if !text[after..stop].trim_ascii().is_empty() {
                    // If the next quote starts no field, it is more likely one inside a value of several lines.
                    let starts_field = text[..after - 1].last().is_some_and(|byte| [delimiter, newline].contains(byte));
                    if let Some(next) = line_end(after).filter(|_| starts_field) {
                        return Some(Record { next, fault: Some("a quote is not closed at the end of its field") });
                    }
                    fault = Some("text follows a closing quote");
                }
                (cell, stop)
            } else {
                let stop = self.stop_from(first);
                let (start, mut end) = (if trims { first } else { at }, stop);
                if end > start && text[end - 1] == b'\r' && text.get(stop) != Some(&delimiter) {
                    end -= 1;
                }
                while trims && end > start && text[end - 1] == b' ' {
                    end -= 1;
                }
                (Cell::new(start, end, if start == end { Form::Null } else { Form::Bare }), stop)
            };
            if cells.len() < limit {
                cells.push(cell);
            } else if !cell.is_blank(text) {
                // Empty ones are let pass: many programs end each line with a delimiter.
                fault = Some("extra data after last expected column");
            }
            match text.get(stop) {
                Some(&byte) if byte == delimiter => (at, in_quotes) = (stop + 1, false),
                Some(_) => return Some(Record { next: stop + 1, fault }),
                None => return self.is_last.then_some(Record { next: stop, fault }),
            }
        }
    }

    /// Where the last record starts, if the line at `at` does or does not begin inside quotes.
    pub fn last_start(&mut self, mut at: usize, mut in_quotes: bool) -> usize {
        let mut cells = Vec::new();
        while let Some(record) = self.rest_of_record(at, in_quotes, &mut cells, 0).filter(|record| record.next > at) {
            (at, in_quotes) = (record.next, false);
        }
        at
    }
}

/// The text of a cell whose quotes are doubled.
pub(super) fn unescape(text: &str, dialect: Dialect, out: &mut String) {
    let (quote, mut rest) = (char::from(dialect.quote.unwrap_or(b'"')), text);
    while let Some(at) = rest.find(quote) {
        out.push_str(&rest[..=at]);
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    out.push_str(rest);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn the_quick_way_finds_the_same_cells(
            text in r#"(([a ]{0,9}|"([a,\n]|""){0,40}"|[a" \r]{0,3})(,|,|,|\n|\r\n)){0,30}a?"#,
            quote in prop::option::weighted(0.8, Just(b'"')),
            is_last: bool,
        ) {
            let dialect = Dialect { delimiter: b',', quote, newline: b'\n', trims: false };
            let [mut quick, mut slow] = [(); 2].map(|()| Tokenizer::new(text.as_bytes(), is_last, dialect));
            let (mut at, mut cells) = (0, Vec::new());
            let seen = |record: Option<Record>, cells: &[Cell]| {
                let cells: Vec<_> = cells.iter().map(|cell| (cell.start, cell.end, cell.form as u8)).collect();
                record.map(|record| (record.next, record.fault, cells))
            };
            while at < text.len() {
                let expected = seen(slow.rest_of_record(at, false, &mut cells, 6), &cells);
                prop_assert_eq!(&seen(quick.record(at, &mut cells, 6), &cells), &expected);
                at = expected.map_or(text.len(), |record| record.0);
            }
        }
    }
}
