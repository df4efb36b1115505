//! Writes the snapshot that follows the current one and lacks some of its files. Only their manifests are rewritten.

use std::collections::{HashMap, HashSet};

use super::edit::{Addition, Row, edit};
use super::fields::{entry, list};
use super::{Content, DELETED, EXISTING, FileEntry, ManifestRef, Totals, inherited_sequence, is_live};
use crate::metadata::{NewSnapshot, Snapshot};
use crate::{Error, Place, Result, Table, blocking};

const FILE_COUNTS: [i64; 3] = [list::ADDED_FILES, list::EXISTING_FILES, list::DELETED_FILES];
const ROW_COUNTS: [i64; 3] = [list::ADDED_ROWS, list::EXISTING_ROWS, list::DELETED_ROWS];

/// Each with the first format version that has it.
const ENTRY_ADDITIONS: [(u32, Addition); 5] = [
    (1, Addition { parent: None, id: entry::SNAPSHOT_ID, kind: "optional" }),
    (2, Addition { parent: None, id: entry::SEQUENCE, kind: "optional" }),
    (2, Addition { parent: None, id: entry::FILE_SEQUENCE, kind: "optional" }),
    (2, Addition { parent: Some(entry::FILE), id: entry::CONTENT, kind: "int" }),
    (3, Addition { parent: Some(entry::FILE), id: entry::FIRST_ROW_ID, kind: "optional" }),
];
const LIST_ADDITIONS: [(u32, Addition); 4] = [
    (2, Addition { parent: None, id: list::CONTENT, kind: "int" }),
    (2, Addition { parent: None, id: list::SEQUENCE, kind: "long" }),
    (2, Addition { parent: None, id: list::MIN_SEQUENCE, kind: "long" }),
    (3, Addition { parent: None, id: list::FIRST_ROW_ID, kind: "optional" }),
];

/// What to take out of the current snapshot.
pub struct Dropping<'a> {
    /// Each with the manifest that it was read from.
    pub files: Vec<(&'a Place, &'a FileEntry)>,
    /// Of all the snapshot's files.
    pub totals: Totals,
    /// The summary's `snapshot.producer`.
    pub producer: &'a str,
}

#[derive(Clone, Copy)]
struct Stamp {
    version: u32,
    snapshot_id: i64,
    sequence: i64,
}

/// What a manifest's entries take from its row in the list.
#[derive(Clone, Copy)]
struct Inherited {
    snapshot_id: Option<i64>,
    sequence: i64,
    first_row_id: Option<i64>,
    holds_deletes: bool,
    /// The row counts no live file.
    looks_empty: bool,
}

/// What the list must say of a rewritten manifest.
#[derive(Default)]
struct Rewritten {
    path: String,
    length: usize,
    files: [i64; 3],
    rows: [i64; 3],
    min_sequence: Option<i64>,
}

impl Table {
    /// Nothing names the files that it writes until the snapshot is committed. If it never is, they are orphans.
    pub async fn draft_without(&self, parent: &Snapshot, dropping: &Dropping<'_>, now_ms: i64) -> Result<NewSnapshot> {
        let snapshot = NewSnapshot::after(self, parent, NewSnapshot::random_id(), now_ms)?;
        let (version, sequence) = (self.metadata.format_version, snapshot.sequence_number.unwrap_or(0));
        let stamp = Stamp { version, snapshot_id: snapshot.snapshot_id, sequence };
        let (folder, commit) = (self.metadata_folder_spelling(), uuid::Uuid::new_v4());
        let old_list = self.locate(parent.manifest_list.as_deref().unwrap_or_default())?;
        let list = self.storage.read(&old_list).await?;

        let mut positions: HashMap<&Place, HashSet<usize>> = HashMap::new();
        dropping
            .files
            .iter()
            .for_each(|(manifest, file)| _ = positions.entry(manifest).or_default().insert(file.position));
        let (mut rewritten, mut empty) = (HashMap::new(), HashSet::new());
        for (old_path, inherited) in
            inherited_by_manifest(&list).map_err(|problem| Error::corrupt(&old_list, problem))?
        {
            let place = self.locate(&old_path)?;
            let Some(dropped) = positions.get(&place).cloned() else {
                // A writer's counts may be wrong, so only the manifest itself can show that nothing goes with it.
                if inherited.looks_empty
                    && self.read_manifest(ManifestRef::unlisted(place)).await?.live_files.is_empty()
                {
                    empty.insert(old_path);
                }
                continue;
            };
            let contents = self.storage.read(&place).await?;
            let outcome = blocking(move || rewrite_manifest(&contents, inherited, &dropped, stamp)).await;
            let (contents, counts) = outcome.map_err(|problem| Error::corrupt(&place, problem))?;
            let (path, length) = (format!("{folder}/{}-m0.avro", uuid::Uuid::new_v4()), contents.len());
            self.storage.write_unique(&self.locate(&path)?, contents).await?;
            rewritten.insert(old_path, Rewritten { path, length, ..counts });
        }

        let outcome = rewrite_list(&list, &rewritten, &empty, stamp, &snapshot);
        let (contents, added_rows) = outcome.map_err(|problem| Error::corrupt(&old_list, problem))?;
        let manifest_list = format!("{folder}/snap-{}-1-{commit}.avro", stamp.snapshot_id);
        self.storage.write_unique(&self.locate(&manifest_list)?, contents).await?;
        let added_rows = snapshot.first_row_id.map(|_| added_rows);
        Ok(NewSnapshot { manifest_list, summary: dropping.summary(), added_rows, ..snapshot })
    }
}

impl Dropping<'_> {
    fn summary(&self) -> icesweep_settings::Properties {
        let mut removed = Totals::default();
        self.files.iter().for_each(|(_, file)| removed.count(file));
        let partitions: HashSet<u64> = self.files.iter().map(|(_, file)| file.partition.key()).collect();
        let changes_rows = self.files.iter().any(|(_, file)| file.content == Content::Data);
        let mut summary = self.totals.after(&removed, &Totals::default());
        let more = [
            ("operation", if changes_rows { "delete" } else { "replace" }),
            ("changed-partition-count", &partitions.len().to_string()),
            ("snapshot.producer", self.producer),
            ("engine-name", "icesweep"),
        ];
        summary.extend(more.map(|(name, value)| (name.to_owned(), value.to_owned())));
        summary
    }
}

fn additions(all: &[(u32, Addition)], version: u32) -> Vec<Addition> {
    all.iter().filter(|(since, _)| *since <= version).map(|(_, addition)| *addition).collect()
}

fn path_of(row: &Row<'_>) -> Result<String, String> {
    Ok(row.text(list::PATH).ok_or("an entry has no manifest path")?.to_owned())
}

fn inherited_by_manifest(contents: &[u8]) -> Result<Vec<(String, Inherited)>, String> {
    let mut found = Vec::new();
    edit(contents, &[], &[], |row| {
        let inherited = Inherited {
            snapshot_id: row.number(list::SNAPSHOT_ID),
            sequence: row.number(list::SEQUENCE).unwrap_or(0),
            first_row_id: row.number(list::FIRST_ROW_ID),
            holds_deletes: row.number(list::CONTENT) == Some(1),
            looks_empty: FILE_COUNTS[..2].iter().all(|field| row.number(*field) == Some(0)),
        };
        found.push((path_of(row)?, inherited));
        Ok(false)
    })?;
    Ok(found)
}

/// Whatever an entry inherited from the old manifest is written out, since the new one would hand down other values.
fn rewrite_manifest(
    contents: &[u8],
    inherited: Inherited,
    dropped: &HashSet<usize>,
    stamp: Stamp,
) -> Result<(Vec<u8>, Rewritten), String> {
    let mut header = vec![("format-version", stamp.version.to_string())];
    header.extend(
        (stamp.version >= 2).then(|| ("content", if inherited.holds_deletes { "deletes" } else { "data" }.to_owned())),
    );
    let (mut counts, mut positions, mut next_row_id) = (Rewritten::default(), 0.., inherited.first_row_id);
    let contents = edit(contents, &additions(&ENTRY_ADDITIONS, stamp.version), &header, |row| {
        let (status, is_dropped) =
            (row.number(entry::STATUS), positions.next().is_some_and(|at| dropped.contains(&at)));
        if !is_live(status)? {
            return Ok(false);
        }
        let added_by = row.number(entry::SNAPSHOT_ID).or(inherited.snapshot_id).ok_or("an entry has no snapshot id")?;
        row.set_number(entry::STATUS, if is_dropped { DELETED } else { EXISTING })?;
        row.set_number(entry::SNAPSHOT_ID, if is_dropped { stamp.snapshot_id } else { added_by })?;
        if let Some(sequence) = inherited_sequence(status, inherited.sequence).filter(|_| stamp.version >= 2) {
            for field in [entry::SEQUENCE, entry::FILE_SEQUENCE] {
                row.set_number(field, row.number(field).unwrap_or(sequence))?;
            }
        }
        if !is_dropped {
            counts.min_sequence = counts.min_sequence.into_iter().chain(row.number(entry::SEQUENCE)).min();
        }
        let mut file = row.inner(entry::FILE)?;
        let rows = file.number(entry::ROWS).unwrap_or(0);
        if let Some(row_id) = next_row_id.filter(|_| file.number(entry::FIRST_ROW_ID).is_none()) {
            file.set_number(entry::FIRST_ROW_ID, row_id)?;
            next_row_id = Some(row_id.saturating_add(rows));
        }
        let column = if is_dropped { 2 } else { 1 };
        counts.files[column] += 1;
        counts.rows[column] = counts.rows[column].saturating_add(rows);
        Ok(true)
    })?;
    Ok((contents, counts))
}

/// Returns the new list, and how many row ids it took. A manifest keeps its partition bounds, which still hold.
fn rewrite_list(
    contents: &[u8],
    rewritten: &HashMap<String, Rewritten>,
    empty: &HashSet<String>,
    stamp: Stamp,
    snapshot: &NewSnapshot,
) -> Result<(Vec<u8>, i64), String> {
    let (header, first_row_id) = (snapshot.list_header(stamp.version), snapshot.first_row_id);
    let mut taken: i64 = 0;
    let contents = edit(contents, &additions(&LIST_ADDITIONS, stamp.version), &header, |row| {
        let path = path_of(row)?;
        let new = rewritten.get(&path);
        match new {
            Some(new) => describe(row, new, stamp)?,
            None if empty.contains(&path) => return Ok(false),
            None => {}
        }
        let needs_row_ids =
            row.number(list::CONTENT) == Some(0) && (new.is_some() || row.number(list::FIRST_ROW_ID).is_none());
        if let Some(first) = first_row_id.filter(|_| needs_row_ids) {
            row.set_number(list::FIRST_ROW_ID, first.saturating_add(taken))?;
            for field in &ROW_COUNTS[..2] {
                taken = taken.saturating_add(row.number(*field).ok_or("an entry has no row counts")?);
            }
        }
        Ok(true)
    })?;
    Ok((contents, taken))
}

fn describe(row: &mut Row<'_>, new: &Rewritten, stamp: Stamp) -> Result<(), String> {
    row.set_text(list::PATH, &new.path)?;
    row.set_number(list::LENGTH, new.length as i64)?;
    let counts = FILE_COUNTS.into_iter().zip(new.files).chain(ROW_COUNTS.into_iter().zip(new.rows));
    for (field, number) in counts.chain([(list::SNAPSHOT_ID, stamp.snapshot_id)]) {
        // A list that was written in v1 need not have them.
        if row.has(field) {
            row.set_number(field, number)?;
        }
    }
    if stamp.version >= 2 {
        row.set_number(list::SEQUENCE, stamp.sequence)?;
        row.set_number(list::MIN_SEQUENCE, new.min_sequence.unwrap_or(stamp.sequence))?;
    }
    Ok(())
}
