//! Reading a table's metadata file, in format version 1 or 2.

use std::collections::HashMap;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde_json::Value;
use staddle_catalog::Result;

use super::types::sql_type;
use super::{IcebergColumn, MAX_METADATA_BYTES, invalid, refused, too_large};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// What reading the current snapshot needs.
pub(super) struct Metadata {
    pub location: String,
    pub columns: Vec<IcebergColumn>,
    /// A table that was never written to has none.
    pub manifest_list: Option<String>,
    /// For each field of each partition spec, the id of the column whose very value it is, if any.
    pub identities: HashMap<i64, Vec<Option<i32>>>,
    /// The ids of columns in files that have only names.
    pub name_mapping: Option<HashMap<String, i32>>,
}

/// Read first, since a later version may lay the rest out differently.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Version {
    format_version: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    location: String,
    current_schema_id: Option<i32>,
    schemas: Option<Vec<Schema>>,
    partition_specs: Option<Vec<Spec>>,
    current_snapshot_id: Option<i64>,
    snapshots: Option<Vec<Snapshot>>,
    properties: Option<HashMap<String, String>>,
    /// Version 1 may have only these two, in place of the lists.
    schema: Option<Schema>,
    partition_spec: Option<Vec<PartitionField>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Schema {
    schema_id: Option<i32>,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Field {
    id: i32,
    name: String,
    required: bool,
    r#type: Value,
    initial_default: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Spec {
    spec_id: i64,
    fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PartitionField {
    source_id: i32,
    transform: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Snapshot {
    snapshot_id: i64,
    manifest_list: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Names {
    field_id: Option<i32>,
    names: Vec<String>,
}

impl Metadata {
    pub fn parse(url: &str, bytes: &[u8]) -> Result<Self> {
        let mut inflated = Vec::new();
        let bytes = if bytes.starts_with(&GZIP_MAGIC) {
            let mut decoder = MultiGzDecoder::new(bytes).take(MAX_METADATA_BYTES as u64 + 1);
            decoder.read_to_end(&mut inflated).map_err(|cause| invalid(url, cause))?;
            inflated.as_slice()
        } else {
            bytes
        };
        if bytes.len() > MAX_METADATA_BYTES {
            return Err(too_large(url));
        }
        let malformed = |cause: serde_json::Error| invalid(url, cause);
        let Version { format_version } = serde_json::from_slice(bytes).map_err(malformed)?;
        if !matches!(format_version, 1 | 2) {
            return Err(refused(format_args!("format version {format_version}")).detail("Versions 1 and 2 are read."));
        }
        let table: Document = serde_json::from_slice(bytes).map_err(malformed)?;
        let properties = table.properties.unwrap_or_default();
        if properties.contains_key("encryption.key-id") {
            return Err(refused("encryption"));
        }

        let schema = table.schemas.into_iter().flatten().find(|schema| schema.schema_id == table.current_schema_id);
        let schema = schema.or(table.schema).ok_or_else(|| invalid(url, "Its current schema is missing."))?;
        let columns = schema.fields.into_iter().map(|field| field.into_column(url)).collect::<Result<_>>()?;

        let manifest_list = match table.current_snapshot_id {
            None | Some(-1) => None,
            Some(id) => {
                let snapshot = table.snapshots.into_iter().flatten().find(|snapshot| snapshot.snapshot_id == id);
                let snapshot = snapshot.ok_or_else(|| invalid(url, "Its current snapshot is missing."))?;
                Some(snapshot.manifest_list.ok_or_else(|| refused("a snapshot that has no manifest list"))?)
            }
        };

        let only_spec = Spec { spec_id: 0, fields: table.partition_spec.unwrap_or_default() };
        let identity = |field: &PartitionField| (field.transform == "identity").then_some(field.source_id);
        let specs = table.partition_specs.unwrap_or(vec![only_spec]).into_iter();
        let identities = specs.map(|spec| (spec.spec_id, spec.fields.iter().map(identity).collect())).collect();

        let name_mapping = properties.get("schema.name-mapping.default").map(|text| ids_by_name(text));
        let name_mapping = name_mapping.transpose().map_err(malformed)?;
        Ok(Self { location: table.location, columns, manifest_list, identities, name_mapping })
    }
}

fn ids_by_name(mapping: &str) -> serde_json::Result<HashMap<String, i32>> {
    let mut ids = HashMap::new();
    for Names { field_id, names } in serde_json::from_str::<Vec<Names>>(mapping)? {
        ids.extend(names.into_iter().filter_map(|name| Some((name, field_id?))));
    }
    Ok(ids)
}

impl Field {
    fn into_column(self, url: &str) -> Result<IcebergColumn> {
        let Self { id, name, required, r#type: described, initial_default } = self;
        if name.contains('\0') {
            return Err(invalid(url, "A column's name contains a zero byte."));
        }
        if initial_default.is_some() {
            return Err(refused(format_args!("an initial default for column \"{name}\"")));
        }
        let Some(sql_type) = sql_type(&described) else {
            let kind = described.as_str().or(described["type"].as_str()).unwrap_or("unknown");
            return Err(refused(format_args!("{kind} column \"{name}\"")).detail(format!("Its type is {described}.")));
        };
        Ok(IcebergColumn { id, name, sql_type, required })
    }
}
