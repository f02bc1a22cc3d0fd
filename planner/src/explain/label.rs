//! Expressions as a person would write them.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator};
use staddle_catalog::SqlType;
use staddle_engine::values::{Zone, text_of};
use staddle_storage::types::holding_type;

use crate::plans::{as_binary, as_function, display_name};

const MAX_LABEL_BYTES: usize = 200;
const MAX_LIST_ITEMS: usize = 20;

pub fn label(expr: &Expr) -> String {
    let text = match (expr, as_function(expr), as_binary(expr)) {
        (Expr::Column(column) | Expr::OuterReferenceColumn(_, column), ..) => display_name(&column.name).into(),
        (Expr::Alias(alias), ..) => label(&alias.expr),
        (Expr::Literal(value, _), ..) => constant(value),
        (Expr::Not(inner), ..) => format!("NOT {}", operand(inner)),
        (Expr::IsNull(inner), ..) => format!("{} IS NULL", operand(inner)),
        (Expr::IsNotNull(inner), ..) => format!("{} IS NOT NULL", operand(inner)),
        (Expr::InList(items), ..) => {
            format!("{} {}IN ({})", operand(&items.expr), if items.negated { "NOT " } else { "" }, list(&items.list))
        }
        (Expr::Case(case), ..) => {
            let branches = case
                .when_then_expr
                .iter()
                .take(MAX_LIST_ITEMS)
                .map(|(when, then)| format!(" WHEN {} THEN {}", label(when), label(then)));
            format!(
                "CASE{} END",
                branches
                    .chain(case.else_expr.iter().map(|otherwise| format!(" ELSE {}", label(otherwise))))
                    .collect::<String>()
            )
        }
        (Expr::AggregateFunction(call), ..) => call_label(call.func.name(), &call.params.args),
        (Expr::WindowFunction(call), ..) => call_label(call.fun.name(), &call.params.args),
        (_, Some((function, arguments)), _) => match (function.name.as_str(), arguments) {
            ("$cast" | "$assign", [value]) if !function.returns.same_base(function.types[0]) => {
                format!("{}::{}", operand(value), function.returns.internal_name())
            }
            ("$cast" | "$assign" | "$signed" | "$float_key" | "$key_float" | "$sort_key", [value]) => label(value),
            ("$extract", [field, source, _]) => format!("extract({} FROM {})", label(field), label(source)),
            (name @ ("~~" | "~~*"), [text, pattern, _]) => {
                format!("{} {}LIKE {}", operand(text), if name == "~~" { "" } else { "I" }, operand(pattern))
            }
            (name, [left, right]) if is_symbol(name) => format!("{} {name} {}", operand(left), operand(right)),
            (name, _) => call_label(name, arguments),
        },
        (_, _, Some((left, operator @ (Operator::And | Operator::Or), right))) => {
            let side = |side: &Expr| {
                if operator == Operator::And && matches!(as_binary(side), Some((_, Operator::Or, _))) {
                    operand(side)
                } else {
                    label(side)
                }
            };
            format!("{} {operator} {}", side(left), side(right))
        }
        (_, _, Some((left, operator, right))) => format!("{} {operator} {}", label(left), label(right)),
        _ => "?".into(),
    };
    if text.len() > MAX_LABEL_BYTES {
        format!("{}...", &text[..text.floor_char_boundary(MAX_LABEL_BYTES)])
    } else {
        text
    }
}

pub fn list<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> String {
    let mut labels: Vec<String> = exprs.into_iter().take(MAX_LIST_ITEMS + 1).map(label).collect();
    labels.iter_mut().skip(MAX_LIST_ITEMS).for_each(|extra| *extra = "...".into());
    labels.join(", ")
}

pub fn call_label(name: &str, arguments: &[Expr]) -> String {
    match (name, arguments) {
        ("count", [Expr::Literal(..)]) => "count(*)".into(),
        _ => format!(
            "{}({})",
            name.trim_start_matches('$')
                .trim_start_matches("exact_")
                .trim_start_matches("recomputed_")
                .trim_start_matches("float_"),
            list(arguments)
        ),
    }
}

fn is_symbol(name: &str) -> bool {
    !name.contains(char::is_alphabetic)
}

fn operand(expr: &Expr) -> String {
    let is_compound =
        as_binary(expr).is_some() || as_function(expr).is_some_and(|(function, _)| is_symbol(&function.name));
    if is_compound { format!("({})", label(expr)) } else { label(expr) }
}

fn constant(value: &ScalarValue) -> String {
    let sql_type = match value {
        ScalarValue::Boolean(Some(value)) => return value.to_string(),
        ScalarValue::Decimal64(..) | ScalarValue::Decimal128(..) => Some(SqlType::NUMERIC),
        _ => holding_type(&value.data_type()),
    };
    match sql_type.zip(value.to_array().ok()).and_then(|(sql_type, array)| text_of(&array, 0, sql_type, Zone::UTC)) {
        Some(text) if sql_type.is_some_and(SqlType::is_number) => text,
        Some(text) => format!("'{}'", text.replace('\'', "''")),
        None => "NULL".into(),
    }
}
