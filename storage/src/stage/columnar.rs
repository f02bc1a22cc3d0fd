//! A staged Parquet file: what its footer says, and its rows in the Arrow types of SQL's.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowNativeType, DataType, Field, Float32Type, Float64Type, Schema, SchemaRef, Time64MicrosecondType,
    Time64NanosecondType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType, bail, error};

use super::nested::{fits_json, json_text};
use super::{StageReader, StagedFile};
use crate::BATCH_ROWS;
use crate::bucket::failure;
use crate::types::{canonical, list_array, native_array, native_values};

/// What a Parquet file's footer says.
#[derive(Clone, Debug)]
pub struct FileDescription {
    /// A column that can only be NULL has no type. One that cannot be read passes for text until it is read.
    pub columns: Vec<(String, Option<SqlType>)>,
    pub field_ids: Vec<Option<i32>>,
    /// Rows and uncompressed bytes.
    pub row_groups: Vec<(u64, u64)>,
}

impl StageReader {
    pub async fn describe(&self, file: &StagedFile) -> Result<FileDescription> {
        let footer = self.footer(file).await?.1;
        let fields = footer.schema().fields();
        if fields.iter().any(|field| field.name().contains('\0')) {
            bail!(BadCopyFileFormat, "a column's name in \"{}\" contains a zero byte", file.url());
        }
        let describe = |field: &Field| (!field.data_type().is_null()).then(|| sql_type(field).unwrap_or(SqlType::Text));
        let columns = fields.iter().map(|field| (field.name().clone(), describe(field)));
        let row_groups = footer.metadata().row_groups().iter();
        let row_groups = row_groups.map(|group| (group.num_rows() as u64, group.total_byte_size() as u64));
        let stored = footer.parquet_schema().root_schema().get_fields().iter().map(|field| field.get_basic_info());
        let field_ids = stored.map(|field| field.has_id().then(|| field.id())).collect();
        Ok(FileDescription { columns: columns.collect(), field_ids, row_groups: row_groups.collect() })
    }

    /// Reads some row groups. Each of `columns` is a position in the file, and comes out
    /// as the matching field of `schema`. For documents that must be text.
    pub async fn read(
        &self,
        file: &StagedFile,
        row_groups: Range<usize>,
        columns: Vec<usize>,
        schema: SchemaRef,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (source, footer) = self.footer(file).await?;
        let mut positions: Vec<usize> = columns.clone();
        positions.sort_unstable();
        positions.dedup();
        positions.iter().try_for_each(|&position| sql_type(footer.schema().field(position)).map(drop))?;
        let projection = ProjectionMask::roots(footer.parquet_schema(), positions.iter().copied());
        let url = file.url();
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(source, footer)
            .with_row_groups(row_groups.collect())
            .with_projection(projection)
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(|cause| unreadable(&url, cause))?;
        let convert = move |batch: Result<RecordBatch, ParquetError>| {
            let batch = batch.map_err(|cause| unreadable(&url, cause))?;
            let arrays = columns.iter().zip(schema.fields()).map(|(position, field)| {
                let index = positions.partition_point(|other| other < position);
                let name = batch.schema_ref().field(index).name();
                convert(&round_nanos(batch.column(index)), field.data_type()).map_err(|cause| {
                    error!(NumericValueOutOfRange, "cannot read column \"{name}\" of \"{url}\"")
                        .detail(cause.to_string())
                })
            });
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            RecordBatch::try_new_with_options(Arc::clone(&schema), arrays.collect::<Result<_>>()?, &options)
                .map_err(Error::internal)
        };
        Ok(batches.map(convert).boxed())
    }

    async fn footer(&self, file: &StagedFile) -> Result<(Source, ArrowReaderMetadata)> {
        let failed = |cause| unreadable(&file.url(), cause);
        let path = Path::parse(&file.path).map_err(Error::internal)?;
        let current = self.store.head(&path).await.map_err(|cause| failure("read", &file.url(), cause))?;
        file.check_unchanged(&current)?;
        let mut source = Source { store: Arc::clone(&self.store), path, bytes: file.bytes };
        let metadata = source.get_metadata(None).await.map_err(failed)?;
        // The writer's Arrow schema would only bring dictionaries and other layouts to undo.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), options.clone()).map_err(failed)?;
        let stored = plain.parquet_schema();
        let leaves =
            (0..stored.num_columns()).filter(|&leaf| stored.column(leaf).physical_type() == PhysicalType::INT96);
        let with_int96: Vec<usize> = leaves.map(|leaf| stored.get_column_root_idx(leaf)).collect();
        let fields = plain.schema().fields().iter().enumerate().map(|(position, field)| {
            // As nanoseconds, dates far from 1970 would wrap around.
            let (is_int96, micros) = (with_int96.contains(&position), DataType::Timestamp(TimeUnit::Microsecond, None));
            field.as_ref().clone().with_data_type(match field.data_type() {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                DataType::Timestamp(..) if is_int96 => micros,
                DataType::List(element) if is_int96 && element.data_type().is_temporal() => {
                    DataType::List(Arc::new(element.as_ref().clone().with_data_type(micros)))
                }
                other => other.clone(),
            })
        });
        let options = options.with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        Ok((source, ArrowReaderMetadata::try_new(metadata, options).map_err(failed)?))
    }
}

/// To the nearest microsecond, and a tie to the even one, as text is read. Arrow's cast would cut the digits off.
fn round_nanos(array: &ArrayRef) -> ArrayRef {
    fn round(nanos: i64) -> i64 {
        let (micros, rest) = (nanos.div_euclid(1000), nanos.rem_euclid(1000));
        micros + i64::from(rest + (micros & 1) > 500)
    }
    match array.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            let micros = array.as_primitive::<TimestampNanosecondType>().unary::<_, TimestampMicrosecondType>(round);
            Arc::new(micros.with_timezone_opt(zone.clone()))
        }
        DataType::Time64(TimeUnit::Nanosecond) => {
            Arc::new(array.as_primitive::<Time64NanosecondType>().unary::<_, Time64MicrosecondType>(round))
        }
        DataType::List(element) if element.data_type().is_temporal() => {
            let lists = array.as_list::<i32>();
            list_array(lists.offsets().clone(), round_nanos(lists.values()), lists.nulls().cloned())
        }
        _ => Arc::clone(array),
    }
}

fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, arrow::error::ArrowError> {
    if array.data_type().is_nested() && !wanted.is_nested() {
        return json_text(array);
    }
    let array = cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })?;
    Ok(match wanted {
        DataType::Float32 => Arc::new(
            array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| canonical(value.into()) as f32),
        ),
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)),
        // DuckDB writes -infinity as the negation of infinity, which is one above ours.
        DataType::Date32 => replaced(array, -i32::MAX, i32::MIN),
        DataType::Timestamp(..) => replaced(array, -i64::MAX, i64::MIN),
        DataType::List(element) => {
            let lists = array.as_list::<i32>();
            list_array(lists.offsets().clone(), convert(lists.values(), element.data_type())?, lists.nulls().cloned())
        }
        _ => array,
    })
}

fn replaced<T: ArrowNativeType>(array: ArrayRef, from: T, to: T) -> ArrayRef {
    let values = native_values::<T>(array.as_ref());
    if !values.contains(&from) {
        return array;
    }
    let values: Vec<T> = values.iter().map(|&value| if value == from { to } else { value }).collect();
    native_array::<T>(values, array.nulls().cloned(), array.data_type())
}

fn sql_type(field: &Field) -> Result<SqlType> {
    let single = |held: &DataType| match held {
        DataType::FixedSizeBinary(16) => Some(SqlType::Uuid),
        DataType::FixedSizeBinary(_) => Some(SqlType::Bytea),
        _ => plain_type(held),
    };
    let held = field.data_type();
    let known = match held {
        DataType::List(element) => single(element.data_type()).map(SqlType::array),
        _ => single(held),
    };
    known.or_else(|| fits_json(held).then_some(SqlType::Jsonb)).ok_or_else(|| {
        Error::unsupported(format_args!("the type of Parquet column \"{}\"", field.name()))
            .detail(format!("It is {held}."))
    })
}

/// The SQL type for Arrow values from outside, if they are of a kind that files and clients both bring.
pub fn plain_type(data_type: &DataType) -> Option<SqlType> {
    use DataType::*;
    let numeric = |precision, scale| SqlType::Numeric(Numeric { precision, scale, style: NumericStyle::Declared });
    Some(match *data_type {
        Boolean => SqlType::Bool,
        Int8 | Int16 | UInt8 => SqlType::Int2,
        Int32 | UInt16 => SqlType::Int4,
        Int64 | UInt32 => SqlType::Int8,
        UInt64 => numeric(20, 0),
        Float16 | Float32 => SqlType::Float4,
        Float64 => SqlType::Float8,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) if scale >= 0 => {
            numeric(precision, scale as u8)
        }
        Null | Utf8 | LargeUtf8 | Utf8View => SqlType::Text,
        Binary | LargeBinary | BinaryView => SqlType::Bytea,
        Date32 | Date64 => SqlType::Date,
        Time32(_) | Time64(_) => SqlType::Time,
        Timestamp(_, None) => SqlType::Timestamp,
        Timestamp(_, Some(_)) => SqlType::TimestampTz,
        _ => return None,
    })
}

fn unreadable(url: &str, cause: ParquetError) -> Error {
    match cause {
        ParquetError::External(cause) if cause.is::<object_store::Error>() => {
            error!(IoError, "could not read \"{url}\"").detail(cause.to_string())
        }
        cause => error!(BadCopyFileFormat, "\"{url}\" is not a valid Parquet file").detail(cause.to_string()),
    }
}

struct Source {
    store: Arc<dyn ObjectStore>,
    path: Path,
    bytes: u64,
}

impl AsyncFileReader for Source {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async { Ok(self.get_byte_ranges(vec![range]).await?.remove(0)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        async move {
            // A damaged footer can name any range, and the store would allocate it.
            if ranges.iter().any(|range| range.start > range.end || range.end > self.bytes) {
                return Err(ParquetError::EOF("its footer points past the end of the file".into()));
            }
            self.store.get_ranges(&self.path, &ranges).await.map_err(|cause| ParquetError::External(cause.into()))
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let bytes = self.bytes;
        async move { ParquetMetaDataReader::new().load_and_finish(self, bytes).await.map(Arc::new) }.boxed()
    }
}
