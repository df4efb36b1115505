//! A check is only as good as the lease under which it was made.

use crate::{Job, Result};

/// Leave to change the table. It ends with the first break in the job's lease, so that whatever was checked before a
/// wait has to be checked again after it.
#[derive(Clone, Copy)]
pub(super) struct Permit {
    term: u64,
}

impl Permit {
    /// The wait can last as long as an outage.
    pub(super) async fn wait(job: &Job) -> Result<Self> {
        loop {
            job.journal.permit().await?;
            if let Some(term) = job.journal.lease_term() {
                return Ok(Permit { term });
            }
        }
    }

    /// `None` if the lease has lapsed since the wait, even if it has been renewed. Nothing may be awaited between
    /// this and the deletes.
    pub(super) fn unbroken(self, job: &Job) -> Option<Unbroken> {
        (job.journal.lease_term() == Some(self.term)).then_some(Unbroken(()))
    }
}

/// Proof that the checks and the lease are both current.
pub(super) struct Unbroken(());

impl Unbroken {
    /// A job's own new files need no lease while no commit can have named them.
    pub(super) const NEVER_COMMITTED: Unbroken = Unbroken(());
}
