//! Scans: which files to read, on which worker, with which filters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, TableScan as LogicalScan};
use datafusion_distributed::DistributedLeafExec;
use staddle_catalog::{ColumnId, Error, ObjectId, Result, SqlType, Table};
use staddle_engine::error::ForClient;
use staddle_engine::operator::{Operator, OperatorExec, Plan};
use staddle_engine::rounds::RoundRows;
use staddle_engine::scan::{ScanFile, ScanFilter, Share, TableScan, Values, path_column};
use staddle_storage::hash::rank_readers;
use staddle_storage::ipc::Batch;
use staddle_storage::manifest::{Manifest, MicroPartition};
use staddle_storage::prune::Condition;

use super::predicate::{Ranges, integer_ranges, intersect, pruning_condition};
use super::{Filtering, JoinFilter, Placement, Planner, Rows, expression};
use crate::explain::label;
use crate::plans::{Names, columns_in, display_name, is_simple, may_fail};
use crate::source::{Origin, Source, schema_of};

/// With so many files for each worker, whole files are shared evenly enough by chance. With fewer, row groups are.
const FILES_TO_EVEN_OUT: usize = 256;

impl Planner<'_> {
    pub(super) fn scan(
        &mut self,
        scan: &LogicalScan,
        needed: &Names,
        filters: &[JoinFilter],
        estimate: f64,
    ) -> Result<Rows> {
        let source = Source::of(scan)?;
        let outputs: Vec<usize> =
            (0..source.columns.len()).filter(|&position| needed.contains(&source.columns[position].0)).collect();
        let schema = schema_of(outputs.iter().map(|&position| &source.columns[position]));
        match &source.origin {
            Origin::Rows(batches) => {
                let batches = batches
                    .iter()
                    .map(|batch| batch.project(&outputs).map(Batch).for_client())
                    .collect::<Result<_>>()?;
                let rows =
                    Rows::leaf(OperatorExec::plan(Values(batches), Vec::new(), schema, 1), Placement::Single, estimate);
                Ok(self.note(rows, "Values", Vec::new()))
            }
            Origin::Round => {
                let plan = OperatorExec::plan(RoundRows(outputs), Vec::new(), schema, 1);
                Ok(Rows::leaf(plan, Placement::Single, estimate))
            }
            Origin::Spool(_) => Err(Error::internal("a spool was planned before it was filled")),
            Origin::Stage(staged) => self.scan_stage(staged, &outputs, schema, estimate),
            Origin::Table { object, manifest, label, .. } => {
                let table = object.as_table().ok_or_else(|| Error::internal("not a table"))?;
                let (scans, key, mut details) = self.table_scans(scan, source, table, manifest, outputs, filters)?;
                if table.clusters_itself {
                    self.note_filterings(object.id, scan, source, filters);
                }
                // A thread takes a whole row group.
                let is_small =
                    is_in_memory(manifest) || matches!(&manifest.partitions[..], [only] if only.file.row_groups == 1);
                let partitions = if is_small { 1 } else { self.cluster.partitions };
                let mut rows = self.on_every_worker(scans, schema, key, estimate, partitions)?;
                rows.local_filters = filters.iter().map(|(id, _)| *id).collect();
                details.splice(0..0, scan.filters.iter().map(|filter| format!("filter: {}", self::label(filter))));
                if !filters.is_empty() {
                    let names: Names = filters.iter().map(|(_, name)| display_name(name).to_owned()).collect();
                    details.push(format!("join filters: {}", Vec::from_iter(names).join(", ")));
                }
                Ok(self.note(rows, format!("Scan {label}"), details))
            }
        }
    }

    fn note_filterings(&mut self, table: ObjectId, scan: &LogicalScan, source: &Source, joins: &[JoinFilter]) {
        // What a join's filter will keep is not known, and it may be everything.
        const JOIN_GAIN: f64 = 0.1;
        let id_of = |name: &str| source.id_of(name);
        let mut shares = BTreeMap::<ColumnId, f64>::new();
        for filter in scan.filters.iter().filter(|filter| pruning_condition(filter, &id_of).can_fail()) {
            if let [name] = Vec::from_iter(columns_in([filter])).as_slice()
                && let Some(column) = id_of(name)
            {
                let share = shares.entry(column).or_insert(1.0);
                *share = (*share + self.estimator.selectivity(filter) - 1.0).max(0.0);
            }
        }
        let own = shares.into_iter().map(|(column, share)| (column, 1.0 - share));
        let all = own.chain(joins.iter().filter_map(|(_, name)| Some((id_of(name)?, JOIN_GAIN))));
        self.filterings.extend(all.map(|(column, gain)| Filtering { table, column, gain }));
    }

    pub(super) fn on_every_worker(
        &self,
        scans: Vec<Operator>,
        schema: arrow::datatypes::SchemaRef,
        key: Vec<String>,
        estimate: f64,
        partitions: usize,
    ) -> Result<Rows> {
        let plan = |scan| OperatorExec::plan(scan, Vec::new(), Arc::clone(&schema), partitions);
        let mut plans: Vec<Plan> = scans.into_iter().map(plan).collect();
        if plans.len() == 1 {
            return Ok(Rows::leaf(plans.remove(0), Placement::Single, estimate));
        }
        let leaf = DistributedLeafExec::try_new(Arc::clone(&plans[0]), plans).for_client()?;
        Ok(Rows::leaf(
            Arc::new(leaf),
            Placement::Spread([key].into_iter().filter(|key| !key.is_empty()).collect()),
            estimate,
        ))
    }

    /// A scan for each worker, the key by which their rows lie, and what to say of them.
    fn table_scans(
        &mut self,
        scan: &LogicalScan,
        source: &Source,
        table: &Table,
        manifest: &Manifest,
        mut read: Vec<usize>,
        join_filters: &[JoinFilter],
    ) -> Result<(Vec<Operator>, Vec<String>, Vec<String>)> {
        // Reading by range can mean reading a file twice, which only pays if a later step uses the key.
        let key = source.distribution_key();
        let key_slots: Option<Vec<usize>> =
            key.iter().map(|column| read.iter().position(|output| output == column)).collect();
        let workers = if is_in_memory(manifest) { 1 } else { self.workers() };
        let key_slots = key_slots.filter(|slots| !slots.is_empty() && workers > 1);
        let mut slot_of = |name: &str| {
            let position = source.position(name)?;
            read.extend((!read.contains(&position)).then_some(position));
            read.iter().position(|&other| other == position)
        };
        let join_filters: Vec<_> = join_filters.iter().filter_map(|(id, name)| Some((*id, slot_of(name)?))).collect();
        let filters = self.scan_filters(&scan.filters, source, &mut slot_of)?;
        let id_of = |name: &str| source.id_of(name);
        let prune = Condition::All(scan.filters.iter().map(|filter| pruning_condition(filter, &id_of)).collect());
        let (mut shares, mut kept) = (vec![Vec::new(); workers], 0);
        let (paths, mut readers_by_range) = (source.paths(), HashMap::new());
        let stats = |partition: &MicroPartition, column: ColumnId| match path_column(paths, column) {
            Some(path) => path.file_stats(&partition.shreds),
            None => partition.columns.get(&column).cloned(),
        };
        let has_many_files = manifest.partitions.len() >= workers * FILES_TO_EVEN_OUT;
        let share_read = (read.len() as f64 / table.columns.len() as f64).min(1.0);
        for (first_row_id, partition) in
            manifest.numbered().filter(|(_, partition)| prune.may_hold(&|column| stats(partition, column)))
        {
            let file = &partition.file;
            // A file stays with its range's workers, whose caches have it.
            let owners = || if workers == 1 { vec![0] } else { self.ownership.readers(file.range) };
            let mut readers = readers_by_range.entry(file.range).or_insert_with(owners).clone();
            if key_slots.is_none() && readers.len() > 1 {
                rank_readers(&mut readers, &self.cluster.workers, &file.path);
                readers.truncate(if has_many_files { 1 } else { file.row_groups as usize });
            }
            let stripes = if key_slots.is_none() { readers.len() } else { 1 };
            let shreds = partition.shreds.iter().filter(|shred| paths.iter().any(|path| path.can_use(shred)));
            let (shreds, deletions) = (Vec::from_iter(shreds.cloned()), manifest.deletions.get(&file.id));
            for (turn, reader) in readers.into_iter().enumerate() {
                shares[reader].push(ScanFile {
                    file: file.clone(),
                    row_groups: (0..file.row_groups as usize).skip(turn % stripes).step_by(stripes).collect(),
                    first_row_id,
                    deletions: deletions.cloned(),
                    shreds: shreds.clone(),
                });
            }
            kept += 1;
            self.cost.row_groups += u64::from(file.row_groups);
            self.cost.values += (file.rows as usize * read.len()) as f64;
            self.cost.scanned_bytes += file.bytes as f64 * share_read;
        }
        self.cost.unpruned_bytes += manifest.partitions.iter().map(|it| it.file.bytes).sum::<u64>() as f64 * share_read;
        self.cost.partitions[0] += kept;
        self.cost.partitions[1] += manifest.partitions.len() as u64;
        let columns: Vec<_> =
            read.iter().map(|&position| (source.column_id(position), source.columns[position].1)).collect();
        let backfills: Vec<_> =
            table.columns.iter().filter_map(|column| Some((column.id, column.backfill.clone()?))).collect();
        let backwards = join_filters.iter().any(|(id, _)| self.descending.contains(id));
        let scans = shares.into_iter().enumerate().map(|(worker, files)| {
            let share = key_slots.clone().map(|key| Share { key, ownership: self.ownership.clone(), worker });
            TableScan {
                files,
                columns: columns.clone(),
                paths: paths.to_vec(),
                backfills: backfills.clone(),
                prune: prune.clone(),
                filters: filters.clone(),
                join_filters: join_filters.clone(),
                share,
                backwards,
            }
            .into()
        });
        let key = key.iter().filter(|_| key_slots.is_some()).map(|&position| source.columns[position].0.clone());
        Ok((scans.collect(), key.collect(), vec![format!("partitions: {kept} of {}", manifest.partitions.len())]))
    }

    /// Ranges first, one for each column, then other cheap conditions, each by how much it drops.
    /// Those that may fail come last and stay in order, since an earlier one may guard a later.
    fn scan_filters(
        &self,
        conditions: &[Expr],
        source: &Source,
        slot_of: &mut impl FnMut(&str) -> Option<usize>,
    ) -> Result<Vec<ScanFilter>> {
        let mut merged: Vec<(Expr, Option<Ranges>, f64)> = Vec::new();
        for condition in conditions {
            let (range, selectivity) = (integer_ranges(condition), self.estimator.selectivity(condition));
            let same_column = merged
                .iter_mut()
                .find(|(other, known, _)| known.is_some() && columns_in([other]) == columns_in([condition]));
            match (same_column, range) {
                (Some((other, Some(known), share)), Some(range)) if range.len() == 1 => {
                    *known = intersect(known, &range);
                    (*other, *share) = (other.clone().and(condition.clone()), *share + selectivity - 1.0);
                }
                (_, range) => merged.push((condition.clone(), range, selectivity)),
            }
        }
        let rank = |(condition, range, selectivity): &(Expr, Option<_>, f64)| match may_fail(condition) {
            true => 9.0,
            false => selectivity + f64::from(u8::from(range.is_none()) + u8::from(!is_simple(condition))) * 2.0,
        };
        merged.sort_by(|left, right| rank(left).total_cmp(&rank(right)));
        let lower = |(condition, ranges, _): (Expr, _, f64)| {
            let used: Vec<&(String, SqlType)> = columns_in([&condition])
                .iter()
                .filter_map(|name| Some(&source.columns[source.position(name)?]))
                .collect();
            let columns = used.iter().filter_map(|(name, _)| slot_of(name)).collect();
            Ok(ScanFilter {
                columns,
                ranges,
                is_simple: is_simple(&condition),
                condition: expression(condition, &schema_of(used))?,
            })
        };
        merged.into_iter().map(lower).collect()
    }
}

/// Such rows are few, and one thread keeps them in order.
fn is_in_memory(manifest: &Manifest) -> bool {
    const MAX_ROWS: u64 = 1 << 20;
    let is_inline = manifest.partitions.iter().all(|partition| partition.file.inline.is_some());
    is_inline && !manifest.partitions.is_empty() && manifest.rows() <= MAX_ROWS
}
