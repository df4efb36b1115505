"""The main job on each server that can hold the process record."""

from harness.product import coordinator, worker
from harness.tables import EXPIRE_ALL, local, plant, read_snapshots


def test_both_actions_run_and_leave_amoros_columns(database, lake, tmp_path):
    table = lake.create()
    orphan = plant(local(table.location()) / "data/orphan.parquet")
    with coordinator(database.url, tmp_path / "coordinator.log") as node, worker(node.url, tmp_path / "worker.log"):
        lake.register(node.cli)
        expiry = node.cli.run("expire-snapshots", "lake.db.t", settings=EXPIRE_ALL)
        sweep = node.cli.run("clean-orphan-files", "lake.db.t")

    assert not orphan.exists()
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
    assert (expiry["summary"]["snapshots-expired"], sweep["summary"]["orphan-data-files-cleaned"]) == ("2", "1")
    assert database.sql(
        """SELECT process_id, process_type, status, process_stage, execution_engine, retry_number, table_name
           FROM table_process JOIN table_identifier USING (table_id)
           WHERE finish_time >= create_time ORDER BY create_time"""
    ) == [
        (int(expiry["processId"]), "EXPIRE-SNAPSHOTS", "SUCCESS", "default", "local", 0, "t"),
        (int(sweep["processId"]), "CLEAN-ORPHAN-FILES", "SUCCESS", "default", "local", 0, "t"),
    ]
