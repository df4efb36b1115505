"""Filesystem (Hadoop) tables in a bucket, whose commit is a conditional PUT."""

import json

import pytest

from harness.effects import error_line
from harness.http_proxy import Reset, first
from harness.s3_lake import ANY_AGE, set_flags
from harness.s3_protocol import error, forward_changed, key_of
from harness.tables import EXPIRE_ALL, read_snapshots

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
NEWEST_ROWS = list(range(10, 20))


@pytest.fixture
def folder(s3_lake, cli):
    folder = s3_lake.create_in_folder()
    cli("catalog", "add", "wh", "--type", "filesystem", "--warehouse", s3_lake.warehouse, *s3_lake.flags())
    return folder


def expire(cli, status=0):
    return cli.run(EXPIRE, "wh.db.t", settings=EXPIRE_ALL, status=status)


def is_commit(request):
    return request.method == "PUT" and key_of(request).endswith("/v2.metadata.json")


def assert_is_tidy(s3_lake, folder, version, snapshots):
    table = s3_lake.load_folder(folder)
    assert table.metadata_location.endswith(f"/v{version}.metadata.json")
    assert list(read_snapshots(table).values()) == snapshots
    hint = s3_lake.bucket.key(f"{folder}/metadata/version-hint.text")
    assert s3_lake.bucket.keys() == s3_lake.needed_keys(table) | {hint}


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_a_table_is_cleaned_by_its_url_with_the_environments_credentials(scheme, s3_lake, bucket, cli):
    folder = s3_lake.create_in_folder()
    bucket.put(f"{folder}/data/orphan.parquet")
    url = folder.replace("s3:", f"{scheme}:") + "/"
    for action in [EXPIRE, SWEEP]:
        cli("run", action, url, *set_flags(ANY_AGE | EXPIRE_ALL), env=bucket.variables(s3_lake.proxy.url))
    assert [request.headers["if-none-match"] for request in filter(is_commit, s3_lake.proxy.requests)] == ["*"]
    assert_is_tidy(s3_lake, folder, 2, [NEWEST_ROWS])
    cli("table", "verify", url, env=bucket.variables())


def test_a_warehouse_is_discovered_and_a_url_in_it_uses_its_credentials(folder, s3_lake, bucket, cli):
    bucket.put_all(f"{s3_lake.warehouse}/{key}" for key in ["readme.txt", "db/plain/part-0.csv"])
    bucket.put(f"{s3_lake.warehouse}/db/", b"")
    cli("catalog", "sync")
    assert [table["name"] for table in cli.json("table", "list")["tables"]] == ["wh.db.t"]
    with s3_lake.removing({bucket.put(f"{folder}/data/orphan.parquet")}, s3_lake.load_folder(folder)):
        done = cli("run", SWEEP, folder, *set_flags(ANY_AGE), env={"AWS_ENDPOINT_URL": bucket.endpoint})
    assert "wh.db.t" in done.stdout


def test_a_url_that_is_no_table_says_so(folder, s3_lake, bucket, cli):
    for url, words in [(f"{bucket.url}/nothing", "no table"), (f"{bucket.url}/warehouse/db", "not an Iceberg table")]:
        assert words in error_line(cli("table", "verify", url, env=bucket.variables(), status=1))


def test_a_writer_that_takes_the_version_first_keeps_its_commit(folder, s3_lake, bucket, cli):
    head = json.loads(bucket.get(f"{folder}/metadata/v1.metadata.json"))
    head["refs"]["audit"] = {"type": "tag", "snapshot-id": head["snapshots"][0]["snapshot-id"]}
    logged = {"metadata-file": f"{folder}/metadata/v1.metadata.json", "timestamp-ms": head["last-updated-ms"]}
    head["metadata-log"].append(logged)

    def win_the_race(request):
        bucket.put(key_of(request), json.dumps(head).encode())

    s3_lake.proxy.rule = first(1, is_commit, win_the_race)
    assert expire(cli)["summary"]["snapshots-expired"] == "1"
    assert json.loads(bucket.get(f"{folder}/metadata/v2.metadata.json")) == head
    assert_is_tidy(s3_lake, folder, 3, [list(range(10)), NEWEST_ROWS])


@pytest.mark.parametrize("fault", ["landed with no answer", "landed with an error", "never landed", "409"])
def test_a_commit_whose_answer_misleads_is_made_once(fault, folder, s3_lake, cli):
    def rule(request):
        if fault.startswith("landed"):
            assert s3_lake.proxy.forward(request).status == 200
        if fault in ("landed with no answer", "never landed"):
            raise Reset
        return error(409, "ConditionalRequestConflict") if fault == "409" else error(500, "InternalError")

    s3_lake.proxy.rule = first(1, is_commit, rule)
    assert expire(cli)["summary"]["snapshots-expired"] == "2"
    assert_is_tidy(s3_lake, folder, 2, [NEWEST_ROWS])


@pytest.mark.parametrize("store", ["ignores", "rejects"])
def test_an_expiry_is_refused_where_the_condition_is_not_enforced(store, folder, s3_lake, bucket, cli):
    def rule(request):
        if request.method != "PUT" or not request.headers.pop("if-none-match", None):
            return None
        return forward_changed(s3_lake.proxy, request) if store == "ignores" else error(501, "NotImplemented")

    s3_lake.proxy.rule = rule
    with s3_lake.untouched():
        refused = expire(cli, status=1)
    assert "does not enforce" in refused["failMessage"] and refused["retryNumber"] == 0
    # A sweep commits nothing.
    with s3_lake.removing({bucket.put(f"{folder}/data/orphan.parquet")}, s3_lake.load_folder(folder)):
        cli.run(SWEEP, "wh.db.t", settings=ANY_AGE)


def test_a_catalogs_table_needs_no_conditional_put(s3_lake, bucket, cli):
    table = s3_lake.create()
    s3_lake.register(cli)
    s3_lake.proxy.rule = lambda request: error(501, "NotImplemented") if "if-none-match" in request.headers else None
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | {"trash.retention": "7d"})
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]
