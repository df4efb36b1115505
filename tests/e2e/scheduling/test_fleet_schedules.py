"""When a scheduled run comes: intervals, cron, windows, and backing off."""

from datetime import UTC, datetime, timedelta
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import pytest

from harness.effects import plant_orphan
from harness.fleet import Clock, next_run, policies, schedules, set_policy, small_table, tables
from harness.product import serve
from harness.tables import Lake, gate_on, read_snapshots
from harness.waiting import wait_for

SWEEP, EXPIRE, TABLE = "clean-orphan-files", "expire-snapshots", "lake.db.t"
SWEEPS = {"clean-orphan-file.enabled": "true", f"{SWEEP}.interval": "1s"}
SWITCHES = {
    SWEEP: "clean-orphan-file.enabled",
    EXPIRE: "table-expire.enabled",
    "clean-dangling-delete-files": "clean-dangling-delete-files.enabled",
    "expire-data": "data-expire.enabled",
    "auto-create-tags": "tag.auto-create.enabled",
}


@pytest.fixture
def start(tmp_path):
    return lambda *flags: serve(tmp_path / "data-dir", tmp_path / "serve.log", *flags)


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    """A server that runs nothing, so that a schedule stays as it was set."""
    folder = tmp_path_factory.mktemp("paused")
    lake = Lake(folder)
    small_table(lake, "db.t")
    with serve(folder / "data-dir", folder / "serve.log") as node:
        lake.register(node.cli)
        node.cli("cluster", "pause")
        yield node.cli


@pytest.fixture
def shared(paused):
    set_policy(paused, "lake", {"table-expire.enabled": "true"})
    yield paused
    for target in policies(paused):
        paused("policy", "unset", target, "--all")


def window(start_hours, end_hours):
    """In hours from now."""
    return "-".join(f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (start_hours, end_hours))


def first_minute(after, zone, matches):
    """Worked out by trying each one."""
    minutes = (after.replace(second=0, microsecond=0) + timedelta(minutes=number) for number in count(1))
    return next(minute for minute in minutes if matches(minute.astimezone(ZoneInfo(zone))))


def test_each_action_has_amoros_interval_and_its_own_cron_and_window(shared):
    set_policy(shared, "lake", dict.fromkeys(SWITCHES.values(), "true"))
    intervals = {action: schedule["interval"] for action, schedule in schedules(shared, TABLE).items()}
    assert intervals == dict.fromkeys(SWITCHES, "86400s") | {EXPIRE: "3600s", "auto-create-tags": "60s"}

    wanted = {action: (f"0 {hour} * * *", f"0{hour}:00-09:00") for hour, action in enumerate(SWITCHES)}
    for action, (cron, hours) in wanted.items():
        set_policy(shared, "lake", {f"{action}.cron": cron, f"{action}.window": hours})
    assert {action: (each["cron"], each["window"]) for action, each in schedules(shared, TABLE).items()} == wanted
    assert [next_run(shared, TABLE, action).hour for action in SWITCHES] == [0, 1, 2, 3, 4]
    shown = shared("table", "show", TABLE).stdout
    assert "0 3 * * *" in shown and "03:00-09:00" in shown


@pytest.mark.parametrize(
    ("cron", "zone", "matches"),
    [
        ("30 3 * * *", "UTC", lambda time: f"{time:%H%M}" == "0330"),
        ("30 3 * * *", "Asia/Kathmandu", lambda time: f"{time:%H%M}" == "0330"),
        ("0 30 3 * * *", "America/New_York", lambda time: f"{time:%H%M}" == "0330"),
        ("*/20 2-4 * * *", "UTC", lambda time: time.minute % 20 == 0 and 2 <= time.hour <= 4),
        ("0 0 * * 0", "UTC", lambda time: f"{time:%a %H%M}" == "Sun 0000"),
        ("0 0 * * 7", "UTC", lambda time: f"{time:%a %H%M}" == "Sun 0000"),
        ("0 0 * * 1", "Pacific/Auckland", lambda time: f"{time:%a %H%M}" == "Mon 0000"),
        (" 0  0 * * tue,WED ", "UTC", lambda time: f"{time:%a %H%M}" in ("Tue 0000", "Wed 0000")),
        # As in crontab, either day will do.
        ("0 0 13 * FRI", "UTC", lambda time: f"{time:%H%M}" == "0000" and (time.day == 13 or time.weekday() == 4)),
    ],
)
def test_cron_fires_at_the_next_match_in_its_time_zone(cron, zone, matches, shared):
    before = datetime.now(UTC)
    set_policy(shared, "lake", {f"{EXPIRE}.cron": cron, "schedule.time-zone": zone})
    due = next_run(shared, TABLE, EXPIRE)
    assert due in {first_minute(now, zone, matches) for now in (before, datetime.now(UTC))}


def test_the_nearer_level_decides_between_cron_and_interval(shared):
    def after_setting(target, kind, value):
        set_policy(shared, target, {f"{EXPIRE}.{kind}": value})
        schedule = schedules(shared, TABLE)[EXPIRE]
        return schedule["cron"] or schedule["interval"]

    assert after_setting("lake", "cron", "0 3 * * *") == "0 3 * * *"
    assert after_setting("lake", "interval", "2h") == "0 3 * * *"
    assert after_setting("lake.db.*", "interval", "3h") == "10800s"
    assert after_setting(TABLE, "cron", "0 4 * * *") == "0 4 * * *"


@pytest.mark.parametrize(
    ("hours", "zone", "is_open"),
    [
        ("22:00-06:00", "UTC", lambda time: time.hour >= 22 or time.hour < 6),
        ("03:15-03:45", "Asia/Kolkata", lambda time: "0315" <= f"{time:%H%M}" < "0345"),
        ("Sat,Sun 00:00-08:00", "UTC", lambda time: time.weekday() >= 5 and time.hour < 8),
        ("mon-fri 01:00-05:00", "America/Denver", lambda time: time.weekday() < 5 and 1 <= time.hour < 5),
        # The day is the one on which the window opens.
        ("Tue 23:00-01:00", "UTC", lambda time: f"{time:%a %H}" in ("Tue 23", "Wed 00")),
    ],
)
def test_the_next_run_is_inside_the_window_whatever_the_interval(hours, zone, is_open, shared):
    for days in [0.25, 1, 7]:
        settings = {f"{EXPIRE}.interval": f"{int(days * 24)}h", f"{EXPIRE}.window": hours, "schedule.time-zone": zone}
        set_policy(shared, "lake", settings)
        due = next_run(shared, TABLE, EXPIRE)
        assert is_open(due.astimezone(ZoneInfo(zone))), due
        assert due < first_minute(datetime.now(UTC) + timedelta(days=days), zone, is_open) + timedelta(hours=8)


def test_a_new_time_zone_moves_the_next_run(shared):
    set_policy(shared, "lake", {f"{EXPIRE}.cron": "0 12 * * *"})
    assert next_run(shared, TABLE, EXPIRE).hour == 12
    set_policy(shared, "lake", {"schedule.time-zone": "Asia/Tokyo"})
    assert next_run(shared, TABLE, EXPIRE).hour == 3


def test_a_cron_policy_cleans_a_table_that_has_no_properties(lake, cli, start):
    table = lake.create()
    with start():
        lake.register(cli)
        every_second = {"table-expire.enabled": "true", f"{EXPIRE}.cron": "* * * * * *", "snapshot.keep.duration": 0}
        set_policy(cli, "lake.db.*", every_second)
        process = wait_for("the run", lambda: cli.processes("--status", "success"))[-1]
    assert process["scheduled"] and process["summary"]["snapshots-expired"] == "2"
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


def test_a_window_holds_back_scheduled_runs_but_not_one_that_is_asked_for(lake, cli, start):
    table = small_table(lake, "db.t", filled=True)
    orphan = plant_orphan(table)
    with start():
        lake.register(cli)
        set_policy(cli, "lake", SWEEPS | {f"{SWEEP}.window": window(2, 4)})
        Clock(lake, cli).wait()
        assert orphan.exists() and cli.processes("--table", TABLE) == []
        cli.run(SWEEP, TABLE)
        assert not orphan.exists()

        orphan = plant_orphan(table)
        set_policy(cli, "lake", {f"{SWEEP}.window": window(-1, 1)})
        wait_for("the sweep", lambda: not orphan.exists())
    assert list(read_snapshots(table).values()) == [list(range(10))]


def test_a_run_that_waited_until_its_window_had_closed_deletes_nothing(lake, cli, start):
    blocker, orphan = small_table(lake, "db.blocker", filled=True), plant_orphan(small_table(lake, "db.t"))
    lake.register(cli)
    with gate_on(blocker) as gate, start("--concurrency", 1):
        cli.run(SWEEP, "lake.db.blocker", "--no-wait")
        gate.wait_for_reader()
        set_policy(cli, TABLE, SWEEPS | {f"{SWEEP}.window": window(-1, 1)})
        [queued] = wait_for("the run to be queued", lambda: cli.processes("--table", TABLE))
        set_policy(cli, TABLE, {f"{SWEEP}.window": window(2, 4)})
        gate.open()
        assert "window" in cli.wait_for_status(queued["processId"], "SUCCESS")["summary"].get("skipped", "")
    assert orphan.exists()


def test_a_table_that_keeps_failing_backs_off_and_is_unhealthy_until_it_is_mended(lake, cli, start):
    age = "clean-orphan-file.min-existing-time-minutes"
    table = small_table(lake, "db.t", SWEEPS | {age: "soon"})
    small_table(lake, "db.well", SWEEPS)
    orphan = plant_orphan(table)
    with start():
        lake.register(cli)
        wait_for("three failures", lambda: tables(cli)[TABLE]["unhealthy"], interval=0.2)
        [schedule] = schedules(cli, TABLE).values()
        failures = cli.processes("--table", TABLE, "--status", "failed")[::-1][:3]
        assert len(failures) == 3 <= int(schedule["consecutiveFailures"])
        times = [datetime.fromisoformat(process["createTime"]) for process in failures]
        waits = [later - earlier for earlier, later in pairwise([*times, next_run(cli, TABLE, SWEEP)])]
        assert all(wait >= timedelta(seconds=2**number) for number, wait in enumerate(waits)), waits
        [line] = [line for line in cli("table", "list").stdout.splitlines() if "unhealthy" in line.lower()]
        assert TABLE in line

        table.transaction().remove_properties(age).commit_transaction()
        cli("catalog", "sync")
        wait_for("health", lambda: not tables(cli)[TABLE]["unhealthy"] and not orphan.exists(), interval=0.2)
        assert int(schedules(cli, TABLE)[SWEEP]["consecutiveFailures"]) == 0


def test_a_mistake_in_an_asked_for_run_does_not_make_a_table_unhealthy(lake, cli):
    small_table(lake, "db.t", {"data-expire.enabled": "true"}, filled=True)
    lake.register(cli)
    for _ in range(3):
        cli.run(
            "expire-data", TABLE, settings={"data-expire.field": "nope", "data-expire.retention-time": "1d"}, status=1
        )
    assert not tables(cli)[TABLE]["unhealthy"]
