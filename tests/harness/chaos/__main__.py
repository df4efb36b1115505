"""Runs the fault test for as long as you like, and prints what happened. Exits with 1 if a check fails."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from harness.chaos.faults import FAULTS
from harness.chaos.run import SERVERS, run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=500, help="how many to inject (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="picks the faults and the writes (default: %(default)s)")
    parser.add_argument("--database", choices=SERVERS, default="postgres", help="(default: %(default)s)")
    options = parser.parse_args()
    if options.faults < len(FAULTS):
        parser.error(f"--faults must be at least {len(FAULTS)}, one of each kind")

    folder, started = Path(tempfile.mkdtemp(prefix="icesweep-faults-")), time.monotonic()
    print(f"logs and tables are in {folder}, which is kept if the run fails", file=sys.stderr)

    def progress(done: int) -> None:
        print(f"{done} faults after {time.monotonic() - started:.0f} s", file=sys.stderr)

    report = run(options.database, options.faults, options.seed, folder, progress)
    print(f"{options.faults} faults on {options.database}, seed {options.seed}, {time.monotonic() - started:.0f} s")
    print(report)
    if report.has_passed:
        shutil.rmtree(folder)
    return 0 if report.has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
