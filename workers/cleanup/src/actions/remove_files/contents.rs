//! The files of one snapshot, in brief. After a conflict, only the manifests that are new are read.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use icesweep_lake::manifest::{Content, FileEntry, Totals};
use icesweep_lake::metadata::Snapshot;
use icesweep_lake::{Place, Table};
use icesweep_settings::names;

use super::age::{AgeRule, Unexpired};
use crate::journal::keep_reason::KeepReason;
use crate::reachability::dangling::PathHash;
use crate::reachability::walker::READS_AT_ONCE;
use crate::{Error, Job, Result};

pub(super) struct DataFile {
    pub path: PathHash,
    pub partition: u64,
    pub sequence: i64,
    pub size: u64,
    /// The whole entry, if all its rows have expired.
    pub verdict: Result<Arc<FileEntry>, Unexpired>,
}

#[derive(Default)]
struct Digest {
    totals: Totals,
    data: Vec<DataFile>,
    deletes: Vec<Arc<FileEntry>>,
}

#[derive(Default)]
pub(super) struct Contents {
    manifests: HashMap<Place, Digest>,
    /// In the order of the snapshot's list.
    order: Vec<Arc<Place>>,
    rule: Option<AgeRule>,
}

impl Contents {
    /// Without a `rule`, no data file has expired.
    pub(super) async fn read(
        &mut self,
        job: &Job,
        table: &Table,
        snapshot: &Snapshot,
        rule: Option<AgeRule>,
    ) -> Result<()> {
        if self.rule != rule {
            *self = Contents { rule, ..Contents::default() };
        }
        let list = table.read_manifest_list(snapshot).await?;
        if list.file.is_none() {
            return Err(Error::Refused(
                "the current snapshot has no manifest list; commit to the table once with a newer writer".to_owned(),
            ));
        }
        let mut listed = std::collections::HashSet::new();
        self.order = list.manifests.iter().map(|manifest| Arc::new(manifest.place.clone())).collect();
        self.order.retain(|place| listed.insert(place.clone()));

        let unread = list.manifests.iter().filter(|manifest| !self.manifests.contains_key(&manifest.place));
        let column_id = self.rule.as_ref().map(AgeRule::column_id);
        let reads = unread.map(async |manifest| {
            table.read_entries(manifest.clone(), column_id).await.map(|entries| (manifest.place.clone(), entries))
        });
        let reads: Vec<_> = reads.collect();
        job.report.begin("reading manifests", reads.len());
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        let layout = table.layout()?;
        while let Some((manifest, entries)) = reads.try_next().await? {
            job.report.advance(1);
            let mut digest = Digest::default();
            for entry in entries {
                digest.totals.count(&entry);
                if entry.content != Content::Data {
                    digest.deletes.push(Arc::new(entry));
                    continue;
                }
                let verdict = self.rule.as_ref().map(|rule| rule.judge(&entry, layout.spec(entry.partition.spec_id)));
                digest.data.push(DataFile {
                    path: PathHash::of(entry.place.as_str()),
                    partition: entry.partition.key(),
                    sequence: entry.sequence,
                    size: entry.size,
                    verdict: verdict.unwrap_or(Err(KeepReason::Live.into())).map(|()| Arc::new(entry)),
                });
            }
            self.manifests.insert(manifest, digest);
        }
        if job.settings(table).flag(&names::CHECK_TOTALS)? {
            let counted =
                |place: &Place| self.manifests.get(place).map(|digest| digest.data.len() + digest.deletes.len());
            list.check_totals(table, snapshot, counted)?;
        }
        Ok(())
    }

    pub(super) fn rule(&self) -> Option<&AgeRule> {
        self.rule.as_ref()
    }

    pub(super) fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.digests().for_each(|(_, digest)| totals.add(&digest.totals));
        totals
    }

    /// Each with its manifest.
    pub(super) fn data(&self) -> impl Iterator<Item = (&Arc<Place>, &DataFile)> {
        self.digests().flat_map(|(manifest, digest)| digest.data.iter().map(move |file| (manifest, file)))
    }

    /// Each with its manifest.
    pub(super) fn deletes(&self) -> impl Iterator<Item = (&Arc<Place>, &Arc<FileEntry>)> {
        self.digests().flat_map(|(manifest, digest)| digest.deletes.iter().map(move |file| (manifest, file)))
    }

    /// When time alone can next make a file expire.
    pub(super) fn next_due_ms(&self) -> i64 {
        let ends = self.data().filter_map(|(_, file)| file.verdict.as_ref().err()?.end_ms);
        self.rule.as_ref().zip(ends.min()).map_or(i64::MAX, |(rule, end_ms)| rule.due_ms(end_ms))
    }

    fn digests(&self) -> impl Iterator<Item = (&Arc<Place>, &Digest)> {
        self.order.iter().filter_map(|manifest| Some((manifest, self.manifests.get(&**manifest)?)))
    }
}
