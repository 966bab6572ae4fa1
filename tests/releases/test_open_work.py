"""The workflows, controls and bulk operation that are open in a kept store come to their ends."""

import json
import runpy

import pytest

from machinery import Client
from machinery.client.bulk import BulkClient
from tests.releases.stores import RELEASES, machinery, unpacked, verify
from tests.support.waiting import PATIENCE_SECONDS, eventually

WITH_WORKFLOWS = [folder for folder in RELEASES if (folder / "flows.py.gz").exists()]
# What is `early` comes from the journal, and what is `late` from a step that runs now.
RESULTS = {
    "on_timer": ["bed reserved early", "breakfast reserved late"],
    "on_message": ["first", "new", "second"],
    "on_children": [4, 9, 16, 25],
    "in_backoff": ["seat reserved early", "charged"],
    "in_incident": ["table reserved early", "charged"],
    "restarted": ["room reserved early", "room reserved early", "second"],
}


@pytest.fixture(params=WITH_WORKFLOWS, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def server(release, kind, start_server):
    return start_server(database=kind.restore(release))


@pytest.fixture
def client(server):
    with Client(server.thrift) as client:
        yield client


def test_every_release_since_the_first_has_workflows():
    assert RELEASES[1:] == WITH_WORKFLOWS != []


def test_its_journals_replay_and_its_workflows_end(release, kind, server, client, tmp_path):
    runs = kind.expected(release)["workflows"]
    (source := tmp_path / "flows.py").write_bytes(unpacked(release / "flows.py.gz"))
    with source.open("a") as file:
        file.write(f"\napp = define({server.thrift!r}, {server.grpc!r}, is_mended=True)\n")
    done = machinery("replay", "flows:app", f"--server={server.thrift}", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["checked"] == len(RESULTS)

    assert client.read(runs["on_message"], "stage", 0) == "asking"
    for name in ("on_message", "restarted"):
        client.send(runs[name], "answer", "second")
    for child in client.find("kept child"):
        client.run_now(child.key)
    assert client.get(runs["in_incident"]).state == "incident"
    client.repair(runs["in_incident"])
    app = runpy.run_path(str(source))["app"]
    with app.worker():
        for name, result in RESULTS.items():
            assert app.tasks[name].handle(runs[name]).result(PATIENCE_SECONDS) == result
        assert client.schedules.get("squares").app == "kept"
        eventually(lambda: client.schedules.get("squares").state == "active")
        run = app.tasks["square"].handle(client.schedules.run_now("squares"))
        assert run.result(PATIENCE_SECONDS) == 36
    app.client.close()
    verify(server.settings["database"])


def test_its_controls_hold_and_its_bulk_cancel_finishes(release, kind, client, stream):
    expected = kind.expected(release)
    jobs, bulk = expected["controls"], expected["bulk"]
    stream.subscribe("doomed")
    stream.subscribe("expiring")

    assert client.submit("unique", unique_key="u") == jobs["unique"]
    assert client.submit("identified", submit_id="kept") == jobs["identified"]
    assert client.get(jobs["debounced"]).variables == {"n": 2}
    assert client.submit("debounced", debounce_key="d", delay=60) == jobs["debounced"]
    assert client.get(jobs["lasting"]).expires_at
    assert client.wait(jobs["expiring"], PATIENCE_SECONDS).expired
    eventually(lambda: BulkClient(client).get(bulk["operation"]).state == "finished")
    assert {client.get(key).state for key in bulk["jobs"]} == {"cancelled"}

    cancelled, running, behind = map(client.get, jobs["still_running"])
    assert (cancelled.state, cancelled.still_running) == ("cancelled", False)
    assert (running.state, running.still_running) == ("incident", True)
    assert str(running.key) in behind.waiting_for

    first, second, third, other = jobs["fair"]
    for name, in_order in ("fair", [first, other, second, third]), ("ordered", jobs["ordered"]):
        stream.subscribe(name, max_active_jobs=1)
        for key in in_order:
            assert stream.job().key == key
            stream.complete(key)
