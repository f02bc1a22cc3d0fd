//! Parquet for other programs: real names, standard types, and none of a micro-partition's own encodings.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression as Codec, GzipLevel, LogicalType, ZstdLevel};
use parquet::errors::Result as ParquetResult;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{SchemaDescriptor, Type};
use staddle_catalog::{Compression, Error, Result, SqlType};

use super::{Format, Target, is_written_as_text};
use crate::iceberg::types::{exported, field_ids};
use crate::types::arrow_type;
use crate::write::ROW_GROUP_ROWS;

/// A row group is held in memory until it ends.
const ROW_GROUP_BYTES: usize = 32 << 20;

pub(super) fn arrow_schema(target: &Target) -> SchemaRef {
    let is_iceberg = target.format == Format::Iceberg;
    let field = |name: &str, data_type: DataType, id: usize| {
        let id = is_iceberg.then(|| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
        Field::new(name, data_type, true).with_metadata(id.into_iter().collect::<HashMap<_, _>>())
    };
    let leaf = |sql_type: SqlType| match sql_type {
        // Memory has only two precisions, and a file should say the declared one.
        SqlType::Numeric(numeric) => DataType::Decimal128(numeric.precision, numeric.scale as i8),
        _ if is_written_as_text(sql_type) => arrow_type(SqlType::Text),
        _ => arrow_type(if is_iceberg { exported(sql_type) } else { sql_type }),
    };
    let fields = target.columns.iter().enumerate().map(|(position, (name, sql_type))| {
        let (id, element_id) = field_ids(position, target.columns.len());
        let list = |element| DataType::List(Arc::new(field("element", leaf(element), element_id)));
        field(name, sql_type.element().map_or_else(|| leaf(*sql_type), list), id)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(super) fn conform(schema: &SchemaRef, columns: &[ArrayRef]) -> Result<RecordBatch> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    let cast =
        columns.iter().zip(schema.fields()).map(|(array, to)| cast_with_options(array, to.data_type(), &options));
    let columns = cast.collect::<Result<Vec<_>, _>>().map_err(Error::internal)?;
    RecordBatch::try_new(Arc::clone(schema), columns).map_err(Error::internal)
}

pub(super) fn writer(target: &Target, schema: &SchemaRef) -> ParquetResult<ArrowWriter<Vec<u8>>> {
    let codec = match target.compression {
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Gzip => Codec::GZIP(GzipLevel::default()),
        Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
    };
    let properties = WriterProperties::builder()
        .set_compression(codec)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
    let plain = ArrowSchemaConverter::new().convert(schema)?;
    let mut fields = Vec::new();
    for (field, (_, sql_type)) in plain.root_schema().get_fields().iter().zip(&target.columns) {
        fields.push(match sql_type.element().unwrap_or(*sql_type) {
            SqlType::Uuid => annotated(field, &LogicalType::Uuid)?,
            SqlType::Jsonb if target.format != Format::Iceberg => annotated(field, &LogicalType::Json)?,
            _ => Arc::clone(field),
        });
    }
    let root = Type::group_type_builder("schema").with_fields(fields).build()?;
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_parquet_schema(SchemaDescriptor::new(Arc::new(root)))
        // It would make readers use views, which many cannot.
        .with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(schema), options)
}

/// The field with a logical type on its leaf, for those that Arrow's types do not imply.
fn annotated(field: &Type, logical_type: &LogicalType) -> ParquetResult<Arc<Type>> {
    Ok(Arc::new(match field {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(|inner| annotated(inner, logical_type)).collect::<ParquetResult<_>>()?,
        },
        Type::PrimitiveType { basic_info, physical_type, type_length, .. } => {
            Type::primitive_type_builder(basic_info.name(), *physical_type)
                .with_repetition(basic_info.repetition())
                .with_length(*type_length)
                .with_id(basic_info.has_id().then(|| basic_info.id()))
                .with_logical_type(Some(logical_type.clone()))
                .build()?
        }
    }))
}
