"""Submits that an `AsyncClient` sends as one request behave as they would alone."""

import asyncio

import pytest

from machinery import AsyncClient, Refused
from machinery.client.transport.state import ConnectionState


async def submit_all(client, variables, **options):
    submits = [client.submit("t", each, **options) for each in variables]
    return await asyncio.gather(*submits, return_exceptions=True)


async def test_submits_of_one_moment_share_requests_and_each_gets_its_own_job(server, monkeypatch):
    sent, frame = [], ConnectionState.frame
    monkeypatch.setattr(ConnectionState, "frame", lambda *it: sent.append(it) or frame(*it))
    variables = [{"n": n} for n in range(600)]
    async with AsyncClient(server.thrift) as client:
        keys = await submit_all(client, variables)
        assert 3 <= len(sent) < 10
        assert [(await client.get(key)).variables for key in keys] == variables


async def test_submits_with_one_idempotency_key_get_one_job(server):
    async with AsyncClient(server.thrift) as client:
        [key] = set(await submit_all(client, [{"n": n} for n in range(5)], idempotency_key="one"))
        assert (await client.get(key)).variables == {"n": 0}


async def test_a_submit_that_is_refused_does_not_take_the_others_with_it(start_server, caplog):
    server = start_server(max_job_bytes=1000)
    async with AsyncClient(server.thrift) as client:
        first, refused, last = await submit_all(client, [{}, {"text": "x" * 2000}, {}])
        assert isinstance(refused, Refused)
        assert "argument" not in str(refused)
        assert [it.machines for it in await client.counts()] == [2]
    assert first < last
    assert not caplog.records


@pytest.mark.parametrize(
    "limit", [{"max_batch_starts": 2}, {"max_message_bytes": 16_384, "max_job_bytes": 4096}]
)
async def test_submits_get_through_a_server_that_takes_only_small_requests(start_server, limit):
    server = start_server(**limit)
    async with AsyncClient(server.thrift) as client:
        keys = await submit_all(client, [{"text": "x" * 1000}] * 40)
        assert {type(key) for key in keys} == {int}
        assert [it.machines for it in await client.counts()] == [len(set(keys))] == [40]


async def test_cancelling_one_submit_leaves_the_others_their_answers(server):
    async with AsyncClient(server.thrift) as client:
        await client.submit("earlier")
        submits = [asyncio.create_task(client.submit("t", {"n": n})) for n in range(3)]
        for _ in range(3):
            await asyncio.sleep(0)
        submits[1].cancel()
        for n in (0, 2):
            assert (await client.get(await submits[n])).variables == {"n": n}


async def test_a_refusal_does_not_let_an_earlier_submit_win_a_debounce(start_server):
    server, variables = start_server(max_job_bytes=1000), [{"n": n} for n in range(300)]
    variables[5] = {"text": "x" * 2000}
    async with AsyncClient(server.thrift) as client:
        keys = await submit_all(client, variables, debounce_key="k", delay=3600)
        stored = [event["variables"] for event in await client.history(keys[0])]
    assert stored == variables[:5] + variables[6:]
