//! A z-order interleaves the bits of each column's rank among its values, so that columns count alike whatever their
//! types and ranges. The bits of the values themselves would let the widest column decide alone.

use arrow_array::{ArrayRef, BinaryArray, UInt32Array};
use arrow_select::take::take;
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;

/// A sample holds between half as many keys and this many.
const SAMPLE_KEYS: usize = 8_192;
const LONGEST_KEY: usize = 128;

/// Of one column. It picks rows by a hash of their number, since a stride could match a pattern in the values.
#[derive(Default)]
pub(super) struct Sample {
    keys: Vec<(u64, Vec<u8>)>,
    seen: u64,
    /// One row in two to this power is picked.
    rarity: u32,
}

impl Sample {
    pub(super) fn add(
        &mut self,
        values: &ArrayRef,
        encode: impl FnOnce(ArrayRef) -> Result<BinaryArray>,
    ) -> Result<()> {
        let hashes = (0..values.len() as u32).map(|row| (row, xxh3_64(&(self.seen + u64::from(row)).to_le_bytes())));
        let (rows, hashes): (Vec<u32>, Vec<u64>) =
            hashes.filter(|(_, hash)| hash.leading_zeros() >= self.rarity).unzip();
        self.seen += values.len() as u64;
        let keys = encode(take(values, &UInt32Array::from(rows), None)?)?;
        self.keys.extend(hashes.into_iter().zip(keys.iter().flatten().map(|key| start_of(key).to_vec())));
        while self.keys.len() > SAMPLE_KEYS {
            self.rarity += 1;
            self.keys.retain(|(hash, _)| hash.leading_zeros() >= self.rarity);
        }
        Ok(())
    }

    pub(super) fn into_ranks(self) -> Ranks {
        let mut keys: Vec<Vec<u8>> = self.keys.into_iter().map(|(_, key)| key).collect();
        keys.sort_unstable();
        let mut before = 0;
        // The middle of a value's share, so that two equally common values differ in the first bit.
        let rank = |same: &[Vec<u8>]| {
            before += same.len();
            (same[0].clone(), (((2 * before - same.len()) << 15) / keys.len()) as u16)
        };
        Ranks(keys.chunk_by(|one, other| one == other).map(rank).collect())
    }
}

/// Distinct keys in order, each with its rank.
pub(super) struct Ranks(Vec<(Vec<u8>, u16)>);

impl Ranks {
    pub(super) fn of(&self, keys: &BinaryArray) -> Vec<u16> {
        let rank = |key: &[u8]| {
            let next = self.0.partition_point(|(known, _)| known[..] < *start_of(key));
            self.0.get(next).map_or(u16::MAX, |(_, rank)| *rank)
        };
        keys.iter().flatten().map(rank).collect()
    }
}

fn start_of(key: &[u8]) -> &[u8] {
    &key[..key.len().min(LONGEST_KEY)]
}

/// Takes the ranks of each column.
pub(super) fn interleave(columns: &[Vec<u16>]) -> BinaryArray {
    let bits = (128 / columns.len()).min(16);
    let key = |row: usize| {
        let from_the_top = (16 - bits..16).rev().flat_map(|bit| columns.iter().map(move |ranks| ranks[row] >> bit & 1));
        from_the_top.fold(0, |key: u128, bit| key << 1 | u128::from(bit)).to_be_bytes()
    };
    BinaryArray::from_iter_values((0..columns[0].len()).map(key))
}
