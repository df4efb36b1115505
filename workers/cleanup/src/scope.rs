//! Where a sweep looks, and where an expiry may delete.

use std::sync::Arc;

use icesweep_lake::storage::Skip;
use icesweep_lake::{Place, Table};
use icesweep_settings::{Settings, names, quote};

use crate::{Error, Result};

pub(crate) struct Scope {
    /// Inside the table's location, and none inside another.
    pub roots: Vec<Place>,
    pub is_hidden: Skip,
    /// The folders that the table writes to and no sweep looks in.
    pub left_out: Vec<Place>,
    /// The table's location and write paths, and what the operator has allowed.
    own_folders: Vec<Place>,
}

impl Scope {
    pub(crate) fn of(table: &Table, settings: &Settings) -> Result<Self> {
        let folders = table.data_folders().into_iter().chain(table.metadata_folders());
        let (mut folders, left_out): (Vec<Place>, Vec<Place>) =
            folders.partition(|folder| folder.below(&table.location).is_some());
        let own_folders = [left_out.clone(), allowed_folders(settings)?, vec![table.location.clone()]].concat();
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
        Ok(Scope { roots, is_hidden: Arc::new(is_hidden), left_out, own_folders })
    }

    pub(crate) fn owns(&self, file: &Place) -> bool {
        self.own_folders.iter().any(|folder| file.below(folder).is_some())
    }

    /// True if a complete listing would show this file.
    pub(crate) fn shows(&self, file: &Place) -> bool {
        let path = self.roots.iter().find_map(|root| file.below(root));
        path.is_some_and(|path| !path.split('/').any(|name| (self.is_hidden)(name)))
    }
}

fn allowed_folders(settings: &Settings) -> Result<Vec<Place>> {
    let folder = |path: &String| {
        let not_absolute =
            || format!("{} has {}, which is not an absolute path", names::OUTSIDE_LOCATIONS.name, quote(path));
        Place::parse(path).map(|folder| folder.real()).ok_or_else(|| Error::Refused(not_absolute()))
    };
    settings.list(&names::OUTSIDE_LOCATIONS)?.iter().map(folder).collect()
}
