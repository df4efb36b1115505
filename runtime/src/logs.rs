//! Logs, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// These libraries log statements, headers and connection parameters, which can hold secrets.
const SILENCED: &str = "sqlx=off,sea_orm=off,sea_orm_migration=off,h2=off";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, clap::Args)]
pub struct LogOptions {
    /// How to write logs. ICESWEEP_LOG sets their level.
    #[arg(
        long,
        global = true,
        env = "ICESWEEP_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,
}

impl LogOptions {
    /// `ICESWEEP_LOG` takes a filter such as `debug` or `icesweep_worker=debug`.
    pub fn init(&self, default_level: &str) {
        let filter = std::env::var("ICESWEEP_LOG").unwrap_or_else(|_| default_level.to_owned());
        let logs = (tracing_subscriber::fmt().with_env_filter(EnvFilter::new(format!("{filter},{SILENCED}"))))
            .with_writer(std::io::stderr)
            .with_target(false);
        match self.log_format {
            LogFormat::Json => logs.json().flatten_event(true).init(),
            LogFormat::Text => {
                logs.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init()
            }
        }
    }
}
