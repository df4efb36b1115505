"""Undo: the trash, restoring from it, and emptying it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import parquet_file_to_data_file

from harness.effects import error_line, plant_orphan, size_of, untouched
from harness.product import serve
from harness.tables import EXPIRE_ALL, backdate, files_below, local, read_snapshots, rows
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
WEEK = {"trash.retention": "7d"}


@pytest.fixture
def table(lake, cli):
    table = lake.create()
    lake.register(cli)
    return table


def trash_of(table):
    return local(table.location()) / ".icesweep-trash"


def restore(cli, process, status=0):
    return cli.json("process", "restore", process["processId"], status=status)


def states(cli, process):
    return {file["state"] for file in cli.files(process["processId"])}


def test_there_is_no_trash_unless_it_is_asked_for(table, cli):
    orphan = plant_orphan(table)
    sweep = cli.run(SWEEP, "lake.db.t")
    assert not orphan.exists() and not trash_of(table).exists()
    assert "trash.retention" in error_line(cli("process", "restore", sweep["processId"], status=1))


def test_swept_files_move_to_the_trash_where_no_sweep_touches_them(table, cli):
    before, orphan = read_snapshots(table), plant_orphan(table, "part=a b/orphan.parquet")
    sweep = cli.run(SWEEP, "lake.db.t", settings=WEEK)
    assert not orphan.exists() and read_snapshots(table) == before
    assert files_below(trash_of(table)) == {trash_of(table) / sweep["processId"] / "data/part=a b/orphan.parquet"}
    assert [sweep["summary"][key] for key in ["files-trashed", "bytes-trashed", "bytes-freed"]] == ["1", "100", "0"]
    assert states(cli, sweep) == {"TRASHED"}
    with untouched(trash_of(table)):
        cli.run(SWEEP, "lake.db.t")
        cli.run("purge-trash", "lake.db.t")


def test_a_restore_copies_files_back_and_holds_them_for_the_orphan_age(table, cli):
    orphan = plant_orphan(table)
    sweep = cli.run(SWEEP, "lake.db.t", settings=WEEK)
    with untouched(trash_of(table)):
        restored = restore(cli, sweep)
    assert (restored["processType"], restored["summary"]["files-restored"]) == ("RESTORE", "1")
    assert orphan.read_bytes() == b"x" * 100 and states(cli, sweep) == {"RESTORED"}

    assert cli.run(SWEEP, "lake.db.t")["summary"]["files-kept-young"] == "1" and orphan.exists()
    backdate(orphan)
    cli.run(SWEEP, "lake.db.t")
    assert not orphan.exists()


def test_a_restore_overwrites_nothing(table, cli):
    orphan = plant_orphan(table)
    sweep = cli.run(SWEEP, "lake.db.t", settings=WEEK)
    orphan.write_text("newer")
    cli("process", "restore", sweep["processId"], status=None)
    assert orphan.read_text() == "newer"


def test_a_restore_brings_back_what_it_can_and_counts_the_rest(table, cli):
    kept, lost = plant_orphan(table, "kept"), plant_orphan(table, "lost")
    sweep = cli.run(SWEEP, "lake.db.t", settings=WEEK)
    (trash_of(table) / sweep["processId"] / "data/lost").unlink()
    assert "1 of the files are no longer in the trash" in restore(cli, sweep, status=1)["failMessage"]
    assert kept.exists() and not lost.exists()


def test_a_restored_expiry_can_be_registered_to_read_the_old_snapshots(table, lake, cli):
    before, old_head = read_snapshots(table), local(table.metadata_location)
    expiry = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | WEEK)
    taken = [Path(file["path"]) for file in cli.files(expiry["processId"])]
    assert taken and not any(file.exists() for file in taken)
    # As a writer does that keeps few metadata files.
    old_head.unlink()

    summary = restore(cli, expiry)["summary"]
    assert summary["bytes-restored"] == expiry["summary"]["bytes-trashed"] == str(size_of(taken))
    assert f"register_table('db.before', '{summary['metadata-file']}')" in summary["next-step"]
    assert cli.run(SWEEP, "lake.db.t")["summary"]["files-deleted"] == "0"
    assert read_snapshots(lake.catalog.register_table("db.before", summary["metadata-file"])) == before
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


def test_a_restored_metadata_file_is_never_taken_for_a_filesystem_tables_head(lake, cli):
    folder = lake.create_in_folder()
    restore(cli, cli.run(EXPIRE, folder, settings=EXPIRE_ALL | WEEK))
    assert cli.json("table", "show", folder)["snapshotCount"] == "1"
    assert "other-catalog-metadata" not in cli.run(SWEEP, folder)["summary"]


def test_lapsed_trash_is_purged_though_no_action_is_enabled_any_more(lake, cli, tmp_path):
    enabled = {"clean-orphan-file.enabled": "true", "table-expire.enabled": "true", "trash.retention": "3s"}
    table = lake.create(properties=enabled | EXPIRE_ALL)
    lake.register(cli)
    plant_orphan(table)
    runs = [cli.run(action, "lake.db.t") for action in [SWEEP, EXPIRE]]
    table.refresh().transaction().remove_properties(*enabled).commit_transaction()
    cli("catalog", "sync")

    with serve(tmp_path / "data-dir", tmp_path / "serve.log"):
        wait_for("the purge", lambda: all(states(cli, run) == {"PURGED"} for run in runs), interval=0.2)
        assert "lapsed" in error_line(cli("process", "restore", runs[0]["processId"], status=1))
        freed = sum(int(process["summary"]["bytes-freed"]) for process in cli.processes() if process["summary"])
    assert freed == sum(int(run["summary"]["bytes-trashed"]) for run in runs)
    assert not trash_of(table).exists()
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


@pytest.fixture
def lapse(tmp_path):
    """Makes all trash lapse now."""

    def lapse():
        with closing(sqlite3.connect(tmp_path / "data-dir/icesweep.db")) as database, database:
            database.execute("UPDATE journal_batch SET trash_until = 1, purge_at = 1 WHERE trash_until IS NOT NULL")

    return lapse


def test_the_next_run_purges_lapsed_trash_but_not_what_was_restored_from_it(table, cli, lapse):
    orphan = plant_orphan(table)
    restore(cli, cli.run(SWEEP, "lake.db.t", settings=WEEK))
    lapse()
    with untouched(trash_of(table)):
        cli.run(SWEEP, "lake.db.t", "--dry-run")
    cli.run(EXPIRE, "lake.db.t")
    assert orphan.exists() and not trash_of(table).exists()


def test_a_purge_puts_back_a_file_that_a_slow_writer_has_since_committed(table, cli, lapse):
    late = local(table.location()) / "data/late.parquet"
    pq.write_table(rows([99]), late)
    backdate(late)
    mapping = {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()}
    data_file = parquet_file_to_data_file(table.io, table.metadata, f"file://{late}")
    cli.run(SWEEP, "lake.db.t", settings=WEEK)
    with table.transaction() as commit, commit.set_properties(mapping).update_snapshot().fast_append() as append:
        append.append_data_file(data_file)
    lapse()

    assert "1 restored from the trash" in cli.run("purge-trash", "lake.db.t", status=1)["failMessage"]
    assert read_snapshots(table)[table.current_snapshot().snapshot_id] == [*range(10, 20), 99]
    assert [pause["table"] for pause in cli.json("cluster", "status")["pauses"]] == ["lake.db.t"]


def test_a_renamed_table_can_be_restored(table, lake, cli):
    orphan = plant_orphan(table)
    sweep = cli.run(SWEEP, "lake.db.t", settings=WEEK)
    lake.catalog.rename_table("db.t", "db.renamed")
    cli("catalog", "sync")
    assert not orphan.exists()

    assert restore(cli, sweep)["table"] == "lake.db.renamed"
    assert orphan.exists()
