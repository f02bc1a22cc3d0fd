//! PostgreSQL's dialect with our additions, and with its precedences where sqlparser's differ.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

#[derive(Debug)]
pub struct Staddle;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

macro_rules! as_postgres {
    ($($method:ident($($argument:ident: $rust:ty),*) -> $returns:ty;)*) => {
        $(fn $method(&self, $($argument: $rust),*) -> $returns { POSTGRES.$method($($argument),*) })*
    };
}

impl Dialect for Staddle {
    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    as_postgres! {
        is_delimited_identifier_start(next: char) -> bool;
        is_identifier_start(next: char) -> bool;
        is_identifier_part(next: char) -> bool;
        is_custom_operator_part(next: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;
        prec_value(precedence: Precedence) -> u8;
        get_next_precedence(parser: &Parser<'_>) -> Option<Result<u8, ParserError>>;
    }

    supports! {
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_comment_optimizer_hint,
        supports_empty_projections,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_interval_options,
        supports_named_fn_args_with_expr_name,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_unicode_string_literal,
        supports_window_function_null_treatment_arg,
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        // A sign binds tighter than `^`.
        if parser.consume_token(&Token::Minus) {
            let operand = parser.parse_subexpr(self.prec_value(Precedence::Caret));
            return Some(operand.map(|operand| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(operand) }));
        }
        // sqlparser would take these as names of columns, and hide a missing expression.
        use Keyword::*;
        let reserved =
            [SELECT, FROM, WHERE, GROUP, ORDER, HAVING, UNION, AND, OR, THEN, WHEN, ELSE, END, AS, ON, LIMIT];
        parser.peek_one_of_keywords(&reserved).map(|_| parser.expected("an expression", parser.peek_token()))
    }

    fn parse_infix(&self, parser: &mut Parser<'_>, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        use Keyword::*;
        for negated in [false, true] {
            let not: &[Keyword] = if negated { &[NOT] } else { &[] };
            if parser.parse_keywords(&[&[IS], not, &[DISTINCT, FROM]].concat()) {
                let build = if negated { Expr::IsNotDistinctFrom } else { Expr::IsDistinctFrom };
                return Some(
                    parser.parse_subexpr(precedence).map(|right| build(Box::new(left.clone()), Box::new(right))),
                );
            }
            if parser.parse_keywords(&[not, &[BETWEEN, SYMMETRIC]].concat()) {
                return Some(parser.parse_between(left.clone(), negated).map(either_way_round));
            }
        }
        None
    }
}

fn either_way_round(between: Expr) -> Expr {
    let Expr::Between { expr, negated, low, high } = between.clone() else { return between };
    let reversed = Expr::Between { expr, negated, low: high, high: low };
    let op = if negated { BinaryOperator::And } else { BinaryOperator::Or };
    Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(between), op, right: Box::new(reversed) }))
}
