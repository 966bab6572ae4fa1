"""What each start came to, and what keys and order allow. It shares no code with the server.

Each start's variables carry a number `n` that no other has, unless it is a repeat.
"""

_KEYS = ("idempotency_key", "unique_key", "debounce_key")


def _holds(job, kind):
    if kind == "idempotency_key":
        return not job.destroyed
    return not job.is_over and (kind == "unique_key" or not (job.token or job.has("incident")))


class Starts:
    def __init__(self, world, jobs):
        # By number: the start as it was asked for, and the commit in which it had an effect.
        self.asked, self.commits = {}, {}
        self._world, self._jobs = world, jobs
        self._by_submit_id = {}
        self._ordered = []
        self._commit = 0

    def committed(self, born, debounced, entered):
        self._commit += 1
        for job, event in [*((it, it.created) for it in born), *debounced]:
            number = event["variables"]["n"]
            assert number not in self.commits, f"start {number} took effect again in job {job.key}"
            self.commits[number] = self._commit
        for job, event in debounced:
            asked = self.asked[event["variables"]["n"]]
            assert self._shares(job, asked, "debounce_key"), f"{asked} changed job {job.key}"
        for job in born:
            for kind in _KEYS:
                holders = [it for it in self._jobs.values() if _holds(it, kind)]
                twins = [it.key for it in holders if self._shares(it, job.created, kind)]
                assert len(twins) <= 1, f"the jobs {twins} share their {kind}"
        self._ordered += sorted((it for it in born if it.created.get("ordered")), key=_key)
        for job in entered:
            self._check_order(job)

    def answered(self, jobs, keys, before):
        """`before` is what `open_jobs` gave when the request was first made."""
        for position, (asked, key) in enumerate(zip(jobs, keys, strict=True)):
            assert key in self._jobs, f"job {key} was acknowledged, but is not durable"
            job, variables = self._jobs[key], asked["variables"]
            if submit_id := asked.get("submit_id"):
                is_repeat = submit_id in self._by_submit_id
                first = self._by_submit_id.setdefault(submit_id, key)
                assert first == key, f"{asked} gave job {first}, and then job {key}"
                if is_repeat:
                    assert position in keys.existed, f"the repeat of {asked} made a job"
                    self._world.seen["repeat of a destroyed job"] += job.destroyed
                    continue
            if job.created["variables"] == variables:
                assert position not in keys.existed or submit_id, f"{asked} found its own job"
                continue
            assert position in keys.existed, f"{asked} became {job.created}"
            if job.has("debounced", variables=variables):
                continue
            if self._shares(job, asked, "unique_key") and before.get(key, True):
                self._world.seen["unique match"] += 1
                continue
            assert self._may_have(job, asked), f"{asked} was lost in job {key}: {job.events}"

    def open_jobs(self):
        return {key: not job.is_over for key, job in self._jobs.items()}

    def check_all_or_none(self, jobs):
        commits = {self.commits.get(it["variables"]["n"]) for it in jobs} - {None}
        assert len(commits) <= 1, f"{jobs} took effect in more than one commit"
        unkeyed = [it for it in jobs if not it.keys() & {"idempotency_key", "unique_key"}]
        lost = [it for it in unkeyed if it["variables"]["n"] not in self.commits]
        assert not (commits and lost), f"of {jobs}, only {lost} had no effect"

    def _shares(self, job, asked, kind):
        same_key = kind in asked and job.created.get(kind) == asked[kind]
        return same_key and job.type == asked["type"]

    def _may_have(self, job, asked):
        """A job also gets the idempotency key of a start that finds it by another key."""
        key = asked.get("idempotency_key")
        return any(
            self._shares(job, asked, "idempotency_key") or self._shares(job, other, kind)
            for other in self.asked.values()
            if key and other.get("idempotency_key") == key and other["type"] == asked["type"]
            if other is not asked
            for kind in _KEYS
        )

    def _check_order(self, job):
        if job in self._ordered:
            key, earlier = job.created["concurrency_key"], self._ordered[: self._ordered.index(job)]
            earlier = [it for it in earlier if it.created["concurrency_key"] == key]
            self._world.seen["lock behind an ordered job"] += bool(earlier)
            waiting = [it.key for it in earlier if it.still_running or not it.is_over]
            assert not waiting, f"the ordered job {job.key} overtook {waiting}"


def _key(job):
    return job.key
