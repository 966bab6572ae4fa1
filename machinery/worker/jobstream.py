"""Makes plain JobStream look like the extended stream, as far as it can.

JobStream says nothing when a report succeeds. But it answers every `extend_lock`, and keeps the
order of requests about one job. So each report is followed by an extension that cannot succeed,
whose answer confirms the report. The same, for a key that no job has, is the heartbeat.
"""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from machinery.core import variables
from machinery.core.options import MAX_INT64
from machinery.wire import messages
from machinery.wire.messages import (
    Confirmation,
    ErrorResult,
    HandBack,
    JobFailRequest,
    JobStreamRequest,
    JobStreamResponse,
    Request,
    Requests,
    Responses,
    WaitingJob,
)
from machinery.worker.delivery import Delivery

log = logging.getLogger("machinery.worker")

_NO_JOB = 0
_NO_DELIVERY = MAX_INT64


@dataclass
class _List:
    confirmation: Confirmation
    unanswered: int = 0


class _Question(NamedTuple):
    """An `extend_lock` whose answer is still to come."""

    owner: _List
    position: int
    for_its_own_sake: bool


class JobStreamAdapter:
    """Serves one stream. `send` and `receive` run on different threads."""

    def __init__(self, held: Mapping[int, Delivery]) -> None:
        self._held = held
        self._lock = threading.Lock()
        self._questions: dict[int, deque[_Question]] = {}
        self._fetched: dict[str, frozenset[str]] = {}

    def send(self, lists: Iterable[Requests]) -> Iterator[bytes]:
        for requests in lists:
            owner = _List(Confirmation(id=requests.id))
            plain: list[JobStreamRequest] = []
            with self._lock:
                for position, request in enumerate(requests.requests):
                    plain += self._translate(request, owner, position)
                if not owner.unanswered:
                    plain.append(self._ask(_NO_JOB, owner, 0))
            yield from map(JobStreamRequest.SerializeToString, plain)

    def receive(self, data: Iterable[bytes]) -> Iterator[Responses]:
        for response in map(JobStreamResponse.FromString, data):
            responses = Responses()
            with self._lock:
                if response.HasField("lock_extended"):
                    responses.confirmations.extend(self._answered(response))
                elif response.HasField("error"):
                    self._refused(response.job.key, response.error)
                elif response.HasField("job"):
                    responses.jobs.append(self._filtered(response.job))
            yield responses

    def _translate(self, request: Request, owner: _List, position: int) -> list[JobStreamRequest]:
        kind = request.WhichOneof("request") or ""
        body = getattr(request, kind)
        match kind:
            case "complete" | "fail":
                return [JobStreamRequest(**{kind: body}), self._ask(body.key, owner, position)]
            case "keep" | "extend_lock":
                self._expect(body.key, _Question(owner, position, for_its_own_sake=True))
                return [JobStreamRequest(extend_lock=body)]
            case "hand_back":
                return self._hand_back(body, owner, position)
            case "subscription":
                self._fetched.pop(body.job_type, None)
                if request.HasField("fetch_variables"):
                    self._fetched[body.job_type] = frozenset(request.fetch_variables.names)
                return [JobStreamRequest(subscription=body)]
            case "max_active_jobs":  # The slots enforce it alone.
                return []
        error = ErrorResult(
            code=messages.JOB_STREAM_ERROR_CODE_INVALID_REQUEST,
            message=f"{kind} needs the extended stream, and this worker is on plain JobStream",
        )
        owner.confirmation.results.add(index=position, error=error)
        return []

    def _hand_back(self, body: HandBack, owner: _List, position: int) -> list[JobStreamRequest]:
        """A lock that lapses at once, or for a delay, a failure that leaves the retries alone."""
        key, token = body.key, body.delivery_token
        delivery = self._held.get(key)
        if not body.delay_ms or delivery is None:
            self._expect(key, _Question(owner, position, for_its_own_sake=False))
            lapse = {"key": key, "delivery_token": token, "lock_duration_ms": 1}
            return [JobStreamRequest(extend_lock=lapse)]
        fail = JobFailRequest(
            key=key,
            delivery_token=token,
            message="The handler asked to run later",
            retries=max(delivery.message.retries, 1),
            retry_backoff_ms=body.delay_ms,
        )
        return [JobStreamRequest(fail=fail), self._ask(key, owner, position)]

    def _ask(self, key: int, owner: _List, position: int) -> JobStreamRequest:
        self._expect(key, _Question(owner, position, for_its_own_sake=False))
        return JobStreamRequest(extend_lock={"key": key, "delivery_token": _NO_DELIVERY})

    def _expect(self, key: int, question: _Question) -> None:
        question.owner.unanswered += 1
        self._questions.setdefault(key, deque()).append(question)

    def _answered(self, response: JobStreamResponse) -> list[Confirmation]:
        key = response.lock_extended.key
        if key not in self._questions:
            return []
        owner, position, for_its_own_sake = self._questions[key].popleft()
        if not self._questions[key]:
            del self._questions[key]
        if for_its_own_sake:
            error = response.error if response.HasField("error") else None
            lock_until = response.lock_extended.lock_until
            owner.confirmation.results.add(index=position, error=error, lock_until=lock_until)
        owner.unanswered -= 1
        return [] if owner.unanswered else [owner.confirmation]

    def _refused(self, key: int, error: ErrorResult) -> None:
        if key != _NO_JOB and key in self._questions:
            owner, position, _ = self._questions[key][0]
            owner.confirmation.results.add(index=position, error=error)
        else:
            log.warning("the server refused a request: %s", error.message)

    def _filtered(self, job: WaitingJob) -> WaitingJob:
        if job.type in self._fetched:
            # What cannot be read goes on as it is, to fail its own job rather than the stream.
            with suppress(ValueError, RecursionError):
                job.input_variables = variables.select(job.input_variables, self._fetched[job.type])
        return job
