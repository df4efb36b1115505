"""Catalogs that leave deleting to an S3 lifecycle rule, with `s3.delete-enabled` and `s3.delete.tags.*`."""

import io
import json

import pyarrow.parquet as pq

from harness.http_proxy import HttpProxy, first
from harness.rest_java import json_response
from harness.s3_lake import ANY_AGE
from harness.tables import EXPIRE_ALL, read_snapshots, rows

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
TAGGING = {"s3.delete-enabled": "false", "s3.delete.tags.state": "gone"}
GONE = {"state": "gone"}


def tags(bucket):
    """Of each object that has any."""
    found = {key: bucket.client.get_object_tagging(Bucket=bucket.name, Key=key)["TagSet"] for key in bucket}
    return {key: {tag["Key"]: tag["Value"] for tag in pairs} for key, pairs in found.items() if pairs}


def is_tagging(request):
    return request.method == "PUT" and "tagging" in request.query


def test_garbage_is_tagged_once_and_counted_apart(s3_lake, cli):
    bucket, table = s3_lake.bucket, s3_lake.create()
    [orphan] = s3_lake.plant(table, "or phan&.parquet")
    own_tag = {"TagSet": [{"Key": "team", "Value": "a b"}]}
    bucket.client.put_object_tagging(Bucket=bucket.name, Key=orphan, Tagging=own_tag)
    s3_lake.register(cli, TAGGING)
    before = bucket.keys()

    sweep = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)
    expiry = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    again = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)["summary"]

    garbage = before - s3_lake.needed_keys(table.refresh())
    assert before < bucket.keys() and tags(bucket) == {key: GONE for key in garbage} | {orphan: GONE | {"team": "a b"}}
    assert s3_lake.recorded(cli, sweep) | s3_lake.recorded(cli, expiry) == dict.fromkeys(garbage, "TAGGED")
    counts = ["files-tagged", "bytes-tagged", "files-deleted", "bytes-freed"]
    assert [sweep["summary"][key] for key in counts] == ["1", "100", "0", "0"]
    assert again["files-kept-tagged"] == str(len(garbage)) and "files-tagged" not in again
    assert len([request for request in s3_lake.proxy.requests if is_tagging(request)]) == len(garbage)
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


def test_a_rest_server_may_ask_for_tags_by_default(s3_lake, cli):
    table = s3_lake.create()
    orphans = s3_lake.plant(table, "orphan.parquet")
    metadata = json.loads(s3_lake.bucket.get(table.metadata_location))
    answers = {
        "/v1/config": {"defaults": s3_lake.bucket.properties() | TAGGING, "overrides": {}},
        "/v1/namespaces": {"namespaces": [["db"]]},
        "/v1/namespaces/db/tables": {"identifiers": [{"namespace": ["db"], "name": "t"}]},
        "/v1/namespaces/db/tables/t": {"metadata-location": table.metadata_location, "metadata": metadata},
    }
    with HttpProxy(rule=lambda request: json_response(answers[request.path])) as server:
        cli("catalog", "add", "lake", "--type=rest", "--uri", server.url)
        cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)
    assert tags(s3_lake.bucket) == dict.fromkeys(orphans, GONE)


def test_with_deleting_enabled_an_object_is_tagged_and_then_deleted(s3_lake, cli):
    table = s3_lake.create()
    orphans = s3_lake.plant(table, "orphan.parquet")
    s3_lake.register(cli, {"s3.delete.tags.state": "gone"})
    with s3_lake.removing(orphans, table):
        assert cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)["summary"]["files-deleted"] == "1"
    assert [request.method for request in s3_lake.proxy.requests if request.method != "GET"] == ["PUT", "DELETE"]


def test_with_no_tags_either_the_actions_that_delete_skip(s3_lake, cli):
    s3_lake.plant(s3_lake.create(), "orphan.parquet")
    s3_lake.register(cli, {"s3.delete-enabled": "False"})
    with s3_lake.untouched():
        for action in (SWEEP, EXPIRE):
            summary = cli.run(action, "lake.db.t", settings=ANY_AGE | EXPIRE_ALL)["summary"]
            assert "s3.delete-enabled" in summary["skipped"]


def test_a_trash_is_refused_where_nothing_may_be_deleted(s3_lake, cli):
    s3_lake.plant(s3_lake.create(), "orphan.parquet")
    s3_lake.register(cli, TAGGING)
    with s3_lake.untouched():
        failed = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | {"trash.retention": "1d"}, status=1)
    assert "trash.retention=0" in failed["failMessage"] and not tags(s3_lake.bucket)


def test_a_file_that_is_committed_as_it_is_tagged_loses_the_tag_again(s3_lake, cli):
    table, contents = s3_lake.create(), io.BytesIO()
    pq.write_table(rows([99]), contents)
    late = f"{table.location()}/data/late.parquet"
    s3_lake.bucket.put(late, contents.getvalue())
    s3_lake.register(cli, TAGGING)
    s3_lake.proxy.rule = first(1, is_tagging, lambda _: table.add_files([late]))

    failed = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE, status=1)

    assert "1 restored" in failed["failMessage"] and not tags(s3_lake.bucket)
    assert read_snapshots(table)[table.current_snapshot().snapshot_id] == [*range(10, 20), 99]
