//! The flags of a coordinator.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use icesweep_runtime::duration_flag;
use icesweep_settings::duration::{HOUR, SECOND};

use crate::api::security::Security;
use crate::error::Result;
use crate::model::cluster::Role;
use crate::model::timings::Timings;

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
