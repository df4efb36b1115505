//! Who we are to a REST catalog: a bearer token, OAuth2 client credentials, SigV4, or a token under SigV4.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderName, HeaderValue, Method};
use icesweep_settings::{Properties, quote};
use object_store::client::HttpRequest;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::RequestKind;
use crate::net::aws::AwsSigner;
use crate::net::{Call, Sender, Signer, Unsigned, endpoint, header_value};
use crate::properties::{Lookup, misconfigured};

pub(super) struct Auth {
    headers: Vec<(HeaderName, HeaderValue)>,
    token: Mutex<Option<Token>>,
    /// The call that gets a token, if there are client credentials.
    exchange: Option<(Sender, Call)>,
    sigv4: Option<AwsSigner>,
}

struct Token {
    text: String,
    got_at: Instant,
    life: Option<Duration>,
}

#[derive(Deserialize)]
struct Issued {
    access_token: String,
    expires_in: Option<serde_json::Number>,
}

impl Auth {
    pub(super) fn new(uri: &str, properties: &Properties) -> io::Result<Self> {
        let kind = properties.parsed::<String>("rest.auth.type")?;
        if !matches!(kind.as_deref(), None | Some("none" | "oauth2" | "sigv4")) {
            return Err(misconfigured("rest.auth.type must be none, oauth2 or sigv4"));
        }
        let is_sigv4 = kind.as_deref() == Some("sigv4") || properties.parsed("rest.sigv4-enabled")? == Some(true);
        let service = properties.first(&["rest.signing-name"]).unwrap_or("execute-api");
        let token = properties.first(&["token"]).map(|text| Token {
            text: text.to_owned(),
            got_at: Instant::now(),
            life: None,
        });
        let header = |(name, value): (&String, &String)| {
            let name = name.strip_prefix("header.")?;
            let name =
                HeaderName::try_from(name).map_err(|_| misconfigured(format!("{} is no header's name", quote(name))));
            Some(name.and_then(|name| Ok((name, secret(value.trim())?))))
        };
        Ok(Auth {
            headers: properties.iter().filter_map(header).collect::<io::Result<_>>()?,
            token: token.into(),
            exchange: properties
                .first(&["credential"])
                .map(|credential| exchange(uri, credential, properties))
                .transpose()?,
            sigv4: is_sigv4.then(|| AwsSigner::new(service, "rest", properties)).transpose()?,
        })
    }

    /// Drops the token unless it is newer than the request that was refused. False if no other can be had.
    pub(super) async fn renew(&self, refused_at: Instant) -> bool {
        self.token.lock().await.take_if(|token| self.exchange.is_some() && token.got_at <= refused_at);
        self.exchange.is_some()
    }

    pub(super) async fn bearer(&self) -> io::Result<Option<HeaderValue>> {
        let mut token = self.token.lock().await;
        let is_old = |token: &Token| token.life.is_some_and(|life| token.got_at.elapsed() >= life / 5 * 4);
        if let Some((sender, call)) = self.exchange.as_ref().filter(|_| token.as_ref().is_none_or(is_old)) {
            let reply = sender.send(call.clone()).await?;
            if !reply.is_success() {
                // Only the error's code is shown: its description can quote the client's secret.
                let code = reply.json::<serde_json::Value>().unwrap_or_default();
                let code =
                    code["error"].as_str().filter(|code| code.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
                let kind = if reply.is_passing() { ErrorKind::Other } else { ErrorKind::PermissionDenied };
                return Err(reply.refusal_of(kind, code.unwrap_or_default(), "by the OAuth2 server"));
            }
            let Issued { access_token, expires_in } = reply.json()?;
            let life = expires_in.and_then(|seconds| Duration::try_from_secs_f64(seconds.as_f64()?).ok());
            *token = Some(Token { text: access_token, got_at: Instant::now(), life });
        }
        token.as_ref().map(|token| secret(&format!("Bearer {}", token.text))).transpose()
    }
}

fn secret(text: &str) -> io::Result<HeaderValue> {
    let mut value = header_value(text)?;
    value.set_sensitive(true);
    Ok(value)
}

fn exchange(uri: &str, credential: &str, properties: &Properties) -> io::Result<(Sender, Call)> {
    let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
    let fields = [
        ("grant_type", Some("client_credentials")),
        ("client_id", id),
        ("client_secret", Some(secret)),
        ("scope", properties.first(&["scope"]).or(Some("catalog"))),
        ("audience", properties.first(&["audience"])),
        ("resource", properties.first(&["resource"])),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let url = match properties.first(&["oauth2-server-uri"]) {
        Some(url) if url.ends_with('/') => endpoint("oauth2-server-uri", url)? + "/",
        Some(url) => endpoint("oauth2-server-uri", url)?,
        None => format!("{uri}/v1/oauth/tokens"),
    };
    let call = Call::new(RequestKind::Read, Method::POST, url).body("application/x-www-form-urlencoded", form);
    let headers = properties.iter().filter_map(|(name, value)| Some((name.strip_prefix("header.")?, value.trim())));
    let call = headers.fold(call, |call, (name, value)| call.header(name, value));
    Ok((Sender::new(Arc::new(Unsigned), Arc::default(), properties)?, call))
}

#[async_trait]
impl Signer for Auth {
    async fn sign(&self, request: &mut HttpRequest) -> io::Result<()> {
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        if let Some(bearer) = self.bearer().await? {
            // SigV4 takes the usual header, so Iceberg's clients move the token to this one.
            let name = if self.sigv4.is_some() { "original-authorization" } else { "authorization" };
            request.headers_mut().insert(name, bearer);
        }
        match &self.sigv4 {
            Some(signer) => signer.sign(request).await,
            None => Ok(()),
        }
    }
}
