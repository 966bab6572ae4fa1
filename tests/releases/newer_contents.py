"""Puts into a store what came with 0.2.0: open workflows, controls, bulk and an app's schedule."""

from contextlib import suppress
from pathlib import Path

from machinery import MachineFailed
from machinery.client.bulk import BulkClient
from machinery.client.overview import to_wire_filter
from machinery.wire.idl import extended
from tests.releases.contents import FAR_AWAY_MS
from tests.support.waiting import eventually

FLOWS = Path(__file__).with_name("flows.py")
# A wait of this length is open when the store is kept, and over when a test opens it.
SOON_SECONDS = 8


def fill(client, server):
    """Returns the keys and ids of what it made, by subject."""
    return {
        "controls": _controls(client) | _still_running(client),
        "workflows": _workflows(client, server),
        "bulk": _bulk(client),
    }


def is_still_open(client, made):
    """Whether none of the short waits has ended."""
    waiting = [made["workflows"][name] for name in ("on_timer", "in_backoff")]
    return not (
        any(client.get(key).state not in ("waiting", "scheduled") for key in waiting)
        or client.get(made["controls"]["expiring"]).is_over
        or BulkClient(client).get(made["bulk"]["operation"]).state != "running"
    )


def _controls(client):
    in_order = {"concurrency_key": "account", "ordered": True}
    made = {
        "fair": [client.submit("fair", fairness_key=tenant) for tenant in "aaab"],
        "ordered": [client.submit("ordered", priority=n, **in_order) for n in range(3)],
        "unique": client.submit("unique", unique_key="u"),
        "debounced": client.submit("debounced", {"n": 1}, debounce_key="d", run_at=FAR_AWAY_MS),
        "expiring": client.submit("expiring", expires_in=SOON_SECONDS),
        "lasting": client.submit("lasting", expires_at=FAR_AWAY_MS),
        "identified": client.submit("identified", submit_id="kept"),
    }
    client.submit("debounced", {"n": 2}, debounce_key="d", run_at=FAR_AWAY_MS)
    return made


def _still_running(client):
    """Three jobs share a key. The first was cancelled as it ran, and the second still runs."""
    first, second, _ = keys = client.submit_many("stopped", [{}] * 3, concurrency_key="stopped")
    call = client.automaton("jobs").call
    deliver = {"call": "deliver", "client_id": "w", "stream": "gone"}
    call(first, deliver)
    client.cancel(first)
    call(first, {"call": "hand_back", "delivery_token": 1})
    call(second, deliver)
    with suppress(MachineFailed):
        call(second, {"call": "fail", "delivery_token": 1, "retries": 0, "still_running": True})
    return {"still_running": list(keys)}


def _workflows(client, server):
    # Compiled under a bare name, so that no stored traceback has a path of this machine.
    exec(compile(FLOWS.read_text(), FLOWS.name, "exec"), flows := {"__name__": "flows"})
    app = flows["define"](server.thrift, server.grpc, is_mended=False)
    arguments = {"on_timer": [SOON_SECONDS], "in_backoff": [SOON_SECONDS], "restarted": [[]]}
    names = "on_timer", "on_message", "on_children", "in_backoff", "in_incident", "restarted"
    with app.worker(name="worker"):
        runs = {name: app.tasks[name].submit(*arguments.get(name, [])) for name in names}
        runs["on_message"].send("answer", "first")
        eventually(lambda: len(client.find("kept child")) == 3)
        eventually(lambda: runs["on_message"].status().unread_messages == 0)
        eventually(lambda: "squares" in [it.name for it in client.schedules.list()])
        at_rest = "waiting", "scheduled", "incident"
        eventually(lambda: all(run.status().state in at_rest for run in runs.values()))
    app.client.close()
    return {name: run.key for name, run in runs.items()}


def _bulk(client):
    """A cancel that has done one of its two jobs, and bars the other."""
    jobs, bulk = client.submit_many("doomed", [{}, {}]), BulkClient(client)
    plan = extended.BulkPlan("cancel", filter=to_wire_filter(group="doomed"))
    plan.spread_ms = 2 * SOON_SECONDS * 1000
    operation = bulk.select(plan).id
    eventually(lambda: bulk.get(operation).state == "selected")
    bulk.confirm(operation)
    eventually(lambda: bulk.get(operation).done)
    return {"operation": operation, "jobs": jobs}
