//! Reading manifest lists and manifests.

use std::sync::Arc;

use apache_avro::Reader;
use apache_avro::error::Details;
use apache_avro::types::Value;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, Float64Array, Int32Array, StringArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use staddle_catalog::{Numeric, Result, SqlType};

use super::folder::Folder;
use super::metadata::Metadata;
use super::{DataFile, MAX_METADATA_BYTES, invalid, refused, too_large};
use crate::stage::StagedFile;
use crate::types::{arrow_type, canonical, native_array};

/// In one manifest list or manifest, however well they compress.
const MAX_RECORDS: usize = 1_000_000;
/// An entry's status, once its file has left the table.
const DELETED: i64 = 2;

#[derive(Clone, Copy)]
struct Record<'a> {
    url: &'a str,
    fields: &'a [(String, Value)],
}

fn without_union(value: &Value) -> &Value {
    if let Value::Union(_, inner) = value { inner } else { value }
}

impl<'a> Record<'a> {
    fn get(self, name: &str) -> Option<&'a Value> {
        let (_, value) = self.fields.iter().find(|(field, _)| field == name)?;
        Some(without_union(value)).filter(|value| !matches!(value, Value::Null))
    }

    fn required<T>(self, name: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        self.get(name).and_then(read).ok_or_else(|| invalid(self.url, format_args!("A record lacks its \"{name}\".")))
    }

    fn integer(self, name: &str) -> Result<i64> {
        self.required(name, |value| match *value {
            Value::Int(integer) => Some(i64::from(integer)),
            Value::Long(integer) => Some(integer),
            _ => None,
        })
    }

    fn text(self, name: &str) -> Result<&'a str> {
        self.required(name, |value| if let Value::String(text) = value { Some(text.as_str()) } else { None })
    }

    fn record(self, name: &str) -> Result<Self> {
        self.required(name, |value| match value {
            Value::Record(fields) => Some(Self { url: self.url, fields }),
            _ => None,
        })
    }

    fn refuse_encryption(self) -> Result<()> {
        if self.get("key_metadata").is_some() { Err(refused("encryption")) } else { Ok(()) }
    }
}

fn read<T>(url: &str, bytes: &[u8], convert: impl Fn(Record<'_>) -> Result<Option<T>>) -> Result<Vec<T>> {
    // This sets the library's limit, which is one for the whole process.
    apache_avro::util::max_allocation_bytes(MAX_METADATA_BYTES);
    let failed = |cause: apache_avro::Error| match cause.details() {
        Details::CodecNotSupported(codec) => refused(format_args!("manifests compressed by {codec}")),
        Details::MemoryAllocation { .. } => too_large(url),
        _ => invalid(url, &cause),
    };
    let mut converted = Vec::new();
    for (index, value) in Reader::new(bytes).map_err(failed)?.enumerate() {
        if index == MAX_RECORDS {
            return Err(too_large(url).detail(format!("The limit for one file is {MAX_RECORDS} entries.")));
        }
        let Value::Record(fields) = value.map_err(failed)? else { return Err(invalid(url, "It holds no records.")) };
        converted.extend(convert(Record { url, fields: &fields })?);
    }
    Ok(converted)
}

/// The manifests of a manifest list, each with the id of its partition spec.
pub(super) fn manifests(url: &str, bytes: &[u8], folder: &Folder) -> Result<Vec<(StagedFile, i64)>> {
    read(url, bytes, |manifest| {
        manifest.refuse_encryption()?;
        Ok(Some((folder.resolve(manifest.text("manifest_path")?)?.clone(), manifest.integer("partition_spec_id")?)))
    })
}

/// The live files of a manifest. One of delete files passes only if none of them is live.
pub(super) fn data_files(
    url: &str,
    bytes: &[u8],
    spec: i64,
    table: &Metadata,
    folder: &Folder,
) -> Result<Vec<DataFile>> {
    let identities = table.identities.get(&spec).ok_or_else(|| invalid(url, "Its partition spec is missing."))?;
    read(url, bytes, |entry| {
        if entry.integer("status")? == DELETED {
            return Ok(None);
        }
        let data = entry.record("data_file")?;
        let (path, format) = (data.text("file_path")?, data.text("file_format")?.to_ascii_uppercase());
        // Version 1 has only data, and so does not say.
        let content = if data.get("content").is_some() { data.integer("content")? } else { 0 };
        let feature = match (content, format.as_str()) {
            (0, "PARQUET") => None,
            (0, other) => Some(format!("{other} data files")),
            (_, "PUFFIN") => Some("deletion vectors".into()),
            (1, _) => Some("position delete files".into()),
            (2, _) => Some("equality delete files".into()),
            (other, _) => Some(format!("files of content type {other}")),
        };
        if let Some(feature) = feature {
            return Err(refused(feature).detail(format!("One is \"{path}\".")));
        }
        data.refuse_encryption()?;
        let file = folder.resolve(path)?.clone();
        if u64::try_from(data.integer("file_size_in_bytes")?) != Ok(file.bytes) {
            return Err(invalid(&file.url(), "Its size is not the one that its manifest records."));
        }
        Ok(Some(DataFile { file, partition: partition(data.record("partition")?, identities, table)? }))
    })
}

/// By position, since Avro cannot spell every name.
fn partition(values: Record<'_>, identities: &[Option<i32>], table: &Metadata) -> Result<Vec<(i32, ArrayRef)>> {
    let mismatch = || invalid(values.url, "A file's partition values do not fit its partition spec.");
    if values.fields.len() != identities.len() {
        return Err(mismatch());
    }
    let mut constants = Vec::new();
    for (id, (_, value)) in identities.iter().zip(values.fields) {
        if let Some(column) = table.columns.iter().find(|column| Some(column.id) == *id) {
            constants.push((column.id, constant(without_union(value), column.sql_type).ok_or_else(mismatch)?));
        }
    }
    Ok(constants)
}

fn constant(value: &Value, sql_type: SqlType) -> Option<ArrayRef> {
    let held = arrow_type(sql_type);
    let uuid = |bytes: &[u8]| FixedSizeBinaryArray::try_from_iter(std::iter::once(bytes)).ok();
    let array: ArrayRef = match (value, sql_type) {
        (Value::Null, _) => new_null_array(&held, 1),
        (Value::Boolean(flag), SqlType::Bool) => Arc::new(BooleanArray::from(vec![*flag])),
        (Value::Int(number) | Value::Date(number), SqlType::Int4 | SqlType::Int8 | SqlType::Date) => {
            Arc::new(Int32Array::from(vec![*number]))
        }
        (Value::Long(number), SqlType::Int8)
        | (Value::TimeMicros(number), SqlType::Time)
        | (
            Value::TimestampMicros(number) | Value::LocalTimestampMicros(number),
            SqlType::Timestamp | SqlType::TimestampTz,
        ) => native_array::<i64>(vec![*number], None, &held),
        (Value::Float(number), SqlType::Float4 | SqlType::Float8) => {
            Arc::new(Float64Array::from(vec![canonical(f64::from(*number))]))
        }
        (Value::Double(number), SqlType::Float8) => Arc::new(Float64Array::from(vec![canonical(*number)])),
        (Value::Decimal(decimal), SqlType::Numeric(numeric)) => {
            let bytes = Vec::<u8>::try_from(decimal).ok().filter(|bytes| bytes.len() <= size_of::<i128>())?;
            let sign = -i128::from(*bytes.first()? >> 7);
            let digits = bytes.iter().fold(sign, |digits, byte| digits << 8 | i128::from(*byte));
            let digits = (digits.unsigned_abs() < 10u128.pow(numeric.precision.into())).then_some(digits)?;
            native_array::<i128>(vec![digits], None, &DataType::Decimal128(Numeric::MAX_PRECISION, numeric.scale as i8))
        }
        (Value::String(text), SqlType::Text) => Arc::new(StringArray::from(vec![text.as_str()])),
        (Value::Bytes(bytes) | Value::Fixed(_, bytes), SqlType::Bytea) => {
            Arc::new(BinaryArray::from_vec(vec![bytes.as_slice()]))
        }
        (Value::Uuid(id), SqlType::Uuid) => Arc::new(uuid(id.as_bytes().as_slice())?),
        (Value::Fixed(16, bytes), SqlType::Uuid) => Arc::new(uuid(bytes.as_slice())?),
        _ => return None,
    };
    cast_with_options(&array, &held, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}
