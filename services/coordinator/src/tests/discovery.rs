//! What discoveries report, and what follows a table through a rename.

use icesweep_proto::v1::{Catalog, Errand as InspectionKind, TableReport};

use super::*;
use crate::api::views;
use crate::db::queries::{self, search};
use crate::dispatch::{attempts, claims, completion};
use crate::error::Error;
use crate::inventory::inspection_queue::{self, NewInspection};
use crate::inventory::{catalogs, discovery, neighbours};
use crate::scheduler::pauses::{self, Scope};
use crate::scheduler::{due, submissions};

on_every_database!(
    a_table_goes_only_when_a_worker_says_so,
    only_new_and_changed_tables_are_read,
    one_report_may_mix_new_moved_repeated_and_unfit_tables,
    history_follows_a_rename_in_either_order,
    a_schedule_never_piles_up_and_follows_the_tables_settings,
    neighbours_are_those_at_above_or_below_a_location,
    a_lost_inspection_is_claimed_again_and_its_first_worker_refused,
    a_catalogs_secrets_reach_only_its_jobs,
    only_a_catalog_that_has_been_discovered_keeps_its_name,
    a_pause_follows_a_renamed_table,
    a_pause_follows_a_table_whose_old_name_is_reused,
);

pub(super) fn catalog() -> Catalog {
    let properties = [("jdbc.password".into(), "hunter2".into())].into();
    Catalog {
        name: "Lake".into(),
        r#type: "sql".into(),
        uri: "postgres://me:hunter2@db/x".into(),
        properties,
        ..Default::default()
    }
}

pub(super) fn report(name: &str, location: &str, settings: &[(&str, &str)]) -> TableReport {
    let settings = settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    TableReport {
        namespace: "db".into(),
        table: name.into(),
        location: location.into(),
        settings,
        ..Default::default()
    }
}

pub(super) async fn begin_discovery(bench: &Bench) -> Job {
    catalogs::add(&bench.db, &catalog()).await.unwrap();
    bench.sql("UPDATE table_state SET seen_at = 0").await;
    let (inspection_id, settings) = (bench.ids.next().await.unwrap(), Default::default());
    let inspection = NewInspection {
        inspection_id,
        kind: InspectionKind::Discover,
        address: ("Lake", "", ""),
        settings,
        foreground_node: None,
    };
    inspection_queue::add(&bench.db, &inspection).await.unwrap();
    claims::claim(&bench.db, &bench.turns, "a", &capacity(0, 1), &[], None).await.unwrap().remove(0)
}

pub(super) async fn discover(bench: &Bench, reports: &[TableReport], outcome: Outcome) -> Vec<i64> {
    let lease = begin_discovery(bench).await.lease.unwrap();
    let ids = discovery::report_tables(&bench.db, lease, reports).await.unwrap();
    completion::complete(&bench.db, &completion(lease, outcome, Failure::Unspecified, "")).await.unwrap();
    ids
}

async fn a_table_goes_only_when_a_worker_says_so(bench: &Bench) {
    let known = async || {
        search::tables_after(&bench.db, None, 0, 10)
            .await
            .unwrap()
            .into_iter()
            .map(|table| table.name())
            .collect::<Vec<_>>()
    };
    let both = [report("t", "/w/t", &[]), report("T", "/w/T", &[])];
    let ids = discover(bench, &both, Outcome::Succeeded).await;
    discover(bench, &both[..1], Outcome::Succeeded).await;
    assert_eq!(known().await, ["Lake.db.t", "Lake.db.T"]);

    discover(bench, &[TableReport { gone: true, ..both[1].clone() }], Outcome::Succeeded).await;
    assert_eq!(known().await, ["Lake.db.t"]);
    assert_eq!(discover(bench, &both, Outcome::Succeeded).await, ids, "it keeps its id, and so its history");
}

async fn only_new_and_changed_tables_are_read(bench: &Bench) {
    let at = |name: &str, version: &str| TableReport { version: version.into(), ..report(name, name, &[]) };
    let broken = TableReport { problem: "unreadable".into(), ..at("broken", "1") };
    discover(
        bench,
        &[at("same", "1"), at("changed", "1"), at("blind", ""), broken, at("absent", "1")],
        Outcome::Succeeded,
    )
    .await;

    let lease = begin_discovery(bench).await.lease.unwrap();
    let observed = [at("same", "1"), at("changed", "2"), at("blind", ""), at("broken", "1"), at("new", "1")];
    assert_eq!(discovery::observe_tables(&bench.db, lease, &observed).await.unwrap(), [1, 2, 3, 4]);
    discovery::report_tables(&bench.db, lease, &observed[1..]).await.unwrap();
    let unseen = discovery::unseen_tables(&bench.db, lease, 0).await.unwrap();
    assert_eq!(unseen.tables.iter().map(|table| table.table.as_str()).collect::<Vec<_>>(), ["absent"]);
    assert_eq!(discovery::unseen_tables(&bench.db, lease, unseen.last_table_id).await.unwrap().tables, []);
}

async fn one_report_may_mix_new_moved_repeated_and_unfit_tables(bench: &Bench) {
    let known =
        discover(bench, &[report("stays", "/w/a", &[]), report("moves", "/w/b", &[])], Outcome::Succeeded).await;
    let reports = [
        report("twice", "/w/first", &[]),
        report(&"long".repeat(65), "/w/long", &[]),
        report("moves", "/w/c", &[]),
        report("twice", "/w/d", &[]),
        report("stays", "/w/a", &[]),
        TableReport { namespace: "other".into(), ..report("stays ", "/w/e", &[]) },
    ];
    let ids = discover(bench, &reports, Outcome::Succeeded).await;
    assert_eq!(ids[1..4], [known[1], ids[0], known[0]]);
    let at = async |folder: &str| {
        neighbours::find(&bench.db, 0, &[folder])
            .await
            .unwrap()
            .neighbours
            .into_iter()
            .map(|table| table.name)
            .collect::<Vec<_>>()
    };
    assert_eq!(at("/w").await, ["Lake.db.moves", "Lake.db.stays", "Lake.db.twice", "Lake.other.stays "]);
    assert_eq!([at("/w/c").await, at("/w/d").await], [["Lake.db.moves"], ["Lake.db.twice"]]);
    assert_eq!(at("/w/b").await, ["Lake.db.moves"], "it may still have files where it was");
    assert!(at("/w/first").await.is_empty());
}

async fn history_follows_a_rename_in_either_order(bench: &Bench) {
    let table = |name: &str, uuid: &str| TableReport { uuid: uuid.into(), ..report(name, uuid, &[]) };
    let gone = |name: &str| TableReport { gone: true, ..report(name, "", &[]) };
    let first = discover(bench, &[table("a", "1")], Outcome::Succeeded).await[0];
    let lease = bench.start(first).await;
    attempts::open_table(&bench.db, lease, &table("a", "1"), &[]).await.unwrap();
    bench.succeed(lease).await;
    let steps = [
        ([table("b", "1"), gone("a")], "Lake.db.b"),
        ([gone("b"), table("c", "1")], "Lake.db.c"),
        ([table("c", "2"), table("d", "1")], "Lake.db.d"),
        ([table("e", "1"), table("d", "3")], "Lake.db.e"),
        ([table("d", "1"), table("e", "3")], "Lake.db.d"),
    ];
    for (reports, name) in steps {
        discover(bench, &reports, Outcome::Succeeded).await;
        assert_eq!(views::processes::get(&bench.db, lease.job_id).await.unwrap().table, name);
    }
}

async fn a_schedule_never_piles_up_and_follows_the_tables_settings(bench: &Bench) {
    let enabled = [report("t", "/w/t", &[("table-expire.enabled", "true")]), report("u", "/w/u", &[])];
    let table = discover(bench, &enabled, Outcome::Succeeded).await[0];
    let owner = bench.own_all("node").await;
    for (process_id, is_queued) in [(1, true), (2, false)] {
        bench.sql("UPDATE table_schedule SET next_run_at = 1").await;
        discover(bench, &enabled, Outcome::Succeeded).await;
        assert_eq!(due::list(&bench.db, &owner).await.unwrap(), [(table, Action::ExpireSnapshots)]);
        assert_eq!(
            due::enqueue(&bench.db, &owner, table, Action::ExpireSnapshots, process_id).await.unwrap(),
            is_queued
        );
    }

    discover(bench, &[report("t", "/w/t", &[("table-expire.enabled", "yes")])], Outcome::Succeeded).await;
    let known = search::tables_after(&bench.db, None, 0, 1).await.unwrap();
    let table = views::tables::describe(&bench.db, known).await.unwrap().remove(0);
    assert!(table.schedules.is_empty() && table.problem.contains("table-expire.enabled is \"yes\""), "{table:?}");
}

async fn neighbours_are_those_at_above_or_below_a_location(bench: &Bench) {
    let places = [
        ("t", "/w/t%"),
        ("above", "/w"),
        ("at", "/w/t%"),
        ("below", "/w/t%/x/é"),
        ("beside", "/w/t%2"),
        ("case", "/w/T%/x"),
        ("dash", "/w/t%-x"),
    ];
    let mut reports = places.map(|(name, location)| report(name, location, &[])).to_vec();
    reports.push(TableReport { write_locations: vec!["/w/t%/data".into()], ..report("writer", "/elsewhere", &[]) });
    let table = discover(bench, &reports, Outcome::Succeeded).await[0];
    let found = neighbours::find(&bench.db, table, &["/w/t%"]).await.unwrap();
    assert_eq!(
        (found.neighbours.iter().map(|source| source.table.as_str()).collect(), found.more_neighbours),
        (vec!["above", "at", "below", "writer"], false)
    );
}

async fn a_lost_inspection_is_claimed_again_and_its_first_worker_refused(bench: &Bench) {
    let lost = begin_discovery(bench).await.lease.unwrap();
    assert_eq!(bench.claim("b").await, []);
    bench.sql("UPDATE errand SET lease_until = 1").await;
    assert_eq!(bench.claim_one("b").await, Lease { attempt: 2, ..lost });
    assert!(matches!(
        discovery::report_tables(&bench.db, lost, &[report("t", "/t", &[])]).await,
        Err(Error::StaleAttempt(..))
    ));
}

async fn a_catalogs_secrets_reach_only_its_jobs(bench: &Bench) {
    assert_eq!(begin_discovery(bench).await.source.unwrap().catalog, Some(catalog()));
    let shown =
        views::catalogs::describe(&bench.db, queries::catalogs::get(&bench.db, " lake").await.unwrap()).await.unwrap();
    assert!(!format!("{shown:?}").contains("hunter2"));
}

async fn only_a_catalog_that_has_been_discovered_keeps_its_name(bench: &Bench) {
    let mistyped = Catalog { uri: "postgres://wrong".into(), ..catalog() };
    assert!(catalogs::add(&bench.db, &mistyped).await.unwrap());
    discover(bench, &[], Outcome::Succeeded).await;
    assert!(!catalogs::add(&bench.db, &catalog()).await.unwrap());
    assert!(matches!(
        catalogs::add(&bench.db, &Catalog { name: "LAKE".into(), ..mistyped }).await,
        Err(Error::AlreadyExists(_))
    ));
}

async fn a_pause_follows_a_renamed_table(bench: &Bench) {
    let old = discover(bench, &[report("old", "/w/t", &[])], Outcome::Succeeded).await[0];
    pauses::pause(&bench.db, &Scope::Table(old), "").await.unwrap();
    let ids = discover(bench, &[report("new", "/w/t", &[]), report("other", "/w/u", &[])], Outcome::Succeeded).await;
    assert!(matches!(
        submissions::submit(&bench.db, &bench.new_process(ids[0]).await).await,
        Err(Error::Precondition(_))
    ));
    bench.submit(ids[1]).await;
    pauses::resume(&bench.db, &Scope::Table(ids[0])).await.unwrap();
    bench.submit(ids[0]).await;
}

async fn a_pause_follows_a_table_whose_old_name_is_reused(bench: &Bench) {
    let table = |name: &str, uuid: &str| TableReport { uuid: uuid.into(), ..report(name, uuid, &[]) };
    let old = discover(bench, &[table("t", "1")], Outcome::Succeeded).await[0];
    pauses::pause(&bench.db, &Scope::Table(old), "").await.unwrap();
    let new = discover(bench, &[table("t", "2"), table("u", "1")], Outcome::Succeeded).await[1];
    assert!(matches!(submissions::submit(&bench.db, &bench.new_process(new).await).await, Err(Error::Precondition(_))));
}
