//! Whose files these are. A table is cleaned only if nothing shows that another one keeps files in its place.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use icesweep_lake::catalog;
use icesweep_lake::metadata::{Identity, is_metadata_name};
use icesweep_lake::{self as lake, Place, Table};
use icesweep_settings::{Settings, names};

use crate::journal::Neighbour;
use crate::reach::READS_AT_ONCE;
use crate::{Error, Job, Result, scope};

/// How often to reload a table that keeps moving while its folder is surveyed.
const SURVEYS: usize = 5;

/// A table that has passed the guards.
pub(crate) struct Guarded {
    pub table: Arc<Table>,
    pub settings: Settings,
    pub rivals: Vec<Rival>,
}

/// A version of this table that the catalog does not know: another catalog may be writing it.
pub(crate) struct Rival {
    pub table: Table,
    pub descends_from_head: bool,
}

impl Guarded {
    /// A commit would fork the table away from a version that descends from the head, and hide it from later guards.
    pub(crate) fn reason_not_to_commit(&self) -> Option<String> {
        // The leftover of our own commit that never landed must not block the next one.
        let rival =
            self.rivals.iter().find(|rival| rival.descends_from_head && !rival.table.is_written_by_icesweep())?;
        Some(format!(
            "{} descends from this catalog's head, so another catalog may be writing the table; clean it through that \
             catalog, or remove that file if it is left from a failed commit",
            rival.table.metadata_file
        ))
    }
}

pub(crate) async fn check(job: &Job, mut table: Arc<Table>, neighbours: &[Neighbour]) -> Result<Guarded> {
    table.check_not_a_copy()?;
    let dead_tables = job.settings(&table).list(&names::DEAD_TABLES)?;
    for neighbour in neighbours {
        check_neighbour(job, &table, neighbour, &dead_tables).await?;
    }
    let mut rivals = survey(job, &table, &dead_tables).await?;
    for _ in 1..SURVEYS {
        // A commit that landed a moment ago looks like a rival until the head is reloaded.
        if rivals.is_empty() || job.catalog.is_head(&table).await? {
            break;
        }
        table = job.reload(&table).await?;
        rivals = survey(job, &table, &dead_tables).await?;
    }
    job.report.note_list("other-catalog-metadata", rivals.iter().map(|rival| &rival.table.metadata_file));
    Ok(Guarded { settings: job.settings(&table), table, rivals })
}

/// The coordinator's knowledge may be stale, so the neighbour is loaded and judged as it is now.
async fn check_neighbour(job: &Job, table: &Table, neighbour: &Neighbour, dead_tables: &[String]) -> Result<()> {
    let other = match load_neighbour(job, neighbour).await {
        Ok(other) => other,
        Err(cause) if matches!(cause, lake::Error::NoSuchTable(_)) || cause.missing_file().is_some() => return Ok(()),
        Err(cause) => return Err(Error::NeighbourUnreadable { name: neighbour.label.clone(), cause }),
    };
    let uuid = &other.metadata.table_uuid;
    let same_table = *uuid == table.metadata.table_uuid && other.location == table.location;
    let harmless = match &neighbour.catalog {
        // Nobody can unregister a path, so one must not block the catalog that its table has moved to.
        None => same_table || dead_tables.contains(uuid) || other.check_not_a_copy().is_err(),
        Some(config) if config.kind == "filesystem" => {
            (same_table && job.catalog.is_warehouse()) || other.check_not_a_copy().is_err()
        }
        Some(_) => false,
    };
    let outside = other.outside_folders();
    let is_written_to = |folder: &Place| outside.iter().chain([&other.location]).any(|theirs| theirs.overlaps(folder));
    let overlaps =
        other.location.overlaps(&table.location) || outside.iter().any(|folder| folder.is_at_or_below(&table.location));
    let exclusive = scope::exclusive_folders(table, &job.settings(table))?;
    if let Some(folder) = exclusive.into_iter().find(is_written_to).filter(|_| !harmless && !overlaps) {
        return Err(Error::Refused(format!(
            "{} declares {folder} this table's alone, but table {} (UUID {uuid}) keeps files there too",
            names::EXCLUSIVE_LOCATIONS.name,
            neighbour.label
        )));
    }
    if harmless || !overlaps {
        return Ok(());
    }
    if same_table && Place::parse(&job.table.table).is_some() {
        return Err(Error::Refused(format!(
            "this folder is table {} (UUID {uuid}); name it so, since its catalog's head, settings and pause apply to it",
            neighbour.label
        )));
    }
    Err(Error::Refused(format!(
        "this table's location {} overlaps the files of table {} (UUID {uuid}, at {}); move one of the two, \
         or drop the other from its catalog without purging it",
        table.location, neighbour.label, other.location
    )))
}

async fn load_neighbour(job: &Job, neighbour: &Neighbour) -> lake::Result<Table> {
    catalog::connect(neighbour.catalog.as_ref(), &job.access).await?.load(&neighbour.name).await
}

/// Looks at each metadata file in the table's metadata folders that the head does not name.
async fn survey(job: &Job, table: &Table, dead_tables: &[String]) -> Result<Vec<Rival>> {
    let lineage: HashSet<Place> = table.logged_metadata_files().chain([table.metadata_file.clone()]).collect();
    let log_start_ms =
        table.metadata.metadata_log.first().map_or(table.metadata.last_updated_ms, |first| first.timestamp_ms);
    let swept = [scope::exclusive_folders(table, &job.settings(table))?, vec![table.location.clone()]].concat();
    let mut rivals = Vec::new();
    job.report.begin("checking metadata", 0);
    for folder in table.metadata_folders().iter().map(Place::real).collect::<HashSet<_>>() {
        let children = job.storage.children(&folder).await?.unwrap_or_default();
        let files = children.iter().filter(|child| !child.is_folder && is_metadata_name(&child.name));
        let strays = files.map(|child| folder.join(&child.name)).filter(|file| !lineage.contains(file));
        let reads = strays.map(async |file| (identify(table, &file).await, file));
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((identity, file)) = reads.next().await {
            job.report.advance(1);
            let Some(identity) = identity? else { continue };
            if is_foreign(table, &identity) {
                // Tables may share a metadata folder outside their locations, as long as nothing sweeps it.
                if swept.iter().any(|swept| folder.is_at_or_below(swept)) {
                    refuse_unless_dead(&file, &identity, dead_tables)?;
                }
            } else if identity.last_updated_ms > Some(log_start_ms) {
                rivals.extend(as_rival(table, &file, &lineage).await?);
            }
        }
    }
    Ok(rivals)
}

/// A commit that lost its race is a child of an earlier head. Anything else off the lineage may be in use.
async fn as_rival(table: &Table, file: &Place, lineage: &HashSet<Place>) -> Result<Option<Rival>> {
    let version = match table.read_other_version(file).await {
        Ok(version) => version,
        Err(error) if matches!(error, lake::Error::Corrupt { .. }) || error.missing_file().is_some() => {
            return Ok(None);
        }
        Err(error) => return Err(error.into()),
    };
    let log: Vec<Place> = version.logged_metadata_files().collect();
    let descends_from_head = log.contains(&table.metadata_file);
    let was_built_on = log.last().is_some_and(|parent| !lineage.contains(parent));
    Ok((descends_from_head || was_built_on).then_some(Rival { table: version, descends_from_head }))
}

/// Refuses the table if `file`, which a sweep came upon, is another table's metadata.
pub(crate) async fn check_stray_metadata(guarded: &Guarded, file: &Place) -> Result<()> {
    let table = &guarded.table;
    if table.metadata_folders().contains(&file.parent()) {
        return Ok(());
    }
    match identify(table, file).await? {
        Some(identity) if is_foreign(table, &identity) => {
            refuse_unless_dead(file, &identity, &guarded.settings.list(&names::DEAD_TABLES)?)
        }
        Some(_) if file.parent().name() == "metadata" => Err(Error::Refused(format!(
            "{} is a copy of this table inside its own folders; move the copy elsewhere",
            file.parent().parent()
        ))),
        _ => Ok(()),
    }
}

pub(crate) async fn check_stray_folder(job: &Job, guarded: &Guarded, folder: &Place) -> Result<()> {
    for child in job.storage.children(folder).await?.unwrap_or_default() {
        if !child.is_folder && is_metadata_name(&child.name) {
            check_stray_metadata(guarded, &folder.join(&child.name)).await?;
        }
    }
    Ok(())
}

/// `None` if the file has gone or is not table metadata.
async fn identify(table: &Table, file: &Place) -> Result<Option<Identity>> {
    match Identity::read(table.storage.as_ref(), file).await {
        Ok(identity) => Ok(Some(identity).filter(|identity| *identity != Identity::default())),
        Err(error) if error.missing_file().is_some() => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// A v1 table's early versions may have no UUID, so only a different one counts.
fn is_foreign(table: &Table, identity: &Identity) -> bool {
    identity.table_uuid.as_ref().is_some_and(|uuid| *uuid != table.metadata.table_uuid)
}

fn refuse_unless_dead(file: &Place, identity: &Identity, dead_tables: &[String]) -> Result<()> {
    match &identity.table_uuid {
        Some(uuid) if !dead_tables.contains(uuid) => Err(Error::Refused(format!(
            "{file} belongs to another table, with UUID {uuid}, that shares this table's folders; move that table, \
             or if it was dropped and its files may go, set {}={uuid}",
            names::DEAD_TABLES.name
        ))),
        _ => Ok(()),
    }
}
