"""Tables that ClickHouse writes, and reads again after each action, on a disk and in a bucket."""

import uuid

import cramjam
import pytest

from harness.dated_tables import A_YEAR
from harness.drops import DANGLING, EXPIRE_DATA
from harness.engines import ClickHouse
from harness.minio import property_flags
from harness.s3_lake import ANY_AGE
from harness.tables import EXPIRE_ALL, files_below, head_file, local, plant
from harness.tamper import cut_last_block, edit_metadata, manifests_of, read_metadata, rewrite_avro
from harness.tidy import assert_refused

OLD, FUTURE = "2020-01-01", "2200-01-01"
NAME = "wh.db.t"
BY_FILE = A_YEAR | {"data-expire.level": "file"}


@pytest.fixture(scope="module")
def clickhouse(tmp_path_factory):
    with ClickHouse(tmp_path_factory.getbasetemp()) as engine:
        yield engine


class Table:
    """`wh.db.t`, in the warehouse of a subclass."""

    def __init__(self, clickhouse, cli):
        self.clickhouse, self.cli = clickhouse, cli
        self.name = f"t{uuid.uuid4().hex}"

    def create(self, version=2, by="", **settings):
        self.settings = settings
        partitioning = f"PARTITION BY ({by})" if by else ""
        self.sql(
            f"CREATE TABLE {self.name} (id Int64, at Date32, seen Date32) ENGINE = {self.engine} {partitioning} "
            f"SETTINGS iceberg_format_version = {version}"
        )
        self.cli("catalog", "add", "wh", "--type", "filesystem", *self.flags)

    def sql(self, statement):
        return self.clickhouse.sql(statement, **self.settings)

    def insert(self, ids, at=FUTURE, seen=FUTURE):
        self.sql(f"INSERT INTO {self.name} VALUES " + ", ".join(f"({id_}, '{at}', '{seen}')" for id_ in ids))

    def delete(self, id_):
        self.sql(f"ALTER TABLE {self.name} DELETE WHERE id = {id_}")

    def read(self):
        return [id_ for (id_,) in self.sql(f"SELECT id FROM {self.name} ORDER BY id")]

    def run(self, action, settings=None):
        return self.cli.run(action, NAME, settings=settings or {})["summary"]

    def data_files(self):
        return {name for name in self.files() if name.startswith("data/")}

    def sweep(self):
        """Takes a planted orphan, and no other data file."""
        before = self.data_files()
        self.plant("data/orphan.parquet")
        self.run("clean-orphan-files", ANY_AGE)
        assert self.data_files() == before
        self.cli("table", "verify", NAME)

    def expire(self):
        return int(self.run("expire-snapshots", EXPIRE_ALL)["snapshots-expired"])


class OnDisk(Table):
    def __init__(self, clickhouse, cli, warehouse):
        super().__init__(clickhouse, cli)
        self.folder = warehouse / "db/t"
        self.engine, self.flags = f"IcebergLocal('{self.folder}/')", ["--warehouse", warehouse]

    def plant(self, name):
        plant(self.folder / name)

    def files(self):
        return {str(file.relative_to(self.folder)) for file in files_below(self.folder)}


class InBucket(Table):
    def __init__(self, clickhouse, cli, bucket):
        super().__init__(clickhouse, cli)
        self.bucket = bucket
        self.engine = (
            f"IcebergS3('{bucket.endpoint}/{bucket.name}/wh/db/t/', '{bucket.access_key}', '{bucket.secret_key}')"
        )
        self.flags = ["--warehouse", f"{bucket.url}/wh", *property_flags(bucket.properties())]

    def plant(self, name):
        self.bucket.put(f"wh/db/t/{name}")

    def files(self):
        return {key.removeprefix("wh/db/t/") for key in self.bucket}


@pytest.fixture
def on_disk(clickhouse, cli, tmp_path):
    return OnDisk(clickhouse, cli, tmp_path / "wh")


@pytest.fixture
def in_bucket(clickhouse, cli, bucket):
    return InBucket(clickhouse, cli, bucket)


@pytest.fixture(params=["on_disk", "in_bucket"])
def table(request):
    return request.getfixturevalue(request.param)


def three_inserts(table):
    table.insert([1, 2], OLD)
    table.insert([3, 4])
    table.insert([5, 6])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_table_is_cleaned_and_clickhouse_goes_on_reading_and_writing(table, version):
    table.create(version)
    three_inserts(table)

    table.sweep()
    assert table.read() == [1, 2, 3, 4, 5, 6]
    table.run(EXPIRE_DATA, BY_FILE)
    assert table.read() == [3, 4, 5, 6]
    assert table.sql(f"SELECT count() FROM {table.name}") == [[4]]
    table.insert([7])
    assert table.expire() == 4
    assert len(table.data_files()) == 3
    table.sweep()
    table.insert([8])
    assert table.read() == [3, 4, 5, 6, 7, 8]


def test_a_tag_outlasts_clickhouses_next_commit_and_holds_its_snapshot(table):
    table.create()
    table.insert([1])
    tagged = table.run("auto-create-tags", {"tag.auto-create.trigger.max-delay.minutes": 0})["snapshot-id"]
    table.insert([2])
    table.insert([3])

    assert table.expire() == 1
    assert table.sql(f"SELECT id FROM {table.name} SETTINGS iceberg_snapshot_id = {tagged}") == [[1]]
    assert table.read() == [1, 2, 3]


def test_a_delete_file_goes_with_its_data_and_no_sooner(table):
    table.create()
    three_inserts(table)
    table.delete(1)
    table.delete(3)

    assert table.run(DANGLING)["files-planned"] == "0"
    assert table.run(EXPIRE_DATA, BY_FILE)["files-planned"] == "2"
    assert table.read() == [4, 5, 6]


def test_a_dangling_delete_file_goes(on_disk):
    on_disk.create()
    three_inserts(on_disk)
    on_disk.delete(1)
    on_disk.delete(3)
    # ClickHouse cannot take a data file out and leave its deletes, so the first insert's entry is tampered with.
    with edit_metadata(head_file(on_disk.folder)) as metadata:
        metadata["snapshots"][-1]["summary"]["total-data-files"] = "2"
    rewrite_avro(local(manifests_of(metadata["snapshots"][0])[0]), lambda entry: entry.update(status=2))

    assert on_disk.run(DANGLING)["files-planned"] == "1"
    on_disk.insert([7])
    on_disk.expire()
    assert len([name for name in on_disk.data_files() if "deletes" in name]) == 1
    assert on_disk.read() == [4, 5, 6, 7]


def test_partition_values_without_ids_are_not_taken_for_each_other(on_disk):
    on_disk.create(by="at, seen")
    on_disk.insert([1], at=OLD, seen=FUTURE)
    on_disk.insert([2], at=FUTURE, seen=OLD)

    on_disk.run(EXPIRE_DATA, A_YEAR)
    assert on_disk.read() == [2]


def test_an_empty_table_is_swept_and_can_then_be_filled(table):
    table.create()

    table.sweep()
    assert table.run("expire-snapshots", EXPIRE_ALL)["snapshots-planned"] == "0"
    table.insert([1])
    assert table.read() == [1]


def test_full_paths(table):
    table.create(write_full_path_in_iceberg_metadata=1)
    three_inserts(table)

    assert table.expire() == 2
    table.sweep()
    assert table.read() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("codec", "extension"), [("gzip", "gz"), ("zstd", "zstd")])
def test_a_commit_takes_the_name_that_clickhouse_would_and_makes_no_hint(on_disk, codec, extension):
    on_disk.create(iceberg_metadata_compression_method=codec)
    three_inserts(on_disk)

    assert on_disk.expire() == 2
    assert f"metadata/v5.{extension}.metadata.json" in on_disk.files()
    assert "metadata/version-hint.text" not in on_disk.files()
    on_disk.insert([7])
    on_disk.sweep()
    assert on_disk.read() == [1, 2, 3, 4, 5, 6, 7]


def test_a_head_in_an_unread_codec_is_refused_and_no_earlier_version_stands_in(cli, on_disk):
    on_disk.create(iceberg_metadata_compression_method="lz4")
    on_disk.insert([1])
    first = on_disk.folder / "metadata/v1.lz4.metadata.json"
    first.with_name("v1.metadata.json").write_bytes(cramjam.lz4.decompress(first.read_bytes()))

    assert_refused(cli, NAME, on_disk.folder, "v2.lz4.metadata.json", "is compressed with")


@pytest.mark.parametrize("kind", ["list", "manifest"])
def test_a_cut_is_noticed_although_the_counts_are_too_high(cli, on_disk, kind):
    on_disk.create(version=1)
    three_inserts(on_disk)
    newest = read_metadata(head_file(on_disk.folder))["snapshots"][-1]
    file = local(newest["manifest-list"] if kind == "list" else manifests_of(newest)[0])
    if kind == "list":
        rewrite_avro(file)
    cut_last_block(file)

    assert_refused(cli, NAME, on_disk.folder, file.name)


def test_a_copy_under_another_prefix_is_still_refused(cli, in_bucket, bucket):
    in_bucket.create()
    three_inserts(in_bucket)
    for key in bucket:
        bucket.put(key.replace("wh/db/t/", "wh/db/copy/"), bucket.get(key))
    before = bucket.objects()

    assert "this is a copy" in cli("run", "expire-snapshots", "wh.db.copy", status=1).stderr
    assert bucket.objects() == before
