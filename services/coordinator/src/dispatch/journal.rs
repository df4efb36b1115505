//! The journal: every file is on record before it is deleted. A row holds a batch, since a sweep may have millions.

use icesweep_proto::time;
use icesweep_proto::v1::process_file::State;
use icesweep_proto::v1::read_journal_request::Selection;
use icesweep_proto::v1::{
    Batch, Directive, GiveTrashRequest, JournalRequest, JournalResponse, ReadJournalRequest, ReadJournalResponse,
    Renewal, SettleRequest,
};
use icesweep_settings::duration::millis;
use prost::Message;
use sea_orm::ActiveValue::NotSet;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ActiveModelTrait, ColumnTrait, ConnectionTrait, DbErr, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder,
    QuerySelect,
};

use crate::db::clock;
use crate::db::entity::{batch, process};
use crate::db::pool::Db;
use crate::db::queries::batches::{self, PARTLY_SETTLED, PLAN, RECORDED, SETTLED, UNSETTLED};
use crate::dispatch::attempts::{self, AttemptTx};
use crate::dispatch::summary::Summary;
use crate::dispatch::telemetry;
use crate::error::{Error, Result};
use crate::model::names::table_key;

const MAX_BATCH_FILES: usize = 5_000;

pub(crate) async fn record_batch(db: &Db, request: JournalRequest) -> Result<JournalResponse> {
    let mut contents = request.batch.unwrap_or_default();
    if contents.files.len() > MAX_BATCH_FILES {
        return Err(Error::Invalid(format!("a batch holds at most {MAX_BATCH_FILES} files")));
    }
    let lease = request.lease.unwrap_or_default();
    let AttemptTx { tx, parameters, renewal, .. } = attempts::begin(db, lease).await?;
    if !request.plan_only && !parameters.deletes() {
        return Err(Error::Invalid("this process may not delete".to_owned()));
    }
    let attempt = if lease.task == 0 { lease.attempt } else { -lease.attempt };
    let earlier = (batch::Entity::find().select_only().column(batch::Column::BatchId))
        .filter(batch::Column::ProcessId.eq(lease.job_id))
        .filter(batch::Column::Attempt.eq(attempt))
        .filter(batch::Column::Sequence.eq(request.sequence));
    let mut batch_id = earlier.into_tuple::<i64>().one(&tx.conn).await?.unwrap_or_default();
    if batch_id == 0 && renewal.directive() == Directive::Unspecified {
        let (batch_state, file_state) =
            if request.plan_only { (PLAN, State::Planned) } else { (RECORDED, State::Pending) };
        contents.files.iter_mut().for_each(|file| file.set_state(file_state));
        let row = batch::Model {
            process_id: lease.job_id,
            attempt,
            sequence: request.sequence,
            table_id: tx.lock.table_id,
            table_key: table_key(&contents.table_uuid, &contents.table_location),
            state: batch_state.to_owned(),
            contents: contents.encode_to_vec(),
            ..Default::default()
        };
        let row = batch::ActiveModel { batch_id: NotSet, ..row.into_active_model() };
        batch_id = batch::Entity::insert(row).exec(&tx.conn).await?.last_insert_id;
        batches::link(&tx.conn, lease.job_id, batch_id).await?;
    }
    tx.commit().await?;
    Ok(JournalResponse { renewal: Some(renewal), batch_id })
}

pub(crate) async fn settle_batch(db: &Db, request: &SettleRequest) -> Result<Renewal> {
    let AttemptTx { mut tx, process, renewal, .. } = attempts::begin(db, request.lease.unwrap_or_default()).await?;
    let (mut row, mut contents) = lock_batch(&tx.conn, request.batch_id).await?;
    let mut summary = Summary::of(&process);
    if row.state == RECORDED {
        summary.count_snapshots(request.snapshots_expired);
    }
    let mut trash_grew = false;
    for outcome in &request.outcomes {
        let file = contents.files.get_mut(outcome.index as usize);
        let file = file.ok_or_else(|| Error::Invalid(format!("the batch has no file {}", outcome.index)))?;
        if may_become(file.state(), outcome.state()) {
            summary.count_file(file, outcome.state());
            trash_grew |= outcome.state() == State::Trashed;
            (file.state, file.note) = (outcome.state, icesweep_proto::fit_message(&outcome.note));
        }
    }

    let is_open = contents.files.iter().any(|file| matches!(file.state(), State::Pending | State::Failed));
    row.state = if is_open { PARTLY_SETTLED } else { SETTLED }.to_owned();
    // A first settlement counts too: the trash may hold only an expiry's metadata, or copies that were restored.
    let starts_trash = !contents.trash_location.is_empty() && row.trash_until.is_none();
    if request.trash_emptied {
        (row.trash_until, row.purge_at) = (None, None);
    } else if trash_grew || starts_trash {
        let now = Ord::max(tx.now, clock::second_opinion(request.worker_time.map(time::epoch_ms)));
        row.trash_until = Some(now.saturating_add(millis(time::duration(contents.trash_retention))));
        row.purge_at = row.trash_until;
    }
    save_batch(&tx.conn, process.process_id, row, &contents).await?;
    let (freed, rewritten, now) = (summary.newly_freed(), summary.newly_rewritten(), tx.now);
    tx.update_process(process.process_id, [(process::Column::Summary, Expr::val(summary.into_json()))]);
    tx.commit().await?;
    telemetry::note_freed(db, &process.process_type, freed, now).await;
    telemetry::note_rewritten(&process.process_type, rewritten);
    Ok(renewal)
}

pub(crate) async fn give_trash(db: &Db, request: GiveTrashRequest) -> Result<()> {
    let AttemptTx { tx, process, .. } = attempts::begin(db, request.lease.unwrap_or_default()).await?;
    let (row, mut contents) = lock_batch(&tx.conn, request.batch_id).await?;
    if contents.trash_location.is_empty() {
        (contents.trash_location, contents.trash_retention) = (request.trash_location, request.trash_retention);
        save_batch(&tx.conn, process.process_id, row, &contents).await?;
    }
    tx.commit().await
}

pub(crate) async fn read_journal(db: &Db, request: &ReadJournalRequest) -> Result<ReadJournalResponse> {
    let AttemptTx { tx, parameters, renewal, .. } = attempts::begin(db, request.lease.unwrap_or_default()).await?;
    let now = Ord::min(tx.now, clock::second_opinion(request.worker_time.map(time::epoch_ms)));
    tx.commit().await?;
    let of_table = || {
        batch::Entity::find()
            .filter(batch::Column::TableKey.eq(table_key(&request.table_uuid, &request.table_location)))
    };
    let batches = match request.selection() {
        Selection::Unsettled => of_table()
            .filter(batch::Column::State.is_in(UNSETTLED))
            .filter(batches::is_of_task_with_files().not())
            .filter(batches::is_of_no_running_rewrite(request.lease.unwrap_or_default().job_id)),
        Selection::OfTasks => {
            of_table().filter(batch::Column::State.is_in(UNSETTLED)).filter(batches::is_of_task_with_files())
        }
        Selection::LapsedTrash => of_table().filter(batch::Column::TrashUntil.lte(now)),
        Selection::SourceProcess => batches::of_process(parameters.source_process_id.unwrap_or_default()),
        Selection::Unspecified => return Err(Error::Invalid("selection is required".to_owned())),
    };
    let (batch_id, batch) = first_after(db, batches, request.after_batch_id).await?.unzip();
    Ok(ReadJournalResponse { renewal: Some(renewal), batch_id: batch_id.unwrap_or_default(), batch })
}

/// The next of the batches that a process recorded or settled.
pub(crate) async fn batch_after(db: &Db, process_id: i64, batch_id: i64) -> Result<Option<(i64, Batch)>> {
    first_after(db, batches::of_process(process_id), batch_id).await
}

/// True if the trash holds, or may hold, files of this process.
pub(crate) async fn has_trash(db: &Db, process_id: i64) -> Result<bool> {
    let kept = batches::of_process(process_id).filter(batch::Column::TrashUntil.is_not_null());
    if kept.select_only().column(batch::Column::BatchId).into_tuple::<i64>().one(&db.pool).await?.is_some() {
        return Ok(true);
    }
    let unsettled =
        first_after(db, batches::of_process(process_id).filter(batch::Column::State.is_in(UNSETTLED)), 0).await?;
    Ok(unsettled.is_some_and(|(_, batch)| !batch.trash_location.is_empty()))
}

async fn first_after(db: &Db, batches: sea_orm::Select<batch::Entity>, batch_id: i64) -> Result<Option<(i64, Batch)>> {
    let row = batches.filter(batch::Column::BatchId.gt(batch_id)).order_by_asc(batch::Column::BatchId);
    row.one(&db.pool).await?.map(|row| Ok((row.batch_id, decode(&row)?))).transpose()
}

/// Settled states are final, but for the ways out of the trash and of a tag. So a repeated settlement changes nothing.
fn may_become(from: State, to: State) -> bool {
    match from {
        State::Pending | State::Failed => {
            !matches!(to, State::Unspecified | State::Planned | State::Pending | State::Purged)
        }
        State::Trashed => matches!(to, State::Restored | State::Purged | State::Tagged),
        State::Tagged => to == State::Restored,
        _ => false,
    }
}

/// Two catalogs can know one table, so its table's lock alone does not guard a batch.
async fn lock_batch(database: &impl ConnectionTrait, batch_id: i64) -> Result<(batch::Model, Batch)> {
    let row = batch::Entity::find_by_id(batch_id)
        .filter(batch::Column::State.ne(PLAN))
        .lock_exclusive()
        .one(database)
        .await?;
    let row = row.ok_or_else(|| Error::NotFound(format!("there is no batch {batch_id} to delete from")))?;
    decode(&row).map(|contents| (row, contents))
}

async fn save_batch(
    database: &impl ConnectionTrait,
    process_id: i64,
    row: batch::Model,
    contents: &Batch,
) -> Result<()> {
    let row = batch::Model { contents: contents.encode_to_vec(), ..row };
    batches::link(database, process_id, row.batch_id).await?;
    row.into_active_model().reset_all().update_without_returning(database).await?;
    Ok(())
}

fn decode(row: &batch::Model) -> Result<Batch> {
    let corrupt = |error| DbErr::Type(format!("journal batch {} is corrupt: {error}", row.batch_id));
    Ok(Batch::decode(row.contents.as_slice()).map_err(corrupt)?)
}
