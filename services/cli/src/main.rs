//! The `icesweep` command: a client of the API, which can also host a coordinator and a worker itself.

mod args;
mod client;
mod commands;
mod data_dir;
mod demo;
mod failure;
mod host;
mod input;
mod output;

use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use icesweep_runtime::process;

use crate::args::{Arguments, Command};
use crate::client::Client;
use crate::data_dir::DataDir;
use crate::failure::Usage;
use crate::host::Host;

fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_typed = |flag: &str| matches.value_source(flag) == Some(ValueSource::CommandLine);
    // A flag outranks the other's variable, and `serve` and `demo` have no use for a coordinator's.
    let is_local = is_typed("data_dir") || !matches!(arguments.command, Command::Client(_));
    arguments.coordinator.take_if(|address| address.trim().is_empty() || (is_local && !is_typed("coordinator")));
    if is_local && arguments.coordinator.is_some() {
        return failure::report(&Usage("--coordinator goes with neither --data-dir, serve nor demo".to_owned()).into());
    }
    process::init_logs(if matches!(arguments.command, Command::Serve(_)) { "info" } else { "error" });
    process::run(async { run(arguments).await.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS) })
}

async fn run(Arguments { coordinator, data_dir, output, command }: Arguments) -> anyhow::Result<()> {
    let command = match command {
        Command::Demo(demo) => return demo::run(demo, output).await,
        Command::Serve(serve) => return host::serve(DataDir::open(data_dir)?, serve).await,
        Command::Client(command) => command,
    };
    if let Some(addresses) = coordinator {
        return commands::run(&Client::remote(&addresses)?, command, output).await;
    }
    let data_dir = DataDir::open(data_dir)?;
    match data_dir.served_at().await? {
        Some(address) => commands::run(&Client::remote(&address)?, command, output).await,
        None => Host::for_one_command(data_dir, async |client| commands::run(client, command, output).await).await,
    }
}
