"""Runs a command with a PostgreSQL and a MariaDB server, whose URLs the store's tests read from variables."""

import os
import subprocess
import sys

from harness.servers import MariaDb, Postgres

if __name__ == "__main__":
    with Postgres() as postgres, MariaDb() as mariadb:
        urls = {"TEST_POSTGRES_URL": postgres.url, "TEST_MYSQL_URL": mariadb.url}
        status = subprocess.call(sys.argv[1:], env=os.environ | urls)
    sys.exit(status)
