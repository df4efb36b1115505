"""Which delete files dangle. Iceberg's Java library writes them, and Spark reads the rows before and after."""

import pytest

from harness.drops import DANGLING, dropped_by, live, snapshot_of
from harness.effects import untouched
from harness.java_writer import COLUMNS, JavaWriter, key_of, path_of
from harness.spark import MERGE_ON_READ
from harness.tamper import overwrite, read_metadata
from harness.tidy import assert_tidy, expire, sweep


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "warehouse/db/t"


@pytest.fixture
def clean(cli, spark, folder):
    """Runs the action, and checks that just `files` left the table, which reads as `rows` before and after."""

    def run(files, rows):
        assert spark.read() == rows
        summary = cli.run(DANGLING, folder)["summary"]
        dropped = dropped_by(DANGLING, spark.head())
        assert {entry.key for entry in dropped} == set(map(key_of, files))
        assert summary["dangling-delete-files-cleaned"] == str(len(files))
        assert summary["dangling-delete-files-size-bytes"] == str(sum(entry.size for entry in dropped))
        assert summary["snapshot-id"] == str(spark.current_id())
        assert spark.read() == rows

    return run


def create(spark, version=2, properties=(), **layout):
    spark.create(version, dict(properties), columns=COLUMNS, **layout)
    return JavaWriter(spark)


def delete_files(spark):
    return {entry.path for entry in live(snapshot_of(read_metadata(spark.head()))) if entry.file["content"]}


@pytest.mark.parametrize(("granularity", "partitioned"), [("file", True), ("partition", False)])
def test_position_deletes_that_sparks_compaction_leaves_go(cli, spark, folder, granularity, partitioned):
    properties = MERGE_ON_READ | {"write.delete.granularity": granularity}
    writer = create(spark, 2, properties, partitioned=partitioned)
    writer.commit(writer.data([1, 2]), writer.data([3, 4]))
    spark.sql("DELETE FROM lake.db.t WHERE id IN (1, 3)")
    dangling = delete_files(spark)
    assert len(dangling) == (2 if granularity == "file" else 1)
    spark.sql("CALL lake.system.rewrite_data_files(table => 'db.t', options => map('rewrite-all', 'true'))")
    assert delete_files(spark) == dangling

    cli.run(DANGLING, folder)

    assert {entry.path for entry in dropped_by(DANGLING, spark.head())} == dangling
    with untouched(folder):
        assert cli.run(DANGLING, folder)["summary"].get("dangling-delete-files-cleaned", "0") == "0"
    spark.sql("INSERT INTO lake.db.t VALUES (5, 'a', null)")
    expire(cli, folder)
    sweep(cli, folder, folder)
    assert_tidy(spark.head())
    assert not any(file.exists() for file in dangling)
    assert spark.read() == [2, 4, 5]


@pytest.mark.parametrize("codec", ["zstd", "gzip", "snappy", "uncompressed"])
def test_a_position_delete_file_goes_with_the_last_data_file_that_it_names(spark, clean, codec):
    writer = create(spark, 2, {"write.parquet.compression-codec": codec})
    # The bystander is as old as the rest, so neither partition nor sequence number tells the delete files apart.
    bystander, kept, *gone = (writer.data([id_, id_ + 1]) for id_ in (1, 3, 5, 7))
    writer.commit(bystander, kept, *gone)
    of_one, of_several = writer.position_deletes(gone[0]), writer.position_deletes(*gone)
    writer.commit(of_one, of_several, writer.position_deletes(kept, *gone))
    writer.drop(*gone)

    clean([of_one, of_several], [1, 2, 4])


@pytest.mark.parametrize("file_format", ["AVRO", "ORC"])
def test_position_deletes_in_another_format_go_once_their_partition_has_no_older_data(spark, clean, file_format):
    writer = create(spark)
    kept, gone = [writer.data([1, 2]), writer.data([3, 4])], [writer.data([5, 6], "b"), writer.data([7, 8], "b")]
    writer.commit(*kept, *gone)
    needed, dangling = (writer.position_deletes(*files, file_format=file_format) for files in (kept, gone))
    writer.commit(needed, dangling)
    writer.compact(gone, writer.data([6, 8], "b"))

    clean([dangling], [2, 4, 6, 8])


def test_a_delete_file_that_cannot_be_read_is_not_taken_for_empty(cli, spark, folder):
    writer = create(spark)
    files = [writer.data([1, 2]), writer.data([3, 4])]
    writer.commit(*files)
    deletes = writer.position_deletes(*files)
    writer.commit(deletes)
    overwrite(path_of(deletes), b"x" * deletes.fileSizeInBytes())

    with untouched(folder):
        summary = cli.run(DANGLING, folder)["summary"]

    assert (summary["files-planned"], summary["dangling-delete-files-cleaned"]) == ("0", "0")


@pytest.mark.parametrize("partitioned", [True, False])
def test_vectors_that_share_a_puffin_file_go_one_by_one(cli, spark, folder, clean, partitioned):
    writer = create(spark, 3, partitioned=partitioned)
    bystander, kept, *gone = (writer.data([id_, id_ + 1]) for id_ in (1, 3, 5, 7))
    writer.commit(bystander, kept, *gone)
    needed, *dangling = writer.vectors(kept, *gone)
    # In this order, since Iceberg 1.10 drops a vector along with its data file. Earlier versions do not.
    writer.drop(*gone)
    writer.commit(needed, *dangling)

    clean(dangling, [1, 2, 4])

    writer.commit(writer.data([9]))
    expire(cli, folder)
    sweep(cli, folder, folder)
    assert_tidy(spark.head())
    assert spark.read() == [1, 2, 4, 9]


def test_equality_deletes_need_older_data_and_position_deletes_need_none_newer(spark, clean):
    writer = create(spark)
    writer.commit(writer.data([1, 2], "old"))
    # As Flink commits an upsert.
    new = writer.data([3, 4], "new")
    of_same_commit, of_no_data = writer.equality_deletes([4], "new"), writer.equality_deletes([2], "empty")
    writer.commit(new, writer.position_deletes(new), of_same_commit, of_no_data, writer.equality_deletes([1], "old"))

    clean([of_same_commit, of_no_data], [2, 4])


def test_a_compacted_file_is_as_old_as_its_data_sequence_number(spark, clean):
    writer = create(spark)
    first, second = writer.data([1, 2], "a"), writer.data([3, 4], "b")
    writer.commit(first, second)
    applied = writer.equality_deletes([3], "b")
    writer.commit(writer.equality_deletes([1], "a"), applied)
    writer.compact([first], writer.data([1, 2], "a"), sequence_number=1)
    writer.compact([second], writer.data([4], "b"))

    clean([applied], [2, 4])


@pytest.mark.parametrize("version", [1, 2], ids=["void field", "no field"])
def test_a_global_equality_delete_stays_for_data_under_an_old_spec(spark, clean, version):
    writer = create(spark, version)
    gone, dangling = writer.data([3, 4], "b"), writer.equality_deletes([3], "b")
    writer.commit(writer.data([1, 2], "a"), gone)
    # Format v1 keeps a dropped field in the spec, with the void transform.
    spark.alter("DROP PARTITION FIELD part", "SET TBLPROPERTIES ('format-version' = '2')")
    writer.commit(writer.equality_deletes([1]), dangling)
    writer.drop(gone)

    clean([dangling], [2])


def test_a_partition_is_its_spec_and_its_values_null_included(spark, clean):
    writer = create(spark)
    writer.commit(writer.data([1, 2], None), writer.data([3, 4], "a"))
    not_null = writer.equality_deletes([2], "null")
    writer.commit(writer.equality_deletes([1], None), not_null)
    spark.alter("REPLACE PARTITION FIELD part WITH truncate(1, part)")
    other_spec = writer.equality_deletes([3], "a")
    writer.commit(other_spec)

    clean([not_null, other_spec], [2, 3, 4])


def test_a_partition_stays_the_same_when_its_type_is_widened(spark, clean):
    writer = create(spark, by="truncate(10, id)")
    gone = writer.data([11, 12])
    writer.commit(writer.data([1, 2]))
    writer.commit(gone)
    dangling = writer.position_deletes(gone)
    writer.commit(writer.equality_deletes([1]), dangling)
    writer.drop(gone)
    spark.alter("ALTER COLUMN id TYPE bigint")
    # The data's manifest now holds longs, and that of the deletes still ints.
    constant = spark.jvm.org.apache.hadoop.thirdparty.com.google.common.base.Functions.constant("all")
    spark.table().rewriteManifests().clusterBy(constant).commit()

    clean([dangling], [2])


def test_a_branch_keeps_the_delete_file_that_main_drops(cli, spark, folder, clean):
    writer = create(spark)
    gone = writer.data([3, 4])
    writer.commit(writer.data([1, 2]), gone)
    deletes = writer.position_deletes(gone)
    writer.commit(deletes)
    writer.commit(writer.data([5]), branch="work")
    writer.drop(gone)
    # The table's last sequence number is then not main's.
    writer.commit(writer.data([6]), branch="work")
    writer.table.manageSnapshots().setMinSnapshotsToKeep("main", 2).commit()

    clean([deletes], [1, 2])

    expire(cli, folder)
    sweep(cli, folder, folder)
    assert sorted(row.id for row in spark.sql("SELECT id FROM lake.db.t.branch_work")) == [1, 2, 4, 5, 6]
