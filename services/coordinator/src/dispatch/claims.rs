//! Leasing processes to workers, many in one transaction.

use std::collections::{BTreeSet, HashMap, VecDeque};

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{Job, Lease};
use icesweep_settings::Properties;
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait, LockBehavior, LockType};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};

use crate::db::clock;
use crate::db::entity::{attempt, lock, process};
use crate::db::pool::Db;
use crate::db::queries::processes::has_status;
use crate::db::queries::{batches, tasks};
use crate::db::table_tx::{self, TablesTx, first_waiting};
use crate::db::write::insert;
use crate::dispatch::fair_queue::Turns;
use crate::dispatch::jobs::JobInputs;
use crate::dispatch::summary::Summary;
use crate::dispatch::tasks::claims as task_claims;
use crate::dispatch::transitions::{self, Transitions};
use crate::dispatch::{attempts, inspections};
use crate::error::Result;
use crate::model::abilities::Abilities;
use crate::model::parameters::Parameters;
use crate::model::process::{BLOCKED, Status};
use crate::model::retry::Next;
use crate::model::turns::{Candidate, catalog_of};
use crate::scheduler::{pauses, schedules};

/// How many more tables of a queue one claim tries, while other claims take the first.
const SPARE_CANDIDATES: usize = 32;
/// How often a claim looks again after it has met only rows that cannot run.
const ROUNDS: usize = 6;

#[derive(Debug, Clone)]
pub(crate) struct Capacity {
    pub processes: usize,
    pub inspections: usize,
    /// Whether one of the processes may be a task instead.
    pub takes_task: bool,
    pub abilities: Abilities,
}

struct Claim<'a> {
    turns: &'a Turns,
    worker_id: &'a str,
    abilities: &'a Abilities,
    foreground_node: Option<&'a str>,
    jobs: Vec<Job>,
    /// The catalogs that are at their cap.
    full: BTreeSet<String>,
    /// Some row could not run, and is now out of the way.
    has_cleared_unrunnable: bool,
}

/// A `foreground_node` gets only its own jobs, and nobody else gets those.
pub(crate) async fn claim(
    db: &Db,
    turns: &Turns,
    worker_id: &str,
    capacity: &Capacity,
    running: &[Lease],
    foreground_node: Option<&str>,
) -> Result<Vec<Job>> {
    let mut claim = Claim {
        turns,
        worker_id,
        abilities: &capacity.abilities,
        foreground_node,
        jobs: Vec::new(),
        full: BTreeSet::new(),
        has_cleared_unrunnable: false,
    };
    if capacity.processes > 0 {
        claim.jobs = undelivered(db, worker_id, running).await?;
        if capacity.abilities.knows_rewrites() {
            claim.jobs.extend(task_claims::undelivered(db, worker_id, running).await?);
        }
        claim.jobs.truncate(capacity.processes);
        let takes_task = capacity.takes_task && claim.jobs.is_empty();
        // Processes go first. But a worker that is busy with nothing else keeps one task, or a backlog would starve them.
        let is_task_first = running.iter().any(|lease| !lease.errand) && running.iter().all(|lease| lease.task == 0);
        if takes_task && is_task_first {
            claim.jobs.extend(task_claims::claim(db, worker_id, foreground_node).await?);
        }
        claim_processes(db, &mut claim, capacity.processes).await?;
        if takes_task && !is_task_first && claim.jobs.len() < capacity.processes {
            claim.jobs.extend(task_claims::claim(db, worker_id, foreground_node).await?);
        }
    }
    if capacity.inspections > 0 {
        claim.jobs.extend(inspections::claim(db, worker_id, capacity.inspections, running, foreground_node).await?);
    }
    Ok(claim.jobs)
}

/// What the worker holds but does not know of, because the reply that told it was lost.
async fn undelivered(db: &Db, worker_id: &str, running: &[Lease]) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for lease in attempts::leases_of(db, worker_id).await?.into_iter().filter(|lease| !running.contains(lease)) {
        let row = process::Entity::find_by_id(lease.job_id).filter(has_status(&[Status::Running, Status::Canceling]));
        if let Some(row) = row.one(&db.pool).await?
            && let Ok((job, _)) = JobInputs::load(&db.pool, vec![row.table_id]).await?.job_for(&row)
        {
            let claim_time = Some(timestamp(clock::now(&db.pool).await?));
            jobs.push(Job { lease: Some(lease), claim_time, ..job });
        }
    }
    Ok(jobs)
}

async fn claim_processes(db: &Db, claim: &mut Claim<'_>, capacity: usize) -> Result<()> {
    for _ in 0..ROUNDS {
        // Most polls find nothing, and need no transaction to do so.
        let mut candidates = VecDeque::from(match claim.foreground_node {
            None => claim.turns.candidates(db, capacity + SPARE_CANDIDATES).await?,
            Some(node) => own_candidates(db, node, capacity + SPARE_CANDIDATES).await?,
        });
        while claim.jobs.len() < capacity && !candidates.is_empty() {
            let next = candidates.drain(..Ord::min(candidates.len(), capacity - claim.jobs.len())).collect();
            start_some(db, claim, next).await?;
            candidates.retain(|(_, queue)| !claim.full.contains(catalog_of(queue)));
        }
        if claim.jobs.len() == capacity || !std::mem::take(&mut claim.has_cleared_unrunnable) {
            break;
        }
    }
    Ok(())
}

async fn own_candidates(db: &Db, node: &str, limit: usize) -> Result<Vec<Candidate>> {
    let own = (process::Entity::find().select_only().column(process::Column::TableId))
        .filter(has_status(&[Status::Pending]))
        .filter(process::Column::ForegroundNode.eq(node))
        .filter(Expr::col((process::Entity, process::Column::ReadyAt)).lte(clock::now_expr(&db.pool)));
    let free = (lock::Entity::find().select_only().columns([lock::Column::TableId, lock::Column::Queue]))
        .filter(lock::Column::ProcessId.is_null())
        .filter(lock::Column::TableId.in_subquery(own.into_query()));
    Ok(free.order_by_asc(lock::Column::TableId).limit(limit as u64).into_tuple().all(&db.pool).await?)
}

/// Starts the first waiting process of each table that no other claim has taken, unless it must wait or can never run.
async fn start_some(db: &Db, claim: &mut Claim<'_>, candidates: Vec<Candidate>) -> Result<()> {
    let txn = db.begin().await?;
    // By key and in no order: MySQL may lock every row that an ordered query looks at.
    let locks = lock::Entity::find().filter(lock::Column::TableId.is_in(candidates.iter().map(|(id, _)| *id)));
    let locks = locks.lock_with_behavior(LockType::Update, LockBehavior::SkipLocked).all(&txn).await?;
    let free: HashMap<i64, lock::Model> =
        locks.into_iter().filter(|lock| lock.process_id.is_none()).map(|lock| (lock.table_id, lock)).collect();
    if free.is_empty() {
        return Ok(txn.rollback().await?);
    }
    let table_ids: Vec<i64> = free.keys().copied().collect();
    let inputs = JobInputs::load(&txn, table_ids.clone()).await?;
    let mut room = inputs.room(&txn).await?;
    // The time is read last, so that a job never starts before the one whose place it takes has ended.
    let mut tx: TablesTx = table_tx::with_lock(txn, free).await?;
    let beyond_worker = match claim.abilities.knows_rewrites() {
        true => Vec::new(),
        false => batches::tables_with_rewrites_left(&tx.conn, table_ids.clone()).await?,
    };
    let heads = first_waiting(tx.conn.get_database_backend(), table_ids, claim.foreground_node).all(&tx.conn).await?;
    let heads: HashMap<i64, process::Model> = heads.into_iter().map(|row| (row.table_id, row)).collect();
    let is_split = |row: &process::Model| inputs.split_on(row.table_id) == Some(row.process_id);
    let unstarted = heads.values().filter(|row| row.scheduled && !is_split(row));
    let closed = schedules::outside_window(&tx.conn, unstarted.collect(), tx.now).await?;
    let has_pauses = pauses::any(&tx.conn).await?;

    let (mut starting, mut transitions) = (Vec::new(), Transitions::new(db));
    for (table_id, queue) in &candidates {
        let Some(row) = heads.get(table_id).filter(|row| row.ready_at <= tx.now) else { continue };
        let has_split = inputs.split_on(*table_id).is_some();
        match inputs.job_for(row) {
            Err(reason) => transitions.advance(&mut tx, row, Next::Finish(Status::Failed), &reason).await?,
            Ok(_) if closed.contains(&row.process_id) => {
                transitions::add_notes(
                    &mut tx,
                    row,
                    &Properties::from([("skipped".to_owned(), "its window had closed".to_owned())]),
                );
                transitions.advance(&mut tx, row, Next::Finish(Status::Success), "").await?;
                if let Some(ending) = transitions.ending_of(row.process_id) {
                    ending.missed_its_window = true;
                }
            }
            Ok((_, parameters)) if parameters.deletes() && row.is_rewrite() && has_split && !is_split(row) => {
                tx.update_process(row.process_id, [(process::Column::ReadyAt, Expr::val(BLOCKED))]);
            }
            Ok((_, parameters))
                if has_pauses && parameters.deletes() && pauses::covering(&tx.conn, *table_id).await?.is_some() =>
            {
                tx.update_process(row.process_id, [(process::Column::ReadyAt, Expr::val(tx.now + pauses::RECHECK_MS))]);
            }
            Ok((_, parameters))
                if !claim.abilities.knows(parameters.action)
                    || (!claim.abilities.knows_rewrites() && (has_split || beyond_worker.contains(table_id))) =>
            {
                // Once no newer worker has come for it, it goes to the back, so that this one gets at what is behind.
                if row.ready_at > tx.now - millis(db.timings.lease_ttl) {
                    continue;
                }
                tx.update_process(row.process_id, [(process::Column::ReadyAt, Expr::val(tx.now))]);
            }
            Ok((job, parameters)) => {
                match room.get_mut(catalog_of(queue)) {
                    Some(0) => _ = claim.full.insert(catalog_of(queue).to_owned()),
                    left => {
                        left.into_iter().for_each(|left| *left -= 1);
                        claim.turns.note_served(queue);
                        starting.push((row, job, parameters));
                    }
                }
                continue;
            }
        }
        claim.has_cleared_unrunnable = true;
    }
    let jobs = start(db, &mut tx, starting, claim.worker_id).await?;
    transitions.commit(tx).await.map(|()| claim.jobs.extend(jobs))
}

async fn start(
    db: &Db,
    tx: &mut TablesTx,
    starting: Vec<(&process::Model, Job, Parameters)>,
    worker_id: &str,
) -> Result<Vec<Job>> {
    let earlier =
        (attempt::Entity::find().select_only().columns([attempt::Column::ProcessId, attempt::Column::Attempt]))
            .filter(attempt::Column::ProcessId.is_in(starting.iter().map(|(row, ..)| row.process_id)));
    let earlier: Vec<(i64, i32)> = earlier.into_tuple().all(&tx.conn).await?;
    let (mut attempts, mut jobs) = (Vec::new(), Vec::new());
    for (row, job, parameters) in starting {
        let (process_id, worker_id) = (row.process_id, worker_id.to_owned());
        let number =
            1 + earlier.iter().filter(|(id, _)| *id == process_id).map(|(_, number)| *number).max().unwrap_or(0);
        if number > 1 {
            batches::discard_plan(&tx.conn, process_id).await?;
            tasks::discard_drafts(&tx.conn, process_id).await?;
        }
        let mut summary = Summary::of(row);
        summary.start_attempt(parameters.action, matches!(&job.work, Some(Work::Process(work)) if work.split));
        let running = [
            (process::Column::Status, Expr::val(Status::Running.name())),
            (process::Column::ExternalProcessIdentifier, Expr::val(format!("{worker_id}/{number}"))),
            (process::Column::Summary, Expr::val(summary.into_json())),
        ];
        tx.update_process(process_id, running);
        if let Some(lock) = tx.lock.get_mut(&row.table_id) {
            (lock.process_id, lock.attempt, lock.worker_id) = (Some(process_id), number, Some(worker_id.clone()));
            (lock.lease_until, lock.advanced_at) = (Some(tx.now + millis(db.timings.lease_ttl)), tx.now);
            "starting".clone_into(&mut lock.stage);
        }
        attempts.push(attempt::Model {
            process_id,
            attempt: number,
            worker_id,
            started_at: tx.now,
            ..Default::default()
        });
        let lease = Some(Lease { job_id: process_id, attempt: number, ..Lease::default() });
        jobs.push(Job { lease, claim_time: Some(timestamp(tx.now)), ..job });
    }
    insert::<attempt::Entity>(&tx.conn, attempts).await.map(|()| jobs)
}
