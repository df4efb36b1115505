"""A live PyIceberg writer, in a process of its own. It keeps a ledger of what it wrote, and reads back as it goes."""

import itertools
import json
import random
import select
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, ValidationException
from pyiceberg.table import Table

from harness.dated_tables import delete_first_rows
from harness.tables import backdate, files_below, local, plant, rows

PAUSE_SECONDS = 0.4
PARTS = "abc"


@dataclass
class Ledger:
    # The ids in each snapshot, by snapshot id.
    snapshots: dict[str, list[int]] = field(default_factory=dict)
    # The last snapshot that was committed to each table.
    heads: dict[str, int] = field(default_factory=dict)
    planted: list[str] = field(default_factory=list)
    reads: int = 0
    bad_reads: list[str] = field(default_factory=list)

    def last_rows(self, table: Table) -> list[int]:
        return self.snapshots.get(str(self.heads.get(table.name()[-1])), [])

    def adopt_rewrites(self, table: Table) -> None:
        """Those that are new must hold the rows of the last commit."""
        for snapshot in table.snapshots():
            if snapshot.summary and snapshot.summary["snapshot.producer"] == "OPTIMIZE":
                self.snapshots.setdefault(str(snapshot.snapshot_id), self.last_rows(table))


class Writer:
    """Writes to `tables` inside a `with` block, or until `finish`."""

    def __init__(self, catalog_uri: str, tables: list[str], seed: int, log: Path) -> None:
        command = [sys.executable, "-m", __name__, catalog_uri, str(seed), *tables]
        self._log = log
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                command, cwd=Path(__file__).parents[2], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def wait_until_writing(self) -> None:
        assert self._process.stdout and self._process.stdout.readline(), self._log.read_text()

    def finish(self) -> Ledger:
        output, _ = self._process.communicate()
        assert self._process.returncode == 0, self._log.read_text()
        return Ledger(**json.loads(output))


def commit(table: Table, ids: list[int], overwrite: bool, ledger: Ledger) -> None:
    folder = local(table.location())
    earlier_files = files_below(folder)
    kept = [] if overwrite else ledger.last_rows(table)
    new = pa.concat_tables(rows(ids[number :: len(PARTS)], part) for number, part in enumerate(PARTS))
    (table.overwrite if overwrite else table.append)(new)
    ledger.adopt_rewrites(table)
    for snapshot in table.snapshots():
        # An overwrite first makes a snapshot without rows.
        is_head = snapshot.snapshot_id == table.metadata.current_snapshot_id
        ledger.snapshots.setdefault(str(snapshot.snapshot_id), kept + ids if is_head else [])
        if is_head:
            ledger.heads[table.name()[-1]] = snapshot.snapshot_id
    # Age must not be what protects a live file. New metadata is left young: an expiry may be about to commit it.
    for file in earlier_files | {file for file in files_below(folder) if file.suffix != ".json"}:
        with suppress(FileNotFoundError):
            backdate(file)


def delete_a_row(table: Table, rng: random.Random, ledger: Ledger) -> None:
    """By position, in a file that a rewrite may be merging."""
    file = rng.choice(list(table.scan().plan_files())).file
    position = rng.randrange(file.record_count)
    deleted = pq.read_table(local(file.file_path), partitioning=None)["id"][position].as_py()
    # Only in this copy. PyIceberg would try again without checking that the file is still in the table.
    table.metadata.properties["commit.retry.num-retries"] = "0"
    delete_first_rows(table, file, position=position)
    ledger.adopt_rewrites(table)
    assert (head := table.metadata.current_snapshot_id)
    ledger.snapshots[str(head)] = [id_ for id_ in ledger.last_rows(table) if id_ != deleted]
    ledger.heads[table.name()[-1]] = head


def read_back(table: Table, snapshot_id: int, ledger: Ledger) -> None:
    """Damage to a snapshot that expires before the end of the run would otherwise go unseen."""
    try:
        found: object = sorted(table.scan(snapshot_id=snapshot_id).to_arrow()["id"].to_pylist())
    except OSError as error:
        found = error
    ledger.reads += 1
    if found != ledger.snapshots[str(snapshot_id)] and table.refresh().snapshot_by_id(snapshot_id):
        ledger.bad_reads.append(f"snapshot {snapshot_id} of {table.name()} gave {found!r} during the run")


def write(catalog: SqlCatalog, names: list[str], rng: random.Random) -> Ledger:
    ledger = Ledger()
    for turn, name in enumerate(itertools.cycle(names)):
        table = catalog.load_table(f"db.{name}")
        is_new = not table.snapshots()
        # An expiry or a rewrite can win the race to commit, which leaves real orphans.
        with suppress(CommitFailedException, ValidationException):
            commit(table, list(range(turn * 9, turn * 9 + 9)), not is_new and rng.random() < 0.15, ledger)
        # A rewrite and then an expiry can take the file that it has chosen.
        with suppress(CommitFailedException, FileNotFoundError):
            delete_a_row(catalog.load_table(f"db.{names[max(turn - 1, 0) % len(names)]}"), rng, ledger)
        if is_new:
            table.refresh().manage_snapshots().create_tag(ledger.heads[name], "first").commit()
        for number in range(rng.randint(1, 20)):
            folder = local(table.location()) / rng.choice(["data", "metadata"])
            ledger.planted.append(str(plant(folder / f"orphan-{turn}-{number}")))
        ledger.adopt_rewrites(table.refresh())
        read_back(table, rng.choice(table.snapshots()).snapshot_id, ledger)
        if turn == len(names) - 1:
            print("every table has a snapshot", flush=True)
        if turn >= len(names) and select.select([sys.stdin], [], [], PAUSE_SECONDS)[0]:
            break
    return ledger


if __name__ == "__main__":
    uri, seed, *tables = sys.argv[1:]
    json.dump(asdict(write(SqlCatalog("lake", uri=uri), tables, random.Random(int(seed)))), sys.stdout)
