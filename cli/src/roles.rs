//! Wiring a coordinator, a worker or both into a process.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use staddle_catalog::{Error, Result, bail, error};
use staddle_coordinator::{Coordinator, Listeners};
use staddle_storage::bucket::{Bucket, Identity};
use staddle_worker::{Channels, ClusterSecret, Limits, Registration, Worker};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::children::Children;
use crate::{demo, flags};

const PASSWORD_VARIABLE: &str = "STADDLE_PASSWORD";
const MIN_MEMORY_BYTES: u64 = 16 << 20;

pub async fn start(flags: flags::Start, with_demo: bool) -> Result<()> {
    let flags::Start { node, ports, limits, workers } = &flags;
    let (stop, secret, worker_limits) = (stop_signal()?, random_text(), worker_limits(*limits)?);
    let bucket = open_bucket(node)?;
    let coordinator = open_coordinator(node, Arc::clone(&bucket), &secret).await?;
    let cluster = if workers.is_some() { Some(listen(Ipv4Addr::LOCALHOST.into(), 0).await?) } else { None };
    let cluster_address = cluster.as_ref().map(TcpListener::local_addr).transpose().map_err(Error::internal)?;
    let listeners = listeners(node, ports, cluster).await?;
    let children = cluster_address.map(|address| Children::start(&flags, address, bucket.url(), &secret));
    if children.is_none() {
        let channels = Channels::new(ClusterSecret::new(&secret)?);
        coordinator.embed(&Worker::open(bucket, &node.data_dir.join("workers/0"), worker_limits, channels).await?)?;
    }
    let (count, address) = (workers.map_or(1, usize::from), listeners.postgres.local_addr().map_err(Error::internal)?);
    let announce = async {
        coordinator.wait_for_workers(count).await;
        if with_demo {
            tokio::spawn(demo::run(Arc::clone(&coordinator))).await.map_err(Error::internal)??;
        }
        let password = match Some(password_file(node)).filter(|file| file.exists()) {
            Some(file) => format!("\"$(cat '{}')\"", file.display().to_string().replace('\'', "'\\''")),
            None => format!("\"${PASSWORD_VARIABLE}\""),
        };
        println!(
            "Staddle is ready. Connect with:\n\n  PGPASSWORD={password} psql -h {} -p {} -U staddle staddle\n",
            address.ip(),
            address.port()
        );
        std::future::pending().await
    };
    let outcome = tokio::select! {
        failure = Arc::clone(&coordinator).serve(listeners, count) => failure,
        failure = announce => failure,
        () = stop => Ok(()),
    };
    if let Some(children) = children {
        children.stop().await;
    }
    outcome
}

pub async fn coordinator(flags: flags::Coordinator) -> Result<()> {
    let stop = stop_signal()?;
    let coordinator = open_coordinator(&flags.node, open_bucket(&flags.node)?, &flags.cluster_secret).await?;
    let listeners =
        listeners(&flags.node, &flags.ports, Some(listen(flags.node.listen, flags.cluster_port).await?)).await?;
    tokio::select! {
        failure = coordinator.serve(listeners, 1) => failure,
        () = stop => Ok(()),
    }
}

pub async fn worker(flags: flags::Worker) -> Result<()> {
    if flags.end_with_parent {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(0);
        });
    }
    if flags.node.listen.is_unspecified() && flags.advertise.is_none() {
        bail!(InvalidParameterValue, "a worker that listens on every address needs --advertise");
    }
    let (stop, secret) = (stop_signal()?, ClusterSecret::new(&flags.cluster_secret)?);
    let listener = listen(flags.node.listen, flags.port).await?;
    let address = listener.local_addr().map_err(Error::internal)?;
    let address = flags.advertise.map_or(address.to_string(), |host| format!("{host}:{}", address.port()));
    let url = format!("http://{address}")
        .parse()
        .map_err(|cause| error!(InvalidParameterValue, "invalid address \"{address}\": {cause}"))?;
    let worker = Worker::open(
        open_bucket(&flags.node)?,
        &flags.node.data_dir,
        worker_limits(flags.limits)?,
        Channels::new(secret.clone()),
    )
    .await?;
    let registration = Registration {
        coordinator: flags.coordinator,
        name: flags.name.unwrap_or(address),
        warehouse: flags.warehouse,
        url,
    };
    worker.serve(listener, secret, registration, stop).await
}

fn worker_limits(limits: flags::Limits) -> Result<Limits> {
    if limits.memory_limit.0 < MIN_MEMORY_BYTES {
        bail!(InvalidParameterValue, "--memory-limit must be at least {}", bytesize::ByteSize(MIN_MEMORY_BYTES));
    }
    Ok(Limits { memory_bytes: limits.memory_limit.0, disk_cache_bytes: limits.disk_cache.0 })
}

/// Also makes the data folder, which only its owner may read.
fn open_bucket(node: &flags::Node) -> Result<Arc<Bucket>> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&node.data_dir)
        .map_err(|cause| unwritable(&node.data_dir, cause))?;
    let location = node.storage.clone().unwrap_or_else(|| node.data_dir.join("bucket").display().to_string());
    Bucket::open(&location, if node.cloud_identity { Identity::Cloud } else { Identity::KeysOnly }).map(Arc::new)
}

/// Exists only while the password is the generated one.
fn password_file(node: &flags::Node) -> std::path::PathBuf {
    node.data_dir.join("password")
}

async fn open_coordinator(node: &flags::Node, bucket: Arc<Bucket>, secret: &str) -> Result<Arc<Coordinator>> {
    let coordinator = Coordinator::open(&node.data_dir, bucket, ClusterSecret::new(secret)?).await?;
    let path = password_file(node);
    if let Ok(password) = std::env::var(PASSWORD_VARIABLE) {
        coordinator.set_first_password(&password).await?;
        if path.exists() {
            std::fs::remove_file(&path).map_err(|cause| unwritable(&path, cause))?;
        }
    } else if !coordinator.has_first_user() {
        let password = random_text();
        let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
        file.and_then(|mut file| writeln!(file, "{password}").and_then(|()| file.sync_all()))
            .map_err(|cause| unwritable(&path, cause))?;
        coordinator.set_first_password(&password).await?;
    }
    Ok(coordinator)
}

async fn listeners(node: &flags::Node, ports: &flags::Ports, cluster: Option<TcpListener>) -> Result<Listeners> {
    Ok(Listeners {
        postgres: listen(node.listen, ports.port).await?,
        flight: listen(node.listen, ports.flight_port).await?,
        http: listen(node.listen, ports.http_port).await?,
        cluster,
    })
}

async fn listen(address: IpAddr, port: u16) -> Result<TcpListener> {
    TcpListener::bind((address, port))
        .await
        .map_err(|cause| error!(IoError, "cannot listen on port {port} of {address}: {cause}"))
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn random_text() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

fn unwritable(path: &Path, cause: std::io::Error) -> Error {
    error!(IoError, "cannot write \"{}\": {cause}", path.display())
}
