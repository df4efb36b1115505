"""Damage is remembered and holds expiry, unless only expiring snapshots have it."""

import io

import pyarrow.parquet as pq
import pytest

from harness.effects import plant_orphan, untouched
from harness.fleet import tables
from harness.product import serve
from harness.s3_lake import ANY_AGE
from harness.s3_protocol import error
from harness.tables import EXPIRE_ALL, backdate, local, read_snapshots, rows
from harness.tidy import assert_tidy
from harness.waiting import wait_for
from harness.web import metrics

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
NEWEST_ROWS = list(range(10, 20))


def data_file(table, snapshot=None):
    [task] = table.scan(snapshot_id=snapshot and snapshot.snapshot_id).plan_files()
    return local(task.file.file_path)


def damage(cli, name="lake.db.t"):
    shown = cli.json("table", "show", name)
    assert shown["unhealthy"] == bool(shown["damage"]) == ("damageTime" in shown)
    return shown["damage"]


def assert_expiry_is_held(cli, table, name="lake.db.t"):
    with untouched(local(table.location())):
        message = cli.run(EXPIRE, name, settings=EXPIRE_ALL, status=1)["failMessage"]
    assert "damaged" in message and "table verify" in message and "safety.expire-when-damaged=true" in message


FINDERS = {
    "verify": lambda cli: cli("table", "verify", "lake.db.t", status=1),
    "sweep": lambda cli: cli.run(SWEEP, "lake.db.t", status=1),
    "explain": lambda cli: cli("table", "explain", "lake.db.t"),
}


@pytest.mark.parametrize("finder", FINDERS)
def test_a_missing_file_holds_expiry_until_a_verification_finds_the_head_whole(lake, cli, finder):
    table = lake.create()
    file = data_file(table)
    contents = file.read_bytes()
    file.unlink()
    lake.register(cli)

    FINDERS[finder](cli)

    assert damage(cli) == f"{file} is missing" and f"damaged: {file}" in cli("table", "list").stdout
    assert_expiry_is_held(cli, table)
    file.write_bytes(contents)
    assert_expiry_is_held(cli, table)
    cli("table", "verify", "lake.db.t")
    assert not damage(cli)
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]


def test_a_rollback_to_the_last_whole_snapshot_ends_the_hold(lake, cli):
    table = lake.create()
    data_file(table).unlink()
    lake.register(cli)
    cli("table", "verify", "lake.db.t", status=1)
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit()

    cli("table", "verify", "lake.db.t", status=1)

    assert not damage(cli)
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10))]


def test_damage_shows_everywhere_and_follows_a_rename_and_only_an_operator_overrides_it(lake, tmp_path):
    table = lake.create(properties={"safety.expire-when-damaged": "true"})
    lake.create("whole")
    data_file(table).write_bytes(b"cut")
    with serve(tmp_path / "data-dir", tmp_path / "log") as node:
        cli = node.cli
        lake.register(cli)
        cli("table", "verify", "lake.db.t", status=1)
        table = lake.catalog.rename_table("db.t", "db.u")
        cli("catalog", "sync")

        assert {name: "3 bytes long" in each["damage"] for name, each in tables(cli).items()} == {
            "lake.db.u": True,
            "lake.db.whole": False,
        }
        assert metrics(node.http_address)["tables_damaged"] == 1
        assert_expiry_is_held(cli, table, "lake.db.u")
        summary = cli.run(EXPIRE, "lake.db.u", settings=EXPIRE_ALL | {"safety.expire-when-damaged": "true"})["summary"]
        assert summary["snapshots-expired"] == "2" and damage(cli, "lake.db.u")


def test_a_whole_file_whose_size_was_recorded_wrongly_holds_nothing(lake, cli):
    table = lake.create()
    file = data_file(table)
    pq.write_table(pq.read_table(file), file, compression="none", write_statistics=False)
    lake.register(cli)
    assert "bytes long" in cli("table", "verify", "lake.db.t", status=1).stdout and not damage(cli)
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]


def test_a_damaged_branch_holds_expiry_too(lake, cli):
    table = lake.create()
    first = table.snapshots()[0]
    table.manage_snapshots().create_branch(first.snapshot_id, "audit").commit()
    data_file(table, first).unlink()
    lake.register(cli)
    cli.run(SWEEP, "lake.db.t", status=1)
    assert_expiry_is_held(cli, table)


def test_the_trash_of_a_damaged_table_is_not_emptied(lake, cli):
    table = lake.create()
    plant_orphan(table)
    lake.register(cli)
    cli.run(SWEEP, "lake.db.t", settings={"trash.retention": "1s"})
    data_file(table).unlink()
    cli("table", "verify", "lake.db.t", status=1)
    with untouched(local(table.location())):
        held = wait_for("the trash to lapse", lambda: cli.run("purge-trash", "lake.db.t")["summary"].get("held"))
    assert "damaged" in held


@pytest.mark.parametrize("loss", ["list", "corrupt list", "manifest", "data file"])
def test_damage_that_only_expiring_snapshots_have_holds_nothing(lake, cli, loss):
    table = lake.create()
    first = table.snapshots()[0]
    lost = local(first.manifests(table.io)[0].manifest_path if loss == "manifest" else first.manifest_list)
    lost = data_file(table, first) if loss == "data file" else lost
    lost.write_bytes(b"junk") if loss == "corrupt list" else lost.unlink()
    backdate(local(table.location()))
    lake.register(cli)
    cli("table", "verify", "lake.db.t", status=1)
    assert str(lost) in cli.run(SWEEP, "lake.db.t", status=1)["failMessage"] and not damage(cli)

    summary = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]
    cli.run(SWEEP, "lake.db.t")

    assert summary["snapshots-expired"] == "2" and (str(lost) in summary.get("gaps", "")) == (loss != "data file")
    assert list(read_snapshots(table.refresh()).values()) == [NEWEST_ROWS]
    assert_tidy(local(table.metadata_location))


def test_a_cleanups_own_damage_pauses_the_table_though_the_copy_back_fails(s3_lake, cli):
    table, contents = s3_lake.create(), io.BytesIO()
    pq.write_table(rows([99]), contents)
    late = f"{table.location()}/data/late.parquet"
    s3_lake.bucket.put(late, contents.getvalue())
    s3_lake.register(cli, {"io.max-tries": "1"})

    def commit_as_it_is_moved_and_refuse_it_back(request):
        source = request.headers.get("x-amz-copy-source")
        if source and ".icesweep-trash" in source:
            return error(500, "InternalError")
        return table.add_files([late]) if source else None

    with s3_lake.proxy.applying(commit_as_it_is_moved_and_refuse_it_back):
        failed = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | {"trash.retention": "1d"}, status=1)

    assert "1 NOT YET RESTORED" in failed["failMessage"] and len(failed["attempts"]) == 1
    assert late in damage(cli) and cli.json("cluster", "status")["pauses"][0]["table"] == "lake.db.t"
    cli("process", "restore", failed["processId"])
    cli("table", "verify", "lake.db.t")
    assert not damage(cli) and read_snapshots(table)[table.current_snapshot().snapshot_id] == [*NEWEST_ROWS, 99]


@pytest.mark.parametrize("finder", [SWEEP, EXPIRE])
def test_a_loss_in_the_history_does_not_hide_one_in_the_head(lake, cli, finder):
    table = lake.create()
    file = data_file(table)
    file.unlink()
    local(table.snapshots()[0].manifest_list).unlink()
    lake.register(cli)

    with untouched(lake.warehouse):
        assert f"{file} is missing" in cli.run(finder, "lake.db.t", settings=EXPIRE_ALL, status=1)["failMessage"]

    assert damage(cli) == f"{file} is missing"
    assert_expiry_is_held(cli, table)


@pytest.mark.parametrize("name", ["t", "renamed"])
def test_damage_follows_a_table_to_a_new_location(lake, cli, name):
    table = lake.create()
    old = local(table.location())
    data_file(table).unlink()
    lake.register(cli)
    cli("table", "verify", "lake.db.t", status=1)
    table.transaction().set_properties({"write.data.path": str(old / "data")}).commit_transaction()
    if name != "t":
        table = lake.catalog.rename_table("db.t", f"db.{name}")
    lake.relocate(table, lake.warehouse / "elsewhere")

    with untouched(old):
        assert_expiry_is_held(cli, table.refresh(), f"lake.db.{name}")
