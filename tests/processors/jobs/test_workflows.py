"""The rules of workflows, in the cases that a Python worker seldom or never brings about."""

import json

import msgspec
import pytest

from machinery.core.errors import Refused
from tests.processors.jobs.stepped import SteppedJob
from tests.processors.jobs.workflow import COMPLETED, SteppedWorkflow, call, command, last_failure


def with_children(count, **start):
    """Child n has the key 100 + n."""
    job = SteppedWorkflow(start)
    job.write(*map(call, range(1, count + 1)))
    for number in range(1, count + 1):
        job.notice(f"0/{number}", "started", 100 + number)
    return job


def test_the_state_does_not_grow_with_what_has_ended():
    job, sizes = SteppedWorkflow(), []
    for first in range(100, 220, 4):
        job.call("send", topic="n", value="x" * 100)
        job.write(
            command("complete", first, "receive", result=len(job.bodies)),
            command("complete", first + 1, "step", result="x" * 100),
            command("start", first + 2, "sleep", delay_ms=1),
            call(first + 3),
            then="wait",
        )
        job.notice(f"0/{first + 3}", "ended", 9, event=COMPLETED)
        job.advance(1)
        job.take()
        sizes.append(len(msgspec.json.encode(job.outcome.memory)))
    assert sizes[-1] < sizes[0] + 30  # Only some numbers have more digits.


def test_a_plain_job_has_no_journal():
    job = SteppedJob({"type": "t"})
    assert "journal" not in job.deliver()
    job.call("complete")
    assert job.outcome.memory.journal is None


@pytest.mark.parametrize(
    ("commands", "fields", "problem"),
    [
        ([call(1)], {}, "open call"),
        ([command("complete", 1, "step")], {}, "open call"),
        ([call(2), call(2)], {}, "another command"),
        ([command("start", 2, "receive")], {}, "does not take"),
        ([command("complete", 2, "receive", result=1)], {}, "unread message"),
        ([call(2)] * 2001, {}, "2000"),
        ([], {"after": 99}, "after"),
        ([], {"seen": 99}, "seen"),
        ([call(2)], {"then": "cancel"}, "no commands"),
        ([], {"then": "restart"}, "open calls"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_write_that_breaks_the_protocol_is_refused_whole(commands, fields, problem):
    job = with_children(1)
    events = len(job.bodies)
    error = job.write(*commands, **fields)["error"]
    assert error["code"] == 4
    assert problem in error["message"]
    assert len(job.bodies) == events


@pytest.mark.parametrize(
    ("argument", "entry"),
    [
        ({"step_result": None}, {"event": "operation_completed", "supplied": True}),
        ({"step_result": False}, {"event": "operation_completed", "result": False}),
        ({"fail_step": True}, {"event": "operation_failed", "code": "FAILED_BY_OPERATOR"}),
        ({"fail_step": "NO"}, {"event": "operation_failed", "code": "NO"}),
        ({"fail_step": False}, {"event": "operation_repaired"}),
        ({"fail_step": None}, {"event": "operation_repaired"}),
    ],
    ids=str,
)
def test_a_repair_decides_the_step_that_the_incident_names(argument, entry):
    job = SteppedWorkflow()
    job.get_stuck(1)
    job.repair(argument)
    assert job.last.items() >= (entry | {"operation": 1}).items()


def test_a_misfit_does_not_outlast_the_code_that_had_it():
    job = SteppedWorkflow()
    job.write(command("complete", 1, "step"))
    job.write(command("misfit", 1, "step"))
    job.mismatch()
    job.repair()
    job.take()
    job.call("fail", delivery_token=job.token, retries=0)
    with pytest.raises(Refused, match="not at a step"):
        job.repair({"step_result": 1})


def test_a_parent_hears_of_a_repair_when_the_last_incidents_end_together():
    job = SteppedWorkflow()
    job.write(call(1), call(2))
    for number in (1, 2):
        job.notice(f"0/{number}", "joined", 100 + number)
        job.notice(f"0/{number}", "failed", 100 + number)
    job.get_stuck(3)
    job.repair()
    assert job.told == ["failed"]
    job.take()
    job.write(*(command("cancel", number, "call", started=True) for number in (1, 2)))
    assert job.told == ["failed", "repaired"]
    assert job.cancelled_children == []


@pytest.mark.parametrize("last", ['"still_running","lock_until":9', '"stopped_running"'])
@pytest.mark.parametrize(
    ("state", "code"), [("cancelled", "CANCELLED"), ("caught", "ATTEMPTS_EXHAUSTED")]
)
def test_a_child_whose_handler_was_still_running_can_be_joined_after_its_end(state, code, last):
    job = SteppedWorkflow()
    job.write(call(1))
    job.notice("0/1", "joined", 101)
    job.notice("0/1", "ended", 101, state=state, event=f'{{"at":1,"event":{last}}}'.encode())
    assert json.loads(job.bodies[-1])["code"] == code


def test_a_child_that_is_refused_after_its_cancel_needs_no_repair():
    job = SteppedWorkflow()
    job.write(call(1))
    job.write(command("cancel", 1, "call", started=True), then="wait")
    job.notice("0/1", "refused", reason="no such option")
    assert (job.state, job.last["event"]) == ("ready", "operation_cancelled")


def test_force_reaches_a_child_whose_start_is_heard_of_after_the_end():
    job = with_children(1)
    job.write(call(2))
    job.call("cancel", force=True)
    job.notice("0/2", "started", 102)
    assert job.cancelled_children == [101, 102]
    assert all(json.loads(it.body)["force"] and it.even_if_failed for it in job.sends[-2:])


@pytest.mark.parametrize(("name", "fields"), [("send", {"topic": "t"}), ("cancel", {})])
def test_an_incident_takes_messages_and_a_cancel(name, fields):
    job = SteppedWorkflow({"parent": {"key": 7}})
    job.get_stuck(1)
    assert job.call(name, **fields) == {}
    assert job.outcome.events
    assert job.outcome.while_failed


def test_a_cancel_does_not_wait_for_the_delay_of_a_repair():
    job = SteppedWorkflow()
    job.get_stuck(1)
    job.repair({"delay_ms": 10**9})
    job.call("cancel")
    assert job.state == "ready"


@pytest.mark.parametrize("failure", [{"retries": 0}, {"error_code": "E"}], ids=str)
def test_a_failure_that_crosses_a_cancel_counts_only_if_the_next_delivery_repeats_it(failure):
    job = SteppedWorkflow()
    job.call("cancel")
    job.call("fail", delivery_token=job.token, **failure)
    assert job.state == "ready"
    job.take()
    job.call("fail", delivery_token=job.token, **failure)
    assert job.state == "incident"


def test_a_cancelled_workflow_that_mismatches_advises_force():
    job = SteppedWorkflow()
    job.write(command("complete", 1, "step"))
    job.call("cancel")
    job.mismatch()
    assert "cancel it with force" in job.outcome.failure
    job.repair({"cancel": True, "force": True})
    assert job.state == "cancelled"


def test_a_workflow_whose_first_delivery_mismatches_has_not_begun():
    job = SteppedWorkflow()
    job.call("cancel")
    job.mismatch(1000)
    assert job.state == "cancelled"


def test_a_worker_without_the_journal_cannot_undo_a_lost_first_delivery():
    job = SteppedWorkflow()
    seed = job.head["seed"]
    job.call("release", stream="a")
    for _ in range(2):
        assert job.call("deliver", client_id="old", stream="old") == {}
        job.advance(60_000)
    job.take()
    assert job.head["seed"] == seed


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("complete", {}),
        ("complete", {"variables": [], "client_id": "a"}),
        ("fail", {"delivery_token": 1}),
        ("fail", {"retries": 0}),
        ("fail", {"error_code": "E"}),
        ("hand_back", {"delivery_token": 1}),
        ("mismatch", {"delivery_token": 1, "summary": "unfit"}),
        ("release", {"stream": "a"}),
        ("release", {"stream": "a", "unsent": True}),
        ("a lapse", {}),
    ],
    ids=str,
)
def test_a_plain_job_that_was_asked_to_stop_is_cancelled_however_its_delivery_ends(name, fields):
    job = SteppedJob({"type": "t", "parent": {"key": 7}})
    job.deliver()
    job.call("cancel", parent=7)
    assert job.call("keep", client_id="a", stream="a", delivery_token=1)["cancel_requested"]
    if name == "a lapse":
        job.advance(10**6)
    else:
        job.call(name, **fields)
    assert job.get()["state"] == "cancelled"


def test_a_workflow_has_begun_even_if_its_first_delivery_is_released_as_unsent():
    """After a commit with an unknown outcome, the dispatcher says that of locks that were sent."""
    job = SteppedWorkflow()
    seed = job.get()["workflow"]["head"]["seed"]
    job.call("cancel")
    job.call("release", stream="a", unsent=True)
    assert (job.state, job.get()["workflow"]["head"]["seed"]) == ("ready", seed)


@pytest.mark.parametrize(("recorded", "state"), [("complete", "ready"), ("start", "incident")])
@pytest.mark.parametrize("after_its_lapse", [False, True])
def test_only_an_outcome_resets_the_count_of_lost_deliveries(recorded, state, after_its_lapse):
    job = SteppedWorkflow({"max_lost_deliveries": 4})
    for _ in range(2):
        job.call("release", stream="a")
        job.take()
    if after_its_lapse:
        job.call("release", stream="a")
    job.write(command(recorded, 1, "step"))
    job.call("release", stream="a")
    job.take()
    job.call("release", stream="a")
    assert job.state == state


def test_timers_that_are_due_together_fire_in_steps_of_bounded_size():
    job = SteppedWorkflow()
    for numbers in (range(1, 2001), range(2001, 2003)):
        job.write(*(command("start", number, "sleep", delay_ms=5) for number in numbers))
    job.advance(5)
    assert len(job.outcome.events) == 2
    assert job.get()["workflow"]["open_operations"] == 0


def test_a_restart_remembers_the_keys_of_messages_without_holding_them():
    job, key = SteppedWorkflow({"variables": {"old": "x" * 1000}}), "k" * 255
    job.call("send", topic="t", idempotency_key=key)
    job.write(then="restart")
    assert len(job.outcome.events[0]) < 500
    job.call("send", topic="t", idempotency_key=key)
    assert job.get()["workflow"]["unread_messages"] == 1


def test_an_idempotency_key_stops_only_a_repeat_on_the_same_topic():
    job = SteppedWorkflow()
    for topic, key in ("paid", "7"), ("shipped", "7"), ("paid", "7"), ("pai", "d7"):
        job.call("send", topic=topic, idempotency_key=key)
    assert job.get()["workflow"]["unread_messages"] == 3


def test_a_workflow_with_on_exhausted_fail_ends_and_cancels_its_children():
    job = with_children(1, on_exhausted="fail")
    job.write(last_failure(2), then="wait")
    assert (job.state, job.get()["error_code"]) == ("caught", "ATTEMPTS_EXHAUSTED")
    assert job.cancelled_children == [101]


@pytest.mark.parametrize(
    ("name", "fields", "state"),
    [
        ("fail", {"message": "disk full"}, "caught"),
        ("release", {"stream": "a"}, "caught"),
        ("complete", {"variables": [], "client_id": "a"}, "caught"),
        ("fail", {"error_code": "E"}, "incident"),
        ("mismatch", {"delivery_token": 1, "summary": "unfit"}, "incident"),
    ],
    ids=str,
)
def test_on_exhausted_fail_ends_a_plain_job_that_gets_no_further_attempt(name, fields, state):
    job = SteppedJob({"type": "t", "retries": 1, "max_lost_deliveries": 1, "on_exhausted": "fail"})
    job.deliver()
    job.call(name, **fields)
    status = job.get()
    assert status["state"] == state
    assert (status["error_code"] == "ATTEMPTS_EXHAUSTED") == (state == "caught")
