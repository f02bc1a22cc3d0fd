//! The `staddle` binary: flags and wiring, never logic.

mod address;
mod children;
mod client_tls;
mod demo;
mod flags;
mod load;
mod roles;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::flags::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Room to recurse through the deepest statement that the planner accepts. Only what is used is touched.
const STACK_BYTES: usize = 256 << 20;

/// A task can compute for milliseconds, while other workers wait for this one to look at its sockets.
const TASKS_PER_POLL: u32 = 8;

fn main() -> ExitCode {
    let command = Command::parse();
    let filter = EnvFilter::try_from_env("STADDLE_LOG").unwrap_or_else(|_| EnvFilter::new("warn,staddle=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let logs_json = command.node().is_some_and(|node| matches!(node.log_format, flags::LogFormat::Json));
    match logs_json {
        true => logs.json().flatten_event(true).init(),
        false => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .event_interval(TASKS_PER_POLL)
        .build();
    let outcome = runtime.map_err(staddle_catalog::Error::internal).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            match logs_json {
                true => tracing::error!("{error}"),
                false => eprintln!("staddle: {error}"),
            }
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> staddle_catalog::Result<()> {
    if let Some(endpoint) = command.node().and_then(|node| node.otlp_endpoint.as_ref()) {
        staddle_worker::export_traces(
            endpoint,
            if matches!(command, Command::Worker(_)) { "staddle-worker" } else { "staddle" },
        );
    }
    match command {
        Command::Start(flags) => roles::start(flags, false).await,
        Command::Demo(flags) => roles::start(flags, true).await,
        Command::Coordinator(flags) => roles::coordinator(flags).await,
        Command::Restore(flags) => roles::restore(flags).await,
        Command::Load(flags) => load::run(flags).await,
        Command::Worker(flags) => roles::worker(flags).await,
    }
}
