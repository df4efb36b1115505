//! Whether a delete file applies to any data file, by the scan rules of Iceberg's spec. In doubt, it does.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt};
use icesweep_lake::manifest::{Content, FileEntry};
use icesweep_lake::metadata::Spec;
use icesweep_lake::{self as lake, Place, Table};
use xxhash_rust::xxh3::xxh3_128;

use super::walker::READS_AT_ONCE;
use crate::{Job, Result};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PathHash(u128);

impl PathHash {
    pub(crate) fn of(path: &str) -> Self {
        PathHash(xxh3_128(path.as_bytes()))
    }
}

/// A data file that position deletes name.
pub(crate) struct Target {
    /// `None` if the path cannot be placed for certain.
    pub place: Option<PathHash>,
    pub spelling: PathHash,
    /// How many of its rows they name.
    pub rows: u64,
}

/// The data files that each position delete file or vector names, where that is known.
#[derive(Default)]
pub(crate) struct Targets {
    known: HashMap<(Place, Option<i64>), Option<Vec<Target>>>,
    /// Whether a file that is missing is no error, and merely has unknown targets.
    pub allows_missing: bool,
}

impl Targets {
    pub(crate) async fn read(
        &mut self,
        job: &Job,
        table: &Table,
        files: impl Iterator<Item = &FileEntry>,
    ) -> Result<()> {
        let unread =
            files.filter(|file| file.content == Content::PositionDeletes && !self.known.contains_key(&key(file)));
        let allows_missing = self.allows_missing;
        let read = async |file: &FileEntry| match targets_of(table, file).await {
            Err(error) if allows_missing && error.missing_file().is_some() => Ok((key(file), None)),
            targets => targets.map(|targets| (key(file), targets)),
        };
        let reads: Vec<_> = unread.map(read).collect();
        job.report.begin("reading delete files", reads.len());
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((file, targets)) = reads.try_next().await? {
            job.report.advance(1);
            self.known.insert(file, targets);
        }
        Ok(())
    }

    /// `None` if they are not known.
    pub(crate) fn of(&self, file: &FileEntry) -> Option<&[Target]> {
        self.known.get(&key(file))?.as_deref()
    }
}

fn key(file: &FileEntry) -> (Place, Option<i64>) {
    (file.place.clone(), file.offset)
}

async fn targets_of(table: &Table, file: &FileEntry) -> lake::Result<Option<Vec<Target>>> {
    // A path in another kind of store may be a live file's under another spelling: readers add a default file system.
    let is_comparable = |place: &Place| scheme_of(place) == scheme_of(&file.place);
    let target = |path: &str, rows| Target {
        place: table.locate(path).ok().filter(is_comparable).map(|place| PathHash::of(place.as_str())),
        spelling: PathHash::of(path),
        rows,
    };
    Ok(match file.only_target() {
        Some(path) => Some(vec![target(path, file.rows.try_into().unwrap_or(0))]),
        None => table
            .count_delete_targets(file)
            .await?
            .map(|all| all.iter().map(|(path, rows)| target(path, *rows)).collect()),
    })
}

fn scheme_of(place: &Place) -> Option<&str> {
    place.as_str().split_once("://").map(|(scheme, _)| scheme)
}

/// What the rules need to know of a delete file.
struct Deletes<'a> {
    kind: DeleteKind,
    sequence: i64,
    /// `None` if it applies to all partitions.
    partition: Option<u64>,
    /// `None` if they are not known.
    targets: Option<&'a [Target]>,
}

#[derive(Clone, Copy, PartialEq)]
enum DeleteKind {
    Equality,
    Position,
    Vector,
}

/// The data files that stay, as paths and sequence numbers.
#[derive(Default)]
pub(crate) struct Survivors {
    paths: HashSet<PathHash>,
    oldest_in_partition: HashMap<u64, i64>,
    oldest: Option<i64>,
    /// Of each data file's newest deletion vector.
    vectors: HashMap<PathHash, i64>,
    has_deletes: bool,
}

impl Survivors {
    /// Takes all of the snapshot's delete files.
    pub(crate) fn new<'a>(deletes: impl Iterator<Item = &'a FileEntry>) -> Self {
        let (mut vectors, mut has_deletes) = (HashMap::new(), false);
        for file in deletes {
            has_deletes = true;
            if let Some(path) = file.referenced.as_ref().filter(|_| file.offset.is_some()) {
                let newest = vectors.entry(PathHash::of(path)).or_insert(file.sequence);
                *newest = file.sequence.max(*newest);
            }
        }
        Survivors { vectors, has_deletes, ..Survivors::default() }
    }

    pub(crate) fn add(&mut self, path: PathHash, partition: u64, sequence: i64) {
        if !self.has_deletes {
            return;
        }
        self.paths.insert(path);
        let minimums =
            [self.oldest_in_partition.entry(partition).or_insert(sequence), self.oldest.get_or_insert(sequence)];
        minimums.into_iter().for_each(|oldest| *oldest = sequence.min(*oldest));
    }

    pub(crate) fn need(&self, file: &FileEntry, spec: Option<&Spec>, targets: &Targets) -> bool {
        self.are_touched_by(&Deletes {
            kind: match file.content {
                Content::EqualityDeletes => DeleteKind::Equality,
                _ if file.offset.is_some() => DeleteKind::Vector,
                _ => DeleteKind::Position,
            },
            sequence: file.sequence,
            partition: spec.filter(|spec| !spec.is_unpartitioned()).map(|_| file.partition.key()),
            targets: targets.of(file),
        })
    }

    fn are_touched_by(&self, deletes: &Deletes<'_>) -> bool {
        let oldest = deletes.partition.map_or(self.oldest, |key| self.oldest_in_partition.get(&key).copied());
        if deletes.kind == DeleteKind::Equality {
            return oldest.is_some_and(|oldest| oldest < deletes.sequence);
        }
        let Some(targets) = deletes.targets else {
            return oldest.is_some_and(|oldest| oldest <= deletes.sequence);
        };
        targets.iter().any(|target| {
            // By the spec, they do not apply to a file that was added again later. PyIceberg can apply them all the same.
            let is_live = target.place.is_none_or(|place| self.paths.contains(&place));
            // A vector holds all the earlier position deletes of its data file.
            let is_superseded =
                deletes.kind == DeleteKind::Position && self.vectors.get(&target.spelling) > Some(&deletes.sequence);
            is_live && !is_superseded
        })
    }
}

#[cfg(test)]
mod tests {
    use super::DeleteKind::{Equality, Position, Vector};
    use super::*;

    /// Partition 1 has `a` and `b`, with the sequence numbers 3 and 7. Partition 2 has `c`, with 5. `b` has a vector.
    fn applies(kind: DeleteKind, sequence: i64, partition: Option<u64>, targets: Option<&[&str]>) -> bool {
        let vectors = [(PathHash::of("b"), 9)].into();
        let mut survivors = Survivors { vectors, has_deletes: true, ..Survivors::default() };
        for (path, partition, sequence) in [("b", 1, 7), ("a", 1, 3), ("c", 2, 5)] {
            survivors.add(PathHash::of(path), partition, sequence);
        }
        let target = |path: &&str| Target {
            place: (*path != "elsewhere").then(|| PathHash::of(path)),
            spelling: PathHash::of(path),
            rows: 1,
        };
        let targets: Option<Vec<Target>> = targets.map(|paths| paths.iter().map(target).collect());
        survivors.are_touched_by(&Deletes { kind, sequence, partition, targets: targets.as_deref() })
    }

    #[test]
    fn equality_deletes_need_older_data_in_their_partition() {
        let in_partition = |sequence, partition| applies(Equality, sequence, Some(partition), None);
        assert_eq!([in_partition(4, 1), in_partition(3, 1)], [true, false]);
        assert_eq!([in_partition(6, 2), in_partition(5, 2), in_partition(99, 3)], [true, false, false]);
    }

    #[test]
    fn unpartitioned_deletes_apply_to_every_partition() {
        assert_eq!([applies(Equality, 4, None, None), applies(Equality, 3, None, None)], [true, false]);
        assert_eq!([applies(Position, 3, None, None), applies(Position, 2, None, None)], [true, false]);
    }

    #[test]
    fn position_deletes_that_cannot_be_read_stay_while_their_partition_has_data_that_is_no_newer() {
        assert_eq!([applies(Position, 5, Some(2), None), applies(Position, 4, Some(2), None)], [true, false]);
    }

    #[test]
    fn position_deletes_go_with_the_last_file_that_they_name() {
        for kind in [Position, Vector] {
            let naming = |sequence, paths| applies(kind, sequence, Some(1), Some(paths));
            assert_eq!([naming(3, &["gone", "a"]), naming(3, &["gone"]), naming(3, &[])], [true, false, false]);
            // The file was added again after its deletes. A path that cannot be placed may be any file's.
            assert_eq!([naming(2, &["a"]), naming(2, &["elsewhere"])], [true, true]);
        }
    }

    #[test]
    fn only_a_newer_vector_replaces_position_deletes() {
        let on_b = |kind, sequence| applies(kind, sequence, Some(1), Some(&["b"]));
        assert_eq!([on_b(Position, 8), on_b(Position, 9), on_b(Vector, 8)], [false, true, true]);
        assert!(applies(Position, 8, Some(1), Some(&["a", "b"])));
    }
}
