"""What the docs promise about one job, written apart from the processor and importing none of it.

A call returns 0 or its error code. Variables are Python values, and `BAD` stands for any that are
no JSON object.
"""

import math
from dataclasses import dataclass

DAY_MS = 86_400_000
MAX_RETRIES, MAX_BACKOFF_MS = 10_000, 366 * DAY_MS
DEFAULT_BACKOFF_MS = [1000 * s for s in (1, 5, 15, 60, 300, 900, 1800, 3600, 7200)]
BAD = ["not", "an", "object"]
NOT_HELD, OTHER_CLIENT, INVALID, TOO_LATE = 1, 2, 4, 6


@dataclass
class Delivery:
    token: int
    client: str
    stream: str
    duration: int
    until: int
    # "locked", or how it ended: "lost", or "closed" by a report or a hand-back.
    fate: str = "locked"


def lock_duration(asked):
    return min(asked, DAY_MS) if asked > 0 else 30_000


class ModelJob:
    def __init__(self, now, variables=None, retries=10, **start):
        self.now = now
        self.variables = dict(variables or {})
        self.series = self.retries = min(retries, MAX_RETRIES)
        self.attempt = 1
        backoff = start.get("retry_backoff_ms", DEFAULT_BACKOFF_MS)
        self.backoff = backoff if isinstance(backoff, list) else [backoff]
        self.catch = start.get("catch", [])
        self.on_exhausted = start.get("on_exhausted", "incident")
        self.max_lost = start.get("max_lost_deliveries", 20)
        self.priority = start.get("priority", 0)
        self.concurrency_key = start.get("concurrency_key")
        self.concurrency_limit = start.get("concurrency_limit", 1)
        self.reference = start.get("reference")
        self.last_progress = None
        self.deliveries = []
        self.series_begins = 0
        self.fairness_key, self.ordered = start.get("fairness_key"), start.get("ordered", False)
        self.unique_key, self.debounce_key = start.get("unique_key"), start.get("debounce_key")
        self.lasting_keys = len(start.keys() & {"idempotency_key", "submit_id"})
        self.created_at, self.latest = now, now + start.get("debounce_max_ms", math.inf)
        self.not_before = min(now + start.get("delay_ms", 0), self.latest)
        self.expires_at = now + start["expires_in_ms"] if "expires_in_ms" in start else None
        self.expired = self.was_incident = False
        self.ending = None
        self.output = None
        self.started_at = self.ended_at = None
        self.failure_type = None
        # The time of each mismatch in a row.
        self.mismatches = []
        # The tokens that failures named, in order, each with whether it made an incident at once.
        self.failures = []
        # The delivery whose handler is still running although the job has stopped.
        self.still_running = None

    @property
    def token(self):
        return len(self.deliveries)

    @property
    def worker(self):
        return self.deliveries[-1].client if self.deliveries else None

    @property
    def mismatch_since(self):
        return min(self.mismatches, default=None)

    @property
    def error_type(self):
        return None if self.mismatches else self.failure_type

    @property
    def lock(self):
        return self._latest("locked")

    @property
    def state(self):
        if self.ending or self.lock:
            return self.ending or "locked"
        return "scheduled" if self.now < self.not_before else "ready"

    @property
    def lost_in_a_row(self):
        fates = [each.fate for each in self.deliveries[self.series_begins :]]
        return ["closed", *fates][::-1].index("closed") - fates.count("locked")

    @property
    def timer(self):
        if self.lock:
            return self.lock.until
        if self.still_running:
            return None if self.ending == "incident" else self.still_running.until
        times = [self.not_before] * (self.state == "scheduled")
        if self.expires_at is not None and not self.ending:
            times.append(self.expires_at)
        return min(times, default=None)

    @property
    def keys(self):
        """How many of its keys a start would find it by."""
        has_ended = self.ending not in (None, "incident")
        is_open = self.unique_key or (
            self.debounce_key and not (self.deliveries or self.was_incident)
        )
        return self.lasting_keys + bool(is_open and not has_ended)

    def advance(self, ms):
        end = self.now + ms
        while self.timer is not None and self.timer <= end:
            self.now = max(self.now, self.timer)
            if self.lock:
                self._lose()
            elif self.still_running:
                self.still_running = None
            else:
                self._expire()
        self.now = end

    def debounce(self, variables, run_at, debounce_max_ms, expires_at):
        if not self.debounce_key:
            return INVALID
        if self.ending or self.deliveries or self.was_incident:
            return TOO_LATE
        own = math.inf if debounce_max_ms is None else self.created_at + debounce_max_ms
        self.variables, self.expires_at = dict(variables), expires_at
        self.not_before = min(run_at or self.now, self.latest, own)
        return 0

    def deliver(self, client_id, stream, lock_duration_ms):
        if self.state != "ready" or self._expire():
            return TOO_LATE
        duration = lock_duration(lock_duration_ms)
        delivery = Delivery(self.token + 1, client_id, stream, duration, self.now + duration)
        self.deliveries.append(delivery)
        self.started_at = self.started_at or self.now
        return 0

    def complete(self, variables, client_id):
        self._hear_from(client_id, 0)
        if variables == BAD:
            return self._refuse_variables(client_id, 0)
        if self.ending:
            return 0 if self.ending == "completed" else TOO_LATE
        return self._end("completed", variables or {})

    def cancel(self, force=False):
        if force and self.still_running:
            self.still_running = None
            if self.ending != "incident":
                return 0
        if self.ending not in (None, "incident"):
            return 0 if self.ending == "cancelled" else TOO_LATE
        if self.still_running:
            self.still_running.until = self._deadline(0)
        elif self.concurrency_key and not force:
            self.still_running = self.lock
        return self._end("cancelled", None)

    def fail(
        self,
        client_id,
        variables,
        error_code,
        delivery_token,
        retries,
        retry_backoff_ms,
        error_type,
        still_running,
    ):
        token = delivery_token
        if min(token, retries or 0, retry_backoff_ms or 0) < 0:
            return INVALID
        if not still_running:
            self._hear_from(client_id, token)
        if variables == BAD:
            return self._refuse_variables(client_id, token)
        if token > self.token:
            return INVALID
        if self._is_recorded(token):
            return 0
        if 0 < token < self.token or self.ending:
            return TOO_LATE
        caught = error_code in self.catch or "*" in self.catch
        if token:
            self.failures.append((token, bool(error_code) and not caught))
        if error_code:
            return self._end("caught" if caught else "incident", variables or {})
        self.retries = self.retries - 1 if retries is None else min(retries, MAX_RETRIES)
        if self.retries == 0:
            self.still_running = self.lock if still_running and self.concurrency_key else None
            return self._exhaust(variables or {}, error_type)
        self.failure_type, self.mismatches = error_type, []
        if retry_backoff_ms is None:
            retry_backoff_ms = self.backoff[: self.attempt][-1]
        self.attempt += 1
        self.not_before = self.now + min(retry_backoff_ms, MAX_BACKOFF_MS)
        if token or not self.lock or self.lock.client == client_id:
            self._close()
        return 0

    def extend_lock(self, client_id, delivery_token, lock_duration_ms):
        if not self.lock:
            return NOT_HELD
        if self.lock.client != client_id:
            return OTHER_CLIENT
        if delivery_token not in (0, self.token):
            return NOT_HELD
        self.lock.until = self._deadline(lock_duration_ms)
        return 0

    def keep(self, client_id, stream, delivery_token, lock_duration_ms):
        if self.still_running and delivery_token == self.token and self.ending != "incident":
            self.still_running.until = self._deadline(lock_duration_ms)
        if self.ending:
            return TOO_LATE
        if not (delivery := self._unreported(delivery_token)):
            return NOT_HELD
        until = self._deadline(lock_duration_ms)
        delivery.until = max(until, delivery.until) if self.lock else until
        delivery.client, delivery.stream, delivery.fate = client_id, stream, "locked"
        return 0

    def hand_back(self, delivery_token, delay_ms):
        if delay_ms < 0:
            return INVALID
        self._hear_from(None, delivery_token)
        if self._unreported(delivery_token):
            self._close()
            self.not_before = max(self.not_before, self.now + delay_ms)
            self.mismatches = []
        return 0

    def mismatch(self, delivery_token, summary, grace_ms):
        if grace_ms < 0:
            return INVALID
        self._hear_from(None, delivery_token)
        if not self._unreported(delivery_token):
            return 0
        self.mismatches.append(self.now)
        first = self.mismatches[0]
        if self.now >= first + grace_ms:
            return self._end("incident", {})
        self._close()
        again = min(self.now + 1000 + (self.now - first), self.now + 30_000, first + grace_ms)
        self.not_before = max(self.not_before, again)
        return 0

    def release(self, stream, unsent):
        if self.still_running and self.still_running.stream == stream:
            self.still_running = None
        if self.lock and self.lock.stream == stream:
            (self._close if unsent else self._lose)()
        return 0

    def set_variables(self, variables):
        if variables == BAD or self.ending:
            return INVALID if variables == BAD else TOO_LATE
        self.variables |= variables or {}
        return 0

    def update_retries(self, retries):
        if retries < 1 or self.ending:
            return INVALID if retries < 1 else TOO_LATE
        self.retries = min(retries, MAX_RETRIES)
        return 0

    def run_now(self):
        if self.ending:
            return TOO_LATE
        if not self.lock:
            self.not_before = min(self.not_before, self.now)
        return 0

    def progress(self, fraction, note, delivery_token):
        if not 0 <= fraction <= 1 or self.ending:
            return TOO_LATE if 0 <= fraction <= 1 else INVALID
        if not self.lock or delivery_token not in (0, self.token):
            return NOT_HELD
        report = {"fraction": fraction, "note": note[:500], "at": self.now}
        self.last_progress = report | {"delivery_token": self.token}
        return 0

    def repair(self, retries=None, variables=None, delay_ms=None, cancel=False, complete=None):
        goes_on = (retries, variables, delay_ms) != (None, None, None)
        if sum([goes_on, cancel, complete is not None]) > 1 or BAD in (variables, complete):
            return INVALID
        if (retries is not None and retries < 1) or (delay_ms or 0) < 0:
            return INVALID
        if cancel:
            return self.cancel()
        self.still_running = None
        if complete is not None:
            return self._end("completed", complete)
        self.ending = self.output = self.failure_type = None
        self.retries, self.attempt = min(retries or self.series, MAX_RETRIES), 1
        self.variables |= variables or {}
        self.not_before = self.now + (delay_ms or 0)
        self.series_begins = self.token
        return 0

    def _hear_from(self, client_id, token):
        """Any report on a delivery shows that its handler has ended."""
        if self.still_running and (
            token == self.token if token else client_id == self.still_running.client
        ):
            self.still_running = None

    def _refuse_variables(self, client_id, token):
        if self.lock and self.lock.client == client_id and token in (0, self.token):
            self.failures.append((self.token, self.on_exhausted == "incident"))
            self._exhaust({})
        return INVALID

    def _latest(self, *fates):
        return next((each for each in self.deliveries[-1:] if each.fate in fates), None)

    def _unreported(self, token):
        return self._latest("locked", "lost") if token == self.token else None

    def _is_recorded(self, token):
        """An uncaught throw is forgotten once a later delivery's failure is recorded."""
        return (token, False) in self.failures or (token, True) in self.failures[-1:]

    def _deadline(self, asked):
        return self.now + (lock_duration(asked) if asked > 0 else self.deliveries[-1].duration)

    def _expire(self):
        if self.expires_at is not None and self.expires_at <= self.now:
            self.expired = True
            self._end("cancelled", None)
        return self.expired

    def _lose(self):
        self.lock.fate = "lost"
        if self.lost_in_a_row >= self.max_lost:
            self._exhaust({})

    def _exhaust(self, output, error_type=None):
        return self._end(
            "caught" if self.on_exhausted == "fail" else "incident", output, error_type
        )

    def _close(self):
        for delivery in self.deliveries[-1:]:
            delivery.fate = "closed"

    def _end(self, ending, output, error_type=None):
        self._close()
        self.ending, self.output = ending, output
        self.was_incident |= ending == "incident"
        self.ended_at = None if ending == "incident" else self.now
        self.failure_type, self.mismatches = error_type, []
        return 0
