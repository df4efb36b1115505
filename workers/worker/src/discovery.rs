//! Tells the coordinator which tables a catalog has, a page at a time.

use std::pin::pin;

use futures::{StreamExt, TryStreamExt};
use icesweep_cleanup::{Error, Job, Result};
use icesweep_lake::catalog::Listed;
use icesweep_lake::{self as lake, TableName};
use icesweep_proto::v1::TableReport;
use icesweep_proto::{fit_message, store_of};
use icesweep_settings::{Properties, TableFilter, cause_chain};

use crate::journal::RemoteJournal;
use crate::wire;

const LOADS_AT_ONCE: usize = 8;
const TABLES_PER_SIGHTING: usize = 500;
/// Small, because the coordinator saves each report in one transaction.
const TABLES_PER_REPORT: usize = 50;

/// Reports all that it can, and then fails if a namespace could not be listed. Returns one table of each store
/// that is there and could not be read, since nobody can tell which folders it writes to.
pub(crate) async fn run(job: &Job, journal: &RemoteJournal) -> Result<Properties> {
    let mut unread = Properties::new();
    let filter = job.operator_settings().table_filter()?;
    let (mut has_tables, mut gaps, mut first_gap) = (false, 0, None);
    job.report.begin("reading tables", 0);
    let mut pages = pin!(job.catalog.clone().tables().try_chunks(TABLES_PER_SIGHTING));
    while let Some(page) = pages.try_next().await.map_err(|cut| cut.1)? {
        let mut sighted = Vec::new();
        for listed in page {
            match listed {
                Listed::Table { name, version } => {
                    has_tables = true;
                    let excluded = !filter.allows(&name.to_string());
                    sighted.push(TableReport {
                        namespace: name.namespace,
                        table: name.table,
                        version,
                        excluded,
                        ..Default::default()
                    });
                }
                Listed::Gap { namespace, .. } if filter.excludes_namespace(&namespace) => {}
                Listed::Gap { namespace, error } => {
                    gaps += 1;
                    first_gap.get_or_insert_with(|| format!("{namespace}: {}", cause_chain(&error)));
                }
            }
        }
        let stale = journal.sight_tables(&sighted).await?;
        job.report.advance(sighted.len().saturating_sub(stale.len()));
        let stale = stale.into_iter().filter_map(|index| sighted.get(index as usize).cloned());
        report(job, journal, &filter, stale.collect(), &mut unread).await?;
    }
    // A catalog that has lost all its tables is more likely to be broken than empty.
    let mut after = has_tables.then_some(i64::MIN);
    while let Some(table_id) = after {
        let unseen = journal.unseen_tables(table_id).await?;
        after = (!unseen.tables.is_empty()).then_some(unseen.last_table_id);
        report(job, journal, &filter, unseen.tables, &mut unread).await?;
    }
    first_gap.map_or(Ok(unread), |first| {
        Err(Error::Refused(format!("{gaps} of the namespaces could not be listed, such as {first}")))
    })
}

async fn report(
    job: &Job,
    journal: &RemoteJournal,
    filter: &TableFilter,
    tables: Vec<TableReport>,
    unread: &mut Properties,
) -> Result<()> {
    // Each page is read in full first: a load that is left unpolled may hold the catalog's one connection.
    for page in tables.chunks(TABLES_PER_REPORT) {
        let looks = futures::stream::iter(page).map(|table| look_at(job, filter, table.clone()));
        let (reports, stores): (Vec<TableReport>, Vec<Option<String>>) = looks.buffered(LOADS_AT_ONCE).unzip().await;
        for (store, report) in stores.into_iter().zip(&reports).filter_map(|(store, report)| Some((store?, report))) {
            let name = TableName { namespace: report.namespace.clone(), table: report.table.clone() };
            unread.entry(store).or_insert_with(|| format!("table {name} could not be read: {}", report.problem));
        }
        journal.report_tables(reports).await?;
        job.report.advance(page.len());
    }
    Ok(())
}

/// Being absent from a listing never shows that a table has gone; only a load does. With the report comes the store of
/// a table that leaves the discovery incomplete.
async fn look_at(job: &Job, filter: &TableFilter, listed: TableReport) -> (TableReport, Option<String>) {
    let name = TableName { namespace: listed.namespace.clone(), table: listed.table.clone() };
    let excluded = !filter.allows(&name.to_string());
    match job.catalog.load(&name).await {
        Ok(table) => (TableReport { version: listed.version, excluded, ..wire::table_report(&table) }, None),
        Err(lake::Error::NoSuchTable(_)) => (TableReport { gone: true, ..listed }, None),
        Err(error) => {
            let store = store_in_doubt(&error).filter(|_| !excluded);
            let mut report = TableReport { problem: fit_message(&cause_chain(&error)), excluded, ..listed };
            if let lake::Error::Opaque { folders, .. } = error {
                report.write_locations = folders.outside.iter().map(wire::plain).collect();
                (report.uuid, report.location) = (folders.table_uuid, wire::plain(&folders.location));
            }
            (report, store)
        }
    }
}

/// `None` if the fault is the table's own, so that no other try and no other credentials would tell more. The store
/// is empty if the catalog did not even say where the table is.
fn store_in_doubt(error: &lake::Error) -> Option<String> {
    match error {
        lake::Error::Storage { place, .. } => error.missing_file().is_none().then(|| store_of(place.as_str())),
        lake::Error::Catalog { .. } => Some(String::new()),
        lake::Error::NoSuchTable(_)
        | lake::Error::Unsupported(_)
        | lake::Error::Opaque { .. }
        | lake::Error::Corrupt { .. } => None,
    }
}
