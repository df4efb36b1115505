//! Commits the tasks that have finished, in one snapshot.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use icesweep_lake::Place;
use icesweep_lake::manifest::replace::LiveFile;
use icesweep_settings::names;

use super::stored::{TaskResult, decode, encode, restore_basis};
use crate::actions::maintenance::Context;
use crate::actions::rewrite::commit::finished::Finished;
use crate::actions::rewrite::commit::replace::{self, Rewrite};
use crate::actions::rewrite::group::Group;
use crate::actions::rewrite::ledger::Ledger;
use crate::actions::rewrite::plan::contents::Contents;
use crate::actions::rewrite::writing::Writer;
use crate::execute::outputs;
use crate::journal::tasks::{Standing, Tasks};
use crate::{Error, Job, Result};

const LOOKUPS_AT_ONCE: usize = 1_000;

pub(crate) fn of_earlier_attempt(job: &Job) -> Option<&dyn Tasks> {
    job.journal.tasks().filter(|tasks| tasks.is_split())
}

/// Returns the process's ledger, and the errors with which it is to end. The report says if it goes on.
pub(crate) async fn commit_finished(
    job: &Job,
    context: &Context,
    tasks: &dyn Tasks,
    started: Instant,
) -> Result<(Ledger, Vec<Error>)> {
    let (guarded, mut standing) = (&context.guarded, tasks.read().await?);
    let failure = standing.failure.take();
    let goes_on = guarded.settings.flag(&names::PARTIAL_COMMIT)?;
    if let Some(reason) = failure.clone().filter(|_| !goes_on) {
        tasks.cancel().await?;
        return outputs::recover(job, guarded).await.and(Err(Error::Refused(reason)));
    }
    // A writer's commit looks like that while it is on its way, so the tasks are kept for a retry.
    if let Some(reason) = guarded.reason_not_to_commit() {
        return Err(Error::TableMoved(Box::new(Error::Refused(reason))));
    }
    let (basis, types) = restore_basis(guarded.table.clone(), &standing.split.terms)?;
    let (writer, mut ledger): (_, Ledger) = (Writer::new(job, basis), decode(&standing.split.ledger)?);
    let Standing { has_open_tasks, finished: results, .. } = standing;
    let outcome = async {
        let (mut groups, mut reserved, mut incomplete) = (Vec::new(), Vec::new(), HashSet::new());
        for (number, result) in results {
            let result: TaskResult = decode(&result)?;
            for group in result.groups {
                match group.restore(&guarded.table, &types)? {
                    Some(group) => groups.push((group, number)),
                    None => _ = incomplete.insert(number),
                }
            }
            ledger.absorb(result.ledger);
            reserved.push((number, result.reserved));
        }
        // They may have waited for days, and another tool's sweep would have taken them for orphans.
        let spoiled = spoiled_files(job, groups.iter().flat_map(|(group, _)| &group.outputs)).await?;
        let is_spoiled =
            |(group, _): &mut (Group, i32)| group.outputs.iter().any(|file| spoiled.contains(&file.entry.place));
        for (group, number) in groups.extract_if(.., is_spoiled) {
            ledger.note_overtaken(&group);
            incomplete.insert(number);
        }
        let mut finished = Finished::new(&writer, (context.saved.as_deref(), &mut ledger), Contents::default(), groups);
        let mut entries = Vec::new();
        if !reserved.is_empty() && finished.rebase(job, &guarded.table).await? {
            let base = (guarded, guarded.table.clone());
            entries = replace::commit(job, base, &writer.outputs, &mut finished, started).await?;
            job.report.note("verified", writer.basis.terms.verifies);
        }
        incomplete.extend(finished.close(entries));
        // The files of the others are deleted only once the table is seen not to name them.
        reserved.retain(|(number, _)| !incomplete.contains(number));
        let committed = reserved.iter().map(|(number, _)| *number).collect();
        tasks.settle(encode(&ledger)?, committed, incomplete.into_iter().collect()).await?;
        outputs::release(job, &reserved.into_iter().flat_map(|(_, names)| names).collect::<Vec<_>>()).await
    };
    outcome.await.and(writer.outputs.close(job, guarded).await)?;
    if has_open_tasks {
        job.report.await_tasks();
    }
    let faults = failure.into_iter().chain(ledger.failed_files.first().cloned()).map(Error::Refused).collect();
    Ok((ledger, faults))
}

/// Those that are missing, or have another size than they were written with.
async fn spoiled_files(job: &Job, files: impl Iterator<Item = &Arc<LiveFile>>) -> Result<HashSet<Place>> {
    let (files, mut spoiled) = (Vec::from_iter(files), HashSet::new());
    for files in files.chunks(LOOKUPS_AT_ONCE) {
        let stats = job.storage.stat(files.iter().map(|file| file.entry.place.clone()).collect()).await?;
        let wrong = files.iter().zip(stats).filter(|(file, stat)| stat.is_none_or(|stat| stat.size != file.file_size));
        spoiled.extend(wrong.map(|(file, _)| file.entry.place.clone()));
        job.report.advance(0);
    }
    Ok(spoiled)
}
