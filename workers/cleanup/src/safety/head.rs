//! Keeps a job on the table that it began with.

use std::sync::Arc;

use icesweep_lake::Table;

use super::owners;
use crate::journal::Surroundings;
use crate::reachability::scope;
use crate::{Error, Job, Result};

pub(crate) const GC_DISABLED: &str = "gc.enabled is false";

/// Tells the coordinator what the job found, and returns the known tables that may keep files where it looks.
pub(crate) async fn open_table(job: &Job, table: &Table) -> Result<Surroundings> {
    Ok(job.journal.surroundings(table, &scope::exclusive_folders(table, &job.settings(table))?).await?)
}

/// Loads the head, and makes sure that it is still the table that the job began with.
pub(crate) async fn reload(job: &Job, earlier: &Table) -> Result<Arc<Table>> {
    let head = job.load().await?;
    let moved = |reason: String| Err(Error::TableMoved(Box::new(Error::Refused(reason))));
    // Another attempt would work on a table that nobody asked for.
    if head.metadata.table_uuid != earlier.metadata.table_uuid && !earlier.metadata.table_uuid.is_empty() {
        return Err(Error::Refused("the table was replaced: its name now belongs to another table".to_owned()));
    }
    if head.metadata.table_uuid != earlier.metadata.table_uuid || head.location != earlier.location {
        return moved("it now has another UUID or location".to_owned());
    }
    if !job.settings(&head).gc_enabled()? && job.settings(earlier).gc_enabled()? {
        return moved(GC_DISABLED.to_owned());
    }
    if let (Some(owner), None) = (owners::marked(job, &head)?, owners::marked(job, earlier)?) {
        return moved(owner.to_string());
    }
    Ok(head)
}
