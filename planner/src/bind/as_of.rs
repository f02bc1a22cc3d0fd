//! `ASOF JOIN`: each left row with the nearest right row before or after it.
//!
//! The two sides' times are sorted together, so that a running maximum carries the latest right time
//! to each left row. An ordinary join on that time then fetches the right row.

use datafusion::common::JoinType;
use datafusion::functions_aggregate::min_max;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use sqlparser::ast::{self, JoinConstraint};
use staddle_catalog::{Result, error};

use super::Binder;
use super::scope::{Relation, Scope};
use crate::parse::marker;
use crate::plans::{self, as_binary, column, has_column, null_like, operands};

/// A condition as `left value, operator, right value`.
fn oriented(condition: &Expr, left: &LogicalPlan, right: &LogicalPlan) -> Option<(Expr, Operator, Expr)> {
    let is_of = |value: &Expr, side| {
        value.any_column_refs() && plans::columns_in([value]).iter().all(|name| has_column(side, name))
    };
    let (first, operator, second) = as_binary(condition)?;
    let readings = [(first, operator, second), (second, operator.swap()?, first)];
    let (ours, operator, theirs) =
        readings.into_iter().find(|(ours, _, theirs)| is_of(ours, left) && is_of(theirs, right))?;
    Some((ours.clone(), operator, theirs.clone()))
}

impl Binder<'_> {
    /// With `MATCH_CONDITION`, as in Snowflake, or as `ASOF LEFT JOIN`, it keeps the left rows that have no match.
    pub(super) fn as_of_join(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        nearness: &ast::Expr,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let kind = if marker(nearness) == Some("inner") { JoinType::Inner } else { JoinType::Left };
        let (mut conditions, mut merged) = self.shared_columns(&mut left.scope, &mut right.scope, kind, constraint)?;
        // The last column of a `USING` is the time.
        if let (Some(_), Some(Expr::BinaryExpr(last))) = (marker(nearness), conditions.last_mut()) {
            last.op = Operator::GtEq;
        }
        let scope = left.scope.and(&right.scope);
        let on = if let JoinConstraint::On(on) = constraint { Some(on) } else { None };
        for written in on.into_iter().chain(marker(nearness).is_none().then_some(nearness)) {
            let condition = self.seeing(scope.clone(), |binder| {
                binder.in_clause("JOIN conditions", |binder| binder.boolean(written, "JOIN/ON"))
            })?;
            conditions.extend(operands(condition, Operator::And));
        }
        let parts: Option<Vec<_>> =
            conditions.iter().map(|condition| oriented(condition, &left.plan, &right.plan)).collect();
        let (keys, times): (Vec<_>, Vec<_>) =
            parts.into_iter().flatten().partition(|(_, operator, _)| *operator == Operator::Eq);
        let [time @ (_, operator @ (Operator::Gt | Operator::GtEq | Operator::Lt | Operator::LtEq), _)] =
            times.as_slice()
        else {
            return Err(error!(SyntaxError, "ASOF JOIN needs one comparison of the two sides' times")
                .hint("Its other conditions must be equalities between the two sides."));
        };
        let (mut ours, mut theirs): (Vec<_>, Vec<_>) =
            keys.iter().chain([time]).map(|(ours, _, theirs)| (ours.clone(), theirs.clone())).unzip();
        let (left, right) = (self.materialize(left.plan, &mut ours)?, self.materialize(right.plan, &mut theirs)?);
        let right = plans::filter(right, theirs.iter().cloned().map(Expr::is_not_null).collect())?;
        let (left, nearest) = self.nearest_times(left, &ours, right.clone(), &theirs, *operator)?;
        ours[keys.len()] = nearest;
        let conditions = ours.into_iter().zip(theirs.clone()).map(|(ours, theirs)| ours.eq(theirs)).collect();
        let plan = plans::join(left, self.first_of_each(right, theirs, Vec::new())?, kind, conditions)?;
        let plan = self.materialize(plan, merged.iter_mut().map(|column| &mut column.value.expr))?;
        Ok(Relation { plan, scope: Scope(merged).and(&scope) })
    }

    /// Gives each left row the nearest right time. `ours` and `theirs` are the keys' columns, then the time's.
    fn nearest_times(
        &mut self,
        left: LogicalPlan,
        ours: &[Expr],
        right: LogicalPlan,
        theirs: &[Expr],
        operator: Operator,
    ) -> Result<(LogicalPlan, Expr)> {
        let names: Vec<String> = (0..ours.len() + 2).map(|_| self.fresh_name("as of")).collect();
        let named = |values: Vec<Expr>| {
            values.into_iter().zip(&names).map(|(value, name)| value.alias(name)).collect::<Vec<_>>()
        };
        let time = &theirs[theirs.len() - 1];
        let mut marks = plans::column_names(&left)
            .map(|name| Ok(null_like(&column(name), &left)?.alias(name)))
            .collect::<Result<Vec<_>>>()?;
        marks.extend(named([theirs, &[time.clone(), lit(false)]].concat()));
        let left = plans::extend(left, named([ours, &[null_like(time, &right)?, lit(true)]].concat()))?;
        let both = plans::union(vec![left, plans::project(right, marks)?])?;
        let columns: Vec<Expr> = names.iter().map(column).collect();
        let (keys, [time, mark, is_left]) = columns.split_last_chunk().expect("there is a time and two more");
        let looks_back = matches!(operator, Operator::Gt | Operator::GtEq);
        let takes_equal = matches!(operator, Operator::GtEq | Operator::LtEq);
        let order = vec![time.clone().sort(looks_back, true), is_left.clone().sort(takes_equal, true)];
        let function = if looks_back { min_max::max_udaf() } else { min_max::min_udaf() };
        let (plan, nearest) = self.running(both, function.into(), vec![mark.clone()], keys.to_vec(), order)?;
        Ok((plans::filter(plan, vec![is_left.clone()])?, nearest))
    }
}
