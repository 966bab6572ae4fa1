"""Submits a job if and only if a transaction of your own database commits.

`enqueue` writes the job to a table inside that transaction, and a relay moves the table's rows to
the server. A row is deleted only once its job is durable, so none is lost. A crash between those
two steps submits the row again, and since its id is the idempotency key, that makes no second job.

    python examples/outbox.py shop.db [HOST:PORT]
"""

import json
import logging
import sqlite3
import sys
import time
import uuid
from contextlib import closing

from msgspec import Raw

from machinery import Client, OutcomeUnknown, Refused, Unavailable

log = logging.getLogger("outbox")

SCHEMA = """
    CREATE TABLE IF NOT EXISTS outbox (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        job_type TEXT NOT NULL,
        variables TEXT NOT NULL,
        refusal TEXT
    )
"""
_WAITING = """
    SELECT id, job_type, variables FROM outbox WHERE refusal IS NULL ORDER BY position LIMIT 100
"""
_PAUSE_S = 0.2


def enqueue(db: sqlite3.Connection, job_type: str, variables: dict[str, object]) -> None:
    """Call it inside the transaction that the job belongs to."""
    row = (str(uuid.uuid4()), job_type, json.dumps(variables, allow_nan=False))
    db.execute("INSERT INTO outbox (id, job_type, variables) VALUES (?, ?, ?)", row)


def relay(db: sqlite3.Connection, client: Client) -> int:
    """Deals with the oldest waiting rows, and returns how many there were."""
    rows = db.execute(_WAITING).fetchall()
    for row_id, job_type, variables in rows:
        try:
            # Raw passes the stored JSON on as it is.
            client.submit(job_type, Raw(variables), idempotency_key=row_id)
        except (Refused, ValueError) as error:
            # Trying again cannot help, and the row must not hold up those behind it.
            log.error("the job in outbox row %s was refused: %s", row_id, error)
            db.execute("UPDATE outbox SET refusal = ? WHERE id = ?", (str(error), row_id))
        else:
            db.execute("DELETE FROM outbox WHERE id = ?", (row_id,))
        db.commit()
    return len(rows)


def main(path: str, address: str = "127.0.0.1:9091") -> None:
    with closing(sqlite3.connect(path)) as db, Client(address) as client:
        db.execute(SCHEMA)
        while True:
            try:
                if relay(db, client):
                    continue
            except (Unavailable, OutcomeUnknown) as error:
                log.warning("the row stays, and will be submitted again: %s", error)
            time.sleep(_PAUSE_S)


if __name__ == "__main__":
    main(*sys.argv[1:])
