//! Leasing processes to workers, many in one transaction.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{Job, Lease, ProcessWork};
use icesweep_settings::duration::millis;
use icesweep_settings::{Properties, Settings, names};
use sea_orm::sea_query::{Expr, ExprTrait, LockBehavior, LockType};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};

use super::entity::{attempt, catalog, lock, process};
use super::lanes::{self, Candidate, catalog_of};
use super::rules::Rules;
use super::summary::Summary;
use super::table_tx::{Next, TablesTx, first_waiting, has_status};
use super::{KnownTable, Parameters, Store, clock, insert, journal, pauses, schedules, tables};
use crate::error::Result;

/// How soon a paused process is looked at again. A resume does not wait for this.
const PAUSE_RECHECK_MS: i64 = 60_000;
/// How many more tables of a lane one claim tries, while rival claims take the first.
const SPARE_CANDIDATES: usize = 32;
/// How often a claim looks again after it has met only rows that cannot run.
const ROUNDS: usize = 6;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Capacity {
    pub processes: usize,
    pub errands: usize,
}

struct Claim<'a> {
    worker_id: &'a str,
    foreground_node: Option<&'a str>,
    jobs: Vec<Job>,
    /// The catalogs that are at their cap.
    full: BTreeSet<String>,
    /// Some row could not run, and is now out of the way.
    has_cleared_duds: bool,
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
        let mut claim =
            Claim { worker_id, foreground_node, jobs: Vec::new(), full: BTreeSet::new(), has_cleared_duds: false };
        if capacity.processes > 0 {
            claim.jobs = self.undelivered(worker_id, running).await?;
            claim.jobs.truncate(capacity.processes);
            self.claim_processes(&mut claim, capacity.processes).await?;
        }
        if capacity.errands > 0 {
            claim.jobs.extend(self.claim_errands(worker_id, capacity.errands, running, foreground_node).await?);
        }
        Ok(claim.jobs)
    }

    pub(super) async fn leases_of(&self, worker_id: &str) -> Result<Vec<Lease>> {
        let held = lock::Entity::find().select_only().columns([lock::Column::ProcessId, lock::Column::Attempt]);
        let held: Vec<(i64, i32)> =
            held.filter(lock::Column::WorkerId.eq(worker_id)).into_tuple().all(&self.database).await?;
        Ok(held.into_iter().map(|(job_id, attempt)| Lease { job_id, attempt, errand: false }).collect())
    }

    /// What the worker holds but does not know of, because the reply that told it was lost.
    async fn undelivered(&self, worker_id: &str, running: &[Lease]) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for lease in self.leases_of(worker_id).await?.into_iter().filter(|lease| !running.contains(lease)) {
            let row =
                process::Entity::find_by_id(lease.job_id).filter(has_status(&[Status::Running, Status::Canceling]));
            if let Some(row) = row.one(&self.database).await?
                && let Ok((job, _)) = Briefing::load(&self.database, vec![row.table_id]).await?.job_for(&row)
            {
                let claim_time = Some(timestamp(clock::now(&self.database).await?));
                jobs.push(Job { lease: Some(lease), claim_time, ..job });
            }
        }
        Ok(jobs)
    }

    async fn claim_processes(&self, claim: &mut Claim<'_>, capacity: usize) -> Result<()> {
        for _ in 0..ROUNDS {
            // Most polls find nothing, and need no transaction to do so.
            let mut candidates = VecDeque::from(match claim.foreground_node {
                None => self.candidates(capacity + SPARE_CANDIDATES).await?,
                Some(node) => self.own_candidates(node, capacity + SPARE_CANDIDATES).await?,
            });
            while claim.jobs.len() < capacity && !candidates.is_empty() {
                let next = candidates.drain(..Ord::min(candidates.len(), capacity - claim.jobs.len())).collect();
                self.start_some(claim, next).await?;
                candidates.retain(|(_, lane)| !claim.full.contains(catalog_of(lane)));
            }
            if claim.jobs.len() == capacity || !std::mem::take(&mut claim.has_cleared_duds) {
                break;
            }
        }
        Ok(())
    }

    async fn own_candidates(&self, node: &str, limit: usize) -> Result<Vec<Candidate>> {
        let own = (process::Entity::find().select_only().column(process::Column::TableId))
            .filter(has_status(&[Status::Pending]))
            .filter(process::Column::ForegroundNode.eq(node))
            .filter(Expr::col((process::Entity, process::Column::ReadyAt)).lte(clock::now_expr(&self.database)));
        let free = (lock::Entity::find().select_only().columns([lock::Column::TableId, lock::Column::Lane]))
            .filter(lock::Column::ProcessId.is_null())
            .filter(lock::Column::TableId.in_subquery(own.into_query()));
        Ok(free.order_by_asc(lock::Column::TableId).limit(limit as u64).into_tuple().all(&self.database).await?)
    }

    /// Starts the first waiting process of each table that no rival has taken, unless it must wait or can never run.
    async fn start_some(&self, claim: &mut Claim<'_>, candidates: Vec<Candidate>) -> Result<()> {
        let db = self.begin().await?;
        // By key and in no order: MySQL may lock every row that an ordered query looks at.
        let locks = lock::Entity::find().filter(lock::Column::TableId.is_in(candidates.iter().map(|(id, _)| *id)));
        let locks = locks.lock_with_behavior(LockType::Update, LockBehavior::SkipLocked).all(&db).await?;
        let free: HashMap<i64, lock::Model> =
            locks.into_iter().filter(|lock| lock.process_id.is_none()).map(|lock| (lock.table_id, lock)).collect();
        if free.is_empty() {
            return Ok(db.rollback().await?);
        }
        let table_ids: Vec<i64> = free.keys().copied().collect();
        let briefing = Briefing::load(&db, table_ids.clone()).await?;
        let mut room = briefing.room(&db).await?;
        // The time is read last, so that a job never starts before the one whose place it takes has ended.
        let mut tx: TablesTx = self.with_lock(db, free).await?;
        let heads = first_waiting(tx.db.get_database_backend(), table_ids, claim.foreground_node).all(&tx.db).await?;
        let heads: HashMap<i64, process::Model> = heads.into_iter().map(|row| (row.table_id, row)).collect();
        let closed =
            schedules::outside_window(&tx.db, heads.values().filter(|row| row.scheduled).collect(), tx.now).await?;
        let has_pauses = pauses::any(&tx.db).await?;

        let mut starting = Vec::new();
        for (table_id, lane) in &candidates {
            let Some(row) = heads.get(table_id).filter(|row| row.ready_at <= tx.now) else { continue };
            match briefing.job_for(row) {
                Err(reason) => tx.advance(row, Next::Finish(Status::Failed), &reason).await?,
                Ok(_) if closed.contains(&row.process_id) => {
                    tx.add_notes(row, &Properties::from([("skipped".to_owned(), "its window had closed".to_owned())]));
                    tx.advance(row, Next::Finish(Status::Success), "").await?;
                    tx.pending
                        .endings
                        .iter_mut()
                        .for_each(|end| end.missed_its_window |= end.process_id == row.process_id);
                }
                Ok((_, parameters))
                    if has_pauses && parameters.deletes() && pauses::covering(&tx.db, *table_id).await?.is_some() =>
                {
                    tx.update_process(
                        row.process_id,
                        [(process::Column::ReadyAt, Expr::val(tx.now + PAUSE_RECHECK_MS))],
                    );
                }
                Ok((job, parameters)) => {
                    match room.get_mut(catalog_of(lane)) {
                        Some(0) => _ = claim.full.insert(catalog_of(lane).to_owned()),
                        left => {
                            left.into_iter().for_each(|left| *left -= 1);
                            self.note_served(lane);
                            starting.push((row, job, parameters));
                        }
                    }
                    continue;
                }
            }
            claim.has_cleared_duds = true;
        }
        let jobs = self.start(&mut tx, starting, claim.worker_id).await?;
        tx.commit().await.map(|()| claim.jobs.extend(jobs))
    }

    async fn start(
        &self,
        tx: &mut TablesTx,
        starting: Vec<(&process::Model, Job, Parameters)>,
        worker_id: &str,
    ) -> Result<Vec<Job>> {
        let earlier =
            (attempt::Entity::find().select_only().columns([attempt::Column::ProcessId, attempt::Column::Attempt]))
                .filter(attempt::Column::ProcessId.is_in(starting.iter().map(|(row, ..)| row.process_id)));
        let earlier: Vec<(i64, i32)> = earlier.into_tuple().all(&tx.db).await?;
        let (mut attempts, mut jobs) = (Vec::new(), Vec::new());
        for (row, job, parameters) in starting {
            let (process_id, worker_id) = (row.process_id, worker_id.to_owned());
            let number =
                1 + earlier.iter().filter(|(id, _)| *id == process_id).map(|(_, number)| *number).max().unwrap_or(0);
            if number > 1 {
                journal::discard_plan(&tx.db, process_id).await?;
            }
            let mut summary = Summary::of(row);
            summary.start_attempt(parameters.action);
            let running = [
                (process::Column::Status, Expr::val(Status::Running.as_str_name())),
                (process::Column::ExternalProcessIdentifier, Expr::val(format!("{worker_id}/{number}"))),
                (process::Column::Summary, Expr::val(summary.into_json())),
            ];
            tx.update_process(process_id, running);
            if let Some(lock) = tx.lock.get_mut(&row.table_id) {
                (lock.process_id, lock.attempt, lock.worker_id) = (Some(process_id), number, Some(worker_id.clone()));
                (lock.lease_until, lock.advanced_at) = (Some(tx.now + millis(self.timings.lease_ttl)), tx.now);
                "starting".clone_into(&mut lock.stage);
            }
            attempts.push(attempt::Model {
                process_id,
                attempt: number,
                worker_id,
                started_at: tx.now,
                ..Default::default()
            });
            let lease = Some(Lease { job_id: process_id, attempt: number, errand: false });
            jobs.push(Job { lease, claim_time: Some(timestamp(tx.now)), ..job });
        }
        insert::<attempt::Entity>(&tx.db, attempts).await.map(|()| jobs)
    }
}

/// What the jobs on some tables must be told.
struct Briefing {
    tables: HashMap<i64, KnownTable>,
    rules: Rules,
}

impl Briefing {
    async fn load(database: &impl ConnectionTrait, table_ids: Vec<i64>) -> Result<Self> {
        let tables = tables::find_names(database, table_ids).await?;
        let rules = Rules::load(database, tables.values().map(KnownTable::address).collect()).await?;
        Ok(Briefing { tables, rules })
    }

    /// How many more jobs each catalog with a cap may run. Its row stays locked, so that rival claims count in turn.
    async fn room(&self, database: &impl ConnectionTrait) -> Result<BTreeMap<String, u64>> {
        let mut room = BTreeMap::new();
        for name in self.rules.catalog_names() {
            let settings = self.rules.settings((name, "", ""), &Properties::new(), &Properties::new());
            if let Some(cap) = settings.optional(&names::MAX_JOBS, Settings::count).unwrap_or_default() {
                catalog::Entity::find_by_id(name).lock_exclusive().one(database).await?;
                room.insert(name.to_owned(), cap.saturating_sub(lanes::running_in(database, name).await?));
            }
        }
        Ok(room)
    }

    /// The job without its lease, or the reason why the row can never run.
    fn job_for(&self, row: &process::Model) -> Result<(Job, Parameters), String> {
        let parameters = Parameters::parse(row)?;
        let table = self.tables.get(&row.table_id);
        let table = table
            .ok_or_else(|| format!("table {} is not in table_identifier; it may have been dropped", row.table_id))?;
        let work = ProcessWork {
            action: parameters.action.name().to_owned(),
            dry_run: parameters.dry_run,
            scheduled: row.scheduled,
            source_process_id: parameters.source_process_id.unwrap_or_default(),
        };
        let job = self.rules.job(table.address(), parameters.settings.clone(), Work::Process(work));
        let job = job.ok_or_else(|| format!("the catalog of table {} is not registered", table.name()))?;
        Ok((Job { traceparent: row.span().to_string(), ..job }, parameters))
    }
}
