"""Whatever happens to the manifest cache, a job deletes the same files."""

import shutil

import pytest

from harness.tables import SCHEMA, backdate, head_file, load_folder, local, plant, read_snapshots, rows
from harness.tamper import manifests_of, read_metadata
from harness.tidy import assert_refused, assert_tidy, expire


@pytest.fixture
def folder(lake):
    """A manifest holds its table's schema, so a long comment makes each one large enough to be cached."""
    table = lake.catalog.create_table("db.t", SCHEMA, location=f"file://{lake.warehouse}/db/t")
    with table.update_schema() as schema:
        schema.update_column("id", doc="x" * 70_000)
    table.append(rows([1]))
    table.overwrite(rows([2]))
    table.append(rows([3]))
    return lake.to_filesystem(table)


@pytest.fixture
def cache(cli, folder, tmp_path):
    """Filled by one sweep."""
    cli.run("clean-orphan-files", folder)
    cache = tmp_path / "data-dir/cache"
    assert len(list(cache.iterdir())) >= 3
    return cache


def flip_a_bit(cache):
    for entry in cache.iterdir():
        contents = entry.read_bytes()
        entry.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))


def empty_each(cache):
    for entry in cache.iterdir():
        entry.write_bytes(b"")


def swap(cache):
    entries = list(cache.iterdir())
    contents = [entry.read_bytes() for entry in entries]
    for entry, other in zip(entries, contents[1:] + contents[:1], strict=True):
        entry.write_bytes(other)


def put_a_file_in_its_place(cache):
    shutil.rmtree(cache)
    cache.write_text("no folder")


def assert_both_actions_work(cli, folder):
    before = read_snapshots(load_folder(folder))
    plant(folder / "data/orphan.parquet")
    assert cli.run("clean-orphan-files", folder)["summary"]["files-deleted"] == "1"
    assert read_snapshots(load_folder(folder)) == before
    assert expire(cli, folder)["snapshots-expired"] == "3"
    assert list(read_snapshots(load_folder(folder)).values()) == [[2, 3]]
    assert_tidy(head_file(folder))


def test_a_sound_cache_is_read_and_not_written_again(cli, folder, cache):
    backdate(cache)
    before = {entry: entry.stat() for entry in cache.iterdir()}
    assert_both_actions_work(cli, folder)
    for entry, old in before.items():
        assert entry.stat().st_ino == old.st_ino and entry.stat().st_mtime > old.st_mtime


@pytest.mark.parametrize("damage", [flip_a_bit, empty_each, swap, shutil.rmtree, put_a_file_in_its_place])
def test_a_lost_or_corrupt_cache_costs_only_time(cli, folder, cache, damage):
    damage(cache)
    assert_both_actions_work(cli, folder)


@pytest.mark.parametrize("is_gone", [True, False])
def test_it_does_not_vouch_for_a_manifest_that_has_gone_or_changed(cli, folder, cache, is_gone):
    manifest = local(manifests_of(read_metadata(head_file(folder))["snapshots"][-1])[0])
    if is_gone:
        manifest.unlink()
    else:
        manifest.write_bytes(bytes(manifest.stat().st_size))
    assert_refused(cli, folder, folder, manifest.name)
