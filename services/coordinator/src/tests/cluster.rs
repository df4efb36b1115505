//! Migrations, buckets and ids.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::join_all;

use super::*;
use crate::cluster::{buckets, machines, membership};
use crate::dispatch::recovery;
use crate::error::Error;
use crate::scheduler::due;

on_every_database!(
    coordinators_may_start_at_once_on_an_empty_database,
    a_database_that_a_newer_release_migrated_is_refused,
    a_bucket_has_one_owner_and_an_old_epoch_is_fenced,
    many_threads_and_coordinators_never_make_one_id_twice,
    id_ranges_never_overlap_whatever_the_clocks_say,
);

async fn coordinators_may_start_at_once_on_an_empty_database(bench: &Bench) {
    let url = empty_database(bench.server.as_deref(), &bench.folder).await;
    for db in join_all((0..5).map(|_| Db::open(&url, Some(8), TIMINGS))).await {
        assert_eq!(membership::read(&db.unwrap()).await.unwrap().buckets.len(), 8);
    }
    let error = Db::open(&url, Some(9), TIMINGS).await.err().unwrap();
    assert_eq!(error.to_string(), "this database was set up with 8 buckets, not 9; leave --buckets out");
}

async fn a_database_that_a_newer_release_migrated_is_refused(bench: &Bench) {
    let url = empty_database(bench.server.as_deref(), &bench.folder).await;
    let db = Db::open(&url, None, TIMINGS).await.unwrap();
    let migrated = "INSERT INTO seaql_migrations (version, applied_at) VALUES ('m9999_later', 1)";
    sea_orm::ConnectionTrait::execute_unprepared(&db.pool, migrated).await.unwrap();
    let error = Db::open(&url, None, TIMINGS).await.err().unwrap().to_string();
    assert!(error.starts_with("a newer icesweep has migrated this database (to \"m9999_later\")"), "{error}");
}

async fn a_bucket_has_one_owner_and_an_old_epoch_is_fenced(bench: &Bench) {
    let free = BucketLease { bucket: 0, epoch: 0 };
    let takers = join_all(["a", "b", "c"].map(|node| buckets::take(&bench.db, node, free))).await;
    let taken: Vec<BucketLease> = takers.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(taken, [BucketLease { bucket: 0, epoch: 1 }]);
    assert_eq!(buckets::take(&bench.db, "d", taken[0]).await.unwrap(), None, "its lease has not lapsed");

    let table = bench.table("t").await;
    let lease = bench.start(table).await;
    bench.lapse_leases().await;
    let (deposed, owner) = (bench.own_all("a").await, bench.own_all("b").await);
    assert!(matches!(recovery::repair_table(&bench.db, &deposed, table).await, Err(Error::BucketLost)));
    assert!(matches!(
        due::enqueue(&bench.db, &deposed, table, Action::ExpireSnapshots, 1).await,
        Err(Error::BucketLost)
    ));
    assert_eq!(bench.standing(lease.job_id).await.0, Status::Running);

    membership::remove_node(&bench.db, "b").await.unwrap();
    assert!(matches!(recovery::repair_table(&bench.db, &owner, table).await, Err(Error::BucketLost)));
}

async fn many_threads_and_coordinators_never_make_one_id_twice(bench: &Bench) {
    let generators = ["a", "b", "c"].map(|node| Arc::new(Ids::new(node, &bench.db)));
    let tasks = generators.iter().cycle().take(12).cloned().map(|ids| {
        tokio::spawn(async move {
            let mut made = Vec::new();
            for round in 0..3_000 {
                made.push(ids.next().await.unwrap());
                if round % 1_000 == 999 {
                    ids.release().await.unwrap();
                }
            }
            made
        })
    });
    let ids: HashSet<i64> = join_all(tasks).await.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(ids.len(), 36_000);
}

async fn id_ranges_never_overlap_whatever_the_clocks_say(bench: &Bench) {
    let reserve = async |node, last, now| {
        let range = machines::reserve_ids(&bench.db, node, last, now, now + 100).await.unwrap();
        (range, (range.machine_id, range.after_ms, range.until_ms))
    };
    let (first, _) = reserve("a", None, 1_000).await;
    assert_eq!(reserve("slow clock", None, 500).await.1, (1, 0, 600));
    let (second, shape) = reserve("b", None, 2_000).await;
    assert_eq!(shape, (0, 1_100, 2_100));
    assert_eq!(reserve("a", Some(first), 2_000).await.1, (1, 600, 2_100), "its machine id had passed on");

    machines::release_ids(&bench.db, "a", first, 1_001).await.unwrap();
    machines::release_ids(&bench.db, "b", second, 2_010).await.unwrap();
    assert_eq!(reserve("c", None, 2_020).await.1, (0, 2_010, 2_120));
}
