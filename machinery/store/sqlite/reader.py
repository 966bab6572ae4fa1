"""The connection that reads. It is used on the event loop, and only for short index lookups.

A thread would wait for the GIL after every row. No read spans an `await`, so none keeps the
write-ahead log from starting over for long.
"""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

import apsw
import msgspec

from machinery.core.errors import Unavailable


class Reader:
    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The reads inside all see the same commit. Nothing inside may await."""
        try:
            with self.connection:
                yield
        except apsw.Error as error:
            raise unreadable(error) from error

    def rows(self, sql: str, *parameters: Any, max_bytes: int | None = None) -> list[Any]:
        """With `max_bytes`, stops at the row whose last column brings the total beyond it."""
        try:
            cursor = self.connection.execute(sql, parameters)
            if max_bytes is None:
                return cursor.fetchall()
            rows = []
            with closing(cursor):
                for row in cursor:
                    rows.append(row)
                    if (max_bytes := max_bytes - len(row[-1])) < 0:
                        break
            return rows
        except apsw.Error as error:
            raise unreadable(error) from error


def unreadable(error: apsw.Error) -> Unavailable:
    return Unavailable(f"the store cannot be read ({error}); retry")


def as_json(values: Collection[Any]) -> str:
    """A list as one parameter, which the SQL unpacks with `json_each`."""
    return msgspec.json.encode(list(values)).decode()
