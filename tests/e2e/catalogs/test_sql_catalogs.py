"""The catalog tables that PyIceberg and Java's JdbcCatalog share, on each database and under each spelling."""

import pytest
from sqlalchemy import text

from harness.tables import Lake, files_below, local, read_snapshots, rows
from harness.tidy import assert_tidy, expire, sweep

# Each as the URI for `catalog add`, then its properties.
SPELLINGS = {
    "sqlite": [
        ["sqlite:///{file}"],
        ["sqlite+pysqlite:///{file}"],
        ["jdbc:sqlite:{file}"],
        ["jdbc:sqlite:file:{file}"],
    ],
    "postgres": [
        ["postgresql+psycopg2://postgres@{place}"],
        ["jdbc:postgresql://{place}?user=postgres&sslmode=disable&ApplicationName=spark"],
        ["jdbc:postgresql://{place}", "jdbc.user=postgres"],
    ],
    "mariadb": [
        ["mysql+pymysql://root@{place}?charset=utf8mb4"],
        ["jdbc:mysql://{place}?user=root&useSSL=false"],
        ["jdbc:mariadb://{place}", "jdbc.user=root"],
    ],
}


@pytest.fixture(params=SPELLINGS)
def dialect(request):
    return request.param


@pytest.fixture
def sql_lake(request, dialect, tmp_path):
    if dialect == "sqlite":
        return Lake(tmp_path / "lake")
    url = request.getfixturevalue(dialect).new_database().url
    return Lake(
        tmp_path / "lake", url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg2:")
    )


def execute(lake, statement, **parameters):
    with lake.catalog.engine.begin() as connection:
        result = connection.execute(text(statement), parameters)
        return result.all() if result.returns_rows else None


def table_names(cli):
    return [table["name"] for table in cli.json("table", "list")["tables"]]


def test_the_writer_reads_and_commits_after_a_cleanup(cli, sql_lake):
    table = sql_lake.create()
    base = table.metadata_location
    sql_lake.register(cli)

    expire(cli, "lake.db.t")
    sweep(cli, "lake.db.t", local(table.location()))

    head = table.refresh().metadata_location
    assert local(head).name.startswith("00003-")
    assert execute(sql_lake, "SELECT previous_metadata_location FROM iceberg_tables") == [(base,)]
    assert_tidy(local(head))
    table.append(rows([20]))
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20)), list(range(10, 21))]


def test_every_spelling_of_the_uri_reaches_the_catalog(cli, sql_lake, dialect):
    sql_lake.create()
    url = sql_lake.catalog.engine.url
    for uri, *properties in SPELLINGS[dialect]:
        uri = uri.format(file=url.database, place=f"{url.host}:{url.port}/{url.database}")
        cli("catalog", "add", "lake", "--type=sql", "--uri", uri, *(f"--property={each}" for each in properties))
        assert table_names(cli) == ["lake.db.t"], uri
        cli("catalog", "remove", "lake")
        assert table_names(cli) == []


def test_the_first_schema_has_no_type_column(cli, sql_lake):
    table = sql_lake.create()
    execute(sql_lake, "ALTER TABLE iceberg_tables DROP COLUMN iceberg_type")
    sql_lake.register(cli)

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"

    (row,) = execute(sql_lake, "SELECT * FROM iceberg_tables")
    assert len(row) == 5
    assert row.previous_metadata_location == table.metadata_location
    assert_tidy(local(row.metadata_location))


def test_a_view_is_passed_over_and_a_row_without_a_type_is_a_table(cli, sql_lake):
    for name, kind in {"typed": "TABLE", "untyped": None, "view": "VIEW"}.items():
        sql_lake.create(name)
        execute(
            sql_lake, "UPDATE iceberg_tables SET iceberg_type = :kind WHERE table_name = :name", kind=kind, name=name
        )
    sql_lake.register(cli)

    assert table_names(cli) == ["lake.db.typed", "lake.db.untyped"]
    assert expire(cli, "lake.db.untyped")["snapshots-expired"] == "2"
    assert "db.view" in cli("run", "expire-snapshots", "lake.db.view", status=1).stderr


def test_a_property_picks_one_of_the_catalogs_in_a_database(cli, sql_lake):
    ours, theirs = sql_lake.create(), sql_lake.create("theirs")
    execute(sql_lake, "UPDATE iceberg_tables SET catalog_name = 'other', table_name = 't' WHERE table_name = 'theirs'")
    untouched = files_below(local(theirs.location()))
    add = ["catalog", "add", "prod", "--type=sql", "--uri", sql_lake.uri]

    assert "catalog-name" in cli(*add, status=1).stderr
    cli(*add, "-p", "catalog-name=lake")
    expire(cli, "prod.db.t")

    assert table_names(cli) == ["prod.db.t"]
    assert len(ours.refresh().snapshots()) == 1
    pointers = execute(sql_lake, "SELECT metadata_location FROM iceberg_tables WHERE catalog_name = 'other'")
    assert (pointers, files_below(local(theirs.location()))) == ([(theirs.metadata_location,)], untouched)


def test_nested_namespaces_and_odd_table_names(cli, sql_lake):
    sql_lake.catalog.create_namespace("db.eu")
    table = sql_lake.create("eu.o'brien é")
    sql_lake.register(cli)

    expire(cli, "lake.db.eu.o'brien é")

    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


def test_a_commit_follows_the_tables_metadata_properties(cli, lake):
    elsewhere = lake.warehouse / "elsewhere"
    elsewhere.mkdir()
    table = lake.create(properties={"write.metadata.path": f"file://{elsewhere}"})
    properties = {"write.metadata.compression-codec": "gzip", "write.metadata.previous-versions-max": "2"}
    table.transaction().set_properties(properties).commit_transaction()
    lake.register(cli)

    expire(cli, "lake.db.t")

    head = local(table.refresh().metadata_location)
    assert (head.parent, head.suffixes) == (elsewhere, [".gz", ".metadata", ".json"])
    assert len(table.metadata.metadata_log) == 2
    assert len(list(elsewhere.glob("snap-*"))) == 1
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


def test_metadata_that_an_expiry_drops_from_the_log_is_deleted_if_the_table_says_so(cli, lake):
    properties = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    table = lake.create(properties=properties)
    lake.register(cli)
    dropped = local(table.metadata.metadata_log[0].metadata_file)

    expire(cli, "lake.db.t")
    assert not dropped.exists()

    assert_tidy(local(table.refresh().metadata_location))


@pytest.mark.parametrize("uri", ["sqlite:///catalog.db", "jdbc:sqlite:catalog.db"])
def test_a_relative_sqlite_file_is_found_from_where_the_catalog_was_added(cli, lake, uri):
    lake.create()
    cli("catalog", "add", "lake", "--type=sql", "--uri", uri, cwd=lake.warehouse.parent)

    assert expire(cli, "lake.db.t")["snapshots-expired"] == "2"


def test_a_path_whose_head_only_its_catalog_knows_is_refused(cli, lake):
    table = lake.create()
    before = files_below(lake.warehouse)

    for path in (table.location(), table.metadata_location):
        done = cli("run", "expire-snapshots", path, "--set=snapshot.keep.duration=0", status=1)
        assert "icesweep catalog add" in done.stderr
    assert files_below(lake.warehouse) == before
