//! What follows the name in `ALTER`, and the options of a sequence.

use sqlparser::ast::{DataType, Expr, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, Filling, Kind, Result, error};

use super::{ColumnDefinition, ConstraintDefinition, Protecting, Reader, RoleName, RoleOptions, Written};

#[derive(Debug)]
pub enum Alteration {
    Rename(String),
    SetSchema(ObjectName),
    Owner(RoleName),
    Role(RoleOptions),
    Warehouse(super::WarehouseOptions),
    /// `RESUME`, or else `SUSPEND` or `PAUSE`.
    Switch(bool),
    AddColumn {
        column: Box<ColumnDefinition>,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    Column(String, ColumnChange),
    AddConstraint(ConstraintDefinition),
    DropConstraint {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameConstraint {
        name: String,
        to: String,
    },
    /// No key means `AUTO`.
    ClusterBy(Option<Vec<String>>),
    /// `RESUME RECLUSTER`, or else `SUSPEND RECLUSTER`.
    Upkeep(bool),
    /// No days means the default.
    Retention(Option<u16>),
    Swap(ObjectName),
    Protect(Protecting),
    PolicyBody(Box<Written<Expr>>),
    Sequence(SequenceOptions),
}

#[derive(Debug)]
pub enum ColumnChange {
    Rename(String),
    Retype { data_type: DataType, using: Option<Box<Expr>> },
    NotNull(bool),
    Default(Option<String>),
    AddIdentity(Filling, SequenceOptions),
    SetIdentity { always: Option<bool>, options: SequenceOptions },
    DropIdentity { if_exists: bool },
    DropExpression { if_exists: bool },
}

/// `None` leaves an option as it is. `Some(None)` is `NO MINVALUE`, a bare `RESTART` and the like.
#[derive(Debug, Default)]
pub struct SequenceOptions {
    pub data_type: Option<DataType>,
    pub increment: Option<i64>,
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub start: Option<i64>,
    pub restart: Option<Option<i64>>,
    pub cycles: Option<bool>,
    pub owner: Option<Option<ObjectName>>,
}

impl SequenceOptions {
    pub(super) fn counting(start: i64, increment: i64) -> Self {
        let min = (start < 1 && increment > 0).then_some(Some(start));
        Self { start: Some(start), increment: Some(increment), min, ..Self::default() }
    }
}

impl Reader<'_> {
    pub(super) fn alterations(&mut self, kind: Kind) -> Result<Vec<Alteration>> {
        Ok(vec![if self.words("rename to") {
            Alteration::Rename(self.identifier()?)
        } else if kind == Kind::Role {
            Alteration::Role(self.role_options()?)
        } else if self.words("owner to") {
            Alteration::Owner(self.role_name()?)
        } else if kind == Kind::Warehouse {
            match self.one_of(&[("resume if suspended", true), ("resume", true), ("suspend", false)]) {
                Some(is_on) => Alteration::Switch(is_on),
                None => Alteration::Warehouse(self.expect("set").and_then(|()| self.warehouse_options(false))?),
            }
        } else if kind == Kind::Pipe {
            Alteration::Switch(self.one_of(&[("resume", true), ("pause", false)]).ok_or_else(|| self.unexpected())?)
        } else if kind == Kind::MaterializedView
            && let Some(is_on) = self.one_of(&[("resume", true), ("suspend", false)])
        {
            Alteration::Upkeep(is_on)
        } else if self.words("set body") {
            Alteration::PolicyBody(Box::new(self.policy_body()?))
        } else if self.words("swap with") {
            Alteration::Swap(self.name()?)
        } else if self.words("set schema") {
            Alteration::SetSchema(self.name()?)
        } else if self.words("rename constraint") {
            let (name, to) = self.renaming()?;
            Alteration::RenameConstraint { name, to }
        } else if self.words("rename column") || self.words("rename") {
            let (name, to) = self.renaming()?;
            Alteration::Column(name, ColumnChange::Rename(to))
        } else if kind == Kind::Sequence {
            Alteration::Sequence(self.sequence_options()?)
        } else {
            return self.list(|reader| reader.alteration(kind));
        }])
    }

    fn renaming(&mut self) -> Result<(String, String)> {
        let name = self.identifier()?;
        self.expect("to")?;
        Ok((name, self.identifier()?))
    }

    pub(super) fn cascade(&mut self) -> bool {
        !self.words("restrict") && self.words("cascade")
    }

    fn alteration(&mut self, kind: Kind) -> Result<Alteration> {
        let unsupported = || Error::unsupported(format_args!("this form of ALTER {}", kind.to_string().to_uppercase()));
        self.refuse(&["alter constraint", "alter distkey", "alter diststyle"])?;
        Ok(if kind != Kind::Table {
            return Err(unsupported());
        } else if let Some(protecting) = self.row_protection()? {
            Alteration::Protect(protecting)
        } else if self.assignment("set data_retention_time_in_days") {
            Alteration::Retention(Some(self.retention_days()?))
        } else if self.words("unset data_retention_time_in_days") {
            Alteration::Retention(None)
        } else if let Some(is_on) = self.one_of(&[("resume recluster", true), ("suspend recluster", false)]) {
            Alteration::Upkeep(is_on)
        } else if self.words("cluster by auto") {
            Alteration::ClusterBy(None)
        } else if self.words("add") {
            if self.at_table_constraint() {
                return self.table_constraint().map(Alteration::AddConstraint);
            }
            self.words("column");
            Alteration::AddColumn { if_not_exists: self.words("if not exists"), column: Box::new(self.column()?) }
        } else if self.words("drop constraint") {
            Alteration::DropConstraint {
                if_exists: self.words("if exists"),
                name: self.identifier()?,
                cascade: self.cascade(),
            }
        } else if self.words("drop clustering key") {
            Alteration::ClusterBy(Some(Vec::new()))
        } else if self.words("drop column") || self.words("drop") {
            Alteration::DropColumn {
                if_exists: self.words("if exists"),
                name: self.identifier()?,
                cascade: self.cascade(),
            }
        } else if self.words("cluster by") || self.words("alter sortkey") || self.words("alter compound sortkey") {
            Alteration::ClusterBy(Some(self.key_columns()?))
        } else if ["alter column", "alter", "modify column"].iter().any(|words| self.words(words)) {
            let name = self.identifier()?;
            match self.masking(&name)? {
                Some(protecting) => Alteration::Protect(protecting),
                None => Alteration::Column(name, self.column_change()?.ok_or_else(unsupported)?),
            }
        } else if matches!(self.peek(), Token::Word(_)) {
            return Err(unsupported());
        } else {
            return Err(self.unexpected());
        })
    }

    fn column_change(&mut self) -> Result<Option<ColumnChange>> {
        let mut options = SequenceOptions::default();
        Ok(Some(if self.words("type") || self.words("set data type") {
            let data_type = self.with_parser(Parser::parse_data_type)?;
            ColumnChange::Retype {
                data_type,
                using: self.words("using").then(|| self.expr()).transpose()?.map(Box::new),
            }
        } else if let Some(not_null) = self.one_of(&[("set not null", true), ("drop not null", false)]) {
            ColumnChange::NotNull(not_null)
        } else if self.words("set default") {
            ColumnChange::Default(Some(self.default_value()?))
        } else if self.words("drop default") {
            ColumnChange::Default(None)
        } else if self.words("drop identity") {
            ColumnChange::DropIdentity { if_exists: self.words("if exists") }
        } else if self.words("drop expression") {
            ColumnChange::DropExpression { if_exists: self.words("if exists") }
        } else if self.words("add") {
            let Some(identity @ Filling::Identity { .. }) = self.filling(&mut options)? else { return Ok(None) };
            ColumnChange::AddIdentity(identity, options)
        } else {
            let (mut always, start) = (None, self.parser.index());
            loop {
                let generated = self.one_of(&[("set generated always", true), ("set generated by default", false)]);
                always = generated.or(always);
                if generated.is_none()
                    && !((self.words("set") || self.is_word(0, "restart")) && self.sequence_option(&mut options)?)
                {
                    break;
                }
            }
            if self.parser.index() == start || !(self.at_end() || *self.peek() == Token::Comma) {
                return Ok(None);
            }
            ColumnChange::SetIdentity { always, options }
        }))
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let text = self.value()?;
        text.parse().map_err(|_| error!(InvalidTextRepresentation, "invalid input syntax for type bigint: \"{text}\""))
    }

    pub(super) fn sequence_options(&mut self) -> Result<SequenceOptions> {
        let mut options = SequenceOptions::default();
        while self.sequence_option(&mut options)? {}
        Ok(options)
    }

    /// Returns false if none comes next.
    fn sequence_option(&mut self, options: &mut SequenceOptions) -> Result<bool> {
        if self.words("as") {
            options.data_type = Some(self.with_parser(Parser::parse_data_type)?);
        } else if self.words("increment by") || self.words("increment") {
            options.increment = Some(self.integer()?);
        } else if let Some(is_given) = self.one_of(&[("minvalue", true), ("no minvalue", false)]) {
            options.min = Some(is_given.then(|| self.integer()).transpose()?);
        } else if let Some(is_given) = self.one_of(&[("maxvalue", true), ("no maxvalue", false)]) {
            options.max = Some(is_given.then(|| self.integer()).transpose()?);
        } else if self.words("start with") || self.words("start") {
            options.start = Some(self.integer()?);
        } else if self.words("restart") {
            let is_given = self.words("with") || matches!(self.peek(), Token::Number(..) | Token::Minus);
            options.restart = Some(is_given.then(|| self.integer()).transpose()?);
        } else if let Some(cycles) = self.one_of(&[("cycle", true), ("no cycle", false)]) {
            options.cycles = Some(cycles);
        } else if self.words("owned by") {
            options.owner = Some((!self.words("none")).then(|| self.name()).transpose()?);
        } else if self.words("cache") {
            // Coordinators choose for themselves how many values to hold.
            self.integer()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
