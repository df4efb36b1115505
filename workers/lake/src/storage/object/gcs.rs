//! Google Cloud Storage, through its JSON API.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use icesweep_settings::Properties;
use object_store::StaticCredentialProvider;
use object_store::client::HttpRequest;
use object_store::gcp::{GcpCredential, GcpCredentialProvider, GoogleCloudStorageBuilder};
use serde::Deserialize;
use serde_json::Value;
use url::{Position, Url};

use super::batch;
use super::bucket::{Bucket, Page, Query, body_in, no_such_bucket, stat};
use crate::net::{self, Call, Reply, Sender, Signer, Unsigned, encode, endpoint, header_value};
use crate::place::Object;
use crate::properties::Lookup;
use crate::storage::{FileStat, PART_BYTES};
use crate::{RequestKind, Traffic};

pub(super) struct Gcs {
    name: String,
    host: String,
    sender: Sender,
}

struct Bearer(GcpCredentialProvider);

#[async_trait]
impl Signer for Bearer {
    async fn sign(&self, request: &mut HttpRequest) -> io::Result<()> {
        let credential = self.0.get_credential().await.map_err(|error| net::no_credentials("Google", &error))?;
        request.headers_mut().insert("authorization", header_value(&format!("Bearer {}", credential.bearer))?);
        Ok(())
    }
}

/// Application default credentials: a key file, `gcloud`'s login, or the pod's service account.
fn ambient() -> io::Result<GcpCredentialProvider> {
    static AMBIENT: OnceLock<GcpCredentialProvider> = OnceLock::new();
    if let Some(known) = AMBIENT.get() {
        return Ok(known.clone());
    }
    net::choose_crypto();
    let store = GoogleCloudStorageBuilder::from_env().with_bucket_name("unused").with_retry(net::credential_retries());
    let store = store.build().map_err(|error| net::no_credentials("Google", &error))?;
    Ok(AMBIENT.get_or_init(|| store.credentials().clone()).clone())
}

impl Gcs {
    pub(super) fn new(name: &str, properties: &Properties, traffic: Arc<Traffic>) -> io::Result<Self> {
        let signer: Arc<dyn Signer> = match properties.first(&["gcs.oauth2.token"]) {
            Some(token) => {
                Arc::new(Bearer(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: token.into() }))))
            }
            None if properties.parsed("gcs.no-auth")? == Some(true) => Arc::new(Unsigned),
            None => Arc::new(Bearer(ambient()?)),
        };
        let host = properties.first(&["gcs.service.host", "gcs.endpoint"]).unwrap_or("https://storage.googleapis.com");
        let (host, sender) = (endpoint("gcs.service.host", host)?, Sender::new(signer, traffic, properties)?);
        Ok(Gcs { name: name.to_owned(), host, sender })
    }

    fn url(&self, bucket: &str, key: &str) -> String {
        format!("{}/storage/v1/b/{}/o/{}", self.host, encode(bucket), encode(key))
    }

    async fn send(&self, call: Call) -> io::Result<Reply> {
        self.checked(self.sender.send(call).await?)
    }

    fn checked(&self, reply: Reply) -> io::Result<Reply> {
        if reply.is_success() {
            return Ok(reply);
        }
        let fault = reply.json::<Value>().unwrap_or_default();
        let text = String::from_utf8_lossy(&reply.body);
        if reply.status == 404 && text.contains("bucket does not exist") {
            return Err(no_such_bucket(&self.name));
        }
        Err(reply.refusal("", fault["error"]["message"].as_str().unwrap_or_default()))
    }
}

#[async_trait]
impl Bucket for Gcs {
    fn bulk_size(&self) -> usize {
        100
    }

    async fn get(&self, key: &str, range: Option<&Range<u64>>) -> io::Result<Vec<u8>> {
        let call = Call::new(RequestKind::Read, Method::GET, self.url(&self.name, key)).query("alt", "media");
        let reply = self.sender.send(call.range(range)).await?;
        body_in(range, reply, |reply| self.checked(reply))
    }

    async fn head(&self, key: &str) -> io::Result<FileStat> {
        self.send(Call::new(RequestKind::Read, Method::GET, self.url(&self.name, key))).await?.json::<Item>()?.stat()
    }

    async fn list(&self, query: &Query) -> io::Result<Page> {
        let call = Call::new(RequestKind::List, Method::GET, format!("{}/storage/v1/b/{}/o", self.host, self.name))
            .query("prefix", &query.prefix)
            .query("maxResults", &query.limit.unwrap_or(1_000).to_string())
            .query("fields", "items(name,size,updated),prefixes,nextPageToken")
            .query_if("delimiter", query.delimiter())
            .query_if("pageToken", query.token.as_deref());
        let listing: Listing = match self.send(call).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(no_such_bucket(&self.name)),
            reply => reply?.json()?,
        };
        let objects = listing.items.into_iter().map(|item| item.stat().map(|stat| (item.name, stat)));
        let next = listing.next_page_token.filter(|token| !token.is_empty());
        Ok(Page { objects: objects.collect::<io::Result<_>>()?, folders: listing.prefixes, next })
    }

    async fn put(&self, key: &str, contents: Bytes, only_if_absent: bool) -> io::Result<bool> {
        let call =
            Call::new(RequestKind::Write, Method::POST, format!("{}/upload/storage/v1/b/{}/o", self.host, self.name))
                .query("uploadType", "media")
                .query("name", key)
                .query_if("ifGenerationMatch", only_if_absent.then_some("0"));
        match self.sender.send(call.body("application/octet-stream", contents)).await? {
            Reply { status: 412, .. } => Ok(false),
            reply => self.checked(reply).map(|_| true),
        }
    }

    /// Returns the upload's URL, on the configured host whichever the answer names, since it is sent the token.
    async fn begin_parts(&self, key: &str) -> io::Result<String> {
        let url = format!("{}/upload/storage/v1/b/{}/o", self.host, self.name);
        let call = Call::new(RequestKind::Write, Method::POST, url).query("uploadType", "resumable").query("name", key);
        let reply = self.send(call.body("application/json", "{}")).await?;
        let urls = reply.header("location").and_then(|given| Url::parse(given).ok()).zip(Url::parse(&self.host).ok());
        let (given, own) = urls.ok_or_else(|| io::Error::other("it gave the upload no address"))?;
        Ok([&own[..Position::BeforePath], &given[Position::BeforePath..]].concat())
    }

    /// A short part ends the upload. Of any other, it returns the size so far.
    async fn put_part(&self, _: &str, upload: &str, number: usize, contents: Bytes) -> io::Result<String> {
        let (start, end, is_last) =
            (number * PART_BYTES, number * PART_BYTES + contents.len(), contents.len() < PART_BYTES);
        let range = format!("bytes {start}-{}/{}", end - 1, if is_last { end.to_string() } else { "*".to_owned() });
        let call = Call::new(RequestKind::Write, Method::PUT, upload.to_owned()).header("content-range", range);
        match self.sender.send(call.body("application/octet-stream", contents)).await? {
            reply if reply.status != 308 => self.checked(reply).map(|_| String::new()),
            reply if !is_last && reply.header("range") == Some(&format!("bytes=0-{}", end - 1)) => Ok(end.to_string()),
            _ => Err(io::Error::other("it kept only some of a part")),
        }
    }

    async fn complete_parts(&self, _: &str, upload: &str, parts: &[String]) -> io::Result<()> {
        let Some(size) = parts.last().filter(|size| !size.is_empty()) else { return Ok(()) };
        let call = Call::new(RequestKind::Write, Method::PUT, upload.to_owned());
        self.send(call.header("content-range", format!("bytes */{size}"))).await.map(drop)
    }

    /// It answers with 499 when it has done so.
    async fn abort_parts(&self, _: &str, upload: &str) -> io::Result<()> {
        self.sender.send(Call::new(RequestKind::Write, Method::DELETE, upload.to_owned())).await.map(drop)
    }

    fn parts_at_once(&self) -> usize {
        1
    }

    /// A large object takes several calls.
    async fn copy(&self, from: Object<'_>, _: u64, key: &str) -> io::Result<()> {
        let url = format!("{}/rewriteTo/b/{}/o/{}", self.url(from.bucket, from.key), self.name, encode(key));
        let mut token = None;
        loop {
            let call =
                Call::new(RequestKind::Write, Method::POST, url.clone()).query_if("rewriteToken", token.as_deref());
            match self.send(call.body("application/json", "{}")).await?.json()? {
                Rewrite { done: true, .. } => return Ok(()),
                Rewrite { rewrite_token: None, .. } => {
                    return Err(io::Error::other("it gave no way to finish the copy"));
                }
                Rewrite { rewrite_token, .. } => token = rewrite_token,
            }
        }
    }

    async fn delete(&self, key: &str) -> io::Result<()> {
        self.send(Call::new(RequestKind::Delete, Method::DELETE, self.url(&self.name, key))).await.map(drop)
    }

    async fn delete_many(&self, keys: &[&str]) -> io::Result<Option<Vec<io::Result<()>>>> {
        let part = |key: &&str| Call::new(RequestKind::Delete, Method::DELETE, self.url(&self.name, key)).request();
        let parts: Vec<HttpRequest> = keys.iter().map(part).collect::<io::Result<_>>()?;
        let call = Call::new(RequestKind::Delete, Method::POST, format!("{}/batch/storage/v1", self.host));
        match self.sender.send(batch::pack(call, &parts)).await? {
            Reply { status: 400 | 404 | 405 | 501, .. } => Ok(None),
            reply => Ok(batch::unpack(&self.checked(reply)?, keys.len())),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(default)]
    items: Vec<Item>,
    #[serde(default)]
    prefixes: Vec<String>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    name: String,
    size: String,
    updated: Option<String>,
}

impl Item {
    fn stat(&self) -> io::Result<FileStat> {
        Ok(stat(self.size.parse().map_err(io::Error::other)?, self.updated.as_deref()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rewrite {
    done: bool,
    rewrite_token: Option<String>,
}
