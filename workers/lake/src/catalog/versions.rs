//! The names of metadata files: `v3.metadata.json`, `v3.gz.metadata.json`, `00003-UUID.metadata.json`.

use crate::metadata::is_metadata_name;

/// In the order in which Java tries them.
pub(super) const EXTENSIONS: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];

/// The number and the extension in the name of a filesystem table's version. ClickHouse names any codec there.
pub(super) fn version_of(name: &str) -> Option<(u64, &str)> {
    let rest = name.strip_prefix('v')?;
    let (digits, extension) = rest.split_at(rest.find('.')?);
    let codec = extension.strip_suffix(EXTENSIONS[0]).and_then(|codec| codec.strip_prefix('.'));
    let is_known = EXTENSIONS.contains(&extension) || codec.is_some_and(|codec| !codec.contains('.'));
    Some((number(digits).filter(|_| is_known)?, extension))
}

/// The number in the name that a catalog gives a version: `00003-UUID`, or ClickHouse's `v3-UUID`.
pub(super) fn catalog_version_of(name: &str) -> Option<u64> {
    let (digits, _) = name.strip_prefix('v').unwrap_or(name).split_once('-')?;
    // A name that is only a UUID may start with eight digits too.
    let is_uuid = name.split('.').next().is_some_and(|stem| uuid::Uuid::try_parse(stem).is_ok());
    number(digits).filter(|_| is_metadata_name(name) && !is_uuid)
}

fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_counts_whatever_its_codec() {
        for extension in EXTENSIONS.into_iter().chain([".gzip.metadata.json", ".lz4.metadata.json"]) {
            assert_eq!(version_of(&format!("v12{extension}")), Some((12, extension)));
        }
        for name in ["v1.metadata.json.claim", "v1-a.metadata.json", "v+1.metadata.json", "v.metadata.json", "v1.avro"]
        {
            assert_eq!(version_of(name), None, "{name}");
        }
    }

    #[test]
    fn a_catalogs_version_is_the_number_before_the_uuid() {
        let uuid = "12345678-0000-4000-8000-000000000000";
        assert_eq!(catalog_version_of(&format!("00007-{uuid}.gz.metadata.json")), Some(7));
        assert_eq!(catalog_version_of(&format!("v7-{uuid}.metadata.json")), Some(7));
        assert_eq!(catalog_version_of(&format!("{uuid}.metadata.json")), None);
        assert_eq!(catalog_version_of("00007-m0.avro"), None);
    }
}
