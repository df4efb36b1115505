"""An operator's pause outranks requests, schedules and running jobs."""

import pytest

from harness.effects import error_line, plant_orphan, untouched
from harness.fleet import Clock
from harness.product import Daemon, serve
from harness.tables import EXPIRE_ALL, gate_on, plant, read_snapshots
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
SCHEDULED = {"clean-orphan-file.enabled": "true", "clean-orphan-files.interval": "1s"}


@pytest.fixture
def start(tmp_path):
    return lambda: serve(tmp_path / "data-dir", tmp_path / "serve.log")


def test_a_pause_refuses_whatever_deletes_and_allows_the_rest(lake, cli):
    table = lake.create(properties=EXPIRE_ALL)
    lake.register(cli)
    trashed = plant_orphan(table, "trashed")
    sweep = cli.run(SWEEP, "lake.db.t", settings={"trash.retention": "7d"})["processId"]
    orphan = plant_orphan(table)

    cli("cluster", "pause", "--reason", "audit")
    assert "everything" in cli("cluster", "status").stdout
    with untouched(lake.warehouse):
        plan = cli.run(SWEEP, "lake.db.t", "--dry-run")["processId"]
        cli("table", "verify", "lake.db.t")
        for command in [("run", SWEEP, "lake.db.t"), ("run", EXPIRE, "lake.db.t"), ("process", "apply", plan)]:
            line = error_line(cli(*command, status=1))
            assert "paused (audit)" in line and "icesweep cluster resume" in line
    cli("process", "restore", sweep)
    assert trashed.exists()

    assert cli.json("cluster", "resume")["pauses"] == []
    cli("process", "apply", plan)
    assert not orphan.exists()


@pytest.mark.parametrize("scope", [("--catalog", "lake"), ("--table", "lake.db.t")], ids=["catalog", "table"])
def test_a_narrow_pause_covers_only_its_scope_and_its_refusal_says_how_to_lift_it(scope, lake, cli):
    orphan, folder = plant_orphan(lake.create()), lake.create_in_folder("free")
    free = plant(folder / "data/orphan.parquet")
    lake.register(cli)
    cli("cluster", "pause", *scope)
    cli("cluster", "pause")
    assert len(cli.json("cluster", "resume")["pauses"]) == 1

    cli.run(SWEEP, folder)
    line = error_line(cli("run", SWEEP, "lake.db.t", status=1))
    assert orphan.exists() and not free.exists()
    assert f"icesweep cluster resume {' '.join(scope)}" in line
    cli("cluster", "resume", *scope)
    cli.run(SWEEP, "lake.db.t")
    assert not orphan.exists()


@pytest.mark.parametrize("way", ["discovered", "not yet discovered", "through a symlink"])
def test_a_paused_catalogs_table_cannot_be_cleaned_by_its_path(way, lake, cli, tmp_path):
    cli("catalog", "add", "wh", "--type", "filesystem", "--warehouse", lake.warehouse)
    folder = lake.create_in_folder()
    plant(folder / "data/orphan.parquet")
    if way != "not yet discovered":
        cli("catalog", "sync")
    if way == "through a symlink":
        (tmp_path / "link").symlink_to(folder)
        folder = tmp_path / "link"
    cli("cluster", "pause", "--catalog", "wh")
    with untouched(lake.warehouse):
        line = error_line(cli("run", SWEEP, folder, status=1))
    # Only a worker can see where a link leads, and it refuses the second name.
    assert ("this folder is table wh.db.t" if way == "through a symlink" else "paused") in line


def test_a_catalogs_pause_outlasts_adding_it_again(lake, cli):
    plant_orphan(lake.create())
    lake.register(cli)
    cli("cluster", "pause", "--catalog", "lake")
    # The way to change a catalog's properties.
    cli("catalog", "remove", "lake")
    lake.register(cli, "-p", "snapshot.keep.min-count=5")
    with untouched(lake.warehouse):
        assert "paused" in error_line(cli("run", SWEEP, "lake.db.t", status=1))


def test_a_paused_catalogs_schedules_wait_while_anothers_run(lake, cli, start):
    orphan = plant_orphan(lake.create(properties=SCHEDULED))
    lake.register(cli)
    clock = Clock(lake, cli)
    cli("cluster", "pause", "--catalog", "lake")
    with start():
        clock.wait(3)
        assert orphan.exists() and cli.processes("--catalog", "lake") == []
        cli("cluster", "resume", "--catalog", "lake")
        wait_for("the sweep", lambda: not orphan.exists())


@pytest.mark.parametrize("action", [SWEEP, EXPIRE])
def test_a_job_that_is_paused_midway_changes_nothing_and_finishes_after_the_resume(action, lake, cli, start):
    table = lake.create(properties=EXPIRE_ALL)
    orphan, head = plant_orphan(table), table.metadata_location
    lake.register(cli)
    with start():
        with gate_on(table) as gate:
            process_id = cli.run(action, "lake.db.t", "--no-wait")["processId"]
            gate.wait_for_reader()
            queued = cli.run(action, "lake.db.t", "--no-wait")["processId"]
            cli("cluster", "pause")
        cli.wait_for_status(process_id, "PENDING")
        # It queues behind both, so they have had their turn by the time it has run.
        cli.run(action, "lake.db.t", "--dry-run")
        assert orphan.exists() and table.refresh().metadata_location == head and len(read_snapshots(table)) == 3
        assert cli.process(queued)["attempts"] == []

        cli("cluster", "resume")
        process = cli.wait_for_status(process_id, "SUCCESS")
        cli.wait_for_status(queued, "SUCCESS")
    assert [attempt["outcome"] for attempt in process["attempts"]] == ["HANDED_BACK", "SUCCEEDED"]
    assert process["retryNumber"] == 0
    assert (orphan.exists(), len(read_snapshots(table.refresh()))) == ((False, 3) if action == SWEEP else (True, 1))


def test_a_run_that_waits_on_a_pause_says_so(lake, cli, tmp_path):
    table = lake.create()
    orphan = plant_orphan(table)
    lake.register(cli)
    with gate_on(table) as gate, Daemon(cli.command("run", SWEEP, "lake.db.t"), tmp_path / "run.log") as run:
        gate.wait_for_reader()
        cli("cluster", "pause")
        gate.open()
        run.wait_for_log("PENDING.*pause")
        cli("cluster", "resume")
        assert run.process.wait() == 0 and not orphan.exists()
