"""The store for one node: a SQLite file."""

from machinery.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
