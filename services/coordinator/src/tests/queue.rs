//! Submitting, claiming, retrying, pausing and listing.

use std::collections::HashSet;

use icesweep_proto::v1::{Directive, JobPulse};

use super::*;
use crate::api::views;
use crate::dispatch::{attempts, claims, completion, recovery, transitions};
use crate::error::Error;
use crate::model::process::ProcessFilter;
use crate::scheduler::pauses::{self, Scope};
use crate::scheduler::submissions;

on_every_database!(
    a_table_runs_one_job_at_a_time_in_order,
    racing_workers_never_share_a_job,
    a_repeated_submit_claim_or_completion_gives_the_same_answer,
    retries_back_off_and_stop_at_the_cap,
    a_huge_message_is_cut_on_a_character_boundary,
    a_cancel_ends_a_waiting_job_and_tells_a_running_one,
    a_pause_refuses_holds_and_stops_deleting_but_not_dry_runs,
    a_foreground_job_is_its_commands_alone,
    pages_neither_skip_nor_repeat_rows_of_one_instant,
    pages_of_several_statuses_are_in_one_order,
);

async fn directive(bench: &Bench, lease: Lease) -> Directive {
    attempts::heartbeat(&bench.db, &JobPulse { lease: Some(lease), ..Default::default() }).await.unwrap()
}

async fn a_table_runs_one_job_at_a_time_in_order(bench: &Bench) {
    let table = bench.table("t").await;
    let (first, second) = (bench.submit(table).await, bench.submit(table).await);
    assert_eq!(bench.standing(first).await, (Status::Pending, 0));
    let lease = bench.claim_one("a").await;
    assert_eq!((lease.job_id, bench.standing(first).await.0), (first, Status::Running));
    assert_eq!(bench.claim("b").await, []);

    bench.succeed(lease).await;
    let finished = views::processes::get(&bench.db, first).await.unwrap();
    let at = |time: Option<_>| icesweep_proto::time::epoch_ms(time.unwrap());
    assert!(finished.status() == Status::Success && at(finished.finish_time) >= at(finished.create_time));
    assert!(
        (at(finished.create_time) - chrono::Utc::now().timestamp_millis()).abs() < 1_800_000,
        "a time zone crept in"
    );
    assert_eq!(bench.claim_one("b").await.job_id, second);
}

async fn racing_workers_never_share_a_job(bench: &Bench) {
    for number in 0..20 {
        let table = bench.table(&format!("t{number}")).await;
        bench.submit(table).await;
        bench.submit(table).await;
    }
    let workers = ["a", "b", "c", "d", "e"];
    let jobs = futures::future::join_all(workers.map(|worker| bench.claim(worker))).await.concat();
    let tables: HashSet<String> = jobs.iter().map(|job| job.source.clone().unwrap().name).collect();
    assert_eq!((jobs.len(), tables.len()), (20, 20));
}

async fn a_repeated_submit_claim_or_completion_gives_the_same_answer(bench: &Bench) {
    let table = bench.table("t").await;
    let submit = async |dry_run| {
        let mut new = NewProcess { request_id: Some("once".into()), ..bench.new_process(table).await };
        new.parameters.dry_run = dry_run;
        submissions::submit(&bench.db, &new).await
    };
    let (first, again) = tokio::join!(submit(false), submit(false));
    assert_eq!(first.unwrap(), again.unwrap());
    assert!(matches!(submit(true).await, Err(Error::Invalid(_))));

    let jobs = bench.claim("a").await;
    let again = bench.claim("a").await;
    // Only the time differs: the worker compares it with its own clock, so each reply must have a fresh one.
    let claimed_at = |jobs: &[Job]| icesweep_proto::time::epoch_ms(jobs[0].claim_time.unwrap());
    assert!(claimed_at(&again) >= claimed_at(&jobs));
    assert_eq!(Vec::from_iter(again.into_iter().map(|job| Job { claim_time: jobs[0].claim_time, ..job })), jobs);
    let lease = jobs[0].lease.unwrap();
    assert_eq!(claims::claim(&bench.db, &bench.turns, "a", &capacity(1, 0), &[lease], None).await.unwrap(), []);

    let failure = completion(lease, Outcome::Failed, Failure::Retryable, "busy");
    completion::complete(&bench.db, &failure).await.unwrap();
    completion::complete(&bench.db, &failure).await.unwrap();
    assert_eq!(bench.standing(lease.job_id).await, (Status::Pending, 1));
}

async fn retries_back_off_and_stop_at_the_cap(bench: &Bench) {
    let id = bench.submit(bench.table("t").await).await;
    for attempt in 1..=4 {
        let lease = bench.claim_one("a").await;
        assert_eq!(lease, Lease { job_id: id, attempt, ..Lease::default() });
        completion::complete(&bench.db, &completion(lease, Outcome::Failed, Failure::Retryable, "busy")).await.unwrap();
        assert_eq!(bench.claim("a").await, []);
        bench.sql("UPDATE table_process SET ready_at = 0").await;
        bench.sql("UPDATE table_lock SET ready_at = 0").await;
    }
    assert_eq!(bench.standing(id).await, (Status::Failed, 3));
    assert_eq!(views::processes::get(&bench.db, id).await.unwrap().fail_message, "busy");
    assert_eq!(bench.claim("a").await, []);
}

async fn a_huge_message_is_cut_on_a_character_boundary(bench: &Bench) {
    let lease = bench.start(bench.table("t").await).await;
    let message = format!("';--\0{}", "🧊é".repeat(200_000));
    completion::complete(&bench.db, &completion(lease, Outcome::Failed, Failure::Unspecified, &message)).await.unwrap();
    let process = views::processes::get(&bench.db, lease.job_id).await.unwrap();
    assert_eq!(process.fail_message, format!("';--\u{fffd}{}🧊", "🧊é".repeat(1_997)));
    assert_eq!((process.status(), process.retry_number), (Status::Failed, 0));
}

async fn a_cancel_ends_a_waiting_job_and_tells_a_running_one(bench: &Bench) {
    let table = bench.table("t").await;
    let running = bench.start(table).await;
    let waiting = bench.submit(table).await;
    for id in [running.job_id, waiting, waiting] {
        transitions::cancel(&bench.db, id).await.unwrap();
    }
    assert_eq!(bench.standing(waiting).await.0, Status::Canceled);
    assert_eq!(
        (bench.standing(running.job_id).await.0, directive(bench, running).await),
        (Status::Canceling, Directive::Cancel)
    );
    completion::complete(&bench.db, &completion(running, Outcome::Canceled, Failure::Unspecified, "")).await.unwrap();
    assert_eq!(bench.standing(running.job_id).await, (Status::Canceled, 0));
    assert_eq!(bench.claim("b").await, []);
}

async fn a_pause_refuses_holds_and_stops_deleting_but_not_dry_runs(bench: &Bench) {
    let table = bench.table("t").await;
    let running = bench.start(table).await;
    pauses::pause(&bench.db, &Scope::Everything, "audit").await.unwrap();
    assert_eq!(directive(bench, running).await, Directive::Pause);
    completion::complete(&bench.db, &completion(running, Outcome::HandedBack, Failure::Unspecified, "")).await.unwrap();
    assert_eq!(bench.claim("a").await, []);

    let mut new = bench.new_process(table).await;
    assert!(
        submissions::submit(&bench.db, &new)
            .await
            .unwrap_err()
            .to_string()
            .starts_with("the cluster is paused (audit)")
    );
    new.parameters.dry_run = true;
    let dry_run = submissions::submit(&bench.db, &new).await.unwrap();
    let lease = bench.claim_one("a").await;
    assert_eq!((lease.job_id, directive(bench, lease).await), (dry_run, Directive::Unspecified));
    bench.succeed(lease).await;

    pauses::resume(&bench.db, &Scope::Everything).await.unwrap();
    assert_eq!(bench.claim_one("a").await, Lease { attempt: 2, ..running });
    assert_eq!(bench.standing(running.job_id).await, (Status::Running, 0));
}

async fn a_foreground_job_is_its_commands_alone(bench: &Bench) {
    let table = bench.table("t").await;
    let queued = bench.submit(table).await;
    let own = NewProcess { foreground_node: Some("cli".into()), ..bench.new_process(table).await };
    submissions::submit(&bench.db, &own).await.unwrap();
    let jobs = claims::claim(&bench.db, &bench.turns, "cli", &capacity(5, 0), &[], Some("cli")).await.unwrap();
    assert_eq!(jobs.iter().map(|job| job.lease.unwrap().job_id).collect::<Vec<_>>(), [own.process_id]);

    recovery::expel(&bench.db, "cli").await.unwrap();
    assert_eq!(bench.standing(own.process_id).await.0, Status::Canceled);
    assert_eq!(bench.claim_one("a").await.job_id, queued);
}

async fn pages_neither_skip_nor_repeat_rows_of_one_instant(bench: &Bench) {
    for (id, time) in [(1, "00:00:01"), (2, "00:00:01.000"), (3, "00:00:01"), (4, "00:00:00.999"), (5, "00:00:01.001")]
    {
        bench
            .sql(&format!(
                "INSERT INTO table_process (process_id, table_id, status, process_type, create_time)
                 VALUES ({id}, 1, 'SUCCESS', 'X', '2024-01-01 {time}')"
            ))
            .await;
    }
    let (mut seen, mut after) = (Vec::new(), None);
    while let Some(next) =
        views::processes::list(&bench.db, ProcessFilter { after, ..Default::default() }, 1).await.unwrap().pop()
    {
        seen.push(next.process_id);
        after = Some((icesweep_proto::time::epoch_ms(next.create_time.unwrap()), next.process_id));
        assert!(seen.len() <= 5);
    }
    assert_eq!(seen, [5, 3, 2, 1, 4]);
}

async fn pages_of_several_statuses_are_in_one_order(bench: &Bench) {
    for id in 0..12 {
        let (status, kind) = (["PENDING", "SUCCESS", "UNKNOWN", "FAILED"][id % 4], ["X", "Y"][id / 8]);
        bench
            .sql(&format!(
                "INSERT INTO table_process (process_id, table_id, status, process_type, create_time)
                 VALUES ({id}, 1, '{status}', '{kind}', '2024-01-01 00:00:0{}')",
                id / 3
            ))
            .await;
    }
    for table_id in [None, Some(1)] {
        let (mut seen, mut after) = (Vec::new(), None);
        for _ in 0..3 {
            let statuses = [Status::Success, Status::Submitted, Status::Pending, Status::Success];
            let statuses = statuses.into_iter().map(views::processes::status_from).collect();
            let filter =
                ProcessFilter { table_id, statuses, process_type: Some("X".into()), after, ..Default::default() };
            for next in views::processes::list(&bench.db, filter, 4).await.unwrap() {
                seen.push(next.process_id);
                after = Some((icesweep_proto::time::epoch_ms(next.create_time.unwrap()), next.process_id));
            }
        }
        assert_eq!(seen, [6, 5, 4, 2, 1, 0]);
    }
}
