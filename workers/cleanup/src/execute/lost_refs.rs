//! A REST commit cannot assert that no ref is new. So a tag made at the last moment can go with its snapshot, and
//! only the version before the commit shows that it was there.

use std::collections::BTreeSet;

use icesweep_lake::Table;
use icesweep_settings::quote;

use crate::journal::Batch;
use crate::{Error, Result};

pub(super) enum Verdict {
    NoneLost,
    /// The versions that would tell have gone.
    Unknown,
    Lost(Error),
}

/// Did the commit of `batch` take out a ref that its plan did not name?
pub(super) async fn check(head: &Table, batch: &Batch) -> Result<Verdict> {
    let mut gone: BTreeSet<i64> = batch.removal.snapshot_ids.clone();
    head.metadata.snapshots.iter().for_each(|snapshot| _ = gone.remove(&snapshot.snapshot_id));
    let log: Vec<_> = head.logged_metadata_files().collect();
    // A server that keeps no log at all leaves nothing to go by, ever.
    let mut is_whole = log.is_empty() || log.iter().any(|file| Some(file) == batch.base_metadata.as_ref());
    for file in log.iter().rev().take_while(|file| Some(*file) != batch.base_metadata.as_ref()) {
        if gone.is_empty() {
            break;
        }
        let version = match head.read_other_version(file).await {
            Err(error) if error.missing_file().is_some() => {
                is_whole = false;
                continue;
            }
            read => read?,
        };
        let mut refs = version.metadata.refs.iter();
        if let Some((name, lost)) =
            refs.find(|(name, known)| gone.contains(&known.snapshot_id) && !batch.removal.ref_names.contains(*name))
        {
            return Ok(Verdict::Lost(Error::Damage(format!(
                "ref {} was made on snapshot {} just as that expired, and the catalog dropped it; no file was deleted, \
                 and {file} still has the ref. The table is paused; register that file as a table to get at the \
                 snapshot, then `icesweep cluster resume --table TABLE`",
                quote(name),
                lost.snapshot_id
            ))));
        }
        // Only the last version that has a snapshot counts: an earlier ref was dropped by its owner.
        version.metadata.snapshots.iter().for_each(|snapshot| _ = gone.remove(&snapshot.snapshot_id));
    }
    Ok(if gone.is_empty() || is_whole { Verdict::NoneLost } else { Verdict::Unknown })
}
