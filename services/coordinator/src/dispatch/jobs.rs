//! Builds the message that tells a worker what to do.

use std::collections::{BTreeMap, HashMap};

use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{self, Job, ProcessWork};
use icesweep_settings::{Properties, Settings, names};
use sea_orm::{ConnectionTrait, EntityTrait, QuerySelect};

use crate::db::entity::{catalog, process};
use crate::db::queries::tables::{self, KnownTable};
use crate::db::queries::{queues, tasks};
use crate::error::Result;
use crate::inventory::catalogs;
use crate::model::names::Address;
use crate::model::parameters::Parameters;
use crate::model::policy::Policy;
use crate::scheduler::rules::Rules;

/// The names, catalogs and policies of some tables, from which their jobs are built.
pub(crate) struct JobInputs {
    tables: HashMap<i64, KnownTable>,
    rules: Rules,
    /// The process that is split, by its table.
    splits: HashMap<i64, i64>,
}

impl JobInputs {
    pub(crate) async fn load(database: &impl ConnectionTrait, table_ids: Vec<i64>) -> Result<Self> {
        let splits = tasks::splits_on(database, table_ids.clone()).await?;
        let tables = tables::find_names(database, table_ids).await?;
        let rules = Rules::load(database, tables.values().map(KnownTable::address).collect()).await?;
        Ok(JobInputs { tables, rules, splits })
    }

    pub(crate) fn split_on(&self, table_id: i64) -> Option<i64> {
        self.splits.get(&table_id).copied()
    }

    /// How many more jobs each catalog with a cap may run. Its row stays locked, so that other claims count in turn.
    pub(crate) async fn room(&self, database: &impl ConnectionTrait) -> Result<BTreeMap<String, u64>> {
        let mut room = BTreeMap::new();
        for name in self.rules.catalog_names() {
            let settings = self.rules.settings((name, "", ""), &Properties::new(), &Properties::new());
            if let Some(cap) = settings.optional(&names::MAX_JOBS, Settings::count).unwrap_or_default() {
                catalog::Entity::find_by_id(name).lock_exclusive().one(database).await?;
                room.insert(name.to_owned(), cap.saturating_sub(queues::running_in(database, name).await?));
            }
        }
        Ok(room)
    }

    /// The job without its lease, or the reason why the row can never run.
    pub(crate) fn job_for(&self, row: &process::Model) -> Result<(Job, Parameters), String> {
        let parameters = row.parameters()?;
        let table = self.tables.get(&row.table_id);
        let table = table
            .ok_or_else(|| format!("table {} is not in table_identifier; it may have been dropped", row.table_id))?;
        let work = ProcessWork {
            action: parameters.action.name().to_owned(),
            dry_run: parameters.dry_run,
            scheduled: row.scheduled,
            source_process_id: parameters.source_process_id.unwrap_or_default(),
            may_split: true,
            split: self.split_on(row.table_id) == Some(row.process_id),
        };
        let job = build(&self.rules, table.address(), parameters.settings.clone(), Work::Process(work));
        let job = job.ok_or_else(|| format!("the catalog of table {} is not registered", table.name()))?;
        Ok((Job { traceparent: row.span().to_string(), ..job }, parameters))
    }
}

/// Without its lease. `None` if the catalog is not registered.
pub(super) fn build(rules: &Rules, address: Address<'_>, settings: Properties, work: Work) -> Option<Job> {
    let source = Some(catalogs::source(rules, address)?);
    let policies = rules.covering(address).cloned().map(v1::Policy::from).collect();
    Some(Job { source, settings, work: Some(work), policies, ..Default::default() })
}

impl From<Policy> for v1::Policy {
    fn from(Policy { target, settings, declared }: Policy) -> Self {
        v1::Policy { target, settings, declared }
    }
}
