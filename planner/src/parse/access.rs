//! Roles and their tokens.

use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Power, Result, Secret, bail, error};

use super::{Definition, IfExists, Reader, keyword_text};

#[derive(Debug, Default)]
pub struct RoleOptions {
    /// Each is given or taken away, in order.
    pub powers: Vec<(Power, bool)>,
    /// `Some(None)` is `PASSWORD NULL`.
    pub password: Option<Option<Secret>>,
    /// The roles that it becomes a member of.
    pub in_roles: Vec<RoleName>,
    pub valid_until: Option<String>,
    pub is_service: Option<bool>,
    pub removed_token: Option<String>,
}

#[derive(Debug)]
pub enum RoleName {
    Named(String),
    Current,
    Session,
    Public,
}

/// `ALTER USER name ADD TOKEN token`
#[derive(Debug)]
pub struct NewToken {
    pub user: ObjectName,
    pub name: String,
    pub expiry: Expiry,
}

#[derive(Debug)]
pub enum Expiry {
    Days(u16),
    At(String),
}

const TOKEN_DAYS: u16 = 30;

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
        let _ =
            self.words("with") || ["password", "type"].iter().any(|word| self.is_word(1, word)) && self.words("set");
        while !self.at_end() {
            self.refuse(&["noinherit", "replication", "bypassrls", "connection limit", "set", "admin"])?;
            let word = keyword_text(self.peek()).unwrap_or_default().to_uppercase();
            if let Some(power) = Power::ALL.into_iter().find(|power| power.name() == word.trim_start_matches("NO")) {
                self.parser.advance_token();
                options.powers.push((power, !word.starts_with("NO")));
            } else if self.assignment("password") || self.assignment("encrypted password") {
                options.password = Some(self.password()?);
            } else if self.words("valid until") {
                options.valid_until = Some(self.value()?);
            } else if self.assignment("type") {
                options.is_service =
                    Some(self.one_of(&[("service", true), ("person", false)]).ok_or_else(|| self.unexpected())?);
            } else if self.token_words("remove") {
                options.removed_token = Some(self.identifier()?);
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

    /// Takes `verb` and the words for a token.
    pub(super) fn token_words(&mut self, verb: &str) -> bool {
        ["token", "programmatic access token", "pat"].iter().any(|noun| self.words(&format!("{verb} {noun}")))
    }

    /// `None`, having taken nothing, unless that is what follows `ALTER`.
    pub(super) fn new_token(&mut self) -> Result<Option<NewToken>> {
        if !self.is_word(2, "add") || self.role_word().is_none() {
            return Ok(None);
        }
        let user = self.name()?;
        if !self.token_words("add") {
            return Err(self.unexpected());
        }
        let name = self.identifier()?;
        let expiry = if self.assignment("days_to_expiry") {
            let days = u16::try_from(self.integer()?).ok().filter(|days| *days > 0);
            Expiry::Days(
                days.ok_or_else(|| error!(InvalidParameterValue, "DAYS_TO_EXPIRY must be from 1 to {}", u16::MAX))?,
            )
        } else if self.words("valid until") {
            Expiry::At(self.value()?)
        } else {
            Expiry::Days(TOKEN_DAYS)
        };
        Ok(Some(NewToken { user, name, expiry }))
    }
}
