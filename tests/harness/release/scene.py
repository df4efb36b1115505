"""Uses icesweep until its store holds one of everything, kills it in the middle of a job, and saves what is left."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from harness.http_proxy import Hold, HttpProxy
from harness.minio import ACCESS_KEY, SECRET_KEY, Minio, property_flags
from harness.product import Cli
from harness.release.lake import CATALOG_VARIABLE, PortableLake, refuse_deletes
from harness.release.stores import Store
from harness.s3_protocol import is_delete
from harness.tables import EXPIRE_ALL
from harness.waiting import wait_for

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
# So long that the recording never sees it lapse.
TRASH = {"trash.retention": "36500d"}
# What a server changes by itself as time passes.
PASSING = {"syncTime", "nextRunTime", "resting", "nodes", "buckets", "workers"}


def record(store: Store, work: Path, folder: Path) -> None:
    with Minio() as minio, HttpProxy(minio.url) as proxy:
        lake = PortableLake(work, minio.url, proxy)
        with Hold(is_delete) as hold:
            with store.serving(work, lake.variables()) as cli:
                by_path = write_tables(lake)
                configure(cli, lake)
                parts = run_jobs(cli, lake, by_path)
                proxy.rule = hold
                parts["running"] = cli.run(EXPIRE, "lake.db.running", "--no-wait", settings=EXPIRE_ALL)
                hold.wait_for_request()
                parts["queued"] = cli.run(SWEEP, "lake.db.running", "--no-wait")
                assert cli.process(parts["running"]["processId"])["status"] == "RUNNING"
                answers = {command: lasting(cli.json(*command.split())) for command in questions(cli)}
            # Before the held delete is let through.
            store.save(folder)
            lake.save(folder)
    processes = {part: {"id": process["processId"], "table": process["table"]} for part, process in parts.items()}
    (folder / "expected.json").write_text(json.dumps({"processes": processes, "answers": answers}, indent=1) + "\n")


def write_tables(lake: PortableLake) -> str:
    """One table for each piece of unfinished work. Returns the one that is in no catalog."""
    for name in ("history", "paused", "planned", "trashed"):
        lake.create(name)
    lake.create_below("files/db", "unsettled")
    by_path = lake.create_below("elsewhere", "loose")
    long_ago = datetime.now(UTC) - timedelta(days=30)
    for location in (lake.create("running").location(), lake.create_below("files/db", "swept"), by_path):
        for name in ("data/orphan.parquet", "metadata/orphan.avro"):
            lake.bucket.put_dated(f"{location}/{name}", name.encode(), long_ago)
    return by_path


def configure(cli: Cli, lake: PortableLake) -> None:
    properties = property_flags(
        {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY, "io.max-tries": "2"}
    )
    cli("catalog", "add", "lake", "--type=sql", f"--uri=${{env:{CATALOG_VARIABLE}}}", *properties)
    cli("catalog", "add", "files", "--type=filesystem", f"--warehouse={lake.bucket.url}/files", *properties)
    cli("policy", "set", "lake", "dispatch.max-concurrent-jobs=3")
    cli("policy", "set", "lake.db.*", "schedule.time-zone=Europe/Berlin")

    paused = "lake.db.paused"
    cli("policy", "set", paused, "table-expire.enabled=true", "expire-snapshots.interval=1s")
    wait_for("a schedule to go idle", lambda: cli.json("table", "show", paused)["schedules"][0]["resting"])
    cli("cluster", "pause", "--table", paused, "--reason", "until the upgrade is done")
    # Only the pause now keeps the schedule from expiring its snapshots.
    cli("policy", "set", paused, "snapshot.keep.duration=0")
    timetable = ["clean-dangling-delete-files.cron=30 2 * * SUN", "clean-dangling-delete-files.window=22:00-06:00"]
    cli("policy", "set", paused, "clean-dangling-delete-files.enabled=true", *timetable)


def run_jobs(cli: Cli, lake: PortableLake, by_path: str) -> dict[str, Any]:
    """Returns the processes that a later release must carry on from, by their part."""
    cli.run("expire-data", "lake.db.history", status=1)
    parts = {
        "with-request-id": cli.run(EXPIRE, "lake.db.history", "--request-id=pinned", settings=EXPIRE_ALL),
        "trashed-expiry": cli.run(EXPIRE, "lake.db.trashed", settings=EXPIRE_ALL | TRASH),
        "trashed-sweep": cli.run(SWEEP, "files.db.swept", settings=TRASH),
        "planned-expiry": cli.run(EXPIRE, "lake.db.planned", "--dry-run", settings=EXPIRE_ALL),
        "planned-sweep": cli.run(SWEEP, by_path, "--dry-run"),
    }
    with lake.proxy.applying(refuse_deletes):
        parts["unsettled"] = cli.run(EXPIRE, "files.db.unsettled", settings=EXPIRE_ALL, status=1)
    return parts


def questions(cli: Cli) -> list[str]:
    """Commands that show the whole store, and read nothing from the lake."""
    commands = ["catalog list", "table list", "policy show", "cluster status"]
    commands.append("process list --status=success,failed")
    for process in cli.processes():
        commands.append(f"process files {process['processId']}")
        if process["status"] in ("SUCCESS", "FAILED"):
            commands.append(f"process show {process['processId']}")
    return commands


def lasting(answer: Any) -> Any:
    if isinstance(answer, Mapping):
        return {key: lasting(value) for key, value in answer.items() if key not in PASSING}
    return [lasting(item) for item in answer] if isinstance(answer, list) else answer
