"""Chooses the time that the product sees, and the times of a table's commits."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harness.dated_tables import millis
from harness.tamper import edit_metadata


def set_clock(monkeypatch: pytest.MonkeyPatch, now: datetime) -> None:
    """For the programs that this test starts from here on. The clock goes on running."""
    monkeypatch.setenv("LD_PRELOAD", str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))))
    monkeypatch.setenv("FAKETIME", f"{int(now.timestamp()) - int(time.time()):+d}")
    for switch in ("FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_DISABLE_SHM", "NO_FAKE_STAT"):
        monkeypatch.setenv(switch, "1")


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
