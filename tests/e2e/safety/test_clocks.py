"""One wrong clock destroys nothing, whether it is the database's or a worker's."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from harness.clock import PostgresWithClock, fake_clock
from harness.effects import plant_orphan, untouched
from harness.fleet import next_run, set_policy
from harness.product import coordinator, worker
from harness.served_lake import table_names
from harness.tables import local, read_snapshots
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
WEEK = {"trash.retention": "7d"}


@pytest.fixture
def server():
    with PostgresWithClock() as server:
        yield server


@pytest.fixture
def node(server, tmp_path):
    with coordinator(server.new_database().url, tmp_path / "log", "--discovery-interval=1s") as node:
        yield node


@contextmanager
def worker_ahead_by(days, node):
    with worker(
        node.url, node.log.with_name(f"worker{days}"), env=fake_clock() | {"FAKETIME": f"{days:+d}d"}
    ) as daemon:
        daemon.wait_for_log("connected to a coordinator")
        yield
        daemon.terminate()


def test_a_database_clock_that_jumps_ahead_takes_nothing_and_stops_nothing(lake, server, node):
    table, cli = lake.create(), node.cli
    plant_orphan(table)
    with worker_ahead_by(0, node):
        lake.register(cli)
        set_policy(cli, "lake", {"table-expire.enabled": "true", "expire-snapshots.interval": "1d"})
        sweep = cli.run(SWEEP, "lake.db.t", settings=WEEK)["processId"]
        plant_orphan(table, "young", days=1)

        with untouched(local(table.location())):
            server.move_clock(30)
            for action in ("purge-trash", EXPIRE):
                wait_for(action, lambda action=action: cli.processes("--action", action, "--status", "success"))
            assert "behind the database's" in cli.run(SWEEP, "lake.db.t")["summary"]["clocks"]
            server.move_clock(0)

        lake.create("new")
        wait_for("a discovery", lambda: "db.new" in table_names(cli))
        soon = datetime.now(UTC) + timedelta(days=1, minutes=5)
        wait_for("the schedule to come back", lambda: next_run(cli, "lake.db.t", EXPIRE) < soon)
        assert cli.json("process", "restore", sweep)["summary"]["files-restored"] == "1"


def test_trash_that_is_filled_while_the_database_clock_is_behind_keeps_its_time(lake, server, node):
    table, cli = lake.create(), node.cli
    plant_orphan(table, days=60)
    with worker_ahead_by(0, node):
        lake.register(cli)
        server.move_clock(-30)
        assert cli.run(SWEEP, "lake.db.t", settings=WEEK)["summary"]["files-trashed"] == "1"
        server.move_clock(0)
        with untouched(local(table.location())):
            cli.run("purge-trash", "lake.db.t")


def test_a_worker_whose_clock_is_ahead_takes_only_what_is_really_old(lake, node):
    table, cli = lake.create(), node.cli
    before, old, young = read_snapshots(table), plant_orphan(table), plant_orphan(table, "young", days=1)
    with worker_ahead_by(0, node):
        lake.register(cli)
        cli.run(SWEEP, "lake.db.t", settings=WEEK)
    [trashed] = local(table.location()).glob(f".icesweep-trash/*/data/{old.name}")
    plant_orphan(table)

    with worker_ahead_by(30, node):
        summary = cli.run(SWEEP, "lake.db.t")["summary"]
        cli.run(EXPIRE, "lake.db.t")

    assert (old.exists(), young.exists(), trashed.exists()) == (False, True, True)
    assert "ahead of the database's" in summary["clocks"] and read_snapshots(table.refresh()) == before
