"""A Spark that stays up between runs, on every core and with its compiler on. Each run is one statement."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

from pyspark.sql import SparkSession

from harness.servers import HOST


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
        assert self._process.stdin and self._process.stdout
        print(warehouse, procedure, sep="\t", file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())


def serve() -> None:
    options: dict[str, str | int | float | bool] = {
        "spark.master": "local[*]",
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": os.environ["ICEBERG_SPARK_JAR"],
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    session = SparkSession.builder.config(map=dict(options)).getOrCreate()
    for number, line in enumerate(sys.stdin):
        warehouse, procedure = line.strip().split("\t")
        catalog = f"spark.sql.catalog.lake{number}"
        session.conf.set(catalog, "org.apache.iceberg.spark.SparkCatalog")
        session.conf.set(f"{catalog}.type", "hadoop")
        session.conf.set(f"{catalog}.warehouse", f"file://{warehouse}")
        start = time.perf_counter()
        session.sql(f"CALL lake{number}.system.{procedure}").collect()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    serve()
