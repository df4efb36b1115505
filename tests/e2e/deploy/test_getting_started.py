"""The walk in docs/getting-started.md, as it is written."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from harness.product import Cli, binary, environment
from harness.servers import HOST, free_port
from harness.tables import load_folder, read_snapshots

PAGE = (Path(__file__).parents[3] / "docs/getting-started.md").read_text()
END_OF_BLOCK = "--- end of block ---"
VARYING = re.compile(r"\d{18,}|[\d.]+ [KM]iB|just now|\d+[sm] ago|\d+\.\d+s")


def steps():
    """Each shell block, with the output that the page shows for it, if any."""
    found = []
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        if language == "sh":
            found.append((text, ""))
        else:
            assert language == "text"
            found[-1] = (found[-1][0], text)
    return found


def steady_lines(text):
    """Without ids, sizes, times and padding, which differ from run to run."""
    return {" ".join(VARYING.sub("…", line).split()) for line in text.splitlines()}


def run_in_one_shell(blocks, folder):
    """Returns what each block printed."""
    variables = {
        "PATH": f"{Path(binary('icesweep')).parent}{os.pathsep}{os.environ['PATH']}",
        "ICESWEEP_LISTEN": f"{HOST}:{free_port()}",
        "ICESWEEP_HTTP_LISTEN": f"{HOST}:{free_port()}",
    }
    script = f"echo '{END_OF_BLOCK}'\n".join(blocks)
    printed = folder / "printed"
    with printed.open("w") as out:
        command = ["bash", "-euo", "pipefail", "-c", script]
        shell = subprocess.Popen(command, stdout=out, cwd=folder, env=environment(variables), start_new_session=True)
    try:
        assert shell.wait(timeout=120) == 0, printed.read_text()
    finally:
        # A walk that stops halfway leaves its server behind.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return printed.read_text().split(END_OF_BLOCK)


def test_the_walk_does_what_the_page_says(tmp_path):
    (install, _), *walk = steps()
    assert install.startswith("cargo install"), "tests/installation covers this one"

    printed = run_in_one_shell([commands for commands, _ in walk], tmp_path)

    for (commands, shown), output in zip(walk, printed, strict=True):
        assert steady_lines(shown) <= steady_lines(output), commands + output
    assert "".join(printed).count("PLANNED") == 9

    table = load_folder(tmp_path / "sample/warehouse/shop/orders")
    snapshots = read_snapshots(table)
    assert len(snapshots) == 8 and table.refs()["audit"].snapshot_id in snapshots
    assert table.scan().to_arrow().num_rows == 42_000

    cli = Cli("--data-dir", tmp_path / "state")
    cleanup, plan = cli.processes("--action", "clean-orphan-files")
    orphans = {file["path"] for file in cli.files(plan["processId"])}
    assert orphans == {file["path"] for file in cli.files(cleanup["processId"])}
    assert len(orphans) == 9 and all(Path(path).exists() for path in orphans)
    expiries = cli.processes("--action", "expire-snapshots")
    assert sum(len(cli.files(each["processId"])) for each in expiries) == 42
    assert not cli.json("cluster", "status")["pauses"]
