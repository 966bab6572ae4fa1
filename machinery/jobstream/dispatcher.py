"""Offers ready jobs to the streams that have room.

The dispatcher reads labels and nothing else: a job is ready if its label says so, and fills a slot
of the stream that its label names as holder. It acts on staged labels, so a new job, or the job
that takes over a freed slot, is delivered in the very commit that made room for it. What it
believes is only a hint; the job's own machine decides each delivery.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from machinery.core.errors import OutcomeUnknown, Unavailable
from machinery.core.json import as_bytes
from machinery.core.steps import Call, Label
from machinery.engine.engine import Engine, Watcher
from machinery.engine.machine import GONE, Machine, Request
from machinery.jobstream.answers import answer_of
from machinery.jobstream.queues import DRAINED, Lane, Subscriber, Subscription, Topic
from machinery.store.interface import MAX_INTEGER, Position, Want
from machinery_jobs.calls import Deliver, Delivery, HandBack, Release
from machinery_jobs.state import CANCELLED, READY

_OFFERS_AT_ONCE = 256
_REST_SECONDS = 0.25
_DELIVERY_OVERHEAD_BYTES = 120
_MAX_CHAR_BYTES = 4


@dataclass(slots=True)
class _Slot:
    subscription: Subscription
    rank: int
    # While the offer is undecided: the bytes it is assumed to have, and the job's latest label.
    offered_bytes: int = 0
    label: Label | None = None


class Dispatcher(Watcher):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.streams: dict[str, Subscriber] = {}
        self._topics: dict[str, Topic] = {}
        self._slots: dict[int, _Slot] = {}
        self._hungry: set[Topic] = set()
        self._fresh: dict[Lane, list[Position]] = {}
        self._revoked: dict[int, Subscriber] = {}
        self._offers = 0
        self._resting = False
        engine.watchers.append(self)

    def add(self, stream: Subscriber) -> None:
        self.streams[stream.id] = stream

    def remove(self, stream: Subscriber, unsent: Sequence[Delivery]) -> None:
        """Ends a stream. Jobs that it was never sent go back without counting as lost."""
        stream.ended = True
        del self.streams[stream.id]
        for job_type in list(stream.subscriptions):
            self.unsubscribe(stream, job_type)
        for delivery in unsent:
            self.tell(delivery.key, HandBack(delivery.delivery_token))
        for key in list(stream.slots):
            if not self._slots[key].offered_bytes:
                self._free(key)
                if not stream.outlived_by_locks:
                    self.tell(key, Release(stream.id))

    def tell(self, key: int, call: HandBack | Release) -> None:
        self.engine.submit(Request(key, Call(call), lambda _: None))

    def subscribe(
        self, stream: Subscriber, job_type: str, lock_ms: int, cap: int, fetch: Sequence[str] | None
    ) -> None:
        subscription = self._subscription(stream, job_type)
        subscription.deliver = Deliver(
            stream.client_id, stream.id, lock_ms, stream.outlived_by_locks
        )
        subscription.cap, subscription.fetch = cap, fetch
        self._reopen(subscription)
        self.engine.wake()

    def unsubscribe(self, stream: Subscriber, job_type: str) -> None:
        if subscription := stream.subscriptions.get(job_type):
            subscription.cap = 0
            subscription.topic.dequeue(subscription)
            self._drop_if_unused(subscription)

    def limit(self, stream: Subscriber, max_active_jobs: int) -> None:
        stream.max_slots = max_active_jobs if max_active_jobs > 0 else MAX_INTEGER
        self.reconsider(stream)

    def reconsider(self, stream: Subscriber) -> None:
        """Notes that the stream may have room again."""
        if stream.passed_over:
            stream.passed_over = False
            for subscription in stream.subscriptions.values():
                self._reopen(subscription)
            self.engine.wake()

    def relabelled(self, machines: list[Machine]) -> None:
        for machine in machines:
            label = machine.label
            if slot := self._slots.get(machine.id):
                if slot.offered_bytes:
                    slot.label = label
                    continue
                if label.holder == slot.subscription.stream.id:
                    continue
                if label is GONE or label.state == CANCELLED:
                    self._revoked[machine.id] = slot.subscription.stream
                self._free(machine.id)
            self._follow(machine.id, label)

    def settled(self, machines: list[Machine]) -> None:
        for machine in machines:
            label = machine.label
            if label.state == READY and (topic := self._topics.get(label.group)):
                topic.lane(label.rank).rewind(label.rank, machine.id)
                self._hungry.add(topic)
            elif machine.id in self._revoked and (label is GONE or label.state == CANCELLED):
                self._revoked[machine.id].send_cancelled(machine.id)
            if self._revoked:
                self._revoked.pop(machine.id, None)

    async def act(self) -> None:
        if self._hungry and not self._resting:
            await self._offer_backlog()
        fresh, self._fresh = self._fresh, {}
        for lane, positions in fresh.items():
            if lane.cursor is DRAINED and not self._resting:
                self._offer(lane, sorted(positions))

    async def _offer_backlog(self) -> None:
        # Types take turns, so that none starves under a stream's limit on all of them together.
        topics = sorted(self._hungry, key=attrgetter("served"))
        lanes, wants = [], []
        promised: dict[Subscriber, int] = {}
        budget = _OFFERS_AT_ONCE
        for lane in (lane for topic in topics for lane in (topic.suspects, topic.others)):
            if lane.cursor is not DRAINED and (count := lane.topic.demand(lane, budget, promised)):
                lanes.append(lane)
                wants.append(Want(lane.topic.job_type, READY, lane.cursor, lane.end, count))
                lane.cursor = DRAINED  # a job that turns up during the read rewinds it
                if not (budget := budget - count):
                    break
        if not wants:
            self._hungry.clear()
            return
        try:
            found = await self.engine.store.take(self.engine.namespace, wants)
        except Unavailable:
            for lane, want in zip(lanes, wants, strict=True):
                lane.cursor = min(lane.cursor, want.after)
            self._rest()
            return
        for lane, want, positions in zip(lanes, wants, found, strict=True):
            if len(positions) == want.limit:
                lane.cursor = min(lane.cursor, positions[-1])
            self._offer(lane, positions)
        self._hungry = {topic for topic in self._hungry if topic.has_backlog}
        if self._hungry:
            self.engine.wake()

    def _offer(self, lane: Lane, positions: list[Position]) -> None:
        topic, submit, answered = lane.topic, self.engine.submit, self._answered
        if positions:
            topic.served = self._offers = self._offers + 1
        for rank, key in positions:
            if key in self._slots:
                continue
            subscription = topic.next_in_turn(lane)
            if subscription is None:
                lane.rewind(rank, key)
                return
            subscription.stream.unsent_bytes += topic.job_bytes
            self._fill(key, _Slot(subscription, rank, topic.job_bytes))
            submit(Request(key, Call(subscription.deliver), answered))

    def _answered(self, request: Request) -> None:
        key = request.machine_id
        slot = self._slots[key]
        subscription, label = slot.subscription, slot.label
        stream, topic = subscription.stream, subscription.topic
        stream.unsent_bytes -= slot.offered_bytes
        slot.offered_bytes = 0
        delivery = answer_of(request).delivery
        if delivery and label and label.holder == stream.id and not stream.ended:
            # Never too little, or a list of jobs could outgrow what its worker accepts.
            chars = len(delivery.type) + len(delivery.element_id) + len(delivery.element_type)
            size = _DELIVERY_OVERHEAD_BYTES + len(delivery.variables) + _MAX_CHAR_BYTES * chars
            if delivery.headers:
                size += len(as_bytes(delivery.headers))
            topic.job_bytes = max(size, topic.job_bytes // 2)
            stream.send_job(delivery, subscription.fetch, size)
            return
        self._free(key)
        if delivery and stream.ended:
            self.tell(key, HandBack(delivery.delivery_token))
        elif isinstance(request.error, Unavailable | OutcomeUnknown):
            topic.lane(slot.rank).rewind(slot.rank, key)
            self._hungry.add(topic)
            self._rest()
        if label:
            self._follow(key, label)

    def _follow(self, key: int, label: Label) -> None:
        """Takes note of a job that fills no slot."""
        if label.state == READY:
            if (topic := self._topics.get(label.group)) and (
                (lane := topic.lane(label.rank)).cursor is DRAINED
            ):
                self._fresh.setdefault(lane, []).append((label.rank, key))
        elif label.holder and (stream := self.streams.get(label.holder)):
            self._fill(key, _Slot(self._subscription(stream, label.group), label.rank))

    def _fill(self, key: int, slot: _Slot) -> None:
        self._slots[key] = slot
        subscription = slot.subscription
        subscription.held += 1
        subscription.stream.slots.add(key)
        subscription.stream.suspects += slot.rank >= subscription.topic.others.end

    def _free(self, key: int) -> None:
        slot = self._slots.pop(key)
        subscription = slot.subscription
        stream = subscription.stream
        subscription.held -= 1
        stream.slots.remove(key)
        if slot.rank >= subscription.topic.others.end:
            stream.suspects -= 1
            stream.passed_over = True
        if stream.passed_over:
            self.reconsider(stream)
        if subscription.cap:
            self._reopen(subscription)
        else:
            self._drop_if_unused(subscription)

    def _reopen(self, subscription: Subscription) -> None:
        topic = subscription.topic
        topic.enqueue(subscription)
        if topic.has_backlog:
            self._hungry.add(topic)

    def _subscription(self, stream: Subscriber, job_type: str) -> Subscription:
        if job_type not in stream.subscriptions:
            if job_type not in self._topics:
                self._topics[job_type] = Topic(job_type)
            self._topics[job_type].subscriptions += 1
            stream.subscriptions[job_type] = Subscription(stream, self._topics[job_type])
        return stream.subscriptions[job_type]

    def _drop_if_unused(self, subscription: Subscription) -> None:
        topic = subscription.topic
        if not subscription.held:
            del subscription.stream.subscriptions[topic.job_type]
            topic.subscriptions -= 1
            if not topic.subscriptions:
                del self._topics[topic.job_type]

    def _rest(self) -> None:
        """Stops offering for a moment, instead of hammering a store or processor that is away."""
        if not self._resting:
            self._resting = True
            asyncio.get_running_loop().call_later(_REST_SECONDS, self._end_rest)

    def _end_rest(self) -> None:
        self._resting = False
        self.engine.wake()
