//! One partition's share of an unload: a run of files, each streamed as it is encoded.

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use staddle_catalog::{Compression, Error, Result};

use super::encoder::Encoder;
use super::folder::{Folder, Upload};
use super::{Format, Target, WrittenFile, columnar};

/// After compression. A file ends with the batch or row group that takes it past this.
const FILE_BYTES: u64 = 256_000_000;

/// Makes no file until it is given rows.
pub struct FileWriter {
    target: Target,
    folder: Folder,
    schema: SchemaRef,
    /// Starts each text file.
    header: Vec<u8>,
    /// Tells this writer's files from those of other partitions, workers and attempts.
    id: u64,
    open: Option<OpenFile>,
    written: Vec<WrittenFile>,
}

struct OpenFile {
    encoder: Encoder,
    upload: Upload,
    rows: u64,
}

impl FileWriter {
    pub fn new(target: Target, header: Vec<u8>) -> Result<Self> {
        let (folder, schema) = (Folder::open(&target.location)?, columnar::arrow_schema(&target));
        Ok(Self { target, folder, schema, header, id: rand::random(), open: None, written: Vec::new() })
    }

    /// For CSV and JSON: the whole lines of some rows.
    pub async fn write_lines(&mut self, lines: &[u8], rows: usize) -> Result<()> {
        let mut file = self.file().await?;
        file.encoder.write_text(lines).map_err(Error::internal)?;
        self.send(file, rows).await
    }

    /// For Parquet. Values must be text already where [`super::is_written_as_text`] says so.
    pub async fn write_columns(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let batch = columnar::conform(&self.schema, columns)?;
        let mut file = self.file().await?;
        let Encoder::Parquet(writer) = &mut file.encoder else { return Err(Error::internal("not a Parquet file")) };
        writer.write(&batch).map_err(Error::internal)?;
        self.send(file, batch.num_rows()).await
    }

    /// Of the unfinished row group. The parts in flight are bounded, and not counted.
    pub fn memory_bytes(&self) -> usize {
        if let Some(OpenFile { encoder: Encoder::Parquet(writer), .. }) = &self.open { writer.memory_size() } else { 0 }
    }

    /// Frees memory by ending the row group early.
    pub async fn release_memory(&mut self) -> Result<()> {
        let Some(mut file) = self.open.take() else { return Ok(()) };
        if let Encoder::Parquet(writer) = &mut file.encoder {
            writer.flush().map_err(Error::internal)?;
        }
        self.send(file, 0).await
    }

    /// Returns once every file is durable.
    pub async fn finish(mut self) -> Result<Vec<WrittenFile>> {
        if let Some(file) = self.open.take() {
            self.close(file).await?;
        }
        Ok(self.written)
    }

    async fn file(&mut self) -> Result<OpenFile> {
        if let Some(file) = self.open.take() {
            return Ok(file);
        }
        let name = self.next_name();
        let upload = self.folder.upload(name).await?;
        let mut encoder = Encoder::new(&self.target, &self.schema).map_err(Error::internal)?;
        encoder.write_text(&self.header).map_err(Error::internal)?;
        Ok(OpenFile { encoder, upload, rows: 0 })
    }

    /// One writer's names sort in the order of its rows.
    fn next_name(&self) -> String {
        let packed = match self.target.compression {
            Compression::None => "",
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zst",
        };
        let stem = format!("part-{}-{:016x}-{:05}", self.target.statement.simple(), self.id, self.written.len());
        match self.target.format {
            Format::Parquet => format!("{stem}.parquet"),
            Format::Iceberg => format!("data/{stem}.parquet"),
            Format::Csv => format!("{stem}.csv{packed}"),
            Format::Json => format!("{stem}.jsonl{packed}"),
        }
    }

    async fn send(&mut self, mut file: OpenFile, rows: usize) -> Result<()> {
        file.rows += rows as u64;
        let bytes = file.encoder.take();
        file.upload.write(&bytes).await?;
        if file.upload.bytes >= FILE_BYTES {
            return self.close(file).await;
        }
        self.open = Some(file);
        Ok(())
    }

    async fn close(&mut self, file: OpenFile) -> Result<()> {
        let OpenFile { encoder, mut upload, rows } = file;
        let rest = encoder.finish().map_err(Error::internal)?;
        upload.write(&rest).await?;
        self.folder.complete(&mut upload).await?;
        self.written.push(WrittenFile { url: upload.url.clone(), rows, bytes: upload.bytes });
        Ok(())
    }
}
