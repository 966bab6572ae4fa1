"""Another site can neither read nor post, and callers that are no browser are left alone."""

import pytest
from thriftpy2.protocol.binary import TBinaryProtocol
from thriftpy2.thrift import TMessageType
from thriftpy2.transport.memory import TMemoryBuffer

from machinery.wire.idl import standard
from tests.support.thrift import as_json

SETTINGS = {"http_allowed_hosts": "Jobs.example.com,other.example.com"}


@pytest.mark.parametrize("path", ["/", "/search", "/metrics"])
@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((it, 200) for it in ("localhost:1", "a.localhost", "[::1]:1", "192.0.2.7")),
        *((it, 200) for it in ("jobs.example.com", "JOBS.example.com.:8022")),
        *((it, 403) for it in ("evil.test", "127.0.0.1.evil.test", "localhost.evil.test", "[", "")),
    ],
)
def test_only_names_that_no_stranger_can_own_are_answered(visitor, path, host, status):
    assert visitor.request("GET", path, headers={"Host": host}).status == status


@pytest.mark.parametrize("path", ["/healthz", "/livez"])
def test_probes_come_under_any_name(visitor, path):
    assert visitor.request("GET", path, headers={"Host": "machinery.svc"}).status == 200


@pytest.mark.parametrize(
    ("headers", "accepted"),
    [
        ({"Origin": "http://evil.test"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, False),
        ({"Origin": "http://jobs.example.com:1", "Host": "jobs.example.com:2"}, False),
        ({"Origin": "http://evil.test", "Host": "evil.test"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "https://jobs.example.com", "Host": "jobs.example.com"}, True),
        ({"Origin": "https://jobs.example.com", "Sec-Fetch-Site": "same-origin"}, True),
    ],
)
def test_only_our_own_pages_can_post(visitor, jobs, job_type, headers, accepted):
    key = jobs.start(job_type)
    page = visitor.request("POST", f"/machines/jobs/{key}", "action=cancel", headers)
    assert (page.status, jobs.get(key)["state"]) == (
        (303, "cancelled") if accepted else (403, "ready")
    )


def test_thrift_is_served_under_any_name_but_not_to_a_browser(visitor, job_type):
    buffer = TMemoryBuffer()
    protocol = TBinaryProtocol(buffer)
    protocol.write_message_begin("start", TMessageType.CALL, 1)
    protocol.write_struct(standard.Automaton.start_args(standard.Args(as_json({"type": job_type}))))
    headers = {"Host": "machinery.svc", "Content-Type": "application/x-thrift"}

    rebound = headers | {"Origin": "http://machinery.svc"}
    assert visitor.request("POST", "/v1/automaton", buffer.getvalue(), rebound).status == 403
    assert visitor.get("/search", type=job_type).machines == []
    assert visitor.request("POST", "/v1/automaton", buffer.getvalue(), headers).status == 200
    assert len(visitor.get("/search", type=job_type).machines) == 1


@pytest.mark.parametrize("path", ["/", "/static/live.js", "/nothing"])
def test_every_answer_forbids_framing_sniffing_and_foreign_content(visitor, path):
    headers = visitor.get(path).headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert headers["x-content-type-options"] == "nosniff"
    assert "access-control-allow-origin" not in headers
