"""Sorts and z-orders, by a table's own order or by the setting."""

import json
import random
import resource
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.compaction import REWRITE_DATA, assert_idle, replaced_by, rewrite
from harness.dated_tables import head_of
from harness.product import environment
from harness.spark import MERGE_ON_READ
from harness.tables import files_below, local
from harness.tamper import edit_metadata

TABLE, ORDER, STRATEGY = "lake.db.t", "rewrite-data-files.sort-order", "rewrite-data-files.strategy"
COLUMNS = "id bigint, at timestamp, name string, price decimal(30,2), inner struct<x: double>"
ROWS = """
    SELECT id, timestamp_seconds(hash(id, 1) % 200000),
        IF(id % 11 = 0, NULL, concat('é', hash(id, 2) % 30, md5(string(id)))),
        (hash(id, 3) % 900) / 7, IF(id % 7 = 0, NULL, struct(IF(id % 5 = 0, double('NaN'), hash(id, 4) % 9)))
    FROM range({}, 1500, 3)"""


def create(spark, version=2):
    spark.create(version, MERGE_ON_READ | {"write.target-file-size-bytes": 16_000}, False, COLUMNS)
    for start in range(3):
        spark.sql(f"INSERT INTO lake.db.t {ROWS.format(start)}")
    spark.sql("DELETE FROM lake.db.t WHERE id % 13 = 1")


def assert_in_order(spark, replaced, order):
    """Each file holds one stretch of Spark's own order."""
    rank = {row.id: number for number, row in enumerate(spark.sql(f"SELECT id FROM lake.db.t ORDER BY {order}"))}
    files = sorted([rank[id_] for id_ in pq.read_table(entry.path)["id"].to_pylist()] for entry in replaced.added)
    assert len(files) > 1 and [number for file in files for number in file] == list(range(len(rank)))


@pytest.mark.parametrize("version", [2, 3])
def test_a_table_is_sorted_by_its_own_order_once(spark, cli, version):
    create(spark, version)
    spark.alter("WRITE ORDERED BY bucket(3, id) DESC, days(at), truncate(2, name) NULLS LAST, inner.x DESC, id")

    replaced = rewrite(cli, spark, settings={STRATEGY: "sort"})

    transforms = "lake.system.bucket(3, id) DESC, lake.system.days(at), lake.system.truncate(2, name) NULLS LAST"
    assert_in_order(spark, replaced, f"{transforms}, inner.x DESC, id")
    assert {entry.file.get("sort_order_id") for entry in replaced.added} == {spark.table().sortOrder().orderId()}
    assert_idle(cli, spark)
    assert_idle(cli, spark, settings={STRATEGY: "sort"})


def test_the_setting_outranks_the_tables_order_and_each_new_order_sorts_again(spark, cli):
    create(spark)
    spark.alter("WRITE ORDERED BY id")
    for order in ("price DESC, id", "inner.x DESC NULLS FIRST, name, id"):
        replaced = rewrite(cli, spark, settings={ORDER: order})

        assert_in_order(spark, replaced, order)
        assert {entry.file.get("sort_order_id") for entry in replaced.added} == {None}
        assert_idle(cli, spark, settings={ORDER: f" {order.upper()} "})
    # Large files are sorted only on request, and a merge makes no claim about order.
    assert_idle(cli, spark)
    merged = rewrite(cli, spark, settings={STRATEGY: "binpack", "rewrite-data-files.rewrite-all": "true"})
    assert {entry.file.get("sort_order_id") for entry in merged.added} == {None}


def create_points(lake, cli):
    rng, schema = random.Random(1), pa.schema([("x", pa.float64()), ("y", pa.int64()), ("tags", pa.list_(pa.int32()))])
    table = lake.catalog.create_table("db.t", schema, properties={"self-optimizing.target-size": "12000"})
    for _ in range(4):
        points = [{"x": rng.uniform(-0.001, 0.001), "y": 2**60 + rng.randrange(10**6)} for _ in range(8_000)]
        table.append(pa.Table.from_pylist(points, schema))
    lake.register(cli)
    return table


def test_a_z_order_lets_a_query_on_either_column_pass_over_most_files(lake, cli):
    table = create_points(lake, cli)
    queries = ["x > -0.0003 AND x < -0.00029", f"y >= {2**60 + 600_000} AND y < {2**60 + 605_000}"]
    before = [table.scan(query).to_arrow().sort_by("x") for query in queries]

    cli.run(REWRITE_DATA, TABLE, settings={ORDER: "zorder(x, y)"})

    files = len(replaced_by(head_of(table)).added)
    assert [table.scan(query).to_arrow().sort_by("x") for query in queries] == before
    assert all(0 < len(list(table.scan(query).plan_files())) <= files / 2 for query in queries), files
    assert cli.run(REWRITE_DATA, TABLE, settings={ORDER: "ZORDER(X,Y)"})["summary"]["result"] == "nothing to rewrite"


def test_a_bad_order_is_refused_with_the_word_at_fault(lake, cli):
    table = create_points(lake, cli)
    before = files_below(lake.warehouse)

    def refusal(settings):
        return cli.run(REWRITE_DATA, TABLE, settings=settings, status=1)["failMessage"]

    assert "the table has no column z" in refusal({ORDER: "x, z DESC"})
    assert "column tags holds no single value" in refusal({ORDER: "zorder(x, tags)"})
    assert "the table has no sort order" in refusal({STRATEGY: "sort"})
    field = {"source-id": 1, "transform": "hilbert", "direction": "asc", "null-order": "nulls-first"}
    with edit_metadata(head_of(table)) as metadata:
        metadata |= {"sort-orders": [{"order-id": 1, "fields": [field]}], "default-sort-order-id": 1}
    assert 'the transform "hilbert" is not known' in refusal({})
    assert files_below(lake.warehouse) == before


def test_a_sort_that_outgrows_its_memory_spills_and_a_full_disk_fails_it_cleanly(lake, cli, tmp_path):
    nested = pa.struct([("blobs", pa.list_(pa.binary())), ("names", pa.map_(pa.string(), pa.string()))])
    rng, schema = random.Random(1), pa.schema([("id", pa.int64()), ("nested", nested)])
    table = lake.catalog.create_table("db.t", schema, properties={"write.parquet.compression-codec": "uncompressed"})
    rows = [{"id": id_, "nested": {"blobs": [rng.randbytes(6_000)], "names": {"n": str(id_)}}} for id_ in range(10_000)]
    rows[7]["nested"] = None
    for start in range(4):
        table.append(pa.Table.from_pylist(rows[start::4], schema))
    lake.register(cli)
    before, spill = files_below(lake.warehouse), tmp_path / "spill"
    arguments = ["run", REWRITE_DATA, TABLE, f"--set={ORDER}=id", "--memory-limit=256MiB", f"--spill-dir={spill}"]

    # Python ignores the signal for a file that is too large, so the write fails as it does on a full disk.
    failed = subprocess.run(
        cli.command("-o", "json", *arguments),
        capture_output=True,
        env=environment(),
        restore_signals=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20)),
    )
    message = json.loads(failed.stdout)["failMessage"]
    assert all(words in message for words in (str(spill), "File too large", "--spill-dir")), message
    assert files_below(lake.warehouse) == before

    cli(*arguments)
    [task] = table.refresh().scan().plan_files()
    assert pq.read_table(local(task.file.file_path)).to_pylist() == pa.Table.from_pylist(rows, schema).to_pylist()
    assert not files_below(spill)
