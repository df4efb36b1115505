"""Which job a worker gets next: the cap on a catalog, turns among catalogs, and asked-for runs first."""

from contextlib import ExitStack
from datetime import datetime
from itertools import accumulate, count

import pytest

from harness.effects import plant_orphan
from harness.fleet import add_folder_catalog, set_policy, start_of, tables
from harness.product import coordinator, worker
from harness.tables import gate_on, load_folder
from harness.waiting import wait_for

SWEEP, EXPIRE, CAP = "clean-orphan-files", "expire-snapshots", "dispatch.max-concurrent-jobs"


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def node(request, tmp_path):
    """A coordinator with no worker."""
    on_sqlite = request.param == "sqlite"
    url = f"sqlite:{tmp_path}/store.db" if on_sqlite else request.getfixturevalue(request.param).new_database().url
    with coordinator(url, tmp_path / "coordinator.log") as node:
        yield node


@pytest.fixture
def start_worker(node, tmp_path):
    return lambda slots: worker(node.url, tmp_path / "worker.log", "--concurrency", slots)


def finished(cli):
    """Every process, in the order in which they started."""
    wait_for("the queue to empty", lambda: not cli.processes("--status", "pending,running"), interval=0.2)
    processes = [cli.process(process["processId"]) for process in cli.processes()]
    assert {process["status"] for process in processes} == {"SUCCESS"}
    return sorted(processes, key=start_of)


def most_at_once(processes):
    attempts = [attempt for process in processes for attempt in process["attempts"]]
    steps = [(datetime.fromisoformat(attempt["startTime"]), 1) for attempt in attempts]
    steps += [(datetime.fromisoformat(attempt["endTime"]), -1) for attempt in attempts]
    return max(accumulate(step for _, step in sorted(steps)))


def test_a_capped_catalog_leaves_the_other_slots_to_others(node, start_worker, tmp_path):
    cli = node.cli
    with start_worker(4), start_worker(4), ExitStack() as gates:
        big = add_folder_catalog(cli, tmp_path / "big", 5, {CAP: "2"}, filled=True)
        [small] = add_folder_catalog(cli, tmp_path / "small", 1)
        for folder in big:
            gates.enter_context(gate_on(load_folder(folder)))
        cli("run", SWEEP, "big.db.*", "--no-wait")

        def running(jobs):
            wait_for(f"{jobs} jobs", lambda: len(cli.processes("--catalog", "big", "--status", "running")) >= jobs)
            # This was queued after them, so they have all had their chance.
            orphan = plant_orphan(load_folder(small))
            cli.run(SWEEP, "small.db.t0")
            assert not orphan.exists()
            return len(cli.processes("--catalog", "big", "--status", "running"))

        assert running(2) == 2
        set_policy(cli, "big", {CAP: 3})
        assert running(3) == 3
        gates.close()
        assert most_at_once([process for process in finished(cli) if process["table"].startswith("big.")]) == 3


def test_rival_workers_never_pass_the_cap(node, start_worker, tmp_path):
    with start_worker(8), start_worker(8), start_worker(8):
        add_folder_catalog(node.cli, tmp_path / "big", 20, {CAP: "1"})
        node.cli("run", SWEEP, "big.db.*")
        processes = finished(node.cli)
    assert (len(processes), most_at_once(processes)) == (20, 1)


def test_catalogs_take_turns_however_long_one_queue_is(node, start_worker, tmp_path):
    sizes = {"huge": 40, "small": 3, "tiny": 2}
    with start_worker(1) as first:
        for name, size in sizes.items():
            add_folder_catalog(node.cli, tmp_path / name, size)
        first.terminate()
    for name in sizes:
        node.cli("run", SWEEP, f"{name}.db.*", "--no-wait")
    with start_worker(1):
        order = [process["table"].split(".")[0] for process in finished(node.cli)]
    assert sorted(order[:3]) == sorted(order[3:6]) == list(sizes)
    assert sorted(order[6:8]) == ["huge", "small"] and order[8:] == ["huge"] * 37


def test_asked_for_runs_go_ahead_of_scheduled_ones(node, start_worker, tmp_path):
    cli = node.cli
    with start_worker(1) as first:
        add_folder_catalog(cli, tmp_path / "a", 3)
        add_folder_catalog(cli, tmp_path / "b", 2)
        first.terminate()
    for catalog in "ab":
        set_policy(cli, catalog, {"clean-orphan-file.enabled": "true", f"{SWEEP}.interval": "1s"})
    wait_for("every sweep to be queued", lambda: len(cli.processes()) == 5)
    asked = {cli.run(EXPIRE, table, "--no-wait")["processId"] for table in ["a.db.t2", "a.db.t1", "a.db.t2"]}
    with start_worker(1):
        order = finished(cli)
    assert {process["processId"] for process in order[:3]} == asked
    assert len({process["table"] for process in order[3:] if process["scheduled"]}) == 5


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_the_cap_holds_across_coordinators_while_policies_change(server, request, tmp_path):
    url = request.getfixturevalue(server).new_database().url
    restless = {
        f"{SWEEP}.interval": "1s",
        "clean-orphan-file.min-existing-time-minutes": "0",
        "safety.min-orphan-age": "0",
    }
    with (
        coordinator(url, tmp_path / "a.log", "--discovery-interval", "1s") as a,
        coordinator(url, tmp_path / "b.log", "--discovery-interval", "1s") as b,
        worker(a.url, tmp_path / "worker-a.log"),
        worker(b.url, tmp_path / "worker-b.log"),
    ):
        add_folder_catalog(a.cli, tmp_path / "big", 12, restless | {CAP: "3"})
        set_policy(a.cli, "big", {"clean-orphan-file.enabled": "true"})
        days = count(1)

        def change_and_count():
            for each in a, b:
                set_policy(each.cli, "big.db.*", {"snapshot.keep.duration": f"{next(days)}d"})
            return len(a.cli.processes("--status", "success")) >= 36

        wait_for("three rounds of sweeps", change_and_count)
        set_policy(b.cli, "big", {"clean-orphan-file.enabled": "false"})
        wait_for("the schedules to go", lambda: not any(table["schedules"] for table in tables(a.cli).values()))
        assert most_at_once(finished(a.cli)) <= 3
