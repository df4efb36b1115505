use std::sync::Arc;

use icesweep_lake::catalog::Catalog;
use icesweep_lake::storage::{Access, Storage};
use icesweep_lake::{Table, TableName};
use icesweep_settings::{Action, Properties, Settings};

use crate::journal::Surroundings;
use crate::safety::{self, damage, owners};
use crate::{Error, Journal, Report, Rest, Result, drops, expiry, restore, scope, sweep, tags, trash};

/// Why a job runs, and how far it goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Asked,
    /// Runs only if the action is still enabled, and stops at the brake.
    Scheduled,
    /// Saves its plan and changes nothing.
    DryRun,
    /// Does no more than a saved plan says.
    ApplyPlan,
}

/// Everything that one attempt at one process works with.
pub struct Job {
    pub process_id: i64,
    pub mode: Mode,
    pub table: TableName,
    /// Settings for this run.
    pub overrides: Properties,
    /// Each policy's target and settings, the narrowest first.
    pub policies: Vec<(String, Properties)>,
    pub catalog_properties: Properties,
    /// All ages are measured from this one moment.
    pub now_ms: i64,
    pub catalog: Arc<dyn Catalog>,
    pub storage: Arc<dyn Storage>,
    /// For other catalogs' tables.
    pub access: Access,
    pub journal: Arc<dyn Journal>,
    pub report: Arc<Report>,
}

impl Job {
    pub async fn run(&self, action: Action) -> Result<()> {
        if action == Action::Restore {
            return restore::run(self).await;
        }
        let table = self.load().await?;
        let around = self.open(&table).await?;
        let settings = self.settings(&table);
        if let Some(reason) = self.reason_to_skip(action, &settings)? {
            self.report.skip(reason);
            return Ok(());
        }
        if action == Action::AutoCreateTags {
            return tags::run(self, table, around).await;
        }
        let Some(guarded) = safety::admit(self, action, table, around).await? else { return Ok(()) };
        let outcome = match action {
            Action::CleanOrphanFiles => sweep::run(self, &guarded).await,
            Action::ExpireSnapshots => expiry::run(self, &guarded).await,
            Action::CleanDanglingDeleteFiles | Action::ExpireData => drops::run(self, &guarded, action).await,
            Action::PurgeTrash | Action::Restore | Action::AutoCreateTags => trash::run(self, &guarded).await,
        };
        match outcome {
            Err(error) => Err(damage::assess(self, &guarded.table, error).await),
            done => done,
        }
    }

    pub(crate) async fn load(&self) -> Result<Arc<Table>> {
        Ok(Arc::new(self.catalog.load(&self.table).await?))
    }

    /// Says what the job found, and returns the known tables that may keep files where it looks.
    pub(crate) async fn open(&self, table: &Table) -> Result<Surroundings> {
        Ok(self.journal.surroundings(table, &scope::exclusive_folders(table, &self.settings(table))?).await?)
    }

    /// Loads the head, and makes sure that it is still the table that the job began with.
    pub(crate) async fn reload(&self, earlier: &Table) -> Result<Arc<Table>> {
        let head = self.load().await?;
        // Another attempt would work on a table that nobody asked for.
        if head.metadata.table_uuid != earlier.metadata.table_uuid && !earlier.metadata.table_uuid.is_empty() {
            return Err(Error::Refused("the table was replaced: its name now belongs to another table".to_owned()));
        }
        if head.metadata.table_uuid != earlier.metadata.table_uuid || head.location != earlier.location {
            let moved = Error::Refused("it now has another UUID or location".to_owned());
            return Err(Error::TableMoved(Box::new(moved)));
        }
        if !self.settings(&head).gc_enabled()? && self.settings(earlier).gc_enabled()? {
            return Err(Error::TableMoved(Box::new(Error::Refused(GC_DISABLED.to_owned()))));
        }
        if let (Some(owner), None) = (owners::marked(self, &head)?, owners::marked(self, earlier)?) {
            return Err(Error::TableMoved(Box::new(Error::Refused(owner.to_string()))));
        }
        Ok(head)
    }

    /// The settings that no table has a say in.
    pub fn operator_settings(&self) -> Settings {
        Settings::new(&self.overrides, &Properties::new(), &self.catalog_properties).with_policies(&self.policies)
    }

    pub(crate) fn settings(&self, table: &Table) -> Settings {
        Settings::new(&self.overrides, &table.metadata.properties, &self.catalog_properties)
            .with_policies(&self.policies)
    }

    /// Says that this version of the table needs no such job before `until_ms`.
    pub(crate) fn rest(&self, table: &Table, until_ms: i64) {
        self.rest_at(table, table.version_digest(), until_ms);
    }

    /// With an empty `head`, commits do not end the rest.
    pub(crate) fn rest_at(&self, table: &Table, head: String, until_ms: i64) {
        if matches!(self.mode, Mode::Asked | Mode::Scheduled) {
            self.report.set_rest(Rest { settings_fingerprint: self.settings(table).fingerprint(), head, until_ms });
        }
    }

    fn reason_to_skip(&self, action: Action, settings: &Settings) -> Result<Option<&'static str>> {
        if action.collects_garbage() && !settings.gc_enabled()? {
            return Ok(Some(GC_DISABLED));
        }
        let needs_schedule = self.mode == Mode::Scheduled && Action::CLEANUPS.contains(&action);
        Ok((needs_schedule && settings.schedule(action)?.is_none()).then_some("the action is no longer enabled"))
    }
}

pub(crate) const GC_DISABLED: &str = "gc.enabled is false";
