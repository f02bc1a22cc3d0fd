//! Writing rows as micro-partitions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Column, ColumnId, Error, JOURNALS_FOLDER, Result};
use tokio::task::JoinHandle;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::bucket::Bucket;
use crate::encode::{FileEncoder, Input};
use crate::hash::{HashRange, hash_column, hash_rows};
use crate::manifest::{Arrangement, FileRef, Manifest, MicroPartition};
use crate::sample::Sampler;
use crate::shred::{ChooseShredder, Shredding};
use crate::stored::stored_type;
use crate::types::used_bytes;

pub const ROW_GROUP_ROWS: usize = 128 * 1024;
pub(crate) const FILE_ROWS: u64 = 8 * ROW_GROUP_ROWS as u64;
/// Before compression.
const FILE_BYTES: usize = 400 << 20;
/// A reader decodes a column of a row group at once. Only a file's last row group can be short, so this ends the file.
const CHUNK_BYTES: usize = 64 << 20;
/// The footer's length and the magic number.
pub(crate) const TRAILER_BYTES: usize = 8;
/// The XXH3 of each column chunk in hex, in the order of the file.
pub(crate) const CHECKSUMS_KEY: &str = "staddle.checksums";
pub(crate) const FORMAT_KEY: &str = "staddle.format";

/// Where rows go and how they are laid out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// In the bucket.
    pub folder: String,
    pub columns: Vec<Column>,
    /// Positions in `columns`. Empty for a table with no distribution key.
    pub key: Vec<usize>,
    pub range_bits: u8,
    /// The columns by which the rows come in order.
    pub sorted_by: Vec<ColumnId>,
    /// Files up to this size in all are handed back in the manifest, and not stored.
    pub inline_bytes: usize,
}

/// How finely to split a write of about `bytes` into a distributed table. It splits readily up to
/// sixteen ranges, to give workers their own files, and past that only when each range still gets
/// several files, which leaves room for clustering inside it.
pub fn range_bits(bytes: f64) -> u8 {
    let bits_at = |range_bytes: f64| (bytes / range_bytes).max(1.0).log2() as u8;
    bits_at(32e6).min(4).max(bits_at(1e9)).min(12)
}

/// Keeps the order of rows within each range.
pub struct TableWriter {
    bucket: Arc<Bucket>,
    layout: Layout,
    choose_shredder: ChooseShredder,
    sample_schema: SchemaRef,
    open: HashMap<usize, OpenFile>,
    sampler: Sampler,
    manifest: Manifest,
    /// The hash of the open files' value of `PARTITION BY`.
    partition: u64,
    inline_bytes: usize,
    /// A file, and its size, that is on its way while the next is written.
    uploading: Option<(usize, JoinHandle<Result<()>>)>,
}

struct OpenFile {
    /// Of the table's columns, then the shreds.
    encoder: FileEncoder,
    shredding: Shredding,
    rows: u64,
    bytes: usize,
    /// For each of the table's columns, in the open row group.
    chunk_bytes: Vec<usize>,
    largest_chunk_bytes: usize,
}

impl OpenFile {
    fn is_full(&self) -> bool {
        self.rows == FILE_ROWS || self.bytes >= FILE_BYTES || self.largest_chunk_bytes >= CHUNK_BYTES
    }

    /// How many more rows its row group takes, if their columns have these sizes.
    fn room(&self, row_bytes: &[f64]) -> usize {
        let room = |(each, used): (&f64, &usize)| (CHUNK_BYTES.saturating_sub(*used) as f64 / each).ceil() as usize;
        row_bytes.iter().zip(&self.chunk_bytes).map(room).fold(self.encoder.room(), usize::min).max(1)
    }
}

impl TableWriter {
    pub fn new(bucket: Arc<Bucket>, layout: Layout, choose_shredder: ChooseShredder) -> Self {
        let field =
            |column: &Column| Field::new(column.id.to_string(), crate::types::arrow_type(column.sql_type), true);
        let sample_schema = Arc::new(Schema::new(layout.columns.iter().map(field).collect::<Vec<_>>()));
        let (open, sampler, manifest) = Default::default();
        Self {
            bucket,
            layout,
            choose_shredder,
            sample_schema,
            open,
            sampler,
            manifest,
            partition: 0,
            inline_bytes: 0,
            uploading: None,
        }
    }

    /// `columns` are in the layout's order, with the Arrow types of their SQL types.
    pub async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let batch = RecordBatch::try_new(Arc::clone(&self.sample_schema), columns.to_vec()).map_err(Error::internal)?;
        for (column, array) in self.layout.columns.iter().zip(columns) {
            let summary = self.manifest.columns.entry(column.id).or_default();
            summary.distinct.add_column(array)?;
        }
        self.sampler.add(batch.clone())?;
        for (range, mut rows) in self.split(batch)? {
            while rows.num_rows() > 0 {
                rows = self.fill(range, rows).await?;
            }
        }
        Ok(())
    }

    fn split(&self, batch: RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        if self.layout.range_bits == 0 {
            return Ok(vec![(0, batch)]);
        }
        let key: Vec<ArrayRef> = self.layout.key.iter().map(|&column| Arc::clone(batch.column(column))).collect();
        let mut ranges: Vec<Vec<u32>> = vec![Vec::new(); 1 << self.layout.range_bits];
        for (row, hash) in hash_rows(&key, batch.num_rows())?.into_iter().enumerate() {
            ranges[HashRange::index_of(hash, self.layout.range_bits)].push(row as u32);
        }
        let filled = ranges.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        let take = |(range, rows)| Ok((range, take_record_batch(&batch, &UInt32Array::from(rows))?));
        filled.map(take).collect::<Result<_, arrow::error::ArrowError>>().map_err(Error::internal)
    }

    /// Writes as many rows as the range's open file has room for in its row group, and returns the rest.
    async fn fill(&mut self, range: usize, rows: RecordBatch) -> Result<RecordBatch> {
        let mut file = self.open.remove(&range).map_or_else(|| self.start_file(&rows), Ok)?;
        let mean_bytes = |array: &ArrayRef| used_bytes(array) as f64 / rows.num_rows() as f64;
        let row_bytes: Vec<f64> = rows.columns().iter().map(mean_bytes).collect();
        let count = rows.num_rows().min(file.room(&row_bytes));
        let head = rows.slice(0, count);
        let shredded = file.shredding.extract(&head, file.rows as usize / ROW_GROUP_ROWS);
        let arrays = [head.columns(), &shredded].concat();
        file.encoder.write(&arrays).map_err(Error::internal)?;
        let sizes = row_bytes.iter().map(|each| (each * count as f64).ceil() as usize);
        file.bytes += sizes.clone().chain(shredded.iter().map(|array| used_bytes(array))).sum::<usize>();
        file.rows += count as u64;
        let starts_group = file.rows.is_multiple_of(ROW_GROUP_ROWS as u64);
        for (bytes, added) in file.chunk_bytes.iter_mut().zip(sizes) {
            file.largest_chunk_bytes = file.largest_chunk_bytes.max(*bytes + added);
            *bytes = if starts_group { 0 } else { *bytes + added };
        }
        if file.is_full() {
            self.upload(range, file).await?;
        } else {
            self.open.insert(range, file);
        }
        Ok(rows.slice(count, rows.num_rows() - count))
    }

    fn start_file(&self, first_rows: &RecordBatch) -> Result<OpenFile> {
        let mut shredding = Shredding::new(&self.layout.columns, first_rows, self.choose_shredder);
        let shredded = shredding.extract(&first_rows.slice(0, first_rows.num_rows().min(ROW_GROUP_ROWS)), 0);
        let columns = self.layout.columns.iter().map(|column| (column.name.clone(), column.id, column.sql_type));
        let shreds = shredding.shreds.iter().map(|shred| (shred.field_name(), shred.id, shred.sql_type));
        let input = |((name, id, sql_type), first_values): ((String, ColumnId, _), _)| {
            let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
            let field = Arc::new(Field::new(name, stored_type(sql_type), true).with_metadata(id));
            Input { field, sql_type, first_values }
        };
        let inputs = columns.chain(shreds).zip([first_rows.columns(), &shredded].concat()).map(input);
        let encoder = FileEncoder::new(inputs.collect()).map_err(Error::internal)?;
        Ok(OpenFile {
            encoder,
            shredding,
            rows: 0,
            bytes: 0,
            chunk_bytes: vec![0; self.layout.columns.len()],
            largest_chunk_bytes: 0,
        })
    }

    async fn upload(&mut self, range: usize, open: OpenFile) -> Result<()> {
        let is_full = open.is_full();
        let (bytes, row_groups, stats) = open.encoder.finish().map_err(Error::internal)?;
        let (body, trailer) = bytes.split_at(bytes.len() - TRAILER_BYTES);
        let footer_bytes = u32::from_le_bytes([trailer[0], trailer[1], trailer[2], trailer[3]]);
        let id = Uuid::now_v7();
        // Whoever reads the bucket's Parquet files by pattern means the tables'.
        let extension = if self.layout.folder.starts_with(JOURNALS_FOLDER) { "journal" } else { "parquet" };
        let mut file = FileRef {
            id,
            path: format!("{}/{}.{extension}", self.layout.folder, id.simple()),
            bytes: bytes.len() as u64,
            footer_bytes,
            footer_checksum: xxh3_64(&body[body.len() - footer_bytes as usize..]),
            row_groups,
            largest_chunk_bytes: open.largest_chunk_bytes as u64,
            rows: open.rows,
            range: HashRange { bits: self.layout.range_bits, index: range as u32 },
            inline: None,
        };
        if self.inline_bytes + bytes.len() <= self.layout.inline_bytes {
            self.inline_bytes += bytes.len();
            file.inline = Some(bytes.into());
        } else {
            self.finish_upload().await?;
            let (bucket, path) = (Arc::clone(&self.bucket), file.path.clone());
            self.uploading = Some((bytes.len(), tokio::spawn(async move { bucket.put(&path, bytes).await })));
        }
        let (mut shreds, mut stats) = (open.shredding.shreds, stats.into_iter());
        let columns: BTreeMap<_, _> = self.layout.columns.iter().map(|column| column.id).zip(&mut stats).collect();
        shreds.iter_mut().zip(stats).for_each(|(shred, stats)| shred.stats = stats);
        for (id, stats) in &columns {
            self.manifest.columns.entry(*id).or_default().stats.merge(stats);
        }
        let arrangement = Arrangement {
            sorted_by: self.layout.sorted_by.clone(),
            partition: self.partition,
            reclusterings: 0,
            is_full,
        };
        self.manifest.partitions.push(Arc::new(MicroPartition { file, columns, shreds, arrangement }));
        Ok(())
    }

    async fn finish_upload(&mut self) -> Result<()> {
        let Some((_, upload)) = self.uploading.take() else { return Ok(()) };
        upload.await.map_err(Error::internal)?
    }

    pub fn memory_bytes(&self) -> usize {
        self.open
            .values()
            .map(|file| file.encoder.memory_bytes())
            .chain(self.uploading.as_ref().map(|(bytes, _)| *bytes))
            .sum()
    }

    /// Frees memory by finishing the largest open file early.
    pub async fn release_memory(&mut self) -> Result<()> {
        let largest = self.open.iter().max_by_key(|(_, file)| file.encoder.memory_bytes()).map(|(range, _)| *range);
        match largest.and_then(|range| self.open.remove_entry(&range)) {
            Some((range, file)) => self.upload(range, file).await,
            None => self.finish_upload().await,
        }
    }

    /// Later rows have this one value of `PARTITION BY`, and go into files of their own.
    pub async fn start_partition(&mut self, value: &ArrayRef) -> Result<()> {
        self.close_files().await?;
        self.partition = hash_column(value)?[0];
        Ok(())
    }

    async fn close_files(&mut self) -> Result<()> {
        while !self.open.is_empty() {
            self.release_memory().await?;
        }
        Ok(())
    }

    pub fn files(&self) -> usize {
        self.manifest.partitions.len()
    }

    /// Returns once every file is durable or in the manifest.
    pub async fn finish(mut self) -> Result<Manifest> {
        self.close_files().await?;
        self.finish_upload().await?;
        Ok(Manifest { sample: self.sampler.finish()?, ..self.manifest })
    }
}
