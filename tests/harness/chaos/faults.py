"""Each fault breaks something, waits until that has had its effect, and mends it.

A fault returns False if it could not be seen to land. It is then not counted, and tried again.
"""

import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness.chaos.cluster import ACTIONS, BUSY_TABLES, QUIET_TABLE, Cluster, Coordinator
from harness.product import Daemon
from harness.tables import local, plant
from harness.waiting import wait_for

SNOWFLAKE_EPOCH = 1_514_736_000
# MariaDB refreshes its view of transactions only after 0.1 s in which nobody has read it.
ACTIVITY_INTERVAL = 0.12


@dataclass
class Observations:
    """What only the faults can know, for the checks."""

    planted: list[str] = field(default_factory=list)
    answers_to_stale_writes: list[str] = field(default_factory=list)
    # The ids that one coordinator gave just before and after its clock stepped back.
    ids_around_steps: list[tuple[int, int]] = field(default_factory=list)


@dataclass
class Scene:
    cluster: Cluster
    rng: random.Random
    seen: Observations


@contextmanager
def frozen(daemon: Daemon) -> Iterator[None]:
    daemon.freeze()
    try:
        yield
    finally:
        daemon.thaw()


def wait_for_takeover(cluster: Cluster, node: Coordinator) -> None:
    owned = f"SELECT 1 FROM cluster_bucket WHERE node_id = '{node.node_id}'"
    wait_for(f"{node.name} to lose its buckets", lambda: not cluster.database.sql(owned), interval=0.1)


def restart(cluster: Cluster, node: Coordinator) -> None:
    node.kill()
    # A coordinator may refuse to start without its database.
    with cluster.database.steady:
        node.start()
        node.wait_for_log("coordinator started")


def kill_worker(scene: Scene) -> bool:
    victim = scene.cluster.busy_worker(scene.rng)
    victim.kill()
    victim.start()
    victim.wait_for_log("connected to a coordinator")
    return True


def freeze_worker(scene: Scene) -> bool:
    victim = scene.cluster.busy_worker(scene.rng)
    with frozen(victim):
        running = f"SELECT process_id FROM table_lock WHERE worker_id = '{victim.node_id}'"
        lost = f"SELECT 1 FROM process_attempt WHERE worker_id = '{victim.node_id}' AND outcome = 'LEASE_LOST'"
        lost_before = len(scene.cluster.database.sql(lost))
        wait_for("its leases to end", lambda: not scene.cluster.database.sql(running), interval=0.1)
        return len(scene.cluster.database.sql(lost)) > lost_before


def lose_task(scene: Scene) -> bool:
    """Its worker is killed, or is frozen and wakes up once another may have the task."""
    running, sql = "process_task WHERE state = 'RUNNING'", scene.cluster.database.sql
    victim, retries = scene.cluster.busy_worker(scene.rng, running), "SELECT sum(retries) FROM process_task"
    own = f"SELECT 1 FROM {running} AND worker_id = '{victim.node_id}'"
    with frozen(victim):
        before = sql(retries)
        if is_killed := scene.rng.random() < 0.5:
            victim.kill()
        wait_for("its tasks to be taken from it", lambda: not sql(own), interval=0.1)
    if is_killed:
        victim.start()
        victim.wait_for_log("connected to a coordinator")
    return sql(retries) != before


def kill_coordinator(scene: Scene) -> bool:
    restart(scene.cluster, scene.cluster.bucket_owner(scene.rng))
    return True


def freeze_coordinator(scene: Scene) -> bool:
    victim = scene.cluster.bucket_owner(scene.rng)
    with frozen(victim):
        wait_for_takeover(scene.cluster, victim)
    return True


def freeze_coordinator_in_transaction(scene: Scene) -> bool:
    """The victim queues behind our lock on a table's row, and is frozen before it gets that lock."""
    cluster, database = scene.cluster, scene.cluster.database
    victim, table = cluster.bucket_owner(scene.rng), scene.rng.choice(BUSY_TABLES)
    [(table_id,)] = database.sql(f"SELECT table_id FROM table_identifier WHERE table_name = '{table}'")
    history: list[set[str]] = []

    def look() -> set[str]:
        history.append(database.transactions_of(victim.name))
        return history[-1]

    with ThreadPoolExecutor(1) as client:
        try:
            with database.steady:
                with database.table_row_locked(table_id):
                    submitted = client.submit(cluster.submit, scene.rng.choice(ACTIONS), table, victim.cli)
                    wait_for("it to queue", lambda: "queued" in look() or submitted.done(), interval=ACTIVITY_INTERVAL)
                    victim.freeze()
                    history.clear()
                wait_for("the server to end its transactions", lambda: not look(), interval=ACTIVITY_INTERVAL)
            wait_for_takeover(cluster, victim)
        finally:
            victim.thaw()
        submitted.result()
    return any("idle" in states for states in history)


def step_clock_back(scene: Scene) -> bool:
    cluster, seconds = scene.cluster, scene.rng.randint(2, 3)
    victim = cluster.bucket_owner(scene.rng)
    before = cluster.submit_any(scene.rng, victim.cli)
    victim.set_clock(-seconds)
    # A new process remembers nothing of the ids that the last one gave.
    if scene.rng.random() < 0.3:
        restart(cluster, victim)
    after = cluster.submit_any(scene.rng, victim.cli)
    made_at = SNOWFLAKE_EPOCH + (after >> 22) / 1000
    has_landed = made_at <= time.time() - seconds
    victim.set_clock(0)
    scene.seen.ids_around_steps.append((before, after))
    return has_landed


def lose_reply(scene: Scene) -> bool:
    """The coordinator has done what was asked, and the worker never hears of it."""
    proxy = scene.cluster.proxy
    # Requests that hold these: a journal entry, any call about a table, a completion (its summary), a call
    # that stores tasks or a result (which begin as zstd does), any call at all.
    proxy.lose_reply_to = scene.rng.choice([b".avro", b"/db/busy", b"-planned", b"\x28\xb5\x2f\xfd", b""])
    wait_for(f"a reply to {proxy.lose_reply_to!r}", lambda: proxy.lose_reply_to is None)
    return True


def restart_database(scene: Scene) -> bool:
    scene.cluster.database.restart(crash=scene.rng.random() < 0.5)
    return True


def restart_redis(scene: Scene) -> bool:
    """It stays down until a job has started without it."""
    cluster, attempts = scene.cluster, "SELECT count(*) FROM process_attempt"
    cluster.redis.process.kill()
    cluster.redis.process.wait()
    before = cluster.database.sql(attempts)
    wait_for("a job to start", lambda: cluster.database.sql(attempts) != before, interval=0.1)
    cluster.redis.start()
    return True


def deliver_stale_write(scene: Scene) -> bool:
    """A frozen worker's journal entry arrives while the next attempt of the same process is running."""
    cluster, database, proxy = scene.cluster, scene.cluster.database, scene.cluster.proxy
    sweeping = f"""SELECT 1 FROM table_process JOIN table_identifier USING (table_id)
                   WHERE table_name = '{QUIET_TABLE}' AND finish_time IS NULL"""
    wait_for("the last sweep to end, or it would take the bait", lambda: not database.sql(sweeping), interval=0.1)
    data = local(cluster.lake.catalog.load_table(f"db.{QUIET_TABLE}").location()) / "data"
    bait = plant(data / f"bait-{len(scene.seen.planted)}.parquet")
    scene.seen.planted.append(str(bait))
    # Only a journal entry names the file. The next attempt's is trapped too, which keeps that attempt running.
    proxy.trap = bait.name.encode()
    try:
        process_id = cluster.submit("clean-orphan-files", QUIET_TABLE)
        holder = f"SELECT attempt, worker_id FROM table_lock WHERE process_id = {process_id}"
        wait_for("a journal entry", lambda: proxy.trapped or not database.sql(sweeping), interval=0.1)
        if not (proxy.trapped and (holders := database.sql(holder))):
            return False
        entry, (attempt, worker_id) = proxy.trapped[0], holders[0]
        victim = next((each for each in cluster.workers if each.node_id == worker_id), None)
        if not victim:
            return False
        with frozen(victim):
            successor = f"{holder} AND attempt > {attempt}"
            wait_for("the next attempt", lambda: database.sql(successor) or not database.sql(sweeping), interval=0.1)
            proxy.release(entry)
            answer = wait_for("the answer to the stale write", lambda: entry.answer)
            if answer == "cut off" or not database.sql(successor):
                return False
        scene.seen.answers_to_stale_writes.append(answer)
        return True
    finally:
        proxy.open_trap()


@dataclass(frozen=True)
class Fault:
    inject: Callable[[Scene], bool]
    # Faults in one lane follow one another, and lanes run side by side. A fault without a lane runs alone.
    lane: str | None
    weight: int

    @property
    def name(self) -> str:
        return self.inject.__name__.replace("_", " ")


FAULTS = [
    Fault(kill_worker, "workers", 4),
    Fault(freeze_worker, "workers", 3),
    Fault(lose_task, "workers", 3),
    Fault(kill_coordinator, "coordinators", 3),
    Fault(freeze_coordinator, "coordinators", 2),
    Fault(freeze_coordinator_in_transaction, "coordinators", 2),
    Fault(step_clock_back, "coordinators", 2),
    Fault(lose_reply, "between", 7),
    Fault(restart_database, "between", 2),
    Fault(restart_redis, "between", 2),
    Fault(deliver_stale_write, None, 1),
]
