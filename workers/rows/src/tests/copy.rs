//! Row groups are copied only where the file comes out as good, and a copy that is wrong is caught.

use super::*;

/// Row groups of 8 KiB to 20 KiB are then copied.
fn properties(more: &[(&str, &str)]) -> Properties {
    let usual = [("write.parquet.row-group-size-bytes", "16384"), ("write.parquet.compression-codec", "uncompressed")];
    usual.iter().chain(more).map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// Files of 700, 700 and 10 rows.
fn table(more: &[(&str, &str)]) -> Table {
    let batches =
        [0..700, 700..1_400, 1_400..1_410].map(|ids| vec![numbers(ids.clone()), numbers(ids.map(|id| id * 2))]);
    Table::of(SCHEMA, &properties(more), batches.into())
}

fn merge(table: &Table, more: &[(&str, &str)], has_lineage: bool, bugs: &dyn Bugs) -> Result<Vec<Written>> {
    let rewriter = Rewriter::of_data(table.schema.clone(), &properties(more), &[], has_lineage).unwrap();
    rewriter.merge_with(&table.store, &table.group, LIMITS, bugs)
}

fn copies(written: &[Written]) -> Vec<usize> {
    written[0].copied.keys().copied().collect()
}

#[test]
fn large_row_groups_are_copied_in_their_place_and_get_their_lineage() {
    let table = table(&[]);
    let written = merge(&table, &[], true, &()).unwrap();
    assert_eq!(copies(&written), [0, 1]);
    assert_eq!(table.read(&written, 0), [Vec::from_iter(0..1_410)]);
    assert_eq!(table.read(&written, 2)[0][699..702], [799, 100, 101]);
    assert_eq!(written[0].columns[1].upper, Some(2_818i64.to_le_bytes().into()));
}

#[test]
fn a_row_group_is_decoded_if_much_of_it_lacks_what_the_table_asks_for() {
    let bloom = ("write.parquet.bloom-filter-enabled.column.id", "true");
    for wanted in [bloom, ("write.parquet.compression-codec", "snappy"), ("write.parquet.row-group-size-bytes", "4096")]
    {
        assert_eq!(copies(&merge(&table(&[]), &[wanted], false, &()).unwrap()), [0; 0], "{wanted:?}");
    }
    assert_eq!(copies(&merge(&table(&[bloom]), &[bloom], false, &()).unwrap()), [0, 1]);
}

#[test]
fn a_row_group_is_decoded_if_much_of_it_has_changed_in_more_than_names() {
    let mut table = table(&[]);
    for (old, new, copied) in
        [("twice", "double", 2), (r#""id": 2"#, r#""id": 3"#, 0), (r#""id","#, r#""id", "required": true,"#, 0)]
    {
        table.schema = Arc::new(Schema::parse([&SCHEMA.replace(old, new)[..]], None).unwrap());
        assert_eq!(merge(&table, &[], false, &()).unwrap()[0].copied.len(), copied, "{new}");
    }
}

#[test]
fn a_small_column_that_does_not_suit_is_encoded_beside_the_copied_ones() {
    let schema = |id: &str, more: &str| {
        format!(
            r#"{{"type": "struct", "fields": [{{"id": 1, "name": "id", {id}}}, {{"id": 2, "name": "text", "type": "string"}}{more}]}}"#
        )
    };
    let texts = Arc::new(BinaryViewArray::from_iter_values((0..200).map(|id| format!("{id:050}"))));
    let mut table = Table::of(
        &schema(r#""type": "long", "required": true"#, ""),
        &properties(&[]),
        vec![vec![numbers(0..200), texts]],
    );
    let evolved = schema(r#""type": "long""#, r#", {"id": 3, "name": "new", "type": "long", "initial-default": 7}"#);
    table.schema = Arc::new(Schema::parse([&evolved[..]], None).unwrap());

    let written = merge(&table, &[], false, &()).unwrap();

    assert_eq!(written[0].copied, [(0, vec![1, 3])].into());
    assert_eq!([table.read(&written, 0), table.read(&written, 2)], [[Vec::from_iter(0..200)], [vec![7; 200]]]);
}

#[test]
fn a_copy_with_deleted_rows_or_with_wrong_metrics_is_caught() {
    let mut table = table(&[]);
    let bugs = [
        (Bug::Outputs(|file| file.columns[0].lower = Some(1i64.to_le_bytes().into())), "bound"),
        (Bug::Outputs(|file| file.columns[0].nulls = Some(1)), "count"),
        (Bug::Outputs(|file| _ = file.copied.pop_last()), "rows that were written"),
    ];
    for (bug, words) in bugs {
        assert!(
            matches!(merge(&table, &[], false, &bug), Err(Error::Mismatch(text)) if text.contains(words)),
            "{words}"
        );
    }
    table.group.deletes.push(table.late_deletes(&[5]));
    assert_eq!(copies(&merge(&table, &[], false, &()).unwrap()), [0]);
    let outcome = merge(&table, &[], false, &Bug::Deletes(|deleted| deleted[1].clear()));
    assert!(matches!(outcome, Err(Error::Mismatch(text)) if text.contains("copied with deleted rows")));
}

#[test]
fn a_changed_byte_in_a_copy_is_caught() {
    struct Rot(Memory);
    impl Bugs for Rot {
        fn in_outputs(&self, written: &mut [Written]) {
            self.0.0.lock().unwrap().get_mut(&written[0].path).unwrap()[1_000] ^= 1;
        }
    }
    let (mut table, memory) = (table(&[]), Memory::default());
    for File { path, size, .. } in table.group.data.iter().map(|data| &data.file) {
        memory.0.lock().unwrap().insert(path.clone(), table.store.fetch(path, 0..*size)().unwrap().into());
    }
    table.store = Arc::new(memory.clone());
    assert!(matches!(merge(&table, &[], false, &Rot(memory)), Err(Error::Mismatch(_))));
}
