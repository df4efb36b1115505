"""One run: start the load, inject the faults, let the cluster recover, clean up once more, and check."""

import json
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.chaos.checks import CHECKS, Evidence
from harness.chaos.cluster import ACTIONS, BUSY_TABLES, QUIET_TABLE, Cluster
from harness.chaos.faults import FAULTS, Fault, Observations, Scene
from harness.chaos.writer import Writer
from harness.servers import MariaDb, Postgres
from harness.waiting import wait_for

SERVERS = {"postgres": Postgres, "mariadb": MariaDb}
ROUND = 30
TRIES = 10
# Submitting waits while this many processes do, so that the queue drains soon after the last fault.
MAX_BACKLOG = 15
REWRITE_COUNTS = ["commits", "rows-carried-over", "groups-redone"]
UNFINISHED = "SELECT process_id FROM table_process WHERE finish_time IS NULL"


@dataclass
class Report:
    counts: dict[str, dict[str, int]]
    # What each check found wrong.
    problems: dict[str, list[str]]

    @property
    def has_passed(self) -> bool:
        return not any(self.problems.values())

    def __str__(self) -> str:
        lines = []
        for title, counts in self.counts.items():
            lines += [title, *(f"{count:8}  {name}" for name, count in counts.items())]
        lines.append("checks")
        for name, problems in self.problems.items():
            lines += [f"{'FAILED' if problems else 'ok':>8}  {name}", *(f"{'':12}{each}" for each in problems[:5])]
        return "\n".join(lines)


def plan(count: int, rng: random.Random) -> list[tuple[Fault, int]]:
    """Each kind once and the rest by weight, each with a seed of its own. Timing is not repeatable; this is."""
    faults = FAULTS + rng.choices(FAULTS, [fault.weight for fault in FAULTS], k=count - len(FAULTS))
    return [(fault, rng.getrandbits(64)) for fault in rng.sample(faults, len(faults))]


def inject(cluster: Cluster, faults: list[tuple[Fault, int]], seen: Observations) -> list[str]:
    """Runs one round, and returns the names of the faults that landed."""

    def land(fault: Fault, seed: int) -> str:
        scene = Scene(cluster, random.Random(seed), seen)
        for _ in range(TRIES):
            cluster.database.wait_for_row("a running job", "SELECT 1 FROM table_process WHERE status = 'RUNNING'")
            if fault.inject(scene):
                return fault.name
        raise AssertionError(f"{fault.name} did not land in {TRIES} tries")

    def run_lane(lane: str | None) -> list[str]:
        return [land(fault, seed) for fault, seed in faults if fault.lane == lane]

    lanes = {fault.lane for fault in FAULTS if fault.lane}
    with ThreadPoolExecutor(len(lanes)) as threads:
        landed = [name for names in threads.map(run_lane, lanes) for name in names]
    return landed + run_lane(None)


@contextmanager
def submitting(cluster: Cluster, rng: random.Random) -> Iterator[None]:
    done = threading.Event()

    def submit() -> None:
        while not done.wait(0.5):
            if len(cluster.database.sql(UNFINISHED)) < MAX_BACKLOG:
                cluster.submit_any(rng, rng.choice(cluster.coordinators).cli)

    with ThreadPoolExecutor(1) as thread:
        submitter = thread.submit(submit)
        try:
            yield
        finally:
            done.set()
        submitter.result()


def drain(cluster: Cluster) -> None:
    # A process that is stuck is for the checks to report.
    with suppress(TimeoutError):
        wait_for("every process to end", lambda: not cluster.database.sql(UNFINISHED), timeout=120, interval=0.2)


def tally(evidence: Evidence, landed: list[str]) -> dict[str, dict[str, int]]:
    sql, ledger = evidence.cluster.database.sql, evidence.ledger
    worker_logs = "\n".join(evidence.cluster.logs("worker"))
    summaries = [json.loads(summary) for (summary,) in sql("SELECT summary FROM table_process")]
    return {
        "faults": dict(Counter(landed).most_common()),
        "processes": dict(sql("SELECT status, count(*) FROM table_process GROUP BY 1 ORDER BY 2 DESC")),
        "attempts": dict(sql("SELECT outcome, count(*) FROM process_attempt GROUP BY 1 ORDER BY 2 DESC")),
        "tasks": dict(sql("SELECT state, count(*) FROM process_task GROUP BY 1 ORDER BY 2 DESC"))
        | {"claims that were lost": int(sql("SELECT sum(retries) FROM process_task")[0][0])},
        "stale attempts that were turned away": {
            "while they ran": worker_logs.count("its lease was lost"),
            "when they reported their end": worker_logs.count("too late to count"),
        },
        "load": {
            "processes submitted": len(evidence.cluster.submissions),
            "processes scheduled": sql("SELECT count(*) FROM table_process WHERE scheduled")[0][0],
            "rewrites committed": sum("snapshot-id" in summary for summary in summaries),
            **{key: sum(int(summary.get(key, 0)) for summary in summaries) for key in REWRITE_COUNTS},
            "snapshots written": len(ledger.snapshots),
            "snapshots read back during the run": ledger.reads,
            "orphans planted": len(ledger.planted) + len(evidence.seen.planted),
            "changes of bucket epoch": int(sql("SELECT sum(epoch) FROM cluster_bucket")[0][0]),
            "database writes audited": len(evidence.writes),
        },
    }


def run(database: str, count: int, seed: int, folder: Path, progress: Callable[[int], object] = int) -> Report:
    rng, seen = random.Random(seed), Observations()
    faults = plan(count, rng)
    landed: list[str] = []
    with ExitStack() as stack:
        cluster = Cluster(stack, SERVERS[database](), folder)
        # A frozen worker can hold the catalog's write lock.
        writer = stack.enter_context(
            Writer(f"{cluster.lake.uri}?timeout=120", BUSY_TABLES, seed, folder / "writer.log")
        )
        writer.wait_until_writing()
        cluster.lake.register(cluster.cli)
        with submitting(cluster, rng):
            for start in range(0, count, ROUND):
                landed += inject(cluster, faults[start : start + ROUND], seen)
                progress(len(landed))
        ledger = writer.finish()

        cluster.stop_schedules()
        drain(cluster)
        # One action at a time, since a cleanup would not wait for a rewrite's tasks.
        for action in ACTIONS:
            for table in [*BUSY_TABLES, QUIET_TABLE]:
                cluster.submit(action, table)
            drain(cluster)

        evidence = Evidence(cluster, ledger, seen, cluster.database.writes())
        problems = {check.__name__.replace("_", " "): list(check(evidence)) for check in CHECKS}
        return Report(tally(evidence, landed), problems)
