//! SQL text to [`Statement`]s. sqlparser reads queries and expressions; the statements around them are
//! read here, so that no clause is accepted that nothing acts on.

mod access;
mod alteration;
mod copy;
mod definition;
mod dialect;
mod formula;
mod grant;
mod history;
mod literals;
mod modification;
mod policy;
mod relations;
mod respell;
mod secrets;
mod session;
mod statement;
mod table;
mod tokens;
mod unload;
mod warehouse;

use sqlparser::ast::{Expr, Ident, ObjectName, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use staddle_catalog::{Error, Result, bail, error};

pub use self::access::*;
pub use self::alteration::*;
use self::dialect::Staddle;
pub(crate) use self::formula::{columns_named, rename_columns};
pub use self::grant::*;
pub use self::history::*;
pub use self::modification::*;
pub use self::policy::*;
pub(crate) use self::relations::rename_relations;
pub(crate) use self::respell::marker;
pub use self::secrets::{before_secret, has_login};
pub use self::statement::*;
pub use self::table::*;
pub(crate) use self::tokens::{STAGE_QUOTE, too_complex};
pub use self::warehouse::*;

pub const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// PostgreSQL cuts longer names short.
pub(crate) const MAX_NAME_BYTES: usize = 63;

/// First words of statements that PostgreSQL or this warehouse's own dialect has, and we do not run.
const UNSUPPORTED_STATEMENTS: &str = "call checkpoint cluster do import listen load notify reindex";

/// Each statement, with its own text.
pub fn parse(sql: &str) -> Result<Vec<Written<Statement>>> {
    let mut reader = Reader::new(sql)?;
    let mut statements = Vec::new();
    loop {
        while reader.symbol(Token::SemiColon) {}
        if *reader.peek() == Token::EOF {
            return Ok(statements);
        }
        statements.push(reader.written(Reader::statement)?);
        if !reader.at_end() {
            return Err(reader.unexpected());
        }
    }
}

pub fn only_statement(mut statements: Vec<Written<Statement>>) -> Result<Written<Statement>> {
    match statements.pop() {
        Some(statement) if statements.is_empty() => Ok(statement),
        Some(_) => bail!(SyntaxError, "cannot insert multiple commands into a prepared statement"),
        None => bail!(SyntaxError, "the query is empty"),
    }
}

pub fn parse_one(sql: &str) -> Result<Statement> {
    Ok(only_statement(parse(sql)?)?.parsed)
}

/// For SQL kept in the catalog.
pub(crate) fn parse_expr(sql: &str) -> Result<Expr> {
    Reader::new(sql)?.expr()
}

pub(crate) fn parse_type(sql: &str) -> Result<sqlparser::ast::DataType> {
    Reader::new(sql)?.with_parser(Parser::parse_data_type)
}

pub(crate) fn parse_query(sql: &str) -> Result<Box<Query>> {
    Reader::new(sql)?.query()
}

/// A list of names such as `a, "B"`, as settings hold them.
pub fn parse_name_list(text: &str) -> Result<Vec<String>> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    Reader::new(text)?.list(Reader::identifier)
}

/// Folds to lower case unless quoted.
pub(crate) fn normalize(ident: &Ident) -> String {
    let name = &ident.value[..ident.value.floor_char_boundary(MAX_NAME_BYTES)];
    if ident.quote_style.is_some() { name.to_owned() } else { name.to_ascii_lowercase() }
}

pub(crate) fn name_parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(normalize).collect()
}

/// The stage that a table's name refers to, if it starts with `@`.
pub(crate) fn stage_path(name: &ObjectName) -> Result<Option<StagePath>> {
    let reference = match name.0.first().and_then(|part| part.as_ident()) {
        Some(Ident { value, quote_style: Some(STAGE_QUOTE), .. }) => value.as_str(),
        Some(Ident { value, quote_style: Some('\''), .. }) if value.starts_with('@') => &value[1..],
        _ => return Ok(None),
    };
    let (stage, path) = reference.split_once('/').unwrap_or((reference, ""));
    let stage = Reader::new(stage).and_then(|mut reader| reader.name()).map_err(Error::without_location)?;
    Ok(Some(StagePath { stage: name_parts(&stage), path: path.to_owned() }))
}

pub(crate) fn check_collation(name: &ObjectName) -> Result<()> {
    match name_parts(name).pop().unwrap_or_default().as_str() {
        "C" | "POSIX" | "default" | "ucs_basic" => Ok(()),
        other => Err(Error::unsupported(format_args!("collation \"{other}\""))),
    }
}

impl Statement {
    /// `SELECT ... INTO` makes a table.
    fn of_query(mut query: Box<Query>) -> Self {
        let sqlparser::ast::SetExpr::Select(select) = query.body.as_mut() else { return Self::Query(query) };
        match select.into.take() {
            Some(into) => {
                let table = CreateTable { temporary: into.temporary, ..CreateTable::named(into.name) };
                Self::CreateTable(Box::new(CreateTable { query: Some(query), ..table }))
            }
            None => Self::Query(query),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'static>,
    sql: &'a str,
    /// The latest place whose offset was asked for, from which the next is counted.
    counted: (Location, usize),
}

impl<'a> Reader<'a> {
    fn new(sql: &'a str) -> Result<Self> {
        if sql.len() > MAX_STATEMENT_BYTES {
            bail!(ProgramLimitExceeded, "statement is longer than {MAX_STATEMENT_BYTES} bytes");
        }
        let tokens = Tokenizer::new(&Staddle, sql).tokenize_with_location().map_err(|cause| {
            error!(SyntaxError, "syntax error: {}", cause.message).at(cause.location.line, cause.location.column)
        })?;
        tokens::check_depth(&tokens)?;
        let parser = Parser::new(&Staddle).with_recursion_limit(3 * tokens::MAX_NESTING);
        Ok(Self {
            parser: parser
                .with_tokens_with_locations(respell::respell(literals::mend(tokens::join_stage_references(tokens)))),
            sql,
            counted: (Location::new(1, 1), 0),
        })
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.is_word(0, "with") || self.at_modification() {
            return self.with_statement();
        }
        if self.at_query() {
            return self.query().map(Statement::of_query);
        }
        let start = self.parser.next_token();
        let word = keyword_text(&start.token).unwrap_or_default();
        Ok(match word.as_str() {
            "create" => self.create()?,
            "alter" if let Some(token) = self.new_token()? => Statement::AddToken(token),
            "copy" => self.copy()?,
            "export" => self.export()?,
            "list" => Statement::List { stage: self.stage()?, pattern: self.assigned_string("pattern")? },
            "explain" => self.explain()?,
            _ => match self
                .definition(&word)?
                .map(Statement::Definition)
                .map_or_else(|| self.session_statement(&word), |found| Ok(Some(found)))?
            {
                Some(statement) => statement,
                None if UNSUPPORTED_STATEMENTS.split(' ').any(|known| known == word) => {
                    return Err(at(Error::unsupported(word.to_uppercase()), &start));
                }
                None => return Err(syntax_error(&start)),
            },
        })
    }

    fn at_query(&self) -> bool {
        *self.peek() == Token::LParen || ["select", "with", "values", "table"].iter().any(|word| self.is_word(0, word))
    }

    fn explain(&mut self) -> Result<Statement> {
        let (mut analyze, mut json) = (self.words("analyze") || self.words("analyse"), false);
        self.words("verbose");
        if *self.peek() == Token::LParen && !self.is_word(1, "select") {
            for (option, value) in self.parenthesized(|reader| reader.list(Self::option))? {
                match (option.as_str(), value.as_deref().map(str::to_ascii_lowercase).as_deref()) {
                    ("analyze" | "analyse", value) => analyze = boolean_option(&option, value)?,
                    ("format", Some(format @ ("text" | "json"))) => json = format == "json",
                    ("format", Some(format)) => {
                        return Err(Error::unsupported(format_args!("EXPLAIN in format {format}")));
                    }
                    ("buffers" | "verbose" | "costs" | "timing" | "summary", _) => {}
                    _ => bail!(SyntaxError, "unrecognized EXPLAIN option \"{option}\""),
                }
            }
        }
        if self.is_word(0, "explain") {
            return Err(self.unexpected());
        }
        Ok(Statement::Explain { statement: Box::new(self.statement()?), analyze, json })
    }

    /// `name [value]`
    fn option(&mut self) -> Result<(String, Option<String>)> {
        let name = self.identifier()?;
        Ok((name, if matches!(self.peek(), Token::Comma | Token::RParen) { None } else { Some(self.value()?) }))
    }

    /// A word, number or string, as text.
    fn value(&mut self) -> Result<String> {
        let sign = if self.symbol(Token::Minus) { "-" } else { "" };
        let token = self.parser.next_token();
        match token.token {
            Token::Word(word) => Ok(normalize(&word.into_ident(token.span))),
            Token::Number(digits, _) => Ok(format!("{sign}{digits}")),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Ok(text),
            Token::DollarQuotedString(text) => Ok(text.value),
            Token::Mul => Ok("*".into()),
            _ => Err(syntax_error(&token)),
        }
    }

    /// `name = value`, if `name` comes next.
    fn assigned_string(&mut self, name: &str) -> Result<Option<String>> {
        self.assignment(name).then(|| self.value()).transpose()
    }

    fn assignment(&mut self, name: &str) -> bool {
        let found = self.words(name);
        let _optional = found && self.symbol(Token::Eq);
        found
    }

    fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    fn at_end(&self) -> bool {
        matches!(self.peek(), Token::EOF | Token::SemiColon)
    }

    fn is_word(&self, ahead: usize, wanted: &str) -> bool {
        let next = &self.parser.peek_nth_token_ref(ahead).token;
        matches!(next, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    }

    /// Takes the words, separated by spaces, if all of them come next.
    fn words(&mut self, words: &str) -> bool {
        let found = words.split(' ').enumerate().all(|(ahead, word)| self.is_word(ahead, word));
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    /// Takes the first of these spellings that comes next, and gives its meaning.
    fn one_of<T: Copy>(&mut self, spellings: &[(&str, T)]) -> Option<T> {
        spellings.iter().find(|(words, _)| self.words(words)).map(|(_, meaning)| *meaning)
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.words(words) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Fails with "not supported" if one of these comes next.
    fn refuse(&mut self, features: &[&str]) -> Result<()> {
        let next = self.parser.peek_token();
        features
            .iter()
            .find(|feature| self.words(feature))
            .map_or(Ok(()), |feature| Err(at(Error::unsupported(feature.to_uppercase()), &next)))
    }

    fn symbol(&mut self, symbol: Token) -> bool {
        self.parser.consume_token(&symbol)
    }

    fn unexpected(&self) -> Error {
        syntax_error(self.parser.peek_token_ref())
    }

    fn parenthesized<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.with_parser(|parser| parser.expect_token(&Token::LParen))?;
        let value = inside(self)?;
        self.with_parser(|parser| parser.expect_token(&Token::RParen))?;
        Ok(value)
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.symbol(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(a, b)`, or nothing.
    fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.peek() == Token::LParen { self.parenthesized(|reader| reader.list(item)) } else { Ok(Vec::new()) }
    }

    fn optional_names(&mut self) -> Result<Vec<String>> {
        self.optional_list(Self::identifier)
    }

    fn identifier(&mut self) -> Result<String> {
        self.with_parser(Parser::parse_identifier).map(|ident| normalize(&ident))
    }

    fn name(&mut self) -> Result<ObjectName> {
        self.with_parser(|parser| parser.parse_object_name(false))
    }

    fn stage(&mut self) -> Result<StagePath> {
        let next = self.parser.peek_token();
        stage_path(&self.name()?)?.ok_or_else(|| syntax_error(&next).hint("A stage is written @name or @name/path."))
    }

    fn expr(&mut self) -> Result<Expr> {
        self.with_parser(Parser::parse_expr)
    }

    fn query(&mut self) -> Result<Box<Query>> {
        self.with_parser(Parser::parse_query)
    }

    fn written<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Written<T>> {
        let start = self.offset(self.parser.peek_token_ref().span.start);
        let parsed = read(self)?;
        // Respelling may have moved a token ahead of its place in the text.
        let end = self.offset(self.parser.peek_token_ref().span.start).max(start);
        Ok(Written { parsed, text: self.sql[start..end].trim_end().to_owned() })
    }

    /// Line 0 is the end of the text.
    fn offset(&mut self, location: Location) -> usize {
        if location.line == 0 {
            return self.sql.len();
        }
        let (mut at, mut offset) = if self.counted.0 <= location { self.counted } else { (Location::new(1, 1), 0) };
        for next in self.sql[offset..].chars() {
            if at >= location {
                break;
            }
            at = if next == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
            offset += next.len_utf8();
        }
        self.counted = (at, offset);
        offset
    }

    fn with_parser<T>(&mut self, read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        read(&mut self.parser).map_err(|cause| match cause {
            ParserError::RecursionLimitExceeded => too_complex(),
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => reword(&message),
        })
    }
}

fn keyword_text(token: &Token) -> Option<String> {
    match token {
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_lowercase()),
        _ => None,
    }
}

fn boolean_option(name: &str, value: Option<&str>) -> Result<bool> {
    value
        .map_or(Some(true), staddle_engine::values::parse_bool)
        .ok_or_else(|| error!(SyntaxError, "{name} requires a Boolean value"))
}

fn at(error: Error, token: &TokenWithSpan) -> Error {
    error.at(token.span.start.line, token.span.start.column)
}

fn near(token: &str) -> Error {
    match token {
        "EOF" => error!(SyntaxError, "syntax error at end of input"),
        _ => error!(SyntaxError, "syntax error at or near \"{token}\""),
    }
}

fn syntax_error(token: &TokenWithSpan) -> Error {
    at(near(&token.token.to_string()), token)
}

/// sqlparser says "Expected: x, found: y at Line: 1, Column: 2".
fn reword(message: &str) -> Error {
    let (message, place) = message.rsplit_once(" at Line: ").unwrap_or((message, ""));
    let (line, column) = place.split_once(", Column: ").unwrap_or_default();
    let error = match message.split_once(", found: ") {
        Some((expected, found)) => near(found).hint(format!("{}.", expected.replacen(':', "", 1))),
        None => error!(SyntaxError, "syntax error: {message}"),
    };
    error.at(line.parse().unwrap_or(0), column.parse().unwrap_or(0))
}
