//! Finding JSON documents in text, and the members of each. Nothing here recurses, so no nesting is too deep for it.

use std::collections::HashMap;
use std::ops::Range;

use memchr::{memchr, memchr2};
use serde::de::IgnoredAny;
use staddle_catalog::{Error, Result, error};

use super::{Cell, Form, MAX_COLUMNS, Syntax};
use crate::values::client_text;
use crate::values::json::read_string;

/// What may come next in a file that is one array.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expecting {
    Opening,
    FirstElement,
    Element,
    Comma,
    Nothing,
}

pub(super) fn malformed(detail: impl Into<String>) -> Error {
    error!(InvalidTextRepresentation, "invalid input syntax for type json").detail(detail)
}

#[inline]
fn after_space(text: &[u8], at: usize) -> usize {
    text.len() - text[at..].trim_ascii_start().len()
}

/// The string whose opening quote is at `at`.
#[inline]
fn string(text: &[u8], at: usize) -> Option<Cell> {
    let (mut end, mut form) = (at + 1, Form::Quoted);
    loop {
        end += memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            return Some(Cell::new(at + 1, end, form));
        }
        (end, form) = (end + 2, Form::Escaped);
    }
}

/// Where the value at `at` ends, going only by its quotes and brackets.
fn value_end(text: &[u8], mut at: usize) -> Option<usize> {
    if !matches!(*text.get(at)?, b'"' | b'[' | b'{') {
        let ends = |byte: &u8| matches!(*byte, b',' | b']' | b'}') || byte.is_ascii_whitespace();
        return Some(text[at + 1..].iter().position(ends).map_or(text.len(), |length| at + 1 + length));
    }
    let mut depth = 0usize;
    loop {
        match *text.get(at)? {
            b'"' => at = string(text, at)?.end as usize,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// Tells the three kinds of file apart by their start. With `is_lines`, an array on one line is a document.
pub(super) fn sniff(text: &[u8], is_lines: bool) -> Syntax {
    let start = after_space(text, 0);
    let end = value_end(text, start).unwrap_or(text.len());
    let is_line = is_lines && memchr(b'\n', &text[start..end]).is_none();
    if !is_line && text.get(start) == Some(&b'[') && after_space(text, end) == text.len() {
        return Syntax::JsonArray;
    }
    // Any whole object that starts a line of its own will do, since the first may be the bad one.
    let is_whole = |line: &[u8]| line.starts_with(b"{") && value_end(line, 0) == Some(line.trim_ascii_end().len());
    let mut lines = text[start..].split(|byte| *byte == b'\n');
    let first = lines.next().unwrap_or_default().trim_ascii_end();
    let is_valid = serde_json::from_slice::<IgnoredAny>(&text[start..end]).is_ok();
    if end == start + first.len() || (!is_valid && lines.take(8).any(is_whole)) {
        Syntax::JsonLines
    } else {
        Syntax::JsonSequence
    }
}

/// The document at `at`, which is empty for space and punctuation, and where to go on. `None` if more text is needed.
pub(super) fn document(
    text: &[u8],
    at: usize,
    is_last: bool,
    syntax: Syntax,
    expecting: &mut Expecting,
) -> Result<Option<(Range<usize>, usize)>> {
    if syntax == Syntax::JsonLines {
        let next = memchr(b'\n', &text[at..]).map(|length| at + length + 1).or(is_last.then_some(text.len()));
        return Ok(next.map(|next| {
            let start = after_space(&text[..next], at);
            (start..start + text[start..next].trim_ascii_end().len(), next)
        }));
    }
    let Some(&first) = text.get(at) else { return Ok(None) };
    if first.is_ascii_whitespace() {
        return Ok(Some((at..at, after_space(text, at))));
    }
    if syntax == Syntax::JsonArray {
        let after = match (*expecting, first) {
            (Expecting::Opening, b'[') => Some(Expecting::FirstElement),
            (Expecting::FirstElement | Expecting::Comma, b']') => Some(Expecting::Nothing),
            (Expecting::Comma, b',') => Some(Expecting::Element),
            (Expecting::FirstElement | Expecting::Element, _) if !matches!(first, b',' | b']') => None,
            _ => return Err(malformed(format!("The outer array cannot have \"{}\" here.", first.escape_ascii()))),
        };
        if let Some(after) = after {
            *expecting = after;
            return Ok(Some((at..at, at + 1)));
        }
    }
    match value_end(text, at).filter(|end| is_last || *end < text.len()) {
        Some(end) => {
            *expecting = Expecting::Comma;
            Ok(Some((at..end, end)))
        }
        None if is_last => Err(malformed("The file ends inside a document.")),
        None => Ok(None),
    }
}

/// A string's cell with its quotes.
pub(super) fn with_quotes(cell: Cell) -> Cell {
    if cell.form == Form::Bare { cell } else { Cell { start: cell.start - 1, end: cell.end + 1, form: Form::Bare } }
}

/// Which column each key is.
pub(super) struct Keys {
    pub names: Vec<String>,
    /// By each name as it is, and in lower case.
    positions: HashMap<String, usize>,
    /// Whether an unknown key makes a new column.
    grows: bool,
}

impl Keys {
    pub fn new(names: Vec<String>, grows: bool) -> Self {
        let lower = names.iter().map(|name| name.to_ascii_lowercase()).zip(0..);
        Self { positions: lower.chain(names.iter().cloned().zip(0..)).collect(), names, grows }
    }

    fn find(&mut self, quoted: &[u8]) -> Result<usize> {
        let key = read_string(&mut client_text(quoted)?)?;
        if let Some(position) = self.positions.get(&*key).or_else(|| self.positions.get(&key.to_ascii_lowercase())) {
            return Ok(*position);
        }
        if !self.grows || self.names.len() == MAX_COLUMNS {
            return Err(error!(UndefinedColumn, "there is no column for the key \"{key}\"")
                .hint("A table whose only column is a VARIANT takes any document."));
        }
        self.positions.insert(key.to_ascii_lowercase(), self.names.len());
        self.names.push(key.into_owned());
        Ok(self.names.len() - 1)
    }

    /// Gives a cell for each column, from the object that runs from `at` to the end of `text`. What is nested
    /// is checked when it is converted.
    pub fn members(&mut self, text: &[u8], mut at: usize, cells: &mut Vec<Cell>) -> Result<()> {
        let expected = |what: &str| malformed(format!("Expected {what}."));
        let past = |at: usize, byte: u8| (text.get(at) == Some(&byte)).then(|| after_space(text, at + 1));
        cells.clear();
        cells.resize(self.names.len(), Cell::NULL);
        at = past(at, b'{').ok_or_else(|| expected("an object"))?;
        let (mut position, mut is_first) = (0, true);
        while text.get(at) != Some(&b'}') {
            if !std::mem::take(&mut is_first) {
                at = past(at, b',').ok_or_else(|| expected("\",\" or \"}\""))?;
            }
            let key = past(at, b'"').and_then(|_| string(text, at)).ok_or_else(|| expected("a key"))?;
            // Keys mostly come in the same order.
            if key.form != Form::Quoted || self.names.get(position).is_none_or(|name| name.as_bytes() != key.of(text)) {
                position = self.find(with_quotes(key).of(text))?;
                cells.resize(self.names.len(), Cell::NULL);
            }
            at = past(after_space(text, key.end as usize + 1), b':').ok_or_else(|| expected("\":\""))?;
            let (cell, end) = value(text, at).ok_or_else(|| expected("a JSON value"))?;
            if std::mem::replace(&mut cells[position], cell).form != Form::Null {
                return Err(error!(DuplicateColumn, "the key \"{}\" appears twice", self.names[position]));
            }
            (at, position) = (after_space(text, end), position + 1);
        }
        if at + 1 == text.len() { Ok(()) } else { Err(expected("nothing after the object")) }
    }
}

#[inline]
fn value(text: &[u8], at: usize) -> Option<(Cell, usize)> {
    if text.get(at) == Some(&b'"') {
        return string(text, at).map(|cell| (cell, cell.end as usize + 1));
    }
    let end = value_end(text, at)?;
    let is_valid = match &text[at..end] {
        b"null" => return Some((Cell::new(at, end, Form::Null), end)),
        [b'[' | b'{', ..] => true,
        [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => true,
        other => serde_json::from_slice::<IgnoredAny>(other).is_ok(),
    };
    is_valid.then(|| (Cell::new(at, end, Form::Bare), end))
}
