"""Commits that race a cleanup, and an expiry's commit that is left without an answer."""

from contextlib import closing

import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import parquet_file_to_data_file

from harness.effects import error_line
from harness.product import coordinator, serve, worker
from harness.tables import EXPIRE_ALL, Lake, backdate, files_below, gate_on, local, read_snapshots, rows
from harness.tidy import assert_tidy, expire, sweep
from harness.waiting import wait_for


@pytest.mark.parametrize("kind", ["tag", "branch"])
def test_a_ref_made_between_plan_and_commit_survives_with_its_files(lake, tmp_path, kind):
    table = lake.create()
    before = read_snapshots(table)
    first, _, last = before
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as server:
        lake.register(server.cli)
        with gate_on(table) as gate:
            process = server.cli.run("expire-snapshots", "lake.db.t", "--no-wait", settings=EXPIRE_ALL)
            gate.wait_for_reader()
            getattr(table.manage_snapshots(), f"create_{kind}")(first, "late").commit()
        summary = server.cli.wait_for_status(process["processId"], "SUCCESS")["summary"]
        assert server.cli.json("table", "show", "lake.db.t")["snapshotCount"] == "2"

    assert (summary["snapshots-planned"], summary["snapshots-expired"]) == ("2", "1")
    assert read_snapshots(table.refresh()) == {first: before[first], last: before[last]}
    assert table.refs()["late"].snapshot_id == first
    assert_tidy(local(table.metadata_location))


def test_nothing_is_deleted_until_a_commit_is_known_to_have_landed(postgres, cli, tmp_path):
    database = postgres.new_database()
    lake = Lake(tmp_path / "lake", database.url.replace("postgresql:", "postgresql+psycopg2:"))
    table = lake.create()
    folder, before = local(table.location()), read_snapshots(table)
    files = files_below(folder)
    lake.register(cli)
    database.sql("""
        CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END';
        CREATE TRIGGER hang_up BEFORE UPDATE ON iceberg_tables FOR EACH ROW EXECUTE FUNCTION hang_up()""")

    failed = cli("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0", status=1)
    assert "may or may not land" in error_line(failed)
    sweep(cli, "lake.db.t", folder)
    assert files_below(folder) >= files and read_snapshots(table.refresh()) == before

    database.sql("DROP TRIGGER hang_up ON iceberg_tables")
    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    sweep(cli, "lake.db.t", folder)
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
    assert_tidy(local(table.metadata_location))


@pytest.mark.parametrize(("retention", "report"), [("7d", "1 restored from the trash"), ("0", "1 LOST")])
def test_a_commit_after_the_last_check_fails_the_job_and_pauses_the_table(postgres, lake, tmp_path, retention, report):
    table, database = lake.create(), postgres.new_database()
    late = local(table.location()) / "data/late.parquet"
    pq.write_table(rows([99]), late)
    backdate(late)
    data_file = parquet_file_to_data_file(table.io, table.metadata, f"file://{late}")
    with coordinator(database.url, tmp_path / "coordinator.log") as node, worker(node.url, tmp_path / "worker.log"):
        cli = node.cli
        lake.register(cli)
        # Holds the job between its deletes and their settlement, for as long as this test has the lock.
        database.sql("""
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
            CREATE TRIGGER hold BEFORE UPDATE ON journal_batch FOR EACH ROW EXECUTE FUNCTION hold()""")
        with closing(postgres.connect(database.name)) as holder:
            holder.cursor().execute("SELECT pg_advisory_lock(1)")
            process = cli.run("clean-orphan-files", "lake.db.t", "--no-wait", settings={"trash.retention": retention})
            wait_for("the file to go", lambda: not late.exists())
            with table.transaction() as commit, commit.update_snapshot().fast_append() as append:
                append.append_data_file(data_file)

        message = cli.wait_for_status(process["processId"], "FAILED")["failMessage"]
        assert str(late) in message and report in message
        assert late.exists() == (retention != "0")
        cli("table", "verify", "lake.db.t", status=0 if late.exists() else 1)
        assert process["processId"] in cli("run", "clean-orphan-files", "lake.db.t", status=1).stderr
        assert cli.json("cluster", "resume", "--table", "lake.db.t")["pauses"] == []
