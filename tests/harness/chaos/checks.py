"""What must hold after any faults. Each check yields what it finds wrong."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.chaos.cluster import BUSY_TABLES, Cluster
from harness.chaos.database import Write
from harness.chaos.faults import Observations
from harness.chaos.writer import PARTS, Ledger
from harness.product import FINISHED
from harness.tables import files_below, local, read_snapshots
from harness.tamper import reachable

MAX_RETRIES = 3


@dataclass
class Evidence:
    cluster: Cluster
    ledger: Ledger
    seen: Observations
    writes: list[Write]

    def writes_to(self, target: str) -> list[Write]:
        return [write for write in self.writes if write.target == target]

    def with_live_attempts(self) -> Iterator[tuple[Write, int, set[tuple[int, int]]]]:
        """Each write about a table, with the table's id and its attempts that had started and not ended before."""
        table_of = {write.process_id: write.place for write in self.writes_to("table_process")}
        live: dict[int, set[tuple[int, int]]] = {table_id: set() for table_id in table_of.values()}
        for write in self.writes:
            if write.target in ("process_attempt", "table_lock", "journal_batch", "process_task") and write.process_id:
                table_id = table_of[write.process_id]
                yield write, table_id, live[table_id]
                if write.target == "process_attempt":
                    change = live[table_id].discard if write.state else live[table_id].add
                    change((write.process_id, write.number))


def every_process_has_one_terminal_status(evidence: Evidence) -> Iterator[str]:
    statuses: dict[int, list[str | None]] = {}
    for write in evidence.writes_to("table_process"):
        statuses.setdefault(write.process_id, []).append(write.state)
    for process_id, status, finish_time in evidence.cluster.database.sql(
        "SELECT process_id, status, finish_time FROM table_process"
    ):
        history = statuses.pop(process_id)
        if status not in FINISHED or not finish_time or FINISHED & set(history[:-1]):
            yield f"process {process_id} went through {history} and finished at {finish_time}"
    yield from (f"process {process_id} has vanished" for process_id in statuses)


def a_process_fails_only_when_its_retries_are_used_up(evidence: Evidence) -> Iterator[str]:
    used_up = f"SELECT process_id FROM process_task WHERE retries = {MAX_RETRIES}"
    early = f"""SELECT process_id, fail_message FROM table_process
                WHERE status = 'FAILED' AND retry_number < {MAX_RETRIES} AND process_id NOT IN ({used_up})"""
    yield from (f"process {process_id}: {message}" for process_id, message in evidence.cluster.database.sql(early))


def no_id_repeats(evidence: Evidence) -> Iterator[str]:
    cluster = evidence.cluster
    made = [write for write in evidence.writes_to("table_process") + evidence.writes_to("errand") if write.is_insert]
    yield from (f"id {id_} was used {n} times" for id_, n in Counter(w.process_id for w in made).items() if n > 1)
    # The primary key would turn a repeat into an error and a retry.
    yield from (line for line in cluster.logs("coordinator") if re.search("duplicate (key|entry)", line, re.I))
    stored = dict(cluster.database.sql("SELECT request_id, process_id FROM table_process WHERE request_id <> ''"))
    for submission in cluster.submissions:
        if stored.get(submission.request_id) != submission.process_id:
            yield f"{submission} is stored as {stored.get(submission.request_id)}"
    # An actual repeat needs two ids in one millisecond, so look also for what allows one.
    for before, after in evidence.seen.ids_around_steps:
        if (before >> 12) % 1024 == (after >> 12) % 1024 and after <= before:
            yield f"one machine id gave {before} and then {after}"


def no_two_attempts_held_one_table(evidence: Evidence) -> Iterator[str]:
    for write, table_id, live in evidence.with_live_attempts():
        if write.target == "process_attempt" and write.is_insert and live:
            yield f"{write} started while {live} held table {table_id}"
    unended = evidence.cluster.database.sql("SELECT process_id, attempt FROM process_attempt WHERE ended_at IS NULL")
    yield from (f"attempt {attempt} of process {process_id} never ended" for process_id, attempt in unended)


def no_stale_write_landed(evidence: Evidence) -> Iterator[str]:
    # The latest state of each claim of a task.
    claims: dict[tuple[int, int], str | None] = {}
    for write, table_id, live in evidence.with_live_attempts():
        is_of_running_task = claims.get((write.process_id, -write.number)) == "RUNNING"
        if write.target == "process_task":
            before, claims[write.process_id, write.number] = claims.get((write.process_id, write.number)), write.state
            is_current = write.state not in ("RUNNING", "WRITTEN") or before in (None, "RUNNING", write.state)
        elif write.target == "journal_batch" and (write.number < 0 or not write.is_insert):
            # A batch keeps the name of the attempt that recorded it, and any later one may settle it.
            is_current = is_of_running_task or (bool(live) and not write.is_insert)
        else:
            starts = write.target == "process_attempt" and write.is_insert
            is_current = starts or (write.process_id, write.number) in live
        if not is_current:
            yield f"{write} landed while {live or 'nobody'} held table {table_id}"
    # A stale completion would be booked to the attempt that holds the table, whose worker has reported nothing.
    pattern = re.compile(r'job ended process=(\d+) attempt=(\d+) table.*outcome="SUCCEEDED"')
    reported = {(int(m[1]), int(m[2])) for m in map(pattern.search, evidence.cluster.logs("worker")) if m}
    for write in evidence.writes_to("process_attempt"):
        if write.state == "SUCCEEDED" and (write.process_id, write.number) not in reported:
            yield f"{write} was not reported by its own worker"


def every_task_has_ended_and_holds_nothing(evidence: Evidence) -> Iterator[str]:
    unended = "process_task WHERE state IN ('DRAFT', 'WAITING', 'RUNNING', 'WRITTEN')"
    for rows in (unended, "process_split", "process_payload"):
        found = evidence.cluster.database.sql(f"SELECT process_id FROM {rows}")
        yield from (f"process {process_id} is still in {rows}" for (process_id,) in found)


def every_staged_stale_write_was_refused(evidence: Evidence) -> Iterator[str]:
    if set(answers := evidence.seen.answers_to_stale_writes) != {"refused"}:
        yield f"the answers were {answers}"


def each_bucket_epoch_has_one_owner_and_never_returns(evidence: Evidence) -> Iterator[str]:
    latest: dict[int, Write] = {}
    for write in evidence.writes_to("cluster_bucket"):
        last = latest.get(write.place, write)
        if write.number < last.number or (write.number == last.number and write.state != last.state):
            yield f"{write} followed {last}"
        latest[write.place] = write


def every_retained_snapshot_reads_in_full(evidence: Evidence) -> Iterator[str]:
    ledger = evidence.ledger
    yield from ledger.bad_reads
    for name in BUSY_TABLES:
        table = evidence.cluster.lake.catalog.load_table(f"db.{name}")
        ledger.adopt_rewrites(table)
        has_last_commit = ledger.snapshots[str(table.metadata.current_snapshot_id)] == ledger.last_rows(table)
        if not has_last_commit or not table.snapshot_by_name("first"):
            yield f"{name} has lost the writer's last commit, or its tag"
        try:
            for snapshot_id, ids in read_snapshots(table).items():
                if ids != ledger.snapshots[str(snapshot_id)]:
                    yield f"snapshot {snapshot_id} of {name} holds {ids}, not {ledger.snapshots[str(snapshot_id)]}"
        except OSError as error:
            yield f"{name}: {error}"


def the_garbage_is_gone(evidence: Evidence) -> Iterator[str]:
    yield from (f"{file} is left" for file in evidence.ledger.planted + evidence.seen.planted if Path(file).exists())
    for name in BUSY_TABLES:
        table = evidence.cluster.lake.catalog.load_table(f"db.{name}")
        # The newest three and the tagged one, and all from the writer's last if more rewrites came after it.
        ids = [snapshot.snapshot_id for snapshot in table.snapshots()]
        if (count := len(ids)) > 1 + max(3, len(ids) - ids.index(evidence.ledger.heads[name])):
            yield f"{name} still has {count} snapshots"
        if (count := len(list(table.scan().plan_files()))) > len(PARTS):
            yield f"{name} still has {count} data files"
        written = {file for file in files_below(local(table.location())) if file.name.startswith("icesweep-")}
        yield from (f"{file} is left" for file in written - reachable(local(table.metadata_location)))
    unsettled = evidence.cluster.database.sql("SELECT batch_id FROM journal_batch WHERE state <> 'SETTLED'")
    yield from (f"journal batch {batch_id} is not settled" for (batch_id,) in unsettled)


def nothing_crashed_by_itself(evidence: Evidence) -> Iterator[str]:
    cluster = evidence.cluster
    yield from (line for line in cluster.logs("coordinator") + cluster.logs("worker") if "panicked" in line)
    for daemon in [*cluster.coordinators, *cluster.workers]:
        if daemon.process.poll() is not None:
            yield f"{daemon.log.stem} ended with status {daemon.process.returncode}"


CHECKS: list[Callable[[Evidence], Iterator[str]]] = [
    every_process_has_one_terminal_status,
    a_process_fails_only_when_its_retries_are_used_up,
    no_id_repeats,
    no_two_attempts_held_one_table,
    no_stale_write_landed,
    every_task_has_ended_and_holds_nothing,
    every_staged_stale_write_was_refused,
    each_bucket_epoch_has_one_owner_and_never_returns,
    every_retained_snapshot_reads_in_full,
    the_garbage_is_gone,
    nothing_crashed_by_itself,
]
