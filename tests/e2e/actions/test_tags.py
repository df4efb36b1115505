"""Automatic tags, under a clock and commit times that the tests choose."""

from datetime import timedelta

import pytest

from harness.clock import set_clock, set_commit_times
from harness.dated_tables import FUTURE, append, create_dated, head_of, utc
from harness.effects import error_line, untouched
from harness.product import serve
from harness.tables import read_snapshots
from harness.tamper import read_metadata
from harness.tidy import assert_tidy, expire
from harness.waiting import wait_for

TAGS = "auto-create-tags"
PERIOD, OFFSET = "trigger.period", "trigger.offset.minutes"


@pytest.fixture
def commit_at(lake, cli, monkeypatch):
    """Makes a table with a commit at each of `times`, and sets the clock. Returns it, and its snapshots' ids."""

    def create(times, now, options=()):
        table = create_dated(lake.catalog, properties={f"tag.auto-create.{key}": str(options[key]) for key in options})
        for id_ in range(len(times)):
            append(table, {id_: FUTURE})
        ids = set_commit_times(head_of(table), [utc(time) for time in times])
        set_clock(monkeypatch, utc(now))
        # Fourteen hours ahead of UTC, which must make no difference.
        monkeypatch.setenv("TZ", "Pacific/Kiritimati")
        lake.register(cli)
        return table.refresh(), ids

    return create


def run(cli, *flags):
    return cli.run(TAGS, "lake.db.t", *flags)["summary"]


def tags(table):
    return {name: ref.snapshot_id for name, ref in table.refresh().refs().items() if name != "main"}


# Settings, the time now, the trigger that it falls under, and the tag's name. Unit tests have more.
TRIGGERS = {
    "daily": ({}, "2024-03-01 23:00", "2024-03-01 00:00", "tag-20240229"),
    "zone with half hours": (
        {PERIOD: "hourly", "time-zone": "Asia/Kolkata"},
        *("2024-03-10 12:10", "2024-03-10 11:30", "tag-2024031016"),
    ),
}


@pytest.mark.parametrize(("options", "now", "trigger", "name"), TRIGGERS.values(), ids=TRIGGERS)
def test_the_first_snapshot_from_the_trigger_on_is_named_for_the_period_before(
    cli, commit_at, options, now, trigger, name
):
    times = [(utc(trigger) + timedelta(milliseconds=step)).isoformat() for step in (-1, 0, 1)]
    table, (_, first, _) = commit_at(times, now, options)

    summary = run(cli)

    assert (summary["tag-created"], summary["snapshot-id"]) == (name, str(first))
    assert tags(table) == {name: first}


def test_a_dry_run_makes_no_tag_and_two_runs_make_one(lake, cli, commit_at):
    table, [snapshot] = commit_at(["2024-03-10 00:10"], "2024-03-10 12:00")
    before = read_metadata(head_of(table))
    with untouched(lake.warehouse):
        assert run(cli, "--dry-run")["tag-planned"] == "tag-20240309"

    run(cli, "--set=gc.enabled=false")
    with untouched(lake.warehouse):
        assert "tag-20240309" in run(cli)["skipped"]

    after = read_metadata(head_of(table))
    assert {key for key in before | after if before.get(key) != after.get(key)} == {
        *("refs", "metadata-log", "last-updated-ms")
    }
    assert after["refs"] == before["refs"] | {"tag-20240309": {"snapshot-id": snapshot, "type": "tag"}}


def test_applying_a_dry_run_makes_its_tag(cli, commit_at):
    table, [snapshot] = commit_at(["2024-03-10 00:10"], "2024-03-10 12:00")

    cli("process", "apply", cli.run(TAGS, "lake.db.t", "--dry-run")["processId"])

    assert tags(table) == {"tag-20240309": snapshot}


def test_no_snapshot_since_the_trigger_means_no_tag_and_no_backfill(lake, cli, commit_at):
    commit_at(["2024-03-09 00:10"], "2024-03-10 12:00")

    with untouched(lake.warehouse):
        assert run(cli)["skipped"]


def test_an_empty_table_is_skipped(lake, cli):
    create_dated(lake.catalog)
    lake.register(cli)

    with untouched(lake.warehouse):
        assert run(cli)["skipped"]


def test_a_snapshot_that_was_rolled_back_is_passed_over(cli, commit_at):
    table, (base, _) = commit_at(["2024-03-09 12:00", "2024-03-10 00:10"], "2024-03-10 12:00")
    table.manage_snapshots().rollback_to_snapshot(base).commit()
    append(table, {2: FUTURE})
    times = ["2024-03-09 12:00", "2024-03-10 00:10", "2024-03-10 00:20"]
    *_, on_main = set_commit_times(head_of(table), list(map(utc, times)))

    run(cli)

    assert tags(table) == {"tag-20240309": on_main}


def test_a_branch_of_that_name_is_left_alone(lake, cli, commit_at):
    table, (older, _) = commit_at(["2024-03-09 12:00", "2024-03-10 00:10"], "2024-03-10 12:00")
    table.manage_snapshots().create_branch(older, "tag-20240309").commit()

    with untouched(lake.warehouse):
        assert "tag-20240309" in run(cli)["skipped"]


def test_a_tag_holds_its_snapshot_until_its_maximum_age(cli, commit_at, monkeypatch):
    times = ["2024-03-10 00:10", "2024-03-10 06:00"]
    table, (tagged, newest) = commit_at(times, "2024-03-10 12:00", {"max-age-ms": 86_400_000})
    run(cli)

    expire(cli, "lake.db.t")
    assert read_snapshots(table.refresh()) == {tagged: [0], newest: [0, 1]}
    set_clock(monkeypatch, utc("2024-03-11 00:20"))
    expire(cli, "lake.db.t")

    assert tags(table) == {} and read_snapshots(table) == {newest: [0, 1]}
    assert_tidy(head_of(table))


def test_a_server_tags_an_enabled_table_unasked(cli, commit_at, tmp_path):
    table, [snapshot] = commit_at(["2024-03-10 00:10"], "2024-03-10 12:00", {"enabled": "true"})
    cli("policy", "set", "lake", "auto-create-tags.interval=1s")

    with serve(tmp_path / "data-dir", tmp_path / "serve.log"):
        assert wait_for("a tag", lambda: tags(table)) == {"tag-20240309": snapshot}


@pytest.mark.parametrize(
    ("name", "value"), [(PERIOD, "weekly"), (OFFSET, "soon"), ("tag-format", "'open"), ("time-zone", "Mars/Olympus")]
)
def test_a_bad_setting_fails_the_process_by_name(lake, cli, commit_at, name, value):
    commit_at(["2024-03-10 00:10"], "2024-03-10 12:00", {name: value})

    with untouched(lake.warehouse):
        assert f"tag.auto-create.{name}" in error_line(cli("run", TAGS, "lake.db.t", status=1))
