//! Verification must catch a rewrite that is wrong in any way. Each test puts one bug into a sound one.

mod carry;
mod copy;
mod sort;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BinaryViewArray, Int64Array, UInt32Array};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use roaring::RoaringTreemap;

use crate::rewriter::Bugs;
use crate::table::schema::position_fields;
use crate::write::format::{Format, Properties};
use crate::write::outputs::Outputs;
use crate::*;

const SCHEMA: &str = r#"{"type": "struct", "fields": [
    {"id": 1, "name": "id", "type": "long"}, {"id": 2, "name": "twice", "type": "long"}]}"#;
const LIMITS: Limits = Limits { target_bytes: 1 << 20, memory_bytes: 1 << 20, verifies: true, copies: true };

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<HashMap<String, Vec<u8>>>>);

impl Store for Memory {
    fn fetch(&self, path: &str, range: Range<u64>) -> Fetch {
        let contents = Bytes::from(self.0.lock().unwrap()[path].clone());
        Box::new(move || Ok(contents.slice(range.start as usize..contents.len().min(range.end as usize))))
    }

    fn create(&self) -> Result<(String, Box<dyn Upload>)> {
        let mut files = self.0.lock().unwrap();
        let path = format!("f{}", files.len());
        files.insert(path.clone(), Vec::new());
        Ok((path.clone(), Box::new((self.clone(), path))))
    }

    fn advance(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

impl Upload for (Memory, String) {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.0.lock().unwrap().get_mut(&self.1).unwrap().extend(bytes);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Table {
    store: Arc<dyn Store>,
    schema: Arc<Schema>,
    group: Group,
}

fn numbers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

impl Table {
    /// The ids 0 to 19 in two files. The first row is deleted by position, and the ids 11 to 14 by key.
    fn new() -> Self {
        let (store, schema): (Arc<dyn Store>, _) =
            (Arc::new(Memory::default()), Arc::new(Schema::parse([SCHEMA], None).unwrap()));
        let write = |fields: &[_], columns: Vec<ArrayRef>, sequence| {
            let format = Format::of_data(fields.to_vec(), &Default::default(), &[]).unwrap();
            let mut outputs = Outputs::new(&*store, &format, LIMITS, 0);
            outputs.write(columns).unwrap();
            let Written { path, size, rows, .. } = outputs.finish().unwrap().remove(0);
            File { path, size, rows, sequence }
        };
        let data = [0..10, 10..20].map(|ids| DataFile {
            file: write(&schema.fields, vec![numbers(ids.clone()), numbers(ids.map(|id| id * 2))], 1),
            first_row_id: None,
        });
        let first_row = vec![Arc::new(BinaryViewArray::from_iter_values(["f0"])) as ArrayRef, numbers(0..1)];
        let mut deletes =
            vec![DeleteFile { file: write(&position_fields(), first_row, 2), kind: DeleteKind::Positions }];
        for ids in [11..13, 13..15] {
            deletes.push(DeleteFile {
                file: write(&schema.fields[..1], vec![numbers(ids)], 2),
                kind: DeleteKind::Equality(vec![1]),
            });
        }
        Table { store, schema, group: Group { partition: Vec::new(), data: data.into(), deletes } }
    }

    /// One data file for each batch.
    fn of(schema: &str, properties: &Properties, batches: Vec<Vec<ArrayRef>>) -> Self {
        let (store, schema): (Arc<dyn Store>, _) =
            (Arc::new(Memory::default()), Arc::new(Schema::parse([schema], None).unwrap()));
        let format = Format::of_data(schema.fields.clone(), properties, &[]).unwrap();
        let write = |columns| {
            let mut outputs =
                Outputs::new(&*store, &format, Limits { target_bytes: 1 << 30, memory_bytes: 1 << 30, ..LIMITS }, 0);
            outputs.write(columns).unwrap();
            let Written { path, size, rows, .. } = outputs.finish().unwrap().remove(0);
            DataFile { file: File { path, size, rows, sequence: 1 }, first_row_id: Some(100) }
        };
        let group = Group { data: batches.into_iter().map(write).collect(), ..Group::default() };
        Table { store, schema, group }
    }

    /// The values of a column of longs, in each of some outputs.
    fn read(&self, outputs: &[Written], column: usize) -> Vec<Vec<i64>> {
        let read = |Written { path, size, .. }: &Written| {
            let bytes = self.store.fetch(path, 0..*size)().unwrap();
            let batches = ParquetRecordBatchReader::try_new(bytes, 1_000).unwrap().map(Result::unwrap);
            batches.flat_map(|batch| batch.column(column).as_primitive::<Int64Type>().values().to_vec()).collect()
        };
        outputs.iter().map(read).collect()
    }

    fn merge(&self, limits: Limits, bugs: &dyn Bugs) -> Result<Vec<Written>> {
        let rewriter = Rewriter::of_data(self.schema.clone(), &Default::default(), &[], false).unwrap();
        rewriter.merge_with(&self.store, &self.group, limits, bugs)
    }
}

#[derive(Debug)]
enum Bug {
    Deletes(fn(&mut [RoaringTreemap])),
    Rows(fn(&mut Vec<ArrayRef>)),
    Sorted(fn(&mut Vec<ArrayRef>)),
    Outputs(fn(&mut Written)),
}

impl Bugs for Bug {
    fn in_deletes(&self, deleted: &mut [RoaringTreemap]) {
        if let Bug::Deletes(bug) = self {
            bug(deleted);
        }
    }

    fn in_rows(&self, columns: &mut Vec<ArrayRef>) {
        if let Bug::Rows(bug) = self {
            bug(columns);
        }
    }

    fn in_sorted(&self, columns: &mut Vec<ArrayRef>) {
        if let Bug::Sorted(bug) = self {
            bug(columns);
        }
    }

    fn in_outputs(&self, written: &mut [Written]) {
        if let Bug::Outputs(bug) = self {
            bug(&mut written[0]);
        }
    }
}

/// `row_at` gives the row that each place gets, of so many.
fn pick(columns: &mut [ArrayRef], more: i32, row_at: fn(u32, u32) -> u32) {
    for column in columns {
        let rows = column.len() as u32;
        let picked = UInt32Array::from_iter_values((0..rows.saturating_add_signed(more)).map(|at| row_at(at, rows)));
        *column = arrow_select::take::take(column, &picked, None).unwrap();
    }
}

fn assert_caught(bug: Bug, words: &str) {
    let table = Table::new();
    assert!(table.merge(Limits { verifies: false, ..LIMITS }, &bug).is_ok(), "only verification can tell");
    let outcome = table.merge(LIMITS, &bug);
    assert!(matches!(&outcome, Err(Error::Mismatch(text)) if text.contains(words)), "{outcome:?}");
}

#[test]
fn a_sound_rewrite_passes_though_its_keys_are_taken_in_passes() {
    for memory_bytes in [1, LIMITS.memory_bytes] {
        let written = Table::new().merge(Limits { memory_bytes, ..LIMITS }, &()).unwrap();
        let ids = &written[0].columns[0];
        assert_eq!((written.len(), written[0].rows), (1, 15));
        assert_eq!([&ids.lower, &ids.upper].map(|bound| bound.as_ref().unwrap()[0]), [1, 19]);
    }
}

#[test]
fn a_lost_row_is_caught() {
    assert_caught(Bug::Rows(|columns| pick(columns, -1, |at, _| at)), "the 13 rows that were written are not the 15");
}

#[test]
fn a_doubled_row_is_caught_even_in_the_place_of_another() {
    assert_caught(Bug::Rows(|columns| pick(columns, 1, |at, rows| at % rows)), "the 17 rows");
    assert_caught(Bug::Rows(|columns| pick(columns, 0, |at, _| at.max(1))), "the 15 rows");
}

#[test]
fn swapped_columns_and_a_shifted_column_are_caught() {
    assert_caught(Bug::Rows(|columns| columns.swap(0, 1)), "the 15 rows");
    assert_caught(Bug::Rows(|columns| pick(&mut columns[1..], 0, |at, rows| (at + 1) % rows)), "the 15 rows");
}

#[test]
fn an_ignored_delete_of_either_kind_is_caught() {
    assert_caught(Bug::Deletes(|deleted| deleted[0].clear()), "the 16 rows");
    assert_caught(Bug::Deletes(|deleted| deleted[1].clear()), "the 19 rows");
}

#[test]
fn a_wrong_bound_count_or_size_is_caught() {
    assert_caught(
        Bug::Outputs(|file| file.columns[0].upper = Some(18i64.to_le_bytes().into())),
        "bound for column \"id\"",
    );
    assert_caught(
        Bug::Outputs(|file| file.columns[1].lower = Some(3i64.to_le_bytes().into())),
        "bound for column \"twice\"",
    );
    assert_caught(Bug::Outputs(|file| file.columns[0].nulls = Some(15)), "count for column");
    assert_caught(Bug::Outputs(|file| file.size += 1), "another size");
}

#[test]
fn rows_in_the_wrong_partition_are_not_rewritten() {
    let mut table = Table::new();
    let with = |width: &str, table: &mut Table| {
        table.group.partition = vec![PartitionValue::new(&table.schema, 1, width, Some(&[0; 8])).unwrap()];
        table.merge(LIMITS, &())
    };
    assert!(with("truncate[20]", &mut table).is_ok());
    assert!(matches!(with("truncate[19]", &mut table), Err(Error::Misplaced(_))));
}

#[test]
fn merged_deletes_that_name_another_row_are_caught() {
    let mut table = Table::new();
    table.group.deletes.truncate(1);
    let rewriter = Rewriter::of_deletes(table.schema.clone(), &Default::default()).unwrap();
    for form in [DeleteForm::PerPartition, DeleteForm::PerDataFile, DeleteForm::Vectors] {
        let merge = |bugs: &dyn Bugs| rewriter.merge_deletes_with(&table.store, &table.group, form, LIMITS, bugs);
        assert_eq!(merge(&()).unwrap()[0].target.as_deref(), Some("f0"));
        assert!(matches!(merge(&Bug::Deletes(|deleted| deleted.swap(0, 1))), Err(Error::Mismatch(_))));
    }
}
