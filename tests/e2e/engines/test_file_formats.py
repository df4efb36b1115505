"""Metadata and manifests in every form that writers give them, and in forms that must stop a job."""

import gzip
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.tables import SCHEMA, head_file, load_folder, local, read_snapshots, rows
from harness.tamper import (
    cut_last_block,
    edit_metadata,
    inline_manifests,
    manifests_of,
    overwrite,
    read_metadata,
    rewrite_avro,
)
from harness.tidy import assert_refused, assert_tidy, expire, sweep

V1 = {"format-version": "1"}


def clean(cli, folder):
    assert expire(cli, folder)["snapshots-expired"] == "2"
    sweep(cli, folder, folder)
    assert_tidy(head_file(folder))


def assert_reads(folder):
    assert list(read_snapshots(load_folder(folder)).values()) == [list(range(10, 20))]


def avro_files(folder):
    return list((folder / "metadata").glob("*.avro"))


def drop_counts(row):
    row.update({key: None for key in row if key.endswith("_count")})
    # The manifest may have been rewritten.
    row["manifest_length"] = local(row["manifest_path"]).stat().st_size


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_avro_codecs(cli, lake, codec):
    folder = lake.create_in_folder()
    for file in avro_files(folder):
        rewrite_avro(file, codec=codec)

    clean(cli, folder)

    # PyIceberg does not read them all.
    for file in avro_files(folder):
        rewrite_avro(file)
    assert_reads(folder)


def test_zstandard_avro_as_pyiceberg_writes_it(cli, lake):
    folder = lake.create_in_folder(properties={"write.avro.compression-codec": "zstd"})
    assert all(b"zstandard" in file.read_bytes() for file in avro_files(folder))

    # Two lists, two manifests and a data file.
    assert expire(cli, folder)["files-deleted"] == "5"
    assert sweep(cli, folder, folder)["files-deleted"] == "1"
    assert_reads(folder)


def test_v1_lists_without_counts(cli, lake):
    folder = lake.create_in_folder(properties=V1)
    for file in (folder / "metadata").glob("snap-*.avro"):
        rewrite_avro(file, drop_counts)

    clean(cli, folder)
    assert_reads(folder)


def test_v1_tags_and_branches_hold_their_snapshots_and_survive_the_commit(cli, lake):
    table = lake.create(properties=V1)
    first, _, third = (snapshot.snapshot_id for snapshot in table.snapshots())
    table.manage_snapshots().create_tag(first, "audit").create_branch(third, "work").commit()
    table.overwrite(rows([20]))
    folder = lake.to_filesystem(table)

    clean(cli, folder)

    assert load_folder(folder).refs() == table.refs()
    assert list(read_snapshots(load_folder(folder)).values()) == [list(range(10)), list(range(10, 20)), [20]]


def test_v1_metadata_without_its_optional_fields(cli, lake):
    folder = lake.create_in_folder(properties=V1)
    with edit_metadata(head_file(folder)) as metadata:
        for key in ("table-uuid", "refs", "snapshot-log", "schemas", "partition-specs", "sort-orders", "properties"):
            del metadata[key]
        for snapshot in metadata["snapshots"]:
            del snapshot["summary"]
        for entry in metadata.pop("metadata-log"):
            local(entry["metadata-file"]).unlink()

    clean(cli, folder)
    assert_reads(folder)


@pytest.mark.parametrize("name", ["v1.gz.metadata.json", "v1.metadata.json.gz"])
def test_gzipped_metadata_under_both_names(cli, lake, name):
    folder = lake.create_in_folder()
    head = head_file(folder).rename(folder / "metadata" / name)
    overwrite(head, gzip.compress(head.read_bytes()))

    clean(cli, folder)

    assert head.exists()
    assert_reads(folder)


def test_a_commit_keeps_the_fields_of_a_newer_writer(cli, lake):
    folder = lake.create_in_folder()
    novelty = {"x-novelty": {"big": 2**70, "fraction": 0.1, "text": 'é\n"😀', "list": [None, {}]}}
    with edit_metadata(head_file(folder)) as before:
        newest = [before[key][-1] for key in ("snapshots", "snapshot-log", "metadata-log", "schemas")]
        for part in [before, before["refs"]["main"], *newest]:
            part.update(novelty)

    clean(cli, folder)

    after = read_metadata(head_file(folder))
    assert after.pop("last-updated-ms") > before.pop("last-updated-ms")
    assert after["metadata-log"].pop()["metadata-file"] == f"file://{folder}/metadata/v1.metadata.json"
    assert after == before | {key: before[key][-1:] for key in ("snapshots", "snapshot-log")}
    assert_reads(folder)


def test_avro_fields_of_a_newer_writer_are_passed_over(cli, lake):
    def add_fields(schema):
        weights = {"type": "map", "values": "double", "key-id": 9002, "value-id": 9003}
        decoy = {"name": "file_path", "type": weights, "field-id": 9001}
        novelty = {"type": "record", "name": "r9000", "fields": [decoy]}
        schema["fields"].insert(0, {"name": "novelty", "type": ["null", novelty], "field-id": 9000})

    folder = lake.create_in_folder()
    for file in avro_files(folder):
        rewrite_avro(file, lambda record: record.update(novelty={"file_path": {"a": 1.5}}), add_fields)

    clean(cli, folder)

    # PyIceberg cannot pass over an unknown record.
    for file in avro_files(folder):
        rewrite_avro(file, change_schema=lambda schema: schema["fields"].pop(0))
    assert_reads(folder)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"format-version": 4}, "format version 4"),
        ({"format-version": 4, "snapshots": "elsewhere"}, "format version 4"),
        ({"properties": {"encryption.key-id": "k"}}, "encrypted"),
        ({"format-version": 3, "encryption-keys": [{"key-id": "k", "encrypted-key-metadata": "AA=="}]}, "encrypted"),
    ],
)
def test_an_unknown_version_or_an_encrypted_table_is_refused(cli, lake, fields, reason):
    folder = lake.create_in_folder()
    with edit_metadata(head_file(folder)) as metadata:
        metadata.update(fields)

    assert_refused(cli, folder, folder, reason, head_file(folder).name)


def table_in_blocks(lake, version):
    """Returns its folder, its newest list, and that list's manifest of two files. Each record is one Avro block."""
    table = lake.catalog.create_table("db.t", SCHEMA, properties={"format-version": str(version)})
    table.update_spec().add_identity("part").commit()
    table.append(rows([1]))
    table.append(rows([2]))
    table.append(pa.concat_tables([rows([3], "a"), rows([4], "b")]))
    folder = lake.to_filesystem(table)
    for file in avro_files(folder):
        rewrite_avro(file)
    newest = read_metadata(head_file(folder))["snapshots"][-1]
    return folder, {"list": local(newest["manifest-list"]), "manifest": local(manifests_of(newest)[0])}


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: overwrite(file, b""),
    "garbled": lambda file: overwrite(file, file.read_bytes()[:-60] + b"\xff" * 44 + file.read_bytes()[-16:]),
    "cut inside a block": lambda file: overwrite(file, file.read_bytes()[:-30]),
    "cut between blocks": cut_last_block,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["list", "manifest"])
def test_a_damaged_file_stops_both_actions_and_is_named(cli, lake, kind, damage):
    folder, files = table_in_blocks(lake, version=2)
    DAMAGE[damage](files[kind])

    assert_refused(cli, folder, folder, files[kind].name)


@pytest.mark.parametrize("kind", ["list", "manifest"])
def test_a_cut_is_noticed_where_a_v1_list_has_no_counts(cli, lake, kind):
    folder, files = table_in_blocks(lake, version=1)
    for file in (folder / "metadata").glob("snap-*.avro"):
        rewrite_avro(file, drop_counts)
    cut_last_block(files[kind])

    assert_refused(cli, folder, folder, files[kind].name)


def test_a_cut_is_noticed_in_a_v1_manifest_that_no_list_describes(cli, lake):
    folder, files = table_in_blocks(lake, version=1)
    with edit_metadata(head_file(folder)) as metadata:
        inline_manifests(metadata)
    cut_last_block(files["manifest"])

    # Only the snapshot's totals show it, and they cannot tell which of its manifests is short.
    assert_refused(cli, folder, folder, metadata["current-snapshot-id"])


def test_wrong_totals_stop_a_job_until_the_operator_waives_the_check(cli, lake):
    folder = lake.create_in_folder(properties={"safety.check-snapshot-totals": "false"})
    with edit_metadata(head_file(folder)) as metadata:
        metadata["snapshots"][-1]["summary"]["total-data-files"] = "2"

    assert_refused(cli, folder, folder, "safety.check-snapshot-totals=false")
    sweep(cli, folder, folder, {"safety.check-snapshot-totals": "false"})
    assert_tidy(head_file(folder))


def test_a_wide_decimal_partition_value_is_no_obstacle(cli, lake):
    schema = pa.schema([("id", pa.int64()), ("amount", pa.decimal128(38, 30))])
    table = lake.catalog.create_table("db.t", schema)
    with table.update_spec() as spec:
        spec.add_identity("amount")
    table.append(pa.table({"id": [1], "amount": [Decimal(12_345)]}, schema))
    lake.register(cli)

    sweep(cli, "lake.db.t", local(table.location()))
    assert list(read_snapshots(table).values()) == [[1]]
