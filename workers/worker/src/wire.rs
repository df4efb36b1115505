//! Conversions between the cleanup's types and the API's messages.

use icesweep_cleanup::journal::{
    Batch, Entry, Fate, FormerTable, Kind, KnownTable, LastSeen, Neighbour, Outcome, PendingSnapshot, Rows, State,
    Surroundings, Trash,
};
use icesweep_lake::catalog::CatalogConfig;
use icesweep_lake::metadata::{Removal, Unused};
use icesweep_lake::{Place, Table, TableName};
use icesweep_proto::v1::former_table::Fate as WireFate;
use icesweep_proto::v1::process_file::{Kind as WireKind, State as WireState};
use icesweep_proto::v1::{Catalog, Directive, FileOutcome, OpenTableResponse, ProcessFile, TableReport, TableSource};
use icesweep_proto::{fit_message, time, v1};
use icesweep_settings::names;

const KINDS: [(Kind, WireKind); 21] = [
    (Kind::OrphanData, WireKind::OrphanData),
    (Kind::OrphanMetadata, WireKind::OrphanMetadata),
    (Kind::Data, WireKind::Data),
    (Kind::PositionDeletes, WireKind::PositionDeletes),
    (Kind::EqualityDeletes, WireKind::EqualityDeletes),
    (Kind::Manifest, WireKind::Manifest),
    (Kind::ManifestList, WireKind::ManifestList),
    (Kind::Statistics, WireKind::Statistics),
    (Kind::DanglingDeletes, WireKind::DanglingDeletes),
    (Kind::ExpiredData, WireKind::ExpiredData),
    (Kind::ExpiredDeletes, WireKind::ExpiredDeletes),
    (Kind::Metadata, WireKind::Metadata),
    (Kind::RewrittenData, WireKind::RewrittenData),
    (Kind::RewrittenPositionDeletes, WireKind::RewrittenPositionDeletes),
    (Kind::RewrittenEqualityDeletes, WireKind::RewrittenEqualityDeletes),
    (Kind::RewrittenManifest, WireKind::RewrittenManifest),
    (Kind::NewData, WireKind::NewData),
    (Kind::NewDeletes, WireKind::NewDeletes),
    (Kind::NewManifest, WireKind::NewManifest),
    (Kind::Reserved, WireKind::Reserved),
    (Kind::FoldedData, WireKind::FoldedData),
];

const STATES: [(State, WireState); 12] = [
    (State::Planned, WireState::Planned),
    (State::Pending, WireState::Pending),
    (State::Deleted, WireState::Deleted),
    (State::Trashed, WireState::Trashed),
    (State::Kept, WireState::Kept),
    (State::Failed, WireState::Failed),
    (State::Restored, WireState::Restored),
    (State::Purged, WireState::Purged),
    (State::Dropped, WireState::Dropped),
    (State::Tagged, WireState::Tagged),
    (State::Added, WireState::Added),
    (State::Released, WireState::Released),
];

fn to_wire<Ours: PartialEq, Wire: Copy + Into<i32>>(pairs: &[(Ours, Wire)], ours: &Ours) -> i32 {
    pairs.iter().find(|(known, _)| known == ours).map_or(0, |(_, wire)| (*wire).into())
}

fn from_wire<Ours: Copy, Wire: Copy + Into<i32>>(pairs: &[(Ours, Wire)], wire: i32) -> Option<Ours> {
    pairs.iter().find(|(_, known)| (*known).into() == wire).map(|(ours, _)| *ours)
}

/// A directive from a newer coordinator can only be some kind of stop.
pub(crate) fn directive(number: i32) -> Directive {
    number.try_into().unwrap_or(Directive::Pause)
}

/// For a place that the coordinator compares with others.
pub(crate) fn plain(place: &Place) -> String {
    place.as_str().to_owned()
}

pub(crate) fn catalog_config(catalog: &Catalog) -> CatalogConfig {
    let Catalog { name, r#type, uri, warehouse, properties, .. } = catalog.clone();
    CatalogConfig { name, kind: r#type, uri, warehouse, properties }
}

pub(crate) fn table_name(source: &TableSource) -> TableName {
    TableName { namespace: source.namespace.clone(), table: source.table.clone() }
}

pub(crate) fn surroundings(response: OpenTableResponse) -> Surroundings {
    let known = |source: TableSource| KnownTable {
        neighbour: Neighbour {
            catalog: source.catalog.as_ref().map(catalog_config),
            name: table_name(&source),
            label: source.name,
        },
        last_seen: last_seen(source.last_seen),
    };
    let former = |former: v1::FormerTable| FormerTable {
        fate: match (former.fate(), former.list_time) {
            (WireFate::Vanished, _) => Fate::Vanished,
            (WireFate::Dropped, Some(time)) => Fate::Dropped { last_listed_ms: time::epoch_ms(time) },
            _ => Fate::Unreachable,
        },
        label: former.name,
        last_seen: last_seen(former.last_seen),
    };
    let mut around = Surroundings::default();
    around.neighbours = response.neighbours.into_iter().map(known).collect();
    around.former_tables = response.former_tables.into_iter().map(former).collect();
    around.damage = Some(response.damage).filter(|damage| !damage.is_empty());
    around.held_snapshot_ids = response.held_snapshot_ids;
    around
}

fn last_seen(seen: Option<v1::LastSeen>) -> LastSeen {
    let v1::LastSeen { table_id, uuid, location, folders } = seen.unwrap_or_default();
    let folders = folders.iter().filter_map(|folder| Place::parse(folder)).collect();
    LastSeen { table_id, uuid, location: Place::parse(&location), folders }
}

/// Only settings leave the worker: a table's other properties can hold secrets.
pub(crate) fn table_report(table: &Table) -> TableReport {
    let settings = table
        .metadata
        .properties
        .iter()
        .filter(|(name, _)| names::find(name).is_some_and(|setting| !setting.is_operator_only()));
    TableReport {
        namespace: table.name.namespace.clone(),
        table: table.name.table.clone(),
        uuid: table.metadata.table_uuid.clone(),
        location: plain(&table.location),
        write_locations: table.outside_folders().iter().map(plain).collect(),
        format_version: table.metadata.format_version as i32,
        head: table.version_digest(),
        snapshot_count: table.metadata.snapshots.len() as i64,
        settings: settings.map(|(name, value)| (fit_message(name), fit_message(value))).collect(),
        ..Default::default()
    }
}

pub(crate) fn batch(batch: &Batch) -> v1::Batch {
    let file = |entry: &Entry| ProcessFile {
        path: entry.place.to_string(),
        size_bytes: entry.size as i64,
        kind: to_wire(&KINDS, &entry.kind),
        modify_time: entry.modified_ms.map(time::timestamp),
        partition: entry.rows.as_ref().map(|rows| fit_message(&rows.partition)).unwrap_or_default(),
        record_count: entry.rows.as_ref().map_or(0, |rows| rows.count),
        offset: entry.rows.as_ref().map_or(0, |rows| rows.offset),
        ..Default::default()
    };
    v1::Batch {
        table_uuid: batch.table_uuid.clone(),
        table_location: plain(&batch.table_location),
        files: batch.entries.iter().map(file).collect(),
        base_metadata: batch.base_metadata.as_ref().map(Place::to_string).unwrap_or_default(),
        trash_location: batch.trash.as_ref().map(|trash| trash.folder.to_string()).unwrap_or_default(),
        trash_retention: batch.trash.as_ref().map(|trash| trash.retention.into()),
        snapshot_ids: batch.removal.snapshot_ids.iter().copied().collect(),
        ref_names: batch.removal.ref_names.iter().cloned().collect(),
        new_snapshot: batch
            .succession
            .map(|new| v1::batch::NewSnapshot { snapshot_id: new.snapshot_id, parent_snapshot_id: new.parent_id }),
        schema_ids: batch.unused.schema_ids.iter().copied().collect(),
        partition_spec_ids: batch.unused.spec_ids.iter().copied().collect(),
        tag: batch.tag.clone().map(|(name, snapshot_id)| v1::batch::Tag { name, snapshot_id }),
    }
}

/// `None` if the batch holds anything that this worker does not understand.
pub(crate) fn batch_from(batch: v1::Batch) -> Option<Batch> {
    let entry = |file: ProcessFile| {
        Some(Entry {
            place: Place::parse(&file.path)?,
            size: file.size_bytes as u64,
            modified_ms: file.modify_time.map(time::epoch_ms),
            kind: from_wire(&KINDS, file.kind)?,
            state: from_wire(&STATES, file.state)?,
            rows: (file.record_count != 0 || file.offset != 0)
                .then(|| Box::new(Rows { partition: file.partition, count: file.record_count, offset: file.offset })),
        })
    };
    Some(Batch {
        table_uuid: batch.table_uuid,
        table_location: Place::parse(&batch.table_location)?,
        entries: batch.files.into_iter().map(entry).collect::<Option<_>>()?,
        base_metadata: Place::parse(&batch.base_metadata),
        removal: Removal {
            snapshot_ids: batch.snapshot_ids.into_iter().collect(),
            ref_names: batch.ref_names.into_iter().collect(),
        },
        succession: batch
            .new_snapshot
            .map(|new| PendingSnapshot { snapshot_id: new.snapshot_id, parent_id: new.parent_snapshot_id }),
        unused: Unused {
            schema_ids: batch.schema_ids.into_iter().collect(),
            spec_ids: batch.partition_spec_ids.into_iter().collect(),
        },
        tag: batch.tag.map(|tag| (tag.name, tag.snapshot_id)),
        trash: Place::parse(&batch.trash_location)
            .map(|folder| Trash { folder, retention: time::duration(batch.trash_retention) }),
    })
}

pub(crate) fn outcome(outcome: &Outcome) -> FileOutcome {
    FileOutcome { index: outcome.index as u32, state: to_wire(&STATES, &outcome.state), note: outcome.note.clone() }
}

pub(crate) fn idle(idle: icesweep_cleanup::Idle) -> v1::Rest {
    let expire_time = (idle.until_ms < i64::MAX).then(|| time::timestamp(idle.until_ms));
    v1::Rest { settings_fingerprint: idle.settings_fingerprint, head: idle.head, expire_time }
}
