//! One task. It only writes files that the table does not name, so it needs neither the table's lock nor its guards.

use super::stored::{StoredGroup, TaskResult, decode, encode, restore_basis};
use crate::actions::rewrite::ledger::Ledger;
use crate::actions::rewrite::writing::Writer;
use crate::{Job, Result};

pub(crate) async fn run(job: &Job, terms: &[u8], work: &[u8]) -> Result<Vec<u8>> {
    let (basis, types) = restore_basis(job.load().await?, terms)?;
    let groups = decode::<Vec<StoredGroup>>(work)?.into_iter().map(|group| group.restore(&basis.table, &types));
    let groups = groups.filter_map(Result::transpose).collect::<Result<_>>()?;
    let (writer, mut ledger) = (Writer::new(job, basis), Ledger::default());
    let finished = writer.write(groups, false, &mut ledger).await;
    let finished = finished.and_then(|outcome| outcome.error.map_or(Ok(outcome.finished), Err));
    let results = finished.iter().flatten().flat_map(|group| &group.outputs).map(|file| &file.entry.place).collect();
    let reserved = writer.outputs.hand_over(job, &results).await;
    encode(&TaskResult { groups: finished?.iter().map(StoredGroup::from).collect(), ledger, reserved: reserved? })
}
