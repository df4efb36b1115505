import os

import pytest

from harness.http_proxy import HttpProxy
from harness.minio import Minio
from harness.product import Cli
from harness.s3_lake import S3Lake
from harness.servers import MariaDb, Postgres, Redis
from harness.tables import Lake


def pytest_configure():
    """No client, ours or another's, may find this machine's cloud credentials or ask a metadata service for some."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )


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
