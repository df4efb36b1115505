"""A running job, when its worker, its coordinator or the database fails."""

import re
import signal
import time
from contextlib import ExitStack, closing

import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from harness.ha_cluster import Cluster, balancer, freeze, story, wait_for_balance
from harness.product import serve
from harness.servers import MariaDb, Postgres
from harness.tables import EXPIRE_ALL, Lake, files_below, gate_on, local, plant, read_snapshots, rows
from harness.waiting import wait_for

LEASE_SECONDS = 3
SHORT_LEASE = ("--lease-ttl", f"{LEASE_SECONDS}s")
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.fixture
def cluster(database, tmp_path):
    with Cluster(database.url, tmp_path, *SHORT_LEASE) as cluster:
        yield cluster


class Sweep(ExitStack):
    """A sweep of a table with one orphan, which `gate` holds in the middle."""

    def __init__(self, lake):
        super().__init__()
        self.lake, self.table = lake, lake.create()
        self.rows = read_snapshots(self.table)
        self.orphan = plant(local(self.table.location()) / "data/orphan.parquet")

    def start(self, node):
        self.lake.register(node.cli)
        self.gate = self.enter_context(gate_on(self.table))
        self.id = node.cli.run("clean-orphan-files", "lake.db.t", "--no-wait")["processId"]
        self.gate.wait_for_reader()

    def finish(self, node):
        self.gate.open()
        process = node.cli.wait_for_status(self.id, "SUCCESS")
        assert not self.orphan.exists()
        assert read_snapshots(self.table.refresh()) == self.rows
        assert process["summary"]["files-deleted"] == "1"
        assert [each["processId"] for each in node.cli.processes()] == [self.id]
        return process


@pytest.fixture
def sweep(lake):
    with Sweep(lake) as sweep:
        yield sweep


def outlast_the_grace(database):
    """Waits until the first attempt has been renewed for so long that any coordinator would have reaped it."""
    horizon = (time.time() + 2.2 * LEASE_SECONDS) * 1000

    def has_lasted():
        [(attempt, lease_until)] = database.sql("SELECT attempt, lease_until FROM table_lock")
        assert attempt == 1, "a healthy attempt was ended"
        return lease_until >= horizon

    wait_for("renewals", has_lasted, interval=0.2)


def test_a_killed_workers_job_finishes_elsewhere_and_the_commands_tell_the_story(cluster, sweep):
    node = cluster.coordinator()
    dead = cluster.worker(node)
    sweep.start(node)
    heir = cluster.worker(node)
    status = node.cli("cluster", "status").stdout
    assert re.search(rf"(?m)^{node.node_id} +{node.address} .* 16$", status)
    assert len(re.findall(rf"(?m)^\d+ +{node.node_id} +[1-9]\d*$", status)) == 16
    assert re.search(rf"(?m)^{dead.node_id} .* 1/4 +{sweep.id}$", status)
    dead.kill()

    process = sweep.finish(node)
    assert story(process) == [(dead.node_id, "LEASE_LOST"), (heir.node_id, "SUCCEEDED")]
    assert process["retryNumber"] == 1 and not process.get("failMessage")
    lost, second = process["attempts"]
    assert lost["startTime"] < lost["endTime"] and second["endTime"] == process["finishTime"]
    shown = node.cli("process", "show", sweep.id).stdout
    assert re.search(rf"(?m)^1 +{dead.node_id} +\d{{4}}-.* LEASE_LOST +.*stopped renewing its lease$", shown)
    assert re.search(rf"(?m)^2 +{heir.node_id} +\d{{4}}-.* SUCCEEDED", shown)
    wait_for("the dead worker to leave the status", lambda: dead.node_id not in node.cli("cluster", "status").stdout)


@pytest.mark.parametrize("worker_dies_too", [False, True])
def test_a_job_finishes_after_a_restart_of_its_coordinator_on_sqlite(worker_dies_too, sweep, tmp_path):
    with Cluster(f"sqlite:{tmp_path}/icesweep.db", tmp_path, *SHORT_LEASE) as cluster:
        node = cluster.coordinator()
        victims = [cluster.worker(node)] * worker_dies_too + [node]
        sweep.start(node)
        for victim in victims:
            victim.kill()
        for victim in victims:
            victim.start()
        node.wait_for_log("coordinator started")
        outcomes = [outcome for _, outcome in story(sweep.finish(node))]
    assert outcomes == ["LEASE_LOST"] * worker_dies_too + ["SUCCEEDED"]


def test_a_job_finishes_after_a_restart_of_serve_without_waiting_out_a_lease(sweep, tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--lease-ttl", "1h") as node:
        sweep.start(node)
        dead_id = node.node_id
        node.kill()
        sweep.gate.open()
        node.start()
        node.wait_for_log("coordinator started")
        assert story(sweep.finish(node)) == [(dead_id, "HANDED_BACK"), (node.node_id, "SUCCEEDED")]
        wait_for_balance(node)


def test_a_frozen_worker_that_thaws_changes_nothing(cluster, database, sweep):
    node = cluster.coordinator()
    sleeper = cluster.worker(node)
    sweep.start(node)
    heir = cluster.worker(node)
    freeze(sleeper)
    process = sweep.finish(node)
    assert story(process) == [(sleeper.node_id, "LEASE_LOST"), (heir.node_id, "SUCCEEDED")]

    # The stale attempt has yet to list the table, and will find this.
    bait = plant(sweep.orphan.with_name("bait.parquet"))
    sleeper.thaw()
    sleeper.wait_for_log("its lease was lost")
    assert bait.exists()
    assert node.cli.process(sweep.id) == process
    assert database.sql("SELECT attempt FROM journal_batch") == [(2,)]

    assert heir.terminate() == 0
    assert story(node.cli.run("clean-orphan-files", "lake.db.t")) == [(sleeper.node_id, "SUCCEEDED")]
    assert not bait.exists()


@pytest.mark.parametrize(
    ("database", "fault", "route"),
    [
        ("postgres", "kill", "urls"),
        ("mariadb", "freeze", "urls"),
        ("mariadb", "kill", "balancer"),
        ("postgres", "freeze", "balancer"),
        ("postgres", "terminate", "urls"),
    ],
    indirect=["database"],
)
def test_a_healthy_job_outlives_its_coordinator(cluster, database, sweep, fault, route):
    victim, survivor = nodes = cluster.pair()
    worker = cluster.worker(*nodes) if route == "urls" else cluster.worker(cluster.enter_context(balancer(nodes)))
    sweep.start(survivor)
    getattr(victim, fault)()
    outlast_the_grace(database)
    wait_for_balance(survivor)
    assert story(sweep.finish(survivor)) == [(worker.node_id, "SUCCEEDED")]


@on_postgres
def test_a_healthy_job_outlives_a_long_freeze_of_its_only_coordinator(cluster, database, sweep):
    node = cluster.coordinator()
    worker = cluster.worker(node)
    sweep.start(node)
    outlast_the_grace(database)
    # The worker stands still too, as one does that is backing off, so that no heartbeat waits for the thaw.
    freeze(worker)
    freeze(node)
    lapsed = "SELECT 1 FROM table_lock WHERE lease_until < %s"
    wait_for("the lease to lapse", lambda: database.sql(lapsed, [int(time.time() * 1000)]))
    node.thaw()
    wait_for_balance(node)
    worker.thaw()
    outlast_the_grace(database)
    assert story(sweep.finish(node)) == [(worker.node_id, "SUCCEEDED")]


@pytest.mark.parametrize(("kind", "fault"), [(Postgres, "restart"), (MariaDb, "restart"), (MariaDb, "freeze")])
def test_a_healthy_job_outlives_a_database_outage_longer_than_its_lease(kind, fault, sweep, tmp_path):
    with kind() as server, Cluster((database := server.new_database()).url, tmp_path, *SHORT_LEASE) as cluster:
        node = cluster.coordinator()
        worker = cluster.worker(node)
        sweep.start(node)
        outlast_the_grace(database)
        with ExitStack() as outage:
            if fault == "restart":
                server.stop()
                outage.callback(server.start)
            else:
                server.process.send_signal(signal.SIGSTOP)
                outage.callback(server.process.send_signal, signal.SIGCONT)
            lapse = time.time() + LEASE_SECONDS
            node.wait_for_log("lost contact with the database")
            wait_for("the lease to lapse", lambda: time.time() > lapse)
        outlast_the_grace(database)
        assert story(sweep.finish(node)) == [(worker.node_id, "SUCCEEDED")]


def test_sigterm_of_a_worker_hands_its_job_back_more_often_than_it_could_be_retried(database, sweep, tmp_path):
    with Cluster(database.url, tmp_path, "--lease-ttl", "1h") as cluster:
        node = cluster.coordinator()
        workers = [cluster.worker(node)]
        sweep.start(node)
        for _ in range(4):
            workers[-1].wait_for_log("job started")
            assert workers[-1].terminate() == 0
            assert node.cli.process(sweep.id)["status"] == "PENDING"
            assert not node.cli.json("cluster", "status").get("workers")
            if len(workers) == 4:
                sweep.gate.open()
            workers.append(cluster.worker(node))
        process = sweep.finish(node)
    outcomes = ["HANDED_BACK"] * 4 + ["SUCCEEDED"]
    assert story(process) == [(worker.node_id, outcome) for worker, outcome in zip(workers, outcomes, strict=True)]
    assert not process.get("retryNumber")


@on_postgres
def test_an_attempt_that_renews_its_lease_but_hangs_is_ended(cluster, sweep):
    node = cluster.coordinator("--stall-timeout", "4s")
    worker = cluster.worker(node)
    contents = local(sweep.table.current_snapshot().manifest_list).read_bytes()
    sweep.start(node)
    # The first attempt stays in its read, while the next finds a sound file.
    sweep.gate.file.unlink()
    sweep.gate.file.write_bytes(contents)
    node.cli.wait_for_status(sweep.id, "SUCCESS")

    process = sweep.finish(node)
    assert story(process) == [(worker.node_id, "STALLED"), (worker.node_id, "SUCCEEDED")]
    assert "made no progress for 4s" in process["attempts"][0]["message"]


def table_with_garbage(lake, count):
    """A table whose old snapshots alone hold `count` more data files, and those files."""
    table = lake.create()
    garbage = [plant(local(table.location()) / f"data/old-{number}.parquet") for number in range(count)]
    shape = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET, "partition": Record()}
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for file in garbage:
            entry = DataFile.from_args(file_path=f"file://{file}", record_count=1, file_size_in_bytes=100, **shape)
            entry.spec_id = 0
            append.append_data_file(entry)
    table.overwrite(rows(range(20, 30)))
    return table, garbage


def sizes_below(table):
    return {file: file.stat().st_size for file in files_below(local(table.location()))}


def assert_expired_once(node, process_id, table, sizes_before):
    process = node.cli.wait_for_status(process_id, "SUCCESS")
    assert [outcome for _, outcome in story(process)] == ["LEASE_LOST", "SUCCEEDED"]
    assert list(read_snapshots(table.refresh()).values()) == [list(range(20, 30))]
    head, left = table.current_snapshot(), set(sizes_below(table))
    needed = [head.manifest_list, *(manifest.manifest_path for manifest in head.manifests(table.io))]
    needed += [task.file.file_path for task in table.scan().plan_files()]
    assert {file for file in left if not file.name.endswith(".metadata.json")} == set(map(local, needed))

    gone = {file: size for file, size in sizes_before.items() if file not in left}
    totals = [int(process["summary"][key]) for key in ("snapshots-expired", "files-deleted", "bytes-freed")]
    assert totals == [5, len(gone), sum(gone.values())]
    record = sorted((local(file["path"]), file["state"]) for file in node.cli.files(process_id))
    assert record == [(file, "DELETED") for file in sorted(gone)]


@on_postgres
def test_another_worker_finishes_an_expiry_that_died_at_its_commit(cluster, postgres, tmp_path):
    catalog = postgres.new_database()
    lake = Lake(tmp_path / "lake", catalog.url.replace("postgresql:", "postgresql+psycopg2:"))
    table, garbage = table_with_garbage(lake, 3)
    sizes = sizes_below(table)
    node = cluster.coordinator()
    dead = cluster.worker(node)
    lake.register(node.cli)
    # The commit waits for this lock, and lands after the death of its sender.
    with closing(postgres.connect(catalog.name)) as holder:
        holder.cursor().execute("BEGIN; SELECT * FROM iceberg_tables FOR UPDATE")
        process_id = node.cli.run("expire-snapshots", "lake.db.t", "--no-wait", settings=EXPIRE_ALL)["processId"]
        waiters = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        wait_for("the commit to be sent", lambda: catalog.sql(waiters))
        dead.kill()
    wait_for("the commit to land", lambda: len(table.refresh().snapshots()) == 1)
    assert all(file.exists() for file in garbage)

    cluster.worker(node)
    assert_expired_once(node, process_id, table, sizes)


def test_another_worker_finishes_an_expiry_that_died_halfway_through_its_deletes(cluster, database, lake):
    table, _ = table_with_garbage(lake, 10_100)
    sizes = sizes_below(table)
    node = cluster.coordinator()
    dead = cluster.worker(node)
    lake.register(node.cli)
    # Of three batches, one is settled, one is deleted but cannot be reported, and one is untouched.
    database.sql("ALTER TABLE journal_batch ADD CONSTRAINT hold CHECK (sequence = 1 OR state = 'RECORDED')")
    process_id = node.cli.run("expire-snapshots", "lake.db.t", "--no-wait", settings=EXPIRE_ALL)["processId"]
    node.wait_for_log("(?i)a call failed.*constraint.*hold")
    dead.kill()
    assert node.cli.process(process_id)["summary"]["files-deleted"] == "5000"
    assert sum(not file.exists() for file in sizes) == 10_000
    database.sql("ALTER TABLE journal_batch DROP CONSTRAINT hold")

    cluster.worker(node)
    assert_expired_once(node, process_id, table, sizes)
