//! Reads of a lake on the coordinator's behalf.

use std::collections::BTreeSet;

use icesweep_cleanup::explain::{Explanation, explain};
use icesweep_cleanup::verify::{Verification, verify};
use icesweep_cleanup::{Error, Job, Result};
use icesweep_proto::fit_message;
use icesweep_proto::v1::errand_result::Result as Answer;
use icesweep_proto::v1::{DamagedFile, Errand, ErrandResult, ExplainTableResponse, StorageShare, VerifyTableResponse};

use crate::journal::RemoteJournal;
use crate::{discovery, wire};

const DAMAGED_FILES_SHOWN: usize = 1_000;
const SNAPSHOTS_SHOWN: usize = 100;

pub(crate) async fn run(kind: Errand, job: &Job, journal: &RemoteJournal) -> Result<ErrandResult> {
    let result = match kind {
        Errand::Discover => {
            return Ok(ErrandResult { result: None, unread_tables: discovery::run(job, journal).await? });
        }
        Errand::LookUp => {
            journal.report_tables(vec![wire::table_report(&job.catalog.load(&job.table).await?)]).await?;
            None
        }
        Errand::Verify => Some(Answer::Verification(verification(verify(job).await?))),
        Errand::Explain => Some(Answer::Explanation(explanation(explain(job).await?))),
        Errand::Unspecified => return Err(unknown_work()),
    };
    Ok(ErrandResult { result, ..Default::default() })
}

pub(crate) fn unknown_work() -> Error {
    Error::Refused("this worker does not know that kind of job; is it out of date?".to_owned())
}

fn verification(found: Verification) -> VerifyTableResponse {
    let broken: BTreeSet<i64> = found.damaged.values().flat_map(|file| &file.snapshot_ids).copied().collect();
    let damaged_file_count = found.damaged.len() as i64;
    let damaged = found.damaged.into_iter().take(DAMAGED_FILES_SHOWN).map(|(place, file)| DamagedFile {
        path: place.to_string(),
        problem: fit_message(&file.problem),
        snapshot_ids: file.snapshot_ids.into_iter().take(SNAPSHOTS_SHOWN).collect(),
    });
    VerifyTableResponse {
        snapshot_count: found.snapshot_count as i64,
        file_count: found.file_count as i64,
        damaged_file_count,
        damaged_files: damaged.collect(),
        broken_snapshot_ids: broken.into_iter().collect(),
    }
}

fn explanation(found: Explanation) -> ExplainTableResponse {
    let shares = found.shares.into_iter().map(|share| StorageShare {
        holder: share.holder.to_owned(),
        name: share.name,
        file_count: share.files as i64,
        size_bytes: share.bytes.try_into().unwrap_or(i64::MAX),
        reclaimable: share.reclaimable,
    });
    let shares: Vec<StorageShare> = shares.collect();
    let bytes = |counts: fn(&&StorageShare) -> bool| {
        shares.iter().filter(counts).fold(0, |sum, share| share.size_bytes.saturating_add(sum))
    };
    ExplainTableResponse {
        total_bytes: bytes(|_| true),
        reclaimable_bytes: bytes(|share| share.reclaimable),
        note: found.notes.join("; "),
        shares,
    }
}
