"""Tables that Spark wrote: after a cleanup it reads every retained snapshot, and goes on writing."""

from functools import partial

import pytest

from harness.spark import MERGE_ON_READ, Spark, working_folder
from harness.tables import files_below, local, plant
from harness.tamper import edit_metadata, inline_manifests, live_entries, read_metadata
from harness.tidy import assert_refused, assert_tidy, expire, sweep

ODD_PARTITION = "b c/%2F+:?#é"
# Py4J sends smaller numbers as Integer, which a bigint column does not take.
LONG = 2**40


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "warehouse/db/t"


def clean(cli, spark, folder):
    """Returns the rows of the snapshots that are left, having checked that they are as they were."""
    before = spark.read_snapshots()
    expire(cli, folder)
    assert_tidy(spark.head())
    sweep(cli, folder, folder)
    assert_tidy(spark.head())
    after = spark.read_snapshots()
    assert after.items() <= before.items()
    return list(after.values())


def current_deletes(spark):
    snapshots = {each["snapshot-id"]: each for each in read_metadata(spark.head())["snapshots"]}
    return [local(each["file_path"]) for each in live_entries(snapshots[spark.current_id()]) if each["content"]]


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("catalog", ["hadoop", "jdbc"])
def test_each_format_version_in_each_catalog(cli, tmp_path, folder, catalog, version):
    warehouse, uri = tmp_path / "warehouse", f"jdbc:sqlite:{tmp_path}/catalog.db"
    connect = partial(Spark.hadoop, warehouse) if catalog == "hadoop" else partial(Spark.jdbc, warehouse, uri)
    with connect() as spark:
        spark.create(version, MERGE_ON_READ if version > 1 else {})
        spark.insert([0])
        spark.insert([1, 2, 3], ODD_PARTITION, how="OVERWRITE lake.db.t")
        spark.sql("ALTER TABLE lake.db.t CREATE TAG audit")
        spark.insert([4])
        spark.sql("DELETE FROM lake.db.t WHERE id = 2")
        spark.sql("ALTER TABLE lake.db.t CREATE BRANCH work")
        spark.insert([5], how="INTO lake.db.t.branch_work")
        before = read_metadata(spark.head())

    flags = ["--type=filesystem", "--warehouse", warehouse] if catalog == "hadoop" else ["--type=sql", "--uri", uri]
    cli("catalog", "add", "lake", *flags)
    summary = expire(cli, "lake.db.t")
    sweep(cli, "lake.db.t", folder)

    assert summary["snapshots-expired"] == "2"
    with connect() as spark:
        assert_tidy(spark.head())
        after = read_metadata(spark.head())
        changed = {key for key in before | after if before.get(key) != after.get(key)}
        assert changed == {"snapshots", "snapshot-log", "metadata-log", "last-updated-ms"}
        assert list(spark.read_snapshots().values()) == [[1, 2, 3], [1, 3, 4], [1, 3, 4, 5]]
        spark.insert([6])
        assert spark.read() == [1, 3, 4, 6]


@pytest.mark.parametrize("schema_version", ["V0", "V1"])
def test_both_jdbc_schemas_on_each_server(cli, tmp_path, folder, database, schema_version):
    server = database.server
    driver = {"postgresql": "postgresql", "mysql": "mariadb"}[server.scheme]
    uri = f"jdbc:{driver}://127.0.0.1:{server.port}/{database.name}?user={server.login}"
    with Spark.jdbc(tmp_path / "warehouse", uri, schema_version) as spark:
        spark.create()
        spark.insert([1])
        spark.insert([2], how="OVERWRITE lake.db.t")
        if schema_version == "V1":
            spark.sql("CREATE VIEW lake.db.v AS SELECT id FROM lake.db.t")
        assert {len(row) for row in database.sql("SELECT * FROM iceberg_tables")} == {5 + (schema_version == "V1")}

        cli("catalog", "add", "lake", "--type=sql", "--uri", uri)
        assert [table["name"] for table in cli.json("table", "list")["tables"]] == ["lake.db.t"]
        expire(cli, "lake.db.t")
        sweep(cli, "lake.db.t", folder)

        assert_tidy(spark.head())
        spark.insert([3])
        assert list(spark.read_snapshots().values()) == [[2], [2, 3]]


def test_equality_and_position_deletes_stay_while_a_snapshot_names_them(cli, spark, folder):
    spark.create(2, MERGE_ON_READ, partitioned=False)
    spark.insert([LONG + 1, LONG + 2, LONG + 3])
    spark.sql(f"DELETE FROM lake.db.t WHERE id = {LONG + 1}")
    spark.delete_by_equality(LONG + 2)
    deletes = current_deletes(spark)
    assert len(deletes) == 2

    assert clean(cli, spark, folder) == [[LONG + 3]]
    assert all(file.exists() for file in deletes)

    # Iceberg drops a delete file from the table once a commit finds no older data file.
    for id_ in (4, 5):
        spark.insert([id_], how="OVERWRITE lake.db.t")
    assert clean(cli, spark, folder) == [[5]]
    assert not any(file.exists() for file in deletes)


def test_a_puffin_file_stays_until_its_last_deletion_vector_is_dead(cli, spark, folder):
    spark.create(3, MERGE_ON_READ, partitioned=False)
    spark.insert([1, 2, 3])
    spark.insert([4, 5, 6])
    spark.sql("DELETE FROM lake.db.t WHERE id IN (1, 4)")
    shared, same = current_deletes(spark)
    assert shared == same

    spark.sql("DELETE FROM lake.db.t WHERE id = 2")
    assert current_deletes(spark).count(shared) == 1
    assert clean(cli, spark, folder) == [[3, 5, 6]]
    assert shared.exists()

    spark.sql("DELETE FROM lake.db.t WHERE id = 5")
    assert clean(cli, spark, folder) == [[3, 6]]
    assert not shared.exists()


def test_statistics_outlive_a_sweep_and_go_with_their_snapshot(cli, spark, folder):
    def statistics():
        metadata = read_metadata(spark.head())
        entries = metadata["statistics"] + metadata["partition-statistics"]
        return {local(entry["statistics-path"]): entry["snapshot-id"] for entry in entries}

    spark.create()
    for id_ in (1, 2):
        spark.insert([id_])
        spark.call("compute_table_stats")
        spark.call("compute_partition_stats")
    before = statistics()
    assert len(before) == 4

    sweep(cli, folder, folder)
    assert before.keys() <= files_below(folder)

    assert clean(cli, spark, folder) == [[1, 2]]
    assert list(statistics().values()) == [spark.current_id()] * 2
    assert before.keys() & files_below(folder) == statistics().keys()


def test_a_cherry_picked_file_outlives_the_snapshot_that_staged_it(cli, spark, folder):
    spark.create()
    spark.insert([1])
    spark.sql("ALTER TABLE lake.db.t CREATE BRANCH staging")
    spark.insert([2], how="INTO lake.db.t.branch_staging")
    spark.insert([3], how="OVERWRITE lake.db.t")
    spark.call("cherrypick_snapshot", spark.table().snapshot("staging").snapshotId())
    spark.sql("ALTER TABLE lake.db.t DROP BRANCH staging")

    assert clean(cli, spark, folder) == [[2, 3]]


def test_v1_snapshots_with_inline_manifests(cli, spark, folder):
    spark.create(1)
    spark.insert([1])
    spark.insert([2], how="OVERWRITE lake.db.t")
    spark.insert([3])
    with edit_metadata(spark.head()) as metadata:
        inline_manifests(metadata)
    # The lists are orphans now.
    assert sweep(cli, folder, folder)["orphan-metadata-files-cleaned"] == "3"

    assert clean(cli, spark, folder) == [[2, 3]]


def test_gzipped_metadata_stays_gzipped(cli, spark, folder):
    spark.create(2, {"write.metadata.compression-codec": "gzip"})
    spark.insert([1])
    spark.insert([2], how="OVERWRITE lake.db.t")

    assert clean(cli, spark, folder) == [[2]]
    assert spark.head().name == "v4.gz.metadata.json"
    spark.insert([3])
    assert spark.read() == [2, 3]


def test_a_checksum_goes_with_its_file_and_other_hidden_names_stay(cli, spark, folder):
    spark.create()
    spark.insert([1])
    spark.insert([2], how="OVERWRITE lake.db.t")
    names = ["data/_SUCCESS", "data/_temporary/0/part.parquet", "data/.staging/f", "metadata/.gone.avro.crc"]
    hidden = {plant(folder / name) for name in names}
    plant(folder / "data/.planted.parquet.crc")
    before = files_below(folder)

    expire(cli, folder)
    sweep(cli, folder, folder)

    gone = before - files_below(folder)
    # The hint is rewritten, and Hadoop would refuse it beside its old checksum.
    owners = {file for file in gone if file.suffix != ".crc"} | {folder / "data/planted.parquet"}
    checksums = {file.with_name(f".{file.name}.crc") for file in owners | {folder / "metadata/version-hint.text"}}
    assert len(owners) > 2 and not gone & hidden
    assert gone - owners == checksums
    assert list(spark.read_snapshots().values()) == [[2]]


def test_a_relative_warehouse_is_resolved_from_where_the_table_is_found(cli, tmp_path, monkeypatch):
    folder = working_folder() / "relative/db/t"
    with Spark.hadoop("relative") as spark:
        spark.create()
        spark.insert([1])
        spark.insert([2], how="OVERWRITE lake.db.t")
        assert read_metadata(spark.head())["location"] == "relative/db/t"

        moved = folder.rename(folder.with_name("moved"))
        assert_refused(cli, moved, moved, "relative/db/t", "relative")
        moved.rename(folder)

        expire(cli, folder)
        sweep(cli, folder, folder)

        # Only now, so that the product cannot have relied on its own working folder.
        monkeypatch.chdir(working_folder())
        assert_tidy(spark.head())
        spark.insert([3])
        assert list(spark.read_snapshots().values()) == [[2], [2, 3]]
