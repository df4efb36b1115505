//! Writes a group's deletes anew as position deletes or vectors, and verifies the result.

use std::sync::Arc;

use arrow_array::{BinaryViewArray, Int64Array};
use roaring::RoaringTreemap;

use crate::rewriter::{Bugs, Rewriter};
use crate::table::schema::DELETED_PATH;
use crate::verify::order::OrderCheck;
use crate::verify::outputs::{as_mismatch, read_back};
use crate::write::outputs::Outputs;
use crate::write::puffin;
use crate::{DeleteFile, DeleteKind, Error, File, Group, Limits, Result, Store, Written};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum DeleteForm {
    /// As few position delete files as the target size allows.
    PerPartition,
    PerDataFile,
    Vectors,
}

impl Rewriter {
    /// Writes what the group's deletes take from its data files. Only equality deletes make it open those.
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
        let mut written = self.write_deletes(&**store, group, &deleted.positions, form, limits)?;
        bugs.in_outputs(&mut written);
        store.advance(
            group.deletes.iter().fold(0, |sum: usize, delete| sum.saturating_add(delete.file.rows as usize)),
        )?;
        expected.map_or(Ok(()), |expected| self.verify_deletes(store, group, &expected.deleted, &written, limits))?;
        Ok(written)
    }

    /// `positions` has a set for each of the group's data files.
    pub(crate) fn write_deletes(
        &self,
        store: &dyn Store,
        group: &Group,
        positions: &[RoaringTreemap],
        form: DeleteForm,
        limits: Limits,
    ) -> Result<Vec<Written>> {
        let paths = group.data.iter().map(|data| data.file.path.as_str());
        let mut targets: Vec<_> = paths.zip(positions).filter(|(_, positions)| !positions.is_empty()).collect();
        targets.sort_by_key(|(path, _)| *path);
        match form {
            DeleteForm::Vectors => puffin::write(store, &targets),
            DeleteForm::PerPartition => self.write_positions(store, &targets, limits),
            DeleteForm::PerDataFile => {
                let whole = Limits { target_bytes: u64::MAX, ..limits };
                let each = targets.chunks(1).map(|target| self.write_positions(store, target, whole));
                each.collect::<Result<Vec<_>>>().map(|files| files.concat())
            }
        }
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
    pub(crate) fn verify_deletes(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        expected: &[RoaringTreemap],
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
        let rows: u64 = expected.iter().map(RoaringTreemap::len).sum();
        if found.is_none_or(|found| found.deleted != expected)
            || rows != written.iter().map(|file| file.rows).sum::<u64>()
        {
            return Err(Error::Mismatch(format!(
                "the new files do not delete just the {rows} rows that the old ones did"
            )));
        }
        let parquet: Vec<Written> = written.iter().filter(|file| file.vector.is_none()).cloned().collect();
        read_back(store, &self.format.fields, &[], &parquet, &mut OrderCheck::default()).map(drop)
    }
}
