//! Bulk ingest: `CREATE TABLE` if asked for, then `COPY FROM STDIN` with the uploaded batches as its rows.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use staddle_catalog::{Column, Error, Result, bail, error};
use staddle_engine::values::Zone;
use staddle_planner::parse::parse_one;
use staddle_storage::BATCH_ROWS;
use staddle_storage::types::{compact, used_bytes};

use super::import::{column_type, import};
use super::metadata::value_of;
use super::status::malformed;
use super::upload::Upload;
use crate::copy::COPY_CHUNK_BYTES;
use crate::session::{Outcome, Session};

/// Gives the number of rows loaded.
pub async fn ingest(session: &mut Session, command: CommandStatementIngest, mut upload: Upload) -> Result<i64> {
    if let Some(option) = command.options.keys().next() {
        return Err(Error::unsupported(format_args!("ingest option \"{option}\"")));
    }
    let schema = upload.schema().await?.filter(|schema| !schema.fields().is_empty());
    let schema = schema.ok_or_else(|| malformed("An ingest needs at least one column."))?;
    let table = table_name(session, &command).await?;
    for sql in definitions(&command, &table, &schema)? {
        let statement = parse_one(&sql)?;
        session.submit(&sql, &statement, &[]).await?;
    }
    let names: Vec<String> = schema.fields().iter().map(|field| quoted(field.name())).collect();
    let text = format!("COPY {table} ({}) FROM STDIN", names.join(", "));
    let copy = parse_one(&text)?;
    let Outcome::CopyIn(columns, _) = session.submit(&text, &copy, &[]).await? else {
        return Err(Error::internal("COPY did not ask for rows"));
    };
    let (mut held, mut held_bytes, mut rows) = (Vec::new(), 0, 0);
    while let Some(batch) = upload.next_batch().await? {
        // A client's batch can be its whole table.
        for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
            let slice = batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start));
            let converted = convert(&slice, &columns, session.settings.zone)?;
            held_bytes += converted.columns().iter().map(|array| used_bytes(array.as_ref())).sum::<usize>();
            held.push(converted);
            if held_bytes >= COPY_CHUNK_BYTES {
                session.copy_in(&copy, &held).await?;
                (held, held_bytes) = (Vec::new(), 0);
            }
        }
        rows += batch.num_rows() as i64;
    }
    session.copy_in(&copy, &held).await?;
    Ok(rows)
}

/// Always quoted: our dialect has key words that PostgreSQL's `quote_ident` knows nothing of.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// With its schema, so that the table that is dropped, made and filled is one and the same.
async fn table_name(session: &mut Session, command: &CommandStatementIngest) -> Result<String> {
    let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
    let (catalog, schema) = (given(&command.catalog), given(&command.schema));
    let schema = match (schema, command.temporary) {
        (Some(_), true) => bail!(InvalidTableDefinition, "cannot create temporary relation in non-temporary schema"),
        (None, true) => "pg_temp".to_owned(),
        (Some(schema), false) => schema,
        (None, false) => value_of(session, "SELECT pg_catalog.current_schema()").await?,
    };
    if schema.is_empty() {
        bail!(InvalidSchemaName, "no schema has been selected to create in");
    }
    let parts: Vec<String> = catalog.iter().chain([&schema, &command.table]).map(|part| quoted(part)).collect();
    Ok(parts.join("."))
}

/// The statements that get the table ready.
fn definitions(command: &CommandStatementIngest, table: &str, schema: &Schema) -> Result<Vec<String>> {
    use {TableExistsOption as Exists, TableNotExistOption as Missing};
    let create = |condition: &str| -> Result<String> {
        let mut columns = Vec::new();
        for field in schema.fields().iter() {
            let sql_type = column_type(field).map_err(|error| in_column(error, field.name()))?;
            columns.push(format!("{} {sql_type}", quoted(field.name())));
        }
        Ok(format!("CREATE TABLE {condition} {table} ({})", columns.join(", ")))
    };
    let options = command.table_definition_options.as_ref();
    Ok(match options.map(|options| (options.if_not_exist(), options.if_exists())) {
        Some((Missing::Create, Exists::Fail)) => vec![create("")?],
        Some((Missing::Create, Exists::Append)) => vec![create("IF NOT EXISTS")?],
        Some((Missing::Create, Exists::Replace)) => vec![format!("DROP TABLE IF EXISTS {table}"), create("")?],
        Some((Missing::Fail, Exists::Replace)) => vec![format!("DROP TABLE {table}"), create("")?],
        Some((Missing::Fail, Exists::Append)) => Vec::new(),
        _ => return Err(error!(InvalidParameterValue, "an ingest must create, append to or replace its table")),
    })
}

/// `columns` are in the order of the batch's, which named them.
fn convert(batch: &RecordBatch, columns: &[Column], zone: Zone) -> Result<RecordBatch> {
    let mut arrays = Vec::new();
    for (array, column) in batch.columns().iter().zip(columns) {
        let values = import(array, column.sql_type, zone).map_err(|error| in_column(error, &column.name))?;
        arrays.push((&column.name, compact(&values), true));
    }
    RecordBatch::try_from_iter_with_nullable(arrays).map_err(Error::internal)
}

fn in_column(error: Error, name: &str) -> Error {
    error.context(format!("column \"{name}\""))
}
