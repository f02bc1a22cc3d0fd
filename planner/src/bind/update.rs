//! `UPDATE` and `DELETE`. Each is a query for the rows to change, like any other.

use datafusion::common::JoinType;
use datafusion::logical_expr::lit;
use sqlparser::ast;
use sqlparser::ast::{Assignment, AssignmentTarget, JoinConstraint};
use staddle_catalog::{Filling, Object, Privilege, Result, bail};

use super::expr::unparenthesized;
use super::scope::{Relation, Scope, Typed};
use super::write::{Changes, OldRows, Target, find_column, generated_always, is_default, table_of};
use super::{Binder, at};
use crate::parse::{columns_named, name_parts};
use crate::plans;
use crate::program::Removal;

/// For each of a table's columns, its new value if it has one.
pub type Assigned = Vec<Option<Typed>>;

/// Whether the assignments could change one of the table's keys.
pub fn sets_keys(object: &Object, assigned: &Assigned) -> Result<bool> {
    let table = table_of(object)?;
    let may_change = |name: &String| {
        find_column(object, name).is_ok_and(|(position, column)| {
            assigned[position].is_some() || matches!(column.filling, Filling::Generated(_))
        })
    };
    let texts = table.keys().flat_map(|(_, key)| key.parts.iter().chain(&key.condition));
    Ok(texts.map(|text| columns_named(text)).collect::<Result<Vec<_>>>()?.iter().flatten().any(may_change))
}

impl Binder<'_> {
    /// The target's rows that pass the condition, each perhaps with several of `others`. Both are then in scope.
    fn chosen_rows(
        &mut self,
        target: &Target,
        others: &[ast::TableWithJoins],
        condition: Option<&ast::Expr>,
    ) -> Result<(OldRows, Scope)> {
        let mut old = self.old_rows(target)?;
        let width = old.rows.scope.0.len();
        if !others.is_empty() {
            let others = self.bind_from(others)?;
            old.rows = self.join(old.rows, others, JoinType::Inner, &JoinConstraint::None)?;
        }
        self.frame.scope = old.rows.scope.clone();
        if let Some(condition) = condition {
            let condition = self.in_clause("WHERE", |binder| binder.boolean(condition, "WHERE"))?;
            old.rows.plan = self.filter(old.rows.plan, condition)?;
        }
        let others = Scope(old.rows.scope.0.split_off(width));
        Ok((old, others))
    }

    pub(super) fn update(
        &mut self,
        target: &Target,
        assignments: &[Assignment],
        from: &[ast::TableWithJoins],
        condition: Option<&ast::Expr>,
    ) -> Result<Changes> {
        let (OldRows { mut rows, stored, row_id, manifest }, others) = self.chosen_rows(target, from, condition)?;
        if !from.is_empty() {
            rows.plan = self.first_of_each(rows.plan, vec![row_id.clone()], Vec::new())?;
        }
        let assigned = self.assignments(&target.object, assignments)?;
        let sets_keys = sets_keys(&target.object, &assigned)?;
        let values = assigned.into_iter().zip(stored.0).map(|(new, old)| new.or(Some(old.value))).collect();
        let rows = self.complete(&target.object, rows.plan, values)?;
        Ok(Changes { rows, removal: Some(Removal { row_id, adds: lit(true), manifest }), others, sets_keys })
    }

    pub(super) fn delete(
        &mut self,
        target: &Target,
        using: &[ast::TableWithJoins],
        condition: Option<&ast::Expr>,
        returns: bool,
    ) -> Result<Changes> {
        let (OldRows { rows, stored, row_id, manifest }, others) = self.chosen_rows(target, using, condition)?;
        let plan = match (using, returns) {
            ([], _) => rows.plan,
            (_, true) => self.first_of_each(rows.plan, vec![row_id.clone()], Vec::new())?,
            (_, false) => plans::aggregate(rows.plan, vec![row_id.clone()], Vec::new())?,
        };
        let removal = Some(Removal { row_id, adds: lit(false), manifest });
        Ok(Changes { rows: Relation { plan, scope: stored }, removal, others, sets_keys: false })
    }

    pub(super) fn assignments(&mut self, object: &Object, assignments: &[Assignment]) -> Result<Assigned> {
        let mut assigned: Assigned = vec![None; table_of(object)?.columns.len()];
        for Assignment { target, value } in assignments {
            let (names, written) = match (target, unparenthesized(value)) {
                (AssignmentTarget::ColumnName(name), _) => {
                    (std::slice::from_ref(name), Some(std::slice::from_ref(value)))
                }
                (AssignmentTarget::Tuple(names), ast::Expr::Tuple(values)) => {
                    (names.as_slice(), Some(values.as_slice()))
                }
                (AssignmentTarget::Tuple(names), _) => (names.as_slice(), None),
            };
            let row =
                if written.is_none() { self.in_clause("UPDATE", |binder| binder.row(value))? } else { Vec::new() };
            if names.len() != written.map_or(row.len(), <[_]>::len) {
                bail!(SyntaxError, "number of columns does not match number of values");
            }
            for (index, name) in names.iter().enumerate() {
                let found = find_column(object, &name_parts(name).join("."));
                let (position, column) = found.map_err(|error| at(error, name))?;
                self.require_to_assign(Privilege::Update, object, column)?;
                self.require_to_steer(object, column)?;
                if !written.is_some_and(|values| is_default(&values[index])) {
                    generated_always(column, format!("column \"{}\" can only be updated to DEFAULT", column.name))?;
                }
                let value = match written {
                    Some(values) => self.written_value(&values[index], column, "UPDATE")?,
                    None => self.assign(row[index].clone(), column)?,
                };
                if assigned[position].replace(value).is_some() {
                    bail!(SyntaxError, "multiple assignments to same column \"{}\"", column.name);
                }
            }
        }
        Ok(assigned)
    }
}
