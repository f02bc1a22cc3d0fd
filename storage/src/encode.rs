//! Encoding rows as one Parquet file in memory.
//!
//! It does what Arrow's writer does, but finds the least and greatest strings itself. That writer compares each
//! string twice in full, which took a tenth of a load.

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};
use xxhash_rust::xxh3::xxh3_64;

use crate::stats::{ColumnStats, MAX_BOUND_BYTES, text_extremes};
use crate::write::{CHECKSUMS_KEY, ROW_GROUP_ROWS};

pub struct FileEncoder {
    schema: SchemaRef,
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// Of the open row group, one for each leaf of the schema.
    leaves: Vec<(ArrowColumnWriter, Option<TextRange>)>,
    group_rows: usize,
}

#[derive(Default)]
struct TextRange {
    bounds: Option<(String, String)>,
    nulls: u64,
}

impl TextRange {
    fn add(&mut self, strings: &StringViewArray) -> ColumnStats {
        let found = text_extremes(strings);
        self.nulls += strings.null_count() as u64;
        if let Some((min, max)) = found {
            let (low, high) = self.bounds.as_ref().map_or((min, max), |(low, high)| (min.min(low), max.max(high)));
            self.bounds = Some((low.into(), high.into()));
        }
        ColumnStats::of_texts(strings, found)
    }

    /// Long bounds are cut short, and stay UTF-8 for other readers.
    fn statistics(&self) -> Statistics {
        let Some((min, max)) = &self.bounds else {
            return Statistics::byte_array(None, None, None, Some(self.nulls), false);
        };
        let low = &min[..min.ceil_char_boundary(MAX_BOUND_BYTES)];
        let cut = max.char_indices().find(|(at, character)| *at >= MAX_BOUND_BYTES && *character != char::MAX);
        let high = cut.map_or_else(|| max.clone(), |(at, _)| format!("{}{}", &max[..at], char::MAX));
        let statistics =
            ValueStatistics::new(Some(low.into()), Some(high.as_str().into()), None, Some(self.nulls), false);
        Statistics::ByteArray(statistics.with_min_is_exact(low == min).with_max_is_exact(cut.is_none()))
    }
}

fn is_text(field: &Field) -> bool {
    field.data_type() == &DataType::Utf8View
}

impl FileEncoder {
    pub fn new(schema: SchemaRef, stored: SchemaDescriptor, mut properties: WriterPropertiesBuilder) -> Result<Self> {
        for field in schema.fields().iter().filter(|field| is_text(field)) {
            let column = ColumnPath::new(vec![field.name().clone()]);
            properties = properties.set_column_statistics_enabled(column, EnabledStatistics::None);
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_parquet_schema(stored);
        let (file, factory) =
            ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?.into_serialized_writer()?;
        Ok(Self { schema, file, factory, leaves: Vec::new(), group_rows: 0 })
    }

    /// How many more rows the open row group takes.
    pub fn room(&self) -> usize {
        ROW_GROUP_ROWS - self.group_rows
    }

    /// Gives the statistics of the columns that are text, since it has them.
    pub fn write(&mut self, columns: &[ArrayRef]) -> Result<Vec<Option<ColumnStats>>> {
        if self.leaves.is_empty() {
            let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            self.leaves = writers.into_iter().map(|writer| (writer, None)).collect();
        }
        let (mut leaves, mut found) = (self.leaves.iter_mut(), Vec::new());
        for (field, array) in self.schema.fields().iter().zip(columns) {
            let mut stats = None;
            for (values, (writer, range)) in compute_leaves(field, array)?.iter().zip(&mut leaves) {
                writer.write(values)?;
                stats = is_text(field).then(|| range.get_or_insert_default().add(array.as_string_view()));
            }
            found.push(stats);
        }
        self.group_rows += columns.first().map_or(0, |array| array.len());
        if self.room() == 0 {
            self.end_row_group()?;
        }
        Ok(found)
    }

    fn end_row_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for (writer, range) in self.leaves.drain(..) {
            let mut chunk = writer.close()?;
            if let Some(range) = range {
                let metadata = &mut chunk.close_mut().metadata;
                *metadata = metadata.clone().into_builder().set_statistics(range.statistics()).build()?;
            }
            chunk.append_to_row_group(&mut group)?;
        }
        self.group_rows = 0;
        group.close().map(drop)
    }

    pub fn memory_bytes(&self) -> usize {
        self.leaves.iter().map(|(writer, _)| writer.memory_size()).sum::<usize>() + self.file.inner().capacity()
    }

    /// The file, and how many row groups it has.
    pub fn finish(mut self) -> Result<(Vec<u8>, u32)> {
        if !self.leaves.is_empty() {
            self.end_row_group()?;
        }
        self.file.flush()?;
        let (groups, bytes) = (self.file.flushed_row_groups(), self.file.inner());
        let checksum = |(start, length): (u64, u64)| xxh3_64(&bytes[start as usize..][..length as usize]);
        let chunks = groups.iter().flat_map(|group| group.columns());
        let checksums: Vec<String> = chunks.map(|chunk| format!("{:x}", checksum(chunk.byte_range()))).collect();
        let count = groups.len() as u32;
        self.file.append_key_value_metadata(KeyValue::new(CHECKSUMS_KEY.into(), checksums.join(" ")));
        Ok((self.file.into_inner()?, count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_enclose_every_string_and_are_exact_when_short() {
        let pieces = ["", "a", "abcd", "abce", "é", "\u{10ffff}", "a long run of text that is cut short at some point"];
        let words: Vec<String> =
            pieces.iter().flat_map(|start| pieces.map(|end| format!("{start}{}", end.repeat(9)))).collect();
        for (step, count) in (1..20).flat_map(|step| [2, 5, 40].map(|count| (step, count))) {
            let chosen: Vec<Option<&str>> =
                (1..=count).map(|at| (at % 4 != 1).then(|| words[at * step % words.len()].as_str())).collect();
            let (min, max) = (*chosen.iter().flatten().min().unwrap(), *chosen.iter().flatten().max().unwrap());
            let mut range = TextRange::default();
            chosen.chunks(3).for_each(|part| drop(range.add(&StringViewArray::from(part.to_vec()))));
            assert_eq!(range.bounds, Some((min.into(), max.into())));

            let statistics = range.statistics();
            let [low, high] = [statistics.min_bytes_opt(), statistics.max_bytes_opt()];
            let [low, high] = [low, high].map(|bound| str::from_utf8(bound.unwrap()).unwrap());
            assert!(low <= min && max <= high);
            assert_eq!((statistics.min_is_exact(), statistics.max_is_exact()), (low == min, high == max));
        }
    }
}
