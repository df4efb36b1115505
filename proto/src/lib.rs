//! The `icesweep.v1` gRPC API: messages with their proto3 JSON form, clients and servers.
//!
//! This is the one icesweep crate that is meant as a library: use it to call a coordinator from Rust.

pub mod time;

#[allow(clippy::all, clippy::unwrap_used)]
pub mod v1 {
    tonic::include_proto!("icesweep.v1");
    include!(concat!(env!("OUT_DIR"), "/icesweep.v1.serde.rs"));
}

/// The descriptors that the reflection service hands out.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The largest message that either side accepts.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The longest text in `fail_message`, in characters. Amoro's PostgreSQL schema allows 4,096.
const MAX_FAIL_MESSAGE_CHARS: usize = 4_000;

impl v1::process::Status {
    /// True once nothing more will happen to the process.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Success | Self::Failed | Self::Canceled | Self::Killed | Self::Closed)
    }
}

/// Fits a failure's text to its column: cut on a character boundary, and without NUL, which PostgreSQL refuses.
pub fn fit_message(message: &str) -> String {
    message.chars().take(MAX_FAIL_MESSAGE_CHARS).map(|c| if c == '\0' { '\u{fffd}' } else { c }).collect()
}

/// The start that all paths in one store share, as messages spell it: `s3://bucket/`, or `/` for any local disk.
pub fn store_of(path: &str) -> String {
    match path.split_once("://").filter(|_| !path.starts_with('/')) {
        Some((scheme, rest)) => format!("{scheme}://{}/", rest.split('/').next().unwrap_or_default()),
        None => "/".to_owned(),
    }
}
