//! One attempt at one process, and everything that it works with.

use std::sync::Arc;

use icesweep_lake::catalog::Catalog;
use icesweep_lake::storage::{Access, Storage};
use icesweep_lake::{Table, TableName};
use icesweep_settings::{Properties, Settings};

use crate::Result;
use crate::journal::Journal;
use crate::journal::report::{Idle, Report};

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
    pub(crate) async fn load(&self) -> Result<Arc<Table>> {
        Ok(Arc::new(self.catalog.load(&self.table).await?))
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
    pub(crate) fn idle_until(&self, table: &Table, until_ms: i64) {
        self.idle_at(table, table.version_digest(), until_ms);
    }

    /// With an empty `head`, the table stays idle whatever is committed.
    pub(crate) fn idle_at(&self, table: &Table, head: String, until_ms: i64) {
        if matches!(self.mode, Mode::Asked | Mode::Scheduled) {
            self.report.set_idle(Idle { settings_fingerprint: self.settings(table).fingerprint(), head, until_ms });
        }
    }
}
