//! Iceberg's way to leave deleting to an S3 lifecycle rule: `s3.delete.tags.*` and `s3.delete-enabled`.

use std::io;

use icesweep_settings::Properties;
use quick_xml::escape::escape;
use serde::Deserialize;

use crate::properties::Lookup;
use crate::storage::Disposal;

const PREFIX: &str = "s3.delete.tags.";

pub(super) struct DeleteTags {
    /// Put on each object that is deleted, whether or not it then is.
    pub tags: Properties,
    pub disposal: Disposal,
}

impl DeleteTags {
    pub(super) fn of(properties: &Properties) -> io::Result<Self> {
        // A tag's own name keeps its letter case.
        let tags = properties.iter().filter_map(|(name, value)| {
            let (_, tag) =
                name.split_at_checked(PREFIX.len()).filter(|(start, _)| start.eq_ignore_ascii_case(PREFIX))?;
            Some((tag.to_owned(), value.trim().to_owned()))
        });
        let tags: Properties = tags.collect();
        let disposal = match properties.parsed("s3.delete-enabled")? {
            None | Some(true) => Disposal::Delete,
            Some(false) if tags.is_empty() => Disposal::Forbidden,
            Some(false) => Disposal::Tag,
        };
        Ok(DeleteTags { tags, disposal })
    }

    pub(super) fn are_among(&self, tags: &Properties) -> bool {
        !self.tags.is_empty() && self.tags.iter().all(|(name, value)| tags.get(name) == Some(value))
    }
}

/// The body of `PutObjectTagging`, which replaces all of an object's tags.
pub(super) fn tagging_xml(tags: &Properties) -> String {
    let tags = tags
        .iter()
        .map(|(key, value)| format!("<Tag><Key>{}</Key><Value>{}</Value></Tag>", escape(key), escape(value)));
    format!("<Tagging><TagSet>{}</TagSet></Tagging>", tags.collect::<String>())
}

/// The answer to `GetObjectTagging`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Tagging {
    #[serde(default)]
    tag_set: TagSet,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TagSet {
    tag: Vec<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: String,
}

impl Tagging {
    pub(super) fn into_tags(self) -> Properties {
        self.tag_set.tag.into_iter().map(|tag| (tag.key, tag.value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pairs: &[(&str, &str)]) -> io::Result<DeleteTags> {
        DeleteTags::of(&pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
    }

    #[test]
    fn only_a_clear_yes_or_silence_deletes() {
        let (off, tag) = (("S3.Delete-Enabled", " False"), ("S3.delete.tags.State", "gone"));
        assert_eq!(of(&[tag]).unwrap().disposal, Disposal::Delete);
        assert_eq!(of(&[off]).unwrap().disposal, Disposal::Forbidden);
        let both = of(&[off, tag]).unwrap();
        assert_eq!((both.disposal, both.tags), (Disposal::Tag, [("State".into(), "gone".into())].into()));
        assert!(of(&[("s3.delete-enabled", "no")]).is_err());
    }

    #[test]
    fn tags_come_back_from_xml_as_they_went_in() {
        for tags in [Properties::new(), [("a<b".into(), "&".into()), ("empty".into(), String::new())].into()] {
            assert_eq!(quick_xml::de::from_str::<Tagging>(&tagging_xml(&tags)).unwrap().into_tags(), tags);
        }
    }
}
