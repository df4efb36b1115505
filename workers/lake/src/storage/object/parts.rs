//! Writes a large object in parts, so that it is never whole in memory.

use futures::{StreamExt, TryStreamExt};

use super::ObjectStores;
use crate::storage::{PART_BYTES, Parts, write_failed};
use crate::{Place, Result};

impl ObjectStores {
    pub(super) async fn put_in_parts(&self, file: &Place, mut parts: Parts) -> Result<()> {
        let first = parts.try_next().await.map_err(|cause| write_failed(file, cause))?.unwrap_or_default();
        if first.len() < PART_BYTES {
            return self.put(file, &first, false).await.map(drop);
        }
        let begun = self.on("write", file, |bucket, key| async move {
            bucket.begin_parts(key).await.map(|upload| (upload, bucket.parts_at_once()))
        });
        let (upload, at_once) = begun.await?;
        let parts = futures::stream::iter([Ok(first)]).chain(parts).boxed();
        let (outcome, upload) = (self.put_each(file, &upload, parts, at_once).await, &upload);
        if outcome.is_err() {
            // Parts that are left behind are paid for, and no listing shows them.
            let _ = self.on("write", file, |bucket, key| async move { bucket.abort_parts(key, upload).await }).await;
        }
        outcome
    }

    async fn put_each(&self, file: &Place, upload: &str, parts: Parts, at_once: usize) -> Result<()> {
        let puts = parts.enumerate().map(|(number, part)| async move {
            let part = &part.map_err(|cause| write_failed(file, cause))?;
            self.on(
                "write",
                file,
                |bucket, key| async move { bucket.put_part(key, upload, number, part.clone()).await },
            )
            .await
        });
        let sent: &Vec<String> = &puts.buffered(at_once).try_collect().await?;
        self.on("write", file, |bucket, key| async move { bucket.complete_parts(key, upload, sent).await }).await
    }
}
