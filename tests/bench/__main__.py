"""Runs icesweep and its peers on the same generated work, checks the results, and prints figures as Markdown.

Exits with 2 if a case breaks or a result is wrong, and otherwise with 1 if a target is missed at full size.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from bench.options import PEERS, SIZES, Bench
from bench.report import MISSED, Row, markdown
from harness.product import Cli, hide_cloud_credentials

CASES = [
    *("sweep", "live-set", "cached", "expiry", "s3-sweep", "memory"),
    *("compaction", "sort", "copy", "compaction-memory", "s3-compaction", "many-workers", "streaming", "queries"),
    *("dispatch", "crowded", "latency", "idle", "upkeep"),
]


def parse() -> tuple[list[str], Bench]:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    add("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    add("--no-peers", action="store_true", help="run only icesweep and the floors")
    add("--without", default="", metavar="NAME,…", help=f"leave out peers ({', '.join(PEERS)}) or sizes (small, large)")
    add("--patience", type=float, default=100, metavar="SECONDS", help="stop a peer's sweep after this (default: 100)")
    add("--fsync", action="store_true", help="make PostgreSQL's commits durable")
    add("--cache", type=Path, default=os.environ.get("BENCH_CACHE"), help="holds the peers and the large manifests")
    arguments = parser.parse_args()
    without = set(filter(None, arguments.without.split(","))) | set(PEERS if arguments.no_peers else [])
    if unknown := (set(arguments.cases) - set(CASES)) | (without - {*PEERS, *SIZES}):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if not arguments.cache:
        parser.error("give --cache, or start this through tests/bench/run")
    if arguments.scale <= 0 or arguments.patience <= 0:
        parser.error("--scale and --patience must be above 0")
    bench = Bench(arguments.scale, frozenset(without), arguments.patience, arguments.fsync, arguments.cache.resolve())
    return arguments.cases or CASES, bench


def run_case(name: str, bench: Bench) -> int:
    """Prints its table, as far as it got, and returns an exit status."""
    case = import_module(f"bench.cases.{name.replace('-', '_')}")
    rows: list[Row] = []
    started, status = time.monotonic(), 0
    with tempfile.TemporaryDirectory(prefix="icesweep-bench-") as folder:
        try:
            for row in case.run(bench, Path(folder).resolve()):
                rows.append(row)
                status = max(status, int(bench.scale >= 1 and row.verdict == MISSED))
        except Exception:
            traceback.print_exc()
            rows.append(Row("The case itself", "see standard error", verdict="BROKEN"))
            status = 2
    print(f"\n### {name}\n\n{case.__doc__}\n\n{markdown(rows)}\n")
    print(f"The case took {time.monotonic() - started:.0f} s; load average {os.getloadavg()[0]:.1f}.", flush=True)
    return status


def main() -> int:
    cases, bench = parse()
    hide_cloud_credentials()
    version = Cli()("--version").stdout.strip()
    print(f"{version}; {os.cpu_count()} cores; scale {bench.scale:g}; PostgreSQL's fsync {bench.fsync_setting}.")
    return max([run_case(name, bench) for name in cases])


if __name__ == "__main__":
    sys.exit(main())
