//! How a command's failure is told: one line, and an exit status.

use std::io;
use std::process::ExitCode;

use icesweep_runtime::client::BadConnection;
use icesweep_runtime::process::report_error;

/// The command was not asked for properly. Exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

pub fn report(error: &anyhow::Error) -> ExitCode {
    // Whoever closed the pipe has read all that they want.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    report_error(error.as_ref());
    ExitCode::from(if error.is::<Usage>() || error.is::<BadConnection>() { 2 } else { 1 })
}
