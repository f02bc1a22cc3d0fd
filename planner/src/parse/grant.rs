//! `GRANT`, `REVOKE`, `ALTER DEFAULT PRIVILEGES` and `SHOW GRANTS`.

use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Kind, Result};

use super::{Definition, Reader, RoleName};

#[derive(Debug)]
pub struct Granting {
    /// False for `REVOKE`.
    pub is_given: bool,
    /// Each with its columns, if it is not on the whole object. `ALL` is one of them.
    pub privileges: Vec<(String, Vec<String>)>,
    pub kind: Kind,
    pub reach: Reach,
    pub names: Vec<ObjectName>,
    pub grantees: Vec<RoleName>,
    /// `WITH GRANT OPTION`, or `GRANT OPTION FOR`.
    pub option: bool,
    pub cascade: bool,
}

/// What the names are of.
#[derive(Debug)]
pub enum Reach {
    Named,
    /// Schemas or databases: it applies to everything of the kind that is in them now.
    AllIn(Kind),
    /// The same, but to what these roles make there later. No name means the current database.
    FutureIn(Kind, Vec<RoleName>),
}

#[derive(Debug)]
pub enum GrantListing {
    On(Kind, ObjectName),
    To(RoleName),
    /// A role's members.
    Of(RoleName),
    FutureIn(Kind, ObjectName),
}

const PLURALS: [(&str, Kind); 6] = [
    ("tables", Kind::Table),
    ("views", Kind::View),
    ("materialized views", Kind::MaterializedView),
    ("sequences", Kind::Sequence),
    ("stages", Kind::Stage),
    ("schemas", Kind::Schema),
];

impl Reader<'_> {
    /// The words `ROLE` and `USER` before a name mean nothing.
    fn skip_role_word(&mut self) {
        if matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_)) && !self.is_word(1, "to") {
            self.role_word();
        }
    }

    fn grantee(&mut self) -> Result<RoleName> {
        self.skip_role_word();
        self.role_name()
    }

    /// Or a role's name.
    fn privilege(&mut self) -> Result<(String, Vec<String>)> {
        let mut name = if self.words("all privileges") { "all".into() } else { self.identifier()? };
        while name.starts_with("create")
            && matches!(self.peek(), Token::Word(_))
            && !["on", "to", "from"].iter().any(|word| self.is_word(0, word))
        {
            name = format!("{name} {}", self.identifier()?);
        }
        Ok((name, self.optional_names()?))
    }

    /// `default` is the roles and schemas of an `ALTER DEFAULT PRIVILEGES`.
    pub(super) fn granting(
        &mut self,
        is_given: bool,
        default: Option<(Vec<RoleName>, Vec<ObjectName>)>,
    ) -> Result<Definition> {
        let option = !is_given && (self.words("grant option for") || self.words("admin option for"));
        self.skip_role_word();
        let mut privileges = self.list(Self::privilege)?;
        let (kind, reach, names) = if let Some((creators, schemas)) = default {
            self.expect("on")?;
            (self.plural()?, Reach::FutureIn(Kind::Schema, creators), schemas)
        } else if self.words("on") {
            let (kind, reach) = self.granted_kind()?;
            (kind, reach, self.list(Self::name)?)
        } else {
            let roles = privileges
                .drain(..)
                .map(|(name, _)| ObjectName::from(sqlparser::ast::Ident::with_quote('"', name)))
                .collect();
            privileges.push(("all".into(), Vec::new()));
            (Kind::Role, Reach::Named, roles)
        };
        self.expect(if is_given { "to" } else { "from" })?;
        let grantees = self.list(Self::grantee)?;
        let option = option || is_given && (self.words("with grant option") || self.words("with admin option"));
        self.refuse(&["granted by", "revoke current grants"])?;
        self.words("copy current grants");
        let cascade = !is_given && self.cascade();
        Ok(Definition::Grant(Granting { is_given, privileges, kind, reach, names, grantees, option, cascade }))
    }

    pub(super) fn default_privileges(&mut self) -> Result<Definition> {
        let (mut creators, mut schemas) = (vec![RoleName::Current], Vec::new());
        loop {
            if self.words("for role") || self.words("for user") {
                creators = self.list(Self::role_name)?;
            } else if self.words("in schema") {
                schemas = self.list(Self::name)?;
            } else {
                let is_given = self.one_of(&[("grant", true), ("revoke", false)]).ok_or_else(|| self.unexpected())?;
                return self.granting(is_given, Some((creators, schemas)));
            }
        }
    }

    fn plural(&mut self) -> Result<Kind> {
        self.refuse(&["functions", "routines", "types"])?;
        self.one_of(&PLURALS).ok_or_else(|| self.unexpected())
    }

    fn container(&mut self) -> Result<Kind> {
        self.one_of(&[("in schema", Kind::Schema), ("in database", Kind::Database)]).ok_or_else(|| self.unexpected())
    }

    fn granted_kind(&mut self) -> Result<(Kind, Reach)> {
        let ends = ["to", "from"].iter().any(|word| self.is_word(1, word));
        if ends || !matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_)) {
            return Ok((Kind::Table, Reach::Named));
        }
        Ok(if self.words("all") {
            (self.plural()?, Reach::AllIn(self.container()?))
        } else if self.words("future") {
            (self.plural()?, Reach::FutureIn(self.container()?, vec![RoleName::Public]))
        } else if self.words("integration") {
            (Kind::Integration, Reach::Named)
        } else {
            (self.kind("GRANT ON")?, Reach::Named)
        })
    }

    pub(super) fn grant_listing(&mut self) -> Result<Option<GrantListing>> {
        Ok(if self.words("future grants") {
            Some(GrantListing::FutureIn(self.container()?, self.name()?))
        } else if self.words("grants on") {
            Some(GrantListing::On(self.granted_kind()?.0, self.name()?))
        } else if self.words("grants to") {
            Some(GrantListing::To(self.grantee()?))
        } else if self.words("grants of") {
            Some(GrantListing::Of(self.grantee()?))
        } else {
            self.words("grants").then_some(GrantListing::To(RoleName::Current))
        })
    }
}
