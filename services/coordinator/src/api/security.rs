//! The flags that say who may call.

use std::path::PathBuf;

/// Who may call, and how. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default, clap::Args)]
pub struct Security {
    /// A file with a line "ROLE NAME TOKEN" for each caller. ROLE is viewer, operator, admin or worker. It is read
    /// again when it changes.
    #[arg(long, env = "ICESWEEP_TOKENS_FILE", value_name = "FILE")]
    pub tokens_file: Option<PathBuf>,
    /// More such lines, separated by newlines or commas. Prefer the variable: other users can see flags.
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
    /// The names by which browsers reach the dashboard, separated by commas. localhost and IP addresses always work.
    #[arg(long, env = "ICESWEEP_HTTP_HOST", value_name = "NAME", value_delimiter = ',')]
    pub http_host: Vec<String>,
}
