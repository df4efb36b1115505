"""Other writers commit while a rewrite runs. They come first. It carries their deletes over, or redoes a group."""

import pytest

from harness.compaction import (
    ALL_FILES,
    REWRITE_DATA,
    REWRITE_DELETES,
    REWRITE_MANIFESTS,
    all_rows,
    assert_no_leftovers,
    replaced_by,
    run_while,
)
from harness.java_writer import COLUMNS, JavaWriter
from harness.product import Cli
from harness.spark import MERGE_ON_READ


def create(spark, version=2):
    """The ids 1 to 4 in two files of partition `a`, and 5 to 8 in two of `b`."""
    spark.create(version, MERGE_ON_READ, columns=COLUMNS)
    writer = JavaWriter(spark)
    files = [writer.data([id_, id_ + 1], "a" if id_ < 5 else "b") for id_ in (1, 3, 5, 7)]
    for file in files:
        writer.commit(file)
    return writer, files


def merged_partitions(spark):
    assert_no_leftovers(spark.head())
    return sorted(entry.file["partition"]["part"] for entry in replaced_by(spark.head()).added)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("settings", [{}, {"rewrite-data-files.sort-order": "id DESC"}], ids=["merged", "sorted"])
def test_position_deletes_are_carried_over_to_the_new_files(spark, cli, version, settings):
    writer, _ = create(spark, version)
    writer.commit(writer.data([9, 10, 11, 11, 12]))
    writer.commit(writer.data([13]))
    writer.commit(writer.equality_deletes([3]))
    spark.sql("DELETE FROM lake.db.t WHERE id = 9")
    expected = []

    def delete():
        spark.sql("DELETE FROM lake.db.t WHERE id = 1")
        spark.sql("DELETE FROM lake.db.t WHERE id = 11")
        expected.extend(all_rows(spark))

    summary = run_while(cli, spark.head(), REWRITE_DATA, delete, settings)

    assert merged_partitions(spark) == ["a", "a", "b"] and "groups-redone" not in summary
    [carried] = replaced_by(spark.head()).deletes
    assert carried.file["record_count"] == int(summary["rows-carried-over"]) == 3
    assert all_rows(spark) == expected and spark.read() == [2, 4, 5, 6, 7, 8, 10, 12, 13]
    spark.sql("DELETE FROM lake.db.t WHERE id = 2")
    assert spark.read() == [4, 5, 6, 7, 8, 10, 12, 13]


def test_a_group_that_has_lost_a_file_is_redone_alone(spark, cli):
    writer, files = create(spark)
    writer.commit(writer.data([9]))

    summary = run_while(cli, spark.head(), REWRITE_DATA, lambda: writer.drop(files[0]), ALL_FILES)

    assert merged_partitions(spark) == ["a"] and (summary["commits"], summary["groups-redone"]) == ("2", "1")
    assert summary["result"].startswith("rewrote 4 files") and spark.read() == [3, 4, 5, 6, 7, 8, 9]


def test_a_delete_that_is_taken_back_has_its_group_redone(spark, cli):
    writer, files = create(spark)
    writer.commit(delete := writer.position_deletes(files[0]))

    summary = run_while(
        cli, spark.head(), REWRITE_DATA, lambda: writer.table.newRowDelta().removeDeletes(delete).commit()
    )

    assert summary["groups-redone"] == "1" and spark.read() == [1, 2, 3, 4, 5, 6, 7, 8]


def test_an_upsert_and_an_append_cost_nothing_and_the_delete_still_applies(spark, cli):
    writer, _ = create(spark)

    def write():
        writer.commit(writer.equality_deletes([1, 2]), writer.data([2]))
        writer.commit(writer.data([9]))

    run_while(cli, spark.head(), REWRITE_DATA, write)

    assert merged_partitions(spark) == ["a", "b"]
    assert spark.read() == [2, 3, 4, 5, 6, 7, 8, 9]


def test_of_two_compactors_only_the_first_commits(spark, cli, tmp_path):
    create(spark)
    other = Cli("--data-dir", tmp_path / "other")

    summary = run_while(cli, spark.head(), REWRITE_DATA, lambda: other.run(REWRITE_DATA, spark.head().parent.parent))

    assert merged_partitions(spark) == ["a", "b"] and summary["result"] == "nothing to rewrite"
    assert spark.read() == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(("change", "partitions", "last_id"), [("rollback", ["a"], 6), ("upgrade", ["a", "b"], 8)])
def test_after_a_rollback_or_an_upgrade_every_group_is_planned_again(spark, cli, change, partitions, last_id):
    create(spark)
    parent = spark.table().currentSnapshot().parentId()
    changes = {
        "rollback": lambda: spark.call("rollback_to_snapshot", parent),
        "upgrade": lambda: spark.alter("SET TBLPROPERTIES ('format-version'='3')"),
    }

    summary = run_while(cli, spark.head(), REWRITE_DATA, changes[change])

    assert merged_partitions(spark) == partitions and summary["groups-redone"] == str(len(partitions))
    assert spark.read() == list(range(1, last_id + 1))


def test_a_new_vector_is_never_joined_by_a_second(spark, cli):
    writer, files = create(spark)
    writer.commit(writer.position_deletes(*files[:2]), writer.position_deletes(*files[2:]))
    spark.alter("SET TBLPROPERTIES ('format-version'='3')")

    run_while(cli, spark.head(), REWRITE_DELETES, lambda: spark.sql("DELETE FROM lake.db.t WHERE id = 2"))

    vectors = [entry.file["referenced_data_file"] for entry in replaced_by(spark.head()).deletes]
    assert sorted(vectors) == sorted(file.location() for file in files)
    assert spark.read() == [4, 6, 8]
    assert_no_leftovers(spark.head())


def test_manifests_are_merged_again_when_a_writer_has_replaced_one(spark, cli):
    writer, files = create(spark)

    run_while(cli, spark.head(), REWRITE_MANIFESTS, lambda: writer.drop(files[0]))

    assert len(replaced_by(spark.head()).files) == 3 and spark.read() == [3, 4, 5, 6, 7, 8]
