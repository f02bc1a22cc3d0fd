//! `staddle load`: connects, sends what the engine makes of the files, and shows the progress.

use std::io::Cursor;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures::{SinkExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use staddle_catalog::{Error, FileFormat, Result, SqlState, error};
use staddle_engine::load::local::LocalFile;
use staddle_engine::load::{Target, local};
use staddle_engine::values::Zone;
use tokio_postgres::Client;

use crate::client_tls::connector;
use crate::flags::Load;

/// All the files load, or none.
pub async fn run(flags: Load) -> Result<()> {
    let mut format = FileFormat::default();
    flags.option.iter().try_for_each(|option| format.set_assigned(option))?;
    let mut config: tokio_postgres::Config = flags.url.parse().map_err(from_server)?;
    if flags.root_certificate.is_some() {
        config.ssl_mode(tokio_postgres::config::SslMode::Require);
    }
    let (client, connection) =
        config.connect(connector(flags.root_certificate.as_deref())?).await.map_err(from_server)?;
    tokio::spawn(connection);
    let mut tables: Vec<(String, Vec<PathBuf>)> = Vec::new();
    for path in flags.files {
        let name = local::table_name(flags.table.as_deref(), &path);
        match tables.iter_mut().find(|(table, _)| *table == name) {
            Some((_, paths)) => paths.push(path),
            None => tables.push((name, vec![path])),
        }
    }
    // Before the transaction, which asking for a missing table would fail.
    let mut existing = Vec::new();
    for (table, _) in &tables {
        existing.push(columns_of(&client, table).await?);
    }
    let mut report = String::new();
    client.batch_execute("BEGIN").await.map_err(from_server)?;
    for ((table, paths), columns) in tables.iter().zip(existing) {
        let bar = ProgressBar::new_spinner().with_message(format!("Reading the files for {table}"));
        bar.enable_steady_tick(Duration::from_millis(100));
        let loaded = load_table(&client, table, paths, columns, &format, &bar).await;
        bar.finish_and_clear();
        report += &loaded.map_err(for_terminal)?;
    }
    client.batch_execute("COMMIT").await.map_err(from_server)?;
    print!("{report}");
    Ok(())
}

/// Absent if the table is.
async fn columns_of(client: &Client, table: &str) -> Result<Option<Vec<Target>>> {
    let target =
        |column: &tokio_postgres::Column| local::target(column.name(), column.type_().oid(), column.type_modifier());
    match client.prepare(&format!("SELECT * FROM {table}")).await.map_err(from_server) {
        Ok(statement) => Ok(Some(statement.columns().iter().map(target).collect())),
        Err(error) if error.state == SqlState::UndefinedTable => Ok(None),
        Err(error) => Err(error),
    }
}

/// Gives what to tell the user.
async fn load_table(
    client: &Client,
    table: &str,
    paths: &[PathBuf],
    existing: Option<Vec<Target>>,
    format: &FileFormat,
    bar: &ProgressBar,
) -> Result<String> {
    let (mut files, mut report) = (Vec::new(), String::new());
    for path in paths {
        files.push(LocalFile::survey(path, format, existing.as_deref().unwrap_or_default()).await?);
    }
    let columns = match existing {
        Some(columns) => columns,
        None => {
            let columns = local::new_columns(&files)?;
            let create = local::create_statement(table, &columns);
            client.batch_execute(&create).await.map_err(from_server)?;
            report = format!("{create};\n");
            columns
        }
    };
    let zone = client.query_one("SELECT current_setting('TimeZone')", &[]).await.map_err(from_server)?;
    let zone = Zone::parse(zone.try_get::<_, &str>(0).map_err(from_server)?)?;
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} rows, {eta} left");
    bar.set_style(style.map_err(Error::internal)?);
    bar.set_length(files.iter().map(LocalFile::rows).sum());
    for (file, path) in files.iter().zip(paths) {
        let mut rows = 0;
        if file.rows() > 0 {
            let (statement, mut data) = file.copy(table, &columns, zone).await?;
            let mut sink = pin!(client.copy_in::<str, Cursor<Vec<u8>>>(&statement).await.map_err(from_server)?);
            while let Some((bytes, count)) = data.try_next().await? {
                sink.send(Cursor::new(bytes)).await.map_err(from_server)?;
                bar.inc(count as u64);
            }
            rows = sink.finish().await.map_err(from_server)?;
        }
        let plural = if rows == 1 { "" } else { "s" };
        report += &format!("Loaded {rows} row{plural} from {} into {table}\n", path.display());
        report.extend(file.title().map(|title| format!("Left out its title, which starts {title:?}\n")));
    }
    Ok(report)
}

fn from_server(cause: tokio_postgres::Error) -> Error {
    let Some(refusal) = cause.as_db_error() else {
        let source = std::error::Error::source(&cause).map_or(String::new(), |source| format!(": {source}"));
        return error!(ConnectionFailure, "{cause}{source}")
            .hint("Give --url or STADDLE_URL, as in postgres://staddle:PASSWORD@127.0.0.1:5439/staddle.");
    };
    let state = SqlState::from_code(refusal.code().code()).unwrap_or(SqlState::InternalError);
    let error = refusal.detail().into_iter().fold(Error::new(state, refusal.message()), Error::detail);
    refusal.hint().into_iter().fold(error, Error::hint)
}

/// A terminal has no field for an error's place, and no `FILE_FORMAT`.
fn for_terminal(error: Error) -> Error {
    let Some(place) = &error.context else { return error };
    let placed = Error::new(error.state, format!("{}\nWhile {place}", error.message));
    let placed = error.detail.iter().fold(placed, Error::detail);
    error
        .hint
        .iter()
        .fold(placed, |placed, hint| placed.hint(format!("{hint} An option is given as --option NAME=VALUE.")))
}
