//! Calls to a REST catalog, once its `/v1/config` has said where they go.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use http::Method;
use icesweep_settings::Properties;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::auth::Auth;
use crate::catalog::CatalogConfig;
use crate::metadata::text_map;
use crate::net::{Call, Reply, Sender, endpoint};
use crate::properties::Lookup;
use crate::{RequestKind, detached};

pub(super) struct Client {
    /// The catalog's properties, between the server's defaults and its overrides.
    pub properties: Properties,
    /// What joins the levels of a namespace.
    pub separator: String,
    base: String,
    auth: Arc<Auth>,
    sender: Sender,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default, deserialize_with = "text_map")]
    defaults: Properties,
    #[serde(default, deserialize_with = "text_map")]
    overrides: Properties,
}

/// How far a listing has come.
pub(super) struct Pages {
    call: Call,
    /// `None` after the last page. The empty one asks a server to page at all.
    token: Option<String>,
}

impl Client {
    pub(super) async fn connect(config: &CatalogConfig) -> io::Result<Self> {
        let root = |uri: &str| Ok::<_, io::Error>(endpoint("uri", uri)?.trim_end_matches("/v1").to_owned());
        let uri = root(&config.uri)?;
        let auth = Arc::new(Auth::new(&uri, &config.properties)?);
        let sender = Sender::new(auth.clone(), Arc::default(), &config.properties)?;
        let mut client =
            Client { properties: Properties::new(), separator: String::new(), base: format!("{uri}/v1"), auth, sender };
        let warehouse = Some(config.warehouse.as_str()).filter(|warehouse| !warehouse.is_empty());
        let Config { defaults, overrides } =
            client.read(client.get("config").query_if("warehouse", warehouse)).await?.json()?;

        let uri = overrides.first(&["uri"]).map_or(Ok(uri), root)?;
        client.properties = defaults.into_iter().chain(config.properties.clone()).chain(overrides).collect();
        // A prefix comes encoded already, and may have several parts.
        let prefix = client.properties.first(&["prefix"]).unwrap_or_default().trim_matches('/');
        client.base = format!("{uri}/v1/{prefix}").trim_end_matches('/').to_owned();
        let separator = client.properties.first(&["namespace-separator"]).unwrap_or("%1F");
        client.separator = percent_decode_str(separator).decode_utf8_lossy().into_owned();
        Ok(client)
    }

    pub(super) fn get(&self, path: &str) -> Call {
        Call::new(RequestKind::Read, Method::GET, format!("{}/{path}", self.base))
    }

    pub(super) fn post_once(&self, path: &str, body: &Value) -> Call {
        let mut call = Call::new(RequestKind::Write, Method::POST, format!("{}/{path}", self.base));
        call.is_repeatable = false;
        call.body("application/json", body.to_string())
    }

    /// A request that is refused for its token has done nothing, so even a commit may be sent again with a new one.
    pub(super) async fn send(&self, call: Call) -> io::Result<Reply> {
        let (auth, sender) = (self.auth.clone(), self.sender.clone());
        detached(async move {
            auth.bearer().await?;
            let sent_at = Instant::now();
            match sender.send(call.clone()).await? {
                Reply { status: 401 | 419, .. } if auth.renew(sent_at).await => sender.send(call).await,
                reply => Ok(reply),
            }
        })
        .await
    }

    pub(super) async fn read(&self, call: Call) -> io::Result<Reply> {
        let reply = self.send(call).await?;
        if reply.is_success() { Ok(reply) } else { Err(refusal(&reply)) }
    }

    pub(super) fn pages(&self, call: Call) -> Pages {
        Pages {
            call: call.query_if("pageSize", self.properties.first(&["rest-page-size"])),
            token: Some(String::new()),
        }
    }

    /// The next page's `list`.
    pub(super) async fn next_page(&self, pages: &mut Pages, list: &str) -> io::Result<Option<Vec<Value>>> {
        let Some(token) = pages.token.take() else { return Ok(None) };
        let mut page: serde_json::Map<String, Value> =
            self.read(pages.call.clone().query("pageToken", &token)).await?.json()?;
        pages.token =
            page.get("next-page-token").and_then(Value::as_str).filter(|next| !next.is_empty()).map(str::to_owned);
        if pages.token == Some(token) {
            return Err(io::Error::other("it gives the same page again and again"));
        }
        match page.remove(list) {
            Some(Value::Array(items)) => Ok(Some(items)),
            None | Some(Value::Null) => Ok(Some(Vec::new())),
            Some(_) => Err(io::Error::new(ErrorKind::InvalidData, format!("its {list} are no list"))),
        }
    }
}

/// The only answers that show a table or a namespace not to exist. The second is Java's own kind of the first.
const NO_SUCH: [&str; 3] = ["NoSuchTableException", "NoSuchIcebergTableException", "NoSuchNamespaceException"];

/// `NotFound` only if the catalog itself says so: a gateway's 404 says nothing about a table.
pub(super) fn refusal(reply: &Reply) -> io::Error {
    let body = reply.json::<Value>().unwrap_or_default();
    let text = |name: &str| body["error"][name].as_str().or(body[name].as_str()).unwrap_or_default();
    match (reply.status, text("type"), text("message")) {
        (404, "", message) => {
            let message =
                format!("{} and no Iceberg error; is the URI right?", message.lines().next().unwrap_or_default());
            reply.refusal_of(ErrorKind::Other, "", &message)
        }
        (404, kind, message) if !NO_SUCH.contains(&kind.rsplit('.').next().unwrap_or(kind)) => {
            reply.refusal_of(ErrorKind::Unsupported, kind, message)
        }
        (_, kind, message) => reply.refusal(kind, message),
    }
}
