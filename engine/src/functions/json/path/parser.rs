//! Parsing a path. Strings and numbers are spelled as in JSON.

use std::cmp::Ordering;
use std::sync::Arc;

use regex::Regex;
use staddle_catalog::{Error, Result, bail, error};

use super::{Chain, Comparison, Path, Predicate, Start, Step, Subscript};
use crate::functions::pattern;
use crate::values::json::{Number, Tree, deeper, is_name_character, read_number, read_string, take};

/// An operator comes before any that it starts with.
const COMPARISONS: [(&str, Comparison); 7] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<>", Ordering::is_ne),
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

const UNSUPPORTED_METHODS: &str = "abs bigint boolean ceiling date datetime decimal double floor integer keyvalue \
    number string time time_tz timestamp timestamp_tz";

pub(super) fn parse(text: &str) -> Result<Path> {
    if text.trim_ascii().is_empty() {
        bail!(InvalidTextRepresentation, "invalid input syntax for type jsonpath: \"{text}\"");
    }
    let mut parser = Parser { rest: text, depth: 0, filters: 0 };
    let is_lax = parser.word("lax") || !parser.word("strict");
    let chain = parser.expression()?;
    if parser.peek().is_some() { Err(parser.unexpected()) } else { Ok(Path { is_lax, chain }) }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    /// How many filters are open. Outside them `@` means nothing.
    filters: usize,
}

fn chain_from(start: Start) -> Chain {
    Chain { start, steps: Vec::new() }
}

fn chain_of(predicate: Predicate) -> Chain {
    chain_from(Start::Predicate(Box::new(predicate)))
}

impl<'a> Parser<'a> {
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.chars().next()
    }

    fn take(&mut self, token: &str) -> bool {
        take(&mut self.rest, token)
    }

    fn require(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Empty if no name is next.
    fn name(&mut self) -> &'a str {
        let text = self.rest.trim_ascii_start();
        self.rest = text.trim_start_matches(is_name_character);
        &text[..text.len() - self.rest.len()]
    }

    fn word(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        let is_next = self.name().eq_ignore_ascii_case(keyword);
        if !is_next {
            self.rest = before;
        }
        is_next
    }

    fn unexpected(&mut self) -> Error {
        match self.peek() {
            Some('+' | '-' | '*' | '/' | '%') => Error::unsupported("arithmetic in a JSON path"),
            Some(next) => error!(SyntaxError, "syntax error at or near \"{next}\" of jsonpath input"),
            None => error!(SyntaxError, "syntax error at end of jsonpath input"),
        }
    }

    fn string(&mut self) -> Result<String> {
        if self.peek() == Some('$') {
            return Err(Error::unsupported("a variable in a JSON path"));
        }
        Ok(read_string(&mut self.rest)
            .map_err(|_| error!(SyntaxError, "invalid string in jsonpath input"))?
            .into_owned())
    }

    fn number(&mut self) -> Result<Option<Number>> {
        self.rest = self.rest.trim_ascii_start();
        if !matches!(self.rest.as_bytes(), [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) {
            return Ok(None);
        }
        read_number(&mut self.rest).map(Some).map_err(|_| error!(SyntaxError, "invalid number in jsonpath input"))
    }

    /// A predicate too is parsed as a chain, since a parenthesis does not say which of the two it opens.
    fn expression(&mut self) -> Result<Chain> {
        self.depth = deeper(self.depth)?;
        let chain =
            self.joined("||", Predicate::Any, |parser| parser.joined("&&", Predicate::All, Self::comparison))?;
        self.depth -= 1;
        Ok(chain)
    }

    fn parenthesized(&mut self) -> Result<Chain> {
        self.require("(")?;
        let chain = self.expression()?;
        self.require(")")?;
        Ok(chain)
    }

    fn predicate(&mut self, chain: Chain) -> Result<Predicate> {
        match chain.start {
            Start::Predicate(predicate) if chain.steps.is_empty() => Ok(*predicate),
            _ => Err(self.unexpected()),
        }
    }

    fn joined(
        &mut self,
        operator: &str,
        join: fn(Vec<Predicate>) -> Predicate,
        operand: impl Fn(&mut Self) -> Result<Chain>,
    ) -> Result<Chain> {
        let (mut last, mut parts) = (operand(self)?, Vec::new());
        while self.take(operator) {
            parts.push(self.predicate(last)?);
            last = operand(self)?;
        }
        if parts.is_empty() {
            return Ok(last);
        }
        parts.push(self.predicate(last)?);
        Ok(chain_of(join(parts)))
    }

    fn comparison(&mut self) -> Result<Chain> {
        if self.take("!") {
            let operand = self.chain()?;
            return Ok(chain_of(Predicate::Not(Box::new(self.predicate(operand)?))));
        }
        let left = self.chain()?;
        let comparison = COMPARISONS.into_iter().find(|(operator, _)| self.take(operator));
        if let Some((_, comparison)) = comparison {
            Ok(chain_of(Predicate::Compare(left, comparison, self.chain()?)))
        } else if self.word("starts") {
            self.require("with")?;
            Ok(chain_of(Predicate::StartsWith(left, self.string()?)))
        } else if self.word("like_regex") {
            let expression = self.string()?;
            let flags = if self.word("flag") { self.string()? } else { String::new() };
            Ok(chain_of(Predicate::Like(left, compile_regex(&expression, &flags)?)))
        } else if self.word("is") {
            Err(Error::unsupported("\"is unknown\" in a JSON path"))
        } else {
            Ok(left)
        }
    }

    fn chain(&mut self) -> Result<Chain> {
        let mut chain = if self.peek() == Some('(') { self.parenthesized()? } else { chain_from(self.start()?) };
        while let Some(step) = self.step()? {
            chain.steps.push(step);
        }
        Ok(chain)
    }

    fn start(&mut self) -> Result<Start> {
        if self.take("$") {
            if self.rest.starts_with(|next: char| is_name_character(next) || next == '"') {
                return Err(Error::unsupported("a variable in a JSON path"));
            }
            Ok(Start::Root)
        } else if self.take("@") {
            if self.filters == 0 {
                bail!(SyntaxError, "@ is not allowed in root expressions");
            }
            Ok(Start::Current)
        } else if self.word("exists") {
            Ok(Start::Predicate(Box::new(Predicate::Exists(self.parenthesized()?))))
        } else {
            self.literal()?.encode().map(Start::Literal)
        }
    }

    fn literal(&mut self) -> Result<Tree<'static>> {
        if let Some(number) = self.number()? {
            Ok(Tree::Number(number))
        } else if self.peek() == Some('"') {
            Ok(Tree::String(self.string()?.into()))
        } else if self.word("true") {
            Ok(Tree::Bool(true))
        } else if self.word("false") {
            Ok(Tree::Bool(false))
        } else if self.word("null") {
            Ok(Tree::Null)
        } else {
            Err(self.unexpected())
        }
    }

    fn step(&mut self) -> Result<Option<Step>> {
        if self.take(".") {
            self.accessor().map(Some)
        } else if self.take("[") {
            let step = if self.take("*") { Step::Elements } else { self.ranges()? };
            self.require("]")?;
            Ok(Some(step))
        } else if self.take("?") {
            self.filters += 1;
            let condition = self.parenthesized()?;
            self.filters -= 1;
            Ok(Some(Step::Filter(Box::new(self.predicate(condition)?))))
        } else {
            Ok(None)
        }
    }

    /// What follows a dot.
    fn accessor(&mut self) -> Result<Step> {
        if self.take("**") {
            if self.take("{") {
                return Err(Error::unsupported("a range of levels in a JSON path"));
            }
            return Ok(Step::Descendants);
        }
        if self.take("*") {
            return Ok(Step::Members);
        }
        match self.peek() {
            Some('"') => return self.string().map(Step::Member),
            Some(first) if is_name_character(first) && !first.is_ascii_digit() => {}
            _ => return Err(self.unexpected()),
        }
        let name = self.name();
        if !self.take("(") {
            return Ok(Step::Member(name.to_owned()));
        }
        let method = match name.to_ascii_lowercase().as_str() {
            "size" => Step::Size,
            "type" => Step::Type,
            other if UNSUPPORTED_METHODS.split(' ').any(|known| known == other) => {
                return Err(Error::unsupported(format_args!("the JSON path method \"{name}\"")));
            }
            _ => bail!(SyntaxError, "syntax error at or near \"{name}\" of jsonpath input"),
        };
        self.require(")")?;
        Ok(method)
    }

    fn ranges(&mut self) -> Result<Step> {
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.take(",") {
            let first = self.subscript()?;
            ranges.push((first, if self.word("to") { self.subscript()? } else { first }));
        }
        Ok(Step::Ranges(ranges))
    }

    fn subscript(&mut self) -> Result<Subscript> {
        let from_last = self.word("last");
        let sign = if self.take("-") {
            -1.0
        } else if self.take("+") || !from_last {
            1.0
        } else {
            return Ok(Subscript { from_last, offset: 0.0 });
        };
        match (self.number()?, self.peek()) {
            (Some(number), _) => Ok(Subscript { from_last, offset: sign * number.to_float() }),
            (None, Some('$' | '@' | '(' | '"')) => {
                Err(Error::unsupported("a JSON path subscript that is not a number"))
            }
            (None, _) => Err(self.unexpected()),
        }
    }
}

fn compile_regex(expression: &str, flags: &str) -> Result<Arc<Regex>> {
    match flags.chars().find(|flag| !"ismq".contains(*flag)) {
        Some('x') => return Err(Error::unsupported("the \"x\" flag of like_regex")),
        Some(flag) => bail!(SyntaxError, "unrecognized flag character \"{flag}\" in like_regex predicate"),
        None => {}
    }
    // Unlike in SQL's regular expressions, a dot matches a newline only if told to.
    let dots = if flags.contains('s') { "" } else { "(?-s)" };
    let lines = if flags.contains('m') { "(?m)" } else { "" };
    let body = if flags.contains('q') { regex::escape(expression) } else { expression.to_owned() };
    pattern::compile(&format!("{dots}{lines}{body}"), if flags.contains('i') { "i" } else { "" })
}
