//! What an attempt that holds the table does with its process's tasks: it saves them, reads them and settles them.

use icesweep_proto::v1::{Lease, ReadTasksRequest, ReadTasksResponse, SaveTasksRequest, SettleTasksRequest, Split};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, EntityTrait, Iterable, QueryFilter, QueryOrder, QuerySelect};

use crate::db::entity::{payload, split, task};
use crate::db::pool::Db;
use crate::db::queries::tasks::{self, LEDGER, TERMS, in_state};
use crate::db::write::upsert;
use crate::dispatch::attempts::{self, AttemptTx};
use crate::error::{Error, Result};
use crate::model::task::{COMMITTED, DRAFT, FAILED, OPEN, OVERTAKEN, WAITING, WRITTEN};

const MAX_LABEL_CHARS: usize = 200;
/// An answer ends with the result that passes this.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_TASKS: u64 = 100;

async fn begin(db: &Db, lease: Lease) -> Result<AttemptTx> {
    let begun = attempts::begin(db, lease).await?;
    match lease.task == 0 && begun.parameters.action.is_rewrite() && begun.parameters.deletes() {
        true => Ok(begun),
        false => Err(Error::Invalid("only a rewrite has tasks".to_owned())),
    }
}

pub(crate) async fn save(db: &Db, request: SaveTasksRequest) -> Result<()> {
    let lease = request.lease.unwrap_or_default();
    let (AttemptTx { tx, process, .. }, process_id) = (begin(db, lease).await?, lease.job_id);
    let present = tasks::split_of(&tx.conn, process_id).await?;
    if present.as_ref().is_some_and(|split| split.attempt == lease.attempt) {
        return tx.commit().await;
    }
    let earlier = tasks::of_process(process_id).filter(in_state(&[DRAFT]).not()).select_only();
    let earlier = earlier.expr(task::Column::Number.max()).expr(task::Column::Claim.max());
    let (last, claims): (Option<i32>, Option<i32>) = earlier.into_tuple().one(&tx.conn).await?.unwrap_or_default();
    let first = last.unwrap_or(0).saturating_add(request.offset.clamp(0, 1 << 24) + 1);
    let (mut rows, mut payloads) = (Vec::new(), Vec::new());
    for (new, number) in request.tasks.into_iter().zip(first..) {
        rows.push(task::Model {
            process_id,
            number,
            table_id: process.table_id,
            foreground_node: process.foreground_node.clone(),
            state: DRAFT.to_owned(),
            commits_last: new.commits_last,
            label: new.label.chars().filter(|c| !c.is_control()).take(MAX_LABEL_CHARS).collect(),
            input_files: new.input_file_count,
            input_bytes: new.input_bytes,
            ready_at: tx.now,
            ..Default::default()
        });
        payloads.push((number, new.work));
    }
    upsert::<task::Entity>(&tx.conn, rows, []).await?;
    tasks::save_payloads(&tx.conn, process_id, payloads).await?;
    if let Some(Split { snapshot_id, terms, ledger }) = request.split {
        let row = split::Model {
            process_id,
            table_id: process.table_id,
            table_key: process.table_key,
            attempt: lease.attempt,
            snapshot_id,
            first_number: present.map_or(last.unwrap_or(0) + 1, |split| split.first_number),
            claims: claims.unwrap_or(0),
            committed_at: tx.now,
        };
        upsert::<split::Entity>(&tx.conn, [row], split::Column::iter().skip(1)).await?;
        tasks::save_payloads(&tx.conn, process_id, [(TERMS, terms), (LEDGER, ledger)]).await?;
        tasks::set_state(&tx.conn, process_id, in_state(&[DRAFT]), WAITING).await?;
    }
    tx.commit().await
}

pub(crate) async fn read(db: &Db, request: ReadTasksRequest) -> Result<ReadTasksResponse> {
    let lease = request.lease.unwrap_or_default();
    let (tx, process_id) = (begin(db, lease).await?.tx, lease.job_id);
    let split = tasks::split_of(&tx.conn, process_id).await?;
    let split = split.ok_or_else(|| Error::Precondition(format!("process {process_id} has no tasks")))?;
    let first_in = |states| tasks::of_process(process_id).filter(in_state(states)).order_by_asc(task::Column::Number);
    let failed = first_in(&[FAILED]).filter(task::Column::Number.gte(split.first_number)).one(&tx.conn).await?;
    let mut response = ReadTasksResponse {
        has_open_tasks: first_in(&OPEN).one(&tx.conn).await?.is_some(),
        failure: failed.map(|task| format!("task {} failed: {}", task.number, task.message)).unwrap_or_default(),
        ..Default::default()
    };
    if request.after_number == 0 {
        let (terms, ledger) =
            (tasks::payload(&tx.conn, process_id, TERMS).await?, tasks::payload(&tx.conn, process_id, LEDGER).await?);
        response.split = Some(Split { snapshot_id: split.snapshot_id, terms, ledger });
    }
    let written = (first_in(&[WRITTEN]).filter(task::Column::Number.gt(request.after_number)))
        .filter(task::Column::CommitsLast.is_in([false, request.include_last]));
    let mut bytes = 0;
    for task in written.limit(PAGE_TASKS).all(&tx.conn).await? {
        if bytes < PAGE_BYTES {
            let result = tasks::payload(&tx.conn, process_id, task.number).await?;
            bytes += result.len();
            response.results.insert(task.number, result);
        }
    }
    tx.commit().await.map(|()| response)
}

pub(crate) async fn settle(db: &Db, request: SettleTasksRequest) -> Result<()> {
    let lease = request.lease.unwrap_or_default();
    let (tx, process_id) = (begin(db, lease).await?.tx, lease.job_id);
    if request.cancel {
        tasks::close(&tx.conn, process_id, tx.now).await?;
        return tx.commit().await;
    }
    for (numbers, state) in [(request.committed, COMMITTED), (request.overtaken, OVERTAKEN)] {
        for numbers in numbers.chunks(500) {
            let those = in_state(&[WRITTEN]).and(task::Column::Number.is_in(numbers.to_vec()));
            tasks::set_state(&tx.conn, process_id, those, state).await?;
            let results =
                payload::Column::ProcessId.eq(process_id).and(payload::Column::Number.is_in(numbers.to_vec()));
            payload::Entity::delete_many().filter(results).exec(&tx.conn).await?;
        }
    }
    tasks::save_payloads(&tx.conn, process_id, [(LEDGER, request.ledger)]).await?;
    let committed = split::Entity::update_many().col_expr(split::Column::CommittedAt, Expr::val(tx.now));
    committed.filter(split::Column::ProcessId.eq(process_id)).exec(&tx.conn).await?;
    tx.commit().await
}
