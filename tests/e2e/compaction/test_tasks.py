"""One rewrite on many workers."""

import threading

import pyarrow as pa
import pytest

from harness.compaction import REWRITE_DATA, REWRITE_MANIFESTS, all_rows, assert_no_leftovers
from harness.dated_tables import delete_first_rows, head_of, read_ids
from harness.ha_cluster import Cluster
from harness.http_proxy import Hold, Reset, Response
from harness.java_writer import COLUMNS, JavaWriter
from harness.rest_java import is_commit
from harness.s3_lake import ANY_AGE
from harness.tables import EXPIRE_ALL, SCHEMA, rows
from harness.tidy import assert_tidy
from harness.waiting import wait_for
from harness.web import metrics

TABLE = "lake.db.t"
# Each partition is then a task.
SPLIT = {"self-optimizing.max-task-size-bytes": "1"}
PARTS = "abcdefghijkl"
IDS = list(range(4 * len(PARTS)))


@pytest.fixture
def cluster(tmp_path):
    with Cluster(f"sqlite:{tmp_path}/icesweep.db", tmp_path, "--lease-ttl=2s", "--retry-backoff=100ms") as cluster:
        yield cluster


def create(lake, cli):
    """Two files of two rows in each partition."""
    table = lake.catalog.create_table("db.t", SCHEMA)
    table.update_spec().add_identity("part").commit()
    for half in (0, 2):
        batches = [rows([4 * number + half, 4 * number + half + 1], part) for number, part in enumerate(PARTS)]
        table.append(pa.concat_tables(batches))
    lake.register(cli)
    return table


def writes(part):
    return lambda request: request.method == "PUT" and f"part={part}/icesweep-" in request.path


def states(cli, process_id):
    return {task["label"][-1]: task["state"] for task in cli.process(process_id)["tasks"]}


def assert_merged(s3_lake, table, ids=IDS):
    assert read_ids(table) == ids and len(list(table.scan().plan_files())) == len(PARTS)
    assert {key for key in s3_lake.bucket.objects() if "/icesweep-" in key} <= s3_lake.needed_keys(table)


def test_workers_share_the_tasks_and_a_killed_one_costs_only_its_own(s3_lake, cluster):
    node = cluster.coordinator()
    cli, workers = node.cli, {worker.node_id: worker for worker in (cluster.worker(node), cluster.worker(node))}
    table, hold, gate = create(s3_lake, cli), Hold(writes("c")), threading.Event()

    def rule(request):
        if request.method == "PUT" and "/icesweep-" in request.path:
            gate.wait()
        hold(request)
        if request is hold.request:
            raise Reset

    with hold, s3_lake.proxy.applying(rule):
        process_id = cli.run(REWRITE_DATA, TABLE, "--no-wait", settings=SPLIT)["processId"]
        try:
            # Each worker keeps one of its four slots for other work.
            wait_for("six tasks to run", lambda: list(states(cli, process_id).values()).count("RUNNING") == 6)
            wait_for("the gauge", lambda: metrics(node.http_address)["slots_wanted"] == len(PARTS))
            cli.run("auto-create-tags", TABLE)
            assert list(states(cli, process_id).values()).count("WAITING") == 6
        finally:
            gate.set()
        wait_for(
            "the others",
            lambda: not {"WAITING", "RUNNING"} & {s for p, s in states(cli, process_id).items() if p != "c"},
        )
        process = wait_for("a commit", lambda: (one := cli.process(process_id))["status"] == "RUNNING" and one)
        assert process["progress"] == {"stage": "tasks done", "done": "11", "total": "12"}
        assert "part=c" in cli("process", "show", process_id).stdout and read_ids(table) == IDS
        workers[process["tasks"][2]["workerId"]].kill()
        node.kill()
        node.start()
        node.wait_for_log("coordinator started")

    process = cli.wait_for_status(process_id, "SUCCESS")
    assert [task["attemptCount"] for task in process["tasks"]] == [1, 1, 2, *[1] * 9]
    assert {task["workerId"] for task in process["tasks"]} == workers.keys()
    summary = process["summary"]
    assert int(summary["commits"]) > 1 and summary["result"].startswith("rewrote 24 files")
    assert (summary["files-planned"], summary["output-data-files"]) == ("24", "12")
    assert_merged(s3_lake, table)


def test_cleanups_and_writers_go_on_beside_a_rewrite_and_take_nothing_from_it(s3_lake, cluster):
    node = cluster.coordinator()
    cli, _ = node.cli, cluster.worker(node)
    table = create(s3_lake, cli)
    planned = table.current_snapshot().snapshot_id
    # Its output is written, and is being verified.
    hold = Hold(lambda request: request.method == "GET" and "part=l/icesweep-" in request.path)

    with hold, s3_lake.proxy.applying(hold):
        process_id = cli.run(REWRITE_DATA, TABLE, "--no-wait", settings=SPLIT)["processId"]
        hold.wait_for_request()
        wait_for("the others", lambda: list(states(cli, process_id).values()).count("COMMITTED") >= 10)
        wait_for("the commit's end", lambda: all(one.get("outcome") for one in cli.process(process_id)["attempts"]))
        second = cli.run(REWRITE_MANIFESTS, TABLE, "--no-wait")["processId"]
        [task] = table.refresh().scan("id = 45").plan_files()
        delete_first_rows(table, task.file, position=1)

        assert "a running rewrite" in cli.run("expire-snapshots", TABLE, settings=EXPIRE_ALL)["summary"]["holds"]
        assert table.refresh().snapshots()[0].snapshot_id == planned
        assert int(cli.run("clean-orphan-files", TABLE, settings=ANY_AGE)["summary"]["files-kept-running-rewrite"]) >= 1
        assert cli.process(second)["status"] == "PENDING"

    assert cli.wait_for_status(process_id, "SUCCESS")["summary"]["rows-carried-over"] == "1"
    cli.wait_for_status(second, "SUCCESS")
    assert_merged(s3_lake, table, [id_ for id_ in IDS if id_ != 45])


def test_a_task_that_a_writer_overtakes_is_planned_again(s3_lake, cluster):
    node = cluster.coordinator()
    cli, _ = node.cli, cluster.worker(node)
    table = create(s3_lake, cli)
    table.append(rows([99], "l"))

    with Hold(writes("l")) as hold, s3_lake.proxy.applying(hold):
        process_id = cli.run(REWRITE_DATA, TABLE, "--no-wait", settings=SPLIT)["processId"]
        hold.wait_for_request()
        wait_for("the others", lambda: list(states(cli, process_id).values()).count("RUNNING") == 1)
        wait_for(
            "a pause",
            lambda: (one := cli.process(process_id))["status"] == "RUNNING" and one["attempts"][-1].get("outcome"),
        )
        table.refresh().delete("id = 99")

    process = cli.wait_for_status(process_id, "SUCCESS")
    assert [(task["label"], task["state"]) for task in process["tasks"] if task["label"] == "part=l"] == [
        ("part=l", "OVERTAKEN"),
        ("part=l", "COMMITTED"),
    ]
    assert_merged(s3_lake, table)


def test_an_output_that_vanishes_while_it_waits_is_written_again(s3_lake, cluster):
    node = cluster.coordinator()
    cli = node.cli
    cluster.worker(node, flags=["--concurrency=1"])
    table = create(s3_lake, cli)

    with Hold(writes("d")) as hold, s3_lake.proxy.applying(hold):
        process_id = cli.run(REWRITE_DATA, TABLE, "--no-wait", settings=SPLIT)["processId"]
        hold.wait_for_request()
        [waiting] = [key for key in s3_lake.bucket.objects() if "part=c/icesweep-" in key]
        s3_lake.bucket.delete(waiting)

    assert cli.wait_for_status(process_id, "SUCCESS")["summary"]["groups-redone"] == "1"
    assert_merged(s3_lake, table)


@pytest.mark.parametrize("goes_on", ["false", "true"])
def test_a_task_that_fails_fails_its_process_and_leaves_nothing(s3_lake, cluster, goes_on):
    node = cluster.coordinator()
    cli = node.cli
    cluster.worker(node, flags=["--concurrency=1"])
    table = create(s3_lake, cli)
    s3_lake.proxy.rule = lambda request: Response(403) if writes("d")(request) else None

    process = cli.run(REWRITE_DATA, TABLE, settings=SPLIT | {"self-optimizing.allow-partial-commit": goes_on}, status=1)

    assert process["failMessage"].startswith("task 4 failed") and "403" in process["failMessage"]
    rest = (
        ["COMMITTED", "FAILED", *["COMMITTED"] * 8] if goes_on == "true" else ["CANCELED", "FAILED", *["CANCELED"] * 8]
    )
    assert [task["state"] for task in process["tasks"]] == ["COMMITTED", "COMMITTED", *rest]
    assert read_ids(table) == IDS and set(s3_lake.bucket.objects()) == s3_lake.needed_keys(table)


def test_a_cancel_keeps_what_was_committed_and_the_next_job_clears_the_rest(s3_lake, cluster):
    node = cluster.coordinator()
    cli = node.cli
    cluster.worker(node, flags=["--concurrency=1"])
    table = create(s3_lake, cli)

    with Hold(writes("d")) as hold, s3_lake.proxy.applying(hold):
        process_id = cli.run(REWRITE_DATA, TABLE, "--no-wait", settings=SPLIT)["processId"]
        hold.wait_for_request()
        assert list(states(cli, process_id).values())[:5] == ["COMMITTED", "COMMITTED", "WRITTEN", "RUNNING", "WAITING"]
        assert cli.json("process", "cancel", process_id)["status"] == "CANCELED"

    assert cli.run(REWRITE_DATA, TABLE)["summary"]["output-data-files"] == "10"
    assert read_ids(table) == IDS and sum("part=c/icesweep-" in key for key in s3_lake.bucket.objects()) == 1


def test_a_batch_whose_worker_dies_just_after_its_commit_is_neither_lost_nor_doubled(jvm, cluster, tmp_path):
    node = cluster.coordinator()
    cli, worker = node.cli, cluster.worker(node, flags=["--concurrency=1"])
    with jvm.lake(tmp_path / "warehouse") as rest:
        table = create(rest, cli)
        with Hold(is_commit) as hold, rest.proxy.applying(hold):
            process_id = cli.run(REWRITE_DATA, TABLE, "--no-wait", settings=SPLIT)["processId"]
            assert rest.proxy.forward(hold.wait_for_request()).status == 200
            worker.kill()
        worker.start()

        process = cli.wait_for_status(process_id, "SUCCESS")

        assert {(task["state"], task["attemptCount"]) for task in process["tasks"]} == {("COMMITTED", 1)}
        assert process["summary"]["output-data-files"] == "12" and read_ids(table) == IDS
        assert_tidy(head_of(table))


@pytest.mark.parametrize("version", [2, 3])
def test_a_standalone_command_sorts_and_folds_in_tasks(spark, cli, version):
    sizes = {"self-optimizing.target-size": 6_000, "write.parquet.compression-codec": "uncompressed"}
    spark.create(version, sizes, columns=COLUMNS)
    writer = JavaWriter(spark)
    writer.commit(writer.data(range(100, 2_100)), *(writer.data([id_], "ab"[id_ % 2]) for id_ in range(6)))
    spark.alter("DROP PARTITION FIELD part", "WRITE ORDERED BY id DESC")
    writer.commit(writer.equality_deletes([1, 2, 100]))
    before = all_rows(spark)

    process = cli.run(REWRITE_DATA, spark.head().parent.parent, settings=SPLIT)

    assert [task["state"] for task in process["tasks"]] == ["COMMITTED"] * 3 and all_rows(spark) == before
    files = spark.sql("SELECT content, record_count, sort_order_id FROM lake.db.t.files ORDER BY 1, 2")
    assert [tuple(row) for row in files] == [(0, 2, 1), (0, 2, 1), (0, 2_000, 0), (1, 1, None)]
    assert_no_leftovers(spark.head())
