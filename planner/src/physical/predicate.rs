//! What a filter says about single columns, for pruning and for filtering on codes.

use std::ops::RangeInclusive;

use datafusion::logical_expr::{Expr, Operator};
use staddle_catalog::{ColumnId, SqlType};
use staddle_engine::values::Zone;
use staddle_engine::values::datetime::MICROS_PER_DAY;
use staddle_engine::values::interval::Unit;
use staddle_storage::prune::Condition;
use staddle_storage::stats::Bound;

use crate::plans::{as_binary, as_function, as_integer, column_name};

/// As `column operator constant`, whichever way round it is written.
fn column_comparison(condition: &Expr) -> Option<(&str, Operator, &Expr)> {
    let (left, operator, right) = as_binary(condition)?;
    let (column, operator, constant) =
        if left.as_literal().is_some() { (right, operator.swap()?, left) } else { (left, operator, right) };
    Some((column_name(column)?, operator, constant))
}

/// The column and range, if the condition says exactly that the one is in the other.
pub fn integer_range(condition: &Expr) -> Option<(&str, RangeInclusive<i128>)> {
    let (name, operator, constant) = column_comparison(condition)?;
    Some((name, range_of(operator, constant)?))
}

fn range_of(operator: Operator, constant: &Expr) -> Option<RangeInclusive<i128>> {
    let value = as_integer(constant)?;
    Some(match operator {
        Operator::Eq => value..=value,
        Operator::Lt => i128::MIN..=value - 1,
        Operator::LtEq => i128::MIN..=value,
        Operator::Gt => value + 1..=i128::MAX,
        Operator::GtEq => value..=i128::MAX,
        _ => return None,
    })
}

/// For a comparison of a time that has been rounded down or cast, as in `date(at) = '2030-01-31'`: the
/// column, and a range that it must be in.
fn rounded_range<'e>(
    (left, operator, right): (&'e Expr, Operator, &'e Expr),
) -> Option<(&'e str, RangeInclusive<i128>)> {
    const DAY: i128 = MICROS_PER_DAY as i128;
    let (mut value, range) = if left.as_literal().is_some() {
        (right, range_of(operator.swap()?, left)?)
    } else {
        (left, range_of(operator, right)?)
    };
    // Infinity is held as the greatest number, which scaling would lose.
    let constant = as_integer(if left.as_literal().is_some() { left } else { right })?;
    (constant.unsigned_abs() != i32::MAX as u128
        && constant != i32::MIN.into()
        && constant.unsigned_abs() < i64::MAX as u128)
        .then_some(())?;
    let (mut low, mut high) = range.into_inner();
    while let Some((function, arguments)) = as_function(value) {
        let (from, to) = (*function.types.last()?, function.returns);
        let offset = if function.zone != Zone::UTC && [from, to].contains(&SqlType::TimestampTz) { DAY } else { 0 };
        (low, high) = match (function.name.as_str(), arguments, from, to) {
            ("$cast" | "$assign", _, SqlType::Timestamp | SqlType::TimestampTz, SqlType::Date) => (
                low.saturating_mul(DAY).saturating_sub(offset),
                high.saturating_mul(DAY).saturating_add(DAY - 1 + offset),
            ),
            ("$cast" | "$assign", _, SqlType::Date, SqlType::Timestamp | SqlType::TimestampTz) => {
                (low.saturating_sub(offset).div_euclid(DAY), high.saturating_add(offset).div_euclid(DAY))
            }
            ("date_trunc", [unit, _], SqlType::Timestamp | SqlType::TimestampTz, _) => {
                let unit = Unit::parse(unit.as_literal()?.try_as_str()??)?;
                let longest = [(Unit::Day, 1), (Unit::Week, 7), (Unit::Month, 31), (Unit::Year, 366)];
                let (_, days) = longest.into_iter().find(|(known, _)| unit <= *known)?;
                (low, high.saturating_add(days * DAY - 1 + offset))
            }
            _ => return None,
        };
        value = arguments.last()?;
    }
    Some((column_name(value)?, low..=high))
}

fn bound(constant: &Expr) -> Option<Bound> {
    as_integer(constant).map(Bound::Integer).or_else(|| Some(Bound::Text(constant.as_literal()?.try_as_str()??.into())))
}

/// Something that statistics can rule out, and that is true wherever `filter` is.
pub fn pruning_condition(filter: &Expr, id_of: &impl Fn(&str) -> Option<ColumnId>) -> Condition {
    let between = |name: &str, low, high| Some(Condition::Between { column: id_of(name)?, low, high });
    let condition = || match (filter, as_binary(filter)) {
        (_, Some((left, Operator::And, right))) => {
            Some(Condition::All(vec![pruning_condition(left, id_of), pruning_condition(right, id_of)]))
        }
        (_, Some((left, Operator::Or, right))) => {
            Some(Condition::Any(vec![pruning_condition(left, id_of), pruning_condition(right, id_of)]))
        }
        _ if let Some((name, range)) = integer_range(filter) => {
            between(name, Some(Bound::Integer(*range.start())), Some(Bound::Integer(*range.end())))
        }
        _ if let Some((name, range)) = as_binary(filter).and_then(rounded_range) => {
            between(name, Some(Bound::Integer(*range.start())), Some(Bound::Integer(*range.end())))
        }
        _ if let Some((name, operator, constant)) = column_comparison(filter) => match operator {
            Operator::Eq => between(name, bound(constant), bound(constant)),
            Operator::Lt | Operator::LtEq => between(name, None, bound(constant)),
            Operator::Gt | Operator::GtEq => between(name, bound(constant), None),
            _ => None,
        },
        (Expr::InList(list), _) if !list.negated => {
            let name = column_name(&list.expr)?;
            list.list
                .iter()
                .map(|item| between(name, bound(item), bound(item)))
                .collect::<Option<_>>()
                .map(Condition::Any)
        }
        (Expr::IsNull(operand), _) => id_of(column_name(operand)?).map(Condition::IsNull),
        (Expr::IsNotNull(operand), _) => between(column_name(operand)?, None, None),
        _ => None,
    };
    condition().unwrap_or(Condition::ALWAYS)
}
