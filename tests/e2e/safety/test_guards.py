"""Whose files these are: a table is cleaned only where no other table, catalog or writer has a claim."""

import os
import shutil
import time

import pyarrow.parquet as pq
import pytest
from pyiceberg.table import StaticTable

from harness.effects import plant_orphan, untouched
from harness.product import serve
from harness.tables import (
    DAY,
    EXPIRE_ALL,
    SCHEMA,
    Gate,
    Lake,
    backdate,
    files_below,
    load_folder,
    local,
    plant,
    read_snapshots,
    rows,
)

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
DEAD = "safety.dead-table-uuids"


@pytest.fixture
def other(tmp_path):
    """A second catalog."""
    return Lake(tmp_path / "other")


def register_other(other, cli):
    cli("catalog", "add", "other", "--type", "sql", "--uri", other.uri, "-p", "catalog-name=lake")


def uuid_of(table):
    return str(table.metadata.table_uuid)


def write_parquet(file, ids):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows(ids), file)
    backdate(file)
    return file


def refusal(cli, name, folder):
    """Both actions must fail for the same reason, at once, and leave `folder` alone."""
    with untouched(folder):
        ends = [cli.run(action, name, settings=EXPIRE_ALL, status=1) for action in [SWEEP, EXPIRE]]
    [(message, retries)] = {(end["failMessage"], end["retryNumber"]) for end in ends}
    assert retries == 0
    return message


def assert_is_swept(cli, table, name="lake.db.t", settings=EXPIRE_ALL):
    before, orphan = read_snapshots(table), plant_orphan(table)
    summary = cli.run(SWEEP, name, settings=settings)["summary"]
    assert not orphan.exists() and read_snapshots(table) == before
    return summary


@pytest.mark.parametrize("catalog", ["lake", "other"])
def test_two_known_tables_at_one_location_are_refused_until_one_is_dropped(catalog, lake, other, cli):
    table = lake.create()
    folder = local(table.location())
    own_files, owner = files_below(folder), {"lake": lake, "other": other}[catalog]
    twin = owner.create("twin", location=folder)
    lake.register(cli)
    register_other(other, cli)

    message = refusal(cli, "lake.db.t", folder)
    assert f"{catalog}.db.twin" in message and uuid_of(twin) in message and "drop the other" in message
    assert "lake.db.t " in refusal(cli, f"{catalog}.db.twin", folder)

    owner.catalog.drop_table("db.twin")
    assert_is_swept(cli, table)
    assert files_below(folder) == own_files


def test_a_twin_in_an_unknown_catalog_is_found_by_its_uuid_which_no_table_property_can_declare_dead(lake, other, cli):
    folder = lake.warehouse / "shared"
    twin = other.create("twin", location=folder)
    table = lake.create(properties={DEAD: uuid_of(twin)}, location=folder)
    lake.register(cli)
    assert f"{DEAD}={uuid_of(twin)}" in refusal(cli, "lake.db.t", folder)
    assert_is_swept(cli, table, settings={DEAD: uuid_of(twin).upper()})


def test_declaring_a_known_table_dead_does_not_expose_it(lake, cli):
    folder = local(lake.create().location())
    twin = lake.create("twin", location=folder)
    lake.register(cli, "-p", f"{DEAD}={uuid_of(twin)}")
    assert "lake.db.twin" in refusal(cli, "lake.db.t", folder)


def test_a_table_made_again_under_a_renamed_ones_name_is_refused(lake, cli):
    renamed = lake.create()
    lake.register(cli)
    lake.catalog.rename_table("db.t", "db.old")
    folder = local(lake.create().location())
    assert folder == local(renamed.location())

    assert uuid_of(renamed) in refusal(cli, "lake.db.t", folder)
    cli("catalog", "sync")
    assert "lake.db.old" in refusal(cli, "lake.db.t", folder)
    assert "lake.db.t " in refusal(cli, "lake.db.old", folder)


@pytest.mark.parametrize("place", ["inner", "data/inner"])
def test_a_known_table_inside_another_stops_both(place, lake, cli):
    folder = local(lake.create().location())
    lake.create("inner", location=folder / place)
    lake.register(cli)
    assert "lake.db.inner" in refusal(cli, "lake.db.t", folder)
    assert "lake.db.t " in refusal(cli, "lake.db.inner", folder)


@pytest.mark.parametrize("place", ["data", "data/a/inner", "metadata/inner"])
def test_an_unknown_table_inside_the_swept_folders_stops_the_sweep(place, lake, other, cli):
    folder = local(lake.create().location())
    inner = other.create("inner", location=folder / place)
    lake.register(cli)
    with untouched(folder):
        assert uuid_of(inner) in cli.run(SWEEP, "lake.db.t", status=1)["failMessage"]


def test_a_known_table_that_writes_its_data_into_another_stops_that_one(lake, cli):
    folder = local(lake.create().location())
    lake.create("guest", {"write.data.path": f"file://{folder}/data/guest"})
    backdate(folder)
    lake.register(cli)
    assert "lake.db.guest" in refusal(cli, "lake.db.t", folder)


def test_neighbours_with_similar_names_are_untouched(lake, other, cli):
    table = lake.create()
    folder = local(table.location())
    lake.create("t2")
    other.create("inner", location=folder / "inner")
    bystanders = [plant(folder / name) for name in ["data_backup/a.parquet", "metadata.old/a.avro", "notes.txt"]]
    lake.register(cli)
    with untouched(folder.with_name("t2")), untouched(folder / "inner"):
        assert cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]["snapshots-expired"] == "2"
        assert_is_swept(cli, table.refresh())
    assert all(file.exists() for file in bystanders)


def test_a_copied_folder_is_refused_and_does_not_block_the_original(lake, cli):
    original = lake.create_in_folder()
    plant(original / "data/orphan.parquet")
    copy = shutil.copytree(original, original.with_name("copy"))
    cli("catalog", "add", "wh", "--type", "filesystem", "--warehouse", lake.warehouse)
    message = refusal(cli, copy, lake.warehouse)
    assert f"places the table at {original}" in message and "clean the original" in message
    with untouched(copy):
        assert_is_swept(cli, load_folder(original), original)


def test_a_copy_inside_the_tables_own_data_folder_is_not_swept(lake, cli, tmp_path):
    folder = lake.create_in_folder()
    copy = shutil.copytree(folder, tmp_path / "copy").rename(folder / "data/backup")
    with untouched(folder):
        assert f"{copy} is a copy" in cli.run(SWEEP, folder, status=1)["failMessage"]
    copy.rename(tmp_path / "copy")
    assert_is_swept(cli, load_folder(folder), folder)


def test_metadata_kept_elsewhere_is_ordinary(lake, cli, tmp_path):
    table = lake.create(properties={"write.metadata.path": f"file://{tmp_path}/elsewhere"})
    bystander = plant(tmp_path / "elsewhere/unknown.avro")
    lake.register(cli)
    lists = [local(snapshot.manifest_list) for snapshot in table.snapshots()]
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert [file.exists() for file in lists] == [False, False, True]
    assert assert_is_swept(cli, table.refresh())["folders-left-out"] == str(bystander.parent)
    assert bystander.exists()


def test_what_another_catalog_has_written_since_is_kept_and_reported(lake, other, cli):
    stale = lake.create()
    real = other.catalog.register_table("db.t", stale.metadata_location)
    real.append(rows(range(20, 30)))
    real.append(rows(range(30, 40)))
    folder, before = local(real.location()), read_snapshots(real)
    backdate(folder)
    files = files_below(folder)
    lake.register(cli)

    summary = assert_is_swept(cli, stale)
    assert local(real.metadata_location).name in summary["other-catalog-metadata"]
    assert int(summary["files-kept-other-catalog"]) > 0
    assert "clean it through that catalog" in cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]["skipped"]
    assert files_below(folder) == files and read_snapshots(StaticTable.from_metadata(real.metadata_location)) == before

    cli("catalog", "remove", "lake")
    register_other(other, cli)
    cli.run(EXPIRE, "other.db.t", settings=EXPIRE_ALL)
    assert list(read_snapshots(real.refresh()).values()) == [list(range(10, 40))]


def test_a_sweep_follows_no_symlink(lake, cli, tmp_path):
    table = lake.create()
    outside = plant(tmp_path / "outside/old.parquet")
    links = {"folder": outside.parent, "file": outside, "loop": "..", "broken": "nowhere"}
    data = local(table.location()) / "data"
    for name, target in links.items():
        (data / name).symlink_to(target)
        os.utime(data / name, (time.time() - 30 * DAY,) * 2, follow_symlinks=False)
    lake.register(cli)
    assert assert_is_swept(cli, table)["files-kept-not-a-plain-file"] == "4"
    assert outside.exists() and all((data / name).is_symlink() for name in links)


def test_a_data_folder_that_is_a_symlink_is_not_swept(lake, cli, tmp_path):
    table = lake.create()
    data = local(table.location()) / "data"
    data.symlink_to(data.rename(tmp_path / "outside"))
    plant(tmp_path / "outside/someone-elses.parquet")
    orphan = plant(data.with_name("metadata") / "orphan.avro")
    lake.register(cli)
    with untouched(tmp_path / "outside"):
        cli.run(SWEEP, "lake.db.t")
    assert not orphan.exists()


@pytest.mark.parametrize("way", ["directly", "through a symlink"])
@pytest.mark.parametrize("allowed", [False, True])
def test_an_expiry_deletes_an_added_file_outside_the_table_only_where_allowed(way, allowed, lake, cli, tmp_path):
    added = write_parquet(tmp_path / "imports/added.parquet", [1])
    # A table property cannot give the leave.
    leave = {"safety.allowed-outside-locations": str(added.parent)}
    table = lake.catalog.create_table("db.t", SCHEMA, properties=leave)
    link = local(table.location()) / "imports"
    link.symlink_to(added.parent)
    table.add_files([f"file://{added if way == 'directly' else link / added.name}"])
    table.overwrite(rows([2]))
    lake.register(cli)

    summary = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | (leave if allowed else {}))["summary"]
    assert (added.exists(), summary.get("files-kept-outside-table")) == ((False, None) if allowed else (True, "1"))
    assert list(read_snapshots(table.refresh()).values()) == [[2]]


def test_a_file_of_unknown_age_is_kept_and_counted(lake, cli):
    table = lake.create()
    files = {when: plant_orphan(table, f"at-{when}") for when in [0, -DAY, 3_600, int(time.time()) + 365 * DAY]}
    for when, file in files.items():
        os.utime(file, (when, when))
    lake.register(cli)
    assert assert_is_swept(cli, table)["files-kept-unknown-age"] == "4"
    assert all(file.exists() for file in files.values())


@pytest.fixture
def served(lake, tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as node:
        lake.register(node.cli)
        yield node.cli


@pytest.fixture
def hold():
    """Holds a job at a snapshot's manifest list. Unless it is the current one, a writer can still commit."""
    gates = []

    def hold(snapshot):
        gates.append(Gate(local(snapshot.manifest_list)))
        return gates[-1]

    yield hold
    for gate in gates:
        gate.open()


def test_an_old_file_that_is_committed_while_the_sweep_runs_is_kept(lake, served, hold):
    table = lake.create()
    orphan = plant_orphan(table)
    late = write_parquet(orphan.with_name("late.parquet"), [99])
    gate = hold(table.snapshots()[0])
    process_id = served.run(SWEEP, "lake.db.t", "--no-wait")["processId"]
    gate.wait_for_reader()
    table.add_files([f"file://{late}"])
    gate.open()

    served.wait_for_status(process_id, "SUCCESS")
    fates = {file["path"]: (file["state"], file["note"]) for file in served.files(process_id)}
    assert fates == {str(orphan): ("DELETED", ""), str(late): ("KEPT", "live")}
    assert read_snapshots(table)[table.current_snapshot().snapshot_id] == [*range(10, 20), 99]


@pytest.mark.parametrize("writer", ["icesweep", "another catalog"])
def test_only_icesweeps_own_unlanded_expiry_lets_the_next_one_commit(lake, cli, writer):
    table = lake.create()
    base = table.metadata_location
    lake.register(cli)
    if writer == "icesweep":
        cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | {"trash.retention": "1d", "snapshot.keep.min-count": "2"})
        cli("process", "restore", cli.processes()[0]["processId"])
    else:
        table.maintenance.expire_snapshots().by_id(table.snapshots()[0].snapshot_id).commit()
    lake.catalog.drop_table("db.t")
    table = lake.catalog.register_table("db.t", base)

    summary = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]
    assert ("skipped" in summary, len(read_snapshots(table.refresh()))) == (
        (False, 1) if writer == "icesweep" else (True, 3)
    )
