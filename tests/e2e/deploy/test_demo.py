"""`icesweep demo`, checked by PyIceberg."""

import json
from pathlib import Path

from pyiceberg.table import StaticTable

from harness.product import Cli
from harness.tables import files_below, head_file, load_folder, read_snapshots
from harness.tidy import assert_tidy, expire


def measure(folder):
    """What the demo should report about the table as it is now."""
    table, files = load_folder(folder), files_below(folder)
    return {
        "metadataFile": str(head_file(folder)),
        "snapshots": len(table.snapshots()),
        "files": len(files),
        "bytes": sum(file.stat().st_size for file in files),
        "rows": table.scan().to_arrow().num_rows,
        "dataFiles": len(list(table.scan().plan_files())),
    }


def test_the_figures_are_true_and_the_record_accounts_for_them(tmp_path):
    outcome = Cli().json("demo", "--dir", tmp_path)
    before, after, processes = outcome["before"], outcome["after"], outcome["processes"]
    folder = Path(outcome["table"])

    assert after == measure(folder)
    assert after["rows"] == before["rows"] and after["snapshots"] < before["snapshots"]
    left = read_snapshots(load_folder(folder))
    assert len(StaticTable.from_metadata(before["metadataFile"]).snapshots()) == before["snapshots"]
    assert load_folder(folder).refs()["audit"].snapshot_id in left

    record = Cli("--data-dir", tmp_path / "record")
    assert before["dataFiles"] > after["dataFiles"] == 1
    assert [(each["processType"], each["status"]) for each in processes] == [
        ("REWRITE-DATA-FILES", "SUCCESS"),
        ("EXPIRE-SNAPSHOTS", "SUCCESS"),
        ("CLEAN-ORPHAN-FILES", "SUCCESS"),
    ]
    deleted = [file for each in processes[1:] for file in record.files(each["processId"])]
    # The rewrite adds a data file, a manifest and a list, and each commit a metadata file.
    added = sorted(files_below(folder), key=lambda file: (file.suffix != ".text", file.stat().st_mtime))[-5:]
    assert len(deleted) == before["files"] + len(added) - after["files"]
    freed = sum(int(file["sizeBytes"]) for file in deleted)
    assert freed == before["bytes"] + sum(file.stat().st_size for file in added) - after["bytes"]


def test_no_clean_leaves_a_messy_table_to_clean_yourself(cli, tmp_path):
    outcome = Cli().json("demo", "--no-clean", "--dir", tmp_path / "new")
    folder = Path(outcome["table"])
    assert (outcome["before"], outcome["after"], outcome["processes"]) == (measure(folder), None, [])
    before = read_snapshots(load_folder(folder))

    expire(cli, folder)
    every_orphan = {"clean-orphan-file.min-existing-time-minutes": 0, "safety.min-orphan-age": 0}
    assert cli.run("clean-orphan-files", folder, settings=every_orphan)["summary"]["files-deleted"] != "0"

    after = read_snapshots(load_folder(folder))
    assert len(after) == 2 and after.items() <= before.items()
    assert_tidy(head_file(folder))


def test_it_prints_before_and_after_and_the_process_rows(tmp_path):
    lines = Cli()("demo", "--dir", tmp_path).stdout.splitlines()

    assert [line.split()[0] for line in lines[1:3]] == ["before", "after"]
    assert sum("SUCCESS" in line for line in lines) == 3


def test_a_folder_that_is_not_empty_is_refused(tmp_path):
    (tmp_path / "mine").touch()

    assert "is not empty" in Cli()("demo", "--dir", tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "mine"]


def test_the_failover_demo_finishes_the_job_on_the_survivors(tmp_path):
    done = Cli()("-o", "json", "demo", "--failover", "--dir", tmp_path)
    outcome = json.loads(done.stdout)
    [process], folder = outcome["processes"], Path(outcome["table"])

    lost, *_, last = process["attempts"]
    assert (lost["outcome"], last["outcome"]) == ("LEASE_LOST", "SUCCEEDED") and lost["workerId"] != last["workerId"]
    assert f"kill -9 {lost['workerId']}" in done.stderr and "owns 16 buckets" in done.stderr
    assert outcome["after"] == measure(folder) and not list(folder.glob("data/failed-*"))
    assert int(process["summary"]["files-deleted"]) == outcome["before"]["files"] - outcome["after"]["files"]
    assert len(read_snapshots(load_folder(folder))) == outcome["before"]["snapshots"]
