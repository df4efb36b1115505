//! HTTP for stores and catalogs: signing, pacing and retries. No error from here holds a URL's query or a token.

pub(crate) mod aws;
mod call;
mod traffic;

use std::io::{self, ErrorKind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use icesweep_settings::{Properties, cause_chain, duration};
use object_store::client::HttpRequest;
use tokio::time::timeout;

pub(crate) use self::call::{Call, Reply, encode, encode_path, endpoint, header_value};
pub(crate) use self::traffic::REQUESTS_AT_ONCE;
pub use self::traffic::{KINDS as REQUEST_KINDS, RequestKind, Traffic};
use crate::detached;
use crate::properties::{Lookup, misconfigured};
use crate::storage::{MAX_FILE_BYTES, buffer_for, too_large};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[async_trait]
pub(crate) trait Signer: Send + Sync {
    async fn sign(&self, request: &mut HttpRequest) -> io::Result<()>;
}

/// For requests that carry their own credentials, or need none.
pub(crate) struct Unsigned;

#[async_trait]
impl Signer for Unsigned {
    async fn sign(&self, _: &mut HttpRequest) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Sender {
    signer: Arc<dyn Signer>,
    traffic: Arc<Traffic>,
    tries: u32,
    /// How long a server may be silent.
    patience: Duration,
}

impl Sender {
    pub(crate) fn new(signer: Arc<dyn Signer>, traffic: Arc<Traffic>, properties: &Properties) -> io::Result<Self> {
        let patience = duration::parse(properties.first(&["io.timeout"]).unwrap_or("60s"));
        let patience = patience.map_err(|error| misconfigured(format!("the property io.timeout: {error}")))?;
        Ok(Sender { signer, traffic, tries: properties.parsed("io.max-tries")?.unwrap_or(8), patience })
    }

    /// Returns the last reply, whatever its status.
    pub(crate) async fn send(&self, call: Call) -> io::Result<Reply> {
        let sender = self.clone();
        detached(async move { sender.retry(&call).await }).await
    }

    async fn retry(&self, call: &Call) -> io::Result<Reply> {
        let mut tries = 0;
        loop {
            let slot = self.traffic.admit(call.kind).await;
            let mut request = call.request()?;
            self.signer.sign(&mut request).await?;
            let outcome = self.exchange(request).await;
            let may_repeat = match &outcome {
                Ok(reply) => reply.status == 429 || (call.is_repeatable && (call.is_passing)(reply)),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => true,
                Err(error) => {
                    call.is_repeatable && !matches!(error.kind(), ErrorKind::FileTooLarge | ErrorKind::Unsupported)
                }
            };
            slot.release(outcome.as_ref().is_ok_and(|reply| matches!(reply.status, 429 | 503)));
            tries += 1;
            if !may_repeat || tries >= self.tries {
                return outcome;
            }
            let asked = outcome.ok().and_then(|reply| reply.header("retry-after")?.parse().ok());
            tokio::time::sleep(backoff(tries).max(Duration::from_secs(asked.unwrap_or(0))).min(LONGEST_WAIT)).await;
        }
    }

    async fn exchange(&self, request: HttpRequest) -> io::Result<Reply> {
        let secrets = secrets_of(&request);
        let (parts, body) = request.into_parts();
        let server = parts.uri.authority().map(|authority| authority.as_str().to_owned()).unwrap_or_default();
        let silent = |_| io::Error::new(ErrorKind::TimedOut, format!("{server} did not answer in time"));
        let broken = |error: reqwest::Error| {
            let kind = if error.is_connect() { ErrorKind::ConnectionRefused } else { ErrorKind::ConnectionReset };
            io::Error::new(kind, format!("{server} is unreachable: {}", cause_chain(&error.without_url())))
        };
        let body = body.as_bytes().cloned().unwrap_or_default();
        let upload_time = Duration::from_micros(body.len() as u64);
        let request = client()?.request(parts.method, parts.uri.to_string()).headers(parts.headers).body(body);
        let sent = timeout(self.patience.saturating_add(upload_time), request.send());
        let mut response = sent.await.map_err(silent)?.map_err(broken)?;

        let (announced, mut body) = (response.content_length().unwrap_or(0), Vec::new());
        while let Some(chunk) = timeout(self.patience, response.chunk()).await.map_err(silent)?.map_err(broken)? {
            // Not sooner: the answer to a HEAD may announce any size, and has no body.
            if body.is_empty() {
                body = buffer_for(announced)?;
            }
            if (body.len() + chunk.len()) as u64 > MAX_FILE_BYTES {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        if !response.status().is_success() {
            // Some servers quote the request that they refuse.
            let hide = |text: String, secret: &String| text.replace(secret, "***");
            body = secrets.iter().fold(String::from_utf8_lossy(&body).into_owned(), hide).into_bytes();
        }
        Ok(Reply { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
    }
}

/// The wait after `tries` tries.
pub(crate) fn backoff(tries: u32) -> Duration {
    (FIRST_WAIT * (1 << tries.saturating_sub(1).min(7))).mul_f64(rand::random_range(0.5..1.0))
}

fn secrets_of(request: &HttpRequest) -> Vec<String> {
    let headers = request.headers().iter().filter(|(name, value)| {
        value.is_sensitive() || matches!(name.as_str(), "authorization" | "x-amz-security-token")
    });
    let tokens = headers.filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next());
    let signature = request.uri().query().into_iter().flat_map(|query| query.split('&'));
    let secrets = tokens.chain(signature.filter_map(|pair| pair.strip_prefix("sig=")));
    secrets.filter(|secret| secret.len() >= 4).map(str::to_owned).collect()
}

/// One pool of connections serves every job.
fn client() -> io::Result<&'static reqwest::Client> {
    static CLIENT: OnceLock<Result<reqwest::Client, String>> = OnceLock::new();
    let build = || {
        choose_crypto();
        // A redirect would take credentials to another host, and turn a commit into a read.
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let builder = builder.connect_timeout(Duration::from_secs(10)).pool_idle_timeout(Duration::from_secs(15));
        builder.user_agent(concat!("icesweep/", env!("CARGO_PKG_VERSION"))).build().map_err(|error| cause_chain(&error))
    };
    CLIENT.get_or_init(build).as_ref().map_err(|problem| misconfigured(format!("could not set up HTTP: {problem}")))
}

/// Must come before any HTTP client is made, `object_store`'s included.
#[allow(deprecated, reason = "the database drivers use ring, and a process must have one provider")]
pub(crate) fn choose_crypto() {
    // It fails only if a provider has been chosen already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// How often `object_store` asks for credentials before it gives up.
pub(crate) fn credential_retries() -> object_store::RetryConfig {
    object_store::RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..Default::default() }
}

/// A token service's error can quote the request, so only its start is passed on.
pub(crate) fn no_credentials(cloud: &str, error: &object_store::Error) -> io::Error {
    let text = error.to_string();
    let start = text.split(['?', '{', '<']).next().unwrap_or_default();
    io::Error::other(format!("could not get {cloud} credentials: {}", start.trim_end_matches([' ', ':'])))
}
