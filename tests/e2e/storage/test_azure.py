"""What is particular to Azure, against Azurite: its URL schemes, credentials and copies."""

import json
import time
from urllib.parse import parse_qs, quote

import pytest

from harness.azurite import ACCOUNT, BLOB_HOST, DFS_HOST, KEY, Azurite, Container, connection_string, endpoint
from harness.cloud_lake import ANY_AGE, CloudLake
from harness.effects import error_line
from harness.http_proxy import HttpProxy, Response
from harness.tables import EXPIRE_ALL, read_snapshots, rows
from harness.tidy import expire

SWEEP, TABLE = "clean-orphan-files", "lake.db.t"
LATEST = list(range(10, 20))


@pytest.fixture(scope="module")
def azurite():
    with Azurite() as server:
        yield server


@pytest.fixture
def container(azurite):
    return Container(azurite.url)


@pytest.fixture
def lake(container, tmp_path, monkeypatch):
    with HttpProxy(container.server) as proxy:
        yield CloudLake(container, proxy, tmp_path, monkeypatch)


def test_every_spelling_of_a_location_is_one_place(lake, container, cli):
    table = lake.create(f"wasbs://{container.name}@{BLOB_HOST}/db/t")
    for n, (scheme, host) in enumerate([("wasb", BLOB_HOST), ("abfs", DFS_HOST), ("abfss", DFS_HOST)]):
        folder = f"{scheme}://{container.name}@{host}/db/t/data"
        table.transaction().set_properties({"write.data.path": folder}).commit_transaction()
        table.append(rows([20 + n]))
    before, orphans = read_snapshots(table), lake.plant()
    lake.register(cli)
    with lake.removing(orphans):
        summary = cli.run(SWEEP, TABLE)["summary"]
    assert summary.get("files-kept-other-spelling", "0") == "0" and "folders-left-out" not in summary
    assert read_snapshots(table) == before

    table.overwrite(rows([99]))
    expire(cli, TABLE)
    assert list(read_snapshots(table.refresh()).values()) == [[99]]
    assert sum(key.endswith(".parquet") for key in container.names()) == 1


CREDENTIALS = {
    "Java's shared key": lambda server, _: {
        "adls.endpoint": endpoint(server),
        "adls.auth.shared-key.account.name": ACCOUNT,
        "adls.auth.shared-key.account.key": KEY,
    },
    "Java's endpoint": lambda server, _: {
        f"adls.connection-string.{ACCOUNT}": endpoint(server),
        "adls.account-key": KEY,
    },
    "SAS": lambda server, sas: {"adls.endpoint": endpoint(server), "adls.sas-token": f"?{sas}"},
    "SAS by host": lambda server, sas: {
        "adls.endpoint": endpoint(server),
        "adls.sas-token.another.dfs.core.windows.net": "sig=wrong",
        f"adls.sas-token.{DFS_HOST}": sas,
    },
    "connection string": lambda server, _: {"adls.connection-string": connection_string(server)},
    "connection string with a SAS": lambda server, sas: {
        f"adls.connection-string.{DFS_HOST}": connection_string(server, f"SharedAccessSignature={sas}")
    },
}


@pytest.mark.parametrize("kind", CREDENTIALS)
def test_each_kind_of_credential_lists_reads_writes_copies_and_deletes(lake, container, cli, kind):
    table, orphans = lake.create(), lake.plant(["a b", "c"])
    lake.register(cli, CREDENTIALS[kind](lake.proxy.url, container.sas()))
    assert cli.run(SWEEP, TABLE, settings={"trash.retention": "7d"})["summary"]["files-trashed"] == "2"
    assert expire(cli, TABLE)["snapshots-expired"] == "2"
    assert not orphans & container.names()
    assert list(read_snapshots(table.refresh()).values()) == [LATEST]


def test_a_table_given_by_its_url_takes_the_account_from_variables(lake, container, cli):
    lake.create_in_folder()
    orphans = lake.plant()
    variables = {"AZURE_STORAGE_ENDPOINT": endpoint(container.server), "AZURE_STORAGE_ACCOUNT_KEY": KEY}
    settings = [f"--set={name}={value}" for name, value in (ANY_AGE | EXPIRE_ALL).items()]
    for action in ["expire-snapshots", SWEEP]:
        cli("run", action, f"{container.url}/db/t", *settings, env=variables)
    assert not orphans & container.names()
    assert list(read_snapshots(lake.load_version(2)).values()) == [LATEST]


@pytest.mark.parametrize("source", ["property", "client secret", "workload identity", "managed identity"])
def test_a_bearer_token_is_sent(lake, container, cli, tmp_path, source):
    """The proxy stands in for Entra ID, and checks the token in Azurite's place."""
    token, properties, variables = "a-bearer-token", {"adls.endpoint": endpoint(lake.proxy.url)}, {}
    issuer = "/identity" if source == "managed identity" else "/authority/tenant/oauth2/v2.0/token"
    if source == "property":
        properties["adls.token"] = token
    elif source == "client secret":
        properties |= {"adls.client-id": "client", "adls.tenant-id": "tenant", "adls.client-secret": "our-proof"}
        variables = {"AZURE_ALLOW_HTTP": "true"}
    elif source == "workload identity":
        (tmp_path / "token").write_text("our-proof")
        variables = {"AZURE_CLIENT_ID": "client", "AZURE_TENANT_ID": "tenant", "AZURE_ALLOW_HTTP": "true"}
        variables["AZURE_FEDERATED_TOKEN_FILE"] = str(tmp_path / "token")

    def entra(request):
        if request.path == issuer:
            assert source == "managed identity" or b"=our-proof" in request.body
            grant = {"access_token": token, "expires_in": 3600, "expires_on": str(int(time.time()) + 3600)}
            return Response(200, json.dumps(grant).encode())
        assert request.headers["authorization"] == f"Bearer {token}"
        container.authorize(request)
        # The parts of a batch carry the token too, so have the files deleted one by one.
        return Response(400) if request.query.get("comp") == "batch" else None

    lake.create()
    orphans = lake.plant()
    lake.proxy.rule = entra
    lake.register(cli, properties, variables)
    with lake.removing(orphans):
        cli("run", SWEEP, TABLE, env=variables)


@pytest.mark.parametrize("limits", [{"hours": -1}, {"permissions": "rwl"}], ids=["expired", "may not delete"])
def test_a_sas_that_falls_short_fails_the_run_and_is_not_shown(lake, container, cli, limits):
    lake.create()
    lake.plant("ab")
    sas = container.sas(**limits)
    lake.register(cli, CREDENTIALS["SAS"](lake.proxy.url, sas))
    with lake.removing():
        failed = cli("run", SWEEP, TABLE, status=1, env={"ICESWEEP_LOG": "debug"})
    assert "403" in failed.stderr or "credentials" in failed.stderr
    assert_not_shown(sas, failed, cli("-o", "json", "catalog", "list"), cli("-o", "json", "process", "list"))


def test_an_unreachable_store_is_named_without_the_sas_in_its_url(lake, container, cli):
    lake.create()
    sas = container.sas()
    with HttpProxy(container.server) as proxy:
        lake.register(cli, CREDENTIALS["SAS"](proxy.url, sas) | {"io.max-tries": "2"})
    failed = cli("run", SWEEP, TABLE, status=1)
    assert container.name in error_line(failed)
    assert_not_shown(sas, failed)


def assert_not_shown(sas, *outputs):
    (signature,) = parse_qs(sas)["sig"]
    text = "".join(output.stdout + output.stderr for output in outputs)
    assert not any(form in text for form in [signature, quote(signature), quote(signature, safe="")])


def test_a_leased_blob_is_reported_and_the_rest_of_its_batch_goes(lake, container, cli):
    lake.create()
    orphans = lake.plant(["a", "leased", "z"])
    container.client.get_blob_client("db/t/data/leased").acquire_lease()
    lake.register(cli, lake.properties | {"io.max-tries": "2"})
    with lake.removing(orphans - {"db/t/data/leased"}):
        process = cli.run(SWEEP, TABLE, status=1)
    assert "data/leased" in process["failMessage"] and process["summary"]["files-deleted"] == "2"


def test_the_folders_of_a_hierarchical_account_are_not_orphans(lake, container, cli):
    """The Blob API lists each as an empty blob with this mark, and Hadoop's wasb driver writes the same."""
    table = lake.create()
    before = read_snapshots(table)
    for folder in ["db/t", "db/t/data", "db/t/metadata", "db/t/data/part=a", "db/t/data/empty"]:
        container.client.upload_blob(folder, b"", metadata={"hdi_isfolder": "true"})
    orphans = lake.plant(["part=a/orphan.parquet"])
    lake.register(cli)
    with lake.removing(orphans):
        cli.run(SWEEP, TABLE)
    assert read_snapshots(table) == before


def test_a_file_stays_while_its_copy_is_pending_and_if_that_fails(lake, container, cli):
    statuses = ["pending", "pending", "failed"]

    def slow_copy(request):
        is_copy = "x-ms-copy-source" in request.headers
        if is_copy or (request.method == "HEAD" and ".icesweep-trash" in request.path and len(statuses) in (1, 2)):
            return Response(
                202 if is_copy else 200, headers={"x-ms-copy-status": statuses.pop(0) if statuses else "failed"}
            )

    lake.create()
    lake.plant()
    lake.register(cli)
    lake.proxy.rule = slow_copy
    with lake.removing():
        process = cli.run(SWEEP, TABLE, settings={"trash.retention": "7d"}, status=1)
    assert not statuses and "copy" in process["failMessage"]
