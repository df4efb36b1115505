//! How a client proves itself to a coordinator, and checks the coordinator.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Request, Status};

pub use crate::crypto::crypto;
use crate::trace::TRACEPARENT;

/// An address, a token or a certificate that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadConnection(pub(crate) String);

const TOKEN_FILE_FRESHNESS: Duration = Duration::from_secs(1);

/// It holds a secret, so it has no `Debug`.
#[derive(Clone, Default, clap::Args)]
pub struct Credentials {
    /// The bearer token to show to coordinators. Prefer the variable or a file: other users can see flags.
    #[arg(long, global = true, env = "ICESWEEP_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// A file that holds the token, and outranks --token. It is read again when it changes.
    #[arg(long, global = true, env = "ICESWEEP_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The PEM certificates to trust for https:// coordinators. [default: the system's]
    #[arg(long, global = true, env = "ICESWEEP_CA_CERT", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,
    /// The PEM certificate to show to coordinators that ask for one.
    #[arg(long, global = true, env = "ICESWEEP_CLIENT_CERT", value_name = "FILE")]
    pub client_cert: Option<PathBuf>,
    /// Its PEM key. [default: in the certificate's file]
    #[arg(long, global = true, env = "ICESWEEP_CLIENT_KEY", value_name = "FILE")]
    pub client_key: Option<PathBuf>,
}

impl Credentials {
    pub fn of_token(token: &str) -> Self {
        Credentials { token: Some(token.to_owned()), ..Credentials::default() }
    }

    pub(crate) fn wants_tls(&self) -> bool {
        self.ca_cert.is_some() || self.client_cert.is_some()
    }

    /// From the files as they are now, so that a new connection gets a renewed certificate.
    pub(crate) fn tls(&self) -> Result<ClientTlsConfig, BadConnection> {
        let config = match &self.ca_cert {
            Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_pem(file)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let Some(certificate) = &self.client_cert else { return Ok(config) };
        let key = read_pem(self.client_key.as_ref().unwrap_or(certificate))?;
        Ok(config.identity(Identity::from_pem(read_pem(certificate)?, key)))
    }

    fn authorization(&self) -> Result<Option<AsciiMetadataValue>, BadConnection> {
        let token = self.token_file.as_deref().map(read_text).transpose()?.or(self.token.clone());
        let Some(token) = token.filter(|token| !token.trim().is_empty()) else { return Ok(None) };
        let mut value: AsciiMetadataValue = (format!("Bearer {}", token.trim()).parse())
            .map_err(|_| BadConnection("a token must be one line of ASCII".to_owned()))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

/// Without a byte order mark.
pub fn read_text(file: &Path) -> Result<String, BadConnection> {
    const MAX_BYTES: u64 = 1 << 20;
    let text = crate::text::read_file(file, MAX_BYTES);
    text.map_err(|error| BadConnection(format!("could not read {}: {error}", file.display())))
}

pub fn read_pem(file: &Path) -> Result<String, BadConnection> {
    let text = Some(read_text(file)?).filter(|text| text.contains("-----BEGIN "));
    text.ok_or_else(|| BadConnection(format!("{} is not a PEM file", file.display())))
}

/// Puts the token on each call, and the trace that `TRACEPARENT` names.
#[derive(Clone)]
pub struct Headers {
    credentials: Arc<Credentials>,
    authorization: Arc<Mutex<(Instant, Option<AsciiMetadataValue>)>>,
    traceparent: Option<AsciiMetadataValue>,
}

impl Headers {
    pub(crate) fn new(credentials: Arc<Credentials>) -> Result<Self, BadConnection> {
        let authorization = Arc::new(Mutex::new((Instant::now(), credentials.authorization()?)));
        let traceparent = std::env::var("TRACEPARENT").ok().and_then(|value| value.trim().parse().ok());
        Ok(Headers { credentials, authorization, traceparent })
    }

    fn authorization(&self) -> Option<AsciiMetadataValue> {
        let (read_at, value) = &mut *self.authorization.lock().unwrap_or_else(PoisonError::into_inner);
        if read_at.elapsed() > TOKEN_FILE_FRESHNESS {
            // A file that is being replaced may be absent or empty for a moment.
            (*read_at, *value) = (Instant::now(), self.credentials.authorization().ok().flatten().or(value.take()));
        }
        value.clone()
    }
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in [("authorization", self.authorization()), (TRACEPARENT, self.traceparent.clone())] {
            if let Some(value) = value {
                request.metadata_mut().insert(name, value);
            }
        }
        Ok(request)
    }
}
