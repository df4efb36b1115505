"""The `icesweep` command: what it takes, what it prints, and how it runs without a server."""

import json
import os
import signal
import socket
import subprocess

import pytest

from harness.effects import error_line, plant_orphan, untouched
from harness.product import Cli, environment, serve
from harness.servers import HOST
from harness.tables import EXPIRE_ALL, Lake, gate_on, load_folder, local, plant, read_snapshots
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
AGE = "clean-orphan-file.min-existing-time-minutes"


@pytest.fixture
def table(lake, cli):
    table = lake.create()
    lake.register(cli)
    return table


@pytest.fixture
def closed_port():
    """Ours for the whole test, with nothing listening."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


def test_every_spelling_of_a_table_is_one_table(lake, cli):
    folder = lake.create_in_folder("my table")
    before = read_snapshots(load_folder(folder))
    paths = [folder, f"{folder}/", f" {folder} ", f"file://{folder}", f"file:{folder}", "my table", "../db/my table/"]

    def sweep(action, spelling):
        orphan = plant(folder / "data/orphan.parquet")
        process = json.loads(cli("-o", "JSON", "run", action, spelling, cwd=folder.parent).stdout)
        assert not orphan.exists(), spelling
        return process["table"]

    assert {sweep(SWEEP, path) for path in paths} == {str(folder)}
    cli("catalog", "add", "wh", "--type", " FileSystem ", "--warehouse", "warehouse/", cwd=lake.warehouse.parent)
    names = ["wh.db.my table", " WH.Db.My Table ", folder]
    assert {sweep(" Clean_Orphan_Files ", name) for name in names} == {"wh.db.my table"}
    assert read_snapshots(load_folder(folder)) == before


def test_a_table_that_is_not_yet_discovered_is_looked_up(lake, cli):
    lake.register(cli)
    orphan = plant_orphan(lake.create())
    assert cli.json("table", "list")["tables"] == []
    cli.run(SWEEP, "lake.db.t")
    assert not orphan.exists()
    assert [table["name"] for table in cli.json("table", "list")["tables"]] == ["lake.db.t"]


def test_set_outranks_a_table_property_and_that_outranks_the_catalog(lake, cli):
    table = lake.create(properties={"snapshot.keep.min-count": "3"})
    lake.register(cli, "-p", "snapshot.keep.duration=0", "-p", "snapshot.keep.min-count=1")
    assert cli.run(EXPIRE, "lake.db.t")["summary"]["snapshots-expired"] == "0"
    process = cli.run(EXPIRE, "lake.db.t", "--set", " Snapshot.Keep.Min-Count = 2 ")
    assert process["processParameters"] == {"snapshot.keep.min-count": "2"}
    assert list(read_snapshots(table.refresh()).values()) == [[], list(range(10, 20))]


@pytest.mark.parametrize("action", [SWEEP, EXPIRE])
def test_a_dry_run_changes_nothing_and_says_what_to_do_next(action, table, lake, cli):
    plant_orphan(table)
    with untouched(lake.warehouse):
        done = cli("run", action, "lake.db.t", "--dry-run", "--set", "snapshot.keep.duration=0")
    [process] = cli.processes()
    assert process["dryRun"] and process["summary"]["files-deleted"] == "0" != process["summary"]["files-planned"]
    assert f"icesweep process apply {process['processId']}" in done.stderr


def test_only_an_operator_can_lower_the_orphan_age_floor(lake, cli):
    table = lake.create(properties={AGE: "1", "safety.min-orphan-age": "0"})
    lake.register(cli)
    hours_old, days_old = plant_orphan(table, "hours", days=0.5), plant_orphan(table, "days", days=2)
    summary = cli.run(SWEEP, "lake.db.t", settings={AGE: 0})["summary"]
    assert hours_old.exists() and not days_old.exists()
    assert "safety.min-orphan-age" in summary["orphan-age-raised"]
    cli.run(SWEEP, "lake.db.t", settings={"safety.min-orphan-age": "1h"})
    assert not hours_old.exists()


def test_a_skip_exits_with_0_and_a_failure_with_1(lake, cli):
    lake.create("borrowed", {"gc.enabled": "false"})
    lake.create("odd", {AGE: "soon"})
    lake.register(cli)
    assert "gc.enabled" in cli("run", SWEEP, "lake.db.borrowed").stdout
    assert f'table property {AGE} is "soon"' in error_line(cli("run", SWEEP, "lake.db.odd", status=1))
    failed, skipped = cli.processes()
    assert "FAILED" in cli("process", "watch", failed["processId"], status=1).stdout
    assert "SUCCESS" in cli("process", "watch", skipped["processId"]).stdout


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """A folder to run in, with garbage that any cleanup would remove."""
    folder = tmp_path_factory.mktemp("messy")
    lake, cli = Lake(folder), Cli("--data-dir", folder / "data-dir")
    plant_orphan(lake.create(properties=EXPIRE_ALL))
    plant(lake.warehouse / "photos/data/cat.jpg")
    lake.register(cli)
    return folder, cli


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("run expire-snapshot lake.db.t", 2, "did you mean expire-snapshots?"),
        ("run vacuum lake.db.t", 2, "the actions are auto-create-tags, expire-data"),
        (f"run {SWEEP} t", 2, "catalog.namespace.table"),
        (f"run {SWEEP} lake.db.nope", 1, 'no table "lake.db.nope"'),
        (f"run {SWEEP} pond.db.t", 1, 'no catalog "pond"'),
        (f"run {SWEEP} warehouse/nope", 1, "no table at"),
        (f"run {SWEEP} warehouse/photos", 1, "not an Iceberg table"),
        (f"run {SWEEP} warehouse/photos/data/cat.jpg", 1, "not an Iceberg table"),
        (f"run {SWEEP} warehouse/db/t", 1, "icesweep catalog add"),
        (f"run {SWEEP} nosuchscheme://bucket/t", 1, "nosuchscheme"),
        (f"run {SWEEP} lake.db.t --no-wait", 2, "icesweep serve"),
        (f"run {SWEEP} lake.db.t --set trash.retension=1d", 2, "did you mean trash.retention?"),
        (f"run {SWEEP} lake.db.t --set trash.retention", 2, "KEY=VALUE"),
        (f"run {SWEEP} lake.db.t --set trash.retention=", 2, "trash.retention"),
        (f"run {SWEEP} lake.db.t --set trash.retention=7", 2, "trash.retention"),
        (f"run {SWEEP} lake.db.t --set gc.enabled=true --set gc.enabled=false", 2, "two different values"),
        (f"run {SWEEP} lake.db.t --set gc.enabled=true --set GC.ENABLED=false", 2, "two different values"),
        (f"run {EXPIRE} lake.db.t --set snapshot.keep.duration=3fortnights", 2, "expected a duration"),
        (f"run {EXPIRE} lake.db.t --set snapshot.keep.duration=-1d", 2, "snapshot.keep.duration"),
        (f"run {EXPIRE} lake.db.t --set snapshot.keep.min-count=0", 2, "at least 1"),
        ("catalog add a.b --type sql --uri sqlite:///catalog.db", 2, "catalog name"),
        ("catalog add x --type excel", 2, "excel"),
        ("catalog add x --type sql", 2, "URI"),
        ("catalog add x --type filesystem", 2, "warehouse"),
        ("catalog add x --type filesystem --warehouse nope", 1, "not a folder"),
        ("catalog add x --type filesystem --warehouse warehouse -p trash.retension=1d", 2, "trash.retention"),
        ("catalog add x --type sql --uri sqlite:///nope.db", 1, "nope.db"),
        ("catalog add x --type sql --uri sqlite:///warehouse/photos/data/cat.jpg", 1, "not a database"),
        ("catalog add x --type sql --uri sqlite:///catalog.db", 1, 'it has "lake"'),
        ("catalog add lake --type filesystem --warehouse warehouse", 1, "already exists"),
        ("catalog sync pond", 1, 'no catalog "pond"'),
        ("catalog remove pond", 1, 'no catalog "pond"'),
        ("table verify warehouse/photos", 1, "not an Iceberg table"),
        ("process show 7", 1, "no process 7"),
        ("process files 7", 1, "no process 7"),
        ("process list --status finished", 2, "unknown status"),
        ("process list --page-token junk", 2, "page_token"),
        ("cluster pause --catalog pond", 1, 'no catalog "pond"'),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(command, status, words, messy):
    folder, cli = messy
    with untouched(folder / "warehouse"):
        assert words in error_line(cli(*command.split(), status=status, cwd=folder))
    assert [catalog["name"] for catalog in cli.json("catalog", "list")["catalogs"]] == ["lake"]


@pytest.mark.parametrize("command", ["sweep", "run", "process show one", "process list --since 5x", "-o xml demo"])
def test_bad_usage_exits_with_2(command, cli):
    done = cli(*command.split(), status=2)
    assert done.stderr.startswith("error: ") and not done.stdout


def test_an_unreachable_coordinator_or_data_directory_is_named(closed_port, tmp_path):
    url, file = f"http://{HOST}:{closed_port}", plant(tmp_path / "file")
    assert f"no coordinator answers at {url}" in error_line(Cli("--coordinator", url)("table", "list", status=1))
    assert str(file) in error_line(Cli("--data-dir", file)("table", "list", status=1))


def test_variables_stand_in_for_flags_and_flags_outrank_them(table, lake, cli, tmp_path):
    variables = {
        "ICESWEEP_DATA_DIR": str(tmp_path / "data-dir"),
        "ICESWEEP_OUTPUT": "json",
        "ICESWEEP_DRY_RUN": "1",
        "ICESWEEP_SET": "snapshot.keep.duration=0\nsnapshot.keep.min-count=2\n",
    }
    with untouched(lake.warehouse):
        process = json.loads(Cli()("run", EXPIRE, "lake.db.t", env=variables).stdout)
    assert process["dryRun"] and process["summary"]["snapshots-planned"] == "1"
    assert Cli()("-o", "csv", "process", "list", env=variables).stdout.startswith("PROCESS,TABLE,")


def test_secrets_appear_in_no_output_and_no_log(postgres, closed_port, tmp_path):
    database = postgres.new_database()
    lake = Lake(tmp_path / "lake", database.url.replace("@", ":hunter2@").replace("://", "+psycopg2://"))
    lake.create()
    add = ["catalog", "add", "other", "--type", "sql", "--uri"]
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as node:
        cli = node.cli
        lake.register(cli, "-p", "s3.secret-access-key=hunter2", "-p", "credential=me:hunter2")
        said = [cli("-o", format_, "catalog", "list") for format_ in ["table", "json", "csv"]]
        said += [
            cli("-o", "json", "run", SWEEP, "lake.db.t"),
            cli(*add, f"mysql://me:hunter2@{HOST}:{closed_port}/db", status=1),
            cli(*add, f"jdbc:postgresql://{HOST}:{closed_port}/db?user=me&password=hunter2", status=1),
            cli(*add, f"postgresql://me:hunter2@{HOST}:no-port/db", status=None),
            cli(*add, "nosuchscheme://me:hunter2@", status=None),
            cli(*add, lake.uri, "-p", "hunter2", status=2),
            cli("catalog", "add", "--help", env={"ICESWEEP_URI": lake.uri, "ICESWEEP_PROPERTY": "token=hunter2"}),
        ]
        database.sql("DROP TABLE iceberg_tables")
        said += [cli("catalog", "sync", status=1), cli("table", "verify", "lake.db.t", status=1)]
    assert "postgres:***@" in said[0].stdout
    assert [done for done in said if "hunter2" in done.stdout + done.stderr] == []
    assert "discovery failed" in node.log.read_text() and "hunter2" not in node.log.read_text()
    assert (tmp_path / "data-dir").stat().st_mode & 0o077 == 0


def test_control_characters_in_names_stay_text(table, cli, tmp_path):
    orphan = plant_orphan(table, "a\x1b[2J\nb")
    process_id = cli.run(SWEEP, "lake.db.t")["processId"]
    assert not orphan.exists()
    assert [file["path"] for file in cli.files(process_id)] == [str(orphan)]
    _heading, line = cli("process", "files", process_id).stdout.splitlines()
    assert line.isprintable() and line.endswith(r"[2J\nb")
    assert error_line(cli("run", SWEEP, tmp_path / orphan.name, status=1)).isprintable()


@pytest.mark.parametrize(("name", "status"), [("lake.db.t", 0), ("./nope", 1)])
def test_a_closed_pipe_changes_neither_the_run_nor_its_exit_status(name, status, table, cli, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = cli.command("run", SWEEP, name)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, env=environment(), cwd=tmp_path)
    os.close(writer)
    assert done.returncode == status and "pipe" not in done.stderr.replace(str(tmp_path), "").lower()
    assert [process["status"] for process in cli.processes()] == ["FAILED" if status else "SUCCESS"]


def test_an_embedded_run_runs_only_what_was_asked(lake, cli):
    table = lake.create()
    eager = lake.create("eager", {"clean-orphan-file.enabled": "true", "clean-orphan-files.interval": "1s"})
    asked, unasked = plant_orphan(table), plant_orphan(eager)
    lake.register(cli)
    with gate_on(table) as gate, subprocess.Popen(cli.command("run", SWEEP, "lake.db.t"), env=environment()) as run:
        gate.wait_for_reader()
        # By the first heartbeat that reports this stage, the schedule is long overdue.
        wait_for("a heartbeat", lambda: "reading" in cli.processes()[0]["progress"]["stage"])
        gate.open()
    assert run.returncode == 0 and not asked.exists() and unasked.exists()
    assert [process["table"] for process in cli.processes()] == ["lake.db.t"]


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_a_run_that_was_ended_is_cancelled_and_frees_its_table(sign, table, cli):
    orphan = plant_orphan(table)
    with gate_on(table) as gate, subprocess.Popen(cli.command("run", SWEEP, "lake.db.t"), env=environment()) as run:
        gate.wait_for_reader()
        assert cli.processes()[0]["status"] == "RUNNING"
        run.send_signal(sign)
        assert run.wait() == (1 if sign == signal.SIGINT else -sign)
    assert [process["status"] for process in cli.processes()] == ["CANCELED"] and orphan.exists()
    cli.run(SWEEP, "lake.db.t")
    assert not orphan.exists()


def test_commands_talk_to_the_serve_that_holds_their_data_directory(table, cli, tmp_path):
    orphan = plant_orphan(table)
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as node:
        process = cli.json("process", "watch", cli.run(SWEEP, "lake.db.t", "--no-wait")["processId"])
        assert process["attempts"][0]["workerId"] == node.node_id and not orphan.exists()
        second = cli("serve", "--listen", f"{HOST}:0", "--http-listen", f"{HOST}:0", status=1)
        assert "another `icesweep serve`" in error_line(second)
    assert cli.run(SWEEP, "lake.db.t")["attempts"][0]["workerId"] != process["attempts"][0]["workerId"]


def test_catalogs_are_added_synced_and_removed(table, lake, cli):
    lake.register(cli)
    lake.create("u")
    assert [catalog["tableCount"] for catalog in cli.json("catalog", "list")["catalogs"]] == ["1"]
    assert cli.json("catalog", "sync", "LAKE")["tableCount"] == "2"
    shown = cli.json("table", "show", "lake.db.t")
    assert (shown["uuid"], shown["location"]) == (str(table.metadata.table_uuid), str(local(table.location())))
    process_id = cli.run(SWEEP, "lake.db.t")["processId"]

    with untouched(lake.warehouse):
        cli("catalog", "remove", "lake")
    assert cli.json("catalog", "list")["catalogs"] == cli.json("table", "list")["tables"] == []
    assert [process["processId"] for process in cli.processes("--table", "lake.db.t")] == [process_id]
    lake.register(cli)
    assert cli.json("table", "show", "lake.db.t") == shown
