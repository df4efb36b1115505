"""The Helm chart and the compose file, by starting the real binaries as they would."""

import base64
import re
import ssl
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml

from harness.effects import plant_orphan
from harness.product import Cli, Daemon, binary
from harness.s3_lake import ANY_AGE
from harness.servers import HOST, free_port
from harness.tables import read_snapshots
from harness.tls import Authority
from harness.waiting import wait_for
from harness.web import fetch

DEPLOY = Path(__file__).parents[3] / "deploy"


def render(values):
    command = ["helm", "template", "ice", DEPLOY / "helm/icesweep", "--values", "-"]
    done = subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True, check=True)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def substituted(text, replacements):
    return re.sub("|".join(map(re.escape, replacements)), lambda found: str(replacements[found[0]]), text)


def start_pod(deployment, secrets, folder, addresses, tls):
    """Does a kubelet's part, with a folder for each volume and a loopback port for each address."""
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    http = f"{HOST}:{free_port()}"
    replacements = addresses | {"0.0.0.0:7461": http}
    for mount in container["volumeMounts"]:
        replacements[mount["mountPath"]] = place = folder / mount["name"]
        place.mkdir(parents=True)
        [volume] = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
        if "secret" in volume:
            data = secrets[volume["secret"]["secretName"]]
            for item in volume["secret"].get("items", [{"key": key, "path": key} for key in data]):
                (place / item["path"]).write_text(data[item["key"]])
    variables = {}
    for variable in container["env"]:
        source = variable.get("valueFrom", {}).get("secretKeyRef")
        variables[variable["name"]] = secrets[source["name"]][source["key"]] if source else variable["value"]
    arguments = [substituted(argument, replacements) for argument in container["args"]]
    daemon = Daemon([binary(*container["command"]), *arguments], folder / "log", variables)

    def passes(probe):
        with suppress(OSError):
            return fetch(f"{probe['scheme'].lower()}://{http}{probe['path']}", tls=tls).status == 200

    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    return daemon, lambda: all(map(passes, probes))


@pytest.mark.parametrize("is_secured", [False, True], ids=["defaults", "everything"])
def test_the_charts_pods_clean_a_table(is_secured, postgres, redis, lake, tmp_path):
    table = lake.create()
    orphan, rows = plant_orphan(table), read_snapshots(table)
    authority, address = Authority(tmp_path), f"{HOST}:{free_port()}"
    values, secrets, flags = {"database": {"url": postgres.new_database().url}}, {}, []
    if is_secured:
        for name in ["server", "worker"]:
            files = zip(["tls.crt", "tls.key", "ca.crt"], [*authority.issue(name), authority.file], strict=True)
            secrets[name] = {key: file.read_text() for key, file in files}
        secrets["lake"] = {"uri": lake.uri}
        values["database"]["redisUrl"] = redis.url
        values |= {
            "tls": {"existingSecret": "server", "workerSecret": "worker"},
            "config": '[catalogs.lake]\ntype = "sql"\nuri = "${file:uri}"\n',
            "env": [{"name": "ICESWEEP_LOG", "value": "info"}],
            "coordinator": {"httpHosts": ["ice.example.com"], "extraArgs": ["--lease-ttl=20s"]},
            "worker": {"secrets": "lake", "cacheMiB": 10_000_000},
        }
        cert, key = authority.issue("operator")
        flags = ["--ca-cert", authority.file, "--client-cert", cert, "--client-key", key]
    objects = render(values)
    for (kind, name), secret in objects.items():
        if kind == "Secret":
            secrets[name] = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}

    with ExitStack() as stack:
        pods, tls = [], ssl.create_default_context(cafile=authority.file)
        for name in ["ice-coordinator", "ice-worker"]:
            addresses = {"0.0.0.0:7460": address, "ice-coordinator:7460": address}
            pod, is_ready = start_pod(objects["Deployment", name], secrets, tmp_path / name, addresses, tls)
            pods.append(stack.enter_context(pod))
            pod.wait_for_log(" started")
            wait_for(f"the probes of {name}", is_ready)
        cli = Cli("--coordinator", address, "--token", secrets["ice-auth"]["admin-token"], *flags)
        if not is_secured:
            lake.register(cli)
        cli.run("clean-orphan-files", "lake.db.t")
        assert [pod.terminate() for pod in reversed(pods)] == [0, 0]
    assert not orphan.exists() and read_snapshots(table) == rows
    assert [file.name for file in (tmp_path / "ice-worker/auth").iterdir()] == ["worker-token"]


@pytest.mark.parametrize(("mode", "kind"), [("keda", "ScaledObject"), ("hpa", "HorizontalPodAutoscaler")])
def test_every_selector_and_scaler_finds_its_target(mode, kind):
    objects = render({"autoscaling": {"mode": mode}, "serviceMonitor": {"enabled": True, "labels": {"team": "a"}}})
    assert (
        "replicas" not in objects["Deployment", objects[kind, "ice-worker"]["spec"]["scaleTargetRef"]["name"]]["spec"]
    )
    for name in ["ice-coordinator", "ice-worker"]:
        pods = objects["Deployment", name]["spec"]["template"]["metadata"]["labels"]
        service, monitor = objects["Service", name], objects["ServiceMonitor", name]
        assert (
            service["spec"]["selector"] == objects["NetworkPolicy", name]["spec"]["podSelector"]["matchLabels"] == pods
        )
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["metadata"]["labels"]["team"] == "a"
    assert ("PodDisruptionBudget", "ice-coordinator") in objects


def test_a_network_policy_with_no_peers_lets_only_workers_in():
    objects = render({"networkPolicy": {"clients": [], "scrapers": []}})
    [rule] = objects["NetworkPolicy", "ice-coordinator"]["spec"]["ingress"]
    assert len(rule["from"]) == 1 and not objects["NetworkPolicy", "ice-worker"]["spec"]["ingress"]


def test_the_compose_files_services_clean_a_table(postgres, redis, s3_lake, tmp_path):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    table, properties = s3_lake.create(), s3_lake.bucket.properties()
    s3_lake.plant(table, "orphan")
    addresses = {f"coordinator-{number}:7460": f"{HOST}:{free_port()}" for number in (1, 2)}
    replacements = addresses | {
        "postgres://icesweep:${PASSWORD:?}@postgres:5432/icesweep": postgres.new_database().url,
        "redis://redis:6379": redis.url,
        "http://minio:9000": properties["s3.endpoint"],
        "${PASSWORD:?}": properties["s3.secret-access-key"],
        "${ADMIN_TOKEN:?}": "a" * 32,
        "${WORKER_TOKEN:?}": "w" * 32,
        "0.0.0.0:7461": f"{HOST}:0",
    }
    with ExitStack() as stack:
        for name in ["coordinator-1", "coordinator-2", "worker"]:
            own = replacements | {"0.0.0.0:7460": addresses.get(f"{name}:7460")}
            program, *arguments = (substituted(word, own) for word in services[name]["command"])
            variables = {key: substituted(value, own) for key, value in services[name]["environment"].items()}
            variables["AWS_ACCESS_KEY_ID"] = properties["s3.access-key-id"]
            daemon = Daemon([binary(program), *arguments], tmp_path / f"{name}.log", variables)
            stack.enter_context(daemon).wait_for_log(" started")
        cli = Cli("--coordinator", ",".join(addresses.values()), "--token", "a" * 32)
        cli("catalog", "add", "lake", "--type=sql", "--uri", s3_lake.uri)
        assert cli.run("clean-orphan-files", "lake.db.t", settings=ANY_AGE)["summary"]["files-deleted"] == "1"
    assert list(read_snapshots(table).values())[-1] == list(range(10, 20))
