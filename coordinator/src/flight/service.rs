//! Flight's calls, and the Flight SQL commands inside them.
//!
//! This implements the plain Flight service: arrow-flight's `FlightSqlService` has no `GetSchema`, and would
//! need a method, each with its own login check, for every pairing of call and command.

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionCreatePreparedStatementResult, Any, Command, DoPutPreparedStatementResult,
    DoPutUpdateResult, EndTransaction, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use prost::Message;
use staddle_catalog::{Error, Result};
use tonic::metadata::AsciiMetadataValue;
use tonic::{Request, Response, Status, Streaming};

use super::client::Client;
use super::download::Download;
use super::export::schema_of;
use super::handles::Bound;
use super::ingest::ingest;
use super::login::{Logins, client_of};
use super::metadata::unsupported;
use super::statements::Answer;
use super::status::{malformed, to_status};
use super::upload::Upload;
use super::{download, metadata, upload};
use crate::session::Effect;

const CLOSE_SESSION: &str = "CloseSession";
const ACTIONS: [&str; 5] =
    ["CreatePreparedStatement", "ClosePreparedStatement", "BeginTransaction", "EndTransaction", CLOSE_SESSION];
/// `CloseSessionResult { status: CLOSED }`, which arrow-flight has no type for.
const SESSION_CLOSED: [u8; 2] = [0x08, 0x01];
/// Keeps a message of tables with their schemas within what clients accept.
const METADATA_BATCH_ROWS: usize = 128;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service {
    pub logins: Arc<Logins>,
}

fn reply<T>(outcome: Result<T>) -> Reply<T> {
    outcome.map(Response::new).map_err(to_status)
}

fn replies<T: Send + 'static>(messages: Vec<T>) -> Replies<T> {
    futures::stream::iter(messages).map(Ok).boxed()
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Download;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Download;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        let token = self.logins.open(&request).map_err(to_status)?;
        let header: AsciiMetadataValue =
            format!("Bearer {token}").parse().map_err(Error::internal).map_err(to_status)?;
        let mut response =
            Response::new(replies(vec![HandshakeResponse { protocol_version: 0, payload: token.into() }]));
        response.metadata_mut().insert("authorization", header);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let client = client_of(&request).map_err(to_status)?;
        reply(flight_info(client, request.into_inner()).await)
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let client = client_of(&request).map_err(to_status)?;
        reply(result_schema(client, request.into_inner()).await.map(|schema| SchemaResult { schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let client = client_of(&request).map_err(to_status)?;
        reply(get(client, request.into_inner()).await)
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let client = client_of(&request).map_err(to_status)?;
        let mut messages = request.into_inner();
        let mut first = messages.message().await?.unwrap_or_default();
        let command = decode(&first.flight_descriptor.take().unwrap_or_default().cmd).map_err(to_status)?;
        let (upload, relay) = upload::open(first, messages);
        let result = relay.during(put(client, command, upload)).await;
        reply(result.map(|result| replies(vec![PutResult { app_metadata: result.into() }])))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let client = client_of(&request).map_err(to_status)?;
        let action = request.into_inner();
        let body = if action.r#type == CLOSE_SESSION {
            self.logins.close(&client);
            Some(SESSION_CLOSED.to_vec())
        } else {
            act(client, action).await.map_err(to_status)?.map(|result| result.encode_to_vec())
        };
        reply(Ok(replies(body.into_iter().map(arrow_flight::Result::new).collect())))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        reply(Ok(replies(ACTIONS.map(|name| ActionType { r#type: name.into(), description: String::new() }).into())))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        reply(Err(Error::unsupported("ListFlights")))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        reply(Err(Error::unsupported("PollFlightInfo")))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        reply(Err(Error::unsupported("DoExchange")))
    }
}

fn decode(bytes: &[u8]) -> Result<Command> {
    Command::try_from(Any::decode(bytes).map_err(malformed)?).map_err(malformed)
}

/// Empty for no schema.
fn encode_schema(schema: Option<&Schema>) -> Result<Bytes> {
    let Some(schema) = schema else { return Ok(Bytes::new()) };
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    Ok(message.map_err(Error::internal)?.0)
}

/// `None` if the command is not SQL.
async fn statement_in(client: &Client, command: &Command) -> Result<Option<Bound>> {
    match command {
        Command::CommandStatementQuery(query) => {
            client.parse(&query.query, query.transaction_id.as_ref()).await.map(Some)
        }
        Command::CommandPreparedStatementQuery(query) => {
            client.handles.lock().prepared(&query.prepared_statement_handle).map(Some)
        }
        _ => Ok(None),
    }
}

async fn flight_info(client: Arc<Client>, descriptor: FlightDescriptor) -> Result<FlightInfo> {
    let command = decode(&descriptor.cmd)?;
    let (schema, ticket, total_records) = match statement_in(&client, &command).await? {
        // A question about the catalog is its own ticket.
        None => (Some(metadata::schema_of(command)?), Some(descriptor.cmd.clone()), -1),
        Some(bound) => match client.answer(bound).await? {
            Answer::Count(count) => (Some(Arc::new(Schema::empty())), None, count),
            Answer::Ticket(schema, pending) => {
                let ticket = TicketStatementQuery { statement_handle: client.handles.lock().issue(pending) };
                (schema, Some(Bytes::from(ticket.as_any().encode_to_vec())), -1)
            }
        },
    };
    let endpoints = ticket.into_iter().map(|ticket| FlightEndpoint::new().with_ticket(Ticket::new(ticket))).collect();
    let info = FlightInfo { schema: encode_schema(schema.as_deref())?, ..FlightInfo::new() };
    Ok(info.with_descriptor(descriptor).with_endpoints(endpoints).with_total_records(total_records))
}

async fn result_schema(client: Arc<Client>, descriptor: FlightDescriptor) -> Result<Bytes> {
    let command = decode(&descriptor.cmd)?;
    let schema = match statement_in(&client, &command).await? {
        Some(bound) => schema_of(&client.describe(&bound).await?.columns.unwrap_or_default()),
        None => metadata::schema_of(command)?,
    };
    encode_schema(Some(&*schema))
}

async fn get(client: Arc<Client>, ticket: Ticket) -> Result<Download> {
    match decode(&ticket.ticket)? {
        Command::TicketStatementQuery(ticket) => {
            let pending = client.handles.lock().redeem(&ticket.statement_handle)?;
            download::redeem(client, pending).await
        }
        command => {
            let batch = metadata::answer(&client, command).await?;
            let slice = |start: usize| batch.slice(start, METADATA_BATCH_ROWS.min(batch.num_rows() - start));
            let slices = (0..batch.num_rows()).step_by(METADATA_BATCH_ROWS).map(slice).collect();
            Ok(download::of_batches(batch.schema(), slices))
        }
    }
}

async fn put(client: Arc<Client>, command: Command, upload: Upload) -> Result<Vec<u8>> {
    let record_count = match command {
        Command::CommandStatementUpdate(update) => {
            let bound = client.parse(&update.query, update.transaction_id.as_ref()).await?;
            client.update(bound, upload).await?
        }
        Command::CommandPreparedStatementUpdate(update) => {
            let bound = client.handles.lock().prepared(&update.prepared_statement_handle)?;
            client.update(bound, upload).await?
        }
        Command::CommandStatementIngest(command) => {
            client.check_transaction(command.transaction_id.as_ref())?;
            client.run(Effect::Writes, move |session| ingest(session, command, upload).boxed()).await?
        }
        Command::CommandPreparedStatementQuery(query) => {
            let handle = query.prepared_statement_handle;
            client.bind(&handle, upload).await?;
            return Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) }.encode_to_vec());
        }
        other => return Err(unsupported(&other)),
    };
    Ok(DoPutUpdateResult { record_count }.encode_to_vec())
}

async fn act(client: Arc<Client>, action: Action) -> Result<Option<Any>> {
    if !ACTIONS.contains(&action.r#type.as_str()) {
        return Err(Error::unsupported(format_args!("Flight SQL action \"{}\"", action.r#type)));
    }
    match decode(&action.body)? {
        Command::ActionCreatePreparedStatementRequest(request) => {
            let bound = client.parse(&request.query, request.transaction_id.as_ref()).await?;
            let description = client.prepare(bound).await?;
            let result = ActionCreatePreparedStatementResult {
                dataset_schema: encode_schema(description.result.as_deref())?,
                parameter_schema: encode_schema(Some(&description.parameters))?,
                prepared_statement_handle: description.handle,
            };
            Ok(Some(result.as_any()))
        }
        Command::ActionClosePreparedStatementRequest(request) => {
            client.handles.lock().close_prepared(&request.prepared_statement_handle);
            Ok(None)
        }
        Command::ActionBeginTransactionRequest(_) => {
            Ok(Some(ActionBeginTransactionResult { transaction_id: client.begin().await? }.as_any()))
        }
        Command::ActionEndTransactionRequest(request) => {
            let commits = match request.action() {
                EndTransaction::Commit => true,
                EndTransaction::Rollback => false,
                EndTransaction::Unspecified => return Err(malformed("A transaction must commit or roll back.")),
            };
            client.end(request.transaction_id, commits).await.map(|()| None)
        }
        other => Err(unsupported(&other)),
    }
}
