"""A new snapshot that meets another writer's, loses its answer, or outlives its worker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.dated_tables import (
    FUTURE,
    OLD,
    append,
    create_with_both_kinds_of_garbage,
    delete_first_rows,
    head_of,
    read_ids,
)
from harness.drops import DANGLING, EXPIRE_DATA, MARKS, dropped_by, live, snapshot_of
from harness.http_proxy import Hold, Reset, first
from harness.java_writer import A_YEAR_BY_FILE, COLUMNS, OLD_DAY, JavaWriter, key_of
from harness.product import serve
from harness.rest_java import is_commit, rest_error
from harness.spark import Spark
from harness.tables import Gate, local
from harness.tamper import read_metadata
from harness.tidy import assert_tidy, expire, sweep

ROWS_AFTER = {DANGLING: [2, 4], EXPIRE_DATA: [4]}
TOTAL = {DANGLING: "dangling-delete-files-cleaned", EXPIRE_DATA: "expired-data-files-cleaned"}
both_actions = pytest.mark.parametrize("action", [DANGLING, EXPIRE_DATA])


@pytest.fixture
def lake(jvm, tmp_path):
    with jvm.lake(tmp_path / "warehouse") as lake:
        yield lake


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--lease-ttl=2s", "--retry-backoff=100ms") as server:
        yield server


def before_the_commit(lake, interfere):
    def rule(_):
        interfere()

    lake.proxy.rule = first(1, is_commit, rule)


def assert_done_once(cli, action, table, process):
    """One snapshot is the action's, and the record agrees with it. Nothing that a failed commit wrote is live."""
    dropped = dropped_by(action, head_of(table))
    producers = [snapshot.summary["snapshot.producer"] for snapshot in table.snapshots()]
    assert producers.count(MARKS[action][1]) == 1
    files = cli.files(process["processId"])
    assert {file["state"] for file in files} <= {"DROPPED", "KEPT"}
    on_record = [Path(file["path"]) for file in files if file["state"] == "DROPPED"]
    assert sorted(on_record) == sorted(entry.path for entry in dropped)
    counted = [entry for entry in dropped if action == DANGLING or not entry.file["content"]]
    assert process["summary"][TOTAL[action]] == str(len(counted))
    sweep(cli, "lake.db.t", local(table.location()))
    assert_tidy(head_of(table))


@both_actions
def test_a_conflict_is_planned_again_on_the_new_head(lake, cli, action):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    lake.register(cli)
    before_the_commit(lake, lambda: delete_first_rows(table, *append(table, {7: FUTURE, 8: FUTURE})))

    process = cli.run(action, "lake.db.t")

    assert [request.response.status for request in lake.proxy.requests if is_commit(request)] == [409, 200]
    assert_done_once(cli, action, table, process)
    assert read_ids(table) == [*ROWS_AFTER[action], 8]


def test_a_rollback_before_the_commit_keeps_the_delete_file_that_applies_again(lake, cli):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    lake.register(cli)
    parent = table.current_snapshot().parent_snapshot_id
    before_the_commit(lake, lambda: table.manage_snapshots().rollback_to_snapshot(parent).commit())

    process = cli.run(DANGLING, "lake.db.t")

    assert read_ids(table) == [2, 4, 6] and table.current_snapshot().snapshot_id == parent
    assert process["summary"].get(TOTAL[DANGLING], "0") == "0"
    assert {file["state"] for file in cli.files(process["processId"])} == {"KEPT"}


@pytest.mark.parametrize("is_known", [True, False], ids=["known", "new"])
def test_a_commit_to_another_branch_takes_the_sequence_number_first(lake, cli, is_known):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    lake.register(cli)

    def branch():
        table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "work").commit()

    def commit():
        if not is_known:
            branch()
        table.append(table.schema().as_arrow().empty_table(), branch="work")

    if is_known:
        branch()
    before_the_commit(lake, commit)

    assert_done_once(cli, DANGLING, table, cli.run(DANGLING, "lake.db.t"))
    assert read_ids(table) == [2, 4]


def test_a_young_row_that_joins_an_expiring_partition_holds_it(lake, cli):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    table.update_spec().remove_field("at_day").commit()
    append(table, {7: OLD})
    lake.register(cli)
    before_the_commit(lake, lambda: append(table, {8: FUTURE}))

    assert_done_once(cli, EXPIRE_DATA, table, cli.run(EXPIRE_DATA, "lake.db.t"))
    assert read_ids(table) == [4, 7, 8]


@pytest.mark.parametrize(("action", "lands"), [(DANGLING, True), (EXPIRE_DATA, True), (EXPIRE_DATA, False)])
def test_a_commit_without_an_answer_is_made_once(lake, server, action, lands):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    lake.register(server.cli)

    def lose_the_answer(request):
        if not lands:
            return rest_error(504)
        lake.proxy.forward(request)
        raise Reset

    lake.proxy.rule = first(1, is_commit, lose_the_answer)

    assert_done_once(server.cli, action, table, server.cli.run(action, "lake.db.t"))
    assert read_ids(table) == ROWS_AFTER[action]


@pytest.mark.parametrize(("action", "lands"), [(DANGLING, True), (EXPIRE_DATA, True), (DANGLING, False)])
def test_the_next_attempt_settles_the_commit_of_a_killed_worker(lake, server, action, lands):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    lake.register(server.cli)
    hold = Hold(is_commit)

    def hold_and_drop(request):
        hold(request)
        if request is hold.request:
            raise Reset

    with hold, lake.proxy.applying(hold_and_drop):
        process_id = server.cli.run(action, "lake.db.t", "--no-wait")["processId"]
        commit = hold.wait_for_request()
        assert {file["state"] for file in server.cli.files(process_id)} == {"PENDING"}
        if lands:
            assert lake.proxy.forward(commit).status == 200
        server.kill()
    server.start()
    server.wait_for_log("coordinator started")
    process = server.cli.wait_for_status(process_id, "SUCCESS")

    # A request that was on its way all this time must not land now.
    assert lake.proxy.forward(commit).status == 409
    assert_done_once(server.cli, action, table, process)
    assert read_ids(table) == ROWS_AFTER[action]


def test_an_upsert_that_commits_while_dangling_deletes_are_planned(server, tmp_path):
    with Spark.hadoop(tmp_path / "warehouse") as spark:
        spark.create(2, columns=COLUMNS)
        writer = JavaWriter(spark)
        writer.commit(writer.data([1, 2]))
        dangling = writer.equality_deletes([1], "b")
        writer.commit(dangling)
        new = writer.data([3, 3], "b")
        upsert = [new, writer.position_deletes(new), writer.data([2]), writer.equality_deletes([2])]
        snapshot = writer.table.currentSnapshot()
        # The writer remembers the list, and so does not meet the gate.
        snapshot.allManifests(writer.table.io())
        gate = Gate(local(snapshot.manifestListLocation()))
        try:
            process = server.cli.run(DANGLING, tmp_path / "warehouse/db/t", "--no-wait")
            gate.wait_for_reader()
            writer.commit(*upsert)
        finally:
            gate.open()
        server.cli.wait_for_status(process["processId"], "SUCCESS")

        assert [entry.key for entry in dropped_by(DANGLING, spark.head())] == [key_of(dangling)]
        assert spark.read() == [1, 2, 3]


@pytest.mark.parametrize("version", [2, 3])
def test_a_writer_that_never_waits_loses_no_row_and_gets_none_back(server, postgres, tmp_path, version):
    database, cli = postgres.new_database(), server.cli
    uri = f"jdbc:postgresql://127.0.0.1:{postgres.port}/{database.name}?user={postgres.login}"
    patient = {"commit.retry.num-retries": 100, "commit.retry.min-wait-ms": 10, "commit.retry.max-wait-ms": 50}
    with Spark.jdbc(tmp_path / "warehouse", uri) as spark:
        spark.create(version, A_YEAR_BY_FILE | patient, columns=COLUMNS)
        cli("catalog", "add", "lake", "--type=sql", "--uri", uri)
        writer, stop = JavaWriter(spark), threading.Event()

        def write():
            """Each round leaves one row, an expired file and a dangling delete file."""
            survivors = []
            while not stop.is_set():
                id_ = 10 * len(survivors)
                young, old = writer.data([id_, id_ + 1, id_ + 2]), writer.data([id_ + 3, id_ + 4], day=OLD_DAY)
                deletes = writer.vectors(young, old) if version == 3 else [writer.position_deletes(young, old)]
                writer.commit(young, old, *deletes)
                writer.commit(writer.equality_deletes([id_ + 1]), writer.equality_deletes([id_ + 2], "empty"))
                survivors.append(id_ + 2)
            return survivors

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            try:
                commits = 0
                while commits < 4 and not writing.done():
                    commits += "snapshot-id" in cli.run([DANGLING, EXPIRE_DATA][commits % 2], "lake.db.t")["summary"]
            finally:
                stop.set()
        cli.run(EXPIRE_DATA, "lake.db.t")
        cli.run(DANGLING, "lake.db.t")
        expire(cli, "lake.db.t")

        assert spark.read() == writing.result()
        assert {entry.file["partition"]["part"] for entry in live(snapshot_of(read_metadata(spark.head())))} == {"a"}
