use std::fmt;

/// A table's name within its catalog.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    /// Levels joined by dots.
    pub namespace: String,
    /// For a table without a catalog, its path.
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.namespace.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}", self.namespace, self.table)
    }
}
