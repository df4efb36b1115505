//! Deletes that come after a rewrite must name the same rows in its outputs.

use super::*;

impl Table {
    /// Of rows of the second data file, which holds the ids from 10.
    pub(super) fn late_deletes(&self, positions: &[i64]) -> DeleteFile {
        let format = Format::of_position_deletes(&Default::default()).unwrap();
        let mut outputs = Outputs::new(&*self.store, &format, LIMITS, 0);
        let paths = BinaryViewArray::from_iter_values(positions.iter().map(|_| "f1"));
        outputs.write(vec![Arc::new(paths), numbers(positions.iter().copied())]).unwrap();
        let Written { path, size, rows, .. } = outputs.finish().unwrap().remove(0);
        DeleteFile { file: File { path, size, rows, sequence: 3 }, kind: DeleteKind::Positions }
    }

    fn carrier(&self, keeps_order: bool) -> (Rewriter, Carrier) {
        let rewriter = Rewriter::of_data(self.schema.clone(), &Default::default(), &[], false).unwrap();
        let Written { path, size, rows, .. } = self.merge(LIMITS, &()).unwrap().remove(0);
        let outputs = vec![File { path, size, rows, sequence: 2 }];
        let carrier = Carrier::new(&rewriter, &self.store, self.group.clone(), outputs, keeps_order, LIMITS).unwrap();
        (rewriter, carrier)
    }
}

#[test]
fn late_deletes_are_found_by_counting_or_by_their_values() {
    for (keeps_order, recorded_rows) in [(true, 10), (true, 7), (false, 10)] {
        let mut table = Table::new();
        table.group.data[0].file.rows = recorded_rows;
        let (rewriter, mut carrier) = table.carrier(keeps_order);
        // The id 12 was left out already, 15 comes twice, and the file has no row 99.
        for positions in [&[2, 5][..], &[5, 9, 99]] {
            assert!(
                carrier.add(&rewriter, &table.store, (vec![table.late_deletes(positions)], false), LIMITS).unwrap()
            );
        }
        let deletes = Rewriter::of_deletes(table.schema.clone(), &Default::default()).unwrap();
        let written = carrier.write(&deletes, &table.store, DeleteForm::PerPartition, LIMITS).unwrap();
        let positions = &written[0].columns[1];
        assert_eq!([&positions.lower, &positions.upper].map(|bound| bound.as_ref().unwrap()[0]), [10, 14]);
        assert_eq!((written[0].rows, carrier.rows()), (2, 2));
    }
}

#[test]
fn a_delete_that_is_carried_to_another_row_or_to_none_is_caught() {
    let table = Table::new();
    for bug in [Bug::Deletes(|found| found[0] = [9].into()), Bug::Deletes(|found| found[0].clear())] {
        let (rewriter, mut carrier) = table.carrier(true);
        let outcome = carrier.add_with(&rewriter, &table.store, (vec![table.late_deletes(&[5])], false), LIMITS, &bug);
        assert!(matches!(outcome, Err(Error::Mismatch(_))), "{bug:?}");
    }
}

#[test]
fn too_many_rows_or_one_that_comes_back_cannot_be_carried() {
    let table = Table::new();
    let (rewriter, mut carrier) = table.carrier(true);
    let mut all = vec![table.late_deletes(&[5]), table.group.deletes[0].clone()];
    assert!(carrier.add(&rewriter, &table.store, (all.clone(), true), LIMITS).unwrap());
    let (more, little) =
        (vec![table.late_deletes(&[6, 7])], Limits { memory_bytes: Carrier::memory_wanted(1), ..LIMITS });
    assert!(!table.carrier(true).1.add(&rewriter, &table.store, (more, false), little).unwrap());
    all.pop();
    assert!(!carrier.add(&rewriter, &table.store, (all, true), LIMITS).unwrap());
}
