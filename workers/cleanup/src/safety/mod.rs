//! The guards, which establish whose files these are before anything is planned.
//!
//! A table is cleaned only if nothing shows that someone else keeps files in its place. What a guard cannot confirm,
//! it refuses.

pub(crate) mod damage;
mod neighbours;
pub(crate) mod owners;
mod refusal;
mod strays;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use icesweep_lake::Table;
use icesweep_lake::storage::Child;
use icesweep_settings::{Action, Settings};

use self::neighbours::Inquiry;
use self::owners::Owner;
pub(crate) use self::refusal::Refusal;
use self::strays::Survey;
use crate::journal::Surroundings;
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
    pub survey: Survey,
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
            // A commit that landed a moment ago looks like a rival until the head is reloaded.
            if self.survey.rivals.is_empty() || !refusal.is_empty() || job.catalog.is_head(&self.table).await? {
                break;
            }
            self.table = job.reload(&self.table).await?;
        }
        self.settings = job.settings(&self.table);
        job.report
            .note_list("other-catalog-metadata", self.survey.rivals.iter().map(|rival| &rival.table.metadata_file));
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

    /// A commit would fork the table away from a version that descends from the head, and hide it from later guards.
    pub(crate) fn reason_not_to_commit(&self) -> Option<String> {
        // The leftover of our own commit that never landed must not block the next one.
        let mut rivals = self.survey.rivals.iter();
        let rival = rivals.find(|rival| rival.descends_from_head && !rival.table.is_written_by_icesweep())?;
        Some(format!(
            "{} descends from this catalog's head, so another catalog may be writing the table; clean it through that \
             catalog, or remove that file if it is left from a failed commit",
            rival.table.metadata_file
        ))
    }
}
