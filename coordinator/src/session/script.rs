//! Running SQL for a caller in this process.

use futures::TryStreamExt;
use staddle_catalog::Result;
use staddle_engine::values::text_of;
use staddle_planner::parse::parse;

use super::{Outcome, Session};

impl Session {
    /// Runs statements as one transaction. Returns their results as text, each under a row of column names.
    pub async fn run_script(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let table = self.results_of(sql).await;
        self.end_with(table).await
    }

    /// Commits, unless the outcome is an error.
    pub(super) async fn end_with<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let value = outcome.inspect_err(|error| self.fail(error))?;
        self.commit_implicit().await.map(|()| value)
    }

    async fn results_of(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut table = Vec::new();
        for statement in parse(sql)? {
            let Outcome::Rows(mut rows) = self.submit(&statement.text, &statement.parsed, &[]).await? else { continue };
            table.push(rows.columns.iter().map(|column| column.name.clone()).collect());
            while let Some(batch) = rows.batches.try_next().await? {
                let columns = || batch.columns().iter().zip(&rows.columns);
                let text = |row| {
                    columns()
                        .map(|(array, column)| {
                            text_of(array, row, column.sql_type, self.settings.zone).unwrap_or_default()
                        })
                        .collect()
                };
                table.extend((0..batch.num_rows()).map(text));
            }
        }
        Ok(table)
    }
}
