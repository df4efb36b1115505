"""A rewrite that is killed, cancelled or refused, or that never hears what became of its commit."""

import re
import subprocess

import pytest

from harness.compaction import ALL_FILES, REWRITE_DATA, replaced_by
from harness.dated_tables import delete_first_rows, head_of, read_ids
from harness.http_proxy import Hold, Reset, Response, first
from harness.product import serve
from harness.rest_java import is_commit, is_load, rest_error
from harness.tables import SCHEMA, files_below, local, rows
from harness.tidy import assert_tidy, sweep
from harness.waiting import wait_for

TABLE, IDS = "lake.db.t", [0, 1, 2, 3]


@pytest.fixture
def rest(jvm, tmp_path):
    with jvm.lake(tmp_path / "warehouse") as lake:
        yield lake


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--lease-ttl=2s", "--retry-backoff=100ms") as server:
        yield server


def create(lake, cli):
    """Two files in each of two partitions."""
    table = lake.catalog.create_table("db.t", SCHEMA)
    table.update_spec().add_identity("part").commit()
    for id_ in IDS:
        table.append(rows([id_], "ab"[id_ % 2]))
    lake.register(cli)
    return table


def assert_done_once(cli, table, process):
    """And nothing is left of any attempt but what was committed."""
    assert [snapshot.summary["snapshot.producer"] for snapshot in table.refresh().snapshots()].count("OPTIMIZE") == 1
    assert len(replaced_by(head_of(table)).added) == int(process["summary"]["output-data-files"]) == 2
    assert_tidy(head_of(table))
    assert "PENDING" not in {file["state"] for file in cli.files(process["processId"])}


def is_output(request, method="PUT"):
    return request.method == method and "/icesweep-" in request.path


def test_an_append_that_wins_the_race_costs_only_a_manifest_list(rest, cli):
    table = create(rest, cli)
    rest.proxy.rule = first(1, is_commit, lambda _: table.append(rows([4])))

    process = cli.run(REWRITE_DATA, TABLE)

    assert_done_once(cli, table, process)
    [discarded] = [file["path"] for file in cli.files(process["processId"]) if file["state"] == "DELETED"]
    assert "/snap-" in discarded and read_ids(table) == [*IDS, 4]


def test_deletes_that_win_race_after_race_are_all_carried_over(rest, cli):
    table = create(rest, cli)
    table.append(rows(range(4, 16)))
    [file], positions = table.scan("id = 9").plan_files(), iter(range(10))

    def delete(_):
        delete_first_rows(table.refresh(), file.file, position=next(positions))

    rest.proxy.rule = first(10, is_commit, delete)

    process = cli.run(REWRITE_DATA, TABLE)

    [carried] = replaced_by(head_of(table)).deletes
    assert (carried.file["record_count"], process["retryNumber"]) == (10, 0) and read_ids(table) == [*IDS, 14, 15]
    assert_tidy(head_of(table))


def test_a_group_that_writers_keep_overtaking_is_left_to_the_next_run(rest, cli):
    table = create(rest, cli)
    for id_ in range(4, 9):
        table.append(rows([id_]))
    doomed = iter([4, 5, 6])

    def overtake(request):
        if is_commit(request) and len(table.refresh().scan("part = 'b'").plan_files()) == 1:
            table.delete(f"id = {next(doomed)}")

    first_delete = first(1, is_commit, lambda _: table.delete(f"id = {next(doomed)}"))
    rest.proxy.rule = lambda request: overtake(request) or first_delete(request)

    summary = cli.run(REWRITE_DATA, TABLE)["summary"]

    assert (summary["groups-redone"], summary["files-kept-conflict"]) == ("2", "5")
    assert read_ids(table) == [*IDS, 7, 8]
    assert_tidy(head_of(table))


@pytest.mark.parametrize("answer", ["lost", "never sent", "a conflict with itself", "that, and then an outage"])
def test_a_commit_with_no_true_answer_is_made_once(rest, server, answer):
    table = create(rest, server.cli)

    def mislead(request):
        if answer == "never sent":
            return rest_error(504)
        rest.proxy.forward(request)
        if answer == "lost":
            raise Reset
        if answer.endswith("outage"):
            rest.proxy.rule = first(2, is_load, lambda _: rest_error(503))

    rest.proxy.rule = first(1, is_commit, mislead)

    assert_done_once(server.cli, table, server.cli.run(REWRITE_DATA, TABLE))
    assert read_ids(table) == IDS


@pytest.mark.parametrize("lands", [True, False])
def test_the_outputs_of_a_killed_worker_stay_for_as_long_as_its_commit_may_land(rest, server, lands):
    table = create(rest, server.cli)
    hold, before = Hold(is_commit), files_below(local(table.location()))

    def hold_and_drop(request):
        if hold.request and is_commit(request):
            # The next attempt is about to commit, and the first still could.
            assert all(file.exists() for file in written)
        hold(request)
        if request is hold.request:
            raise Reset

    with rest.proxy.applying(hold_and_drop):
        with hold:
            process_id = server.cli.run(REWRITE_DATA, TABLE, "--no-wait")["processId"]
            commit = hold.wait_for_request()
            written = files_below(local(table.location())) - before
            assert written == {
                local(file["path"]) for file in server.cli.files(process_id) if file["kind"] == "RESERVED"
            }
            if lands:
                assert rest.proxy.forward(commit).status == 200
            server.kill()
        server.start()
        server.wait_for_log("coordinator started")
        process = server.cli.wait_for_status(process_id, "SUCCESS")

    assert rest.proxy.forward(commit).status == 409
    assert_done_once(server.cli, table, process)
    assert read_ids(table) == IDS


def test_a_refused_commit_leaves_nothing(rest, cli):
    table = create(rest, cli)
    before = files_below(local(table.location()))
    rest.proxy.rule = lambda request: rest_error(403) if is_commit(request) else None

    cli.run(REWRITE_DATA, TABLE, status=1)

    assert files_below(local(table.location())) == before


def test_a_cancelled_rewrite_removes_what_it_wrote(s3_lake, server):
    create(s3_lake, server.cli)

    with s3_lake.untouched():
        with Hold(lambda request: is_output(request, "GET")) as hold, s3_lake.proxy.applying(hold):
            process_id = server.cli.run(REWRITE_DATA, TABLE, "--no-wait")["processId"]
            hold.wait_for_request()
            wait_for("progress", lambda: server.cli.process(process_id)["progress"]["stage"] == "rewriting rows")
            server.cli("process", "cancel", process_id)
        server.cli.wait_for_status(process_id, "CANCELED")


def test_a_job_that_comes_through_another_catalog_spares_a_running_rewrites_files(s3_lake, server):
    folder = s3_lake.create_in_folder()
    for name in ("lake", "twin"):
        server.cli("catalog", "add", name, "--type=filesystem", "--warehouse", s3_lake.warehouse, *s3_lake.flags())
    hold = Hold(lambda request: request.method == "PUT" and "/snap-" in request.path)

    with hold, s3_lake.proxy.applying(hold):
        process_id = server.cli.run(REWRITE_DATA, TABLE, "--no-wait", settings=ALL_FILES)["processId"]
        hold.wait_for_request()
        with s3_lake.untouched():
            assert "skipped" not in server.cli.run("clean-orphan-files", "twin.db.t")["summary"]

    assert server.cli.wait_for_status(process_id, "SUCCESS")["summary"]["output-data-files"] == "1"
    assert s3_lake.load_folder(folder).scan().to_arrow()["id"].to_pylist() == list(range(10, 20))


def test_a_sweep_spares_outputs_of_any_age_while_their_commit_may_land(rest, tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--retry-backoff=1h") as server:
        table, cli = create(rest, server.cli), server.cli
        rest.proxy.rule = first(1, is_commit, lambda _: rest_error(504))
        process_id = cli.run(REWRITE_DATA, TABLE, "--no-wait")["processId"]
        wait_for("the attempt to fail", lambda: cli.process(process_id)["retryNumber"])
        cli("process", "cancel", process_id)

        assert sweep(cli, TABLE, local(table.location()))["files-deleted"] == "1"

        assert rest.proxy.forward(next(filter(is_commit, rest.proxy.requests))).status == 200
        assert read_ids(table) == IDS and len(replaced_by(head_of(table)).added) == 2


def test_an_output_that_the_store_lost_commits_nothing(s3_lake, cli):
    table = create(s3_lake, cli)

    def store_nothing(request):
        s3_lake.bucket.put(f"s3:/{request.path}", b"")
        return Response(200, headers={"etag": '"0"'})

    s3_lake.proxy.rule = first(1, is_output, store_nothing)
    with s3_lake.untouched():
        process = cli.run(REWRITE_DATA, TABLE, settings={"self-optimizing.allow-partial-commit": "true"}, status=1)

    assert process["failMessage"].startswith("verification failed") and read_ids(table) == IDS


@pytest.mark.parametrize(("is_allowed", "outputs"), [("false", 0), ("true", 1)])
def test_other_groups_outlast_an_error_only_if_that_is_allowed(s3_lake, cli, is_allowed, outputs):
    table = create(s3_lake, cli)

    s3_lake.proxy.rule = lambda request: Response(403) if is_output(request) and "part=b" in request.path else None

    cli.run(REWRITE_DATA, TABLE, settings={"self-optimizing.allow-partial-commit": is_allowed}, status=1)

    table.refresh()
    assert read_ids(table) == IDS and set(s3_lake.bucket.objects()) == s3_lake.needed_keys(table)
    assert sum("/icesweep-" in key for key in s3_lake.bucket.objects()) == outputs


def test_outputs_and_their_names_are_on_disk_before_the_commit(lake, cli, tmp_path):
    table = create(lake, cli)
    trace = [
        "strace",
        "--follow-forks",
        "--decode-fds=path",
        "--trace=fsync,fdatasync,openat",
        f"--output={tmp_path}/trace",
    ]

    subprocess.run([*trace, *cli.command("run", REWRITE_DATA, TABLE)], check=True, capture_output=True)

    before_the_commit = (tmp_path / "trace").read_text().partition(head_of(table).name)[0]
    synced = set(re.findall(r"sync\(\d+<([^>]+)>", before_the_commit))
    outputs = [entry.path for entry in replaced_by(head_of(table)).added]
    assert len(outputs) == 2 and {str(path) for file in outputs for path in (file, file.parent)} <= synced
