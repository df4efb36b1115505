"""Which snapshots and refs an expiry keeps, and that only what none of them reaches goes."""

import shutil

import pytest

from harness.tables import (
    EXPIRE_ALL,
    SCHEMA,
    backdate,
    files_below,
    head_file,
    load_folder,
    local,
    read_snapshots,
    rows,
)
from harness.tamper import DAY_MS, edit_metadata, live_entries, manifests_of, read_metadata, space_out_by_days
from harness.tidy import assert_tidy, expire, sweep

JOB_A, JOB_B, JOB_C = "a" * 32, "b" * 32, "c" * 32
FLINK_RETENTION = "snapshot.keep.flink.checkpoint-retention"


@pytest.fixture
def table(lake):
    return lake.catalog.create_table("db.t", SCHEMA)


class Aged:
    """A filesystem table whose snapshots are ... 2.5, 1.5 and 0.5 days old, and are known by their positions."""

    def __init__(self, cli, lake, table):
        self.cli, self.folder = cli, lake.to_filesystem(table)
        with self.edit() as metadata:
            self.ids = space_out_by_days(metadata)
        self.rows = read_snapshots(load_folder(self.folder))

    def edit(self):
        return edit_metadata(head_file(self.folder))

    def add_ref(self, name, kind, position, retention=None):
        with self.edit() as metadata:
            metadata["refs"][name] = {"type": kind, "snapshot-id": self.ids[position]} | (retention or {})

    def expire(self, settings=EXPIRE_ALL):
        """Returns the positions of the snapshots that are left, having read each of them."""
        self.summary = expire(self.cli, self.folder, settings)
        assert_tidy(head_file(self.folder))
        left = read_snapshots(load_folder(self.folder))
        assert left.items() <= self.rows.items()
        return sorted(map(self.ids.index, left))

    def refs(self):
        return set(read_metadata(head_file(self.folder))["refs"])


def append(table, *summaries):
    for summary in summaries:
        table.append(rows([len(table.snapshots())]), snapshot_properties=summary)


def checkpoint(job, number):
    return {"flink.job-id": job, "flink.max-committed-checkpoint-id": str(number)}


@pytest.fixture
def week(cli, lake, table):
    """Seven appends."""
    append(table, *[{}] * 7)
    return Aged(cli, lake, table)


def test_a_file_that_was_removed_and_added_again_stays(cli, lake, table):
    table.append(rows([1]))
    (task,) = table.scan().plan_files()
    table.overwrite(rows([2]))
    table.add_files([task.file.file_path])
    aged = Aged(cli, lake, table)

    assert aged.expire() == [3]
    assert aged.rows[aged.ids[3]] == [1, 2]


def test_a_rollback_keeps_what_the_abandoned_snapshots_removed(cli, lake, table):
    table.append(rows([1]))
    first = table.current_snapshot().snapshot_id
    table.overwrite(rows([2]))
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    aged = Aged(cli, lake, table)

    # A young snapshot off every branch may be a staged write.
    assert aged.expire({"snapshot.keep.duration": "1d"}) == [0, 2]
    assert aged.expire() == [0]
    assert len(files_below(aged.folder / "data")) == 1


def test_a_tag_keeps_files_that_a_later_expired_snapshot_removed(cli, lake):
    aged = Aged(cli, lake, lake.create())
    aged.add_ref("audit", "tag", 0)

    assert aged.expire() == [0, 2]
    # A gap in the log would send a query by time to the wrong snapshot.
    assert [entry.snapshot_id for entry in load_folder(aged.folder).history()] == aged.ids[2:]


def test_a_ref_that_ages_out_takes_its_ancestors_along(cli, lake, table):
    table.append(rows([0]))
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "work").commit()
    for id_ in (1, 2):
        table.append(rows([id_]), branch="work")
    table.overwrite(rows([3]))
    aged = Aged(cli, lake, table)
    aged.add_ref("work", "branch", 2, {"min-snapshots-to-keep": 9})

    assert aged.expire(EXPIRE_ALL | {"history.expire.max-ref-age-ms": 3 * DAY_MS}) == [0, 1, 2, 4]
    assert aged.expire(EXPIRE_ALL | {"history.expire.max-ref-age-ms": 2 * DAY_MS}) == [4]
    assert aged.refs() == {"main"}
    assert len(files_below(aged.folder / "data")) == 1


def test_five_days_stay_by_default_and_each_run_carries_on_from_an_expired_parent(week):
    assert week.expire({}) == [2, 3, 4, 5, 6]
    assert week.expire({"snapshot.keep.duration": 0, "snapshot.keep.min-count": 9}) == [2, 3, 4, 5, 6]
    assert head_file(week.folder).name == "v2.metadata.json"
    assert week.expire({"snapshot.keep.duration": 0, "history.expire.min-snapshots-to-keep": 4}) == [3, 4, 5, 6]
    assert week.expire({"snapshot.keep.duration": "1d", "history.expire.max-snapshot-age-ms": 3 * DAY_MS}) == [4, 5, 6]
    assert week.expire({"snapshot.keep.duration": 2 * 24 * 60}) == [5, 6]


def test_a_refs_own_retention_outranks_the_tables(week):
    week.add_ref("by_count", "branch", 1, {"min-snapshots-to-keep": 2, "max-ref-age-ms": 9 * DAY_MS})
    week.add_ref("lapsed", "tag", 2)
    week.add_ref("by_age", "branch", 4, {"max-snapshot-age-ms": 4 * DAY_MS, "max-ref-age-ms": 9 * DAY_MS})
    week.add_ref("short_lived", "tag", 5, {"max-ref-age-ms": DAY_MS})

    assert week.expire(EXPIRE_ALL | {"history.expire.max-ref-age-ms": 2 * DAY_MS}) == [0, 1, 3, 4, 6]
    assert week.refs() == {"main", "by_count", "by_age"}


def test_main_and_the_head_of_every_retained_ref_stay_however_old(week):
    week.add_ref("main", "branch", 6, {"max-ref-age-ms": 1, "max-snapshot-age-ms": 1})
    week.add_ref("work", "branch", 2, {"max-snapshot-age-ms": 1})

    assert week.expire() == [2, 6]
    assert week.refs() == {"main", "work"}


def test_a_ref_can_lapse_without_any_snapshot_going(week):
    week.add_ref("lapsed", "tag", 3, {"max-ref-age-ms": 1})

    assert week.expire({"snapshot.keep.duration": "9d"}) == list(range(7))
    assert week.refs() == {"main"}


def test_a_table_without_snapshots_is_left_as_it_is(cli, lake, table):
    folder = lake.to_filesystem(table)

    assert expire(cli, folder)["snapshots-planned"] == "0"
    sweep(cli, folder, folder)
    assert {file.name for file in files_below(folder)} == {"v1.metadata.json", "version-hint.text"}


@pytest.mark.parametrize(
    ("where", "name", "value"),
    [
        ("table", "history.expire.min-snapshots-to-keep", "0"),
        ("table", "history.expire.max-snapshot-age-ms", "-1"),
        ("table", "snapshot.keep.duration", "soon"),
        ("table", "gc.enabled", "maybe"),
        ("ref", "min-snapshots-to-keep", 0),
        ("ref", "max-snapshot-age-ms", -1),
    ],
)
def test_a_bad_retention_setting_is_named_and_nothing_expires(cli, lake, where, name, value):
    aged = Aged(cli, lake, lake.create())
    with aged.edit() as metadata:
        metadata["properties"]["history.expire.max-snapshot-age-ms"] = "1"
        (metadata["properties"] if where == "table" else metadata["refs"]["main"])[name] = value
    before = files_below(aged.folder)

    assert name in cli.run("expire-snapshots", aged.folder, status=1)["failMessage"]
    assert files_below(aged.folder) == before


def test_each_flink_jobs_newest_checkpoint_is_held_until_its_retention_lapses(cli, lake, table):
    append(table, checkpoint(JOB_A, 1), checkpoint(JOB_A, 2), checkpoint(JOB_B, 1), checkpoint(JOB_B, 2), {}, {})
    aged = Aged(cli, lake, table)

    # Flink finds its checkpoint by walking back from the head, so the snapshots on the way stay too.
    assert aged.expire() == [1, 2, 3, 4, 5]
    assert f"Flink job {JOB_A}" in aged.summary["holds"]
    assert aged.expire(EXPIRE_ALL | {FLINK_RETENTION: "3d"}) == [3, 4, 5]
    assert aged.summary["holds"] == f"2 kept for the newest checkpoint of Flink job {JOB_B}"
    assert aged.expire(EXPIRE_ALL | {FLINK_RETENTION: "2d"}) == [5]
    assert "holds" not in aged.summary


def test_flinks_temporary_manifests_and_their_files_are_held_until_the_retention_lapses(cli, lake, table):
    append(table, checkpoint(JOB_A, 1))
    # An append that is then forgotten gives a manifest and a data file that nothing names.
    append(table, {})
    folder = lake.to_filesystem(table)
    with edit_metadata(head_file(folder)) as metadata:
        forgotten = metadata["snapshots"].pop()
        metadata["snapshot-log"].pop()
        metadata["current-snapshot-id"] = metadata["refs"]["main"]["snapshot-id"] = space_out_by_days(metadata)[0]
    uncommitted = local(live_entries(forgotten)[0]["file_path"])
    of_held_job, of_new_job, of_dead_job = (
        shutil.copy(local(manifests_of(forgotten)[0]), folder / f"metadata/{job}-{'0' * 32}-00000-0-2-00001.avro")
        for job in (JOB_A, JOB_B, JOB_C)
    )
    backdate(folder)
    backdate(of_new_job, days=5)

    assert cli.run("clean-orphan-files", folder)["summary"]["files-kept-flink"] == "3"
    assert [file.exists() for file in (uncommitted, of_held_job, of_new_job, of_dead_job)] == [True, True, True, False]

    cli.run("clean-orphan-files", folder, settings={FLINK_RETENTION: "1h"})
    assert_tidy(head_file(folder))
    assert list(read_snapshots(load_folder(folder)).values()) == [[0]]


def test_the_last_commit_that_was_not_maintenance_is_held(cli, lake, table):
    marks = ["OPTIMIZE", "DATA_EXPIRATION", "CLEAN_DANGLING_DELETE"]
    append(table, {"snapshot.producer": "OPTIMIZE"}, {}, {}, *({"snapshot.producer": mark} for mark in marks))
    aged = Aged(cli, lake, table)

    assert aged.expire() == [2, 3, 4, 5]
    assert aged.summary["holds"] == "3 kept for the last commit that was not maintenance"
