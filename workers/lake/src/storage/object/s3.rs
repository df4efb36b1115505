//! S3, and the stores that speak its protocol.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use icesweep_settings::Properties;
use md5::{Digest, Md5};
use quick_xml::escape::escape;
use serde::Deserialize;

use super::bucket::{Bucket, Page, Query, body_in, no_such_bucket, stat, stat_of_headers};
use super::delete_tags::{DeleteTags, Tagging, tagging_xml};
use crate::net::aws::AwsSigner;
use crate::net::{Call, Reply, Sender, encode_path, endpoint};
use crate::place::Object;
use crate::properties::{Lookup, misconfigured};
use crate::storage::inventory::decode_key;
use crate::storage::{Disposal, FileStat};
use crate::{RequestKind, Traffic};

/// S3 copies no more than 5 GB in one request.
const MOST_IN_ONE_COPY: u64 = 5_000_000_000;
const SMALLEST_PART: u64 = 5 << 20;
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;

pub(super) struct S3 {
    name: String,
    endpoint: Option<String>,
    is_path_style: bool,
    signer: Arc<AwsSigner>,
    sender: Sender,
    copy_threshold: u64,
    part_size: u64,
    /// The kind of server-side encryption, and its KMS key.
    encryption: (Option<&'static str>, Option<String>),
    deletes: DeleteTags,
}

impl S3 {
    pub(super) fn new(name: &str, properties: &Properties, traffic: Arc<Traffic>) -> io::Result<Self> {
        let address = properties.or_env(&["s3.endpoint"], &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        let is_virtual: Option<bool> = properties.parsed("s3.force-virtual-addressing")?;
        let is_path_style = properties.parsed("s3.path-style-access")?.or(is_virtual.map(|is_virtual| !is_virtual));
        let signer = Arc::new(AwsSigner::new("s3", "s3", properties)?);
        let key = properties.first(&["s3.sse.key"]).map(str::to_owned);
        Ok(S3 {
            name: name.to_owned(),
            // A dot in the name would not match AWS's certificate.
            is_path_style: is_path_style.unwrap_or(address.is_some()) || name.contains('.'),
            endpoint: address.map(|address| endpoint("s3.endpoint", &address)).transpose()?,
            sender: Sender::new(signer.clone(), traffic, properties)?,
            signer,
            deletes: DeleteTags::of(properties)?,
            copy_threshold: properties.parsed("s3.multipart.copy-threshold-bytes")?.unwrap_or(1 << 30),
            part_size: properties.parsed("s3.multipart.part-size-bytes")?.unwrap_or(256 << 20),
            encryption: match properties.parsed::<String>("s3.sse.type")?.as_deref() {
                None | Some("none") => (None, None),
                Some("s3") => (Some("AES256"), None),
                Some("kms") => (Some("aws:kms"), key),
                Some("dsse-kms") => (Some("aws:kms:dsse"), key),
                Some(_) => return Err(misconfigured("s3.sse.type must be none, s3, kms or dsse-kms")),
            },
        })
    }

    fn url(&self, key: &str) -> String {
        let endpoint = self.endpoint.clone().unwrap_or_else(|| self.signer.public_endpoint());
        match (self.is_path_style, key) {
            (true, "") => format!("{endpoint}/{}", self.name),
            (true, _) => format!("{endpoint}/{}/{}", self.name, encode_path(key)),
            (false, _) => {
                format!("{}/{}", endpoint.replacen("://", &format!("://{}.", self.name), 1), encode_path(key))
            }
        }
    }

    /// Follows the bucket to its own region.
    async fn send(
        &self,
        kind: RequestKind,
        method: Method,
        key: &str,
        shape: impl Fn(Call) -> Call,
    ) -> io::Result<Reply> {
        let call = || {
            let mut call = shape(Call::new(kind, method.clone(), self.url(key)));
            call.is_passing = if kind == RequestKind::Read { Reply::is_passing } else { is_passing };
            call
        };
        let region = self.signer.region();
        let reply = self.sender.send(call()).await?;
        match reply
            .header("x-amz-bucket-region")
            .filter(|own| matches!(reply.status, 301 | 307 | 400) && *own != region)
        {
            Some(own) => self.signer.move_to(own)?,
            None => return Ok(reply),
        }
        self.sender.send(call()).await
    }

    async fn write(&self, method: Method, key: &str, shape: impl Fn(Call) -> Call) -> io::Result<Reply> {
        let reply = self.send(RequestKind::Write, method, key, shape).await?;
        if reply.has_root("Error") { Err(self.refusal(&reply)) } else { self.checked(reply) }
    }

    fn encrypted(&self, call: Call) -> Call {
        call.header_if("x-amz-server-side-encryption", self.encryption.0)
            .header_if("x-amz-server-side-encryption-aws-kms-key-id", self.encryption.1.as_ref())
    }

    fn checked(&self, reply: Reply) -> io::Result<Reply> {
        if reply.is_success() { Ok(reply) } else { Err(self.refusal(&reply)) }
    }

    fn refusal(&self, reply: &Reply) -> io::Error {
        let Fault { code, message, .. } = reply.xml("Error").unwrap_or_default();
        match code.as_str() {
            "NoSuchBucket" => no_such_bucket(&self.name),
            "InvalidObjectState" => reply.refusal_of(ErrorKind::Unsupported, &code, &message),
            // The answer to a HEAD has no body to say that a token has expired.
            _ if is_denial(&code) || (reply.status == 400 && reply.body.is_empty()) => {
                reply.refusal_of(ErrorKind::PermissionDenied, &code, &message)
            }
            _ if is_passing(reply) => reply.refusal_of(ErrorKind::Other, &code, &message),
            _ => reply.refusal(&code, &message),
        }
    }

    async fn tags(&self, key: &str) -> io::Result<Properties> {
        let reply = self.send(RequestKind::Read, Method::GET, key, |call| call.query("tagging", "")).await?;
        self.checked(reply)?.xml("Tagging").map(Tagging::into_tags)
    }

    /// Keeps the object's other tags, and writes nothing if `change` leaves them as they are.
    async fn change_tags(&self, key: &str, change: impl FnOnce(&mut Properties)) -> io::Result<()> {
        let old = self.tags(key).await?;
        let mut new = old.clone();
        change(&mut new);
        if new == old {
            return Ok(());
        }
        let body = Bytes::from(tagging_xml(&new));
        let written = self.write(Method::PUT, key, |call| {
            call.query("tagging", "").header("content-md5", md5_of(&body)).body("application/xml", body.clone())
        });
        written.await.map(drop)
    }

    async fn copy_parts(&self, source: &str, size: u64, key: &str, upload: &str) -> io::Result<()> {
        let part_size = self.part_size.clamp(SMALLEST_PART, MOST_IN_ONE_COPY).max(size.div_ceil(MOST_PARTS));
        let copies = futures::stream::iter(1..=size.div_ceil(part_size)).map(|number| async move {
            let range = format!("bytes={}-{}", (number - 1) * part_size, size.min(number * part_size) - 1);
            let reply = self.write(Method::PUT, key, |call| {
                let call = call.query("partNumber", &number.to_string()).query("uploadId", upload);
                call.header("x-amz-copy-source", source).header("x-amz-copy-source-range", &range)
            });
            let Copied { e_tag } = reply.await?.xml("CopyPartResult")?;
            io::Result::Ok(e_tag)
        });
        let parts: Vec<String> = copies.buffered(PARTS_AT_ONCE).try_collect().await?;
        self.complete_parts(key, upload, &parts).await
    }
}

#[async_trait]
impl Bucket for S3 {
    fn bulk_size(&self) -> usize {
        1_000
    }

    async fn get(&self, key: &str, range: Option<&Range<u64>>) -> io::Result<Vec<u8>> {
        let reply = self.send(RequestKind::Read, Method::GET, key, |call| call.range(range)).await?;
        body_in(range, reply, |reply| self.checked(reply))
    }

    async fn head(&self, key: &str) -> io::Result<FileStat> {
        stat_of_headers(&self.checked(self.send(RequestKind::Read, Method::HEAD, key, |call| call).await?)?)
    }

    async fn list(&self, query: &Query) -> io::Result<Page> {
        let reply = self.send(RequestKind::List, Method::GET, "", |call| {
            // Without the encoding, a control character in a key would spoil the XML.
            (call.query("list-type", "2").query("encoding-type", "url").query("prefix", &query.prefix))
                .query("max-keys", &query.limit.unwrap_or(1_000).to_string())
                .query_if("delimiter", query.delimiter())
                .query_if("continuation-token", query.token.as_deref())
        });
        let reply = reply.await?;
        let listing: Listing = match reply.status {
            404 => return Err(no_such_bucket(&self.name)),
            _ => self.checked(reply)?.xml("ListBucketResult")?,
        };
        let next = listing.next_continuation_token.filter(|token| listing.is_truncated && !token.is_empty());
        if listing.is_truncated && next.is_none() {
            return Err(io::Error::other("it cut the listing short, and gave no way to go on"));
        }
        let plain =
            |key: String| if listing.encoding_type.as_deref() == Some("url") { decode_key(&key) } else { Some(key) };
        let object = |entry: Listed| Some((plain(entry.key)?, stat(entry.size, entry.last_modified.as_deref())));
        Ok(Page {
            objects: listing.contents.into_iter().filter_map(object).collect(),
            folders: listing.common_prefixes.into_iter().filter_map(|folder| plain(folder.prefix)).collect(),
            next,
        })
    }

    async fn put(&self, key: &str, contents: Bytes, only_if_absent: bool) -> io::Result<bool> {
        let reply = self.send(RequestKind::Write, Method::PUT, key, |call| {
            let call = call.body("application/octet-stream", contents.clone()).header("content-md5", md5_of(&contents));
            self.encrypted(call).header_if("if-none-match", only_if_absent.then_some("*"))
        });
        match reply.await? {
            Reply { status: 412, .. } => Ok(false),
            reply => self.checked(reply).map(|_| true),
        }
    }

    async fn begin_parts(&self, key: &str) -> io::Result<String> {
        let begun = self.write(Method::POST, key, |call| self.encrypted(call).query("uploads", "")).await?;
        begun.xml("InitiateMultipartUploadResult").map(|Upload { upload_id }| upload_id)
    }

    async fn put_part(&self, key: &str, upload: &str, number: usize, contents: Bytes) -> io::Result<String> {
        let reply = self.write(Method::PUT, key, |call| {
            let call = call.query("partNumber", &(number + 1).to_string()).query("uploadId", upload);
            call.body("application/octet-stream", contents.clone()).header("content-md5", md5_of(&contents))
        });
        reply.await?.header("etag").map(str::to_owned).ok_or_else(|| io::Error::other("it gave a part no ETag"))
    }

    async fn complete_parts(&self, key: &str, upload: &str, parts: &[String]) -> io::Result<()> {
        let part =
            |(number, e_tag)| format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", escape(e_tag));
        let parts: String = (1..).zip(parts).map(part).collect();
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        let reply =
            self.write(Method::POST, key, |call| call.query("uploadId", upload).body("application/xml", body.clone()));
        match reply.await {
            // A try that was repeated finds that its first one has ended the upload.
            Err(error) if error.kind() == ErrorKind::NotFound => self.head(key).await.map(drop),
            reply => reply?.xml("CompleteMultipartUploadResult").map(|Copied { .. }| ()),
        }
    }

    async fn abort_parts(&self, key: &str, upload: &str) -> io::Result<()> {
        self.write(Method::DELETE, key, |call| call.query("uploadId", upload)).await.map(drop)
    }

    async fn copy(&self, from: Object<'_>, size: u64, key: &str) -> io::Result<()> {
        let source = format!("/{}/{}", from.bucket, encode_path(from.key));
        if size <= self.copy_threshold.min(MOST_IN_ONE_COPY) {
            let reply = self.write(Method::PUT, key, |call| self.encrypted(call).header("x-amz-copy-source", &source));
            return reply.await?.xml("CopyObjectResult").map(|Copied { .. }| ());
        }
        let upload_id = self.begin_parts(key).await?;
        let outcome = self.copy_parts(&source, size, key, &upload_id).await;
        if outcome.is_err() {
            // Parts that are left behind are paid for, and no listing shows them.
            let _ = self.abort_parts(key, &upload_id).await;
        }
        outcome
    }

    async fn delete(&self, key: &str) -> io::Result<()> {
        if !self.deletes.tags.is_empty() {
            self.change_tags(key, |tags| tags.extend(self.deletes.tags.clone())).await?;
        }
        match self.deletes.disposal {
            Disposal::Delete => {
                self.checked(self.send(RequestKind::Delete, Method::DELETE, key, |call| call).await?).map(drop)
            }
            Disposal::Tag => Ok(()),
            Disposal::Forbidden => Err(misconfigured("s3.delete-enabled is false")),
        }
    }

    fn disposal(&self) -> Disposal {
        self.deletes.disposal
    }

    async fn has_delete_tags(&self, key: &str) -> io::Result<bool> {
        Ok(self.deletes.disposal == Disposal::Tag && self.deletes.are_among(&self.tags(key).await?))
    }

    async fn remove_delete_tags(&self, key: &str) -> io::Result<()> {
        if self.deletes.tags.is_empty() {
            return Err(misconfigured("the catalog no longer says which s3.delete.tags it was given"));
        }
        self.change_tags(key, |tags| tags.retain(|name, value| self.deletes.tags.get(name) != Some(value))).await
    }

    async fn delete_many(&self, keys: &[&str]) -> io::Result<Option<Vec<io::Result<()>>>> {
        // XML cannot carry every key, and a parser that trims one would delete its neighbour.
        let fits = |key: &str| {
            key == key.trim() && !key.contains(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'))
        };
        let objects: String = keys
            .iter()
            .filter(|key| fits(key))
            .map(|key| format!("<Object><Key>{}</Key></Object>", escape(*key)))
            .collect();
        if objects.is_empty() || self.deletes.disposal != Disposal::Delete || !self.deletes.tags.is_empty() {
            return Ok(None);
        }
        let body = Bytes::from(format!("<Delete><Quiet>true</Quiet>{objects}</Delete>"));
        let reply = self.send(RequestKind::Delete, Method::POST, "", |call| {
            call.query("delete", "").header("content-md5", md5_of(&body)).body("application/xml", body.clone())
        });
        let reply = reply.await?;
        if matches!(reply.status, 405 | 501) {
            return Ok(None);
        }
        let Deleted { error: faults } = self.checked(reply)?.xml("DeleteResult")?;
        let mut faults: HashMap<&str, &Fault> = faults.iter().map(|fault| (fault.key.as_str(), fault)).collect();
        let mut results = Vec::new();
        for key in keys {
            results.push(if fits(key) {
                faults.remove(key).map_or(Ok(()), Fault::outcome)
            } else {
                self.delete(key).await
            });
        }
        // A fault of a key that was not sent is that of one that was, in another spelling.
        faults.into_values().try_for_each(|fault| Err(io::Error::other(format!("it answered {}", fault.code))))?;
        Ok(Some(results))
    }
}

/// A copy or a bulk delete can fail after its status has said 200.
fn is_passing(reply: &Reply) -> bool {
    let code = || reply.xml::<Fault>("Error").map(|fault| fault.code).unwrap_or_default();
    reply.is_passing()
        || (reply.is_success() && reply.has_root("Error"))
        || (matches!(reply.status, 400 | 409)
            && ["RequestTimeout", "ConditionalRequestConflict", "OperationAborted"].contains(&code().as_str()))
}

fn is_denial(code: &str) -> bool {
    matches!(code, "AccessDenied" | "ExpiredToken" | "InvalidToken" | "InvalidTokenId" | "TokenRefreshRequired")
}

fn md5_of(contents: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(contents))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Fault {
    key: String,
    code: String,
    message: String,
}

impl Fault {
    fn outcome(&self) -> io::Result<()> {
        let kind = match self.code.as_str() {
            "NoSuchKey" => ErrorKind::NotFound,
            code if is_denial(code) => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        Err(io::Error::new(kind, format!("it answered {} {}", self.code, icesweep_settings::quote(&self.message))))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
    #[serde(default)]
    contents: Vec<Listed>,
    #[serde(default)]
    common_prefixes: Vec<Folder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    size: u64,
    last_modified: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Folder {
    prefix: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Deleted {
    #[serde(default)]
    error: Vec<Fault>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Upload {
    upload_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Copied {
    #[serde(default)]
    e_tag: String,
}
