//! Leasing processes to workers.

use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{Job, Lease, ProcessWork};
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait, LockBehavior, LockType};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};

use super::entity::{attempt, lock, process};
use super::summary::Summary;
use super::table_tx::{Next, TableTx, has_status};
use super::{Parameters, Store, clock, insert, journal, tables};
use crate::error::Result;

/// How soon a paused process is looked at again. A resume does not wait for this.
const PAUSE_RECHECK_MS: i64 = 60_000;
/// How many ready tables one claim tries, while rival claims take the others.
const CANDIDATES: u64 = 32;
/// How many rows that cannot run one claim deals with before it answers.
const MAX_DUDS: usize = 200;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Capacity {
    pub processes: usize,
    pub errands: usize,
}

impl Store {
    /// A `foreground_node` gets only its own jobs, and nobody else gets those.
    pub(crate) async fn claim(
        &self,
        worker_id: &str,
        capacity: Capacity,
        running: &[Lease],
        foreground_node: Option<&str>,
    ) -> Result<Vec<Job>> {
        let mut jobs = if capacity.processes > 0 { self.undelivered(worker_id, running).await? } else { Vec::new() };
        jobs.truncate(capacity.processes);
        for _ in 0..capacity.processes + MAX_DUDS {
            if jobs.len() == capacity.processes {
                break;
            }
            let Some(mut tx) = self.lock_ready_table(foreground_node).await? else { break };
            jobs.extend(self.start_first(&mut tx, worker_id, foreground_node).await?);
            tx.commit().await?;
        }
        if capacity.errands > 0 {
            jobs.extend(self.claim_errands(worker_id, capacity.errands, running, foreground_node).await?);
        }
        Ok(jobs)
    }

    /// What the worker holds but does not know of, because the reply that told it was lost.
    async fn undelivered(&self, worker_id: &str, running: &[Lease]) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for held in lock::Entity::find().filter(lock::Column::WorkerId.eq(worker_id)).all(&self.database).await? {
            let lease = Lease { job_id: held.process_id.unwrap_or_default(), attempt: held.attempt, errand: false };
            if running.contains(&lease) {
                continue;
            }
            let row =
                process::Entity::find_by_id(lease.job_id).filter(has_status(&[Status::Running, Status::Canceling]));
            if let Some(row) = row.one(&self.database).await?
                && let Ok((job, _)) = job_for(&self.database, &row).await?
            {
                jobs.push(Job { lease: Some(lease), ..job });
            }
        }
        Ok(jobs)
    }

    async fn lock_ready_table(&self, foreground_node: Option<&str>) -> Result<Option<TableTx>> {
        let now = clock::now_expr(&self.database);
        let ready = match foreground_node {
            None => lock::Entity::find()
                .filter(Expr::col(lock::Column::ReadyAt).lte(now))
                .order_by_asc(lock::Column::ReadyAt),
            Some(node) => {
                let own = (process::Entity::find().select_only().column(process::Column::TableId))
                    .filter(has_status(&[Status::Pending]))
                    .filter(process::Column::ForegroundNode.eq(node))
                    .filter(Expr::col((process::Entity, process::Column::ReadyAt)).lte(now));
                lock::Entity::find()
                    .filter(lock::Column::ProcessId.is_null())
                    .filter(lock::Column::TableId.in_subquery(own.into_query()))
            }
        };
        // Most polls find nothing, and need no transaction to do so.
        let candidates = ready.clone().select_only().column(lock::Column::TableId).limit(CANDIDATES);
        let candidates: Vec<i64> = candidates.into_tuple().all(&self.database).await?;
        if candidates.is_empty() {
            return Ok(None);
        }
        let db = self.begin().await?;
        // One by one: MySQL may lock every row that an ordered query looks at, and rival claims would skip them all.
        for table_id in candidates {
            let candidate = ready.clone().filter(lock::Column::TableId.eq(table_id));
            if let Some(lock) =
                candidate.lock_with_behavior(LockType::Update, LockBehavior::SkipLocked).one(&db).await?
            {
                return self.with_lock(db, lock).await.map(Some);
            }
        }
        Ok(None)
    }

    /// Starts the table's first waiting process, unless it must wait longer or can never run.
    async fn start_first(
        &self,
        tx: &mut TableTx,
        worker_id: &str,
        foreground_node: Option<&str>,
    ) -> Result<Option<Job>> {
        let Some(row) = tx.first_waiting(foreground_node).await?.filter(|row| row.ready_at <= tx.now) else {
            return Ok(None);
        };
        let (job, parameters) = match job_for(&tx.db, &row).await? {
            Ok(found) => found,
            Err(reason) => return tx.advance(&row, Next::Finish(Status::Failed), &reason).await.map(|()| None),
        };
        if parameters.deletes() && tx.pause().await?.is_some() {
            tx.update_process(row.process_id, [(process::Column::ReadyAt, Expr::val(tx.now + PAUSE_RECHECK_MS))])
                .await?;
            return Ok(None);
        }

        let earlier = attempt::Entity::find().filter(attempt::Column::ProcessId.eq(row.process_id));
        let last = earlier.order_by_desc(attempt::Column::Attempt).one(&tx.db).await?;
        let number = last.map_or(1, |last| last.attempt + 1);
        if number > 1 {
            journal::discard_plan(&tx.db, row.process_id).await?;
        }
        let (process_id, worker_id) = (row.process_id, worker_id.to_owned());
        let started = attempt::Model {
            process_id,
            attempt: number,
            worker_id: worker_id.clone(),
            started_at: tx.now,
            ..Default::default()
        };
        insert::<attempt::Entity>(&tx.db, started).await?;
        let mut summary = Summary::of(&row);
        summary.start_attempt(parameters.action);
        let running = [
            (process::Column::Status, Expr::val(Status::Running.as_str_name())),
            (process::Column::ExternalProcessIdentifier, Expr::val(format!("{worker_id}/{number}"))),
            (process::Column::Summary, Expr::val(summary.to_json())),
        ];
        tx.update_process(process_id, running).await?;
        tx.lock = lock::Model {
            table_id: row.table_id,
            process_id: Some(process_id),
            attempt: number,
            worker_id: Some(worker_id),
            lease_until: Some(tx.now + millis(self.timings.lease_ttl)),
            advanced_at: tx.now,
            stage: "starting".to_owned(),
            ..Default::default()
        };
        Ok(Some(Job { lease: Some(Lease { job_id: process_id, attempt: number, errand: false }), ..job }))
    }
}

/// The job without its lease, or the reason why the row can never run.
async fn job_for(database: &impl ConnectionTrait, row: &process::Model) -> Result<Result<(Job, Parameters), String>> {
    let parameters = match Parameters::parse(row) {
        Ok(parameters) => parameters,
        Err(reason) => return Ok(Err(reason)),
    };
    let Some(table) = tables::find(database, row.table_id).await? else {
        return Ok(Err(format!("table {} is not in table_identifier; it may have been dropped", row.table_id)));
    };
    let Some(source) = table.source(database).await? else {
        return Ok(Err(format!("the catalog of table {} is not registered", table.name())));
    };
    let work = ProcessWork {
        action: parameters.action.name().to_owned(),
        dry_run: parameters.dry_run,
        scheduled: row.scheduled,
        source_process_id: parameters.source_process_id.unwrap_or_default(),
    };
    let job = Job {
        lease: None,
        source: Some(source),
        settings: parameters.settings.clone(),
        work: Some(Work::Process(work)),
    };
    Ok(Ok((job, parameters)))
}
