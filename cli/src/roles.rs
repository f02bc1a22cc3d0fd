//! Wiring a coordinator, a worker or both into a process.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use staddle_catalog::{Error, Result, Secret, bail, error};
use staddle_coordinator::{Coordinator, Kubernetes, Listeners, NO_ADDRESS, Place, Starter, Tls};
use staddle_storage::bucket::{Bucket, Identity};
use staddle_worker::{Channels, ClusterSecret, Limits, Registration, Worker};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::address::{host_of, kubernetes_api, own_address, url_of};
use crate::children::Children;
use crate::flags::Encryption;
use crate::{demo, flags};

const PASSWORD_VARIABLE: &str = "STADDLE_PASSWORD";
const MIN_MEMORY_BYTES: u64 = 16 << 20;

pub async fn start(flags: flags::Start, with_demo: bool) -> Result<()> {
    let flags::Start { node, ports, keys, limits, workers } = &flags;
    let (stop, secret, worker_limits) = (stop_signal()?, random_text(), worker_limits(*limits)?);
    let bucket = open_bucket(node)?;
    let listener = listen(Ipv4Addr::LOCALHOST.into(), 0).await?;
    let mut children =
        Children::new(&flags, listener.local_addr().map_err(Error::internal)?, bucket.url().clone(), &secret);
    let secret = cluster_secret(&secret, node)?;
    let place = Place {
        listener,
        secret: secret.clone(),
        address: NO_ADDRESS.into(),
        peers: Vec::new(),
        starter: Starter::Server,
        encryption_key: Secret(keys.encryption_key.clone().map_or_else(|| kept_key(node), Ok)?),
        tls: client_tls(node, keys, None)?,
    };
    let scheme = if place.tls.is_some() { "https" } else { "http" };
    let coordinator = open_coordinator(node, Arc::clone(&bucket), place).await?;
    let listeners = listeners(node, ports).await?;
    match workers {
        Some(workers) => coordinator.size_default_warehouse(*workers).await?,
        None => {
            let folder = node.data_dir.join("workers/embedded");
            coordinator.embed(&Worker::open(bucket, &folder, worker_limits, Channels::new(secret)).await?)?;
        }
    }
    let address = listeners.postgres.local_addr().map_err(Error::internal)?;
    let console = listeners.http.local_addr().map_err(Error::internal)?;
    let announce = async {
        coordinator.wait_until_ready().await;
        if with_demo {
            tokio::spawn(demo::run(Arc::clone(&coordinator))).await.map_err(Error::internal)??;
        }
        let password = match Some(password_file(node)).filter(|file| file.exists()) {
            Some(file) => format!("\"$(cat '{}')\"", file.display().to_string().replace('\'', "'\\''")),
            None => format!("\"${PASSWORD_VARIABLE}\""),
        };
        println!(
            "Staddle is ready. Connect with:\n\n  PGPASSWORD={password} psql -h {} -p {} -U staddle staddle\n\nor open the console: {scheme}://{console}/\n",
            address.ip(),
            address.port()
        );
        std::future::pending().await
    };
    let follow = coordinator.wanted_workers().for_each(|wanted| {
        children.resize(wanted);
        std::future::ready(())
    });
    let outcome = tokio::select! {
        failure = Arc::clone(&coordinator).serve(listeners, None) => failure,
        failure = announce => failure,
        () = follow => Ok(()),
        () = stop => Ok(()),
    };
    if outcome.is_ok() {
        coordinator.stop().await;
    }
    children.stop().await;
    outcome
}

pub async fn coordinator(flags: flags::Coordinator) -> Result<()> {
    let flags::Coordinator { node, ports, keys, advertise, peers, kubernetes_prefix, kubernetes_account, .. } = flags;
    if !peers.is_empty()
        && (std::env::var(PASSWORD_VARIABLE).is_err() || node.listen.is_unspecified() && advertise.is_none())
    {
        bail!(
            InvalidParameterValue,
            "--peers needs {PASSWORD_VARIABLE}, and --advertise when listening on every address"
        );
    }
    let bucket = open_bucket(&node)?;
    let kubernetes =
        kubernetes_prefix.map(|prefix| Kubernetes::new(&kubernetes_api()?, kubernetes_account, prefix)).transpose()?;
    let (mut stop, listener) = (pin!(stop_signal()?), listen(node.listen, flags.cluster_port).await?);
    // A port in use must show before it joins the group. Held from here, they would leave clients hanging.
    drop(listeners(&node, &ports).await?);
    let place = Place {
        address: format!("http://{}", own_address(&listener, advertise.as_deref(), &[]).await?),
        listener,
        secret: cluster_secret(&flags.cluster_secret, &node)?,
        encryption_key: Secret(keys.encryption_key.clone().unwrap_or(flags.cluster_secret)),
        tls: client_tls(&node, &keys, advertise.as_deref())?,
        peers,
        starter: if kubernetes.is_some() { Starter::Kubernetes } else { Starter::Operator },
    };
    let coordinator = tokio::select! {
        opened = open_coordinator(&node, bucket, place) => opened?,
        () = &mut stop => return Ok(()),
    };
    tokio::select! {
        failure = Arc::clone(&coordinator).serve(listeners(&node, &ports).await?, kubernetes) => return failure,
        () = stop => {}
    }
    coordinator.stop().await;
    Ok(())
}

pub async fn worker(flags: flags::Worker) -> Result<()> {
    let (dismiss, dismissed) = tokio::sync::oneshot::channel();
    if flags.end_with_parent {
        std::thread::spawn(|| {
            if std::io::stdin().read_exact(&mut [0]).is_ok() {
                let _ = dismiss.send(());
            }
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(0);
        });
    }
    let secret = cluster_secret(&flags.cluster_secret, &flags.node)?;
    let listener = listen(flags.node.listen, flags.port).await?;
    let address = own_address(&listener, flags.advertise.as_deref(), &flags.coordinator).await?;
    let signalled = stop_signal()?;
    let stop = async {
        tokio::select! {
            () = signalled => {}
            Ok(()) = dismissed => {}
        }
    };
    let (bucket, limits) = (open_bucket(&flags.node)?, worker_limits(flags.limits)?);
    let worker = Worker::open(bucket, &flags.node.data_dir, limits, Channels::new(secret.clone())).await?;
    let registration = Registration {
        coordinators: flags.coordinator,
        url: url_of("http", &address)?,
        name: flags.name.unwrap_or(address),
        warehouse: flags.warehouse,
    };
    worker.serve(listener, secret, registration, stop).await
}

pub async fn restore(node: flags::Node) -> Result<()> {
    let tables = staddle_coordinator::restore(&node.data_dir, &*open_bucket(&node)?).await?;
    println!("Restored a catalog of {tables} tables into \"{}\".", node.data_dir.display());
    println!("Storage integrations' credentials need the --encryption-key that they were given under.");
    Ok(())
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

async fn open_coordinator(node: &flags::Node, bucket: Arc<Bucket>, place: Place) -> Result<Arc<Coordinator>> {
    let coordinator = Coordinator::open(&node.data_dir, bucket, place).await?;
    let path = password_file(node);
    if let Ok(password) = std::env::var(PASSWORD_VARIABLE) {
        coordinator.set_first_password(&password).await?;
        if path.exists() {
            std::fs::remove_file(&path).map_err(|cause| unwritable(&path, cause))?;
        }
    } else if !coordinator.has_first_user() {
        let password = random_text();
        write_private(&path, &password)?;
        coordinator.set_first_password(&password).await?;
    }
    Ok(coordinator)
}

fn write_private(path: &Path, line: &str) -> Result<()> {
    let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| writeln!(file, "{line}").and_then(|()| file.sync_all()))
        .map_err(|cause| unwritable(path, cause))
}

/// Made at the first start.
fn kept_key(node: &flags::Node) -> Result<String> {
    let path = node.data_dir.join("encryption-key");
    if std::fs::metadata(&path).map_or(true, |file| file.len() == 0) {
        write_private(&path, &random_text())?;
    }
    Ok(std::fs::read_to_string(&path)
        .map_err(|cause| error!(IoError, "cannot read \"{}\": {cause}", path.display()))?
        .trim()
        .into())
}

fn cluster_secret(secret: &str, node: &flags::Node) -> Result<ClusterSecret> {
    ClusterSecret::new(secret, node.tls == Encryption::On)
}

fn client_tls(node: &flags::Node, keys: &flags::Keys, advertised: Option<&str>) -> Result<Option<Tls>> {
    match (node.tls, keys.tls_cert.as_ref().zip(keys.tls_key.as_ref())) {
        (Encryption::Off, None) => Ok(None),
        (Encryption::Off, _) => bail!(InvalidParameterValue, "--tls off cannot be given with --tls-cert"),
        (_, Some((certificate, key))) => Tls::read(certificate, key).map(Some),
        (Encryption::Auto, None) if node.listen.is_loopback() => Ok(None),
        (_, None) => {
            let host = advertised.and_then(host_of);
            let names = ["localhost", "127.0.0.1", "::1"]
                .map(String::from)
                .into_iter()
                .chain([node.listen.to_string()])
                .chain(host)
                .chain(
                    std::fs::read_to_string("/etc/hostname")
                        .map(|name| name.trim().to_owned())
                        .ok()
                        .filter(|name| name.is_ascii() && !name.is_empty()),
                );
            Tls::generated(&node.data_dir, names.collect()).map(Some)
        }
    }
}

async fn listeners(node: &flags::Node, ports: &flags::Ports) -> Result<Listeners> {
    Ok(Listeners {
        postgres: listen(node.listen, ports.port).await?,
        flight: listen(node.listen, ports.flight_port).await?,
        http: listen(node.listen, ports.http_port).await?,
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
