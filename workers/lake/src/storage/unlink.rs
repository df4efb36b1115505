//! Deletes local files, each with the checksum file that Hadoop may have put beside it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, unlinkat};

use super::disk_io::{on, on_threads};
use super::walk::is_absent;
use crate::{Place, Result};

/// Fewer are worth neither a thread nor a listing.
const FEW_FILES: usize = 100;

/// Deletes in one folder wait for each other, so threads share a folder only when no other is left.
pub(super) fn delete_all(files: &[Place]) -> Vec<Result<()>> {
    let (folders, next) = (by_folder(files), AtomicUsize::new(0));
    let work = || {
        let unclaimed = std::iter::from_fn(|| folders.get(next.fetch_add(1, Ordering::Relaxed)));
        unclaimed.chain(&folders).flat_map(Folder::delete_rest).collect::<Vec<_>>()
    };
    let mut results: Vec<_> = on_threads(files.len() / FEW_FILES, work).into_iter().flatten().collect();
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

#[derive(Default)]
struct Folder<'a> {
    /// Each with its position among all the files.
    files: Vec<(usize, &'a Place)>,
    taken: AtomicUsize,
    has_checksums: OnceLock<bool>,
}

fn by_folder(files: &[Place]) -> Vec<Folder<'_>> {
    let mut folders: BTreeMap<&str, Folder> = BTreeMap::new();
    for (position, file) in files.iter().enumerate() {
        let path = file.as_str().rsplit_once('/').unwrap_or_default().0;
        folders.entry(path).or_default().files.push((position, file));
    }
    folders.into_values().collect()
}

impl Folder<'_> {
    /// Keeps the folder open meanwhile, which spares the system from walking the whole path each time.
    fn delete_rest(&self) -> Vec<(usize, Result<()>)> {
        let mut rest = std::iter::from_fn(|| self.files.get(self.taken.fetch_add(1, Ordering::Relaxed))).peekable();
        let folder = rest.peek().and_then(|(_, file)| open_folder(file.local_path()?.parent()?));
        let delete = |file: &Place, path: &Path| {
            let Some(folder) = &folder else { return remove(path).and_then(|()| remove(&checksum_of(path))) };
            let has_checksums = *self.has_checksums.get_or_init(|| may_hold_checksums(folder, self.files.len()));
            let unlink = |name: &str| unless_gone(unlinkat(folder, name, AtFlags::empty()).map_err(io::Error::from));
            unlink(file.name())?;
            if has_checksums { unlink(&format!(".{}.crc", file.name())) } else { Ok(()) }
        };
        rest.map(|(position, file)| (*position, on("delete", file, |path| delete(file, path)))).collect()
    }
}

/// Lists the folder, but only as far as that costs less than trying the checksum of each of `files` files.
fn may_hold_checksums(folder: &File, files: usize) -> bool {
    const NAMES_FOR_ONE_TRY: usize = 8;
    let Some(names) = (files >= FEW_FILES).then(|| Dir::read_from(folder).ok()).flatten() else { return true };
    names.enumerate().any(|(index, entry)| {
        index > NAMES_FOR_ONE_TRY * files || !entry.is_ok_and(|entry| !entry.file_name().to_bytes().ends_with(b".crc"))
    })
}

fn open_folder(folder: &Path) -> Option<File> {
    rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
}

pub(super) fn checksum_of(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.crc", path.file_name().unwrap_or_default().to_string_lossy()))
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    unless_gone(fs::remove_file(path))
}

fn unless_gone(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        // A name that is too long to exist, as a long name's checksum can be, is gone too.
        Err(error) if is_absent(&error) || error.kind() == ErrorKind::InvalidFilename => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place_of(folder: &tempfile::TempDir) -> Place {
        Place::parse(folder.path().to_str().unwrap()).unwrap()
    }

    #[test]
    fn a_lone_checksum_goes_with_its_file_however_many_files_go() {
        for (going, staying) in [(1, 0), (150, 0), (1_000, 0), (100, 2_000)] {
            let folder = tempfile::tempdir().unwrap();
            let file = |name: String| place_of(&folder).join(&name);
            let files: Vec<Place> = (0..going + staying).map(|number| file(number.to_string())).collect();
            files.iter().chain([&file(".0.crc".into())]).for_each(|file| fs::write(file.as_str(), "").unwrap());
            assert!(delete_all(&files[..going]).iter().all(Result::is_ok));
            assert_eq!(fs::read_dir(&folder).unwrap().count(), staying);
        }
    }

    #[test]
    fn each_result_is_in_its_files_position_however_the_folders_mix() {
        let root = tempfile::tempdir().unwrap();
        let files: Vec<Place> =
            (0..1_000).map(|number| place_of(&root).join(&format!("{}/{number}", number % 3))).collect();
        let is_stuck = |position: usize| position.is_multiple_of(7);
        for (position, file) in files.iter().enumerate() {
            fs::create_dir_all(file.parent().as_str()).unwrap();
            if is_stuck(position) { fs::create_dir(file.as_str()) } else { fs::write(file.as_str(), "") }.unwrap();
        }
        let results = delete_all(&files);
        assert_eq!(results.len(), files.len());
        for (position, (file, result)) in files.iter().zip(results).enumerate() {
            assert_eq!([result.is_err(), Path::new(file.as_str()).exists()], [is_stuck(position); 2], "{file}");
        }
    }
}
