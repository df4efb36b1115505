//! Reads a group's delete files, so that the rewrite and its verification can each work out which rows are deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use crate::read::file::{Batch, ParquetFile};
use crate::read::scan::{fetch_each, pipe, scan};
use crate::table::types::Field;
use crate::{DeleteFile, DeleteKind, Error, Group, Limits, Result, Schema, Store};

/// In both hash tables together, just after they have grown.
pub(crate) const BYTES_PER_KEY: u64 = 160;

/// Works out which rows of a group's data files are deleted.
pub(crate) trait Deletes: Send {
    /// Vectors come first.
    fn add_vector(&mut self, delete: &DeleteFile, target: &str, blob: &[u8]) -> Result<()>;

    fn add_positions(&mut self, delete: &DeleteFile, file: &ParquetFile, batch: &Batch) -> Result<()>;

    /// `key` has a field for each column of the key.
    fn add_keys(&mut self, key: &[Field], delete: &DeleteFile, file: &ParquetFile, batch: &Batch) -> Result<()>;

    /// Deletes the rows of the group's data file `index` that have one of the keys.
    fn match_keys(&mut self, key: &[Field], index: usize, file: &ParquetFile, batch: &Batch) -> Result<()>;

    fn forget_keys(&mut self);

    /// The positions of the top-level columns that [`Self::match_keys`] needs.
    fn key_columns(&self, key: &[Field], file: &ParquetFile) -> Result<Vec<usize>>;
}

pub(crate) struct Reader<'a> {
    pub store: &'a Arc<dyn Store>,
    pub schema: &'a Schema,
    pub group: &'a Group,
    pub limits: Limits,
}

type Both<'a, 'b> = [&'a mut (dyn Deletes + 'b)];

impl Reader<'_> {
    pub(crate) fn read(&self, all: &mut Both<'_, '_>) -> Result<()> {
        let (mut vectors, mut positions) = (Vec::new(), Vec::new());
        let mut by_key: BTreeMap<&[i32], Vec<&DeleteFile>> = BTreeMap::new();
        for delete in &self.group.deletes {
            match &delete.kind {
                DeleteKind::Vector { target, offset, length } => {
                    vectors.push((delete, target, *offset..offset.saturating_add(*length)));
                }
                DeleteKind::Positions => positions.push(delete),
                DeleteKind::Equality(ids) => by_key.entry(ids).or_default().push(delete),
            }
        }
        let blobs = fetch_each(self.store, vectors.iter().map(|(delete, _, range)| (&delete.file, range.clone())));
        for ((delete, target, _), (_, blob)) in vectors.iter().zip(blobs) {
            let blob = blob?;
            self.store.advance(0)?;
            all.iter_mut().try_for_each(|deletes| deletes.add_vector(delete, target, &blob))?;
        }
        self.each_batch(&positions, |delete, file, batch| {
            all.iter_mut().try_for_each(|deletes| deletes.add_positions(delete, file, &batch))
        })?;
        by_key.into_iter().try_for_each(|(ids, files)| self.read_keys(ids, &files, all))
    }

    /// Keys that do not fit in memory are taken in passes, each of which reads the data files' key columns.
    fn read_keys(&self, ids: &[i32], files: &[&DeleteFile], all: &mut Both<'_, '_>) -> Result<()> {
        let key = ids.iter().map(|id| self.schema.column(*id).map(|(_, field)| field));
        let key: Option<Vec<Field>> = key.collect();
        let key = key.filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| Error::inexact(&files[0].file.path, "no schema has the columns of its key"))?;
        let (mut held, mut newest) = (0, i64::MIN);
        self.each_batch(files, |delete, file, batch| {
            all.par_iter_mut().try_for_each(|deletes| deletes.add_keys(&key, delete, file, &batch))?;
            (held, newest) = (held + batch.rows as u64, newest.max(delete.file.sequence));
            if held * BYTES_PER_KEY >= self.limits.memory_bytes {
                self.match_keys(&key, newest, all)?;
                (held, newest) = (0, i64::MIN);
            }
            Ok(())
        })?;
        self.match_keys(&key, newest, all)
    }

    fn match_keys(&self, key: &[Field], newest: i64, all: &mut Both<'_, '_>) -> Result<()> {
        let older: Vec<_> =
            self.group.data.iter().enumerate().filter(|(_, data)| data.file.sequence <= newest).collect();
        for ((index, _), file) in older.iter().zip(scan(self.store, older.iter().map(|(_, data)| &data.file).collect()))
        {
            let file = file?;
            let mut wanted = Vec::new();
            for deletes in all.iter() {
                wanted.extend(deletes.key_columns(key, &file)?);
            }
            wanted.sort_unstable();
            wanted.dedup();
            file.read(Some(&wanted), |batch| {
                all.par_iter_mut().try_for_each(|deletes| deletes.match_keys(key, *index, &file, &batch))
            })?;
        }
        all.iter_mut().for_each(|deletes| deletes.forget_keys());
        Ok(())
    }

    fn each_batch(
        &self,
        deletes: &[&DeleteFile],
        mut each: impl FnMut(&DeleteFile, &ParquetFile, Batch) -> Result<()>,
    ) -> Result<()> {
        let files = deletes.iter().map(|delete| &delete.file).collect();
        let produce = |send: &dyn Fn(_) -> Result<()>| {
            deletes.iter().zip(scan(self.store, files)).try_for_each(|(delete, file)| {
                let file = Arc::new(file?);
                file.read(None, |batch| send((*delete, file.clone(), batch)))
            })
        };
        pipe(produce, |(delete, file, batch)| each(delete, &file, batch))
    }
}
