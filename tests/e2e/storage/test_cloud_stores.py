"""What must hold on both Azure (against Azurite) and GCS (against a mock)."""

import base64

import pytest

from harness.azurite import Azurite, Container
from harness.cloud_lake import ORPHAN, CloudLake
from harness.effects import error_line
from harness.gcs import GcsBucket
from harness.http_proxy import HttpProxy, Reset, Response, first, reset
from harness.tables import EXPIRE_ALL, read_snapshots, rows
from harness.tidy import expire

SWEEP, TABLE = "clean-orphan-files", "lake.db.t"
WEEK = {"trash.retention": "7d"}
LATEST = list(range(10, 20))
ODD_NAMES = ["a b", "a+b", "100%", "a%20b", "a%2Fb", "what?", "a#b", "a&b<c>", "12:30", "é日本"]


@pytest.fixture(scope="module")
def azurite():
    with Azurite() as server:
        yield server


@pytest.fixture(params=["azure", "gcs"])
def store(request):
    if request.param == "azure":
        yield Container(request.getfixturevalue("azurite").url)
    else:
        with GcsBucket() as bucket:
            yield bucket


@pytest.fixture
def lake(store, tmp_path, monkeypatch):
    with HttpProxy(store.server) as proxy:
        yield CloudLake(store, proxy, tmp_path, monkeypatch)


def is_batch(request):
    return request.query.get("comp") == "batch" or request.path.startswith("/batch/")


def is_listing(request):
    return request.method == "GET" and "prefix" in request.query


def is_write_of(request, name):
    return request.method in ("PUT", "POST") and request.query.get("name", request.path).endswith(name)


def test_a_sweep_deletes_in_batches_and_spares_the_neighbours(lake, store, cli):
    table = lake.create()
    before = read_snapshots(table)
    lake.plant(["data/file", "metadata/file"], "db/t2")
    lake.plant(["data_backup/file", "data/_SUCCESS"], "db/t")
    orphans = lake.plant(f"part={n % 3}/{n}.parquet" for n in range(store.batch_size + 20))
    lake.register(cli)
    with lake.removing():
        young = cli.run(SWEEP, TABLE, settings={"clean-orphan-file.min-existing-time-minutes": 10})["summary"]
    assert young["files-kept-young"] == str(len(orphans))

    with lake.removing(orphans):
        summary = cli.run(SWEEP, TABLE)["summary"]
    assert (summary["files-deleted"], summary["bytes-freed"]) == (str(len(orphans)), str(len(orphans) * len(ORPHAN)))
    assert summary["requests-delete"] == "2" and sum(map(is_batch, lake.proxy.requests)) == 2
    assert "DELETE" not in {request.method for request in lake.proxy.requests}
    assert read_snapshots(table) == before


def test_an_expiry_removes_what_only_the_old_snapshots_reach(lake, store, cli):
    table = lake.create()
    old = table.snapshots()[:2]
    garbage = {snapshot.manifest_list for snapshot in old}
    garbage |= {manifest.manifest_path for snapshot in old for manifest in snapshot.manifests(table.io)}
    garbage |= {task.file.file_path for task in table.scan(snapshot_id=old[0].snapshot_id).plan_files()}
    garbage -= {manifest.manifest_path for manifest in table.current_snapshot().manifests(table.io)}
    keys = store.names()
    lake.register(cli)

    assert expire(cli, TABLE)["snapshots-expired"] == "2"
    assert list(read_snapshots(table.refresh()).values()) == [LATEST]
    assert store.names() == keys - set(map(lake.key, garbage)) | {lake.key(table.metadata_location)}
    table.append(rows([20]))
    cli("table", "verify", TABLE)


def test_odd_names_are_listed_trashed_restored_and_deleted_exactly(lake, store, cli):
    table = lake.create()
    with table.update_spec() as spec:
        spec.add_identity("part")
    table.append(rows([20], "a b/é+%"))
    before = read_snapshots(table)
    orphans = lake.plant(f"part={name}/{name}.parquet" for name in ODD_NAMES)
    lake.register(cli)

    keys = store.names()
    sweep = cli.run(SWEEP, TABLE, settings=WEEK)
    trash = {key.replace("db/t/", f"db/t/.icesweep-trash/{sweep['processId']}/") for key in orphans}
    assert store.names() == keys - orphans | trash

    assert cli.json("process", "restore", sweep["processId"])["summary"]["files-restored"] == str(len(orphans))
    assert {store.get(key) for key in orphans} == {ORPHAN}
    # The copies were the store's own work.
    assert not any(ORPHAN in (request.body, request.response.body) for request in lake.proxy.requests)

    with lake.removing(orphans | lake.plant()):
        cli.run(SWEEP, TABLE)
    assert read_snapshots(table) == before


def test_a_restored_expiry_reads_as_it_did_before(lake, cli):
    before = read_snapshots(lake.create())
    lake.register(cli)
    expiry = cli.run("expire-snapshots", TABLE, settings=EXPIRE_ALL | WEEK)
    assert int(expiry["summary"]["files-trashed"]) > 0
    summary = cli.json("process", "restore", expiry["processId"])["summary"]
    assert read_snapshots(lake.catalog.register_table("db.before", summary["metadata-file"])) == before


def test_a_listing_is_followed_through_its_pages_and_faults(lake, cli):
    table = lake.create()
    before, orphans = read_snapshots(table), lake.plant(f"{n % 2}/{n} &.parquet" for n in range(9))
    lake.register(cli)
    lake.store.page_size = 2

    def is_later_page(request):
        return request.query.get("marker") or request.query.get("pageToken")

    def small_pages(request):
        if request.query.get("comp") == "list":
            request.set_query(request.query | {"maxresults": "2"})
            lake.store.authorize(request)

    rules = [first(2, is_later_page, lambda _: Response(503)), first(1, is_later_page, reset), small_pages]
    lake.proxy.rule = lambda request: next(filter(None, (rule(request) for rule in rules)), None)
    with lake.removing(orphans):
        cli.run(SWEEP, TABLE)
    assert sum(1 for request in lake.proxy.requests if is_later_page(request)) > 5
    assert read_snapshots(table) == before


def test_a_listing_that_is_cut_short_is_never_taken_as_whole(lake, cli):
    def cut(request):
        response = lake.proxy.forward(request)
        return Response(200, response.body[: len(response.body) // 2], response.headers)

    lake.create()
    orphans = lake.plant()
    lake.register(cli, lake.properties | {"io.max-tries": "2"})
    lake.proxy.rule = lambda request: cut(request) if is_listing(request) else None
    with lake.removing():
        process = cli.run(SWEEP, TABLE, status=1)
    assert "could not list" in process["failMessage"], process["failMessage"]

    lake.proxy.rule = lambda _: None
    with lake.removing(orphans):
        cli.run(SWEEP, TABLE)


def test_a_batch_whose_answer_is_lost_counts_each_file_once(lake, cli):
    def lose_answer(request):
        lake.proxy.forward(request)
        raise Reset

    lake.create()
    orphans = lake.plant("abc")
    lake.register(cli)
    lake.proxy.rule = first(1, is_batch, lose_answer)
    with lake.removing(orphans):
        assert cli.run(SWEEP, TABLE)["summary"]["files-deleted"] == "3"


def test_files_go_one_by_one_where_batches_are_refused(lake, cli):
    lake.create()
    orphans = lake.plant(ODD_NAMES)
    lake.register(cli)
    lake.proxy.rule = lambda request: Response(400) if is_batch(request) else None
    with lake.removing(orphans):
        assert cli.run(SWEEP, TABLE)["summary"]["files-deleted"] == str(len(orphans))


def test_a_filesystem_table_commits_its_next_version(lake, store, cli):
    lake.create_in_folder()
    orphans = lake.plant()
    lake.register_filesystem(cli)
    assert expire(cli, TABLE)["snapshots-expired"] == "2"
    cli.run(SWEEP, TABLE)
    assert list(read_snapshots(lake.load_version(2)).values()) == [LATEST]
    assert store.get("db/t/metadata/version-hint.text").strip() == b"2"
    assert not [key for key in store.names() if key in orphans or "probe" in key]


def test_a_filesystem_table_never_overwrites_a_writers_version(lake, store, cli):
    table = lake.create_in_folder()
    before = read_snapshots(table)
    oldest, _, last = before
    tag = table.refs()["main"].model_validate({"snapshot-id": oldest, "type": "tag"})
    tagged = table.metadata.model_copy(update={"refs": table.refs() | {"late": tag}}).model_dump_json().encode()
    lake.register_filesystem(cli)
    version = "db/t/metadata/v2.metadata.json"
    lake.proxy.rule = first(1, lambda request: is_write_of(request, version), lambda _: store.put(version, tagged))

    assert expire(cli, TABLE)["snapshots-expired"] == "1"
    assert store.get(version) == tagged
    assert read_snapshots(lake.load_version(3)) == {oldest: before[oldest], last: before[last]}


def test_a_filesystem_table_is_refused_where_the_condition_is_ignored(lake, store, cli):
    def drop_condition(request):
        if request.headers.pop("if-none-match", None):
            store.authorize(request)
        request.target = request.target.replace("ifGenerationMatch", "ignored")

    lake.create_in_folder()
    lake.register_filesystem(cli)
    lake.proxy.rule = drop_condition
    with lake.removing():
        assert "does not enforce" in cli.run("expire-snapshots", TABLE, settings=EXPIRE_ALL, status=1)["failMessage"]


def test_wrong_credentials_are_named_but_not_shown(lake, store, cli):
    lake.create()
    lake.plant()
    wrong = base64.b64encode(b"a secret of another account").decode()
    lake.register(cli, lake.properties | {store.secret_property: wrong})
    with lake.removing():
        failed = cli("run", SWEEP, TABLE, status=1, env={"ICESWEEP_LOG": "debug"})
    assert "credentials" in failed.stderr.splitlines()[-1]
    for output in [failed, cli("-o", "json", "catalog", "list"), cli("-o", "json", "process", "list")]:
        assert wrong not in output.stdout + output.stderr


def test_a_missing_container_or_bucket_is_named(lake, store, cli):
    lake.create()
    lake.register(cli)
    store.drop()
    message = error_line(cli("run", SWEEP, TABLE, status=1))
    assert store.name in message and ("bucket" in message or "container" in message)
    assert store.secret not in message
