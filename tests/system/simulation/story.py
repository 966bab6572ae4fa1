"""One job as its events tell it, and the rules that every next event must keep.

It shares no code with the job processor, so the two cannot be wrong together.
"""

_OUTCOMES = ("completed", "caught", "cancelled")
_IN_AN_INCIDENT = ("variables_set", "repaired", "completed", "cancelled")


class Story:
    def __init__(self, created):
        self.key, self.type = created["key"], created["type"]
        self.created = created
        self.events = [created]
        self.token = 0
        self.stream = self.lock_until = None
        self.run_at = created.get("run_at", 0)
        # These two are those of the latest start that made or debounced it.
        self.number, self.expires_at = created["variables"]["n"], created.get("expires_at")
        self.failed_tokens = set()
        self.incident = self.destroyed = False
        self.outcome = None
        # Somebody has asked to end its delay.
        self.hurried = False
        # Its lock is one that the dispatcher gave, and has had no reason to think gone.
        self.fills_slot = False
        # Its handler is still running after the job has stopped, and so uses its concurrency key.
        self.still_running = False
        # What the machine that started it must hear.
        self.notices = ["started"]

    @property
    def is_over(self):
        return bool(self.outcome or self.destroyed)

    def has(self, kind, **fields):
        return any(it["event"] == kind and fields.items() <= it.items() for it in self.events)

    def add(self, event):
        """Returns whether the event gave a lock to a job that had none."""
        kind, was_locked = event["event"], self.stream is not None
        self.events.append(event)
        if kind in ("still_running", "stopped_running"):
            self._check(
                self.still_running or (was_locked and kind == "still_running"), "nothing runs"
            )
            self.still_running = kind == "still_running"
            return False
        self.still_running &= kind not in ("repaired", "completed") and not event.get("force")
        self._check(not self.is_over, "an event follows the outcome")
        self._check(not self.incident or kind in _IN_AN_INCIDENT, "an incident went on by itself")
        if not was_locked and event["at"] >= self.run_at:
            self.run_at = 0
        if kind in ("failed", "caught") and (token := event.get("delivery_token")):
            self._check(token not in self.failed_tokens, "a failure is recorded twice")
            self._check(token == self.token, "the failure of an older delivery is recorded")
            self.failed_tokens.add(token)
        is_late = self.expires_at is not None and event["at"] >= self.expires_at
        self._check(not (is_late and kind == "delivered"), "it was delivered after its expiry")
        if event.get("expired"):
            self._check(is_late and not was_locked, "it expired early, or while it ran")
        self._apply(kind, event)
        if self.stream is None and event["at"] >= self.run_at:
            self.run_at = 0
        return self.stream is not None and not was_locked

    def destroy(self):
        self.destroyed, self.stream, self.still_running = True, None, False
        self.notices.append("destroyed")

    def _apply(self, kind, event):
        match kind:
            case "delivered":
                self._check(self.stream is None, "it has two live locks")
                self._check(event["delivery_token"] == self.token + 1, "its token did not rise")
                self._check(not self.run_at, "it was delivered before its time")
                self.token += 1
                self.stream, self.lock_until = event["stream"], event["lock_until"]
                self.fills_slot = True
            case "lock_kept":
                self.fills_slot &= self.stream == event["stream"]
                self.stream, self.lock_until = event["stream"], event["lock_until"]
            case "lock_extended":
                self._check(self.stream, "a lock that is gone was extended")
                self.lock_until = event["lock_until"]
            case "delivery_lost":
                self._check(self.stream, "a lock was lost twice")
                lapsed = event["cause"] == "lock_lapsed"
                self._check(not lapsed or event["at"] >= self.lock_until, "its lock lapsed early")
                self.stream = None
            case "handed_back":
                self.stream, self.run_at = None, max(self.run_at, event.get("run_at", 0))
            case "failed":
                self.run_at = event.get("run_at", 0)
                if not event.get("lock_stands"):
                    self.stream = None
            case "debounced":
                self._check(not self.token, "it was debounced after a delivery")
                self.number, self.expires_at = event["variables"]["n"], event.get("expires_at")
                self.run_at = event.get("run_at", 0)
                if (longest := self.created.get("debounce_max_ms")) is not None:
                    self._check(self.run_at <= self.created["at"] + longest, "it waits too long")
            case "due":
                self._check(self.hurried or not self.run_at, "its delay ended early")
                self.run_at = 0
            case "incident":
                self.incident, self.stream = True, None
                self.notices.append("failed")
            case "repaired":
                self.incident, self.run_at = False, event.get("run_at", 0)
            case _ if kind in _OUTCOMES:
                self.outcome, self.incident, self.stream = kind, False, None
                self.notices.append("ended")

    def _check(self, condition, fault):
        assert condition, f"job {self.key}: {fault}: {self.events}"
