"""Each action that commits, on every kind of catalog and in a bucket, with PyIceberg as writer and reader."""

import pytest
from pyiceberg.types import LongType

from harness.clock import tag_any_recent_snapshot
from harness.compaction import REWRITES, replaced_by
from harness.dated_tables import FUTURE, append, create_with_both_kinds_of_garbage, head_of, read_ids
from harness.drops import DANGLING, EXPIRE_DATA, dropped_by
from harness.glue import LOGIN, Moto
from harness.hive import HiveLake, Metastore
from harness.rest_java import IcebergJvm
from harness.tables import EXPIRE_ALL, Lake, head_file, load_folder, local
from harness.tidy import assert_tidy, expire, sweep

TAGS = "auto-create-tags"


@pytest.fixture(params=["sql", "rest", "glue", "hive"])
def catalog(request, cli, tmp_path):
    """Registered as `lake`."""
    if request.param == "sql":
        lake = Lake(tmp_path / "lake")
        lake.register(cli)
        yield lake.catalog
    elif request.param == "rest":
        with IcebergJvm() as jvm, jvm.lake(tmp_path / "warehouse") as lake:
            lake.register(cli)
            yield lake.catalog
    elif request.param == "glue":
        with Moto() as moto, moto.lake(f"file://{tmp_path}/warehouse") as lake:
            lake.register(cli, LOGIN)
            yield lake.catalog
    else:
        with Metastore() as metastore:
            lake = HiveLake(metastore, tmp_path / "lake")
            lake.register(cli)
            yield lake.catalog


def assert_each_action_commits(cli, name, load):
    """`load` gives the table afresh."""
    cli.run(DANGLING, name)
    assert len(dropped_by(DANGLING, local(load().metadata_location))) == 1
    cli.run(EXPIRE_DATA, name)
    assert len(dropped_by(EXPIRE_DATA, local(load().metadata_location))) == 2
    tag = cli.run(TAGS, name, settings=tag_any_recent_snapshot() | {"tag.auto-create.max-age-ms": 86_400_000})[
        "summary"
    ]["tag-created"]

    table = load()
    ref = table.refs()[tag]
    assert (ref.snapshot_id, ref.max_ref_age_ms) == (table.history()[0].snapshot_id, 86_400_000)
    assert table.scan().to_arrow()["id"].to_pylist() == [4]
    return tag


def test_a_catalog_takes_each_commit_and_its_writer_goes_on(catalog, cli):
    table = create_with_both_kinds_of_garbage(catalog)

    tag = assert_each_action_commits(cli, "lake.db.t", table.refresh)

    table.manage_snapshots().remove_tag(tag).commit()
    table.update_schema().add_column("extra", LongType()).commit()
    table.update_spec().add_identity("id").commit()
    table.update_spec().add_identity("extra").commit()
    append(table, {7: FUTURE})
    summary = expire(cli, "lake.db.t", EXPIRE_ALL | {"clean-expired-metadata": "true"})
    sweep(cli, "lake.db.t", local(table.location()))

    assert_tidy(head_of(table))
    assert (summary["schemas-removed"], summary["partition-specs-removed"]) == ("1", "2")
    assert (len(table.schemas()), len(table.specs())) == (1, 2)
    assert read_ids(table) == [4, 7]


def test_a_catalog_takes_each_rewrite_and_its_writer_goes_on(catalog, cli):
    table = create_with_both_kinds_of_garbage(catalog)
    append(table, {7: FUTURE})

    for action in reversed(REWRITES):
        snapshot_id = cli.run(action, "lake.db.t")["summary"]["snapshot-id"]
        assert replaced_by(head_of(table)).files and table.current_snapshot().snapshot_id == int(snapshot_id)
        assert read_ids(table) == [2, 4, 7]

    append(table, {8: FUTURE})
    expire(cli, "lake.db.t")
    assert_tidy(head_of(table))
    assert read_ids(table) == [2, 4, 7, 8]


def test_a_filesystem_table_takes_each_commit(lake, cli):
    folder = lake.to_filesystem(create_with_both_kinds_of_garbage(lake.catalog))

    assert_each_action_commits(cli, folder, lambda: load_folder(folder))

    assert head_file(folder).name == "v4.metadata.json"
    assert (folder / "metadata/version-hint.text").read_text() == "4"


def test_a_table_in_a_bucket_takes_each_commit(s3_lake, cli):
    table = create_with_both_kinds_of_garbage(s3_lake.catalog)
    s3_lake.register(cli)

    assert cli.run(DANGLING, "lake.db.t")["summary"]["dangling-delete-files-cleaned"] == "1"
    assert read_ids(table) == [2, 4]
    assert cli.run(EXPIRE_DATA, "lake.db.t")["summary"]["expired-delete-files-cleaned"] == "1"
    assert (
        cli.run(TAGS, "lake.db.t", settings=tag_any_recent_snapshot())["summary"]["tag-created"]
        in table.refresh().refs()
    )

    append(table, {7: FUTURE})
    assert read_ids(table) == [4, 7]
