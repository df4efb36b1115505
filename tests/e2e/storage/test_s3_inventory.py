"""An S3 Inventory report in place of the listing."""

import pytest

from harness.s3_inventory import PARQUET_COLUMNS, Inventory, days_ago, rows_of
from harness.s3_lake import ANY_AGE
from harness.s3_protocol import is_list, key_of
from harness.tables import rows

SWEEP = "clean-orphan-files"


@pytest.fixture
def table(s3_lake, cli):
    table = s3_lake.create()
    s3_lake.register(cli)
    return table


@pytest.fixture
def inventory(bucket, minio):
    return Inventory(bucket, minio.new_bucket())


def sweep(cli, location, settings=ANY_AGE, status=0):
    return cli.run(SWEEP, "lake.db.t", settings=settings | {"inventory.location": location}, status=status)


@pytest.mark.parametrize("extension", ["csv", "csv.gz", "parquet"])
def test_a_report_replaces_the_listing(extension, table, inventory, s3_lake, bucket, cli):
    table.update_spec().add_identity("part").commit()
    table.append(rows([20], "live +%20é"))
    orphans = s3_lake.plant(table, "plain", "part=a b/f", "c+d", "e%20f", "100%", 'é,"x"', "line\nbreak")
    s3_lake.plant(table, "_temporary/f", ".hidden")
    bucket.put(f"{table.location()}/data/empty/", b"")
    bucket.put_all(table.location() + name for name in ["2/data/f", "/data_backup/f", "/.icesweep-trash/1/data/f"])
    inventory.extension = extension
    manifest = inventory.deliver(rows_of(bucket).values())
    s3_lake.plant(table, "unreported")

    with s3_lake.removing(orphans, table):
        summary = sweep(cli, manifest)["summary"]
    assert (summary["inventory"], summary["files-deleted"]) == (manifest, "7")
    requests = s3_lake.proxy.requests
    prefixes = {request.query["prefix"].partition("/t/")[2] for request in filter(is_list, requests)}
    assert {prefix for prefix in prefixes if prefix.startswith("data")} == {"data/_delta_log/", "data/.hoodie/"}
    assert orphans <= {key_of(request) for request in requests if request.method == "HEAD"}


def test_stale_entries_are_judged_by_the_object_as_it_is_now(table, inventory, s3_lake, bucket, cli):
    gone, _ = sorted(s3_lake.plant(table, "gone", "rewritten"))
    report = [row | {"LastModifiedDate": days_ago(30)} for row in rows_of(bucket).values()]
    manifest = inventory.deliver(report, days_old=1)
    bucket.delete(gone)
    with s3_lake.untouched():
        summary = sweep(cli, manifest, settings={})["summary"]
    assert (summary["inventory-entries-stale"], summary["files-kept-young"]) == ("1", "1")


def test_a_table_may_have_moved_on_since_the_report(table, inventory, s3_lake, bucket, cli):
    [task] = table.scan().plan_files()
    late = bucket.put(f"{table.location()}/data/late.parquet", bucket.get(task.file.file_path))
    orphans = s3_lake.plant(table, "orphan")
    manifest = inventory.deliver(rows_of(bucket).values())
    table.add_files([f"{bucket.url}/{late}"])
    table.append(rows([20]))
    with s3_lake.removing(orphans, table):
        sweep(cli, manifest)


@pytest.mark.parametrize("extension", ["csv.gz", "parquet"])
def test_each_object_of_a_versioned_report_counts_once(extension, table, inventory, s3_lake, bucket, cli):
    [orphan], [deleted] = s3_lake.plant(table, "orphan"), s3_lake.plant(table, "deleted")
    report = rows_of(bucket)
    older = [report[key] | {"IsLatest": False, "VersionId": "1"} for key in [orphan, deleted]]
    report[deleted] |= {"IsDeleteMarker": True, "Size": None, "ETag": None}
    bucket.delete(deleted)
    inventory.extension, inventory.columns = extension, list(PARQUET_COLUMNS)
    with s3_lake.removing({orphan}, table):
        summary = sweep(cli, inventory.deliver([*report.values(), *older]))["summary"]
    assert (summary["files-deleted"], summary["bytes-freed"]) == ("1", "100")


@pytest.mark.parametrize("extension", ["csv.gz", "parquet"])
def test_a_report_needs_no_optional_column_and_may_repeat_a_key(extension, table, inventory, s3_lake, bucket, cli):
    orphans = s3_lake.plant(table, "orphan")
    inventory.extension, inventory.columns = extension, ["Bucket", "Key"]
    manifest = inventory.deliver([*rows_of(bucket).values()] * 2)
    with s3_lake.untouched():
        assert sweep(cli, manifest, settings={})["summary"]["files-kept-young"] == "1"
    with s3_lake.removing(orphans, table):
        summary = sweep(cli, manifest)["summary"]
    assert (summary["files-deleted"], summary["bytes-freed"]) == ("1", "100")


def test_a_catalog_names_a_folder_whose_newest_whole_report_is_taken(inventory, s3_lake, bucket, cli):
    # A table property cannot choose the report.
    table = s3_lake.create(properties={"inventory.location": f"{bucket.url}/manifest.json"})
    inventory.deliver(rows_of(bucket).values(), days_old=2)
    orphans = s3_lake.plant(table, "orphan")
    newest = inventory.deliver(rows_of(bucket).values(), days_old=1)
    # The manifest comes last.
    inventory.destination.delete(inventory.deliver([]))
    s3_lake.register(cli, {"inventory.location": f"{inventory.folder}/"})
    with s3_lake.removing(orphans, table):
        assert cli.run(SWEEP, "lake.db.t", settings=ANY_AGE)["summary"]["inventory"] == newest


def test_a_report_that_cannot_be_used_is_named_and_nothing_is_deleted(table, inventory, s3_lake, bucket, cli):
    s3_lake.plant(table, "orphan")
    report, reports = rows_of(bucket).values(), inventory.destination

    def failure(location):
        with s3_lake.untouched():
            return sweep(cli, location, status=1)["failMessage"]

    assert inventory.folder in failure(inventory.folder)
    assert "manifest.json" in failure(f"{reports.url}/{reports.put('manifest.json', b'{}')}")
    assert "ORC" in failure(Inventory(bucket, reports, "orc").deliver(report))
    for extension in ["csv.gz", "parquet"]:
        inventory.extension = extension
        manifest = inventory.deliver(report)
        last_file = inventory.data_keys[-1]
        reports.put(last_file, reports.get(last_file)[:-30])
        assert last_file in failure(manifest)
    reports.delete(last_file)
    assert last_file in failure(manifest)


def test_a_report_about_another_bucket_is_not_applied_to_this_one(table, inventory, s3_lake, bucket, cli):
    s3_lake.plant(table, "orphan")
    other = inventory.source = inventory.destination
    manifest = inventory.deliver(row | {"Bucket": other.name} for row in rows_of(bucket).values())
    with s3_lake.untouched():
        assert other.name in sweep(cli, manifest, status=1)["failMessage"]


def test_a_missing_live_file_stops_the_sweep(table, inventory, s3_lake, bucket, cli):
    missing = min(bucket.keys(f"{table.location()}/data/"))
    bucket.delete(missing)
    s3_lake.plant(table, "orphan")
    manifest = inventory.deliver(rows_of(bucket).values())
    with s3_lake.untouched():
        assert missing in sweep(cli, manifest, status=1)["failMessage"]


@pytest.mark.parametrize("has_moved_on", [False, True])
def test_an_unknown_table_inside_this_one_stops_the_sweep(has_moved_on, table, inventory, s3_lake, bucket, cli):
    nested = s3_lake.create("nested", location=f"{table.location()}/data/nested")
    manifest = inventory.deliver(rows_of(bucket).values())
    if has_moved_on:
        # As with write.metadata.delete-after-commit.enabled: no version that the report lists is left.
        nested.append(rows([20]))
        for version in nested.metadata.metadata_log:
            bucket.delete(version.metadata_file)
    s3_lake.catalog.drop_table("db.nested")
    with s3_lake.untouched():
        assert str(nested.metadata.table_uuid) in sweep(cli, manifest, status=1)["failMessage"]
