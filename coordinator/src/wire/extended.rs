//! The extended query protocol: prepared statements and portals.

use std::sync::Arc;

use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended, TARGET_TYPE_BYTE_PORTAL,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};
use staddle_catalog::{Error, Field, Result, SqlType, bail, error};
use staddle_engine::values::parse_parameter;
use staddle_planner::parse::Statement;
use staddle_planner::{OutputColumn, Parameter};

use super::connection::{Connection, Reply};
use super::rows::{Cursor, Formats, row_description};
use crate::session::Prepared;

/// What a client sends for a type it leaves to the server: nothing, or `unknown`.
const UNSPECIFIED_OIDS: [u32; 2] = [0, 705];

/// `name` and `json`, which are read as these.
const ALIKE_OIDS: [(u32, SqlType); 2] = [(19, SqlType::Text), (114, SqlType::Jsonb)];

pub(super) struct Portal {
    pub prepared: Arc<Prepared>,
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
        let (declared, mut statements) =
            (type_oids.iter().map(declare).collect::<Result<_>>()?, self.session.parse(&query)?);
        let prepared = match statements.pop() {
            Some(_) if !statements.is_empty() => {
                bail!(SyntaxError, "cannot insert multiple commands into a prepared statement")
            }
            Some(statement) => {
                let timeout = self.session.settings.statement_timeout;
                self.backend
                    .guard(
                        timeout,
                        self.inbox.closed(),
                        self.session.prepare(statement.text.into(), Arc::new(statement.parsed), declared),
                    )
                    .await?
            }
            None => Prepared { text: Arc::default(), statement: None, parameter_types: Vec::new(), columns: None },
        };
        self.session.keep_prepared(name.unwrap_or_default(), Prepared { text: query.into(), ..prepared })?;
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

    /// Runs the portal's statement if that has not been done. Gives its rows, or else its command tag.
    async fn open(&mut self, portal: &mut Portal, statement: &Statement) -> Result<Result<Cursor, String>> {
        let rows = match std::mem::replace(&mut portal.progress, Progress::Finished) {
            Progress::Sending(cursor) => return Ok(Ok(cursor)),
            Progress::Finished if portal.prepared.columns.is_some() => return Ok(Err("SELECT 0".into())),
            Progress::Finished => bail!(ObjectNotInPrerequisiteState, "the portal has already been run"),
            Progress::NotStarted => match self.execute(&portal.prepared.text, statement, &portal.parameters).await? {
                Reply::Tag(tag) => return Ok(Err(tag)),
                Reply::Rows(rows) => rows,
            },
        };
        let oids = |columns: &[OutputColumn]| columns.iter().map(|column| column.declared.oid()).collect::<Vec<_>>();
        if portal.prepared.columns.as_deref().map(oids) != Some(oids(&rows.columns)) {
            // Drivers prepare the statement again when they see this name.
            let error = error!(FeatureNotSupported, "cached plan must not change result type");
            return Err(error.with(Field::Routine, "RevalidateCachedQuery"));
        }
        Ok(Ok(Cursor::new(rows, portal.formats.clone(), self.session.settings.zone)))
    }

    async fn resume(&mut self, portal: &mut Portal, limit: usize) -> Result<()> {
        let (prepared, started) = (Arc::clone(&portal.prepared), std::time::Instant::now());
        let Some(statement) = &prepared.statement else { return self.outbox.send(EmptyQueryResponse::new()) };
        // One that came by SQL's PREPARE has no text to be known by.
        if statement.inserts_one_row() && matches!(portal.progress, Progress::NotStarted) && !prepared.text.is_empty() {
            portal.progress = Progress::Finished;
            return self.hold_insert(&prepared, std::mem::take(&mut portal.parameters));
        }
        let tag = match self.open(portal, statement).await? {
            Err(tag) => tag,
            Ok(mut cursor) => match self.send_rows(&mut cursor, limit, started).await? {
                Some(tag) => tag,
                None => {
                    portal.progress = Progress::Sending(cursor);
                    return self.outbox.send(PortalSuspended::new());
                }
            },
        };
        self.outbox.send(CommandComplete::new(tag))
    }

    /// SQL's `MOVE`, to which a portal is a cursor. Returns the command tag.
    pub async fn move_portal(&mut self, name: &str, count: Option<u64>) -> Result<String> {
        let (mut portal, mut moved) = (self.portals.remove(name).ok_or_else(|| no_portal(name))?, 0);
        if let Some(statement) = portal.prepared.statement.clone()
            && let Ok(mut cursor) = self.open(&mut portal, &statement).await?
        {
            let work = cursor.skip(count.map_or(usize::MAX, |count| count as usize));
            moved = self.backend.guard(self.session.settings.statement_timeout, self.inbox.closed(), work).await?;
            portal.progress = Progress::Sending(cursor);
        }
        self.portals.insert(name.into(), portal);
        Ok(format!("MOVE {moved}"))
    }
}
