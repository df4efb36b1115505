//! Damage that is remembered. While the head of a branch lacks a file, older snapshots may be the last whole ones.

use icesweep_lake::metadata::{RefKind, Snapshot};
use icesweep_lake::{Place, Table};
use icesweep_settings::cause_chain;

use super::head::reload;
use crate::journal::files::Files;
use crate::journal::{Entry, Health, Kind};
use crate::reachability::walker::{Strictness, Walker};
use crate::{Error, Job, Result};

const LOOKUPS_AT_ONCE: usize = 1_000;

pub(crate) fn branch_heads(table: &Table) -> Vec<&Snapshot> {
    let branches = table.metadata.refs.values().filter(|known| known.kind == RefKind::Branch);
    let ids: Vec<i64> = branches.map(|branch| branch.snapshot_id).collect();
    table.metadata.snapshots.iter().filter(|snapshot| ids.contains(&snapshot.snapshot_id)).collect()
}

/// Works out what an error about a missing or corrupt file means for the table, and puts damage on record.
pub(crate) async fn assess(job: &Job, table: &Table, error: Error) -> Error {
    let Some(file) = error.damaged_file().cloned() else { return error };
    match need_for(job, table, &file).await {
        Ok(Need::ByHead) => error,
        Ok(Need::ByHistoryOfDamaged(damage)) => Error::Refused(format!(
            "{}. The table is damaged too ({damage}); `icesweep table verify` shows all that it lacks",
            cause_chain(&error)
        )),
        Ok(Need::ByHistory) if matches!(error, Error::Lake(_)) => Error::Refused(format!(
            "{}; no branch's head needs that file, so restore it, or have expire-snapshots remove the snapshots that do. \
             `icesweep table verify` names them, and a tag or the retention may be keeping them",
            cause_chain(&error)
        )),
        // A file can be missing just because someone else's expiry overtook this job.
        Ok(Need::Overtaken) if error.missing_file().is_some() => Error::TableMoved(Box::new(error)),
        Ok(_) => error,
        // The damage may not be on record, so the attempt must count as one that can be tried again.
        Err(trouble) if trouble.is_retryable() => trouble,
        Err(_) => error,
    }
}

/// Looks up every file of the branches' heads, and puts the first that is missing on record. One accident can take many
/// files, so this follows any loss in the history.
pub(crate) async fn check_heads(job: &Job, table: &Table) -> Result<Option<String>> {
    let mut files = Files::default();
    let collect = |file: Entry| {
        if !matches!(file.kind, Kind::Statistics | Kind::Manifest | Kind::ManifestList) {
            files.push(file);
        }
    };
    Walker::of(job).walk(table, branch_heads(table), Strictness::IgnoreTotals, &job.report, collect).await?;
    job.report.begin("checking files", files.len());
    let mut places = files.drain().map(|file| file.place).peekable();
    while places.peek().is_some() {
        let places: Vec<Place> = places.by_ref().take(LOOKUPS_AT_ONCE).collect();
        let stats = job.storage.stat(places.clone()).await?;
        job.report.advance(places.len());
        if let Some((file, _)) = places.iter().zip(stats).find(|(_, stat)| stat.is_none()) {
            // Someone else's expiry may have taken it since, and rightly.
            if !job.catalog.is_head(table).await? {
                return Err(Error::TableMoved(Box::new(Error::LiveFileMissing(file.clone()))));
            }
            let damage = format!("{file} is missing");
            job.journal.report_health(table, Health::Damaged(damage.clone())).await?;
            return Ok(Some(damage));
        }
    }
    Ok(None)
}

enum Need {
    ByHead,
    ByHistory,
    /// And a head lacks another file.
    ByHistoryOfDamaged(String),
    /// The table has moved on, and names the file no more.
    Overtaken,
    Unnamed,
}

async fn need_for(job: &Job, table: &Table, file: &Place) -> Result<Need> {
    let head = reload(job, table).await?;
    let mut walker = Walker::of(job);
    let mut names = async |snapshots| {
        let mut is_named = false;
        let look = |entry: Entry| is_named |= entry.place == *file;
        walker.walk(&head, snapshots, Strictness::AllowDamage, &job.report, look).await?;
        Ok::<_, Error>((is_named, walker.gaps.clone()))
    };
    let (is_named, gaps) = names(branch_heads(&head)).await?;
    let is_missing = is_named && job.storage.stat(vec![file.clone()]).await?.iter().any(Option::is_none);
    if let Some(damage) = gaps.into_values().next().or(is_missing.then(|| format!("{file} is missing"))) {
        job.journal.report_health(&head, Health::Damaged(damage)).await?;
        return Ok(Need::ByHead);
    }
    if is_named {
        return Ok(Need::ByHead);
    }
    let (is_named, gaps) = names(head.metadata.snapshots.iter().collect()).await?;
    Ok(match is_named || gaps.contains_key(file) {
        true => check_heads(job, &head).await?.map_or(Need::ByHistory, Need::ByHistoryOfDamaged),
        false if head.metadata_file != table.metadata_file => Need::Overtaken,
        false => Need::Unnamed,
    })
}
