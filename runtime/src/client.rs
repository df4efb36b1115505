//! A connection to whichever coordinator answers. Every RPC is safe to repeat, so a failed call is simply sent again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use icesweep_settings::{cause_chain, quote};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

pub use crate::credentials::BadConnection;
use crate::credentials::{Credentials, Headers};
use crate::jitter;
use crate::text::redact_uri;

const DEFAULT_PORT: u16 = 7460;
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub type Connection = InterceptedService<Channel, Headers>;

#[derive(Clone)]
pub struct Coordinators {
    urls: Arc<[String]>,
    credentials: Arc<Credentials>,
    headers: Headers,
    /// The connection in use, and its turn: a count that also picks its URL.
    current: Arc<Mutex<(usize, Channel)>>,
}

impl Coordinators {
    /// Takes addresses separated by commas, and connects at the first call.
    pub fn new(addresses: &str, credentials: Credentials) -> Result<Self, BadConnection> {
        let given = addresses.split(',').map(str::trim).filter(|address| !address.is_empty());
        let urls: Arc<[String]> = given.map(|one| url_of(one, credentials.wants_tls())).collect::<Result<_, _>>()?;
        let channels: Vec<Channel> = urls.iter().map(|url| channel(url, &credentials)).collect::<Result<_, _>>()?;
        let first = channels.into_iter().next().ok_or_else(|| bad_address(addresses))?;
        let credentials = Arc::new(credentials);
        let headers = Headers::new(credentials.clone())?;
        Ok(Coordinators { urls, credentials, headers, current: Arc::new(Mutex::new((0, first))) })
    }

    /// Tries once. If the coordinator is in trouble, later calls go to the next one.
    pub async fn call_once<T, F>(&self, timeout: Duration, rpc: impl FnOnce(Connection) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (turn, channel) = self.current().clone();
        let answer = tokio::time::timeout(timeout, rpc(InterceptedService::new(channel, self.headers.clone()))).await;
        let answer =
            answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("the coordinator did not answer in time")));
        if answer.as_ref().is_err_and(is_transient) {
            self.move_on(turn);
        }
        answer.map(Response::into_inner)
    }

    /// Tries until a coordinator answers, or until `patience` has passed since the first failure and each has had a turn.
    pub async fn call<T, F>(
        &self,
        timeout: Duration,
        patience: Duration,
        rpc: impl Fn(Connection) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut first_failure = None;
        let mut failures = 0;
        loop {
            match self.call_once(timeout, &rpc).await {
                Err(status) if is_transient(&status) => {
                    failures += 1;
                    if first_failure.get_or_insert_with(Instant::now).elapsed() >= patience
                        && failures >= self.urls.len()
                    {
                        return Err(status);
                    }
                    self.back_off(failures).await;
                }
                answer => return answer,
            }
        }
    }

    /// Waits after the given number of failures in a row; not at all until each coordinator has had a turn.
    pub async fn back_off(&self, failures: usize) {
        if let Some(rounds) = (failures / self.urls.len()).checked_sub(1) {
            tokio::time::sleep(jitter((FIRST_WAIT * (1 << rounds.min(8))).min(LONGEST_WAIT))).await;
        }
    }

    /// Always a new connection, so that one load-balanced name can lead to another coordinator.
    fn move_on(&self, failed_turn: usize) {
        let mut current = self.current();
        if current.0 == failed_turn {
            let turn = failed_turn + 1;
            let next = channel(&self.urls[turn % self.urls.len()], &self.credentials);
            *current = (turn, next.unwrap_or_else(|_| current.1.clone()));
        }
    }

    fn current(&self) -> MutexGuard<'_, (usize, Channel)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// True if the call never reached a working coordinator, was shed, or its answer was lost.
pub fn is_transient(status: &Status) -> bool {
    let is_from_transport = std::error::Error::source(status).is_some();
    is_from_transport
        || matches!(
            status.code(),
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown | Code::ResourceExhausted
        )
}

fn bad_address(address: &str) -> BadConnection {
    let address = quote(&redact_uri(address));
    BadConnection(format!("{address} is not a coordinator address; expected http://HOST:PORT or https://HOST:PORT"))
}

fn url_of(address: &str, wants_tls: bool) -> Result<String, BadConnection> {
    let (scheme, host) = address.split_once("://").unwrap_or((if wants_tls { "https" } else { "http" }, address));
    let (scheme, host) = (scheme.to_ascii_lowercase(), host.trim_end_matches('/'));
    if !["http", "https"].contains(&scheme.as_str()) || host.is_empty() || host.contains(['/', '@']) {
        return Err(bad_address(address));
    }
    if wants_tls && scheme == "http" {
        return Err(BadConnection(format!("--ca-cert and --client-cert need https://, not {}", quote(address))));
    }
    match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        Some((_, port)) => port.parse::<u16>().map(|_| format!("{scheme}://{host}")).map_err(|_| bad_address(address)),
        None => Ok(format!("{scheme}://{host}:{DEFAULT_PORT}")),
    }
}

fn channel(url: &str, credentials: &Credentials) -> Result<Channel, BadConnection> {
    // Pings find a frozen coordinator, whose connections stay open.
    let mut endpoint = (Endpoint::from_shared(url.to_owned()).map_err(|_| bad_address(url))?)
        .connect_timeout(CONNECT_PATIENCE)
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(3));
    if url.starts_with("https:") {
        let unusable = |error| BadConnection(format!("could not set up TLS: {}", cause_chain(&error)));
        endpoint = endpoint.tls_config(credentials.tls()?.timeout(CONNECT_PATIENCE)).map_err(unusable)?;
    }
    Ok(endpoint.connect_lazy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheme_port_and_trailing_slash_are_optional() {
        for address in ["HTTP://host:7460/", "host:7460", "host"] {
            assert_eq!(url_of(address, false).unwrap(), "http://host:7460");
        }
    }

    #[test]
    fn a_certificate_rules_out_plain_text() {
        assert_eq!(url_of("host", true).unwrap(), "https://host:7460");
        assert!(url_of("http://host", true).is_err());
    }

    #[test]
    fn a_bad_address_is_refused_without_its_password() {
        assert!(url_of("host:port", false).is_err());
        let error = url_of("http://me:hunter2@host", false).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
