"""The benchmarks still run, and find their results right. At this size their figures mean nothing."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.__main__ import CASES


def test_every_case_runs_at_a_tiny_scale(tmp_path):
    def run(cases):
        flags = ["--scale=0.0001", "--no-peers", "--without=large", f"--cache={tmp_path / cases[0]}"]
        command = [sys.executable, "-m", "bench", *cases, *flags]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        sections = done.stdout.split("\n### ")[1:]
        assert [section.split()[0] for section in sections] == cases
        assert all(re.search(r"^\| .+ \| \d", section, re.MULTILINE) for section in sections), done.stdout

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, [CASES[0::2], CASES[1::2]]))
