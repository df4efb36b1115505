"""A real SeaweedFS as REST catalog and as S3. It vends no credentials, so proxies in front of both add them."""

import json
import re
import time
import uuid

import pytest
from pyiceberg.catalog.rest import RestCatalog

from harness.effects import error_line
from harness.http_proxy import HttpProxy
from harness.minio import ACCESS_KEY, REGION, SECRET_KEY, s3_client
from harness.rest_java import is_load, json_response
from harness.s3_lake import ANY_AGE
from harness.s3_protocol import error, is_list, is_read, small_pages
from harness.seaweed import Seaweed
from harness.served_lake import ServedLake, table_names
from harness.tables import read_snapshots, rows
from harness.tidy import expire

LOGIN = {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY, "s3.region": REGION}
NEWEST_ROWS = list(range(10, 20))


@pytest.fixture(scope="module")
def seaweed():
    with Seaweed() as server:
        yield server


class Warehouse(ServedLake):
    """A table bucket of its own. `store` is the proxy in front of S3."""

    def __init__(self, seaweed, proxy, store):
        self.bucket, self.store, self.s3 = f"test-{uuid.uuid4().hex[:12]}", store, s3_client(seaweed.s3_url)
        seaweed.create_table_bucket(self.bucket)
        storage = LOGIN | {"s3.endpoint": seaweed.s3_url}
        catalog = RestCatalog("lake", uri=seaweed.rest_url, prefix=self.bucket, **storage)
        super().__init__(catalog, proxy, "--type=rest", f"--uri={proxy.url}", f"--property=prefix={self.bucket}")

    def objects(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return [entry["Key"] for page in pages for entry in page["Contents"]]

    def plant(self, table, *names):
        keys = {f"{key_of(table.location())}/data/{name}" for name in names}
        for key in keys:
            self.s3.put_object(Bucket=self.bucket, Key=key, Body=b"orphan")
        return keys


@pytest.fixture
def lake(seaweed):
    with HttpProxy(seaweed.rest_url) as proxy, HttpProxy(seaweed.s3_url) as store:
        yield Warehouse(seaweed, proxy, store)


def key_of(location):
    return location.split("/", 3)[3]


def sweep(cli, name="lake.db.t"):
    return cli.run("clean-orphan-files", name, settings=ANY_AGE)["summary"]


def assert_cleans(lake, cli, table):
    """Both actions leave the newest snapshot's one data file, and its manifests."""
    name = ".".join(["lake", *table.name()])
    lake.plant(table, "orphan.parquet")

    assert expire(cli, name)["snapshots-expired"] == "2"
    assert sweep(cli, name)["orphan-data-files-cleaned"] == "1"

    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]
    snapshot = table.current_snapshot()
    live = [snapshot.manifest_list, *(manifest.manifest_path for manifest in snapshot.manifests(table.io))]
    live += [task.file.file_path for task in table.scan().plan_files()]
    assert {key for key in lake.objects() if not key.endswith(".metadata.json")} == set(map(key_of, live))


def test_the_writer_reads_and_commits_after_a_cleanup(lake, cli):
    table = lake.create()
    lake.register(cli, LOGIN | {"s3.endpoint": lake.store.url})

    assert_cleans(lake, cli, table)

    table.append(rows([20]))
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS, [*NEWEST_ROWS, 20]]


def test_pages_and_nested_namespaces_are_found_once_though_the_server_ignores_the_parent(lake, cli):
    for namespace in ("db.inner", "other"):
        lake.catalog.create_namespace(namespace)
    names = ["db.inner.t", "db.t1", "db.t2", "db.t3", "other.t"]
    lake.create_empty(*names)

    lake.register(cli, LOGIN | {"s3.endpoint": lake.store.url, "rest-page-size": "2"})

    assert table_names(cli) == names
    assert len([request for request in lake.proxy.requests if is_load(request)]) == len(names)
    assert any(request.query.get("pageToken") for request in lake.proxy.requests)


def test_a_listing_that_is_out_of_byte_order_is_swept_whole(lake, cli):
    table = lake.create()
    before, live = read_snapshots(table), set(lake.objects())
    # A table bucket takes only names that look like Iceberg's.
    folders = ("p=a", "p=a/q=1", "p=a-b", "p=a.c", "p=a0")
    orphans = lake.plant(table, *(f"{folder}/x.parquet" for folder in folders))
    assert lake.objects() != sorted(lake.objects())
    lake.register(cli, LOGIN | {"s3.endpoint": lake.store.url})

    lake.store.rule = small_pages(lake.store, 2)
    assert sweep(cli)["orphan-data-files-cleaned"] == str(len(orphans))
    assert set(lake.objects()) >= {key for key in live if not key.endswith(".metadata.json")}
    assert not orphans & set(lake.objects()) and read_snapshots(table.refresh()) == before


def test_a_table_bucket_that_refuses_the_trash_loses_no_file(lake, cli):
    lake.plant(lake.create(), "orphan.parquet")
    lake.register(cli, LOGIN | {"s3.endpoint": lake.store.url})
    keys = lake.objects()

    process = cli.run("clean-orphan-files", "lake.db.t", settings=ANY_AGE | {"trash.retention": "7d"}, status=1)

    assert ".icesweep-trash" in process["failMessage"] and lake.objects() == keys


class Vendor:
    """Adds new credentials to each loaded table, and makes the store accept only those that are current."""

    def __init__(self, lake, field="storage-credentials", lifetime=3600):
        self.lake, self.field, self.lifetime = lake, field, lifetime
        self.expiries, self.refusals = {}, 0
        lake.proxy.rule, lake.store.rule = self.vend, self.check

    def vend(self, request):
        if not is_load(request) or "vended-credentials" not in request.headers["x-iceberg-access-delegation"]:
            return None
        table, key = json.loads(self.lake.proxy.forward(request).body), f"vended-{uuid.uuid4().hex}"
        self.expiries[key] = time.time() + self.lifetime
        login = {
            "s3.access-key-id": key,
            "s3.secret-access-key": "hunter2",
            "s3.session-token": f"hunter2-{key}",
            "s3.session-token-expires-at-ms": str(int(self.expiries[key] * 1000)),
        }
        table["config"] = {"s3.endpoint": self.lake.store.url, "client.region": REGION}
        if self.field == "config":
            table["config"] |= login
        else:
            # The longest prefix that fits decides.
            location, wrong = table["metadata"]["location"], login | {"s3.access-key-id": "wrong"}
            by_prefix = {"s3": wrong, location: login, f"{location}-of-another-table": wrong}
            table[self.field] = [{"prefix": prefix, "config": config} for prefix, config in by_prefix.items()]
        return json_response(table)

    def check(self, request):
        key = re.search("Credential=([^/]+)", request.headers["authorization"])[1]
        assert request.headers.get("x-amz-security-token") == f"hunter2-{key}" and key != "wrong"
        if self.expiries.get(key, 0) < time.time():
            self.refusals += 1
            return error(400, "ExpiredToken")
        request.sign(ACCESS_KEY, SECRET_KEY)


@pytest.mark.parametrize("field", ["config", "storage-credentials"])
def test_vended_credentials_outrank_the_catalogs_own(lake, cli, field):
    table, vendor = lake.create(), Vendor(lake, field)
    lake.register(cli, LOGIN | {"s3.endpoint": lake.store.url})

    assert_cleans(lake, cli, table)
    assert vendor.refusals == 0


def test_vended_credentials_are_renewed_before_they_expire(lake, cli):
    table, vendor = lake.create(), Vendor(lake, lifetime=3)
    lake.register(cli, {"s3.endpoint": lake.store.url})
    lapses = [vendor.lifetime]

    def answer_once_they_have_expired(request):
        refusal = vendor.check(request)
        if "/snap-" in request.path and lapses:
            time.sleep(lapses.pop())
        return refusal

    lake.store.rule = answer_once_they_have_expired
    assert_cleans(lake, cli, table)
    assert not lapses and vendor.refusals == 0


def test_vended_credentials_that_are_revoked_are_renewed_for_a_read_a_listing_and_a_delete(lake, cli):
    table, vendor, kinds = lake.create(), Vendor(lake), set()
    lake.register(cli, {"s3.endpoint": lake.store.url})

    def revoke_at_the_first_of_each_kind(request):
        kind = "list" if is_list(request) else "read" if is_read(request) else "delete"
        if kind not in kinds:
            kinds.add(kind)
            del vendor.expiries[request.headers["x-amz-security-token"].removeprefix("hunter2-")]
        return vendor.check(request)

    lake.store.rule = revoke_at_the_first_of_each_kind
    assert_cleans(lake, cli, table)
    assert kinds == {"read", "list", "delete"} and vendor.refusals >= len(kinds)


def test_vended_credentials_that_never_work_are_named_and_not_shown(lake, cli):
    lake.create()
    Vendor(lake, lifetime=-1)
    lake.register(cli, {"s3.endpoint": lake.store.url})
    keys = lake.objects()

    failed = cli("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0", status=1)

    assert "credentials" in error_line(failed) and "hunter2" not in failed.stdout + failed.stderr
    assert lake.objects() == keys
