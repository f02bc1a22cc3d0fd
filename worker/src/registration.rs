//! A worker's membership of its warehouse, which it holds with every coordinator.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures::future::{AbortHandle, TryFutureExt, abortable};
use futures::stream::{FuturesUnordered, StreamExt};
use staddle_catalog::{Error, Result, SqlState, bail, error};
use staddle_proto::JoinRequest;
use staddle_proto::membership_client::MembershipClient;
use tokio::sync::watch;
use tonic::Code;
use url::Url;

use crate::Worker;

const REJOIN_DELAY: Duration = Duration::from_millis(200);
const REFUSAL_DELAY: Duration = Duration::from_secs(5);

/// The coordinators that each one has named. One that lags names too few, so all are believed.
type Heard = HashMap<Url, Vec<Url>>;

pub struct Registration {
    /// Any one that answers tells of the others.
    pub coordinators: Vec<Url>,
    pub name: String,
    pub warehouse: String,
    /// Where others reach this worker.
    pub url: Url,
}

impl Worker {
    /// Returns only if every coordinator refuses this worker.
    pub(crate) async fn stay_registered(&self, registration: &Registration) -> Error {
        let (others, mut heard) = watch::channel(Heard::new());
        let mut refusers = Vec::new();
        let (mut memberships, mut started) = (FuturesUnordered::new(), HashMap::<Url, AbortHandle>::new());
        loop {
            let wanted: BTreeSet<Url> =
                heard.borrow_and_update().values().flatten().chain(&registration.coordinators).cloned().collect();
            started.extract_if(|url, _| !wanted.contains(url)).for_each(|(_, membership)| membership.abort());
            for url in wanted {
                started.entry(url.clone()).or_insert_with(|| {
                    let (membership, handle) =
                        abortable(self.stay_with(url.clone(), registration, &others).map_err(|refusal| (url, refusal)));
                    memberships.push(membership);
                    handle
                });
            }
            tokio::select! {
                _ = heard.changed() => {}
                Some(ended) = memberships.next() => {
                    // Not in the pattern above: after a mismatch there, the other memberships would not be polled.
                    let Ok(Err((url, refusal))) = ended else { continue };
                    if memberships.is_empty() {
                        return refusal;
                    }
                    tracing::warn!(%refusal, "going on with the other coordinators");
                    refusers.push(url);
                }
                // One may have been upgraded since.
                () = tokio::time::sleep(REFUSAL_DELAY), if !refusers.is_empty() => {
                    refusers.drain(..).for_each(|url| drop(started.remove(&url)));
                }
            }
        }
    }

    async fn bucket_owner(&self) -> Option<uuid::Uuid> {
        loop {
            match self.bucket.owner().await {
                Ok(owner) => return owner,
                Err(error) => tracing::warn!(%error, "waiting for the storage"),
            }
            tokio::time::sleep(5 * REJOIN_DELAY).await;
        }
    }

    async fn stay_with(
        &self,
        coordinator: Url,
        Registration { name, warehouse, url, .. }: &Registration,
        others: &watch::Sender<Heard>,
    ) -> Result<Infallible> {
        let channel = self
            .channels
            .open(coordinator.as_str())
            .map_err(|cause| error!(InvalidParameterValue, "invalid coordinator \"{coordinator}\": {cause}"))?;
        let (mut client, mut was_joined, mut owner) = (MembershipClient::new(channel), true, None);
        loop {
            // A new coordinator may have yet to claim the bucket.
            if owner.is_none() {
                owner = self.bucket_owner().await;
            }
            let request = JoinRequest {
                name: name.clone(),
                warehouse: warehouse.clone(),
                url: url.to_string(),
                cores: self.cores as u32,
                version: env!("CARGO_PKG_VERSION").into(),
                bucket_owner: owner.map(|owner| owner.to_string()).unwrap_or_default(),
                memory_bytes: self.memory_bytes,
            };
            match client.join(request).await {
                Ok(membership) => {
                    tracing::info!(%warehouse, %name, %coordinator, "joined");
                    was_joined = true;
                    let mut replies = membership.into_inner();
                    while let Ok(Some(reply)) = replies.message().await {
                        let named = reply.coordinators.iter().filter_map(|url| url.parse().ok()).collect();
                        others.send_modify(|heard| _ = heard.insert(coordinator.clone(), named));
                    }
                    // What the last to be lost has said is still the best that is known.
                    others.send_if_modified(|heard| heard.len() > 1 && heard.remove(&coordinator).is_some());
                }
                Err(status) if status.code() == Code::FailedPrecondition && self.bucket_owner().await != owner => {
                    owner = None
                }
                Err(status) if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) => {
                    bail!(
                        InvalidAuthorizationSpecification,
                        "the coordinator refused this worker: {}",
                        status.message()
                    );
                }
                Err(status) if let Some(refusal) = refusal_in(&status) => return Err(refusal),
                Err(status) if std::mem::take(&mut was_joined) => {
                    tracing::warn!(%coordinator, reason = status.message(), "waiting to join")
                }
                Err(_) => {}
            }
            tokio::time::sleep(REJOIN_DELAY).await;
        }
    }
}

/// Under TLS a wrong secret shows while connecting, before any request.
fn refusal_in(status: &tonic::Status) -> Option<Error> {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes
        .filter_map(|cause| cause.downcast_ref::<Error>())
        .find(|it| it.state == SqlState::InvalidAuthorizationSpecification)
        .cloned()
}
