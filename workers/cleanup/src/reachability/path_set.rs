//! Paths held as 64-bit hashes, in about 9 bytes each. A collision can only make a file look wanted.

use xxhash_rust::xxh3::xxh3_64;

/// A hash's first byte chooses its shard, so a slot holds only the rest.
type Slot = [u8; 7];
const EMPTY: Slot = [0; 7];
const SHARDS: usize = 256;
/// Below this many slots, which come to 14 MiB in all, speed matters more than room and a shard does double.
const SMALL_SHARD: usize = 8_192;

/// Each shard grows by itself and by a quarter, where a usual hash table would double and hold two copies meanwhile.
#[derive(Debug, Default)]
pub(crate) struct PathSet {
    /// Empty until the first insert.
    shards: Vec<Shard>,
}

/// A hash table with linear probing. Once it has slots, some are empty.
#[derive(Debug, Default, Clone)]
struct Shard {
    slots: Vec<Slot>,
    taken: usize,
}

impl Shard {
    fn start(&self, [first, second, third, fourth, ..]: Slot) -> usize {
        ((u64::from(u32::from_be_bytes([first, second, third, fourth])) * self.slots.len() as u64) >> 32) as usize
    }

    /// The slot that holds `rest`, or else the one where it belongs.
    fn position(&self, rest: Slot) -> usize {
        let mut index = self.start(rest);
        while self.slots[index] != rest && self.slots[index] != EMPTY {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        index
    }

    fn insert(&mut self, rest: Slot) -> bool {
        if self.taken * 8 >= self.slots.len() * 7 {
            let size = self.slots.len();
            let larger = vec![EMPTY; if size < SMALL_SHARD { 2 * size.max(8) } else { size + size / 4 }];
            for known in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| *slot != EMPTY) {
                self.put(known);
            }
        }
        let is_new = self.put(rest);
        self.taken += usize::from(is_new);
        is_new
    }

    fn put(&mut self, rest: Slot) -> bool {
        let index = self.position(rest);
        std::mem::replace(&mut self.slots[index], rest) == EMPTY
    }
}

fn split(path: &str) -> (usize, Slot) {
    let [first, rest @ ..] = xxh3_64(path.as_bytes()).to_be_bytes();
    (first.into(), if rest == EMPTY { [1; 7] } else { rest })
}

impl PathSet {
    pub(crate) fn insert(&mut self, path: &str) -> bool {
        let (first, rest) = split(path);
        if self.is_empty() {
            self.shards = vec![Shard::default(); SHARDS];
        }
        self.shards[first].insert(rest)
    }

    /// Brings these paths' slots into the processor's cache together. One by one, each would be a wait for memory.
    pub(crate) fn prefetch<'a>(&self, paths: impl Iterator<Item = &'a str>) {
        let hashes: Vec<_> = paths.map(split).collect();
        let slots = hashes.into_iter().filter_map(|(first, rest)| {
            let shard = self.shards.get(first)?;
            shard.slots.get(shard.start(rest))
        });
        std::hint::black_box(slots.fold(0, |mixed, slot| mixed ^ slot[0]));
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        !self.is_empty() && {
            let (first, rest) = split(path);
            let shard = &self.shards[first];
            shard.taken > 0 && shard.slots[shard.position(rest)] == rest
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
    fn a_large_shard_takes_at_most_ten_bytes_a_path() {
        let (mut shard, rest) = (Shard::default(), |number: usize| split(&number.to_string()).1);
        for number in 0..40_000 {
            assert!(shard.insert(rest(number)));
            assert!(number < SMALL_SHARD || size_of_val(shard.slots.as_slice()) <= 10 * shard.taken);
        }
        assert!((0..40_000).all(|number| !shard.insert(rest(number))));
    }

    #[test]
    fn it_holds_what_was_inserted_and_nothing_else() {
        for end in [0, 2, 600, 200_000] {
            let mut set = PathSet::default();
            assert!((0..end).step_by(2).all(|number| set.insert(&number.to_string())));
            assert!((0..200_000).all(|number| set.contains(&number.to_string()) == (number < end && number % 2 == 0)));
            assert!((0..end).step_by(2).all(|number| !set.insert(&number.to_string())));
        }
    }
}
