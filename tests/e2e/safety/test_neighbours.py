"""Neighbours that are created, renamed, dropped or forgotten: what icesweep knew earlier never permits a delete."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.effects import plant_orphan, untouched
from harness.fleet import set_policy
from harness.http_proxy import Hold, reset
from harness.product import serve
from harness.rest_java import is_load, json_response, rest_error
from harness.served_lake import table_names
from harness.tables import EXPIRE_ALL, Lake, backdate, files_below, local, read_snapshots, rows
from harness.tamper import edit_metadata
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
DEAD = "safety.dead-table-uuids"


@pytest.fixture
def other(tmp_path):
    return Lake(tmp_path / "other")


@pytest.fixture
def rest(jvm, tmp_path):
    with jvm.lake(tmp_path / "rest") as lake:
        yield lake


def add_other(cli, other):
    cli("catalog", "add", "other", "--type", "sql", "--uri", other.uri, "-p", "catalog-name=lake")


def move_in(host, lake, name="guest"):
    """Creates a table whose old data files are in the host's `data/`."""
    guest = lake.create(name, {"write.data.path": f"{host.location()}/data/guest"})
    backdate(local(host.location()))
    return guest


def uuid_of(table):
    return str(table.metadata.table_uuid)


def refusal(cli, host, *flags):
    with untouched(local(host.location())):
        return cli.run(SWEEP, "lake.db.t", *flags, status=1)["failMessage"]


def assert_is_swept(cli, table, settings=EXPIRE_ALL):
    before, orphan = read_snapshots(table), plant_orphan(table)
    cli.run(SWEEP, "lake.db.t", settings=settings)
    assert not orphan.exists() and read_snapshots(table) == before


def discovered_at(cli):
    return cli.json("catalog", "list")["catalogs"][0]["syncTime"]


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_neighbour_created_since_the_last_discovery_is_found(lake, cli, flags):
    host = lake.create()
    lake.register(cli)
    move_in(host, lake)
    assert "lake.db.guest" in refusal(cli, host, *flags)


def test_a_neighbour_created_in_a_catalog_that_was_empty_is_found(lake, other, cli):
    host = lake.create()
    lake.register(cli)
    add_other(cli, other)
    move_in(host, other)
    assert "other.db.guest" in refusal(cli, host)


def test_a_scheduled_sweep_does_not_go_by_the_servers_last_discovery(lake, tmp_path):
    host = lake.create()
    with serve(tmp_path / "data-dir", tmp_path / "log", "--discovery-interval=1d") as node:
        lake.register(node.cli)
        guest = move_in(host, lake)
        before = read_snapshots(guest)
        set_policy(node.cli, "lake.db.t", {"clean-orphan-file.enabled": "true", "clean-orphan-files.interval": "1s"})
        [failed, *_] = wait_for("the sweep to fail", lambda: node.cli.processes("--status", "failed"))
    assert "lake.db.guest" in failed["failMessage"] and read_snapshots(guest) == before


def test_a_plan_is_not_applied_to_a_neighbour_that_has_come_since(lake, other, cli):
    host = lake.create()
    guest = move_in(host, other)
    lake.register(cli)
    plan = cli.run(SWEEP, "lake.db.t", "--dry-run")
    assert plan["summary"]["files-planned"] == "2"
    lake.catalog.register_table("db.guest", guest.metadata_location)
    with untouched(local(host.location())):
        assert "lake.db.guest" in cli.json("process", "apply", plan["processId"], status=1)["failMessage"]


@pytest.mark.parametrize("then", ["nothing", "its name is looked up", "its name is used again"])
def test_a_renamed_neighbour_is_followed(lake, cli, then):
    host = lake.create()
    move_in(host, lake)
    lake.register(cli)
    lake.catalog.rename_table("db.guest", "db.renamed")
    if then == "its name is looked up":
        cli("table", "verify", "lake.db.guest", status=1)
    if then == "its name is used again":
        lake.create("guest", location=lake.warehouse / "elsewhere")
        cli.run(SWEEP, "lake.db.guest")

    assert "db.guest had files here and may only have been renamed" in cli.json("table", "explain", "lake.db.t")["note"]
    with untouched(local(host.location())):
        assert "lake.db.renamed" in cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL, status=1)["failMessage"]
    assert "lake.db.renamed" in refusal(cli, host)


def test_a_sweep_waits_for_a_catalog_that_is_still_being_added(lake, rest, tmp_path):
    host = lake.create()
    guest = move_in(host, rest, "db.guest")
    before = read_snapshots(guest)
    with serve(tmp_path / "data-dir", tmp_path / "log") as node, ThreadPoolExecutor() as pool, Hold(is_load) as hold:
        cli, rest.proxy.rule = node.cli, hold
        lake.register(cli)
        added = pool.submit(cli, "catalog", "add", "other", *rest.flags)
        hold.wait_for_request()
        sweep = cli.run(SWEEP, "lake.db.t", "--no-wait")["processId"]
        wait_for("the sweep to wait", lambda: "checking neighbours" in json.dumps(cli.process(sweep)))
        hold.release()
        assert "other.db.guest" in cli.wait_for_status(sweep, "FAILED")["failMessage"]
        added.result()
    assert read_snapshots(guest) == before


def test_a_removed_catalogs_table_is_remembered_until_it_is_declared_dead(lake, other, cli):
    host = lake.create()
    guest = move_in(host, other)
    lake.register(cli)
    add_other(cli, other)
    cli("catalog", "remove", "other")

    message = refusal(cli, host)
    assert "other.db.guest" in message and f"{DEAD}={uuid_of(guest)}" in message
    assert_is_swept(cli, host, {DEAD: uuid_of(guest)})
    assert not files_below(local(host.location()) / "data/guest")


def test_a_table_is_no_neighbour_of_itself_when_its_catalog_is_added_under_another_name(lake, cli):
    table = lake.create()
    add_other(cli, lake)
    cli("catalog", "remove", "other")
    lake.register(cli)
    assert_is_swept(cli, table)


def test_a_neighbour_that_writes_elsewhere_now_keeps_what_it_left(lake, cli):
    host = lake.create()
    guest = move_in(host, lake)
    lake.register(cli)
    guest.transaction().remove_properties("write.data.path").commit_transaction()
    guest.overwrite(rows([1]))
    cli("catalog", "sync")
    assert "lake.db.guest" in refusal(cli, host)

    cli.run(EXPIRE, "lake.db.guest", settings=EXPIRE_ALL)
    assert_is_swept(cli, host)
    assert not files_below(local(host.location()) / "data/guest")
    assert list(read_snapshots(guest.refresh()).values()) == [[1]]


@pytest.mark.parametrize("change", [{"format-version": 9}, {"encryption-keys": [{"key-id": "k"}]}])
def test_a_neighbour_that_icesweep_cannot_clean_still_guards_its_folder(lake, cli, change):
    host, bystander = lake.create(), lake.create("bystander")
    with edit_metadata(local(move_in(host, lake).metadata_location)) as metadata:
        metadata.update(change)
    lake.register(cli)
    assert "lake.db.guest" in refusal(cli, host)
    orphan = plant_orphan(bystander)
    cli.run(SWEEP, "lake.db.bystander")
    assert not orphan.exists()


def test_a_neighbour_whose_metadata_file_is_missing_still_counts(lake, cli):
    host = lake.create()
    guest = move_in(host, lake)
    lake.register(cli)
    local(guest.metadata_location).unlink()
    assert "lake.db.guest" in refusal(cli, host)


@pytest.mark.parametrize(
    "answer",
    [json_response({"message": "Not Found"}, 404), rest_error(404, "NoSuchWarehouseException")],
    ids=["gateway", "another error"],
)
def test_only_the_catalogs_own_word_shows_that_a_neighbour_was_dropped(rest, cli, answer):
    host = rest.create()
    move_in(host, rest, "db.guest")
    rest.register(cli)
    with rest.proxy.applying(lambda request: answer if request.path.endswith("/guest") else None):
        cli("catalog", "sync")
        assert "lake.db.guest" in refusal(cli, host)
    assert table_names(cli) == ["db.guest", "db.t"]

    rest.catalog.drop_table("db.guest")
    assert_is_swept(cli, host)


@pytest.mark.parametrize("hidden", ["/hr/tables", "/hr/tables/guest"])
def test_an_incomplete_discovery_stops_a_sweep_until_the_gap_is_left_out(rest, cli, hidden):
    host = rest.create()
    rest.catalog.create_namespace("hr")
    rest.create_empty("hr.guest")
    plant_orphan(host)
    rest.proxy.rule = lambda request: rest_error(403) if request.path.endswith(hidden) else None
    rest.register(cli)

    message = refusal(cli, host)
    assert "catalog lake" in message and "hr" in message and "discovery.exclude" in message
    assert cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)["summary"]["snapshots-expired"] == "2"
    set_policy(cli, "lake", {"discovery.exclude": "hr.*"})
    assert_is_swept(cli, host.refresh())


def test_a_catalog_that_is_down_stops_only_sweeps_in_its_own_stores(lake, rest, s3_lake, cli):
    table = lake.create()
    s3_lake.create()
    rest.create()
    lake.register(cli)
    cli("catalog", "add", "cloud", "--type=sql", "--uri", s3_lake.uri, "-pcatalog-name=lake", *s3_lake.flags())
    cli("catalog", "add", "other", *rest.flags, "-pio.max-tries=1")
    s3_lake.create("new")
    s3_lake.proxy.requests.clear()

    with rest.proxy.applying(reset):
        plant_orphan(table)
        assert "catalog other" in refusal(cli, table)
    assert_is_swept(cli, table)
    assert not s3_lake.proxy.requests


def test_a_table_that_nobody_can_read_stops_no_sweep(lake, cli):
    table = lake.create()
    local(lake.create("lost").metadata_location).unlink()
    local(lake.create("garbled").metadata_location).write_text("{")
    lake.register(cli)
    assert_is_swept(cli, table)


def test_a_run_with_no_orphans_runs_no_discovery(lake, cli):
    table = lake.create()
    lake.register(cli)
    before = discovered_at(cli)
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    cli.run(SWEEP, "lake.db.t")
    assert discovered_at(cli) == before
    assert_is_swept(cli, table.refresh())
    assert discovered_at(cli) != before


def drop_and_create(lake):
    lake.catalog.drop_table("db.t")
    return lake.create()


def test_one_refusal_names_every_table_that_was_dropped_here_unseen(lake, cli):
    *dead, table = [lake.create(), *(drop_and_create(lake) for _ in range(3))]
    lake.register(cli, "-p", f"{DEAD}={uuid_of(dead[0])}")

    named = re.search(rf"{DEAD}=(\S+)", refusal(cli, table))[1]

    assert sorted(named.split(",")) == sorted(map(uuid_of, dead))
    assert_is_swept(cli, table, {DEAD: named})
    assert not any(local(each.metadata_location).exists() for each in dead)


def test_tables_that_discovery_saw_dropped_here_need_no_setting(lake, cli):
    tables = [lake.create()]
    lake.register(cli)
    for _ in range(3):
        cli("catalog", "sync")
        tables.append(drop_and_create(lake))

    assert_is_swept(cli, tables.pop())
    assert not any(local(each.metadata_location).exists() for each in tables)


def test_a_dropped_table_that_is_still_written_through_an_unknown_catalog_is_not_dead(lake, other, cli):
    old = lake.create()
    lake.register(cli)
    table = drop_and_create(lake)
    cli("catalog", "sync")
    other.catalog.register_table("db.t", old.metadata_location).append(rows([1]))
    backdate(lake.warehouse)
    assert f"{DEAD}={uuid_of(old)}" in refusal(cli, table)


def test_one_refusal_names_all_its_causes(lake, other, cli):
    host = lake.create()
    stranger = other.create("stranger", location=local(host.location()))
    for name in ("one", "two"):
        move_in(host, lake, name)
    lake.register(cli)
    message = refusal(cli, host)
    assert all(cause in message for cause in ["lake.db.one", "lake.db.two", uuid_of(stranger)])


def test_a_table_that_moves_to_an_unknown_catalog_and_is_written_before_anyone_notices_is_not_dead(lake, other, cli):
    host = lake.create()
    guest = lake.create("guest", location=local(host.location()) / "data/guest")
    lake.register(cli)
    lake.catalog.drop_table("db.guest")
    other.catalog.register_table("db.guest", guest.metadata_location).append(rows([1]))
    backdate(lake.warehouse)
    assert f"{DEAD}={uuid_of(guest)}" in refusal(cli, host)


def test_a_neighbour_that_is_renamed_and_relocated_between_discoveries_keeps_what_it_left(lake, cli):
    host = lake.create()
    move_in(host, lake)
    lake.register(cli)
    guest = lake.catalog.rename_table("db.guest", "db.renamed")
    guest.transaction().remove_properties("write.data.path").commit_transaction()
    lake.relocate(guest, lake.warehouse / "elsewhere")
    message = refusal(cli, host)
    assert "lake.db.renamed" in message and "still needs files here" in message


def test_removing_a_catalog_first_looks_for_its_newest_tables(lake, other, cli):
    host = lake.create()
    lake.register(cli)
    add_other(cli, other)
    move_in(host, other)
    assert "not guarded" not in cli("catalog", "remove", "other").stderr
    assert "other.db.guest" in refusal(cli, host)


def test_removing_a_catalog_that_is_down_says_what_is_not_guarded(rest, cli):
    rest.create()
    cli("catalog", "add", "other", *rest.flags, "-pio.max-tries=1")
    with rest.proxy.applying(reset):
        assert "not guarded" in cli("catalog", "remove", "other").stderr
    assert cli.json("catalog", "list")["catalogs"] == []


def test_a_neighbour_whose_data_folder_is_a_link_is_seen(lake, cli):
    host, guest = lake.create(), lake.create("guest")
    data, target = local(guest.location()) / "data", local(host.location()) / "data/guest"
    data.rename(target)
    data.symlink_to(target)
    backdate(lake.warehouse)
    lake.register(cli)
    assert "lake.db.guest" in refusal(cli, host)
