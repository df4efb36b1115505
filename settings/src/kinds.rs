//! The kinds of catalog and of object store, and how people spell them.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CatalogKind {
    Filesystem,
    Sql,
    Rest,
    Glue,
    Hive,
}

impl CatalogKind {
    pub const ALL: &[Self] = &[Self::Filesystem, Self::Sql, Self::Rest, Self::Glue, Self::Hive];

    /// The first is the one that is stored and shown.
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Filesystem => &["filesystem", "hadoop"],
            Self::Sql => &["sql", "jdbc"],
            Self::Rest => &["rest"],
            Self::Glue => &["glue"],
            Self::Hive => &["hive"],
        }
    }

    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// Letter case and surrounding spaces do not matter.
    pub fn parse(typed: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| is_among(typed.trim(), kind.spellings()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoreKind {
    S3,
    Gcs,
    Azure,
}

impl StoreKind {
    /// Paths are compared by the first.
    fn schemes(self) -> &'static [&'static str] {
        match self {
            Self::S3 => &["s3", "s3a", "s3n"],
            Self::Gcs => &["gs", "gcs"],
            Self::Azure => &["abfss", "abfs", "wasb", "wasbs", "az"],
        }
    }

    pub fn scheme(self) -> &'static str {
        self.schemes()[0]
    }

    /// `None` for a local disk, and for a store that icesweep cannot reach.
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        [Self::S3, Self::Gcs, Self::Azure].into_iter().find(|kind| is_among(scheme, kind.schemes()))
    }
}

fn is_among(text: &str, spellings: &[&str]) -> bool {
    spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_tools_spellings_lead_to_ours() {
        let catalogs =
            [" Hadoop", "JDBC", "rest", "nessie"].map(|typed| CatalogKind::parse(typed).map(CatalogKind::name));
        assert_eq!(catalogs, [Some("filesystem"), Some("sql"), Some("rest"), None]);
        let stores = ["S3A", "gcs", "wasbs", "hdfs"].map(|scheme| StoreKind::of_scheme(scheme).map(StoreKind::scheme));
        assert_eq!(stores, [Some("s3"), Some("gs"), Some("abfss"), None]);
    }
}
