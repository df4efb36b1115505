//! Paths. They are opaque text, never URLs: `%20`, `?` and `#` are parts of a name.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// An absolute path in the one spelling that all its known spellings share: `/a/b` or `s3://bucket/a/b`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place(String);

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
        let root = match (scheme.to_ascii_lowercase().as_str(), host.to_ascii_lowercase().as_str()) {
            ("" | "file", host) if host == "." || !(path.starts_with('/') || path.is_empty()) || text.is_empty() => {
                return Spelling::Relative(tidy(String::new(), path).trim_start_matches('/').to_owned());
            }
            ("" | "file", "" | "localhost") => String::new(),
            ("s3a" | "s3n", host) => format!("s3://{host}"),
            (scheme, host) => format!("{scheme}://{host}"),
        };
        let place = tidy(root, path);
        Spelling::Absolute(Place(if place.is_empty() { "/".to_owned() } else { place }))
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    (is_scheme && (rest.starts_with('/') || scheme.eq_ignore_ascii_case("file"))).then_some((scheme, rest))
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

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn local_path(&self) -> Option<&Path> {
        self.0.starts_with('/').then(|| Path::new(&self.0))
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The folder that holds this one. A root is its own parent.
    pub fn parent(&self) -> Place {
        match self.0.rsplit_once('/') {
            Some(("", _)) => Place("/".to_owned()),
            Some((parent, _)) if !parent.ends_with('/') => Place(parent.to_owned()),
            _ => self.clone(),
        }
    }

    pub fn join(&self, relative: &str) -> Place {
        Place(format!("{}/{relative}", self.0.trim_end_matches('/')))
    }

    /// The path below `folder`, if this place is below it. `data_backup` is not below `data`.
    pub fn below(&self, folder: &Place) -> Option<&str> {
        self.0.strip_prefix(folder.0.trim_end_matches('/'))?.strip_prefix('/').filter(|rest| !rest.is_empty())
    }

    pub fn is_at_or_below(&self, folder: &Place) -> bool {
        self == folder || self.below(folder).is_some()
    }

    /// Where a local symlink leads.
    pub fn link_target(&self) -> Option<Place> {
        self.local_path()?.is_symlink().then(|| self.real())
    }

    /// Follows symlinks and `..` in as much of a local path as exists.
    pub fn real(&self) -> Place {
        let Some(path) = self.local_path() else { return self.clone() };
        match path.canonicalize().ok().and_then(|real| real.into_os_string().into_string().ok()) {
            Some(real) => Place(real),
            None if self.0 == "/" => self.clone(),
            None if self.name() == ".." => self.parent().real().parent(),
            None => self.parent().real().join(self.name()),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Remembers where each local folder really is, so that a file has one place however it was reached.
#[derive(Debug, Default)]
pub(crate) struct RealFolders(Mutex<HashMap<Place, Place>>);

impl RealFolders {
    const CAPACITY: usize = 50_000;

    pub(crate) fn of_file(&self, file: Place) -> Place {
        if file.local_path().is_none() || file.name() == ".." {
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
    fn another_host_or_scheme_is_another_place() {
        assert_eq!(place("file://other/t/f").local_path(), None);
        assert_eq!(place("hdfs:/t/f").as_str(), "hdfs:///t/f");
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
