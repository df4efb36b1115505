"""Logging in to a REST catalog. The catalog is Java's reference; the checks in front of it are mocks."""

import base64
import time
from urllib.parse import parse_qsl

import pytest

from harness.effects import error_line, untouched
from harness.http_proxy import HttpProxy, Response
from harness.rest_java import is_commit, json_response, rest_error
from harness.served_lake import table_names
from harness.servers import HOST, free_port
from harness.sigv4 import is_signed
from harness.tables import local, read_snapshots
from harness.tidy import assert_tidy, expire

# With characters that a form, and the split of `credential`, must get right.
SECRET = "hunter2:+&="
CREDENTIAL = {"credential": f"sweeper:{SECRET}"}
SIGV4 = {"rest.signing-region": "eu-west-1", "rest.access-key-id": "sweeper", "rest.secret-access-key": SECRET}


@pytest.fixture
def lake(jvm, tmp_path):
    with jvm.lake(tmp_path / "warehouse") as lake:
        yield lake


class OAuth:
    """A rule that grants tokens for client credentials, and wants a current one on every other request."""

    def __init__(self, lifetime=3600):
        self.lifetime, self.expiries, self.grants, self.refusals = lifetime, {}, [], 0

    def __call__(self, request):
        if request.path.endswith("/tokens"):
            return self.grant(request)
        if self.expiries.get(request.headers.get("authorization"), 0) < time.time():
            self.refusals += 1
            return rest_error(401, "NotAuthorizedException")

    def grant(self, request):
        form = dict(parse_qsl(request.body.decode()))
        login = (form.get("grant_type"), form.get("client_id"), form.get("client_secret"))
        if login != ("client_credentials", "sweeper", SECRET):
            return json_response({"error": "invalid_client", "error_description": "unknown client"}, 401)
        self.grants.append(form)
        token = base64.b64encode(f"token {len(self.grants)}".encode()).decode()
        self.expiries[f"Bearer {token}"] = time.time() + self.lifetime
        return json_response({"access_token": token, "token_type": "bearer", "expires_in": self.lifetime})


def require(is_allowed, status=401):
    return lambda request: None if is_allowed(request) else rest_error(status)


def assert_an_expiry_works(cli, table):
    expire(cli, ".".join(["lake", *table.name()]))
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
    assert_tidy(local(table.metadata_location))


def assert_no_secret_is_shown(cli):
    assert "hunter2" not in cli("catalog", "list").stdout + cli("-o", "json", "catalog", "list").stdout


@pytest.mark.parametrize(
    "login", [{"token": SECRET}, {"header.Authorization": f"Bearer {SECRET}"}], ids=["token", "header"]
)
def test_a_bearer_token_and_extra_headers_go_with_every_request(lake, cli, login):
    table = lake.create()
    headers = {"authorization": f"Bearer {SECRET}", "x-realm": "sales", "x-api-key": "hunter2"}
    lake.proxy.rule = require(lambda request: headers.items() <= request.headers.items())

    lake.register(cli, login | {"header.X-Realm": "sales", "header.X-Api-Key": "hunter2"})
    assert_an_expiry_works(cli, table)
    assert_no_secret_is_shown(cli)


def test_client_credentials_are_traded_for_a_token_that_is_used_again(lake, cli):
    table = lake.create()
    lake.create_empty("db.u", "db.v")
    lake.proxy.rule = oauth = OAuth()

    lake.register(cli, CREDENTIAL)

    assert [grant["scope"] for grant in oauth.grants] == ["catalog"]
    assert lake.proxy.requests[0].path == "/v1/oauth/tokens"
    assert_an_expiry_works(cli, table)
    assert oauth.refusals == 0
    assert_no_secret_is_shown(cli)


def test_another_server_can_grant_the_tokens(lake, cli):
    table = lake.create()
    lake.proxy.rule = oauth = OAuth()
    with HttpProxy(rule=oauth.grant) as issuer:
        lake.register(cli, CREDENTIAL | {"oauth2-server-uri": f"{issuer.url}/realm/token", "scope": "ROLE:ALL"})
        assert_an_expiry_works(cli, table)

    assert {request.path for request in issuer.requests} == {"/realm/token"}
    assert {grant["scope"] for grant in oauth.grants} == {"ROLE:ALL"}
    assert not any(b"hunter2" in request.body for request in lake.proxy.requests)


def test_a_token_is_renewed_before_it_expires(lake, cli):
    lake.create_empty("db.t")
    oauth = OAuth(lifetime=2)

    def answer_once_the_token_has_expired(request):
        if request.path != "/v1/config":
            return oauth(request)
        refusal = oauth(request)
        time.sleep(oauth.lifetime)
        return refusal

    lake.proxy.rule = answer_once_the_token_has_expired
    lake.register(cli, CREDENTIAL)

    assert table_names(cli) == ["db.t"]
    assert len(oauth.grants) > 1 and oauth.refusals == 0


@pytest.mark.parametrize("status", [401, 419])
def test_a_token_that_is_revoked_just_before_the_commit_is_renewed(lake, cli, status):
    table, oauth = lake.create(), OAuth()

    def revoke_once(request):
        if is_commit(request) and not oauth.refusals:
            oauth.expiries.clear()
        refusal = oauth(request)
        return rest_error(status) if refusal and refusal.status == 401 else refusal

    lake.proxy.rule = revoke_once
    lake.register(cli, CREDENTIAL)
    assert_an_expiry_works(cli, table)
    assert oauth.refusals == 1


@pytest.mark.parametrize(
    ("switch", "service"),
    [
        ({"rest.sigv4-enabled": "true"}, "execute-api"),
        ({"rest.auth.type": "sigv4", "rest.signing-name": "glue"}, "glue"),
    ],
    ids=["execute-api", "glue"],
)
def test_requests_are_signed_with_sigv4(lake, cli, switch, service):
    # These names need escapes in the path and in the query, which a signature treats differently.
    lake.catalog.create_namespace("db.a+b c")
    table = lake.create("db.a+b c.t")
    lake.proxy.rule = require(lambda request: is_signed(request, "sweeper", SECRET, "eu-west-1", service), 403)

    lake.register(cli, SIGV4 | switch, "--warehouse=123456789012:catalog/a b")

    assert table_names(cli) == ["db.a+b c.t"]
    expire(cli, "lake.db.a+b c.t")
    assert list(read_snapshots(table.refresh()).values()) == [list(range(10, 20))]
    assert_no_secret_is_shown(cli)


@pytest.mark.parametrize(
    "login",
    [{}, {"token": "hunter2"}, {"credential": "sweeper:hunter2"}, SIGV4 | {"rest.sigv4-enabled": "true"}],
    ids=["none", "token", "oauth", "sigv4"],
)
def test_wrong_credentials_are_named_and_not_shown(lake, cli, login):
    lake.proxy.rule = OAuth()

    message = error_line(lake.register(cli, login, status=1))

    assert "credentials" in message and "catalog" in message and "hunter2" not in message
    assert cli.json("catalog", "list")["catalogs"] == []


def test_a_secret_that_the_server_repeats_is_not_shown(lake, cli):
    lake.proxy.rule = lambda request: rest_error(401, message=f"cannot parse {request.headers['authorization']}")
    assert "hunter2" not in error_line(lake.register(cli, {"token": "hunter2-token"}, status=1))


def test_credentials_that_stop_working_fail_the_job_and_delete_nothing(lake, cli):
    table = lake.create()
    lake.register(cli, {"token": SECRET})
    lake.proxy.rule = require(lambda _: False)

    with untouched(local(table.location())):
        failed = cli("run", "expire-snapshots", "lake.db.t", "--set=snapshot.keep.duration=0", status=1)
    assert "credentials" in error_line(failed) and "hunter2" not in failed.stdout + failed.stderr


def test_an_unreachable_catalog_is_named(cli):
    address = f"{HOST}:{free_port()}"
    flags = ["--type=rest", f"--uri=http://{address}", "-p", "token=hunter2", "-p", "io.max-tries=2"]

    message = error_line(cli("catalog", "add", "lake", *flags, status=1))

    assert "catalog" in message and "reach" in message and address in message and "hunter2" not in message


def test_a_login_in_the_uri_is_refused_and_not_shown(cli):
    failed = cli("catalog", "add", "lake", "--type=rest", f"--uri=http://me:hunter2@{HOST}:{free_port()}", status=1)
    assert "login" in error_line(failed) and "hunter2" not in failed.stderr


@pytest.mark.parametrize("status", [200, 404])
def test_a_server_that_is_no_catalog_is_refused(lake, cli, status):
    lake.proxy.rule = lambda _: Response(status, b"<html>Welcome</html>")

    assert "could not connect to catalog lake" in error_line(lake.register(cli, status=1))
    assert cli.json("catalog", "list")["catalogs"] == []
