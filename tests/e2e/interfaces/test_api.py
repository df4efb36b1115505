"""The API, from a client that knows it by reflection alone, and the HTTP probes."""

import json
import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from harness.api import Api
from harness.effects import plant_orphan, untouched
from harness.product import coordinator, serve
from harness.tables import EXPIRE_ALL, Lake, gate_on, read_snapshots
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"


@pytest.fixture
def api(lake, tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as node:
        api = Api(node)
        api("CreateCatalog", catalog={"name": "lake", "type": "sql", "uri": lake.uri})
        yield api


def test_reflection_lists_and_describes_every_service(api):
    def grpcurl(*words):
        return subprocess.check_output([*api.grpcurl, api.address, *words], text=True)

    services = {f"icesweep.v1.{name}Service" for name in ["Process", "Catalog", "Worker", "Cluster"]}
    assert services | {"grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert "request_id" in grpcurl("describe", "icesweep.v1.SubmitProcessRequest")


def test_a_repeated_submit_is_one_process(api, lake):
    table = lake.create()
    request = {"table": "lake.db.t", "action": EXPIRE, "settings": EXPIRE_ALL, "requestId": "once"}
    process_id = api.submit(**request)
    assert api.submit(**request) == process_id
    end = api.end_of(process_id)
    assert api.submit(**request) == process_id

    assert end == api("GetProcess", processId=process_id)
    assert (end["status"], end["processType"], end["table"]) == ("SUCCESS", "EXPIRE-SNAPSHOTS", "lake.db.t")
    assert [attempt["outcome"] for attempt in end["attempts"]] == ["SUCCEEDED"]
    assert len(api("ListProcesses")["processes"]) == 1
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


def test_processes_are_listed_across_tables_with_filters_and_pages(api, lake):
    lake.create("t")
    lake.create("odd", {"snapshot.keep.duration": "soon"})
    folder = str(lake.create_in_folder("f"))
    jobs = [("lake.db.t", SWEEP), ("lake.db.odd", EXPIRE), (folder, SWEEP), ("lake.db.t", EXPIRE), (folder, EXPIRE)]
    ends = [api.end_of(api.submit(*job)) for job in jobs]
    ids = [end["processId"] for end in ends]

    def pages(**filters):
        found = api.pages("ListProcesses", "processes", **filters)
        return [[ids.index(process["processId"]) for process in page] for page in found]

    assert pages() == [[4, 3, 2, 1, 0]]
    assert pages(pageSize=2) == [[4, 3], [2, 1], [0]]
    assert pages(table="lake.db.t") == [[3, 0]]
    assert pages(table=folder) == [[4, 2]]
    assert pages(catalog="lake") == [[3, 1, 0]]
    assert pages(statuses=["FAILED", "RUNNING"]) == [[1]]
    assert pages(startTime=ends[3]["createTime"]) == [[4, 3]]
    assert pages(action=EXPIRE, statuses=["SUCCESS"], pageSize=1) == [[4], [3]]

    token = api("ListProcesses", pageSize=2)["nextPageToken"]
    api.submit("lake.db.t")
    assert [process["processId"] for process in api("ListProcesses", pageToken=token)["processes"]] == ids[2::-1]


def test_a_watch_follows_a_process_from_pending_to_its_end(api, lake):
    table = lake.create()
    with gate_on(table) as gate:
        api.submit("lake.db.t", dryRun=True)
        gate.wait_for_reader()
        changes = api.watch(api.submit("lake.db.t"))
        assert next(changes)["status"] == "PENDING"
    *middle, end = changes
    statuses = [change["status"] for change in middle]
    assert statuses == sorted(statuses, key=["PENDING", "RUNNING"].index)
    assert end["status"] == "SUCCESS" and end["finishTime"]


def test_pending_and_running_processes_can_be_cancelled(api, lake):
    table = lake.create()
    orphan = plant_orphan(table)
    with gate_on(table) as gate:
        running = api.submit("lake.db.t")
        gate.wait_for_reader()
        pending = api("CancelProcess", processId=api.submit("lake.db.t"))
        assert (pending["status"], pending["attempts"]) == ("CANCELED", [])
        assert api("CancelProcess", processId=running)["status"] in {"CANCELING", "CANCELED"}
        end = api.end_of(running)
    assert (end["status"], [attempt["outcome"] for attempt in end["attempts"]]) == ("CANCELED", ["CANCELED"])

    # The next job finds the orphan, so neither of the cancelled ones went on to delete it.
    done = api.end_of(api.submit("lake.db.t"))
    assert done["summary"]["files-deleted"] == "1" and not orphan.exists()
    assert api("CancelProcess", processId=done["processId"]) == done


def test_files_are_paged_across_journal_batches(api, lake):
    table = lake.create()
    orphans = {str(plant_orphan(table, f"{number}.parquet", size=1)) for number in range(1_100)}
    process_id = api.end_of(api.submit("lake.db.t"))["processId"]
    for size, lengths in [(0, [1_000, 100]), (400, [400, 400, 300]), (1_100, [1_100])]:
        pages = list(api.pages("ListProcessFiles", "files", processId=process_id, pageSize=size))
        assert [len(page) for page in pages] == lengths
        files = {(file["path"], file["state"], file["sizeBytes"]) for page in pages for file in page}
        assert files == {(path, "DELETED", "1") for path in orphans}


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """A server with one finished process, and garbage that any cleanup would remove."""
    folder = tmp_path_factory.mktemp("messy")
    lake = Lake(folder)
    table = lake.create(properties=EXPIRE_ALL)
    with serve(folder / "data-dir", folder / "serve.log") as node:
        lake.register(node.cli)
        process_id = node.cli.run(SWEEP, "lake.db.t", "--request-id", "taken")["processId"]
        plant_orphan(table)
        yield Api(node), lake.warehouse, process_id


SUBMIT = {"table": "lake.db.t", "action": SWEEP}


@pytest.mark.parametrize(
    ("method", "fields", "code"),
    [
        ("SubmitProcess", {}, "InvalidArgument"),
        ("SubmitProcess", SUBMIT | {"action": "vacuum"}, "InvalidArgument"),
        ("SubmitProcess", SUBMIT | {"table": "relative/path"}, "InvalidArgument"),
        ("SubmitProcess", SUBMIT | {"table": "lake.db." + "é" * 100_000}, "InvalidArgument"),
        ("SubmitProcess", SUBMIT | {"table": "lake.db.nope"}, "NotFound"),
        ("SubmitProcess", SUBMIT | {"table": "pond.db.t"}, "NotFound"),
        ("SubmitProcess", SUBMIT | {"settings": {"colour": "blue"}}, "InvalidArgument"),
        ("SubmitProcess", SUBMIT | {"settings": {"trash.retention": "soon"}}, "InvalidArgument"),
        ("SubmitProcess", SUBMIT | {"requestId": "x" * 129}, "InvalidArgument"),
        ("SubmitProcess", SUBMIT | {"requestId": "taken", "action": EXPIRE}, "InvalidArgument"),
        ("GetProcess", {"processId": 7}, "NotFound"),
        ("WatchProcess", {"processId": 7}, "NotFound"),
        ("CancelProcess", {"processId": -7}, "NotFound"),
        ("ListProcessFiles", {"processId": 7}, "NotFound"),
        ("ListProcessFiles", {"processId": "PROCESS", "pageToken": "junk"}, "InvalidArgument"),
        ("ListProcesses", {"pageSize": -1}, "InvalidArgument"),
        ("ListProcesses", {"statuses": [99]}, "InvalidArgument"),
        ("ListProcesses", {"table": "lake.db.nope"}, "NotFound"),
        ("ApplyProcess", {"processId": "PROCESS"}, "FailedPrecondition"),
        ("RestoreProcess", {"processId": "PROCESS"}, "FailedPrecondition"),
        ("GetTable", {"table": "WAREHOUSE"}, "NotFound"),
        ("CreateCatalog", {}, "InvalidArgument"),
        ("CreateCatalog", {"catalog": {"name": "lake", "type": "hadoop", "warehouse": "WAREHOUSE"}}, "AlreadyExists"),
        (
            "CreateCatalog",
            {"catalog": {"name": "x", "type": "sql", "uri": "sqlite:///WAREHOUSE"}},
            "FailedPrecondition",
        ),
        ("grpc.health.v1.Health/Check", {"service": "nope"}, "NotFound"),
    ],
)
def test_bad_input_gets_its_code_and_queues_nothing(method, fields, code, messy):
    api, warehouse, process_id = messy
    request = json.dumps(fields).replace("PROCESS", process_id).replace("WAREHOUSE", str(warehouse))
    with untouched(warehouse):
        done = api.send(method, json.loads(request))
    assert f"Code: {code}\n" in done.stderr
    assert len(api("ListProcesses")["processes"]) == 1


def test_readiness_and_health_follow_the_database_and_liveness_does_not(postgres, tmp_path):
    database = postgres.new_database()

    def probe(path):
        try:
            return build_opener(ProxyHandler({})).open(f"http://{node.http_address}{path}").status
        except HTTPError as error:
            return error.code

    def wait_until(ready, health):
        wait_for(f"/readyz to give {ready}", lambda: probe("/readyz") == ready)
        wait_for(health, lambda: Api(node)("grpc.health.v1.Health/Check")["status"] == health)
        assert probe("/healthz") == 200

    def allow_connections(allow):
        server = type(database)(postgres, None)
        server.sql(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS {allow}")
        server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database.name])

    with coordinator(database.url, tmp_path / "coordinator.log", "--lease-ttl", "3s") as node:
        wait_until(200, "SERVING")
        allow_connections(False)
        wait_until(503, "NOT_SERVING")
        allow_connections(True)
        wait_until(200, "SERVING")
