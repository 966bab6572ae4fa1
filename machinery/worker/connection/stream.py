"""One gRPC stream, from the first heartbeat to its end.

Nothing but a heartbeat is sent until the server has answered one. Next come renewals for the jobs
that still run, and the requests that were never confirmed. Subscriptions come last, so that the
server counts the running jobs against the limits. A stream that goes silent is ended.

An extended stream that nears a proxy's limit on its size is closed gracefully, and the next one
takes over its locks.
"""

import logging
import math
import re
import threading
from collections.abc import Iterator
from time import monotonic
from typing import Any

import grpc

from machinery.core import redirect
from machinery.wire.messages import EXTENDED_STREAM, JOB_STREAM, Requests, Responses
from machinery.worker.connection.announcement import Announcer
from machinery.worker.connection.body_limit import ADVICE, BodyLimit
from machinery.worker.connection.channel import open_channel, stream_metadata
from machinery.worker.connection.jobstream import JobStreamAdapter
from machinery.worker.deliveries import calls
from machinery.worker.deliveries.calls import Call
from machinery.worker.deliveries.responses import receive, refuse_larger_than
from machinery.worker.deliveries.slots import Demand
from machinery.worker.deliveries.tracker import DeliveryTracker
from machinery.worker.settings import Settings

log = logging.getLogger("machinery.worker")

MAX_RECONNECT_PAUSE_S = 3.0
# A worker that holds no job sends a heartbeat only after this many intervals. By default that is
# just short of the 10 s after which the server would send a ping as well.
_IDLE_INTERVALS = 1.8
# What gRPC puts before each message, and the room that a stream keeps for its heartbeats.
_FRAMING_BYTES = 5
_RESERVE_BYTES = 256
# A stream that breaks behind a proxy after this much may have met a limit on its size.
_LARGE_STREAM_BYTES = 512 * 1024


class Stream:
    def __init__(
        self,
        tracker: DeliveryTracker,
        settings: Settings,
        client_id: str,
        extended: bool,
        limit: BodyLimit,
        announcer: Announcer,
    ) -> None:
        self.extended = extended
        self.kind = "the extended stream" if extended else "plain JobStream"
        self.established = False
        self.closing = False
        self.full = False  # The stream is closing only because it has reached a proxy's limit.
        self._tracker = tracker
        self._settings = settings
        self._metadata = stream_metadata(settings, client_id)
        self._limit = limit
        self._announcer = announcer
        self._announcement: Call | None = None
        self._proxied = False
        self._sent_bytes = 0
        self._sender_wakeup = threading.Event()
        self._call: Any = None
        self._ended: str | None = None
        self._heard_at = monotonic()
        self._answer_due_at: float | None = self._heard_at + MAX_RECONNECT_PAUSE_S
        self._heartbeat_due = False
        self._last_resent_id: int | None = None  # Subscriptions wait until this is confirmed.
        self._demands: dict[str, Demand] | None = None  # As the server knows them.
        self._capacity = 0
        self._ever_subscribed = False

    def run(self) -> tuple[grpc.StatusCode, str]:
        """Blocks for the life of the stream, and says why it ended."""
        max_bytes = None
        try:
            with open_channel(self._settings) as channel:
                for responses in self._open(channel):
                    self._receive(responses)
        except grpc.RpcError as error:
            max_bytes = _size_limit_in(error)
            reason = self._ended or error.details() or error.code().name
            if self._proxied and self._sent_bytes > _LARGE_STREAM_BYTES:
                size = f"{self._sent_bytes // 1024} KiB"
                reason += (
                    f" (after {size} of requests through a proxy, which may be its limit; {ADVICE})"
                )
            return error.code(), reason
        finally:
            with self._tracker.lock:
                self.end("the stream has ended")
                self._tracker.stream_ended()
                if max_bytes is not None:
                    self._announcer.max_bytes = max_bytes
                    refuse_larger_than(
                        self._tracker, max_bytes, f"the server's limit of {max_bytes} bytes"
                    )
        return grpc.StatusCode.OK, "the server ended the stream"

    # The caller of the next four must hold the tracker's lock.

    @property
    def subscribed(self) -> bool:
        """Whether the server has been sent the worker's current demands."""
        return not (self._demands is None or self._tracker.slots.changed or self._ended)

    def check_heartbeat(self, now: float) -> None:
        interval_s = self._settings.heartbeat_interval_s
        silence_s = interval_s if self._tracker.held else interval_s * _IDLE_INTERVALS
        if self._answer_due_at is not None:
            if now > self._answer_due_at:
                self.end("the server does not answer")
        elif now - self._heard_at >= silence_s:
            # The timeout starts now, so that a pause of this process is not blamed on the server.
            self._answer_due_at = now + 2 * interval_s
            self._heartbeat_due = True
        if self._heartbeat_due or self._tracker.outbox.queued or not self.subscribed:
            self._sender_wakeup.set()

    def close_gracefully(self) -> bool:
        """Begins to close the stream, and returns True if there is nothing more to wait for.

        A job may arrive after the last unsubscription is confirmed. If it went unread, it would
        stay locked. So the worker stops sending, and reads on until the server ends the stream.
        """
        if not self.established:
            return True
        if not self.subscribed:
            return False
        if self.extended and self._ever_subscribed:
            self.closing = True
            self._sender_wakeup.set()
        return not self.closing

    def end(self, reason: str) -> None:
        self._ended = self._ended or reason
        self._sender_wakeup.set()
        if self._call is not None:
            self._call.cancel()

    def _open(self, channel: grpc.Channel) -> Iterator[Responses]:
        if self.extended:
            outgoing: Iterator[bytes] = map(Requests.SerializeToString, self._batches(channel))
            return map(Responses.FromString, self._exchange(channel, EXTENDED_STREAM, outgoing))
        adapter = JobStreamAdapter(self._tracker)
        outgoing = adapter.send(self._batches(channel))
        return adapter.receive(self._exchange(channel, JOB_STREAM, outgoing))

    def _exchange(
        self, channel: grpc.Channel, path: str, outgoing: Iterator[bytes]
    ) -> Iterator[bytes]:
        method: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(path)
        with self._tracker.lock:
            self._call = method(self._counted(outgoing), metadata=self._metadata)
            if self._ended is not None:
                self._call.cancel()
        incoming: Iterator[bytes] = self._call
        return incoming

    def _counted(self, outgoing: Iterator[bytes]) -> Iterator[bytes]:
        for data in outgoing:
            self._sent_bytes += len(data) + _FRAMING_BYTES
            yield data

    def _receive(self, responses: Responses) -> None:
        tracker = self._tracker
        with tracker.lock:
            if self._ended is not None:
                return
            now = self._heard_at = monotonic()
            self._answer_due_at = None
            if not self.established:
                self._establish(responses)
            receive(tracker, responses, now)
            if tracker.outbox.queued or not self.subscribed:
                self._sender_wakeup.set()

    def _establish(self, first: Responses) -> None:
        self.established = True
        self._proxied = bool(self._call.initial_metadata())  # The server itself sends no headers.
        self._tracker.sender_wakeup = self._sender_wakeup
        self._tracker.locks_outlive_stream = self.extended
        # Plain JobStream takes no job back, and 0.1.0 does not say which must start at once.
        # In a sandbox, the order of jobs should not depend on how fast the handlers are.
        is_test = redirect.stopped_clock() is not None
        self._tracker.slots.prefetch.is_enabled = first.takes_announcements and not is_test
        self._tracker.renew_all()
        log.info("connected to %s over %s", self._settings.address, self.kind)
        self._announcement = self._announcer.call(self.extended, first.takes_announcements)

    def _batches(self, channel: grpc.Channel) -> Iterator[Requests]:
        """Runs on grpcio's sending thread. What is queued during one write goes into the next."""
        yield Requests()
        while True:
            self._sender_wakeup.wait()
            self._sender_wakeup.clear()
            with self._tracker.lock:
                if self._ended is not None or self.closing:
                    return
                if not self.established:
                    continue
                outbox = self._tracker.outbox
                outbox.room_bytes = self._room_bytes()
                batches, next_bytes = self._next_batches(), outbox.next_bytes()
            yield from batches
            if next_bytes > self._room_bytes():
                self._make_room(channel, next_bytes)

    def _room_bytes(self) -> float:
        # Closing a plain JobStream early would release its locks, just as the proxy's reset does.
        if not (self._proxied and self.extended):
            return math.inf
        return self._limit.allowed_bytes - _RESERVE_BYTES - self._sent_bytes

    def _make_room(self, channel: grpc.Channel, next_bytes: int) -> None:
        """Probes the proxy's limit. A request that exceeds it gets a new stream, or is refused."""
        needed = next_bytes + _RESERVE_BYTES
        if not self._limit.allows_stream(channel, self._sent_bytes + needed):
            fits_new_stream = self._limit.allows_request(channel, needed + _RESERVE_BYTES)
            with self._tracker.lock:
                if fits_new_stream:
                    self.closing = self.full = True
                else:
                    refuse_larger_than(self._tracker, next_bytes - 1, f"a proxy's limit; {ADVICE}")
        self._sender_wakeup.set()

    def _next_batches(self) -> list[Requests]:
        tracker, outbox = self._tracker, self._tracker.outbox
        tracker.collect()
        batches = []
        if self._last_resent_id is None:
            batches = outbox.take(monotonic())
            self._last_resent_id = outbox.last_id
        if not self.subscribed and outbox.confirmed_up_to(self._last_resent_id):
            # These go before the reports, or the server would refill the slots by the old limits.
            outbox.put_first(self._take_changes())
            self._ever_subscribed |= bool(self._demands)
        batches += outbox.take(monotonic())
        if self._announcement and self.subscribed:
            # It has a batch of its own, so that no report's confirmation waits for it.
            outbox.queued.append(self._announcement)
            self._announcement, self._ever_subscribed = None, True
            batches += outbox.take(monotonic())
        if self._heartbeat_due:
            self._heartbeat_due = False
            batches.append(Requests())
        return batches

    def _take_changes(self) -> list[Call]:
        """The requests that bring the server's view of the worker's demands up to date."""
        slots = self._tracker.slots
        job_types = slots.registrations if self._demands is None else slots.changed
        known = self._demands = self._demands or {}
        ended, renewed = [], []
        for job_type in job_types:
            if (demand := slots.demand(job_type)) is None:
                if known.pop(job_type, None):
                    ended.append(calls.unsubscribe(job_type))
            elif demand != known.get(job_type):
                known[job_type] = demand
                renewed.append(calls.subscribe(*demand))
        slots.changed.clear()
        limits = [] if slots.capacity == self._capacity else [calls.limit(slots.capacity)]
        self._capacity = slots.capacity
        return ended + limits + renewed


def _size_limit_in(error: grpc.RpcError) -> int | None:
    """gRPC ends a stream over a message that is too large, and names the limit only in its text."""
    found = re.search(r"larger than max \(\d+ vs\. (\d+)\)", error.details() or "")
    return int(found[1]) if found else None
