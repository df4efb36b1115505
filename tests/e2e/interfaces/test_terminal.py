"""The CLI at a terminal: progress, colour, interrupts, hints, completions, and PyIceberg's configuration."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from harness.effects import error_line, plant_orphan
from harness.fleet import small_table, tables
from harness.product import Cli, environment, serve
from harness.tables import gate_on

SWEEP = "clean-orphan-files"


def at_terminal(command, **variables):
    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in environment().items() if "COLOR" not in name}
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=inherited | {"TERM": "xterm"} | variables
    ) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
    assert child.returncode == 0, shown
    return shown.decode()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(is_terminal, lake, cli):
    table = lake.create()
    for number in range(90):
        plant_orphan(table, f"{number}.parquet")
    lake.register(cli)
    run = ["run", SWEEP, "lake.db.t", "--set=storage.max-deletes-per-second=10"]
    if is_terminal:
        assert re.search(r"deleting files .* 50/90, \d+/s, ETA \d+", at_terminal(cli.command(*run)))
    else:
        said = cli(*run).stderr
        assert "RUNNING: deleting files: 50 of 90\n" in said and "\x1b" not in said


def test_colour_only_at_a_terminal_and_not_under_no_color(lake, cli):
    cli.run(SWEEP, lake.create_in_folder())
    command = cli.command("process", "list")
    assert "\x1b[32mSUCCESS" in at_terminal(command)
    plain = at_terminal(command, NO_COLOR="1")
    assert "\x1b" not in plain + cli("process", "list").stdout and re.search(r"just now|\d+s ago", plain)
    assert re.search(r",\d{4}-\d\d-\d\dT[\d:]+Z,", cli("-o", "csv", "process", "list").stdout)


def test_an_interrupt_detaches_from_a_remote_run_and_says_how_to_go_on(lake, tmp_path):
    table = lake.create()
    orphan = plant_orphan(table)
    with serve(tmp_path / "data-dir", tmp_path / "log") as node:
        lake.register(node.cli)
        with (
            gate_on(table),
            subprocess.Popen(node.cli.command("run", SWEEP, "lake.db.t"), stderr=subprocess.PIPE, text=True) as run,
        ):
            process_id = run.stderr.readline().split()[1]
            run.send_signal(signal.SIGINT)
            said = run.stderr.read()
        assert run.returncode == 1 and f"process watch {process_id}" in said and f"process cancel {process_id}" in said
        node.cli("process", "watch", process_id)
    assert not orphan.exists()


def test_a_misspelt_name_gets_the_nearest_and_a_search_finds_parts(lake, cli):
    for name in ["sales.orders", "sales.order_lines", "sales.orderXlines", "hr.Übersicht"]:
        small_table(lake, name)
    lake.register(cli)
    for typed, near in [
        ("lake.sales.odrers", "lake.sales.orders"),
        ("lake.sale.orders", "lake.sales.orders"),
        ("lak.a.b", "lake"),
    ]:
        for command in [("run", SWEEP), ("table", "show"), ("process", "list", "--table")]:
            assert error_line(cli(*command, typed, status=1)).endswith(f"did you mean {near}?")
    for search, found in [
        ("R_L", ["sales.order_lines"]),
        ("lake.sal ORDERS", ["sales.orders"]),
        ("Übers", ["hr.Übersicht"]),
        ("%", []),
    ]:
        assert [table["name"] for table in cli.json("table", "list", "--search", search)["tables"]] == [
            f"lake.{name}" for name in found
        ]


def test_bash_completes_commands_and_flags():
    script = Cli()("completions", "bash").stdout
    function = re.search(r"complete -F (\S+)", script)[1]
    for words, offer in [("process re", "restore"), ("run --dry", "--dry-run")]:
        earlier, last = words.split()
        call = f"COMP_WORDS=(icesweep {words}); COMP_CWORD=2; {function} icesweep {last} {earlier}; echo $COMPREPLY"
        assert subprocess.run(["bash"], input=script + call, capture_output=True, text=True).stdout == f"{offer}\n"


YAML = """# Mine
catalog:
  other:
    uri: thrift://127.0.0.1:1
  Lake:
    uri: {uri}
    tags: [a, [b]]
    s3:
      region: 007
    s3.secret-access-key: "hunter2"
max-workers: 4
"""


@pytest.mark.parametrize(
    "save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "bom and crlf"]
)
def test_a_catalog_comes_from_pyicebergs_file_under_its_variables_and_our_flags(save, lake, cli, tmp_path):
    lake.create()
    (tmp_path / ".pyiceberg.yaml").write_bytes(save(YAML.format(uri=lake.uri)).encode())
    variables = {"HOME": str(tmp_path), "PYICEBERG_CATALOG__LAKE__S3__ACCESS_KEY_ID": "id"}
    cli("catalog", "add", "--from-pyiceberg", "lake", "-ptrash.retention=1d", env=variables)
    [catalog] = cli.json("catalog", "list")["catalogs"]
    hidden = {"s3.access-key-id": "***", "s3.secret-access-key": "***"}
    assert (catalog["type"], catalog["properties"]) == ("sql", hidden | {"s3.region": "007", "trash.retention": "1d"})
    assert list(tables(cli)) == ["lake.db.t"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("catalog:\n  pond:\n    token: hunter2\n", 'has no catalog "lake"; it has [pond]'),
        ("catalog:\n  lake:\n    token: hunter2\n", "give --type"),
        ("catalog:\n  lake:\n    token: 'hunter2\n", "config.yaml:"),
        ("a: &a hunter2\ncatalog: *a\n", "config.yaml:2: PyIceberg allows no aliases"),
        ("", "has no catalog"),
    ],
)
def test_a_pyiceberg_file_that_will_not_do_gets_one_line(text, words, cli, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    said = error_line(cli("catalog", "add", "lake", f"--from-pyiceberg={tmp_path}/config.yaml", status=None))
    assert words in said and "hunter2" not in said
