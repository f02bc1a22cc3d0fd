//! Which columns a statement's writes and views are made from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use staddle_catalog::{Change, ColumnId, Definition, Derivation, Lineage, Object, ObjectId, ROOT, SourceName};

use super::Binder;
use crate::expansion::Expansion;
use crate::plans::{Names, columns_in, display_name};
use crate::source::{Origin, Source};
use crate::{Spool, Step, Write};

/// By the name of a plan's column, those that it is computed from.
#[derive(Default)]
struct Inputs {
    of: HashMap<String, Names>,
    /// The columns that are read from a stage.
    staged: HashMap<String, SourceName>,
    /// The columns that decide which rows there are.
    deciding: Names,
}

fn spool_column(spool: &Arc<Spool>, position: usize) -> String {
    format!("{:p} {position}", Arc::as_ptr(spool))
}

impl Inputs {
    fn add(&mut self, name: String, inputs: Names) {
        self.of.entry(name).or_default().extend(inputs);
    }

    fn read_plan(&mut self, plan: &LogicalPlan) {
        for expr in plan.expressions() {
            if let Expr::Alias(alias) = &expr {
                self.add(alias.name.clone(), columns_in([&expr]));
            }
        }
        if matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
            self.deciding.extend(columns_in(&plan.expressions()));
        }
        if let Some(expansion) = Expansion::of(plan) {
            expansion.outputs.iter().for_each(|(name, _)| self.add(name.clone(), columns_in(&expansion.arguments)));
        }
        let source = if let LogicalPlan::TableScan(scan) = plan { Source::of(scan).ok() } else { None };
        for (source, (position, (name, _))) in
            source.into_iter().flat_map(|it| it.columns.iter().enumerate().map(move |each| (it, each)))
        {
            match &source.origin {
                Origin::Spool(spool) => self.add(name.clone(), [spool_column(spool, position)].into()),
                Origin::Stage(staged) => {
                    let path =
                        vec![String::new(), String::new(), staged.label.split('/').next().unwrap_or_default().into()];
                    self.staged.insert(
                        name.clone(),
                        SourceName { object: ROOT, column_id: 0, path, column: display_name(name).into() },
                    );
                }
                _ => {}
            }
        }
        plan.inputs().into_iter().for_each(|input| self.read_plan(input));
    }

    fn read_spooling(&mut self, write: &Write, spool: &Arc<Spool>) {
        self.read_plan(&write.plan);
        write
            .values
            .iter()
            .enumerate()
            .for_each(|(position, value)| self.add(spool_column(spool, position), columns_in([value])));
    }
}

impl Binder<'_> {
    pub(super) fn source_name(&self, object: &Object, column_id: ColumnId, column: &str) -> SourceName {
        SourceName { object: object.id, column_id, path: self.full_name(object), column: column.into() }
    }

    /// A temporary table, which dbt puts between its models, stands for what it was made from.
    fn sources_of(&self, (object, column): (ObjectId, ColumnId), is_filter: bool) -> Vec<SourceName> {
        let Some(object) = self.environment.catalog.get(object) else { return Vec::new() };
        if self.is_temporary(object) {
            let lineage =
                object.as_view().map(|view| &view.lineage).or(object.as_table().map(|table| &*table.data.lineage));
            let is_it = |each: &&Derivation| each.column == Some(column) || is_filter && each.column.is_none();
            return lineage.into_iter().flatten().filter(is_it).map(|each| each.source.clone()).collect();
        }
        let names = object.column_names();
        names.iter().filter(|(id, _)| *id == column).map(|(_, name)| self.source_name(object, column, name)).collect()
    }

    /// Of columns of `plan` that go into `target`, each with its id there.
    pub(super) fn lineage(
        &self,
        target: ObjectId,
        plan: &LogicalPlan,
        outputs: &[(ColumnId, Expr)],
        operation: &str,
    ) -> Lineage {
        let (mut inputs, mut lineage) = (Inputs::default(), Lineage::new());
        inputs.read_plan(plan);
        for step in &self.steps {
            match step {
                Step::Spool(write, spool) => inputs.read_spooling(write, spool),
                Step::Recurse(it) => [&it.first, &it.next].into_iter().for_each(|write| {
                    [&it.latest, &it.all].into_iter().for_each(|spool| inputs.read_spooling(write, spool))
                }),
                _ => {}
            }
        }
        let derivation = |column, source| Derivation { column, source, operation: operation.into() };
        let outputs = outputs.iter().map(|(column, value)| (Some(*column), columns_in([value])));
        for (column, names) in outputs.chain([(None, inputs.deciding.clone())]) {
            let (mut unvisited, mut seen) = (Vec::from_iter(names), HashSet::new());
            while let Some(name) = unvisited.pop() {
                match self.reading.origins.get(&name) {
                    Some(origin) if origin.0 == target => {}
                    Some(origin) => {
                        lineage.extend(self.sources_of(*origin, false).into_iter().map(|it| derivation(column, it)))
                    }
                    None => {
                        lineage.extend(inputs.staged.get(&name).map(|it| derivation(column, it.clone())));
                        unvisited
                            .extend(inputs.of.get(&name).into_iter().flatten().filter(|it| seen.insert(*it)).cloned());
                    }
                }
            }
        }
        let direct: BTreeSet<SourceName> = lineage.iter().map(|each| each.source.clone()).collect();
        let used = self.reading.used_columns.iter().filter(|(object, _)| *object != target);
        let others = used.flat_map(|(object, column)| self.sources_of((*object, *column as ColumnId), true));
        lineage.extend(others.filter(|source| !direct.contains(source)).map(|source| derivation(None, source)));
        lineage
    }

    /// Adds a step that notes what is new in the lineage of the tables that the statement writes.
    pub(super) fn trace_writes(&mut self, operation: &str, replaces: bool) {
        let mut changes = Vec::new();
        for step in &self.steps {
            let Step::Write(write) = step else { continue };
            let Definition::Table(table) = &write.table.definition else { continue };
            let has_sources = !self.reading.origins.is_empty() || !self.resources.listings.is_empty();
            let outputs: Vec<_> = table.columns.iter().map(|column| column.id).zip(write.values.clone()).collect();
            let operation = write.verb.split(' ').next().filter(|verb| !verb.is_empty()).unwrap_or(operation);
            let lineage = if has_sources && !outputs.is_empty() {
                self.lineage(write.table.id, &write.plan, &outputs, operation)
            } else {
                Lineage::new()
            };
            if replaces || !lineage.is_subset(&table.data.lineage) {
                changes.push(Change::Derive { table: write.table.id, lineage, replaces });
            }
        }
        self.define(changes);
    }
}
