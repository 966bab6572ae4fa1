"""Runs statements, and says of each failure whether the statement may have taken effect.

Every statement is a transaction of its own and keeps no session state, so a pooler in transaction
mode works as well as a direct connection.
"""

import asyncio
from contextlib import suppress
from typing import Any

import asyncpg

from machinery.core.errors import CannotStart, OutcomeUnknown, Unavailable

# All that asyncpg raises when the database is away or says no.
FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_CONNECTIONS = 8
_TIMEOUT_SECONDS = 20.0
_OPTIONS: dict[str, Any] = {
    "timeout": 5,
    "statement_cache_size": 0,
    "target_session_attrs": "read-write",
    "server_settings": {"application_name": "machinery"},
}
# Classes of SQLSTATE.
_CONNECTION_LOST, _ROLLED_BACK, _SHUTTING_DOWN, _READ_ONLY = "08", "40", "57", "25"


async def connect(url: str) -> "asyncpg.Connection[Any]":
    """A connection outside the pool. Raises `CannotStart`, and never quotes the URL."""
    try:
        connection: asyncpg.Connection[Any] = await asyncpg.connect(url, **_OPTIONS)
    except (ValueError, IndexError):
        raise CannotStart("the postgresql:// URL is malformed") from None
    except FAILURES as error:
        raise CannotStart(f"cannot connect to PostgreSQL: {describe(error)}") from None
    return connection


def describe(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


class Database:
    def __init__(self, pool: "asyncpg.Pool[Any]") -> None:
        self._pool = pool

    @classmethod
    async def open(cls, url: str) -> "Database":
        async def leave_as_it_is(_: object) -> None:
            """Saves the round trip that would reset a connection after each use."""

        return cls(
            await asyncpg.create_pool(
                url, min_size=0, max_size=_CONNECTIONS, reset=leave_as_it_is, **_OPTIONS
            )
        )

    def close(self) -> None:
        self._pool.terminate()

    async def read(self, sql: str, *arguments: Any, seconds: float = _TIMEOUT_SECONDS) -> list[Any]:
        """For a statement that is safe to repeat. Raises `Unavailable`."""
        try:
            return await self.write(sql, *arguments, seconds=seconds)
        except OutcomeUnknown as error:
            raise _away(error.__cause__ or error) from None

    async def write(
        self, sql: str, *arguments: Any, seconds: float = _TIMEOUT_SECONDS
    ) -> list[Any]:
        """Raises `OutcomeUnknown`, or `Unavailable` with the database's error as its cause."""
        while True:
            try:
                connection = await self._pool.acquire(timeout=seconds)
            except FAILURES as error:
                raise _away(error) from error
            try:
                async with asyncio.timeout(seconds):
                    return await connection.fetch(sql, *arguments)
            except FAILURES as error:
                kind = (getattr(error, "sqlstate", None) or _CONNECTION_LOST)[:2]
                if kind in (_CONNECTION_LOST, _SHUTTING_DOWN, _READ_ONLY):
                    _abandon(connection)
                    await self._pool.expire_connections()  # the others lead to the same server
                if kind in (_CONNECTION_LOST, _SHUTTING_DOWN):
                    reason = f"the database did not confirm the step ({describe(error)})"
                    raise OutcomeUnknown(f"{reason}; check its effect before you retry") from error
                if kind != _ROLLED_BACK:  # a deadlock's victim simply tries again
                    raise _away(error) from error
            except asyncio.CancelledError:
                _abandon(connection)
                raise
            finally:
                await self._pool.release(connection)


def _abandon(connection: Any) -> None:
    with suppress(asyncpg.InterfaceError):  # asyncpg has dropped it already
        connection.terminate()


def _away(error: BaseException) -> Unavailable:
    return Unavailable(f"the database is unavailable ({describe(error)}); retry")
