//! Cutting text into batches of rows, each held as where its columns' cells lie.

use std::ops::Range;
use std::sync::Arc;

use staddle_catalog::{Error, Result, error};
use staddle_storage::BATCH_ROWS;

use super::csv::Tokenizer;
use super::json::{self, Expecting, Keys};
use super::window::{MAX_RECORD_BYTES, Window, count_lines, too_long};
use super::{Cell, Form, Layout, Syntax, total};

/// Bounds a batch of wide rows.
const BATCH_CELLS: usize = 1 << 17;
const SHAPE_HINT: &str = "If the file is as it should be, set DELIMITER, QUOTE or SKIP_HEADER.";

pub(super) struct Records {
    pub layout: Arc<Layout>,
    pub window: Window,
    pub keys: Keys,
    /// The batch: each column's cells, where each row lies, and the records that are no rows.
    pub columns: Vec<Vec<Cell>>,
    pub spans: Vec<Range<usize>>,
    pub faults: Vec<(Range<usize>, Error)>,
    /// Where the batch starts in the window, and the lines before it from `origin` on.
    pub batch_start: usize,
    pub lines: u64,
    /// Where the first of its own records starts.
    pub origin: u64,
    /// The records that start here are its own.
    owned: Range<u64>,
    expecting: Expecting,
    needs_text: bool,
    is_done: bool,
}

impl Records {
    /// The window must be at the start of a record. With `finds_keys`, a new JSON key makes a new column.
    pub fn new(layout: Arc<Layout>, window: Window, owned: Range<u64>, finds_keys: bool) -> Self {
        Self {
            keys: Keys::new(layout.names.clone(), finds_keys),
            columns: vec![Vec::new(); layout.names.len()],
            spans: Vec::new(),
            faults: Vec::new(),
            batch_start: window.at,
            lines: 0,
            origin: window.position(),
            layout,
            window,
            owned,
            expecting: Expecting::Opening,
            needs_text: false,
            is_done: false,
        }
    }

    /// The lines from `origin` to where reading has come.
    pub fn lines_read(&self) -> u64 {
        self.lines + count_lines(&self.window.text[self.batch_start..self.window.at], self.layout.newline())
    }

    /// Moves to the next batch, which may be empty. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        (self.lines, self.batch_start) = (self.lines_read(), self.window.at);
        self.columns.iter_mut().for_each(Vec::clear);
        self.spans.clear();
        self.faults.clear();
        if self.is_done {
            return Ok(false);
        }
        if std::mem::take(&mut self.needs_text) {
            self.batch_start = 0;
            self.window.refill()?;
        }
        self.split()?;
        if self.is_done && self.layout.syntax == Syntax::JsonArray && self.expecting != Expecting::Nothing {
            return Err(json::malformed("The file ends inside its outer array."));
        }
        Ok(true)
    }

    fn split(&mut self) -> Result<()> {
        let (layout, text, is_last) = (&*self.layout, &self.window.text[..], self.window.is_last);
        let mut tokenizer = match layout.syntax {
            Syntax::Csv(dialect) => Some(Tokenizer::new(text, is_last, dialect)),
            _ => None,
        };
        let last_value = match layout.syntax {
            Syntax::Csv(dialect) if layout.format.skips_total != Some(false) => total::last_value(text, dialect),
            _ => None,
        };
        let mut cells: Vec<Cell> = Vec::new();
        while self.spans.len() + self.faults.len() < BATCH_ROWS && self.spans.len() * self.columns.len() < BATCH_CELLS {
            let (at, position) = (self.window.at, self.window.position());
            self.is_done = position >= self.owned.end || (is_last && at == text.len());
            if self.is_done {
                break;
            }
            let found = match &mut tokenizer {
                Some(tokenizer) => tokenizer.record(at, &mut cells, layout.names.len()).map(|record| {
                    let fault = record.fault.map(|fault| error!(BadCopyFileFormat, "{fault}").hint(SHAPE_HINT));
                    (at..record.next, record.next, fault)
                }),
                None => json::document(text, at, is_last, layout.syntax, &mut self.expecting)?
                    .map(|(span, next)| (span, next, None)),
            };
            let Some((span, next, fault)) = found else {
                self.needs_text = true;
                break;
            };
            if next - at > MAX_RECORD_BYTES {
                return Err(too_long());
            }
            let is_total = last_value.is_some_and(|last| span.contains(&last)) && total::is_total(layout, text, &cells);
            if is_total && !is_last {
                // Only what follows can tell whether it is the last row.
                self.needs_text = true;
                break;
            }
            self.window.at = next;
            if position < self.owned.start {
                (self.batch_start, self.origin) = (next, self.window.position());
                continue;
            }
            let repeated = layout.repeated.as_ref().filter(|header| header.matches(&text[span.clone()]));
            let is_row = match fault {
                _ if let Some(header) = repeated => header.check_is_sure().map(|()| false),
                Some(fault) => Err(fault),
                None if is_total => layout.format.skips_total.map(|_| false).ok_or_else(total::ambiguous),
                None if tokenizer.is_some() => check_fields(layout, text, &mut cells),
                None if span.is_empty() => Ok(false),
                None if layout.is_documents => {
                    cells.clear();
                    cells.push(Cell::new(span.start, span.end, Form::Bare));
                    Ok(true)
                }
                None => self.keys.members(&text[..span.end], span.start, &mut cells).map(|()| true),
            };
            if self.columns.len() < self.keys.names.len() {
                self.columns.resize(self.keys.names.len(), vec![Cell::NULL; self.spans.len()]);
            }
            match is_row {
                Ok(true) => {
                    self.columns.iter_mut().zip(&cells).for_each(|(column, cell)| column.push(*cell));
                    self.spans.push(span);
                }
                Ok(false) => {}
                Err(fault) => self.faults.push((span, fault)),
            }
        }
        Ok(())
    }
}

/// False for a blank row.
#[inline]
fn check_fields(layout: &Layout, text: &[u8], cells: &mut [Cell]) -> Result<bool> {
    let format = &layout.format;
    // In a file of one column, an empty line is how NULL is written.
    let is_nulls = layout.names.len() == 1 || layout.quotes_names && cells.len() > 1;
    if format.skips_blank_rows.unwrap_or(!is_nulls) && cells.iter().all(|cell| cell.is_blank(text)) {
        return Ok(false);
    }
    if let Some(missing) = layout.names.get(cells.len()) {
        return Err(error!(BadCopyFileFormat, "missing data for column \"{missing}\"").hint(SHAPE_HINT));
    }
    if format.keeps_empty_fields && !format.null_if.iter().any(String::is_empty) {
        cells.iter_mut().filter(|cell| cell.form == Form::Null).for_each(|cell| cell.form = Form::Quoted);
    }
    for word in &format.null_if {
        let is_word = |cell: &&mut Cell| cell.form == Form::Bare && cell.of(text) == word.as_bytes();
        cells.iter_mut().filter(is_word).for_each(|cell| *cell = Cell::NULL);
    }
    Ok(true)
}
