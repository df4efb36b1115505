//! Turns the paths that a table records into places. Some mean something only beside where the table was found.

use icesweep_settings::quote;
use indexmap::IndexMap;

use crate::place::{RealFolders, Spelling};
use crate::{Error, Place, Result};

#[derive(Debug)]
pub(crate) struct Locator {
    /// The folder that the writer ran in, if the table's location is relative.
    base: Option<Place>,
    /// In an object store, the folder below which a path with no scheme is a key, as ClickHouse writes them. It is the
    /// whole bucket if the location is written so too, and otherwise the table's own folder.
    keys: Option<Place>,
    /// Its writers record `a//b` but keep the file at `a/b`, as Hadoop's clients do.
    tidies: bool,
    folders: RealFolders,
}

impl Locator {
    /// For the table whose metadata was found in `file`, and gives it this `location`.
    pub(crate) fn new(file: &Place, location: &str) -> Result<Self> {
        let table_folder = file.parent().parent();
        let is_bare = as_key(file, location).is_some_and(|place| place == table_folder);
        Ok(Locator {
            base: base_of(&table_folder, location)?,
            keys: file.with_key("").map(|bucket| if is_bare { bucket } else { table_folder }),
            tidies: !file.is_odd() && Place::parse(location).is_some_and(|location| location.is_odd()),
            folders: RealFolders::default(),
        })
    }

    /// True if `path` would mean nothing, or something else, to one who does not know where the table was found.
    pub(crate) fn depends_on_head(&self, path: &str) -> bool {
        self.absolute(path).is_ok_and(|place| Some(place) != Place::parse(path))
    }

    pub(crate) fn absolute(&self, path: &str) -> Result<Place> {
        if let Some(folder) = &self.keys {
            let is_inside = |key: &Place| key.below(folder).is_some() || (key == folder && *key == key.parent());
            if let Some(key) = as_key(folder, path).filter(is_inside) {
                return Ok(key);
            }
        }
        match (Spelling::parse(path), &self.base) {
            (Spelling::Relative(relative), Some(base)) => Ok(base.join(&relative)),
            (Spelling::Relative(_), None) => Err(Error::Unsupported(format!(
                "the path {} is relative, and nothing shows what it is relative to",
                quote(path)
            ))),
            (Spelling::Absolute(place), base) => Ok(match base.as_ref().zip(after_file_scheme(&place)) {
                Some((base, relative)) => base.join(relative),
                None if self.tidies => place.tidied(),
                None => place,
            }),
        }
    }

    pub(crate) fn real(&self, file: Place) -> Place {
        self.folders.of_file(file)
    }

    pub(crate) fn locate(&self, path: &str) -> Result<Place> {
        self.absolute(path).map(|file| self.real(file))
    }

    /// [`Self::locate`] for the paths of one manifest, which share few folders.
    pub(crate) fn for_many(&self) -> impl FnMut(&str) -> Result<Place> {
        const MOST_FOLDERS: usize = 10_000;
        let mut folders: IndexMap<String, Place> = IndexMap::new();
        let mut latest = 0;
        move |path| {
            // Where two slashes end the folder, the name may be a host's.
            let parts = path
                .rsplit_once('/')
                .filter(|(folder, name)| !folder.ends_with('/') && !matches!(*name, "" | "." | ".."));
            let Some((folder, name)) = parts else { return self.locate(path) };
            let is_latest = folders.get_index(latest).is_some_and(|(known, _)| known == folder);
            if let Some(index) = is_latest.then_some(latest).or_else(|| folders.get_index_of(folder)) {
                latest = index;
                return Ok(folders[index].join(name));
            }
            let place = self.locate(path)?;
            let parent = place.parent();
            if folders.len() < MOST_FOLDERS && !place.is_odd() && parent.join(name) == place {
                folders.insert(folder.to_owned(), parent);
            }
            Ok(place)
        }
    }
}

/// Where `/a/b` is in the bucket of `neighbour`. `file:/a/b` is on a disk.
fn as_key(neighbour: &Place, path: &str) -> Option<Place> {
    neighbour.with_key(path.strip_prefix('/')?).map(Place::tidied)
}

/// PyIceberg takes `file://wh/t` for the relative path `wh/t`, and not for a path on the host `wh`.
fn after_file_scheme(place: &Place) -> Option<&str> {
    place.as_str().strip_prefix("file://")
}

/// What a relative location is relative to: the start of the table's folder, if the folder ends with the location.
fn base_of(table_folder: &Place, location: &str) -> Result<Option<Place>> {
    let base_for = |relative: &str| {
        let start_of = |folder: Place| {
            let start = folder.as_str().strip_suffix(relative).filter(|start| start.ends_with('/'));
            start.and_then(Place::parse)
        };
        start_of(table_folder.clone()).or_else(|| start_of(table_folder.real()))
    };
    match Spelling::parse(location) {
        Spelling::Absolute(place) => Ok(after_file_scheme(&place).and_then(base_for)),
        Spelling::Relative(relative) => base_for(&relative).map(Some).ok_or_else(|| {
            Error::Unsupported(format!(
                "the table's location {} is relative, and {table_folder} does not end with it",
                quote(location)
            ))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locator(table_folder: &str, location: &str) -> Locator {
        Locator::new(&Place::parse(table_folder).unwrap().join("metadata/v1.metadata.json"), location).unwrap()
    }

    #[track_caller]
    fn assert_places(locator: &Locator, cases: &[(&str, &str)]) {
        for (path, place) in cases {
            assert_eq!(locator.locate(path).unwrap().written(), *place);
        }
    }

    #[test]
    fn paths_are_placed_alike_one_by_one_and_in_bulk() {
        let starts = ["", "/", "file:", "file:/", "file://", "s3a://", "s3://B/", "hdfs:/", "wh"];
        let parts = ["", "/", "a", "/a", "/b", "/.", "/..", "//"];
        for (tidies, keys) in [(false, ""), (true, ""), (false, "s3://b"), (false, "s3://b/a")] {
            let (base, keys) = (Place::parse("/no-such-root"), Place::parse(keys));
            let locator = Locator { base, keys, tidies, folders: RealFolders::default() };
            let mut locate = locator.for_many();
            for path in starts.iter().flat_map(|start| {
                (0..512).map(move |n| [start, parts[n / 64], parts[n / 8 % 8], parts[n % 8]].concat())
            }) {
                assert_eq!(locate(&path).unwrap().to_string(), locator.locate(&path).unwrap().to_string(), "{path}");
            }
        }
    }

    #[test]
    fn a_table_with_a_bare_location_has_its_bare_paths_in_the_bucket_where_it_was_found() {
        let cases = [("/wh/t/", "s3://b/wh/t"), ("/other//f", "s3://b/other/f"), ("file:/wh/t/f", "/wh/t/f")];
        assert_places(&locator("s3://b/wh/t", "/wh/t/"), &cases);
        assert_places(&locator("gs://b", "/"), &[("/", "gs://b"), ("/data/f", "gs://b/data/f")]);
    }

    #[test]
    fn any_other_table_has_only_the_bare_paths_in_its_own_folder_there() {
        let cases = [("/wh/t/data/f", "s3://b/wh/t/data/f"), ("/wh/t2/f", "/wh/t2/f")];
        assert_places(&locator("s3://b/wh/t", "s3://b/wh/t"), &cases);
        assert_places(&locator("s3://b/backup/wh/t", "/wh/t"), &[("/wh/t", "/wh/t")]);
        assert_places(&locator("s3://b/wh/t", "file:/wh/t"), &[("file:/wh/t", "/wh/t")]);
    }

    #[test]
    fn a_host_after_the_file_scheme_is_a_folder_only_if_the_table_is_in_it() {
        assert_places(&locator("/no-such-root/wh/t", "file://wh/t"), &[("file://wh/t/f", "/no-such-root/wh/t/f")]);
        assert_places(&locator("/no-such-root/t", "file://wh/t"), &[("file://wh/t/f", "file://wh/t/f")]);
    }
}
