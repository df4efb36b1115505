//! Serves gRPC or HTTP on one address, with or without TLS.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Context as _;
use futures::{Stream, StreamExt};
use icesweep_runtime::credentials::{crypto, read_pem};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower::Service;

use crate::api::security::Security;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 4_096;
const STREAMS_A_CONNECTION: u32 = 2_048;

/// The server's side of TLS, as the files last had it.
#[derive(Clone)]
pub(crate) struct Tls {
    security: Arc<Security>,
    config: Arc<RwLock<Arc<ServerConfig>>>,
}

impl Tls {
    pub(crate) fn load(security: &Security) -> anyhow::Result<Option<Self>> {
        let config = server_config(security)?;
        Ok(config.map(|config| Tls { security: Arc::new(security.clone()), config: Arc::new(RwLock::new(config)) }))
    }

    /// Open connections stay as they are. A mistake changes nothing.
    pub(crate) fn reload(&self) -> anyhow::Result<()> {
        if let Some(config) = server_config(&self.security)? {
            *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
        }
        Ok(())
    }

    fn secure(self, connections: TcpIncoming) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        let handshakes = connections.map(move |connection| {
            let acceptor = TlsAcceptor::from(self.config.read().unwrap_or_else(PoisonError::into_inner).clone());
            async move { tokio::time::timeout(HANDSHAKE_PATIENCE, acceptor.accept(connection?)).await? }
        });
        handshakes.buffer_unordered(HANDSHAKES_AT_ONCE).filter(|handshake| {
            if let Err(error) = handshake {
                tracing::debug!(%error, "a TLS handshake failed");
            }
            std::future::ready(handshake.is_ok())
        })
    }
}

fn server_config(security: &Security) -> anyhow::Result<Option<Arc<ServerConfig>>> {
    let Some(chain_file) = &security.tls_cert else { return Ok(None) };
    let key_file = security.tls_key.as_ref().unwrap_or(chain_file);
    // The parser's error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(read_pem(key_file)?.as_bytes()).ok();
    let key = key.with_context(|| format!("{} holds no unencrypted private key", key_file.display()))?;
    let provider = Arc::new(crypto());
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = match &security.tls_client_ca {
        None => builder.with_no_client_auth(),
        Some(file) => {
            let mut roots = RootCertStore::empty();
            certificates(file)?.into_iter().try_for_each(|authority| roots.add(authority))?;
            // Probes have no certificate, so it is the gate that insists on one.
            let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider)
                .allow_unauthenticated()
                .build()?;
            builder.with_client_cert_verifier(verifier)
        }
    };
    let config = builder.with_single_cert(certificates(chain_file)?, key);
    let mut config = config.with_context(|| format!("{} does not go with its key", chain_file.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config)))
}

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(read_pem(file)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).with_context(|| format!("{} holds no certificate", file.display()))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// HTTP/2 only, which keeps web pages away from a plain loopback port.
    Grpc,
    Http,
}

pub(crate) async fn serve<S>(
    listener: TcpListener,
    protocol: Protocol,
    tls: Option<Tls>,
    service: S,
    stop: CancellationToken,
) where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    let server = (Server::builder().accept_http1(protocol == Protocol::Http))
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .max_concurrent_streams(STREAMS_A_CONNECTION);
    let (connections, stop) = (TcpIncoming::from(listener).with_nodelay(Some(true)), stop.cancelled_owned());
    let end = match tls {
        Some(tls) => server.serve_with_incoming_shutdown(service, tls.secure(connections), stop).await,
        None => server.serve_with_incoming_shutdown(service, connections, stop).await,
    };
    if let Err(error) = end {
        tracing::error!(error = icesweep_settings::cause_chain(&error), "stopped listening");
    }
}
