//! Carries position deletes that came for a group's inputs after its rewrite over to its outputs.

use std::sync::Arc;

use roaring::RoaringTreemap;

use crate::position_deletes::DeleteForm;
use crate::rewriter::{Bugs, Rewriter};
use crate::verify::outputs::as_mismatch;
use crate::verify::picked::Picked;
use crate::{DataFile, DeleteFile, DeleteKind, Error, File, Group, Limits, Result, Store, Written};

/// In the two hash tables of a check.
const BYTES_PER_ROW: u64 = 128;

/// Remembers what it has carried, so that a commit's next try pays only for the deletes that have come since.
pub struct Carrier {
    group: Group,
    outputs: Vec<File>,
    keeps_order: bool,
    /// For each input, the rows that the outputs lack.
    left_out: Vec<RoaringTreemap>,
    /// For each input, the rows that position deletes have named so far.
    named: Vec<RoaringTreemap>,
    /// For each output, the rows to delete.
    carried: Vec<RoaringTreemap>,
}

impl Carrier {
    /// `rewriter` made `outputs` of `group`. They are in the order in which it wrote them.
    pub fn new(
        rewriter: &Rewriter,
        store: &Arc<dyn Store>,
        group: Group,
        outputs: Vec<File>,
        keeps_order: bool,
        limits: Limits,
    ) -> Result<Self> {
        let by_position = group.deletes.iter().filter(|delete| !matches!(delete.kind, DeleteKind::Equality(_)));
        let by_position: Vec<DeleteFile> = by_position.cloned().collect();
        let has_keys = by_position.len() < group.deletes.len();
        let named = deleted_by(rewriter, store, &Group { deletes: by_position, ..group.clone() }, limits)?;
        let left_out = if has_keys { deleted_by(rewriter, store, &group, limits)? } else { named.clone() };
        let carried = vec![RoaringTreemap::new(); outputs.len()];
        Ok(Carrier { group, outputs, keeps_order, left_out, named, carried })
    }

    /// What it takes to carry so many rows over at once.
    pub fn memory_wanted(rows: u64) -> u64 {
        rows.saturating_mul(BYTES_PER_ROW)
    }

    /// Takes in more position deletes or, if they `are_all`, all that the inputs now have. False if a row that was
    /// deleted no longer is, or if they are too many for its memory. It is of no more use after that, or an error.
    pub fn add(
        &mut self,
        rewriter: &Rewriter,
        store: &Arc<dyn Store>,
        (deletes, are_all): (Vec<DeleteFile>, bool),
        limits: Limits,
    ) -> Result<bool> {
        self.add_with(rewriter, store, (deletes, are_all), limits, &())
    }

    pub(crate) fn add_with(
        &mut self,
        rewriter: &Rewriter,
        store: &Arc<dyn Store>,
        (deletes, are_all): (Vec<DeleteFile>, bool),
        limits: Limits,
        bugs: &dyn Bugs,
    ) -> Result<bool> {
        let mut fresh = deleted_by(rewriter, store, &Group { deletes, ..self.group.clone() }, limits)?;
        for ((fresh, named), left_out) in fresh.iter_mut().zip(&mut self.named).zip(&self.left_out) {
            if are_all && !named.is_subset(fresh) {
                return Ok(false);
            }
            *fresh -= &*named;
            *named |= &*fresh;
            *fresh -= left_out;
        }
        match fresh.iter().map(RoaringTreemap::len).sum() {
            0 => return Ok(true),
            rows if Self::memory_wanted(rows) > limits.memory_bytes => return Ok(false),
            _ => {}
        }
        let fields = &rewriter.format.fields;
        let rows = Picked::of_inputs(store, (&rewriter.schema, fields), &self.group, &mut fresh)?;
        let mut found = match self.count_off(&fresh) {
            Some(found) => found,
            None => rows.clone().find(store, fields, &self.outputs, &self.carried).map_err(as_mismatch)?,
        };
        bugs.in_deletes(&mut found);
        let are_new = found.iter().zip(&self.carried).all(|(found, carried)| found.is_disjoint(carried));
        if !are_new || Picked::of_outputs(store, fields, &self.outputs, &found).map_err(as_mismatch)? != rows {
            return Err(Error::Mismatch("the deletes that were carried over name other rows than before".to_owned()));
        }
        self.carried.iter_mut().zip(found).for_each(|(carried, found)| *carried |= found);
        Ok(true)
    }

    /// How many rows of the outputs are deleted.
    pub fn rows(&self) -> u64 {
        self.carried.iter().map(RoaringTreemap::len).sum()
    }

    /// Writes all that it has carried. `rewriter` is one of deletes.
    pub fn write(
        &self,
        rewriter: &Rewriter,
        store: &Arc<dyn Store>,
        form: DeleteForm,
        limits: Limits,
    ) -> Result<Vec<Written>> {
        let data = self.outputs.iter().map(|file| DataFile { file: file.clone(), first_row_id: None }).collect();
        let outputs = Group { data, ..Group::default() };
        let written = rewriter.write_deletes(&**store, &outputs, &self.carried, form, limits)?;
        rewriter.verify_deletes(store, &outputs, &self.carried, &written, Limits { verifies: true, ..limits })?;
        Ok(written)
    }

    /// Where rows kept their order, a row's place follows from how many stayed before it. `None` if they did not, or
    /// if the inputs' recorded counts of rows are wrong.
    fn count_off(&self, fresh: &[RoaringTreemap]) -> Option<Vec<RoaringTreemap>> {
        let inputs = self.group.data.iter().zip(&self.left_out);
        let inputs = starts(inputs.map(|(data, left_out)| data.file.rows.saturating_sub(left_out.len())));
        let outputs = starts(self.outputs.iter().map(|file| file.rows));
        if !self.keeps_order || inputs.last() != outputs.last() {
            return None;
        }
        let mut found = vec![RoaringTreemap::new(); self.outputs.len()];
        for ((positions, left_out), start) in fresh.iter().zip(&self.left_out).zip(inputs) {
            for row in positions.iter().map(|position| start + position - left_out.rank(position)) {
                let output = outputs.partition_point(|start| *start <= row) - 1;
                found.get_mut(output)?.insert(row - outputs[output]);
            }
        }
        Some(found)
    }
}

/// Where each of some runs of rows starts, and then where the last one ends.
fn starts(lengths: impl Iterator<Item = u64>) -> Vec<u64> {
    let ends = lengths.scan(0, |end: &mut u64, length| {
        *end = end.saturating_add(length);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

/// The deleted rows of each data file, as both implementations of deletes see them.
fn deleted_by(
    rewriter: &Rewriter,
    store: &Arc<dyn Store>,
    group: &Group,
    limits: Limits,
) -> Result<Vec<RoaringTreemap>> {
    match rewriter.read_deletes(store, group, Limits { verifies: true, ..limits })? {
        (deleted, Some(expected)) if deleted.positions == expected.deleted => Ok(deleted.positions),
        _ => Err(Error::Mismatch("two readings of the deletes to carry over differ".to_owned())),
    }
}
