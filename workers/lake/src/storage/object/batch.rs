//! Many deletes in one `multipart/mixed` request, as Azure and GCS take them.

use std::fmt::Write;
use std::io;

use http::HeaderMap;
use object_store::client::HttpRequest;

use crate::net::{Call, Reply};

const BOUNDARY: &str = "batch_1ce5eeb0-0000-4000-8000-000000000000";

pub(super) fn pack(call: Call, parts: &[HttpRequest]) -> Call {
    let mut body = String::new();
    for (index, part) in parts.iter().enumerate() {
        let target = part.uri().path_and_query().map_or("/", |target| target.as_str());
        let _ = write!(
            body,
            "--{BOUNDARY}\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\
             Content-ID: {index}\r\n\r\n{} {target} HTTP/1.1\r\n",
            part.method()
        );
        for (name, value) in part.headers() {
            let _ = write!(body, "{name}: {}\r\n", value.to_str().unwrap_or_default());
        }
        body.push_str("\r\n\r\n");
    }
    call.body(&format!("multipart/mixed; boundary={BOUNDARY}"), format!("{body}--{BOUNDARY}--\r\n"))
}

/// The outcome of each of `count` parts, or `None` if the store answered none of them.
pub(super) fn unpack(reply: &Reply, count: usize) -> Option<Vec<io::Result<()>>> {
    let mut statuses: Vec<Option<u16>> = vec![None; count];
    let mut part: Option<usize> = None;
    for line in String::from_utf8_lossy(&reply.body).lines() {
        if line.starts_with("--") {
            part = None;
        } else if let Some(id) = line.to_ascii_lowercase().strip_prefix("content-id:") {
            part = id.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok();
        } else if line.starts_with("HTTP/1.")
            && let Some(status) = part.take().and_then(|index| statuses.get_mut(index))
        {
            *status = line.split(' ').nth(1).and_then(|code| code.parse().ok());
        }
    }
    let outcome = |status: &Option<u16>| {
        let status = status.ok_or_else(|| io::Error::other("it left the file out of its answer"))?;
        let part = Reply { status, headers: HeaderMap::new(), body: Vec::new() };
        if part.is_success() { Ok(()) } else { Err(part.refusal("", "")) }
    };
    statuses.iter().any(Option::is_some).then(|| statuses.iter().map(outcome).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_matched_by_id_and_a_missing_one_is_a_failure() {
        let body = "--b\r\nContent-ID: <response-2>\r\n\r\nHTTP/1.1 404 Not Found\r\n\r\n--b\r\ncontent-id: 0\r\n\r\nHTTP/1.1 202 OK\r\n";
        let outcomes = unpack(&Reply { status: 200, headers: HeaderMap::new(), body: body.into() }, 3).unwrap();
        let kinds: Vec<_> = outcomes.iter().map(|outcome| outcome.as_ref().err().map(io::Error::kind)).collect();
        assert_eq!(kinds, [None, Some(io::ErrorKind::Other), Some(io::ErrorKind::NotFound)]);
    }
}
