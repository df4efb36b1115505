//! Particular races and crashes, each at the one step where it matters.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use icesweep_cleanup::journal::{Health, State};
use icesweep_cleanup::{Error, Result};
use icesweep_sample::{Change, DAY_MS, DataFile, now_ms};
use icesweep_settings::Action::{self, CleanOrphanFiles, ExpireSnapshots};

use crate::faults::Fault;
use crate::world::World;

/// Three old snapshots that share no data: rows 0 and 1, then 2 and 3, then 4 and 5.
pub async fn three_snapshots(world: World) -> (World, [i64; 3]) {
    let mut ids = [0; 3];
    for (id, first) in ids.iter_mut().zip([0, 2, 4]) {
        *id = world.writer.lock().await.table.overwrite(first..first + 2).await.unwrap();
    }
    (world, ids)
}

/// Runs `meanwhile` at the first step of this name, and gives that step the fault that it returns.
pub async fn run_with_one<F>(
    world: &World,
    action: Action,
    name: &'static str,
    meanwhile: impl Fn(World) -> F + Send + Sync + 'static,
) -> Result<()>
where
    F: Future<Output = Fault> + Send + 'static,
{
    let was_reached = AtomicBool::new(false);
    let decide = move |world, step: crate::faults::Step| {
        let meanwhile = (step.name == name && !was_reached.swap(true, Ordering::Relaxed)).then(|| meanwhile(world));
        async { futures::future::OptionFuture::from(meanwhile).await.unwrap_or(Fault::None) }
    };
    world.run_with(action, decide).await
}

async fn commit_file(world: World, file: DataFile) -> Fault {
    world.writer.lock().await.table.commit(Change { add: vec![file], ..Change::default() }).await.unwrap();
    Fault::None
}

async fn current_rows(world: &World) -> Vec<i64> {
    world.rows(*world.snapshot_ids().await.last().unwrap()).await
}

#[tokio::test]
async fn a_tag_made_between_plan_and_commit_survives_with_its_files() {
    let (world, [first, _, last]) = three_snapshots(World::new(0)).await;
    let tag = move |world: World| async move {
        world.writer.lock().await.table.tag("late", first).unwrap();
        Fault::None
    };
    run_with_one(&world, ExpireSnapshots, "commit", tag).await.unwrap();
    assert_eq!(world.snapshot_ids().await, [first, last]);
    assert_eq!((world.rows(first).await, world.rows(last).await), (vec![0, 1], vec![4, 5]));
    world.assert_no_garbage().await;
}

#[tokio::test]
async fn a_branch_moved_between_plan_and_commit_survives_with_its_files() {
    let (world, [_, second, last]) = three_snapshots(World::new(0)).await;
    let roll_back = move |world: World| async move {
        world.writer.lock().await.table.set_branch("main", second).unwrap();
        Fault::None
    };
    run_with_one(&world, ExpireSnapshots, "commit", roll_back).await.unwrap();
    assert_eq!(world.snapshot_ids().await, [second, last]);
    assert_eq!(world.rows(second).await, [2, 3]);
    world.assert_no_garbage().await;
}

#[tokio::test]
async fn a_commit_that_times_out_having_landed_is_seen_to_have() {
    let (world, [.., last]) = three_snapshots(World::new(0)).await;
    run_with_one(&world, ExpireSnapshots, "commit", |_| async { Fault::After }).await.unwrap();
    assert_eq!((world.snapshot_ids().await, world.rows(last).await), (vec![last], vec![4, 5]));
    world.assert_no_garbage().await;
}

#[tokio::test]
async fn nothing_is_deleted_while_a_commit_may_land_later_or_never() {
    for fault in [Fault::Late, Fault::Before] {
        let (world, [.., last]) = three_snapshots(World::new(0)).await;
        let before = world.on_disk();
        let outcome = run_with_one(&world, ExpireSnapshots, "commit", move |_| async move { fault }).await;
        assert!(matches!(outcome, Err(Error::CommitUnknown(_))), "{outcome:?}");
        world.run(CleanOrphanFiles).await;
        assert_eq!(world.on_disk(), before);

        world.land_late_calls().await;
        world.run(ExpireSnapshots).await;
        assert_eq!((world.snapshot_ids().await, world.rows(last).await), (vec![last], vec![4, 5]));
        assert_eq!(world.record.lock().unwrap().snapshots_expired, 2);
        world.assert_no_garbage().await;
    }
}

#[tokio::test]
async fn the_next_job_finishes_an_expiry_that_died_after_its_commit_or_amid_its_deletes() {
    for (name, fault) in [("delete", Fault::Before), ("delete", Fault::After), ("settle", Fault::Before)] {
        let (world, [.., last]) = three_snapshots(World::new(0)).await;
        run_with_one(&world, ExpireSnapshots, name, move |_| async move { fault }).await.unwrap_err();
        world.run(ExpireSnapshots).await;
        assert_eq!(world.rows(last).await, [4, 5]);
        assert_eq!(world.record.lock().unwrap().snapshots_expired, 2);
        world.assert_no_garbage().await;
    }
}

#[tokio::test]
async fn an_old_file_committed_between_the_listing_and_the_deletes_stays() {
    let (world, _) = three_snapshots(World::new(0)).await;
    let late = world.writer.lock().await.table.write_rows(6..8).unwrap();
    world.writer.lock().await.table.plant("data/orphan", 1).unwrap();
    run_with_one(&world, CleanOrphanFiles, "record", move |world| commit_file(world, late.clone())).await.unwrap();
    assert_eq!(current_rows(&world).await, [4, 5, 6, 7]);
    world.assert_no_garbage().await;
}

#[tokio::test]
async fn an_old_file_committed_while_the_job_waits_for_its_lease_stays() {
    let (world, _) = three_snapshots(World::new(0)).await;
    let late = world.writer.lock().await.table.write_rows(6..8).unwrap();
    run_with_one(&world, CleanOrphanFiles, "permit", move |world| commit_file(world, late.clone())).await.unwrap();
    assert_eq!(current_rows(&world).await, [4, 5, 6, 7]);
}

#[tokio::test]
async fn a_listing_that_lacks_live_files_stops_the_sweep() {
    let (world, _) = three_snapshots(World::new(0)).await;
    world.writer.lock().await.table.plant("metadata/orphan", 1).unwrap();
    let before = world.on_disk();
    let outcome = run_with_one(&world, CleanOrphanFiles, "walk", |_| async { Fault::After }).await;
    assert!(matches!(outcome, Err(Error::ListingIncomplete { .. })), "{outcome:?}");
    assert_eq!(world.on_disk(), before);
}

#[tokio::test]
async fn a_file_committed_in_the_instant_of_its_deletion_is_restored_or_reported_lost() {
    for (world, report) in [
        (World::new(0).with_trash(), "1 restored from the trash, 0 LOST"),
        (World::new(0), "0 restored from the trash, 1 LOST"),
    ] {
        let (world, _) = three_snapshots(world).await;
        let late = world.writer.lock().await.table.write_rows(6..8).unwrap();
        let outcome =
            run_with_one(&world, CleanOrphanFiles, "delete", move |world| commit_file(world, late.clone())).await;
        assert!(matches!(&outcome, Err(Error::Damage(text)) if text.contains(report)), "{outcome:?}");
        if !world.settings.is_empty() {
            assert_eq!(current_rows(&world).await, [4, 5, 6, 7]);
        }
    }
}

#[tokio::test]
async fn a_purge_puts_back_what_the_table_has_come_to_need() {
    let (world, _) = three_snapshots(World::new(0).with_trash()).await;
    let late = world.writer.lock().await.table.write_rows(6..8).unwrap();
    world.run(CleanOrphanFiles).await;
    commit_file(world.clone(), late).await;
    world.record.lock().unwrap().trash_has_lapsed = true;
    let outcome = world.run_with(Action::PurgeTrash, |_, _| async { Fault::None }).await;
    assert!(matches!(outcome, Err(Error::Damage(_))), "{outcome:?}");
    world.run(Action::PurgeTrash).await;
    assert_eq!(current_rows(&world).await, [4, 5, 6, 7]);
    world.assert_no_garbage().await;
}

#[tokio::test]
async fn a_late_delete_cannot_take_a_restored_file() {
    let (world, _) = three_snapshots(World::new(0).with_trash()).await;
    let orphan = world.writer.lock().await.table.plant("data/orphan", 1).unwrap();
    run_with_one(&world, CleanOrphanFiles, "delete", |_| async { Fault::Repeat }).await.unwrap();
    assert!(!orphan.exists());
    world.run(Action::Restore).await;
    world.land_late_calls().await;
    world.run(CleanOrphanFiles).await;
    assert!(orphan.exists());
}

#[tokio::test]
async fn an_orphan_rewritten_since_it_was_recorded_stays() {
    let (world, _) = three_snapshots(World::new(0)).await;
    let [rewritten, orphan] = {
        let table = &world.writer.lock().await.table;
        ["data/a", "data/b"].map(|path| table.plant(path, 1).unwrap())
    };
    run_with_one(&world, CleanOrphanFiles, "permit", |_| async { Fault::Before }).await.unwrap_err();
    icesweep_sample::set_modified(&rewritten, now_ms()).unwrap();
    world.run(CleanOrphanFiles).await;
    assert_eq!((rewritten.exists(), orphan.exists()), (true, false));
    assert_eq!(world.record.lock().unwrap().files_in(|state| state == State::Kept).len(), 1);
}

#[tokio::test]
async fn damage_is_on_record_though_the_copy_back_fails() {
    let (world, _) = three_snapshots(World::new(0).with_trash()).await;
    let late = world.writer.lock().await.table.write_rows(6..8).unwrap();
    let decide = move |world, step: crate::faults::Step| {
        let late = late.clone();
        async move {
            match step.name {
                "delete" => commit_file(world, late).await,
                "copy" => {
                    assert!(matches!(world.record.lock().unwrap().health[..], [Health::DamagedByCleanup(_)]));
                    Fault::Before
                }
                _ => Fault::None,
            }
        }
    };
    let outcome = world.run_with(CleanOrphanFiles, decide).await;
    assert!(matches!(&outcome, Err(Error::Damage(text)) if text.contains("1 NOT YET RESTORED")), "{outcome:?}");
    world.run(Action::Restore).await;
    assert_eq!(current_rows(&world).await, [4, 5, 6, 7]);
}

#[tokio::test]
async fn damage_is_reported_though_the_journal_takes_no_word_of_it() {
    let (world, _) = three_snapshots(World::new(0).with_trash()).await;
    let late = world.writer.lock().await.table.write_rows(6..8).unwrap();
    let decide = move |world: World, step: crate::faults::Step| {
        let (late, has_settled) = (late.clone(), world.record.lock().unwrap().rows.iter().any(|row| !row.is_open()));
        async move {
            match step.name {
                "delete" => commit_file(world, late).await,
                "health" | "settle" if has_settled => Fault::Before,
                _ => Fault::None,
            }
        }
    };
    let outcome = world.run_with(CleanOrphanFiles, decide).await;
    assert!(matches!(outcome, Err(Error::Damage(_))), "{outcome:?}");
    assert_eq!(current_rows(&world).await, [4, 5, 6, 7]);
}

#[tokio::test]
async fn a_neighbour_that_is_renamed_at_any_step_keeps_its_files() {
    for target in 0.. {
        let (world, _) = three_snapshots(World::new(0)).await;
        world.guests.lock().unwrap().create("a", now_ms() - 10 * DAY_MS);
        let steps = Arc::new(AtomicUsize::new(0));
        let counted = steps.clone();
        let decide = move |world: World, _| {
            if counted.fetch_add(1, Ordering::Relaxed) == target {
                world.guests.lock().unwrap().rename("a", "b");
            }
            async { Fault::None }
        };
        let refusal = world.run_with(CleanOrphanFiles, decide).await.unwrap_err().to_string();
        assert!(refusal.contains("guests.db."), "at step {target}: {refusal}");
        world.assert_nothing_live_is_lost().await;
        if steps.load(Ordering::Relaxed) <= target {
            break;
        }
    }
}

#[tokio::test]
async fn only_a_job_that_would_delete_orphans_runs_a_discovery() {
    let (world, _) = three_snapshots(World::new(0)).await;
    let discoveries = || world.guests.lock().unwrap().discoveries;
    world.run(CleanOrphanFiles).await;
    world.run(ExpireSnapshots).await;
    assert_eq!(discoveries(), 0);

    let orphan = world.writer.lock().await.table.plant("data/orphan", 1).unwrap();
    run_with_one(&world, CleanOrphanFiles, "permit", |_| async { Fault::Before }).await.unwrap_err();
    assert_eq!((discoveries(), orphan.exists()), (1, true));
    world.run(ExpireSnapshots).await;
    assert_eq!((discoveries(), orphan.exists()), (2, false), "an expiry finishes the sweep's batch");
}
