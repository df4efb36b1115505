"""Chooses the time that the product sees, and the times of a table's commits."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harness.dated_tables import millis
from harness.servers import Postgres
from harness.tamper import edit_metadata


def fake_clock() -> dict[str, str]:
    """The variables that make a program take its clock from FAKETIME or FAKETIME_TIMESTAMP_FILE."""
    switches = dict.fromkeys(["FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_DISABLE_SHM", "NO_FAKE_STAT"], "1")
    return switches | {"LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")))}


class PostgresWithClock(Postgres):
    """Its clock can be moved while it runs."""

    def prepare(self) -> None:
        super().prepare()
        self.move_clock(0)

    def command(self) -> list[str]:
        variables = fake_clock() | {"FAKETIME_TIMESTAMP_FILE": str(self.folder / "clock"), "FAKETIME_NO_CACHE": "1"}
        return ["env", *(f"{name}={value}" for name, value in variables.items()), *super().command()]

    def move_clock(self, days: int) -> None:
        """To this many days from the true time."""
        (self.folder / "next-clock").write_text(f"{days:+d}d")
        (self.folder / "next-clock").rename(self.folder / "clock")


def set_clock(monkeypatch: pytest.MonkeyPatch, now: datetime) -> None:
    """For the programs that this test starts from here on. The clock goes on running."""
    for name, value in (fake_clock() | {"FAKETIME": f"{int(now.timestamp()) - int(time.time()):+d}"}).items():
        monkeypatch.setenv(name, value)


def set_commit_times(head: Path, times: Sequence[datetime]) -> list[int]:
    """One time for each snapshot, in the order of their commits. Returns their ids in that order."""
    with edit_metadata(head) as metadata:
        ids = [snapshot["snapshot-id"] for snapshot in metadata["snapshots"]]
        by_id = dict(zip(ids, map(millis, times), strict=True))
        for entry in metadata["snapshots"] + metadata["snapshot-log"]:
            entry["timestamp-ms"] = by_id[entry["snapshot-id"]]
        for entry in metadata["metadata-log"]:
            entry["timestamp-ms"] = min(by_id.values())
        metadata["last-updated-ms"] = max(by_id.values())
    return ids


def tag_any_recent_snapshot() -> dict[str, object]:
    """Settings for a daily trigger that came about 12 hours ago, so that no period ends during a test."""
    offset = (datetime.now(UTC).hour + 12) % 24 * 60
    return {"tag.auto-create.trigger.offset.minutes": offset, "tag.auto-create.trigger.max-delay.minutes": 0}
