"""Runs statements, and says of each failure whether the statement may have taken effect.

Every statement is a transaction of its own and needs no session state, so a pooler in transaction
mode works. Only a direct connection keeps its statements prepared, which saves each a round trip.
"""

import asyncio
import re
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

import asyncpg

from machinery.core.errors import CannotStart, OutcomeUnknown, Unavailable

# All that asyncpg raises when the database is away or says no.
FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_CONNECTIONS = 8
_TIMEOUT_SECONDS = 20.0
_OPTIONS: dict[str, Any] = {
    "timeout": 5,
    "target_session_attrs": "read-write",
    "server_settings": {"application_name": "machinery"},
}
# A pooler makes up the process id that it tells its clients. A kept plan could date from when a
# table was small, so only the parsing is kept.
_IF_DIRECT = """
    SELECT set_config('plan_cache_mode', 'force_custom_plan', false) WHERE pg_backend_pid() = {}
"""
# Classes of SQLSTATE.
_CONNECTION_LOST, _ROLLED_BACK, _SHUTTING_DOWN, _READ_ONLY = "08", "40", "57", "25"
# A prepared statement keeps failing in one of these once a migration has replaced a type of it.
_MAYBE_OUTDATED = ("42", "XX")


class _Hosts:
    """Finds the primary among the hosts of a URL, beginning where it was last found.

    asyncpg would spend all its time on a first host that is silent, and give up at one that is
    starting or stopping. Those are the very states in which a failover leaves the old primary.
    """

    def __init__(self, url: str) -> None:
        parts = re.fullmatch(r"(.*?://(?:[^/?]*@)?)([^/?]*)(.*)", url, re.DOTALL)
        start, hosts, end = parts.groups() if parts else (url, "", "")
        self._urls = deque(start + host + end for host in hosts.split(","))

    async def connect(self, *_: object, **_pool_options: object) -> "asyncpg.Connection[Any]":
        failures = []
        for url in list(self._urls):
            try:
                connection = await _open(url)
            except BaseException as error:  # a caller that runs out of time moves the search on too
                if self._urls[0] == url:
                    self._urls.rotate(-1)
                if not isinstance(error, FAILURES):
                    raise
                failures.append(error)
            else:
                return connection
        # A wrong password on the primary says more than a standby that is no primary.
        raise next((it for it in failures if isinstance(it, asyncpg.PostgresError)), failures[0])


async def _open(url: str) -> "asyncpg.Connection[Any]":
    connection: asyncpg.Connection[Any] = await asyncpg.connect(url, **_OPTIONS)
    is_direct = False
    try:
        test = _IF_DIRECT.format(connection.get_server_pid())
        is_direct = await connection.execute(test, timeout=_OPTIONS["timeout"]) == "SELECT 1"
    finally:
        if not is_direct:
            connection.terminate()
    if not is_direct:
        connection = await asyncpg.connect(url, statement_cache_size=0, **_OPTIONS)
    return connection


# All connections to a URL share what the last one found out.
_hosts = cache(_Hosts)


async def connect(url: str) -> "asyncpg.Connection[Any]":
    """A connection outside the pool. Raises `CannotStart`, and never quotes the URL."""
    try:
        connection = await _hosts(url).connect()
    except (ValueError, IndexError, OverflowError):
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
                min_size=0, max_size=_CONNECTIONS, connect=_hosts(url).connect, reset=leave_as_it_is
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
                if getattr(error, "severity_en", None) in ("FATAL", "PANIC"):
                    kind = _CONNECTION_LOST  # a full disk, say, can strike within the commit
                if kind in (_CONNECTION_LOST, _SHUTTING_DOWN, _READ_ONLY, *_MAYBE_OUTDATED):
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
                with suppress(*FAILURES):  # closing an expired connection can fail
                    await self._pool.release(connection)


def _abandon(connection: Any) -> None:
    with suppress(asyncpg.InterfaceError):  # asyncpg has dropped it already
        connection.terminate()


def _away(error: BaseException) -> Unavailable:
    return Unavailable(f"the database is unavailable ({describe(error)}); retry")
