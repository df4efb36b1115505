//! The life of a binary: its stop signal and its last words.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::text::printable;
use crate::trace;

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
pub fn run(name: &'static str, main: impl Future<Output = ExitCode>) -> ExitCode {
    match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let code = runtime.block_on(async {
                trace::start_export(name);
                main.await
            });
            trace::finish_export();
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
