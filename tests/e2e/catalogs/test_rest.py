"""The REST protocol and its commits, against Iceberg's Java reference handlers."""

import json

import pytest

from harness.effects import error_line, untouched
from harness.http_proxy import Hold, Reset, Response, first, reset
from harness.product import serve
from harness.rest_java import is_commit, json_response, rest_error
from harness.served_lake import table_names
from harness.tables import EXPIRE_ALL, files_below, local, read_snapshots, rows
from harness.tidy import assert_tidy, expire, sweep

EXPIRE = ("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0")
NEWEST_ROWS = list(range(10, 20))


@pytest.fixture
def lake(jvm, tmp_path):
    with jvm.lake(tmp_path / "warehouse") as lake:
        yield lake


def commits(lake):
    return [json.loads(request.body) for request in lake.proxy.requests if is_commit(request)]


def assert_only_the_newest_snapshot_is_left(table):
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]
    assert_tidy(local(table.metadata_location))


def race(lake, cli, interfere):
    """Runs an expiry whose first commit reaches the server just after `interfere`."""
    lake.proxy.rule = first(1, is_commit, lambda _: interfere() and None)
    return json.loads(cli("-o", "json", *EXPIRE, status=None).stdout)


@pytest.mark.parametrize("version", ["1", "2"])
def test_the_writer_reads_and_commits_after_a_cleanup(lake, cli, version):
    table = lake.create(properties={"format-version": version})
    lake.register(cli)

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert_only_the_newest_snapshot_is_left(table)
    sweep(cli, "lake.db.t", local(table.location()))

    assert_only_the_newest_snapshot_is_left(table)
    table.append(rows([20]))
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS, [*NEWEST_ROWS, 20]]


@pytest.mark.parametrize(
    ("config", "properties"),
    [
        ({"defaults": {"prefix": "a/b"}, "overrides": {}}, {}),
        ({"defaults": {"prefix": "wrong"}, "overrides": {}}, {"prefix": "a/b"}),
        ({"defaults": {}, "overrides": {"prefix": "a/b"}}, {"prefix": "wrong"}),
    ],
    ids=["default", "own", "override"],
)
def test_the_prefix_comes_from_the_servers_overrides_then_ours_then_its_defaults(lake, cli, config, properties):
    table = lake.create()

    def under_a_prefix(request):
        if request.path == "/v1/config":
            return json_response(config) if request.query == {"warehouse": "sales & more"} else rest_error(404)
        assert request.target.startswith("/v1/a/b/namespaces")
        request.target = request.target.replace("/a/b", "", 1)

    lake.proxy.rule = under_a_prefix
    lake.register(cli, properties, "--warehouse=sales & more")
    expire(cli, "lake.db.t")
    assert_only_the_newest_snapshot_is_left(table)


def test_pages_of_nested_namespaces_and_odd_names_are_all_found(lake, cli):
    for namespace in ("db.a+b", "db.a+b.é c", "db.empty", "other", "x%2F"):
        lake.catalog.create_namespace(namespace)
    names = ["db.a+b.t", "db.t1", "db.t2", "db.t3", "other.t", "x%2F.t"]
    lake.create_empty(*names)
    table = lake.create("db.a+b.é c.t+1")
    lake.register(cli, {"rest-page-size": "1"})

    assert table_names(cli) == sorted([*names, "db.a+b.é c.t+1"])
    followed = {request.path for request in lake.proxy.requests if request.query.get("pageToken")}
    assert followed == {"/v1/namespaces", "/v1/namespaces/db/tables"}
    assert expire(cli, "lake.db.a+b.é c.t+1")["snapshots-expired"] == "2"
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]


def test_a_throttled_or_reset_read_is_sent_again(lake, cli):
    table, seen = lake.create(), []

    def fail_twice(request):
        seen.append((request.method, request.target))
        if request.method == "GET" and seen.count(seen[-1]) <= 2:
            return rest_error(429) if seen.count(seen[-1]) == 1 else reset(request)

    lake.proxy.rule = fail_twice
    lake.register(cli, {"io.max-tries": "4"})
    expire(cli, "lake.db.t")
    assert_only_the_newest_snapshot_is_left(table)


def test_a_commit_asserts_the_uuid_and_every_ref(lake, cli):
    table = lake.create()
    before = read_snapshots(table)
    oldest, middle, newest = before
    table.manage_snapshots().create_tag(oldest, "kept").commit()
    table.manage_snapshots().create_branch(middle, "aged", max_ref_age_ms=1).commit()
    lake.register(cli)

    expire(cli, "lake.db.t")

    [commit] = commits(lake)
    refs = {"main": newest, "kept": oldest, "aged": middle}
    expected = [{"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id_} for name, id_ in refs.items()]
    expected.append({"type": "assert-table-uuid", "uuid": str(table.metadata.table_uuid)})
    assert [each for each in expected if each not in commit["requirements"]] == []
    assert set(table.refresh().refs()) == {"main", "kept"}
    assert read_snapshots(table) == {oldest: before[oldest], newest: before[newest]}
    assert_tidy(local(table.metadata_location))


def test_a_branch_that_moves_between_plan_and_commit_survives_with_its_files(lake, cli):
    table = lake.create()
    before = read_snapshots(table)
    oldest, _, newest = before
    table.manage_snapshots().create_branch(newest, "audit").commit()
    lake.register(cli)

    process = race(lake, cli, lambda: table.manage_snapshots().create_branch(oldest, "audit").commit())

    assert (process["status"], process["summary"]["snapshots-expired"]) == ("SUCCESS", "1")
    assert table.refresh().refs()["audit"].snapshot_id == oldest
    assert read_snapshots(table) == {oldest: before[oldest], newest: before[newest]}
    assert_tidy(local(table.metadata_location))


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_new_tag_that_the_commit_drops_keeps_its_files_and_is_reported(lake, cli, is_answered):
    table = lake.create()
    oldest = table.history()[0].snapshot_id
    lake.register(cli)

    def tag_first(request):
        table.manage_snapshots().create_tag(oldest, "late-tag").commit()
        response = lake.proxy.forward(request)
        return response if is_answered else reset(request)

    lake.proxy.rule = first(1, is_commit, tag_first)
    process = cli.run("expire-snapshots", "lake.db.t", settings=EXPIRE_ALL, status=1)

    assert process["status"] == "FAILED" and "late-tag" in process["failMessage"]
    assert "late-tag" not in lake.catalog.load_table("db.t").refs()
    assert "paused" in error_line(cli("run", "clean-orphan-files", "lake.db.t", status=1))
    # `table` is still the version that has the tag.
    assert table.scan(snapshot_id=oldest).to_arrow()["id"].to_pylist() == list(range(10))


def test_a_new_tag_that_a_late_commit_drops_is_noticed_by_the_next_job(lake, cli):
    table = lake.create()
    oldest = table.history()[0].snapshot_id
    lake.register(cli)
    with lake.proxy.applying(lambda request: reset(request) if is_commit(request) else None):
        cli(*EXPIRE, status=1)
    table.manage_snapshots().create_tag(oldest, "late-tag").commit()
    assert lake.proxy.forward(next(filter(is_commit, lake.proxy.requests))).status == 200

    failed = cli(*EXPIRE, status=None)

    assert table.scan(snapshot_id=oldest).to_arrow()["id"].to_pylist() == list(range(10))
    assert failed.returncode == 1 and "late-tag" in error_line(failed)


def test_files_stay_when_the_version_that_would_show_a_dropped_tag_has_gone(lake, cli):
    short_log = {"write.metadata.previous-versions-max": "1", "write.metadata.delete-after-commit.enabled": "true"}
    table = lake.create(properties=short_log)
    oldest = table.history()[0].snapshot_id
    lake.register(cli)

    def between_a_tag_and_an_append(request):
        table.manage_snapshots().create_tag(oldest, "late-tag").commit()
        response = lake.proxy.forward(request)
        lake.catalog.load_table("db.t").append(rows([20]))
        return response

    lake.proxy.rule = first(1, is_commit, between_a_tag_and_an_append)
    cli(*EXPIRE, status=None)

    assert table.scan(snapshot_id=oldest).to_arrow()["id"].to_pylist() == list(range(10))


def test_a_new_tag_on_a_retained_snapshot_is_no_loss(lake, cli):
    table = lake.create()
    newest = table.current_snapshot().snapshot_id
    lake.register(cli)

    assert race(lake, cli, lambda: table.manage_snapshots().create_tag(newest, "late").commit())["status"] == "SUCCESS"

    assert_only_the_newest_snapshot_is_left(table)
    assert set(table.refs()) == {"main", "late"}


def test_a_table_that_is_replaced_between_plan_and_commit_is_left_alone(lake, cli):
    folder = local(lake.create().location())
    files = files_below(folder)
    lake.register(cli)

    def replace():
        lake.catalog.drop_table("db.t")
        lake.create()

    assert race(lake, cli, replace)["status"] == "FAILED"
    assert len(read_snapshots(lake.catalog.load_table("db.t"))) == 3 and files_below(folder) > files


@pytest.mark.parametrize("answer", [reset, lambda _: rest_error(504)], ids=["reset", "504"])
def test_a_commit_that_landed_without_an_answer_is_finished(lake, cli, answer):
    table = lake.create()
    lake.register(cli)
    lake.proxy.rule = first(1, is_commit, lambda request: lake.proxy.forward(request) and answer(request))

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert_only_the_newest_snapshot_is_left(table)


@pytest.mark.parametrize("lands", ["later", "never"])
def test_nothing_is_deleted_while_a_commit_may_yet_land(lake, cli, lands):
    table, withheld = lake.create(), []
    folder, before = local(table.location()), read_snapshots(table)
    lake.register(cli)

    def withhold(request):
        if is_commit(request):
            withheld.append(request)
            raise Reset

    with lake.proxy.applying(withhold), untouched(folder):
        assert "may or may not land" in error_line(cli(*EXPIRE, status=1))
    files = files_below(folder)
    sweep(cli, "lake.db.t", folder)
    assert files_below(folder) == files and read_snapshots(table.refresh()) == before

    if lands == "later":
        assert lake.proxy.forward(withheld[0]).status == 200
    expire(cli, "lake.db.t")
    assert_only_the_newest_snapshot_is_left(table)


@pytest.mark.parametrize("has_landed", [True, False])
def test_a_commit_that_times_out_is_made_once_and_only_then_deletes(lake, cli, has_landed):
    table, hold = lake.create(), Hold(is_commit)
    folder, kept = local(table.location()), []
    files = files_below(folder)
    lake.register(cli, {"io.timeout": "2s"})

    def fall_silent(request):
        if has_landed:
            lake.proxy.forward(request)
        hold(request)
        raise Reset

    def rule(request):
        if is_commit(request):
            kept.append(files_below(folder) >= files)
        return once(request)

    once, lake.proxy.rule = first(1, is_commit, fall_silent), rule
    with hold:
        assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert all(kept) and len(table.metadata.metadata_log) + 1 == len(table.refresh().metadata.metadata_log)
    assert_only_the_newest_snapshot_is_left(table)


def test_a_worker_that_dies_in_its_commit_is_followed_by_one_that_finishes(lake, tmp_path):
    table = lake.create()
    with Hold(is_commit) as hold, serve(tmp_path / "data-dir", tmp_path / "serve.log", "--lease-ttl=2s") as server:
        lake.register(server.cli)
        lake.proxy.rule = hold
        process = server.cli.run("expire-snapshots", "lake.db.t", "--no-wait", settings=EXPIRE_ALL)
        commit = hold.wait_for_request()
        server.kill()
        assert lake.proxy.forward(commit).status == 200
        server.start()
        server.wait_for_log("coordinator started")
        server.cli.wait_for_status(process["processId"], "SUCCESS")
        assert_only_the_newest_snapshot_is_left(table)


def test_a_forbidden_commit_deletes_nothing(lake, cli):
    table = lake.create()
    lake.register(cli)
    lake.proxy.rule = lambda request: rest_error(403, message="read only") if is_commit(request) else None

    with untouched(local(table.location())):
        message = error_line(cli(*EXPIRE, status=1))
    assert "read only" in message and "may or may not land" not in message


ONE_ID_ONLY = "Invalid set of snapshot ids to remove. Expected one value but received: [1, 2]"


# Servers on older Java libraries fail while they parse the request, some of them outside their error mapping.
@pytest.mark.parametrize(
    "refusal",
    [
        rest_error(400, "IllegalArgumentException", ONE_ID_ONLY),
        Response(500, f"<html><title>Error 500 java.lang.IllegalArgumentException: {ONE_ID_ONLY}</title>".encode()),
    ],
    ids=["400", "500"],
)
def test_a_server_that_takes_one_snapshot_id_in_each_update(lake, cli, refusal):
    table = lake.create()
    lake.register(cli)

    def refuse_several(request):
        updates = json.loads(request.body)["updates"] if is_commit(request) else []
        return refusal if any(len(update.get("snapshot-ids", [])) > 1 for update in updates) else None

    lake.proxy.rule = refuse_several
    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert_only_the_newest_snapshot_is_left(table)
