"""Tables in a real Hive metastore: discovery, both actions, and Iceberg's lock protocol."""

import copy
import threading

import pytest
from hive_metastore.ttypes import ClientCapability, LockLevel, LockState, LockType, UnlockRequest

from harness.effects import error_line, plant_orphan, untouched
from harness.hive import HiveLake, Metastore, MetastoreProxy
from harness.product import serve
from harness.servers import HOST, free_port
from harness.tables import EXPIRE_ALL, files_below, gate_on, local, read_snapshots, rows
from harness.tidy import assert_tidy, expire, sweep
from harness.waiting import wait_for

ALTER = "alter_table_with_environment_context"
NO_LOCKS = {"engine.hive.lock-enabled": "false"}
LATEST = list(range(10, 20))


@pytest.fixture(scope="module")
def metastore():
    with Metastore() as server:
        yield server


@pytest.fixture
def lake(metastore, tmp_path):
    return HiveLake(metastore, tmp_path / "lake")


@pytest.fixture
def proxy(metastore):
    with MetastoreProxy(metastore) as proxy:
        yield proxy


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as server:
        yield server


def once(method, rule):
    """Applies `rule` to the first call of `method`."""
    turn = threading.Lock()
    return lambda call: rule(call) if call.method == method and turn.acquire(blocking=False) else None


def hang_up_after(call):
    call.forward()
    raise ConnectionError


def start_expiry(cli):
    return cli.run("expire-snapshots", "lake.db.t", "--no-wait", settings=EXPIRE_ALL)["processId"]


def create_other(lake, name, **fields):
    """A record like that of `db.t`, but for `fields`."""
    record = copy.deepcopy(lake.record())
    record.tableName, record.sd.location = name, f"file://{lake.warehouse}/{name}"
    vars(record).update(fields)
    lake.call("create_table", record)


def listed(cli):
    return {table["name"] for table in cli.json("table", "list")["tables"]}


def assert_expired(table):
    assert list(read_snapshots(table.refresh()).values()) == [LATEST]
    assert_tidy(local(table.metadata_location))


def test_discovery_passes_over_views_and_other_tables(lake, cli):
    table = lake.create()
    lake.create_database("empty")
    lake.create("upper")
    lake.set_parameters({"table_type": "iceberg"}, "upper")
    create_other(lake, "plain", parameters={"EXTERNAL": "TRUE"})
    create_other(lake, "delta", parameters={"EXTERNAL": "TRUE", "table_type": "DELTA"})
    view = {"tableType": "VIRTUAL_VIEW", "viewOriginalText": "SELECT 1", "viewExpandedText": "SELECT 1"}
    create_other(lake, "hive_view", parameters={}, **view)
    pointer = {"table_type": "ICEBERG-VIEW", "metadata_location": table.metadata_location}
    create_other(lake, "iceberg_view", parameters=pointer, **view)

    lake.register(cli)
    assert listed(cli) == {"lake.db.t", "lake.db.upper"}
    with untouched(lake.warehouse):
        for name in ["plain", "iceberg_view", "absent"]:
            assert name in error_line(cli("run", "clean-orphan-files", f"lake.db.{name}", status=1))


def test_an_insert_only_table_does_not_hide_its_database(lake, proxy, cli):
    """From Hive 3 on, a client that does not declare this capability is refused such a table. The proxy does that."""

    def check_capability(call):
        if call.method == "get_table_objects_by_name_req":
            declared = call.arguments.req.capabilities
            if not (declared and ClientCapability.INSERT_ONLY_TABLES in declared.values):
                return call.refuse("Your client does not appear to support insert-only tables")

    lake.create()
    proxy.rule = check_capability
    lake.register(cli, uri=proxy.uri)
    assert listed(cli) == {"lake.db.t"}


def test_a_broken_table_does_not_stop_discovery_and_a_dropped_one_leaves(lake, cli):
    local(lake.create("broken").metadata_location).unlink()
    table = lake.create()
    lake.create("dropped")
    lake.register(cli)
    assert listed(cli) >= {"lake.db.t", "lake.db.dropped"}

    lake.catalog.drop_table("db.dropped")
    lake.catalog.drop_table("db.broken")
    cli("catalog", "sync")
    assert listed(cli) == {"lake.db.t"}
    sweep(cli, "lake.db.t", local(table.location()))


def test_both_actions_leave_a_table_that_its_writer_goes_on_with(lake, cli):
    table = lake.create()
    before = read_snapshots(table)
    lake.register(cli)
    assert sweep(cli, "lake.db.t", local(table.location()))["files-deleted"] == "1"
    assert read_snapshots(table.refresh()) == before

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert_expired(table)
    assert lake.locks() == []
    table.append(rows([20]))
    assert sorted(read_snapshots(table).values()) == [LATEST, [*LATEST, 20]]


def test_a_commit_changes_nothing_in_the_record_but_its_pointers(lake, cli):
    lake.create()
    record = lake.record()
    record.owner, record.retention = "somebody", 7
    record.parameters |= {"comment": "é, and more", "numFiles": "123", "DO_NOT_UPDATE_STATS": "true"}
    record.sd.cols[0].comment = "the key"
    record.sd.serdeInfo.parameters = {"serialization.format": "1"}
    lake.call("alter_table", "db", "t", record)
    before = lake.record()
    lake.register(cli)
    expire(cli, "lake.db.t")

    after = lake.record()
    assert after.parameters["previous_metadata_location"] == before.parameters["metadata_location"]
    assert after.parameters["metadata_location"] != before.parameters["metadata_location"]
    for name in ["metadata_location", "previous_metadata_location", "transient_lastDdlTime"]:
        before.parameters[name] = after.parameters[name]
    assert after == before


def test_a_commit_reads_and_alters_the_record_under_the_tables_exclusive_lock(lake, proxy, cli):
    lake.create()
    lake.register(cli, "-p", "ugi=cleaner:admins", uri=proxy.uri)
    held = []
    proxy.rule = once(ALTER, lambda _: held.extend(lake.locks()))
    expire(cli, "lake.db.t")

    assert [(lock.dbname, lock.tablename, lock.type, lock.state) for lock in held] == [
        ("db", "t", LockType.EXCLUSIVE, LockState.ACQUIRED)
    ]
    methods = proxy.methods()
    assert proxy.calls[methods.index("lock")].arguments.rqst.component[0].level == LockLevel.TABLE
    assert any(method.startswith("get_table") for method in methods[methods.index("lock") : methods.index(ALTER)])
    assert {call.arguments.user_name for call in proxy.calls if call.method == "set_ugi"} == {"cleaner"}
    assert lake.locks() == []


def test_an_expiry_waits_for_a_writers_lock_and_keeps_what_the_writer_committed(lake, server):
    table = lake.create()
    before, old_head = read_snapshots(table), table.metadata_location
    first, _, last = before
    # The writer's commit, whose pointer is swapped in below.
    table.manage_snapshots().create_tag(first, "late").commit()
    lake.set_parameters({"metadata_location": old_head})
    tagged = local(table.metadata_location)
    draft = tagged.rename(lake.warehouse / "draft")
    lake.register(server.cli)

    files = files_below(local(table.location()))
    with lake.locked():
        process = start_expiry(server.cli)
        wait_for("the expiry to queue", lambda: LockState.WAITING in [lock.state for lock in lake.locks()])
        assert lake.record().parameters["metadata_location"] == old_head
        assert files_below(local(table.location())) >= files
        draft.rename(tagged)
        lake.set_parameters({"metadata_location": table.metadata_location})

    assert server.cli.wait_for_status(process, "SUCCESS")["summary"]["snapshots-expired"] == "1"
    assert read_snapshots(table.refresh()) == {first: before[first], last: before[last]}
    assert lake.locks() == []
    assert_tidy(local(table.metadata_location))


def test_a_commit_between_plan_and_commit_survives(lake, server):
    table = lake.create()
    lake.register(server.cli)
    with gate_on(table) as gate:
        process = start_expiry(server.cli)
        gate.wait_for_reader()
        table.transaction().set_properties(owner_team="sales").commit_transaction()
    server.cli.wait_for_status(process, "SUCCESS")
    assert_expired(table)
    assert table.properties["owner_team"] == "sales"


def test_a_commit_whose_answer_is_lost_is_found_to_have_landed(lake, proxy, cli):
    table = lake.create()
    lake.register(cli, uri=proxy.uri)
    proxy.rule = once(ALTER, hang_up_after)
    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert_expired(table)
    assert proxy.methods().count(ALTER) == 1 and lake.locks() == []


def test_a_lock_whose_answer_is_lost_is_not_left_to_block_writers(lake, proxy, cli):
    table = lake.create()
    lake.register(cli, "-p", "iceberg.hive.lock-timeout-ms=200", uri=proxy.uri)
    proxy.rule = once("lock", hang_up_after)
    cli("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0", status=None)
    assert "lock" in proxy.methods() and lake.locks() == []
    expire(cli, "lake.db.t")
    assert_expired(table)


def test_an_expiry_that_never_gets_the_lock_fails_and_leaves_the_queue(lake, cli):
    lake.create()
    files = files_below(lake.warehouse)
    lake.register(cli, "-p", "iceberg.hive.lock-timeout-ms=200")
    with lake.locked() as writers_lock:
        assert "lock" in cli.run("expire-snapshots", "lake.db.t", settings=EXPIRE_ALL, status=1)["failMessage"]
        assert [lock.lockid for lock in lake.locks()] == [writers_lock]
    assert files_below(lake.warehouse) == files


def test_a_refused_commit_deletes_nothing_and_releases_the_lock(lake, proxy, cli):
    table = lake.create()
    before, files = read_snapshots(table), files_below(lake.warehouse)
    lake.register(cli, uri=proxy.uri)
    proxy.rule = lambda call: call.refuse("the metastore is read-only") if call.method == ALTER else None
    assert "read-only" in cli.run("expire-snapshots", "lake.db.t", settings=EXPIRE_ALL, status=1)["failMessage"]
    assert files_below(lake.warehouse) >= files and read_snapshots(table.refresh()) == before
    assert lake.locks() == []


def test_no_commit_is_sent_under_a_lock_that_has_lapsed(lake, proxy, cli):
    def lapse(call):
        reply = call.forward()
        lake.call("unlock", UnlockRequest(lake.locks()[0].lockid))
        return reply

    table = lake.create()
    lake.register(cli, uri=proxy.uri)
    lapse_once, locks_at_commit = once("lock", lapse), []
    proxy.rule = lambda call: locks_at_commit.append(len(lake.locks())) if call.method == ALTER else lapse_once(call)
    cli("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0", status=None)
    expire(cli, "lake.db.t")
    assert locks_at_commit == [1]
    assert list(read_snapshots(table.refresh()).values()) == [LATEST]


@pytest.mark.parametrize("set_on", ["table", "catalog"])
def test_without_locks_a_commit_names_the_head_that_it_expects(lake, proxy, cli, set_on):
    """Hive checks that from 2.3.10 on. This server is older, so the proxy does."""
    table = lake.create(properties=NO_LOCKS if set_on == "table" else {})
    before = read_snapshots(table)
    first, _, last = before
    lake.register(cli, *(["-p", "engine.hive.lock-enabled=false"] if set_on == "catalog" else []), uri=proxy.uri)

    def check_after_a_race(call):
        if "late" not in table.refs():
            table.manage_snapshots().create_tag(first, "late").commit()
        context = call.arguments.environment_context.properties
        key, expected = context["expected_parameter_key"], context["expected_parameter_value"]
        if (actual := lake.record().parameters[key]) == expected:
            return None
        return call.refuse(
            f"The table has been modified. The parameter value for key '{key}' is '{actual}'. "
            f"The expected was value was '{expected}'"
        )

    proxy.rule = lambda call: check_after_a_race(call) if call.method == ALTER else None
    assert expire(cli, "lake.db.t")["snapshots-expired"] == "1"
    assert read_snapshots(table.refresh()) == {first: before[first], last: before[last]}
    assert proxy.methods().count(ALTER) == 2 and "lock" not in proxy.methods()


def test_the_next_address_is_tried_when_one_is_down(lake, cli):
    table = lake.create()
    lake.register(cli, uri=f"thrift://{HOST}:{free_port()},{lake.uri}")
    expire(cli, "lake.db.t")
    assert_expired(table)


def test_an_unreachable_metastore_is_named_and_not_registered(cli):
    address = f"{HOST}:{free_port()}"
    failed = cli("catalog", "add", "lake", "--type=hive", f"--uri=thrift://{address}", "-p", "io.max-tries=2", status=1)
    assert address in error_line(failed)
    assert cli.json("catalog", "list")["catalogs"] == []


def test_while_the_metastore_is_down_nothing_is_deleted_or_forgotten(lake, proxy, cli):
    def hang_up(_):
        raise ConnectionError

    plant_orphan(lake.create())
    lake.register(cli, "-p", "io.max-tries=2", uri=proxy.uri)
    proxy.rule = hang_up
    with untouched(lake.warehouse):
        assert "metastore" in error_line(cli("run", "clean-orphan-files", "lake.db.t", status=1))
        cli("catalog", "sync", status=1)
    assert listed(cli) == {"lake.db.t"}
