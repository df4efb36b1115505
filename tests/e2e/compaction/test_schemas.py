"""Values that are easy to misread or to hide: evolved schemas, imported files, defaults, bounds and partitions."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.compaction import REWRITE_DATA, REWRITE_MANIFESTS, all_rows, assert_idle, replaced_by, rewrite
from harness.tamper import edit_metadata


def insert(spark, *rows):
    for row in rows:
        spark.sql(f"INSERT INTO lake.db.t VALUES ({row})")


def add_files(spark, folder, *tables, **options):
    folder.mkdir(parents=True)
    for number, table in enumerate(tables):
        pq.write_table(table, folder / f"{number}.parquet", **options)
    source = folder.parent if "=" in folder.name else folder
    spark.call("add_files", f"`parquet`.`{source}`")


def test_nested_fields_are_followed_by_id_at_every_depth(spark, cli):
    pair = "struct<a: int, b: int>"
    spark.create(partitioned=False, columns=f"id int, s {pair}, l array<{pair}>, m map<string, {pair}>")
    insert(spark, "1, (1, 2), array((3, 4), NULL), map('k', (5, 6))", "2, NULL, array(), NULL")
    for place in ("s", "l.element", "m.value"):
        spark.alter(f"DROP COLUMN {place}.a", f"ADD COLUMN {place}.a int", f"ALTER COLUMN {place}.b TYPE bigint")
    spark.alter("ALTER COLUMN s.a FIRST", "RENAME COLUMN s.b TO c")
    insert(spark, "3, (7, 8), array((9, 10)), map('k', (11, 12))")

    assert len(rewrite(cli, spark).files) == 1
    assert all_rows(spark)[0] == '{"id":1,"s":{"c":2},"l":[{"b":4},null],"m":{"k":{"b":6}}}'


def test_imported_files_keep_their_partition_values_and_their_nested_names(spark, cli, tmp_path):
    spark.create(columns="s struct<x: int, y: string>, id bigint, part string")
    files = [pa.table({"s": [{"y": "why", "x": id_}], "id": [id_]}) for id_ in (1, 2)]
    kind = pa.schema([("s", pa.struct([("y", pa.string()), ("x", pa.int32())])), ("id", pa.int64())])
    add_files(spark, tmp_path / "old/part=a", *(file.cast(kind) for file in files))
    spark.alter("RENAME COLUMN s.y TO z")

    [new] = rewrite(cli, spark).files

    assert pq.ParquetFile(new.path).read().to_pylist()[0] in [
        {"s": {"x": n, "z": "why"}, "id": n, "part": "a"} for n in (1, 2)
    ]
    assert len(list(tmp_path.glob("old/*/*"))) == 2


def test_int96_keeps_the_year_9999_and_a_file_that_would_lose_nanoseconds_stays(spark, cli, tmp_path):
    spark.create(partitioned=False, columns="id bigint, at timestamp")
    times = [datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime(1600, 1, 1)]
    files = [pa.table({"id": [id_], "at": [time]}) for id_, time in enumerate(times)]
    fine = pa.table({"id": [2], "at": pa.array([1], pa.timestamp("ns"))})
    add_files(spark, tmp_path / "old", *files, fine, use_deprecated_int96_timestamps=True)

    summary = cli.run(REWRITE_DATA, spark.head().parent.parent)["summary"]

    [new] = replaced_by(spark.head()).added
    assert [time.replace(tzinfo=None) for time in pq.read_table(new.path).sort_by("id")["at"].to_pylist()] == times
    assert summary["files-kept-inexact"] == "1" and "2.parquet" in summary["not-rewritten"]
    assert spark.read() == [0, 1, 2]
    assert_idle(cli, spark)


def test_a_default_fills_only_the_files_that_lack_its_column(spark, cli):
    # Java's vectorized reader fails on a decimal that has a default.
    spark.create(3, {"read.parquet.vectorization.enabled": "false"}, partitioned=False, columns="id int")
    insert(spark, "1")
    spark.alter("ADD COLUMN d decimal(21, 2)")
    insert(spark, "2, NULL", "3, -9999999999999999999.99")
    with edit_metadata(spark.head()) as metadata:
        metadata["schemas"][-1]["fields"][1] |= {"initial-default": "1234567890123456789.01", "write-default": "7.00"}

    cli.run(REWRITE_DATA, spark.head().parent.parent)

    assert len(replaced_by(spark.head()).files) == 1
    values = [str(row.d) for row in spark.sql("SELECT d FROM lake.db.t ORDER BY id")]
    assert values == ["1234567890123456789.01", "None", "-9999999999999999999.99"]


def test_no_bound_hides_a_row(spark, cli):
    spark.create(partitioned=False, columns="id int, s string, f double, b binary")
    top = "\U0010ffff" * 20
    insert(
        spark,
        "1, repeat('z', 100000), double('NaN'), X'00'",
        f"2, '{top}', double('-0.0'), unhex(repeat('ff', 20))",
        "3, '', double('-Infinity'), NULL",
    )
    filters = ["s = repeat('z', 100000)", f"s = '{top}'", "s = ''", "isnan(f)", "f = double('-0.0')", "f < -1e300"]
    filters += ["b = unhex(repeat('ff', 20))", "b IS NULL"]

    assert len(rewrite(cli, spark).files) == 1
    assert [len(all_rows(spark, where)) for where in filters] == [1] * len(filters)


@pytest.mark.parametrize(
    "columns",
    [
        {
            "bucket(16, {})": ("decimal(20, 3)", "-14.200"),
            "truncate(10, {})": ("decimal(9, 2)", "-0.01"),
            "hours({})": ("timestamp", "timestamp '1969-12-31 23:59:59.9'"),
            "months({})": ("date", "date '1969-12-31'"),
            "days({})": ("timestamp_ntz", "timestamp_ntz '2026-01-31 01:00:00'"),
            "truncate(2, {})": ("string", "'é/日本'"),
        },
        {"{}": ("float", "float('NaN')"), " {}": ("boolean", "true"), "  {}": ("binary", "X'ff00'")},
    ],
    ids=["transforms", "identities"],
)
def test_a_reader_finds_each_partition_again(spark, cli, columns):
    names = [f"c{number}" for number in range(len(columns))]
    kinds, values = zip(*columns.values(), strict=True)
    spark.create(
        columns=", ".join(["id int", *map(" ".join, zip(names, kinds, strict=True))]),
        by=", ".join(map(str.format, columns, names)),
    )
    for id_ in (1, 2):
        spark.sql(f"INSERT INTO lake.db.t VALUES ({id_}, {', '.join(values)}), (0{', NULL' * len(names)})")
    where = " AND ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))

    rewrite(cli, spark, REWRITE_MANIFESTS)

    assert len(rewrite(cli, spark).files) == 2
    assert [len(all_rows(spark, each)) for each in (where, "c0 IS NULL")] == [2, 2]
