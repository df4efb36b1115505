"""Which data files expire: each type of field, level, rule and time zone, and what stays for want of proof."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from harness.clock import set_commit_times
from harness.dated_tables import (
    A_YEAR,
    FUTURE,
    OLD,
    ZONED,
    append,
    create_dated,
    day,
    delete_first_rows,
    drop,
    head_of,
    millis,
    paths_of,
    read_ids,
    utc,
)
from harness.drops import DANGLING, EXPIRE_DATA, dropped_by
from harness.effects import error_line, size_of, untouched
from harness.tamper import edit_metadata
from harness.tidy import assert_tidy, expire, sweep

ZONELESS, DATE, LONG, STRING = pa.timestamp("us"), pa.date32(), pa.int64(), pa.string()
BY_FILE = {"level": "file"}
SECONDS = {"datetime-number-format": "TIMESTAMP_S"}
TOKYO = {"time-zone": "Asia/Tokyo"}
NO_BOUNDS = {"write.metadata.metrics.default": "counts"}
NOON = utc("2024-03-10 12:00")


def pattern(text):
    return {"datetime-string-pattern": text}


def wall(text):
    return datetime.fromisoformat(text)


def run(cli, options=None):
    """`options` are settings without their prefix. Returns the summary."""
    settings = {f"data-expire.{name}": value for name, value in (options or {}).items()}
    return cli.run(EXPIRE_DATA, "lake.db.t", settings=settings)["summary"]


def cutoff_at(table, time):
    """A bare number is milliseconds."""
    return {"retention-time": table.current_snapshot().timestamp_ms - millis(time)}


def kept(summary):
    prefix = "files-kept-"
    return {key.removeprefix(prefix): int(count) for key, count in summary.items() if key.startswith(prefix)}


# A type, a partition transform, settings, a value, and the instant in UTC at which it has expired. There is
# one for each way in which a writer stores a value; the unit tests of `AgeRule` have the rest.
ENDS = {
    "timestamptz": (ZONED, None, BY_FILE | TOKYO, utc("2024-03-10 11:59:59.999999"), "2024-03-10 12:00"),
    "timestamp in a zone": (ZONELESS, None, BY_FILE | TOKYO, wall("2024-03-10 20:59:59.999999"), "2024-03-10 12:00"),
    "date": (DATE, None, BY_FILE, day("2024-03-10"), "2024-03-11"),
    "date before 1970": (DATE, "month", {}, day("1969-11-05"), "1969-12-01"),
    "seconds truncated": (LONG, "truncate[3600]", SECONDS, millis(NOON) // 1000 + 5, "2024-03-10 13:00"),
    "string": (STRING, "identity", {}, "2024-02-29", "2024-03-01"),
    "day in a zone": (ZONELESS, "day", TOKYO, wall("2024-03-10 12:00"), "2024-03-10 15:00"),
}


@pytest.mark.parametrize(("kind", "transform", "options", "value", "end"), ENDS.values(), ids=ENDS)
def test_a_value_expires_when_its_end_reaches_the_cutoff(lake, cli, monkeypatch, kind, transform, options, value, end):
    table = create_dated(lake.catalog, kind, transform)
    files = append(table, {1: value})
    lake.register(cli)

    # Each run is in the zone that would make it wrong, if the worker's own counted.
    monkeypatch.setenv("TZ", "Pacific/Kiritimati")
    with untouched(lake.warehouse):
        run(cli, options | cutoff_at(table, utc(end) - timedelta(milliseconds=1)))
    monkeypatch.setenv("TZ", "Pacific/Pago_Pago")
    summary = run(cli, options | cutoff_at(table, utc(end)))

    assert datetime.fromisoformat(summary["cutoff"]) == utc(end)
    assert {entry.path for entry in dropped_by(EXPIRE_DATA, head_of(table))} == paths_of(files)
    assert read_ids(table) == []


@pytest.mark.parametrize("version", ["1", "2"])
def test_rows_a_second_either_side_of_the_cutoff_and_the_space_comes_back_later(lake, cli, version):
    table = create_dated(lake.catalog, transform="day", properties=A_YEAR | {"format-version": version})
    before, after = NOON - timedelta(seconds=1), NOON + timedelta(seconds=1)
    yesterday, *today = append(table, {1: NOON - timedelta(days=1)}, {2: before, 3: before}, {4: after})
    append(table, {5: before, 6: after})
    cutoff = cutoff_at(table, NOON)
    lake.register(cli)

    assert kept(run(cli, cutoff)).keys() <= {"young", "partition-not-expired"}
    assert read_ids(table) == [2, 3, 4, 5, 6]
    summary = run(cli, cutoff | BY_FILE)

    assert read_ids(table) == [4, 5, 6]
    assert {entry.path for entry in dropped_by(EXPIRE_DATA, head_of(table))} == paths_of(today[:1])
    assert (summary["expired-data-files-cleaned"], summary["expired-rows"]) == ("1", "2")
    assert summary["expired-data-files-size-bytes"] == str(size_of(paths_of(today[:1])))
    assert kept(summary) == {"young": 2}

    append(table, {7: FUTURE})
    expire(cli, "lake.db.t")
    sweep(cli, "lake.db.t", head_of(table).parent.parent)
    assert not any(path.exists() for path in paths_of([yesterday, today[0]]))
    assert_tidy(head_of(table))
    assert read_ids(table) == [4, 5, 6, 7]


def test_a_partition_by_another_column_goes_when_all_of_its_files_are_old(lake, cli):
    table = create_dated(lake.catalog)
    table.update_spec().add_field("id", "truncate[10]").commit()
    append(table, {1: OLD}, {11: OLD}, {21: OLD})
    append(table, {2: OLD}, {12: FUTURE}, {22: None})
    lake.register(cli)

    summary = run(cli)

    assert read_ids(table) == [11, 12, 21, 22]
    assert kept(summary) == {"partition-not-expired": 2, "young": 1, "null-values": 1}


@pytest.mark.parametrize("level", ["partition", "file"])
def test_each_file_is_judged_under_its_own_spec_and_needs_no_bounds_for_it(lake, cli, level):
    table = create_dated(lake.catalog, properties=A_YEAR | NO_BOUNDS)
    append(table, {1: OLD})
    table.update_spec().add_field("at", "month").commit()
    append(table, {2: utc("2024-02-29"), 3: utc("2024-03-01")})
    table.update_spec().remove_field("at_month").commit()
    table.update_spec().add_field("at", "day").commit()
    append(table, {4: utc("2024-03-09"), 5: utc("2024-03-10"), 6: None})
    lake.register(cli)

    reasons = kept(run(cli, cutoff_at(table, NOON) | {"level": level}))

    assert read_ids(table) == [1, 3, 5, 6]
    assert reasons["no-bounds"] >= 1 and reasons["null-values"] == 1


def test_a_file_stays_unless_every_row_is_proven_old(lake, cli):
    table = create_dated(lake.catalog, STRING)
    append(table, {1: "2020-01-01"}, {2: "2020-01-01", 3: None}, {4: None}, {5: "2020-01-01", 6: "2200-01-01"})
    append(table, {7: "2020-01-01", 8: "unknown"}, {9: "", 10: "2020-01-01"}, {11: "2020-02-30"})
    table.transaction().set_properties({"write.metadata.metrics.default": "none"}).commit_transaction()
    append(table, {12: "2020-01-01"})
    lake.register(cli)

    summary = run(cli, BY_FILE)

    assert read_ids(table) == list(range(2, 13))
    assert kept(summary) == {"null-values": 2, "young": 1, "unreadable-value": 3, "no-bounds": 1}


def test_a_string_bound_that_was_cut_short_hides_no_young_row(lake, cli):
    text, values = "yyyy-MM-dd HH:mm:ss", ["2024-03-10 12:00:30"]
    table = create_dated(lake.catalog, STRING)
    append(table, dict(enumerate(values)))
    lake.register(cli)

    with untouched(lake.warehouse):
        summary = run(cli, BY_FILE | pattern(text) | cutoff_at(table, NOON + timedelta(seconds=10)))

    assert sum(kept(summary).values()) == 1


@pytest.mark.parametrize("transform", [None, "identity"])
def test_a_long_in_another_unit_is_not_taken_for_1970(lake, cli, transform):
    table = create_dated(lake.catalog, LONG, transform)
    append(table, {1: millis(FUTURE) // 1000}, {2: 22000101})
    lake.register(cli)

    with untouched(lake.warehouse):
        assert kept(run(cli, BY_FILE)) == {"unreadable-value": 2}


def test_the_field_is_followed_by_its_id_through_a_rename_and_a_widening(lake, cli):
    table = create_dated(lake.catalog, pa.int32(), properties=A_YEAR | {"data-expire.field": "seen"})
    append(table, {1: millis(OLD) // 1000}, {2: 2**31 - 1})
    table.update_schema().update_column("at", table.schema().find_type("id")).commit()
    table.update_schema().rename_column("at", "seen").commit()
    table.update_schema().add_column("at", table.schema().find_type("id")).commit()
    lake.register(cli)

    # The new column has the old one's name, and is null in every file.
    with untouched(lake.warehouse):
        run(cli, BY_FILE | SECONDS | {"field": "at"})
    run(cli, BY_FILE | SECONDS)

    assert read_ids(table) == [2]


def test_a_nested_field(lake, cli):
    table = create_dated(
        lake.catalog, pa.struct([("seen", ZONED)]), properties=A_YEAR | {"data-expire.field": "at.seen"}
    )
    # PyIceberg writes no bounds for a nested field.
    table.update_spec().add_field("at.seen", "day").commit()
    append(table, {1: {"seen": OLD}}, {2: {"seen": FUTURE}})
    lake.register(cli)

    run(cli)

    assert read_ids(table) == [2]


@pytest.mark.parametrize("name", ["é", "1st day-of"])
def test_a_partition_name_that_avro_does_not_allow(lake, cli, name):
    table = create_dated(lake.catalog)
    table.update_spec().add_field("at", "day", name).commit()
    append(table, {1: OLD}, {2: FUTURE})
    lake.register(cli)

    run(cli)

    assert len(dropped_by(EXPIRE_DATA, head_of(table))) == 1
    assert read_ids(table) == [2]


def test_cleanup_never_moves_the_clock_of_the_last_commit(lake, cli):
    table = create_dated(lake.catalog, transform="day")
    gone, *_ = append(table, {1: NOON}, {2: OLD}, {3: NOON})
    delete_first_rows(table, gone)
    drop(table, gone)
    table.append(table.schema().as_arrow().empty_table(), {"snapshot.producer": "OPTIMIZE"})
    set_commit_times(head_of(table), [NOON - timedelta(days=2), NOON - timedelta(days=1), NOON, utc("2025-12-01")])
    lake.register(cli)

    cli.run(DANGLING, "lake.db.t")
    first = run(cli)
    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    with untouched(lake.warehouse):
        second = run(cli)

    assert first["cutoff"] == second["cutoff"]
    assert datetime.fromisoformat(first["cutoff"]) == NOON - timedelta(days=365)
    assert read_ids(table) == [3]

    start = datetime.now(UTC)
    cutoff = datetime.fromisoformat(run(cli, {"base-on-rule": "CURRENT_TIME"})["cutoff"])
    assert start - timedelta(seconds=1) <= cutoff + timedelta(days=365) <= datetime.now(UTC)
    assert read_ids(table) == []


def test_another_engines_compaction_does_not_move_the_clock(lake, cli):
    table = create_dated(lake.catalog, transform="day")
    append(table, {1: OLD}, {2: NOON})
    table.append(table.schema().as_arrow().empty_table())
    set_commit_times(head_of(table), [NOON, utc("2025-12-01")])
    with edit_metadata(head_of(table)) as metadata:
        metadata["snapshots"][-1]["summary"]["operation"] = "replace"
    lake.register(cli)

    run(cli)

    assert read_ids(table) == [2]


def test_only_a_commit_on_main_counts_as_the_last(lake, cli):
    table = create_dated(lake.catalog, transform="day")
    append(table, {1: OLD}, {2: NOON})
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "work").commit()
    table.append(pa.Table.from_pylist([{"id": 3, "at": OLD}], table.schema().as_arrow()), branch="work")
    _, on_branch = set_commit_times(head_of(table), [NOON, utc("2025-12-01")])
    lake.register(cli)

    run(cli)

    assert read_ids(table) == [2]
    assert sorted(table.scan(snapshot_id=on_branch).to_arrow()["id"].to_pylist()) == [1, 2, 3]


def test_without_a_real_commit_nothing_expires(lake, cli):
    table = create_dated(lake.catalog, transform="day")
    lake.register(cli)
    assert run(cli)["skipped"]

    table.append(
        pa.Table.from_pylist([{"id": 1, "at": OLD}], table.schema().as_arrow()), {"snapshot.producer": "OPTIMIZE"}
    )
    with untouched(lake.warehouse):
        assert run(cli)["skipped"]


@pytest.mark.parametrize(
    ("kind", "properties", "words"),
    [
        (ZONED, {"data-expire.retention-time": "1d"}, ["data-expire.field"]),
        (ZONED, {"data-expire.field": "at"}, ["data-expire.retention-time"]),
        (ZONED, A_YEAR | {"data-expire.retention-time": "0"}, ["data-expire.retention-time"]),
        (ZONED, A_YEAR | {"data-expire.field": "gone"}, ["data-expire.field", "gone"]),
        (pa.float64(), A_YEAR, ["data-expire.field", "double"]),
        (ZONED, A_YEAR | {"data-expire.level": "row"}, ["data-expire.level", "row"]),
        (DATE, A_YEAR | {"data-expire.time-zone": "Mars/Olympus"}, ["data-expire.time-zone", "Mars/Olympus"]),
        (STRING, A_YEAR | {"data-expire.datetime-string-pattern": "MM-dd"}, ["data-expire.datetime-string-pattern"]),
    ],
    ids=["no field", "no retention", "zero retention", "no such field", "type", "level", "zone", "no year"],
)
def test_a_missing_or_bad_setting_fails_the_process_by_name(lake, cli, kind, properties, words):
    table = create_dated(lake.catalog, kind, properties=properties)
    append(table, {1: None})
    lake.register(cli)

    with untouched(lake.warehouse):
        message = error_line(cli("run", EXPIRE_DATA, "lake.db.t", status=1))

    assert [word for word in words if word not in message] == []
