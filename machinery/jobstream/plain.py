"""JobStream itself: one request or job a message, and silence on success."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

from machinery.jobstream.stream import Stream
from machinery.wire.messages import JobStreamRequest, JobStreamResponse
from machinery_jobs.calls import Answer


class PlainStream(Stream):
    extended = False

    @cached_property
    def _replies(self) -> deque[bytes]:
        return deque()

    def send_cancelled(self, key: int) -> None:
        """JobStream has no such notice."""

    def _receive(self, data: bytes) -> None:
        request = JobStreamRequest.FromString(data)
        self._outstanding += 1
        self._handle(request, (request, len(data)))

    def _answer(self, ticket: tuple[JobStreamRequest, int], answer: Answer) -> None:
        request, size = ticket
        if answer.error is None and answer.lock_until is None:
            self._retire(1, size)
            return
        response = JobStreamResponse()
        if answer.error:
            response.error.code, response.error.message = answer.error.code, answer.error.message
        kind = request.WhichOneof("request")
        if kind == "extend_lock":
            response.lock_extended.key = request.extend_lock.key
            if answer.lock_until is not None:
                response.lock_extended.lock_until = answer.lock_until
        elif kind in ("complete", "fail"):
            response.job.key = getattr(request, kind).key
        self._replies.append(response.SerializeToString())
        self._retire(0, size)
        self._has_output.set()

    def _output(self) -> Iterator[bytes]:
        while self._replies or self._parcels:
            if self._replies:
                yield self._replies.popleft()
                self._retire(1, 0)
            else:
                response = JobStreamResponse()
                self._unpack(response.job)
                yield response.SerializeToString()
