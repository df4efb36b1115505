"""Traces, metrics, logs and probes."""

import json
import re
import socket
from pathlib import Path

import pytest

from harness.collector import Collector
from harness.effects import plant_orphan
from harness.ha_cluster import Cluster, insert_process
from harness.product import coordinator, serve, worker
from harness.s3_lake import ANY_AGE
from harness.servers import HOST, Postgres, free_port
from harness.tables import EXPIRE_ALL, gate_on
from harness.waiting import wait_for
from harness.web import fetch, metrics

ROOT = Path(__file__).parents[3]
SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
TRACE, CALLERS_SPAN = "0123456789abcdef" * 2, "00000000000000c1"
CALLER = {"TRACEPARENT": f"00-{TRACE}-{CALLERS_SPAN}-01"}


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_one_trace_runs_from_the_caller_to_the_deletes_across_a_redispatch(protocol, collector, lake, tmp_path):
    table, variables = lake.create(), collector.variables(protocol) | {"ICESWEEP_LOG_FORMAT": "json"}
    with (
        coordinator(f"sqlite:{tmp_path}/db", tmp_path / "log", "--lease-ttl=3s", env=variables) as node,
        worker(node.url, tmp_path / "dead.log", env=variables) as dead,
    ):
        lake.register(node.cli)
        with gate_on(table) as gate:
            run = ["-o", "json", "run", EXPIRE, "lake.db.t", "--no-wait", "--set=snapshot.keep.duration=0"]
            process = json.loads(node.cli(*run, env=CALLER).stdout)
            gate.wait_for_reader()
            dead.kill()
        with worker(node.url, tmp_path / "heir.log", env=variables | {"OTEL_SERVICE_NAME": "heir"}) as heir:
            node.cli.wait_for_status(process["processId"], "SUCCESS")
            wait_for("the spans", lambda: {EXPIRE, "deleting files"} <= {span.name for span in collector.spans})
            wait_for("both attempts", lambda: sum(span.name == "attempt" for span in collector.spans) >= 2)

    def below(parent):
        return [span for span in collector.spans if span.parent == parent]

    assert {span.trace for span in collector.spans} == {TRACE} == {process["traceId"]}
    assert len({span.id for span in collector.spans}) == len(collector.spans) and collector.api_keys == {"sesame"}
    [top] = below(CALLERS_SPAN)
    assert (top.name, top.service, top.attributes["icesweep.table"]) == (EXPIRE, "icesweep-coordinator", "lake.db.t")
    _, lost, *_, last = below(top.id)
    assert [span.name for span in below(top.id)][:4] == ["queued", "attempt"] * 2
    assert (lost.attributes["icesweep.outcome"], lost.attributes["icesweep.worker"]) == ("LEASE_LOST", dead.node_id)
    assert "stopped renewing" in lost.error and last.attributes["icesweep.outcome"] == "SUCCEEDED"
    assert list(dict.fromkeys(span.name for span in below(last.id))) == ["plan", "commit", "delete"]
    assert {span.service for span in below(last.id)} == {"heir"}

    for daemon, message in [(node, "attempt failed"), (dead, "job started"), (heir, "job ended")]:
        line = next(line for line in map(json.loads, daemon.log.read_text().splitlines()) if line["message"] == message)
        assert (line["process"], line["table"], line["trace"]) == (process["processId"], "lake.db.t", TRACE)


def test_a_single_command_exports_before_it_ends_unless_it_is_told_not_to(collector, lake, cli):
    folder = lake.create_in_folder()
    variables = collector.variables("http/protobuf")
    unsampled = {"TRACEPARENT": f"00-{TRACE}-{CALLERS_SPAN}-00"}
    for quiet in [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_SAMPLER": "always_off"}, unsampled]:
        cli("run", SWEEP, folder, env=variables | quiet)
    assert collector.spans == []
    process = json.loads(cli("-o", "json", "run", SWEEP, folder, env=variables).stdout)
    wait_for("the spans", lambda: {SWEEP, "listing files"} <= {span.name for span in collector.spans})
    assert {span.trace for span in collector.spans} == {process["traceId"]}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_never_answers_holds_up_nothing(protocol, lake, cli):
    orphan = plant_orphan(lake.create())
    lake.register(cli)
    with socket.create_server((HOST, 0)) as mute:
        # A command that waited for this timeout would outlast the test's.
        variables = {"ENDPOINT": f"http://{HOST}:{mute.getsockname()[1]}", "PROTOCOL": protocol, "TIMEOUT": "3600000"}
        done = cli("run", SWEEP, "lake.db.t", env={f"OTEL_EXPORTER_OTLP_{key}": variables[key] for key in variables})
    assert not orphan.exists() and "error" not in done.stderr.lower()


def test_metrics_count_the_work_and_every_rule_and_panel_names_a_real_one(s3_lake, tmp_path):
    s3_lake.plant(s3_lake.create(), "a", "b")
    own = f"{HOST}:{free_port()}"
    with coordinator(f"sqlite:{tmp_path}/db", tmp_path / "log") as node:
        with worker(node.url, tmp_path / "worker.log", "--http-listen", own) as hand:
            s3_lake.register(node.cli)
            summary = node.cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)["summary"]
            node.cli.run("expire-data", "lake.db.t", status=1)
            workers = metrics(own)
            hand.terminate()
        for _ in range(2):
            node.cli.run(EXPIRE, "lake.db.t", "--no-wait", settings=EXPIRE_ALL)
        found = metrics(node.http_address)

    sweep = f'action="{SWEEP}"'
    assert (found[f"freed_files_total{{{sweep}}}"], found[f"freed_bytes_total{{{sweep}}}"]) == (2, 200)
    assert found[f'processes_finished_total{{{sweep},status="success"}}'] == 1
    assert found['processes_finished_total{action="expire-data",status="failed"}'] == 1
    assert found[f"process_duration_seconds_count{{{sweep}}}"] == 1
    assert [found[name] for name in ["queue_depth", "queue_ready", "slots_wanted", "workers"]] == [2, 1, 1, 0]
    assert found["queue_oldest_age_seconds"] > 0 and found["buckets_owned"] == 16
    assert workers[f'worker_attempts_total{{{sweep},outcome="succeeded"}}'] == 1
    assert workers['storage_requests_total{kind="delete"}'] == int(summary["requests-delete"]) > 0
    assert not [name for name in found | workers if "lake" in name]

    exposed = {name.partition("{")[0] for name in found | workers}
    deployed = "".join(file.read_text() for file in (ROOT / "deploy").rglob("*.*"))
    assert set(re.findall(r"icesweep_(\w+)", deployed)) <= exposed
    documented = (ROOT / "docs/observability.md").read_text()
    assert not [name for name in exposed if f"`{re.sub('_(bucket|sum|count)$', '', name)}`" not in documented]


def test_metrics_and_probes_tell_of_a_takeover_and_an_outage(lake, tmp_path):
    table = lake.create()
    with Postgres() as server, Cluster((database := server.new_database()).url, tmp_path, "--lease-ttl=3s") as cluster:
        dead, survivor = cluster.pair()
        hand = cluster.worker(survivor)
        lake.register(survivor.cli)
        with gate_on(table) as gate:
            process_id = survivor.cli.run(SWEEP, "lake.db.t", "--no-wait")["processId"]
            gate.wait_for_reader()
            dead.kill()
            hand.kill()
        survivor.cli.wait_for_status(process_id, "PENDING")
        cluster.worker(survivor)
        insert_process(database, 7, 999, "PENDING", "ANY TEXT")
        survivor.cli.wait_for_status(7, "FAILED")
        found = metrics(survivor.http_address)
        names = [
            'lease_losses_total{reason="lease_lost"}',
            'redispatches_total{reason="lost"}',
            "bucket_takeovers_total",
        ]
        assert [found[name] for name in names] == [1, 1, 8]
        assert found['processes_finished_total{action="unknown",status="failed"}'] == 1

        def probes():
            return [fetch(f"http://{survivor.http_address}/{page}").status for page in ("healthz", "readyz")]

        server.stop()
        wait_for("it to be unready", lambda: probes() == [200, 503])
        wait_for("the gauge to fall", lambda: metrics(survivor.http_address)["database_up"] == 0)
        server.start()
        wait_for("it to be ready", lambda: probes() == [200, 200])


def test_serve_shows_both_halves(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "log", "--concurrency=7") as node:
        node.wait_for_log("worker started")
        found = metrics(node.http_address)
    assert (found["worker_slots"], found["database_up"]) == (7, 1)
