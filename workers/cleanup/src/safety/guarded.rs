//! Runs the guards, and holds what they found.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use icesweep_lake::metadata::is_metadata_name;
use icesweep_lake::storage::Child;
use icesweep_lake::{Place, Table};
use icesweep_settings::{Action, Settings, duration, names};

use super::damage::check_heads;
use super::head::reload;
use super::neighbours::{self, Inquiry};
use super::owners::{self, Owner};
use super::refusal::Refusal;
use super::strays::Survey;
use crate::journal::Surroundings;
use crate::reachability::live::LiveSet;
use crate::{Job, Result};

/// How often to reload a table that keeps moving while its folder is surveyed.
const SURVEYS: usize = 5;
/// A long sweep looks for new neighbours this often.
const NEIGHBOURS_STAY_FRESH: Duration = Duration::from_secs(300);

/// A table that has passed the guards.
pub(crate) struct Guarded {
    pub table: Arc<Table>,
    pub settings: Settings,
    /// What its location holds directly.
    pub children: Vec<Child>,
    pub owner: Option<Owner>,
    /// The snapshots that running rewrites were planned from.
    pub held_snapshot_ids: Vec<i64>,
    survey: Survey,
    /// As it is on record.
    damage: Option<String>,
    neighbours_confirmed_at: Mutex<Option<Instant>>,
}

/// `None` if the table is another's to clean, which the report then says.
pub(crate) async fn admit(
    job: &Job,
    action: Action,
    table: Arc<Table>,
    around: Surroundings,
) -> Result<Option<Guarded>> {
    let mut guarded = Guarded::unchecked(job, table, &around).await?;
    if let Some(owner) = guarded.owner.as_ref().filter(|owner| owner.forbids(action)) {
        job.report.skip(owner);
        return Ok(None);
    }
    guarded.check(job, around, Inquiry::Known).await.map(|()| Some(guarded))
}

impl Guarded {
    /// Knows the table's owner, and nothing else yet. Only an explanation, which deletes nothing, may go by this.
    pub(crate) async fn unchecked(job: &Job, table: Arc<Table>, around: &Surroundings) -> Result<Self> {
        // A copy's location is the original's, which may be out of reach.
        let (owner, children) = match owners::find(job, &table).await {
            Err(error) => return table.check_not_a_copy().map_err(Into::into).and(Err(error)),
            Ok(found) => found,
        };
        Ok(Guarded {
            settings: job.settings(&table),
            table,
            children,
            owner,
            held_snapshot_ids: around.held_snapshot_ids.clone(),
            survey: Survey::default(),
            damage: around.damage.clone(),
            neighbours_confirmed_at: Mutex::default(),
        })
    }

    /// The same checks as a cleanup makes, but for running no discovery.
    pub(crate) async fn check_without_discovery(&mut self, job: &Job, around: Surroundings) -> Result<()> {
        self.check(job, around, Inquiry::WithoutDiscovery).await
    }

    async fn check(&mut self, job: &Job, around: Surroundings, inquiry: Inquiry) -> Result<()> {
        self.table.check_not_a_copy()?;
        let mut refusal = Refusal::default();
        let around = neighbours::check(job, &self.table, around, inquiry, &mut refusal).await?;
        for _ in 0..SURVEYS {
            self.survey = Survey::of(job, &self.table, &around, &mut refusal).await?;
            // A commit that landed a moment ago looks divergent until the head is reloaded.
            if self.survey.divergent.is_empty() || !refusal.is_empty() || job.catalog.is_head(&self.table).await? {
                break;
            }
            self.table = reload(job, &self.table).await?;
        }
        self.settings = job.settings(&self.table);
        job.report.note_list("other-catalog-metadata", self.divergent().iter().map(|version| &version.metadata_file));
        refusal.into_result(&self.settings)
    }

    /// No orphan may be deleted before this: a table that no discovery has seen yet may keep its files here.
    pub(crate) async fn confirm_neighbours(&self, job: &Job, head: &Table) -> Result<()> {
        let confirmed_at = || self.neighbours_confirmed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if confirmed_at().is_some_and(|then| then.elapsed() < NEIGHBOURS_STAY_FRESH) {
            return Ok(());
        }
        let mut refusal = Refusal::default();
        neighbours::check_afresh(job, head, &mut refusal).await?;
        refusal.into_result(&self.settings)?;
        *confirmed_at() = Some(Instant::now());
        Ok(())
    }

    /// The versions of this table that its catalog does not know, and that may be in use.
    pub(crate) fn divergent(&self) -> Vec<&Table> {
        self.survey.divergent.iter().map(|version| &version.table).collect()
    }

    /// Everything that the table, or a divergent version of it, reaches.
    pub(crate) async fn live_set(&self, job: &Job) -> Result<LiveSet> {
        let mut live = LiveSet::empty(job, &self.table)?;
        live.add_table(&self.table, &job.report).await?;
        live.add_divergent(self.divergent(), &job.report).await?;
        Ok(live)
    }

    /// True if a file that the table does not name is someone else's.
    pub(crate) async fn is_anothers(&self, file: &Place, is_metadata: bool, refusal: &mut Refusal) -> Result<bool> {
        self.survey.is_anothers(&self.table, &self.settings, file, is_metadata, refusal).await
    }

    /// Adds to `refusal` each other table whose metadata is in `folder`.
    pub(crate) async fn check_stray_folder(&self, job: &Job, folder: &Place, refusal: &mut Refusal) -> Result<()> {
        for child in job.storage.children(folder).await?.unwrap_or_default() {
            if !child.is_folder && is_metadata_name(&child.name) {
                self.is_anothers(&folder.join(&child.name), false, refusal).await?;
            }
        }
        Ok(())
    }

    /// Why nothing that could help to repair the table may go: no snapshot, none of their files, and no trash.
    pub(crate) fn damage_hold(&self) -> Result<Option<String>> {
        self.hold_for(self.damage.as_deref())
    }

    /// The same, for an expiry that has come upon lost files in the history. The head may have lost some too.
    pub(crate) async fn damage_hold_afresh(&self, job: &Job) -> Result<Option<String>> {
        if self.settings.flag(&names::EXPIRE_DAMAGED)? {
            return Ok(None);
        }
        self.hold_for(check_heads(job, &self.table).await?.as_deref())
    }

    fn hold_for(&self, damage: Option<&str>) -> Result<Option<String>> {
        let is_overridden = self.settings.flag(&names::EXPIRE_DAMAGED)?;
        Ok(damage.filter(|_| !is_overridden).map(|damage| {
            format!(
                "the table is damaged ({damage}), so its older snapshots and its trash are held; repair it or roll it \
                 back and run `icesweep table verify`, or set {}=true",
                names::EXPIRE_DAMAGED.name
            )
        }))
    }

    /// An orphan must have been written before this time.
    pub(crate) fn orphan_cutoff_ms(&self, job: &Job) -> Result<i64> {
        let asked = self.settings.duration(&names::ORPHAN_AGE)?;
        let floor = self.settings.duration(&names::ORPHAN_AGE_FLOOR)?;
        job.report.note("orphan-age", duration::format(asked.max(floor)));
        if asked < floor {
            let (asked, name) = (duration::format(asked), names::ORPHAN_AGE_FLOOR.name);
            job.report.note("orphan-age-raised", format!("from {asked} to the floor that {name} sets"));
        }
        Ok(job.now_ms.saturating_sub(duration::millis(asked.max(floor))))
    }

    /// A commit would fork the table away from a version that descends from the head, and hide it from later guards.
    pub(crate) fn reason_not_to_commit(&self) -> Option<String> {
        // The leftover of our own commit that never landed must not block the next one.
        let mut versions = self.survey.divergent.iter();
        let child = versions.find(|version| version.descends_from_head && !version.table.is_written_by_icesweep())?;
        Some(format!(
            "{} descends from this catalog's head, so another catalog may be writing the table; clean it through that \
             catalog, or remove that file if it is left from a failed commit",
            child.table.metadata_file
        ))
    }
}
