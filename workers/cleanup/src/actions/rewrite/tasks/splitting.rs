//! Whether a plan is worth splitting, and which groups share a task.

use icesweep_settings::{Settings, names};

use super::stored::{StoredGroup, encode};
use crate::actions::rewrite::basis::Basis;
use crate::actions::rewrite::group::{Group, USUAL_GROUP_BYTES};
use crate::actions::rewrite::ledger::Ledger;
use crate::journal::tasks::{NewTask, Split};
use crate::{Job, Result};

/// Up to this many tasks' worth is done by the attempt that plans it.
const SMALL_TASKS: u64 = 4;
/// Beyond that, tasks get larger.
const MOST_TASKS: u64 = 5_000;
/// What opening a file costs, in bytes that could have been rewritten instead.
const FILE_WEIGHT: u64 = 32 << 10;
/// A result is a little larger, and must fit in a message and in MariaDB's packets.
const LARGEST_WORK: usize = 6 << 20;

/// False if the job is to write the groups itself.
pub(crate) async fn split(job: &Job, basis: &Basis, groups: &[Group], ledger: &Ledger) -> Result<bool> {
    let Some(tasks) = job.journal.tasks() else { return Ok(false) };
    let task_bytes =
        job.settings(&basis.table).optional(&names::TASK_SIZE, Settings::size)?.unwrap_or(USUAL_GROUP_BYTES);
    let weights: Vec<_> = groups.iter().map(|group| (weight(group), group.work.is_fold())).collect();
    let (mut rest, mut new) = (groups, Vec::new());
    for length in task_lengths(&weights, task_bytes) {
        let own;
        (own, rest) = rest.split_at(length);
        let label = own[0].types.label(&own[0].partition);
        let others = own.windows(2).filter(|pair| pair[0].partition != pair[1].partition).count();
        new.push(NewTask {
            label: if others == 0 { label } else { format!("{label} and {others} more") },
            input_files: own.iter().map(|group| group.inputs().len() as u64).sum(),
            input_bytes: own.iter().map(Group::input_bytes).fold(0, u64::saturating_add),
            commits_last: own[0].work.is_fold(),
            work: encode(&own.iter().map(StoredGroup::from).collect::<Vec<_>>())?,
        });
        job.report.advance(0);
    }
    if new.is_empty() || new.iter().any(|task| task.work.len() > LARGEST_WORK) {
        return Ok(false);
    }
    let snapshot_id = basis.terms.snapshot_id.unwrap_or_default();
    tasks.save(Split { snapshot_id, terms: encode(&basis.terms)?, ledger: encode(ledger)? }, new).await?;
    job.report.await_tasks();
    Ok(true)
}

fn weight(group: &Group) -> u64 {
    // A fold reads only the columns of keys.
    let bytes = if group.work.is_fold() { group.input_bytes() / 8 } else { group.input_bytes() };
    bytes.saturating_add(group.inputs().len() as u64 * FILE_WEIGHT)
}

/// How many groups in a row go into each task, given each one's weight and whether it commits last. Empty for a small
/// plan.
fn task_lengths(groups: &[(u64, bool)], task_bytes: u64) -> Vec<usize> {
    let all = groups.iter().fold(0, |sum: u64, (weight, _)| sum.saturating_add(*weight));
    let (least, mut lengths) = ((task_bytes / 4 * 3).max(all / MOST_TASKS), Vec::new());
    for alike in groups.chunk_by(|one, other| one.1 == other.1).filter(|_| all / SMALL_TASKS > task_bytes) {
        let (mut length, mut bytes) = (0, 0u64);
        for (weight, _) in alike {
            (length, bytes) = (length + 1, bytes.saturating_add(*weight));
            if bytes >= least {
                lengths.push(std::mem::take(&mut length));
                bytes = 0;
            }
        }
        lengths.extend(Some(length).filter(|length| *length > 0));
    }
    lengths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_plan_is_split_and_small_groups_share_a_task() {
        assert_eq!(task_lengths(&[(100, false); 4], 100), [0; 0]);
        assert_eq!(task_lengths(&[(500, false)], 100), [1]);
        assert_eq!(task_lengths(&[(400, false), (40, false), (40, false), (9, false), (9, true)], 100), [1, 2, 1, 1]);
        assert_eq!(task_lengths(&vec![(100, false); 1_000_000], 100).len(), 5_000);
    }
}
