//! The worker processes of `staddle start --workers N`.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;
use url::Url;

use crate::flags;

const RESTART_DELAY: Duration = Duration::from_secs(1);

pub struct Children {
    supervisors: JoinSet<()>,
    stop: watch::Sender<()>,
}

impl Children {
    pub fn start(flags: &flags::Start, coordinator: SocketAddr, storage: &Url, secret: &str) -> Self {
        let (mut supervisors, stop) = (JoinSet::new(), watch::Sender::new(()));
        for number in 0..flags.workers.unwrap_or(0) {
            let mut command = Command::new(std::env::current_exe().unwrap_or("staddle".into()));
            // Every flag is given, because this process's variables would otherwise be taken as the worker's.
            command.args([
                "worker",
                "--end-with-parent",
                "--warehouse=default",
                "--listen=127.0.0.1",
                "--advertise=127.0.0.1",
                "--port=0",
            ]);
            command.args([
                format!("--coordinator=http://{coordinator}"),
                format!("--name=worker-{number}"),
                format!("--storage={storage}"),
            ]);
            command.args([
                format!("--memory-limit={}", flags.limits.memory_limit.0),
                format!("--disk-cache={}", flags.limits.disk_cache.0),
            ]);
            command.arg("--data-dir").arg(flags.node.data_dir.join(format!("workers/{number}")));
            command.args(flags.node.cloud_identity.then_some("--cloud-identity"));
            command.env("STADDLE_CLUSTER_SECRET", secret).env_remove("STADDLE_PASSWORD").stdin(Stdio::piped());
            supervisors.spawn(supervise(command, number, stop.subscribe()));
        }
        Self { supervisors, stop }
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.supervisors.join_all().await;
    }
}

/// Keeps one worker running. It ends when its standard input closes, even if this process is killed.
async fn supervise(mut command: Command, number: u16, mut stop: watch::Receiver<()>) {
    loop {
        match command.spawn() {
            Ok(mut child) => {
                let lifeline = child.stdin.take();
                tokio::select! {
                    status = child.wait() => tracing::warn!(number, ?status, "a worker ended, and will be restarted"),
                    _ = stop.changed() => {
                        drop(lifeline);
                        let _ = child.wait().await;
                    }
                }
            }
            Err(error) => tracing::error!(number, %error, "cannot start a worker"),
        }
        if tokio::time::timeout(RESTART_DELAY, stop.changed()).await.is_ok() {
            return;
        }
    }
}
