"""Spark with Iceberg's Java library, as a writer, an independent reader and a reference. All users share one JVM."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Any, Self, cast

from pyspark.sql import SparkSession

from harness.servers import HOST
from harness.tables import local

DRIVERS = [f"/usr/share/java/{name}.jar" for name in ("sqlite-jdbc", "postgresql", "mariadb-java-client")]
MERGE_ON_READ = {"write.delete.mode": "merge-on-read"}


@cache
def working_folder() -> Path:
    """Where the JVM runs, and so what its relative paths start from."""
    folder = Path(tempfile.mkdtemp(prefix="icesweep-spark-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def _root_session() -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = HOST
    native_libraries = ":".join(map(str, Path("/usr/lib").glob("*/jni")))
    options: dict[str, Any] = {
        "spark.master": "local[1]",
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.driver.extraClassPath": ":".join([os.environ["ICEBERG_SPARK_JAR"], *DRIVERS]),
        "spark.driver.extraLibraryPath": native_libraries,
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # The tables are tiny, so compiling and planning are all of the cost.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.shuffle.partitions": "1",
    }
    with chdir(working_folder()):
        session = SparkSession.builder.config(map=options).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    return session


class Spark:
    """A session with one catalog, `lake`, whose table `db.t` the methods work on. Leaving a `with` block closes it."""

    def __init__(self, properties: Mapping[str, object]) -> None:
        self.session = _root_session().newSession()
        self.jvm = cast(Any, self.session._jvm)
        self.iceberg: Any = self.jvm.org.apache.iceberg
        self.session.conf.set("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
        for key, value in {"cache-enabled": "false", **properties}.items():
            self.session.conf.set(f"spark.sql.catalog.lake.{key}", str(value))

    @classmethod
    def hadoop(cls, warehouse: object) -> Self:
        return cls({"type": "hadoop", "warehouse": warehouse})

    @classmethod
    def jdbc(cls, warehouse: Path, uri: str, schema_version: str = "V1") -> Self:
        """It holds a lock on a SQLite database until it is closed."""
        return cls({"type": "jdbc", "warehouse": warehouse, "uri": uri, "jdbc.schema-version": schema_version})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._catalog().close()

    def _catalog(self) -> Any:
        return self.session._jsparkSession.sessionState().catalogManager().catalog("lake").icebergCatalog()

    def sql(self, statement: str) -> list[Any]:
        # Procedures and actions look for the active session.
        self.jvm.org.apache.spark.sql.SparkSession.setActiveSession(self.session._jsparkSession)
        return self.session.sql(statement).collect()

    def call(self, procedure: str, *arguments: object) -> list[Any]:
        return self.sql(f"CALL lake.system.{procedure}({', '.join(map(repr, ('db.t', *arguments)))})")

    def create(
        self,
        version: int = 2,
        properties: Mapping[str, object] = {},
        partitioned: bool = True,
        columns: str = "id bigint, part string",
        by: str = "part",
    ) -> None:
        pairs = ", ".join(f"'{key}'='{value}'" for key, value in {"format-version": version, **properties}.items())
        partitioning = f"PARTITIONED BY ({by})" if partitioned else ""
        self.sql("CREATE NAMESPACE IF NOT EXISTS lake.db")
        self.sql(f"CREATE TABLE lake.db.t ({columns}) USING iceberg {partitioning} TBLPROPERTIES ({pairs})")

    def alter(self, *changes: str) -> None:
        for change in changes:
            self.sql(f"ALTER TABLE lake.db.t {change}")

    def insert(self, ids: Iterable[int], part: str = "a", how: str = "INTO lake.db.t") -> None:
        values = ", ".join(f"({id_}, '{part}')" for id_ in ids)
        self.sql(f"INSERT {how} VALUES {values}")

    def table(self, name: str = "t") -> Any:
        """The Java `Table`, loaded afresh."""
        return self._catalog().loadTable(self.iceberg.catalog.TableIdentifier.parse(f"db.{name}"))

    def head(self) -> Path:
        return working_folder() / local(self.table().operations().current().metadataFileLocation())

    def current_id(self) -> int:
        return self.table().currentSnapshot().snapshotId()

    def read(self) -> list[int]:
        return sorted(row.id for row in self.sql("SELECT id FROM lake.db.t"))

    def read_snapshots(self) -> dict[int, list[int]]:
        """The `id` of every row of every snapshot."""
        found: dict[int, list[int]] = {each.snapshotId(): [] for each in self.table().snapshots()}
        scans = (f"SELECT {id_}L AS snapshot, id FROM lake.db.t VERSION AS OF {id_}" for id_ in found)
        for row in sorted(self.sql(" UNION ALL ".join(scans))):
            found[row.snapshot].append(row.id)
        return found

    def delete_by_equality(self, id_: int) -> Path:
        """Commits an equality delete to an unpartitioned table, which Spark's SQL cannot. Returns its file."""
        table = self.table()
        key = table.schema().select(self.jvm.java.util.Collections.singletonList("id"))
        field_ids = self.session.sparkContext._gateway.new_array(self.jvm.int, 1)  # type: ignore[union-attr]
        field_ids[0] = key.findField("id").fieldId()
        factory = self.iceberg.data.GenericAppenderFactory(table.schema(), table.spec(), field_ids, key, None)
        output = self.iceberg.io.OutputFileFactory.builderFor(table, 0, 0).build().newOutputFile()
        writer = factory.newEqDeleteWriter(output, self.iceberg.FileFormat.PARQUET, None)
        record = self.iceberg.data.GenericRecord.create(key)
        record.setField("id", id_)
        writer.write(record)
        writer.close()
        table.newRowDelta().addDeletes(writer.toDeleteFile()).commit()
        return local(writer.toDeleteFile().location())
