//! Rows that an operator puts aside: in memory while the worker has plenty, and then on its disk.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::Count;
use futures::TryStreamExt;
use staddle_catalog::Result;
use staddle_storage::hash::mix;
use staddle_storage::ipc;
use staddle_storage::types::{compact, used_bytes};

use crate::concat::concat_rows;
use crate::error::ForClient;
use crate::operator::{Batches, Run, batch};

/// The name that DataFusion's operators report it under.
const SPILLED_BYTES: &str = "spilled_bytes";
/// The usual number. There can be up to 256.
pub const BINS: usize = 64;
/// Rows are dealt out in lots, so that each bin's share is worth a batch.
const SHARE_ROWS: usize = 1024;
const LOT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Piece {
    pub rows: usize,
    pub bytes: usize,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Memory { rows: RecordBatch, _memory: Arc<MemoryReservation> },
    Disk(Arc<File>, Range<u64>),
}

impl Piece {
    pub fn is_in_memory(&self) -> bool {
        matches!(self.place, Place::Memory { .. })
    }

    pub fn read(&self) -> Result<RecordBatch> {
        let (file, range) = match &self.place {
            Place::Memory { rows, .. } => return Ok(rows.clone()),
            Place::Disk(file, range) => (file, range),
        };
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map_err(ArrowError::from).for_client()?;
        ipc::decode(&bytes).for_client()
    }
}

pub fn batch_bytes(rows: &RecordBatch) -> usize {
    // Strings that are repeated views of a few take no more than their buffers.
    rows.columns().iter().map(|column| used_bytes(column).min(column.get_buffer_memory_size())).sum()
}

pub fn compacted(rows: &RecordBatch) -> Result<RecordBatch> {
    batch(rows.schema_ref(), rows.columns().iter().map(compact).collect(), rows.num_rows())
}

pub struct Stash {
    run: Run,
    memory: MemoryReservation,
    /// It has no name, and goes with the last piece that is in it.
    file: Option<Arc<File>>,
    file_bytes: u64,
    spilled: Count,
}

impl Stash {
    pub fn new(run: &Run) -> Self {
        let (memory, spilled) = (run.reserve_memory("stash"), run.counter(SPILLED_BYTES));
        Self { run: run.detached(), memory, file: None, file_bytes: 0, spilled }
    }

    pub fn keep(&mut self, rows: RecordBatch) -> Result<Piece> {
        let all = 0..rows.num_rows();
        self.keep_parts(&rows, &[all]).map(|mut pieces| pieces.remove(0))
    }

    pub async fn keep_all(mut self, mut input: Batches) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        while let Some(rows) = input.try_next().await? {
            pieces.push(self.keep(rows)?);
        }
        Ok(pieces)
    }

    fn keep_parts(&mut self, rows: &RecordBatch, parts: &[Range<usize>]) -> Result<Vec<Piece>> {
        let bytes = batch_bytes(rows);
        let is_held = self.run.has_spare_memory(bytes) && self.memory.try_grow(bytes).is_ok();
        let memory = is_held.then(|| Arc::new(self.memory.take()));
        let keep = |part: &Range<usize>| {
            let share = rows.slice(part.start, part.len());
            let place = match &memory {
                Some(memory) => Place::Memory { rows: share, _memory: Arc::clone(memory) },
                None => self.spill(&compacted(&share)?).for_client()?,
            };
            Ok(Piece { rows: part.len(), bytes: bytes * part.len() / rows.num_rows().max(1), place })
        };
        parts.iter().map(keep).collect()
    }

    /// Straight to disk.
    pub fn spill_piece(&mut self, rows: &RecordBatch) -> Result<Piece> {
        Ok(Piece {
            rows: rows.num_rows(),
            bytes: batch_bytes(rows),
            place: self.spill(&compacted(rows)?).for_client()?,
        })
    }

    fn spill(&mut self, rows: &RecordBatch) -> Result<Place, ArrowError> {
        let bytes = ipc::encode(rows)?;
        let file = self.file.take().map_or_else(|| self.run.spill_file().map(Arc::new), Ok)?;
        (&**self.file.insert(Arc::clone(&file))).write_all(&bytes)?;
        self.spilled.add(bytes.len());
        self.file_bytes += bytes.len() as u64;
        Ok(Place::Disk(file, self.file_bytes - bytes.len() as u64..self.file_bytes))
    }
}

/// Stashes rows by the hash of their key, so that equal keys are in one bin.
pub struct Bins {
    stash: Stash,
    /// Rows that shared a bin under one salt part under another.
    salt: u64,
    lot: Vec<RecordBatch>,
    lot_bins: Vec<u8>,
    lot_bytes: usize,
    bins: Vec<Vec<Piece>>,
}

impl Bins {
    /// `count` is a power of two.
    pub fn new(run: &Run, count: usize, salt: u64) -> Self {
        let (stash, bins) = (Stash::new(run), vec![Vec::new(); count]);
        Self { stash, salt, lot: Vec::new(), lot_bins: Vec::new(), lot_bytes: 0, bins }
    }

    pub fn add(&mut self, rows: RecordBatch, hashes: &[u64]) -> Result<()> {
        // One multiplication is enough to part from the bits that shuffles and earlier deals have used.
        let factor = mix(self.salt.wrapping_add(2)) | 1;
        self.add_to(rows, &Vec::from_iter(hashes.iter().map(|hash| (hash.wrapping_mul(factor) >> 56) as u8)))
    }

    /// Only the low bits of each row's number choose its bin.
    pub fn add_to(&mut self, rows: RecordBatch, numbers: &[u8]) -> Result<()> {
        let (mask, most_runs) = ((self.bins.len() - 1) as u8, numbers.len() / SHARE_ROWS);
        let runs = numbers.chunk_by(|left, right| left == right).take(most_runs + 1);
        let runs = Vec::from_iter(runs.scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end)));
        if runs.len() <= most_runs {
            let pieces = self.stash.keep_parts(&compacted(&rows)?, &runs)?;
            runs.iter()
                .zip(pieces)
                .for_each(|(run, piece)| self.bins[usize::from(numbers[run.start] & mask)].push(piece));
            return Ok(());
        }
        self.lot_bins.extend(numbers.iter().map(|number| number & mask));
        self.lot_bytes += batch_bytes(&rows);
        self.lot.push(rows);
        if self.lot_bins.len() >= SHARE_ROWS * self.bins.len() || self.lot_bytes >= LOT_BYTES {
            self.deal()
        } else {
            Ok(())
        }
    }

    fn deal(&mut self) -> Result<()> {
        let Some(schema) = self.lot.first().map(RecordBatch::schema) else { return Ok(()) };
        let mut ends = [0; 256];
        self.lot_bins.iter().for_each(|&bin| ends[bin as usize] += 1);
        let parts = ends.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)..*end));
        let parts: Vec<Range<usize>> = parts.collect();
        ends.iter_mut().zip(&parts).for_each(|(end, part)| *end = part.start);
        let mut order = vec![0; self.lot_bins.len()];
        for (row, &bin) in (0..).zip(&self.lot_bins) {
            let end = &mut ends[bin as usize];
            order[*end] = row;
            *end += 1;
        }
        let mut lot = concat_rows(&schema, &self.lot)?;
        if lot.num_columns() > 0 {
            lot = take_record_batch(&lot, &UInt32Array::from(order)).for_client()?;
        }
        let (bins, parts): (Vec<usize>, Vec<_>) = (0..).zip(parts).filter(|(_, part)| !part.is_empty()).unzip();
        bins.into_iter().zip(self.stash.keep_parts(&lot, &parts)?).for_each(|(bin, piece)| self.bins[bin].push(piece));
        self.lot.clear();
        self.lot_bins.clear();
        self.lot_bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Vec<Piece>>> {
        self.deal().map(|()| self.bins)
    }
}

/// Puts several threads' bins together.
pub fn merge_bins<T>(threads: Vec<Vec<Vec<T>>>) -> Vec<Vec<T>> {
    let mut threads = threads.into_iter();
    let mut merged = threads.next().unwrap_or_default();
    threads.for_each(|bins| merged.iter_mut().zip(bins).for_each(|(merged, bin)| merged.extend(bin)));
    merged
}
