//! Deletes in bulk, and moves made of a copy and a delete.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures::StreamExt;
use icesweep_settings::cause_chain;

use super::ObjectStores;
use super::bucket::Bucket;
use crate::net::{REQUESTS_AT_ONCE, backoff};
use crate::properties::misconfigured;
use crate::storage::Transfer;
use crate::{Error, Place, Result};

/// How often a key is sent while a bulk delete that works refuses it.
const DELETE_ROUNDS: u32 = 4;

/// Files that one request can delete, by their positions.
struct Bulk {
    bucket: Arc<dyn Bucket>,
    indexes: Vec<usize>,
}

/// How one file fared, and whether to send it again.
type Fate = (usize, Result<()>, bool);

impl ObjectStores {
    pub(super) async fn delete_all(&self, files: &[Place]) -> Vec<Result<()>> {
        let mut results: Vec<Result<()>> = files.iter().map(|_| Ok(())).collect();
        let mut left: Vec<usize> = (0..files.len()).collect();
        for round in 0..DELETE_ROUNDS {
            if round > 0 {
                tokio::time::sleep(backoff(round)).await;
            }
            let bulks = self.gather(files, std::mem::take(&mut left), &mut results).await;
            let deletes = futures::stream::iter(bulks).map(|bulk| self.delete_bulk(files, bulk));
            for (index, result, is_to_repeat) in deletes.buffer_unordered(REQUESTS_AT_ONCE).concat().await {
                results[index] = result;
                left.extend(is_to_repeat.then_some(index));
            }
            if left.is_empty() {
                break;
            }
        }
        results
    }

    async fn gather(&self, files: &[Place], indexes: Vec<usize>, results: &mut [Result<()>]) -> Vec<Bulk> {
        let mut bulks: Vec<Bulk> = Vec::new();
        for index in indexes {
            match self.on("delete", &files[index], |bucket, _| async { Ok(bucket) }).await {
                Ok(bucket) => {
                    let size = bucket.bulk_size().min(self.traffic.delete_rate().unwrap_or(usize::MAX));
                    match bulks.iter_mut().rfind(|bulk| Arc::ptr_eq(&bulk.bucket, &bucket)) {
                        Some(bulk) if bulk.indexes.len() < size => bulk.indexes.push(index),
                        _ => bulks.push(Bulk { bucket, indexes: vec![index] }),
                    }
                }
                Err(error) => results[index] = Err(error),
            }
        }
        bulks
    }

    async fn delete_bulk(&self, files: &[Place], Bulk { bucket, indexes }: Bulk) -> Vec<Fate> {
        self.traffic.pace_deletes(indexes.len()).await;
        let keys: Vec<&str> = indexes.iter().filter_map(|index| Some(files[*index].object()?.key)).collect();
        let failed =
            |index: usize, cause| Err(Error::Storage { operation: "delete", place: files[index].clone(), cause });
        let outcome = bucket.delete_many(&keys).await;
        let is_refused = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
        let was_refused = match &outcome {
            Ok(results) => results.iter().flatten().any(|result| result.as_ref().is_err_and(is_refused)),
            Err(error) => is_refused(error),
        };
        let is_renewed = was_refused && self.keyring.renew(&bucket).await;
        match outcome {
            Ok(Some(results)) => (indexes.into_iter().zip(results))
                .map(|(index, result)| match result {
                    Err(cause) if cause.kind() != ErrorKind::NotFound => (index, failed(index, cause), true),
                    _ => (index, Ok(()), false),
                })
                .collect(),
            Ok(None) => {
                let singles = futures::stream::iter(indexes).map(|index| self.delete_one(&files[index], index));
                singles.buffer_unordered(REQUESTS_AT_ONCE).collect().await
            }
            // The request has had its own retries.
            Err(cause) => {
                let copy = || io::Error::new(cause.kind(), cause_chain(&cause));
                indexes.into_iter().map(|index| (index, failed(index, copy()), is_renewed)).collect()
            }
        }
    }

    async fn delete_one(&self, file: &Place, index: usize) -> Fate {
        match self.on("delete", file, |bucket, key| async move { bucket.delete(key).await }).await {
            Err(error) if error.missing_file().is_none() => (index, Err(error), false),
            _ => (index, Ok(()), false),
        }
    }

    pub(super) async fn move_all(&self, moves: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        let sources: Vec<Place> = moves.iter().map(|(from, _)| from.clone()).collect();
        let copies = futures::stream::iter(moves).map(|(from, to)| self.copy_for_move(from, to));
        let mut results: Vec<Result<Transfer>> = copies.buffered(REQUESTS_AT_ONCE).collect().await;
        let copied = sources.into_iter().enumerate().filter(|(index, _)| matches!(results[*index], Ok(Transfer::Done)));
        let (indexes, sources): (Vec<usize>, Vec<Place>) = copied.unzip();
        for (index, deleted) in indexes.into_iter().zip(self.delete_all(&sources).await) {
            results[index] = deleted.map(|()| Transfer::Done);
        }
        results
    }

    /// `Done` if the target now holds the file, so that the source may go.
    async fn copy_for_move(&self, from: Place, to: Place) -> Result<Transfer> {
        match futures::try_join!(self.head(&from), self.head(&to))? {
            (None, None) => Ok(Transfer::NoSource),
            (None, Some(_)) => Ok(Transfer::Done),
            (Some(source), None) => self.copy(&from, source.size, &to).await,
            // A source older than its copy is left from a move that stopped halfway. A newer one has been put back.
            (Some(source), Some(copy)) => {
                let is_older = source.modified_ms.is_some() && source.modified_ms < copy.modified_ms;
                Ok(if is_older && source.size == copy.size { Transfer::Done } else { Transfer::TargetExists })
            }
        }
    }

    pub(super) async fn copy_new(&self, from: Place, to: Place) -> Result<Transfer> {
        match futures::try_join!(self.head(&from), self.head(&to))? {
            (None, _) => Ok(Transfer::NoSource),
            (Some(_), Some(_)) => Ok(Transfer::TargetExists),
            (Some(source), None) => self.copy(&from, source.size, &to).await,
        }
    }

    async fn copy(&self, from: &Place, size: u64, to: &Place) -> Result<Transfer> {
        let source = from.object().filter(|source| Some(source.scheme) == to.object().map(|target| target.scheme));
        let copy = self.on("copy to", to, |bucket, key| async move {
            bucket.copy(source.ok_or_else(|| misconfigured("the file is in another kind of store"))?, size, key).await
        });
        copy.await.map(|()| Transfer::Done)
    }
}
