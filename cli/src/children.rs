//! The worker processes of `staddle start`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use staddle_catalog::DEFAULT_WAREHOUSE;
use staddle_coordinator::WantedWorkers;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;
use url::Url;

use crate::flags;

const RESTART_DELAY: Duration = Duration::from_secs(1);
/// After these, a worker is taken to be frozen.
const DRAIN_WAIT: Duration = Duration::from_secs(70);
const EXIT_WAIT: Duration = Duration::from_secs(5);

pub struct Children<'a> {
    flags: &'a flags::Start,
    coordinator: SocketAddr,
    storage: Url,
    secret: &'a str,
    /// Whether each is to run, by its warehouse and number.
    switches: HashMap<(String, usize), watch::Sender<bool>>,
    supervisors: JoinSet<()>,
}

impl<'a> Children<'a> {
    pub fn new(flags: &'a flags::Start, coordinator: SocketAddr, storage: Url, secret: &'a str) -> Self {
        Self { flags, coordinator, storage, secret, switches: HashMap::new(), supervisors: JoinSet::new() }
    }

    pub fn resize(&mut self, mut wanted: WantedWorkers) {
        // The worker in this process does for a default warehouse of one.
        wanted.retain(|warehouse, count| {
            (warehouse.as_str(), *count, self.flags.workers) != (DEFAULT_WAREHOUSE, 1, None)
        });
        for key in wanted.iter().flat_map(|(warehouse, count)| (0..*count).map(|number| (warehouse.clone(), number))) {
            if !self.switches.contains_key(&key) {
                let (switch, is_wanted) = watch::channel(true);
                self.supervisors.spawn(supervise(self.command(&key.0, key.1), is_wanted));
                self.switches.insert(key, switch);
            }
        }
        for ((warehouse, number), switch) in &self.switches {
            let is_wanted = wanted.get(warehouse).is_some_and(|count| number < count);
            switch.send_if_modified(|was_wanted| std::mem::replace(was_wanted, is_wanted) != is_wanted);
        }
    }

    fn command(&self, warehouse: &str, number: usize) -> Command {
        // Once an upgrade has replaced the program's file, only this link still leads to the version that is running.
        let program = std::env::current_exe()
            .ok()
            .filter(|path| path.exists())
            .unwrap_or(format!("/proc/{}/exe", std::process::id()).into());
        let (flags, mut command) = (self.flags, Command::new(program));
        // Every flag is given, because this process's variables would otherwise be taken as the worker's.
        command.args(["worker", "--end-with-parent", "--listen=127.0.0.1", "--advertise=127.0.0.1", "--port=0"]);
        command.args([
            format!("--warehouse={warehouse}"),
            format!("--coordinator=http://{}", self.coordinator),
            format!("--name=worker-{number}"),
            format!("--storage={}", self.storage),
            format!("--memory-limit={}", flags.limits.memory_limit.0),
            format!("--disk-cache={}", flags.limits.disk_cache.0),
        ]);
        command.arg("--data-dir").arg(flags.node.data_dir.join(format!("workers/{warehouse}.{number}")));
        command.arg(if flags.node.tls == flags::Encryption::On { "--tls=on" } else { "--tls=auto" });
        command.arg(if flags.node.log_format == flags::LogFormat::Json {
            "--log-format=json"
        } else {
            "--log-format=text"
        });
        command.args(flags.node.otlp_endpoint.as_ref().map(|endpoint| format!("--otlp-endpoint={endpoint}")));
        command.args(flags.node.cloud_identity.then_some("--cloud-identity"));
        command
            .env("STADDLE_CLUSTER_SECRET", self.secret)
            .env_remove("STADDLE_PASSWORD")
            .env_remove("STADDLE_ENCRYPTION_KEY")
            .stdin(Stdio::piped());
        command
    }

    pub async fn stop(self) {
        drop(self.switches);
        self.supervisors.join_all().await;
    }
}

/// Keeps one worker running while it is wanted. It ends when its standard input closes, even if this process is killed.
async fn supervise(mut command: Command, mut is_wanted: watch::Receiver<bool>) {
    while is_wanted.wait_for(|is_wanted| *is_wanted).await.is_ok() && is_wanted.has_changed().is_ok() {
        match command.spawn() {
            Ok(mut child) => {
                let mut lifeline = child.stdin.take();
                let is_dismissed = async { is_wanted.wait_for(|is_wanted| !is_wanted).await.is_ok() };
                tokio::select! {
                    status = child.wait() => tracing::warn!(?status, "a worker ended, and will be restarted"),
                    drains = is_dismissed => {
                        match lifeline.as_mut().filter(|_| drains) {
                            Some(lifeline) => drop(lifeline.write_all(b"\n").await),
                            None => lifeline = None,
                        }
                        if tokio::time::timeout(if drains { DRAIN_WAIT } else { EXIT_WAIT }, child.wait()).await.is_err() {
                            let _ = child.kill().await;
                        }
                        drop(lifeline);
                        continue;
                    }
                }
            }
            Err(error) => tracing::error!(%error, "cannot start a worker"),
        }
        let _ = tokio::time::timeout(RESTART_DELAY, is_wanted.changed()).await;
    }
}
