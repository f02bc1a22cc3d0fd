//! Flight SQL's questions about the catalog. They are answered with SQL in the caller's session, which
//! therefore sees its own transaction, and only the database that it logged in to.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, CommandGetTables, SqlInfo, SqlSupportedTransaction};
use futures::{FutureExt, TryStreamExt};
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType};
use staddle_engine::values::{Zone, parse_parameter, text_of};
use staddle_planner::Parameter;
use staddle_planner::parse::parse_one;

use super::client::Client;
use super::export::field;
use crate::session::{Effect, Outcome, Session};

const TABLE_TYPES: [&str; 4] = ["MATERIALIZED VIEW", "SYSTEM TABLE", "TABLE", "VIEW"];
const DATABASE: &str = "SELECT pg_catalog.current_database()";
/// Leaves out the temporary schemas of other sessions.
const SCHEMA_MATCHES: &str =
    r"n.nspname LIKE $1 AND (n.nspname NOT LIKE 'pg\_temp\_%' OR n.oid = pg_catalog.pg_my_temp_schema())";
const CLASSES: &str = "pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace";
const CLASS_MATCHES: &str = "c.relname LIKE $2 AND c.relkind IN ('r', 'v', 'm')";
const PRIMARY_KEY: &str = "
    SELECT k.table_catalog, k.table_schema, k.table_name, k.column_name, k.constraint_name, k.ordinal_position
    FROM information_schema.key_column_usage k
    JOIN information_schema.table_constraints c
        ON c.table_schema = k.table_schema AND c.table_name = k.table_name AND c.constraint_name = k.constraint_name
    WHERE c.constraint_type = 'PRIMARY KEY' AND k.table_name = $1
    ORDER BY k.table_schema, k.ordinal_position";

pub fn unsupported(command: &Command) -> Error {
    Error::unsupported(format_args!("Flight SQL command \"{}\"", command.type_url()))
}

pub fn schema_of(command: Command) -> Result<SchemaRef> {
    Ok(match command {
        Command::CommandGetSqlInfo(_) => server_facts(Vec::new())?.schema(),
        Command::CommandGetTableTypes(command) => command.into_builder().schema(),
        Command::CommandGetCatalogs(command) => command.into_builder().schema(),
        Command::CommandGetDbSchemas(command) => command.into_builder().schema(),
        Command::CommandGetTables(command) => command.into_builder().schema(),
        Command::CommandGetPrimaryKeys(_) => key_schema(),
        other => return Err(unsupported(&other)),
    })
}

pub async fn answer(client: &Arc<Client>, command: Command) -> Result<RecordBatch> {
    match command {
        Command::CommandGetSqlInfo(command) => server_facts(command.info),
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            TABLE_TYPES.into_iter().for_each(|name| builder.append(name));
            builder.build().map_err(Error::internal)
        }
        command => client.run(Effect::Reads, move |session| look_up(session, command).boxed()).await,
    }
}

fn server_facts(wanted: Vec<u32>) -> Result<RecordBatch> {
    let mut facts = SqlInfoDataBuilder::new();
    facts.append(SqlInfo::FlightSqlServerName, "Staddle");
    facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    facts.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    facts.append(SqlInfo::FlightSqlServerReadOnly, false);
    facts.append(SqlInfo::FlightSqlServerSql, true);
    facts.append(SqlInfo::FlightSqlServerSubstrait, false);
    facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::Transaction as i32);
    facts.append(SqlInfo::FlightSqlServerCancel, false);
    facts.append(SqlInfo::FlightSqlServerBulkIngestion, true);
    facts.append(SqlInfo::FlightSqlServerIngestTransactionsSupported, true);
    facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    facts.append(SqlInfo::SqlSearchStringEscape, "\\");
    facts.build().map_err(Error::internal)?.record_batch(wanted).map_err(Error::internal)
}

async fn look_up(session: &mut Session, command: Command) -> Result<RecordBatch> {
    let database = value_of(session, DATABASE).await?;
    match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            builder.append(database);
            builder.build().map_err(Error::internal)
        }
        Command::CommandGetDbSchemas(command) => {
            let sql = format!("SELECT n.nspname FROM pg_catalog.pg_namespace n WHERE {SCHEMA_MATCHES}");
            let rows = rows_of::<1>(session, &sql, &[pattern(&command.db_schema_filter_pattern)]).await?;
            let mut builder = command.into_builder();
            rows.into_iter().for_each(|[schema]| builder.append(&database, schema));
            builder.build().map_err(Error::internal)
        }
        Command::CommandGetTables(command) => tables(session, &database, command).await,
        Command::CommandGetPrimaryKeys(command) => primary_key(session, command).await,
        other => Err(unsupported(&other)),
    }
}

fn pattern(given: &Option<String>) -> String {
    given.as_deref().unwrap_or("%").to_owned()
}

async fn tables(session: &mut Session, database: &str, command: CommandGetTables) -> Result<RecordBatch> {
    let patterns = [pattern(&command.db_schema_filter_pattern), pattern(&command.table_name_filter_pattern)];
    let mut fields: HashMap<String, Vec<Field>> = HashMap::new();
    if command.include_schema {
        let sql = format!(
            "SELECT c.oid, a.attname, a.atttypid, a.atttypmod, a.attnotnull
             FROM {CLASSES} JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
             WHERE {SCHEMA_MATCHES} AND {CLASS_MATCHES} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
        );
        for [table, name, oid, modifier, not_null] in rows_of::<5>(session, &sql, &patterns).await? {
            let base = oid.parse().ok().and_then(SqlType::from_oid).unwrap_or(SqlType::Text);
            let sql_type = with_digits(base, modifier.parse().unwrap_or(-1));
            fields.entry(table).or_default().push(field(&name, sql_type).with_nullable(not_null != "t"));
        }
    }
    let sql = format!(
        "SELECT c.oid, n.nspname, c.relname, c.relkind FROM {CLASSES} WHERE {SCHEMA_MATCHES} AND {CLASS_MATCHES}"
    );
    let rows = rows_of::<4>(session, &sql, &patterns).await?;
    let mut builder = command.into_builder();
    for [table, schema, name, kind] in rows {
        let table_type = match (schema.as_str(), kind.as_str()) {
            ("pg_catalog" | "information_schema" | "system", _) => "SYSTEM TABLE",
            (_, "v") => "VIEW",
            (_, "m") => "MATERIALIZED VIEW",
            _ => "TABLE",
        };
        let columns = Schema::new(fields.remove(&table).unwrap_or_default());
        builder.append(database, schema, name, table_type, &columns).map_err(Error::internal)?;
    }
    builder.build().map_err(Error::internal)
}

/// Undoes [`SqlType::modifier`] for a numeric. No other modifier changes the Arrow type.
fn with_digits(base: SqlType, modifier: i32) -> SqlType {
    match base {
        SqlType::Array(element) => with_digits(element.sql_type(), modifier).array(),
        SqlType::Numeric(_) if modifier >= 4 => {
            let [_, precision, _, scale] = (modifier - 4).to_be_bytes();
            SqlType::Numeric(Numeric { precision, scale, style: NumericStyle::Declared })
        }
        _ => base,
    }
}

fn key_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("catalog_name", DataType::Utf8, true),
        Field::new("db_schema_name", DataType::Utf8, true),
        Field::new("table_name", DataType::Utf8, false),
        Field::new("column_name", DataType::Utf8, false),
        Field::new("key_name", DataType::Utf8, true),
        Field::new("key_sequence", DataType::Int32, false),
    ]))
}

async fn primary_key(session: &mut Session, command: CommandGetPrimaryKeys) -> Result<RecordBatch> {
    let CommandGetPrimaryKeys { catalog, db_schema, table } = command;
    let mut rows = rows_of::<6>(session, PRIMARY_KEY, &[table]).await?;
    let matches = |wanted: &Option<String>, found: &String| wanted.as_ref().is_none_or(|wanted| wanted == found);
    rows.retain(|row| matches(&catalog, &row[0]) && matches(&db_schema, &row[1]));
    let texts =
        |column: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[column]))) as ArrayRef;
    let mut arrays: Vec<ArrayRef> = (0..5).map(texts).collect();
    arrays.push(Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row[5].parse::<i32>().unwrap_or(0)))));
    RecordBatch::try_new(key_schema(), arrays).map_err(Error::internal)
}

/// The one value that a query gives. NULL is empty.
pub async fn value_of(session: &mut Session, sql: &str) -> Result<String> {
    Ok(rows_of::<1>(session, sql, &[]).await?.pop().map(|[value]| value).unwrap_or_default())
}

/// The rows of a query of `N` columns, as text.
async fn rows_of<const N: usize>(session: &mut Session, sql: &str, texts: &[String]) -> Result<Vec<[String; N]>> {
    let (statement, mut parameters, mut table) = (parse_one(sql)?, Vec::new(), Vec::new());
    for text in texts {
        let (sql_type, value) = parse_parameter(Some(text.as_bytes()), false, SqlType::Text, Zone::UTC)?;
        parameters.push(Parameter::Value(sql_type, value));
    }
    let Outcome::Rows(mut rows) = session.execute(&statement, &parameters).await? else { return Ok(table) };
    while let Some(batch) = rows.batches.try_next().await? {
        for row in 0..batch.num_rows() {
            table.push(std::array::from_fn(|column| {
                text_of(batch.column(column), row, rows.columns[column].sql_type, Zone::UTC).unwrap_or_default()
            }));
        }
    }
    Ok(table)
}
