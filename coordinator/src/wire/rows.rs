//! Streaming a result to the client.

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use pgwire::messages::copy::{CopyDone, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, RowDescription};
use staddle_catalog::Result;
use staddle_engine::values::{ValueWriter, Zone, binary_writer, text_writer};
use staddle_planner::OutputColumn;
use staddle_planner::parse::{CopyFormat, CopyOptions};

use super::socket::{Outbox, with_length};
use crate::copy::CopyWriter;
use crate::session::Rows;

const DATA_ROW: u8 = b'D';
const COPY_DATA: u8 = b'd';

/// Format codes as `Bind` gives them: none for all text, one for all values, or one for each.
#[derive(Clone, Default)]
pub struct Formats(pub Vec<i16>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }

    pub fn of_copy(options: &CopyOptions, columns: usize) -> Self {
        Self(vec![(options.format == CopyFormat::Binary).into(); columns])
    }
}

pub fn row_description(columns: &[OutputColumn], formats: &Formats) -> RowDescription {
    let field = |(index, OutputColumn { name, declared, origin, .. }): (usize, &OutputColumn)| {
        let (table, number) = origin.unwrap_or_default();
        FieldDescription::new(
            name.clone(),
            table as i32,
            number,
            declared.oid(),
            declared.size_bytes(),
            declared.modifier(),
            formats.is_binary(index).into(),
        )
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

/// A result that is partly sent.
pub struct Cursor {
    rows: Rows,
    formats: Formats,
    zone: Zone,
    /// What is left of the batch that was being sent.
    rest: Option<RecordBatch>,
}

impl Cursor {
    pub fn new(rows: Rows, formats: Formats, zone: Zone) -> Self {
        Self { rows, formats, zone, rest: None }
    }

    /// Sends up to `limit` rows. Returns the command tag if that was all of them.
    pub async fn send(&mut self, outbox: &mut Outbox, limit: usize) -> Result<Option<String>> {
        let sent = self.send_as(outbox, limit, DATA_ROW, &length_prefixed).await?;
        Ok((sent < limit).then(|| self.rows.tag.text(sent as u64)))
    }

    /// Returns the command tag.
    pub async fn copy_out(rows: Rows, options: &CopyOptions, zone: Zone, outbox: &mut Outbox) -> Result<String> {
        let (writer, formats) =
            (CopyWriter { options, columns: rows.columns.len() }, Formats::of_copy(options, rows.columns.len()));
        outbox.send(CopyOutResponse::new(formats.is_binary(0).into(), formats.0.len() as i16, formats.0.clone()))?;
        let send_unless_empty = |outbox: &mut Outbox, bytes: Vec<u8>| {
            if !bytes.is_empty() {
                outbox.send_with(COPY_DATA, |out| out.extend(bytes));
            }
        };
        let (mut header, mut trailer) = (Vec::new(), Vec::new());
        writer.header(rows.columns.iter().map(|column| column.name.as_str()), &mut header);
        writer.trailer(&mut trailer);
        let line = |batch: &RecordBatch, writers: &[ValueWriter<'_>], row: usize, out: &mut Vec<u8>| {
            let mut value = Vec::new();
            for (index, (array, write)) in batch.columns().iter().zip(writers).enumerate() {
                value.clear();
                writer.field(
                    index,
                    array.is_valid(row).then(|| write(row, &mut value)).map(|()| value.as_slice()),
                    out,
                );
            }
            out.push(b'\n');
        };
        let (is_binary, mut cursor) = (formats.is_binary(0), Self::new(rows, formats, zone));
        // Clients expect a binary header in one message with the first row.
        let header = parking_lot::Mutex::new(header);
        let sent = if is_binary {
            let with_header = |batch: &RecordBatch, writers: &[ValueWriter<'_>], row: usize, out: &mut Vec<u8>| {
                out.append(&mut header.lock());
                length_prefixed(batch, writers, row, out);
            };
            cursor.send_as(outbox, usize::MAX, COPY_DATA, &with_header).await?
        } else {
            send_unless_empty(outbox, std::mem::take(&mut header.lock()));
            cursor.send_as(outbox, usize::MAX, COPY_DATA, &line).await?
        };
        send_unless_empty(outbox, [header.into_inner(), trailer].concat());
        outbox.send(CopyDone::new())?;
        Ok(format!("COPY {sent}"))
    }

    /// Passes over up to `limit` rows, and returns how many.
    pub async fn skip(&mut self, limit: usize) -> Result<usize> {
        let mut skipped = 0;
        while skipped < limit {
            let Some(batch) = self.next_batch().await? else { break };
            let count = batch.num_rows().min(limit - skipped);
            self.keep_rest(&batch, count);
            skipped += count;
        }
        Ok(skipped)
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.rest.is_some() { Ok(self.rest.take()) } else { self.rows.batches.try_next().await }
    }

    fn keep_rest(&mut self, batch: &RecordBatch, used: usize) {
        self.rest = (used < batch.num_rows()).then(|| batch.slice(used, batch.num_rows() - used));
    }

    async fn send_as(&mut self, outbox: &mut Outbox, limit: usize, kind: u8, encode: &RowEncoder<'_>) -> Result<usize> {
        let mut sent = 0;
        while sent < limit {
            let Some(batch) = self.next_batch().await? else { break };
            let count = self.fill(outbox, &batch, limit - sent, kind, encode);
            self.keep_rest(&batch, count);
            sent += count;
            if outbox.is_full() {
                outbox.flush().await?;
            }
        }
        Ok(sent)
    }

    /// Encodes rows until the outbox is full, and returns how many.
    fn fill(&self, outbox: &mut Outbox, batch: &RecordBatch, limit: usize, kind: u8, encode: &RowEncoder<'_>) -> usize {
        let writer = |(index, (array, column)): (usize, (_, &OutputColumn))| match self.formats.is_binary(index) {
            true => binary_writer(array, column.sql_type),
            false => text_writer(array, column.sql_type, self.zone),
        };
        let writers: Vec<ValueWriter<'_>> =
            batch.columns().iter().zip(&self.rows.columns).enumerate().map(writer).collect();
        let mut row = 0;
        while row < batch.num_rows().min(limit) && !outbox.is_full() {
            outbox.send_with(kind, |out| encode(batch, &writers, row, out));
            row += 1;
        }
        row
    }
}

type RowEncoder<'a> = dyn Fn(&RecordBatch, &[ValueWriter<'_>], usize, &mut Vec<u8>) + Sync + 'a;

/// The body of a data row, which is also a row of binary `COPY`.
fn length_prefixed(batch: &RecordBatch, writers: &[ValueWriter<'_>], row: usize, out: &mut Vec<u8>) {
    out.extend((writers.len() as i16).to_be_bytes());
    for (array, write) in batch.columns().iter().zip(writers) {
        if array.is_null(row) { out.extend((-1i32).to_be_bytes()) } else { with_length(out, 0, |out| write(row, out)) }
    }
}
