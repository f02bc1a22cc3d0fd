//! Encoding rows as one Parquet file in memory.
//!
//! The library lays out the file, and encodes floats, arrays and the rarer types. Integers, strings and documents are
//! most of any table, and we make their pages ourselves: its writer copies each value several times, and was the
//! greater part of a load.

mod chunk;
mod dictionary;
mod packing;
mod prefixes;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, MAX_INLINE_VIEW_LEN};
use arrow::datatypes::{ByteViewType, DataType, FieldRef, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Type, ZstdLevel};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use staddle_catalog::{SqlType, format};
use xxhash_rust::xxh3::xxh3_64;

use self::chunk::{Chunk, Codec, Compressor};
use self::dictionary::Dictionary;
use crate::sketch::Sketch;
use crate::stats::{ColumnStats, integer_extremes};
use crate::stored::{parquet_schema, to_stored, variant_parts};
use crate::with_integers;
use crate::write::{CHECKSUMS_KEY, FORMAT_KEY, ROW_GROUP_ROWS};

pub struct FileEncoder {
    file: SerializedFileWriter<Vec<u8>>,
    columns: Vec<Column>,
    compressor: Compressor,
    /// For the columns that are left to the library.
    factory: ArrowRowGroupWriterFactory,
    /// Of those columns' leaves, in the open row group.
    writers: Vec<ArrowColumnWriter>,
    group_rows: usize,
}

/// One of a file's columns, with its first values.
pub struct Input {
    pub field: FieldRef,
    pub sql_type: SqlType,
    pub first_values: ArrayRef,
}

struct Column {
    field: FieldRef,
    sql_type: SqlType,
    leaves: usize,
    /// One for each leaf, or none if it is left to the library.
    chunks: Vec<Chunk>,
    in_group: ColumnStats,
    in_file: ColumnStats,
}

/// Whether integers take few of the values in their range. If not, a dictionary saves little and is slow to make.
fn is_sparse(values: &ArrayRef) -> bool {
    let (mut distinct, (min, max)) = (Sketch::default(), integer_extremes(values).unwrap_or_default());
    with_integers!(values, |integers| distinct.add_integers(integers), ());
    let distinct = distinct.estimate();
    2.0 * distinct < values.len() as f64 && (max - min) as f64 > 4.0 * distinct
}

fn start_file<W: std::io::Write + Send>(
    out: W,
    schema: SchemaRef,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_data_page_row_count_limit(ROW_GROUP_ROWS)
        .set_dictionary_page_size_limit(dictionary::MAX_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(vec![KeyValue::new(FORMAT_KEY.into(), format::VERSION.to_string())]));
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_parquet_schema(parquet_schema(&schema)?);
    ArrowWriter::try_new_with_options(out, schema, options)?.into_serialized_writer()
}

fn write_views<T: ByteViewType>(
    strings: &GenericByteViewArray<T>,
    chunk: &mut Chunk,
    compressor: &mut Compressor,
) -> Result<bool> {
    let value = |row| -> &[u8] { strings.value(row).as_ref() };
    let code = |dictionary: &mut Dictionary, row: usize| match strings.views()[row] {
        view if view as u32 <= MAX_INLINE_VIEW_LEN => dictionary.code_of_view(view),
        _ => dictionary.code_of_bytes(value(row)),
    };
    chunk.write_strings(strings.len(), strings.nulls(), value, code, compressor)
}

impl Column {
    /// Says whether there may be a value that the row group did not have.
    fn write(&mut self, array: &ArrayRef, compressor: &mut Compressor) -> Result<bool> {
        if self.sql_type == SqlType::Jsonb {
            let documents = array.as_binary_view();
            for (part, chunk) in self.chunks.iter_mut().enumerate() {
                let value = |row| variant_parts(documents.value(row))[part];
                let code = |dictionary: &mut Dictionary, row| dictionary.code_of_bytes(value(row));
                chunk.write_strings(array.len(), array.nulls(), value, code, compressor)?;
            }
            return Ok(true);
        }
        let chunk = &mut self.chunks[0];
        with_integers!(
            array,
            |values| chunk.write_integers(values, array.nulls(), compressor),
            match array.as_string_view_opt() {
                Some(strings) => write_views(strings, chunk, compressor),
                None => write_views(array.as_binary_view(), chunk, compressor),
            }
        )
    }
}

impl FileEncoder {
    pub fn new(inputs: Vec<Input>) -> Result<Self> {
        let fields: Vec<FieldRef> = inputs.iter().map(|input| Arc::clone(&input.field)).collect();
        let (file, _) = start_file(Vec::new(), Arc::new(Schema::new(fields)))?;
        let schema = file.schema_descr();
        let mut leaves = schema.columns().iter().enumerate().peekable();
        let mut columns = Vec::with_capacity(inputs.len());
        for (position, Input { field, sql_type, first_values }) in inputs.into_iter().enumerate() {
            let own = std::iter::from_fn(|| leaves.next_if(|(leaf, _)| schema.get_column_root_idx(*leaf) == position));
            let own: Vec<_> = own.map(|(_, descriptor)| Arc::clone(descriptor)).collect();
            let manner = match (field.data_type(), own[0].physical_type()) {
                (DataType::List(_), _) => None,
                // Packed integers have little left for zstd to find.
                (_, Type::INT32 | Type::INT64) => Some((Codec::Lz4, is_sparse(&first_values))),
                (_, Type::BYTE_ARRAY) => Some((Codec::Zstd, true)),
                _ => None,
            };
            let chunk = |leaf| manner.map(|(codec, is_coding)| Chunk::new(leaf, codec, is_coding));
            let (leaves, chunks) = (own.len(), own.into_iter().filter_map(chunk).collect());
            let (in_group, in_file) = Default::default();
            columns.push(Column { field, sql_type, leaves, chunks, in_group, in_file });
        }
        let left = columns.iter().filter(|column| column.chunks.is_empty()).map(|column| Arc::clone(&column.field));
        let (_, factory) = start_file(std::io::sink(), Arc::new(Schema::new(Vec::from_iter(left))))?;
        Ok(Self { file, columns, compressor: Compressor::default(), factory, writers: Vec::new(), group_rows: 0 })
    }

    /// How many more rows the open row group takes.
    pub fn room(&self) -> usize {
        ROW_GROUP_ROWS - self.group_rows
    }

    /// The arrays have the Arrow types of their SQL types.
    pub fn write(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        if self.group_rows == 0 {
            self.writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let mut writers = self.writers.iter_mut();
        for (column, array) in self.columns.iter_mut().zip(arrays) {
            let may_widen_bounds = if column.chunks.is_empty() {
                let leaves = compute_leaves(&column.field, &to_stored(array, column.sql_type))?;
                leaves.iter().zip(&mut writers).try_for_each(|(values, writer)| writer.write(values))?;
                true
            } else {
                column.write(array, &mut self.compressor)?
            };
            column.in_group.merge(&if may_widen_bounds { ColumnStats::of(array) } else { ColumnStats::counts(array) });
        }
        self.group_rows += arrays.first().map_or(0, |array| array.len());
        if self.room() == 0 {
            self.end_row_group()?;
        }
        Ok(())
    }

    fn end_row_group(&mut self) -> Result<()> {
        let (mut group, mut writers) = (self.file.next_row_group()?, self.writers.drain(..));
        for column in &mut self.columns {
            let stats = std::mem::take(&mut column.in_group);
            column.in_file.merge(&stats);
            for writer in writers.by_ref().take(column.leaves - column.chunks.len()) {
                writer.close()?.append_to_row_group(&mut group)?;
            }
            for chunk in &mut column.chunks {
                let (bytes, closed) = chunk.close(&stats, &mut self.compressor)?;
                group.append_column(&bytes, closed)?;
            }
        }
        self.group_rows = 0;
        group.close().map(drop)
    }

    pub fn memory_bytes(&self) -> usize {
        let ours = self.columns.iter().flat_map(|column| &column.chunks).map(Chunk::memory_bytes);
        ours.chain(self.writers.iter().map(ArrowColumnWriter::memory_size)).sum::<usize>()
            + self.file.inner().capacity()
    }

    /// The file, how many row groups it has, and each column's statistics.
    pub fn finish(mut self) -> Result<(Vec<u8>, u32, Vec<ColumnStats>)> {
        if self.group_rows > 0 {
            self.end_row_group()?;
        }
        self.file.flush()?;
        let (groups, bytes) = (self.file.flushed_row_groups(), self.file.inner());
        let checksum = |(start, length): (u64, u64)| xxh3_64(&bytes[start as usize..][..length as usize]);
        let chunks = groups.iter().flat_map(|group| group.columns());
        let checksums: Vec<String> = chunks.map(|chunk| format!("{:x}", checksum(chunk.byte_range()))).collect();
        let count = groups.len() as u32;
        self.file.append_key_value_metadata(KeyValue::new(CHECKSUMS_KEY.into(), checksums.join(" ")));
        Ok((self.file.into_inner()?, count, self.columns.into_iter().map(|column| column.in_file).collect()))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int16Array, Int32Array, Int64Array, StringViewArray};
    use arrow::compute::concat;
    use arrow::datatypes::Field;
    use bytes::Bytes;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::stored::stored_type;

    /// Stretches of NULLs, of one value, of a few, and of any with so many bits.
    fn stretches(random: &mut SmallRng, rows: usize) -> Vec<Option<i64>> {
        let mut values = Vec::new();
        while values.len() < rows {
            let (kind, shift) = (random.random_range(0..5), random.random_range(0..64));
            let (base, nulls) = (random.random::<i64>(), [0.0, 0.0, 0.3][random.random_range(0..3)]);
            for _ in 0..random.random_range(1..=rows.min(20_000)) {
                let value = match kind {
                    0 => None,
                    1 => Some(base),
                    2 => Some([i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), 0][random.random_range(0..5)]),
                    _ => Some(random.random::<i64>() >> shift),
                };
                values.push(value.filter(|_| !random.random_bool(nulls)));
            }
        }
        values.truncate(rows);
        values
    }

    #[test]
    fn the_library_reads_back_what_was_written_and_the_statistics_enclose_it() {
        for (seed, rows) in (0..).zip([1, 2, 9, 129, 513, 514, 3000, 30_000, 30_000, 30_000, ROW_GROUP_ROWS + 9000]) {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut next = || stretches(&mut random, rows).into_iter();
            let text = |number: i64| format!("{}{number}", ["", "é", "\u{10ffff}"][number as usize % 3].repeat(11));
            // Neighbours can part in the middle of a character.
            let address =
                |number: i64| format!("https://shop.example/catalog/{}{number}", ["é", "è", ""][number as usize % 3]);
            let columns: [(SqlType, ArrayRef); 6] = [
                (SqlType::Int2, Arc::new(Int16Array::from_iter(next().map(|it| it.map(|it| it as i16))))),
                (SqlType::Int4, Arc::new(Int32Array::from_iter(next().map(|it| it.map(|it| it as i32))))),
                (SqlType::Float8, Arc::new(arrow::array::Float64Array::from_iter(next().map(|it| Some(it? as f64))))),
                (SqlType::Int8, Arc::new(Int64Array::from_iter(next()))),
                (SqlType::Text, Arc::new(StringViewArray::from_iter(next().map(|it| it.map(text))))),
                (SqlType::Varchar(None), Arc::new(StringViewArray::from_iter(next().map(|it| it.map(address))))),
            ];
            let input = |(sql_type, values): &(SqlType, ArrayRef)| Input {
                field: Arc::new(Field::new(sql_type.to_string(), stored_type(*sql_type), true)),
                sql_type: *sql_type,
                first_values: values.slice(0, rows.min(5000)),
            };
            let (mut encoder, mut at) = (FileEncoder::new(columns.iter().map(input).collect()).unwrap(), 0);
            while at < rows {
                let count = random.random_range(1..9000).min(rows - at).min(encoder.room());
                encoder.write(&columns.each_ref().map(|(_, values)| values.slice(at, count))).unwrap();
                at += count;
            }
            let (bytes, _, stats) = encoder.finish().unwrap();

            let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(bytes)).unwrap();
            let first_group = reader.metadata().row_group(0).clone();
            let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
            for (position, (sql_type, values)) in columns.iter().enumerate() {
                let parts: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(position).as_ref()).collect();
                assert!(concat(&parts).unwrap() == Arc::clone(values), "{sql_type} with seed {seed}");
                assert_eq!(stats[position], ColumnStats::of(values));

                let exact = ColumnStats::of(&values.slice(0, rows.min(ROW_GROUP_ROWS)));
                let stored = first_group.column(position).statistics().unwrap();
                let mut stored = ColumnStats::from_parquet(stored, sql_type.is_text(), exact.rows).unwrap();
                let before = stored.bounds.clone();
                assert_eq!(stored.nulls, exact.nulls);
                stored.merge(&exact);
                assert!(
                    stored.bounds == before || sql_type.is_text() && before.is_none(),
                    "{sql_type} with seed {seed}"
                );
            }
        }
    }
}
