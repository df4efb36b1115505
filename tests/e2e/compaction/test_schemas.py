"""Values that are easy to misread or to hide: evolved schemas, imported files, defaults, bounds and partitions."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.compaction import (
    REWRITE_DATA,
    REWRITE_MANIFESTS,
    REWRITES,
    all_rows,
    assert_idle,
    delete_keys,
    replaced_by,
    rewrite,
    with_id,
)
from harness.spark import MERGE_ON_READ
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
    delete_keys(spark, pa.table([[7]], pa.schema([with_id("id", pa.int64(), 1)])), [1])
    cli.run(REWRITE_DATA, spark.head().parent.parent)
    # The delete stays for the file that was left out, which must not make every run rewrite the other.
    assert len(replaced_by(spark.head()).deletes) == 1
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


@pytest.mark.parametrize("by", ["u", "bucket(1, u)"])
def test_java_finds_uuids_on_both_sides_of_the_sign_bit(spark, cli, by):
    spark.create(properties=MERGE_ON_READ, columns="id int, u string", partitioned=False)
    with edit_metadata(spark.head()) as metadata:
        metadata["schemas"][0]["fields"][1]["type"] = "uuid"
    spark.alter(f"ADD PARTITION FIELD {by}")
    uuids = ["f79c3e09-677c-4bbd-a479-3f349cb785e7", "00000000-0000-0000-0000-000000000001"]
    for id_, uuid in enumerate(uuids * 2):
        insert(spark, f"{id_}, '{uuid}'), ({id_ + 10}, '{uuid}'")
        spark.sql(f"DELETE FROM lake.db.t WHERE id = {id_}")

    for action in reversed(REWRITES):
        rewrite(cli, spark, action)
        assert [len(all_rows(spark, f"u = '{uuid}'")) for uuid in uuids] == [2, 2]


def test_sparks_vectorized_reader_takes_v2_pages(spark, cli):
    spark.create(2, {"write.parquet.page-version": "v2"}, False, "id int, b boolean, s string, d decimal(30, 1)")
    insert(spark, "1, true, 'x', 1.5", "2, NULL, 'y', 2.5")

    assert len(rewrite(cli, spark).files) == 1


def test_nulls_in_structs_on_which_readers_differ_are_left_alone(spark, cli):
    spark.create(partitioned=False, columns="id int, s struct<a: int>")
    insert(spark, "1, named_struct('a', NULL)", "2, NULL")
    key = pa.schema([with_id("s", pa.struct([with_id("a", pa.int32(), 3)]), 2)])
    snapshot_id = spark.current_id()
    delete_keys(spark, pa.table([[None]], key), [3])
    assert "equals a null struct" in assert_idle(cli, spark)["not-rewritten"]

    spark.call("rollback_to_snapshot", snapshot_id)
    spark.alter("ADD COLUMN s.b int", "DROP COLUMN s.a")
    assert "none of its present fields" in assert_idle(cli, spark)["not-rewritten"]
