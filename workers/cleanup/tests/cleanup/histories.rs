//! Seeded table histories, cleaned under faults and compared with the model.
//!
//! `TEST_HISTORIES=10000` makes the long run, and `TEST_FIRST_SEED` picks up at a seed that failed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use icesweep_cleanup::Error;
use icesweep_sample::{DAY_MS, now_ms};
use icesweep_settings::Action;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::faults::{FAULTS, Fault, Step};
use crate::leases::{Lapse, LateFile};
use crate::world::World;
use crate::writer::ROW_RETENTION_DAYS;

const COMMITS_DURING_CLEANUP: usize = 3;

/// Old commits, then sometimes young ones. Whatever is written after this is dated now.
async fn history(seed: u64) -> World {
    let mut world = if seed.is_multiple_of(3) { World::new(seed).with_trash() } else { World::new(seed) };
    let settings = [
        ("data-expire.field", "id"),
        ("data-expire.level", "file"),
        ("data-expire.base-on-rule", "CURRENT_TIME"),
        ("data-expire.retention-time", &format!("{ROW_RETENTION_DAYS}d")),
        ("tag.auto-create.trigger.max-delay.minutes", "0"),
    ];
    world.settings.extend(settings.map(|(name, value)| (name.into(), value.into())));
    let mut writer = world.writer.lock().await;
    for _ in 0..writer.random.random_range(4..10) {
        writer.table.clock_ms += DAY_MS;
        writer.act().await;
    }
    writer.table.clock_ms = now_ms() - 4 * DAY_MS;
    for _ in 0..writer.random.random_range(0..2) {
        writer.act().await;
    }
    writer.table.clock_ms = now_ms();
    drop(writer);
    world
}

#[derive(Clone)]
struct Trial {
    /// Which steps count towards `target`.
    counts: fn(&Step) -> bool,
    target: usize,
    fault: Fault,
    /// Whether the job dies at the fault, or only sees one call fail.
    is_crash: bool,
    commits_left: Arc<AtomicUsize>,
    /// With this, the lease may lapse at any step.
    late_file: Option<LateFile>,
    guests_come_and_go: bool,
}

/// Runs one job with one fault, while the writer commits and earlier calls land late. Says whether the fault was reached.
async fn run_trial(world: &World, action: Action, trial: Trial) -> bool {
    let (steps, was_reached) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let reached = was_reached.clone();
    let decide = move |world: World, step: Step| {
        let is_dead = trial.is_crash && trial.fault != Fault::Repeat && reached.load(Ordering::Relaxed);
        let is_target = (trial.counts)(&step) && steps.fetch_add(1, Ordering::Relaxed) == trial.target;
        reached.fetch_or(is_target, Ordering::Relaxed);
        let trial = trial.clone();
        async move {
            if is_dead {
                return Fault::Before;
            }
            let mut lapse = None;
            if let Ok(mut writer) = world.writer.try_lock() {
                // So that icesweep's own snapshots are known before an expiry can take them.
                if step.name == "permit" {
                    writer.catch_up().await;
                }
                if trial.guests_come_and_go && writer.random.random_bool(0.04) {
                    world.guests.lock().unwrap().act(&mut writer.random, now_ms());
                }
                lapse = [Lapse::Outage, Lapse::Freeze]
                    .choose(&mut writer.random)
                    .copied()
                    .filter(|_| writer.random.random_bool(0.04));
                let chance = if step.changes_something() { 0.12 } else { 0.005 };
                if writer.random.random_bool(chance) {
                    world.land_late_calls().await;
                }
                if writer.random.random_bool(chance) && trial.commits_left.load(Ordering::Relaxed) > 0 {
                    trial.commits_left.fetch_sub(1, Ordering::Relaxed);
                    writer.act().await;
                }
            }
            if let Some(late_file) = &trial.late_file {
                late_file.at(&world, &step, lapse).await;
            }
            if is_target { trial.fault } else { Fault::None }
        }
    };
    let outcome = world.run_with(action, decide).await;
    let was_reached = was_reached.load(Ordering::Relaxed);
    world.assert_nothing_live_is_lost().await;
    match &outcome {
        Err(Error::Refused(why)) if why.contains("guests.db.") => {
            assert!(world.guests.lock().unwrap().have_ever_been())
        }
        // A guest may go between the look at its folder and the read of its metadata.
        Err(Error::NeighbourUnreadable { .. }) => assert!(world.guests.lock().unwrap().have_ever_been()),
        other => assert!(other.as_ref().err().is_none_or(Error::is_retryable), "{outcome:?}"),
    }
    was_reached
}

/// Once faults stop, an expiry alone leaks nothing, and a sweep and a purge leave exactly the live files.
async fn recover_and_check(mut world: World, ever_expired: &[i64]) {
    world.land_late_calls().await;
    world.writer.lock().await.catch_up().await;
    world.run(Action::ExpireSnapshots).await;
    let (live, retained) = (world.live().await, world.snapshot_ids().await);
    for id in ever_expired.iter().filter(|id| !retained.contains(id)) {
        let files = world.writer.lock().await.table.files_of(*id);
        assert_eq!(
            files.into_iter().find(|file| file.exists() && !live.contains(file)),
            None,
            "an expiry leaked a file"
        );
    }

    // A commit is what decides an earlier one that never landed.
    world.settings.extend(
        [("clean-orphan-file.min-existing-time-minutes", "0"), ("safety.min-orphan-age", "0")]
            .map(|(k, v)| (k.into(), v.into())),
    );
    let mut writer = world.writer.lock().await;
    writer.table.clock_ms = now_ms() - 6 * DAY_MS;
    for ids in [-4..-2, -2..0] {
        let snapshot = writer.table.append(ids).await.unwrap();
        writer.refs.insert("main".into(), snapshot);
    }
    drop(writer);
    world.run(Action::ExpireSnapshots).await;
    world.record.lock().unwrap().trash_has_lapsed = true;
    world.run(Action::CleanOrphanFiles).await;
    world.assert_no_garbage().await;
}

/// Guests with old files arrive between jobs, and no discovery runs unless a job asks. In the end all are dropped.
async fn entertain_guests(world: &World) {
    for _ in 0..4 {
        let mut writer = world.writer.lock().await;
        world.guests.lock().unwrap().act(&mut writer.random, now_ms() - 10 * DAY_MS);
        let any = *Action::CLEANUPS.choose(&mut writer.random).unwrap();
        let action = if writer.random.random_bool(0.6) { Action::CleanOrphanFiles } else { any };
        let trial = Trial {
            counts: |_| true,
            target: writer.random.random_range(0..120),
            fault: *FAULTS.choose(&mut writer.random).unwrap(),
            is_crash: true,
            commits_left: Arc::default(),
            late_file: None,
            guests_come_and_go: true,
        };
        drop(writer);
        run_trial(world, action, trial).await;
    }
    world.guests.lock().unwrap().drop_all();
}

fn from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Each action is run again and again, with the fault one step further on each time, until a run gets past them all.
#[tokio::test]
async fn no_history_loses_a_live_file_or_keeps_garbage() {
    let first = from_environment("TEST_FIRST_SEED", 0);
    let (mut faults, mut new_snapshots, mut rewrites, mut tags) = (0, 0, 0, 0);
    for seed in first..first + from_environment("TEST_HISTORIES", 40) {
        println!("seed {seed}");
        let world = history(seed).await;
        let snapshots = world.snapshot_ids().await;
        let mut rows = BTreeMap::new();
        // Reading is slow, and the model already shows that no file is lost.
        for id in snapshots.iter().filter(|_| seed.is_multiple_of(10)) {
            rows.insert(*id, world.rows(*id).await);
        }

        let commits_left = Arc::new(AtomicUsize::new(COMMITS_DURING_CLEANUP));
        if seed % 2 == 1 {
            entertain_guests(&world).await;
        }
        let mut actions = Action::CLEANUPS;
        actions.shuffle(&mut world.writer.lock().await.random);
        for action in actions {
            let first_target = world.writer.lock().await.random.random_range(0..4);
            for target in [None].into_iter().chain((first_target..).map(Some)) {
                let mut writer = world.writer.lock().await;
                let (fault, is_crash) = (*FAULTS.choose(&mut writer.random).unwrap(), writer.random.random_bool(0.8));
                let (counts, at): (fn(&Step) -> bool, usize) = match target {
                    None => (|_| true, writer.random.random_range(0..20)),
                    Some(target) => (Step::changes_something, target),
                };
                drop(writer);
                let late_file =
                    if action == Action::CleanOrphanFiles { Some(LateFile::new(&world).await) } else { None };
                let commits_left = commits_left.clone();
                let trial =
                    Trial { counts, target: at, fault, is_crash, commits_left, late_file, guests_come_and_go: false };
                let was_reached = run_trial(&world, action, trial).await;
                faults += usize::from(was_reached);
                if !was_reached && target.is_some() {
                    break;
                }
            }
        }

        for id in world.snapshot_ids().await.iter().filter(|id| rows.contains_key(id)) {
            assert_eq!(world.rows(*id).await, rows[id]);
        }
        let writer = world.writer.lock().await;
        let refs = writer.table.metadata().unwrap()["refs"].clone();
        new_snapshots += writer.adopted;
        rewrites += writer.rewrites;
        tags += refs.as_object().unwrap().keys().filter(|name| name.starts_with("tag-")).count();
        drop(writer);
        recover_and_check(world, &snapshots).await;
    }
    println!("{faults} faults, {new_snapshots} snapshots ({rewrites} of them rewrites) and {tags} tags made");
    assert!(faults > 0 && new_snapshots > rewrites && rewrites > 0 && tags > 0);
}

/// The same history afresh for each step and each fault, so that none is shadowed by an earlier one.
async fn fail_every_step(action: Action, seed: u64) {
    for target in 0.. {
        for fault in FAULTS {
            let world = history(seed).await;
            world
                .writer
                .lock()
                .await
                .table
                .plant("data/orphan", 5)
                .map(|file| icesweep_sample::set_modified(&file, DAY_MS * 9))
                .unwrap()
                .unwrap();
            let snapshots = world.snapshot_ids().await;
            let trial = Trial {
                counts: |_| true,
                target,
                fault,
                is_crash: true,
                commits_left: Arc::default(),
                late_file: None,
                guests_come_and_go: false,
            };
            if !run_trial(&world, action, trial).await {
                assert!(!world.record.lock().unwrap().rows.is_empty(), "this history gave the action nothing to do");
                return;
            }
            recover_and_check(world, &snapshots).await;
        }
    }
}

#[tokio::test]
async fn an_expiry_survives_each_fault_at_each_step() {
    fail_every_step(Action::ExpireSnapshots, 3).await;
}

#[tokio::test]
async fn a_sweep_survives_each_fault_at_each_step() {
    fail_every_step(Action::CleanOrphanFiles, 4).await;
}

#[tokio::test]
async fn a_rewrite_survives_each_fault_at_each_step() {
    fail_every_step(Action::RewriteDataFiles, 1).await;
}
