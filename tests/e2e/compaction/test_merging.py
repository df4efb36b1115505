"""`rewrite-data-files` as an ordinary action, on tables that PyIceberg writes and reads."""

import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.compaction import ALL_FILES, REWRITE_DATA, REWRITES, assert_no_leftovers, replaced_by
from harness.dated_tables import head_of, read_ids
from harness.engines import connect_duckdb, read_with_duckdb
from harness.product import serve
from harness.tables import SCHEMA, files_below, local, rows
from harness.tamper import edit_metadata, overwrite
from harness.tidy import assert_tidy, expire
from harness.waiting import wait_for
from harness.web import metrics

TABLE = "lake.db.t"


def create(lake, cli, parts="aabbbc", properties=None):
    """A file of ten rows for each letter, which is its partition."""
    table = lake.catalog.create_table("db.t", SCHEMA, properties=properties or {})
    table.update_spec().add_identity("part").commit()
    for number, part in enumerate(parts):
        table.append(rows(range(number * 10, number * 10 + 10), part))
    lake.register(cli)
    return table


def files_of(table, where="true"):
    return [local(task.file.file_path) for task in table.refresh().scan(where).plan_files()]


def create_random(lake, cli, files, rows_each, properties=None):
    """Each row takes about 100 bytes, which do not compress."""
    schema, rng = pa.schema([("id", pa.int64()), ("blob", pa.binary())]), random.Random(1)
    table = lake.catalog.create_table("db.t", schema, properties=properties or {})
    for start in range(0, files * rows_each, rows_each):
        ids = range(start, start + rows_each)
        table.append(pa.table([ids, [rng.randbytes(96) for _ in ids]], schema=schema))
    lake.register(cli)
    return table


@pytest.mark.parametrize("version", ["1", "2"])
def test_small_files_are_merged_within_their_partitions_once(lake, cli, version):
    table = create(lake, cli, properties={"format-version": version, "self-optimizing.group": "default"})

    process = cli.run(REWRITE_DATA, TABLE)

    summary, replaced = process["summary"], replaced_by(head_of(table))
    assert sorted(entry.path.parent.name for entry in replaced.added) == ["part=a", "part=b"]
    assert read_ids(table) == read_with_duckdb(head_of(table)) == list(range(60))
    assert [len(files_of(table, where)) for where in ("part = 'b'", "id < 20", "id = 55", "id > 59")] == [1, 1, 1, 0]
    assert table.current_snapshot().summary["icesweep.process-id"] == process["processId"]
    for side, files in (("input-data-{}(rewrite)", replaced.removed), ("output-data-{}", replaced.added)):
        counts = [int(summary[side.format(what)]) for what in ("files", "size", "records")]
        assert counts == [len(files), sum(entry.size for entry in files), 50]
    assert (summary["verified"], summary["ignored-settings"]) == ("true", "self-optimizing.group")
    on_record = {local(file["path"]): file["state"] for file in cli.files(process["processId"])}
    assert on_record == {e.path: "DROPPED" for e in replaced.removed} | {e.path: "ADDED" for e in replaced.added}

    assert cli.run(REWRITE_DATA, TABLE)["summary"]["result"] == "nothing to rewrite"
    table.append(rows([60]))
    expire(cli, TABLE)
    assert_tidy(head_of(table))
    assert read_ids(table) == list(range(61))


def test_a_plan_shows_each_partition_and_its_apply_takes_no_later_file(lake, cli):
    table = create(lake, cli)
    before, planned = files_below(lake.warehouse), set(files_of(table, "part != 'c'"))

    plan = cli.run(REWRITE_DATA, TABLE, "--dry-run")

    assert files_below(lake.warehouse) == before
    assert re.fullmatch(r"part=a: 2 files \(.+\) into 1 file \(.+\); part=b: 3 files .+", plan["summary"]["partitions"])
    new = [
        (file["partition"], file["recordCount"]) for file in cli.files(plan["processId"]) if file["kind"] == "NEW_DATA"
    ]
    assert sorted(new) == [("part=a", "20"), ("part=b", "30")]

    table.append(rows([60], "a"))
    table.append(rows([61], "c"))
    cli("process", "apply", plan["processId"])

    assert {entry.path for entry in replaced_by(head_of(table)).removed} == planned
    assert read_ids(table) == list(range(62))


def test_a_filter_selects_whole_files_and_a_bad_one_is_named(lake, cli):
    table = create(lake, cli, properties={"self-optimizing.filter": "part = 'a'"})

    error = cli.run(REWRITE_DATA, TABLE, settings={"rewrite-data-files.where": "prat = 'b'"}, status=1)["failMessage"]
    assert "rewrite-data-files.where" in error and "no column prat" in error
    cli.run(REWRITE_DATA, TABLE, settings={"rewrite-data-files.where": "part = 'b' AND id >= 39"})
    assert [entry.file["record_count"] for entry in replaced_by(head_of(table)).added] == [20]
    cli.run(REWRITE_DATA, TABLE)

    assert [entry.path.parent.name for entry in replaced_by(head_of(table)).added] == ["part=a"]
    assert read_ids(table) == list(range(60))


def test_a_file_just_over_the_target_keeps_each_row_once(lake, cli):
    table = create_random(lake, cli, 1, 3_000, {"write.parquet.row-group-limit": "700"})
    size = files_of(table)[0].stat().st_size

    for target, count in ((size - 1, 1), (size // 3, 3)):
        cli.run(REWRITE_DATA, TABLE, settings=ALL_FILES | {"self-optimizing.target-size": target})
        assert (len(replaced_by(head_of(table)).added), read_ids(table)) == (count, list(range(3_000)))


def test_outputs_have_the_tables_target_size_and_trigger_no_further_rewrite(lake, cli):
    table = create_random(lake, cli, 14, 500, {"write.target-file-size-bytes": "220000"})

    cli.run(REWRITE_DATA, TABLE)

    sizes = [entry.size for entry in replaced_by(head_of(table)).added]
    assert len(sizes) <= 4 and max(sizes) < 220_000 * 1.3
    assert read_ids(table) == list(range(7_000))
    assert cli.run(REWRITE_DATA, TABLE)["summary"]["result"] == "nothing to rewrite"


def test_the_tables_write_properties_are_honoured(lake, cli, tmp_path):
    table = create_random(lake, cli, 2, 1_000)
    properties = {
        "write.parquet.compression-codec": "Snappy",
        "write.parquet.row-group-size-bytes": "50000",
        "write.parquet.bloom-filter-enabled.column.id": "true",
        "write.metadata.metrics.column.blob": "counts",
        "write.data.path": f"file://{tmp_path}/elsewhere/",
        "write.object-storage.enabled": "true",
    }
    table.transaction().set_properties(properties).commit_transaction()

    cli.run(REWRITE_DATA, TABLE)

    [new] = replaced_by(head_of(table)).added
    assert re.fullmatch(r"elsewhere/([01]{4}/){3}[01]{8}/.+\.parquet", str(new.path.relative_to(tmp_path)))
    footer = pq.read_metadata(new.path)
    assert footer.num_row_groups == len(new.file["split_offsets"]) >= 4
    chunks = [footer.row_group(0).column(index).to_dict() for index in (0, 1)]
    assert [(chunk["compression"], bool(chunk["bloom_filter_offset"])) for chunk in chunks] == [
        ("SNAPPY", True),
        ("SNAPPY", False),
    ]
    assert [[pair["key"] for pair in new.file[name]] for name in ("value_counts", "lower_bounds")] == [[1, 2], [1]]
    assert read_ids(table) == list(range(2_000))


@pytest.mark.parametrize("fate", ["cut", "garbled", "lost"])
def test_a_bad_file_is_named_and_fails_only_its_own_group(lake, cli, fate):
    table = create(lake, cli)
    bad = files_of(table, "id = 45")[0]
    contents = bad.read_bytes()
    overwrite(bad, contents[:-9] if fate == "cut" else contents[:4] + b"\xff" * 40 + contents[44:])
    if fate == "lost":
        bad.unlink()

    process = cli.run(REWRITE_DATA, TABLE, status=1)

    assert bad.name in process["failMessage"] and process["summary"]["files-kept-failed-group"] == "3"
    assert [entry.path.parent.name for entry in replaced_by(head_of(table)).added] == ["part=a"]
    assert_no_leftovers(head_of(table))
    overwrite(bad, contents)
    assert read_ids(table) == list(range(60))


def unknown_type(metadata):
    metadata["schemas"][0]["fields"].append({"id": 9, "name": "v", "type": "variant", "required": False})


def unknown_transform(metadata):
    metadata["partition-specs"][-1]["fields"][0]["transform"] = "zigzag[3]"


def own_locations(metadata):
    metadata["properties"]["write.location-provider.impl"] = "org.example.Places"


@pytest.mark.parametrize(
    ("change", "key", "words"),
    [
        (unknown_type, "skipped", '"v" has the type "variant"'),
        (unknown_transform, "files-kept-unknown-spec", "6"),
        (own_locations, "skipped", "write.location-provider.impl"),
    ],
)
def test_what_is_not_known_is_left_alone_with_the_reason(lake, cli, change, key, words):
    with edit_metadata(head_of(create(lake, cli))) as metadata:
        change(metadata)
    before = files_below(lake.warehouse)

    assert words in cli.run(REWRITE_DATA, TABLE)["summary"][key]
    assert files_below(lake.warehouse) == before


def test_only_their_own_settings_turn_the_rewrites_on_and_a_schedule_then_goes_idle(lake, tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as server:
        cli = server.cli
        table = create(
            lake, cli, properties={"self-optimizing.enabled": "true", "self-optimizing.target-size": "99999"}
        )
        cli("policy", "set", "lake", "--amoro-defaults")
        cli("run", "all", TABLE)
        assert not {process["processType"].lower() for process in cli.processes()} & set(REWRITES)

        cli(
            "policy",
            "set",
            "lake",
            *(f"{each}.{rule}" for each in REWRITES for rule in ("enabled=true", "interval=1s")),
        )

        def are_idle():
            schedules = cli.json("table", "show", TABLE)["schedules"]
            return all(schedule.get("resting") for schedule in schedules if schedule["action"] in REWRITES)

        wait_for("the data to be merged", lambda: len(files_of(table)) == 3)
        wait_for("the manifests to be merged", lambda: len(table.refresh().current_snapshot().manifests(table.io)) == 1)
        wait_for("the schedules to go idle", are_idle)
        assert read_ids(table) == list(range(60))
        assert metrics(server.http_address)['rewrite_files_total{action="rewrite-data-files",side="input"}'] == 5


def test_a_filter_on_the_footers_bounds_still_finds_a_nan(lake, cli):
    table = lake.catalog.create_table("db.t", pa.schema([("x", pa.float64()), ("y", pa.float32())]))
    for values in ([1.0, float("nan"), None], [2.0]):
        table.append(pa.table([values, values], schema=table.schema().as_arrow()))
    lake.register(cli)

    cli.run(REWRITE_DATA, TABLE)

    with connect_duckdb() as connection:
        [file] = files_of(table)
        assert connection.sql(f"SELECT count(*) FROM '{file}' WHERE x > 5 AND y > 5").fetchall() == [(1,)]
    assert pq.read_metadata(file).row_group(0).column(0).statistics.null_count == 1
