"""What docs/guides/controls.md promises, written apart from the server and importing none of it.

Several streams may have room for a job, so the model does not predict deliveries. It judges them:
each must be allowed, none may overtake a job that could go, and none that could go may be left.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

SUSPECT_AFTER = 1


@dataclass
class Job:
    key: int
    type: str
    priority: int
    concurrency_key: str | None
    concurrency_limit: int
    not_before: int
    holder: str | None = None
    lock_until: int = 0
    token: int = 0
    lost: int = 0
    ending: str | None = None
    # It was cancelled while locked, and keeps its concurrency key until the lock would lapse.
    still_running: bool = False

    @property
    def suspect(self):
        return self.lost >= SUSPECT_AFTER

    @property
    def place(self):
        return -self.priority, self.key


@dataclass
class Rule:
    paused: bool = False
    max_held: int | None = None
    rate: int | None = None
    period: int | None = None
    # The times of the deliveries since a rate was set.
    times: list[int] = field(default_factory=list)


@dataclass
class Stream:
    caps: dict[str, int] = field(default_factory=dict)
    cap_in_all: int | None = None


class Model:
    def __init__(self, now, lock_ms):
        self.now, self._lock_ms = now, lock_ms
        self.jobs, self.streams, self.named = {}, {}, {}
        self.rules = defaultdict(Rule)
        self.waited_for = Counter()

    def state(self, job):
        if job.ending or job.holder:
            return job.ending or "locked"
        return "scheduled" if self.now < job.not_before else "ready"

    def start(self, key, fields):
        """Returns whether the job existed."""
        if name := fields.get("idempotency_key"):
            if owner := self.jobs.get(self.named.get((fields["type"], name))):
                assert key == owner.key
                return True
            self.named[fields["type"], name] = key
        assert key not in self.jobs
        self.jobs[key] = Job(
            key,
            fields["type"],
            fields.get("priority", 0),
            fields.get("concurrency_key"),
            fields.get("concurrency_limit", 1),
            self.now + fields.get("delay_ms", 0),
        )
        return False

    def advance(self, ms):
        """Returns whether a job changed its state."""
        before = [self.state(job) for job in self.jobs.values()]
        self.now += ms
        self.lose(job for job in self.locked() if job.lock_until <= self.now)
        lapsed = [
            job for job in self.jobs.values() if job.still_running and job.lock_until <= self.now
        ]
        for job in lapsed:
            job.still_running = False
        return lapsed or before != [self.state(job) for job in self.jobs.values()]

    def lose(self, jobs):
        for job in jobs:
            job.holder, job.lost = None, job.lost + 1

    def give_back(self, job, wait_ms):
        job.holder, job.lost, job.not_before = None, 0, self.now + wait_ms

    def end(self, job, ending):
        job.still_running = bool(ending == "cancelled" and job.holder and job.concurrency_key)
        job.holder, job.ending = None, ending

    def locked(self, **same):
        locked = [job for job in self.jobs.values() if job.holder]
        return [job for job in locked if all(getattr(job, k) == v for k, v in same.items())]

    def judge(self, sent, *, in_order):
        """Takes the deliveries up to the next rest, as pairs of a key and a stream."""
        for key, stream in sent:
            job, rule = self.jobs[key], self.rules[self.jobs[key].type]
            assert self.state(job) == "ready", job
            assert not (bar := self._bar(job) or self._lack_of_room(job, stream)), (bar, job)
            job.holder, job.lock_until, job.token = stream, self.now + self._lock_ms, job.token + 1
            if rule.rate:
                rule.times.append(self.now)
        ordered = [self.jobs[key] for key, _ in sent if in_order and not self.jobs[key].suspect]
        for job in self.jobs.values():
            if self.state(job) != "ready":
                continue
            lacks = [self._lack_of_room(job, stream) for stream in self.streams]
            reasons = [bar] if (bar := self._bar(job)) else lacks
            assert all(reasons), f"{job} could be delivered, but waits"
            self.waited_for.update(reasons)
            if not job.suspect and not self._key_is_full(job):
                overtakers = [it for it in ordered if it.type == job.type and it.place > job.place]
                assert not overtakers, f"{overtakers} overtook {job}"

    def _key_is_full(self, job):
        key = job.concurrency_key
        running = [it for it in self.jobs.values() if it.holder or it.still_running]
        return key and sum(it.concurrency_key == key for it in running) >= job.concurrency_limit

    def _bar(self, job):
        rule = self.rules[job.type]
        if rule.paused:
            return "pause"
        if rule.max_held and len(self.locked(type=job.type)) >= rule.max_held:
            return "limit"
        if rule.rate and sum(at > self.now - rule.period for at in rule.times) >= rule.rate:
            return "rate"
        return "key" if self._key_is_full(job) else ""

    def _lack_of_room(self, job, name):
        stream = self.streams[name]
        if len(self.locked(holder=name, type=job.type)) >= stream.caps.get(job.type, 0):
            return "cap"
        if stream.cap_in_all and len(self.locked(holder=name)) >= stream.cap_in_all:
            return "cap in all"
        return "a suspect" if job.suspect and self.locked(holder=name, suspect=True) else ""
