"""`table verify` and `table explain`, held against the disk."""

import pytest

from harness.effects import error_line, plant_orphan, size_of, untouched
from harness.tables import EXPIRE_ALL, backdate, files_below, local, read_snapshots, rows

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"


@pytest.fixture
def table(lake, cli):
    """Its last two snapshots share a data file and a manifest."""
    table = lake.create()
    table.append(rows([20]))
    backdate(lake.warehouse)
    lake.register(cli)
    return table


def data_files(table, snapshot):
    return {local(task.file.file_path) for task in table.scan(snapshot_id=snapshot.snapshot_id).plan_files()}


def manifests(table, snapshot):
    return {local(manifest.manifest_path) for manifest in snapshot.manifests(table.io)}


def needed_by(table, snapshot):
    return {local(snapshot.manifest_list)} | manifests(table, snapshot) | data_files(table, snapshot)


def explain(cli, settings=EXPIRE_ALL):
    found = cli.json("table", "explain", "lake.db.t", *(f"--set={key}={value}" for key, value in settings.items()))
    shares = {f"{share['holder']} {share['name']}".strip(): share for share in found["shares"]}
    return found, {name: (int(share["fileCount"]), int(share["sizeBytes"])) for name, share in shares.items()}


def tally(files):
    return len(files), size_of(files)


def test_a_sound_table_verifies_and_orphans_do_not_count(table, lake, cli):
    plant_orphan(table)
    with untouched(lake.warehouse):
        found = cli.json("table", "verify", "lake.db.t")
    needed = set().union(*(needed_by(table, snapshot) for snapshot in table.snapshots()))
    assert (found["snapshotCount"], found["fileCount"], found["damagedFileCount"]) == ("4", str(len(needed)), "0")


@pytest.mark.parametrize("damage", ["missing", "cut short"])
@pytest.mark.parametrize("kind", ["old data", "data", "manifest", "manifest list"])
def test_verify_names_a_damaged_file_and_the_snapshots_that_it_breaks(kind, damage, table, cli):
    first, _, third, _ = table.snapshots()
    [file] = {
        "old data": data_files(table, first),
        "data": data_files(table, third),
        "manifest": manifests(table, third) & manifests(table, table.current_snapshot()),
        "manifest list": {local(third.manifest_list)},
    }[kind]
    broken = sorted(str(each.snapshot_id) for each in table.snapshots() if file in needed_by(table, each))
    if damage == "missing":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:-20])

    found = cli.json("table", "verify", "lake.db.t", status=1)
    [damaged] = found["damagedFiles"]
    assert damaged["path"] == str(file) and (damaged["problem"] == "missing") == (damage == "missing")
    assert sorted(damaged["snapshotIds"]) == sorted(found["brokenSnapshotIds"]) == broken
    done = cli("table", "verify", "lake.db.t", status=1)
    assert str(file) in done.stdout and f"{len(broken)} of its 4 snapshots" in error_line(done)


def test_explain_accounts_for_every_byte_and_foretells_what_a_cleanup_frees(table, lake, cli):
    folder = local(table.location())
    plant_orphan(table, "trashed", size=7)
    cli.run(SWEEP, "lake.db.t", settings={"trash.retention": "7d"})
    plant_orphan(table, "old", size=1_000)
    plant_orphan(table, "young", days=1, size=50)
    current = needed_by(table, table.current_snapshot())
    history = set().union(*(needed_by(table, snapshot) for snapshot in table.snapshots())) - current
    always = {
        "current": tally(current),
        "metadata": tally(list(folder.glob("metadata/*.metadata.json"))),
        "orphans": (1, 1_000),
        "young-orphans": (1, 50),
        "trash": (1, 7),
    }

    with untouched(lake.warehouse):
        by_default, shares = explain(cli, {})
        assert shares == always | {"history": tally(history)} and by_default["reclaimableBytes"] == "1000"
        found, shares = explain(cli)
        assert shares == always | {"expirable": tally(history)}
    assert int(found["totalBytes"]) == int(by_default["totalBytes"]) == size_of(files_below(folder))

    sizes = {file: file.stat().st_size for file in files_below(folder)}
    runs = [cli.run(action, "lake.db.t", settings=EXPIRE_ALL) for action in [EXPIRE, SWEEP]]
    freed = sum(size for file, size in sizes.items() if not file.exists())
    assert int(found["reclaimableBytes"]) == freed == sum(int(run["summary"]["bytes-freed"]) for run in runs)
    assert explain(cli)[0]["reclaimableBytes"] == "0"
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 21))]


def test_explain_names_each_tag_branch_and_flink_job_that_holds_bytes(table, cli):
    tagged, _, branched, _ = table.snapshots()
    table.manage_snapshots().create_tag(tagged.snapshot_id, "audit").create_branch(branched.snapshot_id, "dev").commit()
    table.append(rows([21]), snapshot_properties={"flink.job-id": "job7", "flink.max-committed-checkpoint-id": "1"})
    table.overwrite(rows([22]))
    # Flink finds its checkpoint by walking back from the head, so the snapshot between them is held too.
    *_, checkpoint, between, _ = table.snapshots()
    held = needed_by(table, checkpoint) | needed_by(table, between)

    found, shares = explain(cli)
    assert shares["tag audit"] == tally(needed_by(table, tagged))
    assert shares["branch dev"] == tally(needed_by(table, branched))
    assert shares["flink-hold job7"] == tally(held - needed_by(table, branched))
    assert int(found["totalBytes"]) == size_of(files_below(local(table.location())))
    assert "tag audit" in cli("table", "explain", "lake.db.t", "--set", "snapshot.keep.duration=0").stdout
    assert cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]["bytes-freed"] == found["reclaimableBytes"]


@pytest.mark.parametrize("obstacle", ["gc.enabled", "lake.db.twin"])
def test_explain_promises_nothing_where_a_cleanup_would_not_run(obstacle, table, lake, cli):
    plant_orphan(table)
    if obstacle == "gc.enabled":
        table.transaction().set_properties({"gc.enabled": "false"}).commit_transaction()
    else:
        lake.create("twin", location=local(table.location()))
        cli("catalog", "sync")
    found, shares = explain(cli)
    assert found["reclaimableBytes"] == "0" and obstacle in found["note"] and "current" in shares
