"""Runs a command with PostgreSQL, MariaDB and Redis, whose URLs the coordinator's tests read from variables."""

import os
import subprocess
import sys

from harness.servers import MariaDb, Postgres, Redis

if __name__ == "__main__":
    with Postgres() as postgres, MariaDb() as mariadb, Redis() as redis:
        urls = {"TEST_POSTGRES_URL": postgres.url, "TEST_MYSQL_URL": mariadb.url, "TEST_REDIS_URL": redis.url}
        status = subprocess.call(sys.argv[1:], env=os.environ | urls)
    sys.exit(status)
