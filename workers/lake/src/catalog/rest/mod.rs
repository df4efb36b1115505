//! Iceberg's REST catalog protocol.

mod auth;
mod client;
mod commit;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use icesweep_settings::Properties;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::client::{Client, refusal};
use self::commit::Removals;
use super::pointers::place_of;
use super::{Catalog, CatalogConfig, Commit, Listing};
use crate::metadata::{Change, or_default, text_map};
use crate::net::{Reply, encode};
use crate::properties::Lookup;
use crate::storage::{Access, Grant, Storage, Vendor};
use crate::{Error, Result, Table, TableName};

const MAX_NAMESPACE_DEPTH: usize = 16;

#[derive(Clone)]
pub(super) struct RestCatalog {
    name: String,
    client: Arc<Client>,
    access: Access,
    takes_one_removal: Arc<AtomicBool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    #[serde(default, deserialize_with = "text_map")]
    config: Properties,
    #[serde(default, deserialize_with = "or_default")]
    storage_credentials: Vec<StorageCredential>,
}

#[derive(Deserialize)]
struct StorageCredential {
    prefix: String,
    #[serde(default, deserialize_with = "text_map")]
    config: Properties,
}

impl Loaded {
    fn grants(&self) -> Vec<Grant> {
        let vended = self.storage_credentials.iter().map(|credential| (credential.prefix.as_str(), &credential.config));
        let all = [("", &self.config)].into_iter().chain(vended);
        all.map(|(prefix, properties)| Grant { prefix: prefix.to_owned(), properties: properties.clone() }).collect()
    }
}

/// Loading the table again is the one way to renew its credentials that every server has.
struct TableVendor(RestCatalog, TableName);

#[async_trait]
impl Vendor for TableVendor {
    async fn grants(&self) -> Result<Vec<Grant>> {
        Ok(self.0.fetch_existing(&self.1, "refs").await?.1.grants())
    }
}

impl RestCatalog {
    pub(super) async fn connect(config: &CatalogConfig, access: Access) -> io::Result<Self> {
        let client = Arc::new(Client::connect(config).await?);
        Ok(RestCatalog { name: config.name.clone(), client, access, takes_one_removal: Arc::default() })
    }

    fn tables_path<S: AsRef<str>>(&self, levels: &[S]) -> String {
        let levels: Vec<&str> = levels.iter().map(S::as_ref).collect();
        format!("namespaces/{}/tables", encode(&levels.join(&self.client.separator)))
    }

    /// The table's path, and the answer there. A dot may part two levels of a namespace, or belong to its only one.
    async fn fetch(&self, name: &TableName, snapshots: &str) -> Result<Option<(String, Loaded)>> {
        let failed = Error::of_catalog(&self.name, "read");
        let mut readings = vec![name.namespace.split('.').collect(), vec![name.namespace.as_str()]];
        readings.dedup();
        // A URL would lose such a part, and name something else.
        readings
            .retain(|_| [&name.namespace, &name.table].iter().all(|part| !matches!(part.as_str(), "" | "." | "..")));
        let mut doubt = None;
        for levels in readings {
            let path = format!("{}/{}", self.tables_path(&levels), encode(&name.table));
            let call = self.client.get(&path).query("snapshots", snapshots);
            let reply = self.client.send(call.header("x-iceberg-access-delegation", "vended-credentials")).await;
            match reply.map_err(&failed)? {
                reply if reply.is_success() => return Ok(Some((path, reply.json().map_err(failed)?))),
                // The other reading may still find it.
                reply if reply.status == 404 => {
                    doubt = doubt.or(Some(refusal(&reply)).filter(|error| error.kind() != ErrorKind::NotFound));
                }
                reply => return Err(failed(refusal(&reply))),
            }
        }
        doubt.map_or(Ok(None), |error| Err(failed(error)))
    }

    async fn fetch_existing(&self, name: &TableName, snapshots: &str) -> Result<(String, Loaded)> {
        self.fetch(name, snapshots).await?.ok_or_else(|| Error::no_such_table(&self.name, name))
    }

    async fn path_if_head(&self, table: &Table) -> Result<Option<String>> {
        let mut fetched = self.fetch(&table.name, "refs").await?;
        // Some servers leave the location out of an answer that they have cut down.
        if fetched.as_ref().is_some_and(|(_, loaded)| loaded.metadata_location.is_none()) {
            fetched = self.fetch(&table.name, "all").await?;
        }
        Ok(fetched
            .filter(|(_, loaded)| loaded.metadata_location.as_ref() == Some(&table.pointer))
            .map(|(path, _)| path))
    }

    fn storage_with(&self, name: &TableName, grants: Option<Vec<Grant>>) -> Arc<dyn Storage> {
        let vendor = Arc::new(TableVendor(self.clone(), name.clone()));
        self.access.vended_storage(&self.client.properties, Some(vendor), grants)
    }

    async fn namespaces_in(&self, parent: &[String]) -> io::Result<Vec<Vec<String>>> {
        let joined = Some(parent.join(&self.client.separator)).filter(|_| !parent.is_empty());
        let mut pages = self.client.pages(self.client.get("namespaces").query_if("parent", joined.as_deref()));
        let mut found: Vec<Vec<String>> = Vec::new();
        while let Some(page) = self.client.next_page(&mut pages, "namespaces").await? {
            found.extend(serde_json::from_value::<Vec<Vec<String>>>(page.into())?);
        }
        // A server without nesting may ignore the parent.
        found.retain(|child| {
            child.len() > parent.len() && child.len() <= MAX_NAMESPACE_DEPTH && child.starts_with(parent)
        });
        Ok(found)
    }

    async fn list_namespace(&self, levels: &[String], listing: &Listing) -> io::Result<()> {
        let mut pages = self.client.pages(self.client.get(&self.tables_path(levels)));
        while let Some(page) = self.client.next_page(&mut pages, "identifiers").await? {
            for identifier in page {
                let name =
                    identifier["name"].as_str().ok_or_else(|| io::Error::other("it lists a table with no name"))?;
                listing.table(&levels.join("."), name, "").await;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    fn may_drop_new_refs(&self) -> bool {
        true
    }

    fn may_still_land(&self, base: &Table, head: &Table) -> bool {
        let target = |name: &String| head.metadata.refs.get(name).map(|known| known.snapshot_id);
        base.metadata.refs.iter().all(|(name, known)| target(name) == Some(known.snapshot_id))
    }

    fn served_property(&self, name: &str) -> Option<&str> {
        self.client.properties.first(&[name])
    }

    fn storage(&self, name: &TableName) -> Arc<dyn Storage> {
        self.storage_with(name, None)
    }

    async fn list_tables(&self, listing: &Listing) -> Result<()> {
        let failed = Error::of_catalog(&self.name, "list");
        let mut pending = self.namespaces_in(&[]).await.map_err(&failed)?;
        pending.reverse();
        let mut visited = HashSet::new();
        while let Some(levels) = pending.pop() {
            if !visited.insert(levels.clone()) {
                continue;
            }
            match self.list_namespace(&levels, listing).await {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    listing.gap(&levels.join("."), failed(error)).await
                }
                _ => {}
            }
            match self.namespaces_in(&levels).await {
                Ok(children) => pending.extend(children.into_iter().rev()),
                // It has been dropped, or the server has no nested namespaces.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) => {}
                Err(error) => listing.gap(&levels.join("."), failed(error)).await,
            }
        }
        Ok(())
    }

    async fn load(&self, name: &TableName) -> Result<Table> {
        let (_, loaded) = self.fetch_existing(name, "all").await?;
        let storage = self.storage_with(name, Some(loaded.grants()));
        let pointer = (loaded.metadata_location).ok_or_else(|| {
            Error::Unsupported(format!("catalog {} does not say where table {name}'s metadata is", self.name))
        })?;
        let json = Box::<str>::from(loaded.metadata).into_boxed_bytes().into_vec();
        Table::parse(storage, name.clone(), place_of(name, &pointer)?, pointer, json).await
    }

    async fn is_head(&self, table: &Table) -> Result<bool> {
        Ok(self.path_if_head(table).await?.is_some())
    }

    async fn commit(&self, base: &Table, change: &Change, _: i64) -> Result<Commit> {
        let failed = Error::of_catalog(&self.name, "commit to");
        loop {
            // The requirements cannot cover everything, so leave another writer as little time as can be.
            let Some(path) = self.path_if_head(base).await? else { return Ok(Commit::Conflict) };
            let removals =
                if self.takes_one_removal.load(Ordering::Relaxed) { Removals::OneByOne } else { Removals::Together };
            let may_split = removals == Removals::Together && change.removal.snapshot_ids.len() > 1;
            let reply =
                match self.client.send(self.client.post_once(&path, &commit::request(base, change, removals)?)).await {
                    Ok(reply) => reply,
                    Err(error) => return Ok(Commit::Unknown(failed(error))),
                };
            match reply.status {
                200..300 => return Ok(Commit::Applied),
                409 => return Ok(Commit::Conflict),
                400 if change.snapshot.is_some() && is_outrun(&reply) => return Ok(Commit::Conflict),
                _ if may_split && is_rejection(&reply) => self.takes_one_removal.store(true, Ordering::Relaxed),
                400..500 if reply.status != 408 => return Err(failed(refusal(&reply))),
                _ => return Ok(Commit::Unknown(failed(refusal(&reply)))),
            }
        }
    }
}

/// How Java's servers say that a commit on another branch took the new snapshot's sequence number or row ids.
fn is_outrun(reply: &Reply) -> bool {
    String::from_utf8_lossy(&reply.body).contains("Cannot add")
}

/// Java's older servers fail to parse a `remove-snapshots` with several ids, and some report that as their own fault.
fn is_rejection(reply: &Reply) -> bool {
    let names_the_ids = || String::from_utf8_lossy(&reply.body).contains("snapshot ids");
    matches!(reply.status, 400 | 422) || (reply.status == 500 && names_the_ids())
}
