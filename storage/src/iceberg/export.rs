//! The metadata that makes unloaded Parquet files a table: format version 2, unpartitioned, with one snapshot.

use std::time::{SystemTime, UNIX_EPOCH};

use apache_avro::{AvroResult, Codec, DeflateSettings, Schema, Writer};
use serde_json::{Value, json};
use staddle_catalog::{Error, Result, SqlType};
use uuid::Uuid;

use super::types::{describe, field_ids};
use crate::unload::WrittenFile;

/// The table's version, which is what its version hint holds.
pub(crate) const VERSION: &str = "1";
/// An entry's status.
const ADDED: i32 = 1;

/// The metadata of the table at `url`, by path in its folder. The last file is the one that makes the table
/// exist, and the others have `id` in their names.
pub(crate) fn metadata(
    url: &str,
    id: Uuid,
    columns: &[(String, SqlType)],
    files: &[WrittenFile],
) -> Result<[(String, Vec<u8>); 3]> {
    let snapshot = (id.as_u64_pair().1 >> 1) as i64;
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    let rows: u64 = files.iter().map(|file| file.rows).sum();
    let manifest_path = format!("metadata/{}-m0.avro", id.simple());
    let list_path = format!("metadata/snap-{snapshot}-{}.avro", id.simple());

    let fields = columns.iter().enumerate().map(|(position, (name, sql_type))| {
        let (id, element_id) = field_ids(position, columns.len());
        json!({"id": id, "name": name, "required": false, "type": describe(*sql_type, element_id)})
    });
    let fields: Vec<Value> = fields.collect();
    let schema = json!({"type": "struct", "schema-id": 0, "fields": fields});
    let manifest = manifest(&schema, snapshot, files).map_err(Error::internal)?;
    let entry = json!({
        "manifest_path": format!("{url}/{manifest_path}"), "manifest_length": manifest.len(),
        "partition_spec_id": 0, "content": 0, "sequence_number": 1, "min_sequence_number": 1,
        "added_snapshot_id": snapshot,
        "added_files_count": files.len(), "existing_files_count": 0, "deleted_files_count": 0,
        "added_rows_count": rows, "existing_rows_count": 0, "deleted_rows_count": 0
    });
    let list = manifest_list(snapshot, entry).map_err(Error::internal)?;

    let snapshots = json!([{
        "snapshot-id": snapshot, "sequence-number": 1, "timestamp-ms": now_ms, "schema-id": 0,
        "manifest-list": format!("{url}/{list_path}"),
        "summary": {
            "operation": "append", "total-records": rows.to_string(), "total-data-files": files.len().to_string()
        }
    }]);
    let table = json!({
        "format-version": 2, "table-uuid": id.to_string(), "location": url,
        "last-sequence-number": 1, "last-updated-ms": now_ms, "last-column-id": 2 * columns.len(),
        "current-schema-id": 0, "schemas": [schema],
        "default-spec-id": 0, "partition-specs": [{"spec-id": 0, "fields": []}], "last-partition-id": 999,
        "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
        "current-snapshot-id": snapshot, "snapshots": snapshots,
        "refs": {"main": {"snapshot-id": snapshot, "type": "branch"}},
        "snapshot-log": [{"snapshot-id": snapshot, "timestamp-ms": now_ms}]
    });
    let table_path = format!("metadata/v{VERSION}.metadata.json");
    Ok([(manifest_path, manifest), (list_path, list), (table_path, table.to_string().into_bytes())])
}

fn manifest(schema: &Value, snapshot: i64, files: &[WrittenFile]) -> AvroResult<Vec<u8>> {
    let data_file = [
        field(134, "content", "int"),
        field(100, "file_path", "string"),
        field(101, "file_format", "string"),
        field(102, "partition", record("r102", &[])),
        field(103, "record_count", "long"),
        field(104, "file_size_in_bytes", "long"),
    ];
    let fields = [
        field(0, "status", "int"),
        field(1, "snapshot_id", "long"),
        field(3, "sequence_number", "long"),
        field(4, "file_sequence_number", "long"),
        field(2, "data_file", record("r2", &data_file)),
    ];
    let entries = files.iter().map(|file| {
        json!({
            "status": ADDED, "snapshot_id": snapshot, "sequence_number": 1, "file_sequence_number": 1,
            "data_file": {
                "content": 0, "file_path": file.url, "file_format": "PARQUET", "partition": {},
                "record_count": file.rows, "file_size_in_bytes": file.bytes
            }
        })
    });
    let schema = schema.to_string();
    let properties = [
        ("schema", schema.as_str()),
        ("schema-id", "0"),
        ("partition-spec", "[]"),
        ("partition-spec-id", "0"),
        ("content", "data"),
    ];
    avro(record("manifest_entry", &fields), &properties, entries)
}

fn manifest_list(snapshot: i64, entry: Value) -> AvroResult<Vec<u8>> {
    let fields = [
        field(500, "manifest_path", "string"),
        field(501, "manifest_length", "long"),
        field(502, "partition_spec_id", "int"),
        field(517, "content", "int"),
        field(515, "sequence_number", "long"),
        field(516, "min_sequence_number", "long"),
        field(503, "added_snapshot_id", "long"),
        field(504, "added_files_count", "int"),
        field(505, "existing_files_count", "int"),
        field(506, "deleted_files_count", "int"),
        field(512, "added_rows_count", "long"),
        field(513, "existing_rows_count", "long"),
        field(514, "deleted_rows_count", "long"),
    ];
    let snapshot = snapshot.to_string();
    let properties = [("snapshot-id", snapshot.as_str()), ("sequence-number", "1")];
    avro(record("manifest_file", &fields), &properties, std::iter::once(entry))
}

fn field(id: u32, name: &str, avro_type: impl Into<Value>) -> Value {
    let avro_type: Value = avro_type.into();
    json!({"name": name, "type": avro_type, "field-id": id})
}

fn record(name: &str, fields: &[Value]) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn avro(schema: Value, properties: &[(&str, &str)], records: impl Iterator<Item = Value>) -> AvroResult<Vec<u8>> {
    let schema = Schema::parse(schema)?;
    let mut writer = Writer::with_codec(&schema, Vec::new(), Codec::Deflate(DeflateSettings::default()))?;
    writer.add_user_metadata("format-version".into(), "2")?;
    for &(key, value) in properties {
        writer.add_user_metadata(key.into(), value)?;
    }
    for record in records {
        writer.append_value(apache_avro::types::Value::try_from(record)?.resolve(&schema)?)?;
    }
    writer.into_inner()
}
