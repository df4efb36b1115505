//! Sorts a group's rows: in memory as far as that reaches, and beyond it by merging runs from a disk.

mod gather;
mod keys;
mod runs;
mod sorter;
mod z_order;

use std::path::Path;
use std::sync::Arc;

use self::keys::Keys;
use self::sorter::Sorter;
use crate::read::scan::pipe;
use crate::rewriter::{Bugs, Rewriter, Rows};
use crate::verify::order::OrderCheck;
use crate::write::outputs::Outputs;
use crate::{Error, Group, Limits, Result, SortOrder, Store, Written};

impl Rewriter {
    /// The most that [`Limits::memory_bytes`] could be of use for in a sort. It is a guess: too little only spills.
    pub fn memory_wanted_to_sort(&self, group: &Group, input_bytes: u64) -> u64 {
        let rows = group.data.iter().fold(0, |sum: u64, data| sum.saturating_add(data.file.rows));
        let decoded = rows
            .saturating_mul(self.format.fields.len() as u64 * 16 + 96)
            .saturating_add(input_bytes.saturating_mul(4));
        self.memory_wanted(group, input_bytes).saturating_add(decoded)
    }

    /// Writes the rows of the group's data files that are not deleted, so that each output ends where the next begins.
    pub fn sort(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        (order, spill_folder): (&SortOrder, &Path),
        limits: Limits,
    ) -> Result<Vec<Written>> {
        self.sort_with(store, group, (order, spill_folder), limits, &())
    }

    pub(crate) fn sort_with(
        &self,
        store: &Arc<dyn Store>,
        group: &Group,
        (order, spill_folder): (&SortOrder, &Path),
        limits: Limits,
        bugs: &dyn Bugs,
    ) -> Result<Vec<Written>> {
        let (deleted, mut expected) = self.read_deletes(store, group, limits)?;
        let keys = Keys::new(store, &self.schema, group, order)?;
        let row_group_bytes = self.format.row_group_bytes.min(limits.memory_bytes / 3);
        let mut sorter = Sorter::new(&**store, spill_folder, limits.memory_bytes - row_group_bytes);
        self.read_rows(store, group, (&deleted, expected.as_mut()), None, bugs, |rows| match rows {
            Rows::Decoded(columns) => sorter.add(&columns, |slice| keys.of(&self.format.fields, slice)),
            Rows::Copied(_) => Err(Error::Encoding("a copied row group cannot be sorted".to_owned())),
        })?;
        let limits = Limits { memory_bytes: row_group_bytes, ..limits };
        let mut outputs = Outputs::new(&**store, &self.format, limits, sorter.rows);
        pipe(
            |send| sorter.finish(send),
            |mut columns| {
                bugs.in_sorted(&mut columns);
                outputs.write(columns)
            },
        )?;
        let written = outputs.finish()?;
        // No file claims to be in a z-order.
        let check = OrderCheck::of(if order.is_z_order { &[] } else { &order.fields });
        expected.map_or(Ok(()), |expected| self.verify(store, group, &expected, &written, check))?;
        Ok(written)
    }
}
