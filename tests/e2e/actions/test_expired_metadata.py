"""Unused schemas and partition specs, and the metadata files that a commit drops from the log."""

from pathlib import Path

import pytest
from pyiceberg.types import LongType

from harness.clock import tag_any_recent_snapshot
from harness.dated_tables import FUTURE, append, create_dated, create_with_both_kinds_of_garbage, head_of, read_ids
from harness.drops import DANGLING, EXPIRE_DATA
from harness.effects import untouched
from harness.java_writer import COLUMNS, JavaWriter
from harness.spark import Spark
from harness.tables import EXPIRE_ALL, local, read_snapshots
from harness.tamper import edit_metadata, read_metadata
from harness.tidy import assert_tidy, expire

CLEAN = EXPIRE_ALL | {"clean-expired-metadata": "true"}
DELETE_AFTER_COMMIT = "write.metadata.delete-after-commit.enabled"


@pytest.fixture
def evolved(lake, cli):
    """Schemas 0 to 3 and specs 0 to 3. Snapshots use schemas 0 and 2, and specs 0 and 2."""
    table = create_dated(lake.catalog)
    for step in range(3):
        if step != 1:
            append(table, {step: FUTURE})
        table.update_schema().add_column(f"extra{step}", LongType()).commit()
        table.update_spec().add_identity(f"extra{step}").commit()
    lake.register(cli)
    return table


def ids(head):
    metadata = read_metadata(head)
    schemas = sorted(schema["schema-id"] for schema in metadata["schemas"])
    return schemas, sorted(spec["spec-id"] for spec in metadata["partition-specs"])


def logged(head):
    return [local(entry["metadata-file"]) for entry in read_metadata(head)["metadata-log"]]


def test_schemas_and_specs_stay_unless_asked_and_then_go_though_no_snapshot_does(lake, cli, evolved):
    expire(cli, "lake.db.t")
    assert ids(head_of(evolved)) == ([0, 1, 2, 3], [0, 1, 2, 3])

    with untouched(lake.warehouse):
        plan = cli.run("expire-snapshots", "lake.db.t", "--dry-run", settings=CLEAN)
    planned = [plan["summary"][f"{what}-planned"].split("; ") for what in ("schemas", "partition-specs")]
    assert planned == [["0", "1"], ["1"]]
    summary = cli.json("process", "apply", plan["processId"])["summary"]

    assert (summary["schemas-removed"], summary["partition-specs-removed"]) == ("2", "1")
    # The first file is still live, so its spec stays, though its snapshot has gone.
    assert ids(head_of(evolved)) == ([2, 3], [0, 2, 3])
    with untouched(lake.warehouse):
        expire(cli, "lake.db.t", CLEAN)
    append(evolved, {3: FUTURE})
    assert read_ids(evolved) == [0, 2, 3]


def test_a_tag_holds_its_schema(cli, evolved):
    before = read_snapshots(evolved)
    evolved.manage_snapshots().create_tag(next(iter(before)), "audit").commit()

    expire(cli, "lake.db.t", CLEAN)

    assert ids(head_of(evolved)) == ([0, 2, 3], [0, 2, 3])
    assert read_snapshots(evolved) == before


@pytest.mark.parametrize("version", [1, 2, 3])
def test_what_is_left_is_what_java_leaves(cli, tmp_path, version):
    left = []
    for cleaner in ("java", "icesweep"):
        with Spark.hadoop(tmp_path / cleaner) as spark:
            spark.create(version, columns=COLUMNS)
            writer = JavaWriter(spark)
            gone = writer.data([1])
            writer.commit(gone)
            spark.alter("ADD COLUMN first int", "ADD PARTITION FIELD day")
            writer.commit(writer.data([2]))
            if version > 1:
                # Only a delete file is ever written under this spec.
                spark.alter("DROP PARTITION FIELD part", "DROP PARTITION FIELD day")
                writer.commit(writer.equality_deletes([2]))
            writer.drop(gone)
            spark.alter("ADD COLUMN second int", "ADD PARTITION FIELD bucket(2, id)")
            writer.table.refresh()
            writer.table.newAppend().appendFile(writer.data([3])).commit()
            if cleaner == "java":
                writer.table.expireSnapshots().expireOlderThan(2**62).cleanExpiredMetadata(True).commit()
            else:
                expire(cli, tmp_path / "icesweep/db/t", CLEAN)
            left.append(ids(spark.head()))
            spark.alter("ADD COLUMN third int", "ADD PARTITION FIELD third")
            writer.commit(writer.data([4]))
            assert spark.read() == ([3, 4] if version > 1 else [2, 3, 4])

    assert left[0] == left[1] and 0 not in left[0][0] + left[0][1]


@pytest.mark.parametrize("action", ["expire-snapshots", DANGLING, EXPIRE_DATA, "auto-create-tags"])
def test_every_commit_deletes_the_versions_that_it_drops_from_the_log(lake, cli, action):
    table = create_with_both_kinds_of_garbage(lake.catalog)
    before = [*logged(head_of(table)), head_of(table)]
    with edit_metadata(head_of(table)) as metadata:
        metadata["properties"] |= {DELETE_AFTER_COMMIT: "true", "write.metadata.previous-versions-max": "2"}
    lake.register(cli)

    process = cli.run(action, "lake.db.t", settings=EXPIRE_ALL | tag_any_recent_snapshot())

    assert logged(head_of(table)) == before[-2:]
    records = {
        Path(file["path"]): file["state"] for file in cli.files(process["processId"]) if file["kind"] == "METADATA"
    }
    assert records == dict.fromkeys(before[:-2], "DELETED")
    assert_tidy(head_of(table))
    assert read_ids(table) == ([4] if action == EXPIRE_DATA else [2, 4])


@pytest.mark.parametrize("properties", [{}, {DELETE_AFTER_COMMIT: "true", "gc.enabled": "false"}], ids=["off", "no gc"])
def test_dropped_versions_otherwise_stay(lake, cli, properties):
    table = lake.create()
    before = logged(head_of(table))
    with edit_metadata(head_of(table)) as metadata:
        metadata["properties"] |= properties | {"write.metadata.previous-versions-max": "1"}
    lake.register(cli)

    cli.run("auto-create-tags", "lake.db.t", settings=tag_any_recent_snapshot())

    assert not set(before) & set(logged(head_of(table)))
    assert before and all(file.exists() for file in before)


def test_a_filesystem_table_keeps_its_head_and_one_version_before(cli, tmp_path):
    with Spark.hadoop(tmp_path / "warehouse") as spark:
        spark.create(2, {DELETE_AFTER_COMMIT: "true", "write.metadata.previous-versions-max": 1}, columns=COLUMNS)
        writer = JavaWriter(spark)
        for id_ in (1, 2):
            writer.commit(writer.data([id_]))

        expire(cli, tmp_path / "warehouse/db/t")

        versions = sorted(file.name for file in spark.head().parent.glob("v*.json"))
        assert versions == ["v3.metadata.json", "v4.metadata.json"]
        writer.commit(writer.data([3]))
        assert spark.read() == [1, 2, 3]
