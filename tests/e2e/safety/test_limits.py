"""A flood of calls, and input that is large."""

import threading
from collections import Counter

import grpc
import pytest

from harness.api import Api
from harness.effects import plant_orphan
from harness.product import coordinator, serve, worker
from harness.tables import EXPIRE_ALL, gate_on, head_file, load_folder, read_snapshots
from harness.tamper import edit_metadata
from harness.waiting import wait_for
from harness.web import metrics

LIST = "/icesweep.v1.ProcessService/ListProcesses"
HEARTBEATS = 'api_calls_total{code="Ok",method="Heartbeat"}'


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    return (
        request.getfixturevalue("postgres").new_database().url
        if request.param == "postgres"
        else f"sqlite:{tmp_path}/db"
    )


def test_a_flood_is_shed_while_heartbeats_and_a_pause_get_through(database_url, lake, tmp_path):
    table = lake.create()
    orphan, codes, is_over = plant_orphan(table), Counter(), threading.Event()

    def flood(address):
        with grpc.insecure_channel(address) as channel:
            while not is_over.is_set():
                calls = [channel.unary_unary(LIST).future(b"") for _ in range(600)]
                codes.update(call.code().name for call in calls)

    with (
        coordinator(database_url, tmp_path / "log", "--lease-ttl=6s") as node,
        worker(node.url, tmp_path / "worker.log"),
    ):
        lake.register(node.cli)
        with gate_on(table) as gate:
            process_id = node.cli.run("clean-orphan-files", "lake.db.t", "--no-wait")["processId"]
            gate.wait_for_reader()
            # Twenty heartbeats take longer than a lease.
            goal = metrics(node.http_address).get(HEARTBEATS, 0) + 20
            flooder = threading.Thread(target=flood, args=[node.address])
            flooder.start()
            try:
                wait_for("heartbeats", lambda: metrics(node.http_address).get(HEARTBEATS, 0) >= goal, interval=1)
                Api(node)("icesweep.v1.ClusterService/PauseCluster")
            finally:
                is_over.set()
                flooder.join()
        node.cli("cluster", "resume")
        process = node.cli.wait_for_status(process_id, "SUCCESS")
    assert set(codes) == {"OK", "RESOURCE_EXHAUSTED"}, codes
    assert process["retryNumber"] == 0 and not orphan.exists()


def test_a_message_past_the_limit_is_refused_and_the_server_goes_on(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "log") as node, grpc.insecure_channel(node.address) as channel:
        refusal = channel.unary_unary(LIST).future(bytes(5 << 20)).exception()
        assert refusal.code().name == "OUT_OF_RANGE" and "4194304" in refusal.details()
        assert "512 bytes" in node.cli("table", "list", "--search", "x" * 513, status=2).stderr
        assert node.cli.processes() == []


def test_a_metadata_file_of_200_mb_is_cleaned(lake, cli):
    folder = lake.create_in_folder()
    with edit_metadata(head_file(folder)) as metadata:
        metadata["properties"] |= {f"note-{number}": "x" * 1_000_000 for number in range(200)}
    assert cli.run("expire-snapshots", folder, settings=EXPIRE_ALL)["summary"]["snapshots-expired"] == "2"
    assert head_file(folder).stat().st_size > 200_000_000
    assert list(read_snapshots(load_folder(folder)).values()) == [list(range(10, 20))]
