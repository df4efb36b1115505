"""Equality deletes of large files become position deletes or vectors."""

import pytest

from harness.compaction import REWRITE_DATA, assert_idle, assert_no_leftovers, replaced_by, rewrite, run_while
from harness.java_writer import COLUMNS, JavaWriter
from harness.product import serve
from harness.spark import MERGE_ON_READ
from harness.waiting import wait_for

# A file of 2,000 rows is then large, and one of a few rows is small.
SIZES = {"self-optimizing.target-size": 3_000, "write.parquet.compression-codec": "uncompressed"}
EQUALITY = 2


def create(spark, version=2, properties=None):
    """Two large files in partition `a`, and one in `b`. The first row is deleted by position, and then three by key."""
    spark.create(version, MERGE_ON_READ | SIZES | (properties or {}), columns=COLUMNS)
    writer = JavaWriter(spark)
    large = [writer.data(range(start, start + 2_000), part) for start, part in [(0, "a"), (2_000, "a"), (4_000, "b")]]
    writer.commit(*large)
    writer.commit(*(writer.vectors(large[0]) if version == 3 else [writer.position_deletes(large[0])]))
    writer.commit(writer.equality_deletes([5, 2_005]), writer.data([5]))
    writer.commit(writer.equality_deletes([4_005, 9_999], "b"))
    return writer, large


def equality_files(spark):
    return [row.part for row in spark.sql(f"SELECT partition.part FROM lake.db.t.files WHERE content = {EQUALITY}")]


@pytest.mark.parametrize("version", [2, 3])
def test_equality_deletes_go_and_the_large_files_stay(spark, cli, version):
    writer, large = create(spark, version)

    replaced = rewrite(cli, spark)

    assert {entry.file["content"] for entry in replaced.added} == {1} and not equality_files(spark)
    assert sum(entry.file["record_count"] for entry in replaced.deletes) == 4
    summary = cli.processes()[0]["summary"]
    assert [summary[key] for key in ("input-data-files(read-only)", "input-equality-delete-files")] == ["3", "2"]
    assert summary["result"].endswith("the equality deletes of 3 data files")
    assert_idle(cli, spark)
    # Again, with an upsert of a row that was upserted before. The delete files do not pile up.
    writer.commit(writer.equality_deletes([5, 6]), writer.data([5, 6]))
    assert len(rewrite(cli, spark).deletes) == len(replaced.deletes) and not equality_files(spark)
    spark.sql("DELETE FROM lake.db.t WHERE id = 7")
    assert spark.read() == sorted({*range(6_000)} - {0, 7, 2_005, 4_005})


def test_deletes_for_every_partition_are_folded_only_if_every_partition_can_be(spark, cli):
    writer, _ = create(spark)
    spark.sql("DELETE FROM lake.db.t WHERE id = 5")
    rewrite(cli, spark)
    spark.alter("DROP PARTITION FIELD part")
    writer.commit(writer.equality_deletes([1, 4_001]))

    assert_idle(cli, spark, settings={"rewrite-data-files.where": "part = 'a'"})
    assert_idle(cli, spark, settings={"rewrite-data-files.fold-equality-deletes": "false"})
    rewrite(cli, spark)

    assert not equality_files(spark) and not {1, 4_001} & {*spark.read()}


def test_a_saved_plan_folds_what_it_showed(spark, cli):
    writer, _ = create(spark, 3)
    plan = cli.run(REWRITE_DATA, spark.head().parent.parent, "--dry-run")["processId"]
    assert [file["kind"] for file in cli.files(plan)].count("FOLDED_DATA") == 3
    writer.commit(writer.equality_deletes([4_006], "b"))
    before = spark.read()

    cli("process", "apply", plan)

    assert equality_files(spark) == ["b"] and spark.read() == before


@pytest.mark.parametrize("version", [2, 3])
def test_deletes_that_come_during_a_fold_still_apply(spark, cli, version):
    writer, _ = create(spark, version)

    def write():
        writer.commit(writer.equality_deletes([4_006], "b"))
        spark.sql("DELETE FROM lake.db.t WHERE id = 8")

    run_while(cli, spark.head(), REWRITE_DATA, write)

    assert spark.read() == sorted({*range(6_000)} - {0, 8, 2_005, 4_005, 4_006}) and "a" not in equality_files(spark)
    replaced_by(spark.head())
    assert_no_leftovers(spark.head())


def test_nothing_is_folded_beside_another_compactor_until_you_say_so(spark, tmp_path):
    schedule = {"rewrite-data-files.enabled": "true", "rewrite-data-files.interval": "1s"}
    writer, large = create(spark, properties=schedule | {"self-optimizing.minor.trigger.file-count": 1})
    writer.compact([large[1]], writer.data({*range(2_000, 4_000)} - {2_005}))
    before = spark.read()
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--discovery-interval=1s") as server:
        server.cli("catalog", "add", "lake", "--type=filesystem", "--warehouse", tmp_path / "warehouse")
        [*_, held] = wait_for("a run", lambda: server.cli.processes("--status=SUCCESS"))
        assert "another compactor" in held["summary"]["not-folded"] and len(equality_files(spark)) == 2
        assert "not-folded" in server.cli.run(REWRITE_DATA, "lake.db.t")["summary"]

        server.cli("policy", "set", "lake.db.t", "rewrite-data-files.fold-equality-deletes=true")
        wait_for("a fold", lambda: not equality_files(spark))

    assert spark.read() == before
