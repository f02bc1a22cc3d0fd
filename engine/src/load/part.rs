//! Reading one part of one file.
//!
//! A part that starts in the middle of a CSV file must know whether it starts inside quotes. It reads the text just
//! before it both ways: as if the first line there began a record, and as if it began inside quotes. The two
//! readings nearly always come to the same record, and from there on either is right. If they do not, one that
//! needs a record longer than the limit is wrong, or else an earlier part fails the statement. If both stand, it looks
//! further back, and in the end reads on from the file's first row. So the answer is exact, and no part waits for another.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{filter, take};
use arrow::datatypes::Schema;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result, SqlType};
use staddle_storage::stage::{PartReport, Rejection, StageReader, StagedFile, Tally, read_failure};
use staddle_storage::types::arrow_type;

use super::convert::{BatchText, Converter};
use super::csv::Tokenizer;
use super::records::Records;
use super::spelling::Spelling;
use super::window::{MAX_RECORD_BYTES, Window, count_lines, too_long};
use super::{Layout, Syntax, check_values, exact};
use crate::error::ForClient;
use crate::functions::cast;
use crate::values::Zone;

/// The rejected rows that one worker keeps for one statement, and how much of each. All are counted.
const MAX_REJECTIONS: usize = 10_000;
const MAX_REJECTED_BYTES: usize = 4096;
const FIRST_LOOK_BACK_BYTES: u64 = 64 << 10;

/// A batch's columns, and its rows, which matter when there are no columns.
pub type Columns = (Vec<ArrayRef>, usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub sql_type: SqlType,
    pub is_required: bool,
    /// As a Parquet file has it, or as it was inferred.
    pub(super) held: SqlType,
}

impl Field {
    /// `target` is the type of the column that it is loaded into. A conversion that could round is done as the file
    /// is read, where an error can name the file. Any other is left to the caller.
    pub fn new(name: &str, held: SqlType, target: Option<SqlType>, is_required: bool) -> Self {
        // Any 16 bytes pass for a UUID.
        let held = if (held, target) == (SqlType::Uuid, Some(SqlType::Bytea)) { SqlType::Bytea } else { held };
        let sql_type = target.filter(|target| exact::may_round(held, *target)).unwrap_or(held);
        Self { name: name.into(), sql_type, is_required, held }
    }

    /// Of a queried column that some file holds as floats. Exact numbers become floats as they are read, so that one
    /// that would change is refused.
    pub fn among_floats(name: &str, held: SqlType) -> Self {
        let is_exact = held.element().unwrap_or(held).as_numeric().is_some();
        let floats = if held.element().is_some() { SqlType::Float8.array() } else { SqlType::Float8 };
        Self { name: name.into(), sql_type: if is_exact { floats } else { held }, is_required: false, held }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Query,
    Load,
    /// `ON_ERROR = CONTINUE`
    LoadGoodRows,
}

/// What the parts of one scan share.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reading {
    /// Those from the files, then those from the names of their folders.
    fields: Vec<Field>,
    pub(super) zone: Zone,
    pub purpose: Purpose,
    #[serde(skip)]
    rejections: AtomicUsize,
}

impl Reading {
    pub fn new(fields: Vec<Field>, zone: Zone, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { fields, zone, purpose, rejections: AtomicUsize::new(0) })
    }

    fn schema(&self, width: usize) -> Arc<Schema> {
        let read_as = |held| arrow_type(if held == SqlType::Jsonb { SqlType::Text } else { held });
        let field = |field: &Field| arrow::datatypes::Field::new(&field.name, read_as(field.held), true);
        Arc::new(Schema::new(self.fields[..width].iter().map(field).collect::<Vec<_>>()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub file: StagedFile,
    pub extent: Extent,
    /// For each field that is not from a folder, its position in this file. Only a text file can lack one.
    pub columns: Vec<Option<usize>>,
    pub folders: Vec<Option<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Extent {
    RowGroups(Range<usize>),
    /// The records that start within these bytes.
    Text(Arc<Layout>, Range<u64>),
}

impl Part {
    pub(crate) fn is_first(&self) -> bool {
        match &self.extent {
            Extent::RowGroups(groups) => groups.start == 0,
            Extent::Text(_, bytes) => bytes.start == 0,
        }
    }

    /// A part of a text file gives `report` its tally before the stream ends.
    pub async fn read(
        self,
        reader: Arc<StageReader>,
        reading: Arc<Reading>,
        report: impl FnOnce(PartReport) + Send + 'static,
    ) -> Result<BoxStream<'static, Result<Columns>>> {
        let place = format!("reading \"{}\"", self.file.url());
        let in_file = move |error: Error| if error.context.is_some() { error } else { error.context(place.clone()) };
        let constant = |(field, value): (&Field, &Option<String>)| {
            Converter::new(field, Spelling::default(), None, &reading).constant(value.as_deref())
        };
        let constants = reading.fields[self.columns.len()..].iter().zip(&self.folders).map(constant);
        let constants = constants.collect::<Result<Vec<ArrayRef>>>().map_err(&in_file)?;
        let batches = match self.extent.clone() {
            Extent::RowGroups(groups) => self.read_parquet(groups, &reader, reading).await?,
            Extent::Text(layout, range) => {
                let open = move || TextPart::open(self, layout, range, reader, reading);
                stream(blocking(open).await.map_err(&in_file)?, report)
            }
        };
        let complete = move |batch: Result<Columns>| -> Result<Columns> {
            let (mut columns, rows) = batch.map_err(&in_file)?;
            for constant in &constants {
                columns.push(take(constant.as_ref(), &UInt32Array::from(vec![0u32; rows]), None).for_client()?);
            }
            Ok((columns, rows))
        };
        Ok(batches.map(complete).boxed())
    }

    async fn read_parquet(
        &self,
        groups: Range<usize>,
        reader: &StageReader,
        reading: Arc<Reading>,
    ) -> Result<BoxStream<'static, Result<Columns>>> {
        let schema = reading.schema(self.columns.len());
        let columns: Vec<usize> = self.columns.iter().flatten().copied().collect();
        let batches = reader.read(&self.file, groups, columns, schema).await?;
        let url = self.file.url();
        let convert = move |batch: Result<RecordBatch>| -> Result<Columns> {
            let batch = batch?;
            let columns = batch.columns().iter().zip(&reading.fields).map(|(array, field)| {
                let converted = check_values(array).and_then(|()| match field.held {
                    SqlType::Jsonb => cast::assign(array, SqlType::Text, SqlType::Jsonb, reading.zone),
                    held => exact::convert(array, held, field.sql_type, reading.zone),
                });
                converted.map_err(|error| error.context(format!("reading \"{url}\", column {}", field.name)))
            });
            Ok((columns.collect::<Result<_>>()?, batch.num_rows()))
        };
        Ok(batches.map(convert).boxed())
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// One batch at a time, so that dropping the stream stops the work.
fn stream(part: TextPart, report: impl FnOnce(PartReport) + Send + 'static) -> BoxStream<'static, Result<Columns>> {
    let batches = futures::stream::try_unfold((part, report), |(mut part, report)| async move {
        // On this thread, whose cache then has the rows when they are written.
        let Some(batch) = part.next_batch()? else {
            report(part.into_report());
            return Ok(None);
        };
        Ok::<_, Error>(Some((batch, (part, report))))
    });
    batches.boxed()
}

struct TextPart {
    part: Part,
    range: Range<u64>,
    reader: Arc<StageReader>,
    reading: Arc<Reading>,
    records: Records,
    tally: Tally,
}

/// A row that cannot be loaded.
struct Fault {
    span: Range<usize>,
    /// The column, and its text.
    value: Option<(String, String)>,
    error: Error,
}

/// The start of the last record that starts at or before `offset`.
fn record_before(reader: &StageReader, file: &StagedFile, layout: &Layout, first_row: u64, offset: u64) -> Result<u64> {
    let mut distance = FIRST_LOOK_BACK_BYTES;
    loop {
        let start = offset.saturating_sub(distance).max(first_row);
        let mut text = Vec::with_capacity((offset - start) as usize);
        std::io::Read::read_to_end(&mut reader.bytes(file, start..offset), &mut text).map_err(read_failure)?;
        let is_too_long = |from: usize| text.len() - from > MAX_RECORD_BYTES;
        let line = if start == first_row { Some(0) } else { memchr::memchr(layout.newline(), &text).map(|at| at + 1) };
        let found = match (line, layout.syntax) {
            (None, _) if is_too_long(0) => return Err(too_long()),
            (None, _) => None,
            (Some(line), Syntax::Csv(dialect)) => {
                let mut tokenizer = Tokenizer::new(&text, false, dialect);
                let outside = tokenizer.last_start(line, false);
                let inside = tokenizer.last_start(line, dialect.quote.is_some());
                let is_settled = start == first_row || (outside == inside && outside > line) || is_too_long(inside);
                if is_settled { Some(outside) } else { is_too_long(outside).then_some(inside) }
            }
            (Some(_), _) => Some(memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1)),
        };
        if let Some(found) = found {
            return Ok(start + found as u64);
        }
        if distance > 4 * MAX_RECORD_BYTES as u64 {
            // Going on from a known start keeps memory bounded, which looking ever further back would not.
            return Ok(first_row);
        }
        distance = (2 * distance).max(MAX_RECORD_BYTES as u64 + FIRST_LOOK_BACK_BYTES);
    }
}

fn clipped(text: &[u8]) -> String {
    String::from_utf8_lossy(text[..text.len().min(MAX_REJECTED_BYTES)].trim_ascii_end()).replace('\0', "\\0")
}

impl TextPart {
    fn open(
        part: Part,
        layout: Arc<Layout>,
        range: Range<u64>,
        reader: Arc<StageReader>,
        reading: Arc<Reading>,
    ) -> Result<Self> {
        let file = &part.file;
        let (mut window, owned) = match layout.first_row {
            Some(first_row) => {
                let is_later = range.start > first_row;
                let start =
                    if is_later { record_before(&reader, file, &layout, first_row, range.start)? } else { first_row };
                (Window::new(reader.bytes(file, start..file.bytes), start), range.clone())
            }
            None => {
                let (mut window, _) = Window::decoding(reader.bytes(file, 0..file.bytes), &layout.format)?;
                window.skip(layout.head_bytes)?;
                (window, 0..u64::MAX)
            }
        };
        // Now, so that small files are fetched side by side.
        window.refill()?;
        let owned = owned.start..if range.end == file.bytes { u64::MAX } else { owned.end };
        let records = Records::new(layout, window, owned, false);
        Ok(Self { part, range, reader, reading, records, tally: Tally::default() })
    }

    fn head_lines(&self) -> u64 {
        if self.range.start == 0 { self.records.layout.head_lines } else { 0 }
    }

    fn into_report(self) -> PartReport {
        let lines = self.head_lines() + self.records.lines_read();
        PartReport { path: self.part.file.path, range: self.range, lines, tally: self.tally, checksum: None }
    }

    fn next_batch(&mut self) -> Result<Option<Columns>> {
        match self.records.advance() {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(error) => return Err(self.placed(error, self.records.lines_read(), None)),
        }
        let unsplit = self.records.faults.drain(..).map(|(span, error)| Fault { span, value: None, error });
        let (mut faults, mut columns): (Vec<Fault>, Vec<ArrayRef>) = (unsplit.collect(), Vec::new());
        let Records { layout, window, columns: cells, spans, batch_start, .. } = &self.records;
        let text = BatchText::new(&window.text, *batch_start..window.at);
        let mut is_good = vec![true; spans.len()];
        for (field, position) in self.reading.fields.iter().zip(&self.part.columns) {
            let Some(position) = *position else {
                columns.push(new_null_array(&arrow_type(field.sql_type), spans.len()));
                continue;
            };
            let mut converter = Converter::new(field, layout.spellings[position], Some(layout.syntax), &self.reading);
            columns.push(converter.column(&text, &cells[position]));
            for (row, error) in converter.faults {
                if std::mem::take(&mut is_good[row]) {
                    let value = Some((field.name.clone(), clipped(cells[position][row].of(&window.text))));
                    faults.push(Fault { span: spans[row].clone(), value, error });
                }
            }
        }
        let mut rows = spans.len();
        if !faults.is_empty() {
            self.reject(faults)?;
            let is_good = BooleanArray::from(is_good);
            let kept = columns.iter().map(|column| filter(column.as_ref(), &is_good).for_client());
            (columns, rows) = (kept.collect::<Result<Vec<_>>>()?, is_good.true_count());
        }
        self.tally.rows += rows as u64;
        Ok(Some((columns, rows)))
    }

    /// Fails with the first, unless bad rows are to be kept aside.
    fn reject(&mut self, mut faults: Vec<Fault>) -> Result<()> {
        faults.sort_by_key(|fault| fault.span.start);
        let (text, newline) = (&self.records.window.text, self.records.layout.newline());
        let (mut lines, mut counted) = (self.records.lines, self.records.batch_start);
        for Fault { span, value, error } in faults {
            (lines, counted) = (lines + count_lines(&text[counted..span.start], newline), span.start);
            if self.reading.purpose != Purpose::LoadGoodRows {
                return Err(self.placed(error, lines, value));
            }
            self.tally.rejected += 1;
            if self.reading.rejections.fetch_add(1, Ordering::Relaxed) < MAX_REJECTIONS {
                let ((column, value), line) = (value.unzip(), self.head_lines() + lines + 1);
                let (code, reason) = (error.state.code().into(), error.to_string());
                self.tally.rejections.push(Rejection { line, column, value, code, reason, row: clipped(&text[span]) });
            }
        }
        Ok(())
    }

    /// Says where an error is, given the part's lines before it.
    fn placed(&self, error: Error, lines: u64, value: Option<(String, String)>) -> Error {
        let Ok(earlier) = tokio::task::block_in_place(|| self.lines_before()) else { return error };
        let line = earlier + lines + 1;
        let value = value.map_or(String::new(), |(column, value)| format!(", column {column}: \"{value}\""));
        let may_be_header = line == 1 && !self.records.layout.is_json() && error.hint.is_none();
        let error = if may_be_header { error.hint("If this line is a header, set SKIP_HEADER = 1.") } else { error };
        error.context(format!("reading \"{}\", line {line}{value}", self.part.file.url()))
    }

    /// Reads all of the file before this part, which is why it waits for an error.
    fn lines_before(&self) -> Result<u64> {
        let layout = &self.records.layout;
        let Some(first_row) = layout.first_row else { return Ok(layout.head_lines) };
        let mut window = Window::new(self.reader.bytes(&self.part.file, first_row..self.records.origin), 0);
        let mut lines = layout.head_lines;
        while !window.is_last {
            window.refill()?;
            (lines, window.at) = (lines + count_lines(&window.text, layout.newline()), window.text.len());
        }
        Ok(lines)
    }
}
