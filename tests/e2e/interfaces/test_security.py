"""Tokens, roles, TLS and secrets."""

import hashlib
import json
import ssl
import subprocess

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from harness.effects import error_line, plant_orphan
from harness.product import Cli, binary, coordinator, environment, serve, worker
from harness.tables import Lake, gate_on, read_snapshots
from harness.tls import Authority
from harness.tokens import LINES, TOKENS, cli_as
from harness.waiting import wait_for
from harness.web import fetch

SWEEP = "clean-orphan-files"
# Reserved for documentation, so no machine has it and nothing can come to listen on it.
ELSEWHERE = "192.0.2.1:7460"
READS = ("Get", "List", "Watch", "Verify", "Explain")


@pytest.fixture
def tokens(tmp_path):
    file = tmp_path / "tokens"
    file.write_text(LINES)
    return file


@pytest.fixture
def node(tmp_path, tokens):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log", "--tokens-file", tokens) as node:
        yield node


def refusal_to_start(tmp_path, *flags):
    command = [binary("icesweep-coordinator"), f"--database-url=sqlite:{tmp_path}/db", *flags]
    anywhere = {"ICESWEEP_LISTEN": "127.0.0.1:0", "ICESWEEP_HTTP_LISTEN": "127.0.0.1:0"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment(anywhere), timeout=90)
    assert done.returncode == 1, done.stderr
    return done.stderr


def roles_for(method):
    if method.containing_service.name == "WorkerService":
        return {"worker"}
    if method.name in ("CreateCatalog", "DeleteCatalog"):
        return {"admin"}
    return {"viewer", "operator", "admin"} if method.name.startswith(READS) else {"operator", "admin"}


def test_every_method_in_the_descriptors_admits_just_its_roles(tmp_path, tokens):
    with (
        coordinator(f"sqlite:{tmp_path}/open.db", tmp_path / "open.log") as unguarded,
        grpc.insecure_channel(unguarded.address) as channel,
    ):
        descriptors = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(descriptors)
        names = [name for name in descriptors.get_services() if not name.startswith("grpc.")]
        methods = [method for name in names for method in pool.FindServiceByName(name).methods]
    assert len(methods) >= 39

    with (
        coordinator(f"sqlite:{tmp_path}/db", tmp_path / "log", "--tokens-file", tokens) as node,
        grpc.insecure_channel(node.address) as channel,
    ):

        def code(path, token):
            call = channel.unary_stream(path)(b"", metadata=[("authorization", f"Bearer {token}")] if token else [])
            try:
                list(call)
            except grpc.RpcError:
                assert "grpc-status-details-bin" in dict(call.trailing_metadata()), (path, call.details())
            return call.code().name

        for method in methods:
            path = f"/{method.containing_service.full_name}/{method.name}"
            for token in [None, "wrong-0123456789abcdef", TOKENS["admin"][:-1], TOKENS["admin"] + "0"]:
                assert code(path, token) == "UNAUTHENTICATED", path
            codes = {role: code(path, token) for role, token in TOKENS.items()}
            assert {role for role in codes if codes[role] != "PERMISSION_DENIED"} == roles_for(method), path
            assert not {"UNIMPLEMENTED", "UNAUTHENTICATED"} & set(codes.values()), path
            answer = fetch(f"http://{node.http_address}/api/{method.name}", "{}", {"Content-Type": "application/json"})
            assert answer.status in (401, 404), path
        assert code("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", None) == "UNAUTHENTICATED"
        assert code("/grpc.health.v1.Health/Check", None) == "OK"


def test_a_process_records_who_asked_and_the_data_directory_needs_no_token(node, lake, cli):
    orphan = plant_orphan(lake.create())
    lake.register(cli_as("admin", node))
    assert "ICESWEEP_TOKEN" in error_line(node.cli("process", "list", status=1))
    assert "needs the role operator" in error_line(cli_as("viewer", node)("run", SWEEP, "lake.db.t", status=1))
    assert orphan.exists()

    plan = cli_as("operator", node).run(SWEEP, "lake.db.t", "--dry-run")
    applied = cli_as("admin", node).json("process", "apply", plan["processId"])
    assert (plan["requester"], applied["requester"]) == ("the-operator", "the-admin") and not orphan.exists()
    assert cli.run(SWEEP, "lake.db.t")["requester"].startswith("local:")


def test_only_an_admin_names_a_place(node, lake):
    folder = lake.create_in_folder("loose")
    lake.create()
    admin, operator = cli_as("admin", node), cli_as("operator", node)
    lake.register(admin)
    place = f"Safety.Exclusive-Locations={lake.warehouse}"
    for command in [
        ("run", SWEEP, folder),
        ("run", "all", f"file://{folder}"),
        *[("table", verb, folder) for verb in ("show", "verify", "explain")],
        ("policy", "show", folder),
        ("run", SWEEP, "lake.db.t", "--set", place),
        ("run", SWEEP, "lake.*", "--set", "inventory.location=/reports"),
        ("table", "explain", "lake.db.t", "--set", place),
        ("policy", "set", "lake", f"safety.allowed-outside-locations={folder}"),
    ]:
        assert "needs the role admin" in error_line(operator(*command, status=1)), command
    hurried = ("table", "explain", "lake.db.t", "--set=storage.max-requests-per-second=1")
    assert "needs the role operator" in error_line(cli_as("viewer", node)(*hurried, status=1))
    assert admin.run(SWEEP, folder)["status"] == "SUCCESS"


def test_tokens_rotate_under_a_running_job(tmp_path, tokens, lake):
    table, own = lake.create(), tmp_path / "worker-token"
    orphan, rows = plant_orphan(table), read_snapshots(table)
    own.write_text(TOKENS["worker"] + "\n")
    with (
        coordinator(f"sqlite:{tmp_path}/db", tmp_path / "log", "--tokens-file", tokens, "--lease-ttl=1m") as node,
        worker(node.url, tmp_path / "worker.log", "--token-file", own) as hand,
    ):
        old, new = cli_as("admin", node), Cli("--coordinator", node.url, "--token", "new-admin-0123456789")
        lake.register(old)
        with gate_on(table) as gate:
            process_id = old.run(SWEEP, "lake.db.t", "--no-wait")["processId"]
            gate.wait_for_reader()
            tokens.write_text("admin hunter2-0123456789abcdef\n")
            node.wait_for_log("tokens:1: expected ROLE NAME TOKEN")
            old("process", "list")

            lines = (
                "\ufeff# new\r\n ADMIN  ada\tnew-admin-0123456789 # until May\r\n\r\nworker pods new-worker-0123456789"
            )
            tokens.write_text(lines)
            hand.wait_for_log("does not know that token")
            old("process", "list", status=1)
        own.write_text("\ufeffnew-worker-0123456789\r\n")
        assert len(new.wait_for_status(process_id, "SUCCESS")["attempts"]) == 1
    assert not orphan.exists() and read_snapshots(table) == rows
    assert "0123456789" not in node.log.read_text() + hand.log.read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no token is given"),
        ("boss ada hunter2-0123456789", ":1: the role must be"),
        ("\nadmin ada hunter2", ":2: the token must be at least 16"),
        ("admin ada hunter2-0123456789\nviewer bo hunter2-0123456789", ":2: an earlier line"),
        ("admin ada hunter2-0123456789".encode("utf-16"), "not UTF-8"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_tokens_file_stops_the_start(text, words, tmp_path, tokens):
    tokens.write_bytes(text if isinstance(text, bytes) else text.encode())
    said = refusal_to_start(tmp_path, "--tokens-file", tokens)
    assert words in said and "hunter2" not in said


@pytest.mark.parametrize("flag", ["--listen", "--http-listen"])
def test_another_address_than_loopback_needs_authentication_or_a_flag(flag, tmp_path, tokens):
    assert "--allow-unauthenticated" in refusal_to_start(tmp_path, flag, ELSEWHERE)
    for consent in ["--allow-unauthenticated", f"--tokens-file={tokens}"]:
        assert f"could not listen on {ELSEWHERE}" in refusal_to_start(tmp_path, flag, ELSEWHERE, consent)


def test_mutual_tls_admits_only_its_authoritys_certificates(tmp_path, lake):
    authority, rogue = Authority(tmp_path), Authority(tmp_path, "rogue")
    (cert, key), own, forged = authority.issue("server"), authority.issue("client"), rogue.issue("forged")
    orphan = plant_orphan(lake.create())

    def flags(trusted, identity=None):
        return [
            "--ca-cert",
            trusted.file,
            *(["--client-cert", identity[0], "--client-key", identity[1]] if identity else []),
        ]

    tls = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", authority.file]
    with (
        coordinator(f"sqlite:{tmp_path}/db", tmp_path / "log", *tls) as node,
        worker(f"https://{node.address}", tmp_path / "worker.log", *flags(authority, own)),
    ):
        cli = Cli("--coordinator", node.address, *flags(authority, own))
        lake.register(cli)
        for stranger in [[], flags(authority), flags(authority, forged), flags(rogue, own)]:
            Cli("--coordinator", node.address, *stranger)("run", SWEEP, "lake.db.t", status=1)
        assert orphan.exists()
        fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(own[0].read_text())).hexdigest()[:16]
        assert cli.run(SWEEP, "lake.db.t")["requester"] == f"certificate:{fingerprint}" and not orphan.exists()

        browser = ssl.create_default_context(cafile=authority.file)
        call = (f"https://{node.http_address}/api/GetCaller", "{}", {"Content-Type": "application/json"}, browser)
        assert (fetch(f"https://{node.http_address}/readyz", tls=browser).status, fetch(*call).status) == (200, 401)
        browser.load_cert_chain(*own)
        assert json.loads(fetch(*call).text)["name"] == f"certificate:{fingerprint}"

        rogue.issue("server")
        renewed = Cli("--coordinator", node.address, *flags(rogue, own))
        wait_for("the new certificate", lambda: renewed("cluster", "status", status=None).returncode == 0)


def test_certificates_that_cannot_be_used_are_named(tmp_path):
    authority = Authority(tmp_path)
    (cert, key), (_, other_key) = authority.issue("server"), authority.issue("other")
    for flags, words in [
        ([cert], "server.crt holds no unencrypted private key"),
        ([cert, "--tls-key", other_key], "server.crt does not go with its key"),
        ([key], "server.key holds no certificate"),
        ([__file__ + "c"], "could not read"),
    ]:
        assert words in refusal_to_start(tmp_path, "--tls-cert", *flags)
    plain = Cli("--coordinator", "http://127.0.0.1:1", "--ca-cert", authority.file)
    assert "need https://" in error_line(plain("cluster", "status", status=2))


def test_a_secret_by_reference_is_never_stored_or_shown(tmp_path, s3_lake):
    table = s3_lake.create()
    s3_lake.plant(table, "orphan")
    properties = s3_lake.bucket.properties()
    secret, folder = properties["s3.secret-access-key"], tmp_path / "secrets"
    folder.mkdir()
    (folder / "s3").write_text(f"{secret}\n")
    variables = {"ICESWEEP_SECRET_ID": properties["s3.access-key-id"], "OTHER": "x", "ICESWEEP_LOG": "debug"}
    with (
        coordinator(f"sqlite:{tmp_path}/record.db", tmp_path / "log", env={"ICESWEEP_LOG": "debug"}) as node,
        worker(node.url, tmp_path / "worker.log", "--secret-dir", folder, env=variables),
    ):
        for reference, words in [("${env:OTHER}", "--secret-env-prefix"), ("${file:../log}", "--secret-dir")]:
            add = ["catalog", "add", "lake", "--type=sql", "--uri", s3_lake.uri, f"-ptoken={reference}"]
            assert words in error_line(node.cli(*add, status=1))
        s3_lake.register(
            node.cli, {"s3.access-key-id": "${env:ICESWEEP_SECRET_ID}", "s3.secret-access-key": "${file:s3}"}
        )
        any_age = {"clean-orphan-file.min-existing-time-minutes": 0, "safety.min-orphan-age": 0}
        assert node.cli.run(SWEEP, "lake.db.t", settings=any_age)["summary"]["files-deleted"] == "1"
        assert secret not in node.cli("-o", "json", "catalog", "list").stdout
    written = [*tmp_path.glob("record.db*"), *tmp_path.glob("*log")]
    assert not [file for file in written if secret.encode() in file.read_bytes()]


def test_a_stored_secret_reaches_only_the_worker_with_the_job(tmp_path, postgres, tokens):
    database = postgres.new_database()
    lake = Lake(tmp_path / "lake", database.url.replace("postgresql:", "postgresql+psycopg2:"))
    lake.create()
    uri = database.url.replace("@", ":hunter2@")
    debug = {"ICESWEEP_LOG": "trace"}
    with (
        coordinator(f"sqlite:{tmp_path}/db", tmp_path / "log", "--tokens-file", tokens, env=debug) as node,
        worker(node.url, tmp_path / "worker.log", env=debug | {"ICESWEEP_TOKEN": TOKENS["worker"]}) as hand,
    ):
        admin = cli_as("admin", node)
        add = ["catalog", "add", "lake", "--type=sql", "-ps3.secret-access-key=hunter2"]
        said = [admin(*add, "--uri", uri + "-absent", status=1), admin("-o", "json", *add, "--uri", uri)]
        for command in [
            ("run", SWEEP, "lake.db.t"),
            ("catalog", "list"),
            ("policy", "show", "lake"),
            ("table", "list"),
        ]:
            said.append(admin("-o", "json", *command))
    everything = "".join(done.stdout + done.stderr for done in said) + node.log.read_text() + hand.log.read_text()
    assert "hunter2" not in everything and "0123456789abcdef" not in everything
