"""Each of a coordinator's background duties runs apart from the others."""

from contextlib import closing

from harness.ha_cluster import Cluster, story
from harness.tables import gate_on, local, plant
from harness.waiting import wait_for

WAITING_FOR_SCHEDULES = """
    SELECT pid FROM pg_locks
    WHERE NOT granted
      AND relation = 'table_schedule'::regclass
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def test_a_lost_lease_is_recovered_while_scheduling_is_stuck(postgres, lake, tmp_path):
    database, table = postgres.new_database(), lake.create()
    orphan = plant(local(table.location()) / "data/orphan.parquet")
    with Cluster(database.url, tmp_path, "--lease-ttl", "3s") as cluster:
        node = cluster.coordinator()
        worker = cluster.worker(node)
        lake.register(node.cli)
        with gate_on(table) as gate, closing(postgres.connect(database.name)) as blocker:
            process_id = node.cli.run("clean-orphan-files", "lake.db.t", "--no-wait")["processId"]
            gate.wait_for_reader()

            blocker.cursor().execute("BEGIN; LOCK TABLE table_schedule")
            stuck = wait_for("the search for due schedules to block", lambda: database.sql(WAITING_FOR_SCHEDULES))
            worker.kill()

            assert node.cli.wait_for_status(process_id, "PENDING")["retryNumber"] == 1
            assert database.sql(WAITING_FOR_SCHEDULES) == stuck
            gate.open()

        successor = cluster.worker(node)
        process = node.cli.wait_for_status(process_id, "SUCCESS")
        assert story(process) == [(worker.node_id, "LEASE_LOST"), (successor.node_id, "SUCCEEDED")]
        assert not orphan.exists()
