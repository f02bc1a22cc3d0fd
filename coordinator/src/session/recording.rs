//! What is noted of one statement, for the history, the audit trail, the metrics and the trace.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::StreamExt;
use parking_lot::Mutex;
use staddle_catalog::{Error, Kind, Object, ROOT, Result, SqlState};
use staddle_planner::parse::{MAX_STATEMENT_BYTES, SessionCommand, Statement, Written, before_secret, parse};
use staddle_planner::{Access, Distributed, Explanation, Parameter, Program, Tag};
use staddle_worker::Span;
use uuid::Uuid;

use super::transaction::Status;
use super::{Outcome, Rows, Session};
use crate::Coordinator;
use crate::activity::Backend;
use crate::execution::measured;
use crate::journals::{AccessRecord, Actor, QueryRecord};
use crate::metadata::now_micros;

const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_PROFILE_BYTES: usize = 1 << 20;
/// A stage that a limit made needless never reports.
const METRICS_WAIT: Duration = Duration::from_millis(500);

/// The record is made when the last holder drops it: the session, the rows on their way, or the wait for metrics.
pub struct Recording {
    coordinator: Arc<Coordinator>,
    pub backend: Arc<Backend>,
    pub id: Uuid,
    /// Its text has been cut short of a secret, which an error could quote.
    has_secret: bool,
    started: Instant,
    pub trace_header: Option<String>,
    noted: Mutex<Noted>,
}

struct Noted {
    record: QueryRecord,
    accesses: Vec<Access>,
    profile: Option<Explanation>,
    span: Option<Span>,
}

impl Recording {
    pub fn note(&self, change: impl FnOnce(&mut QueryRecord)) {
        change(&mut self.noted.lock().record);
    }

    pub fn is_running(&self) -> bool {
        self.noted.lock().record.status.is_empty()
    }

    pub fn is_restricted(&self) -> bool {
        self.noted.lock().record.is_restricted
    }

    pub fn note_program(&self, program: &mut Program) {
        let mut noted = self.noted.lock();
        noted.record.is_restricted |= program.is_restricted;
        // A load is bound again for each chunk of its rows.
        noted.accesses = std::mem::take(&mut program.accesses);
    }

    pub fn note_plan(&self, plan: &Distributed, warehouse: &Object) {
        self.note(|record| {
            record.warehouse = Some(warehouse.name.clone());
            record.bytes_scanned += plan.cost.scanned_bytes as u64;
            record.partitions = [0, 1].map(|which| record.partitions[which] + plan.cost.partitions[which]);
        });
    }

    /// Once the plan has run.
    pub fn measure(self: &Arc<Self>, plan: Arc<Distributed>, elapsed: Duration) {
        let (recording, guard) = (Arc::clone(self), Arc::clone(&self.coordinator.journals.measuring).try_read_owned());
        tokio::spawn(async move {
            let explanation = measured(&plan, elapsed, METRICS_WAIT).await;
            {
                let mut noted = recording.noted.lock();
                noted.profile = noted.profile.take().into_iter().chain(explanation.ok()).reduce(Explanation::then);
            }
            drop(recording);
            drop(guard);
        });
    }

    /// The first error stands.
    pub fn end(&self, outcome: Result<(), &Error>) {
        self.note(|record| {
            if record.error.is_none() {
                record.duration = self.started.elapsed();
                record.error =
                    outcome.err().map(|error| (error.state.code(), (!self.has_secret).then(|| error.message.clone())));
                record.status = match outcome.map_err(|error| error.state) {
                    Ok(()) => "succeeded",
                    Err(SqlState::QueryCanceled | SqlState::ConnectionDoesNotExist | SqlState::AdminShutdown) => {
                        "canceled"
                    }
                    Err(_) => "failed",
                };
            }
        });
    }

    fn watch(self: Arc<Self>, rows: Rows) -> Rows {
        let watch = move |batch: &Result<RecordBatch>| {
            self.note(|record| record.rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64));
            self.end(batch.as_ref().map(drop));
        };
        Rows { batches: rows.batches.inspect(watch).boxed(), ..rows }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let Noted { record, accesses, profile, span } = self.noted.get_mut();
        let mut record = std::mem::take(record);
        if record.status.is_empty() {
            (record.status, record.duration) = ("canceled", self.started.elapsed());
        }
        if let Some(profile) = profile {
            record.bytes_moved = profile.bytes_moved().map(|bytes| bytes as u64);
            record.profile = Some(profile.json()).filter(|json| json.len() <= MAX_PROFILE_BYTES);
        }
        let has_succeeded = record.status == "succeeded";
        record.rows *= u64::from(has_succeeded);
        if let Some(span) = span {
            let attributes = [
                ("db.system.name", "staddle"),
                ("db.namespace", &record.database),
                ("db.query.text", &record.text),
                ("user.name", &record.actor.user.1),
            ];
            span.describe(&attributes, !has_succeeded);
        }
        if let Some((_, message)) =
            record.error.as_ref().filter(|(code, _)| *code == SqlState::InsufficientPrivilege.code())
        {
            let (path, detail) = (vec![record.actor.role.1.clone()], message.clone());
            accesses.push(Access { action: "DENIED", kind: Kind::Role, path, columns: Vec::new(), detail });
        }
        for access in accesses.drain(..) {
            let (micros, query, actor) = (record.started_micros, Some(self.id), record.actor.clone());
            self.coordinator.journals.add_access(AccessRecord { micros, query, actor, access, has_succeeded });
        }
        let mut doing = self.backend.doing.lock();
        if doing.statement.as_ref().is_some_and(|(id, ..)| *id == self.id) {
            (doing.is_active, doing.is_queued, doing.progress, doing.changed_micros) =
                (false, false, None, now_micros());
        }
        self.coordinator.metrics.count(&record);
        self.coordinator.journals.add_query(record);
    }
}

impl Session {
    /// `statement` is absent if the text could not be read.
    pub fn begin_recording(&mut self, text: &str, statement: Option<&Statement>) -> Arc<Recording> {
        self.recording = None;
        let (catalog, id, started_micros) = (self.coordinator.metadata.latest(), Uuid::now_v7(), now_micros());
        let named = |id| (id, catalog.get(id).map_or(String::new(), |object| object.name.clone()));
        let role =
            catalog.find(ROOT, Kind::Role, self.settings.text("role")).map_or(self.credential.role, |role| role.id);
        // One that is refused for its length is not searched to its end.
        let text =
            if text.len() > MAX_STATEMENT_BYTES { &text[..text.floor_char_boundary(MAX_TEXT_BYTES)] } else { text };
        let safe = before_secret(text, statement);
        let shown = safe.unwrap_or(text);
        let text = format!(
            "{}{}",
            &shown[..shown.floor_char_boundary(MAX_TEXT_BYTES)],
            if safe.is_some() { " ***" } else { "" }
        );
        {
            let mut doing = self.backend.doing.lock();
            (doing.statement, doing.is_active, doing.changed_micros) =
                (Some((id, started_micros, text.clone())), true, started_micros);
            (doing.role, doing.progress) = (role, None);
        }
        self.publish_state();
        let record = QueryRecord {
            id,
            started_micros,
            text,
            tag: self.settings.text("query_tag").chars().take(1000).collect(),
            actor: Actor { user: named(self.credential.role), role: named(role) },
            database: named(self.database).1,
            ..QueryRecord::default()
        };
        if !matches!(
            statement,
            Some(
                Statement::Transaction(_)
                    | Statement::Session(SessionCommand::Set { .. } | SessionCommand::Deallocate(_))
            )
        ) {
            self.query_ids = [self.query_ids[1], Some(id)];
        }
        let span = Span::root(id, "statement");
        let recording = Arc::new(Recording {
            coordinator: Arc::clone(&self.coordinator),
            backend: Arc::clone(&self.backend),
            id,
            has_secret: safe.is_some(),
            started: Instant::now(),
            trace_header: span.as_ref().map(Span::header),
            noted: Mutex::new(Noted { record, accesses: Vec::new(), profile: None, span }),
        });
        Arc::clone(self.recording.insert(recording))
    }

    pub(super) fn publish_state(&self) {
        let block = self.transaction.as_ref().filter(|it| it.status != Status::Idle);
        let mut doing = self.backend.doing.lock();
        doing.block = block.map(|it| (it.started_micros, it.status == Status::Failed));
        self.settings.text("application_name").clone_into(&mut doing.application);
    }

    /// Runs a client's statement. Dropping the future cancels it, but must not be done to one that commits.
    pub async fn submit(&mut self, text: &str, statement: &Statement, parameters: &[Parameter]) -> Result<Outcome> {
        let recording = self.begin_recording(text, Some(statement));
        let outcome = self.execute(statement, parameters).await;
        recording.end(outcome.as_ref().map(drop));
        self.publish_state();
        let counted = |rows: Rows| {
            recording.note(|record| record.rows = 0);
            Arc::clone(&recording).watch(rows)
        };
        Ok(match outcome? {
            Outcome::Rows(rows) if matches!(rows.tag, Tag::Counted(_)) => Outcome::Rows(counted(rows)),
            Outcome::CopyOut(rows, options) => Outcome::CopyOut(counted(rows), options),
            other => other,
        })
    }

    pub fn query_id(&self) -> Option<Uuid> {
        self.recording.as_ref().map(|recording| recording.id)
    }

    /// For a text that fails before it can run.
    pub fn refuse(&mut self, text: &str, statement: Option<&Statement>, error: Error) -> Error {
        self.begin_recording(text, statement).end(Err(&error));
        error
    }

    pub fn parse(&mut self, sql: &str) -> Result<Vec<Written<Statement>>> {
        parse(sql).map_err(|error| self.refuse(sql, None, error))
    }
}
