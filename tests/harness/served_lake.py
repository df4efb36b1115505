"""A catalog service that PyIceberg reaches directly, and icesweep through a proxy."""

import subprocess
from collections.abc import Mapping

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from harness.http_proxy import HttpProxy
from harness.minio import property_flags
from harness.product import Cli
from harness.tables import SCHEMA, rows


class ServedLake:
    """Has the namespace `db`. `flags` are those of `catalog add`, whose name for it is `lake`."""

    def __init__(self, catalog: Catalog, proxy: HttpProxy, *flags: str) -> None:
        self.catalog, self.proxy, self.flags = catalog, proxy, flags
        catalog.create_namespace("db")

    def register(
        self, cli: Cli, properties: Mapping[str, str] = {}, *flags: str, status: int | None = 0
    ) -> subprocess.CompletedProcess[str]:
        # With two tries, a fault that lasts is reported quickly.
        flags += tuple(property_flags({"io.max-tries": "2", **properties}))
        return cli("catalog", "add", "lake", *self.flags, *flags, status=status)

    def create_empty(self, *names: str) -> list[Table]:
        return [self.catalog.create_table(name, SCHEMA) for name in names]

    def create(self, name: str = "db.t", properties: Mapping[str, str] = {}) -> Table:
        """Three snapshots: an append, and the delete and append of an overwrite."""
        table = self.catalog.create_table(name, SCHEMA, properties=dict(properties))
        table.append(rows(range(10)))
        table.overwrite(rows(range(10, 20)))
        return table


def table_names(cli: Cli) -> list[str]:
    """Every table that icesweep knows, sorted, without its catalog's name."""
    return sorted(table["name"].partition(".")[2] for table in cli.json("table", "list")["tables"])
