//! Statements that add rows to a table.

use std::sync::Arc;

use sqlparser::ast::{self, ObjectName, SetExpr};
use staddle_catalog::{Column, Kind, Object, Result, SqlState, Table, bail, error};
use staddle_engine::functions::cast::Context;

use super::scope::{Named, Relation, Scope, Typed};
use super::{Binder, Write, at};
use crate::parse::{Insert, parse_expr};
use crate::plans::{self, column, single_row};
use crate::source::Origin;

pub fn table_of(object: &Object) -> Result<&Table> {
    object.as_table().ok_or_else(|| error!(WrongObjectType, "\"{}\" is not a table", object.name))
}

/// The named columns, or all if none is named.
fn target_columns(object: &Object, names: &[String]) -> Result<Vec<Column>> {
    let table = table_of(object)?;
    let find = |(index, name): (usize, &String)| match table.column(name) {
        Some(_) if names[..index].contains(name) => {
            bail!(DuplicateColumn, "column \"{name}\" specified more than once")
        }
        Some(column) => Ok(column.clone()),
        None => bail!(UndefinedColumn, "column \"{name}\" of relation \"{}\" does not exist", object.name),
    };
    if names.is_empty() { Ok(table.columns.clone()) } else { names.iter().enumerate().map(find).collect() }
}

impl Binder<'_> {
    pub(super) fn insert(&mut self, insert: &Insert) -> Result<Write> {
        let object = self.find_exactly(Kind::Table, &insert.table)?;
        let mut targets = target_columns(object, &insert.columns)?;
        let mut fit_targets = |count: usize| match count.cmp(&targets.len()) {
            std::cmp::Ordering::Greater => bail!(SyntaxError, "INSERT has more expressions than target columns"),
            std::cmp::Ordering::Less if count > 0 && !insert.columns.is_empty() => {
                bail!(SyntaxError, "INSERT has more target columns than expressions")
            }
            _ => Ok(targets.drain(..count).collect::<Vec<Column>>()),
        };
        let (source, targets) = match insert.source.as_deref() {
            None => (Relation { plan: single_row(), scope: Scope::default() }, Vec::new()),
            Some(ast::Query { body, with: None, order_by: None, limit_clause: None, fetch: None, .. })
                if let SetExpr::Values(values) = body.as_ref() =>
            {
                let targets = fit_targets(values.rows.first().map_or(0, |row| row.content.len()))?;
                (self.in_frame(Scope::default(), |binder| binder.inserted_values(values, &targets))?, targets)
            }
            Some(query) => {
                let source = self.untyped_query(query)?;
                let targets = fit_targets(source.scope.0.len())?;
                (source, targets)
            }
        };
        self.write(Arc::clone(object), source, targets)
    }

    /// Each value converts to its column's type on its own, and may be `DEFAULT`.
    fn inserted_values(&mut self, values: &ast::Values, targets: &[Column]) -> Result<Relation> {
        let mut bind = |expr: &ast::Expr, target| match expr {
            ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") => {
                self.default_of(target)
            }
            _ => self
                .in_clause("VALUES", |binder| binder.expr(expr))
                .and_then(|value| self.assign(value, target))
                .map_err(|error| at(error, expr)),
        };
        let mut rows = Vec::with_capacity(values.rows.len());
        for row in &values.rows {
            if row.content.len() != targets.len() {
                bail!(SyntaxError, "VALUES lists must all be the same length");
            }
            rows.push(row.content.iter().zip(targets).map(|(expr, target)| bind(expr, target)).collect::<Result<_>>()?);
        }
        self.rows(rows, targets.iter().map(|target| (target.name.clone(), target.sql_type)).collect())
    }

    pub(super) fn copy_from(&mut self, table: &ObjectName, columns: &[String]) -> Result<Write> {
        let object = self.find_exactly(Kind::Table, table)?;
        let targets = target_columns(object, columns)?;
        let named = targets
            .iter()
            .map(|target| Named::new(&target.name, Typed::new(column(self.fresh_name(&target.name)), target.sql_type)))
            .collect();
        let source = self.scan(Origin::Rows(self.environment.copied_rows.to_vec()), named, false)?;
        self.write(Arc::clone(object), source, targets)
    }

    pub(super) fn assign(&mut self, value: Typed, target: &Column) -> Result<Typed> {
        let from = value.sql_type;
        match self.coerce(value, target.sql_type, Context::Assignment) {
            Err(error) if error.state == SqlState::DatatypeMismatch => Err(error!(
                DatatypeMismatch,
                "column \"{}\" is of type {} but expression is of type {}",
                target.name,
                target.sql_type.name(),
                from.name()
            )
            .hint("You will need to rewrite or cast the expression.")),
            value => self.round_seconds(value?, target.second_digits),
        }
    }

    pub(super) fn default_of(&mut self, target: &Column) -> Result<Typed> {
        let Some(text) = &target.default else { return Typed::null(target.sql_type) };
        let value =
            self.at_level(0, |binder| binder.standalone(&parse_expr(text)?, Scope::default(), "DEFAULT expressions"));
        self.assign(value.map_err(staddle_catalog::Error::without_location)?, target)
    }

    /// Writes the source's columns into `targets`, and defaults into the table's other columns.
    pub(super) fn write(&mut self, object: Arc<Object>, source: Relation, targets: Vec<Column>) -> Result<Write> {
        let (table, given) = (table_of(&object)?, source.values());
        let mut row = Vec::new();
        for target in &table.columns {
            let value = match targets.iter().position(|other| other.id == target.id) {
                Some(position) => self.assign(given[position].clone(), target)?,
                None => self.default_of(target)?,
            };
            row.push(Named { table: [object.name.clone()].into(), ..Named::new(&target.name, value) });
        }
        // Every column gets a name of its own, even two that hold the same value.
        let mut computed = Vec::new();
        for named in &mut row {
            let name = self.fresh_name(&format!("{}#", named.name));
            computed.push(named.value.expr.clone().alias(&name));
            named.value = named.value.in_column(&name);
        }
        let mut checks = Vec::new();
        for check in &table.checks {
            let verdict = self.standalone(&parse_expr(&check.condition)?, Scope(row.clone()), "check constraints");
            checks.push((
                check.name.clone(),
                self.condition(verdict.map_err(staddle_catalog::Error::without_location)?, "CHECK")?,
            ));
        }
        let values = row.into_iter().map(|named| named.value.expr).collect();
        Ok(Write {
            table: object,
            is_new: false,
            staged: Vec::new(),
            targets,
            plan: plans::project(source.plan, computed)?,
            values,
            checks,
        })
    }
}
