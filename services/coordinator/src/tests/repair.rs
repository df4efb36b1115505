//! Lost workers, rows from plain SQL, and trimming.

use icesweep_proto::v1::{Directive, JobPulse, JournalRequest, SettleRequest, TableReport};

use super::*;
use crate::api::views;
use crate::cluster::membership;
use crate::db::queries::queues;
use crate::dispatch::{attempts, completion, history, journal, recovery};
use crate::error::Error;
use crate::scheduler::submissions;

on_every_database!(
    a_lost_job_runs_again_under_its_id_until_the_cap,
    a_stale_attempt_changes_nothing,
    no_lease_is_reaped_just_after_an_outage,
    an_attempt_that_beats_but_stalls_is_ended,
    rows_from_plain_sql_run_or_fail_alone,
    a_row_that_could_not_be_read_is_refused_or_mended,
    a_vanished_commands_job_is_cancelled,
    a_dismissed_worker_costs_no_retry,
    only_finished_history_is_trimmed,
);

async fn a_lost_job_runs_again_under_its_id_until_the_cap(bench: &Bench) {
    let id = bench.submit(bench.table("t").await).await;
    for attempt in 1..=4 {
        assert_eq!(bench.claim_one("a").await, Lease { job_id: id, attempt, ..Lease::default() });
        bench.reconcile(true).await;
        assert_eq!(bench.standing(id).await, (Status::Running, attempt - 1));
        bench.lapse_leases().await;
        bench.reconcile(true).await;
    }
    assert_eq!(bench.standing(id).await, (Status::Failed, 3));
    assert_eq!(bench.outcomes(id).await, [Outcome::LeaseLost; 4]);
}

async fn a_stale_attempt_changes_nothing(bench: &Bench) {
    let stale = bench.start(bench.table("t").await).await;
    let journal = |sequence| JournalRequest { lease: Some(stale), sequence, ..Default::default() };
    let batch_id = journal::record_batch(&bench.db, journal(1)).await.unwrap().batch_id;
    bench.lapse_leases().await;
    bench.reconcile(true).await;

    // While the job waits, and again while its next attempt runs.
    for _ in 0..2 {
        let before = (
            views::processes::get(&bench.db, stale.job_id).await.unwrap(),
            queues::held_locks(&bench.db).await.unwrap(),
        );
        let heartbeat = JobPulse { lease: Some(stale), advanced: true, ..Default::default() };
        assert_eq!(attempts::heartbeat(&bench.db, &heartbeat).await.unwrap(), Directive::Revoked);
        let settlement = SettleRequest { lease: Some(stale), batch_id, snapshots_expired: 5, ..Default::default() };
        let refusals = [
            journal::record_batch(&bench.db, journal(2)).await.map(drop),
            journal::settle_batch(&bench.db, &settlement).await.map(drop),
            attempts::open_table(&bench.db, stale, &TableReport::default(), &[]).await.map(drop),
            completion::complete(&bench.db, &completion(stale, Outcome::Succeeded, Failure::Unspecified, "")).await,
        ];
        assert!(refusals.iter().all(|refusal| matches!(refusal, Err(Error::StaleAttempt(..)))), "{refusals:?}");
        assert_eq!(
            (
                views::processes::get(&bench.db, stale.job_id).await.unwrap(),
                queues::held_locks(&bench.db).await.unwrap()
            ),
            before
        );
        assert_eq!(journal::batch_after(&bench.db, stale.job_id, batch_id).await.unwrap(), None);
        bench.claim_one("b").await;
    }
}

async fn no_lease_is_reaped_just_after_an_outage(bench: &Bench) {
    let lease = bench.start(bench.table("t").await).await;
    bench.lapse_leases().await;
    bench.reconcile(false).await;
    assert_eq!(
        attempts::heartbeat(&bench.db, &JobPulse { lease: Some(lease), ..Default::default() }).await.unwrap(),
        Directive::Unspecified
    );
    bench.reconcile(true).await;
    assert_eq!(bench.standing(lease.job_id).await, (Status::Running, 0));
}

async fn an_attempt_that_beats_but_stalls_is_ended(bench: &Bench) {
    let lease = bench.start(bench.table("t").await).await;
    for (advanced, outcome) in [(true, Outcome::Unspecified), (false, Outcome::Stalled)] {
        bench.sql("UPDATE table_lock SET advanced_at = 1").await;
        attempts::heartbeat(&bench.db, &JobPulse { lease: Some(lease), advanced, progress: None }).await.unwrap();
        bench.reconcile(true).await;
        assert_eq!(bench.outcomes(lease.job_id).await, [outcome]);
    }
}

async fn rows_from_plain_sql_run_or_fail_alone(bench: &Bench) {
    let table = bench.table("t").await;
    let rows = [
        (table, "RUNNING", "CLEAN-ORPHAN-FILES", "'{}'", Status::Success, ""),
        (table, "SUBMITTED", "expire-snapshots", "NULL", Status::Success, ""),
        (table, "UNKNOWN", "EXPIRE-SNAPSHOTS", "''", Status::Success, ""),
        (table, "PENDING", "EXPIRE-SNAPSHOTS", "'{\"snapshot.keep.min-count\": 2}'", Status::Success, ""),
        (table, "CANCELING", "EXPIRE-SNAPSHOTS", "'{}'", Status::Canceled, ""),
        (table, "RUNNING", "MAJOR", "'{}'", Status::Failed, "unknown process type \"MAJOR\""),
        (table, "PENDING", "EXPIRE-SNAPSHOTS", "'{\"dry-run\": \"yes\"}'", Status::Failed, "parameter dry-run is"),
        (table, "PENDING", "EXPIRE-SNAPSHOTS", "'oops'", Status::Failed, "process_parameters is not"),
        (-77, "RUNNING", "EXPIRE-SNAPSHOTS", "'{}'", Status::Failed, "table -77 is not in table_identifier"),
    ];
    for (id, (table, status, kind, parameters, ..)) in (1..).zip(rows) {
        bench
            .sql(&format!(
                "INSERT INTO table_process (process_id, table_id, external_process_identifier, status, process_type,
                     process_stage, execution_engine, retry_number, process_parameters, summary)
                 VALUES ({id}, {table}, 'someone-else', '{status}', '{kind}', 'default', 'local', 0, {parameters}, NULL)"
            ))
            .await;
    }
    bench.reconcile(false).await;
    while let Some(job) = bench.claim("a").await.pop() {
        bench.succeed(job.lease.unwrap()).await;
    }
    for (id, (.., status, reason)) in (1..).zip(rows) {
        let process = views::processes::get(&bench.db, id).await.unwrap();
        assert!(
            process.status() == status && process.fail_message.starts_with(reason) && process.finish_time.is_some(),
            "{process:?}"
        );
    }
}

async fn a_row_that_could_not_be_read_is_refused_or_mended(bench: &Bench) {
    let table = bench.table("t").await;
    let oddities = [
        ("create_time", "'infinity'"),
        ("create_time", "'0000-00-00 00:00:00'"),
        ("create_time", "1700000000"),
        ("finish_time", "'soon'"),
        ("retry_number", "''"),
        ("retry_number", "2147483647"),
        ("summary", "X'ff'"),
    ];
    for (id, (column, value)) in (1..).zip(oddities) {
        let insert = format!(
            "INSERT INTO table_process (process_id, table_id, status, process_type, {column})
             VALUES ({id}, {table}, 'RUNNING', 'EXPIRE-SNAPSHOTS', {value})"
        );
        let was_accepted = bench.db.pool.execute_unprepared(&insert).await.is_ok();
        assert_eq!(
            views::processes::get(&bench.db, id).await.map(drop).map_err(|error| matches!(error, Error::NotFound(_))),
            was_accepted.then_some(()).ok_or(true)
        );
    }
    bench.reconcile(true).await;
}

async fn a_vanished_commands_job_is_cancelled(bench: &Bench) {
    let own = NewProcess { foreground_node: Some("cli".into()), ..bench.new_process(bench.table("t").await).await };
    submissions::submit(&bench.db, &own).await.unwrap();
    bench.sql("UPDATE table_process SET ready_at = 1").await;
    membership::touch_worker(&bench.db, "cli", 1).await.unwrap();
    recovery::cancel_abandoned_runs(&bench.db).await.unwrap();
    assert_eq!(bench.standing(own.process_id).await.0, Status::Pending);
    bench.sql("UPDATE cluster_worker SET heartbeat_at = 1").await;
    recovery::cancel_abandoned_runs(&bench.db).await.unwrap();
    assert_eq!(bench.standing(own.process_id).await.0, Status::Canceled);
}

async fn a_dismissed_worker_costs_no_retry(bench: &Bench) {
    let lease = bench.start(bench.table("t").await).await;
    completion::dismiss_worker(&bench.db, "worker", "shut down").await.unwrap();
    assert_eq!(bench.standing(lease.job_id).await, (Status::Pending, 0));
    assert_eq!(bench.outcomes(lease.job_id).await, [Outcome::HandedBack]);
}

async fn only_finished_history_is_trimmed(bench: &Bench) {
    let table = bench.table("t").await;
    let finished = bench.start(table).await;
    bench.succeed(finished).await;
    history::trim(&bench.db, &bench.own_all("node").await).await.unwrap();
    assert_eq!(bench.standing(finished.job_id).await.0, Status::Success);

    bench.sql("UPDATE table_process SET create_time = '2020-01-01 00:00:00', finish_time = NULL").await;
    history::trim(&bench.db, &Authority::Foreground).await.unwrap();
    assert!(
        views::processes::get(&bench.db, finished.job_id).await.is_ok(),
        "a command overruled a server's retention"
    );

    let (running, waiting) = (bench.start(table).await.job_id, bench.submit(table).await);
    bench.trim_everything().await;
    let left = views::processes::list(&bench.db, Default::default(), 10).await.unwrap();
    assert_eq!(left.iter().map(|process| process.process_id).collect::<Vec<_>>(), [waiting, running]);
}
