//! OpenTelemetry traces, sent as OTLP over HTTP to the endpoint that the operator names, and nowhere by default.
//!
//! A statement is a trace, whose id is the statement's own. Its fragments on workers are its children.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;
use uuid::Uuid;

/// W3C Trace Context.
pub const TRACE_HEADER: &str = "traceparent";
/// Past this many, spans are dropped.
const MAX_WAITING: usize = 16_384;
const SEND_INTERVAL: Duration = Duration::from_millis(500);
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

static FINISHED: OnceLock<mpsc::Sender<Value>> = OnceLock::new();

fn attribute(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

fn now_nanos() -> String {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().to_string()
}

pub fn export_traces(endpoint: &Url, service: &str) {
    let (sender, mut finished) = mpsc::channel(MAX_WAITING);
    let _ = FINISHED.set(sender);
    let (url, resource) =
        (format!("{}/v1/traces", endpoint.as_str().trim_end_matches('/')), [attribute("service.name", service)]);
    tokio::spawn(async move {
        let (client, mut spans) = (reqwest::Client::new(), Vec::new());
        while finished.recv_many(&mut spans, MAX_WAITING).await > 0 {
            let scope = json!({ "scope": { "name": "staddle" }, "spans": std::mem::take(&mut spans) });
            let body = json!({ "resourceSpans": [{ "resource": { "attributes": resource }, "scopeSpans": [scope] }] });
            let request = client
                .post(&url)
                .timeout(SEND_TIMEOUT)
                .header("content-type", "application/json")
                .body(body.to_string());
            if let Err(error) = request.send().await.and_then(reqwest::Response::error_for_status) {
                tracing::warn!(%error, "traces were not sent");
            }
            tokio::time::sleep(SEND_INTERVAL).await;
        }
    });
}

/// It ends when it is dropped.
pub struct Span(Value);

impl Span {
    /// `None` unless traces are exported.
    fn new(trace: &str, parent: &str, name: &str) -> Option<Self> {
        const SERVER: u8 = 2;
        FINISHED.get()?;
        let id = hex::encode(rand::random::<[u8; 8]>());
        Some(Self(json!({
            "traceId": trace, "spanId": id, "parentSpanId": parent, "name": name, "kind": SERVER, "startTimeUnixNano": now_nanos(),
        })))
    }

    pub fn root(trace: Uuid, name: &str) -> Option<Self> {
        FINISHED.get().and_then(|_| Self::new(&trace.simple().to_string(), "", name))
    }

    /// `parent` is as [`Self::header`] gives it.
    pub fn child_of(parent: &str, name: &str) -> Option<Self> {
        let mut parts = parent.split('-').skip(1);
        Self::new(parts.next()?, parts.next()?, name)
    }

    pub fn header(&self) -> String {
        let [trace, span] = ["traceId", "spanId"].map(|key| self.0[key].as_str().unwrap_or_default());
        format!("00-{trace}-{span}-01")
    }

    pub fn describe(&mut self, attributes: &[(&str, &str)], has_failed: bool) {
        self.0["attributes"] = attributes.iter().map(|(key, value)| attribute(key, value)).collect();
        self.0["status"] = json!({ "code": if has_failed { 2 } else { 0 } });
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.0["endTimeUnixNano"] = now_nanos().into();
        FINISHED.get().map(|finished| finished.try_send(self.0.take()));
    }
}
