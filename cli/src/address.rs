//! The addresses by which nodes reach one another.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use staddle_catalog::{Error, Result, bail, error};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

const RETRY_DELAY: Duration = Duration::from_millis(500);

/// `host:port`. A node that listens on every address uses the one by which it reaches one of `others`.
pub async fn own_address(listener: &TcpListener, advertise: Option<&str>, others: &[Url]) -> Result<String> {
    let bound = listener.local_addr().map_err(Error::internal)?;
    let has_port = |host: &str| host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    Ok(match advertise {
        Some(address) if has_port(address) => address.to_owned(),
        Some(host) => format!("{host}:{}", bound.port()),
        None if bound.ip().is_unspecified() && !others.is_empty() => {
            SocketAddr::new(address_towards(others).await, bound.port()).to_string()
        }
        None => bound.to_string(),
    })
}

async fn address_towards(others: &[Url]) -> IpAddr {
    loop {
        for other in others {
            let connected = tokio::time::timeout(4 * RETRY_DELAY, TcpStream::connect(other.authority())).await;
            if let Ok(Ok(address)) = connected.map(|stream| stream?.local_addr()) {
                return address.ip();
            }
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

pub fn url_of(scheme: &str, address: &str) -> Result<Url> {
    format!("{scheme}://{address}")
        .parse()
        .map_err(|cause| error!(InvalidParameterValue, "invalid address \"{address}\": {cause}"))
}

/// As a pod is told it.
pub fn kubernetes_api() -> Result<Url> {
    let [Ok(host), Ok(port)] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].map(std::env::var) else {
        bail!(InvalidParameterValue, "--kubernetes-prefix needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT");
    };
    url_of("https", &if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}
