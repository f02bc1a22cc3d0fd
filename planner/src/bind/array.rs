//! The syntax for making arrays, and for reaching into them and into documents.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use sqlparser::ast::{self, AccessExpr, Subscript};
use staddle_catalog::{Error, Result, SqlType, bail, error};
use staddle_engine::error::ForClient;
use staddle_engine::functions::cast::Context;

use super::scope::Typed;
use super::{Binder, refuse};
use crate::plans;

/// The elements of a constant array that is not NULL.
pub fn constant_elements(array: &Typed) -> Result<Option<Vec<Typed>>> {
    let (Some(ScalarValue::List(lists)), Some(element)) = (array.expr.as_literal(), array.sql_type.element()) else {
        return Ok(None);
    };
    let values = lists.value(0);
    let constant = |row| Ok(Typed::literal(ScalarValue::try_from_array(&values, row).for_client()?, element));
    (!array.is_null()).then(|| (0..values.len()).map(constant).collect()).transpose()
}

impl Binder<'_> {
    /// `element` is the type that a cast around it asks for.
    pub(super) fn array_of(&mut self, values: Vec<Typed>, element: Option<SqlType>) -> Result<Typed> {
        refuse([(
            values.iter().any(|value| value.sql_type.element().is_some()),
            "an array of more than one dimension",
        )])?;
        let convert =
            |value| element.map_or(Ok(Typed::clone(&value)), |to| self.coerce_loosely(value, to, Context::Explicit));
        let values = values.into_iter().map(convert).collect::<Result<_>>()?;
        let values = self.unify(values, "ARRAY")?;
        let element = values.first().map(|value| value.sql_type).or(element).ok_or_else(|| {
            error!(IndeterminateDatatype, "cannot determine type of empty array")
                .hint("Cast it, as in ARRAY[]::integer[].")
        })?;
        self.apply("$array", 0, values, element.array())
    }

    /// `ARRAY(query)`
    pub(super) fn array_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let relation = self.subquery(query)?;
        let [value] = &relation.values()[..] else { bail!(SyntaxError, "subquery must return only one column") };
        let mut plan = plans::unprojected(&relation.plan);
        if let LogicalPlan::Limit(limit) = plan {
            plan = &limit.input;
        }
        let order = if let LogicalPlan::Sort(sort) = plan { sort.expr.clone() } else { Vec::new() };
        let gathered = self.in_frame(super::scope::Scope::default(), |binder| {
            let mut array = binder.array_aggregate(value, order, Default::default())?;
            let plan = binder.group(relation.plan, Default::default(), vec![&mut array.expr])?;
            Ok(super::scope::Relation { plan, scope: super::scope::Scope(vec![super::scope::Named::new("", array)]) })
        })?;
        let array = self.single_row_of(gathered)?.remove(0);
        let empty = self.array_of(Vec::new(), Some(value.sql_type))?;
        self.coalesce(vec![array, empty])
    }

    /// An `int2vector` or `oidvector` as an array, which counts from 1. Anything else stays as it is.
    pub(super) fn unless_vector(&mut self, value: Typed) -> Result<Typed> {
        let SqlType::Vector { of_oids } = value.sql_type else { return Ok(value) };
        let texts = self.call("string_to_array", vec![Typed { sql_type: SqlType::Text, ..value }, Typed::text(" ")])?;
        self.coerce(texts, if of_oids { SqlType::OID } else { SqlType::Int2 }.array(), Context::Explicit)
    }

    /// `value operator ANY (array)`
    pub(super) fn any_element(&mut self, value: Typed, operator: Operator, mut array: Typed) -> Result<Expr> {
        let is_text = array.untyped.is_some() && matches!(operator, Operator::Eq | Operator::NotEq);
        let value = if is_text { self.tightened(vec![value], SqlType::Text)?.remove(0) } else { value };
        if array.untyped.is_some() {
            array = self.coerce_loosely(array, value.sql_type.base().array(), Context::Implicit)?;
        }
        array = self.unless_vector(array)?;
        if array.sql_type.element().is_none() {
            bail!(WrongObjectType, "op ANY/ALL (array) requires array on right side");
        }
        match constant_elements(&array)? {
            // As a list, it can prune a scan.
            Some(elements) if operator == Operator::Eq && value.sql_type != SqlType::Float4 => {
                self.in_list(vec![value], elements.into_iter().map(|element| vec![element]).collect())
            }
            _ => {
                let symbol = if operator == Operator::NotEq { "<>".into() } else { operator.to_string() };
                Ok(self.call("$any", vec![value, array, Typed::text(symbol)])?.expr)
            }
        }
    }

    pub(super) fn subscripted(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let part = |step: &AccessExpr| {
            if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step { Some(name.clone()) } else { None }
        };
        let (mut value, chain) = match root {
            ast::Expr::Identifier(first) => {
                let names: Vec<ast::Ident> = [first.clone()].into_iter().chain(chain.iter().map_while(part)).collect();
                (self.resolve_column(&names)?.value, &chain[names.len() - 1..])
            }
            _ if let Some(name) = chain.first().and_then(part) => (self.field_of(root, &name)?, &chain[1..]),
            other => (self.expr(other)?, chain),
        };
        for step in chain {
            let counts_from_zero = matches!(value.sql_type, SqlType::Vector { .. });
            value = self.unless_vector(value)?;
            let mut position = |written: &Option<ast::Expr>, default| {
                let Some(written) = written else { return Ok(Typed::int4(default)) };
                let position =
                    self.expr(written).and_then(|given| self.coerce(given, SqlType::Int4, Context::Assignment))?;
                if counts_from_zero { self.call("+", vec![position, Typed::int4(1)]) } else { Ok(position) }
            };
            let (function, arguments) = match (step, value.sql_type) {
                (AccessExpr::Subscript(Subscript::Index { index }), SqlType::Jsonb) => {
                    ("->", vec![value, self.expr(index)?])
                }
                (AccessExpr::Subscript(Subscript::Index { index }), SqlType::Array(_)) => {
                    ("$subscript", vec![value, position(&Some(index.clone()), 0)?])
                }
                (
                    AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }),
                    SqlType::Array(_),
                ) => ("$slice", vec![value, position(lower_bound, 1)?, position(upper_bound, i32::MAX)?]),
                (AccessExpr::Subscript(_), other) => {
                    bail!(DatatypeMismatch, "cannot subscript type {} in this way", other.name())
                }
                (AccessExpr::Dot(_), _) => return Err(Error::unsupported("a field of this value")),
            };
            value = self.call(function, arguments)?;
        }
        Ok(value)
    }

    /// A part of a document as a value of another type. A string loses its quotes, and JSON's null is NULL.
    pub(super) fn unwrap_json(&mut self, value: Typed, to: SqlType) -> Result<Typed> {
        let text = self.call("#>>", vec![value.clone(), Typed::untyped(Some("{}".into()))])?;
        match to {
            SqlType::Jsonb => self.choose(vec![text.expr.is_null()], vec![Typed::untyped(None), value], "CASE"),
            SqlType::Array(_) => {
                let present =
                    self.choose(vec![text.expr.is_null().eq(lit(true))], vec![Typed::untyped(None), value], "CASE")?;
                let texts = self.call("$jsonb_array_elements_text", vec![present])?;
                self.coerce_loosely(texts, to, Context::Explicit)
            }
            _ => self.coerce_loosely(text, to, Context::Explicit),
        }
    }
}
