"""`python -m tests.releases` keeps a small store of this version, on both databases.

Run it once for each release. The files are never made again: every later version must open them.
"""

import gzip
import json
import signal
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from machinery import Client
from tests.releases.contents import contents, fill
from tests.support.postgres import Postgres
from tests.support.server import Server

FOLDER = Path(__file__).parent / version("machinery")


def keep(name, directory, database, dump):
    server = Server(directory, database=database).start()
    try:
        with Client(server.thrift) as client:
            names = fill(client)
            expected = {"keys": names, **contents(server.thrift)}
    finally:
        server.stop(signal.SIGTERM)
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))
    (FOLDER / f"{name}.gz").write_bytes(gzip.compress(dump(), mtime=0))


def main():
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch, Postgres() as cluster:
        file = Path(scratch, "machinery.db")
        keep("sqlite", Path(scratch, "sqlite"), file, file.read_bytes)
        pg_dump = [cluster.binaries / "pg_dump", "--no-owner", "--no-privileges", cluster.url]
        keep("postgres", Path(scratch, "pg"), cluster.url, lambda: subprocess.check_output(pg_dump))


main()
