//! One request, and its reply.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};
use icesweep_settings::quote;
use object_store::client::HttpRequest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use url::Url;

use super::RequestKind;
use crate::properties::misconfigured;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
const LONGEST_MESSAGE: usize = 500;

#[derive(Clone)]
pub(crate) struct Call {
    pub kind: RequestKind,
    /// False if a second copy could do harm once the first may have arrived.
    pub is_repeatable: bool,
    /// Says whether a reply is a fault that may pass.
    pub is_passing: fn(&Reply) -> bool,
    method: Method,
    url: String,
    headers: Vec<(String, String)>,
    body: Bytes,
}

impl Call {
    pub(crate) fn new(kind: RequestKind, method: Method, url: String) -> Self {
        let (headers, body) = Default::default();
        Call { kind, is_repeatable: true, is_passing: Reply::is_passing, method, url, headers, body }
    }

    pub(crate) fn query(mut self, name: &str, value: &str) -> Self {
        let joint = if self.url.contains('?') { '&' } else { '?' };
        self.url = format!("{}{joint}{name}={}", self.url, encode(value));
        self
    }

    pub(crate) fn query_if(self, name: &str, value: Option<&str>) -> Self {
        value.into_iter().fold(self, |call, value| call.query(name, value))
    }

    pub(crate) fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn header_if(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |call, value| call.header(name, value))
    }

    pub(crate) fn range(self, range: Option<&Range<u64>>) -> Self {
        self.header_if("range", range.map(|range| format!("bytes={}-{}", range.start, range.end.saturating_sub(1))))
    }

    pub(crate) fn body(self, content_type: &str, body: impl Into<Bytes>) -> Self {
        Call { body: body.into(), ..self }.header("content-type", content_type)
    }

    pub(crate) fn request(&self) -> io::Result<HttpRequest> {
        let url = Url::parse(&self.url).map_err(|error| misconfigured(format!("the address is no URL: {error}")))?;
        let mut request = http::Request::builder().method(self.method.clone()).uri(url.as_str());
        if matches!(self.method, Method::PUT | Method::POST) {
            request = request.header("content-length", self.body.len());
        }
        for (name, value) in &self.headers {
            request = request.header(name, header_value(value)?);
        }
        request.body(self.body.clone().into()).map_err(|error| misconfigured(format!("bad request: {error}")))
    }
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub(crate) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.status, 408 | 429 | 500 | 502..=504)
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> io::Result<T> {
        // The parser's own message could quote a token.
        let garbled =
            |error: serde_json::Error| format!("its answer is not the expected JSON, at column {}", error.column());
        serde_json::from_slice(&self.body).map_err(|error| io::Error::other(garbled(error)))
    }

    /// Fails unless the document's outermost element is `root`: a proxy's page must not pass for an empty result.
    pub(crate) fn xml<T: DeserializeOwned>(&self, root: &str) -> io::Result<T> {
        if !self.has_root(root) {
            return Err(io::Error::other(format!("its answer is no {root}")));
        }
        quick_xml::de::from_reader(self.body.as_slice())
            .map_err(|error| io::Error::other(format!("its answer is not understood: {error}")))
    }

    pub(crate) fn has_root(&self, root: &str) -> bool {
        let mut tags = self.body.split(|byte| *byte == b'<').skip(1);
        tags.find(|tag| !tag.starts_with(b"?")).is_some_and(|tag| tag.starts_with(root.as_bytes()))
    }

    /// An error of the kind that the status shows, with the server's own `code` and `message`.
    pub(crate) fn refusal(&self, code: &str, message: &str) -> io::Error {
        let kind = match self.status {
            401 | 403 | 419 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            _ if self.is_passing() || self.is_success() => ErrorKind::Other,
            _ => ErrorKind::Unsupported,
        };
        self.refusal_of(kind, code, message)
    }

    pub(crate) fn refusal_of(&self, kind: ErrorKind, code: &str, message: &str) -> io::Error {
        let start = if kind == ErrorKind::PermissionDenied { "the credentials were refused" } else { "it answered" };
        let said = [code, message.lines().next().unwrap_or_default()].join(" ");
        let said = &said[..said.floor_char_boundary(LONGEST_MESSAGE)];
        io::Error::new(kind, format!("{start} with {} {}", self.status, said.trim()).trim_end().to_owned())
    }
}

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(crate) fn encode_path(text: &str) -> String {
    utf8_percent_encode(text, RESERVED_IN_PATH).to_string()
}

/// Also the check for text that `object_store` will put in a header, since it panics on any other.
pub(crate) fn header_value(text: &str) -> io::Result<HeaderValue> {
    let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
    value.ok_or_else(|| misconfigured("a credential, region or header holds a character that HTTP cannot carry"))
}

/// A server's address without its trailing slash. `name` is the property that gave it.
pub(crate) fn endpoint(name: &str, text: &str) -> io::Result<String> {
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") }).ok();
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
    };
    let expected = || misconfigured(format!("{} must be an http or https URL, with no login or query", quote(name)));
    Ok(url.filter(is_plain).ok_or_else(expected)?.as_str().trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(body: &str) -> Reply {
        Reply { status: 200, headers: HeaderMap::new(), body: body.into() }
    }

    #[derive(Debug, serde::Deserialize)]
    struct Named {
        name: Option<String>,
    }

    #[test]
    fn xml_keeps_the_spaces_around_a_name() {
        let named: Named = reply("<?xml version='1.0'?><R><name> a&amp;b </name></R>").xml("R").unwrap();
        assert_eq!(named.name.unwrap(), " a&b ");
    }

    #[test]
    fn another_page_or_a_cut_one_is_no_result() {
        for body in ["<html></html>", "", "<R><name>a</name>"] {
            assert!(reply(body).xml::<Named>("R").is_err(), "{body}");
        }
    }

    #[test]
    fn an_endpoint_with_a_login_is_refused_without_being_quoted() {
        assert_eq!(endpoint("uri", "HTTP://host:1/a/").unwrap(), "http://host:1/a");
        assert!(!endpoint("uri", "http://me:hunter2@host").unwrap_err().to_string().contains("hunter2"));
    }
}
