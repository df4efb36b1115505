//! The life of a binary: its logs, its stop signal and its last words.

use std::io::IsTerminal;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::text::printable;

/// Logs to standard error. `ICESWEEP_LOG` takes a filter such as `debug` or `icesweep_worker=debug`.
pub fn init_logs(default_level: &str) {
    let filter = std::env::var("ICESWEEP_LOG").unwrap_or_else(|_| default_level.to_owned());
    // These libraries log statements and connection parameters, which can hold secrets.
    let filter = EnvFilter::new(format!("{filter},sqlx=off,sea_orm=off,sea_orm_migration=off"));
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(has_colour)
        .with_target(false)
        .init();
}

/// Cancelled at the first SIGTERM or SIGINT. The second one ends the process at once.
pub fn stop_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if trigger.is_cancelled() {
                std::process::exit(1);
            }
            trigger.cancel();
        }
    });
    Ok(stop)
}

/// Prints one line for an error and its causes.
pub fn report_error(error: &(dyn std::error::Error + 'static)) {
    eprintln!("error: {}", printable(&icesweep_settings::cause_chain(error)));
}

/// Runs `main` to its end without then waiting for blocking work, which may hang on a dead disk.
pub fn run(main: impl Future<Output = ExitCode>) -> ExitCode {
    match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let code = runtime.block_on(main);
            runtime.shutdown_background();
            code
        }
        Err(error) => {
            report_error(&error);
            ExitCode::FAILURE
        }
    }
}

/// The exit status for a server's end.
pub fn exit_code(end: Result<(), impl AsRef<dyn std::error::Error>>) -> ExitCode {
    end.map_err(|error| report_error(error.as_ref())).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
