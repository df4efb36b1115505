//! HTTP liveness and readiness.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let explain = |error: io::Error| io::Error::new(error.kind(), format!("could not listen on {address}: {error}"));
    TcpListener::bind(address).await.map_err(explain)
}

/// Serves `/healthz`, and `/readyz` as `ready` says, until `stop`. Returns the address that it got.
pub async fn serve(
    address: SocketAddr,
    ready: watch::Receiver<bool>,
    stop: CancellationToken,
) -> io::Result<SocketAddr> {
    let listener = bind(address).await?;
    let address = listener.local_addr()?;
    let readiness = move || {
        let answer = if *ready.borrow() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        };
        std::future::ready(answer)
    };
    let routes = Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(readiness));
    tokio::spawn(axum::serve(listener, routes).with_graceful_shutdown(stop.cancelled_owned()).into_future());
    Ok(address)
}
