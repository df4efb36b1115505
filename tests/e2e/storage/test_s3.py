"""Every action on a table in MinIO, behind a SQL catalog."""

import os
from collections import Counter

import pytest

from harness.http_proxy import Response, first
from harness.s3_lake import ANY_AGE, set_flags
from harness.s3_protocol import (
    error,
    forward_changed,
    is_copy,
    is_delete,
    is_list,
    is_read,
    is_write,
    key_of,
    keys_to_delete,
    slow_down,
)
from harness.tables import EXPIRE_ALL, read_snapshots, rows
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
WEEK = {"trash.retention": "7d"}
MIB = 1 << 20
MULTIPART = {"s3.multipart.copy-threshold-bytes": str(6 * MIB), "s3.multipart.part-size-bytes": str(5 * MIB)}


@pytest.fixture
def table(s3_lake, cli):
    table = s3_lake.create()
    s3_lake.register(cli, MULTIPART)
    return table


def trash_key(process, key):
    return key.replace("/db/t/", f"/db/t/.icesweep-trash/{process['processId']}/")


def test_a_sweep_takes_old_orphans_and_nothing_else(table, s3_lake, bucket, cli):
    orphans = s3_lake.plant(table, "orphan.parquet", "part=a/deep/orphan.parquet")
    orphans.add(bucket.put(f"{table.location()}/metadata/orphan.avro"))
    s3_lake.plant(table, "_SUCCESS", "_temporary/0/part.parquet", ".hidden")
    bucket.put_all(table.location() + name for name in ["2/data/f", "/data_backup/f", "/data.txt", "/notes"])
    with s3_lake.untouched():
        assert cli.run(SWEEP, "lake.db.t")["summary"]["files-kept-young"] == "3"

    with s3_lake.removing(orphans, table):
        sweep = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)
    totals = ["orphan-data-files-cleaned", "orphan-metadata-files-cleaned", "bytes-freed"]
    assert [sweep["summary"][key] for key in totals] == ["2", "1", "300"]
    assert s3_lake.recorded(cli, sweep) == dict.fromkeys(orphans, "DELETED")


def test_an_expiry_leaves_just_what_is_retained_and_a_writer_can_go_on(table, s3_lake, bucket, cli):
    table.append(rows([20]))
    table.manage_snapshots().create_tag(table.snapshots()[2].snapshot_id, "audit").commit()
    before = bucket.objects()
    summary = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]

    assert bucket.keys() == s3_lake.needed_keys(table.refresh())
    gone = [before[key]["Size"] for key in before.keys() - bucket.keys()]
    totals = [int(summary[key]) for key in ["snapshots-expired", "files-deleted", "bytes-freed"]]
    assert totals == [2, len(gone), sum(gone)]
    table.append(rows([21]))
    assert list(read_snapshots(table).values()) == [list(range(10, end)) for end in [20, 21, 22]]


def test_a_dry_run_only_reads_and_its_plan_drops_what_has_changed(table, s3_lake, bucket, cli):
    planned, [changed] = s3_lake.plant(table, "planned"), s3_lake.plant(table, "changed")
    sweep = cli.run(SWEEP, "lake.db.t", "--dry-run", settings=ANY_AGE)
    expiry = cli.run(EXPIRE, "lake.db.t", "--dry-run", settings=EXPIRE_ALL)
    assert {request.method for request in s3_lake.proxy.requests} <= {"GET", "HEAD"}
    assert s3_lake.recorded(cli, sweep) == dict.fromkeys({*planned, changed}, "PLANNED")

    bucket.put(changed, b"other contents")
    s3_lake.plant(table, "unplanned")
    with s3_lake.removing(planned, table):
        assert cli.json("process", "apply", sweep["processId"])["summary"]["files-dropped-from-plan"] == "1"
    before = bucket.keys()
    cli("process", "apply", expiry["processId"])
    assert before - bucket.keys() == s3_lake.recorded(cli, expiry).keys() != set()
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


def test_the_trash_and_a_restore_copy_on_the_server(table, s3_lake, bucket, cli):
    before, live = read_snapshots(table), bucket.keys()
    [orphan], [rewritten] = s3_lake.plant(table, "part=a b+c%20/é.parquet"), s3_lake.plant(table, "rewritten")
    sweep = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | WEEK)
    assert bucket.keys() == live | {trash_key(sweep, orphan), trash_key(sweep, rewritten)}
    assert [sweep["summary"][key] for key in ["files-trashed", "bytes-trashed", "bytes-freed"]] == ["2", "200", "0"]
    with s3_lake.untouched():
        cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)

    bucket.put(rewritten, b"newer")
    cli("process", "restore", sweep["processId"])
    assert (bucket.get(orphan), bucket.get(rewritten)) == (b"x" * 100, b"newer")
    assert not [each for each in s3_lake.proxy.requests if each.method == "GET" and "/data/" in key_of(each)]
    assert read_snapshots(table) == before


def test_a_large_object_is_copied_in_parts(table, s3_lake, bucket, cli):
    contents = os.urandom(10 * MIB + 1)
    large = bucket.put(f"{table.location()}/data/large.parquet", contents)
    sweep = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | WEEK)
    assert large not in bucket and bucket.get(trash_key(sweep, large)) == contents
    ranges = {request.headers.get("x-amz-copy-source-range") for request in filter(is_copy, s3_lake.proxy.requests)}
    assert ranges == {f"bytes={start}-{min(start + 5 * MIB - 1, 10 * MIB)}" for start in [0, 5 * MIB, 10 * MIB]}

    cli("process", "restore", sweep["processId"])
    assert bucket.get(large) == contents and bucket.objects()[large]["ETag"].endswith('-3"')


def test_an_object_over_5_gb_is_copied_in_parts_that_s3_allows(table, s3_lake, bucket, cli):
    """Its size is a pretence, and so is its upload. S3 takes 10,000 of them, of 5 MiB to 5 GiB but for the last."""
    size, ranges = 12 << 30, {}
    huge = bucket.put(f"{table.location()}/data/huge.parquet")
    cli("catalog", "remove", "lake")
    s3_lake.register(cli, {f"s3.multipart.{name}-bytes": str(size) for name in ["copy-threshold", "part-size"]})

    def pretend(request):
        if request.method == "HEAD" and key_of(request) == huge:
            response = s3_lake.proxy.forward(request)
            response.headers["content-length"] = str(size)
            return response
        if "uploads" in request.query:
            begun = b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
            return Response(200, begun)
        if is_copy(request):
            start, last = map(int, request.headers["x-amz-copy-source-range"].removeprefix("bytes=").split("-"))
            ranges[int(request.query["partNumber"])] = range(start, last + 1)
            return Response(200, b"<CopyPartResult><ETag>part</ETag></CopyPartResult>")
        if request.method == "POST" and "uploadId" in request.query:
            assert request.body.count(b"<Part>") == len(ranges) and huge in bucket
            return Response(200, b"<CompleteMultipartUploadResult><ETag>whole</ETag></CompleteMultipartUploadResult>")

    s3_lake.proxy.rule = pretend
    sweep = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | WEEK)

    parts = [ranges[number] for number in range(1, len(ranges) + 1)]
    assert [0, *(part.stop for part in parts)] == [*(part.start for part in parts), size]
    assert all(5 * MIB <= len(part) <= 5 << 30 for part in parts)
    assert s3_lake.recorded(cli, sweep) == {huge: "TRASHED"} and huge not in bucket


def test_a_copy_in_parts_that_fails_keeps_the_object_and_leaves_no_upload(table, s3_lake, bucket, cli):
    bucket.put(f"{table.location()}/data/large.parquet", bytes(7 * MIB))
    s3_lake.proxy.rule = lambda request: error(403, "AccessDenied") if request.query.get("partNumber") == "2" else None
    with s3_lake.untouched():
        assert "large.parquet" in cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | WEEK, status=1)["failMessage"]
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads")


@pytest.mark.parametrize("size", [100, 7 * MIB], ids=["whole", "in parts"])
def test_a_copy_that_answers_200_with_an_error_is_not_taken_for_done(size, table, s3_lake, bucket, cli):
    orphan = bucket.put(f"{table.location()}/data/orphan.parquet", bytes(size))

    def ends_the_copy(request):
        return (request.method == "POST") if "uploadId" in request.query else is_copy(request)

    s3_lake.proxy.rule = first(1, ends_the_copy, lambda _: error(200, "InternalError"))
    sweep = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | WEEK)
    assert len(list(filter(ends_the_copy, s3_lake.proxy.requests))) == 2
    assert orphan not in bucket and bucket.get(trash_key(sweep, orphan)) == bytes(size)


def test_a_restored_expiry_gives_the_old_snapshots_back(table, s3_lake, bucket, cli):
    before, keys = read_snapshots(table), bucket.keys()
    expiry = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | WEEK)
    assert keys - bucket.keys() == s3_lake.recorded(cli, expiry).keys() != set()
    summary = cli.json("process", "restore", expiry["processId"])["summary"]
    assert read_snapshots(s3_lake.load(summary["metadata-file"])) == before


def test_lapsed_trash_is_purged(table, s3_lake, cli):
    with s3_lake.removing(set(), table):
        [orphan] = s3_lake.plant(table, "orphan.parquet")
        sweep = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | {"trash.retention": "1s"})

        def is_purged():
            cli.run("purge-trash", "lake.db.t")
            return s3_lake.recorded(cli, sweep) == {orphan: "PURGED"}

        wait_for("the trash to lapse", is_purged, interval=0.3)


def test_verify_names_missing_and_short_objects_and_a_sweep_stops(table, s3_lake, bucket, cli):
    assert cli.json("table", "verify", "lake.db.t")["damagedFileCount"] == "0"
    missing, short = sorted(bucket.keys(f"{table.location()}/data/"))
    bucket.delete(missing)
    bucket.put(short, bucket.get(short)[:-20])
    s3_lake.plant(table, "orphan.parquet")

    with s3_lake.untouched():
        damaged = cli.json("table", "verify", "lake.db.t", status=1)["damagedFiles"]
        assert missing in cli.run(SWEEP, "lake.db.t", settings=ANY_AGE, status=1)["failMessage"]
    is_missing = {file["path"]: file["problem"] == "missing" for file in damaged}
    assert is_missing == {f"{bucket.url}/{missing}": True, f"{bucket.url}/{short}": False}


def test_explain_accounts_for_every_byte_and_foretells_what_a_cleanup_frees(table, s3_lake, bucket, cli):
    s3_lake.plant(table, "trashed")
    cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | WEEK)
    s3_lake.plant(table, "one", "two")
    settings, before = ANY_AGE | EXPIRE_ALL, bucket.objects()
    with s3_lake.untouched():
        found = cli.json("table", "explain", "lake.db.t", *set_flags(settings))
    shares = {share["holder"]: share["sizeBytes"] for share in found["shares"]}
    assert (shares["orphans"], shares["trash"]) == ("200", "100")
    assert int(found["totalBytes"]) == sum(entry["Size"] for entry in before.values())

    for action in [EXPIRE, SWEEP]:
        cli.run(action, "lake.db.t", settings=settings)
    assert int(found["reclaimableBytes"]) == sum(before[key]["Size"] for key in before.keys() - bucket.keys())


@pytest.mark.parametrize(("action", "settings"), [(SWEEP, ANY_AGE), (EXPIRE, EXPIRE_ALL | WEEK)], ids=[SWEEP, EXPIRE])
def test_a_summary_counts_the_requests_that_the_store_got_retries_included(action, settings, table, s3_lake, cli):
    s3_lake.plant(table, "orphan.parquet")
    s3_lake.proxy.rule = first(1, is_list, slow_down)
    summary = cli.run(action, "lake.db.t", settings=settings)["summary"]
    kinds = {"list": is_list, "read": is_read, "write": is_write, "delete": is_delete}
    seen = Counter(kind for request in s3_lake.proxy.requests for kind, matches in kinds.items() if matches(request))
    assert seen["list"] and seen["read"] and seen["delete"]
    assert Counter({kind: int(summary.get(f"requests-{kind}", 0)) for kind in kinds}) == seen


def test_a_large_sweep_lists_and_deletes_by_the_thousand(table, s3_lake, cli):
    orphans = s3_lake.plant(table, *(f"{number}.parquet" for number in range(1_050)))
    with s3_lake.removing(orphans, table):
        summary = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)["summary"]
    assert summary["files-deleted"] == "1050" and int(summary["requests-list"]) < 8
    assert int(summary["requests-read"]) < 30
    batches = [len(keys_to_delete(request)) for request in filter(is_delete, s3_lake.proxy.requests)]
    assert sorted(batches) == [50, 1_000]


def test_each_new_object_asks_for_the_catalogs_encryption(s3_lake, bucket, cli):
    table, asked = s3_lake.create(), set()
    s3_lake.register(cli, {"s3.sse.type": "kms", "s3.sse.key": "alias/lake"})

    # This MinIO has no key service.
    def note_and_drop(request):
        names = ["x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"]
        asked.add((request.method, is_copy(request), *(request.headers.pop(name, None) for name in names)))
        return forward_changed(s3_lake.proxy, request)

    s3_lake.proxy.rule = lambda request: note_and_drop(request) if is_write(request) else None
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | WEEK)
    assert asked == {("PUT", copies, "aws:kms", "alias/lake") for copies in [False, True]}
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
