//! `POST /v1/load`: what `staddle load` does, for a file that is a request's body.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::RawQuery;
use axum::response::Response;
use futures::{FutureExt, TryStreamExt};
use staddle_catalog::{Error, FileFormat, Result, SqlState, bail, error};
use staddle_engine::load::local::LocalFile;
use staddle_engine::load::{Target, local};
use staddle_planner::OutputColumn;
use staddle_planner::parse::{Statement, parse_one};
use tokio::io::AsyncWriteExt;

use super::answer::{Failure, json_response};
use super::logins::Caller;
use crate::copy::{COPY_CHUNK_BYTES, CopyReader};
use crate::session::{Effect, Outcome, Session, caller_gone};

const MAX_FILE_BYTES: usize = 1 << 30;
const MAX_NAME_BYTES: usize = 255;
/// Each takes room on the coordinator's disk.
static UPLOADS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Default)]
struct LoadRequest {
    file: String,
    table: Option<String>,
    database: Option<String>,
    warehouse: Option<String>,
    format: FileFormat,
}

impl LoadRequest {
    fn of(query: &str) -> Result<Self> {
        let mut request = Self::default();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match name.as_ref() {
                "file" => request.file = value.into(),
                "table" => request.table = Some(value.into()),
                "database" => request.database = Some(value.into()),
                "warehouse" => request.warehouse = Some(value.into()),
                "option" => request.format.set_assigned(&value)?,
                _ => bail!(ProtocolViolation, "unrecognized parameter \"{name}\""),
            }
        }
        Ok(request)
    }
}

pub async fn answer(caller: Caller, RawQuery(query): RawQuery, body: Body) -> Result<Response, Failure> {
    let request = LoadRequest::of(&query.unwrap_or_default())?;
    let name = Path::new(&request.file)
        .file_name()
        .filter(|name| name.len() <= MAX_NAME_BYTES && !name.as_encoded_bytes().contains(&0))
        .ok_or_else(|| error!(ProtocolViolation, "the parameter \"file\" must give the file's name"))?;
    let (session, _turn) = (caller.new_session(request.database.as_deref())?, UPLOADS.acquire().await);
    let folder =
        tempfile::Builder::new().prefix("upload").tempdir_in(&caller.coordinator().folder).map_err(unwritable)?;
    let path = folder.path().join(name);
    tokio::time::timeout(UPLOAD_TIMEOUT, receive(body, &path)).await.map_err(|_| caller_gone())??;
    let (table, place) =
        (local::table_name(request.table.as_deref(), &path), folder.path().canonicalize().map_err(unwritable)?);
    let answer = session
        .run(Effect::Writes, move |session| {
            async move {
                request.warehouse.iter().try_for_each(|name| session.set_for_good("warehouse", name))?;
                load(session, &path, &table, &request.format).await
            }
            .boxed()
        })
        .await;
    // Where the file was kept is nothing to the user.
    let answer = answer.map_err(|error| error.without_text(&format!("file://{}/", place.display())))?;
    Ok(json_response(answer.to_string()))
}

fn unwritable(cause: std::io::Error) -> Error {
    error!(IoError, "the server could not keep the file: {cause}")
}

async fn receive(body: Body, path: &Path) -> Result<()> {
    let (mut file, mut chunks, mut bytes) =
        (tokio::fs::File::create(path).await.map_err(unwritable)?, body.into_data_stream(), 0);
    while let Some(chunk) = tokio::time::timeout(SILENCE_TIMEOUT, chunks.try_next())
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(caller_gone)?
    {
        bytes += chunk.len();
        if bytes > MAX_FILE_BYTES {
            return Err(error!(ProgramLimitExceeded, "the file has more than {MAX_FILE_BYTES} bytes")
                .hint("Use staddle load, or a stage."));
        }
        file.write_all(&chunk).await.map_err(unwritable)?;
    }
    file.flush().await.map_err(unwritable)
}

async fn submit(session: &mut Session, sql: &str) -> Result<(Statement, Outcome)> {
    let statement = parse_one(sql)?;
    session.submit(sql, &statement, &[]).await.map(|outcome| (statement, outcome))
}

async fn load(session: &mut Session, path: &Path, table: &str, format: &FileFormat) -> Result<serde_json::Value> {
    let existing = match session.describe(Arc::new(parse_one(&format!("SELECT * FROM {table}"))?), Vec::new()).await {
        Err(error) if error.state == SqlState::UndefinedTable => None,
        described => described?.columns,
    };
    let target = |column: OutputColumn| local::target(&column.name, column.declared.oid(), column.declared.modifier());
    let existing: Option<Vec<Target>> = existing.map(|columns| columns.into_iter().map(target).collect());
    let file = LocalFile::survey(path, format, existing.as_deref().unwrap_or_default()).await?;
    let columns = existing.clone().map_or_else(|| local::new_columns(std::slice::from_ref(&file)), Ok)?;
    let created = existing.is_none().then(|| local::create_statement(table, &columns));
    if let Some(sql) = &created {
        submit(session, sql).await?;
    }
    let mut rows = 0;
    if file.rows() > 0 {
        let (sql, mut data) = file.copy(table, &columns, session.settings.zone).await?;
        let (statement, Outcome::CopyIn(targets, options)) = submit(session, &sql).await? else {
            return Err(Error::internal("COPY took no rows"));
        };
        let mut reader = CopyReader::new(&targets, options, session.settings.zone);
        while let Some((bytes, _)) = data.try_next().await? {
            reader.read(&bytes)?;
            if reader.bytes_held >= COPY_CHUNK_BYTES {
                session.copy_in(&statement, &reader.take()?).await?;
            }
        }
        reader.finish()?;
        session.copy_in(&statement, &reader.take()?).await?;
        rows = reader.rows;
    }
    Ok(serde_json::json!({ "table": table, "rows": rows, "created": created, "title": file.title() }))
}
