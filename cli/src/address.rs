//! The addresses by which nodes reach one another.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use staddle_catalog::{Error, Result, bail, error};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

const RETRY_DELAY: Duration = Duration::from_millis(500);

/// `host:port`. A node that listens on every address uses the one by which it reaches one of `others`.
pub async fn own_address(listener: &TcpListener, advertise: Option<&str>, others: &[Url]) -> Result<String> {
    let bound = listener.local_addr().map_err(Error::internal)?;
    Ok(match advertise {
        Some(address) => with_port(address, bound.port())?,
        None if bound.ip().is_unspecified() && !others.is_empty() => {
            SocketAddr::new(address_towards(others).await, bound.port()).to_string()
        }
        None => bound.to_string(),
    })
}

/// `host:port` for an `--advertise`, which may name another port.
fn with_port(advertised: &str, port: u16) -> Result<String> {
    let has_port = advertised.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let address = match advertised.parse::<Ipv6Addr>() {
        Ok(host) => format!("[{host}]:{port}"),
        Err(_) if has_port => advertised.to_owned(),
        Err(_) => format!("{advertised}:{port}"),
    };
    if address.contains(['/', '?', '#', '@']) || url_of("http", &address).is_err() {
        bail!(InvalidParameterValue, "--advertise must be a host or host:port, not \"{advertised}\"");
    }
    Ok(address)
}

/// The host of an `--advertise`, without brackets.
pub fn host_of(advertised: &str) -> Option<String> {
    let url = url_of("http", &with_port(advertised, 0).ok()?).ok()?;
    url.host_str().map(|host| host.trim_matches(['[', ']']).to_owned())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_address_is_a_host_with_or_without_a_port() {
        for (given, address, host) in [
            ("node", "node:7439", "node"),
            ("node:1", "node:1", "node"),
            ("::1", "[::1]:7439", "::1"),
            ("[::1]", "[::1]:7439", "::1"),
            ("[::1]:1", "[::1]:1", "::1"),
        ] {
            assert_eq!(with_port(given, 7439).ok().as_deref(), Some(address));
            assert_eq!(host_of(given).as_deref(), Some(host));
        }
        for given in ["", "http://node:1", "node:99999", "a b"] {
            assert!(with_port(given, 7439).is_err(), "{given}");
        }
    }
}
