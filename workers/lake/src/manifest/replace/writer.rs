//! Writes one manifest, and works out its row in the list.

use std::io;

use super::encode::entry_schema;
use super::listed::{Row, Summary};
use super::partition::{PartitionType, Rank};
use crate::manifest::container::ContainerWriter;
use crate::manifest::{ADDED, DELETED, Partition};

/// An entry, ready to be written. Entries sort by partition, and then stay in the order in which they were read.
pub(super) struct Encoded {
    pub key: Key,
    pub partition: Partition,
    pub status: i64,
    pub sequence: i64,
    pub rows: i64,
    pub avro: Vec<u8>,
}

pub(super) type Key = (Vec<Rank>, usize, usize);

pub(super) struct ManifestWriter<'a> {
    types: &'a PartitionType,
    pub container: ContainerWriter,
    row: Row,
    /// For each partition field, with the ranks of its bounds.
    summaries: Vec<(Summary, Option<[Rank; 2]>)>,
}

impl<'a> ManifestWriter<'a> {
    pub(super) fn new(types: &'a PartitionType, version: u32, holds_deletes: bool) -> Self {
        let content = (version >= 2).then(|| ("content", if holds_deletes { "deletes" } else { "data" }.to_owned()));
        let header: Vec<_> =
            types.header().into_iter().chain(content).chain([("format-version", version.to_string())]).collect();
        ManifestWriter {
            types,
            container: container(&entry_schema(version, types.avro_fields()), &header),
            row: Row { spec_id: types.spec.id, holds_deletes, counts: [Some(0); 6], ..Row::default() },
            summaries: vec![(Summary { has_nan: Some(false), ..Summary::default() }, None); types.spec.fields.len()],
        }
    }

    pub(super) fn push(&mut self, entry: &Encoded) -> io::Result<()> {
        let column = if entry.status == ADDED { 0 } else { 1 + usize::from(entry.status == DELETED) };
        for (index, more) in [(column, 1), (column + 3, entry.rows)] {
            self.row.counts[index] = self.row.counts[index].map(|count| count.saturating_add(more));
        }
        if entry.status != DELETED {
            self.row.min_sequence = Some(entry.sequence.min(self.row.min_sequence.unwrap_or(i64::MAX)));
        }
        for (index, ((summary, range), rank)) in self.summaries.iter_mut().zip(&entry.key.0).enumerate() {
            let bound = || self.types.bounds(&entry.partition).swap_remove(index);
            match (rank, &mut *range) {
                (Rank::Null, _) => summary.has_null = true,
                (Rank::Nan, _) => summary.has_nan = Some(true),
                (_, None) => {
                    (*range, summary.lower, summary.upper) = (Some([rank.clone(), rank.clone()]), bound(), bound())
                }
                (_, Some([least, _])) if rank < least => (*least, summary.lower) = (rank.clone(), bound()),
                (_, Some([_, most])) if rank > most => (*most, summary.upper) = (rank.clone(), bound()),
                _ => {}
            }
        }
        self.container.push(&entry.avro)
    }

    /// The row lacks the path, the snapshot id and the sequence number.
    pub(super) fn finish(self) -> io::Result<(Vec<u8>, Row)> {
        let contents = self.container.finish()?;
        let summaries: Vec<Summary> = self.summaries.into_iter().map(|(summary, _)| summary).collect();
        // Java orders UUIDs as signed numbers and others as bytes, so no range is right for all. And a summary without
        // bounds would say that every value is null.
        let is_disputed =
            |(index, summary): (usize, &Summary)| self.types.is_uuid(index) && summary.lower != summary.upper;
        let summaries = (!summaries.iter().enumerate().any(is_disputed)).then_some(summaries);
        let length = contents.len() as i64;
        Ok((contents, Row { length, summaries, ..self.row }))
    }
}

pub(super) fn container(schema: &str, header: &[(&str, String)]) -> ContainerWriter {
    ContainerWriter::new(
        schema,
        &header.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect::<Vec<_>>(),
    )
}
