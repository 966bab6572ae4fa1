"""Opens the store that the setting `database` names."""

from pathlib import Path
from types import ModuleType

from machinery.core.errors import CannotStart
from machinery.store.interface import Store
from machinery.store.sqlite import SqliteStore


def is_postgres(database: str) -> bool:
    scheme, is_url, _ = database.partition("://")
    if is_url and scheme not in ("postgresql", "postgres"):
        raise CannotStart(f"database must be a file or a postgresql:// URL, not {scheme}://")
    return bool(is_url)


def postgres() -> ModuleType:
    try:
        from machinery.store import postgres
    except ModuleNotFoundError as error:
        raise CannotStart(f"PostgreSQL needs the extra machinery[postgres]: {error}") from None
    return postgres


async def open_store(database: str, listen_database: str = "") -> Store:
    """Raises `CannotStart`."""
    if not is_postgres(database):
        return SqliteStore(Path(database))
    store: Store = await postgres().PostgresStore.open(database, listen_database or database)
    return store
