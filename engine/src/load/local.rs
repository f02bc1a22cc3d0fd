//! `staddle load`: a user's own files, as the SQL and the `COPY` data that put them in a table.

use std::path::Path;
use std::sync::Arc;

use arrow::array::Array;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use staddle_catalog::{Error, FileFormat, Numeric, NumericStyle, Result, SqlType, bail, error};
use staddle_storage::stage::{Location, StageReader, StagedFile};

use super::part::Columns;
use super::{Description, Extent, Field, Part, Purpose, Reading, Target, common_columns, describe};
use crate::values::{Zone, text_writer};

pub struct LocalFile {
    reader: Arc<StageReader>,
    file: StagedFile,
    description: Description,
}

/// Always in quotes, since it comes from a file.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The table for a file, as SQL. A `given` name may have a schema, and keeps its case only in double quotes.
pub fn table_name(given: Option<&str>, path: &Path) -> String {
    let Some(given) = given else {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let stem = name.split('.').find(|part| !part.is_empty()).unwrap_or_default();
        return quoted(&stem.replace(|next: char| !next.is_alphanumeric(), "_"));
    };
    let mut in_quotes = false;
    let parts = given.split(|next: char| {
        in_quotes ^= next == '"';
        next == '.' && !in_quotes
    });
    let part = |part: &str| match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => quoted(&inner.replace("\"\"", "\"")),
        None => quoted(&part.to_ascii_lowercase()),
    };
    parts.map(part).collect::<Vec<_>>().join(".")
}

/// A column of an existing table, as PostgreSQL's protocol describes it. The server checks lengths itself.
pub fn target(name: &str, type_oid: u32, modifier: i32) -> Target {
    let plain = SqlType::from_oid(type_oid).unwrap_or(SqlType::Text);
    let single = match (plain.element().unwrap_or(plain), modifier - 4) {
        (SqlType::Numeric(_), digits @ 0..) => SqlType::Numeric(Numeric {
            precision: (digits >> 16) as u8,
            scale: digits as u8,
            style: NumericStyle::Declared,
        }),
        (single, _) => single,
    };
    let sql_type = if plain.element().is_some() { single.array() } else { single };
    Target { name: name.into(), sql_type, has_default: true }
}

/// The columns of a new table that holds all of the files.
pub fn new_columns(files: &[LocalFile]) -> Result<Vec<Target>> {
    let mut columns = common_columns(files.iter().map(|file| &file.description));
    for file in files {
        let Description::Parquet(parquet) = &file.description else { continue };
        for (name, (_, sql_type)) in file.description.folded_names().into_iter().zip(&parquet.columns) {
            if columns.iter().all(|(known, _)| *known != name) {
                columns.push((name, *sql_type));
            }
        }
    }
    if columns.is_empty() {
        bail!(BadCopyFileFormat, "cannot make a table from an empty file");
    }
    let column = |(name, sql_type): (String, Option<SqlType>)| Target {
        name,
        sql_type: sql_type.unwrap_or(SqlType::Text),
        has_default: true,
    };
    Ok(columns.into_iter().map(column).collect())
}

pub fn create_statement(table: &str, columns: &[Target]) -> String {
    let lines = columns.iter().map(|column| format!("    {} {}", quoted(&column.name), column.sql_type));
    format!("CREATE TABLE {table} (\n{}\n)", lines.collect::<Vec<_>>().join(",\n"))
}

impl LocalFile {
    /// Reads the whole file, so that no late row can prove the types wrong. `table` is empty if it does not exist.
    pub async fn survey(path: &Path, format: &FileFormat, table: &[Target]) -> Result<Self> {
        let missing = || error!(UndefinedFile, "\"{}\" is not a file", path.display());
        let absolute = path.canonicalize().ok().filter(|path| path.is_file()).ok_or_else(missing)?;
        let reader = Arc::new(StageReader::open(&Location::local(&absolute)?)?);
        let file = reader.list().await?.pop().ok_or_else(missing)?;
        // The name that was given decides, and not that of a link's target.
        let format = FileFormat {
            kind: Some(format.kind_of(&path.file_name().unwrap_or_default().to_string_lossy())?),
            ..format.clone()
        };
        let description = describe(Arc::clone(&reader), file.clone(), Arc::new(format), table.into(), u64::MAX).await?;
        Ok(Self { reader, file, description })
    }

    pub fn rows(&self) -> u64 {
        self.description.rows()
    }

    /// The start of what is left out above the header.
    pub fn title(&self) -> Option<&str> {
        let Description::Text { layout, .. } = &self.description else { return None };
        layout.title.as_deref()
    }

    /// A `COPY FROM STDIN`, and its data in pieces, each with its number of rows. The file must have rows.
    pub async fn copy(
        &self,
        table: &str,
        columns: &[Target],
        zone: Zone,
    ) -> Result<(String, BoxStream<'static, Result<(Vec<u8>, usize)>>)> {
        let mut fields = Vec::new();
        for (position, name) in self.description.names().into_iter().enumerate() {
            let target = Target::find(columns, name)?;
            let sql_type = match &self.description {
                Description::Parquet(parquet) => parquet.columns[position].1.unwrap_or(SqlType::Text),
                Description::Text { .. } => target.sql_type,
            };
            fields.push(Field::new(&target.name, sql_type, Some(target.sql_type), false));
        }
        let names: Vec<String> = fields.iter().map(|field| quoted(&field.name)).collect();
        let types: Vec<SqlType> = fields.iter().map(|field| field.sql_type).collect();
        let extent = match &self.description {
            Description::Parquet(parquet) => Extent::RowGroups(0..parquet.row_groups.len()),
            Description::Text { layout, .. } => Extent::Text(Arc::clone(layout), 0..self.file.bytes),
        };
        if fields.is_empty() {
            return Err(Error::unsupported("loading rows that have no columns"));
        }
        let part = Part {
            file: self.file.clone(),
            extent,
            columns: (0..fields.len()).map(Some).collect(),
            folders: Vec::new(),
        };
        let batches = part.read(Arc::clone(&self.reader), Reading::new(fields, zone, Purpose::Load), drop).await?;
        let data = batches.map_ok(move |batch| (copy_data(&batch, &types), batch.1));
        Ok((format!("COPY {table} ({}) FROM STDIN", names.join(", ")), data.boxed()))
    }
}

/// In `COPY`'s text format.
fn copy_data((columns, rows): &Columns, types: &[SqlType]) -> Vec<u8> {
    let writers: Vec<_> =
        columns.iter().zip(types).map(|(column, each)| text_writer(column, *each, Zone::UTC)).collect();
    let (mut data, mut value) = (Vec::new(), Vec::new());
    for row in 0..*rows {
        for (column, write) in columns.iter().zip(&writers) {
            value.clear();
            if column.is_null(row) {
                data.extend_from_slice(b"\\N");
            } else {
                write(row, &mut value);
            }
            for &byte in &value {
                match byte {
                    b'\\' => data.extend_from_slice(b"\\\\"),
                    b'\t' => data.extend_from_slice(b"\\t"),
                    b'\n' => data.extend_from_slice(b"\\n"),
                    b'\r' => data.extend_from_slice(b"\\r"),
                    _ => data.push(byte),
                }
            }
            data.push(b'\t');
        }
        data.pop();
        data.push(b'\n');
    }
    data
}
