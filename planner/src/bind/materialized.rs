//! Making, refreshing and reading materialized views. A read is never stale: it uses the files as far as they
//! still hold, and the view's tables for the rest.

use std::mem::{replace, take};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use sqlparser::ast::{ObjectName, Query};
use staddle_catalog::{
    Basis, Change, Column, ColumnId, Contents, Definition, Distribution, Error, Form, Kind, Object, Result, Table,
    error,
};
use staddle_engine::functions::cast::Context;

use super::decorrelate::is_volatile;
use super::parts::stored_columns;
use super::scope::{Named, Relation};
use super::write::table_of;
use super::{Binder, Environment, refuse};
use crate::parse::{CreateTable, Written};
use crate::shape::Shape;
use crate::{Lock, Program, Step, Tag, Write, plans};

/// A view of so few rows is written anew at each refresh, so that a read need not put its groups together.
const FEW_ROWS: u64 = 100_000;

/// What a view's rows now depend on.
pub struct Imprint {
    pub fingerprint: u64,
    basis: Vec<Basis>,
    /// Set if it can be stored as parts.
    pub shape: Option<Shape>,
    varies: bool,
    is_protected: bool,
}

impl Imprint {
    fn is_that_of(&self, contents: &Contents) -> bool {
        let rows = |basis: &Basis| (basis.table, basis.stamp);
        self.fingerprint == contents.fingerprint && self.basis.iter().map(rows).eq(contents.basis.iter().map(rows))
    }
}

/// What brings a view's files up to date, if it has any that can be.
pub async fn bind_upkeep(view: &Arc<Object>, environment: &Environment<'_>) -> Result<Program> {
    super::bind_with(environment, |binder| binder.refresh_contents(view, false).map(|()| None)).await
}

/// The files' layout follows the view's, where its columns are stored as they are shown.
fn stored_table(view: &Table, rows: &Relation, shape: &Shape, columns: Vec<Column>) -> Table {
    let stored_id = |id: &ColumnId| {
        let (mut plan, mut name) =
            (&rows.plan, rows.scope.0.get(*view.positions(&[*id]).first()?)?.value.column_name());
        loop {
            if let Some(position) = shape.keys.iter().position(|(key, _)| key == name) {
                return Some(columns[position].id);
            }
            if let LogicalPlan::Projection(projection) = plan
                && let Some(Expr::Alias(alias)) = projection.expr.iter().find(|it| it.qualified_name().1 == name)
            {
                name = plans::column_name(&alias.expr)?;
            }
            plan = plan.inputs().first()?;
        }
    };
    let distribution = match &view.distribution {
        Distribution::Key(key) => {
            key.iter().map(stored_id).collect::<Option<_>>().map_or(Distribution::Any, Distribution::Key)
        }
        other => other.clone(),
    };
    let cluster_by = view.cluster_by.iter().map_while(stored_id).collect();
    Table { distribution, cluster_by, last_column: columns.len() as ColumnId, columns, ..Table::default() }
}

impl Binder<'_> {
    /// The view's rows as its tables give them.
    pub(super) fn imprinted(&mut self, object: &Object) -> Result<(Relation, Imprint)> {
        let view = object.as_view().ok_or_else(|| Error::internal("not a view"))?;
        let reading = &mut self.reading;
        let before = (take(&mut reading.fingerprint), take(&mut reading.varies), reading.uses_zone.take());
        let (scans, policies, was_nested) =
            (reading.basis.len(), reading.policies_applied, replace(&mut reading.is_materializing, true));
        let rows = self.view(view, object.owner)?;
        let varies = self.reading.varies || is_volatile(&rows.plan);
        if self.reading.uses_zone.get() {
            self.reading.note_text(&String::from(self.environment.zone));
        }
        let needed = plans::columns_in(rows.scope.0.iter().map(|named| &named.value.expr));
        let is_protected = self.reading.policies_applied > policies;
        let shape = Shape::stored_by_view(&rows.plan, &needed)
            .filter(|it| !varies && !is_protected && stored_columns(it).is_some());
        shape.iter().for_each(|shape| self.reading.note_text(&shape.description()));

        let reading = &mut self.reading;
        let fingerprint = replace(&mut reading.fingerprint, before.0);
        (reading.varies, reading.is_materializing) = (before.1 || is_protected, was_nested);
        reading.uses_zone.set(before.2 || reading.uses_zone.get());
        reading.note(fingerprint);
        let mut basis = reading.basis[scans..].to_vec();
        if let Some(shape) = &shape {
            basis =
                shape.tables().iter().filter_map(|table| basis.iter().find(|it| it.table == *table).copied()).collect();
        }
        Ok((rows, Imprint { fingerprint, basis, shape, varies, is_protected }))
    }

    pub(super) fn materialized(&mut self, object: &Arc<Object>, label: &str) -> Result<Relation> {
        let table = table_of(object)?;
        let Some(contents) = &table.data.contents else {
            return Err(error!(
                ObjectNotInPrerequisiteState,
                "materialized view \"{}\" has not been populated", object.name
            )
            .hint("Use the REFRESH MATERIALIZED VIEW command."));
        };
        let (steps, scans) = (self.steps.len(), self.reading.basis.len());
        let (mut rows, imprint) = self.imprinted(object)?;
        match contents.form {
            Form::Snapshot if !imprint.is_protected => {
                self.steps.truncate(steps);
                self.reading.basis.truncate(scans);
                return self.table(object, label);
            }
            Form::Rows if imprint.is_that_of(contents) && !imprint.is_protected => {
                self.steps.truncate(steps);
                let manifest = self.manifest(object);
                return self.table_files(object, manifest, label);
            }
            // Within another materialized view it stays a query, which that one can then follow.
            _ if !self.reading.is_materializing
                && let Some(parts) = self.parts(object, &imprint)? =>
            {
                rows = self.substituted(rows, &[parts], true)?;
            }
            _ => self.reading.varies |= imprint.varies,
        }
        for (column, stored) in rows.scope.0.iter_mut().zip(&table.columns) {
            *column = Named::new(&stored.name, self.coerce(column.value.clone(), stored.sql_type, Context::Implicit)?);
        }
        Ok(Relation { plan: self.own_columns(rows.plan, &mut rows.scope.0)?, scope: rows.scope })
    }

    pub(super) fn create_materialized_view(&mut self, create: &CreateTable, query: &Written<Box<Query>>) -> Result<()> {
        let (view, outputs) = self.new_view(&[], query)?;
        refuse([(self.reads_temporary(&view), "a materialized view of a temporary table")])?;
        let Some((object, _)) = self.claim(Kind::MaterializedView, &create.name, create.if_exists, false)? else {
            return Ok(());
        };
        let mut design = self.design(object, None, create, Some(&outputs))?;
        design.table.materializes = Some(view);
        let object = self.build(design, Change::Create);
        if create.with_data {
            self.tag = Some(Tag::Counted("SELECT"));
            self.refresh_contents(&object, true)?;
        }
        Ok(())
    }

    pub(super) fn refresh(&mut self, name: &ObjectName, with_data: bool) -> Result<()> {
        self.set_tag("REFRESH", Kind::MaterializedView);
        let object = self.find_exactly(Kind::MaterializedView, name)?;
        self.require_ownership(object)?;
        self.lock(object, Lock::Exclusive);
        if with_data {
            return self.refresh_contents(object, true);
        }
        self.define([Change::Truncate(object.id), Change::Refresh { view: object.id, contents: None }]);
        Ok(())
    }

    /// Adds no step if the files are up to date. Only if it `is_asked` for does a snapshot move on.
    fn refresh_contents(&mut self, object: &Arc<Object>, is_asked: bool) -> Result<()> {
        let (table, steps) = (table_of(object)?, self.steps.len());
        let (rows, imprint) = self.imprinted(object)?;
        let old = table.data.contents.as_deref();
        let is_up_to_date = match old.map(|old| (&old.form, old)) {
            Some((Form::Unstored, _)) => imprint.is_protected,
            _ if imprint.is_protected => false,
            None | Some((Form::Snapshot, _)) => !is_asked,
            Some((_, old)) => imprint.is_that_of(old),
        };
        if is_up_to_date || imprint.is_protected {
            self.steps.truncate(steps);
        }
        if is_up_to_date {
            return Ok(());
        }
        let (form, write, adds) = match imprint.shape.as_ref().and_then(|shape| Some((shape, stored_columns(shape)?))) {
            _ if imprint.is_protected => (Form::Unstored, None, false),
            Some((shape, columns)) => {
                let stored = Arc::new(stored_table(table, &rows, shape, columns));
                self.refreshed_parts(object, &imprint, shape, stored)?
            }
            None => {
                let targets = table.columns[..rows.scope.0.len()].to_vec();
                (
                    if imprint.varies { Form::Snapshot } else { Form::Rows },
                    Some(self.load(object, rows, targets)?),
                    false,
                )
            }
        };
        let contents = Contents {
            form,
            fingerprint: imprint.fingerprint,
            basis: imprint.basis,
            zone: self.environment.zone.into(),
        };
        let emptied = (!adds).then_some(Change::Truncate(object.id));
        self.define(emptied.into_iter().chain([Change::Refresh { view: object.id, contents: Some(contents) }]));
        self.steps.extend(write.map(Box::new).map(Step::Write));
        Ok(())
    }

    /// Also says whether the write only adds to the files.
    fn refreshed_parts(
        &mut self,
        view: &Arc<Object>,
        imprint: &Imprint,
        shape: &Shape,
        stored: Arc<Table>,
    ) -> Result<(Form, Option<Write>, bool)> {
        let old = table_of(view)?.data.contents.as_ref().map(|contents| &contents.form);
        let tidy_rows = if let Some(Form::Parts { tidy_rows, .. }) = old { *tidy_rows } else { None };
        let (rows, tidy_rows, adds) = match self.parts(view, imprint)? {
            None => (self.all_parts(shape, &stored.columns)?, None, false),
            Some(parts) if parts.terms.is_empty() => return Ok((Form::Parts { stored, tidy_rows }, None, true)),
            Some(parts) if shape.calls.is_none() => (self.loose_parts(&parts, false)?, None, true),
            Some(parts) => match tidy_rows.unwrap_or(parts.stored_rows) {
                rows if rows > FEW_ROWS && parts.cost() < rows + rows / 4 => {
                    (self.loose_parts(&parts, false)?, Some(rows), true)
                }
                _ => (self.current_parts(&parts)?, None, false),
            },
        };
        let object = Arc::new(view.with(Definition::Table(Table::clone(&stored))));
        Ok((
            Form::Parts { stored, tidy_rows },
            Some(self.load(&object, rows, table_of(&object)?.columns.clone())?),
            adds,
        ))
    }
}
