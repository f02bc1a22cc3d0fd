//! Materialized views that are stored as parts: the rows, or groups, of their [`Shape`].
//!
//! What has changed since they were stored is the same query over the changed rows. For a join of `a` and `b` that is
//! `new a ⋈ changes to b` and `changes to a ⋈ old b`. A removed row counts as minus one, and so does not upset
//! sums and counts. With any other aggregate, or with none, only added rows can be followed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use staddle_catalog::{Column, ColumnId, Definition, Error, Form, Object, Result};
use staddle_engine::error::{ForClient, ForDataFusion};
use staddle_engine::functions::cast::Context;
use staddle_storage::manifest::Manifest;
use staddle_storage::types::{arrow_type, holding_type};

use super::Binder;
use super::aggregate::AggregateCall;
use super::materialized::Imprint;
use super::scope::{Named, Relation, Scope, Typed};
use super::write::table_of;
use crate::barrier::Barrier;
use crate::plans;
use crate::plans::{column, display_name};
use crate::regroup::combiner;
use crate::shape::{Call, Shape, table_scanned};
use crate::source::{Origin, Source};

/// Past these, computing the view afresh is quicker.
const MAX_TERMS: usize = 32;
const FEW_CHANGED_ROWS: u64 = 10_000;

/// A view's files, and what they lack.
pub struct Parts {
    pub view: Arc<Object>,
    pub shape: Shape,
    pub stored_rows: u64,
    /// Whether no group is in two of the stored rows.
    pub is_tidy: bool,
    pub terms: Vec<Term>,
    pub changed_rows: u64,
}

/// The shape's input over some of its tables' rows.
pub struct Term {
    input: LogicalPlan,
    is_removed: bool,
}

/// The columns of the files: keys, then calls. `None` if one has a type that files do not hold.
pub fn stored_columns(shape: &Shape) -> Option<Vec<Column>> {
    let rows = grouped(shape, shape.input.clone()).ok()?;
    let column = |(name, id): (String, ColumnId)| {
        let held = rows.schema().fields().find(&name)?.1.data_type();
        Some(Column::new(id, id.to_string(), holding_type(held).filter(|sql_type| arrow_type(*sql_type) == *held)?))
    };
    names(shape).zip(1..).map(column).collect()
}

fn names(shape: &Shape) -> impl Iterator<Item = String> {
    shape.keys.iter().map(|(name, _)| name).chain(shape.calls().iter().map(|call| &call.name)).cloned()
}

fn grouped(shape: &Shape, input: LogicalPlan) -> Result<LogicalPlan> {
    let Some(calls) = &shape.calls else { return Ok(input) };
    let call = |call: &Call| {
        AggregateCall::new(call.name.clone(), Arc::clone(&call.function), call.arguments.clone()).into_expr()
    };
    plans::aggregate(input, shape.keys.iter().map(|(name, _)| column(name)).collect(), calls.iter().map(call).collect())
}

/// The input, with each of its scans reading other files where `manifests` has some for it.
fn reading(shape: &Shape, manifests: &[Option<Arc<Manifest>>]) -> Result<LogicalPlan> {
    let substitute = |node: LogicalPlan| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let position = shape.scans.iter().position(|known| Arc::ptr_eq(&known.source, &scan.source));
        let (Some(Some(manifest)), Source { origin: Origin::Table { object, label, .. }, columns, movement }) =
            (position.map(|position| manifests[position].clone()), Source::of(scan).for_datafusion()?)
        else {
            return Ok(Transformed::no(node));
        };
        // A copy of the object, or the scan would pass for one of the whole table.
        let origin = Origin::Table {
            object: Arc::new(Object::clone(object)),
            manifest,
            label: label.clone(),
            paths: Vec::new(),
        };
        Source { origin, columns: columns.clone(), movement: *movement }
            .into_plan()
            .map(Transformed::yes)
            .for_datafusion()
    };
    shape.input.clone().transform_up(substitute).map(|done| done.data).for_client()
}

impl Parts {
    /// Of the work of reading it, in rows.
    pub fn cost(&self) -> u64 {
        self.stored_rows + self.changed_rows
    }
}

impl Binder<'_> {
    /// `None` unless the view's files are parts of this shape, and what has changed since can be followed.
    pub(super) fn parts(&mut self, view: &Arc<Object>, imprint: &Imprint) -> Result<Option<Parts>> {
        let table = table_of(view)?;
        let (Some(shape), Some(contents)) = (imprint.shape.clone(), &table.data.contents) else { return Ok(None) };
        let (Form::Parts { tidy_rows, .. }, true) = (&contents.form, contents.fingerprint == imprint.fingerprint)
        else {
            return Ok(None);
        };
        if !contents.basis.iter().map(|basis| basis.table).eq(shape.tables()) {
            return Ok(None);
        }
        let (mut terms, mut changed_rows, mut manifests) = (Vec::new(), 0, vec![None; shape.scans.len()]);
        for (position, (scan, basis)) in shape.scans.iter().zip(&contents.basis).enumerate() {
            let Some((object, current)) = table_scanned(scan) else { return Ok(None) };
            if table_of(object)?.stamp() == basis.stamp {
                continue;
            }
            let Some(spans) = self.spans_since(object, *basis)? else { return Ok(None) };
            let mut rows = 0;
            for span in &spans {
                for (manifest, is_removed) in self.difference(span).into_iter().zip([false, true]) {
                    rows += manifest.rows();
                    if manifest.rows() > 0 {
                        manifests[position] = Some(Arc::new(manifest));
                        terms.push(Term { input: reading(&shape, &manifests)?, is_removed });
                    }
                }
            }
            if rows > FEW_CHANGED_ROWS.max(current.rows() / 2) || terms.len() > MAX_TERMS {
                return Ok(None);
            }
            changed_rows += rows;
            manifests[position] = spans.first().map(|span| self.files(&span.from.data.manifests));
        }
        // A term can pair a removed row with an added one, on which the query has never had to succeed.
        let can_remove = shape.calls.as_ref().is_some_and(|calls| calls.iter().all(Call::is_reversible))
            && !shape.exprs().any(plans::may_fail);
        if !can_remove && terms.iter().any(|term| term.is_removed) {
            return Ok(None);
        }
        let (stored_rows, is_tidy) = (self.manifest(view).rows(), tidy_rows.is_none());
        Ok(Some(Parts { view: Arc::clone(view), shape, stored_rows, is_tidy, terms, changed_rows }))
    }

    /// In the files' columns.
    fn term_rows(&mut self, shape: &Shape, term: &Term, columns: &[Column]) -> Result<Relation> {
        let mut scope = Scope::default();
        for (position, (name, stored)) in names(shape).zip(columns).enumerate() {
            let mut value = Typed::new(column(&name), stored.sql_type);
            if term.is_removed && position >= shape.keys.len() {
                value = Typed::new(self.call("-", vec![value])?.expr, stored.sql_type);
            }
            scope.0.push(Named::new(display_name(&name), value));
        }
        Ok(Relation { plan: self.own_columns(grouped(shape, term.input.clone())?, &mut scope.0)?, scope })
    }

    /// What the files should hold, computed afresh.
    pub(super) fn all_parts(&mut self, shape: &Shape, columns: &[Column]) -> Result<Relation> {
        let rows = self.term_rows(shape, &Term { input: shape.input.clone(), is_removed: false }, columns)?;
        without_empty_groups(shape, rows)
    }

    /// The rows to add to the files, and if `with_stored` the files' own too. There must be some.
    pub(super) fn loose_parts(&mut self, parts: &Parts, with_stored: bool) -> Result<Relation> {
        let (stored, mut inputs) = (stored_object(&parts.view)?, Vec::new());
        let columns = &table_of(&stored)?.columns;
        if with_stored {
            let manifest = self.manifest(&parts.view);
            let mut labelled = table_of(&stored)?.clone();
            labelled
                .columns
                .iter_mut()
                .zip(names(&parts.shape))
                .for_each(|(it, name)| it.name = display_name(&name).into());
            let mut rows =
                self.table_files(&Arc::new(stored.with(Definition::Table(labelled))), manifest, &stored.name)?;
            for ((named, column), name) in rows.scope.0.iter_mut().zip(columns).zip(names(&parts.shape)) {
                *named = Named::new(
                    display_name(&name),
                    self.coerce(named.value.clone(), column.sql_type, Context::Implicit)?,
                );
            }
            inputs.push(rows);
        }
        for term in &parts.terms {
            inputs.push(self.term_rows(&parts.shape, term, columns)?);
        }
        self.union(inputs)
    }

    /// What the files would hold if they were computed afresh.
    pub(super) fn current_parts(&mut self, parts: &Parts) -> Result<Relation> {
        let (Relation { plan, scope }, shape) = (self.loose_parts(parts, true)?, &parts.shape);
        if shape.calls.is_none() || parts.is_tidy && parts.terms.is_empty() {
            return Ok(Relation { plan, scope });
        }
        let (mut combined, mut calls) = (scope.clone(), Vec::new());
        for (named, call) in combined.0[shape.keys.len()..].iter_mut().zip(shape.calls()) {
            let function = combiner(&call.function).ok_or_else(|| Error::internal("a stored call has no combiner"))?;
            let name = self.fresh_name(&named.name);
            calls.push(AggregateCall::new(name.clone(), function, vec![named.value.expr.clone()]).into_expr());
            named.value = Typed::new(column(name), named.value.sql_type);
        }
        let keys = scope.0[..shape.keys.len()].iter().map(|named| named.value.expr.clone()).collect();
        let mut rows =
            without_empty_groups(shape, Relation { plan: plans::aggregate(plan, keys, calls)?, scope: combined })?;
        for (position, call) in shape.calls().iter().enumerate().filter(|(_, call)| call.is_sum()) {
            let has_values = count_of(shape, &rows, &call.values)?.gt(lit(0i64));
            let total = &mut rows.scope.0[shape.keys.len() + position].value.expr;
            *total = plans::case(vec![(has_values, total.clone())], None);
        }
        // A reader's expression must not meet the key of a group that has gone.
        Ok(Relation { plan: self.own_columns(Barrier::over(rows.plan), &mut rows.scope.0)?, scope: rows.scope })
    }
}

fn count_of(shape: &Shape, rows: &Relation, values: &[Expr]) -> Result<Expr> {
    let position = shape.calls().iter().position(|call| call.counts(values));
    let position = position.ok_or_else(|| Error::internal("a view lacks a count"))?;
    Ok(rows.scope.0[shape.keys.len() + position].value.expr.clone())
}

fn without_empty_groups(shape: &Shape, rows: Relation) -> Result<Relation> {
    let has_rows = shape.calls.as_ref().map(|_| count_of(shape, &rows, &[lit(true)])).transpose()?;
    let conditions = has_rows.into_iter().map(|count| count.gt(lit(0i64))).collect();
    Ok(Relation { plan: plans::filter(rows.plan, conditions)?, scope: rows.scope })
}

/// The object, with the columns and layout that its files have.
pub fn stored_object(object: &Arc<Object>) -> Result<Arc<Object>> {
    let table = table_of(object)?;
    let is_own = std::ptr::eq(table, table.stored());
    Ok(if is_own { Arc::clone(object) } else { Arc::new(object.with(Definition::Table(table.stored().clone()))) })
}
