"""Where S3 credentials come from, and what a wrong one, bucket or endpoint is told."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import pytest

from harness.effects import error_line
from harness.http_proxy import HttpProxy, Response, first
from harness.minio import ACCESS_KEY, REGION, SECRET_KEY
from harness.s3_lake import ANY_AGE, set_flags
from harness.s3_protocol import error, is_delete, is_list
from harness.servers import HOST, free_port
from harness.tables import EXPIRE_ALL, read_snapshots
from harness.tls import self_signed
from harness.waiting import wait_for

SWEEP = "clean-orphan-files"
ANY_AGE_FLAGS = set_flags(ANY_AGE)
WRONG_SECRET = "wrong-secret-0123456789"
ROLE, POD_TOKEN = "arn:aws:iam::000000000000:role/test", "pod-token-0123456789"
DEBUG = {"ICESWEEP_LOG": "debug"}


@pytest.fixture
def folder(s3_lake):
    return s3_lake.create_in_folder()


@pytest.fixture
def sweep(folder, s3_lake, bucket, cli):
    """Sweeps by URL with just these variables and the endpoint, and checks that it worked."""

    def sweep(variables):
        with s3_lake.removing({bucket.put(f"{folder}/data/orphan.parquet")}, s3_lake.load_folder(folder)):
            cli("run", SWEEP, folder, *ANY_AGE_FLAGS, env={"AWS_ENDPOINT_URL": s3_lake.proxy.url} | variables)

    return sweep


def temporary_credentials(minio, **limits):
    """From MinIO's own STS, so that MinIO insists on the session token."""
    sts = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION).client("sts", endpoint_url=minio.url)
    return sts.assume_role(RoleArn=ROLE, RoleSessionName="test", **limits)["Credentials"]


def container_answer(credentials, expiry):
    fields = credentials | {"Token": credentials["SessionToken"], "Expiration": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}
    del fields["SessionToken"]
    return Response(200, json.dumps(fields).encode(), {"content-type": "application/json"})


def test_temporary_credentials_come_from_the_environment(sweep, minio, s3_lake):
    credentials = temporary_credentials(minio)
    sweep(
        {
            "AWS_ACCESS_KEY_ID": credentials["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": credentials["SecretAccessKey"],
            "AWS_SESSION_TOKEN": credentials["SessionToken"],
            "AWS_REGION": "eu-west-1",
            # The one for S3 outranks the general one.
            "AWS_ENDPOINT_URL_S3": s3_lake.proxy.url,
            "AWS_ENDPOINT_URL": minio.url,
        }
    )
    assert {request.headers["authorization"].split("/")[2] for request in s3_lake.proxy.requests} == {"eu-west-1"}


def test_credentials_come_from_a_profile(sweep, tmp_path):
    (tmp_path / "credentials").write_text(
        f"[default]\naws_access_key_id = other\naws_secret_access_key = {WRONG_SECRET}\n\n"
        f"# The lake's.\n[lake]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    )
    sweep({"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"), "AWS_PROFILE": "lake"})


def test_credentials_come_from_a_container_endpoint_and_are_renewed(sweep, minio, s3_lake, tmp_path):
    """As with EKS Pod Identity."""
    (tmp_path / "token").write_text("pod-token")
    brief, lasting, expiries = temporary_credentials(minio), temporary_credentials(minio), []

    def vend(_):
        expiries.append(datetime.now(UTC) + timedelta(seconds=3_600 if expiries else 2))
        return container_answer(lasting if expiries[1:] else brief, expiries[-1])

    def outlast(_):
        wait_for("the first credentials to expire", lambda: datetime.now(UTC) > expiries[0])

    s3_lake.proxy.rule = first(1, is_list, outlast)
    with HttpProxy(rule=vend) as agent:
        sweep(
            {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{agent.url}/v1/credentials",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token"),
            }
        )
    assert {(each.path, each.headers["authorization"]) for each in agent.requests} == {("/v1/credentials", "pod-token")}
    signers = [request.headers["x-amz-security-token"] for request in s3_lake.proxy.requests]
    assert (signers[0], signers[-1], len(agent.requests)) == (brief["SessionToken"], lasting["SessionToken"], 2)


@pytest.fixture
def pod(tmp_path):
    """A mock STS, and the variables that EKS gives a pod whose service account has a role."""
    (tmp_path / "token").write_text(POD_TOKEN)
    with HttpProxy(tls=self_signed(tmp_path / "sts.pem")) as sts:
        identity = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"), "AWS_ROLE_ARN": ROLE}
        yield sts, identity | {"AWS_ENDPOINT_URL_STS": sts.url, "SSL_CERT_FILE": str(tmp_path / "sts.pem")}


def test_a_pods_web_identity_is_traded_for_credentials_once(sweep, pod, minio, s3_lake):
    (sts, variables), credentials = pod, temporary_credentials(minio)
    fields = credentials | {"Expiration": f"{credentials['Expiration']:%Y-%m-%dT%H:%M:%SZ}"}
    answer = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    for element in ["Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"]:
        answer = f"<{element}>{answer}</{element}>"
    sts.rule = lambda _: Response(200, answer.encode())

    sweep(variables)

    assert [(each.query["RoleArn"], each.query["WebIdentityToken"]) for each in sts.requests] == [(ROLE, POD_TOKEN)]
    assert {each.headers["x-amz-security-token"] for each in s3_lake.proxy.requests} == {credentials["SessionToken"]}


def test_a_web_identity_that_is_refused_is_named_and_not_shown(folder, pod, s3_lake, bucket, cli):
    sts, variables = pod
    sts.rule = lambda _: error(403, "AccessDenied")
    bucket.put(f"{folder}/data/orphan.parquet")
    variables |= DEBUG | {"AWS_ENDPOINT_URL": bucket.endpoint}
    with s3_lake.untouched():
        done = cli("-o", "json", "run", SWEEP, folder, *ANY_AGE_FLAGS, env=variables, status=1)
    message = json.loads(done.stdout)["failMessage"]
    assert sts.requests and "credentials" in message and "403" in message
    assert POD_TOKEN not in done.stdout + done.stderr


def test_a_catalogs_properties_outrank_the_environment(minio, s3_lake, bucket, cli):
    table, credentials = s3_lake.create(), temporary_credentials(minio)
    secrets = {"s3.secret-access-key": credentials["SecretAccessKey"], "s3.session-token": credentials["SessionToken"]}
    s3_lake.register(cli, secrets | {"s3.access-key-id": credentials["AccessKeyId"]})
    variables = bucket.variables() | DEBUG | {"AWS_SECRET_ACCESS_KEY": WRONG_SECRET, "AWS_SESSION_TOKEN": "wrong"}
    with s3_lake.removing(s3_lake.plant(table, "orphan.parquet"), table):
        done = cli("run", SWEEP, "lake.db.t", *ANY_AGE_FLAGS, env=variables)
    assert any(map(is_delete, s3_lake.proxy.requests))
    shown = [done.stdout, done.stderr, str(cli.json("catalog", "list")), str(cli.processes())]
    assert not [secret for secret in secrets.values() if secret in "".join(shown)]


def test_the_documented_policy_is_enough(minio, s3_lake, bucket, cli):
    page = (Path(__file__).parents[3] / "docs/catalogs.md").read_text()
    policy = re.search(r"```json\n(.*?s3:ListBucket.*?)```", page, re.DOTALL)[1].replace(":::lake", f":::{bucket.name}")
    table, credentials = s3_lake.create(), temporary_credentials(minio, Policy=policy)
    names = {"access-key-id": "AccessKeyId", "secret-access-key": "SecretAccessKey", "session-token": "SessionToken"}
    login = {f"s3.{name}": credentials[field] for name, field in names.items()}
    s3_lake.register(cli, login | {"s3.multipart.copy-threshold-bytes": str(1 << 20)})
    orphans = s3_lake.plant(table, "small") | {bucket.put(f"{table.location()}/data/in-parts", bytes(2 << 20))}

    trashed = cli.run(SWEEP, "lake.db.t", settings=ANY_AGE | {"trash.retention": "7d"})
    assert not orphans & bucket.keys()
    cli("process", "restore", trashed["processId"])
    assert orphans <= bucket.keys()
    cli.run("expire-snapshots", "lake.db.t", settings=EXPIRE_ALL)
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]


def test_each_mistake_is_named_without_a_secret(folder, s3_lake, bucket, cli):
    bucket.put(f"{folder}/data/orphan.parquet")
    right = bucket.variables()
    mistakes = [
        (folder, right | {"AWS_SECRET_ACCESS_KEY": WRONG_SECRET}, ["credentials", "SignatureDoesNotMatch"]),
        (folder, right | {"AWS_ACCESS_KEY_ID": "unknown"}, ["credentials", "InvalidAccessKeyId"]),
        (folder, right | {"AWS_SESSION_TOKEN": WRONG_SECRET}, ["credentials"]),
        (folder, {"AWS_ENDPOINT_URL": bucket.endpoint}, ["credentials"]),
        (folder, {"AWS_ENDPOINT_URL": bucket.endpoint, "AWS_PROFILE": "misspelt"}, ["misspelt"]),
        ("s3://absent/db/t", right, ["bucket", "absent"]),
    ]
    for url, variables, words in mistakes:
        with s3_lake.untouched():
            done = cli("-o", "json", "run", SWEEP, url, *ANY_AGE_FLAGS, env=variables | DEBUG, status=1)
        process = json.loads(done.stdout)
        assert all(word in process["failMessage"] for word in words) and process["retryNumber"] == 0, process
        assert not [secret for secret in [SECRET_KEY, WRONG_SECRET] if secret in done.stdout + done.stderr]


def test_a_warehouse_that_cannot_be_read_is_not_registered(s3_lake, cli):
    closed = f"{HOST}:{free_port()}"
    mistakes = [
        (s3_lake.warehouse, {"s3.secret-access-key": WRONG_SECRET}, "credentials"),
        ("s3://absent/warehouse", {}, "bucket"),
        (s3_lake.warehouse, {"s3.endpoint": f"http://{closed}", "io.max-tries": "1"}, closed),
        (s3_lake.warehouse, {"io.max-tries": "many"}, "io.max-tries"),
    ]
    for warehouse, properties, word in mistakes:
        flags = ["--type", "filesystem", "--warehouse", warehouse, *s3_lake.flags(properties)]
        message = error_line(cli("catalog", "add", "wh", *flags, status=None))
        assert word in message and SECRET_KEY not in message and WRONG_SECRET not in message
    assert cli.json("catalog", "list")["catalogs"] == []


def test_an_error_that_echoes_the_request_shows_no_token(minio, s3_lake, cli):
    """S3 puts the canonical request, session token and all, in its answer to a wrong signature."""
    credentials = temporary_credentials(minio)
    token = credentials["SessionToken"]
    s3_lake.plant(s3_lake.create(), "orphan.parquet")
    keys = {"s3.access-key-id": credentials["AccessKeyId"], "s3.secret-access-key": credentials["SecretAccessKey"]}
    s3_lake.register(cli, keys | {"s3.session-token": token})
    echo = error(403, "SignatureDoesNotMatch")
    canonical = f"<CanonicalRequest>x-amz-security-token:{token}</CanonicalRequest></Error>"
    echo.body = echo.body.replace(b"</Error>", canonical.encode())
    s3_lake.proxy.rule = lambda _: echo
    done = cli("run", SWEEP, "lake.db.t", *ANY_AGE_FLAGS, env=DEBUG, status=1)
    assert "SignatureDoesNotMatch" in done.stderr and token[:40] not in done.stdout + done.stderr
