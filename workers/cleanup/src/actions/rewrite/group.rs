//! The files that are rewritten together, and that a conflict or a corrupt file costs together.

use std::sync::Arc;

use icesweep_lake::manifest::replace::{LiveFile, PartitionType};
use icesweep_lake::manifest::{Content, Partition};
use icesweep_lake::metadata::SpecField;
use icesweep_rows::{self as rows, DeleteForm, DeleteKind, PartitionValue, Schema};
use serde::{Deserialize, Serialize};

use super::origin::{Cause, Origin, are_of_one_run, is_foreign};
use crate::journal::{Entry, Kind};

pub(crate) const USUAL_GROUP_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Work {
    /// New data files take the place of the group's.
    Data,
    /// New position deletes take the place of the group's.
    Deletes(DeleteForm),
    /// New position deletes do the work of all the group's deletes, whether by position or by equality.
    Fold(DeleteForm),
}

impl Work {
    /// Set if the data stays.
    pub(super) fn form(self) -> Option<DeleteForm> {
        if let Work::Deletes(form) | Work::Fold(form) = self { Some(form) } else { None }
    }

    pub(super) fn is_fold(self) -> bool {
        matches!(self, Work::Fold(_))
    }
}

pub(crate) struct Group {
    pub work: Work,
    pub partition: Partition,
    pub types: Arc<PartitionType>,
    /// Of the snapshot that was planned from.
    pub sequence: i64,
    pub data: Vec<Arc<LiveFile>>,
    /// All that apply to `data`, or those of them that are to be merged.
    pub deletes: Vec<Arc<LiveFile>>,
    /// Those of `data` that have deletes, if it is `data` that is rewritten.
    pub with_deletes: Vec<Arc<LiveFile>>,
    pub origin: Origin,
    /// What is expected to be written.
    pub estimate: Estimate,
    /// In the order in which they were written.
    pub outputs: Vec<Arc<LiveFile>>,
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Estimate {
    pub files: u64,
    pub bytes: u64,
    pub rows: u64,
}

impl Estimate {
    /// A file takes a short tail too. A plan has an entry for each, so an absurd target does not get them all.
    pub(crate) fn cut_at(target_bytes: u64, bytes: u64, rows: u64) -> Self {
        let files = bytes.saturating_sub(target_bytes / 4).div_ceil(target_bytes).clamp(rows.min(1), 1_000);
        Estimate { files, bytes, rows }
    }
}

impl Group {
    /// With no files yet.
    pub(crate) fn new(
        work: Work,
        (partition, types): (&Partition, &Arc<PartitionType>),
        sequence: i64,
        origin: Origin,
    ) -> Self {
        let (data, deletes, with_deletes, estimate, outputs) = Default::default();
        let (partition, types) = (partition.clone(), types.clone());
        Group { work, partition, types, sequence, data, deletes, with_deletes, origin, estimate, outputs }
    }

    /// The files that it is for.
    pub(crate) fn inputs(&self) -> &[Arc<LiveFile>] {
        if matches!(self.work, Work::Deletes(_)) { &self.deletes } else { &self.data }
    }

    /// Takes a data file out. False if rewriting the rest would gain nothing, and so would be done again by every run.
    pub(super) fn leave_out(&mut self, file: &Arc<LiveFile>) -> bool {
        self.data.retain(|own| !Arc::ptr_eq(own, file));
        self.with_deletes.retain(|own| !Arc::ptr_eq(own, file));
        let Origin { cause, target_bytes, order, .. } = self.origin;
        let origins = || self.data.iter().map(|file| Origin::of(file.entry.place.name()));
        !self.with_deletes.is_empty()
            || (order.is_some() && origins().any(|origin| origin.is_none_or(|origin| origin.order != order)))
            || (cause == Cause::Full && origins().any(|origin| is_foreign(origin, target_bytes)))
            || (self.data.len() > 1 && !are_of_one_run(origins(), target_bytes))
    }

    pub(super) fn input_bytes(&self) -> u64 {
        self.inputs().iter().fold(0, |sum, file| sum.saturating_add(file.entry.size))
    }

    pub(super) fn for_reading(&self, schema: &Schema) -> rows::Result<rows::Group> {
        let data = |file: &Arc<LiveFile>| rows::DataFile { file: file_of(file), first_row_id: file.first_row_id };
        let partition = match self.work {
            Work::Deletes(_) => Vec::new(),
            Work::Data | Work::Fold(_) => partition_values(schema, &self.types, &self.partition)?,
        };
        Ok(rows::Group {
            partition,
            data: self.data.iter().map(data).collect(),
            deletes: self.deletes.iter().map(|file| delete_file_of(file)).collect(),
        })
    }
}

pub(super) fn extension(form: Option<DeleteForm>) -> &'static str {
    if form == Some(DeleteForm::Vectors) { "puffin" } else { "parquet" }
}

pub(super) fn delete_file_of(file: &LiveFile) -> rows::DeleteFile {
    let kind = match (file.entry.content, file.entry.offset.zip(file.entry.referenced.clone())) {
        (Content::EqualityDeletes, _) => DeleteKind::Equality(file.equality_ids()),
        (_, Some((offset, target))) => DeleteKind::Vector { target, offset: offset as u64, length: file.entry.size },
        _ => DeleteKind::Positions,
    };
    rows::DeleteFile { file: file_of(file), kind }
}

pub(super) fn file_of(file: &LiveFile) -> rows::File {
    rows::File { path: file.path.clone(), size: file.file_size, rows: rows_of(file), sequence: file.entry.sequence }
}

pub(crate) fn rows_of(file: &LiveFile) -> u64 {
    file.entry.rows.try_into().unwrap_or(0)
}

pub(crate) fn partition_values(
    schema: &Schema,
    types: &PartitionType,
    partition: &Partition,
) -> rows::Result<Vec<PartitionValue>> {
    let fields = types.spec.fields.iter().zip(types.bounds(partition)).filter(|(field, _)| field.transform != "void");
    let value = |(field, bound): (&SpecField, Option<Vec<u8>>)| {
        let source_id = field.source_id.and_then(|id| id.try_into().ok()).unwrap_or(-1);
        PartitionValue::new(schema, source_id, &field.transform, bound.as_deref())
    };
    fields.map(value).collect()
}

/// A file that a commit takes out, as the journal has it.
pub(crate) fn old_entry(file: &LiveFile, types: &PartitionType) -> Entry {
    let kind = match file.entry.content {
        Content::Data => Kind::RewrittenData,
        Content::PositionDeletes => Kind::RewrittenPositionDeletes,
        Content::EqualityDeletes => Kind::RewrittenEqualityDeletes,
    };
    let entry = Entry::new(file.entry.place.clone(), file.entry.size, kind);
    entry.with_rows(types.label(&file.entry.partition), file.entry.rows, file.entry.offset.unwrap_or(0))
}

pub(super) fn new_entry(file: &LiveFile, types: &PartitionType) -> Entry {
    let kind = if file.entry.content == Content::Data { Kind::NewData } else { Kind::NewDeletes };
    Entry { kind, ..old_entry(file, types) }
}

pub(crate) fn folded_entry(file: &LiveFile, types: &PartitionType) -> Entry {
    Entry { kind: Kind::FoldedData, ..old_entry(file, types) }
}
