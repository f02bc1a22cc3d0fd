//! PostgreSQL's dialect with our additions, and with its precedences where sqlparser's differ.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr, JsonPath, JsonPathElem, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::{self, Keyword};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::respell::{PATH_OPERATOR, ends_table, keyword};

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

    /// In `x>-1` and `x>/* note */1`, the operator ends before the sign or the comment.
    fn is_custom_operator_part(&self, next: char) -> bool {
        POSTGRES.is_custom_operator_part(next) && !matches!(next, '+' | '-' | '/')
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        let [next, after] = [0, 1].map(|distance| &parser.peek_nth_token_ref(distance).token);
        Some(Ok(match next {
            _ if at_path(parser) => self.prec_value(Precedence::DoubleColon),
            _ if is_isnull(next) => self.prec_value(Precedence::Is),
            _ if is_alias(keyword(next), after) => self.prec_unknown(),
            _ => return POSTGRES.get_next_precedence(parser),
        }))
    }

    fn is_column_alias(&self, word: &Keyword, parser: &mut Parser<'_>) -> bool {
        *word != Keyword::ON && !keywords::RESERVED_FOR_COLUMN_ALIAS.contains(word)
            || is_alias(*word, &parser.peek_token_ref().token)
    }

    fn is_table_alias(&self, word: &Keyword, parser: &mut Parser<'_>) -> bool {
        !keywords::RESERVED_FOR_TABLE_ALIAS.contains(word) || is_alias(*word, &parser.peek_token_ref().token)
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        if let Some((op, precedence)) = prefix_operator(&parser.peek_token_ref().token) {
            parser.advance_token();
            let operand = parser.parse_subexpr(self.prec_value(precedence));
            return Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }));
        }
        if at_column_named_like_syntax(parser) {
            return Some(parser.parse_identifier().map(Expr::Identifier));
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
        if is_isnull(&parser.peek_token_ref().token) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        if parser.parse_keyword(COLLATE) {
            let collation = parser.parse_object_name(false);
            return Some(collation.map(|collation| Expr::Collate { expr: Box::new(left.clone()), collation }));
        }
        for negated in [false, true] {
            let not: &[Keyword] = if negated { &[NOT] } else { &[] };
            let opens = |distance: usize| parser.peek_nth_token_ref(not.len() + distance).token == Token::LParen;
            if opens(1) && opens(2) && parser.parse_keywords(&[not, &[IN]].concat()) {
                return Some(in_parentheses(parser, Box::new(left.clone()), negated));
            }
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

fn is_isnull(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull"))
}

/// Whether it is a word that only other dialects reserve, and stands where nothing but an alias can.
fn is_alias(word: Keyword, next: &Token) -> bool {
    use Keyword::*;
    let clauses = [CLUSTER, CONNECT, DISTRIBUTE, FORMAT, GLOBAL, OUTPUT, PARTITION, SAMPLE, SETTINGS, SORT, START];
    let others = [END, EXCLUDE, EXPLAIN, MATCH, MEMBER, OPEN, VALUES, VIEW];
    (clauses.contains(&word) || others.contains(&word))
        && (ends_table(next) || *next == Token::EOF || keyword(next) == FROM)
}

/// A sign binds tighter than `^`, and the others more loosely than `+`.
fn prefix_operator(token: &Token) -> Option<(UnaryOperator, Precedence)> {
    Some(match token {
        Token::Minus => (UnaryOperator::Minus, Precedence::Caret),
        Token::Tilde => (UnaryOperator::BitwiseNot, Precedence::PgOther),
        Token::AtSign => (UnaryOperator::PGAbs, Precedence::PgOther),
        Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, Precedence::PgOther),
        Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, Precedence::PgOther),
        _ => return None,
    })
}

/// As in `ORDER BY interval DESC`.
fn at_column_named_like_syntax(parser: &Parser<'_>) -> bool {
    use Token::*;
    match (keyword(&parser.peek_token_ref().token), &parser.peek_nth_token_ref(1).token) {
        (_, LParen) => false,
        (Keyword::INTERVAL, Minus) => keyword(&parser.peek_nth_token_ref(3).token) == Keyword::NoKeyword,
        (Keyword::INTERVAL, next) => !matches!(
            next,
            SingleQuotedString(_) | EscapedStringLiteral(_) | DollarQuotedString(_) | Number(..) | Placeholder(_)
        ),
        (word, _) => matches!(word, Keyword::EXISTS | Keyword::TRIM),
    }
}

/// After `IN`, at `((`. sqlparser would take the first of a list of subqueries for the only one.
fn in_parentheses(parser: &mut Parser<'_>, expr: Box<Expr>, negated: bool) -> Result<Expr, ParserError> {
    parser.advance_token();
    let whole = |parser: &mut Parser<'_>| {
        parser.parse_query().and_then(|query| parser.expect_token(&Token::RParen).map(|_| query))
    };
    if let Some(subquery) = parser.maybe_parse(whole)? {
        return Ok(Expr::InSubquery { expr, subquery, negated });
    }
    let list = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RParen).map(|_| Expr::InList { expr, list, negated })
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
