//! `POST /v1/sql`. Each statement commits by itself, unless a transaction block is open.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use axum::body::Body;
use axum::response::Response;
use futures::{FutureExt, TryStreamExt};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use staddle_catalog::{Error, Result, SqlType, bail, error};
use staddle_engine::values::{Zone, parse_parameter, text_writer};
use staddle_planner::parse::{Statement, Written};
use staddle_planner::{OutputColumn, Parameter};

use super::answer::{Failure, json_body, json_response};
use super::logins::Caller;
use crate::session::{Effect, Outcome, Rows, Session, Status};

/// An answer is whole before it is sent, so that an error can have its status.
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct SqlRequest {
    sql: String,
    #[serde(default)]
    parameters: Vec<Box<RawValue>>,
    database: Option<String>,
    #[serde(default)]
    settings: BTreeMap<String, Box<RawValue>>,
    #[serde(default)]
    keep_session: bool,
    #[serde(default)]
    format: Format,
    max_rows: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    /// Numbers, booleans and documents are JSON's own, and the rest are text.
    #[default]
    Json,
    Text,
}

#[derive(Default)]
struct Answer {
    columns: Vec<OutputColumn>,
    /// As JSON, with commas between them.
    rows: Vec<u8>,
    tag: String,
    is_truncated: bool,
    query_id: Option<String>,
    notices: Vec<String>,
}

/// A string without its quotes, and anything else as it is written. `None` for null.
fn text_in(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().into()))
}

pub async fn answer(caller: Caller, body: Body) -> Result<Response, Failure> {
    let request: Arc<SqlRequest> = Arc::new(json_body(body).await?);
    let database = request.database.as_deref();
    let session = if request.keep_session { caller.lasting_session(database) } else { caller.new_session(database) }?;
    let settings = Arc::clone(&request);
    let set = move |session: &mut Session| {
        settings
            .settings
            .iter()
            .try_for_each(|(name, value)| session.set_for_good(name, &text_in(value).unwrap_or_default()))
    };
    session.run(Effect::Reads, move |session| std::future::ready(set(session)).boxed()).await?;
    let (statements, mut answer, mut notices) = (session.parse(&request.sql).await?, Answer::default(), Vec::new());
    for statement in statements {
        let request = Arc::clone(&request);
        answer =
            session.run(Effect::of(&statement.parsed), move |session| run(session, statement, request).boxed()).await?;
        notices.append(&mut answer.notices);
    }
    if !request.keep_session
        && session
            .run(Effect::Reads, |session| std::future::ready(Ok(session.status() != Status::Idle)).boxed())
            .await?
    {
        return Err(error!(ActiveSqlTransaction, "the request left a transaction open, and it was rolled back")
            .hint("End the text with COMMIT.")
            .into());
    }
    let Answer { columns, rows, tag, is_truncated, query_id, .. } = answer;
    let (names, types): (Vec<_>, Vec<_>) =
        columns.into_iter().map(|column| (column.name, column.declared.name())).unzip();
    let head = format!(r#"{{"columns":{},"types":{},"rows":["#, json!(names), json!(types));
    let tail = format!(
        r#"],"tag":{},"truncated":{is_truncated},"query_id":{},"notices":{}}}"#,
        json!(tag),
        json!(query_id),
        json!(notices)
    );
    Ok(json_response([head.as_bytes(), &rows, tail.as_bytes()].concat()))
}

async fn run(
    session: &mut Session,
    Written { parsed, text }: Written<Statement>,
    request: Arc<SqlRequest>,
) -> Result<Answer> {
    let (statement, mut parameters) = (Arc::new(parsed), Vec::new());
    if !request.parameters.is_empty() {
        let types = session.prepare(text.as_str().into(), Arc::clone(&statement), Vec::new()).await?.parameter_types;
        if request.parameters.len() > types.len() {
            let (given, taken) = (request.parameters.len(), types.len());
            bail!(ProtocolViolation, "the request gives {given} parameters, but the statement takes {taken}");
        }
        for (value, sql_type) in request.parameters.iter().zip(types) {
            let (sql_type, value) =
                parse_parameter(text_in(value).as_ref().map(String::as_bytes), false, sql_type, session.settings.zone)?;
            parameters.push(Parameter::Value(sql_type, value));
        }
    }
    let mut answer = Answer::default();
    match session.submit(&text, &statement, &parameters).await? {
        Outcome::Done(tag) => answer.tag = tag,
        Outcome::Rows(rows) => answer.read(rows, &request, session.settings.zone).await?,
        Outcome::CopyIn(..) | Outcome::CopyOut(..) => {
            return Err(Error::unsupported("COPY with STDIN or STDOUT over HTTP").hint("Use /v1/load, or a query."));
        }
    }
    answer.query_id = session.query_id().map(|id| id.to_string());
    answer.notices = session
        .notices
        .drain(..)
        .filter(|notice| session.settings.shows(notice))
        .map(|notice| notice.to_string())
        .collect();
    Ok(answer)
}

impl Answer {
    async fn read(&mut self, mut rows: Rows, request: &SqlRequest, zone: Zone) -> Result<()> {
        let (most, mut count) = (request.max_rows.unwrap_or(usize::MAX), 0);
        while !self.is_truncated
            && let Some(batch) = rows.batches.try_next().await?
        {
            let wanted = batch.num_rows().min(most - count);
            self.is_truncated = wanted < batch.num_rows();
            self.write(&batch.slice(0, wanted), &rows.columns, request.format, zone)?;
            count += wanted;
        }
        (self.tag, self.columns) = (rows.tag.text(count as u64), rows.columns);
        Ok(())
    }

    fn write(&mut self, batch: &RecordBatch, columns: &[OutputColumn], format: Format, zone: Zone) -> Result<()> {
        let writers: Vec<_> = batch
            .columns()
            .iter()
            .zip(columns)
            .map(|(array, column)| (array, column.sql_type, text_writer(array, column.sql_type, zone)))
            .collect();
        let (out, mut text) = (&mut self.rows, Vec::new());
        for row in 0..batch.num_rows() {
            out.extend_from_slice(if out.is_empty() { b"[" } else { b",[" });
            for (position, (array, sql_type, write)) in writers.iter().enumerate() {
                out.extend((position > 0).then_some(b','));
                if array.is_null(row) {
                    out.extend_from_slice(b"null");
                    continue;
                }
                text.clear();
                write(row, &mut text);
                // NaN and the infinities are not JSON's numbers.
                let is_bare =
                    *sql_type == SqlType::Jsonb || sql_type.is_number() && text.last().is_some_and(u8::is_ascii_digit);
                match (format, sql_type) {
                    (Format::Json, SqlType::Bool) => {
                        out.extend_from_slice(if text == b"t" { b"true" } else { b"false" })
                    }
                    (Format::Json, _) if is_bare => out.extend_from_slice(&text),
                    _ => serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&text)).map_err(Error::internal)?,
                }
            }
            out.push(b']');
            if out.len() > MAX_ANSWER_BYTES {
                return Err(error!(ProgramLimitExceeded, "the answer has more than {MAX_ANSWER_BYTES} bytes")
                    .hint("Give max_rows, or use the PostgreSQL protocol or Flight SQL."));
            }
        }
        Ok(())
    }
}
