"""Which objects are a table's: spellings, odd keys, and write paths."""

import pyarrow as pa
import pytest
from pyiceberg.manifest import DataFile

from harness.s3_lake import ANY_AGE
from harness.s3_protocol import any_key, padded
from harness.tables import EXPIRE_ALL, SCHEMA, read_snapshots, rows

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
WEEK = {"trash.retention": "7d"}


def sweep(cli, settings=None, status=0):
    return cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | (settings or {}), status=status)


def test_s3_s3a_and_s3n_name_the_same_objects(s3_lake, bucket, cli):
    table = s3_lake.create(location=f"s3a://{bucket.name}/t")
    for scheme in ["s3", "s3n"]:
        table.transaction().set_properties({"write.data.path": f"{scheme}://{bucket.name}/t/data"}).commit_transaction()
        table.append(rows([20]))
    assert {task.file.file_path.partition(":")[0] for task in table.scan().plan_files()} == {"s3", "s3a", "s3n"}
    s3_lake.register(cli)
    with s3_lake.removing(s3_lake.plant(table, "orphan.parquet"), table):
        assert "folders-left-out" not in sweep(cli)["summary"]

    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert bucket.keys() == s3_lake.needed_keys(table.refresh())
    # A reader picks its file system by the scheme.
    assert table.metadata_location.startswith("s3a://")
    assert list(read_snapshots(table).values()) == [[*range(10, 21), 20]]


def test_odd_characters_in_the_location_and_in_partition_values(s3_lake, bucket, cli):
    table = s3_lake.catalog.create_table("db.t", SCHEMA, location=f"{bucket.url}/a b+c%20d=é&/t")
    table.update_spec().add_identity("part").commit()
    values = ["a b", "50%", "a+b", "12:30", "why?", "#1", "a/b", "é"]
    table.append(pa.concat_tables(rows([id_], value) for id_, value in enumerate(values)))
    live = bucket.keys(f"{table.location()}/data/")
    orphans = bucket.put_all(f"{key.rpartition('/')[0]}/orphan.parquet" for key in live)
    assert len(orphans) == len(values)
    s3_lake.register(cli)
    with s3_lake.removing(orphans, table):
        assert s3_lake.recorded(cli, sweep(cli)).keys() == orphans


ODD_NAMES = ["a b", "a+b", "a%20b", "100%", "a?b#c", "<a&b>'\"", "é☃", "end ", "a\\b", "a\tb", "a\nb", "a\rb", "a\x01b"]


@pytest.mark.parametrize("settings", [{}, WEEK], ids=["deleted", "trashed"])
def test_an_orphan_goes_by_its_exact_key(settings, s3_lake, bucket, cli):
    table = s3_lake.create()
    s3_lake.register(cli)
    before, live = read_snapshots(table), bucket.keys()
    orphans = s3_lake.plant(table, *ODD_NAMES)
    process = sweep(cli, settings)
    assert {key for key in bucket if ".icesweep-trash" not in key} == live
    assert s3_lake.recorded(cli, process) == dict.fromkeys(orphans, "TRASHED" if settings else "DELETED")
    assert read_snapshots(table) == before
    if settings:
        cli("process", "restore", process["processId"])
        assert orphans <= bucket.keys()


def test_folder_markers_stay_and_stop_nothing(s3_lake, bucket, cli):
    table = s3_lake.create()
    s3_lake.register(cli)
    for marker in ["/", "/data/", "/metadata/", "/data/empty/", "/data/part=a/"]:
        bucket.put(table.location() + marker, b"")
    with s3_lake.removing(s3_lake.plant(table, "part=a/orphan.parquet"), table):
        assert sweep(cli)["summary"]["files-deleted"] == "1"


@pytest.mark.parametrize("settings", [{}, WEEK], ids=["deleted", "trashed"])
def test_a_key_with_empty_or_dot_segments_is_never_taken_for_another(settings, s3_lake, bucket, cli):
    table = s3_lake.create()
    s3_lake.register(cli)
    data, before = bucket.key(f"{table.location()}/data"), read_snapshots(table)
    live_name = min(bucket.keys(data)).rpartition("/")[2]
    bucket.put("warehouse/db/neighbour/f")
    must_stay, orphans = bucket.keys(), s3_lake.plant(table, "orphan.parquet")
    odd = [f"/{live_name}", f"./{live_name}", f"x/../{live_name}", "../../neighbour/f", "a//orphan.parquet"]
    bucket.put_all(padded(f"{data}/{name}") for name in odd)
    keys = bucket.keys()

    s3_lake.proxy.rule = any_key(s3_lake.proxy)
    process = sweep(cli, settings)
    gone = keys - bucket.keys()
    assert orphans <= gone and not gone & must_stay and read_snapshots(table) == before
    assert set(map(padded, s3_lake.recorded(cli, process))) == gone


@pytest.mark.parametrize("stored_as", ["data//added.parquet", "data/added.parquet"])
def test_a_live_file_that_is_named_with_two_slashes_stays(stored_as, s3_lake, bucket, cli):
    """S3FileIO keeps the two slashes in the key, and Hadoop's S3A makes them one."""
    table = s3_lake.create()
    [task] = table.scan().plan_files()
    bucket.put(padded(bucket.key(f"{table.location()}/{stored_as}")), bucket.get(task.file.file_path))
    fields = ["content", "file_format", "partition", "record_count", "file_size_in_bytes"]
    added = DataFile.from_args(
        file_path=f"{table.location()}/data//added.parquet", **{name: getattr(task.file, name) for name in fields}
    )
    with table.transaction() as commit, commit.update_snapshot().fast_append() as append:
        append.append_data_file(added)
    s3_lake.register(cli)
    keys = bucket.keys()
    s3_lake.plant(table, "orphan.parquet")

    s3_lake.proxy.rule = any_key(s3_lake.proxy)
    sweep(cli)
    assert bucket.keys() == keys


@pytest.mark.parametrize("writer", ["ExactKeyFileIO", "TidyKeyFileIO"])
def test_a_table_whose_location_has_two_slashes_is_cleaned(writer, s3_lake, bucket, cli):
    """A warehouse that is given with a trailing slash makes such a location."""
    s3_lake.catalog.properties["py-io-impl"] = f"harness.s3_protocol.{writer}"
    table = s3_lake.create(location=f"{s3_lake.warehouse}//t")
    s3_lake.proxy.rule = any_key(s3_lake.proxy)
    s3_lake.register(cli)
    with s3_lake.removing({bucket.put(table.io.stored_as("warehouse//t/data/orphan.parquet"))}, table):
        sweep(cli)

    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
    assert bucket.keys() == set(map(table.io.stored_as, s3_lake.needed_keys(table)))


LAYOUTS = {
    "write paths": {"write.data.path": "{root}/files", "write.metadata.path": "{root}/versions/"},
    "object storage": {"write.object-storage.enabled": "true", "write.data.path": "{root}/files"},
}


def create_with_layout(s3_lake, layout, root):
    """Returns the table, and an orphan beside each of its folders' files."""
    table = s3_lake.create(properties={name: value.format(root=root) for name, value in LAYOUTS[layout].items()})
    folders = {key.rpartition("/")[0] for key in s3_lake.bucket}
    return table, s3_lake.bucket.put_all(f"{folder}/orphan" for folder in folders)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_write_paths_inside_the_location_are_cleaned(layout, s3_lake, bucket, cli):
    table, orphans = create_with_layout(s3_lake, layout, f"{s3_lake.warehouse}/db/t")
    s3_lake.register(cli)
    with s3_lake.removing(orphans, table):
        assert "folders-left-out" not in sweep(cli)["summary"]
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert bucket.keys() == s3_lake.needed_keys(table.refresh())
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_write_paths_outside_the_location_are_swept_only_once_the_operator_declares_them(layout, s3_lake, bucket, cli):
    root = f"{bucket.url}/outside"
    table, orphans = create_with_layout(s3_lake, layout, root)
    declared = {"safety.exclusive-locations": f"{root}/files/, {root.replace('s3:', 's3a:')}/versions"}
    # Whoever writes a table can set its properties.
    table.transaction().set_properties(declared).commit_transaction()
    outside = orphans & bucket.keys(root)
    bucket.put_all([f"{root}/files2/f", f"{root}/f"])
    s3_lake.register(cli)

    with s3_lake.removing(orphans - outside, table):
        assert f"{root}/files" in sweep(cli)["summary"]["folders-left-out"]
        assert f"{root}/files" in sweep(cli, {"safety.exclusive-locations": root})["summary"]["folders-left-out"]
    with s3_lake.removing(outside, table):
        assert "folders-left-out" not in sweep(cli, declared)["summary"]

    old_head = table.metadata_location
    cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL)
    assert bucket.keys() == s3_lake.needed_keys(table.refresh()) | {"outside/files2/f", "outside/f"}
    assert table.metadata_location.rpartition("/")[0] == old_head.rpartition("/")[0]
    assert list(read_snapshots(table).values()) == [list(range(10, 20))]


@pytest.mark.parametrize("sharing", ["the same write path", "a location inside it"])
def test_a_declared_folder_that_another_known_table_uses_is_refused(sharing, s3_lake, bucket, cli):
    shared = {"write.data.path": f"{bucket.url}/shared"}
    s3_lake.create(properties=shared)
    if sharing == "the same write path":
        s3_lake.create("other", shared)
    else:
        s3_lake.create("other", location=f"{bucket.url}/shared/other")
    s3_lake.register(cli)
    with s3_lake.untouched():
        refused = sweep(cli, {"safety.exclusive-locations": f"{bucket.url}/shared"}, status=1)
    assert "other" in refused["failMessage"]


def test_data_in_another_bucket_goes_to_the_trash_and_comes_back(s3_lake, minio, cli):
    other = minio.new_bucket()
    table = s3_lake.create(properties={"write.data.path": f"{other.url}/t"})
    before, keys = read_snapshots(table), other.keys()
    s3_lake.register(cli)
    expiry = cli.run(EXPIRE, "lake.db.t", settings=EXPIRE_ALL | WEEK)
    assert other.keys() < keys and list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
    summary = cli.json("process", "restore", expiry["processId"])["summary"]
    assert read_snapshots(s3_lake.load(summary["metadata-file"])) == before
