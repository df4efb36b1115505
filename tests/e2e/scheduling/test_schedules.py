"""What a server does unasked: discovery, scheduled cleanups, retries and trimming."""

from datetime import datetime

import pytest

from harness.effects import error_line, plant_orphan, untouched
from harness.fleet import Clock, set_policy, tables
from harness.product import serve
from harness.tables import EXPIRE_ALL, SCHEMA, gate_on, local, read_snapshots
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
OFTEN = {"clean-orphan-files.interval": "1s", "expire-snapshots.interval": "1s"}
SWEEPS = OFTEN | {"clean-orphan-file.enabled": "true"}
EXPIRIES = OFTEN | {"table-expire.enabled": "true"}


@pytest.fixture
def start(tmp_path):
    return lambda *flags: serve(tmp_path / "data-dir", tmp_path / "serve.log", *flags)


def wait_for_runs(cli, table, count=1):
    def successes():
        return len(cli.processes("--table", table, "--status", "success"))

    wait_for(f"{count} runs on {table}", lambda: successes() >= count, interval=0.2)


def test_new_tables_are_discovered_and_only_their_enabled_actions_run(lake, cli, start):
    properties = {"swept": SWEEPS, "expired": EXPIRIES, "plain": OFTEN, "borrowed": SWEEPS | {"gc.enabled": "false"}}
    with start("--discovery-interval", "1s"):
        lake.register(cli)
        made = {name: lake.create(name, own) for name, own in properties.items()}
        orphans = {name: plant_orphan(table) for name, table in made.items()}
        for table in made.values():
            table.transaction().set_properties(EXPIRE_ALL).commit_transaction()
        wait_for("discovery", lambda: len(tables(cli)) == len(made))
        wait_for_runs(cli, "lake.db.swept")
        wait_for("the expiry", lambda: len(made["expired"].refresh().snapshots()) == 1)
        Clock(lake, cli).wait()
        processes = cli.processes("--catalog", "lake")
        ran = {(process["table"], process["processType"], process["scheduled"]) for process in processes}

    assert ran == {("lake.db.swept", SWEEP.upper(), True), ("lake.db.expired", EXPIRE.upper(), True)}
    assert [name for name, orphan in orphans.items() if not orphan.exists()] == ["swept"]
    assert [len(read_snapshots(table.refresh())) for table in made.values()] == [3, 1, 3, 3]


def test_a_catalog_can_enable_an_action_and_a_table_can_opt_out(lake, cli):
    lake.create("t")
    lake.create("out", {"table-expire.enabled": "FALSE"})
    lake.register(cli, "-p", "table-expire.enabled=true")
    schedules = {name: [each["action"] for each in table["schedules"]] for name, table in tables(cli).items()}
    assert schedules == {"lake.db.t": [EXPIRE], "lake.db.out": []}


def test_a_run_that_is_due_checks_that_it_is_still_enabled(lake, cli, start):
    table = lake.create(properties=SWEEPS)
    lake.register(cli)
    table.transaction().set_properties({"clean-orphan-file.enabled": "false"}).commit_transaction()
    plant_orphan(table)
    with untouched(lake.warehouse), start():
        [process] = wait_for("the run", lambda: cli.processes("--status", "success"))
        assert "no longer enabled" in process["summary"]["skipped"]
        assert tables(cli)["lake.db.t"]["schedules"] == []


def test_schedules_are_spread_out_and_survive_a_restart(lake, cli, start):
    rare = {"clean-orphan-file.enabled": "true", "clean-orphan-files.interval": "3650d"}
    for number in range(4):
        lake.catalog.create_table(f"db.rare{number}", SCHEMA, properties=rare)
    table = lake.create("t", SWEEPS)

    def next_runs():
        return [table["schedules"][0]["nextRunTime"] for name, table in tables(cli).items() if "rare" in name]

    with start() as node:
        lake.register(cli)
        before = next_runs()
        node.terminate()
    assert len({time[:10] for time in before}) == 4
    orphan = plant_orphan(table)
    with start():
        wait_for("the sweep", lambda: not orphan.exists())
        cli("catalog", "sync")
        assert next_runs() == before


def test_runs_do_not_pile_up_behind_a_job_that_waits(lake, cli, start):
    table = lake.create("t", SWEEPS)
    clock = Clock(lake, cli)
    lake.register(cli)

    def active():
        processes = cli.processes("--table", "lake.db.t", "--status", "pending,running")
        return sorted((process["processType"], process["status"]) for process in processes)

    with gate_on(table) as gate, start("--concurrency", 2):
        gate.wait_for_reader()
        set_policy(cli, "lake.db.t", EXPIRIES)
        clock.wait(3)
        assert active() == [(SWEEP.upper(), "RUNNING"), (EXPIRE.upper(), "PENDING")]
        gate.open()
        wait_for_runs(cli, "lake.db.t", 2)


@pytest.mark.parametrize("name", ["clean-orphan-file.enabled", "clean-orphan-files.interval"])
def test_a_bad_schedule_setting_is_named_and_stops_only_its_action(name, lake, cli):
    lake.create(properties=SWEEPS | EXPIRIES | {name: "sometimes"})
    lake.register(cli)
    table = tables(cli)["lake.db.t"]
    assert f'{SWEEP} is not scheduled: table property {name} is "sometimes"' in table["problem"]
    assert [schedule["action"] for schedule in table["schedules"]] == [EXPIRE]


def test_a_scheduled_failure_is_stored_and_logged_with_its_table_and_action(lake, cli, start):
    lake.create(properties=EXPIRIES | {"snapshot.keep.duration": "soon"})
    lake.register(cli)
    with untouched(lake.warehouse), start() as node:
        process = wait_for("a failure", lambda: cli.processes("--status", "failed"))[0]
        line = node.wait_for_log(rf".*WARN.*{process['processId']}.*\n")[0]
    assert process["retryNumber"] == 0 and 'snapshot.keep.duration is "soon"' in process["failMessage"]
    assert "lake.db.t" in line and EXPIRE in line.lower() and "snapshot.keep.duration" in line


def make_unreadable(path):
    """A link to itself gives an I/O error, even to root. Returns the repair."""
    aside = path.rename(path.with_name(f".{path.name}"))
    path.symlink_to(path.name)
    return lambda: (path.unlink(), aside.rename(path))


def test_retries_back_off_and_stop_after_three(lake, cli, start):
    table = lake.create()
    manifest_list = local(table.current_snapshot().manifest_list)
    plant_orphan(table)
    make_unreadable(manifest_list)
    lake.register(cli)
    with untouched(lake.warehouse), start("--retry-backoff", "500ms"):
        process = cli.run(SWEEP, "lake.db.t", status=1)

    attempts = process["attempts"]
    assert (process["retryNumber"], [attempt["outcome"] for attempt in attempts]) == (3, ["FAILED"] * 4)
    assert f"could not read {manifest_list}: Too many levels of symbolic links" in process["failMessage"]
    for retry in range(3):
        end, restart = attempts[retry]["endTime"], attempts[retry + 1]["startTime"]
        # Jitter takes off at most half.
        assert (datetime.fromisoformat(restart) - datetime.fromisoformat(end)).total_seconds() >= 0.25 * 2**retry


def test_a_retry_succeeds_once_the_fault_has_passed(lake, cli, start):
    table = lake.create()
    orphan, repair = plant_orphan(table), make_unreadable(local(table.current_snapshot().manifest_list))
    lake.register(cli)
    with start("--retry-backoff", "1h"):
        process_id = cli.run(SWEEP, "lake.db.t", "--no-wait")["processId"]
        wait_for("a failure", lambda: cli.process(process_id)["retryNumber"])
        assert "could not read" in cli.wait_for_status(process_id, "PENDING")["failMessage"]
        repair()
        # A resume ends every wait.
        cli("cluster", "resume")
        process = cli.wait_for_status(process_id, "SUCCESS")
    assert (process["retryNumber"], process["failMessage"], orphan.exists()) == (1, "", False)


def test_finished_history_is_trimmed_but_not_what_is_active_or_can_be_undone(lake, cli, start):
    held, table = lake.create("held"), lake.create()
    lake.register(cli)
    plant_orphan(table)
    undoable = cli.run(SWEEP, "lake.db.t", settings={"trash.retention": "7d"})["processId"]
    with gate_on(held) as gate, start("--history-retention", "1s", "--concurrency", 2):
        running, pending = (cli.run(SWEEP, "lake.db.held", "--no-wait")["processId"] for _ in range(2))
        gate.wait_for_reader()
        orphan = plant_orphan(table)
        finished = cli.run(SWEEP, "lake.db.t", "--no-wait")["processId"]
        wait_for("the trim", lambda: cli("process", "show", finished, status=None).returncode, interval=0.2)
        assert not orphan.exists()
        assert [process["processId"] for process in cli.processes()] == [pending, running, undoable]


@pytest.mark.parametrize("fault", ["failed", "partial", "empty"])
def test_a_failed_partial_or_empty_discovery_drops_nothing(fault, lake, cli):
    folder = lake.create_in_folder("t", {"table-expire.enabled": "true", "expire-snapshots.interval": "3650d"})
    lake.create_in_folder("u")
    cli("catalog", "add", "wh", "--type", "filesystem", "--warehouse", lake.warehouse)
    cli.run(SWEEP, "wh.db.t")
    known, history = tables(cli), cli.processes()

    if fault == "empty":
        (lake.warehouse / "db").rename(lake.warehouse.with_name("unmounted"))
        cli("catalog", "sync", "wh")
    else:
        broken = lake.warehouse if fault == "failed" else folder / "metadata"
        repair = make_unreadable(broken)
        assert str(broken) in error_line(cli("catalog", "sync", "wh", status=1))
        assert str(broken) in cli.json("catalog", "list")["catalogs"][0]["syncError"]
        repair()
    after = tables(cli)
    assert ("could not list" in after["wh.db.t"]["problem"]) == (fault == "partial")
    after["wh.db.t"]["problem"] = ""
    assert (after, cli.processes()) == (known, history)
    assert cli.json("catalog", "sync", "wh")["syncError"] == ""
    assert tables(cli) == known


def test_a_discovery_keeps_an_unreadable_table_and_forgets_a_dropped_one_but_not_its_history(lake, cli):
    unreadable = lake.create("unreadable", EXPIRIES)
    lake.create("dropped", EXPIRIES)
    lake.register(cli)
    process_id = cli.run(SWEEP, "lake.db.dropped")["processId"]
    # Discovery reads a table again only once its pointer has moved.
    unreadable.transaction().set_properties(owner="me").commit_transaction()
    local(unreadable.metadata_location).write_text("{")
    lake.catalog.drop_table("db.dropped")

    cli("catalog", "sync")
    [table] = tables(cli).values()
    assert table["name"] == "lake.db.unreadable" and "corrupt" in table["problem"] and table["schedules"]
    assert [process["processId"] for process in cli.processes("--table", "lake.db.dropped")] == [process_id]
