//! Comparisons, of values, rows and lists.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use sqlparser::ast::BinaryOperator;
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType, bail, error};
use staddle_engine::Expression;
use staddle_engine::functions::cast::Context;

use super::Binder;
use super::coerce::{UNKNOWN_NUMERIC, common_type, needed_digits};
use super::document::is_loose;
use super::scope::{Typed, Untyped};
use crate::plans::{as_binary, combine, operands};

/// A shorter list is quicker as separate comparisons.
const MIN_HASHED_LIST: usize = 3;

pub fn comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::PGCustomBinaryOperator(parts) => {
            let all = [Operator::Eq, Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq];
            return all.into_iter().find(|known| parts.last() == Some(&known.to_string()));
        }
        _ => return None,
    })
}

/// `NOT expr`, with the `NOT` moved as far in as it goes.
pub fn negate(expr: Expr) -> Expr {
    if let Some((_, operator @ (Operator::And | Operator::Or), _)) = as_binary(&expr) {
        let opposite = if operator == Operator::And { Operator::Or } else { Operator::And };
        return combine(operands(expr, operator).into_iter().map(negate).collect(), opposite);
    }
    match expr {
        Expr::BinaryExpr(mut binary) if binary.op.negate().is_some() => {
            binary.op = binary.op.negate().unwrap_or(binary.op);
            Expr::BinaryExpr(binary)
        }
        Expr::InList(mut list) => {
            list.negated = !list.negated;
            Expr::InList(list)
        }
        Expr::Literal(datafusion::common::ScalarValue::Boolean(value), _) => {
            lit(datafusion::common::ScalarValue::Boolean(value.map(|value| !value)))
        }
        Expr::Not(inner) => *inner,
        Expr::IsNull(inner) => Expr::IsNotNull(inner),
        Expr::IsNotNull(inner) => Expr::IsNull(inner),
        other => !other,
    }
}

/// Whether equal values of the type can be held differently, or Arrow would put them in another order.
pub fn needs_key(sql_type: SqlType) -> bool {
    matches!(sql_type, SqlType::Interval | SqlType::Jsonb | SqlType::Array(_))
}

fn is_exact(value: &Typed) -> bool {
    value.sql_type.as_numeric().is_some() && !value.expr.is_volatile()
}

fn meet_as_numbers(left: &Typed, right: &Typed) -> bool {
    is_loose(left) && is_exact(right) || is_exact(left) && is_loose(right)
}

pub fn no_operator(signature: String) -> Error {
    error!(UndefinedFunction, "operator does not exist: {signature}")
        .hint("No operator matches the given name and argument types. You might need to add explicit type casts.")
}

impl Binder<'_> {
    /// A value that Arrow orders and equates as SQL does `value`.
    pub(super) fn comparable(&mut self, value: Typed) -> Result<Typed> {
        match value.sql_type {
            SqlType::Interval => self.call("$interval_span", vec![value]),
            SqlType::Record(_) => Err(Error::unsupported("comparing or sorting a row that is not written out")),
            other if needs_key(other) => self.call("$sort_key", vec![value]),
            _ => self.settle(value),
        }
    }

    /// Like [`Self::comparable`], for sorting: there Arrow would put a float's two zeros in order.
    pub(super) fn sortable(&mut self, value: Typed) -> Result<Typed> {
        if value.sql_type.is_float() { self.call("$float_key", vec![value]) } else { self.comparable(value) }
    }

    /// Converts values to one type in which they can be compared.
    fn comparables(&mut self, values: Vec<Typed>, operator: Operator) -> Result<Vec<Expr>> {
        // A parameter with no type may hold a number, which as text would put 10 before 9.
        let stays_json = matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
            && values.iter().any(|value| matches!(value.untyped, Some(Untyped::Parameter(_))));
        let mut values = if stays_json { values } else { self.matched_to_others(values)? };
        // A constant takes the first value's type where that changes nothing, so that a column stays bare.
        let leader = values.iter().find(|value| value.expr.as_literal().is_none()).map(|value| value.sql_type);
        for value in values.iter_mut().filter(|value| value.expr.as_literal().is_some() && value.untyped.is_none()) {
            let narrows = |to: &SqlType| {
                to.is_integer() && value.sql_type.is_integer()
                    || *to == SqlType::Date && value.sql_type == SqlType::Timestamp
            };
            if let Some(to) = leader.filter(narrows) {
                let narrowed = self.coerce(value.clone(), to, Context::Assignment)?;
                if self.coerce(narrowed.clone(), value.sql_type, Context::Assignment)?.expr == value.expr {
                    *value = narrowed;
                }
            }
        }
        let mismatch = |_| {
            let other = values.iter().find(|other| common_type([&values[0], other], "").is_err()).unwrap_or(&values[0]);
            no_operator(format!("{} {operator} {}", values[0].sql_type.name(), other.sql_type.name()))
        };
        let common = match common_type(&values, "").map_err(mismatch)? {
            // Only two reals compare as reals.
            SqlType::Float4
                if values.iter().any(|value| value.untyped.is_none() && value.sql_type != SqlType::Float4) =>
            {
                SqlType::Float8
            }
            SqlType::Varchar(_)
                if values.iter().any(|value| matches!(value.sql_type, SqlType::Char(_)))
                    && values.iter().all(|value| value.sql_type != SqlType::Text || value.untyped.is_some()) =>
            {
                SqlType::Char(None)
            }
            common => common,
        };
        // A column beside a constant stays as it is, for pruning's sake.
        if let ([left, right], SqlType::Numeric(room)) = (&values[..], common) {
            let outgrows = |value: &Typed, other: &Typed| {
                needed_digits(value).is_some_and(|own| own.integer_digits() > room.integer_digits())
                    && other.expr.as_literal().is_none()
            };
            if let Some(side) = [outgrows(left, right), outgrows(right, left)].iter().position(|outgrows| *outgrows) {
                let number = self.coerce_loosely(values[side].clone(), SqlType::NUMERIC, Context::Implicit)?;
                let nullable = number.nullable;
                values[side] = Typed { nullable, ..self.apply("$saturated", 0, vec![number], common)? };
            }
        }
        let convert = |value| self.coerce(value, common, Context::Implicit).and_then(|value| self.comparable(value));
        values.into_iter().map(convert).map(|value| Ok(value?.expr)).collect()
    }

    /// A loose value is rounded on becoming a numeric. So what it meets is rounded alike, and floats settle a tie.
    fn rounded_and_float(&mut self, value: Typed) -> Result<[Typed; 2]> {
        let float = self.tightened(vec![value.clone()], SqlType::Float8)?.remove(0);
        let mut rounded = self.tightened(vec![value], SqlType::NUMERIC)?.remove(0);
        if rounded.sql_type.as_numeric().is_some_and(|numeric| numeric.scale > UNKNOWN_NUMERIC.scale) {
            let declared = Numeric { style: NumericStyle::Declared, ..UNKNOWN_NUMERIC };
            rounded = self.coerce(rounded, SqlType::Numeric(declared), Context::Explicit)?;
        }
        Ok([rounded, self.coerce(float, SqlType::Float8, Context::Implicit)?])
    }

    /// Pairs that compare field by field as the two values do, and in which a loose value has taken its type.
    pub(super) fn typed_pairs(&mut self, left: Typed, right: Typed) -> Result<Vec<(Typed, Typed)>> {
        if meet_as_numbers(&left, &right) {
            return Ok(self.rounded_and_float(left)?.into_iter().zip(self.rounded_and_float(right)?).collect());
        }
        let mut both = self.matched_to_others(vec![left, right])?;
        Ok(vec![(both.remove(0), both.remove(0))])
    }

    pub(super) fn compare(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Expr> {
        if meet_as_numbers(&left, &right) {
            let (left, right) = (self.rounded_and_float(left)?, self.rounded_and_float(right)?);
            return self.compare_rows(&left, operator, &right);
        }
        let mut sides = self.comparables(vec![left, right], operator)?;
        let is_constant = sides.iter().all(|side| side.as_literal().is_some());
        let is_zero = |side: &Expr| {
            matches!(side.as_literal(), Some(ScalarValue::Float64(Some(0.0)) | ScalarValue::Float32(Some(0.0))))
        };
        let (has_zero, left, right) = (sides.iter().any(is_zero), sides.remove(0), sides.remove(0));
        // DataFusion gathers equalities into a list, in which a float's two zeros differ.
        let comparison = match operator {
            Operator::Eq if has_zero && !left.is_volatile() => left.clone().gt_eq(right.clone()).and(left.lt_eq(right)),
            Operator::NotEq if has_zero && !left.is_volatile() => left.clone().gt(right.clone()).or(left.lt(right)),
            _ => binary_expr(left, operator, right),
        };
        Ok(if is_constant { lit(Expression::evaluate_constant(&comparison)?) } else { comparison })
    }

    /// Compares rows field by field. A row of one is just its value.
    pub(super) fn compare_rows(&mut self, left: &[Typed], operator: Operator, right: &[Typed]) -> Result<Expr> {
        if left.len() != right.len() {
            bail!(SyntaxError, "unequal number of entries in row expressions");
        }
        let mut compare = |field: usize, operator| self.compare(left[field].clone(), operator, right[field].clone());
        let (strict, joiner) = match operator {
            Operator::Eq | Operator::IsNotDistinctFrom => (None, Operator::And),
            Operator::NotEq | Operator::IsDistinctFrom => (None, Operator::Or),
            Operator::Lt | Operator::LtEq => (Some(Operator::Lt), Operator::Or),
            _ => (Some(Operator::Gt), Operator::Or),
        };
        let Some((strict, last)) = strict.zip(left.len().checked_sub(1)) else {
            return Ok(combine((0..left.len()).map(|field| compare(field, operator)).collect::<Result<_>>()?, joiner));
        };
        (0..last).rev().try_fold(compare(last, operator)?, |later, field| {
            Ok(compare(field, strict)?.or(compare(field, Operator::Eq)?.and(later)))
        })
    }

    pub(super) fn in_list(&mut self, value: Vec<Typed>, mut list: Vec<Vec<Typed>>) -> Result<Expr> {
        let value: Vec<Typed> = value.into_iter().map(|field| self.evaluated_once(field)).collect();
        // Several constants take the value's type, which for a real is not what `=` would do.
        if matches!(value.as_slice(), [only] if only.sql_type == SqlType::Float4) && list.len() > 1 {
            for item in list
                .iter_mut()
                .flatten()
                .filter(|item| item.sql_type.as_numeric().is_some() && item.expr.as_literal().is_some())
            {
                *item = self.coerce(item.clone(), SqlType::Float4, Context::Implicit)?;
            }
        }
        // One float makes it a list of floats, whose two zeros hash differently.
        let is_hashable = |item: &Vec<Typed>| match item.as_slice() {
            [only] => only.expr.as_literal().is_some() && !only.sql_type.is_float(),
            _ => false,
        };
        if let [only] = value.as_slice()
            && !only.sql_type.is_float()
            && list.len() >= MIN_HASHED_LIST
            && list.iter().all(is_hashable)
        {
            let all: Vec<Typed> = value.iter().chain(list.iter().flatten()).cloned().collect();
            if !is_loose(only) || !all[1..].iter().all(is_exact) {
                return self.first_in_rest(all);
            }
            let (mut rounded, mut floats) = (Vec::new(), Vec::new());
            for value in all {
                let [number, float] = self.rounded_and_float(value)?;
                rounded.push(number);
                floats.push(self.sortable(float)?);
            }
            return Ok(self.first_in_rest(rounded)?.and(self.first_in_rest(floats)?));
        }
        let matches = list.iter().map(|item| self.compare_rows(&value, Operator::Eq, item));
        Ok(combine(matches.collect::<Result<_>>()?, Operator::Or))
    }

    fn first_in_rest(&mut self, values: Vec<Typed>) -> Result<Expr> {
        let mut exprs = self.comparables(values, Operator::Eq)?;
        Ok(exprs.remove(0).in_list(exprs, false))
    }
}
