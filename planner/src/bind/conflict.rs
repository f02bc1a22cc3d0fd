//! `INSERT ... ON CONFLICT`, as a join of the proposed rows with the table on its keys.

use std::collections::HashSet;

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use sqlparser::ast;
use sqlparser::ast::Assignment;
use staddle_catalog::{Key, Result, SqlState, SqlType, bail};

use super::Binder;
use super::draw::has_one_row;
use super::keys::KeyColumns;
use super::scope::{Named, Relation, Scope, Typed};
use super::spool::Spooled;
use super::write::{Changes, OldRows, Target, table_of};
use crate::parse::{Arbiter, OnConflict};
use crate::plans::{combine, operands};
use crate::program::Removal;
use crate::source::{Origin, Source};
use crate::{Lock, plans};

/// Whether the order of the plan's rows is one that the user gave.
fn has_order(plan: &LogicalPlan) -> bool {
    let is_stored = |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(scan) if Source::of(scan).is_ok_and(|source| matches!(source.origin, Origin::Table { .. } | Origin::Stage(_))));
    matches!(plans::unprojected(plan), LogicalPlan::Sort(_) | LogicalPlan::Limit(_))
        || !plan.exists(|node| Ok(is_stored(node))).unwrap_or(true)
}

impl Binder<'_> {
    pub(super) fn on_conflict(
        &mut self,
        target: &Target,
        mut proposed: Relation,
        clause: &OnConflict,
    ) -> Result<Changes> {
        let keys = self.arbiters(target, &proposed.scope, &clause.arbiter)?;
        let (is_single, is_ordered) = (has_one_row(&proposed.plan), has_order(&proposed.plan));
        // A proposed row must be valid even if it is never stored.
        proposed.plan = self.valid_rows(&target.object, proposed.clone(), false)?;
        match &clause.update {
            Some((assignments, condition)) => {
                self.upsert(target, proposed, keys[0], assignments, condition.as_ref(), is_single)
            }
            None => {
                let rows = self.unclaimed(target, proposed, &keys, is_single, is_ordered)?;
                Ok(Changes { rows, removal: None, others: Scope::default(), sets_keys: true })
            }
        }
    }

    fn arbiters<'t>(&mut self, target: &'t Target, row: &Scope, arbiter: &Arbiter) -> Result<Vec<&'t Key>> {
        let (table, mut found) = (table_of(&target.object)?, Vec::new());
        let row = row.clone().of_table(&target.name);
        for (name, key) in table.keys() {
            let is_meant = match arbiter {
                Arbiter::AnyKey => true,
                Arbiter::Named(wanted) => wanted == name,
                Arbiter::Parts(parts, condition) => self.is_inferred(key, &row, parts, condition.as_deref())?,
            };
            found.extend(is_meant.then_some(key));
        }
        match arbiter {
            Arbiter::Named(name) if found.is_empty() => {
                bail!(
                    UndefinedObject,
                    "constraint \"{name}\" for table \"{}\" does not exist, or is not a key",
                    target.object.name
                )
            }
            Arbiter::Parts(parts, _) if found.is_empty() => {
                parts.iter().try_for_each(|part| self.standalone(part, row.clone(), "ON CONFLICT").map(drop))?;
                bail!(
                    InvalidColumnReference,
                    "there is no unique or exclusion constraint matching the ON CONFLICT specification"
                )
            }
            _ => Ok(found),
        }
    }

    fn is_inferred(
        &mut self,
        key: &Key,
        row: &Scope,
        parts: &[ast::Expr],
        condition: Option<&ast::Expr>,
    ) -> Result<bool> {
        let mut written = |expr| Ok(self.standalone(expr, row.clone(), "ON CONFLICT")?.expr);
        let parts: HashSet<Expr> = parts.iter().map(&mut written).collect::<Result<_>>()?;
        let given =
            condition.map(written).transpose()?.map_or(Vec::new(), |condition| operands(condition, Operator::And));
        let mut stored = |text: &String| Ok(self.formula(text, row, "keys")?.expr);
        let needed = key
            .condition
            .as_ref()
            .map(&mut stored)
            .transpose()?
            .map_or(Vec::new(), |condition| operands(condition, Operator::And));
        Ok(parts == key.parts.iter().map(stored).collect::<Result<_>>()?
            && needed.iter().all(|part| given.contains(part)))
    }

    /// The proposed rows whose keys neither the table nor an earlier one of them has.
    fn unclaimed(
        &mut self,
        target: &Target,
        mut rows: Relation,
        keys: &[&Key],
        is_single: bool,
        is_ordered: bool,
    ) -> Result<Relation> {
        let mut position = None;
        if !is_single && (keys.len() > 1 || !keys.is_empty() && is_ordered) {
            let (numbered, number) = self.number_rows(rows.plan, Vec::new(), Vec::new(), false)?;
            (rows.plan, position) = (numbered, Some(number));
        }
        for key in keys {
            // A key is taken whether or not the user may see it.
            self.lock(&target.object, Lock::Edit);
            let manifest = self.manifest(&target.object);
            let old = self.table_files(&target.object, manifest, &target.name[target.name.len() - 1])?;
            rows.plan = self.without_keys_of(rows.clone(), old, key)?;
        }
        match (keys, position) {
            ([_, _, ..], Some(position)) => self.first_claimants(rows, keys, position),
            ([key], position) if !is_single => {
                let (plan, is_first) = self.is_first_with(&rows, key, position)?;
                Ok(Relation { plan: plans::filter(plan, vec![is_first])?, ..rows })
            }
            _ => Ok(rows),
        }
    }

    fn without_keys_of(&mut self, rows: Relation, others: Relation, key: &Key) -> Result<LogicalPlan> {
        let (ours, theirs) = (self.key_columns(rows, key)?, self.key_columns(others, key)?);
        let conditions = ours.matches(&theirs);
        plans::join(ours.plan, theirs.plan, JoinType::LeftAnti, conditions)
    }

    /// Whether no earlier row has the row's key.
    fn is_first_with(&mut self, rows: &Relation, key: &Key, position: Option<Expr>) -> Result<(LogicalPlan, Expr)> {
        let KeyColumns { plan, mut parts, applies, .. } = self.key_columns(rows.clone(), key)?;
        parts.push(applies.clone());
        let (plan, number) = self.number_rows(
            plan,
            parts,
            position.map(|position| position.sort(true, false)).into_iter().collect(),
            false,
        )?;
        Ok((plan, number.eq(lit(1i64)).or(!applies)))
    }

    /// With several keys, a row that loses on one must not keep another row from a second. So each round
    /// accepts the rows that are first on every key, and drops those that clash with them.
    fn first_claimants(&mut self, mut rows: Relation, keys: &[&Key], position: Expr) -> Result<Relation> {
        let width = rows.scope.0.len();
        rows.scope.0.push(Named::new("", Typed::new(position, SqlType::Int8)));
        let judged = |binder: &mut Self, mut rows: Relation| -> Result<Relation> {
            rows.scope.0.truncate(width + 1);
            let mut firsts = Vec::new();
            for key in keys {
                let (plan, is_first) =
                    binder.is_first_with(&rows, key, Some(rows.scope.0[width].value.expr.clone()))?;
                rows.plan = plan;
                firsts.push(is_first);
            }
            rows.scope.0.push(Named::new("", Typed::boolean(combine(firsts, Operator::And))));
            Ok(rows)
        };
        let read = |binder: &mut Self, spooled: &Spooled, accepted: bool| -> Result<Relation> {
            let rows = binder.read_spool(spooled)?;
            Ok(Relation {
                plan: plans::filter(rows.plan, vec![rows.scope.0[width + 1].value.expr.clone().eq(lit(accepted))])?,
                ..rows
            })
        };
        let first = judged(self, rows)?;
        let [latest, all] = [(); 2].map(|()| Spooled::empty("ON CONFLICT", first.scope.0.clone()));
        let mut waiting = read(self, &latest, false)?;
        for key in keys {
            let accepted = read(self, &latest, true)?;
            waiting.plan = self.without_keys_of(waiting.clone(), accepted, key)?;
        }
        let next = judged(self, waiting)?;
        self.recurse(first, next, &latest, &all, None)?;
        let mut accepted = read(self, &all, true)?;
        accepted.scope.0.truncate(width);
        Ok(accepted)
    }

    fn upsert(
        &mut self,
        target: &Target,
        mut proposed: Relation,
        key: &Key,
        assignments: &[Assignment],
        condition: Option<&ast::Expr>,
        is_single: bool,
    ) -> Result<Changes> {
        let mut is_first = None;
        if !is_single {
            let (plan, verdict) = self.is_first_with(&proposed, key, None)?;
            (proposed.plan, is_first) = (plan, Some(verdict));
        }
        let OldRows { rows: mut old, stored, row_id, manifest } = self.old_rows(target)?;
        let (ours, theirs) = (
            self.key_columns(proposed.clone(), key)?,
            self.key_columns(Relation { plan: old.plan.clone(), scope: stored.clone() }, key)?,
        );
        let conditions = ours.matches(&theirs);
        let mut plan = plans::join(ours.plan, theirs.plan, JoinType::Left, conditions)?;
        old.scope.make_nullable();
        let excluded = proposed.scope.clone().of_table(&["excluded".into()]);
        self.frame.scope = old.scope.clone().and(&excluded);
        let is_new = row_id.clone().is_null();
        let mut acts = lit(true);
        if let Some(condition) = condition {
            let condition = self.in_clause("WHERE", |binder| binder.boolean(condition, "WHERE"))?;
            acts = plans::case(vec![(is_new.clone(), lit(true))], Some(condition));
            plan = self.materialize(plan, [&mut acts])?;
            plan = plans::filter(plan, vec![acts.clone()])?;
        }
        let message = "ON CONFLICT DO UPDATE command cannot affect row a second time".to_owned();
        let twice = is_first.map(|is_first| {
            self.failure(SqlState::CardinalityViolation, message, Typed::untyped(None))
                .map(|failure| ((!is_first).and(acts), failure))
        });
        let plan = self.unless_any(plan, Vec::from_iter(twice.transpose()?))?;
        let (assigned, mut values) = (self.assignments(&target.object, assignments)?, Vec::new());
        for (position, column) in table_of(&target.object)?.columns.iter().enumerate() {
            let updated = assigned[position].as_ref().unwrap_or(&stored.0[position].value);
            values.push(Some(self.unless_assigned(
                vec![(is_new.clone(), proposed.scope.0[position].value.expr.clone())],
                updated,
                column,
            )?));
        }
        let removal = Some(Removal { row_id, adds: lit(true), manifest });
        Ok(Changes {
            rows: self.complete(&target.object, plan, values)?,
            removal,
            others: Scope::default(),
            sets_keys: true,
        })
    }
}
