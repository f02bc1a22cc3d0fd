//! `CREATE TABLE` and `CREATE INDEX`: columns, constraints and layout.

use sqlparser::ast::{DataType, Expr, ObjectName, Query};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, Filling, Key, KeyKind, OnCommit, Result, bail};

use super::{IfExists, Reader, SequenceOptions, Staddle};
use crate::quote_identifier;

#[derive(Debug)]
pub struct CreateTable {
    pub name: ObjectName,
    pub if_exists: IfExists,
    pub temporary: bool,
    pub on_commit: OnCommit,
    pub elements: Vec<TableElement>,
    pub distributed_by: Vec<String>,
    pub replicated: bool,
    pub cluster_by: Vec<String>,
    pub clusters_itself: bool,
    pub retention_days: Option<u16>,
    /// SQL text.
    pub partition_by: Option<String>,
    pub query: Option<Box<Query>>,
    pub with_data: bool,
}

#[derive(Debug)]
pub enum TableElement {
    Column(Box<ColumnDefinition>),
    Constraint(ConstraintDefinition),
    /// With each `INCLUDING` (true) or `EXCLUDING`, in order.
    Like(ObjectName, Vec<(bool, String)>),
}

#[derive(Debug, Default)]
pub struct ColumnDefinition {
    pub name: String,
    /// May be left out if the table has a query.
    pub data_type: Option<DataType>,
    pub not_null: bool,
    pub filling: Filling,
    /// For an identity.
    pub sequence: SequenceOptions,
    pub constraints: Vec<ConstraintDefinition>,
    pub is_distribution_key: bool,
    pub is_cluster_key: bool,
}

#[derive(Debug)]
pub struct ConstraintDefinition {
    pub name: Option<String>,
    pub rule: RuleDefinition,
    pub is_enforced: bool,
}

#[derive(Debug)]
pub enum RuleDefinition {
    Check(String),
    Key(Key),
    Foreign { columns: Vec<String>, table: ObjectName, referenced: Vec<String> },
    Index(Vec<String>),
}

#[derive(Debug)]
pub struct CreateIndex {
    pub table: ObjectName,
    pub if_not_exists: bool,
    pub index: ConstraintDefinition,
}

impl CreateTable {
    pub(super) fn named(name: ObjectName) -> Self {
        Self {
            name,
            if_exists: IfExists::Fail,
            temporary: false,
            on_commit: OnCommit::PreserveRows,
            elements: Vec::new(),
            distributed_by: Vec::new(),
            replicated: false,
            cluster_by: Vec::new(),
            clusters_itself: false,
            retention_days: None,
            partition_by: None,
            query: None,
            with_data: true,
        }
    }
}

impl Reader<'_> {
    pub(super) fn table(&mut self, mut table: CreateTable) -> Result<CreateTable> {
        let has_elements = self.table_heading(&mut table)?;
        if self.words("as") {
            table.query = Some(self.query()?);
            table.with_data = self.with_data();
            self.layout(&mut table)?;
        } else if !has_elements {
            return Err(self.unexpected());
        }
        Ok(table)
    }

    /// What comes between the name and any query. Returns whether that lists columns.
    pub(super) fn table_heading(&mut self, table: &mut CreateTable) -> Result<bool> {
        let has_elements = *self.peek() == Token::LParen;
        if has_elements {
            table.elements = self.parenthesized(|reader| reader.list(Self::table_element))?;
        }
        self.layout(table).map(|()| has_elements)
    }

    pub(super) fn with_data(&mut self) -> bool {
        self.words("with data") || !self.words("with no data")
    }

    fn layout(&mut self, table: &mut CreateTable) -> Result<()> {
        const ON_COMMIT: [(&str, OnCommit); 3] = [
            ("on commit preserve rows", OnCommit::PreserveRows),
            ("on commit delete rows", OnCommit::DeleteRows),
            ("on commit drop", OnCommit::Drop),
        ];
        const DEFAULTS: [&str; 6] = [
            "distributed randomly",
            "diststyle even",
            "diststyle key",
            "diststyle auto",
            "sortkey auto",
            "encode auto",
        ];
        loop {
            self.refuse(&["partition by range", "partition by list", "partition by hash", "partition of"])?;
            self.refuse(&["inherits", "interleaved sortkey"])?;
            if DEFAULTS.iter().any(|style| self.words(style)) {
            } else if self.words("distributed by") || self.words("distkey") {
                table.distributed_by = self.key_columns()?;
            } else if self.words("distributed replicated") || self.words("diststyle all") {
                table.replicated = true;
            } else if self.assignment("data_retention_time_in_days") {
                table.retention_days = Some(self.retention_days()?);
            } else if self.words("cluster by auto") {
                table.clusters_itself = true;
            } else if self.words("cluster by") || self.words("sortkey") || self.words("compound sortkey") {
                table.cluster_by = self.key_columns()?;
            } else if self.words("partition by") {
                table.partition_by = Some(self.written(Self::expr)?.text);
            } else if let Some(action) = self.one_of(&ON_COMMIT) {
                table.on_commit = action;
            } else {
                return Ok(());
            }
        }
    }

    pub(super) fn key_columns(&mut self) -> Result<Vec<String>> {
        let column = |reader: &mut Self| match reader.expr()? {
            Expr::Identifier(name) => Ok(super::normalize(&name)),
            _ => Err(Error::unsupported("an expression as a distribution or cluster key")),
        };
        if *self.peek() == Token::LParen { self.parenthesized(|reader| reader.list(column)) } else { self.list(column) }
    }

    pub(super) fn at_table_constraint(&self) -> bool {
        ["constraint", "check", "primary", "unique", "foreign"].iter().any(|word| self.is_word(0, word))
    }

    fn table_element(&mut self) -> Result<TableElement> {
        if self.at_table_constraint() {
            return self.table_constraint().map(TableElement::Constraint);
        }
        if !self.words("like") {
            return self.column().map(Box::new).map(TableElement::Column);
        }
        let (name, mut options) = (self.name()?, Vec::new());
        while let Some(includes) = self.one_of(&[("including", true), ("excluding", false)]) {
            options.push((includes, self.identifier()?));
        }
        Ok(TableElement::Like(name, options))
    }

    fn at_element_end(&self) -> bool {
        self.at_end() || matches!(self.peek(), Token::Comma | Token::RParen)
    }

    pub(super) fn column(&mut self) -> Result<ColumnDefinition> {
        let name = self.identifier()?;
        let data_type = (!self.at_element_end()).then(|| self.with_parser(Parser::parse_data_type)).transpose()?;
        let mut column = ColumnDefinition { name, data_type, ..ColumnDefinition::default() };
        while !self.at_element_end() {
            let name = self.words("constraint").then(|| self.identifier()).transpose()?;
            if let Some(constraint) = self.constraint(name, Some(&column.name))? {
                column.constraints.push(constraint);
            } else if let Some(filling) = self.filling(&mut column.sequence)? {
                if std::mem::replace(&mut column.filling, filling) != Filling::Null {
                    bail!(SyntaxError, "multiple default values specified for column \"{}\"", column.name);
                }
            } else {
                self.column_option(&mut column)?;
            }
        }
        Ok(column)
    }

    fn column_option(&mut self, column: &mut ColumnDefinition) -> Result<()> {
        if self.words("not null") {
            column.not_null = true;
        } else if self.words("distkey") {
            column.is_distribution_key = true;
        } else if self.words("sortkey") {
            column.is_cluster_key = true;
        } else if self.words("encode") {
            // Redshift's choice of compression, which changes no result.
            self.identifier()?;
        } else if self.words("collate") {
            super::check_collation(&self.name()?)?;
        } else if !self.words("null") {
            return Err(self.unexpected());
        }
        Ok(())
    }

    pub(super) fn default_value(&mut self) -> Result<String> {
        // Stops before NOT NULL, which is the next constraint and not an operator.
        let above_is = Staddle.prec_value(Precedence::Is);
        Ok(self.written(|reader| reader.with_parser(|parser| parser.parse_subexpr(above_is)))?.text)
    }

    pub(super) fn filling(&mut self, sequence: &mut SequenceOptions) -> Result<Option<Filling>> {
        let identities = [("generated always as identity", true), ("generated by default as identity", false)];
        Ok(Some(if self.words("default") {
            Filling::Default(self.default_value()?)
        } else if let Some(always) = self.one_of(&identities) {
            if *self.peek() == Token::LParen {
                *sequence = self.parenthesized(Self::sequence_options)?;
            }
            Filling::Identity { always }
        } else if self.words("identity") {
            // Redshift's `IDENTITY(seed, step)`.
            if let [start, increment] = self.optional_list(Self::integer)?[..] {
                *sequence = SequenceOptions::counting(start, increment);
            }
            Filling::Identity { always: true }
        } else if self.words("generated always as") {
            let formula = self.parenthesized(|reader| reader.written(Self::expr))?.text;
            // A virtual column reads the same as a stored one.
            let _ = self.words("stored") || self.words("virtual");
            Filling::Generated(formula)
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn table_constraint(&mut self) -> Result<ConstraintDefinition> {
        let name = self.words("constraint").then(|| self.identifier()).transpose()?;
        self.constraint(name, None)?.ok_or_else(|| self.unexpected())
    }

    fn constraint(&mut self, name: Option<String>, column: Option<&String>) -> Result<Option<ConstraintDefinition>> {
        self.refuse(&["exclude", "primary key using", "unique using"])?;
        let columns = |reader: &mut Self| match column {
            Some(column) => Ok(vec![column.clone()]),
            None => reader.parenthesized(|reader| reader.list(Self::identifier)),
        };
        let rule = if self.words("check") {
            RuleDefinition::Check(self.parenthesized(|reader| reader.written(Self::expr))?.text)
        } else if let Some(kind) = self.one_of(&[("primary key", KeyKind::Primary), ("unique", KeyKind::Unique)]) {
            let nulls_are_distinct = self.nulls_are_distinct();
            let parts = columns(self)?.iter().map(|name| quote_identifier(name)).collect();
            self.included_columns()?;
            RuleDefinition::Key(Key { kind, parts, condition: None, nulls_are_distinct })
        } else if column.is_some() && self.is_word(0, "references") || self.words("foreign key") {
            let columns = columns(self)?;
            self.references(columns)?
        } else {
            return Ok(None);
        };
        if matches!(rule, RuleDefinition::Key(_)) {
            self.refuse(&["deferrable initially deferred", "initially deferred"])?;
        }
        if matches!(rule, RuleDefinition::Check(_)) {
            self.refuse(&["not valid"])?;
        }
        // Keys are always checked when the statement ends, which is what these ask at most.
        const TIMINGS: [&str; 5] =
            ["deferrable", "not deferrable", "initially immediate", "initially deferred", "not valid"];
        while TIMINGS.iter().any(|timing| self.words(timing)) {}
        let is_enforced = self.words("enforced") || !self.words("not enforced");
        Ok(Some(ConstraintDefinition { name, rule, is_enforced }))
    }

    fn nulls_are_distinct(&mut self) -> bool {
        self.words("nulls distinct") || !self.words("nulls not distinct")
    }

    /// `INCLUDE (...)` only says what an index carries.
    fn included_columns(&mut self) -> Result<()> {
        self.words("include").then(|| self.optional_names()).transpose().map(drop)
    }

    fn references(&mut self, columns: Vec<String>) -> Result<RuleDefinition> {
        self.expect("references")?;
        let (table, referenced) = (self.name()?, self.optional_names()?);
        let _ = self.words("match simple") || self.words("match full");
        while self.words("on delete") || self.words("on update") {
            if !(self.words("no action") || self.words("restrict")) {
                return Err(Error::unsupported("a foreign key's action on the rows that refer to another")
                    .detail("Foreign keys are recorded, and not enforced."));
            }
        }
        Ok(RuleDefinition::Foreign { columns, table, referenced })
    }

    /// After `CREATE [UNIQUE] INDEX`.
    pub(super) fn index(&mut self, is_unique: bool) -> Result<CreateIndex> {
        self.words("concurrently");
        let if_not_exists = self.words("if not exists");
        let name = (!self.is_word(0, "on")).then(|| self.identifier()).transpose()?;
        self.expect("on")?;
        let table = self.name()?;
        self.words("using").then(|| self.identifier()).transpose()?;
        let part = |reader: &mut Self| {
            let part = reader.written(Self::expr)?.text;
            // An operator class or a direction.
            while matches!(reader.peek(), Token::Word(_)) {
                reader.identifier()?;
            }
            Ok(part)
        };
        let parts = self.parenthesized(|reader| reader.list(part))?;
        self.included_columns()?;
        let nulls_are_distinct = self.nulls_are_distinct();
        let condition = self.words("where").then(|| self.written(Self::expr)).transpose()?.map(|written| written.text);
        let rule = match is_unique {
            true => RuleDefinition::Key(Key { kind: KeyKind::Index, parts, condition, nulls_are_distinct }),
            false => RuleDefinition::Index(parts),
        };
        Ok(CreateIndex { table, if_not_exists, index: ConstraintDefinition { name, rule, is_enforced: true } })
    }
}
