"""A real SeaweedFS, as an S3 server and an Iceberg REST catalog.

Its catalog can lose an acknowledged commit to a concurrent one, so it serves to test the protocol and never a race.
"""

import json
import signal
import subprocess
from pathlib import Path
from typing import Self

from harness.minio import ACCESS_KEY, SECRET_KEY
from harness.servers import HOST, Server, free_port

# The table bucket that the catalog uses when a path has no prefix.
WAREHOUSE = "warehouse"


class Seaweed(Server):
    # A clean stop takes many seconds, and the data is thrown away.
    stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        super().__init__()
        self.user = None
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self._ports = {name: free_port() for name in names} | {"s3.port.iceberg": self.port}
        self.rest_url, self.s3_url = f"http://{HOST}:{self.port}", f"http://{HOST}:{self._ports['s3.port']}"

    def __enter__(self) -> Self:
        super().__enter__()
        self.create_table_bucket(WAREHOUSE)
        return self

    def prepare(self) -> None:
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        admin = {"name": "admin", "credentials": [keys], "actions": ["Admin", "Read", "List", "Tagging", "Write"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [admin]}))

    def command(self) -> list[str]:
        address = [f"-ip={HOST}", f"-ip.bind={HOST}", *(f"-{name}={port}" for name, port in self._ports.items())]
        master = ["-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=16"]
        storage = ["-dir=.", "-volume.max=1000", "-volume.minFreeSpace=0"]
        return ["weed", "server", *address, *master, *storage, "-filer", "-s3", "-s3.config=s3.json"]

    def stop(self) -> None:
        super().stop()
        # It keeps a Unix socket for most ports, outside its folder.
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def create_table_bucket(self, name: str) -> None:
        """A bucket that is also a catalog, under the prefix `name`."""
        master = f"-master={HOST}:{self._ports['master.port']}.{self._ports['master.port.grpc']}"
        command = f"s3tables.bucket -create -name {name} -account admin\n"
        done = subprocess.run(["weed", "shell", master], input=command, text=True, capture_output=True)
        assert "ARN" in done.stdout, done
