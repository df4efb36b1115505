//! Which deletes a reader applies to each data file. Where readers differ, the file must stay as it is.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use icesweep_lake::manifest::replace::LiveFile;
use icesweep_lake::manifest::{Content, Partition};

use super::contents::Contents;
use crate::actions::rewrite::group::rows_of;
use crate::journal::keep_reason::KeepReason;
use crate::reachability::dangling::PathHash;

type Deletes<'a> = Vec<&'a Arc<LiveFile>>;

#[derive(Default)]
pub(crate) struct DeleteIndex<'a> {
    /// Position deletes and vectors by the path that they name, with their rows for it.
    naming: HashMap<PathHash, Vec<(&'a Arc<LiveFile>, u64)>>,
    /// How they spell each place. `None` if in several ways.
    spellings: HashMap<PathHash, Option<PathHash>>,
    /// Those whose targets are not known.
    unread: HashMap<&'a Partition, Deletes<'a>>,
    /// The newest first, each with the totals up to it. Those under `None` apply to every partition.
    equality: HashMap<Option<&'a Partition>, Vec<(&'a Arc<LiveFile>, Equalities)>>,
    /// How often each data file is listed.
    listings: HashMap<PathHash, usize>,
}

/// The position deletes of one data file.
pub(crate) struct Positions<'a> {
    pub files: Deletes<'a>,
    /// As far as it is known.
    pub rows: u64,
}

/// Some equality delete files, in sum.
#[derive(Default, Clone, Copy)]
pub(crate) struct Equalities {
    pub files: usize,
    pub rows: u64,
    pub has_other_format: bool,
}

impl Equalities {
    fn plus(self, other: Self) -> Self {
        Equalities {
            files: self.files + other.files,
            rows: self.rows.saturating_add(other.rows),
            has_other_format: self.has_other_format || other.has_other_format,
        }
    }
}

impl<'a> DeleteIndex<'a> {
    pub(crate) fn of(contents: &'a Contents) -> Self {
        let mut index = DeleteIndex::default();
        for file in contents.deletes() {
            let partition = &file.entry.partition;
            if file.entry.content == Content::EqualityDeletes {
                let is_global = contents.spec_of(file).is_none_or(|spec| spec.is_unpartitioned());
                index
                    .equality
                    .entry((!is_global).then_some(partition))
                    .or_default()
                    .push((file, Equalities::default()));
                continue;
            }
            let Some(targets) = contents.targets.of(&file.entry) else {
                index.unread.entry(partition).or_default().push(file);
                continue;
            };
            for target in targets {
                index.naming.entry(target.spelling).or_default().push((file, target.rows));
                if let Some(place) = target.place {
                    let known = index.spellings.entry(place).or_insert(Some(target.spelling));
                    *known = known.filter(|known| *known == target.spelling);
                }
            }
        }
        for files in index.equality.values_mut() {
            files.sort_by_key(|(file, _)| Reverse(file.entry.sequence));
            files.iter_mut().fold(Equalities::default(), |before, (file, totals)| {
                *totals =
                    before.plus(Equalities { files: 1, rows: rows_of(file), has_other_format: !file.is_parquet() });
                *totals
            });
        }
        contents.data().for_each(|file| *index.listings.entry(place_of(file)).or_default() += 1);
        index
    }

    pub(crate) fn positions(&self, data: &LiveFile) -> Result<Positions<'a>, KeepReason> {
        let (spelling, entry) = (PathHash::of(&data.path), &data.entry);
        let naming = self.naming.get(&spelling).map_or(&[][..], Vec::as_slice);
        let unread = self.unread.get(&entry.partition).into_iter().flatten().copied();
        let unread = unread.filter(|file| file.entry.sequence >= entry.sequence);
        let files: Deletes<'a> = naming.iter().map(|(file, _)| *file).chain(unread).collect();
        if files.iter().any(|file| !file.is_parquet() && !file.is_vector()) {
            return Err(KeepReason::NotParquet);
        }
        let vector = naming.iter().find(|(file, _)| file.is_vector());
        let is_in_dispute = |file: &&Arc<LiveFile>| {
            // A vector stands for all that came before it, and for nothing else.
            let is_beside_vector = vector.is_some_and(|(vector, _)| {
                !Arc::ptr_eq(vector, file) && (file.is_vector() || file.entry.sequence > vector.entry.sequence)
            });
            is_beside_vector
                || file.entry.sequence < entry.sequence
                || file.entry.partition != entry.partition
                || (file.is_vector() && file.entry.referenced.is_none())
        };
        let is_misspelt = self.spellings.get(&place_of(data)).is_some_and(|known| *known != Some(spelling));
        if is_misspelt || self.listings.get(&place_of(data)) > Some(&1) || files.iter().any(is_in_dispute) {
            return Err(KeepReason::Ambiguous);
        }
        let all_rows = || naming.iter().fold(0, |sum: u64, (_, rows)| sum.saturating_add(*rows));
        Ok(Positions { files, rows: vector.map_or_else(all_rows, |(_, rows)| *rows) })
    }

    pub(crate) fn equalities(&self, data: &'a LiveFile) -> Equalities {
        let totals = self.equality_lists(data).filter_map(|files| files.last().map(|(_, totals)| *totals));
        totals.fold(Equalities::default(), Equalities::plus)
    }

    /// The equality deletes that apply to a data file: those of its partition, and those of all.
    fn equality_lists(&self, data: &'a LiveFile) -> impl Iterator<Item = &[(&'a Arc<LiveFile>, Equalities)]> {
        let lists = [Some(&data.entry.partition), None].into_iter().filter_map(|key| self.equality.get(&key));
        lists.map(|files| &files[..files.partition_point(|(file, _)| file.entry.sequence > data.entry.sequence)])
    }

    /// Every delete file that applies to one of these files of one partition, once.
    pub(crate) fn applying_to(&self, data: &'a [Arc<LiveFile>]) -> Result<Vec<Arc<LiveFile>>, KeepReason> {
        let mut all = Deletes::new();
        for file in data {
            all.extend(self.positions(file)?.files);
        }
        if let Some(oldest) = data.iter().min_by_key(|file| file.entry.sequence) {
            all.extend(self.equality_lists(oldest).flatten().map(|(file, _)| *file));
        }
        let mut seen = HashSet::new();
        Ok(all.into_iter().filter(|file| seen.insert(Arc::as_ptr(file))).cloned().collect())
    }
}

fn place_of(file: &LiveFile) -> PathHash {
    PathHash::of(file.entry.place.as_str())
}
