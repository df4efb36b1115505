import os

import pytest

from harness.http_proxy import HttpProxy
from harness.minio import Minio
from harness.product import Cli, hide_cloud_credentials
from harness.rest_java import IcebergJvm
from harness.s3_lake import S3Lake
from harness.servers import MariaDb, Postgres, Redis
from harness.spark import Spark
from harness.tables import Lake


def pytest_configure():
    hide_cloud_credentials()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDb() as server:
        yield server


@pytest.fixture(params=["postgres", "mariadb"])
def database(request):
    """A new database, once on each server."""
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()


@pytest.fixture(scope="module")
def jvm():
    with IcebergJvm() as jvm:
        yield jvm


@pytest.fixture
def spark(tmp_path):
    with Spark.hadoop(tmp_path / "warehouse") as session:
        yield session


@pytest.fixture
def cli(tmp_path):
    """`icesweep` on a new data directory."""
    return Cli("--data-dir", tmp_path / "data-dir")


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture
def s3_lake(tmp_path, bucket):
    with HttpProxy(bucket.endpoint) as proxy:
        yield S3Lake(tmp_path, bucket, proxy)
