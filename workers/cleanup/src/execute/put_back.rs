//! The last line of defence: a writer broke the rules and committed a file just as it was being removed.

use icesweep_lake::storage::Disposal;
use icesweep_lake::{self as lake, Place, Table};
use icesweep_settings::cause_chain;

use super::trash;
use crate::journal::files::Files;
use crate::journal::{Batch, BatchId, Entry, Health, Outcome, Settlement, State};
use crate::reachability::live::LiveSet;
use crate::{Error, Job, Report, Result};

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
    /// Those that could not be put back, and why.
    stuck: Vec<(Place, String)>,
}

impl Damage {
    fn files(&self) -> impl Iterator<Item = &Place> {
        self.beyond_help().chain(&self.restored)
    }

    fn beyond_help(&self) -> impl Iterator<Item = &Place> {
        self.lost.iter().chain(self.stuck.iter().map(|(place, _)| place))
    }

    pub(super) fn into_error(self) -> Error {
        let example = self.files().next().map(Place::to_string).unwrap_or_default();
        let stuck = self.stuck.first().map(|(_, cause)| {
            format!(", {} NOT YET RESTORED ({cause}; try `icesweep process restore`)", self.stuck.len())
        });
        Error::Damage(format!(
            "the table needs {} of the removed files, such as {example}: {} restored from the trash, {} LOST{}. The \
             table is paused; check it with `icesweep table verify`, then `icesweep cluster resume --table TABLE`",
            self.files().count(),
            self.restored.len(),
            self.lost.len(),
            stuck.unwrap_or_default()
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
                matches!(entry.state, State::Deleted | State::Trashed | State::Tagged)
                    && (live.needs(&entry.place) || missing.as_ref() == Some(&entry.place))
                    && !damage.beyond_help().any(|place| *place == entry.place)
            });
            let needed: Vec<usize> = needed.map(|(index, _)| index).collect();
            if !needed.is_empty() {
                let mut batch = Batch { entries: done.entries.iter().collect(), ..done.batch.clone() };
                let more = put_back(job, head, done.id, &mut batch, &needed).await;
                *done = Done::new(done.id, batch);
                damage.restored.extend(more.restored);
                damage.lost.extend(more.lost);
                damage.stuck.extend(more.stuck);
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
    if damage.files().next().is_none() { Ok(()) } else { Err(damage.into_error()) }
}

/// Puts the damage on record, and restores those of a batch's files that can be. It asks for no permit, since putting
/// a file back is always right, and nothing that goes wrong here may hide the damage.
pub(super) async fn put_back(job: &Job, head: &Table, id: BatchId, batch: &mut Batch, indexes: &[usize]) -> Damage {
    let example = indexes.first().map(|index| batch.entries[*index].place.to_string()).unwrap_or_default();
    let health = Health::DamagedByCleanup(format!("process {} found that {example} had been removed", job.process_id));
    // Side by side, so that a coordinator's outage does not keep the files from the table. If the record is refused,
    // the job's failure makes it.
    let (_, results) = futures::join!(job.journal.report_health(head, health), bring_back(job, batch, indexes));
    let mut damage = Damage::default();
    let mut outcomes = Vec::new();
    for (index, result) in indexes.iter().zip(results) {
        let entry = &mut batch.entries[*index];
        let (state, list) = match result {
            Ok(true) => (State::Restored, &mut damage.restored),
            Ok(false) => (State::Deleted, &mut damage.lost),
            Err(error) => {
                damage.stuck.push((entry.place.clone(), cause_chain(&error)));
                continue;
            }
        };
        entry.state = state;
        list.push(entry.place.clone());
        outcomes.push(Outcome::new(*index, state, "the table needs it"));
    }
    // Unsettled, a file that is back only looks as if it were still away.
    let _ = job.journal.settle(id, Settlement { outcomes, ..Settlement::default() }).await;
    damage
}

/// Says for each file whether it is back.
async fn bring_back(job: &Job, batch: &Batch, indexes: &[usize]) -> Vec<lake::Result<bool>> {
    let mut results = trash::copy_back(job, batch, indexes).await;
    for (index, result) in indexes.iter().zip(&mut results) {
        let Entry { place, state, .. } = &batch.entries[*index];
        // A job that died may have tagged a file without saying so.
        if *state == State::Tagged || matches!(job.storage.disposal(place).await, Ok(Disposal::Tag)) {
            *result = job.storage.remove_delete_tags(place).await;
        }
    }
    results
}
