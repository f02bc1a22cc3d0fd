//! Answering a query from a materialized view that it never names.
//!
//!   before                                      after, given a view of sum(amount) by shop and day
//!   Aggregate by month(day): sum(amount)        Aggregate by month(day): sum(total)
//!     Filter shop = 7                             Filter shop = 7
//!       Join sales, shops                           Scan the view, with what has changed since
//!
//! Declines other tables than the view's, a filter or a key that the view's columns cannot express, a table that is
//! read as it was or through a policy, and a view that is more to read than the tables are after pruning.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use staddle_catalog::{Contents, Error, Form, Object, ObjectId, Result};
use staddle_engine::error::{ForClient, ForDataFusion};
use staddle_storage::prune::Condition;

use super::Binder;
use super::aggregate::AggregateCall;
use super::parts::Parts;
use super::scope::Relation;
use crate::physical::predicate::pruning_condition;
use crate::plans;
use crate::plans::{Names, column};
use crate::regroup::combiner;
use crate::shape::{Derived, DerivedCall, Renaming, Shape, needed_below, table_scanned};
use crate::source::Source;

/// So few that the tables could hardly be quicker to read.
const FEW_ROWS: u64 = 10_000;

/// Of the rows that the scans would read.
fn rows_after_pruning(shape: &Shape) -> u64 {
    let rows = |scan: &TableScan| {
        let (source, (_, manifest)) = Source::of(scan).ok().zip(table_scanned(scan))?;
        let id_of = |name: &str| source.id_of(name);
        let prune = Condition::All(shape.conditions.iter().map(|each| pruning_condition(each, &id_of)).collect());
        let kept = manifest.partitions.iter().filter(|it| prune.may_hold(&|column| it.columns.get(&column).cloned()));
        Some(kept.map(|it| it.file.rows).sum::<u64>())
    };
    shape.scans.iter().filter_map(rows).sum()
}

/// Whether catching up with the tables would compute something that can fail, and that the query does not compute.
fn may_fail_needlessly(view: &Parts, derived: &Derived) -> bool {
    let is_risky = |expr: &Expr| !plans::is_harmless(expr);
    let used = plans::columns_in(&derived.keys);
    !view.terms.is_empty()
        && (!derived.conditions.is_empty() && view.shape.exprs().any(is_risky)
            || view.shape.keys.iter().any(|(name, value)| is_risky(value) && !used.contains(name)))
}

impl Binder<'_> {
    pub(super) fn with_views_substituted(&mut self, rows: Relation) -> Result<Relation> {
        let (catalog, mut views) = (self.environment.catalog, Vec::new());
        let read: BTreeSet<ObjectId> = self.reading.basis.iter().map(|basis| basis.table).collect();
        let (mut unvisited, mut seen) = (Vec::from_iter(read.clone()), BTreeSet::new());
        let locks_rows = self.locks.iter().any(|(table, _)| read.contains(table));
        while let Some(id) = unvisited.pop().filter(|_| !locks_rows) {
            for reader in catalog.dependents(id).filter(|it| it.as_view().is_some() && seen.insert(it.id)) {
                unvisited.push(reader.id);
                let contents = reader.as_table().and_then(|table| table.data.contents.as_deref());
                let fits = |it: &Contents| {
                    matches!(it.form, Form::Parts { .. }) && it.basis.iter().all(|basis| read.contains(&basis.table))
                };
                views.extend(contents.is_some_and(fits).then_some(reader));
            }
        }
        if views.is_empty() || self.environment.host.setting("use_materialized_views")? == "off" {
            return Ok(rows);
        }
        // One that cannot be read is no reason for the query to fail.
        let mut candidates: Vec<Parts> =
            views.into_iter().filter_map(|view| self.aside(|binder| binder.parts_of(view)).ok()?).collect();
        candidates.sort_by_key(Parts::cost);
        self.substituted(rows, &candidates, false)
    }

    fn parts_of(&mut self, view: &Arc<Object>) -> Result<Option<Parts>> {
        let imprint = self.imprinted(view)?.1;
        self.parts(view, &imprint)
    }

    /// Binds something that is not part of the statement, but whose plans may become so.
    fn aside<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut other = Self { names_made: self.names_made, ..Self::new(self.environment, self.resources) };
        let bound = bind(&mut other);
        self.names_made = other.names_made;
        self.needs.append(&mut other.needs);
        bound
    }

    /// Uses the first of the views that fits, wherever one does. If `is_forced`, whatever it costs.
    pub(super) fn substituted(&mut self, rows: Relation, views: &[Parts], is_forced: bool) -> Result<Relation> {
        let needed = plans::columns_in(rows.scope.0.iter().map(|named| &named.value.expr));
        Ok(Relation { plan: self.substitute(rows.plan, &needed, views, is_forced)?, scope: rows.scope })
    }

    fn substitute(
        &mut self,
        plan: LogicalPlan,
        needed: &Names,
        views: &[Parts],
        is_forced: bool,
    ) -> Result<LogicalPlan> {
        let is_current = |scan: &TableScan| {
            table_scanned(scan).is_some_and(|(object, _)| {
                self.environment.catalog.get(object.id).is_some_and(|now| Arc::ptr_eq(now, object))
            })
        };
        if let Some(shape) = Shape::of(&plan, needed).filter(|shape| shape.scans.iter().all(is_current)) {
            let scanned_rows = LazyCell::new(|| rows_after_pruning(&shape));
            let is_cheaper = |view: &Parts| view.cost() <= FEW_ROWS || view.cost() <= *scanned_rows;
            let mut fitting = views.iter().filter_map(|view| Some((view, shape.derive_from(&view.shape)?)));
            let found =
                fitting.find(|(view, derived)| is_forced || is_cheaper(view) && !may_fail_needlessly(view, derived));
            if let Some((view, derived)) = found {
                return self.derived_rows(&plan, &shape, view, derived);
            }
        }
        let below = needed_below(&plan, needed);
        let step = |input| self.substitute(input, &below, views, is_forced).map(Transformed::yes).for_datafusion();
        plan.map_children(step).map(|done| done.data).for_client()
    }

    /// With the columns of `plan`, which are NULL unless they are part of its shape.
    fn derived_rows(
        &mut self,
        plan: &LogicalPlan,
        shape: &Shape,
        view: &Parts,
        derived: Derived,
    ) -> Result<LogicalPlan> {
        let Relation { plan: parts, scope } = self.current_parts(view)?;
        let held: Vec<String> = scope.0.iter().map(|named| named.value.column_name().to_owned()).collect();
        let (stored_keys, stored_calls) = held.split_at(view.shape.keys.len());
        let renamed =
            Renaming(view.shape.keys.iter().map(|(name, _)| name.clone()).zip(stored_keys.to_vec()).collect());
        let mut rows = plans::filter(parts, derived.conditions.iter().map(|each| renamed.apply(each)).collect())?;
        let mut keys: Vec<Expr> = derived.keys.iter().map(|key| renamed.apply(key)).collect();
        let is_grouped_already = !stored_keys.is_empty()
            && stored_keys.iter().all(|name| keys.contains(&column(name)))
            && derived.calls.iter().all(|call| matches!(call, DerivedCall::Combined(_)));
        let (mut results, mut calls) = (Vec::new(), Vec::new());
        for (call, derived) in shape.calls().iter().zip(derived.calls) {
            let name = self.fresh_name(&call.name);
            let (function, arguments) = match derived {
                DerivedCall::Combined(position) if is_grouped_already => {
                    results.push(column(&stored_calls[position]));
                    continue;
                }
                DerivedCall::Combined(position) => (combiner(&call.function), vec![column(&stored_calls[position])]),
                DerivedCall::OfKeys(values) => {
                    (Some(Arc::clone(&call.function)), values.iter().map(|it| renamed.apply(it)).collect())
                }
            };
            let function = function.ok_or_else(|| Error::internal("a stored call has no combiner"))?;
            results.push(if call.is_count() { plans::or_zero(column(&name)) } else { column(&name) });
            calls.push(AggregateCall { distinct: call.distinct, ..AggregateCall::new(name, function, arguments) });
        }
        if shape.calls.is_some() && !is_grouped_already {
            rows = self.materialize(rows, keys.iter_mut().chain(calls.iter_mut().flat_map(AggregateCall::inputs)))?;
            let distinct_keys = plans::columns_in(&keys).into_iter().map(column).collect();
            rows = plans::aggregate(rows, distinct_keys, calls.into_iter().map(AggregateCall::into_expr).collect())?;
        }
        let names = shape.keys.iter().map(|(name, _)| name).chain(shape.calls().iter().map(|call| &call.name));
        let values: HashMap<&String, Expr> = names.zip(keys.into_iter().chain(results)).collect();
        let output = |field: &FieldRef| {
            let value = values.get(field.name()).cloned().map_or_else(|| plans::null_of(field.data_type()), Ok)?;
            Ok(value.alias(field.name()))
        };
        plans::project(rows, plan.schema().fields().iter().map(output).collect::<Result<_>>()?)
    }
}
