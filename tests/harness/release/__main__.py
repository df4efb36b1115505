"""Pins a release: records its stores and its names in tests/releases/RELEASE."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from harness.minio import Minio
from harness.product import hide_cloud_credentials
from harness.release import RELEASES, scene, tour
from harness.release.names import BINARIES
from harness.release.stores import DataDirectory, ServerDatabase, Store
from harness.servers import MariaDb, Postgres


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/releases/pin", description=__doc__)
    parser.add_argument("release", help="its tag or commit")
    parser.add_argument("binaries", type=Path, help="the folder with its three binaries")
    options = parser.parse_args()
    if (RELEASES / options.release).exists():
        parser.error(f"{options.release} is pinned already")
    if missing := [name for name in BINARIES if not (options.binaries / name).is_file()]:
        parser.error(f"{options.binaries} lacks {', '.join(missing)}")
    os.environ["TEST_BIN_DIR"] = str(options.binaries.resolve())
    hide_cloud_credentials()

    with tempfile.TemporaryDirectory() as temporary:
        work, draft = Path(temporary), Path(temporary, "draft")
        with Postgres() as postgres, MariaDb() as mariadb:
            stores: dict[str, Store] = {
                "data-dir": DataDirectory(work / "data-dir/data"),
                "postgres": ServerDatabase(postgres.new_database()),
                "mariadb": ServerDatabase(mariadb.new_database()),
            }
            for name, store in stores.items():
                (work / name).mkdir()
                (draft / name).mkdir(parents=True)
                scene.record(store, work / name, draft / name)
        (work / "tour").mkdir()
        with Minio() as minio:
            found = tour.gather(work / "tour", minio.new_bucket())
        (draft / "names.txt").write_text("".join(f"{name}\n" for name in sorted(found)))
        shutil.copytree(draft, RELEASES / options.release)
    print(f"pinned {options.release}, with {len(found)} names")


if __name__ == "__main__":
    main()
