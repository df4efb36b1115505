//! Tells whose a metadata file is without reading all of it: a busy table's folder holds thousands of large ones.

use std::fmt;
use std::io::Read;

use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};

use super::{GZIP_MAGIC, unpack};
use crate::storage::Storage;
use crate::{Place, Result};

/// Java and PyIceberg write both fields well within this.
const START_BYTES: u64 = 8_192;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Identity {
    /// In lower case.
    pub table_uuid: Option<String>,
    /// `None` if the file is not table metadata at all.
    pub last_updated_ms: Option<i64>,
}

impl Identity {
    pub async fn read(storage: &dyn Storage, file: &Place) -> Result<Self> {
        let mut start = storage.read_start(file, START_BYTES).await?;
        if start.starts_with(GZIP_MAGIC) {
            let mut json = Vec::new();
            // The stream is cut short on purpose, so an error is expected after the part that matters.
            let _ = flate2::read::GzDecoder::new(start.as_slice()).take(START_BYTES).read_to_end(&mut json);
            start = json;
        }
        let identity = Identity::scan(&start);
        if identity.is_complete() {
            return Ok(identity);
        }
        let contents = storage.read(file).await?;
        Ok(unpack(file, contents).map_or(identity, |json| Identity::scan(&json)))
    }

    /// True for a write that never finished. Nobody can have built on such a file.
    pub async fn is_cut_short(storage: &dyn Storage, file: &Place) -> Result<bool> {
        let json = unpack(file, storage.read(file).await?);
        Ok(!json.is_ok_and(|json| serde_json::from_slice::<IgnoredAny>(&json).is_ok()))
    }

    fn is_complete(&self) -> bool {
        self.table_uuid.is_some() && self.last_updated_ms.is_some()
    }

    /// Takes what it can from JSON that may stop anywhere.
    fn scan(json: &[u8]) -> Self {
        let mut identity = Identity::default();
        let _ = serde_json::Deserializer::from_slice(json).deserialize_map(&mut identity);
        identity
    }
}

impl<'de> Visitor<'de> for &mut Identity {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("table metadata")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut last_updated_ms = None;
        loop {
            let name = fields.next_key::<String>()?;
            // Only what follows a number shows that the number was not cut short.
            self.last_updated_ms = last_updated_ms;
            match name.as_deref().filter(|_| !self.is_complete()) {
                None => return Ok(()),
                Some("table-uuid") => {
                    self.table_uuid = fields.next_value::<Option<String>>()?.map(|uuid| uuid.to_ascii_lowercase());
                }
                Some("last-updated-ms") => last_updated_ms = fields.next_value()?,
                Some(_) => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_anywhere_gives_the_right_value_or_none() {
        let json = br#"{"a": {"table-uuid": "nested"}, "table-uuid": "AB", "last-updated-ms": 12345, "z": []}"#;
        for cut in 0..json.len() {
            let identity = Identity::scan(&json[..cut]);
            assert!(matches!(identity.table_uuid.as_deref(), None | Some("ab")), "{identity:?}");
            assert!(matches!(identity.last_updated_ms, None | Some(12345)), "{identity:?}");
        }
        assert!(Identity::scan(json).is_complete());
    }
}
