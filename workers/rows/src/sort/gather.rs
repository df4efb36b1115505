//! Rows with their keys, and how some of them are gathered from many batches into one.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, UInt32Array, make_array};
use arrow_schema::DataType;
use arrow_select::interleave::interleave;
use arrow_select::take::take;
use rayon::prelude::*;

use crate::Result;

/// A batch, and a row of it.
pub(super) type Place = (usize, usize);

#[derive(Clone)]
pub(super) struct Keyed {
    pub keys: BinaryArray,
    pub columns: Vec<ArrayRef>,
}

impl Keyed {
    pub(super) fn memory_bytes(&self) -> u64 {
        self.columns.iter().map(|column| column.get_array_memory_size() as u64).sum::<u64>()
            + self.keys.get_array_memory_size() as u64
    }
}

/// The result shares its strings with `batches`.
pub(super) fn columns_at(batches: &[Keyed], places: &[Place]) -> Result<Vec<ArrayRef>> {
    let column = |index: usize| {
        let sources: Vec<&dyn Array> = batches.iter().map(|batch| &*batch.columns[index]).collect();
        Ok(interleave(&sources, places)?)
    };
    (0..batches[0].columns.len()).into_par_iter().map(column).collect()
}

pub(super) fn keys_at(batches: &[Keyed], places: &[Place]) -> BinaryArray {
    BinaryArray::from_iter_values(places.iter().map(|(batch, row)| batches[*batch].keys.value(*row)))
}

/// A copy of a slice that holds nothing but its own rows.
pub(super) fn detached(columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let all = UInt32Array::from_iter_values(0..columns[0].len() as u32);
    columns.iter().map(|column| with_own_strings(&take(column, &all, None)?)).collect()
}

/// Views would otherwise keep whole pages alive, and a spill would write those.
pub(super) fn with_own_strings(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        kind if kind.is_nested() => {
            let data = array.to_data();
            let own = |child| with_own_strings(&make_array(Clone::clone(child))).map(Array::into_data);
            let children = data.child_data().iter().map(own).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}
