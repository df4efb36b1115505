use std::net::SocketAddr;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use icesweep_runtime::client::Coordinators;
use icesweep_runtime::credentials::Credentials;
use icesweep_runtime::logs::LogOptions;
use icesweep_runtime::{probes, process};
use icesweep_worker::{MemoryOptions, Options, Worker};

/// Runs Iceberg cleanups for a coordinator.
#[derive(Parser)]
#[command(name = "icesweep-worker", version)]
struct Arguments {
    /// Coordinators, separated by commas, or one load-balanced name.
    #[arg(long, env = "ICESWEEP_COORDINATOR", value_name = "URL[,URL…]")]
    coordinator: String,
    /// Where to serve /metrics, /healthz and /readyz. [default: nowhere]
    #[arg(long, env = "ICESWEEP_HTTP_LISTEN", value_name = "ADDRESS")]
    http_listen: Option<SocketAddr>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    memory: MemoryOptions,
    #[command(flatten)]
    logs: LogOptions,
    #[command(flatten, next_help_heading = "Security")]
    credentials: Credentials,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    arguments.memory.apply();
    arguments.logs.init("info");
    process::run("icesweep-worker", async { process::exit_code(work(arguments).await) })
}

async fn work(arguments: Arguments) -> anyhow::Result<()> {
    let coordinators = Coordinators::new(&arguments.coordinator, arguments.credentials)
        .unwrap_or_else(|error| Arguments::command().error(clap::error::ErrorKind::ValueValidation, error).exit());
    let stop = process::stop_signal()?;
    let worker = Worker::new(icesweep_runtime::new_node_id(), coordinators, &arguments.options);
    if let Some(address) = arguments.http_listen {
        let address = probes::serve(address, worker.readiness()).await?;
        tracing::info!(http = %address, "serving probes");
    }
    worker.run(stop).await;
    Ok(())
}
