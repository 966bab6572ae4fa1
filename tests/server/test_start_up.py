"""What keeps a server from starting is said in exactly one line."""

import os
import socket
import subprocess
from contextlib import closing

import apsw
import pytest

from tests.support.server import LISTENERS, MACHINERY, Server
from tests.support.thrift import Jobs
from tests.support.waiting import PATIENCE_SECONDS

FREE_PORTS = [f"--{name}-port=0" for name in LISTENERS]


@pytest.fixture
def refusal(tmp_path):
    """Runs a server that must not start, and returns all that it says."""

    def refusal(*options, **variables):
        ended = subprocess.run(
            [*MACHINERY, "serve", *FREE_PORTS, *options],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1), ended
        return ended.stderr.removeprefix("Error: ").rstrip()

    return refusal


@pytest.mark.sqlite
def test_a_second_server_on_the_same_file_is_refused_under_any_name(
    server, jobs, refusal, tmp_path
):
    database = server.settings["database"]
    (tmp_path / "link.db").symlink_to(database)
    for name in (database, "link.db"):
        assert refusal(f"--database={name}") == f"{name} is in use by another Machinery server"
    assert jobs.get(jobs.start("undisturbed"))["state"] == "ready"


def test_a_newer_schema_is_refused(refusal, tmp_path):
    with closing(apsw.Connection(str(tmp_path / "machinery.db"))) as database:
        database.pragma("application_id", int.from_bytes(b"MACH"))
        database.pragma("user_version", 999)
    assert refusal().startswith("machinery.db has schema version 999")


def test_a_file_that_is_not_ours_is_refused(refusal, tmp_path):
    (tmp_path / "notes.txt").write_text("milk, eggs\n")
    assert refusal("--database=notes.txt") == "notes.txt is not a Machinery database"


def test_a_missing_folder_is_refused(refusal):
    line = refusal("--database=missing/jobs.db")
    assert line == "cannot open the database missing/jobs.db: No such file or directory"


@pytest.mark.parametrize("name", LISTENERS)
def test_a_port_in_use_is_refused_before_a_database_is_made(refusal, tmp_path, name):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        line = refusal(f"--{name}-port={port}")
    assert line == f"cannot listen on 127.0.0.1:{port} (--{name}-port): Address already in use"
    assert list(tmp_path.iterdir()) == []


def test_a_bad_setting_is_refused_by_name(refusal):
    assert refusal(MACHINERY_MAX_RETRIES="many\nmore").startswith("MACHINERY_MAX_RETRIES cannot be")


@pytest.mark.sqlite
def test_a_server_takes_its_options_variables_and_file(tmp_path, monkeypatch):
    config = 'database = "beaten.db"\nmax_retries = 7\ndefault_retries = 2'
    (tmp_path / "machinery.toml").write_text(config)
    monkeypatch.setenv("MACHINERY_CONFIG", "machinery.toml")
    monkeypatch.setenv("MACHINERY_DATABASE", "beaten-too.db")
    monkeypatch.setenv("MACHINERY_DEFAULT_RETRIES", "3")
    monkeypatch.setenv("MACHINERY_GRPC_PORT", "tcp://127.0.0.1:9090")
    server = Server(tmp_path).start()
    try:
        jobs = Jobs(server)
        assert jobs.get(jobs.start("by variable"))["retries"] == 3
        assert jobs.get(jobs.start("by file", retries=50))["retries"] == 7
    finally:
        server.kill()
    assert [path.name for path in tmp_path.glob("*.db")] == ["machinery.db"]
