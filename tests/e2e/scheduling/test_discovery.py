"""Which tables a discovery finds, and what it concludes from those that it does not."""

import json
import uuid

import pytest

from harness.effects import error_line, untouched
from harness.http_proxy import Response, reset
from harness.rest_java import is_load, json_response, rest_error
from harness.served_lake import table_names
from harness.tables import EXPIRE_ALL, SCHEMA, backdate, local, read_snapshots
from harness.tamper import read_metadata
from harness.tidy import expire

SWEEP = "clean-orphan-files"
SCHEDULED = {"table-expire.enabled": "true", "expire-snapshots.interval": "3650d"}


@pytest.fixture
def rest(jvm, tmp_path):
    with jvm.lake(tmp_path / "warehouse") as lake:
        yield lake


def history(cli, table):
    return [process["processId"] for process in cli.processes("--table", f"lake.{table}")]


def sync_error(cli):
    return cli.json("catalog", "list")["catalogs"][0]["syncError"]


def copy_with_new_identity(pointer, name):
    """The metadata file of another empty table, much sooner than PyIceberg would make it."""
    file = local(pointer).with_name(f"{name}.metadata.json")
    identity = {"table-uuid": str(uuid.uuid4()), "location": f"file://{file.parents[2]}/{name}"}
    file.write_text(json.dumps(read_metadata(local(pointer)) | identity))
    return f"file://{file}"


@pytest.mark.parametrize(
    ("include", "exclude", "found"),
    [
        ("db.*", "", ["db.orders", "db.orders_tmp"]),
        ("", "*_tmp, db2.*", ["db.orders", "sales.eu.orders"]),
        ("db.orders*,sales.*", "*_tmp", ["db.orders", "sales.eu.orders"]),
        ("db?.orders", "", ["db2.orders"]),
    ],
)
def test_patterns_choose_the_tables(lake, cli, include, exclude, found):
    for namespace in ("db2", "sales.eu"):
        lake.catalog.create_namespace(namespace)
    for name in ("db.orders", "db.orders_tmp", "db2.orders", "sales.eu.orders"):
        lake.catalog.create_table(name, SCHEMA)
    patterns = {"include": include, "exclude": exclude}

    lake.register(cli, *(f"--property=discovery.{kind}={globs}" for kind, globs in patterns.items() if globs))

    assert table_names(cli) == found


def test_an_excluded_table_is_neither_listed_nor_cleaned(rest, cli):
    rest.create_empty("db.t")
    excluded = rest.create("db.private")
    rest.register(cli, {"discovery.exclude": "db.priv*"})

    with untouched(local(excluded.location())):
        refused = cli("run", "expire-snapshots", "lake.db.private", "--set=snapshot.keep.duration=0", status=1)

    assert "discovery." in error_line(refused) and table_names(cli) == ["db.t"]


def test_an_excluded_table_still_guards_the_files_that_it_writes_into_anothers_folder(lake, cli):
    host = lake.create()
    guest = lake.create("private", {"write.data.path": f"{host.location()}/data/guest"})
    before = read_snapshots(guest)
    backdate(lake.warehouse)
    lake.register(cli, "--property=discovery.exclude=db.private")

    assert "db.private" in error_line(cli("run", SWEEP, "lake.db.t", status=1))
    assert read_snapshots(guest) == before


def test_a_sql_catalog_of_several_pages_is_found_whole(lake, cli):
    pointer = lake.catalog.create_table("db.t", SCHEMA).metadata_location
    names = [(f"db{number % 3}", f"t{number}") for number in range(1_100)]
    with lake.catalog.engine.begin() as connection:
        columns = "catalog_name, table_namespace, table_name, metadata_location"
        insert = f"INSERT INTO iceberg_tables ({columns}) VALUES ('lake', ?, ?, ?)"
        connection.exec_driver_sql(insert, [(*name, copy_with_new_identity(pointer, name[1])) for name in names])

    lake.register(cli)

    tables = cli.json("table", "list")["tables"]
    assert sorted(table["name"] for table in tables) == sorted(f"lake.{db}.{t}" for db, t in [("db", "t"), *names])
    assert {table["problem"] for table in tables} == {""}


def test_a_renamed_table_keeps_its_history_and_its_saved_plan(rest, cli):
    rest.create(properties=SCHEDULED)
    rest.catalog.create_namespace("archive")
    rest.register(cli)
    plan = cli.run("expire-snapshots", "lake.db.t", "--dry-run", settings=EXPIRE_ALL)["processId"]

    table = rest.catalog.rename_table("db.t", "archive.u")
    cli("catalog", "sync")

    assert table_names(cli) == ["archive.u"] and history(cli, "archive.u") == [plan]
    assert cli.json("table", "show", "lake.archive.u")["schedules"]
    assert cli.json("process", "apply", plan)["summary"]["snapshots-expired"] == "2"
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


def test_a_renamed_table_is_cleaned_under_its_new_name_before_any_discovery(lake, cli):
    lake.create()
    lake.register(cli)
    table = lake.catalog.rename_table("db.t", "db.u")

    assert expire(cli, "lake.db.u")["snapshots-expired"] == "2"

    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
    cli("catalog", "sync")
    assert table_names(cli) == ["db.u"]


def test_tables_that_swap_names_take_their_histories_along(lake, cli):
    for name in ("db.a", "db.b"):
        lake.catalog.create_table(name, SCHEMA)
    lake.register(cli)
    of_a, of_b = (cli.run(SWEEP, name)["processId"] for name in ("lake.db.a", "lake.db.b"))

    for old, new in [("db.a", "db.spare"), ("db.b", "db.a"), ("db.spare", "db.b")]:
        lake.catalog.rename_table(old, new)
    cli("catalog", "sync")

    assert (history(cli, "db.a"), history(cli, "db.b")) == ([of_b], [of_a])


def test_a_table_registered_under_a_second_name_is_not_taken_for_a_rename(lake, cli):
    table = lake.create()
    lake.register(cli)
    process = cli.run(SWEEP, "lake.db.t")["processId"]

    lake.catalog.register_table("db.alias", table.metadata_location)
    cli("catalog", "sync")

    assert table_names(cli) == ["db.alias", "db.t"] and history(cli, "db.t") == [process]
    with untouched(local(table.location())):
        refused = cli("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0", status=1)
    assert "db.alias" in error_line(refused)


def test_a_dropped_table_leaves_the_list_but_not_the_history(rest, cli):
    rest.catalog.create_namespace("old")
    rest.create_empty("db.kept", "db.t", "old.t")
    rest.register(cli)
    process = cli.run(SWEEP, "lake.db.t")["processId"]

    for name in ("db.t", "old.t"):
        rest.catalog.drop_table(name)
    cli("catalog", "sync")

    assert table_names(cli) == ["db.kept"] and history(cli, "db.t") == [process]


def test_a_recreated_table_inherits_neither_schedule_nor_plan(lake, cli, tmp_path):
    lake.create(properties=SCHEDULED)
    lake.register(cli)
    plan = cli.run("expire-snapshots", "lake.db.t", "--dry-run", settings=EXPIRE_ALL)["processId"]

    lake.catalog.drop_table("db.t")
    table = lake.create(location=tmp_path / "elsewhere")
    cli("catalog", "sync")

    [shown] = cli.json("table", "list")["tables"]
    assert (shown["uuid"], shown["schedules"]) == (str(table.metadata.table_uuid), [])
    with untouched(local(table.location())):
        cli("process", "apply", plan, status=1)
    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


@pytest.mark.parametrize(
    "answer", [rest_error(403), rest_error(500), Response(200, b'{"metadata": ')], ids=["403", "500", "cut"]
)
def test_a_broken_table_and_a_broken_namespace_are_reported_and_the_rest_found(rest, cli, answer):
    for namespace in ("hr", "other"):
        rest.catalog.create_namespace(namespace)
    rest.create_empty("db.broken", "db.t", "hr.t", "other.t")

    with rest.proxy.applying(lambda request: answer if request.path.endswith(("/broken", "/hr/tables")) else None):
        rest.register(cli, status=None)

    has_problem = {table["name"]: bool(table["problem"]) for table in cli.json("table", "list")["tables"]}
    assert has_problem == {"lake.db.broken": True, "lake.db.t": False, "lake.other.t": False}
    assert "hr" in sync_error(cli)
    cli("catalog", "sync")
    assert [table["problem"] for table in cli.json("table", "list")["tables"]] == [""] * 4 and not sync_error(cli)


def lists_tables(request):
    return request.path.endswith("/tables")


def only_the_first_table(request):
    return json_response({"identifiers": [{"namespace": ["db"], "name": "a"}]}) if lists_tables(request) else None


def unlisted_and_unloadable(answer):
    return lambda request: answer if request.path.endswith("/tables/b") else only_the_first_table(request)


def nothing_exists(request):
    if request.path != "/v1/config":
        gone = rest_error(404, "NoSuchTableException")
        return gone if is_load(request) else json_response({"namespaces": [], "identifiers": []})


def endless_pages(request):
    return json_response({"identifiers": [], "next-page-token": "again"}) if lists_tables(request) else None


# Each with whether the discovery can tell that it failed.
FAULTS = {
    "unreachable": (reset, True),
    "second page fails": (lambda request: rest_error(503) if request.query.get("pageToken") else None, True),
    "endless pages": (endless_pages, True),
    "empty": (nothing_exists, False),
    "partial": (only_the_first_table, False),
    "partial, and the load fails": (unlisted_and_unloadable(rest_error(500)), False),
    "partial, and a gateway has no route": (unlisted_and_unloadable(Response(404, b"<html>Not found</html>")), False),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_partial_or_empty_listing_drops_nothing(rest, cli, fault):
    rule, is_noticed = FAULTS[fault]
    rest.create_empty("db.a", "db.b")
    rest.register(cli, SCHEDULED | {"rest-page-size": "1"})
    process = cli.run(SWEEP, "lake.db.b")["processId"]
    cli("policy", "set", "lake.db.b", "trash.retention=7d")

    def known():
        tables = [(each["tableId"], each["name"], each["schedules"]) for each in cli.json("table", "list")["tables"]]
        return tables, cli.json("policy", "show")["policies"]

    before = known()
    with rest.proxy.applying(rule):
        cli("catalog", "sync", status=1 if is_noticed else None)

    assert known() == before and history(cli, "db.b") == [process]
