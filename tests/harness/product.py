"""The three binaries, run as a user runs them."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness.servers import HOST, free_port
from harness.waiting import wait_for

FINISHED = {"SUCCESS", "FAILED", "CANCELED"}


def binary(name: str) -> str:
    """From TEST_BIN_DIR if that is set, or else from the dev build."""
    return str(Path(os.environ.get("TEST_BIN_DIR") or Path(os.environ["CARGO_TARGET_DIR"]) / "debug") / name)


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("ICESWEEP_")} | dict(extra or {})


def hide_cloud_credentials() -> None:
    """No client, ours or another's, may find this machine's cloud credentials or ask a metadata service for some."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )


class Cli:
    """`icesweep` with its global flags: Cli("--data-dir", path) or Cli("--coordinator", url)."""

    def __init__(self, *flags: object) -> None:
        self.flags = flags

    def command(self, *arguments: object) -> list[str]:
        return [binary("icesweep"), *map(str, (*self.flags, *arguments))]

    def __call__(
        self, *arguments: object, status: int | None = 0, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command and checks its exit status, unless `status` is None."""
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True, env=environment(env), cwd=cwd)
        assert status in (None, done.returncode), f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments: object, status: int | None = 0) -> Any:
        return json.loads(self("-o", "json", *arguments, status=status).stdout)

    def run(
        self, action: str, table: object, *extra: object, settings: Mapping[str, object] = {}, status: int = 0
    ) -> Any:
        """`icesweep run`. Returns the process."""
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        return self.json("run", action, table, *extra, *flags, status=status)

    def process(self, process_id: object) -> Any:
        return self.json("process", "show", process_id)

    def processes(self, *filters: object) -> list[Any]:
        return self.json("process", "list", "--limit", 100_000, *filters)["processes"]

    def files(self, process_id: object) -> list[Any]:
        return self.json("process", "files", process_id)["files"]

    def wait_for_status(self, process_id: object, *statuses: str) -> Any:
        """Waits for one of `statuses`, or for any end if none is given."""

        def probe() -> Any:
            process = self.process(process_id)
            assert not statuses or process["status"] in statuses or process["status"] not in FINISHED, process
            return process if process["status"] in (statuses or FINISHED) else None

        return wait_for(f"process {process_id} to be {statuses or 'finished'}", probe)


class Daemon:
    """A long-running binary whose output goes to `log`. Leaving a `with` block kills it."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command, self.log, self.env = [str(part) for part in command], log, env
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Also starts it again after it has ended."""
        with self.log.open("a") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=environment(self.env))

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        """Looks only at what it has logged since its latest start."""

        def probe() -> re.Match[str] | None:
            has_ended = self.process.poll() is not None
            text = self.log.read_bytes()[self._log_start :].decode(errors="replace")
            match = re.search(pattern, text)
            assert match or not has_ended, text
            return match

        return wait_for(f"{pattern!r} in {self.log}", probe)

    @property
    def node_id(self) -> str:
        """Its node id or worker id, once it has started."""
        return self.wait_for_log(r'started(?: |",")(?:node|worker)(?:=|":)"([^"]+)"')[1]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def terminate(self) -> int:
        self.process.terminate()
        return self.process.wait()

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)


class Listening(Daemon):
    """A daemon that serves the API. It has started when the constructor returns."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.address, self.http_address = f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"
        self.url = f"http://{self.address}"
        self.cli = Cli("--coordinator", self.url)
        super().__init__([*command, "--listen", self.address, "--http-listen", self.http_address], log, env)
        self.wait_for_log("coordinator started")


def coordinator(database_url: str, log: Path, *flags: object, env: Mapping[str, str] | None = None) -> Listening:
    return Listening([binary("icesweep-coordinator"), "--database-url", database_url, *flags], log, env)


def serve(data_dir: Path, log: Path, *flags: object) -> Listening:
    return Listening(Cli("--data-dir", data_dir).command("serve", *flags), log)


def worker(urls: str, log: Path, *flags: object, env: Mapping[str, str] | None = None) -> Daemon:
    return Daemon([binary("icesweep-worker"), "--coordinator", urls, *flags], log, env)
