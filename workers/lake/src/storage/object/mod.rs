//! S3, GCS and Azure as one storage.
//!
//! The clients are our own because `object_store`'s end a whole listing at one key with `//` or a control character,
//! and cannot address such a key at all.

mod azure;
mod batch;
mod bucket;
mod delete_tags;
mod gcs;
mod grants;
mod listing;
mod parts;
mod removal;
mod s3;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use icesweep_settings::Properties;

use self::bucket::Bucket;
use self::grants::Keyring;
pub(crate) use self::grants::{Grant, Vendor};
use super::{Child, Disposal, FileStat, Found, Parts, Skip, Storage, Transfer};
use crate::net::REQUESTS_AT_ONCE;
use crate::properties::misconfigured;
use crate::{Error, Place, Result, Traffic};

#[derive(Clone)]
pub(super) struct ObjectStores {
    keyring: Arc<Keyring>,
    traffic: Arc<Traffic>,
}

impl ObjectStores {
    pub(super) fn new(
        properties: Properties,
        traffic: Arc<Traffic>,
        vendor: Option<Arc<dyn Vendor>>,
        grants: Option<Vec<Grant>>,
    ) -> Self {
        ObjectStores { keyring: Arc::new(Keyring::new(properties, traffic.clone(), vendor, grants)), traffic }
    }

    /// Does `work` with the bucket and key of `place`, and once more with new credentials if those are refused.
    async fn on<'a, T, F>(
        &self,
        operation: &'static str,
        place: &'a Place,
        work: impl Fn(Arc<dyn Bucket>, &'a str) -> F,
    ) -> Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let failed = |cause| Error::Storage { operation, place: place.clone(), cause };
        let object = place.object().filter(|_| !place.has_dot_segments());
        let object = object.ok_or_else(|| failed(misconfigured("an object store cannot address it")))?;
        let bucket = self.keyring.bucket(place, object).await?;
        let is_refused = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
        match work(bucket.clone(), object.key).await {
            Err(error) if is_refused(&error) && self.keyring.renew(&bucket).await => {}
            outcome => return outcome.map_err(failed),
        }
        work(self.keyring.bucket(place, object).await?, object.key).await.map_err(failed)
    }

    async fn get(&self, file: &Place, range: Option<&Range<u64>>) -> Result<Vec<u8>> {
        let get =
            async |file: Place| self.on("read", &file, |bucket, key| async move { bucket.get(key, range).await }).await;
        match (get(file.clone()).await, file.spellings().nth(1)) {
            (Err(error), Some(plain)) if !error.is_retryable() => get(plain).await,
            (outcome, _) => outcome,
        }
    }

    async fn head(&self, file: &Place) -> Result<Option<FileStat>> {
        match self.on("look at", file, |bucket, key| async move { bucket.head(key).await }).await {
            Err(error) if error.missing_file().is_some() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn head_any_spelling(&self, file: Place) -> Result<Option<FileStat>> {
        match (self.head(&file).await, file.spellings().nth(1)) {
            (Ok(None), Some(plain)) => self.head(&plain).await,
            (Err(error), Some(plain)) if !error.is_retryable() => self.head(&plain).await,
            (outcome, _) => outcome,
        }
    }

    async fn put(&self, file: &Place, contents: &Bytes, only_if_absent: bool) -> Result<bool> {
        self.on("write", file, |bucket, key| async move { bucket.put(key, contents.clone(), only_if_absent).await })
            .await
    }
}

fn false_if_missing(outcome: Result<bool>) -> Result<bool> {
    outcome.or_else(|error| if error.missing_file().is_some() { Ok(false) } else { Err(error) })
}

#[async_trait]
impl Storage for ObjectStores {
    async fn read(&self, file: &Place) -> Result<Vec<u8>> {
        self.get(file, None).await
    }

    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>> {
        self.read_range(file, 0..length).await
    }

    async fn read_range(&self, file: &Place, range: Range<u64>) -> Result<Vec<u8>> {
        let mut contents = self.get(file, Some(&range)).await?;
        contents.truncate(range.end.saturating_sub(range.start) as usize);
        Ok(contents)
    }

    async fn write_parts(&self, file: &Place, parts: Parts) -> Result<()> {
        self.put_in_parts(file, parts).await
    }

    async fn stat(&self, files: Vec<Place>) -> Result<Vec<Option<FileStat>>> {
        futures::stream::iter(files)
            .map(|file| self.head_any_spelling(file))
            .buffered(REQUESTS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn children(&self, folder: &Place) -> Result<Option<Vec<Child>>> {
        self.list_children(folder, None).await
    }

    fn walk(&self, folder: &Place, skip: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
        listing::walk(self.clone(), folder, skip)
    }

    async fn create(&self, file: &Place, contents: Vec<u8>) -> Result<bool> {
        let contents = Bytes::from(contents);
        // A try that was repeated finds its own first write.
        Ok(self.put(file, &contents, true).await? || self.read(file).await? == contents)
    }

    async fn replace(&self, file: &Place, contents: Vec<u8>) -> Result<()> {
        self.put(file, &contents.into(), false).await.map(drop)
    }

    async fn delete(&self, files: Vec<Place>) -> Vec<Result<()>> {
        self.delete_all(&files).await
    }

    async fn move_files(&self, moves: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        self.move_all(moves).await
    }

    async fn copy_files(&self, copies: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        futures::stream::iter(copies)
            .map(|(from, to)| self.copy_new(from, to))
            .buffered(REQUESTS_AT_ONCE)
            .collect()
            .await
    }

    async fn remove_empty_folders(&self, _: &Place) {}

    async fn has_folder(&self, folder: &Place) -> Result<bool> {
        Ok(self.list_children(folder, Some(1)).await?.is_some())
    }

    async fn write_unique(&self, file: &Place, contents: Vec<u8>) -> Result<()> {
        self.replace(file, contents).await
    }

    async fn true_spelling(&self, file: Place) -> Result<Place> {
        if !file.is_odd() {
            return Ok(file);
        }
        match self.head(&file).await {
            Ok(Some(_)) => Ok(file),
            Err(error) if error.is_retryable() => Err(error),
            Ok(None) | Err(_) => Ok(file.tidied()),
        }
    }

    async fn disposal(&self, file: &Place) -> Result<Disposal> {
        self.on("look at", file, |bucket, _| async move { Ok(bucket.disposal()) }).await
    }

    async fn has_delete_tags(&self, file: &Place) -> Result<bool> {
        false_if_missing(
            self.on("read the tags of", file, |bucket, key| async move { bucket.has_delete_tags(key).await }).await,
        )
    }

    async fn remove_delete_tags(&self, file: &Place) -> Result<bool> {
        let untagged = self.on("untag", file, |bucket, key| async move { bucket.remove_delete_tags(key).await }).await;
        false_if_missing(untagged.map(|()| true))
    }

    /// Some stores take the condition and ignore it, so only trying tells.
    async fn enforces_create(&self, folder: &Place) -> Result<bool> {
        // Where nothing may be deleted, one probe is used again and again.
        let may_delete = self.disposal(folder).await? == Disposal::Delete;
        let suffix = if may_delete { uuid::Uuid::new_v4() } else { uuid::Uuid::nil() };
        let probe = folder.join(&format!(".icesweep-probe-{suffix}"));
        self.put(&probe, &Bytes::from_static(b"1"), false).await?;
        let second = self.put(&probe, &Bytes::from_static(b"2"), true).await;
        self.delete_all(may_delete.then_some(probe).as_slice()).await;
        match second {
            Err(Error::Storage { cause, .. }) if cause.kind() == ErrorKind::Unsupported => Ok(false),
            was_written => Ok(!was_written?),
        }
    }
}
