"""How long after a fault a job is running again, at default timings, on PostgreSQL.

Each run has its own database, two coordinators and its own workers. A round runs every scenario side by side.
Exits with 1 if a target is missed.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Barrier

from harness.ha_cluster import Cluster, freeze, insert_process, owner_of, table_id
from harness.product import Daemon
from harness.servers import Database, Postgres, Redis
from harness.tables import Lake, gate_on, local, plant
from harness.waiting import wait_for

LEASE_SECONDS = 10
INSERTED_ID = 1
FAULTS: dict[str, Callable[[Daemon], object]] = {"kill -9": Daemon.kill, "freeze": freeze, "SIGTERM": Daemon.terminate}


@dataclass(frozen=True)
class Scenario:
    fault: str
    victim: str
    # A third coordinator starts while the lease runs out, and is given the table's bucket.
    has_newcomer: bool = False

    @property
    def target(self) -> int:
        return 1 if self.fault == "SIGTERM" else 12


@dataclass(frozen=True)
class Result:
    seconds: float
    # Of a job whose worker is unharmed, if the scenario has one.
    restarts: int | None


SCENARIOS = [Scenario(fault, victim) for victim in ("worker", "coordinator", "both") for fault in FAULTS]
SCENARIOS.append(Scenario("kill -9", "worker", has_newcomer=True))


def attempt_starts(database: Database, process_id: int) -> list[float]:
    rows = database.sql("SELECT started_at FROM process_attempt WHERE process_id = %s ORDER BY attempt", [process_id])
    return [started_at / 1000 for (started_at,) in rows]


def measure(postgres: Postgres, with_redis: bool, all_set: Barrier, scenario: Scenario, delay: float) -> Result:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="icesweep-bench-")))
        database, lake = postgres.new_database(), Lake(folder)
        held, idle = lake.create("held"), lake.create("idle")
        orphan = plant(local((idle if scenario.victim == "coordinator" else held).location()) / "data/orphan.parquet")
        flags = ["--redis-url", stack.enter_context(Redis()).url] if with_redis else []
        cluster = stack.enter_context(Cluster(database.url, folder, *flags))
        owner, peer = cluster.pair()
        if scenario.has_newcomer:
            # A coordinator gives up its highest buckets first.
            database.sql("ALTER SEQUENCE table_identifier_table_id_seq RESTART 14")
            owner, peer = peer, owner
        busy = cluster.worker(owner, peer)
        lake.register(peer.cli)
        gate = stack.enter_context(gate_on(held))
        held_id = int(peer.cli.run("clean-orphan-files", "lake.db.held", "--no-wait")["processId"])
        gate.wait_for_reader()
        if scenario.victim != "coordinator":
            # On the other coordinator, so that a notification has to cross between the two.
            cluster.worker(peer, owner)
        idle_table, held_table = table_id(database, "idle"), table_id(database, "held")
        assert owner_of(database, idle_table) == owner_of(database, held_table) == owner.node_id

        # A coordinator reaps nothing in its first lease. The delay varies where in a renewal the fault lands.
        all_set.wait(timeout=300)
        time.sleep(LEASE_SECONDS + delay)
        struck_at = time.time()
        victims: dict[str, list[Daemon]] = {"worker": [busy], "coordinator": [owner], "both": [busy, owner]}
        for victim in victims[scenario.victim]:
            FAULTS[scenario.fault](victim)
        if scenario.victim == "coordinator":
            insert_process(database, INSERTED_ID, idle_table)
            process_id, earlier_attempts = INSERTED_ID, 0
            # Long enough for the held job to lose its lease, if it is going to.
            time.sleep(2 * LEASE_SECONDS)
        else:
            process_id, earlier_attempts = held_id, 1
        gate.open()
        if scenario.has_newcomer:
            time.sleep(0.7 * LEASE_SECONDS)
            newcomer = cluster.coordinator()
            wait_for("the bucket to move", lambda: owner_of(database, held_table) == newcomer.node_id, interval=1)

        starts = wait_for("a new attempt", lambda: attempt_starts(database, process_id)[earlier_attempts:], interval=1)
        assert starts[0] > struck_at, "the job restarted before the fault"
        for each in {process_id, held_id}:
            peer.cli.wait_for_status(each, "SUCCESS")
        assert not orphan.exists()
        restarts = len(attempt_starts(database, held_id)) - 1 if scenario.victim == "coordinator" else None
        return Result(starts[0] - struck_at, restarts)


def report(scenario: Scenario, with_redis: bool, results: tuple[Result, ...]) -> bool:
    """Prints one row, and says whether it meets its targets."""
    seconds = [result.seconds for result in results]
    restarts = [result.restarts for result in results if result.restarts is not None]
    is_met = max(seconds) <= scenario.target and not any(restarts)
    victim = scenario.victim + (", newcomer" if scenario.has_newcomer else "")
    print(
        f"{victim:18}{scenario.fault:9}{'yes' if with_redis else 'no':6}{statistics.median(seconds):7.2f}s"
        f"{max(seconds):7.2f}s{scenario.target:7}s{sum(restarts) if restarts else '-':>18}",
        *([] if is_met else ["MISSED"]),
        flush=True,
    )
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="of each scenario (default: 5)")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    chance, loads, verdicts = random.Random(arguments.seed), [], []
    print(f"{'victim':18}{'fault':9}{'redis':6}{'median':>8}{'worst':>8}{'target':>8}{'healthy restarts':>18}")
    with Postgres() as postgres, ThreadPoolExecutor(len(SCENARIOS)) as pool:
        for with_redis in (True, False):
            rounds = []
            for _ in range(arguments.runs):
                run = partial(measure, postgres, with_redis, Barrier(len(SCENARIOS)))
                rounds.append(list(pool.map(run, SCENARIOS, [chance.uniform(0, 2) for _ in SCENARIOS])))
                loads.append(os.getloadavg()[0])
            for scenario, results in zip(SCENARIOS, zip(*rounds, strict=True), strict=True):
                verdicts.append(report(scenario, with_redis, results))
    print(f"{arguments.runs} runs each; {os.cpu_count()} cores; load average {min(loads):.1f} to {max(loads):.1f}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
