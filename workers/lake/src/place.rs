//! Paths. They are opaque text, never URLs: `%20`, `?` and `#` are parts of a name.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use icesweep_settings::StoreKind;

/// An absolute path. Places are compared by the one spelling that all known spellings share: `/a/b` or `s3://b/a/b`.
///
/// In an object store `a//b` may be a key of its own, so such a place also remembers how it was written.
#[derive(Debug, Clone)]
pub struct Place {
    plain: String,
    odd: Option<Box<str>>,
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.plain == other.plain
    }
}

impl Eq for Place {}

impl Hash for Place {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.plain.hash(state);
    }
}

impl Ord for Place {
    fn cmp(&self, other: &Self) -> Ordering {
        self.plain.cmp(&other.plain)
    }
}

impl PartialOrd for Place {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub(crate) enum Spelling {
    Absolute(Place),
    Relative(String),
}

impl Spelling {
    pub(crate) fn parse(text: &str) -> Self {
        let (scheme, rest) = split_scheme(text).unwrap_or(("", text));
        let (host, path) = match rest.strip_prefix("//").filter(|_| !scheme.is_empty()) {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        let store = StoreKind::of_scheme(scheme);
        let root = match (scheme.to_ascii_lowercase().as_str(), host.to_ascii_lowercase().as_str()) {
            ("" | "file", host) if host == "." || !(path.starts_with('/') || path.is_empty()) || text.is_empty() => {
                return Spelling::Relative(tidy(String::new(), path).trim_start_matches('/').to_owned());
            }
            // `local` is ClickHouse's name for a disk.
            ("" | "file", "" | "localhost") | ("local", "") => String::new(),
            // Twice, since the matches in `.blob.blob.` overlap, and a plain spelling must parse as itself.
            (_, host) if store == Some(StoreKind::Azure) => {
                format!(
                    "{}://{}",
                    StoreKind::Azure.scheme(),
                    host.replace(".blob.", ".dfs.").replace(".blob.", ".dfs.")
                )
            }
            (scheme, host) => format!("{}://{host}", store.map_or(scheme, |store| store.scheme())),
        };
        let (root_length, path) = (root.len(), path.trim_end_matches('/'));
        let plain = tidy(root, path);
        let is_odd = plain[root_length..] != *path && store.is_some();
        let odd = is_odd.then(|| format!("{}{path}", &plain[..root_length]).into());
        Spelling::Absolute(Place { plain: if plain.is_empty() { "/".to_owned() } else { plain }, odd })
    }
}

/// A place in an object store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Object<'a> {
    pub scheme: &'a str,
    pub bucket: &'a str,
    pub key: &'a str,
}

impl Object<'_> {
    pub(crate) fn store(&self) -> Option<StoreKind> {
        StoreKind::of_scheme(self.scheme)
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    (is_scheme && (rest.starts_with('/') || scheme.eq_ignore_ascii_case("file"))).then_some((scheme, rest))
}

/// What comes before the slash in the paths below `folder`. A root with no host, as in `hdfs:///f`, keeps its own two.
fn stem(folder: &str) -> &str {
    if folder.ends_with("://") { folder } else { folder.trim_end_matches('/') }
}

fn tidy(mut root: String, path: &str) -> String {
    root.reserve(path.len() + 1);
    for segment in path.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        root.push('/');
        root.push_str(segment);
    }
    root
}

impl Place {
    /// `None` for a relative path.
    pub fn parse(text: &str) -> Option<Self> {
        match Spelling::parse(text) {
            Spelling::Absolute(place) => Some(place),
            Spelling::Relative(_) => None,
        }
    }

    fn plain(plain: String) -> Self {
        Place { plain, odd: None }
    }

    /// The spelling to compare by. `Display` gives the one to address it by.
    pub fn as_str(&self) -> &str {
        &self.plain
    }

    /// True if a store may hold it under another key than its plain spelling has.
    pub fn is_odd(&self) -> bool {
        self.odd.is_some()
    }

    /// As it was written and, if that differs, in its plain spelling: some writers tidy a key and some do not.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = Place> + use<> {
        [self.clone()].into_iter().chain(self.odd.as_ref().map(|_| Place::plain(self.plain.clone())))
    }

    pub(crate) fn tidied(self) -> Place {
        Place::plain(self.plain)
    }

    /// A URL cannot name such a key: clients and servers would take it for another.
    pub fn has_dot_segments(&self) -> bool {
        self.local_path().is_none() && self.written().split('/').any(|segment| matches!(segment, "." | ".."))
    }

    pub(crate) fn object(&self) -> Option<Object<'_>> {
        let (scheme, rest) = self.written().split_once("://")?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        Some(Object { scheme, bucket, key })
    }

    /// The place of `key` in this place's bucket.
    pub(crate) fn with_key(&self, key: &str) -> Option<Place> {
        let Object { scheme, bucket, .. } = self.object()?;
        Place::parse(&format!("{scheme}://{bucket}/{key}"))
    }

    /// The spelling to address it by, as `Display` gives it.
    pub fn written(&self) -> &str {
        self.odd.as_deref().unwrap_or(&self.plain)
    }

    pub fn local_path(&self) -> Option<&Path> {
        self.plain.starts_with('/').then(|| Path::new(&self.plain))
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.plain.rsplit('/').next().unwrap_or_default()
    }

    /// The folder that holds this one. A root is its own parent.
    pub fn parent(&self) -> Place {
        if let Some(parent) = self.odd.as_ref().and_then(|odd| Place::parse(odd.rsplit_once('/')?.0)) {
            return parent;
        }
        match self.plain.rsplit_once('/') {
            Some(("", _)) => Place::plain("/".to_owned()),
            Some((parent, _)) if stem(parent) == parent => Place::plain(parent.to_owned()),
            _ => self.clone(),
        }
    }

    pub fn join(&self, relative: &str) -> Place {
        let join =
            |folder: &str| String::with_capacity(folder.len() + 1 + relative.len()) + stem(folder) + "/" + relative;
        Place { plain: join(&self.plain), odd: self.odd.as_deref().map(|odd| join(odd).into()) }
    }

    /// The path below `folder`, if this place is below it. `data_backup` is not below `data`.
    pub fn below(&self, folder: &Place) -> Option<&str> {
        self.plain.strip_prefix(stem(&folder.plain))?.strip_prefix('/').filter(|rest| !rest.is_empty())
    }

    pub fn is_at_or_below(&self, folder: &Place) -> bool {
        self == folder || self.below(folder).is_some()
    }

    pub fn overlaps(&self, other: &Place) -> bool {
        self.is_at_or_below(other) || other.is_at_or_below(self)
    }

    /// Where a local symlink leads.
    pub fn link_target(&self) -> Option<Place> {
        self.local_path()?.is_symlink().then(|| self.real())
    }

    /// Follows symlinks and `..` in as much of a local path as exists.
    pub fn real(&self) -> Place {
        let Some(path) = self.local_path() else { return self.clone() };
        match path.canonicalize().ok().and_then(|real| real.into_os_string().into_string().ok()) {
            Some(real) => Place::plain(real),
            None if self.plain == "/" => self.clone(),
            None if self.name() == ".." => self.parent().real().parent(),
            None => self.parent().real().join(self.name()),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.written())
    }
}

/// Remembers where each local folder really is, so that a file has one place however it was reached.
#[derive(Debug, Default)]
pub(crate) struct RealFolders(Mutex<HashMap<Place, Place>>);

impl RealFolders {
    const CAPACITY: usize = 50_000;

    pub(crate) fn of_file(&self, file: Place) -> Place {
        if file.local_path().is_none() {
            return file;
        }
        if file.name() == ".." {
            return file.real();
        }
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= Self::CAPACITY {
            known.clear();
        }
        known.entry(file.parent()).or_insert_with_key(Place::real).join(file.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(text: &str) -> Place {
        Place::parse(text).unwrap()
    }

    #[test]
    fn known_spellings_are_one_place() {
        for text in ["file:/t/data/f", "file:///t/data/f", "FILE://localhost/t/data/f", "/t//data/./f/", "//t/data/f"] {
            assert_eq!(place(text).as_str(), "/t/data/f", "{text}");
        }
        for text in ["s3a://b/t//f", "S3N://b/t/f", "s3://b/t/f"] {
            assert_eq!(place(text).as_str(), "s3://b/t/f", "{text}");
        }
    }

    #[test]
    fn clickhouse_spells_a_disk_its_own_way() {
        assert_eq!(place("local:////t/data/f").as_str(), "/t/data/f");
    }

    #[test]
    fn azure_and_gcs_spellings_are_one_place() {
        assert_eq!(place("wasbs://c@a.blob.core.windows.net/t"), place("abfs://c@A.dfs.core.windows.net/t/"));
        assert_eq!(place("gcs://b/t"), place("gs://b/t"));
    }

    #[test]
    fn an_odd_key_is_compared_plainly_and_addressed_as_written() {
        let file = place("s3a://b/wh//t/").join("data/f");
        assert_eq!((file.as_str(), file.to_string().as_str()), ("s3://b/wh/t/data/f", "s3://b/wh//t/data/f"));
        assert_eq!(file.parent().object().unwrap().key, "wh//t/data");
        assert_eq!(file.spellings().count(), 2);
        assert!(!place("s3://b/t/").is_odd() && !place("/a//b").is_odd());
        assert!(place("s3://b/t/../f").has_dot_segments() && place("s3://b/t/./f").has_dot_segments());
    }

    #[test]
    fn another_host_or_scheme_is_another_place() {
        assert_eq!(place("file://other/t/f").local_path(), None);
        assert_eq!(place("hdfs:/t/f").as_str(), "hdfs:///t/f");
    }

    #[test]
    fn a_plain_spelling_parses_as_itself() {
        for text in ["wasb://c@a.blob.x.blob.net/f", "wasb://c@a.blob.blob.blob.blob.net/f"] {
            assert_eq!(place(place(text).as_str()), place(text));
        }
    }

    #[test]
    fn a_root_with_no_host_is_a_folder_like_any_other() {
        let (root, file) = (place("hdfs:/"), place("hdfs:/f"));
        assert_eq!((root.join("f"), file.parent(), root.parent()), (file.clone(), root.clone(), root.clone()));
        assert_eq!((file.below(&root), place("hdfs://host/f").below(&root)), (Some("f"), None));
    }

    #[test]
    fn nothing_is_decoded() {
        assert_eq!(place("file:/t/a=%2F b+c:d?e#f/é").as_str(), "/t/a=%2F b+c:d?e#f/é");
    }

    #[test]
    fn relative_spellings_are_told_apart() {
        for text in ["wh/t", "./wh/t/", "file:wh/t", "file://./wh/t"] {
            assert!(matches!(Spelling::parse(text), Spelling::Relative(path) if path == "wh/t"), "{text}");
        }
        assert_eq!(Place::parse(""), None);
    }

    #[test]
    fn a_sibling_with_the_same_start_is_not_below() {
        assert_eq!(place("/t/data/a/f").below(&place("/t/data")), Some("a/f"));
        assert_eq!(place("/t/data_backup/f").below(&place("/t/data")), None);
        assert_eq!(place("/t").below(&place("/")), Some("t"));
    }

    #[test]
    fn dots_cannot_hide_a_way_out_through_a_missing_folder() {
        assert_eq!(place("/no-such-root/t/gone/../../other").real().as_str(), "/no-such-root/other");
    }
}
