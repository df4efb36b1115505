//! Patterns over the names of tables.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Globs, in which `*` also matches dots. Letter case does not matter.
#[derive(Debug, Clone, Default)]
pub struct Patterns(GlobSet);

impl Patterns {
    /// Commas part the patterns, except between braces.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut depth = 0;
        let is_separator = |c: char| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        };
        let expected = |error: globset::Error| format!("expected patterns such as sales.*: {}", error.kind());
        let mut set = GlobSetBuilder::new();
        for pattern in text.split(is_separator).map(str::trim).filter(|pattern| !pattern.is_empty()) {
            set.add(GlobBuilder::new(pattern).case_insensitive(true).build().map_err(expected)?);
        }
        set.build().map(Patterns).map_err(expected)
    }

    /// False for a plain name.
    pub fn has_wildcard(text: &str) -> bool {
        text.contains(['*', '?', '[', '{'])
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

/// Which of a catalog's tables icesweep works on, by `namespace.table`.
#[derive(Debug, Clone, Default)]
pub struct TableFilter {
    pub(crate) include: Patterns,
    pub(crate) exclude: Patterns,
}

impl TableFilter {
    pub fn allows(&self, name: &str) -> bool {
        (self.include.0.is_empty() || self.include.matches(name)) && !self.exclude.matches(name)
    }

    /// True if a pattern leaves out every table of this namespace, whatever its name.
    pub fn excludes_namespace(&self, namespace: &str) -> bool {
        self.exclude.matches(&format!("{namespace}.\u{1}\u{1}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_outranks_an_inclusion() {
        let (include, exclude) =
            (Patterns::parse("Sales.*, hr.{a,b}").unwrap(), Patterns::parse("*.tmp_*,old.*").unwrap());
        let filter = TableFilter { include, exclude };
        let names = ["sales.eu.orders", "hr.b", "hr.c", "sales.tmp_1"];
        assert_eq!(names.map(|name| filter.allows(name)), [true, true, false, false]);
        assert!(filter.excludes_namespace("old") && !filter.excludes_namespace("sales"));
        assert!(Patterns::parse("a[").is_err());
    }
}
