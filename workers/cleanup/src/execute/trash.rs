//! The trash: `<location>/.icesweep-trash/<process id>/`, with each file at its path below the location.
//!
//! The name is hidden, so neither icesweep nor Spark sweeps it.

use std::collections::HashSet;

use icesweep_lake::storage::{Disposal, Transfer};
use icesweep_lake::{self as lake, Place, Table};
use icesweep_settings::names;

use crate::journal::{Batch, Entry, Trash};
use crate::safety::Guarded;
use crate::{Error, Job, Result};

pub(crate) fn root(location: &Place) -> Place {
    location.join(".icesweep-trash")
}

/// Where this job's files move to, if the table has a trash.
pub(crate) async fn for_job(job: &Job, guarded: &Guarded) -> Result<Option<Trash>> {
    let retention = guarded.settings.duration(&names::TRASH_RETENTION)?;
    if !retention.is_zero() && job.storage.disposal(&guarded.table.location).await? != Disposal::Delete {
        return Err(Error::Refused(format!(
            "files cannot move to a trash while s3.delete-enabled is false; set {}=0, and let the lifecycle rule's \
             delay be the time to change your mind",
            names::TRASH_RETENTION.name
        )));
    }
    let folder = root(&guarded.table.location).join(&job.process_id.to_string());
    Ok((!retention.is_zero()).then_some(Trash { folder, retention }))
}

pub(crate) fn place_of(batch: &Batch, entry: &Entry) -> Option<Place> {
    let folder = &batch.trash.as_ref()?.folder;
    Some(match entry.place.below(&batch.table_location) {
        // Two keys may share one plain spelling.
        _ if entry.place.is_odd() => {
            let hash = xxhash_rust::xxh3::xxh3_128(entry.place.to_string().as_bytes());
            folder.join(&format!(".odd/{hash:032x}/{}", entry.place.name()))
        }
        Some(path) => folder.join(path),
        None => folder.join(".outside").join(entry.place.as_str().replacen("://", "/", 1).trim_start_matches('/')),
    })
}

/// Where an expiry keeps the metadata file that still lists the expired snapshots. Its first batch owns the copy.
pub(crate) fn metadata_copy(batch: &Batch) -> Option<Place> {
    let (trash, base) = batch.trash.as_ref().zip(batch.base_metadata.as_ref()).filter(|_| !batch.removal.is_empty())?;
    Some(trash.folder.join(".before").join(base.name()))
}

/// Copies the head's metadata into the trash of each expiry that is about to land. The table's own copy may be swept.
pub(crate) async fn keep_metadata(job: &Job, head: &Table, batches: impl Iterator<Item = &Batch>) -> Result<()> {
    let targets: HashSet<Place> = batches.filter_map(metadata_copy).collect();
    let copies = targets.into_iter().map(|target| (head.metadata_file.clone(), target)).collect();
    for result in job.storage.copy_files(copies).await {
        result?;
    }
    Ok(())
}

/// Says for each file whether the trash had it. The trash keeps its copy, which makes a late move do nothing.
pub(crate) async fn copy_back(job: &Job, batch: &Batch, indexes: &[usize]) -> Vec<lake::Result<bool>> {
    let entries = indexes.iter().map(|index| &batch.entries[*index]);
    let copies: Option<Vec<_>> = entries.map(|entry| Some((place_of(batch, entry)?, entry.place.clone()))).collect();
    let Some(copies) = copies else { return indexes.iter().map(|_| Ok(false)).collect() };
    let results = job.storage.copy_files(copies).await;
    results.into_iter().map(|result| result.map(|transfer| transfer != Transfer::NoSource)).collect()
}

pub(crate) async fn tidy(job: &Job, batch: &Batch) {
    if batch.trash.is_some() {
        job.storage.remove_empty_folders(&root(&batch.table_location)).await;
    }
}
