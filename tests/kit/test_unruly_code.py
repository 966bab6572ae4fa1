"""Whatever an application's code does, its callers get an answer and the server goes on."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from thriftpy2.thrift import TApplicationException

from machinery.wire.idl import standard
from tests.kit.hosting import PLACES, SPECIMENS, hosted
from tests.kit.specimens import ERRORS
from tests.support.namespace import Namespace
from tests.support.waiting import eventually


@pytest.fixture(scope="module", params=PLACES)
def counters(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unruly")
    with hosted(directory, request.param, SPECIMENS, "Counter", processor_concurrency=2) as each:
        yield each


def test_blocking_code_holds_up_no_other_machine_and_no_other_namespace(counters):
    folder, jobs = counters.server.directory, Namespace(counters.server, "jobs")
    first, second = counters.start(), counters.start()
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(counters.call, first, call="misbehave", how="wait:one")]
        eventually((folder / "one.waiting").exists)
        counters.wait_for_events(counters.start(alarm_in_ms=0), 2)
        calls.append(pool.submit(counters.call, second, call="misbehave", how="wait:two"))
        eventually((folder / "two.waiting").exists)
        jobs.wait_for_events(jobs.start(type="t", delay_ms=1), 2)
        assert len(counters.history(first)) == 1
        assert not any(call.done() for call in calls)
        for name in ("one", "two"):
            (folder / name).touch()
    assert [call.result()["value"] for call in calls] == [0, 0]


@pytest.mark.parametrize("how", ERRORS)
def test_anything_raised_fails_that_machine_alone(counters, how):
    name = type(ERRORS[how]).__name__
    with pytest.raises(TApplicationException, match=name):
        counters.start(how=how)
    machine = counters.start()
    with pytest.raises(standard.MachineFailed) as raised:
        counters.call(machine, call="misbehave", how=how)
    assert name in raised.value.reason
    counters.repair(machine)
    assert counters.call(machine, call="add")["value"] == 1


def test_the_log_shows_where_the_code_raised(counters):
    with pytest.raises(standard.MachineFailed):
        counters.call(counters.start(), call="misbehave", how="recurse")
    assert "in misbehave" in counters.host.log


def test_an_applications_own_kind_of_refusal_is_a_refusal(counters):
    with pytest.raises(TApplicationException, match="declined with 51"):
        counters.start(how="decline")
    machine = counters.start()
    with pytest.raises(TApplicationException, match="declined with 51"):
        counters.call(machine, call="misbehave", how="decline")
    assert counters.describe(machine).failure is None


def test_unavailable_tells_a_caller_to_retry(counters):
    machine = counters.start()
    with pytest.raises(TApplicationException, match=r"^the bank is away; retry$"):
        counters.call(machine, call="misbehave", how="away:bank")
    (counters.server.directory / "bank").touch()
    assert counters.call(machine, call="misbehave", how="away:bank")["value"] == 0


def test_unavailable_has_a_timeout_retried(counters):
    folder = counters.server.directory
    (folder / "bank is fickle").touch()
    machine = counters.start(alarm_in_ms=0)
    eventually((folder / f"bank-{counters.history(machine)[0]['alarm']}.waiting").exists)
    (folder / "bank is fickle").unlink()
    assert counters.wait_for_events(machine, 2)[1:] == [{"event": "rang"}]
