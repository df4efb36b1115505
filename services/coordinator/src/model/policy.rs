//! A policy is a group of settings for a catalog, a namespace or a table, which is its target.

use std::fmt;

use icesweep_settings::Properties;

use crate::model::names::{Address, full_name};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    /// In lower case.
    pub catalog: String,
    pub namespace: String,
    /// Empty for a namespace or a catalog.
    pub table: String,
}

impl Target {
    pub(crate) fn new((catalog, namespace, table): Address<'_>) -> Self {
        Target { catalog: catalog.to_ascii_lowercase(), namespace: namespace.to_owned(), table: table.to_owned() }
    }

    pub(crate) fn is_catalog(&self) -> bool {
        self.namespace.is_empty() && self.table.is_empty()
    }

    pub(crate) fn covers(&self, namespace: &str, table: &str) -> bool {
        match self.table.as_str() {
            "" => {
                self.is_catalog()
                    || namespace
                        .strip_prefix(&self.namespace)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }
            own => (own, self.namespace.as_str()) == (table, namespace),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = if self.table.is_empty() && !self.is_catalog() { "*" } else { &self.table };
        formatter.write_str(&full_name(&self.catalog, &self.namespace, table))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Policy {
    /// As users spell it.
    pub target: String,
    pub settings: Properties,
    /// It comes from a `--config` file.
    pub declared: bool,
}
