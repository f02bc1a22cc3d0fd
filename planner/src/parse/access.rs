//! Roles, `GRANT` and `REVOKE`.

use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, Kind, Power, Result, Secret, bail};

use super::{Definition, IfExists, Reader, keyword_text};

#[derive(Debug, Default)]
pub struct RoleOptions {
    /// Each is given or taken away, in order.
    pub powers: Vec<(Power, bool)>,
    /// `Some(None)` is `PASSWORD NULL`.
    pub password: Option<Option<Secret>>,
    /// The roles that it becomes a member of.
    pub in_roles: Vec<RoleName>,
}

#[derive(Debug)]
pub enum RoleName {
    Named(String),
    Current,
    Session,
    Public,
}

#[derive(Debug)]
pub struct Granting {
    /// False for `REVOKE`.
    pub is_given: bool,
    /// None means `ALL`.
    pub privileges: Vec<String>,
    pub kind: Kind,
    /// The names are of schemas, and it applies to everything of the kind that is in them now.
    pub in_schemas: bool,
    pub names: Vec<ObjectName>,
    pub grantees: Vec<RoleName>,
}

impl Reader<'_> {
    /// Takes `ROLE` or `USER`. The latter can log in.
    pub(super) fn role_word(&mut self) -> Option<bool> {
        self.one_of(&[("role", false), ("group", false), ("user", true)])
    }

    pub(super) fn create_role(&mut self, can_login: bool) -> Result<Definition> {
        let if_exists = if self.words("if not exists") { IfExists::Skip } else { IfExists::Fail };
        let (name, mut options) = (self.name()?, self.role_options()?);
        options.powers.insert(0, (Power::Login, can_login));
        Ok(Definition::CreateRole { name, if_exists, options })
    }

    pub(super) fn role_options(&mut self) -> Result<RoleOptions> {
        let mut options = RoleOptions::default();
        let _ = self.words("with") || self.is_word(1, "password") && self.words("set");
        while !self.at_end() {
            self.refuse(&["noinherit", "replication", "bypassrls", "connection limit", "valid until", "set", "admin"])?;
            let word = keyword_text(self.peek()).unwrap_or_default().to_uppercase();
            if let Some(power) = Power::ALL.into_iter().find(|power| power.name() == word.trim_start_matches("NO")) {
                self.parser.advance_token();
                options.powers.push((power, !word.starts_with("NO")));
            } else if self.assignment("password") || self.assignment("encrypted password") {
                options.password = Some(self.password()?);
            } else if self.words("in role") || self.words("in group") {
                options.in_roles = self.list(Self::role_name)?;
            } else if !["inherit", "noreplication", "nobypassrls"].iter().any(|default| self.words(default)) {
                return Err(self.unexpected());
            }
        }
        Ok(options)
    }

    fn password(&mut self) -> Result<Option<Secret>> {
        match self.peek() {
            Token::Word(_) if self.is_word(0, "null") => self.value().map(|_| None),
            Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) | Token::DollarQuotedString(_) => {
                self.value().map(Secret).map(Some)
            }
            // The usual error would quote it.
            _ => bail!(SyntaxError, "a password must be a string in single quotes"),
        }
    }

    pub(super) fn role_name(&mut self) -> Result<RoleName> {
        Ok(if self.words("public") {
            RoleName::Public
        } else if self.words("current_user") || self.words("current_role") {
            RoleName::Current
        } else if self.words("session_user") {
            RoleName::Session
        } else {
            RoleName::Named(self.identifier()?)
        })
    }

    /// The words `ROLE` and `USER` before a name mean nothing.
    fn skip_role_word(&mut self) {
        if matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_)) && !self.is_word(1, "to") {
            self.role_word();
        }
    }

    pub(super) fn granting(&mut self, is_given: bool) -> Result<Granting> {
        self.refuse(&["grant option", "admin option", "ownership"])?;
        self.skip_role_word();
        let is_all = self.words("all privileges") || self.words("all");
        let listed = if is_all { Vec::new() } else { self.list(Self::name)? };
        if *self.peek() == Token::LParen {
            return Err(Error::unsupported("a privilege on some columns"));
        }
        let mut granting = Granting {
            is_given,
            privileges: Vec::new(),
            kind: Kind::Role,
            in_schemas: false,
            names: listed,
            grantees: Vec::new(),
        };
        if self.words("on") {
            granting.privileges = granting.names.iter().map(ToString::to_string).collect();
            (granting.kind, granting.in_schemas) = self.granted_kind()?;
            granting.names = self.list(Self::name)?;
        } else if is_all {
            return Err(self.unexpected());
        }
        self.expect(if is_given { "to" } else { "from" })?;
        granting.grantees = self.list(|reader| {
            reader.skip_role_word();
            reader.role_name()
        })?;
        self.refuse(&["with grant option", "with admin option", "granted by"])?;
        // Nothing is granted onward, so there is nothing to cascade to.
        let _ = !is_given && self.cascade();
        Ok(granting)
    }

    fn granted_kind(&mut self) -> Result<(Kind, bool)> {
        self.refuse(&["future", "all functions", "function", "account"])?;
        let several = [
            ("all tables in schema", Kind::Table),
            ("all views in schema", Kind::View),
            ("all sequences in schema", Kind::Sequence),
            ("all stages in schema", Kind::Stage),
        ];
        if let Some(kind) = self.one_of(&several) {
            return Ok((kind, true));
        }
        let is_bare_name = ["to", "from"].iter().any(|word| self.is_word(1, word))
            || !matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_));
        let kind = if is_bare_name {
            Kind::Table
        } else if self.words("integration") {
            Kind::Integration
        } else {
            self.kind("GRANT ON")?
        };
        Ok((kind, false))
    }
}
