"""On histories that Spark wrote, an expiry leaves what Iceberg's Java library leaves, but for the holds."""

import random
import shutil
from functools import partial
from itertools import count

import pytest

from harness.spark import MERGE_ON_READ, Spark
from harness.tables import files_below, head_file
from harness.tamper import DAY_MS, edit_metadata, read_metadata, space_out_by_days
from harness.tidy import assert_tidy, expire

AGE, COUNT, REF_AGE = (
    f"history.expire.{name}" for name in ("max-snapshot-age-ms", "min-snapshots-to-keep", "max-ref-age-ms")
)


class History:
    """Takes each step at least once, in a seeded order."""

    def __init__(self, spark, version, seed):
        self.spark, self.random, self.numbers = spark, random.Random(seed), count()
        spark.create(version, MERGE_ON_READ if version > 1 else {})
        self.append()
        self.append()
        steps = [self.append, self.overwrite, self.delete, self.tag, self.branch] * 2
        steps += [self.roll_back, self.cherry_pick, self.statistics, self.rewrite_manifests]
        self.random.shuffle(steps)
        for step in [*steps, self.append]:
            step()

    def append(self, how="INTO lake.db.t"):
        self.spark.insert([next(self.numbers) for _ in range(3)], self.random.choice("ab"), how)

    def overwrite(self):
        self.spark.session.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
        self.append("OVERWRITE lake.db.t")

    def delete(self):
        self.spark.sql(f"DELETE FROM lake.db.t WHERE id = {self.random.choice(self.spark.read())}")

    def tag(self):
        self.spark.sql(f"ALTER TABLE lake.db.t CREATE TAG t{next(self.numbers)} {self.maybe('RETAIN {} DAYS', 12)}")

    def branch(self):
        name, age = f"b{next(self.numbers)}", self.maybe("RETAIN {} DAYS", 12)
        retention = f"{self.maybe('{} SNAPSHOTS', 4)} {self.maybe('{} DAYS', 12)}".strip()
        retention = retention and f"WITH SNAPSHOT RETENTION {retention}"
        self.spark.sql(f"ALTER TABLE lake.db.t CREATE BRANCH {name} {age} {retention}")
        self.append(f"INTO lake.db.t.branch_{name}")

    def roll_back(self):
        earlier = self.spark.current_id()
        self.overwrite()
        self.spark.call("rollback_to_snapshot", earlier)

    def cherry_pick(self):
        self.spark.sql("ALTER TABLE lake.db.t CREATE BRANCH staging")
        self.append("INTO lake.db.t.branch_staging")
        self.append()
        self.spark.call("cherrypick_snapshot", self.spark.table().snapshot("staging").snapshotId())
        self.spark.sql("ALTER TABLE lake.db.t DROP BRANCH staging")

    def statistics(self):
        self.spark.call("compute_table_stats")
        self.spark.call("compute_partition_stats")

    def rewrite_manifests(self):
        self.spark.call("rewrite_manifests")

    def maybe(self, clause, most):
        return clause.format(self.random.randint(1, most)) if self.random.random() < 0.6 else ""


def outcome(folder):
    """What two expiries must agree on. Java alone writes checksums for the new version and the hint."""
    head = head_file(folder)
    metadata = read_metadata(head)
    lists = ["snapshots", "statistics", "partition-statistics"]
    own_checksums = {f".{head.name}.crc", ".version-hint.text.crc"}
    return {
        **{name: {entry["snapshot-id"]: entry for entry in metadata[name]} for name in lists},
        **{name: metadata[name] for name in ("refs", "current-snapshot-id", "snapshot-log", "metadata-log")},
        "files": {file for file in files_below(folder) if file.name not in own_checksums},
    }


def try_out(expiry, folder, properties):
    """The outcome of `expiry` under these table properties. The table is then put back as it was."""
    copy = shutil.copytree(folder, folder.parents[2] / "copy")
    with edit_metadata(head_file(folder)) as metadata:
        metadata["properties"] |= {key: str(value) for key, value in properties.items()}
    expiry()
    assert_tidy(head_file(folder))
    result = outcome(folder)
    shutil.rmtree(folder)
    copy.rename(folder)
    return result


@pytest.mark.parametrize(("version", "seed"), [(1, 1), (2, 2), (3, 4)])
def test_expiry_agrees_with_java(cli, tmp_path, version, seed):
    folder = tmp_path / "warehouse/db/t"
    with Spark.hadoop(tmp_path / "warehouse") as spark:
        choose = History(spark, version, seed).random.randint
        with edit_metadata(head_file(folder)) as metadata:
            days = len(space_out_by_days(metadata))
        before = outcome(folder)
        retentions = [{}, {AGE: 1}, {AGE: 1, REF_AGE: 1}]
        retentions += [
            {AGE: choose(1, days) * DAY_MS, COUNT: choose(1, 5), REF_AGE: choose(1, days) * DAY_MS} for _ in range(4)
        ]

        kept = set()
        for properties in retentions:
            ours = try_out(lambda: expire(cli, folder, {}), folder, properties)
            javas = try_out(lambda: spark.table().expireSnapshots().commit(), folder, properties)
            assert ours == javas, properties
            kept.add((len(ours["snapshots"]), len(before["files"] - ours["files"])))
        assert len(kept) > 2, "the retentions must make a difference"


def test_the_holds_keep_more_than_java_and_nothing_else_differs(cli, tmp_path):
    folder = tmp_path / "warehouse/db/t"
    with Spark.hadoop(tmp_path / "warehouse") as spark:
        spark.create()
        for id_ in range(5):
            spark.insert([id_], how="OVERWRITE lake.db.t")
        with edit_metadata(head_file(folder)) as metadata:
            ids = space_out_by_days(metadata)
            metadata["snapshots"][1]["summary"] |= {"flink.job-id": "a" * 32, "flink.max-committed-checkpoint-id": "7"}
            metadata["snapshots"][4]["summary"]["snapshot.producer"] = "OPTIMIZE"

        # On a history without branches the library alone takes a shortcut, which leaves the files that a retained
        # snapshot removed. Spark's procedure does not.
        java = partial(spark.call, "expire_snapshots")
        assert list(try_out(java, folder, {AGE: 1})["snapshots"]) == ids[4:]
        for flink_retention, held in [("7d", ids[1:]), ("1d", ids[3:])]:
            properties = {AGE: 1, "snapshot.keep.flink.checkpoint-retention": flink_retention}
            ours = try_out(lambda: expire(cli, folder, {}), folder, properties)
            assert list(ours["snapshots"]) == held
            assert ours == try_out(java, folder, {AGE: 1, COUNT: len(held)})
