//! HTTP liveness and readiness.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::metrics;

pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let explain = |error: io::Error| io::Error::new(error.kind(), format!("could not listen on {address}: {error}"));
    TcpListener::bind(address).await.map_err(explain)
}

/// `/healthz`, and `/readyz` as `ready` says.
pub fn routes(ready: watch::Receiver<bool>) -> Router {
    let readiness = move || {
        let answer = if *ready.borrow() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        };
        std::future::ready(answer)
    };
    Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(readiness))
}

/// Serves the probes and `/metrics` for as long as the program runs. Returns the address that it got.
pub async fn serve(address: SocketAddr, ready: watch::Receiver<bool>) -> io::Result<SocketAddr> {
    let listener = bind(address).await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes(ready).route("/metrics", get(async || metrics::page()))).into_future());
    Ok(address)
}
