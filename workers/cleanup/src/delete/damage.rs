//! The last line of defence: a writer broke the rules and committed a file just as it was being removed.

use icesweep_lake::{Place, Table};

use crate::files::Files;
use crate::journal::{Batch, BatchId, Outcome, Settlement, State};
use crate::live::LiveSet;
use crate::{Error, Job, Report, Result, trash};

/// A batch whose files have been removed. A sweep keeps all of them until it ends, so its entries are packed.
pub(super) struct Done {
    id: BatchId,
    batch: Batch,
    entries: Files,
}

impl Done {
    pub(super) fn new(id: BatchId, mut batch: Batch) -> Self {
        Done { id, entries: std::mem::take(&mut batch.entries).into_iter().collect(), batch }
    }
}

#[derive(Default)]
pub(super) struct Damage {
    restored: Vec<Place>,
    lost: Vec<Place>,
}

impl Damage {
    pub(super) fn into_error(self) -> Error {
        let example = self.lost.first().or(self.restored.first()).map(Place::to_string).unwrap_or_default();
        Error::Damage(format!(
            "the table needs {} of the removed files, such as {example}: {} restored from the trash, {} LOST. The \
             table is paused; check it with `icesweep table verify`, then `icesweep cluster resume --table TABLE`",
            self.restored.len() + self.lost.len(),
            self.restored.len(),
            self.lost.len()
        ))
    }
}

/// Fails if `head` needs a file that the job removed. `added` is the result of adding `head` to `live`.
pub(super) async fn check(
    job: &Job,
    head: &Table,
    live: &LiveSet,
    added: &Result<()>,
    done: &mut [Done],
) -> Result<()> {
    let mut damage = Damage::default();
    let mut missing = added.as_ref().err().and_then(Error::missing_file).cloned();
    let mut rebuilt = None;
    loop {
        let live = rebuilt.as_ref().unwrap_or(live);
        let restored_before = damage.restored.len();
        for done in done.iter_mut() {
            let needed = done.entries.iter().enumerate().filter(|(_, entry)| {
                matches!(entry.state, State::Deleted | State::Trashed)
                    && (live.needs(&entry.place) || missing.as_ref() == Some(&entry.place))
                    && !damage.lost.contains(&entry.place)
            });
            let needed: Vec<usize> = needed.map(|(index, _)| index).collect();
            if !needed.is_empty() {
                let mut batch = Batch { entries: done.entries.iter().collect(), ..done.batch.clone() };
                let more = put_back(job, done.id, &mut batch, &needed).await?;
                *done = Done::new(done.id, batch);
                damage.restored.extend(more.restored);
                damage.lost.extend(more.lost);
            }
        }
        if missing.is_none() || damage.restored.len() == restored_before {
            break;
        }
        // A manifest that is back may name more files that went.
        let mut live = LiveSet::empty(job, head)?;
        missing = live.add_table(head, &Report::default()).await.err().and_then(|error| error.missing_file().cloned());
        rebuilt = Some(live);
    }
    if damage.restored.is_empty() && damage.lost.is_empty() { Ok(()) } else { Err(damage.into_error()) }
}

/// Restores those of a batch's files that the trash has. It asks for no permit: putting a file back is always right.
pub(super) async fn put_back(job: &Job, id: BatchId, batch: &mut Batch, indexes: &[usize]) -> Result<Damage> {
    let mut damage = Damage::default();
    let mut outcomes = Vec::new();
    for (index, result) in indexes.iter().zip(trash::copy_back(job, batch, indexes).await) {
        let entry = &mut batch.entries[*index];
        if result? {
            entry.state = State::Restored;
            damage.restored.push(entry.place.clone());
        } else {
            entry.state = State::Deleted;
            damage.lost.push(entry.place.clone());
        }
        outcomes.push(Outcome::new(*index, entry.state, "the table needs it"));
    }
    job.journal.settle(id, Settlement { outcomes, ..Settlement::default() }).await?;
    Ok(damage)
}
