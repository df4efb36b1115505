"""Three coordinators, three workers, their servers and their tables."""

import json
import random
import sqlite3
import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.transforms import IdentityTransform

from harness.chaos.database import ProcessDatabase
from harness.chaos.proxy import Proxy
from harness.product import Cli, Daemon, Listening, binary, worker
from harness.servers import DatabaseServer, Redis
from harness.tables import SCHEMA, Lake
from harness.waiting import wait_for

LEASE_SECONDS = 2
ACTIONS = ["rewrite-data-files", "rewrite-manifests", "expire-snapshots", "clean-orphan-files"]
BUSY_TABLES = [f"busy{number}" for number in range(5)]
# Has no schedule and no writer, so that a fault can decide what runs on it.
QUIET_TABLE = "quiet"
SCHEDULES = {"table-expire.enabled": "true", "clean-orphan-file.enabled": "true", "rewrite-data-files.enabled": "true"}
PROPERTIES = {
    "expire-snapshots.interval": "2s",
    "clean-orphan-files.interval": "2s",
    "rewrite-data-files.interval": "2s",
    "self-optimizing.minor.trigger.file-count": "2",
    # Each partition is then a task.
    "self-optimizing.max-task-size-bytes": "1",
    "snapshot.keep.duration": "0",
    "snapshot.keep.min-count": "3",
    "write.metadata.previous-versions-max": "5",
}


class Coordinator(Listening):
    """Has its own database user, and a wall clock that can be set."""

    def __init__(self, name: str, database: ProcessDatabase, redis: Redis, folder: Path) -> None:
        self.name, self._clock = name, folder / f"{name}.clock"
        self.set_clock(0)
        env = {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self._clock),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        servers = ["--database-url", database.url_for_new_user(name), "--redis-url", redis.url]
        timings = [f"--lease-ttl={LEASE_SECONDS}s", "--retry-backoff=200ms", "--discovery-interval=10s"]
        super().__init__([binary("icesweep-coordinator"), *servers, *timings], folder / f"{name}.log", env)

    def set_clock(self, offset_seconds: int) -> None:
        draft = self._clock.with_suffix(".draft")
        draft.write_text(f"{offset_seconds:+}\n")
        draft.rename(self._clock)

    def kill(self) -> None:
        super().kill()
        # libfaketime leaves these behind, and would fail in a later process with the same id.
        for name in ("faketime_shm", "sem.faketime_sem"):
            Path(f"/dev/shm/{name}_{self.process.pid}").unlink(missing_ok=True)


@dataclass
class Submission:
    request_id: str
    process_id: int


class Cluster:
    """Runs until `stack` is closed."""

    def __init__(self, stack: ExitStack, server: DatabaseServer, folder: Path) -> None:
        self.folder = folder
        self.database = ProcessDatabase(stack.enter_context(server))
        self.redis = stack.enter_context(Redis())
        self.lake = self._make_lake()
        self.submissions: list[Submission] = []
        self.coordinators = [
            stack.enter_context(Coordinator(f"coordinator{number}", self.database, self.redis, folder))
            for number in range(3)
        ]
        self.database.start_audit()
        self.cli = Cli("--coordinator", ",".join(node.url for node in self.coordinators))
        # The calls that a job makes name its table's location. Claims and heartbeats do not.
        self.proxy = stack.enter_context(Proxy(slow=bytes(self.lake.warehouse), delay=0.2))
        urls = [self.proxy.route_to(node.address) for node in self.coordinators]
        self.workers = [
            stack.enter_context(worker(",".join(urls[n:] + urls[:n]), folder / f"worker{n}.log", "--concurrency=2"))
            for n in range(3)
        ]

    def _make_lake(self) -> Lake:
        lake = Lake(self.folder / "lake")
        # So that a worker that is frozen while it reads the catalog does not stop the writer.
        with closing(sqlite3.connect(lake.uri.removeprefix("sqlite:///"))) as catalog:
            catalog.execute("PRAGMA journal_mode = WAL")
        for name in BUSY_TABLES:
            table = lake.catalog.create_table(f"db.{name}", SCHEMA, properties=PROPERTIES | SCHEDULES)
            table.update_spec().add_identity("part").commit()
        lake.catalog.load_table(f"db.{BUSY_TABLES[0]}").update_sort_order().desc("id", IdentityTransform()).commit()
        lake.create(QUIET_TABLE)
        return lake

    def stop_schedules(self) -> None:
        for name in BUSY_TABLES:
            wait_for(f"a commit to {name}", partial(self._unschedule, name))
        self.cli("catalog", "sync")

    def _unschedule(self, name: str) -> bool:
        """False if an expiry committed first."""
        try:
            self.lake.catalog.load_table(f"db.{name}").transaction().remove_properties(*SCHEDULES).commit_transaction()
        except CommitFailedException:
            return False
        return True

    def submit(self, action: str, table: str, through: Cli | None = None) -> int:
        """Repeats one request until it is answered, as a careful client would."""
        request_id, cli = uuid.uuid4().hex, through or self.cli
        arguments = ["-o", "json", "run", action, f"lake.db.{table}", "--no-wait", "--request-id", request_id]
        answer = wait_for(f"an answer to {arguments}", lambda: cli(*arguments, status=None).stdout, interval=0.2)
        process_id = int(json.loads(answer)["processId"])
        self.submissions.append(Submission(request_id, process_id))
        return process_id

    def submit_any(self, rng: random.Random, through: Cli | None = None) -> int:
        return self.submit(rng.choice(ACTIONS), rng.choice(BUSY_TABLES), through)

    def busy_worker(self, rng: random.Random, holds: str = "table_lock") -> Daemon:
        workers = rng.sample(self.workers, len(self.workers))

        def probe() -> Daemon | None:
            busy = {worker_id for (worker_id,) in self.database.sql(f"SELECT worker_id FROM {holds}")}
            return next((each for each in workers if each.node_id in busy), None)

        return wait_for("a worker to have a job", probe, interval=0.1)

    def bucket_owner(self, rng: random.Random) -> Coordinator:
        node = rng.choice(self.coordinators)
        self.database.wait_for_row(
            f"{node.name} to own a bucket", f"SELECT 1 FROM cluster_bucket WHERE node_id = '{node.node_id}'"
        )
        return node

    def logs(self, kind: str) -> list[str]:
        """Every line that the coordinators or the workers have logged."""
        return [line for log in self.folder.glob(f"{kind}?.log") for line in log.read_text().splitlines()]
