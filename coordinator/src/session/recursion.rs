//! Running a recursion. Each round is a plan of its own, fitted to its rows, until several in a row have been
//! small. Then a worker runs on by itself, and hands back when the recursion ends or a round is large.

use std::sync::Arc;

use staddle_catalog::{Result, error};
use staddle_engine::rounds::{MAX_SMALL_ROUND_ROWS, Rounds, RoundsReport};
use staddle_planner::Recursion;

use super::Session;
use super::steps::Run;
use crate::execution::Work;

/// A recursion that goes on longer is taken to have no end.
const MAX_ROUNDS: usize = 100_000;
/// The small rounds in a row after which more are expected.
const PATIENCE_ROUNDS: u64 = 3;
/// For `UNION` the worker first reads all the rows so far. So many take as long as a round's plan.
const ROWS_PER_ROUND_OF_PATIENCE: u64 = 10_000;
/// After so many, a limit that a filter keeps unmet is checked only each time the rows have doubled.
const EXACT_ROUNDS: usize = 16;
/// So much of a recursion may stay in memory, from where it is read back in the order of its rounds.
const INLINE_BYTES: usize = 8 << 20;

impl Session {
    pub(super) async fn recurse(&mut self, recursion: &Recursion, run: &mut Run) -> Result<()> {
        let mut wanted_rows = recursion.enough.as_ref().map_or(u64::MAX, |(_, rows)| *rows);
        let (mut rounds, mut small_rounds, mut all_rows, mut inline_bytes) = (0, 0, 0, INLINE_BYTES);
        let mut may_run_ahead = true;
        while rounds < MAX_ROUNDS {
            let has_waited = small_rounds >= PATIENCE_ROUNDS + all_rows / ROWS_PER_ROUND_OF_PATIENCE;
            let ahead_rows = if may_run_ahead && rounds > EXACT_ROUNDS { all_rows } else { 0 };
            let work = match &recursion.small_rounds {
                Some(small) if has_waited && small.reads_little()? => {
                    let limits = Rounds { max_rounds: MAX_ROUNDS - rounds, wanted_rows: wanted_rows.max(ahead_rows) };
                    Work::Rounds { rounds: small, limits, inline_bytes }
                }
                _ => Work::Write(if rounds == 0 { &recursion.first } else { &recursion.next }),
            };
            let (rows, report) = match self.write_scratch(work, run, rounds < 2).await {
                // The round that failed may be one that the limit does not need.
                Err(error) if ahead_rows > wanted_rows && error.state.code().starts_with("22") => {
                    may_run_ahead = false;
                    continue;
                }
                written => written?,
            };
            let is_small = report.is_none() && rows.rows() <= MAX_SMALL_ROUND_ROWS as u64;
            small_rounds = if is_small { small_rounds + 1 } else { 0 };
            let report = report.unwrap_or(RoundsReport { rounds: 1, last_rows: rows.rows() });
            if report.rounds == 0 {
                continue;
            }
            (rounds, all_rows) = (rounds + report.rounds, all_rows + rows.rows());
            let held = rows.partitions.iter().flat_map(|it| &it.file.inline).map(|bytes| bytes.len());
            inline_bytes = inline_bytes.saturating_sub(held.sum());
            recursion.all.add(Arc::clone(&rows));
            if let Some((usable, _)) = &recursion.enough {
                recursion.latest.replace(Arc::clone(&rows));
                wanted_rows = wanted_rows.saturating_sub(self.count(usable).await?);
            }
            if report.last_rows == 0 || wanted_rows == 0 {
                return Ok(());
            }
            recursion.latest.replace(if report.rounds == 1 { rows } else { Arc::new(rows.last(report.last_rows)) });
        }
        Err(error!(ProgramLimitExceeded, "recursive query did not end within {MAX_ROUNDS} rounds")
            .hint("Give its recursive term a condition that ends it, or use UNION to stop at rows already seen."))
    }
}
