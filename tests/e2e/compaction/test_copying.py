"""Row groups that are copied without being decoded."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.compaction import ALL_FILES, REWRITE_DATA, all_rows, replaced_by
from harness.dated_tables import head_of
from harness.engines import read_with_duckdb
from harness.spark import MERGE_ON_READ

# Spark stores `id` as required, since it can never be null. So that column has to be encoded anew.
COLUMNS = "id bigint, text string, x double, price decimal(30,2), inner struct<n: int, tags: array<string>>"
ROWS = """
    SELECT id, concat(repeat('z', 80), md5(string(nullif(id, 1)))), IF(id % 9 = 0, double('NaN'), nullif(id, 1)),
        -id / 4, IF(id % 5 = 0, NULL, struct(int(id), array('a', NULL)))
    FROM range({}, {})"""


def chunks(*files):
    """The bytes of each chunk of the second column."""
    found = []
    for file in files:
        metadata, contents = pq.read_metadata(file), file.read_bytes()
        for chunk in (metadata.row_group(number).column(1) for number in range(metadata.num_row_groups)):
            found.append(
                contents[chunk.dictionary_page_offset or chunk.data_page_offset :][: chunk.total_compressed_size]
            )
    return found


@pytest.mark.parametrize("version", [2, 3])
def test_javas_row_groups_keep_their_indexes_and_get_true_metrics(spark, cli, version):
    properties = {"write.parquet.bloom-filter-enabled.column.id": "true", "write.parquet.page-row-limit": 100}
    spark.create(version, MERGE_ON_READ | properties, False, COLUMNS)
    for start, end in [(0, 3), (1_000, 3_000), (3_000, 5_000), (5_000, 7_000), (7_000, 9_000)]:
        spark.sql(f"INSERT INTO lake.db.t {ROWS.format(start, end)}")
    spark.sql("DELETE FROM lake.db.t WHERE id = 3333")
    spark.alter("RENAME COLUMN text TO words", "SET TBLPROPERTIES ('write.parquet.row-group-size-bytes'='80000')")
    queries = ["true", "id = 5005", "isnan(x)", "price < -2000", "inner.n IS NULL", "words > 'zz'", "inner.n = 1001"]
    before = [all_rows(spark, query) for query in queries]

    summary = cli.run(REWRITE_DATA, spark.head().parent.parent)["summary"]

    replaced = replaced_by(spark.head())
    [output], inputs = replaced.added, [entry for entry in replaced.removed if entry.file["content"] == 0]
    assert (
        summary["row-groups-copied"] == "3" and len({*chunks(output.path)} & {*chunks(*(e.path for e in inputs))}) == 3
    )
    assert [all_rows(spark, query) for query in queries] == before
    assert read_with_duckdb(spark.head()) == spark.read()
    chunk = pq.read_metadata(output.path).row_group(0).column(0)
    assert chunk.has_column_index and chunk.has_offset_index
    [metrics] = spark.sql("SELECT readable_metrics.* FROM lake.db.t.files")
    found = [
        metrics.id.lower_bound,
        metrics.id.upper_bound,
        metrics.x.nan_value_count,
        metrics["inner.n"].null_value_count,
    ]
    assert found == [0, 8_999, len(before[2]), len(before[4])]


def test_row_groups_of_8_mib_are_copied_unless_every_file_is_asked_for(lake, cli):
    rng, schema = random.Random(1), pa.schema([("id", pa.int64()), ("blob", pa.binary())])
    table = lake.catalog.create_table("db.t", schema, properties={"write.parquet.compression-codec": "snappy"})
    for ids in (range(10), range(10, 1_010), range(1_010, 2_010)):
        table.append(pa.table([ids, [rng.randbytes(8_500) for _ in ids]], schema=schema))
    lake.register(cli)
    before = table.scan().to_arrow().sort_by("id")

    for settings, copied in (({}, "2"), (ALL_FILES, None)):
        summary = cli.run(REWRITE_DATA, "lake.db.t", settings=settings)["summary"]

        assert (len(replaced_by(head_of(table)).added), summary.get("row-groups-copied")) == (1, copied)
        assert table.scan().to_arrow().sort_by("id") == before and read_with_duckdb(head_of(table)) == list(
            range(2_010)
        )
