//! Work on the token stream before parsing: limits, and stage references.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};
use staddle_catalog::{Result, error};

/// Marks the identifier that a stage reference becomes. No client can write it, and sqlparser can print it.
pub const STAGE_QUOTE: char = '`';
pub const MAX_NESTING: usize = 200;
/// Operators in a row make a tree as deep as the row is long, which even dropping would recurse through.
const MAX_CHAIN: usize = 20_000;

pub fn too_complex() -> staddle_catalog::Error {
    error!(StatementTooComplex, "statement is too deeply nested")
        .detail(format!("The limits are {MAX_NESTING} levels of nesting and {MAX_CHAIN} operators in one expression."))
}

pub fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    // For each open bracket, and the statement: the depth at its start, and the set operations since.
    let (mut levels, mut depth) = (vec![(0, 0)], 0);
    let mut negations = 0;
    for token in tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        // sqlparser would report too many of these in a row as a syntax error.
        negations =
            if matches!(&token.token, Token::Word(word) if word.keyword == Keyword::NOT) { negations + 1 } else { 0 };
        let last = levels.len() - 1;
        match &token.token {
            Token::LParen | Token::LBracket => levels.push((depth + 1, 0)),
            Token::RParen | Token::RBracket if last > 0 => depth = levels.pop().map_or(0, |level| level.0),
            Token::Comma => depth = levels[last].0 + levels[last].1,
            Token::SemiColon => (levels, depth) = (vec![(0, 0)], 0),
            Token::Word(word) => match word.keyword {
                Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT => {
                    levels[last].1 += 1;
                    depth = levels[last].0 + levels[last].1;
                }
                Keyword::NoKeyword => {}
                _ => depth += 1,
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Period => {}
            _ => depth += 1,
        }
        if levels.len() + negations > MAX_NESTING || depth > MAX_CHAIN {
            return Err(too_complex());
        }
    }
    Ok(())
}

/// Turns `@stage/path` into one identifier where a table or location is expected. Elsewhere `@` is an operator.
pub fn join_stage_references(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::*;
    if !tokens.iter().any(|token| token.token == Token::AtSign) {
        return tokens;
    }
    let (mut joined, mut in_from, mut expects_table) = (Vec::with_capacity(tokens.len()), vec![false], false);
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        let last = in_from.len() - 1;
        expects_table = match &token.token {
            Token::Whitespace(_) => expects_table,
            Token::AtSign if expects_table => {
                let continues = |next: &TokenWithSpan| {
                    !matches!(
                        next.token,
                        Token::Whitespace(_) | Token::RParen | Token::LParen | Token::Comma | Token::SemiColon
                    )
                };
                let mut value = String::new();
                while let Some(next) = tokens.next_if(continues) {
                    value += &next.token.to_string();
                    token.span.end = next.span.end;
                }
                token.token = Token::Word(Word { value, quote_style: Some(STAGE_QUOTE), keyword: NoKeyword });
                false
            }
            Token::Word(word) => {
                in_from[last] =
                    word.keyword == FROM || in_from[last] && !matches!(word.keyword, SELECT | WHERE | GROUP | ORDER);
                matches!(word.keyword, FROM | JOIN | INTO | LIST)
            }
            Token::Comma => in_from[last],
            other => {
                in_from.extend((*other == Token::LParen).then_some(false));
                in_from.truncate(if *other == Token::RParen { last.max(1) } else { usize::MAX });
                false
            }
        };
        joined.push(token);
    }
    joined
}
