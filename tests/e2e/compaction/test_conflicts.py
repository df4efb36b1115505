"""Other writers commit while a rewrite runs. They come first, and it loses only the groups that they touch."""

import pytest

from harness.compaction import (
    REWRITE_DATA,
    REWRITE_DELETES,
    REWRITE_MANIFESTS,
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
def test_a_position_delete_costs_only_its_own_group(spark, cli, version):
    create(spark, version)

    summary = run_while(cli, spark.head(), REWRITE_DATA, lambda: spark.sql("DELETE FROM lake.db.t WHERE id = 1"))

    assert merged_partitions(spark) == ["b"] and summary["files-kept-conflict"] == "2"
    assert spark.read() == [2, 3, 4, 5, 6, 7, 8]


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

    assert merged_partitions(spark) == ["a", "b"] and summary["files-kept-conflict"] == "4"
    assert spark.read() == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("change", ["rollback", "upgrade"])
def test_a_rollback_or_an_upgrade_costs_every_group(spark, cli, change):
    create(spark)
    parent = spark.table().currentSnapshot().parentId()
    changes = {
        "rollback": lambda: spark.call("rollback_to_snapshot", parent),
        "upgrade": lambda: spark.alter("SET TBLPROPERTIES ('format-version'='3')"),
    }

    summary = run_while(cli, spark.head(), REWRITE_DATA, changes[change])

    assert (summary["output-data-files"], summary["files-kept-conflict"]) == ("0", "4")
    assert_no_leftovers(spark.head())


def test_a_new_vector_is_never_joined_by_a_second(spark, cli):
    writer, files = create(spark)
    writer.commit(writer.position_deletes(*files[:2]), writer.position_deletes(*files[2:]))
    spark.alter("SET TBLPROPERTIES ('format-version'='3')")

    run_while(cli, spark.head(), REWRITE_DELETES, lambda: spark.sql("DELETE FROM lake.db.t WHERE id = 2"))

    assert merged_partitions(spark) == ["b", "b"] and spark.read() == [4, 6, 8]


def test_manifests_are_merged_again_when_a_writer_has_replaced_one(spark, cli):
    writer, files = create(spark)

    run_while(cli, spark.head(), REWRITE_MANIFESTS, lambda: writer.drop(files[0]))

    assert len(replaced_by(spark.head()).files) == 3 and spark.read() == [3, 4, 5, 6, 7, 8]
