//! Where a sweep looks.

use std::sync::Arc;

use icesweep_lake::storage::Skip;
use icesweep_lake::{Place, Table};

pub(crate) struct Scope {
    /// Inside the table's location, and none inside another.
    pub roots: Vec<Place>,
    pub is_hidden: Skip,
}

impl Scope {
    pub(crate) fn of(table: &Table) -> Self {
        let mut folders = [table.data_folders(), table.metadata_folders()].concat();
        folders.retain(|folder| folder.below(&table.location).is_some());
        folders.sort();
        let mut roots: Vec<Place> = Vec::new();
        for folder in folders {
            if !roots.iter().any(|root| folder.is_at_or_below(root)) {
                roots.push(folder);
            }
        }
        let partitions: Vec<String> = table.metadata.partition_field_names().map(|name| format!("{name}=")).collect();
        let is_hidden = move |name: &str| {
            name.starts_with(['.', '_']) && !partitions.iter().any(|partition| name.starts_with(partition))
        };
        Scope { roots, is_hidden: Arc::new(is_hidden) }
    }

    /// True if a complete listing would show this file.
    pub(crate) fn shows(&self, file: &Place) -> bool {
        let path = self.roots.iter().find_map(|root| file.below(root));
        path.is_some_and(|path| !path.split('/').any(|name| (self.is_hidden)(name)))
    }
}
