//! `DECLARE`, `FETCH` and `CLOSE`. A cursor is a running query, read only as far as has been asked.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use staddle_catalog::{Error, Result, bail, error};
use staddle_planner::parse::Statement;
use staddle_planner::{OutputColumn, Parameter, Tag};
use tokio::sync::Mutex;

use super::{Outcome, Rows, Session, Status};
use crate::execution::Batches;

pub struct Cursor {
    columns: Vec<OutputColumn>,
    unread: Arc<Mutex<Unread>>,
    /// Among those of its transaction, from 1.
    pub number: u64,
    pub with_hold: bool,
    /// Its transaction has committed.
    pub is_held: bool,
}

struct Unread {
    /// What is left of the batch that was being read.
    rest: Option<RecordBatch>,
    batches: Batches,
}

impl Unread {
    async fn take(&mut self, limit: u64) -> Result<Option<RecordBatch>> {
        let batch = if self.rest.is_some() { self.rest.take() } else { self.batches.try_next().await? };
        Ok(batch.map(|batch| {
            let count = batch.num_rows().min(limit.try_into().unwrap_or(usize::MAX));
            self.rest = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            batch.slice(0, count)
        }))
    }
}

fn no_cursor(name: &str) -> Error {
    error!(InvalidCursorName, "cursor \"{name}\" does not exist")
}

impl Session {
    pub fn cursor_columns(&self, name: &str) -> Result<&[OutputColumn]> {
        Ok(&self.cursors.get(name).ok_or_else(|| no_cursor(name))?.columns)
    }

    /// Returns the command tag.
    pub(super) async fn declare(
        &mut self,
        name: &str,
        query: &Statement,
        parameters: &[Parameter],
        with_hold: bool,
    ) -> Result<&'static str> {
        if self.status() == Status::Idle && !with_hold {
            bail!(NoActiveSqlTransaction, "DECLARE CURSOR can only be used in transaction blocks");
        }
        if self.cursors.contains_key(name) {
            bail!(DuplicateCursor, "cursor \"{name}\" already exists");
        }
        let Outcome::Rows(Rows { columns, batches, .. }) = self.execute(query, parameters).await? else {
            return Err(Error::internal("a query gave no rows"));
        };
        let unread = Arc::new(Mutex::new(Unread { rest: None, batches: batches.fuse().boxed() }));
        self.transaction().cursors_declared += 1;
        let number = self.transaction().cursors_declared;
        self.cursors.insert(name.into(), Cursor { columns, unread, number, with_hold, is_held: false });
        Ok("DECLARE CURSOR")
    }

    pub(super) async fn fetch(&mut self, name: &str, count: Option<u64>, skips: bool) -> Result<Outcome> {
        let cursor = self.cursors.get(name).ok_or_else(|| no_cursor(name))?;
        let next = |(unread, wanted): (Arc<Mutex<Unread>>, u64)| async move {
            let batch = if wanted == 0 { None } else { unread.lock().await.take(wanted).await? };
            Ok::<_, Error>(
                batch
                    .map(|batch| (wanted - batch.num_rows() as u64, batch))
                    .map(|(wanted, batch)| (batch, (unread, wanted))),
            )
        };
        let batches =
            futures::stream::try_unfold((Arc::clone(&cursor.unread), count.unwrap_or(u64::MAX)), next).boxed();
        if skips {
            let skipped = batches.try_fold(0, |rows, batch| std::future::ready(Ok(rows + batch.num_rows()))).await?;
            return Ok(Outcome::Done(format!("MOVE {skipped}")));
        }
        Ok(Outcome::Rows(Rows { columns: cursor.columns.clone(), batches, tag: Tag::Counted("FETCH") }))
    }

    /// Returns the command tag.
    pub(super) fn close(&mut self, name: Option<&str>) -> Result<&'static str> {
        match name {
            Some(name) => self.cursors.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| no_cursor(name)),
            None => {
                self.cursors.clear();
                Ok("CLOSE CURSOR ALL")
            }
        }
    }
}
