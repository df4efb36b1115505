"""What leads a reader to a table's head: `version-hint.text` in each form, and a catalog's pointer."""

import sqlite3
from contextlib import closing

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable

from harness.dated_tables import A_YEAR
from harness.drops import EXPIRE_DATA
from harness.engines import connect_duckdb, read_with_duckdb
from harness.s3_lake import ANY_AGE
from harness.s3_protocol import error, key_of
from harness.tables import SCHEMA, local, read_snapshots, rows
from harness.tamper import edit_metadata
from harness.tidy import expire, sweep

SHORT_LOG = {"write.metadata.previous-versions-max": "1"}
HINTS = {
    "stem": lambda file: file.name.removesuffix(".metadata.json"),
    "name": lambda file: file.name,
    "path": lambda file: f"file://{file}\n",
    "number": lambda file: str(int(file.name[:5])),
}


def hinted_table(lake, cli, form, properties=SHORT_LOG):
    """Returns the table, and the version that its hint names, which has left the log."""
    table = lake.create(properties=properties)
    hinted = local(table.metadata_location)
    hinted.with_name("version-hint.text").write_text(HINTS[form](hinted))
    table.append(rows([20]))
    table.append(rows([21]))
    lake.register(cli)
    return table, hinted


@pytest.mark.parametrize("form", HINTS)
def test_the_version_that_a_hint_names_stays_after_the_log_has_moved_on(cli, lake, form):
    table, hinted = hinted_table(lake, cli, form)
    folder = local(table.location())

    sweep(cli, "lake.db.t", folder)

    logged = local(table.metadata.metadata_log[0].metadata_file)
    assert set(folder.glob("metadata/*.json")) == {hinted, logged, local(table.metadata_location)}
    assert read_with_duckdb(folder if form == "stem" else hinted) == list(range(10, 20))


def test_delete_after_commit_spares_the_hinted_version(cli, lake):
    table = lake.create(properties=SHORT_LOG | {"write.metadata.delete-after-commit.enabled": "true"})
    hinted = local(table.metadata.metadata_log[0].metadata_file)
    hinted.with_name("version-hint.text").write_text(HINTS["stem"](hinted))
    lake.register(cli)

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    assert hinted.exists()


def test_a_hint_that_holds_a_name_is_moved_as_a_name(cli, lake):
    folder = lake.create_in_folder(properties={"write.metadata.compression-codec": "gzip"})
    (folder / "metadata/version-hint.text").write_text("v1.metadata.json")

    expire(cli, folder)

    table = StaticTable.from_metadata(str(folder))
    assert table.metadata_location.endswith("/v2.gz.metadata.json")
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


@pytest.mark.parametrize(("hint", "status"), [(b"00001-a", 1), (None, 0)])
def test_a_hint_that_may_not_be_read_stops_a_sweep_if_it_exists(cli, s3_lake, bucket, hint, status):
    table = s3_lake.create()
    if hint:
        bucket.put(f"{table.location()}/metadata/version-hint.text", hint)
    orphans = s3_lake.plant(table, "orphan.parquet")
    s3_lake.register(cli)
    s3_lake.proxy.rule = lambda request: error(403, "AccessDenied") if key_of(request).endswith(".text") else None

    with s3_lake.removing(set() if hint else orphans, table):
        process = cli.run("clean-orphan-files", "lake.db.t", settings=ANY_AGE, status=status)
    assert ("version-hint.text" in str(process)) == bool(hint)


def test_an_empty_hint_in_a_bucket_is_no_obstacle(cli, s3_lake, bucket):
    table = s3_lake.create()
    bucket.put(f"{table.location()}/metadata/version-hint.text", b"")
    s3_lake.register(cli)

    with s3_lake.removing(s3_lake.plant(table, "orphan.parquet"), table):
        cli.run("clean-orphan-files", "lake.db.t", settings=ANY_AGE)


def point(database, pointer):
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE iceberg_tables SET metadata_location = ?", [pointer])


@pytest.mark.parametrize(
    ("warehouse", "properties"), [("wh", {}), ("file://wh", {}), ("wh", {"write.metadata.path": "elsewhere/t"})]
)
def test_an_absolute_pointer_stays_absolute_where_the_location_is_relative(
    cli, tmp_path, monkeypatch, warehouse, properties
):
    monkeypatch.chdir(tmp_path)
    uri, folder = f"sqlite:///{tmp_path}/catalog.db", tmp_path / "wh/db/t"
    catalog = SqlCatalog("lake", uri=uri, warehouse=warehouse)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", SCHEMA)
    table.append(rows([1]))
    table.overwrite(rows([2]))
    head = folder / "metadata" / table.metadata_location.rsplit("/")[-1]
    with edit_metadata(head) as metadata:
        metadata["properties"] |= properties
    point(tmp_path / "catalog.db", f"file:{head}")
    monkeypatch.chdir("/")
    cli("catalog", "add", "lake", "--type", "sql", "--uri", uri)

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"
    sweep(cli, "lake.db.t", folder)

    monkeypatch.chdir(tmp_path)
    table = catalog.load_table("db.t")
    assert table.metadata_location.startswith(f"file:{folder}/metadata/00003-")
    assert list(read_snapshots(table).values()) == [[2]]


def test_a_pointer_follows_write_metadata_path(cli, lake):
    table = lake.create()
    with edit_metadata(local(table.metadata_location)) as metadata:
        metadata["properties"]["write.metadata.path"] = f"{table.location()}/newer"
    lake.register(cli)

    expire(cli, "lake.db.t")

    assert table.refresh().metadata_location.startswith(f"{table.location()}/newer/00003-")
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


def test_a_table_that_duckdb_exported_is_cleaned_once_it_is_registered(cli, lake):
    folder = lake.warehouse / "t"
    with connect_duckdb() as duckdb:
        duckdb.execute(
            f"COPY (SELECT range AS id, DATE '2020-01-01' AS at FROM range(3)) TO '{folder}' (FORMAT iceberg)"
        )
    (exported,) = folder.glob("metadata/*.json")
    assert "register the table" in cli("run", "clean-orphan-files", folder, status=1).stderr
    table = lake.catalog.register_table("db.t", str(exported))
    lake.register(cli)

    sweep(cli, "lake.db.t", folder)
    assert read_with_duckdb(folder) == [0, 1, 2]
    assert cli.run(EXPIRE_DATA, "lake.db.t", settings=A_YEAR)["summary"]["rows-planned"] == "3"
    assert read_with_duckdb(table.refresh().metadata_location) == []
    assert list(read_snapshots(table).values()) == [[0, 1, 2], []]
