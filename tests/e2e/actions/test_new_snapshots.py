"""What both actions that write a snapshot keep as it was, by Spark's account, in every format version."""

import pytest

from harness.drops import DANGLING, EXPIRE_DATA, dropped_by, manifest_rows, snapshot_of
from harness.effects import error_line, untouched
from harness.java_writer import A_YEAR_BY_FILE, COLUMNS, FUTURE_DAY, OLD_DAY, JavaWriter, key_of
from harness.spark import MERGE_ON_READ
from harness.tables import local
from harness.tamper import edit_metadata, inline_manifests, read_avro, read_metadata, rewrite_avro
from harness.tidy import assert_tidy, expire, sweep

# A column of each type that can be a partition's source, and two values of it.
TYPES = {
    "boolean": ("false", "true"),
    "bigint": ("-1", "1099511627776"),
    "float": ("'NaN'", "-1.5"),
    "double": ("'-0.0'", "'Infinity'"),
    "decimal(20, 4)": ("-12.5", "1234567890123456.789"),
    # Avro's schema then refers to the first by name.
    "numeric(20, 4)": ("0", "1"),
    "string": ("''", "'é /%'"),
    "binary": ("X'00'", "X'ff80'"),
    "timestamp": ("'1969-12-31 23:59:59'", "'2024-03-10 12:00:00'"),
    "timestamp_ntz": ("'1969-12-31 23:59:59'", "'2024-03-10 12:00:00'"),
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "warehouse/db/t"


def upgrade(spark, version):
    spark.alter(f"SET TBLPROPERTIES ('format-version' = '{version}')")


def lineage(spark):
    rows = spark.sql("SELECT id, _row_id, _last_updated_sequence_number FROM lake.db.t")
    return {id_: tuple(rest) for id_, *rest in rows}


def current_manifests(spark):
    return manifest_rows(snapshot_of(read_metadata(spark.head())))


@pytest.mark.parametrize("versions", [(1, 1), (2, 2), (3, 3), (1, 2), (1, 3), (2, 3)], ids="v{0[0]} to v{0[1]}".format)
def test_an_evolved_table_loses_only_its_old_rows_and_spark_goes_on_writing(cli, spark, folder, versions):
    created, current = versions
    spark.create(created, A_YEAR_BY_FILE, columns=f"{COLUMNS}, extra string")
    writer = JavaWriter(spark)
    old = [writer.data([1, 2], "a", OLD_DAY)]
    writer.commit(writer.data([3], "b"), old[0], writer.data([4, 5], "a"))
    writer.commit(writer.data([6], "c"))
    [unchanged] = [path for path, row in current_manifests(spark).items() if row["added_rows_count"] == 1]
    spark.alter("DROP COLUMN extra", "RENAME COLUMN part TO area", "ADD COLUMN note struct<text: string>")
    spark.alter("DROP PARTITION FIELD part", "ADD PARTITION FIELD months(day)")
    old.append(writer.data([7], "a", OLD_DAY))
    writer.commit(old[1], writer.data([8], "a"))
    upgrade(spark, current)
    rows_before = lineage(spark) if created == 3 else {}

    cli.run(EXPIRE_DATA, folder)

    assert {entry.key for entry in dropped_by(EXPIRE_DATA, spark.head())} == set(map(key_of, old))
    assert unchanged in current_manifests(spark)
    assert spark.read() == [3, 4, 5, 6, 8]
    # A filter goes by the partition summaries in the manifest list.
    assert sorted(row.id for row in spark.sql("SELECT id FROM lake.db.t WHERE area = 'a'")) == [4, 5, 8]
    rows_after = lineage(spark) if current == 3 else {}
    if created == 3:
        assert rows_after.items() <= rows_before.items()

    spark.alter(f"SET TBLPROPERTIES ('write.delete.mode' = '{'merge-on-read' if current > 1 else 'copy-on-write'}')")
    spark.sql("DELETE FROM lake.db.t WHERE id = 4")
    spark.sql(f"INSERT INTO lake.db.t VALUES (9, 'a', DATE '{FUTURE_DAY}', null)")
    expire(cli, folder)
    sweep(cli, folder, folder)
    assert_tidy(spark.head())
    assert spark.read() == [3, 5, 6, 8, 9]
    if current == 3:
        rows = lineage(spark)
        assert len({row_id for row_id, _ in rows.values()} - {None}) == 5
        assert all(rows[id_] == rows_after[id_] for id_ in (3, 5, 6, 8))


@pytest.mark.parametrize("created", [2, 3])
def test_row_lineage_outlasts_one_rewrite_after_another(cli, spark, folder, created):
    spark.create(created, A_YEAR_BY_FILE | MERGE_ON_READ, columns=COLUMNS)
    writer = JavaWriter(spark)
    young = writer.data([5, 6, 7])
    writer.commit(writer.data([1, 2], day=OLD_DAY), writer.data([3, 4], day="2021-01-01"), young)
    dangling = writer.equality_deletes([1], "empty")
    writer.commit(dangling, *(writer.vectors(young) if created == 3 else [writer.position_deletes(young)]))
    upgrade(spark, 3)

    # After an upgrade, this is the commit that has to give the rows their ids.
    cli.run(DANGLING, folder)
    assert [entry.key for entry in dropped_by(DANGLING, spark.head())] == [key_of(dangling)]
    spark.sql("UPDATE lake.db.t SET part = 'b' WHERE id = 4")
    rows = lineage(spark)
    assert len({row_id for row_id, _ in rows.values()} - {None}) == 6

    between = snapshot_of(read_metadata(spark.head()))["timestamp-ms"] - 1_600_000_000_000
    for retention, left in [(between, [3, 4, 6, 7]), ("365d", [6, 7])]:
        cli.run(EXPIRE_DATA, folder, settings={"data-expire.retention-time": retention})
        dropped_by(EXPIRE_DATA, spark.head())
        assert lineage(spark) == {id_: rows[id_] for id_ in left}


def test_partition_values_and_statistics_of_every_type_are_kept(cli, spark, folder):
    names = [f"c{number}" for number in range(len(TYPES))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, TYPES, strict=True))
    spark.create(2, A_YEAR_BY_FILE, columns=f"id int, day date, {columns}", by=", ".join(["day", *names]))
    low, high = (", ".join(f"CAST({pair[side]} AS {kind})" for kind, pair in TYPES.items()) for side in (0, 1))
    nulls = ", ".join(["null"] * len(TYPES))
    rows = [(OLD_DAY, low), (FUTURE_DAY, low), (FUTURE_DAY, high), (FUTURE_DAY, nulls)]
    values = ", ".join(f"({id_}, DATE '{day}', {rest})" for id_, (day, rest) in enumerate(rows))
    spark.sql(f"INSERT INTO lake.db.t VALUES {values}")
    [before] = current_manifests(spark).values()

    cli.run(EXPIRE_DATA, folder)

    assert len(dropped_by(EXPIRE_DATA, spark.head())) == 1
    [after] = current_manifests(spark).values()
    assert after["partitions"][1:] == before["partitions"][1:]
    assert spark.read() == [1, 2, 3]


def test_a_field_from_a_newer_writer_is_kept(cli, spark, folder):
    spark.create(2, A_YEAR_BY_FILE, columns=COLUMNS)
    writer = JavaWriter(spark)
    writer.commit(writer.data([1], day=OLD_DAY), writer.data([2]))
    [manifest] = current_manifests(spark)

    def add_field(schema):
        [data_file] = [field["type"] for field in schema["fields"] if field["name"] == "data_file"]
        data_file["fields"].insert(1, {"name": "novelty", "type": ["null", "string"], "field-id": 9000})

    rewrite_avro(local(manifest), lambda entry: entry["data_file"].update(novelty="kept"), add_field, "snappy")
    length = local(manifest).stat().st_size
    manifest_list = local(snapshot_of(read_metadata(spark.head()))["manifest-list"])
    rewrite_avro(manifest_list, lambda row: row.update(manifest_length=length))

    cli.run(EXPIRE_DATA, folder)

    assert len(dropped_by(EXPIRE_DATA, spark.head())) == 1
    [manifest] = current_manifests(spark)
    assert [entry["data_file"]["novelty"] for entry in read_avro(local(manifest))] == ["kept"] * 2
    assert spark.read() == [2]


def test_a_snapshot_with_inline_manifests_is_refused(cli, spark, folder):
    spark.create(1, A_YEAR_BY_FILE, columns=COLUMNS)
    writer = JavaWriter(spark)
    writer.commit(writer.data([1], day=OLD_DAY))
    with edit_metadata(spark.head()) as metadata:
        inline_manifests(metadata)

    with untouched(folder):
        assert "manifest" in error_line(cli("run", EXPIRE_DATA, folder, status=1))
