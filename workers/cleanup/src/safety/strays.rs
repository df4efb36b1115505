//! Metadata files that the table's head does not name. Each may show another table, another catalog, or a view.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use icesweep_lake::metadata::{Identity, is_metadata_name};
use icesweep_lake::{self as lake, Place, Table};
use icesweep_settings::{Settings, names};

use super::owners;
use super::refusal::Refusal;
use crate::journal::{Fate, Surroundings};
use crate::reachability::scope;
use crate::reachability::walker::READS_AT_ONCE;
use crate::{Job, Result};

/// What the table's own metadata folders hold.
#[derive(Default)]
pub(crate) struct Survey {
    pub divergent: Vec<DivergentMetadata>,
    /// Versions of this table, or of a dead one.
    understood: HashSet<Place>,
    declared_dead: Vec<String>,
    /// When each table that was dropped here was last seen in its catalog, by its UUID.
    dropped: HashMap<String, i64>,
}

/// A version of this table that the catalog does not know: another catalog may be writing it.
pub(crate) struct DivergentMetadata {
    pub table: Table,
    pub descends_from_head: bool,
}

enum Whose {
    /// The file has gone.
    Nobodys,
    Own(Identity),
    Dead,
    Foreign(String),
    /// A view's, or in a form that we cannot read.
    Unknown,
}

impl Survey {
    pub(super) async fn of(job: &Job, table: &Table, around: &Surroundings, refusal: &mut Refusal) -> Result<Self> {
        let settings = job.settings(table);
        let dropped = around.former_tables.iter().filter_map(|former| match former.fate {
            Fate::Dropped { last_listed_ms } => Some((former.last_seen.uuid.clone(), last_listed_ms)),
            Fate::Vanished | Fate::Unreachable => None,
        });
        let known = Survey {
            declared_dead: settings.list(&names::DEAD_TABLES)?,
            dropped: dropped.collect(),
            ..Survey::default()
        };
        let lineage: HashSet<Place> = table.logged_metadata_files().chain([table.metadata_file.clone()]).collect();
        let log_start_ms =
            table.metadata.metadata_log.first().map_or(table.metadata.last_updated_ms, |first| first.timestamp_ms);
        let swept = [scope::exclusive_folders(table, &settings)?, vec![table.location.clone()]].concat();
        let (mut divergent, mut understood) = (Vec::new(), HashSet::new());
        job.report.begin("checking metadata", 0);
        for folder in table.metadata_folders().iter().map(Place::real).collect::<HashSet<_>>() {
            let children = job.storage.children(&folder).await?.unwrap_or_default();
            let files = children.iter().filter(|child| !child.is_folder && is_metadata_name(&child.name));
            let strays = files.map(|child| folder.join(&child.name)).filter(|file| !lineage.contains(file));
            let reads = strays.map(async |file| (known.identify(table, &file).await, file));
            let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
            while let Some((whose, file)) = reads.next().await {
                job.report.advance(1);
                match whose? {
                    Whose::Own(identity) => {
                        if identity.last_updated_ms > Some(log_start_ms) {
                            divergent.extend(as_divergent(table, &file, &lineage, refusal).await?);
                        }
                        understood.insert(file);
                    }
                    Whose::Dead => _ = understood.insert(file),
                    // Tables may share a metadata folder outside their locations, as long as nothing sweeps it.
                    Whose::Foreign(uuid) if swept.iter().any(|swept| folder.is_at_or_below(swept)) => {
                        refusal.add_foreign(&uuid, &file);
                    }
                    Whose::Foreign(_) | Whose::Nobodys | Whose::Unknown => {}
                }
            }
        }
        Ok(Survey { divergent, understood, ..known })
    }

    async fn identify(&self, table: &Table, file: &Place) -> Result<Whose> {
        let identity = match Identity::read(table.storage.as_ref(), file).await {
            Err(error) if error.missing_file().is_some() => return Ok(Whose::Nobodys),
            read => read?,
        };
        // A table that was written after it was last listed may live on in a catalog that we do not know.
        let was_dropped = |uuid| self.dropped.get(uuid).is_some_and(|ms| identity.last_updated_ms <= Some(*ms));
        Ok(match &identity.table_uuid {
            None if identity.last_updated_ms.is_none() => Whose::Unknown,
            // A v1 table's early versions may have no UUID, so only a different one counts.
            Some(uuid) if *uuid != table.metadata.table_uuid => {
                match self.declared_dead.contains(uuid) || was_dropped(uuid) {
                    true => Whose::Dead,
                    false => Whose::Foreign(uuid.clone()),
                }
            }
            _ => Whose::Own(identity),
        })
    }
}

/// A commit that lost its race is a child of an earlier head. Anything else off the lineage may be in use.
async fn as_divergent(
    table: &Table,
    file: &Place,
    lineage: &HashSet<Place>,
    refusal: &mut Refusal,
) -> Result<Option<DivergentMetadata>> {
    let mut read = table.read_other_version(file).await;
    if let Err(lake::Error::Corrupt { .. }) = read {
        read = match Identity::is_cut_short(table.storage.as_ref(), file).await {
            Ok(true) => return Ok(None),
            // On a disk, its writer may have finished it since.
            Ok(false) => table.read_other_version(file).await,
            Err(error) => Err(error),
        };
    }
    let version = match read {
        Ok(version) => version,
        Err(lake::Error::Corrupt { problem, .. }) => {
            refusal.add(format!(
                "{file} is a recent version of this table that its catalog does not know, and what it needs cannot be \
                 read ({problem}); move it away if nothing uses it"
            ));
            return Ok(None);
        }
        Err(error) if error.missing_file().is_some() => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let log: Vec<Place> = version.logged_metadata_files().collect();
    // Some writers keep no log, so only its time can show that a version follows the head.
    let is_newer = log.is_empty() && version.metadata.last_updated_ms > table.metadata.last_updated_ms;
    let descends_from_head = is_newer || log.contains(&table.metadata_file);
    let was_built_on = log.last().is_some_and(|parent| !lineage.contains(parent));
    Ok((descends_from_head || was_built_on).then_some(DivergentMetadata { table: version, descends_from_head }))
}

impl Survey {
    /// True if a file that the table does not name is someone else's. One that shows a whole other table, whose data
    /// files cannot be told from orphans, is added to `refusal`.
    pub(super) async fn is_anothers(
        &self,
        table: &Table,
        settings: &Settings,
        file: &Place,
        in_metadata_folder: bool,
        refusal: &mut Refusal,
    ) -> Result<bool> {
        if owners::staging_folder(table, file).is_some() {
            return Ok(true);
        }
        if let Some(cause) = owners::nested_table(table, file, settings)? {
            refusal.add(cause);
            return Ok(true);
        }
        if !is_metadata_name(file.name()) {
            return Ok(in_metadata_folder && owners::looks_like_metadata(file.name()));
        }
        if self.understood.contains(file) {
            return Ok(false);
        }
        let folder = file.parent();
        match self.identify(table, file).await? {
            Whose::Own(_) if folder.name() == "metadata" && !table.metadata_folders().contains(&folder) => refusal.add(
                format!("{} is a copy of this table inside its own folders; move the copy elsewhere", folder.parent()),
            ),
            Whose::Own(_) | Whose::Dead | Whose::Nobodys => return Ok(false),
            Whose::Foreign(uuid) => refusal.add_foreign(&uuid, file),
            Whose::Unknown => {}
        }
        Ok(true)
    }
}
