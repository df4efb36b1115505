//! A connection to whichever coordinator answers. Every RPC is safe to repeat, so a failed call is simply sent again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use icesweep_settings::quote;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

use crate::jitter;
use crate::text::redact_uri;

const DEFAULT_PORT: u16 = 7460;
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("{} is not a coordinator address; expected http://HOST:PORT", quote(&redact_uri(.0)))]
pub struct BadAddress(String);

#[derive(Clone)]
pub struct Coordinators {
    endpoints: Arc<[Endpoint]>,
    /// The connection in use, and its turn: a count that also picks its endpoint.
    current: Arc<Mutex<(usize, Channel)>>,
}

impl Coordinators {
    /// Takes addresses separated by commas, and connects at the first call.
    pub fn new(addresses: &str) -> Result<Self, BadAddress> {
        let given = addresses.split(',').map(str::trim).filter(|address| !address.is_empty());
        let endpoints: Arc<[Endpoint]> = given.map(endpoint).collect::<Result<_, _>>()?;
        let first = endpoints.first().ok_or_else(|| BadAddress(addresses.to_owned()))?.connect_lazy();
        Ok(Coordinators { endpoints, current: Arc::new(Mutex::new((0, first))) })
    }

    /// Tries once. If the coordinator is in trouble, later calls go to the next one.
    pub async fn call_once<T, F>(&self, timeout: Duration, rpc: impl FnOnce(Channel) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (turn, channel) = self.current().clone();
        let answer = tokio::time::timeout(timeout, rpc(channel)).await;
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
        rpc: impl Fn(Channel) -> F,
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
                        && failures >= self.endpoints.len()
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
        if let Some(rounds) = (failures / self.endpoints.len()).checked_sub(1) {
            tokio::time::sleep(jitter((FIRST_WAIT * (1 << rounds.min(8))).min(LONGEST_WAIT))).await;
        }
    }

    /// Always a new connection, so that one load-balanced name can lead to another coordinator.
    fn move_on(&self, failed_turn: usize) {
        let mut current = self.current();
        if current.0 == failed_turn {
            let turn = failed_turn + 1;
            *current = (turn, self.endpoints[turn % self.endpoints.len()].connect_lazy());
        }
    }

    fn current(&self) -> MutexGuard<'_, (usize, Channel)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// True if the call never reached a working coordinator, or its answer was lost.
pub fn is_transient(status: &Status) -> bool {
    let is_from_transport = std::error::Error::source(status).is_some();
    is_from_transport
        || matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown)
}

fn endpoint(address: &str) -> Result<Endpoint, BadAddress> {
    let bad = || BadAddress(address.to_owned());
    let (scheme, host) = address.split_once("://").unwrap_or(("http", address));
    let host = host.trim_end_matches('/');
    if !scheme.eq_ignore_ascii_case("http") || host.is_empty() || host.contains(['/', '@']) {
        return Err(bad());
    }
    let url = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        Some((_, port)) => port.parse::<u16>().map(|_| format!("http://{host}")).map_err(|_| bad())?,
        None => format!("http://{host}:{DEFAULT_PORT}"),
    };
    // Pings find a frozen coordinator, whose connections stay open.
    Ok(Endpoint::from_shared(url)
        .map_err(|_| bad())?
        .connect_timeout(Duration::from_secs(2))
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(3)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheme_port_and_trailing_slash_are_optional() {
        for address in ["HTTP://host:7460/", "host:7460", "host"] {
            assert_eq!(endpoint(address).unwrap().uri(), "http://host:7460/");
        }
    }

    #[test]
    fn a_bad_address_is_refused_without_its_password() {
        assert!(endpoint("host:port").is_err());
        let error = endpoint("http://me:hunter2@host").unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
