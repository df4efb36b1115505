"""Wall time, memory and CPU time of processes."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.product import Cli, environment

# Linux starts a child's peak RSS at its parent's, so the parent has to be small. This one sets a floor of about 9 MiB.
LAUNCHER = """
import os, signal, sys, time
report, limit, *command = sys.argv[1:]
start = time.perf_counter()
child = os.posix_spawnp(command[0], command, os.environ)
signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
signal.setitimer(signal.ITIMER_REAL, float(limit))
_, status, usage = os.wait4(child, 0)
signal.setitimer(signal.ITIMER_REAL, 0)
with open(report, "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=file)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float
    was_stopped: bool
    output: str

    def json(self) -> Any:
        return json.loads(self.output)


def median(timings: Iterable[Timing]) -> Timing:
    ordered = sorted(timings, key=lambda timing: timing.seconds)
    return ordered[len(ordered) // 2]


def time_process(command: Sequence[object], env: Mapping[str, str] | None = None, limit: float = 0) -> Timing:
    """Runs a command, which must succeed, in an empty folder. A `limit` in seconds kills it instead."""
    with tempfile.TemporaryDirectory(prefix="icesweep-bench-") as folder:
        report = Path(folder) / "report"
        launch = [sys.executable, "-I", "-S", "-c", LAUNCHER, *map(str, (report, limit, *command))]
        done = subprocess.run(launch, capture_output=True, text=True, env=environment(env), cwd=folder)
        assert done.returncode == 0, done.stderr
        seconds, peak_kib, status = map(float, report.read_text().split())
    was_stopped = status != 0 and 0 < limit <= seconds
    assert status == 0 or was_stopped, f"{command[0]}: status {status:g}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return Timing(seconds, peak_kib / 1024, was_stopped, done.stdout)


def time_run(data_dir: Path, action: str, table: object, *flags: object) -> Timing:
    """The whole `icesweep run` process. Its output is the finished process, as JSON."""
    return time_process(Cli("--data-dir", data_dir).command("-o", "json", "run", action, table, *flags))


def resident_mib(pid: int, peak: bool = False) -> float:
    found = re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found, f"process {pid} has ended"
    return int(found[1]) / 1024


def cpu_seconds(pid: int) -> float:
    """With that of its children, living or dead."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue  # It has just ended.
        if str(pid) in (stat.parent.name, fields[1]):
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def own_cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )
