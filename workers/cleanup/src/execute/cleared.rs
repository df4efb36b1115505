//! The one function that removes files, and the checks that alone can make its argument.

use icesweep_lake::Place;
use icesweep_lake::storage::{Disposal, FileStat, Transfer};

use super::permit::Unbroken;
use super::trash;
use crate::error::Failures;
use crate::journal::keep_reason::KeepReason;
use crate::journal::{Batch, Entry, Outcome, State};
use crate::reachability::live::LiveSet;
use crate::{Job, Result};

/// Files of a recorded batch that may go.
pub(super) struct Cleared {
    /// Each file's position in its batch, its place, and where it moves to if there is a trash.
    files: Vec<(usize, Place, Option<Place>)>,
    state_after: State,
}

/// How a file that an earlier attempt recorded looks now.
#[derive(Clone, Copy)]
pub(super) enum Observation {
    /// This attempt recorded it a moment ago, so nobody has looked again.
    JustRecorded,
    /// It is not there, or it has been tagged for a lifecycle rule.
    Gone,
    There(FileStat),
    /// An orphan that turns out to be someone else's.
    Anothers,
}

/// Clears the candidates that nothing holds, and gives the outcomes of those that stay for good.
///
/// An earlier job may have recorded them under other settings, so all is judged by those of this one.
/// `live` must cover the catalog's current head. While a commit may still land, an expiry's live files stay unsettled.
pub(super) fn check(
    batch: &Batch,
    candidates: &[(usize, &Entry, Observation)],
    live: &LiveSet,
    commit_may_land: bool,
    orphan_cutoff_ms: Option<i64>,
) -> (Cleared, Vec<Outcome>) {
    let (mut files, mut kept) = (Vec::new(), Vec::new());
    for (index, entry, observation) in candidates {
        let has_changed = matches!(observation, Observation::There(stat)
            if entry.kind.is_orphan() && (stat.size, stat.modified_ms) != (entry.size, entry.modified_ms));
        let is_there = matches!(observation, Observation::There(_));
        let is_young = is_there && entry.kind.is_orphan() && entry.modified_ms >= orphan_cutoff_ms;
        let is_outside = is_there && !live.scope.owns(&entry.place);
        match live.hold_on(&entry.place) {
            Some(_) if commit_may_land && !entry.kind.is_orphan() => {}
            Some(hold) => kept.push(Outcome::new(*index, State::Kept, hold.name())),
            None if matches!(observation, Observation::Anothers) => {
                kept.push(Outcome::new(*index, State::Kept, KeepReason::OtherOwner.name()));
            }
            None if has_changed => kept.push(Outcome::new(*index, State::Kept, "changed")),
            None if is_young => kept.push(Outcome::new(*index, State::Kept, KeepReason::Young.name())),
            None if is_outside => kept.push(Outcome::new(*index, State::Kept, KeepReason::Outside.name())),
            None => files.push((*index, entry.place.clone(), trash::place_of(batch, entry))),
        }
    }
    (Cleared { files, state_after: if batch.trash.is_some() { State::Trashed } else { State::Deleted } }, kept)
}

/// Clears the trash copies of a batch whose retention has lapsed. The caller has put back any that the table needs.
pub(super) fn check_lapsed(batch: &Batch) -> Cleared {
    let copies =
        batch.entries.iter().enumerate().filter(|(_, entry)| matches!(entry.state, State::Trashed | State::Restored));
    let copies = copies.filter_map(|(index, entry)| Some((index, trash::place_of(batch, entry)?, None)));
    // The copy of the metadata file is no entry of the batch, so its position is past the end.
    let metadata = trash::metadata_copy(batch).map(|copy| (batch.entries.len(), copy, None));
    Cleared { files: copies.chain(metadata).collect(), state_after: State::Purged }
}

/// Clears those of a rewrite's new files that `is_named` rules out, and releases the rest. They skip the trash.
pub(super) fn check_outputs<'a>(
    files: impl Iterator<Item = (usize, &'a Entry)>,
    is_named: impl Fn(&Place) -> bool,
) -> (Cleared, Vec<Outcome>) {
    let (named, unnamed): (Vec<_>, Vec<_>) = files.partition(|(_, entry)| is_named(&entry.place));
    let files = unnamed.into_iter().map(|(index, entry)| (index, entry.place.clone(), None)).collect();
    let released = named.into_iter().map(|(index, _)| Outcome::new(index, State::Released, "")).collect();
    (Cleared { files, state_after: State::Deleted }, released)
}

/// Harmless when late or repeated: a deleted path is never used again, and a move never overwrites.
pub(super) async fn remove(job: &Job, cleared: Cleared, _: Unbroken, failures: &mut Failures) -> Result<Vec<Outcome>> {
    if cleared.files.is_empty() {
        return Ok(Vec::new());
    }
    let remote = |place: &Place| place.local_path().is_none().then(|| place.clone());
    let sent: Vec<(usize, Option<Place>)> =
        cleared.files.iter().map(|(index, place, _)| (*index, remote(place))).collect();
    let files = cleared.files.into_iter();
    let results = if cleared.state_after == State::Trashed {
        job.storage.move_files(files.filter_map(|(_, from, to)| Some((from, to?))).collect()).await
    } else {
        let deletes = job.storage.delete(files.map(|(_, place, _)| place).collect()).await;
        deletes.into_iter().map(|result| result.map(|()| Transfer::Done)).collect()
    };
    let mut outcomes = Vec::with_capacity(sent.len());
    for ((index, object), result) in sent.into_iter().zip(results) {
        outcomes.push(match (result, object) {
            (Ok(Transfer::Done), Some(object)) if matches!(job.storage.disposal(&object).await, Ok(Disposal::Tag)) => {
                Outcome::new(index, State::Tagged, "")
            }
            (Ok(Transfer::Done), _) => Outcome::new(index, cleared.state_after, ""),
            (Ok(Transfer::NoSource), _) => Outcome::new(index, State::Deleted, "it was already gone"),
            (Ok(Transfer::TargetExists), _) => Outcome::new(index, State::Restored, "it had been put back"),
            (Err(error), _) => Outcome::new(index, State::Failed, failures.note(error)),
        });
    }
    Ok(outcomes)
}
