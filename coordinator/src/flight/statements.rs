//! Preparing, describing and running a client's SQL.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use staddle_catalog::{Error, Result, SqlType, error};
use staddle_planner::parse::{Written, only_statement};
use staddle_planner::{OutputColumn, Parameter};
use staddle_storage::BATCH_ROWS;

use super::client::Client;
use super::export::{Exporter, field, schema_of};
use super::handles::{Bound, MAX_HELD_BYTES, Pending};
use super::parameters;
use super::upload::Upload;
use crate::session::{Effect, Outcome, Prepared, Rows, Session, Shared};

/// What `GetFlightInfo` says.
pub enum Answer {
    Count(i64),
    /// Without a schema if only running the query will tell.
    Ticket(Option<SchemaRef>, Pending),
}

pub struct Description {
    pub handle: Bytes,
    pub result: Option<SchemaRef>,
    pub parameters: Schema,
}

impl Client {
    pub async fn parse(&self, sql: &str, transaction_id: Option<&Bytes>) -> Result<Bound> {
        self.check_transaction(transaction_id)?;
        match only_statement(Shared::parse(self, sql).await?) {
            Ok(Written { parsed, text }) => Ok(Bound {
                text: text.into(),
                statement: Arc::new(parsed),
                parameter_types: Vec::new(),
                parameters: Vec::new(),
            }),
            Err(error) => {
                self.fail(self.transaction_number(), &error).await;
                Err(error)
            }
        }
    }

    pub async fn describe(self: &Arc<Self>, bound: &Bound) -> Result<Prepared> {
        let (statement, declared) = (Arc::clone(&bound.statement), bound.parameters.iter().map(type_of).collect());
        let text = Arc::clone(&bound.text);
        self.run(Effect::Reads, move |session| session.prepare(text, statement, declared).boxed()).await
    }

    pub async fn prepare(self: &Arc<Self>, bound: Bound) -> Result<Description> {
        let Prepared { parameter_types, columns, .. } = self.describe(&bound).await?;
        let numbered =
            parameter_types.iter().zip(1..).map(|(sql_type, number)| field(&format!("${number}"), *sql_type));
        let parameters = Schema::new(numbered.collect::<Vec<_>>());
        let handle = self.handles.lock().keep_prepared(Bound { parameter_types, ..bound })?;
        Ok(Description { handle, result: columns.as_deref().map(schema_of), parameters })
    }

    /// Keeps one row of parameters for the statement's next runs.
    pub async fn bind(self: &Arc<Self>, handle: &Bytes, upload: Upload) -> Result<()> {
        let inferred = self.handles.lock().prepared(handle)?.parameter_types;
        let parameters = self.run(Effect::Reads, move |session| only_row(session, inferred, upload).boxed()).await?;
        self.handles.lock().bind(handle, parameters)
    }

    pub async fn answer(self: &Arc<Self>, bound: Bound) -> Result<Answer> {
        self.check_allowed(&bound.statement)?;
        parameters::check_count(bound.parameters.len(), bound.parameter_types.len())?;
        let effect = Effect::of(&bound.statement);
        if effect == Effect::Reads {
            let prepared = self.describe(&bound).await?;
            if let Some(columns) = prepared.columns {
                // A scale can depend on a parameter's value, as in `round(price, $1)`.
                let is_settled = bound.parameters.is_empty() || !columns.iter().any(has_scale);
                return Ok(Answer::Ticket(is_settled.then(|| schema_of(&columns)), Pending::Query(bound)));
            }
        }
        self.run(effect, move |session| run_now(session, bound).boxed()).await
    }

    /// Runs once for each uploaded row of parameters, all in one transaction. Gives the number of rows changed.
    pub async fn update(self: &Arc<Self>, bound: Bound, upload: Upload) -> Result<i64> {
        self.check_allowed(&bound.statement)?;
        self.run(Effect::of(&bound.statement), move |session| run_each(session, bound, upload).boxed()).await
    }
}

fn type_of(parameter: &Parameter) -> Option<SqlType> {
    match parameter {
        Parameter::Value(sql_type, _) => Some(*sql_type),
        Parameter::Unbound(declared) => *declared,
    }
}

fn has_scale(column: &OutputColumn) -> bool {
    matches!(column.declared.element().unwrap_or(column.declared), SqlType::Numeric(_))
}

async fn only_row(session: &mut Session, inferred: Vec<SqlType>, mut upload: Upload) -> Result<Vec<Parameter>> {
    let mut found = None;
    while let Some(batch) = upload.next_batch().await? {
        for row in 0..batch.num_rows() {
            if found.replace(parameters::of_row(&batch, row, &inferred, session.settings.zone)?).is_some() {
                return Err(Error::unsupported("more than one row of parameters for a query"));
            }
        }
    }
    Ok(found.unwrap_or_default())
}

/// The rows are all read before the commit, so that an error among them still undoes the statement.
async fn run_now(session: &mut Session, bound: Bound) -> Result<Answer> {
    let outcome = session.submit(&bound.text, &bound.statement, &bound.parameters).await?;
    let Outcome::Rows(mut rows) = outcome else { return count(outcome).await.map(Answer::Count) };
    let (exporter, mut batches, mut bytes) = (Exporter::new(&rows.columns), Vec::new(), 0);
    while let Some(batch) = rows.batches.try_next().await? {
        bytes += exporter.bytes_of(&batch);
        if bytes > MAX_HELD_BYTES {
            return Err(error!(ProgramLimitExceeded, "the statement returns more than {MAX_HELD_BYTES} bytes")
                .hint("Over Flight SQL, only the result of a plain query can be of any size."));
        }
        for piece in exporter.pieces(batch) {
            batches.push(exporter.export(&piece)?);
        }
    }
    let schema = exporter.schema;
    Ok(Answer::Ticket(Some(Arc::clone(&schema)), Pending::Rows { schema, batches, bytes }))
}

async fn run_each(session: &mut Session, bound: Bound, mut upload: Upload) -> Result<i64> {
    if bound.parameter_types.is_empty() {
        let outcome = session.submit(&bound.text, &bound.statement, &[]).await?;
        return count(outcome).await;
    }
    let given = upload.schema().await?.map_or(0, |schema| schema.fields().len());
    parameters::check_count(given, bound.parameter_types.len())?;
    let mut total = 0;
    while let Some(batch) = upload.next_batch().await? {
        let (zone, at_once) = (session.settings.zone, if bound.statement.inserts_one_row() { BATCH_ROWS } else { 1 });
        for start in (0..batch.num_rows()).step_by(at_once) {
            let rows = start..batch.num_rows().min(start + at_once);
            let rows: Vec<_> =
                rows.map(|row| parameters::of_row(&batch, row, &bound.parameter_types, zone)).collect::<Result<_>>()?;
            total += match rows.as_slice() {
                [parameters] => count(session.submit(&bound.text, &bound.statement, parameters).await?).await?,
                several => session
                    .insert_each(&bound.text, &bound.statement, several, &mut 0)
                    .await
                    .map(|()| several.len() as i64)?,
            };
            // A small write may never wait, and timeouts and other sessions need their chance.
            tokio::task::yield_now().await;
        }
    }
    Ok(total)
}

async fn count(outcome: Outcome) -> Result<i64> {
    match outcome {
        Outcome::Done(tag) => Ok(tag.rsplit(' ').next().and_then(|last| last.parse().ok()).unwrap_or(0)),
        Outcome::Rows(Rows { mut batches, .. }) => {
            let mut total = 0;
            while let Some(batch) = batches.try_next().await? {
                total += batch.num_rows() as i64;
            }
            Ok(total)
        }
        Outcome::CopyIn(..) | Outcome::CopyOut(..) => {
            Err(Error::unsupported("COPY with STDIN or STDOUT over Flight SQL").hint("Use bulk ingest, or a query."))
        }
    }
}
