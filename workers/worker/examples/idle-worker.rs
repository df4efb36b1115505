//! A worker that claims jobs and reports them as done without running them. The benchmarks measure dispatch with it.

use clap::Parser;
use icesweep_runtime::client::Coordinators;
use icesweep_worker::{Options, Worker};

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    coordinator: String,
    #[command(flatten)]
    options: Options,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { coordinator, options } = Arguments::parse();
    let worker =
        Worker::new(icesweep_runtime::new_node_id(), Coordinators::new(&coordinator, Default::default())?, &options);
    worker.without_work().run(icesweep_runtime::process::stop_signal()?).await;
    Ok(())
}
