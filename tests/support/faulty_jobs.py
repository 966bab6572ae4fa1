"""A job processor with a fault, whose jobs the engine has to fail against its will."""

from pathlib import Path

import pytest

from machinery import Client
from machinery_jobs import Jobs


class FaultyJobs(Jobs):
    def call(self, state, call: bytes, now):
        raise KeyError("a fault")


def serve_a_failed_job(start_server, job_type):
    """Returns the server and the job's key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
        server = start_server(processor=f"jobs={__name__}:FaultyJobs", tracebacks=True)
    with Client(server.thrift) as client:
        key = client.submit(job_type)
        assert not client.run_now(key)
    return server, key
