//! A pipeline's single-row inserts, which are run as one.
//!
//! Their answers are written at once but held back. If a row is refused, its answer and the later ones are taken
//! away again.

use std::sync::Arc;

use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::response::CommandComplete;
use staddle_catalog::Result;
use staddle_planner::Parameter;

use super::connection::Connection;
use crate::session::Prepared;

const MAX_VALUES: usize = 200_000;
const MAX_BYTES: usize = 16 << 20;

pub(super) struct Inserts {
    prepared: Arc<Prepared>,
    rows: Vec<Vec<Parameter>>,
    /// Where each one's answer starts in the outbox.
    answers: Vec<usize>,
    /// How much the client had sent by the first.
    bytes_before: usize,
}

impl Connection {
    pub fn hold_insert(&mut self, prepared: &Arc<Prepared>, parameters: Vec<Parameter>) -> Result<()> {
        let inserts = self.inserts.get_or_insert_with(|| Inserts {
            prepared: Arc::clone(prepared),
            rows: Vec::new(),
            answers: Vec::new(),
            bytes_before: self.inbox.bytes_read,
        });
        inserts.rows.push(parameters);
        inserts.answers.push(self.outbox.position());
        self.outbox.send(CommandComplete::new("INSERT 0 1".into()))
    }

    /// Runs those that are held, unless `next` may only add to them.
    pub async fn settle_inserts(&mut self, next: &Frontend) -> Result<()> {
        let Some(Inserts { prepared, rows, bytes_before, .. }) = &self.inserts else { return Ok(()) };
        // A driver prepares one text several times if its values differ in type.
        let continues = match next {
            Frontend::Parse(parse) => *parse.query == *prepared.text,
            Frontend::Bind(_) | Frontend::Describe(_) => true,
            Frontend::Execute(execute) => self
                .portals
                .get(execute.name.as_deref().unwrap_or_default())
                .is_some_and(|portal| portal.prepared.text == prepared.text),
            _ => false,
        };
        let is_full = rows.len() * rows[0].len() >= MAX_VALUES || self.inbox.bytes_read - bytes_before >= MAX_BYTES;
        let Some(Inserts { prepared, rows, answers, .. }) = self.inserts.take_if(|_| is_full || !continues) else {
            return Ok(());
        };
        let Some(statement) = &prepared.statement else { return Ok(()) };
        let mut inserted = 0;
        let (timeout, work) = (
            self.session.settings.statement_timeout,
            self.session.insert_each(&prepared.text, statement, &rows, &mut inserted),
        );
        let outcome = self.backend.guard(timeout, self.inbox.closed(), work).await;
        outcome.inspect_err(|_| self.outbox.take_back(answers[inserted]))
    }
}
