//! Commits a `replace` snapshot, for all three rewrites.

use std::sync::Arc;
use std::time::Instant;

use icesweep_lake::manifest::Totals;
use icesweep_lake::manifest::replace::{ListedManifest, LiveFile, Merge, Merged, PartitionType, Replacement, Scribe};
use icesweep_lake::metadata::{Change, NewSnapshot};
use icesweep_lake::{Place, Table};
use icesweep_settings::{duration, names};

use crate::actions::rewrite::basis::size_property;
use crate::actions::rewrite::plan::contents::current_snapshot;
use crate::actions::rewrite::resources;
use crate::execute::outputs::Outputs;
use crate::execute::pending_snapshots::{Recorded, settle};
use crate::execute::{Committer, Proposal, old_versions};
use crate::journal::plan::Plan;
use crate::journal::{Batch, Entry, PendingSnapshot};
use crate::reachability::retention::REWRITE_MARK;
use crate::safety::{Guarded, reload};
use crate::{Error, Job, Phase, Result};

/// In the summary of each snapshot that a rewrite commits.
pub(crate) const PROCESS_KEY: &str = "icesweep.process-id";
/// What a manifest takes in memory, for each of its bytes.
const MANIFEST_GROWTH: u64 = 16;

/// Some manifests of one spec, and what changes as they are merged.
pub(crate) struct Edit {
    pub types: Arc<PartitionType>,
    pub holds_deletes: bool,
    pub manifests: Vec<ListedManifest>,
    pub removed: Vec<Arc<LiveFile>>,
    pub added: Vec<Arc<LiveFile>>,
}

/// What a rewrite wants to change.
pub(crate) trait Rewrite {
    /// Gives up what no longer holds at `head`, and says whether anything is left.
    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool>;

    /// All those of the snapshot that it was last based on.
    fn manifests(&self) -> &[ListedManifest];

    fn totals(&self) -> Option<Totals>;

    fn edits(&self) -> Vec<Edit>;

    /// What the journal is to say of the commit.
    fn entries(&self, merged: &[Merged]) -> Vec<Entry>;
}

pub(crate) fn manifest_target(table: &Table) -> Result<u64> {
    size_property(table, "commit.manifest.target-size-bytes", 8 << 20)
}

/// `head` is the version that `rewrite` was last based on. Returns the journal's entries for what landed, which are
/// none if writers left nothing to commit.
pub(crate) async fn commit(
    job: &Job,
    (guarded, mut head): (&Guarded, Arc<Table>),
    outputs: &Outputs,
    rewrite: &mut impl Rewrite,
    started: Instant,
) -> Result<Vec<Entry>> {
    if !job.catalog.is_head(&head).await? {
        head = reload(job, &head).await?;
        if !rewrite.rebase(job, &head).await? {
            return Ok(Vec::new());
        }
    }
    // One id for all tries, so that merged manifests can serve again.
    let snapshot_id = NewSnapshot::random_id();
    let mut replace = Replace {
        outputs,
        rewrite,
        started,
        snapshot_id,
        merged: Vec::new(),
        list: None,
        drafted: Recorded::new(),
        has_landed: false,
    };
    let outcome = Committer::open(job, head).await?.commit(&mut replace).await;
    let Replace { merged, list, drafted, has_landed, .. } = replace;
    if !has_landed && !matches!(outcome, Ok(Some(_))) {
        let settled =
            if outputs.is_in_doubt() { Ok(Recorded::new()) } else { settle(job, drafted, |_| Some(false)).await };
        return outcome.and(settled).map(|_| Vec::new());
    }
    let manifests = merged.iter().flat_map(|merged| &merged.written).map(|(place, ..)| place.clone());
    let added = merged.iter().flat_map(|merged| &merged.merge.added).map(|file| file.entry.place.clone());
    outputs.note_committed(manifests.chain(added).chain(list));
    job.report.note("snapshot-id", snapshot_id);
    let entries = drafted.iter().flat_map(|(_, batch)| batch.entries.clone()).collect();
    settle(job, drafted, |_| Some(true)).await?;
    if let Some(base) = outcome? {
        old_versions::delete(job, guarded, &base).await?;
    }
    Ok(entries)
}

struct Replace<'a, R> {
    outputs: &'a Outputs,
    rewrite: &'a mut R,
    started: Instant,
    snapshot_id: i64,
    /// These three are of the latest draft.
    merged: Vec<Merged>,
    list: Option<Place>,
    drafted: Recorded,
    /// Set if the table has the snapshot although its catalog refused it, as when a proxy sends a request twice.
    has_landed: bool,
}

impl<R: Rewrite> Proposal for Replace<'_, R> {
    /// Giving up would throw much work away, and a stream can win many races in a row.
    const TRIES: u32 = 40;

    async fn draft(&mut self, job: &Job, base: &Table) -> Result<Change> {
        let (edits, scribe) = (self.rewrite.edits(), &JobScribe { job, outputs: self.outputs });
        job.report.begin_in(Phase::Commit, "writing manifests", edits.iter().map(|edit| edit.manifests.len()).sum());
        job.journal.permit().await?;
        let (target_bytes, verifies) = (manifest_target(base)?, job.operator_settings().flag(&names::VERIFY_REWRITES)?);
        let mut earlier = std::mem::take(&mut self.merged);
        for Edit { types, holds_deletes, manifests, removed, added } in edits {
            let bytes: u64 = manifests.iter().fold(0, |sum, listed| sum.saturating_add(listed.size()));
            let wanted = bytes.saturating_mul(MANIFEST_GROWTH).max(added.len() as u64 * 4_096);
            let share = resources::reserve_soon(bytes, wanted).await;
            let (snapshot_id, memory_bytes) = (self.snapshot_id, share.bytes);
            let merge = Merge {
                types,
                holds_deletes,
                manifests,
                removed,
                added,
                snapshot_id,
                target_bytes,
                memory_bytes,
                verifies,
            };
            self.merged.push(match earlier.iter().position(|merged| merged.serves(&merge, base)) {
                Some(index) => earlier.swap_remove(index),
                None => base.merge_manifests(merge, scribe).await?,
            });
        }
        let parent = current_snapshot(base)?;
        let summary = [("snapshot.producer", REWRITE_MARK.to_owned()), (PROCESS_KEY, job.process_id.to_string())];
        let replacement = Replacement {
            snapshot_id: self.snapshot_id,
            parent,
            manifests: self.rewrite.manifests(),
            merged: &self.merged,
            totals: self.rewrite.totals(),
            summary: summary.map(|(name, value)| (name.to_owned(), value)).into(),
        };
        let now_ms = job.now_ms.saturating_add(duration::millis(self.started.elapsed()));
        let (snapshot, list) = base.draft_replacement(replacement, now_ms, scribe).await?;
        self.list = Some(list);
        let succession = Some(PendingSnapshot { snapshot_id: self.snapshot_id, parent_id: parent.snapshot_id });
        let plan = Plan { files: self.rewrite.entries(&self.merged).into_iter().collect(), ..Plan::default() };
        for batch in plan.into_batches(base, None) {
            let batch = Batch { succession, ..batch };
            self.drafted.push((job.journal.record(&batch, false).await?, batch));
            job.report.advance(0);
        }
        Ok(Change { snapshot: Some(snapshot), ..Change::default() })
    }

    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        self.has_landed = head.metadata.snapshots.iter().any(|snapshot| snapshot.snapshot_id == self.snapshot_id);
        if self.has_landed {
            self.outputs.doubt();
            return Ok(false);
        }
        settle(job, std::mem::take(&mut self.drafted), |_| Some(false)).await?;
        self.rewrite.rebase(job, head).await
    }

    fn doubt(&mut self) {
        self.outputs.doubt();
    }
}

struct JobScribe<'a> {
    job: &'a Job,
    outputs: &'a Outputs,
}

impl Scribe for JobScribe<'_> {
    type Error = Error;

    async fn announce(&self, file: &Place) -> Result<()> {
        self.outputs.reserve(std::slice::from_ref(file)).await
    }

    async fn advance(&self) -> Result<()> {
        self.job.report.advance(1);
        Ok(self.job.journal.permit().await?)
    }

    fn mismatch(&self, problem: String) -> Error {
        Error::Mismatch(problem)
    }
}
