//! Rewrites one group of files, and verifies the result.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryViewArray, Int64Array};
use roaring::RoaringTreemap;

use crate::deletes::{self, BYTES_PER_KEY, Deletes};
use crate::merge::deleted::Deleted;
use crate::merge::project::Projection;
use crate::read::scan::{pipe, scan};
use crate::table::schema::{DELETED_PATH, lineage_fields};
use crate::verify::expected::Expected;
use crate::verify::outputs::{as_mismatch, read_back};
use crate::write::format::{Format, Properties};
use crate::write::outputs::Outputs;
use crate::write::puffin;
use crate::{DeleteFile, DeleteKind, Error, File, Group, Limits, Result, Schema, Store, Written};

pub struct Rewriter {
    schema: Arc<Schema>,
    format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeleteForm {
    /// As few position delete files as the target size allows.
    PerPartition,
    PerDataFile,
    Vectors,
}

/// Where tests put bugs in, to see that verification catches them.
pub(crate) trait Bugs: Sync {
    fn in_deletes(&self, _: &mut [RoaringTreemap]) {}
    fn in_rows(&self, _: &mut Vec<ArrayRef>) {}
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
        let live =
            group.data.iter().zip(&deleted.positions).map(|(data, gone)| data.file.rows.saturating_sub(gone.len()));
        let mut outputs = Outputs::new(&**store, &self.format, limits, live.fold(0, u64::saturating_add));
        let (fields, files) = (&self.format.fields, group.data.iter().map(|data| &data.file).collect());
        let read = |send: &dyn Fn(_) -> Result<()>| {
            scan(store, files).enumerate().try_for_each(|(index, file)| {
                let file = file?;
                let projection = Projection::new(&file, &self.schema.mapping, Some(&group.partition))?;
                expected.iter_mut().for_each(|expected| expected.begin_file(index, &file));
                file.read(None, |batch| {
                    let mut rows =
                        deleted.filter(index, &batch, projection.rows(fields, &group.data[index], &batch)?)?;
                    bugs.in_rows(&mut rows);
                    send(rows)?;
                    expected.iter_mut().try_for_each(|expected| expected.add_rows(fields, index, &file, &batch))?;
                    store.advance(batch.rows)
                })
            })
        };
        pipe(read, |rows| outputs.write(rows))?;
        let mut written = outputs.finish()?;
        bugs.in_outputs(&mut written);

        let Some(expected) = expected.map(|expected| expected.digest()).transpose()? else { return Ok(written) };
        let found = read_back(store, fields, &group.partition, &written)?;
        if found.digest != expected {
            let (found, expected) = (found.digest.rows, expected.rows);
            return Err(Error::Mismatch(format!(
                "the {found} rows that were written are not the {expected} that were read"
            )));
        }
        found.misplaced.map_or(Ok(written), |column| Err(Error::Misplaced(column)))
    }

    /// Writes those of the group's position deletes that are for its data files. It opens no data file.
    pub fn merge_deletes(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        form: DeleteForm,
        limits: Limits,
    ) -> Result<Vec<Written>> {
        self.merge_deletes_with(store, group, form, limits, &())
    }

    pub(crate) fn merge_deletes_with(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        form: DeleteForm,
        limits: Limits,
        bugs: &dyn Bugs,
    ) -> Result<Vec<Written>> {
        let (mut deleted, expected) = self.read_deletes(store, group, limits)?;
        bugs.in_deletes(&mut deleted.positions);
        let paths = group.data.iter().map(|data| data.file.path.as_str());
        let mut targets: Vec<_> =
            paths.zip(&deleted.positions).filter(|(_, positions)| !positions.is_empty()).collect();
        targets.sort_by_key(|(path, _)| *path);
        let mut written = Vec::new();
        match form {
            DeleteForm::Vectors => written = puffin::write(&**store, &targets)?,
            DeleteForm::PerPartition => written = self.write_positions(&**store, &targets, limits)?,
            DeleteForm::PerDataFile => {
                for target in targets.chunks(1) {
                    written.extend(self.write_positions(
                        &**store,
                        target,
                        Limits { target_bytes: u64::MAX, ..limits },
                    )?);
                }
            }
        }
        bugs.in_outputs(&mut written);
        store.advance(
            group.deletes.iter().fold(0, |sum: usize, delete| sum.saturating_add(delete.file.rows as usize)),
        )?;
        expected.map_or(Ok(()), |expected| self.verify_deletes(store, group, &expected, &written, limits))?;
        Ok(written)
    }

    fn read_deletes<'a>(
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

    fn write_positions(
        &self,
        store: &dyn Store,
        targets: &[(&str, &RoaringTreemap)],
        limits: Limits,
    ) -> Result<Vec<Written>> {
        const BATCH_ROWS: usize = 8_192;
        let mut outputs = Outputs::new(store, &self.format, limits, targets.iter().map(|(_, all)| all.len()).sum());
        for (path, positions) in targets {
            let mut positions = positions.iter().map(|position| position as i64).peekable();
            while positions.peek().is_some() {
                let positions = Int64Array::from(positions.by_ref().take(BATCH_ROWS).collect::<Vec<_>>());
                let paths = BinaryViewArray::from_iter_values(std::iter::repeat_n(path, positions.len()));
                outputs.write(vec![Arc::new(paths), Arc::new(positions)])?;
                store.advance(0)?;
            }
        }
        let mut written = outputs.finish()?;
        for file in &mut written {
            let paths = file.columns.iter().find(|column| column.id == DELETED_PATH && column.lower == column.upper);
            file.target = paths.and_then(|paths| String::from_utf8(paths.lower.clone()?).ok());
        }
        Ok(written)
    }

    /// Applies the outputs as a reader would, and compares what they delete.
    fn verify_deletes(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        expected: &Expected<'_>,
        written: &[Written],
        limits: Limits,
    ) -> Result<()> {
        let as_input = |output: &Written| DeleteFile {
            file: File { path: output.path.clone(), size: output.size, rows: output.rows, sequence: i64::MAX },
            kind: match (output.vector, output.target.clone()) {
                (Some((offset, length)), Some(target)) => DeleteKind::Vector { target, offset, length },
                _ => DeleteKind::Positions,
            },
        };
        let after = Group { deletes: written.iter().map(as_input).collect(), ..group.clone() };
        let (_, found) = self.read_deletes(store, &after, limits).map_err(as_mismatch)?;
        let rows: u64 = expected.deleted.iter().map(RoaringTreemap::len).sum();
        if found.is_none_or(|found| found.deleted != expected.deleted)
            || rows != written.iter().map(|file| file.rows).sum::<u64>()
        {
            return Err(Error::Mismatch(format!(
                "the new files do not delete just the {rows} rows that the old ones did"
            )));
        }
        let parquet: Vec<Written> = written.iter().filter(|file| file.vector.is_none()).cloned().collect();
        read_back(store, &self.format.fields, &[], &parquet).map(drop)
    }
}
