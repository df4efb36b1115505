//! Azure storage, through the Blob API, which accounts with a hierarchical namespace also serve.

mod account;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use icesweep_settings::Properties;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use self::account::Account;
use super::batch;
use super::bucket::{Bucket, Page, Query, body_in, no_such_bucket, stat, stat_of_headers};
use crate::net::{Call, Reply, Sender, Signer, backoff, encode, encode_path};
use crate::place::Object;
use crate::properties::misconfigured;
use crate::storage::FileStat;
use crate::{RequestKind, Traffic};

/// About an hour of waiting.
const COPY_POLLS: u32 = 400;

pub(super) struct Azure {
    container: String,
    host: String,
    account: Arc<Account>,
    sender: Sender,
}

fn container_and_host(authority: &str) -> (&str, &str) {
    authority.split_once('@').unwrap_or((authority, ""))
}

impl Azure {
    pub(super) fn new(authority: &str, properties: &Properties, traffic: Arc<Traffic>) -> io::Result<Self> {
        let (container, host) = container_and_host(authority);
        let account = Arc::new(Account::new(host, properties)?);
        let sender = Sender::new(account.clone(), traffic, properties)?;
        Ok(Azure { container: container.to_owned(), host: host.to_owned(), account, sender })
    }

    fn url(&self, container: &str, key: &str) -> String {
        format!("{}/{}/{}", self.account.endpoint, encode(container), encode_path(key))
    }

    fn call(&self, kind: RequestKind, method: Method, key: &str) -> Call {
        Call::new(kind, method, self.url(&self.container, key))
    }

    fn container_call(&self, kind: RequestKind, method: Method, operation: &str) -> Call {
        let url = format!("{}/{}", self.account.endpoint, encode(&self.container));
        Call::new(kind, method, url).query("restype", "container").query("comp", operation)
    }

    async fn send(&self, call: Call) -> io::Result<Reply> {
        self.checked(self.sender.send(call).await?)
    }

    fn checked(&self, reply: Reply) -> io::Result<Reply> {
        match reply.header("x-ms-error-code").unwrap_or_default() {
            _ if reply.is_success() => Ok(reply),
            "ContainerNotFound" => Err(no_such_bucket(&self.container)),
            // Its message can quote what was signed.
            code => Err(reply.refusal(code, "")),
        }
    }
}

#[async_trait]
impl Bucket for Azure {
    fn bulk_size(&self) -> usize {
        256
    }

    async fn get(&self, key: &str, range: Option<&Range<u64>>) -> io::Result<Vec<u8>> {
        let reply = self.sender.send(self.call(RequestKind::Read, Method::GET, key).range(range)).await?;
        body_in(range, reply, |reply| self.checked(reply))
    }

    /// The target of an unfinished copy exists without its contents, and must not pass for the file.
    async fn head(&self, key: &str) -> io::Result<FileStat> {
        let reply = self.send(self.call(RequestKind::Read, Method::HEAD, key)).await?;
        let is_unfinished = reply.header("x-ms-copy-status").is_some_and(|status| status != "success");
        if is_unfinished || reply.header("x-ms-meta-hdi_isfolder").is_some() {
            return Err(io::ErrorKind::NotFound.into());
        }
        stat_of_headers(&reply)
    }

    async fn list(&self, query: &Query) -> io::Result<Page> {
        let call = (self.container_call(RequestKind::List, Method::GET, "list").query("include", "metadata"))
            .query("maxresults", &query.limit.unwrap_or(5_000).to_string())
            .query_if("prefix", Some(query.prefix.as_str()).filter(|prefix| !prefix.is_empty()))
            .query_if("delimiter", query.delimiter())
            .query_if("marker", query.token.as_deref());
        let Listing { blobs, next_marker } = self.send(call).await?.xml("EnumerationResults")?;
        let object = |blob: Blob| {
            // A folder is listed as an empty blob. With a slash, it is a folder's marker as other stores have them.
            let is_folder = blob.metadata.is_some_and(|metadata| metadata.hdi_isfolder.is_some())
                || blob.properties.resource_type.as_deref() == Some("directory");
            let key = blob.name.plain()? + if is_folder { "/" } else { "" };
            Some((key, stat(blob.properties.length, blob.properties.modified.as_deref())))
        };
        let mut page = Page {
            objects: blobs.blob.into_iter().filter_map(object).collect(),
            folders: blobs.blob_prefix.into_iter().filter_map(|folder| folder.name.plain()).collect(),
            next: next_marker.filter(|marker| !marker.is_empty()),
        };
        page.objects.retain(|(key, _)| !key.ends_with('/') || !page.folders.contains(key));
        Ok(page)
    }

    async fn put(&self, key: &str, contents: Bytes, only_if_absent: bool) -> io::Result<bool> {
        let call = self.call(RequestKind::Write, Method::PUT, key).header("x-ms-blob-type", "BlockBlob");
        let call = call.header_if("if-none-match", only_if_absent.then_some("*"));
        let reply = self.sender.send(call.body("application/octet-stream", contents)).await?;
        match reply.header("x-ms-error-code") {
            Some("BlobAlreadyExists" | "ConditionNotMet") => Ok(false),
            _ => self.checked(reply).map(|_| true),
        }
    }

    async fn begin_parts(&self, _: &str) -> io::Result<String> {
        Ok(String::new())
    }

    async fn put_part(&self, key: &str, _: &str, number: usize, contents: Bytes) -> io::Result<String> {
        // An id must be Base64, which any eight digits are.
        let id = format!("{number:08}");
        let call = self.call(RequestKind::Write, Method::PUT, key).query("comp", "block").query("blockid", &id);
        self.send(call.body("application/octet-stream", contents)).await.map(|_| id)
    }

    async fn complete_parts(&self, key: &str, _: &str, parts: &[String]) -> io::Result<()> {
        let blocks: String = parts.iter().map(|id| format!("<Latest>{id}</Latest>")).collect();
        let body = format!("<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>{blocks}</BlockList>");
        let call = self.call(RequestKind::Write, Method::PUT, key).query("comp", "blocklist");
        self.send(call.body("application/xml", body)).await.map(drop)
    }

    /// There is no such call. Azure drops unused blocks after a week.
    async fn abort_parts(&self, _: &str, _: &str) -> io::Result<()> {
        Ok(())
    }

    async fn copy(&self, from: Object<'_>, _: u64, key: &str) -> io::Result<()> {
        let (container, host) = container_and_host(from.bucket);
        if host != self.host {
            return Err(misconfigured("the file is in another account"));
        }
        let source = self.account.source_url(self.url(container, from.key)).await?;
        let mut reply =
            self.send(self.call(RequestKind::Write, Method::PUT, key).header("x-ms-copy-source", source)).await?;
        for polls in 1..COPY_POLLS {
            match reply.header("x-ms-copy-status") {
                Some("success") => return Ok(()),
                Some("pending") => tokio::time::sleep(backoff(polls)).await,
                _ => break,
            }
            reply = self.send(self.call(RequestKind::Read, Method::HEAD, key)).await?;
        }
        Err(io::Error::other("the copy did not finish"))
    }

    async fn delete(&self, key: &str) -> io::Result<()> {
        self.send(self.call(RequestKind::Delete, Method::DELETE, key)).await.map(drop)
    }

    async fn delete_many(&self, keys: &[&str]) -> io::Result<Option<Vec<io::Result<()>>>> {
        let mut parts = Vec::new();
        for key in keys {
            let mut part = self.call(RequestKind::Delete, Method::DELETE, key).header("content-length", 0).request()?;
            self.account.sign(&mut part).await?;
            parts.push(part);
        }
        match self
            .sender
            .send(batch::pack(self.container_call(RequestKind::Delete, Method::POST, "batch"), &parts))
            .await?
        {
            // A SAS for one folder may delete its blobs, and yet not use a batch.
            Reply { status: 400 | 403 | 405 | 409 | 501, .. } => Ok(None),
            reply => Ok(batch::unpack(&self.checked(reply)?, keys.len())),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    blobs: Blobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blobs {
    #[serde(default)]
    blob: Vec<Blob>,
    #[serde(default)]
    blob_prefix: Vec<Folder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: Name,
    properties: BlobProperties,
    metadata: Option<BlobMetadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Folder {
    name: Name,
}

#[derive(Deserialize)]
struct Name {
    #[serde(default, rename = "@Encoded")]
    is_encoded: bool,
    #[serde(rename = "$text")]
    text: String,
}

impl Name {
    fn plain(self) -> Option<String> {
        if self.is_encoded {
            percent_decode_str(&self.text).decode_utf8().ok().map(Into::into)
        } else {
            Some(self.text)
        }
    }
}

#[derive(Deserialize)]
struct BlobProperties {
    #[serde(rename = "Content-Length")]
    length: u64,
    #[serde(rename = "Last-Modified")]
    modified: Option<String>,
    #[serde(rename = "ResourceType")]
    resource_type: Option<String>,
}

#[derive(Deserialize)]
struct BlobMetadata {
    hdi_isfolder: Option<String>,
}
