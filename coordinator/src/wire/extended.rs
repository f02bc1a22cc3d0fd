//! The extended query protocol: prepared statements and portals.

use std::sync::Arc;

use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended, TARGET_TYPE_BYTE_PORTAL,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};
use staddle_catalog::{Error, Result, SqlType, bail, error};
use staddle_engine::values::parse_parameter;
use staddle_planner::parse::parse;
use staddle_planner::{OutputColumn, Parameter};

use super::connection::{Connection, Reply};
use super::rows::{Cursor, Formats, row_description};
use crate::session::Prepared;

/// What a client sends for a type it leaves to the server: nothing, or `unknown`.
const UNSPECIFIED_OIDS: [u32; 2] = [0, 705];

/// `name` and `json`, which are read as these.
const ALIKE_OIDS: [(u32, SqlType); 2] = [(19, SqlType::Text), (114, SqlType::Jsonb)];

pub(super) struct Portal {
    prepared: Arc<Prepared>,
    parameters: Vec<Parameter>,
    formats: Formats,
    progress: Progress,
}

enum Progress {
    NotStarted,
    Sending(Cursor),
    Finished,
}

fn is_statement(target: u8) -> Result<bool> {
    match target {
        TARGET_TYPE_BYTE_STATEMENT | TARGET_TYPE_BYTE_PORTAL => Ok(target == TARGET_TYPE_BYTE_STATEMENT),
        _ => bail!(ProtocolViolation, "invalid message subtype {target}"),
    }
}

fn no_portal(name: &str) -> Error {
    error!(InvalidCursorName, "portal \"{name}\" does not exist")
}

impl Connection {
    pub async fn extended(&mut self, message: Frontend) -> Result<()> {
        match message {
            Frontend::Parse(message) => self.parse(message).await,
            Frontend::Bind(message) => self.bind(message),
            Frontend::Describe(message) => {
                self.describe(is_statement(message.target_type)?, &message.name.unwrap_or_default())
            }
            Frontend::Execute(message) => {
                let name = message.name.unwrap_or_default();
                let mut portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
                self.resume(
                    &mut portal,
                    usize::try_from(message.max_rows).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX),
                )
                .await?;
                self.portals.insert(name, portal);
                Ok(())
            }
            Frontend::Close(message) => {
                let name = message.name.unwrap_or_default();
                if is_statement(message.target_type)? {
                    drop(self.session.prepared.remove(&name))
                } else {
                    drop(self.portals.remove(&name))
                }
                self.outbox.send(CloseComplete::new())
            }
            _ => {
                self.inbox.is_garbled = true;
                bail!(ProtocolViolation, "invalid frontend message type")
            }
        }
    }

    async fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<()> {
        self.inbox.check_text()?;
        let declare = |oid: &u32| match SqlType::from_oid(*oid)
            .or_else(|| Some(ALIKE_OIDS.iter().find(|(other, _)| other == oid)?.1))
        {
            None if !UNSPECIFIED_OIDS.contains(oid) => {
                Err(Error::unsupported(format_args!("a parameter of the type with OID {oid}")))
            }
            declared => Ok(declared),
        };
        let (declared, mut statements) = (type_oids.iter().map(declare).collect::<Result<_>>()?, parse(&query)?);
        let prepared = match statements.pop() {
            Some(_) if !statements.is_empty() => {
                bail!(SyntaxError, "cannot insert multiple commands into a prepared statement")
            }
            Some(statement) => {
                let timeout = self.session.settings.statement_timeout;
                self.interrupts
                    .guard(timeout, self.inbox.closed(), self.session.prepare(Arc::new(statement), declared))
                    .await?
            }
            None => Prepared { statement: None, parameter_types: Vec::new(), columns: None },
        };
        self.session.keep_prepared(name.unwrap_or_default(), prepared)?;
        self.outbox.send(ParseComplete::new())
    }

    fn bind(&mut self, message: Bind) -> Result<()> {
        let prepared = self.session.prepared_statement(&message.statement_name.unwrap_or_default())?;
        let (given, wanted) = (message.parameters.len(), prepared.parameter_types.len());
        if given != wanted {
            bail!(
                ProtocolViolation,
                "bind message supplies {given} parameters, but the prepared statement requires {wanted}"
            );
        }
        let (parameter_formats, formats) =
            (Formats(message.parameter_format_codes), Formats(message.result_column_format_codes));
        for (Formats(codes), values) in
            [(&parameter_formats, given), (&formats, prepared.columns.as_ref().map_or(0, Vec::len))]
        {
            if codes.len() > 1 && codes.len() != values || codes.iter().any(|code| !matches!(code, 0 | 1)) {
                bail!(ProtocolViolation, "bind message has format codes that do not fit {values} values");
            }
        }
        let read = |(index, (bytes, sql_type)): (usize, (&Option<bytes::Bytes>, &SqlType))| {
            let value = parse_parameter(
                bytes.as_deref(),
                parameter_formats.is_binary(index),
                *sql_type,
                self.session.settings.zone,
            );
            value
                .map(|(sql_type, value)| Parameter::Value(sql_type, value))
                .map_err(|error| error.context(format!("parameter ${}", index + 1)))
        };
        let parameters =
            message.parameters.iter().zip(&prepared.parameter_types).enumerate().map(read).collect::<Result<_>>()?;
        let name = message.portal_name.unwrap_or_default();
        if !name.is_empty() && self.portals.contains_key(&name) {
            bail!(DuplicateCursor, "cursor \"{name}\" already exists");
        }
        self.portals.insert(name, Portal { prepared, parameters, formats, progress: Progress::NotStarted });
        self.outbox.send(BindComplete::new())
    }

    fn describe(&mut self, is_statement: bool, name: &str) -> Result<()> {
        let (prepared, formats) = if is_statement {
            let prepared = self.session.prepared_statement(name)?;
            self.outbox.send(ParameterDescription::new(
                prepared.parameter_types.iter().map(|sql_type| sql_type.oid()).collect(),
            ))?;
            (prepared, Formats::default())
        } else if let Some(columns) =
            self.session.cursor_columns(name).ok().filter(|_| !self.portals.contains_key(name))
        {
            return self.outbox.send(row_description(columns, &Formats::default()));
        } else {
            self.portals
                .get(name)
                .map(|portal| (Arc::clone(&portal.prepared), portal.formats.clone()))
                .ok_or_else(|| no_portal(name))?
        };
        match &prepared.columns {
            Some(columns) => self.outbox.send(row_description(columns, &formats)),
            None => self.outbox.send(NoData::new()),
        }
    }

    async fn resume(&mut self, portal: &mut Portal, limit: usize) -> Result<()> {
        let Some(statement) = portal.prepared.statement.as_deref() else {
            return self.outbox.send(EmptyQueryResponse::new());
        };
        let started = std::time::Instant::now();
        let mut cursor = match std::mem::replace(&mut portal.progress, Progress::Finished) {
            Progress::Sending(cursor) => cursor,
            Progress::Finished if portal.prepared.columns.is_some() => {
                return self.outbox.send(CommandComplete::new("SELECT 0".into()));
            }
            Progress::Finished => bail!(ObjectNotInPrerequisiteState, "the portal has already been run"),
            Progress::NotStarted => match self.execute(statement, &portal.parameters).await? {
                Reply::Tag(tag) => return self.outbox.send(CommandComplete::new(tag)),
                Reply::Rows(rows) => {
                    let oids = |columns: &[OutputColumn]| {
                        columns.iter().map(|column| column.declared.oid()).collect::<Vec<_>>()
                    };
                    if portal.prepared.columns.as_deref().map(oids) != Some(oids(&rows.columns)) {
                        bail!(FeatureNotSupported, "cached plan must not change result type");
                    }
                    Cursor::new(rows, portal.formats.clone(), self.session.settings.zone)
                }
            },
        };
        match self.send_rows(&mut cursor, limit, started).await? {
            Some(tag) => self.outbox.send(CommandComplete::new(tag)),
            None => {
                portal.progress = Progress::Sending(cursor);
                self.outbox.send(PortalSuspended::new())
            }
        }
    }
}
