//! Paths held as 64-bit hashes, in about 8 bytes each. A collision can only make a file look wanted.

use xxhash_rust::xxh3::xxh3_64;

/// A hash's first 16 bits choose its shard, so a shard stores only the rest.
type Rest = [u16; 3];

/// Each shard is sorted and grows by itself, so the set never holds two copies as a hash table does when it grows.
#[derive(Debug, Default)]
pub(crate) struct PathSet {
    /// For each first 16 bits, the shard's position plus one, or 0. Empty until the first insert.
    positions: Vec<u32>,
    shards: Vec<Vec<Rest>>,
}

fn split(path: &str) -> (usize, Rest) {
    let hash = xxh3_64(path.as_bytes());
    ((hash >> 48) as usize, [32, 16, 0].map(|shift| (hash >> shift) as u16))
}

impl PathSet {
    pub(crate) fn insert(&mut self, path: &str) -> bool {
        let (first, rest) = split(path);
        if self.is_empty() {
            self.positions = vec![0; 1 << 16];
        }
        if self.positions[first] == 0 {
            self.shards.push(Vec::new());
            self.positions[first] = self.shards.len() as u32;
        }
        let shard = &mut self.shards[self.positions[first] as usize - 1];
        let Err(index) = shard.binary_search(&rest) else { return false };
        if shard.len() == shard.capacity() {
            shard.reserve_exact(8 + shard.len() / 4);
        }
        shard.insert(index, rest);
        true
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        !self.is_empty() && {
            let (first, rest) = split(path);
            let position = self.positions[first].checked_sub(1);
            position.is_some_and(|position| self.shards[position as usize].binary_search(&rest).is_ok())
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_was_inserted_and_nothing_else() {
        let mut set = PathSet::default();
        assert!(!set.contains(""));
        assert!((0..200_000).step_by(2).all(|number| set.insert(&number.to_string())));
        assert!((0..200_000).all(|number| set.contains(&number.to_string()) == (number % 2 == 0)));
        assert!(!set.insert("0"));
    }
}
