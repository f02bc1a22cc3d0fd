//! The pages of one column of integers or strings, in one row group.
//!
//! Values become codes in a dictionary until that is full. From then on integers are written as differences, and
//! strings as their lengths followed by their bytes, less what they share with the string before if that is much. A page ends while it is still in the processor's cache.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::Dictionary;
use super::packing::{write_codes, write_deltas, write_presence};
use super::prefixes::{share_much, shared_bytes};
use crate::BATCH_ROWS;
use crate::stats::ColumnStats;
use crate::types::Integer;

const PAGE_BYTES: usize = 192 << 10;
const MAX_HEADER_BYTES: usize = 48;

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Lz4,
    Zstd,
}

/// What the chunks of a file share.
#[derive(Default)]
pub struct Compressor {
    zstd: zstd::bulk::Compressor<'static>,
    plain: Vec<u8>,
    compressed: Vec<u8>,
}

impl Compressor {
    /// What is in `plain`.
    fn compress(&mut self, codec: Codec) -> Result<Bytes> {
        let room = lz4_flex::block::get_maximum_output_size(self.plain.len())
            .max(zstd::zstd_safe::compress_bound(self.plain.len()));
        self.compressed.resize(room.max(self.compressed.len()), 0);
        let length = match codec {
            Codec::Lz4 => lz4_flex::compress_into(&self.plain, &mut self.compressed).map_err(std::io::Error::other)?,
            Codec::Zstd => {
                self.zstd.set_compression_level(1)?;
                self.zstd.compress_to_buffer(&self.plain, self.compressed.as_mut_slice())?
            }
        };
        Ok(Bytes::copy_from_slice(&self.compressed[..length]))
    }
}

pub struct Chunk {
    descriptor: ColumnDescPtr,
    codec: Codec,
    dictionary: Dictionary,
    /// Whether values still go into the dictionary.
    is_coding: bool,
    pages: Vec<CompressedPage>,
    /// Of the open page.
    present: BooleanBufferBuilder,
    /// For each value there, its code, itself or its length.
    numbers: Vec<i64>,
    bytes: Vec<u8>,
    /// If the page leaves out what a string shares with the one before: how much that is for each, and the last string.
    prefixes: Option<(Vec<i64>, Vec<u8>)>,
}

#[inline(always)]
fn present_rows(rows: usize, nulls: Option<&NullBuffer>) -> impl Iterator<Item = usize> {
    (0..rows).filter(move |&row| nulls.is_none_or(|nulls| nulls.is_valid(row)))
}

impl Chunk {
    pub fn new(descriptor: ColumnDescPtr, codec: Codec, is_coding: bool) -> Self {
        let (dictionary, pages, numbers, bytes) = Default::default();
        Self {
            descriptor,
            codec,
            dictionary,
            is_coding,
            pages,
            present: BooleanBufferBuilder::new(0),
            numbers,
            bytes,
            prefixes: None,
        }
    }

    /// Each method that writes says whether there may be a value that the chunk did not have.
    pub fn write_integers<T: Integer>(
        &mut self,
        values: &[T],
        nulls: Option<&NullBuffer>,
        compressor: &mut Compressor,
    ) -> Result<bool> {
        let bytes = if self.descriptor.physical_type() == Type::INT32 { 4 } else { 8 };
        let code = |dictionary: &mut Dictionary, row: usize| dictionary.code_of_integer(values[row].low_bits(), bytes);
        if let Some(has_new) = self.write_coded(values.len(), nulls, code, compressor)? {
            return Ok(has_new);
        }
        match nulls {
            None => self.numbers.extend(values.iter().map(|value| value.low_bits())),
            Some(nulls) => self.numbers.extend(nulls.valid_indices().map(|row| values[row].low_bits())),
        }
        self.end_rows(0..values.len(), nulls, compressor).map(|()| true)
    }

    #[inline(always)]
    pub fn write_strings<'a>(
        &mut self,
        rows: usize,
        nulls: Option<&NullBuffer>,
        value: impl Fn(usize) -> &'a [u8],
        code: impl Fn(&mut Dictionary, usize) -> Option<u32>,
        compressor: &mut Compressor,
    ) -> Result<bool> {
        if let Some(has_new) = self.write_coded(rows, nulls, code, compressor)? {
            return Ok(has_new);
        }
        if self.numbers.is_empty() {
            self.prefixes = share_much(present_rows(rows, nulls).map(&value)).then(Default::default);
        }
        let (mut first, mut before) = (0, None);
        for row in present_rows(rows, nulls) {
            let mut value = value(row);
            if let Some((lengths, last)) = &mut self.prefixes {
                let shared = shared_bytes(before.replace(value).unwrap_or(last), value);
                lengths.push(shared as i64);
                value = &value[shared..];
            }
            self.numbers.push(value.len() as i64);
            self.bytes.extend_from_slice(value);
            if self.bytes.len() >= PAGE_BYTES {
                self.end_rows(first..row + 1, nulls, compressor)?;
                (first, before) = (row + 1, None);
            }
        }
        if let (Some((_, last)), Some(before)) = (&mut self.prefixes, before) {
            before.clone_into(last);
        }
        self.end_rows(first..rows, nulls, compressor).map(|()| true)
    }

    /// Writes all the rows as codes, or else none.
    #[inline(always)]
    fn write_coded(
        &mut self,
        rows: usize,
        nulls: Option<&NullBuffer>,
        code: impl Fn(&mut Dictionary, usize) -> Option<u32>,
        compressor: &mut Compressor,
    ) -> Result<Option<bool>> {
        if !self.is_coding {
            return Ok(None);
        }
        let Self { dictionary, numbers, .. } = self;
        let (values, entries, bytes) = (numbers.len(), dictionary.entries, dictionary.page.len());
        numbers.reserve(rows);
        let mut fits = true;
        for row in present_rows(rows, nulls) {
            let Some(code) = code(dictionary, row) else {
                fits = false;
                break;
            };
            numbers.push(code.into());
        }
        if fits {
            self.end_rows(0..rows, nulls, compressor)?;
            return Ok(Some(self.dictionary.entries > entries));
        }
        numbers.truncate(values);
        dictionary.page.truncate(bytes);
        dictionary.entries = entries;
        self.end_page(compressor)?;
        self.is_coding = false;
        Ok(None)
    }

    /// Once their values are in the open page.
    fn end_rows(&mut self, rows: Range<usize>, nulls: Option<&NullBuffer>, compressor: &mut Compressor) -> Result<()> {
        match nulls {
            None => self.present.append_n(rows.len(), true),
            Some(nulls) => self.present.append_buffer(&nulls.inner().slice(rows.start, rows.len())),
        }
        if self.present.len() >= BATCH_ROWS || self.bytes.len() >= PAGE_BYTES {
            self.end_page(compressor)
        } else {
            Ok(())
        }
    }

    fn end_page(&mut self, compressor: &mut Compressor) -> Result<()> {
        if self.present.is_empty() {
            return Ok(());
        }
        let (present, plain) = (self.present.finish(), &mut compressor.plain);
        plain.clear();
        write_presence(&present, plain);
        let encoding = match self.descriptor.physical_type() {
            _ if self.numbers.is_empty() => Encoding::PLAIN,
            _ if self.is_coding => Encoding::RLE_DICTIONARY,
            Type::BYTE_ARRAY if self.prefixes.is_some() => Encoding::DELTA_BYTE_ARRAY,
            Type::BYTE_ARRAY => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            _ => Encoding::DELTA_BINARY_PACKED,
        };
        if let Some((lengths, _)) = self.prefixes.as_mut().map(std::mem::take).filter(|(it, _)| !it.is_empty()) {
            write_deltas(&lengths, true, plain);
        }
        match encoding {
            Encoding::PLAIN => {}
            Encoding::RLE_DICTIONARY => write_codes(&self.numbers, plain),
            _ => write_deltas(&self.numbers, self.descriptor.physical_type() != Type::INT64, plain),
        }
        plain.append(&mut self.bytes);
        self.numbers.clear();
        let page = Page::DataPage {
            buf: compressor.compress(self.codec)?,
            num_values: present.len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, compressor.plain.len()));
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        let pages: usize = self.pages.iter().map(CompressedPage::compressed_size).sum();
        pages + self.dictionary.memory_bytes() + self.numbers.capacity() * size_of::<i64>() + self.bytes.capacity()
    }

    /// Gives the chunk's bytes and their description, and starts the next row group's.
    pub fn close(&mut self, stats: &ColumnStats, compressor: &mut Compressor) -> Result<(Bytes, ColumnCloseResult)> {
        self.end_page(compressor)?;
        let rows: u64 = self.pages.iter().map(|page| u64::from(page.num_values())).sum();
        let Dictionary { page, entries, .. } = std::mem::take(&mut self.dictionary);
        if entries > 0 {
            compressor.plain.clone_from(&page);
            let (buf, encoding) = (compressor.compress(self.codec)?, Encoding::PLAIN);
            let first = Page::DictionaryPage { buf, num_values: entries, encoding, is_sorted: false };
            self.pages.insert(0, CompressedPage::new(first, page.len()));
        }
        // A dictionary that could not take one batch is not tried again.
        self.is_coding |= entries > 0;
        let encodings = self.pages.iter().map(CompressedPage::encoding).chain([Encoding::RLE]).collect();
        let room = self.pages.iter().map(|page| page.compressed_size() + MAX_HEADER_BYTES).sum();
        let mut out = TrackedWrite::new(Vec::with_capacity(room));
        let mut writer = SerializedPageWriter::new(&mut out);
        let written = self.pages.drain(..).map(|page| writer.write_page(page)).collect::<Result<Vec<_>>>()?;
        let out = out.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(match self.codec {
                Codec::Lz4 => Compression::LZ4_RAW,
                Codec::Zstd => Compression::ZSTD(ZstdLevel::default()),
            })
            .set_encodings(encodings)
            .set_num_values(rows as i64)
            .set_total_compressed_size(out.len() as i64)
            .set_total_uncompressed_size(written.iter().map(|page| page.uncompressed_size as i64).sum())
            .set_dictionary_page_offset((entries > 0).then_some(0))
            .set_data_page_offset(written[usize::from(entries > 0)].offset as i64);
        let closed = ColumnCloseResult {
            bytes_written: out.len() as u64,
            rows_written: rows,
            metadata: metadata.set_statistics(stats.to_parquet(self.descriptor.physical_type())).build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((out.into(), closed))
    }
}
