//! `UNION`, `INTERSECT`, `EXCEPT` and `DISTINCT`.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, SortExpr};
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use staddle_catalog::{Error, Result, bail};
use staddle_engine::functions::cast::Context;

use super::Binder;
use super::coerce::common_type;
use super::compare::needs_key;
use super::scope::{Named, Relation, Scope, Typed};
use crate::plans::{self, column, not_distinct};

impl Binder<'_> {
    pub(super) fn set_expr(&mut self, body: &SetExpr) -> Result<Relation> {
        self.nested(|binder| match body {
            SetExpr::Select(select) => binder.select(select, &[]).map(|unsorted| unsorted.relation),
            SetExpr::Query(query) => binder.untyped_query(query),
            SetExpr::Values(values) => binder.values(values),
            SetExpr::SetOperation { op, set_quantifier, .. } => binder.set_operation(body, *op, *set_quantifier),
            _ => Err(Error::unsupported("this kind of query")),
        })
    }

    fn set_operation(
        &mut self,
        mut body: &SetExpr,
        operator: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Relation> {
        let keeps_duplicates = match quantifier {
            SetQuantifier::All => true,
            SetQuantifier::Distinct | SetQuantifier::None => false,
            _ => return Err(Error::unsupported("BY NAME")),
        };
        // A chain of the same union is one step, however long.
        let mut operands = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body
            && (operands.is_empty()
                || (*op, operator, *set_quantifier) == (SetOperator::Union, SetOperator::Union, quantifier))
        {
            operands.push(right.as_ref());
            body = left;
        }
        let inputs = [body].into_iter().chain(operands.into_iter().rev()).map(|operand| self.set_expr(operand));
        let inputs: Vec<Relation> = inputs.collect::<Result<_>>()?;
        if inputs.iter().any(|input| input.scope.0.len() != inputs[0].scope.0.len()) {
            bail!(SyntaxError, "each {operator} query must have the same number of columns");
        }
        let result = match operator {
            SetOperator::Union => self.union(inputs)?,
            _ => self.intersect_or_except(inputs, operator, keeps_duplicates)?,
        };
        if keeps_duplicates || operator != SetOperator::Union { Ok(result) } else { self.distinct(result, &[]) }
    }

    /// New columns with the first input's names and the inputs' common types.
    fn common_columns(&mut self, inputs: &[Relation], construct: &str) -> Result<Scope> {
        let common = |(index, first): (usize, &Named)| {
            let columns = || inputs.iter().map(|input| &input.scope.0[index]);
            let sql_type = common_type(columns().map(|column| &column.value), construct)?;
            let value = Typed::new(column(self.fresh_name(&first.name)), sql_type);
            let is_same = columns().all(|column| column.declared == first.declared && column.value.untyped.is_none());
            let is_colon_path = columns().all(|column| column.value.is_colon_path);
            let value = Typed { nullable: columns().any(|column| column.value.nullable), is_colon_path, ..value };
            Ok(Named { declared: if is_same { first.declared } else { sql_type }, ..Named::new(&first.name, value) })
        };
        inputs[0].scope.0.iter().enumerate().map(common).collect::<Result<_>>().map(Scope)
    }

    /// The input with exactly `columns`.
    fn conform(&mut self, input: Relation, columns: &Scope) -> Result<Relation> {
        let convert = |(value, to): (Typed, &Named)| {
            let name = plans::column_name(&to.value.expr).unwrap_or_default();
            Ok(self.coerce(value, to.value.sql_type, Context::Implicit)?.expr.alias(name))
        };
        let exprs: Vec<Expr> = input.values().into_iter().zip(&columns.0).map(convert).collect::<Result<_>>()?;
        Ok(Relation { plan: plans::project(input.plan, exprs)?, scope: columns.clone() })
    }

    pub(super) fn union(&mut self, inputs: Vec<Relation>) -> Result<Relation> {
        let scope = self.common_columns(&inputs, "UNION")?;
        let plans = inputs.into_iter().map(|input| Ok(self.conform(input, &scope)?.plan)).collect::<Result<_>>()?;
        Ok(Relation { plan: plans::union(plans)?, scope })
    }

    pub(super) fn intersect_or_except(
        &mut self,
        inputs: Vec<Relation>,
        operator: SetOperator,
        all: bool,
    ) -> Result<Relation> {
        let scopes = [self.common_columns(&inputs, &operator.to_string())?, self.common_columns(&inputs, "")?];
        let mut sides = Vec::new();
        for (input, scope) in inputs.into_iter().zip(&scopes) {
            let mut input = self.conform(input, scope)?;
            // Early, where grouping can go below the input's joins.
            if !all {
                input = self.distinct(input, &[])?;
            }
            let mut keys: Vec<Expr> =
                input.values().into_iter().map(|value| Ok(self.sortable(value)?.expr)).collect::<Result<_>>()?;
            let mut plan = self.materialize(input.plan, &mut keys)?;
            // The nth copy of a row on one side pairs with the nth on the other.
            if all {
                let copy;
                (plan, copy) = self.number_rows(plan, keys.clone(), Vec::new(), false)?;
                keys.push(copy);
            }
            sides.push((plan, keys));
        }
        let ((left, left_keys), (right, right_keys)) = (sides.remove(0), sides.remove(0));
        let conditions = left_keys.into_iter().zip(right_keys).map(|(left, right)| not_distinct(left, right)).collect();
        let kind = if operator == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        Ok(Relation { plan: plans::join(left, right, kind, conditions)?, scope: scopes[0].clone() })
    }

    /// The relation's values must be columns. The keys of `order`, which follow from them, are kept too.
    pub(super) fn distinct(&mut self, mut relation: Relation, order: &[SortExpr]) -> Result<Relation> {
        let values: Vec<Expr> =
            relation.values().into_iter().map(|value| Ok(self.comparable(value)?.expr)).collect::<Result<_>>()?;
        let mut keys: Vec<Expr> = Vec::new();
        for key in values.into_iter().chain(order.iter().map(|key| key.expr.clone())) {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        let plan = self.materialize(relation.plan, &mut keys)?;
        // Grouping by a value's key would lose the value.
        relation.plan = if keys.is_empty() || relation.scope.0.iter().any(|column| needs_key(column.value.sql_type)) {
            self.first_of_each(plan, keys, Vec::new())?
        } else {
            plans::aggregate(plan, keys, Vec::new())?
        };
        Ok(relation)
    }
}
