//! Matching probe rows against a join's table.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{filter, take};
use datafusion::logical_expr::Operator;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use staddle_catalog::Result;
use staddle_storage::BATCH_ROWS;

use super::build::Build;
use super::keys::Coder;
use super::{HashJoin, Lone, Side};
use crate::error::ForClient;
use crate::functions::conditional::compare;
use crate::operator::{Batches, Run};

pub(super) fn probe(join: Arc<HashJoin>, build: Arc<Build>, run: Run) -> Result<Batches> {
    // With nothing to match, the other side need not even be read. Another stage may be waiting to send it, though.
    let is_pointless = build.rows.num_rows() == 0 && join.keep.probe != Lone::Unmatched && join.probe_is_local;
    let input = if is_pointless { futures::stream::empty().boxed() } else { run.input(1, run.partition)? };
    Ok(Prober { join, build, run }.probe(input.map_ok(|rows| (rows, None))))
}

/// For a probe batch that meets several tables in turn: which rows have matched, and whether this is the last.
pub(super) type Earlier = (Arc<Mutex<Vec<bool>>>, bool);

pub(super) struct Prober {
    pub join: Arc<HashJoin>,
    pub build: Arc<Build>,
    pub run: Run,
}

/// How far one probe batch has got. Its output can be any size, so it comes a batch at a time.
struct Progress {
    rows: RecordBatch,
    keys: Vec<ArrayRef>,
    /// The probe rows whose code is in the table, and their groups.
    found: Vec<u32>,
    groups: Vec<u32>,
    /// The next entry of `found`, and how many of its group's rows are done.
    next: usize,
    members_done: u32,
    /// For each probe row. Taken when the lone probe rows are given out.
    matched: Option<Vec<bool>>,
    earlier: Option<Earlier>,
}

/// Rows of the two sides, pairwise. An absent side is NULL.
struct Pairs {
    build: Option<UInt32Array>,
    probe: Option<UInt32Array>,
    /// The probe rows are exactly the batch, so its columns need no copying.
    is_whole_batch: bool,
}

impl Pairs {
    fn len(&self) -> usize {
        self.build.as_ref().or(self.probe.as_ref()).map_or(0, UInt32Array::len)
    }

    fn build_column(&self, column: &ArrayRef) -> Result<ArrayRef> {
        self.build.as_ref().map_or_else(
            || Ok(new_null_array(column.data_type(), self.len())),
            |rows| take(column, rows, None).for_client(),
        )
    }

    fn probe_column(&self, column: &ArrayRef) -> Result<ArrayRef> {
        match &self.probe {
            Some(_) if self.is_whole_batch => Ok(Arc::clone(column)),
            Some(rows) => take(column, rows, None).for_client(),
            None => Ok(new_null_array(column.data_type(), self.len())),
        }
    }

    fn retain(&mut self, verdicts: &BooleanArray) -> Result<()> {
        if verdicts.true_count() < verdicts.len() {
            self.is_whole_batch = false;
            for rows in [&mut self.build, &mut self.probe].into_iter().flatten() {
                *rows = filter(rows, verdicts).for_client()?.to_data().into();
            }
        }
        Ok(())
    }
}

impl Prober {
    pub fn probe(self, input: impl Stream<Item = Result<(RecordBatch, Option<Earlier>)>> + Send + 'static) -> Batches {
        let prober = Arc::new(self);
        let finisher = Arc::clone(&prober);
        let matches = input.map(move |next| {
            let (prober, mut progress) =
                (Arc::clone(&prober), next.and_then(|(rows, earlier)| prober.look_up(rows, earlier))?);
            Ok(futures::stream::iter(std::iter::from_fn(move || prober.next_output(&mut progress).transpose())))
        });
        let lone_build_rows =
            futures::stream::once(async { futures::stream::iter(finisher.lone_build_rows()) }).flatten();
        matches.try_flatten().chain(lone_build_rows).boxed()
    }

    fn look_up(&self, rows: RecordBatch, earlier: Option<Earlier>) -> Result<Progress> {
        let _busy = self.run.busy.timer();
        let keys = self.join.keys.iter().map(|key| key.probe.evaluate(&rows)).collect::<Result<Vec<_>>>()?;
        let (found, groups) = self.build.table.find(&self.build.coder.codes(&keys, rows.num_rows())?);
        let matched = (self.join.keep.probe != Lone::None).then(|| {
            let mut matched = earlier.as_ref().map_or(Vec::new(), |(matched, _)| std::mem::take(&mut *matched.lock()));
            matched.resize(rows.num_rows(), false);
            matched
        });
        Ok(Progress { rows, keys, found, groups, next: 0, members_done: 0, matched, earlier })
    }

    fn next_output(&self, progress: &mut Progress) -> Result<Option<RecordBatch>> {
        let _busy = self.run.busy.timer();
        if progress.next < progress.found.len() {
            let codes_decide = self.join.residual.is_none() && matches!(self.build.coder, Coder::Packed(_));
            if self.join.keep.pairs || !codes_decide {
                let mut pairs = self.next_candidates(progress);
                self.verify(&mut pairs, progress)?;
                self.mark_pairs(&pairs, progress);
                let none = || Ok(RecordBatch::new_empty(Arc::clone(&self.run.schema)));
                return if self.join.keep.pairs { self.output(&pairs, &progress.rows) } else { none() }.map(Some);
            }
            self.mark_groups(progress);
        }
        let Some(matched) = progress.matched.take() else { return Ok(None) };
        if let Some((kept, false)) = &progress.earlier {
            *kept.lock() = matched;
            return Ok(None);
        }
        let wanted = self.join.keep.probe == Lone::Matched;
        let lone: Vec<u32> = (0..).zip(matched).filter(|(_, matched)| *matched == wanted).map(|(row, _)| row).collect();
        let is_whole_batch = lone.len() == progress.rows.num_rows();
        self.output(&Pairs { build: None, probe: Some(lone.into()), is_whole_batch }, &progress.rows).map(Some)
    }

    fn next_candidates(&self, progress: &mut Progress) -> Pairs {
        let table = &self.build.table;
        if table.is_unique() {
            let (probe, mut build) = (std::mem::take(&mut progress.found), std::mem::take(&mut progress.groups));
            table.to_rows(&mut build);
            let is_whole_batch = probe.len() == progress.rows.num_rows();
            return Pairs { build: Some(build.into()), probe: Some(probe.into()), is_whole_batch };
        }
        let (mut build, mut probe) = (Vec::with_capacity(BATCH_ROWS), Vec::with_capacity(BATCH_ROWS));
        // A semi or anti join needs no second match for a probe row.
        let settled = progress.matched.as_deref().filter(|_| !self.join.keep.pairs);
        while progress.next < progress.found.len() && build.len() < BATCH_ROWS {
            let (row, members) = (progress.found[progress.next], table.members(progress.groups[progress.next]));
            let start = if settled.is_some_and(|settled| settled[row as usize]) {
                members.end
            } else {
                members.start + progress.members_done
            };
            let end = members.end.min(start.saturating_add((BATCH_ROWS - build.len()) as u32));
            build.extend((start..end).map(|member| table.row(member)));
            probe.resize(build.len(), row);
            progress.members_done = if end == members.end { 0 } else { end - members.start };
            progress.next += usize::from(end == members.end);
        }
        Pairs { build: Some(build.into()), probe: Some(probe.into()), is_whole_batch: false }
    }

    fn verify(&self, pairs: &mut Pairs, progress: &Progress) -> Result<()> {
        if matches!(self.build.coder, Coder::Hashed(_)) {
            for (build, probe) in self.build.keys.iter().zip(&progress.keys) {
                pairs.retain(&compare(
                    &pairs.build_column(build)?,
                    Operator::IsNotDistinctFrom,
                    &pairs.probe_column(probe)?,
                )?)?;
            }
        }
        if let Some((condition, columns)) = &self.join.residual {
            pairs.retain(&condition.test_columns(self.columns(columns, pairs, &progress.rows)?, pairs.len())?)?;
        }
        Ok(())
    }

    fn mark_pairs(&self, pairs: &Pairs, progress: &mut Progress) {
        if let Some((matched, rows)) = progress.matched.as_mut().zip(pairs.probe.as_ref()) {
            rows.values().iter().for_each(|&row| matched[row as usize] = true);
        }
        if let Some(rows) = pairs.build.as_ref().filter(|_| self.join.keep.build != Lone::None) {
            rows.values().iter().for_each(|&row| _ = self.mark_build_row(row));
        }
    }

    /// When codes alone decide a match, a semi or anti join need not list its pairs.
    fn mark_groups(&self, progress: &mut Progress) {
        if let Some(matched) = &mut progress.matched {
            progress.found.iter().for_each(|&row| matched[row as usize] = true);
        } else {
            let table = &self.build.table;
            for &group in &progress.groups {
                // Whoever marked a group's first row marks the rest.
                let mut rows = table.members(group).map(|member| table.row(member));
                if rows.next().is_some_and(|first| self.mark_build_row(first)) {
                    rows.for_each(|row| _ = self.mark_build_row(row));
                }
            }
        }
        progress.next = progress.found.len();
    }

    /// Returns whether the row was unmarked. Reading first keeps threads from fighting over cache lines.
    #[inline]
    fn mark_build_row(&self, row: u32) -> bool {
        let matched = &self.build.matched[row as usize];
        let is_new = !matched.load(Ordering::Relaxed);
        if is_new {
            matched.store(true, Ordering::Relaxed);
        }
        is_new
    }

    /// Empty except for the last partition to finish, which has seen every other's marks.
    fn lone_build_rows(self: Arc<Self>) -> impl Iterator<Item = Result<RecordBatch>> {
        let is_last = self.build.partitions_probing.fetch_sub(1, Ordering::AcqRel) == 1;
        let mut rows = 0..if is_last { self.build.matched.len() as u32 } else { 0 };
        let (wanted, no_probe_rows) =
            (self.join.keep.build == Lone::Matched, RecordBatch::new_empty(self.run.inputs[1].schema()));
        std::iter::from_fn(move || {
            let _busy = self.run.busy.timer();
            let lone = rows.by_ref().filter(|&row| self.build.matched[row as usize].load(Ordering::Relaxed) == wanted);
            let lone: Vec<u32> = lone.take(BATCH_ROWS).collect();
            let pairs = Pairs { build: Some(lone.into()), probe: None, is_whole_batch: false };
            (pairs.len() > 0).then(|| self.output(&pairs, &no_probe_rows))
        })
    }

    fn columns(&self, columns: &[Side], pairs: &Pairs, probe: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let column = |side: &Side| match *side {
            Side::Build(column) => pairs.build_column(self.build.rows.column(column)),
            Side::Probe(column) => pairs.probe_column(probe.column(column)),
        };
        columns.iter().map(column).collect()
    }

    fn output(&self, pairs: &Pairs, probe: &RecordBatch) -> Result<RecordBatch> {
        self.run.batch(self.columns(&self.join.output, pairs, probe)?, pairs.len())
    }
}
