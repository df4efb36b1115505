//! The proof that merged manifests say what the old ones did. It reads both with the other Avro reader, and works out
//! for itself what entries inherit.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use super::listed::Row;
use crate::manifest::avro::{self, How, Problem, Record, Wanted};
use crate::manifest::fields::entry;
use crate::manifest::{ADDED, DELETED, Datum, leaf};

/// A path as it is written, a vector's offset, and the data sequence number.
pub(super) type Spelled = (String, Option<i64>, i64);

/// Sums of hashes, so that the order of entries makes no difference.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) struct Digest {
    /// Of whole entries.
    carried: u128,
    removed: u128,
    added: u128,
}

impl Digest {
    pub(super) fn add(&mut self, other: Digest) {
        self.carried = self.carried.wrapping_add(other.carried);
        self.removed = self.removed.wrapping_add(other.removed);
        self.added = self.added.wrapping_add(other.added);
    }

    pub(super) fn of_added(file: &Spelled, size: u64, rows: i64) -> Self {
        Digest { added: hash(&(file, Some(size as i64), Some(rows))), ..Digest::default() }
    }

    /// What the new manifests must make of an old one.
    pub(super) fn of_old(contents: &[u8], row: &Row, removed: &HashSet<Spelled>) -> Result<Self, Problem> {
        let (mut digest, mut next_row_id) = (Digest::default(), row.first_row_id.filter(|_| !row.holds_deletes));
        avro::read(contents, |mut found: Entry| {
            if found.status == DELETED {
                return Ok(());
            }
            found.snapshot_id = found.snapshot_id.or(row.snapshot_id);
            if found.status == ADDED || row.sequence == 0 {
                found.sequences = found.sequences.map(|own| own.or(Some(row.sequence)));
            }
            if found.first_row_id.is_none() {
                found.first_row_id = next_row_id;
                next_row_id = next_row_id.map(|next| next.saturating_add(found.rows.unwrap_or(0)));
            }
            digest.add(if removed.contains(&found.spelled()) { found.as_removed() } else { found.as_carried() });
            Ok(())
        })?;
        Ok(digest)
    }

    /// In a new manifest, a carried entry inherits nothing.
    pub(super) fn of_new(contents: &[u8], version: u32) -> Result<Self, Problem> {
        let mut digest = Digest::default();
        avro::read(contents, |mut found: Entry| {
            if version == 1 {
                found.sequences = [Some(0); 2];
            }
            digest.add(match found.status {
                ADDED => Digest { added: hash(&(found.spelled(), found.size, found.rows)), ..Digest::default() },
                DELETED => found.as_removed(),
                _ => found.as_carried(),
            });
            Ok(())
        })?;
        Ok(digest)
    }
}

fn hash(value: &impl Hash) -> u128 {
    struct Collected(Vec<u8>);
    impl Hasher for Collected {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend_from_slice(bytes);
        }

        fn finish(&self) -> u64 {
            xxhash_rust::xxh3::xxh3_64(&self.0)
        }
    }
    let mut collected = Collected(Vec::with_capacity(512));
    value.hash(&mut collected);
    xxhash_rust::xxh3::xxh3_128(&collected.0)
}

#[derive(Default, Hash)]
struct Entry {
    status: i64,
    snapshot_id: Option<i64>,
    /// Of the data, and of the file.
    sequences: [Option<i64>; 2],
    first_row_id: Option<i64>,
    path: String,
    offset: Option<i64>,
    size: Option<i64>,
    rows: Option<i64>,
    content: i64,
    /// The sum for all other fields.
    rest: u128,
}

impl Entry {
    fn spelled(&self) -> Spelled {
        (self.path.clone(), self.offset, self.sequences[0].unwrap_or(-1))
    }

    fn as_carried(&mut self) -> Digest {
        self.status = 0;
        Digest { carried: hash(self), ..Digest::default() }
    }

    fn as_removed(&self) -> Digest {
        Digest { removed: hash(&self.spelled()), ..Digest::default() }
    }

    fn note(&mut self, value: &impl Hash) {
        self.rest = self.rest.wrapping_add(hash(value));
    }
}

const fn whole(id: i64) -> Wanted {
    Wanted { id, how: How::Whole }
}

const FILE: &[Wanted] = &[
    leaf(entry::CONTENT),
    leaf(entry::PATH),
    leaf(entry::FORMAT),
    Wanted { id: entry::PARTITION, how: How::EachField },
    leaf(entry::ROWS),
    leaf(entry::SIZE),
    whole(entry::COLUMN_SIZES),
    whole(entry::VALUE_COUNTS),
    whole(entry::NULL_COUNTS),
    whole(entry::NAN_COUNTS),
    whole(entry::LOWER_BOUNDS),
    whole(entry::UPPER_BOUNDS),
    whole(entry::KEY_METADATA),
    whole(entry::SPLIT_OFFSETS),
    whole(entry::EQUALITY_IDS),
    leaf(entry::SORT_ORDER_ID),
    leaf(entry::FIRST_ROW_ID),
    leaf(entry::REFERENCED),
    leaf(entry::VECTOR_OFFSET),
    leaf(entry::VECTOR_SIZE),
];

impl Record for Entry {
    const WANTED: &'static [Wanted] = &[
        leaf(entry::STATUS),
        leaf(entry::SNAPSHOT_ID),
        leaf(entry::SEQUENCE),
        leaf(entry::FILE_SEQUENCE),
        Wanted { id: entry::FILE, how: How::Inside(FILE) },
    ];

    fn number(&mut self, field_id: i64, value: i64) {
        match field_id {
            entry::STATUS => self.status = value,
            entry::SNAPSHOT_ID => self.snapshot_id = Some(value),
            entry::SEQUENCE => self.sequences[0] = Some(value),
            entry::FILE_SEQUENCE => self.sequences[1] = Some(value),
            entry::FIRST_ROW_ID => self.first_row_id = Some(value),
            entry::VECTOR_OFFSET => self.offset = Some(value),
            entry::SIZE => self.size = Some(value),
            entry::ROWS => self.rows = Some(value),
            entry::CONTENT => self.content = value,
            // It means nothing without an offset, which comes before it.
            entry::VECTOR_SIZE if self.offset.is_none() => {}
            _ => self.note(&(field_id, value)),
        }
    }

    fn text(&mut self, field_id: i64, value: &str) {
        if field_id == entry::PATH { value.clone_into(&mut self.path) } else { self.note(&(field_id, value)) }
    }

    fn whole(&mut self, field_id: i64, value: Datum) {
        match &value {
            Datum::Null => {}
            Datum::List(items) if items.is_empty() => {}
            Datum::List(_) => self.note(&(field_id, value)),
            // A partition's field, whose id some writers get wrong.
            _ => self.note(&value.likeness()),
        }
    }
}
