//! Some rows of a group's inputs, known by their hashes, so that they can be told among its outputs.

use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringTreemap;

use super::cells::{Cell, Reader, rows_of};
use super::expected::Expected;
use crate::read::file::{Batch, ParquetFile};
use crate::read::scan::scan;
use crate::table::types::Field;
use crate::{File, Group, Result, Schema, Store};

/// How often each row is among them.
#[derive(Default, Clone, PartialEq, Eq)]
pub(crate) struct Picked(HashMap<Cell, u64>);

impl Picked {
    /// `positions` has a set for each data file. Those past the end of their file are taken out of it.
    pub(crate) fn of_inputs(
        store: &Arc<dyn Store>,
        (schema, fields): (&Schema, &[Field]),
        group: &Group,
        positions: &mut [RoaringTreemap],
    ) -> Result<Self> {
        let (mut picked, expected) = (Picked::default(), Expected::new(schema, group));
        let touched: Vec<usize> = (0..positions.len()).filter(|index| !positions[*index].is_empty()).collect();
        for (index, file) in touched.iter().zip(scan(store, touched.iter().map(|at| &group.data[*at].file).collect())) {
            let (file, positions) = (file?, &mut positions[*index]);
            positions.remove_range(file.rows()..);
            let mut unread = positions.iter();
            file.read_at(positions, |batch| {
                let own: Vec<u64> = unread.by_ref().take(batch.rows).collect();
                expected.rows(fields, *index, &file, &batch, own.into_iter()).map(|rows| picked.add(rows))
            })?;
        }
        Ok(picked)
    }

    /// `positions` has a set for each output.
    pub(crate) fn of_outputs(
        store: &Arc<dyn Store>,
        fields: &[Field],
        outputs: &[File],
        positions: &[RoaringTreemap],
    ) -> Result<Self> {
        let mut picked = Picked::default();
        let (files, positions): (Vec<_>, Vec<_>) =
            outputs.iter().zip(positions).filter(|(_, at)| !at.is_empty()).unzip();
        for (file, positions) in scan(store, files).zip(positions) {
            let file = file?;
            file.read_at(positions, |batch| rows(fields, &file, &batch).map(|rows| picked.add(rows)))?;
        }
        Ok(picked)
    }

    /// Where the outputs have these rows, outside `taken`. Of rows that are alike in every column, any will do.
    pub(crate) fn find(
        mut self,
        store: &Arc<dyn Store>,
        fields: &[Field],
        outputs: &[File],
        taken: &[RoaringTreemap],
    ) -> Result<Vec<RoaringTreemap>> {
        let (mut found, mut missing) = (vec![RoaringTreemap::new(); outputs.len()], self.0.values().sum::<u64>());
        for ((file, taken), found) in scan(store, outputs.iter().collect()).zip(taken).zip(&mut found) {
            if missing == 0 {
                break;
            }
            let file = file?;
            file.read(None, |batch| {
                for (position, row) in (batch.start..).zip(rows(fields, &file, &batch)?) {
                    if let Some(left) = self.0.get_mut(&row).filter(|left| **left > 0 && !taken.contains(position)) {
                        (*left, missing) = (*left - 1, missing - 1);
                        found.insert(position);
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    fn add(&mut self, rows: Vec<Cell>) {
        rows.into_iter().for_each(|row| *self.0.entry(row).or_default() += 1);
    }
}

fn rows(fields: &[Field], file: &ParquetFile, batch: &Batch) -> Result<Vec<Cell>> {
    Reader::plain(file).columns(fields, batch).map(|columns| rows_of(&columns))
}
