use std::sync::Arc;

use crate::locator::Locator;
use crate::metadata::{self, Metadata};
use crate::storage::Storage;
use crate::{Error, Folders, Place, Result, TableName, blocking};

/// The properties that move data files, newest name first.
pub(crate) const DATA_PATH_PROPERTIES: [&str; 3] =
    ["write.data.path", "write.object-storage.path", "write.folder-storage.path"];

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
            let (metadata, why_opaque) = match Metadata::parse(&file, &json) {
                Err(Error::Unsupported(reason)) => match Metadata::of_folders_only(&json) {
                    Some(metadata) => (metadata, Some(reason)),
                    None => return Err(Error::Unsupported(reason)),
                },
                parsed => (parsed?, None),
            };
            let locator = Arc::new(Locator::new(&file, &metadata.location)?);
            let location = locator.absolute(&metadata.location)?.real();
            let metadata_file = locator.real(file);
            let table = Table { name, metadata, metadata_file, location, storage, pointer, json, locator };
            let Some(reason) = why_opaque else { return Ok(table) };
            let outside = table.outside_folders();
            let folders = Folders { table_uuid: table.metadata.table_uuid, location: table.location, outside };
            Err(Error::Opaque { reason, folders: Box::new(folders) })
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

    /// The folders outside its location that the table's properties, or a symlink, send files to.
    pub fn outside_folders(&self) -> Vec<Place> {
        let folders = self.data_folders().into_iter().chain(self.metadata_folders()).map(|folder| folder.real());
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
