//! Honours `write.metadata.delete-after-commit.enabled`, as the table's own writers do.

use std::sync::Arc;

use icesweep_lake::metadata::is_metadata_name;
use icesweep_lake::{Place, Table};

use super::cleared::{self, Observation};
use super::permit::Permit;
use super::trash;
use crate::error::Failures;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Kind, Settlement};
use crate::reachability::live::LiveSet;
use crate::safety::{Guarded, reload};
use crate::{Job, Result};

/// Deletes the versions that a commit on `base` has pushed out of the metadata log.
pub(crate) async fn delete(job: &Job, guarded: &Guarded, base: &Table) -> Result<()> {
    let is_wanted = base
        .property("write.metadata.delete-after-commit.enabled")
        .is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    // Another catalog's log, or another owner's, may name them.
    if !is_wanted || !job.settings(base).gc_enabled()? || !guarded.divergent().is_empty() || guarded.owner.is_some() {
        return Ok(());
    }
    let (head, live) = metadata_of_head(job, base).await?;
    let has_left =
        |file: &Place| is_metadata_name(file.name()) && live.scope.owns(file) && live.hold_on(file).is_none();
    let files: Vec<Place> = base.logged_metadata_files().filter(has_left).collect();
    let stats = job.storage.stat(files.clone()).await?;
    let files =
        files.into_iter().zip(stats).filter_map(|(file, stat)| Some(Entry::new(file, stat?.size, Kind::Metadata)));

    let mut failures = Failures::default();
    for batch in
        (Plan { files: files.collect(), ..Plan::default() }).into_batches(&head, trash::for_job(job, guarded).await?)
    {
        let id = job.journal.record(&batch, false).await?;
        let (live, unbroken) = loop {
            let permit = Permit::wait(job).await?;
            let (_, live) = metadata_of_head(job, base).await?;
            if let Some(unbroken) = permit.unbroken(job) {
                break (live, unbroken);
            }
        };
        let candidates: Vec<_> =
            batch.unsettled().map(|(index, file)| (index, file, Observation::JustRecorded)).collect();
        let (cleared, mut outcomes) = cleared::check(&batch, &candidates, &live, false, None);
        outcomes.extend(cleared::remove(job, cleared, unbroken, &mut failures).await?);
        job.journal.settle(id, Settlement { outcomes, ..Settlement::default() }).await?;
    }
    failures.into_result("deleted")
}

/// No snapshot names a metadata file, so no manifest is read.
async fn metadata_of_head(job: &Job, base: &Table) -> Result<(Arc<Table>, LiveSet)> {
    let head = reload(job, base).await?;
    let mut live = LiveSet::empty(job, &head)?;
    live.add_snapshots(&head, Vec::new(), &job.report).await?;
    Ok((head, live))
}
