//! What stays and what goes at the edges: inherited batches, lagging hints, links and outside files.

use std::fs;

use icesweep_sample::{Change, files_below, now_ms, set_modified};
use icesweep_settings::Action::{CleanOrphanFiles, ExpireSnapshots, Restore};

use crate::faults::Fault;
use crate::races::{run_with_one, three_snapshots};
use crate::world::World;

#[tokio::test]
async fn an_inherited_batch_is_judged_by_todays_orphan_age() {
    let (world, _) = three_snapshots(World::new(0)).await;
    let [young, old] = {
        let table = &world.writer.lock().await.table;
        ["data/young", "data/old"].map(|path| table.plant(path, 1).unwrap())
    };
    set_modified(&young, now_ms() - 60_000).unwrap();
    let mut reckless = world.clone();
    reckless.settings.extend(
        ["clean-orphan-file.min-existing-time-minutes", "safety.min-orphan-age"].map(|name| (name.into(), "0".into())),
    );
    run_with_one(&reckless, CleanOrphanFiles, "permit", |_| async { Fault::Before }).await.unwrap_err();
    world.run(ExpireSnapshots).await;
    assert_eq!((young.exists(), old.exists()), (true, false));
}

#[tokio::test]
async fn an_inherited_batch_goes_to_the_trash_that_the_table_has_since_been_given() {
    let (world, [first, ..]) = three_snapshots(World::new(0)).await;
    run_with_one(&world, ExpireSnapshots, "commit", |_| async { Fault::Before }).await.unwrap_err();
    let world = world.with_trash();
    let files = world.writer.lock().await.table.files_of(first);
    world.run(ExpireSnapshots).await;
    assert!(!files.iter().any(|file| file.exists()));
    world.run(Restore).await;
    assert!(files.iter().all(|file| file.exists()));
}

#[tokio::test]
async fn the_versions_between_a_lagging_hint_and_the_head_stay() {
    let (world, _) = three_snapshots(World::new(0)).await;
    world.writer.lock().await.table.edit(|metadata| metadata["metadata-log"].as_array_mut().unwrap().clear()).unwrap();
    fs::write(world.folder.join("metadata/version-hint.text"), "3\n").unwrap();
    world.run(CleanOrphanFiles).await;
    let exists = |version| world.folder.join(format!("metadata/v{version}.metadata.json")).exists();
    assert_eq!([1, 2, 3, 4, 5].map(exists), [false, false, true, true, true]);
}

#[tokio::test]
async fn the_target_of_a_live_link_outside_the_swept_folders_stays() {
    let world = World::new(0);
    let mut writer = world.writer.lock().await;
    let target = writer.table.write_rows(0..2).unwrap();
    let link = world.folder.join("imported.parquet");
    std::os::unix::fs::symlink(target.file_path(), &link).unwrap();
    let snapshot = writer
        .table
        .commit(Change { add: vec![icesweep_sample::at_path(&target, &link).unwrap()], ..Change::default() })
        .await
        .unwrap();
    let orphan = writer.table.plant("data/orphan", 1).unwrap();
    drop(writer);
    world.run(CleanOrphanFiles).await;
    assert_eq!((world.rows(snapshot).await, orphan.exists()), (vec![0, 1], false));
}

#[tokio::test]
async fn an_allowed_outside_file_goes_though_a_live_one_has_its_name() {
    let mut world = World::new(0);
    let outside = world.folder.with_file_name("imported");
    world.settings.insert("safety.allowed-outside-locations".into(), outside.display().to_string());
    let mut writer = world.writer.lock().await;
    let (mut remove, mut snapshot) = (Vec::new(), 0);
    for day in 0..2 {
        let (rows, path) =
            (writer.table.write_rows(day..day + 1).unwrap(), outside.join(format!("day={day}/000000_0")));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(rows.file_path(), &path).unwrap();
        let add = vec![icesweep_sample::at_path(&rows, &path).unwrap()];
        snapshot = writer.table.commit(Change { add: add.clone(), remove, ..Change::default() }).await.unwrap();
        remove = add;
    }
    drop(writer);
    world.run(ExpireSnapshots).await;
    assert_eq!(files_below(&outside).unwrap().keys().collect::<Vec<_>>(), [&outside.join("day=1/000000_0")]);
    assert_eq!(world.rows(snapshot).await, [1]);
}
