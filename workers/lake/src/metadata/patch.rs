//! Makes the next metadata file by editing the JSON of the last, so that unknown fields survive to the byte.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Change, MAIN_BRANCH, codec};
use crate::{Error, Result, Table};

const DEFAULT_LOG_LENGTH: usize = 100;

pub(crate) struct NextMetadata {
    pub contents: Vec<u8>,
    /// Such as `.metadata.json` or `.gz.metadata.json`.
    pub extension: &'static str,
    pub last_updated_ms: i64,
}

#[derive(Deserialize)]
struct OfSnapshot {
    #[serde(rename = "snapshot-id")]
    id: i64,
}

type Object = IndexMap<String, Box<RawValue>>;

pub(crate) fn next_metadata(base: &Table, change: &Change, now_ms: i64) -> Result<NextMetadata> {
    let now_ms = change.snapshot.as_ref().map_or(now_ms, |new| new.timestamp_ms);
    let last_updated_ms = now_ms.max(base.metadata.last_updated_ms.saturating_add(1));
    let json = patch(base, change, last_updated_ms).map_err(|problem| Error::corrupt(&base.metadata_file, problem))?;
    let (contents, extension) =
        codec::pack(base, json).map_err(|problem| Error::corrupt(&base.metadata_file, problem))?;
    Ok(NextMetadata { contents, extension, last_updated_ms })
}

fn patch(base: &Table, change: &Change, last_updated_ms: i64) -> serde_json::Result<Vec<u8>> {
    let removal = &change.removal;
    let mut root: Object = serde_json::from_slice(&base.json)?;
    let snapshot_of = |entry: &RawValue| serde_json::from_str::<OfSnapshot>(entry.get()).map(|of| of.id).ok();
    let is_removed = |entry: &RawValue| snapshot_of(entry).is_some_and(|id| removal.snapshot_ids.contains(&id));

    for list in ["snapshots", "statistics", "partition-statistics"] {
        edit(&mut root, list, |entries: &mut Vec<Box<RawValue>>| entries.retain(|entry| !is_removed(entry)))?;
    }
    edit(&mut root, "refs", |refs: &mut Object| refs.retain(|name, _| !removal.ref_names.contains(name)))?;
    // A gap in the log would send time travel to the wrong snapshot, so everything before a gap goes too.
    edit(&mut root, "snapshot-log", |log: &mut Vec<Box<RawValue>>| {
        if let Some(last_removed) = log.iter().rposition(|entry| is_removed(entry)) {
            log.drain(..=last_removed);
        }
    })?;
    for (list, id, unused) in
        [("schemas", "schema-id", &change.unused.schema_ids), ("partition-specs", "spec-id", &change.unused.spec_ids)]
    {
        let id_of = |entry: &RawValue| field(&serde_json::from_str(entry.get()).ok()?, id).ok()?;
        edit(&mut root, list, |entries: &mut Vec<Box<RawValue>>| {
            entries.retain(|entry| id_of(entry).is_none_or(|id| !unused.contains(&id)))
        })?;
    }
    add(&mut root, base, change)?;

    let mut log: Vec<Box<RawValue>> = field(&root, "metadata-log")?.unwrap_or_default();
    let entry = serde_json::json!({"timestamp-ms": base.metadata.last_updated_ms, "metadata-file": base.pointer});
    log.push(to_raw_value(&entry)?);
    let length = base.property("write.metadata.previous-versions-max").and_then(|text| text.parse().ok());
    log.drain(..log.len().saturating_sub(length.unwrap_or(DEFAULT_LOG_LENGTH).max(1)));
    root.insert("metadata-log".to_owned(), to_raw_value(&log)?);
    root.insert("last-updated-ms".to_owned(), to_raw_value(&last_updated_ms)?);
    serde_json::to_vec(&root)
}

fn add(root: &mut Object, base: &Table, change: &Change) -> serde_json::Result<()> {
    if let Some(new) = &change.snapshot {
        let logged = serde_json::json!({"timestamp-ms": new.timestamp_ms, "snapshot-id": new.snapshot_id});
        for (list, entry) in [("snapshots", to_raw_value(new)?), ("snapshot-log", to_raw_value(&logged)?)] {
            let mut entries: Vec<Box<RawValue>> = field(root, list)?.unwrap_or_default();
            entries.push(entry);
            root.insert(list.to_owned(), to_raw_value(&entries)?);
        }
        let next_row_id = new.first_row_id.zip(new.added_rows).map(|(first, added)| first.saturating_add(added));
        let counters = [
            ("current-snapshot-id", Some(new.snapshot_id)),
            ("last-sequence-number", new.sequence_number),
            ("next-row-id", next_row_id),
        ];
        for (name, value) in counters.into_iter().filter(|(_, value)| value.is_some()) {
            root.insert(name.to_owned(), to_raw_value(&value)?);
        }
    }
    let set = change.refs_set(&base.metadata);
    if set.is_empty() {
        return Ok(());
    }
    let mut refs: IndexMap<String, Object> = field(root, "refs")?.unwrap_or_default();
    // An old table may leave `main` unsaid, which is allowed only while it has no refs at all.
    let main = base.metadata.refs.get_key_value(MAIN_BRANCH).filter(|_| !refs.contains_key(MAIN_BRANCH));
    for (name, target) in main.into_iter().chain(set.iter().map(|(name, target)| (name, target))) {
        refs.entry(name.clone()).or_default().extend(serde_json::from_str::<Object>(to_raw_value(target)?.get())?);
    }
    root.insert("refs".to_owned(), to_raw_value(&refs)?);
    Ok(())
}

fn field<T: DeserializeOwned>(root: &Object, name: &str) -> serde_json::Result<Option<T>> {
    root.get(name).map_or(Ok(None), |raw| serde_json::from_str(raw.get()))
}

/// Changes a field that is present and not null.
fn edit<T: Serialize + DeserializeOwned>(
    root: &mut Object,
    name: &str,
    change: impl FnOnce(&mut T),
) -> serde_json::Result<()> {
    if let Some(mut value) = field(root, name)? {
        change(&mut value);
        root.insert(name.to_owned(), to_raw_value(&value)?);
    }
    Ok(())
}
