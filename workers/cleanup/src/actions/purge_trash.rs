//! `purge-trash`. Every job that deletes empties lapsed trash as it ends; this one does nothing else.

use super::maintenance::{Context, Maintenance};
use crate::execute::Deleter;
use crate::journal::plan::Plan;
use crate::reachability::live::LiveSet;
use crate::{Job, Phase, Result};

pub(super) struct PurgeTrash {
    live: LiveSet,
}

impl Maintenance for PurgeTrash {
    async fn plan(job: &Job, context: &Context) -> Result<Option<Self>> {
        Ok(Some(PurgeTrash { live: context.guarded.live_set(job).await? }))
    }

    fn into_plan(self) -> Plan {
        Plan::default()
    }

    async fn apply(self, job: &Job, context: &Context) -> Result<()> {
        job.report.begin_in(Phase::Delete, "emptying the trash", 0);
        Deleter::open(job, &context.guarded, self.live, None).await?.close(Ok(())).await
    }
}
