"""The current build opens what each release stored, and carries on with the work that it left."""

import json
import threading
from dataclasses import dataclass

import pytest

from harness.http_proxy import HttpProxy
from harness.minio import Minio
from harness.product import Cli
from harness.release import RELEASES, pinned_releases
from harness.release.lake import PortableLake
from harness.release.stores import STORES, DataDirectory, ServerDatabase
from harness.tables import EXPIRE_ALL, read_snapshots
from harness.waiting import wait_for

# The rows of each table's three snapshots, as they were written.
WRITTEN = [list(range(10)), [], list(range(10, 20))]
EXPIRED = WRITTEN[-1:]


@dataclass
class Upgrade:
    store: str
    cli: Cli
    lake: PortableLake
    # What the release answered to each command, and what this build did before it could reach the lake.
    released: dict
    answers: dict
    processes: dict
    keys_before: set

    def part(self, name):
        """A recorded process's id, its table, and the keys in its journal."""
        process = self.processes[name]
        files = self.released[f"process files {process['id']}"]["files"]
        return process["id"], process["table"], {self.lake.bucket.key(file["path"]) for file in files}

    def states(self, process_id):
        return self.lake.recorded(self.cli, {"processId": process_id})

    def rows(self, table):
        return list(read_snapshots(self.lake.table(table)).values())

    def gone(self, table):
        folder = f"{self.lake.bucket.key(self.lake.table(table).location())}/"
        return {key for key in self.keys_before if key.startswith(folder)} - self.lake.bucket.keys(folder)


@pytest.fixture(scope="module", params=[f"{release}/{store}" for release in pinned_releases() for store in STORES])
def upgrade(request, tmp_path_factory):
    """The tests share it, and each has tables of its own."""
    recording, work = RELEASES / request.param, tmp_path_factory.mktemp("upgrade")
    if recording.name == "data-dir":
        store = DataDirectory(work / "data-dir")
    else:
        store = ServerDatabase(request.getfixturevalue(recording.name).new_database())
    store.fill_from(recording)
    expected = json.loads((recording / "expected.json").read_text())
    has_looked = threading.Event()

    def hold_until_then(_):
        has_looked.wait()

    with Minio() as minio, HttpProxy(minio.url, hold_until_then) as proxy:
        lake = PortableLake(work, minio.url, proxy)
        lake.fill_from(recording)
        keys = lake.bucket.keys()
        with store.serving(work, lake.variables()) as cli:
            try:
                answers = {command: cli.json(*command.split()) for command in expected["answers"]}
            finally:
                has_looked.set()
            yield Upgrade(recording.name, cli, lake, expected["answers"], answers, expected["processes"], keys)


def without_new_fields(answer, released):
    if isinstance(answer, dict) and isinstance(released, dict):
        return {key: without_new_fields(answer[key], released[key]) for key in released if key in answer}
    if isinstance(answer, list) and isinstance(released, list) and len(answer) == len(released):
        return list(map(without_new_fields, answer, released))
    return answer


def test_catalogs_policies_schedules_pauses_and_history_are_all_there(upgrade):
    for command, released in upgrade.released.items():
        assert without_new_fields(upgrade.answers[command], released) == released, command


def test_a_request_id_still_gives_its_process(upgrade):
    process_id, table, _ = upgrade.part("with-request-id")
    again = upgrade.cli.run("expire-snapshots", table, "--request-id=pinned", settings=EXPIRE_ALL)
    assert again["processId"] == process_id


def test_a_sweeps_trash_is_restored(upgrade):
    process_id, table, keys = upgrade.part("trashed-sweep")
    assert len(keys) == 2 and not keys & upgrade.lake.bucket.keys()
    upgrade.cli("process", "restore", process_id)
    assert upgrade.states(process_id) == dict.fromkeys(keys, "RESTORED")
    assert sorted(map(upgrade.lake.bucket.get, keys)) == [b"data/orphan.parquet", b"metadata/orphan.avro"]
    assert upgrade.rows(table) == WRITTEN


def test_an_expirys_trash_is_restored_and_its_snapshots_read_again(upgrade):
    process_id, table, keys = upgrade.part("trashed-expiry")
    assert keys and not keys & upgrade.lake.bucket.keys()
    summary = upgrade.cli.json("process", "restore", process_id)["summary"]
    assert upgrade.states(process_id) == dict.fromkeys(keys, "RESTORED")
    assert list(read_snapshots(upgrade.lake.load(summary["metadata-file"])).values()) == WRITTEN
    assert upgrade.rows(table) == EXPIRED


@pytest.mark.parametrize("part, rows_after", [("planned-sweep", WRITTEN), ("planned-expiry", EXPIRED)])
def test_a_saved_plan_is_applied(part, rows_after, upgrade):
    process_id, table, keys = upgrade.part(part)
    assert keys and upgrade.rows(table) == WRITTEN
    applied = upgrade.cli.json("process", "apply", process_id)
    assert upgrade.states(applied["processId"]) == dict.fromkeys(keys, "DELETED")
    assert upgrade.gone(table) == keys
    assert upgrade.rows(table) == rows_after


def test_the_next_job_finishes_an_unsettled_batch(upgrade):
    process_id, table, keys = upgrade.part("unsettled")
    assert keys and not upgrade.gone(table)
    # Its snapshots have gone already, so only the journal can tell an expiry of these files.
    upgrade.cli.run("expire-snapshots", table)
    assert upgrade.states(process_id) == dict.fromkeys(keys, "DELETED")
    assert upgrade.gone(table) == keys
    assert upgrade.rows(table) == EXPIRED


def test_the_running_job_and_the_one_behind_it_finish(upgrade):
    (running, table, keys), (queued, *_) = upgrade.part("running"), upgrade.part("queued")
    process = upgrade.cli.wait_for_status(running, "SUCCESS")
    # A data directory's locks prove a death, so no lease need lapse.
    first = "HANDED_BACK" if upgrade.store == "data-dir" else "LEASE_LOST"
    assert [process["attempts"][end]["outcome"] for end in (0, -1)] == [first, "SUCCEEDED"]
    assert (process["summary"]["snapshots-expired"], process["summary"]["files-deleted"]) == ("2", str(len(keys)))
    assert upgrade.states(running) == dict.fromkeys(keys, "DELETED")

    upgrade.cli.wait_for_status(queued, "SUCCESS")
    orphans = set(upgrade.states(queued))
    assert sorted(key.rpartition("/")[2] for key in orphans) == ["orphan.avro", "orphan.parquet"]
    assert upgrade.gone(table) == keys | orphans
    assert upgrade.rows(table) == EXPIRED


def test_the_pause_holds_and_then_the_schedule_runs_with_its_policy(upgrade):
    cli, table = upgrade.cli, "lake.db.paused"
    assert "until the upgrade is done" in cli("run", "expire-snapshots", table, status=1).stderr
    assert upgrade.rows(table) == WRITTEN
    cli("cluster", "resume", "--table", table)

    def expiries():
        done = cli.processes("--table", table, "--status=success")
        return [process for process in done if process["summary"].get("snapshots-expired") == "2"]

    [expiry] = wait_for("the scheduled expiry", expiries)
    assert expiry["scheduled"] and upgrade.gone(table) == set(upgrade.states(expiry["processId"]))
    assert upgrade.rows(table) == EXPIRED
