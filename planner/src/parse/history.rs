//! Moments in a table's past, and the statements that use them.

use sqlparser::ast::{Expr, TableVersion};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, Result, bail, error};

use super::{Definition, Reader, marker};

#[derive(Clone, Debug)]
pub struct Moment {
    pub measure: Measure,
    pub value: Expr,
    /// What happened at the moment itself is left out.
    pub is_before: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Version,
    Timestamp,
    /// Seconds from now.
    Offset,
    Statement,
}

/// What follows a table's name in `FROM`.
pub enum Travel {
    At(Moment),
    ChangesSince(Moment),
}

impl Measure {
    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "version" => Self::Version,
            "timestamp" => Self::Timestamp,
            "offset" => Self::Offset,
            "statement" => Self::Statement,
            _ => {
                return Err(error!(SyntaxError, "syntax error at or near \"{name}\"")
                    .hint("A moment is a VERSION, a TIMESTAMP, an OFFSET or a STATEMENT."));
            }
        })
    }
}

impl Travel {
    pub fn of(clause: &TableVersion) -> Result<Self> {
        let at = |measure, value: &Expr| Self::At(Moment { measure, value: value.clone(), is_before: false });
        Ok(match clause {
            TableVersion::ForSystemTimeAsOf(Expr::Tuple(pair))
                if let [first, value] = pair.as_slice()
                    && let Some((word, measure)) = marker(first).and_then(|name| name.split_once(' ')) =>
            {
                let moment =
                    Moment { measure: Measure::named(measure)?, value: value.clone(), is_before: word == "before" };
                if word == "changes" { Self::ChangesSince(moment) } else { Self::At(moment) }
            }
            TableVersion::ForSystemTimeAsOf(value) | TableVersion::TimestampAsOf(value) => {
                at(Measure::Timestamp, value)
            }
            TableVersion::VersionAsOf(value) => at(Measure::Version, value),
            _ => return Err(Error::unsupported("this form of time travel")),
        })
    }
}

impl Reader<'_> {
    pub(super) fn moment(&mut self) -> Result<Option<Moment>> {
        match self.with_parser(Parser::maybe_parse_table_version)?.as_ref().map(Travel::of).transpose()? {
            Some(Travel::ChangesSince(_)) => bail!(SyntaxError, "CHANGES can only be used in a query"),
            Some(Travel::At(moment)) => Ok(Some(moment)),
            None => Ok(None),
        }
    }

    pub(super) fn restore(&mut self) -> Result<Definition> {
        let (_, name, _) = (self.words("table"), self.name()?, self.words("to"));
        let moment = match self.moment()? {
            Some(moment) => moment,
            None => self.parenthesized(|reader| {
                let measure = Measure::named(&reader.identifier()?)?;
                reader.with_parser(|parser| parser.expect_token(&Token::RArrow))?;
                Ok(Moment { measure, value: reader.expr()?, is_before: false })
            })?,
        };
        Ok(Definition::Restore { name, moment: Box::new(moment) })
    }

    /// After `DATA_RETENTION_TIME_IN_DAYS =`.
    pub(super) fn retention_days(&mut self) -> Result<u16> {
        const MAX_DAYS: u16 = 3650;
        let days = u16::try_from(self.integer()?).ok().filter(|days| *days <= MAX_DAYS);
        days.ok_or_else(|| error!(InvalidParameterValue, "DATA_RETENTION_TIME_IN_DAYS must be from 0 to {MAX_DAYS}"))
    }
}
