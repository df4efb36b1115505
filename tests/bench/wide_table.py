"""A table of many entries with full statistics, on which a dry run of an expiry has to read every manifest."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.avro import ADDED, Files, Manifest
from bench.options import Bench
from bench.tables import Writer, cached_folder, data_name, names_below, parquet
from bench.timing import Timing, time_run
from harness.product import Cli
from harness.tables import load_folder, local

MANIFESTS = 100


class WideTable(Writer):
    """Its older snapshot has a manifest of its own, with a dead file and one file from each of the live manifests."""

    def __init__(self, bench: Bench) -> None:
        self._each = bench.scaled(1_000_000 // MANIFESTS)
        self.entries = self._each * MANIFESTS
        super().__init__(cached_folder(bench.cache, f"wide-{self.entries}"))
        with ThreadPoolExecutor(2) as pool:
            self.manifests = list(pool.map(self._large_manifest, range(MANIFESTS)))
        self.files = [local(manifest.location) for manifest in self.manifests]
        for name in names_below(self.folder) - {self.name(manifest.location) for manifest in self.manifests}:
            (self.folder / name).unlink()

        dead = data_name(-1, 0)
        shared = [(day, data_name((day + 1) * self._each - 1, day)) for day in range(MANIFESTS)]
        for _, name in [(0, dead), *shared]:
            self.put(name, parquet())
        old = self.manifest(1, "old", *(Files(ADDED, 1, day, [self.url(name)]) for day, name in [(0, dead), *shared]))
        self._garbage = {dead, self.name(old.location), self.snapshot([old])}
        self._head_list = self.snapshot(self.manifests)
        self.commit()
        # So that whoever reads first does not pay for the disk.
        for file in self.files:
            file.read_bytes()
        bench.settle()

    def _large_manifest(self, day: int) -> Manifest:
        urls = (self.url(data_name(number, day)) for number in range(day * self._each, (day + 1) * self._each))
        return self.cached_manifest(day, self._each, [Files(ADDED, 1, day, urls)])

    def append(self) -> None:
        self.put(name := data_name(-2, 0), parquet())
        self.manifests.append(self.manifest(3, "new", Files(ADDED, 3, 0, [self.url(name)])))
        self._garbage.add(self._head_list)
        self.snapshot(self.manifests, "append")
        self.commit(2)

    def plan_expiry(self, data_dir: Path) -> Timing:
        """The plan must hold just the garbage."""
        timing = time_run(data_dir, "expire-snapshots", self.folder, "--dry-run", "--set=snapshot.keep.duration=0")
        plan = Cli("--data-dir", data_dir).files(timing.json()["processId"])
        assert {str(local(file["path"]).relative_to(self.folder)) for file in plan} == self._garbage, plan
        return timing

    def assert_reads(self) -> None:
        """PyIceberg must find every manifest, and 20 columns of statistics in one."""
        table = load_folder(self.folder)
        snapshot = table.current_snapshot()
        assert snapshot and len(manifests := snapshot.manifests(table.io)) == len(self.manifests)
        entries = manifests[0].fetch_manifest_entry(table.io)
        assert len(entries) == self._each and len(entries[-1].data_file.upper_bounds) == 20
