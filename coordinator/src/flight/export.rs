//! Our columns in the Arrow types that clients are given.
//!
//! Most go out untouched. Views become plain strings, because a view would be sent with every buffer it
//! points into, and narrow decimals are widened, because few libraries read them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal64Type, Decimal128Type, Field, Schema, SchemaRef};
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType};
use staddle_engine::values::{Zone, text_writer};
use staddle_planner::OutputColumn;
use staddle_storage::types::{arrow_type, used_bytes, used_elements};

pub const EXTENSION_KEY: &str = "ARROW:extension:name";
pub const UUID_EXTENSION: &str = "arrow.uuid";
/// Most gRPC clients refuse a message of more than 4 MiB.
const MAX_PIECE_BYTES: usize = 2 << 20;

pub fn field(name: &str, sql_type: SqlType) -> Field {
    let data_type = match sql_type {
        SqlType::Numeric(Numeric { precision, scale, style: NumericStyle::Declared }) => {
            DataType::Decimal128(precision, scale as i8)
        }
        // A computed precision can change with the table's statistics, between describing and running.
        SqlType::Numeric(numeric) => DataType::Decimal128(Numeric::MAX_PRECISION, numeric.scale as i8),
        SqlType::Jsonb => DataType::Utf8,
        SqlType::Bytea => DataType::Binary,
        SqlType::Array(element) => DataType::List(Arc::new(field("item", element.sql_type()))),
        _ if arrow_type(sql_type) == DataType::Utf8View => DataType::Utf8,
        _ => arrow_type(sql_type),
    };
    let mut metadata = HashMap::new();
    if sql_type == SqlType::Uuid {
        metadata.insert(EXTENSION_KEY.to_owned(), UUID_EXTENSION.to_owned());
        metadata.insert("ARROW:extension:metadata".to_owned(), String::new());
    }
    Field::new(name, data_type, true).with_metadata(metadata)
}

pub fn schema_of(columns: &[OutputColumn]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| field(&column.name, column.declared)).collect::<Vec<_>>()))
}

pub struct Exporter {
    pub schema: SchemaRef,
    held_types: Vec<SqlType>,
}

impl Exporter {
    pub fn new(columns: &[OutputColumn]) -> Self {
        Self { schema: schema_of(columns), held_types: columns.iter().map(|column| column.sql_type).collect() }
    }

    /// Slices that each fit a message, unless one row does not.
    pub fn pieces(&self, batch: RecordBatch) -> Vec<RecordBatch> {
        let (mut pieces, mut waiting) = (Vec::new(), vec![batch]);
        while let Some(batch) = waiting.pop() {
            let rows = batch.num_rows();
            if rows > 1 && self.bytes_of(&batch) > MAX_PIECE_BYTES {
                waiting.extend([batch.slice(rows / 2, rows - rows / 2), batch.slice(0, rows / 2)]);
            } else if rows > 0 {
                pieces.push(batch);
            }
        }
        pieces
    }

    /// About what the rows take once exported.
    pub fn bytes_of(&self, batch: &RecordBatch) -> usize {
        let bytes = |(array, sql_type): (&ArrayRef, &SqlType)| match *sql_type {
            SqlType::Char(Some(length)) => used_bytes(array.as_ref()) + array.len() * length as usize,
            SqlType::Numeric(_) => array.len() * size_of::<i128>(),
            _ => used_bytes(array.as_ref()),
        };
        batch.columns().iter().zip(&self.held_types).map(bytes).sum()
    }

    pub fn export(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = batch.columns().iter().zip(&self.held_types).zip(self.schema.fields().iter());
        let arrays = columns.map(|((array, held), field)| export(array, *held, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays.collect::<Result<_>>()?, &options)
            .map_err(Error::internal)
    }
}

fn export(array: &ArrayRef, held: SqlType, wanted: &DataType) -> Result<ArrayRef> {
    match (held, wanted) {
        (SqlType::Jsonb | SqlType::Char(Some(_)), _) => Ok(as_text(array, held)),
        (SqlType::Array(element), DataType::List(field)) => {
            let lists = array.as_list::<i32>();
            let (offsets, elements) = used_elements(lists);
            let elements = export(&elements, element.sql_type(), field.data_type())?;
            let lists = ListArray::try_new(Arc::clone(field), offsets, elements, lists.nulls().cloned());
            Ok(Arc::new(lists.map_err(Error::internal)?))
        }
        // Arrow's cast would check each value against a precision that it is known to fit.
        (SqlType::Numeric(numeric), DataType::Decimal128(_, scale)) if numeric.scale as i8 == *scale => {
            let wide = match array.as_primitive_opt::<Decimal64Type>() {
                Some(narrow) => narrow.unary::<_, Decimal128Type>(i128::from),
                None => array.as_primitive::<Decimal128Type>().clone(),
            };
            Ok(Arc::new(wide.with_data_type(wanted.clone())))
        }
        _ => cast(array, wanted).map_err(Error::internal),
    }
}

fn as_text(array: &ArrayRef, sql_type: SqlType) -> ArrayRef {
    let write = text_writer(array, sql_type, Zone::UTC);
    let (mut texts, mut text) = (StringBuilder::with_capacity(array.len(), used_bytes(array.as_ref())), Vec::new());
    for row in 0..array.len() {
        if array.is_null(row) {
            texts.append_null();
        } else {
            text.clear();
            write(row, &mut text);
            texts.append_value(String::from_utf8_lossy(&text));
        }
    }
    Arc::new(texts.finish())
}
