//! What a filter says about single columns, for pruning and for filtering on codes.

use std::ops::RangeInclusive;

use datafusion::logical_expr::{Expr, Operator};
use staddle_catalog::ColumnId;

use staddle_storage::hot::MAX_RUNS;
use staddle_storage::prune::Condition;
use staddle_storage::stats::Bound;

use crate::plans::{as_binary, as_integer, column_name, columns_in, replace, visit, with_constant_last};

pub type Ranges = Vec<RangeInclusive<i128>>;

/// As `column operator constant`, whichever way round it is written.
fn column_comparison(condition: &Expr) -> Option<(&str, Operator, &Expr)> {
    let (column, operator, constant) = with_constant_last(condition)?;
    Some((column_name(column)?, operator, constant))
}

/// The column and range, if the condition says exactly that the one is in the other.
fn integer_range(condition: &Expr) -> Option<(&str, RangeInclusive<i128>)> {
    let (name, operator, constant) = column_comparison(condition)?;
    Some((name, range_of(operator, constant)?))
}

/// The ranges, if the condition says exactly that its one column is in one of a few.
pub fn integer_ranges(condition: &Expr) -> Option<Ranges> {
    let ranges = match (condition, as_binary(condition)) {
        _ if columns_in([condition]).len() != 1 => return None,
        (_, Some((left, Operator::Or, right))) => [integer_ranges(left)?, integer_ranges(right)?].concat(),
        (_, Some((left, Operator::And, right))) => intersect(&integer_ranges(left)?, &integer_ranges(right)?),
        (Expr::InList(list), _) if !list.negated && column_name(&list.expr).is_some() => {
            list.list.iter().map(|item| range_of(Operator::Eq, item)).collect::<Option<_>>()?
        }
        _ => match column_comparison(condition)? {
            (_, Operator::NotEq, constant) => {
                vec![range_of(Operator::Lt, constant)?, range_of(Operator::Gt, constant)?]
            }
            (_, operator, constant) => vec![range_of(operator, constant)?],
        },
    };
    (ranges.len() <= MAX_RUNS).then_some(ranges)
}

pub fn intersect(left: &[RangeInclusive<i128>], right: &[RangeInclusive<i128>]) -> Ranges {
    let overlaps = left
        .iter()
        .flat_map(|left| right.iter().map(|right| *left.start().max(right.start())..=*left.end().min(right.end())));
    overlaps.filter(|overlap| !overlap.is_empty()).collect()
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
    condition().or_else(|| through_case(filter, id_of)).unwrap_or(Condition::ALWAYS)
}

/// Where `a` is always NULL, `CASE WHEN a IS NULL THEN b ... END` is `b`. A path whose cast may fail has this form.
fn through_case(filter: &Expr, id_of: &impl Fn(&str) -> Option<ColumnId>) -> Option<Condition> {
    let mut found = None;
    visit(filter, |part| {
        if let Expr::Case(case) = part
            && let (None, [(when, then)]) = (&case.expr, case.when_then_expr.as_slice())
            && let (Expr::IsNull(tested), Expr::Column(_)) = (when.as_ref(), then.as_ref())
            && let Some(column) = column_name(tested).and_then(id_of)
        {
            found = Some((part, column, then.as_ref()));
        }
    });
    let (case, column, value): (&Expr, ColumnId, &Expr) = found?;
    let plain = replace(filter.clone(), |part| (part == case).then(|| value.clone())).ok()?;
    Some(Condition::Any(vec![Condition::Between { column, low: None, high: None }, pruning_condition(&plain, id_of)]))
}
