//! The `icesweep` command: a client of the API, which can also host a coordinator and a worker itself.

mod args;
mod client;
mod commands;
mod data_dir;
mod demo;
mod examples;
mod failure;
mod host;
mod input;
mod output;
mod pyiceberg;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use icesweep_runtime::process;

use crate::args::{Arguments, ClientCommand, Command};
use crate::client::Client;
use crate::data_dir::DataDir;
use crate::failure::Usage;
use crate::host::Host;
use crate::output::Format;

fn main() -> ExitCode {
    let matches = command_line().get_matches();
    let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_typed = |flag: &str| matches.value_source(flag) == Some(ValueSource::CommandLine);
    // A flag outranks the other's variable, and `serve` and `demo` have no use for a coordinator's.
    let is_local = is_typed("data_dir") || !matches!(arguments.command, Command::Client(_));
    arguments.coordinator.take_if(|address| address.trim().is_empty() || (is_local && !is_typed("coordinator")));
    if is_local && arguments.coordinator.is_some() {
        return failure::report(&Usage("--coordinator goes with neither --data-dir, serve nor demo".to_owned()).into());
    }
    arguments.memory.apply();
    arguments.logs.init(if matches!(arguments.command, Command::Serve(_)) { "info" } else { "error" });
    process::run("icesweep", async {
        run(arguments).await.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
    })
}

fn command_line() -> clap::Command {
    examples::add(Arguments::command())
}

async fn run(Arguments { coordinator, data_dir, output, credentials, command, .. }: Arguments) -> Result<()> {
    let command = match command {
        Command::Demo(demo) => return demo::run(demo, output).await,
        Command::DemoNode(node) => return demo::failover::run_node(node).await,
        Command::Serve(serve) => return host::serve(DataDir::open(data_dir)?, *serve).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "icesweep", &mut script);
            return Ok(std::io::stdout().write_all(&script)?);
        }
        Command::Client(command) => command,
    };
    if let Some(addresses) = coordinator {
        return run_remotely(&Client::remote(&addresses, credentials)?, command, output).await;
    }
    let data_dir = DataDir::open(data_dir)?;
    match data_dir.served_at().await? {
        Some(door) => run_remotely(&Client::at_door(&door)?, command, output).await,
        None => Host::for_one_command(data_dir, async |client| commands::run(client, command, output).await).await,
    }
}

/// An interrupt ends only the waiting.
async fn run_remotely(client: &Client, command: ClientCommand, output: Format) -> Result<()> {
    let outcome = process::stop_signal()?.run_until_cancelled(commands::run(client, command, output)).await;
    outcome.unwrap_or_else(|| bail!("detached; {}", client.detach_advice()))
}
