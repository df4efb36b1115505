//! Entries that come from no manifest: those of new files, and those that one worker hands to another.

use serde::{Deserialize, Serialize};

use super::encode::{PASSED_ON, put_bytes, put_long};
use super::file::{LiveFile, MAPS, Statistics, list_of, slot};
use crate::manifest::fields::entry;
use crate::manifest::{Bounds, Content, FileEntry, Partition};
use crate::{Result, Table};

/// A Parquet file or a deletion vector that a rewrite has written.
pub struct NewFile {
    pub path: String,
    pub content: Content,
    pub partition: Partition,
    pub sequence: i64,
    pub size: u64,
    pub rows: i64,
    /// By field id.
    pub columns: Vec<(i32, Statistics)>,
    pub split_offsets: Vec<i64>,
    pub sort_order_id: Option<i64>,
    pub referenced: Option<String>,
    /// Its offset and length.
    pub vector: Option<(u64, u64)>,
}

/// A [`LiveFile`], without the snapshot that added it. Tasks store it, so its fields never change meaning.
#[derive(Deserialize, Serialize)]
pub struct PortableFile {
    path: String,
    content: Content,
    partition: Partition,
    sequence: i64,
    size: u64,
    rows: i64,
    first_row_id: Option<i64>,
    referenced: Option<String>,
    /// Its offset and length. Any other file is in Parquet.
    vector: Option<(i64, u64)>,
    passed_on: [Option<Vec<u8>>; PASSED_ON.len()],
}

impl From<&LiveFile> for PortableFile {
    fn from(LiveFile { entry, path, file_size, first_row_id, passed_on, .. }: &LiveFile) -> Self {
        PortableFile {
            path: path.clone(),
            content: entry.content,
            partition: entry.partition.clone(),
            sequence: entry.sequence,
            size: *file_size,
            rows: entry.rows,
            first_row_id: *first_row_id,
            referenced: entry.referenced.clone(),
            vector: entry.offset.map(|offset| (offset, entry.size)),
            passed_on: *passed_on.clone(),
        }
    }
}

impl From<NewFile> for PortableFile {
    fn from(new: NewFile) -> Self {
        let mut passed_on: [Option<Vec<u8>>; PASSED_ON.len()] = Default::default();
        for (index, map) in passed_on[..MAPS].iter_mut().enumerate() {
            let (mut count, mut pairs) = (0, Vec::new());
            for (id, Statistics { counts, bounds }) in &new.columns {
                let mut value = Vec::new();
                match counts.get(index) {
                    Some(number) => number.iter().for_each(|number| put_long(&mut value, *number)),
                    None => bounds[index - counts.len()].iter().for_each(|bound| put_bytes(&mut value, bound)),
                }
                if !value.is_empty() {
                    put_long(&mut pairs, (*id).into());
                    pairs.extend(value);
                    count += 1;
                }
            }
            *map = new.vector.is_none().then(|| list_of(count, &pairs));
        }
        passed_on[slot(entry::SPLIT_OFFSETS)] =
            new.vector.is_none().then(|| list_of(new.split_offsets.len(), &longs(&new.split_offsets)));
        passed_on[slot(entry::SORT_ORDER_ID)] = new.sort_order_id.map(|id| longs(&[id]));
        let NewFile { path, content, partition, sequence, size, rows, referenced, vector, .. } = new;
        let vector = vector.map(|(offset, length)| (offset as i64, length));
        PortableFile {
            path,
            content,
            partition,
            sequence,
            size,
            rows,
            first_row_id: None,
            referenced,
            vector,
            passed_on,
        }
    }
}

fn longs(numbers: &[i64]) -> Vec<u8> {
    let mut avro = Vec::new();
    numbers.iter().for_each(|number| put_long(&mut avro, *number));
    avro
}

impl Table {
    pub fn describe(&self, file: PortableFile) -> Result<LiveFile> {
        let entry = FileEntry {
            place: self.locate(&file.path)?,
            size: file.vector.map_or(file.size, |(_, length)| length),
            content: file.content,
            rows: file.rows,
            sequence: file.sequence,
            partition: file.partition,
            bounds: Bounds::default(),
            referenced: file.referenced,
            offset: file.vector.map(|(offset, _)| offset),
            is_parquet: file.vector.is_none(),
            position: 0,
        };
        Ok(LiveFile {
            format: if entry.is_parquet { "PARQUET" } else { "PUFFIN" }.to_owned(),
            entry,
            path: file.path,
            file_size: file.size,
            first_row_id: file.first_row_id,
            snapshot_id: None,
            file_sequence: None,
            passed_on: Box::new(file.passed_on),
        })
    }
}
