"""`rewrite-manifests`, on tables that Java writes and Spark reads."""

import pytest

from harness.compaction import REWRITE_MANIFESTS, all_rows, assert_idle, rewrite
from harness.drops import entries_of, manifest_rows, snapshot_of
from harness.java_writer import COLUMNS, JavaWriter
from harness.tables import load_folder
from harness.tamper import read_metadata


def manifests(spark):
    return list(manifest_rows(snapshot_of(read_metadata(spark.head()))).values())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_small_manifests_are_merged_and_no_dropped_file_comes_back(spark, cli, version):
    spark.create(version, columns=COLUMNS)
    writer = JavaWriter(spark)
    for first in (0, 4):
        files = [writer.data([first + number], part) for number, part in enumerate(["b", None, "a", "b"])]
        writer.commit(*files[:2])
        writer.commit(*files[2:])
        writer.drop(files[0])

        replaced = rewrite(cli, spark, REWRITE_MANIFESTS)

        [manifest] = manifests(spark)
        assert replaced.added == replaced.removed == [] and len(entries_of(manifest)) == len(replaced.files)
    assert [row.id for row in spark.sql("SELECT id FROM lake.db.t WHERE part IS NULL ORDER BY id")] == [1, 5]
    assert sorted(load_folder(spark.head().parent.parent).scan("part = 'b'").to_arrow()["id"].to_pylist()) == [3, 7]
    assert_idle(cli, spark, REWRITE_MANIFESTS)


def test_a_compacted_file_stays_subject_to_a_later_equality_delete(spark, cli):
    spark.create(2, columns=COLUMNS)
    writer = JavaWriter(spark)
    old = writer.data([1, 2])
    writer.commit(old)
    for key in (1, 7):
        writer.commit(writer.equality_deletes([key]), writer.data([key + 2]))
    writer.compact([old], writer.data([1, 2]), sequence_number=1)

    rewrite(cli, spark, REWRITE_MANIFESTS)

    assert len(manifests(spark)) == 2 and spark.read() == [2, 3, 9]


def test_a_v1_table_whose_last_partition_field_was_dropped(spark, cli):
    spark.create(1, by="part, bucket(2, id)")
    for change in ("DROP PARTITION FIELD bucket(2, id)", "DROP PARTITION FIELD part", "ADD COLUMN more int"):
        spark.insert([1, 2])
        spark.insert([3], "b")
        spark.alter(change)

    rewrite(cli, spark, REWRITE_MANIFESTS)

    assert len(manifests(spark)) == 3 and len(all_rows(spark, "part = 'b'")) == 3
    rewrite(cli, spark)


def test_entries_are_clustered_so_that_a_reader_opens_few_manifests(spark, cli):
    spark.create(2, by="id")
    for _ in range(4):
        spark.insert(range(-10, 10))
    spark.alter("SET TBLPROPERTIES ('commit.manifest.target-size-bytes'='5000')")
    plan = cli.run(REWRITE_MANIFESTS, spark.head().parent.parent, "--dry-run")
    assert plan["summary"]["files-planned"] == "4"

    rewrite(cli, spark, REWRITE_MANIFESTS)

    ids = [[entry.file["partition"]["id"] for entry in entries_of(row)] for row in manifests(spark)]
    assert len(ids) > 1 and sum(ids, []) == sorted(list(range(-10, 10)) * 4)
    assert [len(all_rows(spark, f"id = {id_}")) for id_ in (-10, -1, 0, 9)] == [4] * 4
    assert_idle(cli, spark, REWRITE_MANIFESTS)
