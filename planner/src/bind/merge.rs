//! `MERGE`: one join of the source with the table, after which each row takes the first clause that fits it.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, lit};
use sqlparser::ast;
use sqlparser::ast::JoinConstraint;
use staddle_catalog::{Column, Result, SqlType};

use super::Binder;
use super::scope::{Named, Scope, Typed};
use super::update::{Assigned, sets_keys};
use super::write::{Changes, OldRows, Target, table_of};
use crate::parse::{MergeAction, MergeClause, Sides};
use crate::plans;
use crate::plans::case;
use crate::program::Removal;

impl Binder<'_> {
    pub(super) fn merge(
        &mut self,
        target: &Target,
        source: &ast::TableWithJoins,
        on: &ast::Expr,
        clauses: &[MergeClause],
    ) -> Result<Changes> {
        let (OldRows { rows: old, stored, row_id, manifest }, mut source) =
            (self.old_rows(target)?, self.joined_tables(source)?);
        let mut has_source = Named::new("source", Typed::boolean(lit(true)));
        source.plan = self.own_columns(source.plan, [&mut has_source])?;
        let acting = |sides| {
            clauses.iter().any(|clause| clause.sides == sides && !matches!(clause.action, MergeAction::Nothing))
        };
        let kind = match (acting(Sides::Source), acting(Sides::Target)) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let width = source.scope.0.len();
        let mut joined = self.join(source, old, kind, &JoinConstraint::On(on.clone()))?;
        let (both, old) = (joined.scope.clone(), Scope(joined.scope.0.split_off(width)));
        let (number, mut choices, mut effects) = (self.fresh_column("clause", SqlType::Int4), Vec::new(), Vec::new());
        for (clause, index) in clauses.iter().zip(0..) {
            let (scope, applies) = match clause.sides {
                Sides::Both => (&both, row_id.clone().is_not_null().and(has_source.value.expr.clone().is_not_null())),
                Sides::Source => (&joined.scope, row_id.clone().is_null()),
                Sides::Target => (&old, has_source.value.expr.clone().is_null()),
            };
            self.frame.scope = scope.clone();
            let condition = clause
                .condition
                .as_ref()
                .map(|condition| self.in_clause("MERGE WHEN conditions", |binder| binder.boolean(condition, "WHEN")));
            let (is_chosen, draws) = (number.expr.clone().eq(lit(index)), self.draws.len());
            let assigned = self.merge_values(target, &clause.action)?;
            self.draws[draws..].iter_mut().for_each(|draw| draw.guard = Some(is_chosen.clone()));
            let chosen = if assigned.is_some() { lit(index) } else { Typed::null(SqlType::Int4)?.expr };
            choices.push((condition.transpose()?.into_iter().fold(applies, Expr::and), chosen));
            effects.extend(assigned.map(|assigned| (is_chosen, &clause.action, assigned)));
        }
        let choice = case(choices, None).alias(number.column_name());
        let plan = self.attach_subqueries(joined.plan, &plans::columns_in([&choice]))?;
        let plan = plans::filter(plans::extend(plan, vec![choice])?, vec![number.expr.is_not_null()])?;
        let mut values = Vec::new();
        for (position, (column, old)) in table_of(&target.object)?.columns.iter().zip(&stored.0).enumerate() {
            let branches = effects
                .iter()
                .filter_map(|(is_chosen, _, assigned)| Some((is_chosen.clone(), assigned[position].clone()?.expr)));
            values.push(Some(self.unless_assigned(branches.collect(), &old.value, column)?));
        }
        let verbs = effects.iter().map(|(is_chosen, action, _)| (is_chosen.clone(), Typed::text(verb_of(action)).expr));
        let verb = if effects.is_empty() { Typed::null(SqlType::Text)?.expr } else { case(verbs.collect(), None) };
        self.frame.merge_action = Some(Typed::new(verb.clone(), SqlType::Text));
        let sets_keys = effects
            .iter()
            .map(|(.., assigned)| sets_keys(&target.object, assigned))
            .collect::<Result<Vec<_>>>()?
            .contains(&true);
        let removal = Some(Removal { row_id, adds: verb.not_eq(Typed::text("DELETE").expr), manifest });
        Ok(Changes { rows: self.complete(&target.object, plan, values)?, removal, others: joined.scope, sets_keys })
    }

    /// The value of the first branch that applies, or else the old one.
    pub(super) fn unless_assigned(
        &mut self,
        branches: Vec<(Expr, Expr)>,
        old: &Typed,
        column: &Column,
    ) -> Result<Typed> {
        let old = self.assign(old.clone(), column)?;
        Ok(if branches.is_empty() { old } else { Typed::new(case(branches, Some(old.expr)), column.sql_type) })
    }

    /// `None` for `DO NOTHING`.
    fn merge_values(&mut self, target: &Target, action: &MergeAction) -> Result<Option<Assigned>> {
        let columns = &table_of(&target.object)?.columns;
        Ok(Some(match action {
            MergeAction::Nothing => return Ok(None),
            MergeAction::Delete => vec![None; columns.len()],
            MergeAction::Update(assignments) => self.assignments(&target.object, assignments)?,
            MergeAction::Insert(named, values) => {
                let targets = self.insert_targets(&target.object, named, values.len())?;
                let values = self.inserted_values(values, &targets, named.overriding)?;
                let value = |column: &Column| match targets.iter().position(|target| target.id == column.id) {
                    Some(position) => Ok(Some(values[position].clone())),
                    None => self.default_of(column).map(Some),
                };
                columns.iter().map(value).collect::<Result<_>>()?
            }
        }))
    }
}

fn verb_of(action: &MergeAction) -> &'static str {
    match action {
        MergeAction::Insert(..) => "INSERT",
        MergeAction::Update(_) => "UPDATE",
        MergeAction::Delete | MergeAction::Nothing => "DELETE",
    }
}
