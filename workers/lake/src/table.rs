use std::fmt;
use std::sync::Arc;

use icesweep_settings::quote;
use indexmap::IndexMap;

use crate::metadata::{self, Metadata};
use crate::place::{RealFolders, Spelling};
use crate::storage::Storage;
use crate::{Error, Place, Result, blocking};

/// The properties that move data files, newest name first.
const DATA_PATH_PROPERTIES: [&str; 3] = ["write.data.path", "write.object-storage.path", "write.folder-storage.path"];

/// A table's name within its catalog.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    /// Levels joined by dots.
    pub namespace: String,
    /// For a table without a catalog, its path.
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.namespace.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}", self.namespace, self.table)
    }
}

/// One version of a table.
pub struct Table {
    pub name: TableName,
    pub metadata: Metadata,
    pub metadata_file: Place,
    pub location: Place,
    pub storage: Arc<dyn Storage>,
    /// `metadata_file` as the table's writers spell it.
    pub(crate) pointer: String,
    pub(crate) json: Vec<u8>,
    pub(crate) locator: Arc<Locator>,
}

/// Turns the paths that a table records into places.
#[derive(Debug)]
pub(crate) struct Locator {
    /// The folder that the writer ran in, if the table's location is relative.
    base: Option<Place>,
    /// Its writers record `a//b` but keep the file at `a/b`, as Hadoop's clients do.
    tidies: bool,
    folders: RealFolders,
}

impl Locator {
    fn absolute(&self, path: &str) -> Result<Place> {
        match (Spelling::parse(path), &self.base) {
            (Spelling::Absolute(place), _) => Ok(if self.tidies { place.tidied() } else { place }),
            (Spelling::Relative(relative), Some(base)) => Ok(base.join(&relative)),
            (Spelling::Relative(_), None) => Err(Error::Unsupported(format!(
                "the path {} is relative, and nothing shows what it is relative to",
                quote(path)
            ))),
        }
    }

    pub(crate) fn locate(&self, path: &str) -> Result<Place> {
        self.absolute(path).map(|file| self.folders.of_file(file))
    }

    /// [`Self::locate`] for the paths of one manifest, which share few folders.
    pub(crate) fn for_many(&self) -> impl FnMut(&str) -> Result<Place> {
        const MOST_FOLDERS: usize = 10_000;
        let mut folders: IndexMap<String, Place> = IndexMap::new();
        let mut latest = 0;
        move |path| {
            // Where two slashes end the folder, the name may be a host's.
            let parts = path
                .rsplit_once('/')
                .filter(|(folder, name)| !folder.ends_with('/') && !matches!(*name, "" | "." | ".."));
            let Some((folder, name)) = parts else { return self.locate(path) };
            let is_latest = folders.get_index(latest).is_some_and(|(known, _)| known == folder);
            if let Some(index) = is_latest.then_some(latest).or_else(|| folders.get_index_of(folder)) {
                latest = index;
                return Ok(folders[index].join(name));
            }
            let place = self.locate(path)?;
            let parent = place.parent();
            if folders.len() < MOST_FOLDERS && !place.is_odd() && parent.join(name) == place {
                folders.insert(folder.to_owned(), parent);
            }
            Ok(place)
        }
    }
}

impl Table {
    /// Reads the version in `file`, which the catalog spells `pointer`.
    pub(crate) async fn read(storage: Arc<dyn Storage>, name: TableName, file: Place, pointer: String) -> Result<Self> {
        let contents = storage.read(&file).await?;
        Table::parse(storage, name, file, pointer, contents).await
    }

    pub(crate) async fn parse(
        storage: Arc<dyn Storage>,
        name: TableName,
        file: Place,
        pointer: String,
        contents: Vec<u8>,
    ) -> Result<Self> {
        let file = storage.true_spelling(file).await?;
        blocking(move || {
            let json = metadata::unpack(&file, contents)?;
            let metadata = Metadata::parse(&file, &json)?;
            let base = base_of(&file.parent().parent(), &metadata.location)?;
            let tidies = !file.is_odd() && Place::parse(&metadata.location).is_some_and(|location| location.is_odd());
            let locator = Arc::new(Locator { base, tidies, folders: RealFolders::default() });
            let location = locator.absolute(&metadata.location)?.real();
            let metadata_file = locator.folders.of_file(file);
            Ok(Table { name, metadata, metadata_file, location, storage, pointer, json, locator })
        })
        .await
    }

    /// Reads a metadata file that is not the catalog's head.
    pub async fn read_other_version(&self, file: &Place) -> Result<Table> {
        Table::read(self.storage.clone(), self.name.clone(), file.clone(), file.to_string()).await
    }

    /// The place of a file that this table names.
    pub fn locate(&self, path: &str) -> Result<Place> {
        self.locator.locate(path)
    }

    /// Changes with every commit.
    pub fn version_digest(&self) -> String {
        icesweep_settings::digest(self.metadata_file.as_str())
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.properties.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The earlier metadata files that the log names, oldest first. They need not exist.
    pub fn logged_metadata_files(&self) -> impl Iterator<Item = Place> {
        // One that cannot be placed is taken to be beside the head, which errs towards keeping.
        let beside_head = |path: &str| self.metadata_file.parent().join(path.rsplit('/').next().unwrap_or(path));
        let paths = self.metadata.metadata_log.iter().map(|entry| entry.metadata_file.as_str());
        paths.map(move |path| self.locate(path).unwrap_or_else(|_| beside_head(path)))
    }

    /// `data/`, and any folder that a property sends data files to. `data/` may be a symlink.
    pub fn data_folders(&self) -> Vec<Place> {
        self.folders("data", &DATA_PATH_PROPERTIES)
    }

    /// `metadata/`, and any folder that a property sends metadata to. `metadata/` may be a symlink.
    pub fn metadata_folders(&self) -> Vec<Place> {
        self.folders("metadata", &["write.metadata.path"])
    }

    /// The folders outside its location that the table's properties send files to.
    pub fn outside_folders(&self) -> Vec<Place> {
        let folders = self.data_folders().into_iter().chain(self.metadata_folders());
        folders.filter(|folder| !folder.is_at_or_below(&self.location)).collect()
    }

    /// The folder for the next metadata file, as the table's writers spell it.
    pub(crate) fn metadata_folder_spelling(&self) -> String {
        match self.property("write.metadata.path") {
            Some(folder) => folder.trim_end_matches('/').to_owned(),
            None => format!("{}/metadata", self.metadata.location.trim_end_matches('/')),
        }
    }

    /// Refuses metadata that places the table somewhere else than it was found.
    pub fn check_not_a_copy(&self) -> Result<()> {
        if self.metadata_folders().iter().any(|folder| folder.real() == self.metadata_file.parent()) {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "{} places the table at {}, so this is a copy and the files that it names are the original's; \
             clean the original, or rewrite the copy's paths",
            self.metadata_file, self.location
        )))
    }

    fn folders(&self, usual: &str, properties: &[&str]) -> Vec<Place> {
        let mut folders = vec![self.location.join(usual)];
        for path in properties.iter().filter_map(|name| self.property(name)) {
            let folder = self.locator.absolute(path).ok().map(|folder| folder.real());
            folders.extend(folder.filter(|folder| !folders.contains(folder)));
        }
        folders
    }
}

/// What a relative location is relative to: the start of the table's folder, if the folder ends with the location.
fn base_of(table_folder: &Place, location: &str) -> Result<Option<Place>> {
    let Spelling::Relative(relative) = Spelling::parse(location) else { return Ok(None) };
    let start_of = |folder: Place| {
        let start = folder.as_str().strip_suffix(&relative).filter(|start| start.ends_with('/'));
        start.and_then(Place::parse)
    };
    match start_of(table_folder.clone()).or_else(|| start_of(table_folder.real())) {
        Some(base) => Ok(Some(base)),
        None => Err(Error::Unsupported(format!(
            "the table's location {} is relative, and {table_folder} does not end with it",
            quote(location)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_placed_alike_one_by_one_and_in_bulk() {
        let starts = ["", "/", "file:", "file:/", "file://", "s3a://", "s3://B/", "hdfs:/", "wh"];
        let parts = ["", "/", "a", "/a", "/b", "/.", "/..", "//"];
        for tidies in [false, true] {
            let locator = Locator { base: Place::parse("/no-such-root"), tidies, folders: RealFolders::default() };
            let mut locate = locator.for_many();
            for path in starts.iter().flat_map(|start| {
                (0..512).map(move |n| [start, parts[n / 64], parts[n / 8 % 8], parts[n % 8]].concat())
            }) {
                assert_eq!(locate(&path).unwrap().to_string(), locator.locate(&path).unwrap().to_string(), "{path}");
            }
        }
    }
}
