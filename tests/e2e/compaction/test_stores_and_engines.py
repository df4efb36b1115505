"""Rewrites in each object store, and on tables that ClickHouse writes and reads."""

import random
from contextlib import ExitStack

import pyarrow as pa
import pytest

from harness.azurite import Azurite, Container
from harness.cloud_lake import CloudLake
from harness.compaction import ALL_FILES, REWRITE_DATA, REWRITES
from harness.engines import ClickHouse
from harness.gcs import GcsBucket
from harness.http_proxy import HttpProxy, Response, first, reset

TABLE = "lake.db.t"
MIB = 1 << 20


@pytest.fixture(params=["s3", "azure", "gcs"])
def lake(request, tmp_path, monkeypatch):
    if request.param == "s3":
        yield request.getfixturevalue("s3_lake")
        return
    with ExitStack() as stack:
        store = (
            Container(stack.enter_context(Azurite()).url)
            if request.param == "azure"
            else stack.enter_context(GcsBucket())
        )
        yield CloudLake(store, stack.enter_context(HttpProxy(store.server)), tmp_path, monkeypatch)


def create_large(lake):
    """Two files of 5 MiB, which make one of two parts."""
    rng, schema = random.Random(1), pa.schema([("id", pa.int64()), ("blob", pa.binary())])
    place = {"location": f"{lake.store.url}/db/t"} if isinstance(lake, CloudLake) else {}
    table = lake.catalog.create_table(
        "db.t", schema, properties={"write.parquet.compression-codec": "uncompressed"}, **place
    )
    for start in (0, 80):
        table.append(pa.table([range(start, start + 80), [rng.randbytes(MIB // 16) for _ in range(80)]], schema=schema))
    return table


def is_part(request):
    return request.method == "PUT" and len(request.body) == 8 * MIB


def test_a_large_output_is_sent_in_parts_and_read_in_ranges(lake, cli):
    table = create_large(lake)
    before = table.scan().to_arrow().sort_by("id")
    lake.register(cli)
    lake.proxy.rule = first(1, is_part, reset)

    assert cli.run(REWRITE_DATA, TABLE)["summary"]["output-data-files"] == "1"

    assert table.refresh().scan().to_arrow().sort_by("id") == before
    reads = [each for each in lake.proxy.requests if each.method == "GET" and "icesweep-" in each.path]
    assert len(reads) > 1 and all(each.response.status == 206 for each in reads)
    assert max(len(each.body) for each in lake.proxy.requests) == 8 * MIB


def test_an_upload_that_fails_leaves_no_parts(s3_lake, cli):
    create_large(s3_lake)
    s3_lake.register(cli)
    s3_lake.proxy.rule = lambda request: Response(403) if request.query.get("partNumber") == "2" else None

    with s3_lake.untouched():
        cli.run(REWRITE_DATA, TABLE, status=1)

    aborts = [each for each in s3_lake.proxy.requests if each.method == "DELETE" and "uploadId" in each.query]
    assert [each.response.status for each in aborts] == [204]


@pytest.mark.parametrize(
    "partitioning",
    ["", "PARTITION BY (part, icebergBucket(2, id), toRelativeDayNum(day))"],
    ids=["plain", "partitioned"],
)
def test_clickhouse_reads_the_same_rows_and_goes_on_writing(cli, tmp_path, partitioning):
    folder = tmp_path / "t"
    with ClickHouse(tmp_path) as clickhouse:
        columns = "id Int64, part String, tags Array(String), at Nullable(DateTime64(6)), day Date32"
        clickhouse.sql(f"CREATE TABLE t ({columns}) ENGINE = IcebergLocal('{folder}/') {partitioning}")

        def insert(start):
            values = "number, if(number % 3 = 0, 'a', 'b'), [toString(number)], if(number % 2 = 0, NULL, number), 9"
            clickhouse.sql(f"INSERT INTO t SELECT {values} FROM numbers({start}, 20)")

        def read():
            return [
                clickhouse.sql(f"SELECT * FROM t WHERE {where} ORDER BY id")
                for where in ("1", "part = 'a'", "id = 22 AND day = '1970-01-10'")
            ]

        for start in (0, 20):
            insert(start)
            clickhouse.sql(f"ALTER TABLE t DELETE WHERE id % 4 = {start // 20}")
        before = read()
        for action in reversed(REWRITES):
            summary = cli.run(action, folder, settings=ALL_FILES)["summary"]
            assert "snapshot-id" in summary and "kept" not in summary["result"], summary
            assert read() == before
        insert(40)
        clickhouse.sql("ALTER TABLE t DELETE WHERE id = 2")
        assert len(read()[0]) == 44
