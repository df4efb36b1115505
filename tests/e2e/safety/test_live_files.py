"""Which files count as live, however their paths are spelled and however the head is found."""

import pytest

from harness.product import serve
from harness.tables import SCHEMA, files_below, head_file, load_folder, local, plant, read_snapshots, rows
from harness.tamper import edit_metadata, live_entries, manifests_of, read_metadata, rewrite_avro
from harness.tidy import assert_refused, assert_tidy, expire, sweep

ODD_NAMES = ["a b", "50%", "%2F", "a+b", "a:b", "a?b", "a#b", "é"]
SPELLINGS = {
    "bare": str,
    "one slash": lambda path: f"file:{path}",
    "localhost": lambda path: f"file://localhost{path}",
    "doubled slash": lambda path: f"file://{path}".replace("/db/t/", "/db/t//"),
}


def respell_data_files(snapshot, spell):
    for manifest in manifests_of(snapshot):
        rewrite_avro(local(manifest), lambda entry: respell(entry["data_file"], "file_path", spell))


def respell(record, key, spell):
    record[key] = spell(record[key])


def appended_twice(lake):
    """The newest snapshot has its own manifest for the first data file, so an expiry must match two spellings."""
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2"}
    table = lake.catalog.create_table("db.t", SCHEMA, properties=merging)
    table.append(rows([1]))
    table.append(rows([2]))
    folder = lake.to_filesystem(table)
    first, second = read_metadata(head_file(folder))["snapshots"]
    assert set(manifests_of(first)).isdisjoint(manifests_of(second))
    return folder


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_known_spellings_are_one_file(cli, lake, spelling):
    def spell(path):
        return SPELLINGS[spelling](local(path))

    folder = appended_twice(lake)
    with edit_metadata(head_file(folder)) as metadata:
        newest = metadata["snapshots"][-1]
        files = [*manifests_of(newest), newest["manifest-list"], *(each["file_path"] for each in live_entries(newest))]
        respell_data_files(newest, spell)
        rewrite_avro(local(newest["manifest-list"]), lambda row: respell(row, "manifest_path", spell))
        respell(newest, "manifest-list", spell)

    # The older snapshot's list and manifest, but not its data file.
    assert expire(cli, folder)["files-deleted"] == "2"
    sweep(cli, folder, folder)

    assert all(local(file).exists() for file in files)
    # PyIceberg does not know this spelling.
    if spelling != "localhost":
        assert list(read_snapshots(load_folder(folder)).values()) == [[1, 2]]
        assert_tidy(head_file(folder))


@pytest.mark.parametrize("prefix", ["mount://", "file://127.0.0.1"])
def test_the_same_path_under_an_unknown_scheme_or_host_is_kept_and_reported(cli, lake, prefix):
    folder = appended_twice(lake)
    newest = read_metadata(head_file(folder))["snapshots"][-1]
    respell_data_files(newest, lambda path: path.replace("file://", prefix))

    assert expire(cli, folder)["files-kept-other-spelling"] == "1"
    assert sweep(cli, folder, folder)["files-kept-other-spelling"] == "2"

    respell_data_files(newest, lambda path: path.replace(prefix, "file://"))
    assert list(read_snapshots(load_folder(folder)).values()) == [[1, 2]]


def test_odd_characters_in_table_folders_and_partition_values(cli, lake):
    folder = lake.warehouse / "".join(ODD_NAMES)
    table = lake.catalog.create_table("db.t", SCHEMA, location=str(folder))
    table.update_spec().add_identity("part").commit()
    table.append(rows([100]))
    table.delete()
    for id_, value in enumerate([*ODD_NAMES, "a/b"]):
        table.append(rows([id_], value))
    lake.to_filesystem(table)
    # The writer escapes a value, so each gets an orphan both beside its live file and in its literal spelling.
    for partition in [*(folder / "data").iterdir(), *(folder / f"data/part={name}" for name in ODD_NAMES)]:
        plant(partition / "or phan%20?#é.parquet")

    expire(cli, folder)
    sweep(cli, folder, folder)

    assert_tidy(head_file(folder))
    assert list(read_snapshots(load_folder(folder)).values()) == [list(range(len(ODD_NAMES) + 1))]


def test_a_partition_whose_name_looks_hidden_is_swept(cli, lake):
    table = lake.catalog.create_table("db.t", SCHEMA)
    table.update_spec().add_field("part", "identity", "_part").commit()
    table.append(rows([1]))
    folder = lake.to_filesystem(table)
    plant(folder / "data/_part=a/orphan.parquet")

    assert sweep(cli, folder, folder)["orphan-data-files-cleaned"] == "2"
    assert_tidy(head_file(folder))
    assert list(read_snapshots(load_folder(folder)).values()) == [[1]]


def test_a_relative_data_file_in_a_table_with_an_absolute_location_is_refused(cli, lake):
    folder = lake.create_in_folder()
    newest = read_metadata(head_file(folder))["snapshots"][-1]
    respell_data_files(newest, lambda path: str(local(path).relative_to(folder)))

    assert_refused(cli, folder, folder, "is relative")


def two_versions(lake):
    """A filesystem table at version 1, and a version 2 with one more row that is yet to be put in place."""
    table = lake.create()
    first = local(table.metadata_location)
    table.append(rows([20]))
    folder = lake.to_filesystem(table)
    second = head_file(folder).rename(lake.warehouse / "second")
    first.rename(folder / "metadata/v1.metadata.json")
    with edit_metadata(second) as metadata:
        metadata["metadata-log"][-1]["metadata-file"] = f"file://{head_file(folder)}"
    return folder, second


@pytest.mark.parametrize("hint", ["1", "2\n", "9", "", "junk", None])
def test_the_true_head_is_used_whatever_the_hint_says(cli, lake, hint):
    folder, second = two_versions(lake)
    second.rename(folder / "metadata/v2.metadata.json")
    hint_file = folder / "metadata/version-hint.text"
    hint_file.unlink() if hint is None else hint_file.write_text(hint)

    sweep(cli, folder, folder)
    assert (hint_file.read_text() if hint_file.exists() else None) == hint
    expire(cli, folder)

    assert head_file(folder).name == "v3.metadata.json"
    assert not hint_file.exists() if hint is None else hint_file.read_text() == "3"
    assert list(read_snapshots(load_folder(folder)).values()) == [list(range(10, 21))]
    assert_tidy(head_file(folder))


def test_a_worker_that_has_seen_a_table_loads_it_afresh(lake, tmp_path):
    folder, second = two_versions(lake)
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as node:
        node.cli.run("clean-orphan-files", folder, "--dry-run")
        second.rename(folder / "metadata/v2.metadata.json")
        assert sweep(node.cli, folder, folder)["files-deleted"] == "1"

    assert list(read_snapshots(load_folder(folder)).values())[-1] == list(range(10, 21))


@pytest.mark.parametrize("value", ["false", "FALSE", "False"])
def test_gc_disabled_skips_both_actions_whatever_the_run_asks(cli, lake, value):
    folder = lake.create_in_folder(properties={"gc.enabled": value})
    plant(folder / "data/orphan.parquet")
    before = files_below(folder)

    for action in ("clean-orphan-files", "expire-snapshots"):
        process = cli.run(action, folder, settings={"gc.enabled": "true", "snapshot.keep.duration": 0})
        assert process["summary"]["skipped"] == "gc.enabled is false"
    assert files_below(folder) == before
