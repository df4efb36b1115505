"""The programs that icesweep is compared with, each as a process of its own."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pyspark

from bench.options import Bench
from bench.timing import Timing, time_process
from harness.servers import HOST, Database

HERE = Path(__file__).parent
JARS = Path(pyspark.__file__).with_name("jars")
OPENED_FOR_SPARK = [
    "java.lang",
    "java.lang.invoke",
    "java.net",
    "java.nio",
    "java.util",
    "sun.nio.ch",
    "sun.util.calendar",
]


def _java(bench: Bench, program: str, *jar_patterns: str) -> list[str]:
    """The start of a command. The program is compiled beforehand, so that its time is not the compiler's."""
    classes, source = bench.cache / "classes", HERE / f"{program}.java"
    jars = [jar for pattern in jar_patterns for jar in sorted(JARS.glob(pattern))]
    classpath = ":".join(map(str, [classes, os.environ["ICEBERG_SPARK_JAR"], *jars]))
    compiled = classes / f"{program}.class"
    if not compiled.exists() or compiled.stat().st_mtime < source.stat().st_mtime:
        compiler = ["java", "-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none", "-nowarn"]
        subprocess.run([*compiler, "-cp", classpath, "-d", str(classes), str(source)], check=True)
    return ["java", "-cp", classpath]


def iceberg_core(bench: Bench, *arguments: object) -> Timing:
    java = _java(bench, "IcebergPeer", "hadoop-client-*", "slf4j-api-*", "commons-logging-*")
    return time_process([*java, "IcebergPeer", *arguments])


def spark_sweep(bench: Bench, warehouse: Path) -> Timing:
    """The time is the call's alone, without starting Spark."""
    opens = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED_FOR_SPARK]
    command = [*_java(bench, "SparkPeer", "*.jar"), *opens, "SparkPeer", f"file://{warehouse}"]
    whole = time_process(command, {"SPARK_LOCAL_IP": HOST}, bench.patience)
    ages = [*map(float, whole.output.split()), whole.seconds, whole.seconds]
    return replace(whole, seconds=ages[1] - ages[0])


def zamboni_sweep(bench: Bench, catalog_folder: Path, *flags: object, properties: Mapping[str, str] = {}) -> Timing:
    command = [bench.cache / "zamboni/bin/zamboni", "remove-orphans", "db.t", "--local-warehouse", catalog_folder]
    variable = str.maketrans({".": "__", "-": "_"})
    env = {f"PYICEBERG_CATALOG__LOCAL__{name.translate(variable).upper()}": value for name, value in properties.items()}
    return time_process([*command, "--yes", *flags], env, bench.patience)


def graphile_rate(
    bench: Bench, database: Database, jobs: int, queues: int, slots: int, limit: float
) -> tuple[float, float]:
    """Jobs a second and peak MiB. With no `queues`, jobs run in any order."""
    env = {"NODE_PATH": str(bench.cache / "graphile/node_modules"), "NO_LOG_SUCCESS": "1"}
    timing = time_process(["node", HERE / "graphile_peer.cjs", database.url, jobs, queues, slots, limit], env)
    result = json.loads(timing.output.splitlines()[-1])
    # It does not wait for its last completions when it stops.
    assert 0 <= result["ran"] + result["left"] - jobs <= jobs // 10 + slots, result
    return result["ran"] / result["seconds"], timing.peak_mib
