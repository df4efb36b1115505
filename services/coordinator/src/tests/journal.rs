//! The journal, its totals, and the trash.

use icesweep_proto::v1::process_file::{Kind, State};
use icesweep_proto::v1::read_journal_request::Selection;
use icesweep_proto::v1::{
    Batch, FileOutcome, GiveTrashRequest, JournalRequest, ProcessFile, ReadJournalRequest, SettleRequest, TableReport,
};

use super::*;
use crate::api::views;
use crate::db::entity::batch;
use crate::dispatch::{attempts, completion, journal, transitions};
use crate::scheduler::{due, submissions};

on_every_database!(
    totals_count_each_file_once_across_repeats_and_attempts,
    unsettled_batches_outlive_their_process_and_its_history,
    trash_keeps_its_history_and_follows_a_rename_until_it_is_purged,
    nothing_is_recorded_after_a_cancel_or_by_a_dry_run,
    trash_lapses_only_when_both_clocks_say_so,
);

fn recording(lease: Lease, trash_location: &str) -> JournalRequest {
    let file = |name: &str| ProcessFile {
        path: format!("/lake/t/data/{name}"),
        size_bytes: 10,
        kind: Kind::OrphanData.into(),
        ..Default::default()
    };
    let batch = Batch {
        table_uuid: "uuid".into(),
        table_location: "/lake/t".into(),
        files: vec![file("a"), file("b")],
        trash_location: trash_location.into(),
        trash_retention: Some((30 * DAY).into()),
        ..Default::default()
    };
    JournalRequest { lease: Some(lease), sequence: 1, batch: Some(batch), plan_only: false }
}

async fn settle(bench: &Bench, lease: Lease, batch_id: i64, states: [State; 2]) {
    let outcomes = (0..)
        .zip(states)
        .map(|(index, state)| FileOutcome { index, state: state.into(), note: String::new() })
        .collect();
    let trash_emptied = states.contains(&State::Purged);
    let request = SettleRequest {
        lease: Some(lease),
        batch_id,
        outcomes,
        snapshots_expired: 3,
        trash_emptied,
        worker_time: None,
    };
    journal::settle_batch(&bench.db, &request).await.unwrap();
}

async fn first_batch(bench: &Bench, lease: Lease, selection: Selection, uuid: &str) -> i64 {
    let (table_uuid, table_location) = (uuid.into(), "/lake/t".into());
    let request = ReadJournalRequest {
        lease: Some(lease),
        selection: selection.into(),
        table_uuid,
        table_location,
        ..Default::default()
    };
    journal::read_journal(&bench.db, &request).await.unwrap().batch_id
}

async fn totals<const N: usize>(bench: &Bench, lease: Lease, keys: [&str; N]) -> [i64; N] {
    let summary = views::processes::get(&bench.db, lease.job_id).await.unwrap().summary;
    keys.map(|key| summary[key].parse().unwrap())
}

async fn totals_count_each_file_once_across_repeats_and_attempts(bench: &Bench) {
    let first = bench.start(bench.table("t").await).await;
    let batch = journal::record_batch(&bench.db, recording(first, "")).await.unwrap().batch_id;
    assert_eq!(journal::record_batch(&bench.db, recording(first, "")).await.unwrap().batch_id, batch);
    settle(bench, first, batch, [State::Deleted, State::Failed]).await;
    settle(bench, first, batch, [State::Deleted, State::Failed]).await;
    bench.lapse_leases().await;
    bench.reconcile(true).await;

    let second = bench.claim_one("b").await;
    assert_eq!(first_batch(bench, second, Selection::Unsettled, "uuid").await, batch);
    settle(bench, second, batch, [State::Deleted, State::Deleted]).await;
    assert_eq!(first_batch(bench, second, Selection::Unsettled, "uuid").await, 0);
    bench.succeed(second).await;
    assert_eq!(
        totals(bench, second, ["orphan-data-files-cleaned", "bytes-freed", "snapshots-expired"]).await,
        [2, 20, 3]
    );
}

async fn unsettled_batches_outlive_their_process_and_its_history(bench: &Bench) {
    let table = bench.table("t").await;
    let failed = bench.start(table).await;
    let batch = journal::record_batch(&bench.db, recording(failed, "")).await.unwrap().batch_id;
    completion::complete(&bench.db, &completion(failed, Outcome::Failed, Failure::Unspecified, "no")).await.unwrap();
    bench.trim_everything().await;

    let next = bench.start(table).await;
    assert_eq!(first_batch(bench, next, Selection::Unsettled, "a namesake").await, 0);
    assert_eq!(first_batch(bench, next, Selection::Unsettled, "uuid").await, batch);
    for folder in ["/first", "/second"] {
        let gift = GiveTrashRequest {
            lease: Some(next),
            batch_id: batch,
            trash_location: folder.into(),
            trash_retention: None,
        };
        journal::give_trash(&bench.db, gift).await.unwrap();
    }
    assert_eq!(journal::batch_after(&bench.db, next.job_id, 0).await.unwrap().unwrap().1.trash_location, "/first");
    settle(bench, next, batch, [State::Deleted, State::Kept]).await;
    settle(bench, next, batch, [State::Purged; 2]).await;
    assert_eq!(totals(bench, next, ["files-deleted", "files-spared"]).await, [1, 1]);
    assert!(journal::batch_after(&bench.db, next.job_id, 0).await.unwrap().is_some());

    bench.succeed(next).await;
    bench.trim_everything().await;
    let batches = <batch::Entity as sea_orm::EntityTrait>::find();
    assert_eq!(batches.all(&bench.db.pool).await.unwrap(), []);
}

async fn trash_keeps_its_history_and_follows_a_rename_until_it_is_purged(bench: &Bench) {
    let table = bench.table("t").await;
    let sweep = bench.start(table).await;
    let batch = journal::record_batch(&bench.db, recording(sweep, "/lake/t/.trash")).await.unwrap().batch_id;
    settle(bench, sweep, batch, [State::Trashed; 2]).await;
    assert_eq!(totals(bench, sweep, ["bytes-trashed", "bytes-freed"]).await, [20, 0]);
    assert_eq!(first_batch(bench, sweep, Selection::LapsedTrash, "uuid").await, 0);
    bench.succeed(sweep).await;
    bench.trim_everything().await;
    assert!(journal::has_trash(&bench.db, sweep.job_id).await.unwrap());

    bench.sql("UPDATE journal_batch SET trash_until = 1, purge_at = 1").await;
    let table = bench.table("renamed").await;
    let renamed = bench.start(table).await;
    let report = TableReport { uuid: "uuid".into(), location: "/lake/t".into(), ..Default::default() };
    attempts::open_table(&bench.db, renamed, &report, &[]).await.unwrap();
    bench.succeed(renamed).await;
    let owner = bench.own_all("node").await;
    assert_eq!(due::list(&bench.db, &owner).await.unwrap(), [(table, Action::PurgeTrash)]);
    assert!(due::enqueue(&bench.db, &owner, table, Action::PurgeTrash, 7).await.unwrap());
    assert_eq!(due::list(&bench.db, &owner).await.unwrap(), []);
    let purge = bench.claim_one("a").await;
    assert_eq!(first_batch(bench, purge, Selection::LapsedTrash, "uuid").await, batch);
    settle(bench, purge, batch, [State::Purged; 2]).await;
    assert_eq!(totals(bench, purge, ["bytes-freed"]).await, [20]);
    assert!(!journal::has_trash(&bench.db, sweep.job_id).await.unwrap());
}

async fn nothing_is_recorded_after_a_cancel_or_by_a_dry_run(bench: &Bench) {
    let cancelled = bench.start(bench.table("t").await).await;
    transitions::cancel(&bench.db, cancelled.job_id).await.unwrap();
    assert_eq!(journal::record_batch(&bench.db, recording(cancelled, "")).await.unwrap().batch_id, 0);

    let mut new = bench.new_process(bench.table("u").await).await;
    new.parameters.dry_run = true;
    submissions::submit(&bench.db, &new).await.unwrap();
    let dry_run = bench.claim_one("b").await;
    assert!(journal::record_batch(&bench.db, recording(dry_run, "")).await.is_err());
    journal::record_batch(&bench.db, JournalRequest { plan_only: true, ..recording(dry_run, "") }).await.unwrap();
    assert_eq!(first_batch(bench, dry_run, Selection::Unsettled, "uuid").await, 0);

    completion::dismiss_worker(&bench.db, "b", "").await.unwrap();
    bench.claim_one("c").await;
    assert_eq!(journal::batch_after(&bench.db, dry_run.job_id, 0).await.unwrap(), None, "half a plan is no plan");
}

async fn trash_lapses_only_when_both_clocks_say_so(bench: &Bench) {
    let in_days = |days: i64| icesweep_runtime::now_ms() + days * 86_400_000;
    let lease = bench.start(bench.table("t").await).await;
    let batch_id = journal::record_batch(&bench.db, recording(lease, "/lake/t/.trash")).await.unwrap().batch_id;
    // The worker's clock is 100 days ahead of the database's, and nobody knows which is right.
    let outcomes = vec![FileOutcome { index: 0, state: State::Trashed.into(), note: String::new() }];
    let worker_time = Some(icesweep_proto::time::timestamp(in_days(100)));
    let request = SettleRequest { lease: Some(lease), batch_id, outcomes, worker_time, ..Default::default() };
    journal::settle_batch(&bench.db, &request).await.unwrap();
    let lapsed_for_worker_at = async |days: i64| {
        let request = ReadJournalRequest {
            lease: Some(lease),
            selection: Selection::LapsedTrash.into(),
            table_uuid: "uuid".into(),
            table_location: "/lake/t".into(),
            after_batch_id: 0,
            worker_time: Some(icesweep_proto::time::timestamp(in_days(days))),
        };
        journal::read_journal(&bench.db, &request).await.unwrap().batch.is_some()
    };
    assert!(!lapsed_for_worker_at(200).await);

    let pass_days = async |days: i64| {
        bench.sql(&format!("UPDATE journal_batch SET trash_until = trash_until - {}", days * 86_400_000)).await;
    };
    pass_days(31).await;
    assert!(!lapsed_for_worker_at(200).await, "its 30 days count from the later clock");
    pass_days(100).await;
    assert_eq!([lapsed_for_worker_at(-2).await, lapsed_for_worker_at(0).await], [false, true]);
}
