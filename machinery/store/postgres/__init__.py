"""The store for many nodes: PostgreSQL does all their coordination."""

from machinery.store.postgres.copying import restore
from machinery.store.postgres.schema import migrate
from machinery.store.postgres.store import PostgresStore

__all__ = ["PostgresStore", "migrate", "restore"]
