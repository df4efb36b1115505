//! Sends one commit, and finds out what became of it.

use std::sync::Arc;
use std::time::Duration;

use icesweep_lake::Table;
use icesweep_lake::catalog::Commit;
use icesweep_lake::metadata::Change;

use crate::{Error, Job, Result};

pub(crate) const TRIES: u32 = 8;
const FIRST_WAIT: Duration = Duration::from_millis(10);

pub(crate) enum Sent {
    Landed,
    /// It did not land and never will. This is the head to plan against.
    Overtaken(Arc<Table>),
}

/// Fails while the commit's fate is still open.
pub(crate) async fn send(job: &Job, base: &Table, change: &Change, earlier_tries: u32) -> Result<Sent> {
    job.report.begin("committing", 0);
    job.journal.permit().await?;
    let doubt = match job.catalog.commit(base, change, job.now_ms).await? {
        Commit::Applied => return Ok(Sent::Landed),
        Commit::Conflict => None,
        Commit::Unknown(cause) => Some(cause),
    };
    tokio::time::sleep(FIRST_WAIT * 2u32.pow(earlier_tries)).await;
    match (job.reload(base).await, doubt) {
        (Ok(head), Some(_)) if change.is_in(&head)? => Ok(Sent::Landed),
        (Ok(head), Some(cause)) if job.catalog.may_still_land(base, &head) => Err(Error::CommitUnknown(cause)),
        (Ok(head), _) => Ok(Sent::Overtaken(head)),
        (Err(Error::Lake(_)), Some(cause)) => Err(Error::CommitUnknown(cause)),
        (Err(error), _) => Err(error),
    }
}
