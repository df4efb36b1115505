"""A table that has not changed costs nothing, and still gets every cleanup that falls due."""

import pytest

from harness.effects import plant_orphan
from harness.fleet import Clock, set_policy, small_table
from harness.product import serve
from harness.tables import DAY, backdate, read_snapshots, rows
from harness.waiting import wait_for

SWEEP, EXPIRE, TABLE = "clean-orphan-files", "expire-snapshots", "lake.db.t"
KEEP = "snapshot.keep.duration"
SWEEPS = {"clean-orphan-file.enabled": "true", f"{SWEEP}.interval": "1s"}
EXPIRIES = {"table-expire.enabled": "true", f"{EXPIRE}.interval": "1s"}
DATA_EXPIRIES = {
    "data-expire.enabled": "true",
    "expire-data.interval": "1s",
    "data-expire.field": "id",
    "data-expire.level": "file",
    "data-expire.base-on-rule": "CURRENT_TIME",
}
TAGS = {"tag.auto-create.enabled": "true", "auto-create-tags.interval": "1s"}
DANGLING = {"clean-dangling-delete-files.enabled": "true", "clean-dangling-delete-files.interval": "1s"}


@pytest.fixture
def node(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--discovery-interval", "1s") as node:
        yield node


def wait_for_idle_run(cli):
    def is_idle(process):
        return process["summary"].get("files-planned", "0") == process["summary"].get("snapshots-planned", "0") == "0"

    wait_for(
        "a run with nothing to do", lambda: any(map(is_idle, cli.processes("--table", TABLE, "--status", "success")))
    )


def test_an_unchanged_table_costs_no_request_and_no_history_even_after_a_restart(s3_lake, lake, node):
    cli = node.cli
    s3_lake.create()
    s3_lake.register(cli)
    clock = Clock(lake, cli)
    # Too long ago for any row, and too short a delay for any tag.
    idle = {"data-expire.retention-time": "36500d", "tag.auto-create.trigger.period": "monthly"}
    set_policy(cli, "lake", SWEEPS | EXPIRIES | DATA_EXPIRIES | TAGS | DANGLING | idle)

    def actions():
        return {process["processType"] for process in cli.processes("--table", TABLE, "--status", "success")}

    wait_for("every action to run", lambda: len(actions()) == 5, interval=0.2)
    clock.wait()
    assert any(request.path.endswith(".avro") for request in s3_lake.proxy.requests)
    history = cli.processes("--table", TABLE)
    s3_lake.proxy.requests.clear()

    set_policy(cli, "clock", {KEEP: "9d"})
    clock.wait()
    node.terminate()
    node.start()
    node.wait_for_log("coordinator started")
    clock.wait(3)
    assert [request.target for request in s3_lake.proxy.requests] == []
    assert cli.processes("--table", TABLE) == history


@pytest.mark.parametrize("change", ["commit", "policy", "property"])
def test_a_change_wakes_a_table(change, lake, node):
    table = lake.create()
    lake.register(node.cli)
    set_policy(node.cli, "lake", EXPIRIES | {KEEP: 0, "snapshot.keep.min-count": 3})
    wait_for_idle_run(node.cli)
    first = table.snapshots()[0].snapshot_id
    if change == "commit":
        table.append(rows([20]))
    elif change == "policy":
        set_policy(node.cli, "lake.db.*", {"snapshot.keep.min-count": 2})
    else:
        table.transaction().set_properties({"snapshot.keep.min-count": "2"}).commit_transaction()
    wait_for("the expiry", lambda: not table.refresh().snapshot_by_id(first))
    assert len(read_snapshots(table)) == (3 if change == "commit" else 2)


def test_a_commit_wakes_a_table_whose_catalog_lists_no_pointers(lake, node):
    folder = lake.create_in_folder(properties=SWEEPS)
    node.cli("catalog", "add", "lake", "--type", "filesystem", "--warehouse", lake.warehouse)
    wait_for_idle_run(node.cli)
    orphan = folder / "data/orphan.parquet"
    orphan.write_text("x")
    backdate(orphan)
    node.cli.run(EXPIRE, TABLE, settings={KEEP: 0})
    wait_for("the sweep", lambda: not orphan.exists())


def test_a_run_that_is_asked_for_always_looks(lake, node):
    table = small_table(lake, "db.t", SWEEPS, filled=True)
    lake.register(node.cli)
    wait_for_idle_run(node.cli)
    orphan = plant_orphan(table)
    node.cli.run(SWEEP, TABLE)
    assert not orphan.exists()


def test_a_dry_run_or_a_run_with_other_settings_does_not_put_a_schedule_to_rest(lake, cli, tmp_path):
    table = lake.create(properties=EXPIRIES | {KEEP: "0"})
    lake.register(cli)
    cli.run(EXPIRE, TABLE, "--dry-run")
    cli.run(EXPIRE, TABLE, settings={KEEP: "9d"})
    with serve(tmp_path / "data-dir", tmp_path / "serve.log"):
        wait_for("the expiry", lambda: len(table.refresh().snapshots()) == 1)


def test_whatever_comes_of_age_wakes_its_table(lake, node):
    """Each is a few seconds short of its age, so the first run usually finds nothing. No table changes after that."""
    snapshots = lake.create("snapshots", EXPIRIES | {KEEP: "6s"})
    tagged = small_table(lake, "db.tagged", EXPIRIES, filled=True)
    tagged.manage_snapshots().create_tag(tagged.current_snapshot().snapshot_id, "brief", max_ref_age_ms=6_000).commit()
    data = small_table(lake, "db.data", DATA_EXPIRIES | {"data-expire.retention-time": "6s"})
    data.append(rows([tagged.current_snapshot().timestamp_ms]))
    young = plant_orphan(small_table(lake, "db.young", SWEEPS, filled=True), days=3 - 6 / DAY)
    brief = {"clean-orphan-file.min-existing-time-minutes": "5s"}
    late = small_table(lake, "db.t", SWEEPS | brief, filled=True)
    lake.register(node.cli, "-p", "safety.min-orphan-age=0")
    wait_for_idle_run(node.cli)
    # A writer that crashes leaves files behind, and no commit.
    unseen = plant_orphan(late, days=0)

    wait_for("old snapshots to go", lambda: len(snapshots.refresh().snapshots()) == 1)
    wait_for("the tag to go", lambda: "brief" not in tagged.refresh().refs())
    wait_for("old rows to go", lambda: data.refresh().scan().to_arrow().num_rows == 0)
    wait_for("orphans to go", lambda: not young.exists() and not unseen.exists())
    assert list(read_snapshots(snapshots).values()) == [list(range(10, 20))]
    assert list(read_snapshots(late).values()) == [list(range(10))]
    for name in ["snapshots", "tagged", "data", "young"]:
        assert len(node.cli.processes("--table", f"lake.db.{name}")) <= 5, name
