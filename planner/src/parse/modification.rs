//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`, and the `WITH` in which they may stand.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{Assignment, Cte, Expr, Ident, ObjectName, Query, SelectItem, SetExpr, TableWithJoins, With};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Result, bail};

use super::{Reader, Statement};

#[derive(Debug)]
pub struct Modifying {
    pub with: Vec<WithItem>,
    pub recursive: bool,
    pub body: Body,
}

#[derive(Debug)]
pub enum WithItem {
    Query(Box<Cte>),
    Modification { name: String, columns: Vec<String>, modification: Box<Modification> },
}

#[derive(Debug)]
pub enum Body {
    Query(Box<Query>),
    Modification(Box<Modification>),
}

#[derive(Debug)]
pub struct Modification {
    pub table: ObjectName,
    pub alias: Option<String>,
    pub verb: Verb,
    pub returning: Vec<SelectItem>,
}

#[derive(Debug)]
pub enum Verb {
    Insert { columns: InsertColumns, source: Option<Box<Query>>, on_conflict: Option<OnConflict> },
    Update { assignments: Vec<Assignment>, from: Vec<TableWithJoins>, condition: Option<Expr> },
    Delete { using: Vec<TableWithJoins>, condition: Option<Expr> },
    Merge { source: Box<TableWithJoins>, on: Expr, clauses: Vec<MergeClause> },
}

#[derive(Debug, Default)]
pub struct InsertColumns {
    pub names: Vec<Ident>,
    pub overriding: Option<Overriding>,
}

/// Whose value for an identity column is set aside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overriding {
    System,
    User,
}

#[derive(Debug)]
pub struct OnConflict {
    pub arbiter: Arbiter,
    /// Absent for `DO NOTHING`.
    pub update: Option<(Vec<Assignment>, Option<Expr>)>,
}

#[derive(Debug)]
pub enum Arbiter {
    AnyKey,
    Named(String),
    Parts(Vec<Expr>, Option<Box<Expr>>),
}

#[derive(Debug)]
pub struct MergeClause {
    pub sides: Sides,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

/// Which sides of the join a row has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sides {
    Both,
    Source,
    Target,
}

#[derive(Debug)]
pub enum MergeAction {
    Insert(InsertColumns, Vec<Expr>),
    Update(Vec<Assignment>),
    Delete,
    Nothing,
}

/// A constant or a parameter, perhaps with a cast.
pub fn is_plain_value(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(_))
        || matches!(expr, Expr::Cast { expr, .. } | Expr::Nested(expr) if is_plain_value(expr))
}

impl Statement {
    /// Whether it is an `INSERT` of one row of plain values. Many runs of it can be made as one.
    pub fn inserts_one_row(&self) -> bool {
        if let Self::Modifying(statement) = self
            && let Modifying { with, body: Body::Modification(insert), .. } = statement.as_ref()
            && let Verb::Insert { source: Some(source), on_conflict: None, .. } = &insert.verb
            && let Query { body, with: None, order_by: None, limit_clause: None, fetch: None, .. } = source.as_ref()
            && let SetExpr::Values(values) = body.as_ref()
            && let [row] = values.rows.as_slice()
        {
            return with.is_empty() && insert.returning.is_empty() && row.content.iter().all(is_plain_value);
        }
        false
    }
}

const VERBS: [&str; 4] = ["insert", "update", "delete", "merge"];
/// What can follow a table, and so is not its alias.
const AFTER_TABLE: [&str; 4] = ["set", "using", "where", "returning"];

impl Reader<'_> {
    pub(super) fn at_modification(&self) -> bool {
        VERBS.iter().any(|verb| self.is_word(0, verb))
    }

    /// A statement that starts with `WITH` or one of the verbs.
    pub(super) fn with_statement(&mut self) -> Result<Statement> {
        let has_with = self.words("with");
        let recursive = has_with && self.words("recursive");
        let with = if has_with { self.list(Self::with_item)? } else { Vec::new() };
        let body = match self.at_modification() {
            true => Body::Modification(self.modification()?),
            false if self.is_word(0, "with") => return Err(self.unexpected()),
            false => Body::Query(self.query()?),
        };
        match body {
            Body::Query(mut query) if with.iter().all(|item| matches!(item, WithItem::Query(_))) => {
                let ctes =
                    with.into_iter().filter_map(|item| if let WithItem::Query(cte) = item { Some(*cte) } else { None });
                query.with = Some(With { with_token: AttachedToken::empty(), recursive, cte_tables: ctes.collect() });
                Ok(Statement::of_query(query))
            }
            body => Ok(Statement::Modifying(Box::new(Modifying { with, recursive, body }))),
        }
    }

    fn with_item(&mut self) -> Result<WithItem> {
        let start = self.parser.peek_token_ref().span.start;
        let (name, columns) = (self.identifier()?, self.optional_names()?);
        self.expect("as")?;
        let _ = self.words("materialized") || self.words("not materialized");
        if VERBS.iter().any(|verb| self.is_word(1, verb)) {
            return Ok(WithItem::Modification { name, columns, modification: self.parenthesized(Self::modification)? });
        }
        while self.parser.peek_token_ref().span.start != start {
            self.parser.prev_token();
        }
        let cte = self.with_parser(Parser::parse_cte)?;
        self.refuse(&["search", "cycle"])?;
        Ok(WithItem::Query(Box::new(cte)))
    }

    fn modification(&mut self) -> Result<Box<Modification>> {
        let verb = ["insert into", "update", "delete from", "merge into"].iter().position(|words| self.words(words));
        let verb = verb.ok_or_else(|| self.unexpected())?;
        self.words("only");
        let table = self.name()?;
        let is_alias =
            verb > 0 && matches!(self.peek(), Token::Word(_)) && !AFTER_TABLE.iter().any(|word| self.is_word(0, word));
        let alias = (self.words("as") || is_alias).then(|| self.identifier()).transpose()?;
        let verb = match verb {
            0 => Verb::Insert {
                columns: self.insert_columns()?,
                source: if self.words("default values") { None } else { Some(self.query()?) },
                on_conflict: self.words("on conflict").then(|| self.on_conflict()).transpose()?,
            },
            1 => Verb::Update {
                assignments: self.assignments()?,
                from: self.tables_after("from")?,
                condition: self.condition_after("where")?,
            },
            2 => Verb::Delete { using: self.tables_after("using")?, condition: self.condition_after("where")? },
            _ => self.merge()?,
        };
        let returning = if self.words("returning") { self.with_parser(Parser::parse_projection)? } else { Vec::new() };
        Ok(Box::new(Modification { table, alias, verb, returning }))
    }

    fn tables_after(&mut self, word: &str) -> Result<Vec<TableWithJoins>> {
        if self.words(word) {
            self.list(|reader| reader.with_parser(Parser::parse_table_and_joins))
        } else {
            Ok(Vec::new())
        }
    }

    fn condition_after(&mut self, word: &str) -> Result<Option<Expr>> {
        self.refuse(&["where current of"])?;
        self.words(word).then(|| self.expr()).transpose()
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("set")?;
        self.list(|reader| reader.with_parser(Parser::parse_assignment))
    }

    fn insert_columns(&mut self) -> Result<InsertColumns> {
        let starts_query = ["select", "with", "values"].iter().any(|word| self.is_word(1, word))
            || self.parser.peek_nth_token_ref(1).token == Token::LParen;
        let name = |reader: &mut Self| reader.with_parser(Parser::parse_identifier);
        let names = if starts_query { Vec::new() } else { self.optional_list(name)? };
        let spellings = [("overriding system value", Overriding::System), ("overriding user value", Overriding::User)];
        Ok(InsertColumns { names, overriding: self.one_of(&spellings) })
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let arbiter = if self.words("on constraint") {
            Arbiter::Named(self.identifier()?)
        } else if *self.peek() == Token::LParen {
            let parts = self.parenthesized(|reader| reader.list(Self::expr))?;
            Arbiter::Parts(parts, self.condition_after("where")?.map(Box::new))
        } else {
            Arbiter::AnyKey
        };
        if self.words("do nothing") {
            return Ok(OnConflict { arbiter, update: None });
        }
        self.expect("do update")?;
        if matches!(arbiter, Arbiter::AnyKey) {
            bail!(SyntaxError, "ON CONFLICT DO UPDATE requires inference specification or constraint name");
        }
        Ok(OnConflict { arbiter, update: Some((self.assignments()?, self.condition_after("where")?)) })
    }

    fn merge(&mut self) -> Result<Verb> {
        self.expect("using")?;
        let source = Box::new(self.with_parser(Parser::parse_table_and_joins)?);
        self.expect("on")?;
        let (on, mut clauses) = (self.expr()?, Vec::<MergeClause>::new());
        while clauses.is_empty() || self.is_word(0, "when") {
            let clause = self.merge_clause()?;
            if clauses.iter().any(|earlier| earlier.sides == clause.sides && earlier.condition.is_none()) {
                bail!(SyntaxError, "unreachable WHEN clause specified after unconditional WHEN clause");
            }
            clauses.push(clause);
        }
        Ok(Verb::Merge { source, on, clauses })
    }

    fn merge_clause(&mut self) -> Result<MergeClause> {
        let spellings = [
            ("when matched", Sides::Both),
            ("when not matched by source", Sides::Target),
            ("when not matched by target", Sides::Source),
            ("when not matched", Sides::Source),
        ];
        let sides = self.one_of(&spellings).ok_or_else(|| self.unexpected())?;
        let condition = self.condition_after("and")?;
        self.expect("then")?;
        let action = match sides {
            _ if self.words("do nothing") => MergeAction::Nothing,
            Sides::Source => {
                self.expect("insert")?;
                let columns = self.insert_columns()?;
                if self.words("default values") {
                    MergeAction::Insert(columns, Vec::new())
                } else {
                    self.expect("values")?;
                    MergeAction::Insert(columns, self.parenthesized(|reader| reader.list(Self::expr))?)
                }
            }
            _ if self.words("delete") => MergeAction::Delete,
            _ => self.expect("update").and_then(|()| self.assignments()).map(MergeAction::Update)?,
        };
        Ok(MergeClause { sides, condition, action })
    }
}
