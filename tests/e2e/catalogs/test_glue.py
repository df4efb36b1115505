"""The Glue catalog, against moto behind a proxy that checks signatures and `VersionId`, and pages its lists."""

import json

import pytest

from harness.effects import error_line
from harness.glue import ACCESS_KEY, LOGIN, REGION, SECRET_KEY, Moto, glue_error, operation
from harness.http_proxy import first, reset
from harness.minio import property_flags
from harness.s3_lake import ANY_AGE
from harness.served_lake import table_names
from harness.servers import HOST, free_port
from harness.tables import files_below, local, read_snapshots, rows
from harness.tidy import assert_tidy, expire, sweep

EXPIRE = ("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0")
NEWEST_ROWS = list(range(10, 20))


@pytest.fixture(scope="module")
def moto():
    with Moto() as server:
        yield server


@pytest.fixture
def lake(moto, tmp_path):
    with moto.lake(f"file://{tmp_path}/warehouse") as lake:
        yield lake


def is_update(request):
    return operation(request) == "UpdateTable"


def updates(lake):
    return [json.loads(request.body) for request in lake.proxy.requests if is_update(request)]


def glue_table(lake):
    return lake.catalog.glue.get_table(DatabaseName="db", Name="t")["Table"]


def edit_glue_table(lake, **fields):
    kept = {name: glue_table(lake)[name] for name in ("Name", "TableType", "Parameters", "StorageDescriptor")}
    lake.catalog.glue.update_table(DatabaseName="db", TableInput=kept | fields)


def assert_only_the_newest_snapshot_is_left(cli, table):
    """After a sweep, which takes the metadata file of any commit that failed."""
    sweep(cli, "lake.db.t", local(table.location()))
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]
    assert_tidy(local(table.metadata_location))


def test_the_writer_reads_and_commits_after_a_cleanup_on_s3(moto, bucket, cli):
    with moto.lake(bucket.url, bucket.properties()) as lake:
        table = lake.create()
        [expired] = table.scan(snapshot_id=table.history()[0].snapshot_id).plan_files()
        orphan = bucket.put(f"{table.location()}/data/orphan.parquet")
        lake.register(cli, LOGIN)

        assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
        cli.run("clean-orphan-files", "lake.db.t", settings=ANY_AGE)

        assert not {orphan, bucket.key(expired.file.file_path)} & bucket.keys()
        table.refresh().append(rows([20]))
        assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS, [*NEWEST_ROWS, 20]]


def test_a_commit_names_its_version_and_changes_only_the_pointers(lake, cli):
    table = lake.create()
    parameters = glue_table(lake)["Parameters"] | {"team": "sales"}
    keys = [{"Name": "part", "Type": "string"}]
    edit_glue_table(lake, Description="Orders", Owner="ada", Retention=7, PartitionKeys=keys, Parameters=parameters)
    before = glue_table(lake)
    lake.register(cli, LOGIN)

    expire(cli, "lake.db.t")

    [update], after = updates(lake), glue_table(lake)
    assert (update["VersionId"], update["SkipArchive"]) == (before["VersionId"], True)
    assert after["Parameters"] == parameters | {
        "metadata_location": table.refresh().metadata_location,
        "previous_metadata_location": parameters["metadata_location"],
    }
    assert {name for name in before | after if before.get(name) != after.get(name)} <= {
        "Parameters",
        "UpdateTime",
        "VersionId",
    }
    assert_only_the_newest_snapshot_is_left(cli, table)


def test_the_catalog_id_the_session_token_and_the_archive_switch_are_sent(lake, cli):
    table = lake.create()
    lake.register(cli, LOGIN | {"glue.id": "123456789012", "glue.session-token": "abc", "glue.skip-archive": "false"})

    expire(cli, "lake.db.t")

    sent = {(json.loads(each.body)["CatalogId"], each.headers["x-amz-security-token"]) for each in lake.proxy.requests}
    assert sent == {("123456789012", "abc")}
    assert [update.get("SkipArchive", False) for update in updates(lake)] == [False]
    assert_only_the_newest_snapshot_is_left(cli, table)


def test_credentials_and_region_come_from_the_environment(lake, cli, monkeypatch):
    lake.create_empty("db.t")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_REGION", REGION)

    lake.register(cli)
    assert table_names(cli) == ["db.t"]


def test_pages_are_followed_and_views_and_other_formats_passed_over(lake, cli):
    for namespace in ("empty", "other"):
        lake.catalog.create_namespace(namespace)
    [table] = lake.create_empty("db.t")
    pointer = {"metadata_location": table.metadata_location}
    for other in [
        {"Name": "bare"},
        {"Name": "hive", "TableType": "EXTERNAL_TABLE", "Parameters": {"classification": "parquet"}},
        {"Name": "delta", "TableType": "EXTERNAL_TABLE", "Parameters": {"table_type": "delta"}},
        {"Name": "presto_view", "TableType": "VIRTUAL_VIEW", "Parameters": {"presto_view": "true"}},
        {"Name": "iceberg_view", "TableType": "VIRTUAL_VIEW", "Parameters": {"table_type": "iceberg-view"} | pointer},
    ]:
        lake.catalog.glue.create_table(DatabaseName="db", TableInput=other)
    lake.create_empty("db.u", "other.t")
    edit_glue_table(lake, Parameters={"table_type": "iceberg"} | pointer)

    lake.register(cli, LOGIN)

    assert table_names(cli) == ["db.t", "db.u", "other.t"]
    assert cli.json("catalog", "list")["catalogs"][0]["syncError"] == ""
    for name in ("hive", "iceberg_view", "absent"):
        assert name in error_line(cli("run", "expire-snapshots", f"lake.db.{name}", status=1))


def test_a_tag_made_between_plan_and_commit_survives_with_its_files(lake, cli):
    table = lake.create()
    before = read_snapshots(table)
    oldest, _, newest = before
    lake.register(cli, LOGIN)
    lake.proxy.rule = first(1, is_update, lambda _: table.manage_snapshots().create_tag(oldest, "late").commit())

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "1"

    assert [request.response.status for request in lake.proxy.requests if is_update(request)] == [400, 200]
    sweep(cli, "lake.db.t", local(table.location()))
    assert read_snapshots(table.refresh()) == {oldest: before[oldest], newest: before[newest]}
    assert_tidy(local(table.metadata_location))


def test_an_edit_in_glue_between_plan_and_commit_is_kept(lake, cli):
    table = lake.create()
    lake.register(cli, LOGIN)
    lake.proxy.rule = first(1, is_update, lambda _: edit_glue_table(lake, Description="Edited"))

    expire(cli, "lake.db.t")

    assert glue_table(lake)["Description"] == "Edited"
    assert_only_the_newest_snapshot_is_left(cli, table)


@pytest.mark.parametrize("answer", [reset, lambda _: glue_error("OperationTimeoutException")], ids=["reset", "timeout"])
def test_a_commit_that_landed_without_an_answer_is_finished(lake, cli, answer):
    table = lake.create()
    lake.register(cli, LOGIN)
    lake.proxy.rule = first(1, is_update, lambda request: lake.proxy.forward(request) and answer(request))

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert_only_the_newest_snapshot_is_left(cli, table)


@pytest.mark.parametrize("lands", ["later", "never"])
def test_nothing_is_deleted_while_a_commit_may_yet_land(lake, cli, lands):
    table = lake.create()
    folder, before = local(table.location()), read_snapshots(table)
    files = files_below(folder)
    lake.register(cli, LOGIN)

    with lake.proxy.applying(lambda request: reset(request) if is_update(request) else None):
        assert "may or may not land" in error_line(cli(*EXPIRE, status=1))
    assert files_below(folder) > files and read_snapshots(table.refresh()) == before

    if lands == "later":
        assert lake.proxy.forward(next(filter(is_update, lake.proxy.requests))).status == 200
    expire(cli, "lake.db.t")
    assert not files_below(folder) > files
    assert_only_the_newest_snapshot_is_left(cli, table)


def test_throttled_calls_are_sent_again(lake, cli):
    table, seen = lake.create(), set()

    def throttle_the_first_of_each(request):
        if operation(request) not in seen:
            seen.add(operation(request))
            return glue_error("ThrottlingException")

    lake.proxy.rule = throttle_the_first_of_each
    lake.register(cli, LOGIN)
    expire(cli, "lake.db.t")
    assert_only_the_newest_snapshot_is_left(cli, table)


def test_a_forbidden_database_does_not_stop_discovery(lake, cli):
    for namespace in ("hr", "other"):
        lake.catalog.create_namespace(namespace)
    lake.create_empty("db.t", "hr.t", "other.t")
    lake.proxy.rule = lambda request: glue_error("AccessDeniedException") if b'"hr"' in request.body else None

    lake.register(cli, LOGIN, status=None)

    assert table_names(cli) == ["db.t", "other.t"]
    assert "hr" in cli.json("catalog", "list")["catalogs"][0]["syncError"]


def test_a_forbidden_commit_deletes_nothing(lake, cli):
    table = lake.create()
    before = read_snapshots(table)
    lake.register(cli, LOGIN)
    lake.proxy.rule = lambda request: glue_error("AccessDeniedException") if is_update(request) else None

    message = error_line(cli(*EXPIRE, status=1))

    assert "AccessDenied" in message and "may or may not land" not in message
    assert read_snapshots(table.refresh()) == before


def test_wrong_credentials_are_named_and_not_shown(lake, cli):
    wrong = {"glue.secret-access-key": "hunter2", "glue.session-token": "hunter2-token"}
    message = error_line(lake.register(cli, LOGIN | wrong, status=1))
    assert "credentials" in message and "hunter2" not in message


def test_an_unreachable_catalog_is_named(cli):
    address = f"{HOST}:{free_port()}"
    flags = property_flags(LOGIN | {"glue.endpoint": f"http://{address}", "io.max-tries": "2"})

    message = error_line(cli("catalog", "add", "lake", "--type=glue", *flags, status=1))

    assert "reach" in message and address in message and SECRET_KEY not in message


@pytest.mark.parametrize("on", ["catalog", "table"])
def test_nothing_is_committed_where_writers_use_a_lock_manager(lake, cli, on):
    lock = {"lock-impl": "org.apache.iceberg.aws.dynamodb.DynamoDbLockManager"}
    table = lake.create(properties=lock if on == "table" else {})
    lake.register(cli, LOGIN | (lock if on == "catalog" else {}))
    before = read_snapshots(table)

    assert f"lock-impl is set on the {on}" in error_line(cli(*EXPIRE, status=1))

    sweep(cli, "lake.db.t", local(table.location()))
    assert not updates(lake) and read_snapshots(table.refresh()) == before
