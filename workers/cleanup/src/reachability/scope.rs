//! Where a sweep looks, and where an expiry may delete.

use std::collections::BTreeSet;
use std::sync::Arc;

use icesweep_lake::storage::{Child, Skip};
use icesweep_lake::{Place, Table};
use icesweep_settings::names::{self, Setting};
use icesweep_settings::{Settings, quote};

use crate::{Error, Result};

pub(crate) struct Scope {
    /// Inside the table's location or declared its alone, and none inside another.
    pub roots: Vec<Place>,
    pub is_hidden: Skip,
    /// The folders that the table writes to and no sweep looks in.
    pub left_out: Vec<Place>,
    /// The table's location and write paths, and what the operator has allowed.
    own_folders: Vec<Place>,
}

impl Scope {
    pub(crate) fn of(table: &Table, settings: &Settings) -> Result<Self> {
        let written: Vec<Place> = table.data_folders().into_iter().chain(table.metadata_folders()).collect();
        let allowed = folders_in(settings, &names::OUTSIDE_LOCATIONS)?;
        let own_folders = [written.clone(), allowed, vec![table.location.clone()]].concat();
        let exclusive = exclusive_folders(table, settings)?;
        let (mut folders, mut left_out): (Vec<Place>, Vec<Place>) = written
            .into_iter()
            .partition(|folder| folder.below(&table.location).is_some() || exclusive.contains(folder));
        if settings.flag(&names::WHOLE_LOCATION)? {
            left_out.retain(|folder| *folder != table.location);
            folders.push(table.location.clone());
        }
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

    /// The folders among a location's `children` that no sweep looks in, and the location itself if it holds files.
    pub(crate) fn left_out_within(&self, location: &Place, children: &[Child]) -> BTreeSet<Place> {
        let is_swept = |child: &Child| self.roots.iter().any(|root| root.overlaps(&location.join(&child.name)));
        let left_out = children.iter().filter(|child| !(self.is_hidden)(&child.name) && !is_swept(child));
        left_out.map(|child| if child.is_folder { location.join(&child.name) } else { location.clone() }).collect()
    }

    pub(crate) fn owns(&self, file: &Place) -> bool {
        self.own_folders.iter().any(|folder| file.below(folder).is_some()) && !file.has_dot_segments()
    }

    /// True if a complete listing would show this file.
    pub(crate) fn shows(&self, file: &Place) -> bool {
        // A key that is spelled oddly lies outside the listed prefix, unless that is spelled so too.
        let path = self.roots.iter().filter(|root| root.is_odd() == file.is_odd()).find_map(|root| file.below(root));
        // Searching is much faster than splitting, and few paths have any name that starts so.
        let may_hide = |path: &str| path.starts_with(['.', '_']) || path.contains("/.") || path.contains("/_");
        path.is_some_and(|path| !(may_hide(path) && path.split('/').any(|name| (self.is_hidden)(name))))
    }
}

/// The table's write folders that the operator has declared its alone. A folder above one does not count.
pub(crate) fn exclusive_folders(table: &Table, settings: &Settings) -> Result<Vec<Place>> {
    let declared = folders_in(settings, &names::EXCLUSIVE_LOCATIONS)?;
    let written = table.data_folders().into_iter().chain(table.metadata_folders());
    Ok(written.filter(|folder| declared.contains(folder)).collect())
}

fn folders_in(settings: &Settings, setting: &Setting) -> Result<Vec<Place>> {
    settings.list(setting)?.iter().map(|path| absolute(setting, path)).collect()
}

pub(crate) fn absolute(setting: &Setting, path: &str) -> Result<Place> {
    let not_absolute =
        || Error::Refused(format!("{} has {}, which is not an absolute path", setting.name, quote(path)));
    Place::parse(path).map(|folder| folder.real()).ok_or_else(not_absolute)
}
