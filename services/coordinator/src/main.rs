use std::process::ExitCode;

use clap::Parser;
use icesweep_coordinator::{Config, Coordinator, Options, Role};
use icesweep_runtime::logs::LogOptions;
use icesweep_runtime::process;

/// Keeps the record of Iceberg cleanups and hands them to workers.
#[derive(Parser)]
#[command(name = "icesweep-coordinator", version)]
struct Arguments {
    /// sqlite:PATH, postgres://… or mysql://…
    #[arg(long, env = "ICESWEEP_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: String,
    /// A Redis server over which coordinators wake each other. Without one they poll.
    #[arg(long, env = "ICESWEEP_REDIS_URL", value_name = "URL", hide_env_values = true)]
    redis_url: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    logs: LogOptions,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    arguments.logs.init("info");
    process::run("icesweep-coordinator", async { process::exit_code(serve(arguments).await) })
}

async fn serve(Arguments { database_url, redis_url, options, .. }: Arguments) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    let config =
        Config { node_id: icesweep_runtime::new_node_id(), role: Role::Server, database_url, redis_url, options };
    if let Some(started) = stop.run_until_cancelled(Coordinator::start(config)).await {
        let coordinator = started?;
        stop.cancelled().await;
        coordinator.stop().await;
    }
    Ok(())
}
