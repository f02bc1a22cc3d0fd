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
    /// A bit for each delimiter and newline in one block of the text.
    block: usize,
    stops: u64,
}

impl<'a> Tokenizer<'a> {
    pub fn new(text: &'a [u8], is_last: bool, dialect: Dialect) -> Self {
        Self { text, is_last, dialect, block: usize::MAX, stops: 0 }
    }

    fn mark_stops(&mut self, block: usize) {
        let Dialect { delimiter, newline, .. } = self.dialect;
        let (rest, mut flags) = (&self.text[block * BLOCK_BYTES..], [0u8; BLOCK_BYTES]);
        let mark = |(flag, &byte): (&mut u8, &u8)| *flag = u8::from((byte == delimiter) | (byte == newline));
        // With its length known, this compiles to vector instructions.
        match rest.first_chunk::<BLOCK_BYTES>() {
            Some(whole) => flags.iter_mut().zip(whole).for_each(mark),
            None => flags.iter_mut().zip(rest).for_each(mark),
        }
        // The product gathers the low bits of eight bytes in its top one.
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        self.stops = flags.as_chunks::<8>().0.iter().rev().fold(0, |stops, eight| (stops << 8) | gather(eight));
        self.block = block;
    }

    /// The next delimiter or newline, or the end of the text.
    #[inline]
    fn stop_from(&mut self, mut at: usize) -> usize {
        while at < self.text.len() {
            if at / BLOCK_BYTES != self.block {
                self.mark_stops(at / BLOCK_BYTES);
            }
            let ahead = self.stops >> (at % BLOCK_BYTES);
            if ahead != 0 {
                return at + ahead.trailing_zeros() as usize;
            }
            at = (self.block + 1) * BLOCK_BYTES;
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
        self.rest_of_record(at, false, cells, limit)
    }

    #[inline]
    fn rest_of_record(
        &mut self,
        mut at: usize,
        mut in_quotes: bool,
        cells: &mut Vec<Cell>,
        limit: usize,
    ) -> Option<Record> {
        let (text, Dialect { delimiter, quote, trims, .. }, mut fault) = (self.text, self.dialect, None);
        cells.clear();
        loop {
            let mut first = at;
            while text.get(first) == Some(&b' ') && delimiter != b' ' {
                first += 1;
            }
            let (cell, stop) = if in_quotes || (quote.is_some() && text.get(first).copied() == quote) {
                let Some(cell) = self.quoted(if in_quotes { at } else { first + 1 }) else {
                    return self.is_last.then_some(Record { next: text.len(), fault: Some("a quote is never closed") });
                };
                let after = cell.end as usize + 1;
                let stop = self.stop_from(after);
                if !text[after..stop].trim_ascii().is_empty() {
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
