//! PostgreSQL's dialect with our additions, and with its precedences where sqlparser's differ.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr, JsonPath, JsonPathElem, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::respell::PATH_OPERATOR;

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
        supports_named_fn_args_with_rarrow_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_window_function_null_treatment_arg,
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        if at_path(parser) {
            Some(Ok(self.prec_value(Precedence::DoubleColon)))
        } else {
            POSTGRES.get_next_precedence(parser)
        }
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
        if at_path(parser) {
            return Some(path(parser).map(|path| Expr::JsonAccess { value: Box::new(left.clone()), path }));
        }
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

fn at_path(parser: &Parser<'_>) -> bool {
    matches!(&parser.peek_token_ref().token, Token::CustomBinaryOperator(symbol) if symbol == PATH_OPERATOR)
}

/// `:items[0].sku`, whose keys keep their case.
fn path(parser: &mut Parser<'_>) -> Result<JsonPath, ParserError> {
    let key = |parser: &mut Parser<'_>| {
        parser.parse_identifier().map(|key| JsonPathElem::Dot { quoted: key.quote_style.is_some(), key: key.value })
    };
    parser.advance_token();
    let mut path = vec![key(parser)?];
    loop {
        if parser.consume_token(&Token::Period) {
            path.push(key(parser)?);
        } else if parser.consume_token(&Token::LBracket) {
            path.push(JsonPathElem::Bracket { key: parser.parse_expr()? });
            parser.expect_token(&Token::RBracket)?;
        } else {
            return Ok(JsonPath { path });
        }
    }
}

fn either_way_round(between: Expr) -> Expr {
    let Expr::Between { expr, negated, low, high } = between.clone() else { return between };
    let reversed = Expr::Between { expr, negated, low: high, high: low };
    let op = if negated { BinaryOperator::And } else { BinaryOperator::Or };
    Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(between), op, right: Box::new(reversed) }))
}
