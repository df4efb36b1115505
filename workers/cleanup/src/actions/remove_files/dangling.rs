//! Whether a delete file applies to any data file, by the scan rules of Iceberg's spec. In doubt, it does.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use icesweep_lake::manifest::{Content, FileEntry};
use icesweep_lake::metadata::Spec;
use icesweep_lake::{self as lake, Place, Table};

use super::contents::{Contents, DataFile, PathHash};
use crate::reachability::walker::READS_AT_ONCE;
use crate::{Job, Result};

/// A data file that position deletes name.
struct Target {
    /// `None` if the path cannot be placed for certain.
    place: Option<PathHash>,
    spelling: PathHash,
}

/// The data files that each position delete file or vector names, where that is known.
#[derive(Default)]
pub(super) struct Targets(HashMap<(Place, Option<i64>), Option<Vec<Target>>>);

impl Targets {
    pub(super) async fn read(
        &mut self,
        job: &Job,
        table: &Table,
        files: impl Iterator<Item = &FileEntry>,
    ) -> Result<()> {
        let unread = files.filter(|file| file.content == Content::PositionDeletes && !self.0.contains_key(&key(file)));
        let reads: Vec<_> =
            unread.map(async |file| Ok::<_, lake::Error>((key(file), targets_of(table, file).await?))).collect();
        job.report.begin("reading delete files", reads.len());
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((file, targets)) = reads.try_next().await? {
            job.report.advance(1);
            self.0.insert(file, targets);
        }
        Ok(())
    }
}

fn key(file: &FileEntry) -> (Place, Option<i64>) {
    (file.place.clone(), file.offset)
}

async fn targets_of(table: &Table, file: &FileEntry) -> lake::Result<Option<Vec<Target>>> {
    // A path in another kind of store may be a live file's under another spelling: readers add a default file system.
    let is_comparable = |place: &Place| scheme_of(place) == scheme_of(&file.place);
    let target = |path: &str| Target {
        place: table.locate(path).ok().filter(is_comparable).map(|place| PathHash::of(place.as_str())),
        spelling: PathHash::of(path),
    };
    Ok(match file.only_target() {
        Some(path) => Some(vec![target(path)]),
        None => table.read_delete_targets(file).await?.map(|paths| paths.iter().map(|path| target(path)).collect()),
    })
}

fn scheme_of(place: &Place) -> Option<&str> {
    place.as_str().split_once("://").map(|(scheme, _)| scheme)
}

/// The data files that stay, as sequence numbers.
pub(super) struct Survivors {
    by_path: HashMap<PathHash, i64>,
    oldest_in_partition: HashMap<u64, i64>,
    oldest: Option<i64>,
    /// Of each data file's newest deletion vector.
    vectors: HashMap<PathHash, i64>,
    has_deletes: bool,
}

impl Survivors {
    pub(super) fn new(contents: &Contents) -> Self {
        let mut vectors = HashMap::new();
        for (_, file) in contents.deletes().filter(|(_, file)| file.offset.is_some()) {
            if let Some(path) = &file.referenced {
                let newest = vectors.entry(PathHash::of(path)).or_insert(file.sequence);
                *newest = file.sequence.max(*newest);
            }
        }
        let has_deletes = contents.deletes().next().is_some();
        Survivors { by_path: HashMap::new(), oldest_in_partition: HashMap::new(), oldest: None, vectors, has_deletes }
    }

    pub(super) fn add(&mut self, file: &DataFile) {
        if !self.has_deletes {
            return;
        }
        let sequence = file.sequence;
        let minimums = [
            self.by_path.entry(file.path).or_insert(sequence),
            self.oldest_in_partition.entry(file.partition).or_insert(sequence),
            self.oldest.get_or_insert(sequence),
        ];
        minimums.into_iter().for_each(|oldest| *oldest = sequence.min(*oldest));
    }

    pub(super) fn need(&self, deletes: &FileEntry, spec: Option<&Spec>, targets: &Targets) -> bool {
        let oldest = match spec.is_none_or(Spec::is_unpartitioned) {
            true => self.oldest,
            false => self.oldest_in_partition.get(&deletes.partition.key()).copied(),
        };
        if deletes.content == Content::EqualityDeletes {
            return oldest.is_some_and(|oldest| oldest < deletes.sequence);
        }
        let Some(Some(targets)) = targets.0.get(&key(deletes)) else {
            return oldest.is_some_and(|oldest| oldest <= deletes.sequence);
        };
        targets.iter().any(|target| {
            let is_live =
                target.place.is_none_or(|place| self.by_path.get(&place).is_some_and(|data| *data <= deletes.sequence));
            // A vector holds all the earlier position deletes of its data file.
            let is_superseded =
                deletes.offset.is_none() && self.vectors.get(&target.spelling) > Some(&deletes.sequence);
            is_live && !is_superseded
        })
    }
}
