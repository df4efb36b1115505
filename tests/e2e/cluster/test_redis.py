"""Redis carries notifications between coordinators, and nothing depends on them."""

import itertools
import signal

import pytest

from harness.ha_cluster import Cluster, freeze, insert_process, table_id, wait_for_balance
from harness.product import Daemon
from harness.servers import HOST
from harness.tables import local, plant, read_snapshots


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture
def cluster(database, redis, tmp_path):
    with Cluster(database.url, tmp_path, "--lease-ttl", "3s", "--redis-url", redis.url) as cluster:
        yield cluster


@pytest.fixture
def subscribe(cluster, redis, tmp_path):
    """Starts a subscriber, whose log holds what is published from then on."""
    numbers = itertools.count()

    def subscribe():
        command = ["redis-cli", "-h", HOST, "-p", redis.port, "subscribe", "icesweep"]
        subscriber = cluster.enter_context(Daemon(command, tmp_path / f"subscriber-{next(numbers)}.log"))
        subscriber.wait_for_log("subscribe\nicesweep")
        return subscriber

    return subscribe


def assert_sweeps(node, table):
    before = read_snapshots(table)
    orphan = plant(local(table.location()) / "data/orphan.parquet")
    node.cli.run("clean-orphan-files", "lake.db.t")
    assert not orphan.exists()
    assert read_snapshots(table.refresh()) == before


def test_new_work_and_changes_of_ownership_are_published(cluster, subscribe, lake):
    lake.create()
    subscriber = subscribe()
    first = cluster.coordinator()
    # A coordinator announces both topics when it connects, which must not pass for the real thing below.
    for topic in ("work", "ownership"):
        subscriber.wait_for_log(f"{topic} {first.node_id}")
    worker = cluster.worker(first)
    lake.register(first.cli)
    worker.terminate()

    subscriber = subscribe()
    second = cluster.coordinator()
    subscriber.wait_for_log(f"ownership {first.node_id}")
    wait_for_balance(first, second)

    subscriber = subscribe()
    first.cli.run("clean-orphan-files", "lake.db.t", "--no-wait")
    subscriber.wait_for_log(f"work {first.node_id}")

    subscriber = subscribe()
    assert second.terminate() == 0
    subscriber.wait_for_log(f"ownership {second.node_id}")


def test_coordinators_work_without_redis_and_use_it_whenever_it_is_back(cluster, redis, subscribe, lake):
    table = lake.create()
    redis.stop()
    # The worker waits on the coordinator that gets no request, so only a notification or a poll can wake it.
    front, back = cluster.pair()
    cluster.worker(back)
    lake.register(front.cli)
    for connections in (1, 2):
        for node in (front, back):
            node.wait_for_log(f"(?s)(redis is out of reach.*?){{{connections}}}")
        assert_sweeps(front, table)

        redis.start()
        for node in (front, back):
            node.wait_for_log(f"(?s)(connected to redis.*?){{{connections}}}")
        subscriber = subscribe()
        assert_sweeps(front, table)
        subscriber.wait_for_log(f"work {back.node_id}")
        redis.process.kill()
        redis.process.wait()


def test_a_takeover_needs_no_answer_from_redis(cluster, database, redis, lake):
    table = lake.create()
    owner, survivor = cluster.pair()
    cluster.worker(survivor)
    lake.register(owner.cli)
    survivor.wait_for_log("connected to redis")

    redis.process.send_signal(signal.SIGSTOP)
    cluster.callback(redis.process.send_signal, signal.SIGCONT)
    freeze(owner)
    insert_process(database, 1, table_id(database, "t"))
    owner.kill()

    survivor.cli.wait_for_status(1, "SUCCESS")
    wait_for_balance(survivor)
    assert_sweeps(survivor, table)
    survivor.wait_for_log("redis is out of reach")
    assert survivor.terminate() == 0
