//! Processes that are split into tasks.

use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::process_file::Kind;
use icesweep_proto::v1::read_journal_request::Selection;
use icesweep_proto::v1::task::State;
use icesweep_proto::v1::*;

use super::*;
use crate::dispatch::tasks::splits;
use crate::dispatch::{attempts, completion, journal, transitions};
use crate::error::Error;
use crate::scheduler::pauses::{self, Scope};

on_every_database!(
    tasks_run_without_the_table_and_are_committed_in_batches,
    a_lost_worker_costs_only_its_running_task,
    a_task_that_keeps_failing_brings_its_process_back_at_once,
    a_plan_that_was_not_saved_whole_starts_no_task,
    the_files_of_a_task_are_nobodys_to_settle_until_it_is,
    a_second_rewrite_waits_and_holds_up_nothing,
    a_pause_holds_tasks_and_any_end_of_the_process_cancels_them,
    a_worker_of_the_first_release_gets_only_what_it_knows,
);

impl Bench {
    async fn submit_rewrite(&self, table_id: i64, scheduled: bool) -> i64 {
        let parameters = Parameters::of(Action::RewriteDataFiles);
        submissions::submit(&self.db, &NewProcess { parameters, scheduled, ..self.new_process(table_id).await })
            .await
            .unwrap()
    }

    /// A scheduled rewrite of the table `t`, with so many tasks. Returns the table and the process.
    async fn split(&self, count: u8) -> (i64, i64) {
        let table_id = self.table("t").await;
        let process_id = self.submit_rewrite(table_id, true).await;
        let lease = self.claim_one("planner").await;
        self.open(lease).await;
        for _ in 0..2 {
            splits::save(&self.db, saving(lease, 0..count, true)).await.unwrap();
        }
        self.await_tasks(lease).await;
        (table_id, process_id)
    }

    async fn open(&self, lease: Lease) -> OpenTableResponse {
        let report = TableReport {
            uuid: "uuid".into(),
            location: "/lake/t".into(),
            table: "/lake/t".into(),
            ..Default::default()
        };
        attempts::open_table(&self.db, lease, &report, &[]).await.unwrap()
    }

    async fn await_tasks(&self, lease: Lease) {
        let request = completion(lease, Outcome::Succeeded, Failure::Unspecified, "");
        completion::complete(&self.db, &CompleteRequest { awaits_tasks: true, ..request }).await.unwrap();
    }

    async fn finish_task(&self, lease: Lease) -> crate::error::Result<()> {
        let request = completion(lease, Outcome::Succeeded, Failure::Unspecified, "");
        completion::complete(&self.db, &CompleteRequest { task_result: vec![lease.attempt as u8], ..request }).await
    }

    async fn claim_as(&self, worker: &str, capacity: Capacity, running: &[Lease]) -> Vec<Job> {
        claims::claim(&self.db, &self.turns, worker, &capacity, running, None).await.unwrap()
    }

    /// With one slot.
    async fn claim_next(&self, worker: &str) -> Lease {
        self.claim_as(worker, capacity(1, 0), &[]).await.remove(0).lease.unwrap()
    }

    async fn read_tasks(&self, lease: Lease) -> ReadTasksResponse {
        splits::read(&self.db, ReadTasksRequest { lease: Some(lease), ..Default::default() }).await.unwrap()
    }

    async fn states(&self, process_id: i64) -> Vec<State> {
        views::processes::get(&self.db, process_id).await.unwrap().tasks.iter().map(Task::state).collect()
    }

    async fn reserve(&self, lease: Lease) -> i64 {
        let files =
            vec![ProcessFile { path: "/lake/t/data/new".into(), kind: Kind::Reserved.into(), ..Default::default() }];
        let batch = Batch { table_uuid: "uuid".into(), table_location: "/lake/t".into(), files, ..Default::default() };
        let request = JournalRequest { lease: Some(lease), sequence: 1, batch: Some(batch), plan_only: false };
        journal::record_batch(&self.db, request).await.unwrap().batch_id
    }

    async fn first_batch(&self, lease: Lease, selection: Selection) -> i64 {
        let (table_uuid, table_location) = ("uuid".into(), "/lake/t".into());
        let request = ReadJournalRequest {
            lease: Some(lease),
            selection: selection.into(),
            table_uuid,
            table_location,
            ..Default::default()
        };
        journal::read_journal(&self.db, &request).await.unwrap().batch_id
    }

    async fn directive(&self, lease: Lease) -> Directive {
        attempts::heartbeat(&self.db, &JobPulse { lease: Some(lease), ..Default::default() }).await.unwrap()
    }
}

fn saving(lease: Lease, numbers: std::ops::Range<u8>, is_last: bool) -> SaveTasksRequest {
    SaveTasksRequest {
        lease: Some(lease),
        offset: numbers.start.into(),
        tasks: numbers.map(|number| NewTask { work: vec![number], ..Default::default() }).collect(),
        split: is_last.then(|| Split { snapshot_id: 77, terms: b"terms".into(), ledger: b"first".into() }),
    }
}

async fn tasks_run_without_the_table_and_are_committed_in_batches(bench: &Bench) {
    let (table_id, id) = bench.split(11).await;
    bench.reconcile(true).await;
    assert_eq!(bench.standing(id).await, (Status::Running, 0));
    let job = bench.claim("a").await.remove(0);
    assert!(matches!(&job.work, Some(Work::Task(work)) if work.terms == b"terms" && work.work == [0]));
    assert_eq!(bench.claim("a").await[0].lease, job.lease, "its reply may have been lost");
    let queue = views::overview::queue(&bench.db).await.unwrap();
    assert_eq!((queue.running_count, queue.ready_task_count, queue.running_task_count), (0, 10, 1));

    bench.submit(table_id).await;
    let sweep = bench.claim_next("b").await;
    assert_eq!((sweep.task, bench.open(sweep).await.held_snapshot_ids), (0, vec![77]));
    bench.succeed(sweep).await;

    bench.finish_task(job.lease.unwrap()).await.unwrap();
    let second = bench.claim_next("a").await;
    bench.finish_task(second).await.unwrap();
    let commit = bench.claim_next("a").await;
    let standing = bench.read_tasks(commit).await;
    assert_eq!((commit.task, standing.has_open_tasks), (0, true));
    assert_eq!(Vec::from_iter(standing.results), [(1, vec![1]), (2, vec![2])]);
    let request = SettleTasksRequest {
        lease: Some(commit),
        ledger: b"next".into(),
        committed: vec![1],
        overtaken: vec![2],
        cancel: false,
    };
    splits::settle(&bench.db, request).await.unwrap();
    assert_eq!(bench.read_tasks(commit).await.split.unwrap().ledger, b"next");
    bench.await_tasks(commit).await;
    assert_eq!(bench.states(id).await[..3], [State::Committed, State::Overtaken, State::Waiting]);
    assert_eq!(bench.claim_next("a").await.task, 3);
}

async fn a_lost_worker_costs_only_its_running_task(bench: &Bench) {
    let (_, id) = bench.split(30).await;
    bench.finish_task(bench.claim_next("a").await).await.unwrap();
    let lost = bench.claim_next("a").await;
    bench.sql("UPDATE process_task SET lease_until = 1").await;
    bench.reconcile(false).await;
    assert_eq!(bench.states(id).await[..2], [State::Written, State::Running]);
    bench.reconcile(true).await;

    let again = bench.claim_next("b").await;
    assert_eq!((again.task, again.attempt, bench.standing(id).await), (2, 3, (Status::Running, 0)));
    assert_eq!(
        [bench.directive(lost).await, bench.directive(again).await],
        [Directive::Revoked, Directive::Unspecified]
    );
    assert!(matches!(bench.finish_task(lost).await, Err(Error::StaleAttempt(..))));
    for _ in 0..2 {
        bench.finish_task(again).await.unwrap();
    }
    assert_eq!(bench.states(id).await[..3], [State::Written, State::Written, State::Waiting]);
}

async fn a_task_that_keeps_failing_brings_its_process_back_at_once(bench: &Bench) {
    bench.split(30).await;
    let lease = bench.claim_next("a").await;
    completion::complete(&bench.db, &completion(lease, Outcome::HandedBack, Failure::Unspecified, "")).await.unwrap();
    for _ in 0..4 {
        let lease = bench.claim_next("a").await;
        assert_eq!(lease.task, 1);
        completion::complete(&bench.db, &completion(lease, Outcome::Failed, Failure::Retryable, "down")).await.unwrap();
        bench.sql("UPDATE process_task SET ready_at = 0").await;
    }
    let lease = bench.claim_next("a").await;
    assert_eq!(bench.read_tasks(lease).await.failure, "task 1 failed: down");

    // A retry that comes after the split was given up plans anew, and is not to blame for that.
    splits::settle(&bench.db, SettleTasksRequest { lease: Some(lease), cancel: true, ..Default::default() })
        .await
        .unwrap();
    splits::save(&bench.db, saving(lease, 0..1, true)).await.unwrap();
    assert_eq!(bench.read_tasks(lease).await.failure, "");
}

async fn a_plan_that_was_not_saved_whole_starts_no_task(bench: &Bench) {
    let id = bench.submit_rewrite(bench.table("t").await, false).await;
    splits::save(&bench.db, saving(bench.claim_one("a").await, 0..5, false)).await.unwrap();
    assert_eq!((bench.claim("b").await.len(), bench.states(id).await.len()), (0, 0));
    bench.lapse_leases().await;
    bench.reconcile(true).await;

    let lease = bench.claim_one("b").await;
    for (numbers, is_last) in [(0..2, false), (0..2, false), (2..3, true)] {
        splits::save(&bench.db, saving(lease, numbers, is_last)).await.unwrap();
    }
    bench.await_tasks(lease).await;
    assert_eq!((bench.states(id).await, bench.standing(id).await), (vec![State::Waiting; 3], (Status::Running, 0)));
}

async fn the_files_of_a_task_are_nobodys_to_settle_until_it_is(bench: &Bench) {
    let (table_id, id) = bench.split(30).await;
    let (written, lost) = (bench.claim_next("a").await, bench.claim_next("b").await);
    let batches = [bench.reserve(written).await, bench.reserve(lost).await];
    bench.finish_task(written).await.unwrap();
    bench.submit(table_id).await;
    let sweep = bench.claim_next("c").await;
    let seen = async || {
        [bench.first_batch(sweep, Selection::Unsettled).await, bench.first_batch(sweep, Selection::OfTasks).await]
    };
    assert_eq!(seen().await, [0, batches[0]]);

    completion::dismiss_worker(&bench.db, "b", "gone").await.unwrap();
    assert_eq!(bench.claim_next("d").await.task, lost.task);
    assert_eq!(seen().await, [batches[1], batches[0]]);
    transitions::cancel(&bench.db, id).await.unwrap();
    assert_eq!(seen().await, [batches[0], 0]);
}

async fn a_second_rewrite_waits_and_holds_up_nothing(bench: &Bench) {
    let (table_id, first) = bench.split(1).await;
    let second = bench.submit_rewrite(table_id, false).await;
    bench.finish_task(bench.claim_next("a").await).await.unwrap();
    bench.reconcile(true).await;

    let commit = bench.claim_next("a").await;
    assert_eq!((commit.job_id, bench.standing(second).await.0), (first, Status::Pending));
    bench.succeed(commit).await;
    assert_eq!(bench.claim_next("a").await.job_id, second);
}

async fn a_pause_holds_tasks_and_any_end_of_the_process_cancels_them(bench: &Bench) {
    let (table_id, id) = bench.split(2).await;
    let running = bench.claim_next("a").await;
    pauses::pause(&bench.db, &Scope::Table(table_id), "").await.unwrap();
    assert_eq!((bench.directive(running).await, bench.claim("b").await.len()), (Directive::Pause, 0));
    pauses::resume(&bench.db, &Scope::Table(table_id)).await.unwrap();
    assert_eq!(bench.claim_next("b").await.task, 2);

    bench.sql("UPDATE table_process SET status = 'KILLED'").await;
    bench.reconcile(true).await;
    assert_eq!(
        (bench.states(id).await, bench.directive(running).await),
        (vec![State::Canceled; 2], Directive::Revoked)
    );
    bench.trim_everything().await;
    assert_eq!(crate::db::queries::tasks::counts(&bench.db.pool, id).await.unwrap().all, 0);
}

async fn a_worker_of_the_first_release_gets_only_what_it_knows(bench: &Bench) {
    let old = async || {
        let capacity = Capacity { takes_task: false, abilities: Abilities::of(&[]), ..capacity(9, 0) };
        let jobs = bench.claim_as("old", capacity, &[]).await;
        for job in &jobs {
            bench.succeed(job.lease.unwrap()).await;
        }
        Vec::from_iter(jobs.iter().map(|job| job.lease.unwrap().job_id))
    };
    let (table_id, id) = bench.split(2).await;
    bench.reserve(bench.claim_next("new").await).await;
    let other = bench.table("other").await;
    let (beside_rewrite, _, behind_rewrite) =
        (bench.submit(table_id).await, bench.submit_rewrite(other, false).await, bench.submit(other).await);
    let plain = bench.submit(bench.table("plain").await).await;
    assert_eq!(old().await, [plain]);
    // No newer worker has come for a long time.
    bench.sql("UPDATE table_process SET ready_at = 1").await;
    assert_eq!(old().await, [behind_rewrite]);

    transitions::cancel(&bench.db, id).await.unwrap();
    assert_eq!(old().await, [0; 0], "the rewrite has left a batch");
    bench.sql("UPDATE journal_batch SET state = 'SETTLED'").await;
    assert_eq!(old().await, [beside_rewrite]);
}
