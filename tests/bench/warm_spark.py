"""A Spark that stays up between runs, on every core and with its compiler on. Each run is one statement."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from harness.servers import HOST
from harness.spark import DRIVERS


class SparkError(Exception):
    pass


class WarmSpark:
    """In a process of its own, inside a `with` block."""

    def __enter__(self) -> Self:
        command, env = [sys.executable, "-m", __name__], os.environ | {"SPARK_LOCAL_IP": HOST}
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def call(self, warehouse: Path, procedure: str) -> float:
        """Returns the seconds that it took."""
        return self.sql(warehouse, f"CALL {{lake}}.system.{procedure}")

    def sql(self, catalog: Path | Mapping[str, str], statement: str) -> float:
        """`catalog` is a Hadoop catalog's folder, or a catalog's properties. The statement calls it `{lake}`."""
        assert self._process.stdin and self._process.stdout
        properties = {"type": "hadoop", "warehouse": f"file://{catalog}"} if isinstance(catalog, Path) else catalog
        print(json.dumps([properties, statement]), file=self._process.stdin, flush=True)
        if isinstance(answer := json.loads(self._process.stdout.readline()), str):
            raise SparkError(answer)
        return answer


def serve() -> None:
    options: dict[str, str | int | float | bool] = {
        "spark.master": "local[*]",
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": ":".join([os.environ["ICEBERG_SPARK_JAR"], *DRIVERS]),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    session = SparkSession.builder.config(map=dict(options)).getOrCreate()
    for number, line in enumerate(sys.stdin):
        properties, statement = json.loads(line)
        # A new catalog each time, so that nothing is cached. A JDBC catalog finds its tables by its own name.
        lake = "lake" if properties["type"] == "jdbc" else f"lake{number}"
        catalog = f"spark.sql.catalog.{lake}"
        session.conf.set(catalog, "org.apache.iceberg.spark.SparkCatalog")
        session.conf.set(f"{catalog}.cache-enabled", lake != "lake")
        for name, value in properties.items():
            session.conf.set(f"{catalog}.{name}", value)
        start = time.perf_counter()
        try:
            session.sql(statement.format(lake=lake)).collect()
            print(time.perf_counter() - start, flush=True)
        except (Py4JJavaError, PySparkException) as error:
            print(json.dumps(str(error)[:2_000]), flush=True)


if __name__ == "__main__":
    serve()
