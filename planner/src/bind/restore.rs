//! `UNDROP`, `RESTORE`, `SWAP` and `OPTIMIZE`: statements that change which files or names a table has.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, ColumnId, Counter, Definition, Dropped, Error, Filling, Kind, ManifestRef, Object, ObjectId, Result, Rule,
    Sequence, Table, bail,
};
use staddle_storage::compaction;
use staddle_storage::compaction::{Effort, Job};
use staddle_storage::manifest::Manifest;

use super::design::{Design, next_value_text};
use super::policy::carried_whole;
use super::write::{bind_repacking, table_of};
use super::{Binder, Environment, refuse};
use crate::parse::{Moment, SequenceOptions, name_parts};
use crate::{Lock, Step, Write};

/// The write that does a job, with the files' rows as `manifest` has them.
pub fn bind_compaction(
    object: &Arc<Object>,
    manifest: &Manifest,
    job: Job,
    environment: &Environment<'_>,
) -> Result<Write> {
    let files = Arc::new(Manifest { partitions: job.files.clone(), ..manifest.retaining(|_| false) });
    Ok(Write { compaction: Some(Arc::new(job)), must_store: true, ..bind_repacking(object, files, environment)? })
}

/// With the columns, rules and rows of the `past`, and the settings of `now`.
pub fn as_it_was(now: &Table, past: Table) -> Table {
    let keeps_key = past.positions(&now.cluster_by).len() == now.cluster_by.len();
    let cluster_by = if keeps_key { now.cluster_by.clone() } else { past.cluster_by };
    let Table { columns, constraints, distribution, partition_by, protections, data, .. } = past;
    Table { columns, constraints, distribution, partition_by, protections, cluster_by, data, ..now.clone() }
}

impl Binder<'_> {
    pub(super) fn optimize(&mut self, name: &ObjectName) -> Result<()> {
        self.set_tag("OPTIMIZE", "");
        let object = self.find(Kind::Table, &name_parts(name))?;
        self.require_ownership(object)?;
        self.lock(object, Lock::Edit);
        let manifest = self.manifest(object);
        for job in compaction::jobs(&manifest, &table_of(object)?.stored().cluster_by, Effort::Thorough) {
            self.steps.push(Step::Write(Box::new(bind_compaction(object, &manifest, job, self.environment)?)));
        }
        Ok(())
    }

    pub(super) fn undrop(&mut self, kind: Kind, name: &ObjectName) -> Result<()> {
        self.set_tag("UNDROP", kind);
        refuse([(!matches!(kind, Kind::Table | Kind::Schema | Kind::Database), &format!("UNDROP of a {kind}"))])?;
        let (catalog, mut qualifier) = (self.environment.catalog, name_parts(name));
        let name = qualifier.pop().unwrap_or_default();
        let latest = |parent: ObjectId| {
            let is_it = |it: &&Dropped| {
                (it.root, it.object.parent, it.object.kind(), &it.object.name) == (it.object.id, parent, kind, &name)
            };
            let kept = catalog.dropped().filter(is_it).filter(|it| it.is_kept_at(self.environment.statement_micros));
            kept.max_by_key(|it| it.micros)
        };
        let Some(Dropped { object, .. }) = self.parents(kind, &qualifier)?.into_iter().find_map(latest) else {
            return Err(Error::new(kind.missing(&name).state, format!("no dropped {kind} \"{name}\" is kept")));
        };
        if catalog.find(object.parent, kind, &name).is_some() {
            return Err(kind.duplicate(&name).hint("Rename that one first."));
        }
        self.define([Change::Undrop(object.id)]);
        Ok(())
    }

    pub(super) fn swap(&mut self, table: &Arc<Object>, other: &ObjectName) -> Result<()> {
        let other = self.find_exactly(Kind::Table, other)?;
        if table.id == other.id {
            bail!(InvalidParameterValue, "a table cannot be swapped with itself");
        }
        refuse([(
            self.is_temporary(table) != self.is_temporary(other),
            "swapping a temporary table with a lasting one",
        )])?;
        for (own, other) in [(table, other), (other, table)] {
            self.lock(own, Lock::Exclusive);
            for sequence in self.own_sequences(own).filter(|_| own.parent != other.parent) {
                self.replace(Object { parent: other.parent, ..Object::clone(sequence) });
            }
        }
        self.define([Change::Swap([table.id, other.id])]);
        Ok(())
    }

    pub(super) fn restore(&mut self, name: &ObjectName, moment: &Moment) -> Result<()> {
        self.set_tag("RESTORE", "table");
        let object = self.find_exactly(Kind::Table, name)?;
        self.require_ownership(object)?;
        self.lock(object, Lock::Exclusive);
        let (now, past) = (table_of(object)?, self.table_at(object, moment)?);
        for lost in now.columns.iter().filter(|column| past.positions(&[column.id]).is_empty()) {
            if let Some(view) = self.views_of(object.id, lost.id).first() {
                bail!(
                    DependentObjectsStillExist,
                    "{} {} uses column \"{}\", which that version lacks",
                    view.kind(),
                    view.name,
                    lost.name
                );
            }
        }
        carried_whole(object, now, &past)?;
        let manifests = past.data.manifests.clone();
        let table = Table { data: now.data.clone(), ..as_it_was(now, past) };
        let mut design = Design { object: Object::clone(object), table, sequences: Vec::new() };
        self.mend_references(&mut design, &manifests)?;
        for (object, sequence) in self.own_sequences(object).filter_map(|it| Some((it, it.as_sequence()?))) {
            if let Some(first) =
                self.start_past_values(sequence, self.upcoming_value(sequence), &design.table, &manifests)
            {
                let counter = self.new_id();
                self.replace(object.with(Definition::Sequence(Sequence { first, counter, ..sequence.clone() })));
            }
        }
        let is_used =
            |sequence: &Arc<Object>| design.table.columns.iter().any(|column| column.sequence == Some(sequence.id));
        let unused =
            self.own_sequences(object).filter(|sequence| !is_used(sequence)).map(|sequence| sequence.id).collect();
        self.define([Change::Drop { ids: unused, cascade: false }, Change::SetRows { table: object.id, manifests }]);
        self.build(design, Change::Replace);
        Ok(())
    }

    /// `None` also if it would tell of values that policies hide.
    fn value_past(&mut self, table: &Table, manifests: &[ManifestRef], column: ColumnId) -> Option<i64> {
        self.require_to_apply(table.protections.iter().filter(|it| !it.is_mask || it.columns[0] == column)).ok()?;
        i64::try_from(self.files(manifests).columns.get(&column)?.stats.integer_bounds()?.1 + 1).ok()
    }

    /// One that has run out stays at its last value.
    pub(super) fn upcoming_value(&self, sequence: &Sequence) -> i64 {
        let Some(Counter { value, is_used }) = self.environment.host.counter(sequence) else { return sequence.first };
        let next = i128::from(value) + i128::from(is_used) * i128::from(sequence.increment);
        sequence.progression().value("", next, 0).unwrap_or(value)
    }

    /// Where a column's sequence must start, if it has been restarted since these rows got their values.
    pub(super) fn start_past_values(
        &mut self,
        sequence: &Sequence,
        next: i64,
        table: &Table,
        manifests: &[ManifestRef],
    ) -> Option<i64> {
        let start = self.value_past(table, manifests, sequence.owner?.1)?;
        (sequence.increment > 0 && !sequence.cycles && next < start && start <= sequence.max).then_some(start)
    }

    /// An old definition may name tables and sequences that have gone. A column gets a new sequence, which starts past
    /// its values.
    pub(super) fn mend_references(&mut self, design: &mut Design, manifests: &[ManifestRef]) -> Result<()> {
        let catalog = self.environment.catalog;
        design
            .table
            .constraints
            .retain(|it| !matches!(it.rule, Rule::Foreign { table, .. } if self.object(table).is_none()));
        for position in 0..design.table.columns.len() {
            let mut column = design.table.columns[position].clone();
            if column.sequence.is_none_or(|id| catalog.get(id).is_some()) {
                continue;
            }
            let start = self.value_past(&design.table, manifests, column.id).filter(|start| *start > 0);
            if column.sql_type.is_integer() {
                let name = self.own_sequence(design, &mut column, &SequenceOptions { start, ..Default::default() })?;
                if let Filling::Default(text) = &mut column.filling {
                    *text = next_value_text(None, &name);
                }
            } else {
                (column.filling, column.sequence) = (Filling::Null, None);
            }
            design.table.columns[position] = column;
        }
        Ok(())
    }
}
