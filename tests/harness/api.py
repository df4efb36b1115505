"""The API, from a client that knows it by reflection alone."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from harness.product import Listening


class Api:
    """grpcurl: `Api(node)("GetProcess", processId=7)`."""

    def __init__(self, node: Listening) -> None:
        self.grpcurl = ["grpcurl", "-plaintext", "-emit-defaults"]
        self.address = node.address

    def command(self, method: str, request: str) -> list[str]:
        service = "ProcessService" if "Process" in method else "CatalogService"
        name = method if "/" in method else f"icesweep.v1.{service}/{method}"
        return [*self.grpcurl, "-d", request, self.address, name]

    def send(self, method: str, request: Mapping[str, object]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(method, "@"), input=json.dumps(request), capture_output=True, text=True)

    def __call__(self, method: str, /, **request: object) -> Any:
        done = self.send(method, request)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def submit(self, table: str, action: str = "clean-orphan-files", **request: object) -> str:
        return self("SubmitProcess", table=table, action=action, **request)["processId"]

    def watch(self, process_id: str) -> Iterator[Any]:
        command = self.command("WatchProcess", json.dumps({"processId": process_id}))
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
            text = ""
            for line in watch.stdout or []:
                text += line
                if line == "}\n":
                    yield json.loads(text)
                    text = ""
        assert watch.returncode == 0

    def end_of(self, process_id: str) -> Any:
        return list(self.watch(process_id))[-1]

    def pages(self, method: str, field: str, **request: object) -> Iterator[list[Any]]:
        token = None
        while token != "":
            page = self(method, pageToken=token, **request)
            token = page["nextPageToken"]
            yield page[field]
