//! Walks from snapshots to every file that they need, reading each manifest once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use icesweep_lake::manifest::{Content, ManifestCache, ManifestList, ManifestRef};
use icesweep_lake::metadata::Snapshot;
use icesweep_lake::{self as lake, Place, Table};

use crate::journal::{Entry, Kind};
use crate::{Job, Report, Result};

/// How many lists or manifests are read at once.
pub(crate) const READS_AT_ONCE: usize = 8;
/// Fewer are read at once if they are so large that their entries would come to more than this.
const ENTRIES_AT_ONCE: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// Everything must be there, and each list must hold what its snapshot's summary counts.
    Full,
    /// Everything must be there.
    IgnoreTotals,
    /// A missing list or manifest is passed over: the snapshots may be leftovers of a failed commit.
    AllowMissing,
    /// A corrupt one is too. For snapshots that are about to expire, where a gap can only leave a file behind.
    AllowDamage,
}

/// The lists and manifests that have been walked. After an error it is incomplete and must be dropped.
#[derive(Debug, Default, Clone)]
pub(crate) struct Walker {
    /// Whole paths, not hashes: a collision here would hide live files.
    visited: HashSet<Place>,
    /// The live entries of each manifest that has been read.
    counts: HashMap<Place, usize>,
    cache: Option<Arc<ManifestCache>>,
    /// The lists and manifests that were passed over, each with a sentence about it.
    pub gaps: BTreeMap<Place, String>,
}

impl Walker {
    pub(crate) fn of(job: &Job) -> Self {
        Walker { cache: job.access.cache.clone(), ..Walker::default() }
    }

    /// Calls `each` with the files of `snapshots`, except those in lists and manifests that were walked before.
    pub(crate) async fn walk(
        &mut self,
        table: &Table,
        snapshots: Vec<&Snapshot>,
        strictness: Strictness,
        report: &Report,
        mut each: impl FnMut(Entry),
    ) -> Result<()> {
        let ids: HashSet<i64> = snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
        for file in table.metadata.statistics_files().filter(|file| ids.contains(&file.snapshot_id)) {
            each(Entry::new(table.locate(&file.statistics_path)?, file.file_size_in_bytes, Kind::Statistics));
        }

        let (manifests, uncounted) = self.walk_lists(table, snapshots, strictness, report, &mut each).await?;
        report.begin("reading manifests", manifests.len());
        let largest = manifests.iter().map(ManifestRef::live_count).max().unwrap_or(0).max(1);
        let reads = manifests.into_iter().map(|manifest| table.read_manifest_through(self.cache.as_ref(), manifest));
        let mut reads = futures::stream::iter(reads).buffered((ENTRIES_AT_ONCE / largest).clamp(2, READS_AT_ONCE));
        while let Some(read) = reads.next().await {
            report.advance(1);
            let Some(manifest) = unless_gap(read, strictness, &mut self.gaps)? else { continue };
            self.counts.insert(manifest.place.clone(), manifest.live_files.len());
            for file in manifest.live_files {
                each(Entry::new(file.place, file.size, kind_of(file.content)));
            }
            each(Entry::new(manifest.place, manifest.size, Kind::Manifest));
        }
        for (snapshot, list) in uncounted {
            list.check_totals(table, snapshot, |manifest| self.counts.get(manifest).copied())?;
        }
        Ok(())
    }

    /// Returns the manifests to read, and the lists whose totals can be checked only after that.
    async fn walk_lists<'a>(
        &mut self,
        table: &Table,
        snapshots: Vec<&'a Snapshot>,
        strictness: Strictness,
        report: &Report,
        each: &mut impl FnMut(Entry),
    ) -> Result<(Vec<ManifestRef>, Vec<(&'a Snapshot, ManifestList)>)> {
        let mut reads = Vec::new();
        for snapshot in snapshots {
            let list = snapshot.manifest_list.as_ref().map(|path| table.locate(path)).transpose()?;
            if list.is_none_or(|list| self.visited.insert(list)) {
                reads.push(async move { (snapshot, table.read_manifest_list(snapshot).await) });
            }
        }
        report.begin("reading manifest lists", reads.len());
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        let (mut manifests, mut uncounted) = (Vec::new(), Vec::new());
        while let Some((snapshot, read)) = reads.next().await {
            report.advance(1);
            let Some(list) = unless_gap(read, strictness, &mut self.gaps)? else { continue };
            if let Some((place, size)) = &list.file {
                each(Entry::new(place.clone(), *size, Kind::ManifestList));
            }
            manifests
                .extend(list.manifests.iter().filter(|manifest| self.visited.insert(manifest.place.clone())).cloned());
            match strictness {
                Strictness::Full if list.has_counts() => list.check_totals(table, snapshot, |_| None)?,
                Strictness::Full => uncounted.push((snapshot, list)),
                Strictness::IgnoreTotals | Strictness::AllowMissing | Strictness::AllowDamage => {}
            }
        }
        Ok((manifests, uncounted))
    }
}

fn unless_gap<T>(
    read: lake::Result<T>,
    strictness: Strictness,
    gaps: &mut BTreeMap<Place, String>,
) -> lake::Result<Option<T>> {
    let error = match read {
        Ok(value) => return Ok(Some(value)),
        Err(error) => error,
    };
    match (&error, error.missing_file(), strictness) {
        (_, Some(file), Strictness::AllowMissing | Strictness::AllowDamage) => {
            gaps.insert(file.clone(), format!("{file} is missing"))
        }
        (lake::Error::Corrupt { place, .. }, _, Strictness::AllowDamage) => {
            gaps.insert(place.clone(), error.to_string())
        }
        _ => return Err(error),
    };
    Ok(None)
}

fn kind_of(content: Content) -> Kind {
    match content {
        Content::Data => Kind::Data,
        Content::PositionDeletes => Kind::PositionDeletes,
        Content::EqualityDeletes => Kind::EqualityDeletes,
    }
}
