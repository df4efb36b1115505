"""Buckets change hands, and their new owner finishes what the old one left."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.ha_cluster import BUCKETS, Cluster, freeze, insert_process, owner_of, table_id, wait_for_balance
from harness.tables import load_folder, plant, read_snapshots
from harness.waiting import wait_for

REPORTED_ID = 1462464657670146
PROPERTIES = {"clean-orphan-file.enabled": "true", "clean-orphan-file.min-existing-time-minutes": "0"}


@pytest.fixture
def cluster(database, tmp_path):
    with Cluster(database.url, tmp_path, "--buckets", BUCKETS, "--lease-ttl", "3s") as cluster:
        yield cluster


@pytest.fixture
def patient_cluster(database, tmp_path):
    """No lease lapses within a test, so whatever moves was handed over."""
    with Cluster(database.url, tmp_path, "--lease-ttl", "1h") as cluster:
        yield cluster


class Dirty:
    """A filesystem table with one old orphan."""

    def __init__(self, lake, name):
        self.folder = lake.create_in_folder(name, PROPERTIES)
        self.rows = read_snapshots(load_folder(self.folder))
        self.orphan = plant(self.folder / "data/orphan.parquet")

    def assert_swept(self):
        assert not self.orphan.exists()
        assert read_snapshots(load_folder(self.folder)) == self.rows


def add_catalog(cluster, lake, *nodes):
    cluster.worker(*nodes)
    nodes[0].cli("catalog", "add", "lake", "--type", "filesystem", "--warehouse", lake.warehouse)


def end_of(database, process_id):
    """The status and failure of a row, once it has a finish time."""
    query = "SELECT status, fail_message FROM table_process WHERE process_id = %s AND finish_time IS NOT NULL"
    return wait_for(f"process {process_id} to finish", lambda: database.sql(query, [process_id]), interval=0.1)[0]


def test_the_survivor_finishes_a_dead_owners_running_row(cluster, database, lake):
    table = Dirty(lake, "t")
    owner, survivor = cluster.pair()
    add_catalog(cluster, lake, owner, survivor)
    assert owner_of(database, table_id(database, "t")) == owner.node_id

    freeze(owner)
    assert table.orphan.exists()
    insert_process(database, REPORTED_ID, table_id(database, "t"))
    owner.kill()

    assert end_of(database, REPORTED_ID) == ("SUCCESS", None)
    assert [bucket["nodeId"] for bucket in wait_for_balance(survivor)] == [survivor.node_id] * 16
    assert database.sql("SELECT process_id FROM table_process") == [(REPORTED_ID,)]
    table.assert_swept()


def test_a_restarted_owner_finishes_its_running_row(cluster, database, lake):
    table = Dirty(lake, "t")
    owner = cluster.coordinator()
    add_catalog(cluster, lake, owner)

    freeze(owner)
    insert_process(database, REPORTED_ID, table_id(database, "t"))
    owner.kill()
    owner.start()

    assert end_of(database, REPORTED_ID) == ("SUCCESS", None)
    assert len(wait_for_balance(owner)) == 16
    table.assert_swept()


def test_the_survivor_ends_every_kind_of_row_and_those_that_cannot_run_fail_alone(cluster, database, lake):
    names = ["submitted", "pending", "external", "mixed", "canceling", "dropped"]
    tables = {name: Dirty(lake, name) for name in names}
    owner, survivor = cluster.pair()
    add_catalog(cluster, lake, owner, survivor)
    ids = {name: table_id(database, name) for name in names}
    assert {owner_of(database, table) for table in ids.values()} == {owner.node_id}

    freeze(owner)
    shutil.rmtree(tables["dropped"].folder)
    # The bad rows have the lowest ids, so they are first in line.
    insert_process(database, 1, ids["mixed"], process_type="POLISH-FILES")
    insert_process(database, 2, ids["dropped"])
    insert_process(database, 3, ids["mixed"] + 100 * BUCKETS)
    insert_process(database, 4, ids["canceling"], "CANCELING")
    insert_process(database, 5, ids["mixed"])
    insert_process(database, 6, ids["submitted"], "SUBMITTED")
    insert_process(database, 7, ids["pending"], "PENDING")
    insert_process(database, 8, ids["external"], external_id="0b7d7c2e-5a0f-4c1b-9d55-3f6f1f0c8a11")
    owner.kill()

    for process_id, reason in {1: "unknown process type", 2: "dropped", 3: "not in table_identifier"}.items():
        status, message = end_of(database, process_id)
        assert status == "FAILED" and reason in message
    assert end_of(database, 4) == ("CANCELED", None)
    assert [end_of(database, process_id) for process_id in range(5, 9)] == [("SUCCESS", None)] * 4
    assert tables["canceling"].orphan.exists()
    for name in ("mixed", "submitted", "pending", "external"):
        tables[name].assert_swept()


def moves(before, after):
    """The old and new owner of each bucket that changed hands. Only those may have a new epoch, and a higher one."""
    pairs = list(zip(before, after, strict=True))
    for old, new in pairs:
        assert int(new["epoch"]) >= int(old["epoch"])
        assert (new["epoch"] == old["epoch"]) == (new["nodeId"] == old["nodeId"])
    return [(old["nodeId"], new["nodeId"]) for old, new in pairs if old["nodeId"] != new["nodeId"]]


def test_only_a_newcomers_or_a_leavers_share_moves_and_sigterm_releases_it(patient_cluster):
    first = patient_cluster.coordinator()
    of_one = wait_for_balance(first)
    second = patient_cluster.coordinator()
    of_two = wait_for_balance(first, second)
    assert moves(of_one, of_two) == [(first.node_id, second.node_id)] * 8

    third = patient_cluster.coordinator()
    of_three = wait_for_balance(first, second, third)
    assert [new for _, new in moves(of_two, of_three)] == [third.node_id] * 5

    assert second.terminate() == 0
    share = [second.node_id for bucket in of_three if bucket["nodeId"] == second.node_id]
    assert [old for old, _ in moves(of_three, wait_for_balance(first, third))] == share
    nodes = first.cli.json("cluster", "status")["nodes"]
    assert {node["address"]: node["bucketCount"] for node in nodes} == {first.address: 8, third.address: 8}


def test_a_thawed_owner_gets_buckets_back_only_under_new_epochs(cluster):
    sleeper, survivor = cluster.pair()
    before = wait_for_balance(sleeper, survivor)
    freeze(sleeper)
    alone = wait_for_balance(survivor)
    sleeper.thaw()
    after = wait_for_balance(sleeper, survivor)

    assert moves(before, alone) == [(sleeper.node_id, survivor.node_id)] * 8
    assert moves(alone, after) == [(survivor.node_id, sleeper.node_id)] * 8


def test_coordinators_that_start_at_once_set_up_one_database_and_never_share_an_id(patient_cluster, database, lake):
    table = Dirty(lake, "t")
    with ThreadPoolExecutor(4) as pool:
        nodes = list(pool.map(lambda _: patient_cluster.coordinator(), range(4)))
        assert len(wait_for_balance(*nodes)) == 16
        add_catalog(patient_cluster, lake, *nodes)
        runs = list(pool.map(lambda node: node.cli.run("clean-orphan-files", "lake.db.t"), nodes * 2))

    assert len({run["processId"] for run in runs}) == 8
    assert database.sql("SELECT count(*) FROM seaql_migrations WHERE version = 'm0001_initial'") == [(1,)]
    table.assert_swept()
