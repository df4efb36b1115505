use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use icesweep_runtime::duration_flag;
use icesweep_settings::duration::{HOUR, SECOND};

use crate::store::Timings;

/// The flags that `icesweep-coordinator` and `icesweep serve` share.
#[derive(Clone, clap::Args)]
#[group(id = "coordinator-options")]
pub struct Options {
    /// Where to serve gRPC.
    #[arg(long, env = "ICESWEEP_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7460")]
    pub listen: SocketAddr,
    /// Where to serve the dashboard, /metrics, /healthz and /readyz.
    #[arg(long, env = "ICESWEEP_HTTP_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7461")]
    pub http_listen: SocketAddr,
    /// A TOML file of catalogs and policies. It is applied at the start, and whenever it changes.
    #[arg(long, env = "ICESWEEP_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How many shares the tables are split into. Fixed when the database is first used. [default: 16]
    #[arg(long, env = "ICESWEEP_BUCKETS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub buckets: Option<u32>,
    /// How long a silent worker or coordinator keeps its jobs or buckets.
    #[arg(long, env = "ICESWEEP_LEASE_TTL", value_name = "DURATION", default_value = "10s", value_parser = lease_ttl)]
    pub lease_ttl: Duration,
    /// How long a job may go without progress before it is tried again.
    #[arg(long, env = "ICESWEEP_STALL_TIMEOUT", value_name = "DURATION", default_value = "30m", value_parser = duration_flag)]
    pub stall_timeout: Duration,
    /// The longest wait before a first retry. Each later one doubles it.
    #[arg(long, env = "ICESWEEP_RETRY_BACKOFF", value_name = "DURATION", default_value = "5s", value_parser = duration_flag)]
    pub retry_backoff: Duration,
    /// How often each catalog's tables are discovered.
    #[arg(long, env = "ICESWEEP_DISCOVERY_INTERVAL", value_name = "DURATION", default_value = "3m", value_parser = duration_flag)]
    pub discovery_interval: Duration,
    /// How long finished processes are kept.
    #[arg(long, env = "ICESWEEP_HISTORY_RETENTION", value_name = "DURATION", default_value = "7d", value_parser = duration_flag)]
    pub history_retention: Duration,
    #[command(flatten, next_help_heading = "Security")]
    pub security: Security,
}

/// Who may call, and how. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default, clap::Args)]
pub struct Security {
    /// A file with a line "ROLE NAME TOKEN" for each caller. ROLE is viewer, operator, admin or worker. It is read
    /// again when it changes.
    #[arg(long, env = "ICESWEEP_TOKENS_FILE", value_name = "FILE")]
    pub tokens_file: Option<PathBuf>,
    /// More such lines, parted by newlines or commas. Prefer the variable: other users can see flags.
    #[arg(long, env = "ICESWEEP_TOKENS", value_name = "LINES", hide_env_values = true)]
    pub tokens: Option<String>,
    /// Serve both addresses over TLS, with this PEM certificate chain. It is read again when it changes.
    #[arg(long, env = "ICESWEEP_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its PEM key. [default: in the certificate's file]
    #[arg(long, env = "ICESWEEP_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Mutual TLS: each caller must show a certificate from one of the authorities in this PEM file.
    #[arg(long, env = "ICESWEEP_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
    /// Listen beyond loopback with neither tokens nor mutual TLS. Whoever connects can delete data and read secrets.
    #[arg(long, env = "ICESWEEP_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_unauthenticated: bool,
    /// The names by which browsers reach the dashboard, parted by commas. localhost and IP addresses always work.
    #[arg(long, env = "ICESWEEP_HTTP_HOST", value_name = "NAME", value_delimiter = ',')]
    pub http_host: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Owns buckets, runs schedules and serves any worker.
    Server,
    /// Lives for one command: runs only what is submitted to it, and listens only at its private door.
    Foreground,
}

pub struct Config {
    pub node_id: String,
    pub role: Role,
    pub database_url: String,
    pub redis_url: Option<String>,
    pub options: Options,
}

impl Options {
    /// For [`Role::Foreground`]: short waits, since somebody is watching.
    pub fn foreground() -> Self {
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        Options {
            listen: any_port,
            http_listen: any_port,
            config: None,
            buckets: None,
            lease_ttl: 10 * SECOND,
            stall_timeout: HOUR / 2,
            retry_backoff: SECOND / 2,
            discovery_interval: 180 * SECOND,
            history_retention: 7 * 24 * HOUR,
            security: Security::default(),
        }
    }

    pub(crate) fn timings(&self) -> Timings {
        let Options { lease_ttl, stall_timeout, retry_backoff, discovery_interval, history_retention, .. } = *self;
        Timings { lease_ttl, stall_timeout, retry_backoff, discovery_interval, history_retention }
    }
}

fn lease_ttl(text: &str) -> Result<Duration, String> {
    Some(duration_flag(text)?).filter(|ttl| (SECOND..=HOUR).contains(ttl)).ok_or_else(|| "expected 1s to 1h".to_owned())
}
