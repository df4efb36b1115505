"""Catalogs and policies that are declared in a TOML file."""

import re
import subprocess

import pytest

from harness.effects import error_line, plant_orphan
from harness.fleet import effective, policies, schedules, set_policy, small_table, tables
from harness.product import binary, coordinator, environment, serve, worker
from harness.servers import HOST
from harness.tables import read_snapshots
from harness.waiting import wait_for

KEEP = "snapshot.keep.duration"
ANY_PORT = ["--listen", f"{HOST}:0", "--http-listen", f"{HOST}:0"]
CATALOG = '[catalogs.lake]\ntype = "sql"\nuri = "{uri}"\n'
POLICY = '[policies."lake.db.*"]\nsnapshot.keep.duration = "9d"\n'
DECLARED = {"lake.db.*": {KEEP: "9d"}}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "icesweep.toml"


@pytest.fixture
def write(file, lake):
    """Replaces the file in one step, as a deployment does."""

    def write(text):
        draft = file.with_suffix(".draft")
        draft.write_text(text.replace("{uri}", lake.uri))
        draft.rename(file)

    return write


@pytest.fixture
def start(file, tmp_path):
    return lambda: serve(tmp_path / "data-dir", tmp_path / "serve.log", "--config", file)


def catalogs(cli):
    return {catalog["name"]: catalog for catalog in cli.json("catalog", "list")["catalogs"]}


def test_a_file_alone_gets_a_lake_cleaned(lake, write, cli, start):
    table = lake.create()
    orphan = plant_orphan(table)
    write(
        CATALOG
        + """
        properties = { "s3.region" = "eu-west-1", clean-orphan-files.interval = "1s" }

        [policies.lake]
        clean-orphan-file.enabled = true

        [policies."lake.db.t"]
        "table-expire.enabled" = true
        expire-snapshots = { cron = "* * * * * *" }
        snapshot.keep.duration = 0
        snapshot.keep.min-count = 2
        """
    )
    with start():
        wait_for("both cleanups", lambda: not orphan.exists() and len(table.refresh().snapshots()) == 2)
        assert catalogs(cli)["lake"]["properties"] == {"s3.region": "eu-west-1", "clean-orphan-files.interval": "1s"}
        assert effective(cli, "lake.db.t")[KEEP] == ("0", "policy lake.db.t")
    assert list(read_snapshots(table).values()) == [[], list(range(10, 20))]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace(KEEP, KEEP.upper()).replace('"sql"', '" SQL "').strip().encode(),
    ],
    ids=["bom", "crlf", "capitals"],
)
def test_a_file_reads_the_same_however_it_was_saved(save, file, write, cli, start):
    write(CATALOG + POLICY)
    file.write_bytes(save(file.read_text()))
    with start():
        assert (list(catalogs(cli)), policies(cli)) == (["lake"], DECLARED)


def test_a_change_is_applied_while_running_and_a_bad_one_is_not(lake, file, write, cli, start):
    small_table(lake, "db.t")
    write(CATALOG + POLICY + "table-expire.enabled = true\n")
    with start() as node:
        wait_for("discovery", lambda: tables(cli))
        assert list(schedules(cli, "lake.db.t")) == ["expire-snapshots"]
        before = policies(cli)

        write(CATALOG + POLICY.replace("9d", "1d") + "trash.retension = '1d'\n")
        node.wait_for_log(rf"{re.escape(str(file))}:6\b.*did you mean trash\.retention")
        assert policies(cli) == before
        write("\n")
        node.wait_for_log("it is empty")
        file.unlink()
        node.wait_for_log(rf"{re.escape(str(file))}.*No such file")
        assert policies(cli) == before

        write(CATALOG + "properties.trash.retention = '2d'\n" + POLICY)
        wait_for("the reload", lambda: policies(cli) == DECLARED)
        assert schedules(cli, "lake.db.t") == {}
        assert effective(cli, "lake.db.t")["trash.retention"] == ("2d", "catalog property")


def test_what_leaves_the_file_is_removed_and_what_was_added_by_hand_stays(lake, write, cli, start):
    small_table(lake, "db.t")
    write(CATALOG + POLICY)
    with start() as node:
        process_id = cli.run("clean-orphan-files", "lake.db.t")["processId"]
        cli("catalog", "add", "wh", "--type", "filesystem", "--warehouse", lake.warehouse)
        set_policy(cli, "wh", {KEEP: "1d"})
        node.terminate()
    write("# Nothing, for now.\n")
    with start():
        assert (list(catalogs(cli)), policies(cli)) == (["wh"], {"wh": {KEEP: "1d"}})
        assert [process["processId"] for process in cli.processes()] == [process_id]


def test_a_command_cannot_change_what_the_file_declares(write, cli, start):
    write(CATALOG + POLICY)
    with start():
        for command in [
            ("policy", "set", "lake.db.*", f"{KEEP}=1d"),
            ("policy", "unset", "lake.db.*", "--all"),
            ("catalog", "remove", "lake"),
        ]:
            assert "--config" in error_line(cli(*command, status=1))
        assert (list(catalogs(cli)), policies(cli)) == (["lake"], DECLARED)


def test_the_file_cannot_drop_a_setting_that_was_set_by_hand(lake, file, write, cli, start):
    write(CATALOG)
    with start() as node:
        set_policy(cli, "lake.db.*", {"gc.enabled": "false"})
        write(CATALOG + POLICY)
        node.wait_for_log(rf"{re.escape(str(file))}:4\b.*gc\.enabled")
        assert policies(cli) == {"lake.db.*": {"gc.enabled": "false"}}
        write(CATALOG + POLICY + "gc.enabled = false\n")
        wait_for("the reload", lambda: KEEP in policies(cli)["lake.db.*"])


def test_a_target_that_covers_no_table_is_reported(lake, write, start, tmp_path):
    small_table(lake, "sales.eu.t")
    targets = ["lake", "lake.sales.*", "lake.sales.eu.t", "lake.sales.eu", "lake.Sales.*"]
    write(CATALOG + "".join(f'[policies."{target}"]\ngc.enabled = false\n' for target in targets))

    def reported():
        return sorted(re.findall(r"covers no known table.*policy=(\S+)", (tmp_path / "serve.log").read_text()))

    with start():
        wait_for("two warnings", lambda: len(reported()) >= 2)
    assert reported() == ["lake.Sales.*", "lake.sales.eu"]


def test_starting_without_the_file_removes_nothing(write, cli, start, tmp_path):
    write(CATALOG + POLICY)
    with start() as node:
        node.terminate()
    with serve(tmp_path / "data-dir", tmp_path / "serve.log"):
        assert (list(catalogs(cli)), policies(cli)) == (["lake"], DECLARED)


def test_two_coordinators_apply_one_file_and_keep_its_schedules(database, lake, file, write, tmp_path):
    small_table(lake, "db.t")
    write(CATALOG + POLICY + "table-expire.enabled = true\nexpire-snapshots.interval = '3650d'\n")
    with (
        coordinator(database.url, tmp_path / "a.log", "--config", file) as first,
        worker(first.url, tmp_path / "worker.log"),
    ):
        before = wait_for("discovery", lambda: tables(first.cli))
        with coordinator(database.url, tmp_path / "b.log", env={"ICESWEEP_CONFIG": str(file)}) as second:
            assert tables(second.cli) == before and before["lake.db.t"]["schedules"]
            write(CATALOG + POLICY)
            wait_for("the reload", lambda: policies(second.cli) == DECLARED)
            assert schedules(second.cli, "lake.db.t") == {}


@pytest.mark.parametrize(
    ("mistake", "line", "words"),
    [
        ("trash.retension = '1d'", 1, "did you mean trash.retention?"),
        ("\n# é\n[policies.lake.snapshot.keep]\nduration = 'soon'", 4, "expected a duration"),
        ("trash.retention = 7", 1, "needs a unit"),
        ("trash.retention = 7d", 1, ""),
        ("expire-data.cron = 'nightly'", 1, "expire-data.cron"),
        ("dispatch.max-concurrent-jobs = 2", 1, "catalog"),
        ("snapshot.keep.duration = '1d'", 1, "duplicate"),
        ("'snapshot.keep.duration' = '1d'", 1, "two different values"),
        ("[polices.lake]\ngc.enabled = false", 1, "policies"),
        ("[policies.pond]\ngc.enabled = false", 1, "pond"),
        ("[policies.'lake.db.t*']\ngc.enabled = false", 1, "lake.db.t*"),
        ("[catalogs.other]\ntype = 'excel'", 2, "excel"),
        ("[catalogs.other]\ntype = 'sql'", 1, "URI"),
        ("[catalogs.other]\ntype = 'sql'\nurl = 'postgresql://me:hunter2@127.0.0.1/db'", 3, "uri"),
        ("[catalogs.'a.b']\ntype = 'sql'\nuri = '{uri}'", 1, "catalog name"),
        ("[catalogs.other]\ntype = 'sql'\nuri = '{uri}'\nproperties.trash.retension = '1d'", 4, "trash.retention"),
        ("[catalogs.other]\nproperties.token = 'hunter2", 2, ""),
        ("[catalogs.other]\nproperties.token = hunter2", 2, ""),
        ("[catalogs.other]\ntype = 'sql'\nuri = '{uri}'\nproperties = 'token=hunter2'", 4, "properties"),
    ],
)
def test_a_mistake_names_its_line_and_applies_nothing(mistake, line, words, file, write, cli):
    write(CATALOG + POLICY + mistake)
    said = error_line(cli("serve", "--config", file, *ANY_PORT, status=None))
    assert re.search(rf"{re.escape(str(file))}:{5 + line}\b", said) and words in said and "hunter2" not in said
    assert (catalogs(cli), policies(cli)) == ({}, {})


def test_a_coordinator_does_not_start_without_its_file(file, tmp_path):
    command = [binary("icesweep-coordinator"), "--database-url", f"sqlite:{tmp_path}/db", "--config", file, *ANY_PORT]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode != 0 and str(file) in done.stderr
