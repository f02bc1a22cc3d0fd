//! The command line. Every flag is also an environment variable.

use std::net::IpAddr;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser};
use url::Url;

/// A distributed SQL warehouse that speaks PostgreSQL.
///
/// The first user and database are both "staddle". The password is STADDLE_PASSWORD, or else is
/// generated at first start and kept in the file "password" in the data folder.
#[derive(Parser)]
#[command(name = "staddle", version)]
pub enum Command {
    /// Run a whole warehouse on this machine
    Start(Start),
    /// Start, generate a star schema, time a few queries and show how to connect
    Demo(Start),
    /// Run a coordinator, for workers to join
    Coordinator(Coordinator),
    /// Run a worker
    Worker(Worker),
    /// Rebuild a lost catalog from the storage alone, and stop any cluster that still uses the storage
    Restore(Node),
    /// Load CSV, TSV, JSON or Parquet files from this machine, making their table if there is none
    Load(Load),
}

#[derive(Args)]
pub struct Load {
    /// The files, which may be compressed with gzip or zstd
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// The table to make or add to [default: one for each file, named after it]
    #[arg(long, env = "STADDLE_TABLE")]
    pub table: Option<String>,
    /// The warehouse, such as postgres://staddle:PASSWORD@127.0.0.1:5439/staddle
    #[arg(long, env = "STADDLE_URL", hide_env_values = true)]
    pub url: String,
    /// An option of FILE_FORMAT, such as DATE_FORMAT=DD/MM/YYYY or DELIMITER=';'. May be repeated
    #[arg(long, short, env = "STADDLE_OPTION", value_name = "NAME=VALUE")]
    pub option: Vec<String>,
    /// Check the server's certificate against those in this PEM file
    #[arg(long, env = "STADDLE_ROOT_CERTIFICATE")]
    pub root_certificate: Option<PathBuf>,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    pub ports: Ports,
    #[command(flatten)]
    pub keys: Keys,
    #[command(flatten)]
    pub limits: Limits,
    /// Give the default warehouse this many worker processes, instead of one worker in this process
    #[arg(long, env = "STADDLE_WORKERS", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub workers: Option<u16>,
}

#[derive(Args)]
pub struct Coordinator {
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    pub ports: Ports,
    #[command(flatten)]
    pub keys: Keys,
    /// The host, or host:port, by which other nodes reach the cluster port [default: the address it listens on]
    #[arg(long, env = "STADDLE_ADVERTISE")]
    pub advertise: Option<String>,
    /// The cluster ports of all the coordinators, separated by commas. The first founds the group
    #[arg(long, env = "STADDLE_PEERS", value_delimiter = ',', value_parser = cluster_url)]
    pub peers: Vec<Url>,
    /// Start workers by scaling StatefulSets, each named by this and its warehouse
    #[arg(long, env = "STADDLE_KUBERNETES_PREFIX")]
    pub kubernetes_prefix: Option<String>,
    /// The folder with the service account's token, ca.crt and namespace
    #[arg(long, env = "STADDLE_KUBERNETES_ACCOUNT", default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    pub kubernetes_account: PathBuf,
    /// The port for workers and other coordinators
    #[arg(long, env = "STADDLE_CLUSTER_PORT", default_value_t = 7439)]
    pub cluster_port: u16,
    /// The secret that the coordinator and its workers share
    #[arg(long, env = "STADDLE_CLUSTER_SECRET", hide_env_values = true)]
    pub cluster_secret: String,
}

#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    pub limits: Limits,
    /// Coordinators' cluster ports, such as http://127.0.0.1:7439, separated by commas
    #[arg(long, env = "STADDLE_COORDINATOR", value_delimiter = ',', value_parser = cluster_url, required = true)]
    pub coordinator: Vec<Url>,
    /// The warehouse to join
    #[arg(long, env = "STADDLE_WAREHOUSE", default_value = "default")]
    pub warehouse: String,
    /// A name that is unique in the warehouse; a restarted worker with the same one gets the same data [default: its address]
    #[arg(long, env = "STADDLE_NAME")]
    pub name: Option<String>,
    /// The port for fragments and exchanges; 0 picks a free one
    #[arg(long, env = "STADDLE_PORT", default_value_t = 0)]
    pub port: u16,
    /// The host, or host:port, by which others reach this worker [default: its own address]
    #[arg(long, env = "STADDLE_ADVERTISE")]
    pub advertise: Option<String>,
    /// The secret that the coordinator and its workers share
    #[arg(long, env = "STADDLE_CLUSTER_SECRET", hide_env_values = true)]
    pub cluster_secret: String,
    /// Drain at a byte on standard input, and exit when that closes, as it does when the parent dies
    #[arg(long, hide = true)]
    pub end_with_parent: bool,
}

#[derive(Args)]
pub struct Node {
    /// The folder for the catalog and the caches
    #[arg(long, env = "STADDLE_DATA_DIR", default_value = "staddle-data")]
    pub data_dir: PathBuf,
    /// s3://bucket/prefix, with the usual AWS_* variables, or a folder [default: "bucket" in the data folder]
    #[arg(long, env = "STADDLE_STORAGE")]
    pub storage: Option<String>,
    /// Without AWS keys, use the role of the instance or pod, from the cloud's metadata service
    #[arg(long, env = "STADDLE_CLOUD_IDENTITY")]
    pub cloud_identity: bool,
    /// The address to listen on
    #[arg(long, env = "STADDLE_LISTEN", default_value = "127.0.0.1")]
    pub listen: IpAddr,
    /// Whether clients must use TLS. Nodes use it between machines whatever this says, and with "on" always
    #[arg(long, env = "STADDLE_TLS", value_enum, default_value_t = Encryption::Auto)]
    pub tls: Encryption,
    /// How logs are written to standard error. STADDLE_LOG says which
    #[arg(long, env = "STADDLE_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
    /// Send a trace of each statement to this OpenTelemetry collector, such as http://127.0.0.1:4318
    #[arg(long, env = "STADDLE_OTLP_ENDPOINT", value_parser = web_address)]
    pub otlp_endpoint: Option<Url>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Encryption {
    /// When listening beyond loopback, or given a certificate
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Keys {
    /// The certificate chain for clients, as PEM [default: a self-signed one, kept as "tls.crt" in the data folder]
    #[arg(long, env = "STADDLE_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "STADDLE_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Encrypts the credentials of storage integrations [default: the cluster's secret, or else one kept as "encryption-key" in the data folder]
    #[arg(long, env = "STADDLE_ENCRYPTION_KEY", hide_env_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub encryption_key: Option<String>,
}

fn web_address(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("it must start with http:// or https://")
}

impl Command {
    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Start(Start { node, .. })
            | Self::Demo(Start { node, .. })
            | Self::Coordinator(Coordinator { node, .. })
            | Self::Worker(Worker { node, .. })
            | Self::Restore(node) => Some(node),
            Self::Load(_) => None,
        }
    }
}

#[derive(Args)]
pub struct Ports {
    /// The port for PostgreSQL clients
    #[arg(long, env = "STADDLE_PORT", default_value_t = 5439)]
    pub port: u16,
    /// The port for the console, /v1/sql, /health and /metrics
    #[arg(long, env = "STADDLE_HTTP_PORT", default_value_t = 8439)]
    pub http_port: u16,
    /// The port for Arrow Flight SQL clients
    #[arg(long, env = "STADDLE_FLIGHT_PORT", default_value_t = 9439)]
    pub flight_port: u16,
}

#[derive(Args, Clone, Copy)]
pub struct Limits {
    /// Each worker's memory, for its cache and its queries
    #[arg(long, env = "STADDLE_MEMORY_LIMIT", default_value = "8GiB")]
    pub memory_limit: ByteSize,
    /// Each worker's disk space for columns that do not fit in memory; 0 for none
    #[arg(long, env = "STADDLE_DISK_CACHE", default_value = "8GiB")]
    pub disk_cache: ByteSize,
}

/// Without a scheme, `localhost:7439` would pass for a URL that has no host.
fn cluster_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text).ok().filter(Url::has_host).ok_or("it must be a URL such as http://127.0.0.1:7439")
}
