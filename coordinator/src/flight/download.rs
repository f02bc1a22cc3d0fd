//! Rows on their way to a client.
//!
//! A download does not hold the session, so a client can run statements while it reads a result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use staddle_catalog::{Error, Result, SqlState};
use tokio::sync::mpsc;
use tonic::Status;

use super::client::Client;
use super::export::Exporter;
use super::handles::{Bound, Pending};
use super::status::to_status;
use crate::execution::Batches;
use crate::session::{Effect, Outcome, Rows, Session, caller_gone};

/// Enough that converting one piece overlaps with sending another.
const PIECES_IN_FLIGHT: usize = 4;

pub type Download = BoxStream<'static, Result<FlightData, Status>>;
type Piece = Result<RecordBatch, FlightError>;

struct Started {
    rows: Rows,
    /// What is left of the statement's.
    timeout: Option<Duration>,
    transaction_number: u64,
}

pub async fn redeem(client: Arc<Client>, pending: Pending) -> Result<Download> {
    let bound = match pending {
        Pending::Rows { schema, batches, .. } => return Ok(of_batches(schema, batches)),
        Pending::Query(bound) => bound,
    };
    let starter = Arc::clone(&client);
    let Started { rows, timeout, transaction_number } =
        client.run(Effect::Reads, move |session| start(session, starter, bound).boxed()).await?;
    let (exporter, batches) = (Exporter::new(&rows.columns), rows.batches);
    let (schema, (sender, mut receiver)) = (Arc::clone(&exporter.schema), mpsc::channel::<Piece>(PIECES_IN_FLIGHT));
    // In a task, because gRPC stops polling for a client that does not read, and the timeout must still hold.
    tokio::spawn(async move {
        let sent = client
            .backend
            .guard(timeout, sender.closed().map(|()| caller_gone()), send(batches, exporter, &sender))
            .await;
        if let Some(error) = sent.err().filter(|error| error.state != SqlState::ConnectionDoesNotExist) {
            client.fail(transaction_number, &error).await;
            drop(client);
            let _ = sender.send(Err(to_status(error).into())).await;
        }
    });
    Ok(encode(schema, futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()))
}

async fn start(session: &mut Session, client: Arc<Client>, bound: Bound) -> Result<Started> {
    let (began, timeout) = (Instant::now(), session.settings.statement_timeout);
    let Outcome::Rows(rows) = session.submit(&bound.text, &bound.statement, &bound.parameters).await? else {
        return Err(Error::internal("a query gave no rows"));
    };
    let timeout = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
    Ok(Started { rows, timeout, transaction_number: client.transaction_number() })
}

async fn send(mut batches: Batches, exporter: Exporter, sender: &mpsc::Sender<Piece>) -> Result<()> {
    while let Some(batch) = batches.try_next().await? {
        for piece in exporter.pieces(batch) {
            let piece = exporter.export(&piece)?;
            sender.send(Ok(piece)).await.map_err(|_| caller_gone())?;
        }
    }
    Ok(())
}

/// Each batch must fit a message.
pub fn of_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Download {
    encode(schema, futures::stream::iter(batches).map(Ok).boxed())
}

fn encode(schema: SchemaRef, pieces: BoxStream<'static, Piece>) -> Download {
    // The encoder would split by the size of whole buffers, and so cut a slice of a large one to shreds.
    let encoder = FlightDataEncoderBuilder::new().with_schema(schema).with_max_flight_data_size(usize::MAX);
    encoder.build(pieces).map_err(Status::from).boxed()
}
