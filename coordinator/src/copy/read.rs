//! The bytes of `COPY FROM` to batches. They may arrive cut at any point.

use arrow::array::RecordBatch;
use bytes::{Buf, BytesMut};
use staddle_catalog::{Column, Error, Result, bail, error};
use staddle_engine::values::{ColumnBuilder, Zone, client_text};
use staddle_planner::parse::{CopyFormat, CopyOptions};
use staddle_storage::BATCH_ROWS;

use super::{BINARY_SIGNATURE, ESCAPES};

const MAX_ROW_BYTES: usize = 128 << 20;

pub struct CopyReader {
    options: CopyOptions,
    names: Vec<String>,
    builders: Vec<ColumnBuilder>,
    /// The start of a row whose end has not come, how much of it has been searched, and whether that ended in quotes.
    unread: BytesMut,
    searched: usize,
    in_quotes: bool,
    expects_header: bool,
    has_ended: bool,
    field: Vec<u8>,
    lines: u64,
    pub rows: u64,
    rows_building: usize,
    batches: Vec<RecordBatch>,
    /// Roughly the memory that the rows not yet taken use.
    pub bytes_held: usize,
}

impl CopyReader {
    pub fn new(columns: &[Column], options: CopyOptions, zone: Zone) -> Self {
        Self {
            names: columns.iter().map(|column| column.name.clone()).collect(),
            builders: columns.iter().map(|column| ColumnBuilder::new(column.sql_type, zone)).collect(),
            unread: BytesMut::new(),
            searched: 0,
            in_quotes: false,
            expects_header: options.header || options.format == CopyFormat::Binary,
            has_ended: false,
            field: Vec::new(),
            lines: 0,
            rows: 0,
            rows_building: 0,
            batches: Vec::new(),
            bytes_held: 0,
            options,
        }
    }

    pub fn read(&mut self, bytes: &[u8]) -> Result<()> {
        self.unread.extend_from_slice(bytes);
        let (is_binary, mut unread, mut used) =
            (self.options.format == CopyFormat::Binary, std::mem::take(&mut self.unread), 0);
        while !self.has_ended {
            let rest = &unread[used..];
            let Some(length) = (if is_binary { self.binary_row_length(rest)? } else { self.line_length(rest) }) else {
                break;
            };
            if is_binary { self.binary_row(&rest[..length]) } else { self.line(&rest[..length]) }?;
            used += length;
        }
        unread.advance(used);
        (self.unread, self.bytes_held) = (unread, self.bytes_held + used);
        if self.has_ended {
            self.unread.clear();
        }
        if self.unread.len() > MAX_ROW_BYTES {
            bail!(ProgramLimitExceeded, "row {} of the COPY data is longer than {MAX_ROW_BYTES} bytes", self.lines + 1);
        }
        Ok(())
    }

    /// The last line need not end with a newline.
    pub fn finish(&mut self) -> Result<()> {
        match self.options.format {
            CopyFormat::Binary if self.unread.is_empty() && !self.expects_header => Ok(()),
            CopyFormat::Binary => bail!(BadCopyFileFormat, "unexpected EOF in COPY data"),
            _ if self.unread.is_empty() => Ok(()),
            _ => {
                let line = self.unread.split();
                self.line(&line)
            }
        }
    }

    /// The rows read since the last call.
    pub fn take(&mut self) -> Result<Vec<RecordBatch>> {
        self.end_batch()?;
        self.bytes_held = 0;
        Ok(std::mem::take(&mut self.batches))
    }

    fn end_row(&mut self) -> Result<()> {
        (self.rows, self.rows_building) = (self.rows + 1, self.rows_building + 1);
        self.bytes_held += self.builders.len() * size_of::<u64>();
        if self.rows_building == BATCH_ROWS { self.end_batch() } else { Ok(()) }
    }

    fn end_batch(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows_building) > 0 {
            let columns = self.builders.iter_mut().map(|builder| ("", builder.finish(), true));
            self.batches.push(RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)?);
        }
        Ok(())
    }

    fn in_column(&self, error: Error, column: usize) -> Error {
        error.context(format!(
            "COPY line {}{}",
            self.lines,
            self.names.get(column).map_or(String::new(), |name| format!(", column {name}"))
        ))
    }

    fn line_length(&mut self, unread: &[u8]) -> Option<usize> {
        let CopyOptions { format, quote, escape, .. } = self.options;
        let (quote, escape) = if format == CopyFormat::Csv { (quote, escape) } else { (b'\n', b'\\') };
        loop {
            let Some(found) = memchr::memchr3(b'\n', quote, escape, unread.get(self.searched..)?) else {
                self.searched = unread.len();
                return None;
            };
            let byte = unread[self.searched + found];
            self.searched += found + 1;
            match byte {
                b'\n' if !self.in_quotes => return Some(std::mem::take(&mut self.searched)),
                _ if byte == escape && escape != quote => {
                    self.searched += usize::from(self.in_quotes || format == CopyFormat::Text)
                }
                b'\n' => {}
                _ => self.in_quotes = !self.in_quotes,
            }
        }
    }

    fn line(&mut self, line: &[u8]) -> Result<()> {
        self.lines += 1;
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        self.has_ended = line == b"\\.";
        if self.has_ended || std::mem::take(&mut self.expects_header) {
            return Ok(());
        }
        let mut rest = Some(client_text(line).map_err(|error| self.in_column(error, usize::MAX))?);
        for column in 0..self.builders.len() {
            let missing = || error!(BadCopyFileFormat, "missing data for column \"{}\"", self.names[column]);
            let pushed = rest.ok_or_else(missing).and_then(|text| self.push_field(text, column));
            rest = pushed.map_err(|error| self.in_column(error, column))?;
        }
        match rest {
            Some(_) => {
                Err(self.in_column(error!(BadCopyFileFormat, "extra data after last expected column"), usize::MAX))
            }
            None => self.end_row(),
        }
    }

    /// Takes one field from the start of `text`, and returns what follows its delimiter, if it has one.
    #[inline]
    fn push_field<'t>(&mut self, text: &'t str, column: usize) -> Result<Option<&'t str>> {
        let (CopyOptions { format, delimiter, quote, .. }, bytes) = (&self.options, text.as_bytes());
        let special = if *format == CopyFormat::Csv { *quote } else { b'\\' };
        let plain = bytes.iter().position(|&byte| byte == *delimiter || byte == special).unwrap_or(text.len());
        let is_plain = bytes.get(plain) != Some(&special);
        self.field.clear();
        let length = match format {
            _ if is_plain => plain,
            CopyFormat::Csv => unquote(bytes, &self.options, &mut self.field)?,
            _ => unescape(bytes, *delimiter, &mut self.field),
        };
        let (builder, null) = (&mut self.builders[column], self.options.null.as_bytes());
        match text.get(..length) {
            _ if length == null.len() && bytes.iter().zip(null).all(|(byte, other)| byte == other) => {
                builder.push_null()
            }
            Some(field) if is_plain => builder.push_text(field)?,
            _ => builder.push_text_bytes(if is_plain { &bytes[..length] } else { &self.field })?,
        }
        Ok(text.get(length + 1..))
    }

    fn binary_row_length(&self, unread: &[u8]) -> Result<Option<usize>> {
        let mut rest = unread;
        if self.expects_header {
            let Some((signature, mut after)) = rest.split_at_checked(BINARY_SIGNATURE.len()) else { return Ok(None) };
            if signature != BINARY_SIGNATURE {
                bail!(BadCopyFileFormat, "COPY file signature not recognized");
            }
            let extension = after.try_get_u64().ok().map(|flags_and_length| flags_and_length as u32 as usize);
            return Ok(extension
                .filter(|&length| length <= after.len())
                .map(|length| rest.len() - after.len() + length));
        }
        let Ok(fields) = rest.try_get_i16() else { return Ok(None) };
        if fields != -1 && fields as usize != self.builders.len() {
            bail!(BadCopyFileFormat, "row field count is {fields}, expected {}", self.builders.len());
        }
        for _ in 0..fields {
            let Some(after) = rest.try_get_i32().ok().and_then(|length| rest.get(length.max(0) as usize..)) else {
                return Ok(None);
            };
            rest = after;
        }
        Ok(Some(unread.len() - rest.len()))
    }

    fn binary_row(&mut self, mut row: &[u8]) -> Result<()> {
        if std::mem::take(&mut self.expects_header) {
            return Ok(());
        }
        (self.lines, self.has_ended) = (self.lines + 1, row.get_i16() == -1);
        if self.has_ended {
            return Ok(());
        }
        for column in 0..self.builders.len() {
            match usize::try_from(row.get_i32()) {
                Ok(length) => {
                    self.builders[column].push_binary(&row[..length]).map_err(|error| self.in_column(error, column))?;
                    row.advance(length);
                }
                Err(_) => self.builders[column].push_null(),
            }
        }
        self.end_row()
    }
}

/// Reads a CSV field into `value`, and returns its length as written.
fn unquote(text: &[u8], options: &CopyOptions, value: &mut Vec<u8>) -> Result<usize> {
    let (mut at, mut in_quotes) = (0, false);
    while let Some(&byte) = text.get(at).filter(|&&byte| in_quotes || byte != options.delimiter) {
        at += 1;
        match text.get(at) {
            Some(&next) if in_quotes && byte == options.escape && (next == options.quote || next == options.escape) => {
                value.push(next);
                at += 1;
            }
            _ if byte == options.quote => in_quotes = !in_quotes,
            _ => value.push(byte),
        }
    }
    if in_quotes { bail!(BadCopyFileFormat, "unterminated CSV quoted field") } else { Ok(at) }
}

/// Reads a text field into `value`, and returns its length as written.
fn unescape(text: &[u8], delimiter: u8, value: &mut Vec<u8>) -> usize {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        digits.fold((0, 0), |(value, count): (u32, usize), digit| (value * radix + digit, count + 1))
    };
    let mut at = 0;
    while text.get(at).is_some_and(|&byte| byte != delimiter) {
        let (byte, length) = match &text[at..] {
            [b'\\', b'0'..=b'7', ..] => {
                let (byte, count) = number(&text[at + 1..], 8, 3);
                (byte as u8, 1 + count)
            }
            [b'\\', b'x', digits @ ..] if let (byte, count @ 1..) = number(digits, 16, 2) => (byte as u8, 2 + count),
            [b'\\', letter, ..] => {
                (ESCAPES.iter().find(|(_, known)| known == letter).map_or(*letter, |(byte, _)| *byte), 2)
            }
            _ => (text[at], 1),
        };
        value.push(byte);
        at += length;
    }
    at
}
