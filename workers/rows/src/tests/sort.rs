//! Sorts, in memory and through runs on a disk.

use std::path::Path;

use arrow_array::Float64Array;

use super::*;

const POINTS: &str = r#"{"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long"},
    {"id": 2, "name": "x", "type": "double"}, {"id": 3, "name": "text", "type": "binary"}]}"#;

fn points(x: Vec<Option<f64>>, text: impl Fn(i64) -> String) -> Table {
    let ids = || 0..x.len() as i64;
    let columns: Vec<ArrayRef> = vec![
        numbers(ids()),
        Arc::new(Float64Array::from(x.clone())),
        Arc::new(BinaryViewArray::from_iter_values(ids().map(text))),
    ];
    let step = x.len().div_ceil(7);
    let part = |start| columns.iter().map(|column| column.slice(start, step.min(x.len() - start))).collect();
    Table::of(POINTS, &Properties::new(), (0..x.len()).step_by(step).map(part).collect())
}

fn sort(table: &Table, order: &str, folder: &Path, limits: Limits, bugs: &dyn Bugs) -> Result<Vec<Vec<i64>>> {
    let rewriter = Rewriter::of_data(table.schema.clone(), &Properties::new(), &[], false).unwrap();
    let order = SortOrder::parse(order, &table.schema).unwrap();
    rewriter
        .sort_with(&table.store, &table.group, (&order, folder), limits, bugs)
        .map(|written| table.read(&written, 0))
}

fn sorted(table: &Table, order: &str) -> Vec<i64> {
    sort(table, order, Path::new("/dev/null"), Limits { memory_bytes: 1 << 30, ..LIMITS }, &()).unwrap().concat()
}

#[test]
fn nulls_zeros_and_nans_have_their_places_in_both_directions() {
    let x = [Some(f64::NAN), Some(0.0), None, Some(-f64::NAN), Some(-0.0), Some(f64::INFINITY), Some(-1.5)];
    let table = points(x.into(), |_| String::new());
    assert_eq!(sorted(&table, "x"), [2, 6, 4, 1, 5, 0, 3]);
    assert_eq!(sorted(&table, "x DESC"), [0, 3, 5, 1, 4, 6, 2]);
    assert_eq!(sorted(&table, "x DESC NULLS FIRST, id DESC"), [2, 3, 0, 5, 1, 4, 6]);
    assert_eq!(sorted(&table, "truncate(3, id) DESC, x NULLS LAST"), [6, 4, 5, 3, 1, 0, 2]);
}

#[test]
fn runs_that_are_merged_again_and_again_give_the_same_order() {
    let text = |id: i64| format!("{}{}", "a".repeat(id as usize % 3 * 40), id * 7_919 % 101);
    let table = points(vec![None; 3_000], text);
    let mut expected = Vec::from_iter(0..3_000);
    expected.sort_by_key(|id| text(*id));
    assert_eq!(sorted(&table, "text"), expected);

    let (folder, limits) =
        (tempfile::tempdir().unwrap(), Limits { memory_bytes: 9_000, target_bytes: 4_096, ..LIMITS });
    let files = sort(&table, "text", folder.path(), limits, &()).unwrap();
    assert!(files.len() > 1 && files.concat() == expected);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let outcome = sort(&table, "text", Path::new("/dev/null"), limits, &());
    assert!(matches!(outcome, Err(Error::Spill { .. })), "{outcome:?}");
}

#[test]
fn a_z_order_puts_near_points_together_whatever_their_signs_and_ranges() {
    let xs = [-1e300, -1.000_000_1, -1.0, 1e-300];
    let table = points((0..16).map(|id| Some(xs[id % 4])).collect(), |id| format!("the same long start {}", id / 4));
    assert_eq!(sorted(&table, "zorder(text, x)"), [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]);
}

#[test]
fn a_row_that_is_out_of_order_or_lost_is_caught() {
    let table = points((0..9).map(|id| Some(-f64::from(id))).collect(), |_| String::new());
    let bugs = [
        (Bug::Sorted(|columns| pick(columns, 0, |at, _| at ^ u32::from(at < 2))), "out of order"),
        (Bug::Sorted(|columns| pick(columns, -1, |at, _| at)), "the 8 rows"),
    ];
    for (bug, words) in bugs {
        let outcome = sort(&table, "text, x", Path::new(""), LIMITS, &bug);
        assert!(matches!(&outcome, Err(Error::Mismatch(text)) if text.contains(words)), "{outcome:?}");
    }
}
