//! Sends each call to local disk or to an object store, by its place.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use icesweep_settings::Properties;

use super::object::{Grant, ObjectStores, Vendor};
use super::{Child, Disposal, FileStat, Found, Parts, Skip, Storage, Transfer};
use crate::catalog::SecretSources;
use crate::manifest::ManifestCache;
use crate::{Place, Result, Traffic};

/// What one job reaches files through, whichever catalog names them.
#[derive(Clone)]
pub struct Access {
    pub disk: Arc<dyn Storage>,
    pub traffic: Arc<Traffic>,
    pub cache: Option<Arc<ManifestCache>>,
    pub secrets: Arc<SecretSources>,
}

impl Access {
    /// With no rate limits, no cache and no secrets.
    pub fn new(disk: Arc<dyn Storage>) -> Self {
        Access { disk, traffic: Arc::default(), cache: None, secrets: Arc::default() }
    }

    pub fn storage(&self, properties: &Properties) -> Arc<dyn Storage> {
        self.vended_storage(properties, None, Some(Vec::new()))
    }

    /// `vendor` is asked for grants if none are given, and whenever they run out.
    pub(crate) fn vended_storage(
        &self,
        properties: &Properties,
        vendor: Option<Arc<dyn Vendor>>,
        grants: Option<Vec<Grant>>,
    ) -> Arc<dyn Storage> {
        let objects = ObjectStores::new(properties.clone(), self.traffic.clone(), vendor, grants);
        Arc::new(Stores { disk: self.disk.clone(), objects, traffic: self.traffic.clone() })
    }
}

struct Stores {
    disk: Arc<dyn Storage>,
    objects: ObjectStores,
    traffic: Arc<Traffic>,
}

impl Stores {
    fn of(&self, place: &Place) -> &dyn Storage {
        if place.local_path().is_some() { self.disk.as_ref() } else { &self.objects }
    }

    /// Each run of items that are all on disk, or all not.
    fn runs<T>(&self, items: Vec<T>, place: fn(&T) -> &Place) -> Vec<(&dyn Storage, Vec<T>)> {
        let is_local = |item: &T| place(item).local_path().is_some();
        let mut runs: Vec<(&dyn Storage, Vec<T>)> = Vec::new();
        for item in items {
            match runs.last_mut() {
                Some((_, run)) if run.first().map(is_local) == Some(is_local(&item)) => run.push(item),
                _ => runs.push((self.of(place(&item)), vec![item])),
            }
        }
        runs
    }
}

#[async_trait]
impl Storage for Stores {
    async fn read(&self, file: &Place) -> Result<Vec<u8>> {
        self.of(file).read(file).await
    }

    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>> {
        self.of(file).read_start(file, length).await
    }

    async fn read_range(&self, file: &Place, range: Range<u64>) -> Result<Vec<u8>> {
        self.of(file).read_range(file, range).await
    }

    async fn write_parts(&self, file: &Place, parts: Parts) -> Result<()> {
        self.of(file).write_parts(file, parts).await
    }

    async fn stat(&self, files: Vec<Place>) -> Result<Vec<Option<FileStat>>> {
        let mut stats = Vec::new();
        for (storage, run) in self.runs(files, |file| file) {
            stats.extend(storage.stat(run).await?);
        }
        Ok(stats)
    }

    async fn children(&self, folder: &Place) -> Result<Option<Vec<Child>>> {
        self.of(folder).children(folder).await
    }

    fn walk(&self, folder: &Place, skip: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
        self.of(folder).walk(folder, skip)
    }

    async fn create(&self, file: &Place, contents: Vec<u8>) -> Result<bool> {
        self.of(file).create(file, contents).await
    }

    async fn replace(&self, file: &Place, contents: Vec<u8>) -> Result<()> {
        self.of(file).replace(file, contents).await
    }

    async fn delete(&self, files: Vec<Place>) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for (storage, run) in self.runs(files, |file| file) {
            // An object store paces its own requests.
            match self.traffic.delete_rate().filter(|_| run.iter().all(|file| file.local_path().is_some())) {
                None => results.extend(storage.delete(run).await),
                Some(rate) => {
                    for files in run.chunks(rate) {
                        self.traffic.pace_deletes(files.len()).await;
                        results.extend(storage.delete(files.to_vec()).await);
                    }
                }
            }
        }
        results
    }

    async fn move_files(&self, moves: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        let mut results = Vec::new();
        for (storage, run) in self.runs(moves, |(from, _)| from) {
            results.extend(storage.move_files(run).await);
        }
        results
    }

    async fn copy_files(&self, copies: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        let mut results = Vec::new();
        for (storage, run) in self.runs(copies, |(from, _)| from) {
            results.extend(storage.copy_files(run).await);
        }
        results
    }

    async fn remove_empty_folders(&self, folder: &Place) {
        self.of(folder).remove_empty_folders(folder).await;
    }

    async fn has_folder(&self, folder: &Place) -> Result<bool> {
        self.of(folder).has_folder(folder).await
    }

    async fn write_unique(&self, file: &Place, contents: Vec<u8>) -> Result<()> {
        self.of(file).write_unique(file, contents).await
    }

    async fn true_spelling(&self, file: Place) -> Result<Place> {
        self.of(&file).true_spelling(file).await
    }

    async fn enforces_create(&self, folder: &Place) -> Result<bool> {
        self.of(folder).enforces_create(folder).await
    }

    async fn disposal(&self, file: &Place) -> Result<Disposal> {
        self.of(file).disposal(file).await
    }

    async fn has_delete_tags(&self, file: &Place) -> Result<bool> {
        self.of(file).has_delete_tags(file).await
    }

    async fn remove_delete_tags(&self, file: &Place) -> Result<bool> {
        self.of(file).remove_delete_tags(file).await
    }

    /// Under a rate limit, few enough that the checks before them stay fresh.
    fn batch_size(&self, folder: &Place) -> usize {
        self.traffic
            .delete_rate()
            .map_or(usize::MAX, |rate| rate.saturating_mul(5))
            .min(self.of(folder).batch_size(folder))
    }
}
