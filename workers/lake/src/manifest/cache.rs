//! A bounded folder of the paths in large manifests. It is disposable: whatever goes wrong with it costs only time.
//!
//! An entry is named for its manifest's place, size and time, so one that is missing or has changed is never vouched
//! for. It holds a checksum, then zstd of each live file's content code, size, how much of the last
//! path its own starts with, and the length and text of the rest.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::ManifestRef;
use crate::storage::{FileStat, MAX_FILE_BYTES};

/// A smaller manifest is read about as fast as it is looked up.
const SMALLEST_CACHED: i64 = 64 << 10;
/// A change of format takes a new number. Entries of any number are evicted.
const EXTENSION: &str = "paths2";

#[derive(Debug)]
pub struct ManifestCache {
    folder: PathBuf,
    limit: u64,
    /// How many more bytes may be written before the folder is measured again.
    room: Mutex<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Key(u128);

impl Key {
    pub(super) fn of(manifest: &ManifestRef, stat: FileStat) -> Option<Self> {
        let counts = (manifest.live_count, manifest.deleted_count, manifest.length);
        Some(Key(xxh3_128(format!("{} {} {counts:?} {}", stat.size, stat.modified_ms?, manifest.place).as_bytes())))
    }

    fn checksum(self, packed: &[u8]) -> [u8; 16] {
        let mut hasher = Xxh3::new();
        hasher.update(&self.0.to_le_bytes());
        hasher.update(packed);
        hasher.digest128().to_le_bytes()
    }
}

/// A manifest's live files, as it spells them.
#[derive(Default)]
pub(super) struct Paths {
    encoded: Vec<u8>,
    last: String,
}

impl Paths {
    pub(super) fn push(&mut self, content: i64, size: u64, path: &str) {
        let folder = &self.last[..self.last.rfind('/').map_or(0, |slash| slash + 1)];
        let shared = u16::try_from(folder.len()).ok().filter(|_| path.starts_with(folder)).unwrap_or(0);
        let rest = &path[shared.into()..];
        self.encoded.push(content as u8);
        self.encoded.extend(size.to_le_bytes());
        self.encoded.extend(shared.to_le_bytes());
        self.encoded.extend((rest.len() as u32).to_le_bytes());
        self.encoded.extend(rest.as_bytes());
        path.clone_into(&mut self.last);
    }

    /// `None` if they are malformed, or if `each` gives up.
    pub(super) fn try_for_each(&self, mut each: impl FnMut(i64, u64, &str) -> Option<()>) -> Option<()> {
        let (mut rest, mut path) = (self.encoded.as_slice(), String::new());
        while let Some(content) = rest.split_off_first() {
            let size = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
            let shared = u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?);
            let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            path.truncate(path.get(..shared.into())?.len());
            path.push_str(str::from_utf8(rest.split_off(..length as usize)?).ok()?);
            each((*content).into(), size, &path)?;
        }
        Some(())
    }
}

impl ManifestCache {
    /// Several processes may share the folder. It is made when it is first needed.
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        ManifestCache { folder, limit, room: Mutex::new(0) }
    }

    pub(super) fn is_for(&self, manifest: &ManifestRef) -> bool {
        self.limit > 0 && manifest.length >= Some(SMALLEST_CACHED)
    }

    pub(super) fn get(&self, key: Key) -> Option<Paths> {
        let (file, mut contents) = (File::open(self.path(key)).ok()?, Vec::new());
        (&file).take(MAX_FILE_BYTES).read_to_end(&mut contents).ok()?;
        let (checksum, packed) = contents.split_first_chunk()?;
        if *checksum != key.checksum(packed) {
            return None;
        }
        // The least recently used go first.
        let _ = file.set_modified(SystemTime::now());
        let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??.min(MAX_FILE_BYTES);
        zstd::bulk::decompress(packed, size as usize).ok().map(|encoded| Paths { encoded, ..Paths::default() })
    }

    pub(super) fn put(&self, key: Key, paths: &Paths) {
        if let Err(error) = self.write(key, paths) {
            tracing::debug!(%error, "could not write to the manifest cache");
        }
    }

    fn write(&self, key: Key, paths: &Paths) -> io::Result<()> {
        let packed = zstd::bulk::compress(&paths.encoded, 1)?;
        let contents = [&key.checksum(&packed)[..], &packed].concat();
        if !self.make_room(contents.len() as u64)? {
            return Ok(());
        }
        // A draft that a crash leaves behind is evicted like any entry.
        let draft = self.path(Key(rand::random()));
        fs::write(&draft, contents)
            .and_then(|()| fs::rename(&draft, self.path(key)))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    /// Frees a tenth of the limit at a time, so that the folder is seldom listed.
    fn make_room(&self, size: u64) -> io::Result<bool> {
        let mut room = self.room.lock().unwrap_or_else(PoisonError::into_inner);
        let share = self.limit / 10;
        if size > share {
            return Ok(false);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        if size > *room {
            let own = fs::read_dir(&self.folder)?.flatten().filter(|entry| {
                entry.path().extension().is_some_and(|extension| extension.as_encoded_bytes().starts_with(b"paths"))
            });
            let mut entries: Vec<_> = own
                .filter_map(|entry| {
                    entry.metadata().and_then(|stat| Ok((stat.modified()?, stat.len(), entry.path()))).ok()
                })
                .collect();
            entries.sort_unstable();
            let mut used = 0;
            for (_, size, path) in entries.into_iter().rev() {
                used += size;
                if used > self.limit - share {
                    let _ = fs::remove_file(path);
                }
            }
            *room = share;
        }
        *room -= size;
        Ok(true)
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{:032x}.{EXTENSION}", key.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(count: usize) -> Paths {
        let mut paths = Paths::default();
        (0..count).for_each(|_| paths.push(1, 7, &format!("/t/{}", uuid::Uuid::new_v4())));
        paths
    }

    #[test]
    fn paths_come_back_as_they_went_in() {
        let deep = format!("/{}/f", "é".repeat(40_000));
        let given = ["/t/é/a", "/t/é/b", "/t/é/deeper/c", "/t/è/a", "/t/è/", "bare", "", &deep, &deep, "/t"];
        let (mut paths, mut back) = (Paths::default(), Vec::new());
        given.iter().for_each(|path| paths.push(2, 7, path));
        paths
            .try_for_each(|content, size, path| ((content, size) == (2, 7)).then(|| back.push(path.to_owned())))
            .unwrap();
        assert_eq!(back, given);
    }

    #[test]
    fn an_entry_that_is_cut_changed_or_misplaced_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, stored) = (ManifestCache::new(folder.path().join("new"), 1 << 20), paths(3));
        cache.put(Key(1), &stored);
        assert_eq!(cache.get(Key(1)).unwrap().encoded, stored.encoded);
        let whole = fs::read(cache.path(Key(1))).unwrap();
        fs::write(cache.path(Key(2)), &whole).unwrap();
        assert!(cache.get(Key(2)).is_none());
        for index in 0..whole.len() {
            let mut changed = whole.clone();
            changed[index] ^= 1;
            for damaged in [&changed, &whole[..index]] {
                fs::write(cache.path(Key(1)), damaged).unwrap();
                assert!(cache.get(Key(1)).is_none(), "byte {index}");
            }
        }
    }

    #[test]
    fn the_folder_stays_within_its_limit_and_keeps_what_is_not_the_caches() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes"), "").unwrap();
        let cache = ManifestCache::new(folder.path().to_owned(), 20_000);
        for key in (0..100).map(Key) {
            cache.put(key, &paths(30));
            let used: u64 =
                fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
            assert!(used <= 20_000 && cache.get(key).is_some());
        }
        assert!(folder.path().join("notes").exists());
    }
}
