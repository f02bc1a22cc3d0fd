//! `INSERT` and `COPY FROM STDIN`.

use std::collections::HashSet;

use sqlparser::ast::{self, ObjectName, SetExpr};
use staddle_catalog::{Column, Filling, Object, Privilege, Result, bail};

use super::scope::{Named, Relation, Scope, Typed};
use super::write::{Changes, Target, find_column, generated_always, is_default, table_of};
use super::{Binder, at_ident};
use crate::Step;
use crate::parse::{InsertColumns, OnConflict, Overriding, normalize};
use crate::source::Origin;

/// The named columns, or all if none is named.
fn named_columns(object: &Object, names: &[ast::Ident]) -> Result<Vec<Column>> {
    let mut seen = HashSet::new();
    let mut find = |name: &str| match find_column(object, name)? {
        (position, _) if !seen.insert(position) => bail!(DuplicateColumn, "column \"{name}\" specified more than once"),
        (_, column) => Ok(column.clone()),
    };
    let placed = |name: &ast::Ident| find(&normalize(name)).map_err(|error| at_ident(error, name));
    if names.is_empty() { Ok(table_of(object)?.columns.clone()) } else { names.iter().map(placed).collect() }
}

/// Whether a value that is given for the column is the one to store.
fn takes_value(column: &Column, overriding: Option<Overriding>) -> Result<bool> {
    match (&column.filling, overriding) {
        (Filling::Identity { .. }, Some(overriding)) => Ok(overriding == Overriding::System),
        _ => generated_always(column, format!("cannot insert a non-DEFAULT value into column \"{}\"", column.name))
            .map(|()| true),
    }
}

impl Binder<'_> {
    /// The columns that `count` values go into.
    pub(super) fn insert_targets(
        &mut self,
        object: &Object,
        columns: &InsertColumns,
        count: usize,
    ) -> Result<Vec<Column>> {
        let mut targets = named_columns(object, &columns.names)?;
        if count > targets.len() {
            bail!(SyntaxError, "INSERT has more expressions than target columns");
        }
        if count < targets.len() && !columns.names.is_empty() {
            bail!(SyntaxError, "INSERT has more target columns than expressions");
        }
        targets.truncate(count);
        targets.iter().try_for_each(|column| self.require_to_assign(Privilege::Insert, object, column))?;
        Ok(targets)
    }

    pub(super) fn insert(
        &mut self,
        target: &Target,
        columns: &InsertColumns,
        source: Option<&ast::Query>,
        on_conflict: Option<&OnConflict>,
    ) -> Result<Changes> {
        let (source, targets) = match source {
            None => (Relation::unit(), Vec::new()),
            Some(ast::Query { body, with: None, order_by: None, limit_clause: None, fetch: None, .. })
                if let SetExpr::Values(values) = body.as_ref() =>
            {
                let targets = self.insert_targets(
                    &target.object,
                    columns,
                    values.rows.first().map_or(0, |row| row.content.len()),
                )?;
                let rows =
                    values.rows.iter().map(|row| self.inserted_values(&row.content, &targets, columns.overriding));
                let mut rows: Vec<_> = rows.collect::<Result<_>>()?;
                for parameters in self.environment.input.more_parameters {
                    self.parameters = parameters;
                    rows.push(self.inserted_values(&values.rows[0].content, &targets, columns.overriding)?);
                }
                (
                    self.rows(rows, targets.iter().map(|target| (target.name.clone(), target.sql_type)).collect())?,
                    targets,
                )
            }
            Some(query) => {
                let mut source = self.untyped_query(query).and_then(|rows| self.with_views_substituted(rows))?;
                let mut targets = self.insert_targets(&target.object, columns, source.scope.0.len())?;
                for position in (0..targets.len()).rev() {
                    if !takes_value(&targets[position], columns.overriding)? {
                        targets.remove(position);
                        source.scope.0.remove(position);
                    }
                }
                (source, targets)
            }
        };
        let rows = self.new_rows(&target.object, source, &targets)?;
        match on_conflict {
            Some(on_conflict) => self.on_conflict(target, rows, on_conflict),
            None => Ok(Changes { rows, removal: None, others: Scope::default(), sets_keys: true }),
        }
    }

    /// Each value converts to its column's type on its own, and may be `DEFAULT`.
    pub(super) fn inserted_values(
        &mut self,
        values: &[ast::Expr],
        targets: &[Column],
        overriding: Option<Overriding>,
    ) -> Result<Vec<Typed>> {
        if values.len() != targets.len() {
            bail!(SyntaxError, "VALUES lists must all be the same length");
        }
        let bind = |(expr, target)| match is_default(expr) || takes_value(target, overriding)? {
            true => self.written_value(expr, target, "VALUES"),
            false => self.default_of(target),
        };
        values.iter().zip(targets).map(bind).collect()
    }

    pub(super) fn copy_from(&mut self, table: &ObjectName, columns: &[String]) -> Result<()> {
        let object = self.written_table(table, &[Privilege::Insert])?;
        let names: Vec<ast::Ident> = columns.iter().map(|name| ast::Ident::with_quote('"', name)).collect();
        let mut targets = named_columns(&object, &names)?;
        if let Some(generated) = targets.extract_if(.., |column| matches!(column.filling, Filling::Generated(_))).last()
            && !columns.is_empty()
        {
            bail!(InvalidColumnReference, "column \"{}\" is a generated column", generated.name);
        }
        targets.iter().try_for_each(|column| self.require_to_assign(Privilege::Insert, &object, column))?;
        let named = targets
            .iter()
            .map(|target| Named::new(&target.name, self.fresh_column(&target.name, target.sql_type)))
            .collect();
        let source = self.scan(Origin::Rows(self.environment.input.copied_rows.to_vec()), named, false)?;
        let write = self.load(&object, source, targets)?;
        self.steps.push(Step::Write(Box::new(write)));
        Ok(())
    }
}
