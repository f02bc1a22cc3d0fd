//! Settings, prepared statements and transaction control.

use std::sync::Arc;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, Result};

use super::statement::{SessionCommand as Session, Statement, TransactionCommand as Transaction, TransactionModes};
use super::{Reader, Shown};

impl Reader<'_> {
    /// `word` is the statement's first, already taken.
    pub(super) fn session_statement(&mut self, word: &str) -> Result<Option<Statement>> {
        if let Some(command) = self.transaction_command(word)? {
            return Ok(Some(Statement::Transaction(command)));
        }
        if word == "show"
            && let Some(shown) = self.shown()?
        {
            return Ok(Some(Statement::Show(shown)));
        }
        Ok(Some(Statement::Session(match word {
            "set" => self.set()?,
            "reset" if self.words("all") => Session::ResetAll,
            "reset" if self.words("session authorization") => {
                Session::Set { name: "role".into(), value: None, local: false }
            }
            "reset" => Session::Set { name: self.setting_name()?, value: None, local: false },
            "show" => Session::Show(self.setting_name()?),
            "unlisten" => self.value().map(|_| Session::Needless("UNLISTEN"))?,
            "use" if self.words("warehouse") => Session::UseWarehouse(self.value()?),
            "use" if self.words("role") => {
                Session::Set { name: "role".into(), value: Some(self.value()?), local: false }
            }
            "use" => return Err(Error::unsupported("USE of anything but a warehouse or a role")),
            "alter" if self.words("system run collector") => Session::Collect,
            "alter" if self.words("system drop coordinator") => Session::DropCoordinator(self.value()?),
            "alter" => return Err(Error::unsupported("this form of ALTER SYSTEM")),
            "declare" => self.declare()?,
            "fetch" | "move" => self.fetch(word == "move")?,
            "close" => Session::Close((!self.words("all")).then(|| self.identifier()).transpose()?),
            "discard" if self.words("temp") || self.words("temporary") => Session::DiscardTemporary,
            "discard" => self.expect("all").map(|()| Session::DiscardAll)?,
            "deallocate" => {
                self.words("prepare");
                Session::Deallocate((!self.words("all")).then(|| self.identifier()).transpose()?)
            }
            "prepare" => {
                let (name, types) =
                    (self.identifier()?, self.optional_list(|reader| reader.with_parser(Parser::parse_data_type))?);
                self.expect("as")?;
                if !self.at_query() && !self.at_modification() {
                    return Err(self.unexpected());
                }
                Session::Prepare { name, types, statement: Arc::new(self.statement()?) }
            }
            "execute" => Session::Execute { name: self.identifier()?, arguments: self.optional_list(Self::expr)? },
            _ => return Ok(None),
        })))
    }

    fn shown(&mut self) -> Result<Option<Shown>> {
        Ok(if self.words("versions for table") || self.words("versions for") {
            Some(Shown::Versions(self.name()?))
        } else if self.words("tokens") {
            Some(Shown::Tokens((self.words("for user") || self.words("for")).then(|| self.role_name()).transpose()?))
        } else if let Some(listing) = self.grant_listing()? {
            Some(Shown::Grants(listing))
        } else {
            let is_whole = matches!(self.parser.peek_nth_token_ref(1).token, Token::EOF | Token::SemiColon);
            ["all", "coordinators", "pipes", "warehouses"]
                .into_iter()
                .find(|name| is_whole && self.words(name))
                .map(Shown::Listing)
        })
    }

    fn declare(&mut self) -> Result<Session> {
        let name = self.identifier()?;
        self.refuse(&["binary"])?;
        while ["insensitive", "asensitive", "scroll", "no scroll"].iter().any(|option| self.words(option)) {}
        self.expect("cursor")?;
        let with_hold = !self.words("without hold") && self.words("with hold");
        self.expect("for")?;
        Ok(Session::Declare { name, query: Box::new(Statement::Query(self.query()?)), with_hold })
    }

    fn fetch(&mut self, skips: bool) -> Result<Session> {
        self.refuse(&["prior", "first", "last", "absolute", "relative", "backward"])?;
        let _ = self.words("next") || self.words("forward");
        let count = match self.peek() {
            Token::Number(..) | Token::Minus => match u64::try_from(self.integer()?) {
                Ok(count @ 1..) => Some(count),
                _ => return Err(Error::unsupported("moving a cursor other than forward")),
            },
            _ => (!self.words("all")).then_some(1),
        };
        let _ = self.words("from") || self.words("in");
        Ok(Session::Fetch { name: self.identifier()?, count, skips })
    }

    fn transaction_command(&mut self, word: &str) -> Result<Option<Transaction>> {
        if matches!(word, "begin" | "start" | "commit" | "end" | "rollback" | "abort") {
            let _ = self.words("transaction") || self.words("work");
            self.refuse(&["and chain", "prepared"])?;
        }
        Ok(Some(match word {
            "begin" | "start" => Transaction::Begin(self.transaction_modes()?),
            "set" if self.words("transaction") => Transaction::SetModes(self.transaction_modes()?),
            "commit" | "end" => Transaction::Commit,
            "rollback" if self.words("to savepoint") || self.words("to") => Transaction::RollbackTo(self.identifier()?),
            "rollback" | "abort" => Transaction::Rollback,
            "savepoint" => Transaction::Savepoint(self.identifier()?),
            "release" => {
                self.words("savepoint");
                Transaction::Release(self.identifier()?)
            }
            _ => return Ok(None),
        }))
    }

    fn transaction_modes(&mut self) -> Result<TransactionModes> {
        let mut modes = TransactionModes::default();
        while !self.at_end() {
            if self.words("isolation level serializable") {
                return Err(Error::unsupported("the SERIALIZABLE isolation level").hint("Use REPEATABLE READ."));
            } else if self.words("isolation level repeatable read") {
                modes.repeatable_read = Some(true);
            } else if self.words("isolation level read committed") || self.words("isolation level read uncommitted") {
                modes.repeatable_read = Some(false);
            } else if self.words("read only") {
                modes.read_only = Some(true);
            } else if self.words("read write") {
                modes.read_only = Some(false);
            } else if !(self.words("deferrable") || self.words("not deferrable") || self.symbol(Token::Comma)) {
                return Err(self.unexpected());
            }
        }
        Ok(modes)
    }

    fn setting_name(&mut self) -> Result<String> {
        let spelled_out = [
            ("time zone", "timezone"),
            ("transaction isolation level", "transaction_isolation"),
            ("names", "client_encoding"),
        ];
        match spelled_out.iter().find(|(words, _)| self.words(words)) {
            Some((_, name)) => Ok((*name).into()),
            None => Ok(super::name_parts(&self.name()?).join(".").to_ascii_lowercase()),
        }
    }

    fn set(&mut self) -> Result<Session> {
        if self.words("constraints all immediate") || self.words("constraints all deferred") {
            return Ok(Session::Needless("SET CONSTRAINTS"));
        }
        self.refuse(&["session authorization", "constraints"])?;
        if self.words("session characteristics as transaction") {
            return self.transaction_modes().map(Session::SetDefaultModes);
        }
        let local = !self.words("session") && self.words("local");
        let name = self.setting_name()?;
        let _ = self.symbol(Token::Eq) || self.words("to");
        if self.words("default") || name == "timezone" && self.words("local") {
            return Ok(Session::Set { name, value: None, local });
        }
        let mut values = self.list(Self::value)?;
        if name == "search_path" {
            values.iter_mut().for_each(|schema| *schema = crate::quote_identifier(schema));
        }
        Ok(Session::Set { name, value: Some(values.join(", ")), local })
    }
}
