"""What is particular to GCS, against a mock: its credentials, rewrites and batches."""

import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from harness.cloud_lake import ORPHAN, CloudLake
from harness.gcs import TOKEN, GcsBucket, answer
from harness.http_proxy import HttpProxy
from harness.tables import read_snapshots

SWEEP, TABLE = "clean-orphan-files", "lake.db.t"


@pytest.fixture
def bucket():
    with GcsBucket() as bucket:
        yield bucket


@pytest.fixture
def lake(bucket, tmp_path, monkeypatch):
    with HttpProxy(bucket.server) as proxy:
        yield CloudLake(bucket, proxy, tmp_path, monkeypatch)


def test_no_auth_sends_no_credentials(lake, bucket, cli):
    lake.create()
    orphans = lake.plant()
    bucket.accepts = lambda token: not token
    lake.register(cli, {"gcs.service.host": bucket.server, "gcs.no-auth": "true"})
    with lake.removing(orphans):
        cli.run(SWEEP, TABLE)


def test_a_service_accounts_key_file_signs_the_token(lake, bucket, cli, tmp_path):
    lake.create()
    orphans, key, email = lake.plant(), rsa.generate_private_key(65537, 2048), "cleaner@example.invalid"
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    key_file = tmp_path / "key.json"
    account = {"type": "service_account", "client_email": email, "private_key_id": "1", "private_key": pem}
    key_file.write_text(json.dumps(account))
    bucket.accepts = lambda token: jwt.decode(token, key.public_key(), ["RS256"], issuer=email)
    variables = {"GOOGLE_APPLICATION_CREDENTIALS": str(key_file)}
    lake.register(cli, {"gcs.service.host": bucket.server}, variables)
    with lake.removing(orphans):
        cli("run", SWEEP, TABLE, env=variables)


def test_a_pods_token_is_asked_for_once(lake, cli):
    def asks_for_token(request):
        return request.path == "/computeMetadata/v1/instance/service-accounts/default/token"

    lake.create()
    orphans = lake.plant()
    token = {"access_token": TOKEN, "expires_in": 3600, "token_type": "Bearer"}
    lake.proxy.rule = lambda request: answer(token) if asks_for_token(request) else None
    lake.register(cli, {"gcs.service.host": lake.proxy.url})
    lake.proxy.requests.clear()
    with lake.removing(orphans):
        cli.run(SWEEP, TABLE)
    assert sum(map(asks_for_token, lake.proxy.requests)) == 1


def test_a_large_object_is_rewritten_to_the_end_before_it_is_deleted(lake, bucket, cli):
    lake.create()
    (orphan,) = lake.plant()
    bucket.bytes_per_rewrite = len(ORPHAN) // 4
    lake.register(cli)
    sweep = cli.run(SWEEP, TABLE, settings={"trash.retention": "7d"})
    assert orphan not in bucket.names()
    assert bucket.get(f"db/t/.icesweep-trash/{sweep['processId']}/data/orphan.parquet") == ORPHAN
    assert sum("/rewriteTo/" in request.target for request in lake.proxy.requests) == 4


def test_a_retained_object_is_reported_and_the_rest_of_its_batch_goes(lake, bucket, cli):
    lake.create()
    orphans = lake.plant(["a", "retained", "z"])
    bucket.retained = {"db/t/data/retained"}
    lake.register(cli, lake.properties | {"io.max-tries": "2"})
    with lake.removing(orphans - bucket.retained):
        process = cli.run(SWEEP, TABLE, status=1)
    assert "data/retained" in process["failMessage"] and process["summary"]["files-deleted"] == "2"


def test_folder_placeholders_are_not_orphans(lake, bucket, cli):
    table = lake.create()
    before = read_snapshots(table)
    for folder in ["db/t/", "db/t/data/", "db/t/data/part=a/"]:
        bucket.put(folder, b"")
    orphans = lake.plant(["part=a/orphan.parquet"])
    lake.register(cli)
    with lake.removing(orphans):
        cli.run(SWEEP, TABLE)
    assert read_snapshots(table) == before
