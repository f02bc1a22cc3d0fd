//! Syntax that sqlparser lacks, written as syntax that it has.
//!
//! What has no place in its tree travels as a *marker*: an identifier in quotes that no client can write.
//!
//!   TABLE t                               SELECT * FROM t
//!   int ARRAY                             int[]
//!   trim(BOTH FROM s)                     trim(BOTH ' ' FROM s)
//!   FOR NO KEY UPDATE OF a, b             FOR UPDATE
//!   GROUP BY DISTINCT a                   GROUP BY $distinct, a
//!   ORDER BY a ROWS ... EXCLUDE TIES      ORDER BY a, $ties ROWS ...
//!   t o AT (OFFSET => -60)                t FOR SYSTEM_TIME AS OF ($at offset, -60) o
//!   ASOF LEFT JOIN t ON ...               ASOF JOIN t MATCH_CONDITION ($left) ON ...

use sqlparser::ast::Expr;
use sqlparser::keywords::Keyword::{self, *};
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};

const MARKER_QUOTE: char = '[';
/// The operator that a colon becomes where it starts a path into a document.
pub const PATH_OPERATOR: &str = ":";

pub fn marker(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) if name.quote_style == Some(MARKER_QUOTE) => Some(&name.value),
        _ => None,
    }
}

fn marker_token(name: &str) -> Token {
    Token::Word(Word { value: name.into(), quote_style: Some(MARKER_QUOTE), keyword: NoKeyword })
}

pub fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { NoKeyword }
}

/// sqlparser reads `?` as an operator only in a dialect that also has the geometric types.
fn is_question(token: &Token) -> bool {
    matches!(token, Token::Placeholder(text) if text == "?")
}

/// The statement, or a bracket that is open.
#[derive(Default)]
struct Level {
    is_subscript: bool,
    /// It is the bracket of `AT (...)` or its like.
    is_moment: bool,
    has_order: bool,
    /// Where the latest `ROWS`, `RANGE` or `GROUPS` is in the output.
    frame: Option<usize>,
    /// The marker for an `ASOF JOIN` whose condition is yet to come.
    as_of: Option<&'static str>,
    /// The alias of a table whose moment in time is being read.
    alias: Option<Token>,
}

pub fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_cue = |token: &TokenWithSpan| {
        matches!(token.token, Token::Colon | Token::Assignment)
            || is_question(&token.token)
            || matches!(
                keyword(&token.token),
                TABLE | DISTINCT | ALL | EXCLUDE | ASOF | TOP | ARRAY | AT | BEFORE | CHANGES | SYSTEM_TIME
            )
            || matches!(keyword(&token.token), TRIM | ONLY | FETCH | FOR | USER | PRECEDING | FOLLOWING)
    };
    if !tokens.iter().any(is_cue) {
        return tokens;
    }
    let (mut out, mut level, mut outer) = (Vec::with_capacity(tokens.len()), Level::default(), Vec::new());
    let is_significant = |at: &usize| !matches!(tokens[*at].token, Token::Whitespace(_));
    let significant: Vec<usize> = (0..tokens.len()).filter(is_significant).collect();
    let (mut copied, mut position) = (0, 0);
    while let Some(&at) = significant.get(position) {
        // Comments stay, since hints are in them.
        out.extend_from_slice(&tokens[copied..at]);
        let near = |offset: isize| {
            let at = position.checked_add_signed(offset).and_then(|position| significant.get(position));
            at.map_or(&Token::SemiColon, |&at| &tokens[at].token)
        };
        let spanned = |token| TokenWithSpan::new(token, tokens[at].span);
        let word = |text: &str| Token::make_keyword(text);
        let after_group_by = keyword(near(-2)) == GROUP && keyword(near(-1)) == BY;
        out.extend(level.alias.take_if(|_| ends_table(near(0))).map(spanned));
        let moment = moment_marker([0, 1, 2, 3, 4].map(near));
        if moment.is_some() || [0, 1].map(near).map(keyword) == [FOR, SYSTEM_TIME] {
            level.alias = take_alias(&mut out, near(-2), near(-1)).map(|alias| alias.token);
        }
        // What stands in place of how many tokens.
        let (new, count) = match (near(0), keyword(near(0))) {
            (Token::LParen, _) if keyword(near(-2)) == FETCH && *near(2) == Token::RParen => (vec![near(1).clone()], 3),
            (Token::LParen | Token::LBracket, _) => {
                let is_subscript = *near(0) == Token::LBracket && keyword(near(-1)) != ARRAY;
                outer.push(std::mem::replace(&mut level, Level { is_subscript, ..Level::default() }));
                (vec![near(0).clone()], 1)
            }
            _ if let Some((name, count)) = moment => {
                outer.push(std::mem::replace(&mut level, Level { is_moment: true, ..Level::default() }));
                let words = ["FOR", "SYSTEM_TIME", "AS", "OF"].map(word);
                (words.into_iter().chain([Token::LParen, marker_token(&name), Token::Comma]).collect(), count)
            }
            (Token::Word(name), found @ (AT | BEFORE | CHANGES)) if found != AT || keyword(near(1)) != TIME => {
                (vec![Token::Word(Word { keyword: NoKeyword, ..name.clone() })], 1)
            }
            (Token::RParen | Token::RBracket, _) => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                let mut closing = vec![near(0).clone()];
                closing.extend(level.alias.take_if(|_| closed.is_moment));
                (closing, 1)
            }
            (Token::Colon, _) if !level.is_subscript && matches!(near(1), Token::Word(_)) => {
                (vec![Token::CustomBinaryOperator(PATH_OPERATOR.into())], 1)
            }
            (Token::Assignment, _) => (vec![Token::RArrow], 1),
            (token, _) if is_question(token) => match near(1) {
                Token::Pipe => (vec![Token::QuestionPipe], 2),
                Token::Ampersand => (vec![Token::QuestionAnd], 2),
                _ => (vec![Token::Question], 1),
            },
            (_, TABLE) if matches!(near(1), Token::Word(_)) && starts_query(near(-1), near(-2)) => {
                (vec![word("SELECT"), Token::Mul, word("FROM")], 1)
            }
            (_, ARRAY) if ends_type(near(-2), near(-1), near(1)) => (vec![Token::LBracket, Token::RBracket], 1),
            (from, FROM) if starts_trim([-3, -2, -1].map(near)) => {
                (vec![Token::SingleQuotedString(" ".into()), from.clone()], 1)
            }
            // No table inherits from another.
            (_, ONLY) if matches!(keyword(near(-1)), FROM | JOIN) && matches!(near(1), Token::Word(_)) => {
                (Vec::new(), 1)
            }
            (_, FOR) if let Some(count) = lock_length(near) => (vec![word("FOR"), word("UPDATE")], count),
            (length @ Token::SingleQuotedString(_), _)
                if *near(1) == Token::DoubleColon
                    && matches!([2, 3].map(near).map(keyword), [INTERVAL, PRECEDING | FOLLOWING]) =>
            {
                (vec![word("INTERVAL"), length.clone()], 3)
            }
            (Token::Word(name), USER) if *near(-1) == Token::Period => {
                (vec![Token::Word(Word { keyword: NoKeyword, ..name.clone() })], 1)
            }
            // Only a name, here.
            (Token::Word(top), TOP) if !matches!(near(1), Token::Number(..)) => {
                (vec![Token::Word(Word { keyword: NoKeyword, ..top.clone() })], 1)
            }
            (_, DISTINCT) if after_group_by => (vec![marker_token("distinct"), Token::Comma], 1),
            (_, ALL) if after_group_by && starts_grouping(near(1)) => (Vec::new(), 1),
            (_, EXCLUDE) if let Some((frame, (name, count))) = level.frame.zip(exclusion([1, 2, 3].map(near))) => {
                let lead = if level.has_order { vec![Token::Comma] } else { vec![word("ORDER"), word("BY")] };
                out.splice(frame..frame, lead.into_iter().chain([marker_token(name)]).map(spanned));
                (Vec::new(), count)
            }
            (_, ASOF) if matches!(keyword(near(1)), LEFT | JOIN) => {
                let is_left = keyword(near(1)) == LEFT;
                level.as_of = Some(if is_left { "left" } else { "inner" });
                (vec![near(0).clone()], 1 + usize::from(is_left))
            }
            (token, ON | USING) if let Some(kind) = level.as_of.take() => {
                (vec![word("MATCH_CONDITION"), Token::LParen, marker_token(kind), Token::RParen, token.clone()], 1)
            }
            (token, other) => {
                level.has_order |= other == ORDER;
                level.frame = matches!(other, ROWS | RANGE | GROUPS).then_some(out.len()).or(level.frame);
                level.as_of = level.as_of.filter(|_| other != MATCH_CONDITION);
                (vec![token.clone()], 1)
            }
        };
        out.extend(new.into_iter().map(spanned));
        position += count;
        copied = significant[position - 1] + 1;
    }
    out.extend(level.alias.map(TokenWithSpan::wrap));
    out
}

/// The marker for `AT (VERSION =>` and its like, and how many tokens that is.
fn moment_marker(next: [&Token; 5]) -> Option<(String, usize)> {
    let (measure, count) = match (keyword(next[0]), next) {
        (AT | BEFORE | CHANGES, [_, Token::LParen, measure, Token::RArrow, _]) => (measure, 4),
        (CHANGES, [_, Token::LParen, since, measure, Token::RArrow])
            if since.to_string().eq_ignore_ascii_case("since") =>
        {
            (measure, 5)
        }
        _ => return None,
    };
    Some((format!("{} {measure}", next[0]).to_ascii_lowercase(), count))
}

/// Takes the last token out, with any `AS`, if it is a table's alias and not its name.
fn take_alias(out: &mut Vec<TokenWithSpan>, before_that: &Token, previous: &Token) -> Option<TokenWithSpan> {
    let follows_name =
        matches!(before_that, Token::Word(_)) && !matches!(keyword(before_that), FROM | JOIN | USING | CLONE | TABLE);
    if !follows_name || !matches!(previous, Token::Word(_)) || keyword(previous) == TO {
        return None;
    }
    let mut pop = || std::iter::from_fn(|| out.pop()).find(|token| !matches!(token.token, Token::Whitespace(_)));
    let alias = pop();
    (keyword(before_that) == AS).then(pop);
    alias
}

pub fn ends_table(next: &Token) -> bool {
    let clauses = [
        WHERE,
        GROUP,
        HAVING,
        WINDOW,
        QUALIFY,
        ORDER,
        LIMIT,
        OFFSET,
        FETCH,
        UNION,
        INTERSECT,
        EXCEPT,
        RETURNING,
        TABLESAMPLE,
    ];
    let joins = [JOIN, INNER, LEFT, RIGHT, FULL, CROSS, NATURAL, ASOF, ON, USING];
    matches!(next, Token::Comma | Token::RParen | Token::SemiColon)
        || clauses.iter().chain(&joins).any(|word| *word == keyword(next))
}

fn starts_trim(before: [&Token; 3]) -> bool {
    let [first, second, last] = before.map(keyword);
    *before[2] == Token::LParen && second == TRIM
        || *before[1] == Token::LParen && first == TRIM && matches!(last, BOTH | LEADING | TRAILING)
}

/// How many tokens a locking clause has up to any `NOWAIT`. Every kind locks all the query's tables.
fn lock_length<'t>(near: impl Fn(isize) -> &'t Token) -> Option<usize> {
    let mut count = match [1, 2, 3].map(&near).map(keyword) {
        [UPDATE | SHARE, ..] => 2,
        [KEY, SHARE, _] => 3,
        [NO, KEY, UPDATE] => 4,
        _ => return None,
    };
    let has_names = keyword(near(count)) == OF;
    while has_names
        && (keyword(near(count)) == OF || matches!(near(count), Token::Comma | Token::Period))
        && matches!(near(count + 1), Token::Word(_))
    {
        count += 2;
    }
    Some(count as usize)
}

fn starts_query(previous: &Token, before_that: &Token) -> bool {
    matches!(previous, Token::SemiColon | Token::LParen | Token::RParen)
        || matches!(keyword(previous), UNION | INTERSECT | EXCEPT | ALL | AS | EXPLAIN | ANALYZE | VERBOSE)
        || keyword(previous) == FOR && matches!(keyword(before_that), CURSOR | HOLD)
        || keyword(before_that) == INTO && !matches!(keyword(previous), TEMP | TEMPORARY | UNLOGGED)
}

/// Whether an `ARRAY` between these tokens is the last word of a type.
fn ends_type(before_that: &Token, previous: &Token, next: &Token) -> bool {
    matches!(previous, Token::Word(_) | Token::RParen)
        && !matches!(next, Token::LBracket | Token::LParen)
        && !matches!(keyword(previous), AS | EMPTY)
        && !matches!(keyword(before_that), IS | NOT)
}

/// `GROUP BY ALL` is also a whole clause.
fn starts_grouping(next: &Token) -> bool {
    let ends_clause =
        [HAVING, WINDOW, QUALIFY, ORDER, LIMIT, OFFSET, FETCH, FOR, UNION, INTERSECT, EXCEPT, WITH, ON, RETURNING];
    matches!(next, Token::Word(_) | Token::LParen | Token::Number(..))
        && !ends_clause.contains(&keyword(next))
        && ![CLUSTER, PARTITION].contains(&keyword(next))
        && !next.to_string().eq_ignore_ascii_case("distributed")
}

/// The marker for what follows `EXCLUDE`, and how many tokens the clause has.
fn exclusion(next: [&Token; 3]) -> Option<(&'static str, usize)> {
    match next.map(|token| token.to_string().to_ascii_lowercase()).each_ref().map(String::as_str) {
        ["current", "row", ")"] => Some(("current row", 3)),
        ["no", "others", ")"] => Some(("no others", 3)),
        ["group", ")", _] => Some(("group", 2)),
        ["ties", ")", _] => Some(("ties", 2)),
        _ => None,
    }
}
