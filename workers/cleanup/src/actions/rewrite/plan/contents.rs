//! The live files of a table's current snapshot. After a conflict, only the manifests that are new are read.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use icesweep_lake::manifest::replace::{ListedManifest, LiveFile, PartitionTypes};
use icesweep_lake::manifest::{Content, Totals};
use icesweep_lake::metadata::{Layout, Snapshot, Spec};
use icesweep_lake::{Place, Table};
use icesweep_settings::names;

use crate::reachability::dangling::Targets;
use crate::reachability::walker::READS_AT_ONCE;
use crate::{Error, Job, Result};

/// What entries inherit is part of the key.
type ManifestKey = (Place, Option<i64>);

#[derive(Default)]
pub(crate) struct Contents {
    pub manifests: Vec<ListedManifest>,
    pub types: PartitionTypes,
    pub targets: Targets,
    layout: Option<Layout>,
    files: HashMap<ManifestKey, Vec<(Arc<LiveFile>, bool)>>,
}

pub(crate) fn current_snapshot(table: &Table) -> Result<&Snapshot> {
    let none = || Error::Refused("the table has no current snapshot".to_owned());
    table.metadata.main_ancestry().first().copied().ok_or_else(none)
}

fn key(listed: &ListedManifest) -> ManifestKey {
    (listed.manifest.place.clone(), listed.first_row_id())
}

impl Contents {
    /// `selects` sees each data file while it still has its statistics.
    pub(crate) async fn read(
        &mut self,
        job: &Job,
        table: &Table,
        selects: impl Fn(&LiveFile, &PartitionTypes) -> bool,
    ) -> Result<()> {
        let snapshot = current_snapshot(table)?;
        let (list, manifests) = table.read_listed_manifests(snapshot).await?;
        let (types, layout) = (table.partition_types(&table.definitions()?)?, table.layout()?);
        let unread = manifests.iter().filter(|listed| !self.files.contains_key(&key(listed)));
        let reads = unread.map(async |listed| {
            table.read_live_files(listed, types.get(&listed.spec_id())).await.map(|files| (key(listed), files))
        });
        let reads: Vec<_> = reads.collect();
        job.report.begin("reading manifests", reads.len());
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((manifest, files)) = reads.try_next().await? {
            job.report.advance(1);
            let brief = |mut file: LiveFile| {
                let is_selected = file.entry.content == Content::Data && selects(&file, &types);
                file.forget_statistics();
                (Arc::new(file), is_selected)
            };
            self.files.insert(manifest, files.into_iter().map(brief).collect());
        }
        drop(reads);
        if job.settings(table).flag(&names::CHECK_TOTALS)? {
            let counts: HashMap<&Place, usize> =
                self.files.iter().map(|((place, _), files)| (place, files.len())).collect();
            list.check_totals(table, snapshot, |place| counts.get(place).copied())?;
        }
        (self.manifests, self.types, self.layout) = (manifests, types, Some(layout));
        let mut targets = std::mem::take(&mut self.targets);
        // It then fails only the groups that need it.
        targets.allows_missing = true;
        targets.read(job, table, self.deletes().map(|file| &file.entry)).await?;
        self.targets = targets;
        Ok(())
    }

    /// Each with its manifest, in the order of the list.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&ListedManifest, &Arc<LiveFile>)> {
        self.manifests.iter().flat_map(|listed| self.files_of(listed).iter().map(move |(file, _)| (listed, file)))
    }

    pub(crate) fn data(&self) -> impl Iterator<Item = &Arc<LiveFile>> {
        self.files().map(|(_, file)| file).filter(|file| file.entry.content == Content::Data)
    }

    pub(crate) fn selected(&self) -> impl Iterator<Item = &Arc<LiveFile>> {
        let all = self.manifests.iter().flat_map(|listed| self.files_of(listed));
        all.filter(|(_, is_selected)| *is_selected).map(|(file, _)| file)
    }

    pub(crate) fn deletes(&self) -> impl Iterator<Item = &Arc<LiveFile>> {
        self.files().map(|(_, file)| file).filter(|file| file.entry.content != Content::Data)
    }

    /// No file has a higher one, and every later commit does.
    pub(crate) fn sequence(&self) -> i64 {
        let of_manifests = self.manifests.iter().map(ListedManifest::sequence);
        of_manifests.chain(self.files().map(|(_, file)| file.entry.sequence)).max().unwrap_or(0)
    }

    pub(crate) fn spec_of(&self, file: &LiveFile) -> Option<&Spec> {
        self.layout.as_ref()?.spec(file.entry.partition.spec_id)
    }

    pub(crate) fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.files().for_each(|(_, file)| totals.count(&file.entry));
        totals
    }

    fn files_of(&self, listed: &ListedManifest) -> &[(Arc<LiveFile>, bool)] {
        self.files.get(&key(listed)).map_or(&[], Vec::as_slice)
    }
}
