//! The known tables that may keep files in this one's folders.
//!
//! What the coordinator knows may be stale. So each neighbour is loaded and judged as it is now, and one that cannot
//! be found counts as still there until a discovery has shown where it went.

use icesweep_lake::{self as lake, Place, Table, catalog};
use icesweep_settings::{CatalogKind, Settings, names};

use super::head::open_table;
use super::refusal::{Refusal, declaring_dead};
use crate::journal::{Entry, Fate, Freshness, KnownTable, LastSeen, Neighbour, Surroundings};
use crate::reachability::scope;
use crate::reachability::walker::{Strictness, Walker};
use crate::{Error, Job, Result};

/// One discovery may find a table gone, and only the next can confirm that it was dropped.
const DISCOVERIES: usize = 3;

/// How much a check may do to find out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Inquiry {
    WithoutDiscovery,
    /// Goes by the tables that are known, and runs a discovery only if one of them has vanished.
    Known,
    /// Also reads the manifests of a table that used to write here.
    Thorough,
}

/// Checks the neighbours that a complete and recent discovery shows.
pub(super) async fn check_afresh(job: &Job, table: &Table, refusal: &mut Refusal) -> Result<()> {
    let gaps = Site::of(job, table)?.discover(Freshness::Recent, &[]).await?;
    check(job, table, open_table(job, table).await?, Inquiry::Thorough, refusal).await?;
    if gaps.is_empty() || !refusal.is_empty() {
        return Ok(());
    }
    Err(Error::DiscoveryIncomplete { doubt: "another table may keep files here".to_owned(), gaps })
}

/// Returns the surroundings that it went by.
pub(super) async fn check(
    job: &Job,
    table: &Table,
    mut around: Surroundings,
    inquiry: Inquiry,
    refusal: &mut Refusal,
) -> Result<Surroundings> {
    let site = Site::of(job, table)?;
    let mut discoveries_left = if inquiry == Inquiry::WithoutDiscovery { 0 } else { DISCOVERIES };
    loop {
        let mut found = Findings::default();
        site.judge_all(&around, inquiry, &mut found).await?;
        let Findings { vanished, gone_ids, .. } = &found;
        let doubt = format!("table {} had files here and may only have been renamed", vanished.join(", "));
        if vanished.is_empty() || discoveries_left == 0 {
            if !vanished.is_empty() {
                found.refusal.add(format!("{doubt}; a cleanup or `icesweep catalog sync` finds out"));
            }
            *refusal = found.refusal;
            return Ok(around);
        }
        discoveries_left -= 1;
        let gaps = site.discover(Freshness::FromNow, gone_ids).await?;
        if !gaps.is_empty() {
            return Err(Error::DiscoveryIncomplete { doubt, gaps });
        }
        around = open_table(job, table).await?;
    }
}

#[derive(Default)]
struct Findings {
    refusal: Refusal,
    /// The names that no longer lead to the table that had files here.
    vanished: Vec<String>,
    /// Of those, the ones that lead to no table at all.
    gone_ids: Vec<i64>,
}

/// How another table's folders meet this one's.
enum Conflict<'a> {
    Location,
    /// One that `safety.exclusive-locations` declares this table's alone.
    Exclusive(&'a Place),
}

/// The table that is to be cleaned, and where.
struct Site<'a> {
    job: &'a Job,
    table: &'a Table,
    settings: Settings,
    exclusive: Vec<Place>,
    dead_tables: Vec<String>,
}

impl<'a> Site<'a> {
    fn of(job: &'a Job, table: &'a Table) -> Result<Self> {
        let settings = job.settings(table);
        let (exclusive, dead_tables) =
            (scope::exclusive_folders(table, &settings)?, settings.list(&names::DEAD_TABLES)?);
        Ok(Site { job, table, settings, exclusive, dead_tables })
    }

    async fn discover(&self, freshness: Freshness, gone_ids: &[i64]) -> Result<Vec<String>> {
        let folders = [std::slice::from_ref(&self.table.location), &self.exclusive].concat();
        Ok(self.job.journal.discover(&folders, freshness, gone_ids).await?)
    }

    /// A write folder that lies above this table is shared by design, and is no conflict.
    fn conflict(&self, location: &Place, folders: &[Place]) -> Option<Conflict<'_>> {
        let own = &self.table.location;
        if location.overlaps(own) || folders.iter().any(|folder| folder.is_at_or_below(own)) {
            return Some(Conflict::Location);
        }
        let is_written_to = |folder: &&Place| folders.iter().chain([location]).any(|theirs| theirs.overlaps(folder));
        self.exclusive.iter().find(is_written_to).map(Conflict::Exclusive)
    }

    /// True too if nothing is known of where it was.
    fn was_here(&self, seen: &LastSeen) -> bool {
        seen.location.as_ref().is_none_or(|location| self.conflict(location, &seen.folders).is_some())
    }

    async fn judge_all(&self, around: &Surroundings, inquiry: Inquiry, found: &mut Findings) -> Result<()> {
        for known in &around.neighbours {
            self.judge(known, inquiry, found).await?;
            self.job.report.advance(0);
        }
        for former in around.former_tables.iter().filter(|former| self.was_here(&former.last_seen)) {
            let (name, uuid) = (&former.label, &former.last_seen.uuid);
            match former.fate {
                Fate::Vanished => found.vanished.push(name.clone()),
                Fate::Unreachable if !self.dead_tables.contains(uuid) => found.refusal.add_table(
                    uuid,
                    format!(
                        "table {name} (UUID {uuid}) was last seen keeping files in this table's folders, and cannot be \
                         looked up: its catalog has been removed or changed, or its name is too long; if it is still \
                         in that catalog, add that again, or if the table was dropped and its files may go, set {}",
                        declaring_dead(&self.settings, [uuid])?
                    ),
                ),
                Fate::Unreachable | Fate::Dropped { .. } => {}
            }
        }
        Ok(())
    }

    async fn judge(&self, known: &KnownTable, inquiry: Inquiry, found: &mut Findings) -> Result<()> {
        let KnownTable { neighbour, last_seen } = known;
        // A table that is known only by its path has no other name to turn up under.
        let may_be_renamed = neighbour.catalog.is_some() && self.was_here(last_seen);
        let other = match self.load(neighbour).await {
            Ok(other) => other,
            Err(lake::Error::NoSuchTable(_)) => {
                found.vanished.extend(may_be_renamed.then(|| neighbour.label.clone()));
                found.gone_ids.extend(may_be_renamed.then_some(last_seen.table_id));
                return Ok(());
            }
            Err(lake::Error::Opaque { folders, .. })
                if !self.was_here(last_seen) && self.conflict(&folders.location, &folders.outside).is_none() =>
            {
                return Ok(());
            }
            Err(error) => {
                found.refusal.add_unreadable(&neighbour.label, &last_seen.uuid, error);
                return Ok(());
            }
        };
        let (name, uuid) = (&neighbour.label, &other.metadata.table_uuid);
        if may_be_renamed && !last_seen.uuid.is_empty() && last_seen.uuid != *uuid {
            found.vanished.push(name.clone());
            return Ok(());
        }
        let is_same_table = *uuid == self.table.metadata.table_uuid && other.location == self.table.location;
        if self.is_harmless(neighbour, &other, is_same_table) {
            return Ok(());
        }
        let cause = match self.conflict(&other.location, &other.outside_folders()) {
            Some(Conflict::Location) if is_same_table && Place::parse(&self.job.table.table).is_some() => format!(
                "this folder is table {name} (UUID {uuid}); name it so, since its catalog's head, settings and pause \
                 apply to it"
            ),
            Some(Conflict::Location) => format!(
                "this table's location {} overlaps the files of table {name} (UUID {uuid}, at {}); move one of the \
                 two, or drop the other from its catalog without purging it, which makes orphans of the files that \
                 only it needs",
                self.table.location, other.location
            ),
            Some(Conflict::Exclusive(folder)) => format!(
                "{} declares {folder} this table's alone, but table {name} (UUID {uuid}) keeps files there too",
                names::EXCLUSIVE_LOCATIONS.name
            ),
            None if inquiry == Inquiry::Thorough && self.was_here(last_seen) => match self.file_left_here(&other).await
            {
                Ok(None) => return Ok(()),
                Ok(Some(file)) => format!(
                    "table {name} (UUID {uuid}) writes elsewhere now, but still needs files here, such as {file}; \
                     rewrite its files and expire its older snapshots"
                ),
                Err(Error::Lake(error)) => {
                    found.refusal.add_unreadable(name, uuid, error);
                    return Ok(());
                }
                Err(error) => return Err(error),
            },
            None => return Ok(()),
        };
        found.refusal.add_table(uuid, cause);
        Ok(())
    }

    async fn load(&self, neighbour: &Neighbour) -> lake::Result<Table> {
        let catalog = catalog::connect(neighbour.catalog.as_ref(), &self.job.access).await?;
        match catalog.load(&neighbour.name).await {
            // Its writer may have replaced that version and deleted it just now.
            Err(error) if error.missing_file().is_some() => catalog.load(&neighbour.name).await,
            loaded => loaded,
        }
    }

    fn is_harmless(&self, neighbour: &Neighbour, other: &Table, is_same_table: bool) -> bool {
        // A copied folder names the original's files, and the original is judged by itself.
        let is_copy = || other.check_not_a_copy().is_err();
        match &neighbour.catalog {
            // Nobody can unregister a path, so one must not block the catalog that its table has moved to.
            None => is_same_table || self.dead_tables.contains(&other.metadata.table_uuid) || is_copy(),
            Some(config) if CatalogKind::parse(&config.kind) == Some(CatalogKind::Filesystem) => {
                (is_same_table && self.job.catalog.is_warehouse()) || is_copy()
            }
            Some(_) => false,
        }
    }

    async fn file_left_here(&self, other: &Table) -> Result<Option<Place>> {
        let is_here =
            |file: &Place| self.exclusive.iter().chain([&self.table.location]).any(|own| file.below(own).is_some());
        let mut first = None;
        let look = |file: Entry| first = first.take().or(Some(file.place).filter(is_here));
        let snapshots = other.metadata.snapshots.iter().collect();
        Walker::of(self.job).walk(other, snapshots, Strictness::IgnoreTotals, &self.job.report, look).await?;
        Ok(first)
    }
}
