//! Whole rows of a manifest list.

use super::decode::{self, Field, Input, Outcome};
use super::encode::{COUNTS, put_bytes, put_list, put_long, put_optional};
use super::partition::PartitionType;
use crate::manifest::fields::list;
use crate::manifest::{ManifestList, ManifestRef};
use crate::metadata::Snapshot;
use crate::{Error, Result, Table, blocking};

#[derive(Debug, Clone)]
pub struct ListedManifest {
    pub manifest: ManifestRef,
    pub(super) row: Row,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Row {
    pub path: String,
    pub length: i64,
    pub spec_id: i64,
    pub holds_deletes: bool,
    pub sequence: i64,
    /// Unset in a new manifest with no live file.
    pub min_sequence: Option<i64>,
    pub snapshot_id: Option<i64>,
    /// In the order of [`COUNTS`].
    pub counts: [Option<i64>; 6],
    pub summaries: Option<Vec<Summary>>,
    pub key_metadata: Option<Vec<u8>>,
    pub first_row_id: Option<i64>,
}

/// Of one partition field.
#[derive(Debug, Clone, Default)]
pub(super) struct Summary {
    pub has_null: bool,
    pub has_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

impl ListedManifest {
    pub fn spec_id(&self) -> i64 {
        self.row.spec_id
    }

    pub fn holds_deletes(&self) -> bool {
        self.row.holds_deletes
    }

    pub fn first_row_id(&self) -> Option<i64> {
        self.row.first_row_id
    }

    pub fn sequence(&self) -> i64 {
        self.row.sequence
    }

    pub fn size(&self) -> u64 {
        self.row.length.try_into().unwrap_or(0)
    }

    /// True if its row counts no live file. The counts may be wrong.
    pub fn looks_empty(&self) -> bool {
        self.row.counts[..2] == [Some(0); 2]
    }

    /// The least and the greatest value of the first partition field, in a form that sorts.
    pub fn partition_range(&self, partition_type: &PartitionType) -> Option<[impl Ord + use<>; 2]> {
        let first = self.row.summaries.as_ref()?.first()?;
        Some([partition_type.first_rank(first.lower.as_ref()?)?, partition_type.first_rank(first.upper.as_ref()?)?])
    }
}

impl Table {
    /// Returns the list too, for checking its totals.
    pub async fn read_listed_manifests(&self, snapshot: &Snapshot) -> Result<(ManifestList, Vec<ListedManifest>)> {
        let list = self.read_manifest_list(snapshot).await?;
        let no_list = "the current snapshot has no manifest list; commit to the table once with a newer writer";
        let (place, _) = list.file.as_ref().ok_or_else(|| Error::Unsupported(no_list.to_owned()))?;
        let contents = self.storage.read(place).await?;
        let rows = blocking(move || {
            let mut rows = Vec::new();
            let read = |input: &mut Input<'_>, fields: &[Field]| {
                rows.push(Row::read(input, fields)?);
                Ok(())
            };
            decode::records(&contents, list::PATH, read).map(|()| rows)
        });
        let rows = rows.await.map_err(|problem| problem.of(place))?;
        let mut seen = std::collections::HashSet::new();
        if rows.len() != list.manifests.len() || !list.manifests.iter().all(|manifest| seen.insert(&manifest.place)) {
            return Err(Error::Unsupported(format!(
                "{place} lists a manifest twice, and readers differ on what that means"
            )));
        }
        let listed =
            list.manifests.iter().cloned().zip(rows).map(|(manifest, row)| ListedManifest { manifest, row }).collect();
        Ok((list, listed))
    }
}

impl Row {
    fn read(input: &mut Input<'_>, fields: &[Field]) -> Outcome<Self> {
        let mut row = Row { min_sequence: Some(0), ..Row::default() };
        for Field { id, shape, fields } in fields {
            match *id {
                list::PATH => row.path = input.text(shape)?.unwrap_or_default(),
                list::LENGTH => row.length = input.number(shape)?.unwrap_or(0),
                list::SPEC_ID => row.spec_id = input.number(shape)?.ok_or("an entry has no partition spec")?,
                list::CONTENT => row.holds_deletes = input.number(shape)? == Some(1),
                list::SEQUENCE => row.sequence = input.number(shape)?.unwrap_or(0),
                list::MIN_SEQUENCE => row.min_sequence = input.number(shape)?.or(Some(0)),
                list::SNAPSHOT_ID => row.snapshot_id = input.number(shape)?,
                list::KEY_METADATA => row.key_metadata = input.bytes(shape)?.map(Vec::from),
                list::FIRST_ROW_ID => row.first_row_id = input.number(shape)?,
                list::PARTITIONS => {
                    let mut summaries = Vec::new();
                    let is_there =
                        input.items(shape, |input, _| Summary::read(input, fields).map(|one| summaries.push(one)))?;
                    row.summaries = is_there.then_some(summaries);
                }
                _ => match COUNTS.iter().position(|count| count == id) {
                    Some(index) => row.counts[index] = input.number(shape)?.filter(|count| *count >= 0),
                    None => input.skip(shape)?,
                },
            }
        }
        Ok(row)
    }

    /// Its counts must be known.
    pub(super) fn write(&self, version: u32) -> Vec<u8> {
        let mut out = Vec::new();
        put_bytes(&mut out, self.path.as_bytes());
        let since_v2 = [self.holds_deletes.into(), self.sequence, self.min_sequence.unwrap_or(self.sequence)];
        let numbers = [self.length, self.spec_id].into_iter().chain(since_v2.into_iter().filter(|_| version >= 2));
        let last = [self.snapshot_id].into_iter().chain(self.counts).map(Option::unwrap_or_default);
        numbers.chain(last).for_each(|number| put_long(&mut out, number));
        put_optional(&mut out, self.summaries.as_ref(), |out, summaries| {
            put_list(out, (summaries.len(), &summaries.iter().flat_map(Summary::write).collect::<Vec<_>>()));
        });
        put_optional(&mut out, self.key_metadata.as_deref(), put_bytes);
        if version >= 3 {
            put_optional(&mut out, self.first_row_id, put_long);
        }
        out
    }
}

impl Summary {
    fn read(input: &mut Input<'_>, fields: &[Field]) -> Outcome<Self> {
        let mut summary = Summary { has_null: true, ..Summary::default() };
        for Field { id, shape, .. } in fields {
            match *id {
                list::HAS_NULL => summary.has_null = input.bytes(shape)? != Some(&[0]),
                list::HAS_NAN => summary.has_nan = input.bytes(shape)?.map(|flag| flag != [0]),
                list::LOWER_BOUND => summary.lower = input.bytes(shape)?.map(Vec::from),
                list::UPPER_BOUND => summary.upper = input.bytes(shape)?.map(Vec::from),
                _ => input.skip(shape)?,
            }
        }
        Ok(summary)
    }

    fn write(&self) -> Vec<u8> {
        let mut out = vec![self.has_null.into()];
        put_optional(&mut out, self.has_nan, |out, flag| out.push(flag.into()));
        put_optional(&mut out, self.lower.as_deref(), put_bytes);
        put_optional(&mut out, self.upper.as_deref(), put_bytes);
        out
    }
}
