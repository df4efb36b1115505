//! The commands that are calls to the API.

mod batch;
mod catalog;
mod cluster;
mod files;
mod policy;
pub mod process;
pub mod process_view;
mod progress;
mod table;
pub mod watch;

use anyhow::Result;

use crate::args::ClientCommand;
use crate::client::Client;
use crate::output::Format;

/// The largest page that the API gives.
const FULL_PAGE: i32 = 1_000;

pub async fn run(client: &Client, command: ClientCommand, format: Format) -> Result<()> {
    match command {
        ClientCommand::Run(run) => process::submit(client, run, format).await,
        ClientCommand::Catalog(command) => catalog::run(client, command, format).await,
        ClientCommand::Table(command) => table::run(client, command, format).await,
        ClientCommand::Policy(command) => policy::run(client, command, format).await,
        ClientCommand::Process(command) => process::run(client, command, format).await,
        ClientCommand::Cluster(command) => cluster::run(client, command, format).await,
    }
}
