//! What the guards remember: former tables, discoveries, damage, and the time.

use icesweep_proto::v1::former_table::Fate;
use icesweep_proto::v1::{
    AwaitDiscoveryRequest, Catalog, Errand as InspectionKind, ErrandResult, ReportDamageRequest, TableReport,
};
use sea_orm::EntityTrait;

use super::*;
use crate::api::views;
use crate::cluster::membership;
use crate::db::entity::{lock, node, schedule};
use crate::db::queries::search;
use crate::dispatch::{attempts, completion};
use crate::inventory::config_file::declared::{self, Declared};
use crate::inventory::inspection_queue::{self, NewInspection};
use crate::inventory::{catalogs, damage, discovery, freshness, neighbours};
use crate::scheduler::clock_jumps;
use crate::tests::discovery::{begin_discovery, catalog, discover, report};

on_every_database!(
    a_vanished_table_counts_as_dropped_only_after_a_later_complete_discovery,
    a_renamed_table_answers_for_the_folders_that_it_used_to_write_to,
    the_tables_of_a_removed_or_replaced_catalog_stay_until_they_are_seen_again,
    a_table_whose_name_is_too_long_is_still_a_neighbour,
    a_sweep_awaits_the_catalogs_that_may_share_its_store,
    damage_follows_a_rename_and_only_a_later_verification_clears_it,
    times_from_a_clock_that_was_ahead_become_due,
);

fn table(name: &str, uuid: &str, location: &str) -> TableReport {
    TableReport { uuid: uuid.into(), ..report(name, location, &[]) }
}

fn guest(name: &str) -> TableReport {
    TableReport { write_locations: vec!["/w/host/data/guest".into()], ..table(name, "1", "/w/guest") }
}

fn gone(name: &str) -> TableReport {
    TableReport { gone: true, ..report(name, "", &[]) }
}

/// The neighbours of `/w/host`, and its former ones.
async fn around_host(bench: &Bench) -> (Vec<String>, Vec<(String, Fate)>) {
    let found = neighbours::find(&bench.db, 0, &["/w/host"]).await.unwrap();
    let former = found.former_tables.iter().map(|former| (former.name.clone(), former.fate()));
    (found.neighbours.into_iter().map(|table| table.name).collect(), former.collect())
}

fn only_former(fate: Fate) -> (Vec<String>, Vec<(String, Fate)>) {
    (Vec::new(), vec![("Lake.db.a".to_owned(), fate)])
}

async fn a_vanished_table_counts_as_dropped_only_after_a_later_complete_discovery(bench: &Bench) {
    for reports in [[gone("a")], [table("a", "2", "/w/elsewhere")]] {
        discover(bench, &[guest("a")], Outcome::Succeeded).await;
        let lease = begin_discovery(bench).await.lease.unwrap();
        bench.sql("UPDATE errand SET created_at = created_at - 10").await;
        discovery::report_tables(&bench.db, lease, &reports).await.unwrap();
        bench.succeed(lease).await;
        assert_eq!(around_host(bench).await, only_former(Fate::Vanished));

        discover(bench, &[], Outcome::Failed).await;
        let lease = begin_discovery(bench).await.lease.unwrap();
        let errand_result = Some(ErrandResult { result: None, unread_tables: [("/".into(), "denied".into())].into() });
        let end = CompleteRequest { errand_result, ..completion(lease, Outcome::Succeeded, Failure::Unspecified, "") };
        completion::complete(&bench.db, &end).await.unwrap();
        assert_eq!(around_host(bench).await, only_former(Fate::Vanished));

        discover(bench, &[], Outcome::Succeeded).await;
        assert_eq!(around_host(bench).await, only_former(Fate::Dropped));
    }
    discover(bench, &[table("copy", "1", "/w/copy")], Outcome::Succeeded).await;
    let moved = (vec!["Lake.db.copy".to_owned()], Vec::new());
    assert_eq!(around_host(bench).await, moved, "a UUID that a catalog lists is not dead, and may need its old files");
}

async fn a_renamed_table_answers_for_the_folders_that_it_used_to_write_to(bench: &Bench) {
    discover(bench, &[guest("a")], Outcome::Succeeded).await;
    discover(bench, &[gone("a"), table("b", "1", "/w/guest")], Outcome::Succeeded).await;
    discover(bench, &[], Outcome::Succeeded).await;
    bench.sql("UPDATE former_table SET vanished_at = 1").await;
    bench.trim_everything().await;
    assert_eq!(around_host(bench).await, (vec!["Lake.db.b".to_owned()], Vec::new()));

    discover(bench, &[gone("b")], Outcome::Succeeded).await;
    discover(bench, &[], Outcome::Succeeded).await;
    assert_eq!(around_host(bench).await.1, [("Lake.db.b".to_owned(), Fate::Dropped)]);
    bench.sql("UPDATE former_table SET vanished_at = 1").await;
    bench.trim_everything().await;
    assert_eq!(around_host(bench).await, Default::default());
}

async fn the_tables_of_a_removed_or_replaced_catalog_stay_until_they_are_seen_again(bench: &Bench) {
    discover(bench, &[TableReport { excluded: true, ..guest("a") }], Outcome::Succeeded).await;
    catalogs::remove(&bench.db, "Lake").await.unwrap();
    assert_eq!(around_host(bench).await, only_former(Fate::Unreachable));
    for _ in 0..2 {
        discover(bench, &[], Outcome::Succeeded).await;
    }
    assert_eq!(around_host(bench).await, only_former(Fate::Unreachable), "a namesake may be another catalog");
    discover(bench, &[guest("a")], Outcome::Succeeded).await;
    assert_eq!(around_host(bench).await, (vec!["Lake.db.a".to_owned()], Vec::new()));

    for (uri, is_same) in [("postgres://me:rotated@db/x", true), ("postgres://me:rotated@other/x", false)] {
        let catalogs = vec![Catalog { uri: uri.into(), ..catalog() }];
        declared::apply(&bench.db, &Declared { catalogs, ..Declared::default() }).await.unwrap();
        assert_eq!(around_host(bench).await != only_former(Fate::Unreachable), is_same);
    }
}

async fn a_table_whose_name_is_too_long_is_still_a_neighbour(bench: &Bench) {
    discover(bench, &[guest(&"long".repeat(65))], Outcome::Succeeded).await;
    assert_eq!(around_host(bench).await.1, [(format!("Lake.db.{}", "long".repeat(65)), Fate::Unreachable)]);
}

async fn a_sweep_awaits_the_catalogs_that_may_share_its_store(bench: &Bench) {
    catalogs::add(&bench.db, &catalog()).await.unwrap();
    let lease = bench.start(bench.table("t").await).await;
    let awaited = async |folder: &str| {
        let request = AwaitDiscoveryRequest { lease: Some(lease), folders: vec![folder.into()], ..Default::default() };
        let (demand, _) = attempts::demand_discovery(&bench.db, &request).await.unwrap();
        freshness::discoveries_for(&bench.db, &demand).await.unwrap().awaited
    };
    let make_stale = async || bench.sql("UPDATE catalog_discovery SET started_at = 1, ended_at = 2").await;
    assert_eq!(awaited("/lake/t").await, ["Lake"], "it has never been discovered");
    discover(bench, &[], Outcome::Succeeded).await;
    assert!(awaited("/lake/t").await.is_empty());
    make_stale().await;
    assert_eq!(awaited("/lake/t").await, ["Lake"], "nothing shows where an empty catalog's tables go");

    discover(bench, &[table("a", "1", "s3://b/a")], Outcome::Succeeded).await;
    make_stale().await;
    assert!(awaited("/lake/t").await.is_empty() && awaited("s3://b2/t").await.is_empty());
    assert_eq!(awaited("s3://b/t").await, ["Lake"]);

    for inspection_id in [1, 2] {
        freshness::discover_soon(&bench.db, "Lake", inspection_id, None).await.unwrap();
    }
    assert_eq!(bench.claim_one("a").await.job_id, 1, "all who wait share one discovery");
}

async fn damage_follows_a_rename_and_only_a_later_verification_clears_it(bench: &Bench) {
    let id = discover(bench, &[table("a", "1", "/w/t")], Outcome::Succeeded).await[0];
    let begin_verification = async |name: &str| {
        let (inspection_id, address) = (bench.ids.next().await.unwrap(), ("Lake", "db", name));
        let new = NewInspection {
            inspection_id,
            kind: InspectionKind::Verify,
            address,
            settings: Default::default(),
            foreground_node: None,
        };
        inspection_queue::add(&bench.db, &new).await.unwrap();
        bench.claim_one(&format!("verifier of {name}")).await
    };
    let tell = async |lease: Lease, name: &str, damage: &str| {
        let (lease, table) = (Some(lease), Some(table(name, "1", "/w/t")));
        attempts::report_damage(&bench.db, &ReportDamageRequest { lease, table, damage: damage.into(), pause: false })
            .await
            .unwrap();
    };
    let shown = async || {
        let tables = views::tables::describe(&bench.db, search::tables_after(&bench.db, None, 0, 9).await.unwrap())
            .await
            .unwrap();
        let count = damage::damaged_tables(&bench.db).await.unwrap().len();
        (tables.into_iter().map(|table| (table.name, table.unhealthy, table.damage)).collect::<Vec<_>>(), count)
    };
    let early = begin_verification("a").await;
    bench.sql("UPDATE errand SET created_at = created_at - 10").await;
    let sweep = bench.start(id).await;
    tell(sweep, "a", "f is missing").await;
    tell(early, "a", "").await;
    assert_eq!(
        attempts::open_table(&bench.db, sweep, &table("a", "1", "/w/t"), &[]).await.unwrap().damage,
        "f is missing"
    );
    bench.succeed(sweep).await;

    discover(bench, &[gone("a"), table("b", "1", "/w/t")], Outcome::Succeeded).await;
    assert_eq!(shown().await, (vec![("Lake.db.b".to_owned(), true, "f is missing".to_owned())], 1));
    tell(begin_verification("b").await, "b", "").await;
    assert_eq!(shown().await, (vec![("Lake.db.b".to_owned(), false, String::new())], 0));
}

async fn times_from_a_clock_that_was_ahead_become_due(bench: &Bench) {
    discover(bench, &[report("t", "/w/t", &[("table-expire.enabled", "true")])], Outcome::Succeeded).await;
    bench.start(bench.table("running").await).await;
    let waiting = bench.submit(bench.table("waiting").await).await;
    membership::renew_node(&bench.db, "dead", "").await.unwrap();
    clock_jumps::watch_clock(&bench.db).await.unwrap();
    for (table, column) in [
        ("cluster_clock", "latest_at"),
        ("cluster_node", "lease_until"),
        ("lake_catalog", "next_sync_at"),
        ("table_lock", "lease_until"),
        ("table_lock", "ready_at"),
        ("table_process", "ready_at"),
        ("table_schedule", "next_run_at"),
    ] {
        bench.sql(&format!("UPDATE {table} SET {column} = {column} + 2592000000")).await;
    }
    assert_eq!(bench.claim("a").await, []);

    clock_jumps::watch_clock(&bench.db).await.unwrap();

    assert_eq!(bench.claim_one("a").await.job_id, waiting);
    assert_eq!(catalogs::due_for_discovery(&bench.db, &bench.own_all("node").await).await.unwrap(), ["Lake"]);
    let database = &bench.db.pool;
    let times = [
        schedule::Entity::find().all(database).await.unwrap().iter().map(|row| row.next_run_at).max(),
        node::Entity::find().all(database).await.unwrap().iter().map(|row| row.lease_until).max(),
        lock::Entity::find().all(database).await.unwrap().iter().filter_map(|row| row.lease_until).max(),
    ];
    let in_an_hour = icesweep_runtime::now_ms() + 3_601_000;
    assert!(times.iter().all(|time| time.unwrap() <= in_an_hour), "{times:?}");
}
