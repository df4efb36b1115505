//! How large rows in memory are.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::Result;

/// The leaves of a column, without the elements that a slice leaves out.
pub(crate) fn leaves(array: &ArrayRef) -> Vec<ArrayRef> {
    let span = |offsets: &[i32]| (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize);
    let (children, (start, length)) = match array.data_type() {
        DataType::Struct(_) => (array.as_struct().columns(), (0, array.len())),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            (std::slice::from_ref(list.values()), span(list.offsets()))
        }
        DataType::Map(..) => (array.as_map().entries().columns(), span(array.as_map().offsets())),
        _ => return vec![array.clone()],
    };
    children.iter().flat_map(|child| leaves(&child.slice(start, length))).collect()
}

/// About what the values take without any encoding.
pub(crate) fn plain_bytes(columns: &[ArrayRef]) -> u64 {
    columns.iter().flat_map(leaves).map(|leaf| leaf_bytes(&leaf)).sum()
}

/// Gives `take` the rows in slices of at most `bytes`, unless one row is larger.
pub(crate) fn in_slices(
    columns: &[ArrayRef],
    bytes: u64,
    take: &mut dyn FnMut(&[ArrayRef]) -> Result<()>,
) -> Result<()> {
    match columns.first().map_or(0, |column| column.len()) {
        0 => Ok(()),
        rows if rows == 1 || plain_bytes(columns) <= bytes => take(columns),
        rows => [(0, rows / 2), (rows / 2, rows - rows / 2)].into_iter().try_for_each(|(start, length)| {
            in_slices(&columns.iter().map(|column| column.slice(start, length)).collect::<Vec<_>>(), bytes, take)
        }),
    }
}

fn leaf_bytes(leaf: &ArrayRef) -> u64 {
    match leaf.data_type() {
        DataType::BinaryView => leaf.as_binary_view().lengths().map(|length| u64::from(length) + 4).sum(),
        other => (width(other).unwrap_or(1) * leaf.len()) as u64,
    }
}

pub(crate) fn width(kind: &DataType) -> Option<usize> {
    if let DataType::FixedSizeBinary(length) = kind { Some(*length as usize) } else { kind.primitive_width() }
}
