"""Seeded histories of random nested schemas, evolutions, deletes, upgrades and sorts, as Java reads them.

`TEST_HISTORIES=200` makes a long run, and `TEST_FIRST_SEED` picks up at a seed that failed.
"""

import os
import random

import pyarrow as pa
import pytest

from harness.compaction import ALL_FILES, REWRITE_DATA, REWRITES, all_rows, delete_keys, replaced_by, with_id

FIRST = int(os.environ.get("TEST_FIRST_SEED", 0))
VALUES = {
    "boolean": ["true", "false"],
    "int": ["0", "-2147483648", "2147483647"],
    "bigint": ["-1", "9223372036854775807"],
    "float": ["'NaN'", "'-0.0'", "1.5"],
    "double": ["'NaN'", "'-Infinity'", "1e300"],
    "decimal(9,2)": ["-0.01", "9999999.99"],
    "decimal(18,2)": ["-9999999999999999.99", "1.28"],
    "decimal(38,2)": ["-1.28", "999999999999999999999999999999999999.99"],
    "date": ["'1969-12-31'", "'9999-12-31'"],
    "timestamp": ["'1969-12-31 23:59:59.999999'", "'2026-01-01'"],
    "string": ["''", "'é日本'", "repeat('z', 40)"],
    "binary": ["X''", "unhex(repeat('ff', 20))"],
}
WIDER = {"int": "bigint", "float": "double", "decimal(9,2)": "decimal(18,2)", "decimal(18,2)": "decimal(38,2)"}
PARTITIONS = ["part", "bucket(2, id)", "truncate(20, id)"]


class History:
    def __init__(self, spark, seed):
        self.spark, self.rng, self.names, self.next_id = spark, random.Random(seed), 0, 0
        self.version, self.spec = self.rng.choice([1, 2, 2, 3]), self.rng.sample(PARTITIONS, self.rng.randrange(3))
        columns = ["id int", "part string", *(f"{self.name()} {self.kind()}" for _ in range(4))]
        properties = {"write.parquet.compression-codec": self.rng.choice(["zstd", "snappy", "gzip"])}
        # The smaller ones let row groups be copied.
        properties["write.parquet.row-group-size-bytes"] = self.rng.choice([500, 1_000, 2_000, 2**27])
        # Java's vectorized reader has faults of its own.
        properties["read.parquet.vectorization.enabled"] = "false"
        spark.create(self.version, properties, bool(self.spec), ", ".join(columns), ", ".join(self.spec))
        self.use_delete_files()

    def name(self, letter="c"):
        """A field whose name starts with `k` is never dropped, since readers differ on a struct that has lost all."""
        self.names += 1
        return f"{letter}{self.names}"

    def kind(self, depth=0):
        shape = self.rng.choice(["struct", "array", "map", None, None][0 if depth < 3 else 3 :])
        if shape == "struct":
            return f"struct<{', '.join(f'{self.name(letter)}: {self.kind(depth + 1)}' for letter in 'ck')}>"
        if shape:
            return f"{shape}<{'string, ' * (shape == 'map')}{self.kind(depth + 1)}>"
        return self.rng.choice(list(VALUES))

    def value(self, kind):
        name = kind.typeName()
        if self.rng.random() < 0.15:
            text = "NULL"
        elif name == "struct":
            text = f"struct({', '.join(self.value(field.dataType) for field in kind)})"
        elif name == "array":
            text = f"array({', '.join(self.value(kind.elementType) for _ in range(self.rng.randrange(3)))})"
        elif name == "map":
            text = f"map('k', {self.value(kind.valueType)}, 'l', {self.value(kind.valueType)})"
        else:
            text = self.rng.choice(VALUES[kind.simpleString()])
        return f"CAST({text} AS {kind.simpleString()})"

    def columns(self):
        return self.spark.session.table("lake.db.t").schema

    def fields(self, kind, above=""):
        """The path and type of every struct's field."""
        if kind.typeName() == "struct":
            for field in kind:
                yield above + field.name, field.dataType
                yield from self.fields(field.dataType, f"{above}{field.name}.")
        elif kind.typeName() == "array":
            yield from self.fields(kind.elementType, f"{above}element.")
        elif kind.typeName() == "map":
            yield from self.fields(kind.valueType, f"{above}value.")

    def use_delete_files(self):
        if self.version > 1:
            granularity = self.rng.choice(["file", "partition"])
            modes = "'write.delete.mode'='merge-on-read', 'write.update.mode'='merge-on-read'"
            self.spark.alter(f"SET TBLPROPERTIES ({modes}, 'write.delete.granularity'='{granularity}')")

    def insert(self):
        ids, self.next_id = range(self.next_id, self.next_id + 6), self.next_id + 6
        columns = self.columns()[2:]
        rows = [
            [str(id_), self.rng.choice(["'a'", "'a'", "NULL"]), *(self.value(c.dataType) for c in columns)]
            for id_ in ids
        ]
        self.spark.sql(f"INSERT INTO lake.db.t VALUES {', '.join('(' + ', '.join(row) + ')' for row in rows)}")

    def delete(self):
        self.spark.sql(f"DELETE FROM lake.db.t WHERE id % 7 = {self.rng.randrange(7)}")

    def update(self):
        self.spark.sql(f"UPDATE lake.db.t SET part = 'b' WHERE id % 7 = {self.rng.randrange(7)}")

    def delete_by_key(self):
        tasks = self.spark.table().newScan().planFiles().iterator()
        if self.version > 1 and tasks.hasNext():
            keys = pa.table([self.rng.sample(range(self.next_id), 4)], pa.schema([with_id("id", pa.int32(), 1)]))
            delete_keys(self.spark, keys, [1], tasks.next().file())

    def evolve(self):
        for _ in range(3):
            path, kind = self.rng.choice(list(self.fields(self.columns()[2:])))
            letter = path.rpartition(".")[2][0]
            changes = [[f"RENAME COLUMN {path} TO {self.name(letter)}"]]
            if "." in path:
                changes.append([f"ALTER COLUMN {path} FIRST"])
            if kind.simpleString() in WIDER:
                changes += [[f"ALTER COLUMN {path} TYPE {WIDER[kind.simpleString()]}"]] * 2
            if letter != "k":
                changes.append([f"DROP COLUMN {path}", f"ADD COLUMN {path} {self.kind(1)}"])
            changes.append([f"ADD COLUMN {path[: path.rfind('.') + 1]}{self.name()} {self.kind(2)}"])
            self.spark.alter(*self.rng.choice(changes))

    def repartition(self):
        field = self.rng.choice(PARTITIONS)
        if field in self.spec:
            self.spec.remove(field)
            self.spark.alter(f"DROP PARTITION FIELD {field}")
        elif self.version > 1:
            self.spec.append(field)
            self.spark.alter(f"ADD PARTITION FIELD {field}")

    def upgrade(self):
        self.version = min(self.version + 1, 3)
        self.spark.alter(f"SET TBLPROPERTIES ('format-version'='{self.version}')")
        self.use_delete_files()
        # The rows get their lineage with the first commit.
        self.insert()

    def sort_order(self):
        """As a setting, which is absent half of the time."""
        names = [path for path, kind in self.fields(self.columns()) if kind.simpleString() in VALUES]
        names = self.rng.sample([name for name in names if not {"element", "value"} & {*name.split(".")}], 2)
        directions = [f"{name} {self.rng.choice(['', 'DESC', 'NULLS LAST', 'DESC NULLS FIRST'])}" for name in names]
        order = self.rng.choice([", ".join(directions), f"zorder({', '.join(names)})", None, None])
        return {"rewrite-data-files.sort-order": order} if order else {}

    def go_on(self):
        steps = [self.insert, self.delete, self.update, self.delete_by_key, self.evolve, self.repartition, self.upgrade]
        for step in [self.insert, *self.rng.choices(steps, [3, 3, 1, 2, 3, 1, 1], k=5)]:
            print(step.__name__)
            step()


@pytest.mark.parametrize("seed", range(FIRST, FIRST + int(os.environ.get("TEST_HISTORIES", 3))))
def test_java_reads_the_same_rows_after_each_rewrite(spark, cli, seed):
    history = History(spark, seed)
    for is_last in (False, True):
        history.go_on()
        filters = ["true", f"part IS NULL OR id = {history.rng.randrange(history.next_id)}"]
        before = [all_rows(spark, where) for where in filters]
        for action in history.rng.sample(REWRITES, 3):
            some = {"rewrite-data-files.where": f"id < {history.rng.randrange(history.next_id)}"}
            settings = (ALL_FILES if is_last else some) | history.sort_order()
            summary = cli.run(action, spark.head().parent.parent, settings=settings)["summary"]

            assert "kept" not in summary["result"], summary
            if "snapshot-id" in summary or (is_last and action == REWRITE_DATA):
                replaced = replaced_by(spark.head())
                assert not (is_last and action == REWRITE_DATA and replaced.deletes)
                assert [all_rows(spark, where) for where in filters] == before
