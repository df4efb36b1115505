"""The examples in docs/api.md, as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.effects import plant_orphan
from harness.fleet import small_table
from harness.product import environment, serve
from harness.tables import read_snapshots
from harness.tokens import LINES, TOKENS

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize(("language", "runner"), [("sh", ["bash", "-euo", "pipefail"]), ("python", [sys.executable])])
def test_the_examples_clean_a_table(language, runner, lake, cli, tmp_path):
    table = small_table(lake, "sales.orders", filled=True)
    orphan = plant_orphan(table)
    code = "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    subprocess.run(re.search(r"^\$ (python .*)", PAGE, re.MULTILINE)[1], shell=True, check=True, cwd=tmp_path)
    with serve(tmp_path / "data-dir", tmp_path / "log", "--tokens", LINES) as node:
        lake.register(cli)
        variables = environment({"ADDRESS": node.address, "TOKEN": TOKENS["operator"]})
        done = subprocess.run([*runner, "-c", code], capture_output=True, text=True, env=variables, cwd=tmp_path)
    assert done.returncode == 0 and "SUCCESS" in done.stdout, done.stdout + done.stderr
    assert not orphan.exists() and list(read_snapshots(table).values()) == [list(range(10))]
