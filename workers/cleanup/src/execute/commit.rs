//! The one commit loop: send a change, find out what became of it, and plan again if another writer came first.

use std::sync::Arc;
use std::time::Duration;

use icesweep_lake::Table;
use icesweep_lake::catalog::Commit;
use icesweep_lake::metadata::Change;

use crate::safety::reload;
use crate::{Error, Job, Phase, Result};

const FIRST_WAIT: Duration = Duration::from_millis(10);

/// What an action wants to commit.
pub(crate) trait Proposal {
    const TRIES: u32 = 8;

    /// The change to send. `base` is the version that was last planned against.
    async fn draft(&mut self, job: &Job, base: &Table) -> Result<Change>;

    /// The last draft will never land. Plans again from `head`, and says whether anything is left to commit.
    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool>;

    /// The last draft may have landed, whatever follows.
    fn doubt(&mut self) {}
}

/// A version of a table that its catalog can commit to safely.
pub(crate) struct Committer<'a> {
    job: &'a Job,
    base: Arc<Table>,
}

impl<'a> Committer<'a> {
    pub(crate) async fn open(job: &'a Job, base: Arc<Table>) -> Result<Self> {
        job.catalog.check_can_commit(&base).await?;
        Ok(Committer { job, base })
    }

    /// Returns the version on which the commit landed, or `None` if other writers left nothing to commit. Either way,
    /// no commit that it sent is still undecided.
    pub(crate) async fn commit<P: Proposal>(mut self, proposal: &mut P) -> Result<Option<Arc<Table>>> {
        let job = self.job;
        for tries in 0..P::TRIES {
            let change = proposal.draft(job, &self.base).await?;
            let Sent::Overtaken(head) = send(job, &self.base, &change, tries, || proposal.doubt()).await? else {
                return Ok(Some(self.base));
            };
            if !proposal.rebase(job, &head).await? {
                return Ok(None);
            }
            self = Committer::open(job, head).await?;
        }
        Err(Error::TooManyConflicts(P::TRIES))
    }
}

enum Sent {
    Landed,
    /// It did not land and never will. This is the head to plan against.
    Overtaken(Arc<Table>),
}

/// Fails while the commit's fate is still open.
async fn send(job: &Job, base: &Table, change: &Change, earlier_tries: u32, on_doubt: impl FnOnce()) -> Result<Sent> {
    job.report.begin_in(Phase::Commit, "committing", 0);
    job.journal.permit().await?;
    let doubt = match job.catalog.commit(base, change, job.now_ms).await? {
        Commit::Applied => return Ok(Sent::Landed),
        Commit::Conflict => None,
        Commit::Unknown(cause) => Some(cause),
    };
    tokio::time::sleep(FIRST_WAIT * 2u32.pow(earlier_tries % 8)).await;
    let head = reload(job, base).await;
    // A request that was sent twice conflicts with itself, which only the head shows.
    if doubt.is_some() || head.is_err() {
        on_doubt();
    }
    match (head, doubt) {
        (Ok(head), Some(_)) if change.is_in(&head)? => Ok(Sent::Landed),
        (Ok(head), Some(cause)) if job.catalog.may_still_land(base, &head) => Err(Error::CommitUnknown(cause)),
        (Ok(head), _) => Ok(Sent::Overtaken(head)),
        (Err(Error::Lake(_)), Some(cause)) => Err(Error::CommitUnknown(cause)),
        (Err(error), _) => Err(error),
    }
}
