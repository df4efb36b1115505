//! The rows that a group's inputs hold, by the rules of Iceberg's spec.

use foldhash::{HashMap, HashSet};
use roaring::RoaringTreemap;
use xxhash_rust::xxh3::xxh3_128;

use super::cells::{Cell, Digest, NULL, Reader, rows_of};
use super::copies::fingerprint;
use crate::deletes::Deletes;
use crate::read::file::{Batch, ParquetFile};
use crate::table::schema::{LAST_UPDATED, ROW_ID, position_fields, position_mapping};
use crate::table::types::Field;
use crate::{DeleteFile, Error, Group, Result, Schema};

pub(crate) struct Expected<'a> {
    schema: &'a Schema,
    group: &'a Group,
    /// Each data file's position in the group, by the cell of its path.
    files: HashMap<Cell, usize>,
    /// For each data file.
    pub deleted: Vec<RoaringTreemap>,
    with_vector: HashSet<usize>,
    /// The sequence number of each key's newest delete.
    keys: HashMap<Cell, i64>,
    /// How many rows of each data file have been seen, and how many it has.
    progress: Vec<Option<(u64, u64)>>,
    digest: Digest,
}

impl<'a> Expected<'a> {
    pub(crate) fn new(schema: &'a Schema, group: &'a Group) -> Self {
        Expected {
            schema,
            group,
            files: group.data.iter().map(|data| cell_of(&data.file.path)).zip(0..).collect(),
            deleted: vec![RoaringTreemap::new(); group.data.len()],
            with_vector: HashSet::default(),
            keys: HashMap::default(),
            progress: vec![None; group.data.len()],
            digest: Digest::default(),
        }
    }

    pub(crate) fn begin_file(&mut self, index: usize, file: &ParquetFile) {
        self.progress[index] = Some((0, file.rows()));
    }

    /// It counts positions for itself, so batches must come in order.
    pub(crate) fn add_rows(&mut self, fields: &[Field], index: usize, file: &ParquetFile, batch: &Batch) -> Result<()> {
        let (seen, _) = self.progress[index].get_or_insert_default();
        let start = std::mem::replace(seen, *seen + batch.rows as u64);
        let rows = self.rows(fields, index, file, batch, start..)?;
        let mut deleted = self.deleted[index].iter();
        deleted.advance_to(start);
        let mut deleted = deleted.peekable();
        for (position, row) in (start..).zip(rows) {
            if deleted.next_if_eq(&position).is_none() {
                self.digest.add(row);
            }
        }
        Ok(())
    }

    /// The next row group, which is copied but for the top-level fields with the ids `encoded`.
    pub(crate) fn add_copy(
        &mut self,
        fields: &[Field],
        index: usize,
        file: &ParquetFile,
        (row_group, encoded): (usize, &[i32]),
    ) -> Result<()> {
        let ((seen, _), span) = (self.progress[index].get_or_insert_default(), file.span(row_group));
        let start = std::mem::replace(seen, span.end);
        let deleted_before = |end: u64| end.checked_sub(1).map_or(0, |last| self.deleted[index].rank(last));
        if start != span.start || deleted_before(span.end) != deleted_before(span.start) {
            return Err(Error::Mismatch(format!("a row group of {} was copied with deleted rows", file.path())));
        }
        let cells = |fields: &[Field], batch: &Batch| self.rows(fields, index, file, batch, batch.start..);
        let cell = fingerprint(self.reader(file, false), (row_group, encoded), fields, cells)?;
        self.digest.add_many(span.end - span.start, cell);
        Ok(())
    }

    /// A cell for each row of a batch of the data file `index`. The rows are at `positions` in that file.
    pub(super) fn rows(
        &self,
        fields: &[Field],
        index: usize,
        file: &ParquetFile,
        batch: &Batch,
        positions: impl Iterator<Item = u64> + Clone,
    ) -> Result<Vec<Cell>> {
        let (mut columns, data) = (self.reader(file, false).columns(fields, batch)?, &self.group.data[index]);
        for (field, cells) in
            fields.iter().zip(&mut columns).filter(|(field, _)| [ROW_ID, LAST_UPDATED].contains(&field.id))
        {
            for (position, cell) in positions.clone().zip(cells).filter(|(_, cell)| **cell == NULL) {
                let inherited = match field.id {
                    ROW_ID => data.first_row_id.map(|first| i128::from(first) + i128::from(position)),
                    _ => Some(data.file.sequence.into()),
                };
                *cell = inherited.map_or(NULL, i128::to_le_bytes);
            }
        }
        Ok(rows_of(&columns))
    }

    /// Fails unless every row of every data file has been added.
    pub(crate) fn digest(&self) -> Result<Digest> {
        let mut files = self.group.data.iter().zip(&self.progress);
        match files.find(|(_, progress)| progress.is_none_or(|(seen, all)| seen != all)) {
            Some((data, _)) => Err(Error::Mismatch(format!("{} was not read whole", data.file.path))),
            None => Ok(self.digest),
        }
    }

    fn reader<'b>(&'b self, file: &'b ParquetFile, is_key: bool) -> Reader<'b> {
        Reader { file, mapping: &self.schema.mapping, partition: &self.group.partition, is_key }
    }

    fn keys_of(&self, key: &[Field], file: &ParquetFile, batch: &Batch) -> Result<Vec<Cell>> {
        let mut columns = self.reader(file, true).columns(key, batch)?;
        Ok(if columns.len() == 1 { columns.remove(0) } else { rows_of(&columns) })
    }

    /// The data file at this path, unless it is newer than the delete.
    fn target(&self, path: &Cell, delete: &DeleteFile) -> Option<usize> {
        self.files.get(path).copied().filter(|index| delete.file.sequence >= self.group.data[*index].file.sequence)
    }
}

fn cell_of(path: &str) -> Cell {
    xxh3_128(path.as_bytes()).to_le_bytes()
}

impl Deletes for Expected<'_> {
    fn add_vector(&mut self, delete: &DeleteFile, target: &str, blob: &[u8]) -> Result<()> {
        let bitmap = RoaringTreemap::deserialize_from(blob.get(8..).unwrap_or_default());
        let bitmap = bitmap.map_err(|problem| Error::corrupt(&delete.file.path, problem))?;
        if let Some(index) = self.target(&cell_of(target), delete) {
            self.deleted[index] |= bitmap;
            self.with_vector.insert(index);
        }
        Ok(())
    }

    fn add_positions(&mut self, delete: &DeleteFile, file: &ParquetFile, batch: &Batch) -> Result<()> {
        let columns =
            Reader { mapping: &position_mapping(), ..Reader::plain(file) }.columns(&position_fields(), batch)?;
        for (path, position) in columns[0].iter().zip(&columns[1]) {
            let index = self.target(path, delete).filter(|index| !self.with_vector.contains(index));
            if let Some((index, position)) = index.zip(i128::from_le_bytes(*position).try_into().ok()) {
                self.deleted[index].insert(position);
            }
        }
        Ok(())
    }

    fn add_keys(&mut self, key: &[Field], delete: &DeleteFile, file: &ParquetFile, batch: &Batch) -> Result<()> {
        let sequence = delete.file.sequence;
        for key in self.keys_of(key, file, batch)? {
            self.keys.entry(key).and_modify(|newest| *newest = sequence.max(*newest)).or_insert(sequence);
        }
        Ok(())
    }

    fn match_keys(&mut self, key: &[Field], index: usize, file: &ParquetFile, batch: &Batch) -> Result<()> {
        let written_at = self.group.data[index].file.sequence;
        for (position, key) in (batch.start..).zip(self.keys_of(key, file, batch)?) {
            if self.keys.get(&key).is_some_and(|deleted_at| written_at < *deleted_at) {
                self.deleted[index].insert(position);
            }
        }
        Ok(())
    }

    fn forget_keys(&mut self) {
        self.keys = HashMap::default();
    }

    fn key_columns(&self, key: &[Field], file: &ParquetFile) -> Result<Vec<usize>> {
        Ok(key.iter().filter_map(|field| self.reader(file, true).position_of(field)).collect())
    }
}
