import base64
import http.client

import pytest
from thriftpy2.thrift import TMessageType

from machinery.wire import codec
from machinery.wire.framing import Header
from machinery.wire.idl import extended, standard
from tests.access.conftest import TOKENS

START = extended.Machinery.start_args(standard.Args(b'{"type": "any"}'))
DESTROY = extended.Machinery.destroy_args(standard.Reference(id="999999"))


@pytest.fixture
def ask(guarded, credentials):
    def ask(path, authorization=None, method=None, arguments=None):
        headers = {"Authorization": authorization} if authorization else {}
        body = None
        if method:
            body = codec.encode(Header(method, TMessageType.CALL, 0), arguments, framed=False)
            headers["Content-Type"] = "application/x-thrift"
        connection = http.client.HTTPSConnection(guarded.http, context=credentials.trust.context())
        try:
            connection.request("POST" if method else "GET", path, body, headers)
            response = connection.getresponse()
            response.text = response.read().decode(errors="replace")
        finally:
            connection.close()
        assert not any(token in response.text for token in TOKENS.values())
        return response

    return ask


def bearer(role):
    return f"Bearer {TOKENS[role]}"


@pytest.mark.parametrize("path", ["/healthz", "/livez"])
def test_probes_need_no_token(ask, path):
    assert ask(path).status == 200


@pytest.mark.parametrize(
    "path", ["/", "/metrics", "/v1/automaton", "/machines/jobs/1", "/healthz/../"]
)
@pytest.mark.parametrize(
    "authorization", [None, "Bearer wrong", "Basic !!!", "Basic /w==", "Bearer"]
)
def test_all_else_asks_a_stranger_for_a_token(ask, path, authorization):
    response = ask(path, authorization)
    assert response.status == 401
    assert response.headers["WWW-Authenticate"].startswith("Basic")


@pytest.mark.parametrize(
    ("role", "console", "start", "destroy"),
    [("worker", 403, 403, 403), ("client", 403, 200, 403), ("operator", 200, 200, 200)],
)
def test_each_role_reaches_its_own_paths_and_methods(ask, role, console, start, destroy):
    assert ask("/metrics", bearer(role)).status == 200
    assert ask("/", bearer(role)).status == console
    assert ask("/v1/automaton", bearer(role), "start", START).status == start
    assert ask("/v1/automaton/jobs", bearer(role), "destroy", DESTROY).status == destroy


def test_a_browser_gives_the_token_as_its_password(ask):
    basic = base64.b64encode(f"anyone:{TOKENS['operator']}".encode()).decode()
    assert ask("/", f"Basic {basic}").status == 200
