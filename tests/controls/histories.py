"""Judges limits by what the histories say, and works off jobs to have some to judge."""

import json
from concurrent.futures import ThreadPoolExecutor

from machinery.wire.idl import extended

_ENDS_A_LOCK = {"completed", "failed", "delivery_lost", "handed_back", "cancelled", "incident"}


def set_rule(jobs, job_type, **fields):
    return jobs.request("setRule", extended.Rule(job_type, **fields))


def events_of(jobs, keys):
    """Pairs of a key and an event, in the order of their commits."""
    events, position = [], 0
    while (page := jobs.request("follow", position, 2000, 0)).position != position:
        position = page.position
        events += [(int(each.machine_id), json.loads(each.body)) for each in page.events]
    return [(key, event) for key, event in events if key in keys]


def most_locked_at_once(jobs, keys):
    locked, most = set(), 0
    for key, event in events_of(jobs, keys):
        if event["event"] == "delivered":
            locked.add(key)
        elif event["event"] in _ENDS_A_LOCK:
            locked.discard(key)
        most = max(most, len(locked))
    return most


def most_delivered_within(jobs, keys, period_ms):
    times = [event["at"] for _, event in events_of(jobs, keys) if event["event"] == "delivered"]
    assert len(times) >= len(keys)
    return max(sum(first <= at < first + period_ms for at in times) for first in times)


def work_off(jobs, keys, streams, *job_types):
    """Stock workers fail every third job once, and complete them all. Their streams then end."""

    def work(stream):
        for response in iter(stream.read, None):
            job = response.job
            assert not response.HasField("error"), response
            if job.key % 3 == 0 and job.attempt == 1:
                stream.fail(job.key, delivery_token=job.delivery_token, retry_backoff_ms=0)
            else:
                stream.complete(job.key)

    with ThreadPoolExecutor(len(streams)) as pool:
        workers = [pool.submit(work, stream) for stream in streams]
        try:
            for stream in streams:
                for job_type in job_types:
                    stream.subscribe(job_type)
            for key in keys:
                jobs.wait_for(key, "completed")
        finally:
            for stream in streams:
                stream.finish()
    for worker in workers:
        worker.result()
