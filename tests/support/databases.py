"""Chooses the database that the whole suite runs on: SQLite, or PostgreSQL under `--postgres`."""

import itertools

from tests.support.postgres import Postgres

_numbers = itertools.count(1)
_cluster = None


def add_option(parser):
    parser.addoption("--postgres", action="store_true", help="run on PostgreSQL, not on SQLite")


def configure(config):
    global _cluster
    if config.getoption("postgres"):
        # No test crashes this server, so it can do without fsync.
        _cluster = Postgres(fsync="off", max_connections=300).__enter__()
        config.add_cleanup(_cluster.close)


def create_database(cluster):
    name = f"test_{next(_numbers)}"
    cluster.sql(f"CREATE DATABASE {name}")
    return f"{cluster.url.rpartition('/')[0]}/{name}"


def new_database(directory):
    """The `database` setting of an empty store."""
    return create_database(_cluster) if _cluster else directory / "machinery.db"
