//! Rewrites one group of files, and verifies the result.

use std::sync::Arc;

use arrow_array::ArrayRef;
use roaring::RoaringTreemap;

use crate::deletes::{self, BYTES_PER_KEY, Deletes};
use crate::merge::copy::{self, Copier};
use crate::merge::deleted::Deleted;
use crate::merge::project::Projection;
use crate::read::scan::{pipe, scan};
use crate::table::schema::lineage_fields;
use crate::verify::expected::Expected;
use crate::verify::order::OrderCheck;
use crate::verify::outputs::read_back;
use crate::write::copied::CopiedRowGroup;
use crate::write::format::{Format, Properties};
use crate::write::outputs::Outputs;
use crate::{DeleteKind, Group, Limits, Result, Schema, Store, Written};

pub struct Rewriter {
    pub(crate) schema: Arc<Schema>,
    pub(crate) format: Format,
}

pub(crate) enum Rows {
    Decoded(Vec<ArrayRef>),
    Copied(CopiedRowGroup),
}

/// Where tests put bugs in, to see that verification catches them.
pub(crate) trait Bugs: Sync {
    fn in_deletes(&self, _: &mut [RoaringTreemap]) {}
    fn in_rows(&self, _: &mut Vec<ArrayRef>) {}
    fn in_sorted(&self, _: &mut Vec<ArrayRef>) {}
    fn in_outputs(&self, _: &mut [Written]) {}
}

impl Bugs for () {}

impl Rewriter {
    /// `has_lineage` is for format v3. The `sort_columns` get bounds whatever the table's default.
    pub fn of_data(
        schema: Arc<Schema>,
        properties: &Properties,
        sort_columns: &[i32],
        has_lineage: bool,
    ) -> Result<Self> {
        schema.check_types()?;
        let lineage = lineage_fields().into_iter().filter(|_| has_lineage);
        let format = Format::of_data(schema.fields.iter().cloned().chain(lineage).collect(), properties, sort_columns)?;
        Ok(Rewriter { schema, format })
    }

    pub fn of_deletes(schema: Arc<Schema>, properties: &Properties) -> Result<Self> {
        Ok(Rewriter { schema, format: Format::of_position_deletes(properties)? })
    }

    /// The most that [`Limits::memory_bytes`] could be of use for, given the size of what is rewritten.
    pub fn memory_wanted(&self, group: &Group, input_bytes: u64) -> u64 {
        let keys = group.deletes.iter().filter(|delete| matches!(delete.kind, DeleteKind::Equality(_)));
        let keys = keys.fold(0, |sum: u64, delete| sum.saturating_add(delete.file.rows));
        // An output may be less tightly packed than its inputs.
        keys.saturating_mul(BYTES_PER_KEY).max(self.format.row_group_bytes.min(input_bytes.saturating_mul(4)))
    }

    /// False for a file that is too small for any of its row groups to be copied.
    pub fn may_copy(&self, file_bytes: u64, target_bytes: u64) -> bool {
        file_bytes >= *copy::sizes(&self.format, target_bytes).start()
    }

    /// Writes the rows of the group's data files that are not deleted, in their order.
    pub fn merge(&self, store: &Arc<dyn Store>, group: &Group, limits: Limits) -> Result<Vec<Written>> {
        self.merge_with(store, group, limits, &())
    }

    pub(crate) fn merge_with(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        limits: Limits,
        bugs: &dyn Bugs,
    ) -> Result<Vec<Written>> {
        let (mut deleted, mut expected) = self.read_deletes(store, group, limits)?;
        bugs.in_deletes(&mut deleted.positions);
        let mut outputs = Outputs::new(&**store, &self.format, limits, deleted.rows_left());
        let copier = limits.copies.then(|| Copier::new(&self.schema, &self.format, limits));
        self.read_rows(store, group, (&deleted, expected.as_mut()), copier, bugs, |rows| match rows {
            Rows::Decoded(columns) => outputs.write(columns),
            Rows::Copied(row_group) => outputs.copy(row_group),
        })?;
        let mut written = outputs.finish()?;
        bugs.in_outputs(&mut written);
        expected.map_or(Ok(()), |expected| self.verify(store, group, &expected, &written, OrderCheck::default()))?;
        Ok(written)
    }

    /// Gives `take` the rows that are not deleted, in their order, while another thread reads the next.
    pub(crate) fn read_rows(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        (deleted, mut expected): (&Deleted<'_>, Option<&mut Expected<'_>>),
        mut copier: Option<Copier<'_>>,
        bugs: &dyn Bugs,
        take: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let (fields, files) = (&self.format.fields, group.data.iter().map(|data| &data.file).collect());
        let read = |send: &dyn Fn(_) -> Result<()>| {
            for (index, (file, data)) in scan(store, files).zip(&group.data).enumerate() {
                let file = Arc::new(file?);
                let projection = Projection::new(&file, &self.schema.mapping, Some(&group.partition))?;
                expected.iter_mut().for_each(|expected| expected.begin_file(index, &file));
                for row_group in 0..file.row_groups().len() {
                    let has_deletes = deleted.has_any(index, file.span(row_group));
                    if let Some(copier) = &mut copier
                        && let Some(copied) = copier.prepare((data, &projection), (&file, row_group), has_deletes)?
                    {
                        let encoded = copied.encoded.clone();
                        send(Rows::Copied(copied))?;
                        expected
                            .iter_mut()
                            .try_for_each(|expected| expected.add_copy(fields, index, &file, (row_group, &encoded)))?;
                        store.advance(file.row_groups()[row_group].num_rows() as usize)?;
                        continue;
                    }
                    file.read_row_group(row_group, None, |batch| {
                        let mut rows = deleted.filter(index, &batch, projection.rows(fields, data, &batch)?)?;
                        bugs.in_rows(&mut rows);
                        send(Rows::Decoded(rows))?;
                        expected.iter_mut().try_for_each(|expected| expected.add_rows(fields, index, &file, &batch))?;
                        store.advance(batch.rows)
                    })?;
                }
            }
            Ok(())
        };
        pipe(read, take)
    }

    pub(crate) fn verify(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        expected: &Expected<'_>,
        written: &[Written],
        mut order: OrderCheck<'_>,
    ) -> Result<()> {
        let expected = expected.digest()?;
        read_back(store, &self.format.fields, &group.partition, written, &mut order)?.compare(expected)
    }

    pub(crate) fn read_deletes<'a>(
        &'a self,
        store: &Arc<dyn Store>,
        group: &'a Group,
        limits: Limits,
    ) -> Result<(Deleted<'a>, Option<Expected<'a>>)> {
        let mut deleted = Deleted::new(&self.schema, group);
        let mut expected = limits.verifies.then(|| Expected::new(&self.schema, group));
        let mut all: Vec<&mut dyn Deletes> = vec![&mut deleted];
        all.extend(expected.as_mut().map(|expected| expected as &mut dyn Deletes));
        deletes::Reader { store, schema: &self.schema, group, limits }.read(&mut all)?;
        Ok((deleted, expected))
    }
}
