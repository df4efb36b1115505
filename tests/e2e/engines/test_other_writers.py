"""PyIceberg's tables, changed into the shapes that writers who are not at hand give theirs."""

import gzip
import json

import fastavro
import pytest
from pyiceberg.manifest import DataFile

from harness.dated_tables import FUTURE, OLD, append, create_dated, delete_first_rows
from harness.drops import DANGLING, EXPIRE_DATA
from harness.engines import read_with_duckdb
from harness.tables import EXPIRE_ALL, SCHEMA, head_file, load_folder, local, read_snapshots, rows
from harness.tamper import (
    edit_metadata,
    live_entries,
    manifests_of,
    overwrite,
    read_avro,
    read_metadata,
    rewrite_avro,
    space_out_by_days,
)
from harness.tidy import assert_refused, assert_tidy, expire, sweep


@pytest.fixture
def folder(lake):
    """Two manifests: one with the files of an old row 1 and of row 2, and one with that of row 3."""
    table = create_dated(lake.catalog, transform="day")
    append(table, {1: OLD}, {2: FUTURE})
    append(table, {3: FUTURE})
    return lake.to_filesystem(table)


def change_manifests(folder, change_record=lambda _: None, change_schema=lambda _: None):
    for file in folder.glob("metadata/*-m*.avro"):
        rewrite_avro(file, change_record, change_schema)
    change_lists(folder, lambda row: row.update(manifest_length=local(row["manifest_path"]).stat().st_size))


def change_lists(folder, change_record=lambda _: None, change_schema=lambda _: None):
    for file in folder.glob("metadata/snap-*.avro"):
        rewrite_avro(file, change_record, change_schema)


def field(record, name):
    return next(each for each in record["fields"] if each["name"] == name)


def clean(cli, folder):
    """Drops the old row, and leaves just the files that the table names."""
    assert cli.run(EXPIRE_DATA, folder)["summary"]["rows-planned"] == "1"
    assert expire(cli, folder)["snapshots-expired"] == "1"
    sweep(cli, folder, folder)
    cli("table", "verify", folder)
    assert_tidy(head_file(folder))


def current_rows(folder):
    table = load_folder(folder)
    return read_snapshots(table)[table.metadata.current_snapshot_id]


def test_bigquerys_entries_have_only_a_status_and_an_optional_file(cli, folder):
    def make_optional(schema):
        for each in schema["fields"]:
            each["type"] = each["type"] if isinstance(each["type"], list) else ["null", each["type"]]

    def as_bigquery(schema):
        schema["fields"] = [field(schema, "status"), field(schema, "data_file")]
        make_optional(field(schema, "data_file")["type"])
        make_optional(schema)

    change_manifests(folder, change_schema=as_bigquery)
    change_lists(folder, change_schema=make_optional)

    clean(cli, folder)
    assert current_rows(folder) == [2, 3]


def test_bigquerys_marker_alone_is_not_called_corrupt(cli, tmp_path):
    marker = tmp_path / "t/metadata/v0.metadata.json"
    marker.parent.mkdir(parents=True)
    marker.write_text(json.dumps({"properties": {"bigquery-table-id": "p.d.t"}, "current-snapshot-id": -1}))

    assert_refused(cli, tmp_path / "t", tmp_path / "t", "BigQuery manages")


def test_a_schema_without_ids_and_with_javas_old_names_is_rewritten_and_gets_no_id(cli, folder):
    def strip_ids(schema):
        for each in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else []:
            strip_ids(each)
        if isinstance(schema, dict):
            for key in ("field-id", "element-id"):
                schema.pop(key, None)

    def without_sequence_numbers(schema):
        schema["fields"] = [each for each in schema["fields"] if "sequence" not in each["name"]]
        strip_ids(schema)

    def old_name(name):
        return name.replace("_files_count", "_data_files_count")

    def old_names(schema):
        strip_ids(schema)
        for each in schema["fields"]:
            each["name"] = old_name(each["name"])

    change_manifests(folder, change_schema=without_sequence_numbers)
    change_lists(folder, lambda row: row.update({old_name(name): value for name, value in row.items()}), old_names)

    clean(cli, folder)

    newest = read_metadata(head_file(folder))["snapshots"][-1]
    counts = [
        (row["existing_data_files_count"], row["deleted_data_files_count"])
        for row in read_avro(local(newest["manifest-list"]))
    ]
    assert counts == [(0, 0), (1, 1)]
    for manifest in manifests_of(newest):
        with local(manifest).open("rb") as file:
            assert "field-id" not in fastavro.reader(file).metadata["avro.schema"]
    assert [file["partition"] for file in live_entries(newest)] == [{"at_day": FUTURE.date()}] * 2


@pytest.mark.parametrize("count", [9, 0, -1])
def test_wrong_counts_lose_no_file(cli, folder, count):
    def miscount(row):
        if row["added_files_count"] == 1:
            row["added_files_count"] = count

    change_lists(folder, miscount)
    with edit_metadata(head_file(folder)) as metadata:
        for snapshot in metadata["snapshots"]:
            snapshot["summary"] = {"operation": "append"}

    assert cli.run(EXPIRE_DATA, folder)["summary"]["rows-planned"] == "1"
    sweep(cli, folder, folder)
    assert len(live_entries(read_metadata(head_file(folder))["snapshots"][-1])) == 2


def test_clickhouse_25s_counts_and_lengths_are_both_too_high(cli, folder):
    change_lists(folder, lambda row: row.update(existing_files_count=3, manifest_length=3 * row["manifest_length"]))

    clean(cli, folder)
    assert current_rows(folder) == [2, 3]


def test_clickhouse_25_names_gzip_in_full(cli, folder):
    head = head_file(folder)
    overwrite(head.with_name("v1.gzip.metadata.json"), gzip.compress(head.read_bytes()))
    head.unlink()

    assert cli.run(EXPIRE_DATA, folder)["summary"]["rows-planned"] == "1"

    # PyIceberg knows it only by the usual name.
    head.with_name("v2.gzip.metadata.json").rename(head.with_name("v2.gz.metadata.json"))
    assert read_with_duckdb(head.with_name("v2.gz.metadata.json")) == [2, 3]


def test_a_missing_sequence_counter_is_taken_from_the_snapshots(cli, folder):
    with edit_metadata(head_file(folder)) as metadata:
        del metadata["last-sequence-number"]

    clean(cli, folder)

    assert read_metadata(head_file(folder))["snapshots"][-1]["sequence-number"] == 3
    assert current_rows(folder) == [2, 3]


def test_a_spec_with_source_ids_and_a_schema_without_required(cli, folder):
    with edit_metadata(head_file(folder)) as metadata:
        (by_day,) = metadata["partition-specs"][-1]["fields"]
        by_day["source-ids"] = [by_day.pop("source-id")]
        for column in metadata["schemas"][0]["fields"]:
            del column["required"]
    change_manifests(folder, lambda entry: entry["data_file"].update(upper_bounds=None))

    clean(cli, folder)
    assert current_rows(folder) == [2, 3]


def test_a_path_that_cannot_be_placed_is_not_called_corrupt(cli, folder):
    change_manifests(folder, lambda entry: entry["data_file"].update(file_path="data/f.parquet"))

    refusal = cli("run", "clean-orphan-files", folder, status=1).stderr
    assert "is relative" in refusal and "-m0.avro" in refusal and "corrupt" not in refusal


def test_a_delete_file_that_names_its_data_under_a_default_file_system_stays(cli, lake):
    table = create_dated(lake.catalog)
    (file,) = append(table, {1: FUTURE, 2: FUTURE})
    targets = (f"hdfs://namenode{local(file.file_path)}", f"{file.file_path}.gone")
    _, dangling = (
        delete_first_rows(table, DataFile.from_args(file_path=path, partition=file.partition)) for path in targets
    )
    lake.register(cli)

    process = cli.run(DANGLING, "lake.db.t")
    assert [local(file["path"]) for file in cli.files(process["processId"])] == [dangling]


def test_kafka_connects_newest_offsets_are_held_until_the_retention_lapses(cli, lake):
    table = lake.catalog.create_table("db.t", SCHEMA)
    offsets = {"kafka.connect.offsets.control.orders": '{"0":7}'}
    for id_, summary in enumerate([offsets, offsets, {}, {}]):
        table.append(rows([id_]), snapshot_properties=summary)
    folder = lake.to_filesystem(table)
    with edit_metadata(head_file(folder)) as metadata:
        space_out_by_days(metadata)

    assert expire(cli, folder)["holds"] == "2 kept for the newest offsets of Kafka Connect's control.orders"
    assert list(read_snapshots(load_folder(folder)).values()) == [[0, 1], [0, 1, 2], [0, 1, 2, 3]]
    expire(cli, folder, EXPIRE_ALL | {"snapshot.keep.flink.checkpoint-retention": "2d"})
    assert list(read_snapshots(load_folder(folder)).values()) == [[0, 1, 2, 3]]
