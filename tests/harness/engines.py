"""Real ClickHouse and DuckDB, as writers and independent readers."""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.resources import files
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Self

import duckdb

CLICKHOUSE_SETTINGS = {
    "allow_experimental_insert_into_iceberg": 1,
    "output_format_json_quote_64bit_integers": 0,
    # Each read must go to the table's files.
    "use_iceberg_metadata_files_cache": 0,
}


@cache
def _session() -> Any:
    from chdb.session import Session

    return Session()


def _query(statement: str, settings: dict[str, object]) -> list[list[Any]]:
    _session().query("SET " + ", ".join(f"{name} = {value!r}" for name, value in settings.items()))
    try:
        output = _session().query(statement, "JSONCompactEachRow")
    finally:
        _session().query("SET " + ", ".join(f"{name} = DEFAULT" for name in settings))
    return [json.loads(line) for line in str(output).splitlines()]


class ClickHouse:
    """It gets a process of its own, since it brings its own allocator and signal handlers."""

    def __init__(self, folder: Path) -> None:
        """Its tables on disk must be below `folder`."""
        self._process = ProcessPoolExecutor(1, get_context("spawn"), os.chdir, (folder,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

    def sql(self, statement: str, **settings: object) -> list[list[Any]]:
        return self._process.submit(_query, statement, {**CLICKHOUSE_SETTINGS, **settings}).result()


def connect_duckdb() -> Any:
    """With the extensions from their Python packages. It downloads nothing."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in ("avro", "iceberg"):
        extension = files(f"duckdb_extension_{name}") / f"extensions/v{duckdb.__version__}/{name}.duckdb_extension"
        connection.execute(f"LOAD '{extension}'")
    return connection


def read_with_duckdb(table: object) -> list[int]:
    """The `id` of every current row. Given a folder, DuckDB follows the hint."""
    with connect_duckdb() as connection:
        return [id_ for (id_,) in connection.sql(f"SELECT id FROM iceberg_scan('{table}') ORDER BY id").fetchall()]
