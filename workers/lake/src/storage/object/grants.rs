//! Which credentials reach which bucket: the catalog's properties, overlaid with those that it vends for a table.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use icesweep_settings::{Properties, StoreKind, quote};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::bucket::Bucket;
use super::{azure, gcs, s3};
use crate::place::Object;
use crate::properties::misconfigured;
use crate::{Error, Place, Result, Traffic, detached};

/// Parts of the names of properties that hold a credential.
const CREDENTIAL_WORDS: [&str; 6] =
    ["access-key", "token", "account-key", "account.key", "connection-string", "secret"];

/// Properties for the places that start with `prefix`.
#[derive(Clone)]
pub(crate) struct Grant {
    pub prefix: String,
    pub properties: Properties,
}

#[async_trait]
pub(crate) trait Vendor: Send + Sync {
    async fn grants(&self) -> Result<Vec<Grant>>;
}

pub(super) struct Keyring {
    properties: Properties,
    traffic: Arc<Traffic>,
    vendor: Option<Arc<dyn Vendor>>,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    /// The longest prefix last. `None` until the vendor has been asked.
    grants: Option<Vec<Grant>>,
    renew_at: Option<Instant>,
    /// By scheme, bucket and the last grant that applies.
    buckets: HashMap<(String, String, Option<usize>), Arc<dyn Bucket>>,
}

impl Held {
    fn is_due(&self) -> bool {
        self.grants.is_none() || self.renew_at.is_some_and(|time| time <= Instant::now())
    }

    fn new(mut grants: Vec<Grant>) -> Self {
        for grant in &mut grants {
            if let Some(place) = Place::parse(&grant.prefix).filter(|_| grant.prefix.contains("://")) {
                let needs_slash = grant.prefix.ends_with('/') && !place.as_str().ends_with('/');
                grant.prefix = format!("{}{}", place.as_str(), if needs_slash { "/" } else { "" });
            }
        }
        grants.sort_by_key(|grant| grant.prefix.len());
        let ends = grants.iter().flat_map(|grant| &grant.properties).filter(|(name, _)| name.contains("expires-at"));
        let first_end = ends.filter_map(|(_, ms)| ms.parse().ok()).min().map(Duration::from_millis);
        let life = first_end.map(|end| end.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));
        let renew_at = life.and_then(|life| Instant::now().checked_add((life / 5 * 4).max(Duration::from_secs(1))));
        Held { grants: Some(grants), renew_at, buckets: HashMap::new() }
    }
}

impl Keyring {
    pub(super) fn new(
        properties: Properties,
        traffic: Arc<Traffic>,
        vendor: Option<Arc<dyn Vendor>>,
        grants: Option<Vec<Grant>>,
    ) -> Self {
        Keyring { properties, traffic, vendor, held: Arc::new(grants.map(Held::new).unwrap_or_default().into()) }
    }

    /// Puts a stand-in in the place of the bucket `s3://b`.
    #[cfg(test)]
    pub(super) async fn substitute(&self, bucket: Arc<dyn Bucket>) {
        self.held.lock().await.buckets.insert(("s3".to_owned(), "b".to_owned(), None), bucket);
    }

    pub(super) async fn bucket(self: &Arc<Self>, place: &Place, object: Object<'_>) -> Result<Arc<dyn Bucket>> {
        if let Some(mut held) = self.held.try_lock().ok().filter(|held| !held.is_due()) {
            return self.open(&mut held, place, object);
        }
        let keyring = self.clone();
        let (place, scheme, name) = (place.clone(), object.scheme.to_owned(), object.bucket.to_owned());
        detached(async move {
            let mut held = keyring.held.lock().await;
            if let Some(vendor) = keyring.vendor.as_ref().filter(|_| held.is_due()) {
                *held = Held::new(vendor.grants().await?);
            }
            keyring.open(&mut held, &place, Object { scheme: &scheme, bucket: &name, key: "" })
        })
        .await
    }

    fn open(&self, held: &mut Held, place: &Place, object: Object<'_>) -> Result<Arc<dyn Bucket>> {
        let (grants, path) = (held.grants.as_deref().unwrap_or_default(), format!("{}/", place.as_str()));
        let applies = |grant: &Grant| path.starts_with(&grant.prefix);
        let id = (object.scheme.to_owned(), object.bucket.to_owned(), grants.iter().rposition(applies));
        if let Some(bucket) = held.buckets.get(&id) {
            return Ok(bucket.clone());
        }
        let properties = grants.iter().filter(|grant| applies(grant)).fold(self.properties.clone(), overlay);
        let bucket = open(object, &properties, self.traffic.clone());
        let bucket = bucket.map_err(|cause| Error::Storage { operation: "reach", place: place.clone(), cause })?;
        held.buckets.insert(id, bucket.clone());
        Ok(bucket)
    }

    /// Drops the grants that `refused` was made from, unless that has been done. False if no others can be had.
    pub(super) async fn renew(&self, refused: &Arc<dyn Bucket>) -> bool {
        if self.vendor.is_none() {
            return false;
        }
        let (held, refused) = (self.held.clone(), refused.clone());
        detached(async move {
            let mut held = held.lock().await;
            if held.buckets.values().any(|bucket| Arc::ptr_eq(bucket, &refused)) {
                *held = Held::default();
            }
            true
        })
        .await
    }
}

/// A credential comes whole from one source: a key from one and a token from another would be neither.
fn overlay(mut properties: Properties, grant: &Grant) -> Properties {
    let is_credential = |name: &str| CREDENTIAL_WORDS.iter().any(|word| name.contains(word));
    for family in ["s3.", "gcs.", "adls."] {
        let is_replaced = |name: &String| name.starts_with(family) && is_credential(name);
        if grant.properties.keys().any(is_replaced) {
            properties.retain(|name, _| !is_replaced(name));
        }
    }
    properties.extend(grant.properties.clone());
    properties
}

fn open(object: Object<'_>, properties: &Properties, traffic: Arc<Traffic>) -> io::Result<Arc<dyn Bucket>> {
    let name = object.bucket;
    // The name goes into a host or a path, and a table's metadata can hold anything.
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '$')
        && name.chars().all(|c| {
            c.is_ascii_alphanumeric() || "-._$".contains(c) || (c == '@' && object.store() == Some(StoreKind::Azure))
        });
    Ok(match object.store() {
        Some(_) if !is_name => return Err(misconfigured(format!("{} is no bucket's name", quote(name)))),
        Some(StoreKind::S3) => Arc::new(s3::S3::new(name, properties, traffic)?),
        Some(StoreKind::Gcs) => Arc::new(gcs::Gcs::new(name, properties, traffic)?),
        Some(StoreKind::Azure) => Arc::new(azure::Azure::new(name, properties, traffic)?),
        None => return Err(misconfigured("only local disk, S3, GCS and Azure are supported")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_take_the_spelling_of_places() {
        let grants =
            ["s3a://b/t/", "s3://", "s3"].map(|prefix| Grant { prefix: prefix.into(), properties: Properties::new() });
        let prefixes: Vec<String> =
            Held::new(grants.into()).grants.unwrap().into_iter().map(|grant| grant.prefix).collect();
        assert_eq!(prefixes, ["s3", "s3://", "s3://b/t/"]);
    }

    #[test]
    fn a_vended_key_replaces_the_whole_credential_and_nothing_else() {
        let properties =
            |names: &[&str], value: &str| names.iter().map(|name| (name.to_string(), value.to_owned())).collect();
        let own = properties(&["s3.access-key-id", "s3.session-token", "s3.endpoint", "gcs.oauth2.token"], "own");
        let merged =
            overlay(own, &Grant { prefix: String::new(), properties: properties(&["s3.access-key-id"], "vended") });
        let pairs: Vec<String> = merged.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(pairs, ["gcs.oauth2.token=own", "s3.access-key-id=vended", "s3.endpoint=own"]);
    }
}
