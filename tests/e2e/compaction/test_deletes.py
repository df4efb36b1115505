"""Rewrites of tables with every kind of delete, which Java writes and Spark reads."""

import pyarrow as pa
import pytest

from harness.compaction import (
    ALL_FILES,
    REWRITE_DELETES,
    assert_idle,
    delete_keys,
    rewrite,
    with_id,
)
from harness.drops import EQUALITIES
from harness.java_writer import COLUMNS, JavaWriter, path_of
from harness.spark import MERGE_ON_READ
from harness.tables import load_folder


def create(spark, version=2, partitioned=True, properties=None):
    spark.create(version, properties or {}, partitioned, COLUMNS)
    return JavaWriter(spark)


def only(where):
    return ALL_FILES | {"rewrite-data-files.where": where}


def upgrade(spark):
    spark.alter("SET TBLPROPERTIES ('format-version'='3')")


def read_with_pyiceberg(spark):
    return sorted(load_folder(spark.head().parent.parent).scan().to_arrow()["id"].to_pylist())


@pytest.mark.parametrize("version", [2, 3])
def test_no_delete_lingers_after_its_data_is_rewritten(spark, cli, version):
    writer = create(spark, version)
    files = [writer.data([1, 2, 3]), writer.data([4]), writer.data([5], "b")]
    writer.commit(*files)
    writer.commit(*(writer.vectors(*files) if version == 3 else map(writer.position_deletes, files)))
    writer.commit(writer.equality_deletes([2]))

    replaced = rewrite(cli, spark)

    assert [entry.file["record_count"] for entry in replaced.files] == [1]
    assert replaced.added[0].sequence_number == 3 and spark.read() == read_with_pyiceberg(spark) == [3]
    assert_idle(cli, spark)
    spark.sql("UPDATE lake.db.t SET id = 7")
    assert spark.read() == [7]


@pytest.mark.parametrize("version", [2, 3])
def test_a_file_with_the_deletes_of_two_data_files_stays_for_the_one_that_is_left(spark, cli, version):
    writer = create(spark, version)
    files = [writer.data([1, 2]), writer.data([3, 4])]
    writer.commit(*files)
    writer.commit(*(writer.vectors(*files) if version == 3 else [writer.position_deletes(*files)]))

    [left] = rewrite(cli, spark, settings=only("id < 3")).deletes

    assert left.file.get("referenced_data_file") == (files[1].location() if version == 3 else None)
    assert spark.read() == read_with_pyiceberg(spark) == [2, 4]
    assert rewrite(cli, spark).deletes == []


def test_each_equality_delete_reaches_only_older_data_of_its_own_spec_and_partition(spark, cli):
    writer = create(spark)
    writer.commit(writer.data([1, 2, 3]), writer.data([1, 9], "b"))
    writer.commit(writer.equality_deletes([1]), writer.data([1]))
    writer.commit(writer.equality_deletes([2]))
    spark.alter("REPLACE PARTITION FIELD part WITH truncate(1, part)")
    writer.commit(writer.equality_deletes([3]))
    spark.alter("DROP PARTITION FIELD truncate(1, part)")
    writer.commit(writer.equality_deletes([9]))
    assert spark.read() == [1, 1, 3]

    [left] = rewrite(cli, spark, settings=only("part = 'a'")).deletes

    assert (left.file["content"], left.sequence_number) == (EQUALITIES, 5)
    assert rewrite(cli, spark).deletes == []


@pytest.mark.parametrize(("key", "left"), [(None, [2, 3]), (1, [1, 3])])
def test_a_null_key_deletes_null_alone(spark, cli, key, left):
    spark.create(2, partitioned=False, columns="id int, k bigint")
    spark.sql("INSERT INTO lake.db.t VALUES (1, NULL), (2, 1), (3, 0)")
    delete_keys(spark, pa.table([[key]], pa.schema([with_id("k", pa.int64(), 2)])), [2])

    assert rewrite(cli, spark).deletes == [] and spark.read() == left


def test_equality_deletes_still_apply_by_a_column_that_was_dropped(spark, cli):
    spark.create(2, partitioned=False, columns="id int, k string")
    spark.sql("INSERT INTO lake.db.t VALUES (1, 'x'), (2, 'y')")
    delete_keys(spark, pa.table([["x"]], pa.schema([with_id("k", pa.string(), 2)])), [2])
    spark.alter("DROP COLUMN k")

    # This version of Java cannot read the table until then.
    cli.run("rewrite-data-files", spark.head().parent.parent)

    assert spark.read() == [2]


def test_positions_count_across_row_groups_and_a_large_file_waits_for_its_ratio(spark, cli):
    spark.create(2, MERGE_ON_READ | {"write.parquet.row-group-size-bytes": 1}, partitioned=False)
    spark.sql("INSERT INTO lake.db.t SELECT id, 'a' FROM range(1000)")
    spark.sql("DELETE FROM lake.db.t WHERE id IN (150, 999)")
    large = {"self-optimizing.target-size": "1KiB"}
    assert assert_idle(cli, spark, settings=large)["files-kept-few-deletes"] == "1"
    spark.sql("DELETE FROM lake.db.t WHERE id < 100 OR id = 101")
    spark.alter("UNSET TBLPROPERTIES ('write.parquet.row-group-size-bytes')")

    replaced = rewrite(cli, spark, settings=large)

    assert len(replaced.removed[0].file["split_offsets"]) > 2 and replaced.deletes == []
    assert len(spark.read()) == 897


def test_orc_and_avro_files_are_counted_and_the_rest_is_merged(spark, cli):
    writer = create(spark)
    files = [writer.data([1, 2]), writer.data([3]), writer.data([4])]
    writer.commit(*files)
    writer.commit(writer.position_deletes(files[0], file_format="AVRO"))
    spark.alter("SET TBLPROPERTIES ('write.format.default'='orc')")
    spark.sql("INSERT INTO lake.db.t VALUES (5, 'b', NULL)")
    spark.alter("UNSET TBLPROPERTIES ('write.format.default')")
    for id_ in (6, 7):
        writer.commit(writer.data([id_], "b"))

    assert len(rewrite(cli, spark).removed) == 2

    # An Avro delete file may be for any older data file of its partition.
    assert assert_idle(cli, spark)["files-kept-not-parquet"] == "4"
    assert assert_idle(cli, spark, REWRITE_DELETES)["files-kept-not-parquet"] == "1"


def test_a_lost_delete_file_fails_only_its_own_group(spark, cli):
    writer = create(spark)
    files = [writer.data([id_, id_ + 1], part) for id_, part in enumerate("aabb")]
    writer.commit(*files)
    writer.commit(deletes := writer.position_deletes(*files[:2]))
    path_of(deletes).unlink()

    process = cli.run("rewrite-data-files", spark.head().parent.parent, status=1)

    assert path_of(deletes).name in process["failMessage"] and process["summary"]["output-data-records"] == "4"
    assert path_of(deletes).name in assert_idle(cli, spark, REWRITE_DELETES)["not-rewritten"]


def test_a_file_on_whose_rows_readers_differ_stays(spark, cli):
    writer = create(spark)
    twice, again = writer.data([1]), writer.data([2, 3])
    writer.commit(twice, again, writer.data([4]), writer.data([5]))
    writer.commit(writer.position_deletes(again))
    writer.drop(again)
    writer.commit(twice, again)

    assert not {entry.path for entry in rewrite(cli, spark).removed} & {path_of(twice), path_of(again)}
    assert assert_idle(cli, spark)["files-kept-ambiguous"] == "3"


@pytest.mark.parametrize(("granularity", "counts"), [("partition", [2]), ("file", [1, 1])])
def test_position_deletes_are_merged_without_their_dead_rows(spark, cli, granularity, counts):
    writer = create(spark, properties={"write.delete.granularity": granularity})
    files = [writer.data([1, 2]), writer.data([3, 4]), writer.data([5, 6])]
    writer.commit(*files)
    for some in (files[:2], files[1:], files[2:]):
        writer.commit(writer.position_deletes(*some))
    writer.drop(files[2])

    replaced = rewrite(cli, spark, REWRITE_DELETES)

    assert [entry.file["record_count"] for entry in replaced.deletes] == counts
    assert {entry.sequence_number for entry in replaced.added} == {max(e.sequence_number for e in replaced.removed)}
    assert spark.read() == read_with_pyiceberg(spark) == [2, 4]
    assert_idle(cli, spark, REWRITE_DELETES)


def test_position_deletes_become_vectors_in_format_v3(spark, cli):
    writer = create(spark, properties=MERGE_ON_READ)
    files = [writer.data([1, 2, 3]), writer.data([4, 5]), writer.data([6, 7], "b")]
    writer.commit(*files)
    writer.commit(writer.position_deletes(*files[:2]), writer.position_deletes(files[2]))
    upgrade(spark)
    spark.sql("DELETE FROM lake.db.t WHERE id = 2")

    plan = cli.run(REWRITE_DELETES, spark.head().parent.parent, "--dry-run")
    cli("process", "apply", plan["processId"])

    deletes = spark.sql("SELECT file_format, record_count FROM lake.db.t.delete_files")
    assert sorted(map(tuple, deletes)) == [("PUFFIN", 1), ("PUFFIN", 1), ("PUFFIN", 2)]
    assert spark.read() == read_with_pyiceberg(spark) == [3, 5, 7]
    assert_idle(cli, spark, REWRITE_DELETES)
    spark.sql("DELETE FROM lake.db.t WHERE id = 5")
    assert spark.read() == [3, 7]


def test_rows_keep_their_lineage_through_an_upgrade_and_updates(spark, cli):
    writer = create(spark, properties={"write.update.mode": "merge-on-read"})
    for id_ in (1, 3):
        writer.commit(writer.data([id_, id_ + 1]))
    rewrite(cli, spark)
    writer.commit(writer.data([5]))
    upgrade(spark)
    cli.run("rewrite-data-files", spark.head().parent.parent)
    lineage = spark.sql("SELECT _row_id, _last_updated_sequence_number FROM lake.db.t ORDER BY id")
    assert [tuple(row) for row in lineage] == [(0, 2), (1, 2), (2, 2), (3, 2), (4, 4)]

    writer.commit(writer.data([6, 7]))
    spark.sql("UPDATE lake.db.t SET id = 8 WHERE id = 2")

    assert len(rewrite(cli, spark).files) == 1
