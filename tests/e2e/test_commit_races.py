"""An expiry's commit to a SQL catalog, raced by a writer or left without an answer."""

import pytest

from harness.effects import error_line
from harness.product import serve
from harness.tables import EXPIRE_ALL, Lake, files_below, gate_on, local, read_snapshots
from harness.tidy import assert_tidy, expire, sweep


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
