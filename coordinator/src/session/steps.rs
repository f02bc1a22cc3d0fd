//! Running a bound statement's steps.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use futures::{FutureExt, StreamExt, TryStreamExt};
use staddle_catalog::{Counter, Error, ObjectId, Result, bail, error};
use staddle_engine::rounds::RoundsReport;
use staddle_engine::unload::Unload;
use staddle_planner::{
    Draw, DrawKind, Explanation, Program, Query, Signal, Step, Tag, Unloading, Write, bind_key_check,
};
use staddle_storage::bucket::Bucket;
use staddle_storage::deletion::Deletions;
use staddle_storage::manifest::Manifest;
use staddle_storage::stage::{Load, PartReport, StagedFile};
use staddle_storage::unload::{Destination, WrittenFile};
use uuid::Uuid;

use super::results::{PLAN_COLUMN, strings};
use super::{Outcome, Rows, Session};
use crate::execution::{Batches, Work, Written};

/// One statement's run.
pub(super) struct Run {
    scratch: Scratch,
    /// Kept for `EXPLAIN ANALYZE`.
    explanations: Option<Vec<Explanation>>,
    /// Of the latest write.
    rows_written: u64,
    /// Each table whose keys are to be checked, with one of its new files.
    keyed_files: Vec<(ObjectId, Uuid)>,
    /// By file, the rows that its writes have removed.
    removed: HashMap<Uuid, Deletions>,
    /// Of the staged files read so far, also into spools, and then what came of them.
    reports: Vec<PartReport>,
    loads: Vec<Load>,
    unloaded: Vec<WrittenFile>,
}

/// The files of a statement's spools, which go when it is over.
struct Scratch {
    bucket: Arc<Bucket>,
    paths: Vec<String>,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let (bucket, paths) = (Arc::clone(&self.bucket), std::mem::take(&mut self.paths));
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !paths.is_empty()) {
            // A file that stays only takes up room.
            runtime.spawn(futures::stream::iter(paths).for_each(move |path| {
                let bucket = Arc::clone(&bucket);
                async move { drop(bucket.delete(&path).await) }
            }));
        }
    }
}

impl Session {
    pub(super) async fn run(&mut self, program: Program) -> Result<Outcome> {
        let may_cache = self.transaction().changes.is_empty() && self.settings.is_on("use_result_cache");
        let key = may_cache
            .then(|| program.result_key())
            .flatten()
            .map(|key| (key, self.settings.is_on("native_operators"), self.settings.max_bytes_scanned));
        let run = self.run_steps(&program.steps, false).await?;
        let tag = program.tag.map(|tag| tag.text(run.rows_written));
        let Some(query) = program.result else { return Ok(Outcome::Done(tag.unwrap_or_default())) };
        let cached = key.as_ref().and_then(|key| self.coordinator.results.get(key));
        let mut batches = match cached {
            Some(batches) => {
                self.warehouse()?;
                self.recording.iter().for_each(|recording| recording.note(|record| record.is_from_cache = true));
                batches
            }
            None => {
                let batches = self.executor(false).start(Work::Query(&query)).await?.batches;
                key.into_iter().fold(batches, |batches, key| self.coordinator.results.keeping(key, batches))
            }
        };
        if !program.signals.is_empty() {
            batches = self.signal(batches, &program.signals).await?;
        }
        // The stream owns the files, and keeps the collector from those of its tables, until it is dropped.
        let owned = (run.scratch, self.transaction().pin.clone());
        let batches = batches.scan(owned, |_, batch| std::future::ready(Some(batch))).boxed();
        Ok(Outcome::Rows(Rows { columns: query.columns, batches, tag: tag.map_or(Tag::Counted("SELECT"), Tag::Plain) }))
    }

    /// Acts on the sessions whose numbers are in these columns, and puts in their place whether there was one.
    async fn signal(&mut self, batches: Batches, signals: &[(usize, Signal)]) -> Result<Batches> {
        let (catalog, mut answered) = (self.current_view()?, Vec::new());
        let identity = self.identity(&catalog)?;
        for batch in batches.try_collect::<Vec<_>>().await? {
            let mut columns = batch.columns().to_vec();
            for &(position, signal) in signals {
                let send = |number: Option<i32>| {
                    number.map(|it| self.coordinator.backends.signal(it, signal, &identity, &catalog)).transpose()
                };
                columns[position] = Arc::new(
                    columns[position].as_primitive::<Int32Type>().iter().map(send).collect::<Result<BooleanArray>>()?,
                );
            }
            answered.push(
                RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column))).map_err(Error::internal),
            );
        }
        Ok(futures::stream::iter(answered).boxed())
    }

    /// `COPY INTO`
    pub(super) async fn load(&mut self, program: &Program, skipped: &[StagedFile]) -> Result<Outcome> {
        Outcome::loaded(&self.run_steps(&program.steps, false).await?.loads, skipped)
    }

    /// `COPY INTO @stage` and `EXPORT TABLE`
    pub(super) async fn unload(&mut self, program: &Program) -> Result<Outcome> {
        Outcome::unloaded(&self.run_steps(&program.steps, false).await?.unloaded)
    }

    pub(super) async fn explain(&mut self, program: Program, analyze: bool, json: bool) -> Result<Outcome> {
        let mut run = self.run_steps(if analyze { &program.steps } else { &[] }, true).await?;
        let mut explanations = run.explanations.take().unwrap_or_default();
        for step in program.steps.iter().filter(|_| !analyze) {
            let works = match step {
                Step::Write(write) | Step::Spool(write, _) => vec![Work::Write(write)],
                Step::Recurse(recursion) => vec![Work::Write(&recursion.first), Work::Write(&recursion.next)],
                Step::Unload(unloading) => vec![Work::Unload(unloading)],
                Step::Define(_) | Step::Verify(_) | Step::Draw(_) | Step::Set { .. } | Step::Sleep(_) => Vec::new(),
            };
            for work in works {
                explanations.push(self.executor(false).explain(work).await?);
            }
        }
        if let Some(work) = program.result.as_ref().map(Work::Query) {
            let executor = self.executor(analyze);
            explanations.push(if analyze {
                executor.start(work).await?.explain().await?
            } else {
                executor.explain(work).await?
            });
        }
        let mut all = explanations
            .into_iter()
            .reduce(Explanation::then)
            .ok_or_else(|| Error::unsupported("EXPLAIN of this statement"))?;
        if program.is_restricted {
            all.withhold_figures();
        }
        let lines = strings(if json { vec![all.json()] } else { all.lines() });
        Outcome::table(&PLAN_COLUMN, vec![lines], "EXPLAIN".into())
    }

    pub(super) async fn run_steps(&mut self, steps: &[Step], analyze: bool) -> Result<Run> {
        let scratch = Scratch { bucket: Arc::clone(&self.coordinator.bucket), paths: Vec::new() };
        let mut run = Run {
            scratch,
            explanations: analyze.then(Vec::new),
            rows_written: 0,
            keyed_files: Vec::new(),
            removed: HashMap::new(),
            reports: Vec::new(),
            loads: Vec::new(),
            unloaded: Vec::new(),
        };
        for (position, step) in steps.iter().enumerate() {
            // A spool is filled on behalf of the write that follows it.
            let written = steps[position..]
                .iter()
                .find_map(|step| if let Step::Write(write) = step { Some(&write.table) } else { None });
            self.run_step(step, &mut run)
                .await
                .map_err(|error| written.into_iter().fold(error, |error, table| self.blame(error, table)))?;
        }
        for table in run.keyed_files.iter().map(|(table, _)| *table).collect::<HashSet<_>>() {
            let new: HashSet<Uuid> = run.keyed_files.iter().map(|(_, file)| *file).collect();
            self.check_keys(table, &new, &HashSet::new(), true).await?;
        }
        for step in steps {
            if let Step::Write(write) = step {
                self.gather_small_writes(write.table.id).await?;
            }
        }
        Ok(run)
    }

    async fn run_step(&mut self, step: &Step, run: &mut Run) -> Result<()> {
        match step {
            Step::Define(changes) => self.check_writable().and_then(|()| self.record(changes.clone())),
            Step::Write(write) => self.write_table(write, run).await,
            Step::Spool(write, spool) => {
                self.write_scratch(Work::Write(write), run, true).await.map(|(rows, _)| spool.add(rows))
            }
            Step::Recurse(recursion) => self.recurse(recursion, run).await,
            Step::Unload(unloading) => Box::pin(self.fill_destination(unloading, run)).await,
            Step::Verify(query) => self.count(query).await.map(drop),
            Step::Draw(draw) => self.draw(draw).await,
            Step::Set { name, value, local } => self.set(name, value.as_deref(), *local),
            Step::Sleep(duration) => tokio::time::sleep(*duration).map(Ok).await,
        }
    }

    async fn write(&mut self, work: Work<'_>, explanations: Option<&mut Vec<Explanation>>) -> Result<Written> {
        let mut running = self.executor(explanations.is_some()).start(work).await?;
        let written = running.written().await?;
        if let Some(explanations) = explanations {
            explanations.push(running.explain().await?);
        }
        Ok(written)
    }

    async fn write_table(&mut self, write: &Write, run: &mut Run) -> Result<()> {
        self.check_writable()?;
        let Written { mut manifest, rows, removes_a_row_twice, reports } =
            self.write(Work::Write(write), run.explanations.as_mut()).await?;
        if let Some(job) = &write.compaction {
            return self.append(write.table.id, job.outcome(manifest), true);
        }
        self.recording.iter().for_each(|recording| recording.note(|record| record.rows += rows));
        if removes_a_row_twice {
            let command = if write.verb == "MERGE" { write.verb } else { "ON CONFLICT DO UPDATE" };
            return Err(error!(CardinalityViolation, "{command} command cannot affect row a second time")
                .hint("Ensure that not more than one source row matches any one target row."));
        }
        for (file, deletions) in &manifest.deletions {
            let removed = run.removed.entry(*file).or_default();
            let apart = removed.rows + deletions.rows;
            removed.merge(deletions)?;
            if removed.rows < apart {
                bail!(CardinalityViolation, "two parts of one statement cannot change the same row");
            }
        }
        if write.sets_keys && write.table.as_table().is_some_and(|table| table.keys().next().is_some()) {
            run.keyed_files.extend(manifest.partitions.iter().map(|partition| (write.table.id, partition.file.id)));
            self.note_keyed_write(write.table.id);
        }
        run.reports.extend(reports.parts);
        // Otherwise a file would pass for loaded with rows missing from its tally.
        if run.reports.iter().map(|report| report.range.end - report.range.start).sum::<u64>()
            != write.staged.text_bytes
        {
            return Err(Error::internal("the workers' reports do not cover the files of a load"));
        }
        manifest.loaded.clone_from(&write.staged.files);
        Load::settle(&mut manifest.loaded, std::mem::take(&mut run.reports));
        run.loads.clone_from(&manifest.loaded);
        run.rows_written = rows;
        if rows > 0 || !manifest.loaded.is_empty() { self.append(write.table.id, manifest, false) } else { Ok(()) }
    }

    pub(super) async fn write_scratch(
        &mut self,
        work: Work<'_>,
        run: &mut Run,
        is_shown: bool,
    ) -> Result<(Arc<Manifest>, Option<RoundsReport>)> {
        let Written { manifest, reports, .. } =
            self.write(work, run.explanations.as_mut().filter(|_| is_shown)).await?;
        run.reports.extend(reports.parts);
        let stored = manifest.partitions.iter().filter(|partition| partition.file.inline.is_none());
        run.scratch.paths.extend(stored.map(|partition| partition.file.path.clone()));
        Ok((Arc::new(manifest), reports.rounds))
    }

    async fn fill_destination(&mut self, unloading: &Unloading, run: &mut Run) -> Result<()> {
        self.check_writable()?;
        let destination = Destination::prepare(&unloading.target, unloading.overwrite).await?;
        let written = self.write_files(unloading, run).await;
        run.unloaded = destination.finish(written).await?;
        Ok(())
    }

    async fn write_files(&mut self, unloading: &Unloading, run: &mut Run) -> Result<Vec<WrittenFile>> {
        let mut running = self.executor(run.explanations.is_some()).start(Work::Unload(unloading)).await?;
        let mut files = Vec::new();
        while let Some(batch) = running.batches.try_next().await? {
            files.extend(Unload::files(&batch));
        }
        if let Some(explanations) = &mut run.explanations {
            explanations.push(running.explain().await?);
        }
        Ok(files)
    }

    /// Runs a query whose one value is a count.
    pub(super) async fn count(&mut self, query: &Query) -> Result<u64> {
        let batches: Vec<_> = self.executor(false).start(Work::Query(query)).await?.batches.try_collect().await?;
        Ok(batches.first().map_or(0, |batch| batch.column(0).as_primitive::<Int64Type>().value(0) as u64))
    }

    /// Fails if a live row of the files `new` has the key of one in a file that is neither new nor `cleared`.
    pub(super) async fn check_keys(
        &mut self,
        table: ObjectId,
        new: &HashSet<Uuid>,
        cleared: &HashSet<Uuid>,
        among_new: bool,
    ) -> Result<()> {
        let catalog = self.current_view()?;
        let Some(object) = catalog.get(table) else { return Ok(()) };
        let all = self.coordinator.manifests.read(super::commit::manifests_of(&catalog, table)).await?;
        let ours = Arc::new(all.retaining(|partition| new.contains(&partition.file.id)));
        let others =
            all.retaining(|partition| !new.contains(&partition.file.id) && !cleared.contains(&partition.file.id));
        let queries = bind_key_check(object, ours, &others, among_new, &self.environment(&catalog)?)?;
        for query in queries {
            self.count(&query).await.map_err(|error| self.blame(error, object))?;
        }
        Ok(())
    }

    async fn draw(&mut self, draw: &Draw) -> Result<()> {
        let key = draw.sequence.as_ref().map(|sequence| sequence.id);
        match (&draw.kind, &draw.sequence) {
            (DrawKind::Next(rows), Some(sequence)) => {
                self.check_writable()?;
                let count = rows.as_ref().map_or(Ok(1), |rows| rows.manifest().map(|manifest| manifest.rows()))?;
                if count > 0 {
                    let (first, last) = self.coordinator.draw(sequence, count).await?;
                    self.last_draws.extend([(key, last), (None, last)]);
                    draw.settle(first);
                }
            }
            (DrawKind::Set(query), Some(sequence)) => {
                self.check_writable()?;
                let (mut batches, mut last) = (self.executor(false).start(Work::Query(query)).await?.batches, None);
                while let Some(batch) = batches.try_next().await? {
                    let (values, flags) = (batch.column(0).as_primitive::<Int64Type>(), batch.column(1).as_boolean());
                    let row = (0..batch.num_rows()).rfind(|&row| values.is_valid(row) && flags.is_valid(row));
                    last = row.map(|row| Counter { value: values.value(row), is_used: flags.value(row) }).or(last);
                }
                if let Some(counter) = last {
                    self.coordinator.set_counter(sequence, counter).await?;
                    self.last_draws.extend(counter.is_used.then_some((key, counter.value)));
                }
            }
            (_, sequence) => match (self.last_draws.get(&key), sequence) {
                (Some(value), _) => draw.settle(*value),
                (None, None) => bail!(ObjectNotInPrerequisiteState, "lastval is not yet defined in this session"),
                (None, Some(sequence)) => {
                    bail!(
                        ObjectNotInPrerequisiteState,
                        "currval of sequence \"{}\" is not yet defined in this session",
                        sequence.name
                    )
                }
            },
        }
        Ok(())
    }
}
