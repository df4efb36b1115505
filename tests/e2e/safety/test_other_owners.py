"""Tables and files on which something besides Iceberg has a claim: other formats, views, Nessie, and lock managers."""

import gzip
import json

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from harness.clock import tag_any_recent_snapshot
from harness.effects import plant_orphan, untouched
from harness.rest_java import json_response
from harness.spark import Spark
from harness.tables import (
    EXPIRE_ALL,
    SCHEMA,
    Lake,
    backdate,
    files_below,
    head_file,
    local,
    plant,
    read_snapshots,
    rows,
)
from harness.tamper import edit_metadata

SWEEP, EXPIRE, TAG = "clean-orphan-files", "expire-snapshots", "auto-create-tags"
FORMER = "safety.former-owners"
EVERY_ACTION = [TAG, "expire-data", "clean-dangling-delete-files", EXPIRE, SWEEP, "purge-trash"]


def skips(cli, folder, actions):
    """The one reason for which all of `actions` leave the table alone."""
    with untouched(folder):
        ends = [cli.run(action, "lake.db.t", settings=EXPIRE_ALL | tag_any_recent_snapshot()) for action in actions]
    [reason] = {end["summary"]["skipped"] for end in ends}
    return reason


def assert_is_cleaned(cli, table, settings=EXPIRE_ALL):
    current, orphan = read_snapshots(table)[table.current_snapshot().snapshot_id], plant_orphan(table)
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | settings)
    summary = cli.run(SWEEP, "lake.db.t", settings=settings)["summary"]
    assert not orphan.exists() and list(read_snapshots(table.refresh()).values()) == [current]
    return summary


def test_a_delta_table_that_is_mirrored_keeps_the_files_that_its_log_names(lake, cli):
    folder = lake.warehouse / "t"
    write_deltalake(folder, rows([1, 2]))
    mirror = lake.catalog.create_table("db.t", SCHEMA, location=f"file://{folder}")
    mirror.add_files([f"file://{file}" for file in DeltaTable(folder).file_uris()])
    mirror.overwrite(rows([3]))
    backdate(folder)
    lake.register(cli)

    reason = skips(cli, folder, EVERY_ACTION)

    assert "Delta Lake" in reason and f"{folder}/_delta_log" in reason and f"{FORMER}=delta" in reason
    assert pq.read_table(DeltaTable(folder).file_uris())["id"].to_pylist() == [1, 2]
    explained = cli.json("table", "explain", "lake.db.t", "--set=snapshot.keep.duration=0")
    assert reason in explained["note"] and explained["reclaimableBytes"] == "0"


SIGNS = {
    "uniform": ({"delta-version": "3"}, [], "delta"),
    "xtable": ({"XTABLE_METADATA": "{}"}, [], "xtable"),
    "delta beside the data": ({}, ["data/_delta_log/00000000000000000000.json"], "delta"),
    "hudi": ({}, [".hoodie/hoodie.properties"], "hudi"),
    "paimon": ({}, ["snapshot/snapshot-1", "schema/schema-0"], "paimon"),
}


@pytest.mark.parametrize("sign", SIGNS)
def test_each_sign_skips_the_table_until_its_owner_is_called_a_former_one(lake, cli, sign):
    properties, names, owner = SIGNS[sign]
    # A table property cannot give the leave.
    table = lake.create(properties=properties | {FORMER: owner})
    signs = [plant(local(table.location()) / name) for name in names]
    lake.register(cli)

    assert f"{FORMER}={owner}" in skips(cli, local(table.location()), [TAG, EXPIRE, SWEEP])

    assert_is_cleaned(cli, table, {FORMER: f" {owner.upper()}, nessie"})
    assert all(file.exists() for file in signs)


def test_a_delta_log_on_s3_is_seen(s3_lake, cli):
    table = s3_lake.create()
    s3_lake.bucket.put(f"{table.location()}/_delta_log/00000000000000000000.json")
    s3_lake.register(cli)
    with s3_lake.untouched():
        assert "Delta Lake" in cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]["skipped"]


def test_tables_of_other_formats_inside_the_swept_folders_stop_the_sweep(lake, cli):
    data = local(lake.create().location()) / "data"
    write_deltalake(data / "a/delta", rows([1]))
    for name in ["hudi/.hoodie/hoodie.properties", "paimon/schema/schema-0"]:
        plant(data / name)
    backdate(data)
    lake.register(cli)
    with untouched(data):
        message = cli.run(SWEEP, "lake.db.t", status=1)["failMessage"]
    assert all(f"{data}/{name} is" in message for name in ["a/delta", "hudi", "paimon"])


@pytest.mark.parametrize("sign", ["property", "config"])
def test_nothing_is_deleted_under_nessie_but_a_tag_is_made(jvm, tmp_path, cli, sign):
    def as_nessie(request):
        config = {"defaults": {}, "overrides": {"nessie.is-nessie-catalog": "true"}}
        return json_response(config) if request.path == "/v1/config" and sign == "config" else None

    with jvm.lake(tmp_path / "warehouse") as lake:
        lake.proxy.rule = as_nessie
        table = lake.create(
            properties={"gc.enabled": "true"} | ({"nessie.commit.id": "ab"} if sign == "property" else {})
        )
        of_another_branch = plant_orphan(table)
        lake.register(cli)

        assert "Nessie GC" in skips(cli, local(table.location()), [EXPIRE, SWEEP, "purge-trash"])

        tag = cli.run(TAG, "lake.db.t", settings=tag_any_recent_snapshot())["summary"]["tag-created"]
        assert tag in table.refresh().refs() and of_another_branch.exists()


def test_a_view_that_took_a_renamed_tables_name_keeps_its_metadata(tmp_path, cli):
    uri = f"jdbc:sqlite:{tmp_path}/catalog.db"
    with Spark.jdbc(tmp_path / "warehouse", uri) as spark:
        spark.sql("CREATE NAMESPACE lake.db")
        spark.sql("CREATE TABLE lake.db.old (id bigint, part string) USING iceberg")
        spark.sql("ALTER TABLE lake.db.old RENAME TO db.t")
        spark.insert([1, 2])
        spark.sql("CREATE VIEW lake.db.old AS SELECT id FROM lake.db.t")
        folder = spark.head().parents[1]
    orphan = plant(folder / "data/orphan.parquet")
    backdate(folder)
    cli("catalog", "add", "lake", "--type=sql", "--uri", uri)

    assert cli.run(SWEEP, "lake.db.t")["summary"]["files-kept-other-owner"] == "1"

    with Spark.jdbc(tmp_path / "warehouse", uri) as spark:
        assert not orphan.exists() and sorted(row.id for row in spark.sql("SELECT id FROM lake.db.old")) == [1, 2]


def test_what_looks_like_metadata_and_is_not_understood_stays(lake, cli):
    table = lake.create()
    metadata = local(table.metadata_location).parent
    strangers = ["00009-x.zstd.metadata.json", "v3.metadata.json.bak", "stats-1.json", "nested/v1.metadata.json"]
    strangers = [plant(metadata / name) for name in strangers]
    # A write of its own that never finished, and a manifest that nothing names.
    own = [plant(metadata / "00009-y.gz.metadata.json"), plant(metadata / "m0.avro")]
    own[0].write_bytes(gzip.compress(local(table.metadata_location).read_bytes()[:-9]))
    backdate(metadata)
    lake.register(cli)

    assert assert_is_cleaned(cli, table)["files-kept-other-owner"] == "4"
    assert all(file.exists() for file in strangers) and not any(file.exists() for file in own)


def test_a_recent_version_that_cannot_be_read_stops_the_cleanup(lake, cli):
    table = lake.create()
    head = local(table.metadata_location)
    newer = head.with_name("00009-x.metadata.json")
    newer.write_text(json.dumps(json.loads(head.read_text()) | {"snapshots": "of a kind that we do not know"}))
    backdate(newer)
    lake.register(cli)
    with untouched(head.parents[1]):
        assert str(newer) in cli.run(SWEEP, "lake.db.t", status=1)["failMessage"]


def test_the_staging_folder_of_rewrite_table_path_stays_and_the_rest_is_swept(spark, cli, tmp_path):
    spark.create()
    spark.insert([1, 2])
    folder = spark.head().parents[1]
    spark.call("rewrite_table_path", str(tmp_path / "warehouse"), str(tmp_path / "replica"))
    [staging] = folder.glob("metadata/copy-table-staging-*")
    orphan = plant(folder / "data/orphan.parquet")
    backdate(folder)

    with untouched(staging):
        summary = cli.run(SWEEP, folder)["summary"]

    assert summary["folders-left-out"] == str(staging) and not orphan.exists() and spark.read() == [1, 2]


def test_a_migrated_tables_folders_are_named_and_swept_only_on_request(lake, cli):
    folder = lake.warehouse / "t"
    table = lake.catalog.create_table("db.t", SCHEMA, location=f"file://{folder}")
    live = plant(folder / "p=a/live.parquet")
    pq.write_table(rows([1]), live)
    table.add_files([f"file://{live}"])
    orphans = {plant(folder / "p=a/orphan.parquet"), plant(folder / "orphan.parquet")}
    plant(folder / "_SUCCESS")
    backdate(folder)
    lake.register(cli)
    before = files_below(folder)

    with untouched(folder):
        summary = cli.run(SWEEP, "lake.db.t")["summary"]
    explained = cli.json("table", "explain", "lake.db.t")

    assert summary["folders-left-out"] == f"{folder}; {folder}/p=a" and f"{folder}/p=a" in explained["note"]
    assert [share["sizeBytes"] for share in explained["shares"] if share["holder"] == "left-out"] == ["200"]
    assert "safety.sweep-whole-location=true" in summary["next-step"]
    summary = cli.run(SWEEP, "lake.db.t", settings={"safety.sweep-whole-location": "true"})["summary"]
    assert before - files_below(folder) == orphans and "folders-left-out" not in summary
    assert list(read_snapshots(table).values()) == [[1]]


def test_a_table_that_bigquery_manages_is_skipped(lake, cli):
    folder = lake.create_in_folder()
    with edit_metadata(head_file(folder)) as metadata:
        del metadata["metadata-log"]
    (folder / "metadata/v0.metadata.json").write_text(json.dumps({"properties": {"bigquery-table-id": "p.d.t"}}))
    with untouched(folder):
        for action in (EXPIRE, SWEEP):
            assert "BigQuery" in cli.run(action, folder, settings=EXPIRE_ALL)["summary"]["skipped"]


def test_a_newer_version_from_a_writer_that_keeps_no_log_keeps_its_files(lake, cli, tmp_path):
    stale = lake.create()
    real = Lake(tmp_path / "other").catalog.register_table("db.t", stale.metadata_location)
    real.append(rows([20]))
    with edit_metadata(local(real.metadata_location)) as metadata:
        metadata["metadata-log"] = []
    before, orphan = read_snapshots(real), plant_orphan(stale)
    backdate(lake.warehouse)
    lake.register(cli)

    assert cli.run(SWEEP, "lake.db.t")["summary"]["other-catalog-metadata"] == str(local(real.metadata_location))

    assert not orphan.exists() and read_snapshots(real.refresh()) == before
    assert "another catalog" in cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]["skipped"]


def test_a_former_owner_does_not_cover_a_table_of_its_format_further_down(lake, cli):
    folder = local(lake.create().location())
    plant(folder / "_delta_log/00000000000000000000.json")
    write_deltalake(folder / "data/live", rows([1]))
    backdate(folder)
    lake.register(cli)
    with untouched(folder):
        assert "data/live" in cli.run(SWEEP, "lake.db.t", settings={FORMER: "delta"}, status=1)["failMessage"]


@pytest.mark.parametrize("above", ["schema/schema-a", "copy-table-staging-1"])
def test_the_folders_above_a_table_are_no_signs(lake, cli, above):
    table = lake.create(location=lake.warehouse / above / "t")
    lake.register(cli)
    assert_is_cleaned(cli, table)
