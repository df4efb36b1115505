"""A store that throttles, breaks connections, fails single keys, or lists in its own way."""

import threading
import time
import zlib

import pytest

from harness.http_proxy import Hold, Response, first, reset
from harness.product import serve
from harness.s3_lake import ANY_AGE
from harness.s3_protocol import (
    error,
    failing_keys,
    is_bulk_delete,
    is_copy,
    is_delete,
    is_list,
    key_of,
    keys_to_delete,
    slow_down,
    small_pages,
    unordered_pages,
)
from harness.tables import EXPIRE_ALL, read_snapshots
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
WEEK = {"trash.retention": "7d"}


@pytest.fixture
def table(s3_lake, cli):
    table = s3_lake.create()
    s3_lake.register(cli, {"io.max-tries": "2"})
    return table


@pytest.fixture
def quick_retries(table, tmp_path):
    """A server for `cli` to find. A lone command waits for seconds between a job's attempts."""
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--retry-backoff=10ms"):
        yield


@pytest.fixture
def proxy(s3_lake):
    return s3_lake.proxy


@pytest.fixture
def orphans(s3_lake, table):
    """They are listed after the live files, so a listing that ends early lacks no live file."""
    return s3_lake.plant(table, *(f"orphan-{number}" for number in range(8)))


def sweep(cli, settings=None, status=0):
    return cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | (settings or {}), status=status)


def is_later_data_page(request):
    query = request.query
    return is_list(request) and "/data/" in query["prefix"] and "continuation-token" in query


def cut(response):
    response.cut_after = len(response.body) // 2
    return response


@pytest.mark.parametrize("fault", ["SlowDown", "reset", "cut short", "lost answer"])
def test_every_request_may_fail_once(fault, table, orphans, s3_lake, proxy, bucket, cli):
    paged, failed = small_pages(proxy, 4), set()

    def rule(request):
        identity = (request.method, request.target, request.body)
        if identity in failed:
            return paged(request)
        failed.add(identity)
        if fault in ("cut short", "lost answer"):
            response = paged(request) or proxy.forward(request)
            if fault == "cut short" and response.body:
                return cut(response)
        return slow_down(request) if fault == "SlowDown" else reset(request)

    proxy.rule = rule
    with s3_lake.removing(orphans, table):
        process = sweep(cli)
    assert (process["retryNumber"], process["summary"]["files-deleted"]) == (0, "8")
    assert any(map(is_later_data_page, proxy.requests))

    expiry = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | WEEK)
    assert set(s3_lake.recorded(cli, expiry).values()) == {"TRASHED"}
    assert {key for key in bucket if ".icesweep-trash" not in key} == s3_lake.needed_keys(table.refresh())
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


@pytest.mark.parametrize("fault", ["SlowDown", "half a document", "another document", "no token"])
def test_a_listing_that_never_ends_well_deletes_nothing(fault, quick_retries, orphans, s3_lake, proxy, cli):
    paged = small_pages(proxy, 4)

    def rule(request):
        response = paged(request)
        if not is_later_data_page(request):
            return response
        return {
            "SlowDown": slow_down(request),
            "half a document": Response(200, response.body[: response.body.index(b"</Contents>") + 11]),
            "another document": Response(200, b"<html><body>Down for maintenance</body></html>"),
            "no token": Response(200, b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"),
        }[fault]

    proxy.rule = rule
    with s3_lake.untouched():
        message = sweep(cli, status=1)["failMessage"]
    assert "/db/t/data" in message and (fault != "SlowDown" or "SlowDown" in message)


def test_each_passing_fault_is_tried_again(s3_lake, proxy, cli):
    table = s3_lake.create()
    s3_lake.register(cli)
    faults = [(429, "TooManyRequests"), (500, "InternalError"), (502, "BadGateway"), (400, "RequestTimeout")]
    proxy.rule = first(len(faults), is_list, lambda _: error(*faults.pop()))
    with s3_lake.removing(s3_lake.plant(table, "orphan"), table):
        assert sweep(cli)["retryNumber"] == 0 and not faults


def test_a_request_that_gets_no_answer_is_sent_again(s3_lake, proxy, cli):
    table = s3_lake.create()
    s3_lake.register(cli, {"io.timeout": "1s"})
    with s3_lake.removing(s3_lake.plant(table, "orphan"), table), Hold(is_delete) as hold, proxy.applying(hold):
        assert sweep(cli)["retryNumber"] == 0 and hold.request


def test_requests_follow_a_bucket_to_its_region(table, orphans, s3_lake, proxy, cli):
    moved = error(400, "AuthorizationHeaderMalformed")
    moved.headers["x-amz-bucket-region"] = "eu-west-1"
    proxy.rule = lambda request: None if "/eu-west-1/" in request.headers["authorization"] else moved
    with s3_lake.removing(orphans, table):
        sweep(cli)
    assert sum(request.response is moved for request in proxy.requests) == 1


def test_a_store_without_bulk_deletes_gets_single_ones(table, orphans, s3_lake, proxy, cli):
    proxy.rule = lambda request: error(501, "NotImplemented") if is_bulk_delete(request) else None
    with s3_lake.removing(orphans, table):
        assert sweep(cli)["summary"]["files-deleted"] == "8"


def test_a_move_whose_delete_failed_is_finished_by_the_next_attempt(table, orphans, s3_lake, proxy, bucket, cli):
    # The copies must be dated later than the orphans, in whole seconds.
    next_second = int(time.time()) + 1
    wait_for("the next second", lambda: time.time() >= next_second)
    proxy.rule = first(2, is_delete, slow_down)
    process = sweep(cli, WEEK)
    assert process["retryNumber"] == 1 and s3_lake.recorded(cli, process) == dict.fromkeys(orphans, "TRASHED")
    assert not orphans & bucket.keys() and len(bucket.keys(f"{table.location()}/.icesweep-trash/")) == 8


def test_an_empty_page_does_not_end_a_listing(table, orphans, s3_lake, proxy, cli):
    """S3 sends one when a page's worth of keys are all delete markers."""
    paged = small_pages(proxy, 4)

    def empty_page(request):
        token = f"<NextContinuationToken>{request.query['continuation-token']}</NextContinuationToken>"
        body = f"<ListBucketResult><IsTruncated>true</IsTruncated>{token}</ListBucketResult>"
        return Response(200, body.replace("Token>", "Token>again-", 1).encode())

    once = first(1, is_later_data_page, empty_page)

    def rule(request):
        if token := request.query.get("continuation-token"):
            request.set_query(request.query | {"continuation-token": token.removeprefix("again-")})
        return once(request) or paged(request)

    proxy.rule = rule
    with s3_lake.removing(orphans, table):
        sweep(cli)


def test_a_manifest_that_is_denied_stops_both_actions(orphans, s3_lake, proxy, cli):
    proxy.rule = lambda request: error(403, "AccessDenied") if key_of(request).endswith("-m0.avro") else None
    with s3_lake.untouched():
        for action in [SWEEP, EXPIRE]:
            message = cli.run(action, "lake.db.t", settings=ANY_AGE | EXPIRE_ALL, status=1)["failMessage"]
            assert "-m0.avro" in message and "AccessDenied" in message


def test_only_the_keys_that_a_bulk_delete_failed_are_sent_again(table, orphans, s3_lake, proxy, cli):
    codes = dict(zip(sorted(orphans), ["InternalError", "SlowDown"], strict=False))
    proxy.rule = failing_keys(proxy, lambda key: codes.pop(key, None))
    with s3_lake.removing(orphans, table):
        process = sweep(cli)
    assert (process["retryNumber"], process["summary"]["files-deleted"]) == (0, "8")
    batches = [sorted(keys_to_delete(request)) for request in filter(is_delete, proxy.requests)]
    assert batches == [sorted(orphans), sorted(orphans)[:2]]


@pytest.mark.parametrize("code", ["AccessDenied", "InternalError"])
def test_a_key_that_keeps_failing_is_reported_and_the_rest_go(code, table, quick_retries, orphans, s3_lake, proxy, cli):
    stuck = min(orphans)
    with s3_lake.removing(orphans - {stuck}, table), proxy.applying(failing_keys(proxy, {stuck: code}.get)):
        process = sweep(cli, status=1)
    assert stuck in process["failMessage"] and code in process["failMessage"]
    assert (process["summary"]["files-deleted"], process["summary"]["bytes-freed"]) == ("7", "700")
    assert s3_lake.recorded(cli, process) == dict.fromkeys(orphans, "DELETED") | {stuck: "FAILED"}
    with s3_lake.removing({stuck}, table):
        sweep(cli)


def test_a_key_that_is_already_gone_counts_as_deleted(table, orphans, s3_lake, proxy, bucket, cli):
    """S3 calls such a key deleted, and some other stores give NoSuchKey."""
    silent, reported, *_ = orphans

    def code_for(key):
        if key in (silent, reported):
            bucket.delete(key)
        return "NoSuchKey" if key == reported else None

    proxy.rule = failing_keys(proxy, code_for)
    with s3_lake.removing(orphans, table):
        assert sweep(cli)["summary"]["files-deleted"] == "8"
    assert len(list(filter(is_delete, proxy.requests))) == 1


def test_an_object_that_vanishes_before_its_move_to_the_trash_stops_nothing(orphans, s3_lake, proxy, bucket, cli):
    vanished = min(orphans)
    proxy.rule = lambda request: bucket.delete(vanished) if key_of(request).endswith("/orphan-0") else None
    process = sweep(cli, WEEK)
    assert s3_lake.recorded(cli, process) == dict.fromkeys(orphans, "TRASHED") | {vanished: "DELETED"}
    assert not orphans & bucket.keys()


def test_an_object_that_cannot_be_copied_to_the_trash_stays(orphans, s3_lake, proxy, bucket, cli):
    def rule(request):
        return error(403, "InvalidObjectState") if is_copy(request) and key_of(request).endswith("-0") else None

    proxy.rule = rule
    process = sweep(cli, WEEK, status=1)
    assert orphans & bucket.keys() == {min(orphans)} and process["summary"]["files-trashed"] == "7"
    # An archived object, which no other credentials would help with.
    message = process["failMessage"]
    assert "data/orphan-0" in message and "InvalidObjectState" in message and "credentials" not in message


@pytest.fixture
def partitions(s3_lake, table):
    """Orphans in folders of several small pages each, among names that sort just before and after a folder's."""
    names = [f"part={part}/{number}" for part in "abcd" for number in range(14)]
    return s3_lake.plant(table, *names, "part=a.x", "part=a0", "part=b-c/0", "part=b/deep/0", "part=c0/0", "z")


def test_a_long_listing_fans_out_and_sees_each_object_once(table, partitions, s3_lake, proxy, bucket, cli):
    paged, meeting = small_pages(proxy, 2), threading.Barrier(2, timeout=30)

    def is_in_a_last_folder(request):
        return is_list(request) and request.query["prefix"].endswith(("/part=c/", "/part=d/"))

    # Neither listing is answered before the other has been asked for.
    def meet(_):
        meeting.wait()

    both = first(2, is_in_a_last_folder, meet)
    proxy.rule = lambda request: both(request) or paged(request)
    objects = len(bucket.keys())
    with s3_lake.removing(partitions, table):
        summary = sweep(cli)["summary"]
    assert (int(summary["files-scanned"]), int(summary["files-deleted"])) == (objects, len(partitions))
    assert any(map(is_in_a_last_folder, proxy.requests))


def test_many_small_folders_cost_no_request_each(table, s3_lake, cli):
    with s3_lake.removing(s3_lake.plant(table, *(f"part={number}/orphan" for number in range(40))), table):
        assert int(sweep(cli)["summary"]["requests-list"]) < 8


ORDERS = {
    # As SeaweedFS lists: all of `a/` comes before `a.x`.
    "folder by folder": lambda key: key.split("/"),
    "backwards": lambda key: [-byte for byte in key.encode()],
    # Shuffled, but for a run of one folder that would make an ordered listing fan out.
    "scattered": lambda key: 1 << 31 if "/part=b/" in key and key[-2] == "/" else zlib.crc32(key.encode()),
    "shard by shard": lambda key: (zlib.crc32(key.encode()) % 2, key),
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_listing_need_not_be_in_byte_order(order, table, partitions, s3_lake, proxy, bucket, cli):
    proxy.rule = unordered_pages(proxy, 2, ORDERS[order])
    objects = len(bucket.keys())
    with s3_lake.removing(partitions, table):
        summary = sweep(cli)["summary"]
    assert (int(summary["files-scanned"]), int(summary["files-deleted"])) == (objects, len(partitions))


def test_a_folder_may_vanish_while_it_is_listed(table, partitions, s3_lake, proxy, bucket, cli):
    paged, vanishing = small_pages(proxy, 2), {key for key in partitions if "/part=c/" in key}

    def rule(request):
        response = paged(request)
        if is_list(request) and request.query["prefix"].endswith("/part=c/"):
            for key in vanishing:
                bucket.delete(key)
        return response

    proxy.rule = rule
    with s3_lake.removing(partitions, table):
        assert int(sweep(cli)["summary"]["files-deleted"]) < len(partitions)


def test_a_file_that_is_committed_after_the_listing_stays(table, s3_lake, proxy, bucket, cli):
    [task] = table.scan().plan_files()
    late = bucket.put(f"{table.location()}/data/late.parquet", bucket.get(task.file.file_path))
    orphans = s3_lake.plant(table, "orphan.parquet")

    def commit_after(request):
        response = proxy.forward(request)
        table.add_files([f"{bucket.url}/{late}"])
        return response

    proxy.rule = first(1, lambda request: is_list(request) and "/data/" in request.query["prefix"], commit_after)
    sweep(cli)
    assert bucket.keys() == s3_lake.needed_keys(table) and not orphans & bucket.keys()
    assert len(table.scan().to_arrow()) == 20


def test_no_more_than_16_requests_are_under_way(table, s3_lake, proxy, cli):
    orphans, slots = s3_lake.plant(table, *map(str, range(40))), threading.Semaphore(16)
    # The first copies wait for each other, so the limit is also reached.
    meeting = threading.Barrier(16, timeout=50)

    def meet(_):
        meeting.wait()

    crowd = first(16, is_copy, meet)

    def rule(request):
        assert slots.acquire(blocking=False)
        response = crowd(request) or proxy.forward(request)
        slots.release()
        return response

    proxy.rule = rule
    assert s3_lake.recorded(cli, sweep(cli, WEEK)) == dict.fromkeys(orphans, "TRASHED")


def test_retries_back_off(s3_lake, proxy, cli):
    s3_lake.plant(s3_lake.create(), "orphan")
    s3_lake.register(cli)
    times = []
    proxy.rule = first(3, is_delete, lambda request: times.append(time.monotonic()) or slow_down(request))
    assert sweep(cli)["summary"]["files-deleted"] == "1"
    # A lower bound, which no slow machine can break.
    assert times[2] - times[0] > 0.1


@pytest.mark.parametrize("limited", ["requests", "deletes"])
def test_a_catalog_can_limit_the_rate(limited, s3_lake, proxy, cli):
    rate, table, times = 20, s3_lake.create(), []
    s3_lake.register(cli, {f"storage.max-{limited}-per-second": str(rate)})
    orphans = s3_lake.plant(table, *map(str, range(50 if limited == "deletes" else 15)))

    def note(request):
        times.extend([time.monotonic()] * (1 if limited == "requests" else len(keys_to_delete(request))))

    proxy.rule, start = note, time.monotonic()
    sweep(cli, WEEK if limited == "requests" else {})
    assert not orphans & s3_lake.bucket.keys() and len(times) > 2 * rate
    # A second's worth may go at once. This too is a lower bound.
    assert max(times) - start >= len(times) / rate - 1


@pytest.mark.parametrize("early_reads", [1, 2, 3])
def test_a_version_that_its_writer_finishes_between_two_reads_stops_nothing(
    s3_lake, table, proxy, orphans, cli, early_reads
):
    """A disk shows a file while it is being written. This one is of a commit that loses its race."""
    name = "00099-lost.metadata.json"
    s3_lake.bucket.put(f"{table.location()}/metadata/{name}", table.refresh().metadata.model_dump_json().encode())

    def unfinished(request):
        response = proxy.forward(request)
        response.body = response.body[:-9] + b" " * 9
        return response

    proxy.rule = first(early_reads, lambda request: request.method == "GET" and name in request.path, unfinished)

    sweep(cli)

    assert not orphans & s3_lake.bucket.keys()
