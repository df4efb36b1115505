"""What the command line asks of every case."""

import os
from dataclasses import dataclass
from pathlib import Path

PEERS = ("spark", "zamboni", "java", "graphile")
SIZES = ("small", "large")


@dataclass(frozen=True)
class Bench:
    scale: float
    without: frozenset[str]
    patience: float
    fsync: bool
    cache: Path

    def scaled(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    @property
    def rounds(self) -> range:
        """For work so short that a single run says little."""
        return range(5 if self.scale >= 1 else 1)

    def wants(self, peer_or_size: str) -> bool:
        return peer_or_size not in self.without

    @property
    def fsync_setting(self) -> str:
        return "on" if self.fsync else "off"

    def settle(self) -> None:
        """Writes out what a generator left dirty, so that no timed run pays for it. Trial runs do without."""
        if self.scale >= 0.1:
            os.sync()
