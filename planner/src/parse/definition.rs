//! `CREATE`, `DROP`, `ALTER` and `TRUNCATE`.

use sqlparser::ast::ObjectName;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, Integration, Kind, Result, S3Access, Secret, bail};

use super::statement::*;
use super::{Reader, keyword_text};

const KINDS: [(&str, Kind); 6] = [
    ("table", Kind::Table),
    ("view", Kind::View),
    ("schema", Kind::Schema),
    ("database", Kind::Database),
    ("stage", Kind::Stage),
    ("storage integration", Kind::Integration),
];

const UNSUPPORTED_CONSTRAINTS: [&str; 7] =
    ["primary key", "unique", "foreign key", "references", "generated", "exclude", "collate"];

impl CreateTable {
    pub(super) fn named(name: ObjectName) -> Self {
        Self {
            name,
            if_exists: IfExists::Fail,
            columns: Vec::new(),
            checks: Vec::new(),
            distributed_by: Vec::new(),
            replicated: false,
            cluster_by: Vec::new(),
            query: None,
            with_data: true,
        }
    }
}

impl Reader<'_> {
    fn kind(&mut self, verb: &str) -> Result<Kind> {
        const OTHERS: &str = "aggregate cast collation domain extension foreign function global group index local masking \
            materialized operator pipe policy procedure recursive role row rule sequence server tablespace temp temporary \
            trigger type unique unlogged user warehouse";
        KINDS.iter().find(|(words, _)| self.words(words)).map(|(_, kind)| *kind).ok_or_else(|| {
            match keyword_text(self.peek()).filter(|word| OTHERS.split(' ').any(|other| other == word)) {
                Some(word) => Error::unsupported(format_args!("{verb} {}", word.to_uppercase())),
                None => self.unexpected(),
            }
        })
    }

    /// The statements here other than `CREATE`, whose first word has been taken.
    pub(super) fn definition(&mut self, word: &str) -> Result<Option<Definition>> {
        Ok(Some(match word {
            "drop" => Definition::Drop {
                kind: self.kind("DROP")?,
                if_exists: self.words("if exists"),
                names: self.list(Self::name)?,
                cascade: !self.words("restrict") && self.words("cascade"),
            },
            "alter" => {
                let (kind, if_exists, name) = (self.kind("ALTER")?, self.words("if exists"), self.name()?);
                if !self.words("rename to") {
                    return Err(Error::unsupported(format_args!(
                        "this form of ALTER {}",
                        kind.to_string().to_uppercase()
                    )));
                }
                Definition::Rename { kind, name, if_exists, to: self.identifier()? }
            }
            "truncate" => {
                self.words("table");
                let tables = self.list(Self::name)?;
                // No foreign key can refer to a table, so the two mean the same.
                let _ = self.words("cascade") || self.words("restrict");
                Definition::Truncate(tables)
            }
            "analyze" | "analyse" | "vacuum" => {
                while ["full", "verbose", "analyze"].iter().any(|option| self.words(option)) {}
                let tables = if self.at_end() { Vec::new() } else { self.list(Self::name)? };
                Definition::Analyze { tag: if word == "vacuum" { "VACUUM" } else { "ANALYZE" }, tables }
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn create(&mut self) -> Result<Statement> {
        let replace = self.words("or replace");
        let kind = self.kind("CREATE")?;
        let if_exists = match (replace, self.words("if not exists")) {
            (true, true) => bail!(SyntaxError, "OR REPLACE and IF NOT EXISTS cannot be used together"),
            (true, false) if !matches!(kind, Kind::View | Kind::Stage) => {
                return Err(Error::unsupported(format_args!("CREATE OR REPLACE {}", kind.to_string().to_uppercase())));
            }
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Skip,
            (false, false) => IfExists::Fail,
        };
        let name = self.name()?;
        self.refuse(&["clone", "authorization"])?;
        let what = match kind {
            Kind::Table => return self.table(CreateTable { if_exists, ..CreateTable::named(name) }),
            Kind::View => {
                let columns = self.optional_names()?;
                self.expect("as")?;
                Creation::View { columns, query: self.written(Self::query)? }
            }
            Kind::Stage => self.stage_options()?,
            Kind::Integration => Creation::Integration(self.integration_options()?),
            Kind::Schema => Creation::Schema,
            Kind::Database | Kind::User => Creation::Database,
        };
        Ok(Statement::Definition(Definition::Create { name, if_exists, what }))
    }

    fn table(&mut self, mut table: CreateTable) -> Result<Statement> {
        let has_columns = *self.peek() == Token::LParen;
        if has_columns {
            self.parenthesized(|reader| reader.list(|reader| reader.table_element(&mut table)))?;
        }
        self.layout(&mut table)?;
        if self.words("as") {
            table.query = Some(self.query()?);
            table.with_data = self.words("with data") || !self.words("with no data");
            self.layout(&mut table)?;
        } else if !has_columns {
            return Err(self.unexpected());
        }
        Ok(Statement::CreateTable(Box::new(table)))
    }

    fn layout(&mut self, table: &mut CreateTable) -> Result<()> {
        loop {
            self.refuse(&["partition by", "inherits", "cluster by auto", "interleaved sortkey"])?;
            if self.words("distributed by") || self.words("distkey") {
                table.distributed_by = self.key_columns()?;
            } else if self.words("distributed replicated") || self.words("diststyle all") {
                table.replicated = true;
            } else if self.words("cluster by") || self.words("sortkey") || self.words("compound sortkey") {
                table.cluster_by = self.key_columns()?;
            } else if !["distributed randomly", "diststyle even", "diststyle key", "diststyle auto"]
                .iter()
                .any(|style| self.words(style))
            {
                return Ok(());
            }
        }
    }

    fn key_columns(&mut self) -> Result<Vec<String>> {
        let column = |reader: &mut Self| match reader.expr()? {
            sqlparser::ast::Expr::Identifier(name) => Ok(super::normalize(&name)),
            _ => Err(Error::unsupported("an expression as a distribution or cluster key")),
        };
        if *self.peek() == Token::LParen { self.parenthesized(|reader| reader.list(column)) } else { self.list(column) }
    }

    fn table_element(&mut self, table: &mut CreateTable) -> Result<()> {
        self.refuse(&["like"])?;
        if ["constraint", "check", "primary", "unique", "foreign"].iter().any(|word| self.is_word(0, word)) {
            return self.constraint(table, false);
        }
        let name = self.identifier()?;
        let has_type = !matches!(self.peek(), Token::Comma | Token::RParen);
        let data_type = has_type.then(|| self.with_parser(Parser::parse_data_type)).transpose()?;
        table.columns.push(ColumnDefinition { name, data_type, not_null: false, default: None });
        while !matches!(self.peek(), Token::Comma | Token::RParen) {
            self.constraint(table, true)?;
        }
        Ok(())
    }

    /// One constraint, of the table or of its latest column.
    fn constraint(&mut self, table: &mut CreateTable, of_column: bool) -> Result<()> {
        let name = self.words("constraint").then(|| self.identifier()).transpose()?;
        self.refuse(&UNSUPPORTED_CONSTRAINTS)?;
        let column = table.columns.last_mut().filter(|_| of_column);
        if self.words("check") {
            let condition = self.parenthesized(|reader| reader.written(Self::expr))?;
            table.checks.push(CheckDefinition { name, column: column.map(|column| column.name.clone()), condition });
            return Ok(());
        }
        match column {
            Some(column) if self.words("not null") => column.not_null = true,
            Some(column) if self.words("default") => {
                // Stops before NOT NULL, which is the next constraint and not an operator.
                let above_is =
                    sqlparser::dialect::Dialect::prec_value(&super::Staddle, sqlparser::dialect::Precedence::Is);
                column.default =
                    Some(self.written(|reader| reader.with_parser(|parser| parser.parse_subexpr(above_is)))?);
            }
            Some(column) if self.words("distkey") => table.distributed_by = vec![column.name.clone()],
            Some(column) if self.words("sortkey") => table.cluster_by = vec![column.name.clone()],
            Some(_) if self.words("null") => {}
            _ => return Err(self.unexpected()),
        }
        Ok(())
    }

    fn stage_options(&mut self) -> Result<Creation> {
        let (mut url, mut integration, mut format) = (None, None, None);
        while !self.at_end() {
            if self.assignment("url") {
                url = Some(self.value()?);
            } else if self.assignment("storage_integration") {
                integration = Some(self.identifier()?);
            } else if self.assignment("file_format") {
                format = Some(self.file_format()?);
            } else {
                return Err(self.unexpected());
            }
        }
        let Some(url) = url else { bail!(SyntaxError, "a stage needs a URL") };
        Ok(Creation::Stage { url, integration, format })
    }

    fn integration_options(&mut self) -> Result<Integration> {
        let (mut allowed_locations, mut access) = (Vec::new(), S3Access::default());
        while !self.at_end() {
            if self.assignment("allowed_locations") {
                allowed_locations = self.parenthesized(|reader| reader.list(Self::value))?;
            } else if self.assignment("endpoint") {
                access.endpoint = Some(self.value()?);
            } else if self.assignment("region") {
                access.region = Some(self.value()?);
            } else if self.assignment("credentials") {
                // A syntax error would quote the text near it, which may be the secret.
                let Ok(Some(keys)) = self.parenthesized(Self::credentials) else {
                    bail!(SyntaxError, "CREDENTIALS must be (AWS_KEY_ID = '...' AWS_SECRET_KEY = '...')");
                };
                access.keys = Some(keys);
            } else {
                return Err(self.unexpected());
            }
        }
        if allowed_locations.is_empty() {
            bail!(SyntaxError, "a storage integration needs ALLOWED_LOCATIONS");
        }
        Ok(Integration { allowed_locations, access })
    }

    fn credentials(&mut self) -> Result<Option<(Secret, Secret)>> {
        let id = self.assigned_string("aws_key_id")?;
        self.symbol(Token::Comma);
        Ok(id.map(Secret).zip(self.assigned_string("aws_secret_key")?.map(Secret)))
    }
}
