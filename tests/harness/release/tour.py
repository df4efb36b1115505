"""Uses every command of whichever binaries are under test, and gathers the names that they show."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.minio import Bucket
from harness.product import Cli, binary, coordinator, environment, worker
from harness.release import names, summaries
from harness.servers import HOST, free_port
from harness.tables import Lake, gate_on, local, plant
from harness.waiting import wait_for
from harness.web import fetch

SWEEP, EXPIRE, TABLE = "clean-orphan-files", "expire-snapshots", "lake.db.t"


def gather(work: Path, bucket: Bucket) -> set[str]:
    found = {name for program in names.BINARIES for name in names.of_help(program)}
    found.update(unlisted(work))
    found.update(names.of_json("demo", Cli().json("demo", "--dir", work / "demo")))
    for output in ("json", "csv"):
        with cluster(work / output) as (cli, _):
            found.update(Tour(cli, output).take(Lake(work / output / "lake")))
    with cluster(work / "jobs") as (cli, addresses):
        for process in summaries.processes(cli, work / "jobs", bucket):
            found.update(f"summary: {process['processType']}: {key}" for key in process["summary"])
            if process["retryNumber"]:
                found.update(
                    names.of_csv("process show", cli("-o", "csv", "process", "show", process["processId"]).stdout)
                )
        for program, address in addresses.items():
            found.update(names.of_metrics(program, fetch(f"http://{address}/metrics").text))
    return found


@contextmanager
def cluster(folder: Path) -> Iterator[tuple[Cli, dict[str, str]]]:
    """Also gives the HTTP address of each program."""
    folder.mkdir()
    own = f"{HOST}:{free_port()}"
    with (
        coordinator(
            f"sqlite:{folder}/db", folder / "coordinator.log", "--retry-backoff=10ms", "--lease-ttl=3s"
        ) as node,
        worker(node.url, folder / "worker.log", "--http-listen", own),
    ):
        yield node.cli, {"icesweep-coordinator": node.http_address, "icesweep-worker": own}


def unlisted(work: Path) -> Iterator[str]:
    """What `--help` does not show."""
    cli = Cli("--data-dir", work / "data-dir")
    if "DEBUG" in cli("catalog", "list", env={"ICESWEEP_LOG": "debug"}).stderr:
        yield "variable: ICESWEEP_LOG"
    if cli("process", "list", "--page-size=1", status=None).returncode == 0:
        yield "flag: icesweep process list --page-size VALUE"
    for shell in ("bash", "elvish", "fish", "powershell", "zsh"):
        yield f"exit status: completions {shell}: {cli('completions', shell, status=None).returncode}"
    for program in names.BINARIES:
        done = subprocess.run([binary(program), "--no-such-flag"], capture_output=True, env=environment())
        yield f"exit status: {program} with an unknown flag: {done.returncode}"


class Tour:
    """The client's commands in one output format."""

    def __init__(self, cli: Cli, output: str) -> None:
        self.cli, self.output = cli, output
        self.found: set[str] = set()

    def take(self, lake: Lake) -> set[str]:
        table = lake.create(properties={"snapshot.keep.min-count": "1"})
        plant(local(table.location()) / "data/orphan")
        self.catalogs_and_policies(lake)
        self.processes()
        with gate_on(table) as gate:
            running = self.cli.run(SWEEP, TABLE, "--no-wait")["processId"]
            gate.wait_for_reader()
            wait_for("its progress", lambda: self.cli.process(running).get("progress", {}).get("stage"))
            self.step("process show", running)
            self.step("cluster status")
            queued = self.cli.run(SWEEP, TABLE, "--no-wait")["processId"]
            self.step("process cancel", queued)
            self.step("process watch", queued, case="of a cancelled process")
        self.cli.wait_for_status(running)
        self.pauses()
        self.mistakes()
        local(next(iter(table.scan().plan_files())).file.file_path).unlink()
        self.step("table verify", TABLE, case="of a damaged table")
        self.step("catalog remove", "lake")
        return self.found

    def step(self, command: str, *arguments: object, case: str = "") -> None:
        done = self.cli("-o", self.output, *command.split(), *arguments, status=None)
        self.found.add(f"exit status: {command} {case}".strip() + f": {done.returncode}")
        if self.output == "csv":
            self.found.update(names.of_csv(command, done.stdout))
        elif done.stdout:
            self.found.update(names.of_json(command, json.loads(done.stdout)))

    def latest(self) -> str:
        return self.cli.processes()[0]["processId"]

    def catalogs_and_policies(self, lake: Lake) -> None:
        self.step("catalog add", "lake", "--type=sql", "--uri", lake.uri)
        self.found.update(names.of_settings(self.cli.json("policy", "show", "lake")))
        self.step("catalog list")
        self.step("catalog sync")
        self.step("catalog sync", "lake")
        # The next 29 February is the most distant time that a cron expression can name.
        timetables = ["clean-dangling-delete-files.cron=0 0 29 2 *", "auto-create-tags.interval=3650d"]
        enabled = ["clean-dangling-delete-files.enabled=true", "tag.auto-create.enabled=true"]
        self.step("policy set", "lake.db.*", *timetables, *enabled)
        self.step("policy show")
        self.step("policy show", TABLE)
        self.step("table list")
        for command in ("table show", "table verify", "table explain"):
            self.step(command, TABLE)
        self.step("policy unset", "lake.db.*", *(setting.partition("=")[0] for setting in enabled))

    def processes(self) -> None:
        for action in (SWEEP, EXPIRE):
            self.step("run", action, TABLE, "--dry-run", "--set=snapshot.keep.duration=0", "--set=trash.retention=1d")
            plan = self.latest()
            self.step("process files", plan)
            self.step("process apply", plan)
            applied = self.latest()
            for command in ("process show", "process watch", "process files", "process restore", "process files"):
                self.step(command, applied)
        self.step("run", SWEEP, "lake.*", "--dry-run", case="on a pattern")
        self.step("run", SWEEP, TABLE, "--set=gc.enabled=false", case="that skips")
        self.step("run", "expire-data", TABLE, case="that fails")
        self.step("process show", self.latest())
        self.step("process list")

    def pauses(self) -> None:
        self.step("cluster pause", "--table", TABLE, "--reason", "a tour")
        self.step("cluster pause", "--catalog", "lake")
        self.step("cluster status")
        self.step("run", SWEEP, TABLE, case="under a pause")
        self.step("run", SWEEP, "lake.*", case="on a pattern under a pause")
        self.step("cluster resume", "--catalog", "lake")
        self.step("cluster resume", "--table", TABLE)

    def mistakes(self) -> None:
        self.step("run", "no-such-action", TABLE, case="of an unknown action")
        self.step("run", SWEEP, TABLE, "--set=no.such.setting=1", case="with an unknown setting")
        self.step("run", SWEEP, TABLE, "--set=trash.retention=soon", case="with a malformed value")
        self.step("run", SWEEP, "lake.db.absent", case="on an unknown table")
        self.step("process show", 1, case="of an unknown process")
