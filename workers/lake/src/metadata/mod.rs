//! Table metadata JSON: the fields that a cleanup reads, and changes that leave every other field as it was.

mod change;
mod codec;
mod definitions;
mod identity;
mod layout;
mod patch;

use std::collections::{BTreeMap, HashMap};

use icesweep_settings::Properties;
use serde::{Deserialize, Deserializer, Serialize};

pub use change::{Change, NewSnapshot, Removal, Unused};
pub(crate) use codec::{GZIP_MAGIC, unpack};
pub use definitions::{Definitions, SortField, SortOrder};
pub use identity::Identity;
pub use layout::{Column, Layout, Schema, Spec, SpecField};
pub(crate) use patch::next_metadata;

use crate::{Error, Place, Result};

pub const MAIN_BRANCH: &str = "main";
const NEWEST_FORMAT: u32 = 3;
const NO_SNAPSHOT: i64 = -1;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u32,
    /// In lower case. Empty for a v1 table that has none.
    #[serde(default, deserialize_with = "or_default")]
    pub table_uuid: String,
    pub location: String,
    pub last_updated_ms: i64,
    #[serde(default, deserialize_with = "text_map")]
    pub properties: Properties,
    pub current_snapshot_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub snapshots: Vec<Snapshot>,
    /// Holds `main` whenever there is a current snapshot, even if the file leaves it out.
    #[serde(default, deserialize_with = "or_default")]
    pub refs: BTreeMap<String, SnapshotRef>,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata_log: Vec<LogEntry>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) statistics: Vec<StatisticsFile>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) partition_statistics: Vec<StatisticsFile>,
    #[serde(default, deserialize_with = "or_default")]
    partition_specs: Vec<Spec>,
    #[serde(default, deserialize_with = "or_default")]
    partition_spec: Vec<SpecField>,
    #[serde(default, deserialize_with = "or_default")]
    encryption_keys: Vec<serde::de::IgnoredAny>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    pub manifest_list: Option<String>,
    /// Format v1 may name its manifests here instead of in a list.
    pub manifests: Option<Vec<String>>,
    #[serde(default, deserialize_with = "text_map")]
    pub summary: Properties,
    pub schema_id: Option<i64>,
    pub key_id: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotRef {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: RefKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RefKind {
    #[default]
    #[serde(alias = "BRANCH")]
    Branch,
    #[serde(alias = "TAG")]
    Tag,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LogEntry {
    pub metadata_file: String,
    pub timestamp_ms: i64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct StatisticsFile {
    pub snapshot_id: i64,
    pub statistics_path: String,
    #[serde(default, deserialize_with = "or_default")]
    pub file_size_in_bytes: u64,
}

/// What may explain a file that does not parse.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Outline {
    format_version: Option<u32>,
    view_uuid: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    properties: serde_json::Value,
}

impl Metadata {
    /// Parses the JSON of `file`, and refuses a table whose files cannot all be known from it.
    pub fn parse(file: &Place, json: &[u8]) -> Result<Self> {
        let parsed = serde_json::from_slice::<Metadata>(json);
        // A newer format may not parse at all, and its version is the better thing to report.
        let outline = match &parsed {
            Ok(metadata) => Outline { format_version: Some(metadata.format_version), ..Outline::default() },
            Err(_) => serde_json::from_slice(json).unwrap_or_default(),
        };
        if outline.view_uuid.is_some() {
            return Err(Error::Unsupported(format!("{file} is of a view, not of a table")));
        }
        if outline.format_version.is_none() && outline.properties.get("bigquery-table-id").is_some() {
            return Err(Error::Unsupported(format!("{file} only marks a table that BigQuery manages and cleans")));
        }
        if let Some(version) = outline.format_version.filter(|version| !(1..=NEWEST_FORMAT).contains(version)) {
            return Err(Error::Unsupported(format!(
                "{file} has format version {version}; icesweep knows versions 1 to {NEWEST_FORMAT}"
            )));
        }
        let mut metadata = parsed.map_err(|problem| Error::corrupt(file, problem))?;
        if metadata.is_encrypted() {
            return Err(Error::Unsupported(format!("{file} is of an encrypted table, which icesweep cannot read")));
        }
        metadata.table_uuid.make_ascii_lowercase();
        metadata.current_snapshot_id = metadata.current_snapshot_id.filter(|id| *id != NO_SNAPSHOT);
        // ClickHouse gives an empty table a `main` too.
        metadata.refs.retain(|name, known| name != MAIN_BRANCH || known.snapshot_id != NO_SNAPSHOT);
        if let Some(snapshot_id) = metadata.current_snapshot_id {
            metadata.refs.entry(MAIN_BRANCH.to_owned()).or_insert(SnapshotRef { snapshot_id, ..Default::default() });
        }
        metadata.check().map_err(|problem| Error::corrupt(file, problem))?;
        Ok(metadata)
    }

    /// For a table that [`Self::parse`] refuses: just enough to tell where it keeps its files.
    pub(crate) fn of_folders_only(json: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Fields {
            table_uuid: String,
            location: String,
            #[serde(default, deserialize_with = "text_map")]
            properties: Properties,
        }
        let Fields { table_uuid, location, properties } = serde_json::from_slice(json).ok()?;
        Some(Metadata { table_uuid: table_uuid.to_ascii_lowercase(), location, properties, ..Metadata::default() })
    }

    /// From the current snapshot back to the first parent that is gone. The bound ends a cycle in corrupt metadata.
    pub fn main_ancestry(&self) -> Vec<&Snapshot> {
        let by_id: HashMap<i64, &Snapshot> =
            self.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
        let head = self.refs.get(MAIN_BRANCH).and_then(|main| by_id.get(&main.snapshot_id).copied());
        std::iter::successors(head, |snapshot| by_id.get(&snapshot.parent_snapshot_id?).copied())
            .take(by_id.len())
            .collect()
    }

    /// Table and partition statistics alike.
    pub fn statistics_files(&self) -> impl Iterator<Item = &StatisticsFile> {
        self.statistics.iter().chain(&self.partition_statistics)
    }

    /// The fields of every partition spec that the table has had.
    pub fn partition_field_names(&self) -> impl Iterator<Item = &str> {
        let fields = self.partition_specs.iter().flat_map(|spec| &spec.fields).chain(&self.partition_spec);
        fields.map(|field| field.name.as_str())
    }

    /// In the order of the spec's fields. Empty for an unknown spec.
    pub(crate) fn partition_field_ids(&self, spec_id: i64) -> Vec<i64> {
        let only = (self.partition_specs.is_empty() && spec_id == 0).then_some(&self.partition_spec);
        let fields = self.partition_specs.iter().find(|spec| spec.id == spec_id).map(|spec| &spec.fields).or(only);
        fields.map(|fields| layout::ids_of(fields)).unwrap_or_default()
    }

    fn is_encrypted(&self) -> bool {
        !self.encryption_keys.is_empty()
            || self.properties.contains_key("encryption.key-id")
            || self.snapshots.iter().any(|snapshot| snapshot.key_id.is_some())
    }

    fn check(&self) -> Result<(), String> {
        if let Some(bare) = self.snapshots.iter().find(|s| s.manifest_list.is_none() && s.manifests.is_none()) {
            return Err(format!("snapshot {} names no manifests", bare.snapshot_id));
        }
        let Some(main) = self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id) else { return Ok(()) };
        if self.current_snapshot_id.is_some_and(|current| current != main) {
            return Err("its current snapshot is not the head of main".to_owned());
        }
        if !self.snapshots.iter().any(|snapshot| snapshot.snapshot_id == main) {
            return Err(format!("its current snapshot {main} is not among its snapshots"));
        }
        Ok(())
    }
}

/// True for every name that Iceberg gives a metadata file.
pub fn is_metadata_name(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Some writers put numbers and booleans where the spec has strings.
pub(crate) fn text_map<'de, D: Deserializer<'de>>(input: D) -> Result<Properties, D::Error> {
    let values: BTreeMap<String, serde_json::Value> = or_default(input)?;
    let texts = values.into_iter().filter_map(|(name, value)| match value {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    });
    Ok(texts.collect())
}
