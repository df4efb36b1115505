//! A format v2 filesystem (Hadoop) table, and the commits that a writer makes to it.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, FormatVersion, ManifestEntryRef, ManifestFile, ManifestList, ManifestListWriter,
    ManifestWriterBuilder, PartitionSpec,
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{files, set_modified};

/// One snapshot's worth of change.
#[derive(Default)]
pub struct Change {
    /// `main` if it is not given.
    pub branch: Option<String>,
    pub add: Vec<DataFile>,
    pub remove: Vec<DataFile>,
    pub summary: Vec<(String, String)>,
}

#[derive(Clone)]
struct Entry {
    file: DataFile,
    snapshot_id: i64,
    sequence: i64,
}

#[derive(Clone)]
struct Manifest {
    listed: ManifestFile,
    live: Vec<Entry>,
}

struct Written {
    list: PathBuf,
    manifests: Vec<Manifest>,
}

pub struct SampleTable {
    pub folder: PathBuf,
    /// The time that new snapshots and files are dated to.
    pub clock_ms: i64,
    /// What each snapshot was written to hold, whether or not the table still has it.
    written: HashMap<i64, Written>,
}

impl SampleTable {
    pub fn create(folder: &Path, clock_ms: i64) -> Result<Self> {
        fs::create_dir_all(folder.join("data"))?;
        fs::create_dir_all(folder.join("metadata"))?;
        let table = SampleTable { folder: folder.canonicalize()?, clock_ms, written: HashMap::new() };
        let metadata = json!({
            "format-version": 2, "table-uuid": Uuid::new_v4().to_string(), "location": table.folder,
            "last-sequence-number": 0, "last-updated-ms": clock_ms, "last-column-id": 2,
            "current-schema-id": 0, "schemas": [files::schema()?],
            "default-spec-id": 0, "partition-specs": [{"spec-id": 0, "fields": []}], "last-partition-id": 999,
            "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {}, "refs": {}, "snapshots": [], "statistics": [], "snapshot-log": [], "metadata-log": [],
        });
        table.write_version(1, &metadata)?;
        Ok(table)
    }

    pub fn metadata_file(&self) -> Result<PathBuf> {
        Ok(self.version_file(self.version()?))
    }

    pub fn metadata(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(self.metadata_file()?)?)?)
    }

    pub fn snapshot_ids(&self) -> Result<Vec<i64>> {
        Ok(items(&self.metadata()?["snapshots"]).filter_map(|snapshot| snapshot["snapshot-id"].as_i64()).collect())
    }

    pub fn head_of(&self, branch: &str) -> Result<Option<i64>> {
        Ok(self.metadata()?["refs"][branch]["snapshot-id"].as_i64())
    }

    /// The data and delete files that are live in a snapshot.
    pub fn content_of(&self, snapshot_id: i64) -> Vec<DataFile> {
        let manifests = self.written.get(&snapshot_id).into_iter().flat_map(|written| &written.manifests);
        manifests.flat_map(|manifest| &manifest.live).map(|entry| entry.file.clone()).collect()
    }

    /// Every file that a reader of the snapshot opens.
    pub fn files_of(&self, snapshot_id: i64) -> BTreeSet<PathBuf> {
        let Some(Written { list, manifests }) = self.written.get(&snapshot_id) else { return BTreeSet::new() };
        let content = manifests.iter().flat_map(|manifest| &manifest.live).map(|entry| entry.file.file_path());
        let manifests = manifests.iter().map(|manifest| manifest.listed.manifest_path.as_str());
        manifests.chain(content).map(PathBuf::from).chain([list.clone()]).collect()
    }

    /// Writes a data file, which is an orphan until a commit adds it.
    pub fn write_rows(&self, ids: Range<i64>) -> Result<DataFile> {
        self.dated(files::write_rows(&self.new_file("data", "parquet"), ids)?)
    }

    pub fn write_row_delete(&self, target: &DataFile, position: i64) -> Result<DataFile> {
        self.dated(files::write_position_delete(
            &self.new_file("data", "deletes.parquet"),
            target.file_path(),
            position,
        )?)
    }

    /// Writes a file that nothing names, at a path below the table's folder.
    pub fn plant(&self, path: &str, size: usize) -> Result<PathBuf> {
        let file = self.folder.join(path);
        fs::create_dir_all(file.parent().unwrap_or(&self.folder))?;
        self.write(&file, &vec![b'x'; size])?;
        Ok(file)
    }

    pub async fn append(&mut self, ids: Range<i64>) -> Result<i64> {
        self.commit(Change { add: vec![self.write_rows(ids)?], ..Change::default() }).await
    }

    /// Replaces all that `main` holds.
    pub async fn overwrite(&mut self, ids: Range<i64>) -> Result<i64> {
        let remove = self.head_of("main")?.map(|head| self.content_of(head)).unwrap_or_default();
        self.commit(Change { add: vec![self.write_rows(ids)?], remove, ..Change::default() }).await
    }

    pub async fn commit(&mut self, change: Change) -> Result<i64> {
        let branch = change.branch.as_deref().unwrap_or("main");
        let base = self.metadata()?;
        let parent = base["refs"][branch]["snapshot-id"].as_i64();
        let snapshot_id = (Uuid::new_v4().as_u64_pair().0 >> 1) as i64;
        let sequence = base["last-sequence-number"].as_i64().unwrap_or(0) + 1;
        let manifests = self.write_manifests(parent, &change, snapshot_id, sequence).await?;

        let list = self.new_file("metadata", "list.avro");
        let output = FileIO::new_with_fs().new_output(list.to_string_lossy())?.writer().await?;
        let mut writer = ManifestListWriter::v2(output, snapshot_id, parent, sequence);
        writer.add_manifests(manifests.iter().map(|manifest| manifest.listed.clone()))?;
        writer.close().await?;
        set_modified(&list, self.clock_ms)?;

        let live = || manifests.iter().flat_map(|manifest| &manifest.live);
        let data_files = live().filter(|entry| is_data(&entry.file)).count();
        let only_appends = change.remove.is_empty() && change.add.iter().all(is_data);
        let mut snapshot = json!({
            "snapshot-id": snapshot_id, "sequence-number": sequence, "timestamp-ms": self.clock_ms,
            "manifest-list": list, "schema-id": 0,
            "summary": {
                "operation": if only_appends { "append" } else { "overwrite" },
                "total-data-files": data_files.to_string(),
                "total-delete-files": (live().count() - data_files).to_string(),
            },
        });
        parent.into_iter().for_each(|parent| snapshot["parent-snapshot-id"] = parent.into());
        change.summary.iter().for_each(|(key, value)| snapshot["summary"][key] = value.as_str().into());
        self.written.insert(snapshot_id, Written { list, manifests });
        self.edit(|metadata| {
            push(&mut metadata["snapshots"], snapshot);
            metadata["last-sequence-number"] = sequence.into();
            self.move_branch(metadata, branch, snapshot_id);
        })?;
        Ok(snapshot_id)
    }

    /// Reads the snapshots that another program has committed, so that this writer can build on them. Returns each
    /// with its parent.
    pub fn adopt_snapshots(&mut self) -> Result<Vec<(i64, i64)>> {
        let mut adopted = Vec::new();
        for snapshot in items(&self.metadata()?["snapshots"]) {
            let number = |field: &str| snapshot[field].as_i64().context("a snapshot lacks an id");
            if self.written.contains_key(&number("snapshot-id")?) {
                continue;
            }
            let (id, parent_id) = (number("snapshot-id")?, number("parent-snapshot-id")?);
            let parent = self.written.get(&parent_id).context("a snapshot has an unknown parent")?;
            let list = PathBuf::from(snapshot["manifest-list"].as_str().context("a snapshot has no list")?);
            let mut manifests = Vec::new();
            for listed in ManifestList::parse_with_version(&fs::read(&list)?, FormatVersion::V2)?.consume_entries() {
                let read = iceberg::spec::Manifest::parse_avro(&fs::read(&listed.manifest_path)?)?;
                let entry = |entry: &ManifestEntryRef| {
                    let sequence = entry.sequence_number().unwrap_or(listed.sequence_number);
                    let mut known = parent.manifests.iter().flat_map(|manifest| &manifest.live);
                    match known.find(|known| (known.file.file_path(), known.sequence) == (entry.file_path(), sequence))
                    {
                        Some(known) => Ok(known.clone()),
                        None if entry.snapshot_id() == Some(id) => {
                            Ok(Entry { file: entry.data_file().clone(), snapshot_id: id, sequence })
                        }
                        None => bail!("a snapshot has changed the entry of {}", entry.file_path()),
                    }
                };
                let live = read.entries().iter().filter(|entry| entry.is_alive()).map(entry).collect::<Result<_>>()?;
                manifests.push(Manifest { listed, live });
            }
            self.written.insert(id, Written { list, manifests });
            adopted.push((id, parent_id));
        }
        Ok(adopted)
    }

    /// Makes or moves a branch. On `main`, that is a rollback.
    pub fn set_branch(&self, branch: &str, snapshot_id: i64) -> Result<()> {
        self.edit(|metadata| self.move_branch(metadata, branch, snapshot_id))
    }

    pub fn tag(&self, name: &str, snapshot_id: i64) -> Result<()> {
        self.edit(|metadata| metadata["refs"][name] = json!({"snapshot-id": snapshot_id, "type": "tag"}))
    }

    /// Gives a snapshot a Puffin file that holds no blobs.
    pub fn add_statistics(&self, snapshot_id: i64) -> Result<PathBuf> {
        let footer = b"PFA1{\"blobs\":[]}\x0c\0\0\0\0\0\0\0PFA1";
        let file = self.new_file("metadata", "stats");
        self.write(&file, &[b"PFA1", &footer[..]].concat())?;
        let entry = json!({
            "snapshot-id": snapshot_id, "statistics-path": file, "file-size-in-bytes": footer.len() + 4,
            "file-footer-size-in-bytes": footer.len(), "blob-metadata": [],
        });
        self.edit(|metadata| push(&mut metadata["statistics"], entry))?;
        Ok(file)
    }

    /// Commits any change to the newest metadata.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) -> Result<()> {
        let (version, mut metadata) = (self.version()?, self.metadata()?);
        let last_updated_ms = metadata["last-updated-ms"].as_i64().unwrap_or(0);
        push(
            &mut metadata["metadata-log"],
            json!({"metadata-file": self.version_file(version), "timestamp-ms": last_updated_ms}),
        );
        metadata["last-updated-ms"] = self.clock_ms.max(last_updated_ms + 1).into();
        change(&mut metadata);
        self.write_version(version + 1, &metadata)
    }

    fn move_branch(&self, metadata: &mut Value, branch: &str, snapshot_id: i64) {
        metadata["refs"][branch]["snapshot-id"] = snapshot_id.into();
        metadata["refs"][branch]["type"] = "branch".into();
        if branch == "main" {
            metadata["current-snapshot-id"] = snapshot_id.into();
            push(&mut metadata["snapshot-log"], json!({"snapshot-id": snapshot_id, "timestamp-ms": self.clock_ms}));
        }
    }

    /// Carries the parent's manifests over, rewriting only those that lose a file.
    async fn write_manifests(
        &self,
        parent: Option<i64>,
        change: &Change,
        snapshot_id: i64,
        sequence: i64,
    ) -> Result<Vec<Manifest>> {
        let mut manifests = Vec::new();
        let inherited =
            parent.and_then(|parent| self.written.get(&parent)).into_iter().flat_map(|written| &written.manifests);
        for manifest in inherited.filter(|manifest| !manifest.live.is_empty()) {
            let (gone, live): (Vec<Entry>, Vec<Entry>) =
                manifest.live.iter().cloned().partition(|entry| change.remove.contains(&entry.file));
            manifests.push(if gone.is_empty() {
                manifest.clone()
            } else {
                self.write_manifest(snapshot_id, sequence, live, gone).await?
            });
        }
        let added = change.add.iter().map(|file| Entry { file: file.clone(), snapshot_id, sequence });
        let (data, deletes): (Vec<Entry>, Vec<Entry>) = added.partition(|entry| is_data(&entry.file));
        for live in [data, deletes].into_iter().filter(|live| !live.is_empty()) {
            manifests.push(self.write_manifest(snapshot_id, sequence, live, Vec::new()).await?);
        }
        Ok(manifests)
    }

    async fn write_manifest(
        &self,
        snapshot_id: i64,
        sequence: i64,
        live: Vec<Entry>,
        gone: Vec<Entry>,
    ) -> Result<Manifest> {
        let path = self.new_file("metadata", "manifest.avro");
        let output = FileIO::new_with_fs().new_output(path.to_string_lossy())?;
        let builder = ManifestWriterBuilder::new(
            output,
            Some(snapshot_id),
            Arc::new(files::schema()?),
            PartitionSpec::unpartition_spec(),
        );
        let holds_data = live.iter().chain(&gone).all(|entry| is_data(&entry.file));
        let mut writer = if holds_data { builder.build_v2_data() } else { builder.build_v2_deletes() };
        for entry in live.iter().cloned() {
            match entry.snapshot_id == snapshot_id {
                true => writer.add_file(entry.file, sequence)?,
                false => {
                    writer.add_existing_file(entry.file, entry.snapshot_id, entry.sequence, Some(entry.sequence))?
                }
            }
        }
        for entry in gone {
            writer.add_delete_file(entry.file, entry.sequence, Some(entry.sequence))?;
        }
        let min_sequence_number = live.iter().map(|entry| entry.sequence).min().unwrap_or(sequence);
        let listed =
            ManifestFile { sequence_number: sequence, min_sequence_number, ..writer.write_manifest_file().await? };
        set_modified(&path, self.clock_ms)?;
        Ok(Manifest { listed, live })
    }

    fn version(&self) -> Result<u32> {
        let names =
            fs::read_dir(self.folder.join("metadata"))?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let versions = names.filter_map(|name| name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok());
        versions.max().context("the table has no metadata")
    }

    fn version_file(&self, version: u32) -> PathBuf {
        self.folder.join(format!("metadata/v{version}.metadata.json"))
    }

    fn write_version(&self, version: u32, metadata: &Value) -> Result<()> {
        self.write(&self.version_file(version), &serde_json::to_vec(metadata)?)?;
        self.write(&self.folder.join("metadata/version-hint.text"), version.to_string().as_bytes())
    }

    fn new_file(&self, folder: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{folder}/{}.{extension}", Uuid::new_v4()))
    }

    fn write(&self, file: &Path, contents: &[u8]) -> Result<()> {
        fs::write(file, contents)?;
        Ok(set_modified(file, self.clock_ms)?)
    }

    fn dated(&self, file: DataFile) -> Result<DataFile> {
        set_modified(Path::new(file.file_path()), self.clock_ms)?;
        Ok(file)
    }
}

fn is_data(file: &DataFile) -> bool {
    file.content_type() == DataContentType::Data
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn push(list: &mut Value, item: Value) {
    if let Some(items) = list.as_array_mut() {
        items.push(item);
    }
}
