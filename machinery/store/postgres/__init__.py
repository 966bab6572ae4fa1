"""The store for many nodes: PostgreSQL does all their coordination."""

from machinery.store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
