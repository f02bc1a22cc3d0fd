//! Batches on their way from a client.
//!
//! tonic reports a canceled upload as one that ended, which would commit half of a load. So the call's
//! own future, which a cancellation drops, relays the messages and marks their end.

use std::pin::pin;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use futures::{StreamExt, TryStreamExt};
use staddle_catalog::Result;
use tokio::sync::mpsc;
use tonic::Streaming;

use super::status::malformed;

/// A client that is answered while it still writes may report a broken stream instead of the answer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// `None` marks the end.
type Relayed = Option<Result<FlightData, FlightError>>;

pub struct Upload(FlightDataDecoder);

pub struct Relay {
    first: FlightData,
    rest: Streaming<FlightData>,
    sender: mpsc::Sender<Relayed>,
}

pub fn open(first: FlightData, rest: Streaming<FlightData>) -> (Upload, Relay) {
    let (sender, mut receiver) = mpsc::channel::<Relayed>(1);
    let messages = futures::stream::poll_fn(move |context| {
        let cut_short = || Some(Err(FlightError::protocol("the upload was cut short")));
        receiver.poll_recv(context).map(|relayed| relayed.unwrap_or_else(cut_short))
    });
    (Upload(FlightDataDecoder::new(messages)), Relay { first, rest, sender })
}

impl Relay {
    /// Feeds the upload while `work` reads it.
    pub async fn during<T>(self, work: impl Future<Output = T>) -> T {
        let (mut relaying, mut work) = (pin!(self.relay()), pin!(work));
        tokio::select! {
            () = &mut relaying => work.await,
            outcome = &mut work => {
                let _ = tokio::time::timeout(DRAIN_TIMEOUT, relaying).await;
                outcome
            }
        }
    }

    async fn relay(self) {
        let Self { first, mut rest, sender } = self;
        let mut next = Some(Ok(first));
        while let Some(message) = next {
            match message {
                // It holds only the command.
                Ok(data) if data.data_header.is_empty() => {}
                Ok(data) => drop(sender.send(Some(Ok(data))).await),
                Err(status) => return drop(sender.send(Some(Err(FlightError::Tonic(Box::new(status))))).await),
            }
            next = rest.next().await;
        }
        // The server looks for a reset whenever the call is pending.
        tokio::task::yield_now().await;
        let _ = sender.send(None).await;
    }
}

impl Upload {
    /// Comes before any batch. `None` if nothing was sent.
    pub async fn schema(&mut self) -> Result<Option<SchemaRef>> {
        while self.0.schema().is_none() && self.0.try_next().await.map_err(malformed)?.is_some() {}
        Ok(self.0.schema().cloned())
    }

    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.schema().await?.is_none() {
            return Ok(None);
        }
        while let Some(message) = self.0.try_next().await.map_err(malformed)? {
            match message.payload {
                DecodedPayload::RecordBatch(batch) => return Ok(Some(batch)),
                DecodedPayload::Schema(_) => return Err(malformed("An upload can have only one schema.")),
                DecodedPayload::None => {}
            }
        }
        Ok(None)
    }
}
