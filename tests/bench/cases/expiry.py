"""Expire all but 11 snapshots, each of which added one data file and deleted another."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import peers
from bench.options import Bench
from bench.report import Row, at_least, at_most, judged, timed
from bench.tables import History, names_below
from bench.timing import Timing, median, time_process
from harness.product import Cli
from harness.tables import load_folder

KEPT = 11
SETTINGS = ["--set=snapshot.keep.duration=0", f"--set=snapshot.keep.min-count={KEPT}"]
VERSIONS = {"metadata/v1.metadata.json", "metadata/v2.metadata.json", "metadata/version-hint.text"}


def run(bench: Bench, folder: Path) -> Iterator[Row]:
    if bench.wants("small"):
        yield from against_java(bench, folder, bench.scaled(300, least=30))
    if bench.wants("large"):
        sizes = [bench.scaled(5_000, least=30) * factor for factor in (1, 2, 4)]
        yield from growth(bench, folder, sizes)
        yield count_reads(bench, folder, sizes[-1])


def check(table: History, tolerated: int = 0) -> None:
    left, needed = names_below(table.folder), table.reached_by_last(KEPT) | VERSIONS
    assert needed <= left and len(left - needed) <= tolerated, sorted(left ^ needed)[:10]
    table.assert_reads(load_folder(table.folder), KEPT)


def expire(bench: Bench, folder: Path, snapshots: int, wrapper: Sequence[object] = ()) -> Timing:
    table = History(folder / "t", snapshots)
    bench.settle()
    cli = Cli("--data-dir", folder / "data-dir", "-o", "json")
    timing = time_process([*wrapper, *cli.command("run", "expire-snapshots", table.folder, *SETTINGS)])
    check(table)
    return timing


def row(snapshots: int, timing: Timing) -> Row:
    deleted = int(timing.json()["summary"]["files-deleted"])
    return timed(f"{snapshots - KEPT:,} of {snapshots:,} snapshots: icesweep", timing, f"{deleted:,} files deleted")


def expire_with_java(bench: Bench, folder: Path, snapshots: int) -> Timing:
    table = History(folder, snapshots)
    bench.settle()
    timing = peers.iceberg_core(bench, "expire", table.location, KEPT)
    # Its incremental cleanup leaves the file that the oldest retained snapshot deleted.
    check(table, tolerated=1)
    return timing


def against_java(bench: Bench, folder: Path, snapshots: int) -> Iterator[Row]:
    ours = median(expire(bench, folder / f"ours-{number}", snapshots) for number in bench.rounds)
    yield row(snapshots, ours)
    if bench.wants("java"):
        java = median(expire_with_java(bench, folder / f"java-{number}", snapshots) for number in bench.rounds)
        yield timed("Java's `iceberg-core`", java)
        yield at_least("Java / icesweep", java.seconds / ours.seconds, 10)


def growth(bench: Bench, folder: Path, sizes: list[int]) -> Iterator[Row]:
    costs = []
    for snapshots in sizes:
        timing = expire(bench, folder / str(snapshots), snapshots)
        costs.append(timing.seconds / snapshots)
        yield row(snapshots, timing)
    # Linear is 1, and quadratic would be 4.
    yield at_most("Time a snapshot, longest history / shortest", costs[-1] / costs[0], 1.25)


def count_reads(bench: Bench, folder: Path, snapshots: int) -> Row:
    """In a run of its own, since tracing takes time."""
    measure, trace = f"Most opens of one manifest, {snapshots:,} snapshots", folder / "trace"
    if not shutil.which("strace"):
        return Row(measure, "not counted: needs strace", "at most 1", "undecided")
    expire(bench, folder / "traced", snapshots, ["strace", "-f", "--seccomp-bpf", "-s999", "-e", "/^open", "-o", trace])
    opens = Counter(re.findall(r'[/"]([0-9a-f-]+-m0\.avro)"', trace.read_text()))
    assert opens, "the trace shows no manifest"
    return judged(measure, f"{max(opens.values())}; {opens.total():,} in all", "at most 1", max(opens.values()) == 1)
