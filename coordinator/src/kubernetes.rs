//! Setting the number of replicas of each warehouse's StatefulSet.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client};
use staddle_catalog::{Error, Result, error};
use url::Url;

use crate::Coordinator;
use crate::scaling::{WantedWorkers, wanted_workers};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// Somebody else may have scaled it, or made it anew.
const REPEAT_DELAY: Duration = Duration::from_secs(30);

pub struct Kubernetes {
    client: Client,
    stateful_sets: Url,
    account: PathBuf,
    prefix: String,
}

fn read(account: &Path, name: &str) -> Result<String> {
    let path = account.join(name);
    std::fs::read_to_string(&path).map_err(|cause| error!(IoError, "cannot read \"{}\": {cause}", path.display()))
}

fn failure(cause: reqwest::Error) -> Error {
    error!(IoError, "the Kubernetes API failed: {cause}")
}

impl Kubernetes {
    /// `account` is the folder of a service account. A warehouse's StatefulSet is named by `prefix` and its own name.
    pub fn new(api: &Url, account: PathBuf, prefix: String) -> Result<Self> {
        let authority = Certificate::from_pem(read(&account, "ca.crt")?.as_bytes()).map_err(failure)?;
        let client = Client::builder().no_proxy().tls_built_in_root_certs(false).add_root_certificate(authority);
        let path = format!("/apis/apps/v1/namespaces/{}/statefulsets", read(&account, "namespace")?.trim());
        let stateful_sets = api.join(&path).map_err(Error::internal)?;
        Ok(Self { client: client.timeout(REQUEST_TIMEOUT).build().map_err(failure)?, stateful_sets, account, prefix })
    }

    async fn scale(&self, warehouse: &str, replicas: usize) -> Result<()> {
        let (mut url, name) = (self.stateful_sets.clone(), format!("{}{}", self.prefix, warehouse.replace('_', "-")));
        url.path_segments_mut()
            .map_err(|()| Error::internal("an API without a path"))?
            .extend([name.as_str(), "scale"]);
        // The token is renewed in its file.
        let request = self.client.patch(url).bearer_auth(read(&self.account, "token")?.trim());
        let request = request.header(CONTENT_TYPE, "application/merge-patch+json");
        let response = request.body(format!(r#"{{"spec":{{"replicas":{replicas}}}}}"#)).send().await;
        response.and_then(reqwest::Response::error_for_status).map(drop).map_err(failure)
    }

    /// Only the leader acts. A warehouse that is dropped goes to no replicas.
    pub(crate) async fn follow(&self, coordinator: &Coordinator) -> Infallible {
        let (mut changes, mut wanted, mut sent) =
            (coordinator.metadata.changes(), WantedWorkers::new(), HashMap::new());
        loop {
            wanted.values_mut().for_each(|replicas| *replicas = 0);
            wanted.extend(wanted_workers(&changes.borrow_and_update()));
            sent.retain(|_, (_, until): &mut (usize, Instant)| {
                coordinator.metadata.is_leader() && Instant::now() < *until
            });
            for (warehouse, &replicas) in wanted.iter().filter(|_| coordinator.metadata.is_leader()) {
                if sent.get(warehouse).is_none_or(|(known, _)| *known != replicas) {
                    let scaled = self.scale(warehouse, replicas).await;
                    let scaled =
                        scaled.inspect_err(|error| tracing::warn!(warehouse, %error, "a warehouse was not scaled"));
                    let pause = if scaled.is_ok() || replicas == 0 { REPEAT_DELAY } else { RETRY_DELAY };
                    sent.insert(warehouse.clone(), (replicas, Instant::now() + pause));
                }
            }
            let _ = tokio::time::timeout(LOOK_INTERVAL, changes.changed()).await;
        }
    }
}
