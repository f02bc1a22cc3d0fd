//! Masking and row access policies.

use sqlparser::ast::{DataType, Expr, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Result, bail};

use super::{Reader, Written};

#[derive(Debug)]
pub struct PolicyDefinition {
    pub parameters: Vec<(String, DataType)>,
    pub returns: DataType,
    pub body: Written<Expr>,
}

#[derive(Debug)]
pub enum Protecting {
    /// The first column is the one to hide. `force` replaces its mask.
    Mask {
        policy: ObjectName,
        columns: Vec<String>,
        force: bool,
    },
    Unmask(String),
    Rows {
        policy: ObjectName,
        columns: Vec<String>,
    },
    /// No name means all.
    DropRows(Option<ObjectName>),
}

impl Reader<'_> {
    /// What follows the name.
    pub(super) fn policy(&mut self) -> Result<PolicyDefinition> {
        self.expect("as")?;
        let parameter = |reader: &mut Self| Ok((reader.identifier()?, reader.with_parser(Parser::parse_data_type)?));
        let parameters = self.parenthesized(|reader| reader.list(parameter))?;
        self.expect("returns")?;
        Ok(PolicyDefinition {
            parameters,
            returns: self.with_parser(Parser::parse_data_type)?,
            body: self.policy_body()?,
        })
    }

    pub(super) fn policy_body(&mut self) -> Result<Written<Expr>> {
        self.with_parser(|parser| parser.expect_token(&Token::Arrow))?;
        self.written(Self::expr)
    }

    /// After `ALTER COLUMN name`.
    pub(super) fn masking(&mut self, column: &str) -> Result<Option<Protecting>> {
        if !self.words("set masking policy") {
            return Ok(self.words("unset masking policy").then(|| Protecting::Unmask(column.into())));
        }
        let policy = self.name()?;
        let columns = if self.words("using") { self.optional_names()? } else { vec![column.into()] };
        if columns.first().is_none_or(|first| first != column) {
            bail!(SyntaxError, "the first column in USING must be \"{column}\"");
        }
        Ok(Some(Protecting::Mask { policy, columns, force: self.words("force") }))
    }

    pub(super) fn row_protection(&mut self) -> Result<Option<Protecting>> {
        Ok(if self.words("add row access policy") {
            let policy = self.name()?;
            self.expect("on")?;
            Some(Protecting::Rows { policy, columns: self.parenthesized(|reader| reader.list(Self::identifier))? })
        } else if self.words("drop row access policy") {
            Some(Protecting::DropRows(Some(self.name()?)))
        } else {
            self.words("drop all row access policies").then_some(Protecting::DropRows(None))
        })
    }
}
