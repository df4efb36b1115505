//! Which columns are worth a dictionary. Java decides after a column's first page, and the library here never does: it
//! fills a whole dictionary first, which costs time and space.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use foldhash::HashSet;

use crate::sizes::{leaves, width};

pub(super) const SAMPLE_ROWS: usize = 20_000;

/// A flag for each leaf of the batches.
pub(super) fn choose(batches: &[Vec<ArrayRef>]) -> Vec<bool> {
    let batches: Vec<Vec<ArrayRef>> = batches.iter().map(|columns| columns.iter().flat_map(leaves).collect()).collect();
    let leaf_count = batches.first().map_or(0, Vec::len);
    (0..leaf_count).map(|leaf| pays(batches.iter().map(|leaves| &leaves[leaf]).collect())).collect()
}

fn pays(arrays: Vec<&ArrayRef>) -> bool {
    let data: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
    let mut values: Vec<&[u8]> = Vec::new();
    for (array, data) in arrays.iter().zip(&data) {
        match (array.as_binary_view_opt(), width(array.data_type())) {
            (Some(views), _) => values.extend(views.iter().flatten().take(SAMPLE_ROWS)),
            (None, Some(width)) => {
                let all = data.buffers()[0].chunks_exact(width).skip(data.offset()).take(data.len()).enumerate();
                values.extend(all.filter(|(row, _)| data.is_valid(*row)).map(|(_, value)| value).take(SAMPLE_ROWS));
            }
            (None, None) => return false,
        }
    }
    values.truncate(SAMPLE_ROWS);
    let framing = if arrays.first().is_some_and(|array| array.data_type() == &DataType::BinaryView) { 4 } else { 0 };
    let size = |value: &&[u8]| value.len() + framing;
    let distinct: HashSet<&[u8]> = values.iter().copied().collect();
    let indexes = values.len() * distinct.len().next_power_of_two().ilog2() as usize / 8;
    values.is_empty() || distinct.iter().map(size).sum::<usize>() + indexes < values.iter().map(size).sum()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{BinaryViewArray, Int64Array};

    use super::*;

    #[test]
    fn only_repeated_values_get_a_dictionary() {
        let numbers =
            |modulus: i64| Arc::new(Int64Array::from_iter_values((0..1_000).map(|n| n % modulus))) as ArrayRef;
        let texts = |modulus: i64| {
            Arc::new(BinaryViewArray::from_iter_values((0..1_000).map(|n| (n % modulus).to_string()))) as ArrayRef
        };
        assert_eq!(choose(&[vec![numbers(10), numbers(1_000), texts(10), texts(1_000)]]), [true, false, true, false]);
    }
}
