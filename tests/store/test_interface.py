"""What every store promises."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from machinery.core.steps import History, Label, Snapshot
from machinery.store.changes import NamesTaken
from machinery.store.records import GONE, MAX_INTEGER, ReadyQuery
from tests.store.records import NOW, changes, owner, record


@pytest.fixture
def opened(new_database):
    """A store, and the numbers of two namespaces."""

    @asynccontextmanager
    async def opened():
        store = await new_database()()
        try:
            yield store, await store.namespace("ours"), await store.namespace("theirs")
        finally:
            await store.close()

    return opened()


async def test_what_is_committed_reads_back_exactly_after_reopening(new_database):
    open_store = new_database()
    label = Label("grüppe", "state", -(2**61), "holder", ended=True)
    written = record(2**53, 3, timer=0, failure="reason", label=label)
    bodies = [b"", bytes(range(256)), b"\0" * 100_000]
    events = [(written.id, number, body) for number, body in enumerate(bodies, start=1)]
    store = await open_store()
    space = await store.namespace("ours")
    await store.commit(space, changes(written, events=events, tags=[("", written.id)]))
    await store.close()

    store = await open_store()
    assert await store.namespace("ours") == space
    assert await store.load(space, [written.id, 5]) == [(written, History(bodies))]
    assert await store.describe(space, [written.id]) == [written]
    assert await owner(store, space, "") == written.id
    await store.close()


async def test_ids_rise_and_never_repeat(new_database):
    open_store, ids = new_database(), []
    for _ in range(3):
        store = await open_store()
        for block in await asyncio.gather(*map(store.allocate_ids, [1, 0, 25_000, 9000, 3])):
            assert list(block) == sorted(block)
            ids += block
        await store.close()
    assert (len(set(ids)), min(ids) > 0) == (3 * 34_004, True)


async def test_callers_get_their_ids_in_the_order_in_which_they_ask(opened):
    """Two more ask in each turn of the loop, so some meet others that wait or have just woken."""
    store, _, _ = opened
    asked, answered = [], []

    async def ask(number):
        ids = await store.allocate_ids(20_000 if number in (0, 100) else 1)
        answered.append((number, ids[0]))

    while len(answered) < 200:
        asked += [asyncio.create_task(ask(len(asked) + n)) for n in range(2)]
        await asyncio.sleep(0)
    await asyncio.gather(*asked)
    numbers, ids = map(list, zip(*answered, strict=True))
    assert (numbers, ids) == (sorted(numbers), sorted(ids))


async def test_a_caller_that_gives_up_on_its_ids_leaves_the_others_theirs(opened):
    store, _, _ = opened
    asked = [asyncio.create_task(store.allocate_ids(2)) for _ in range(3)]
    await asyncio.sleep(0)
    asked[0].cancel()
    assert len({*await asked[1], *await asked[2]}) == 4


async def test_a_taken_tag_commits_nothing(opened):
    store, ours, _ = opened
    await store.commit(ours, changes(record(1), tags=[("taken", 1)]))
    tags = [("free", 2), ("taken", 3)]
    with pytest.raises(NamesTaken):
        await store.commit(ours, changes(record(2, 1), record(3), events=[(2, 1, b"")], tags=tags))
    assert await owner(store, ours, "taken") == 1
    assert (await store.load(ours, [2, 3]), await owner(store, ours, "free")) == ([], None)
    assert (await store.reports.follow(ours, 0, 10, 100)).events == []


async def test_namespaces_share_no_machines_tags_timers_or_labels(opened):
    store, ours, theirs = opened
    label = Label("group", "state", holder="holder")
    for space, key in ((ours, 1), (theirs, 2)):
        await store.commit(space, changes(record(key, timer=key, label=label), tags=[("tag", key)]))
    assert [found.id for found, _ in await store.load(ours, [1, 2])] == [1]
    assert (await store.describe(ours, [2]), await owner(store, theirs, "tag")) == ([], 2)
    assert (await store.timers(ours, NOW, 9), await store.reports.holders(ours, "state")) == (
        [(1, 1)],
        [(1, "holder")],
    )
    assert await store.take(ours, [ReadyQuery("group", "state", (0, 0), 9, 9)]) == [[(0, 1)]]


async def test_destroying_leaves_nothing_also_of_the_same_commit(opened):
    store, ours, _ = opened
    await store.commit(
        ours, changes(record(1, 1, timer=5), events=[(1, 1, b"old")], tags=[("old", 1)])
    )
    last = {"events": [(1, 2, b"new")], "tags": [("new", 1)]}
    await store.commit(ours, changes(record(1, 2, version=2, label=GONE), **last))
    assert (await store.load(ours, [1]), await store.timers(ours, NOW, 9)) == ([], [])
    assert [await owner(store, ours, tag) for tag in ("old", "new")] == [None, None]
    assert await store.reports.events(ours, 1, 0, 2, 100) == []


async def test_a_load_begins_at_the_snapshot_until_that_is_dropped(opened):
    store, ours, _ = opened
    snapshot = Snapshot(2, "version", b"state")
    events = [(key, number, b"%d" % number) for key in (1, 2) for number in (1, 2, 3)]
    whole = History([b"1", b"2", b"3"])
    both = changes(record(1, 3), record(2, 3), events=events, snapshots={1: snapshot})
    await store.commit(ours, both)
    histories = {found.id: history for found, history in await store.load(ours, [1, 2])}
    assert histories == {1: History([b"3"], snapshot), 2: whole}
    await store.commit(ours, changes(snapshots={1: None}))
    assert await store.load(ours, [1]) == [(record(1, 3), whole)]


async def test_events_end_with_the_one_that_exceeds_the_bytes(opened):
    store, ours, _ = opened
    await store.commit(
        ours, changes(record(1, 9), events=[(1, n, b"%d" % n) for n in range(1, 10)])
    )
    assert await store.reports.events(ours, 1, 2, 2, 100) == [(3, b"3"), (4, b"4")]
    assert await store.reports.events(ours, 1, 2, 9, 2) == [(3, b"3"), (4, b"4"), (5, b"5")]


async def test_timers_come_earliest_first(opened):
    store, ours, _ = opened
    deadlines = {1: 30, 2: None, 3: 10, 4: 20}
    await store.commit(ours, changes(*(record(key, timer=due) for key, due in deadlines.items())))
    assert await store.timers(ours, NOW, 2) == [(10, 3), (20, 4)]


async def test_machines_are_taken_by_rank_and_then_age_after_a_position(opened):
    store, ours, _ = opened
    ranks = {1: 5, 2: 0, 3: -1, 4: 0, 5: 0, 6: 9}
    ready = [record(key, label=Label("group", "ready", rank)) for key, rank in ranks.items()]
    others = [record(7, label=Label("other", "ready")), record(8, label=Label("group", "done"))]
    await store.commit(ours, changes(*ready, *others))
    wants = [((-MAX_INTEGER, 0), MAX_INTEGER, 2), ((0, 2), 9, 100)]
    taken = await store.take(ours, [ReadyQuery("group", "ready", *want) for want in wants])
    assert taken == [[(-1, 3), (0, 2)], [(0, 4), (0, 5), (5, 1)]]


async def test_many_reads_of_one_record_each_get_their_own_whoever_gives_up(opened):
    store, ours, theirs = opened
    written = [record(number, 1) for number in range(1, 301)]
    await store.commit(ours, changes(*written))
    reads = [asyncio.create_task(store.describe(ours, [number])) for number in range(302)]
    other = asyncio.create_task(store.describe(theirs, [1]))
    await asyncio.sleep(0)
    reads.pop(0).cancel()
    found = [[it.id for it in await read] for read in reads]
    assert found == [*([it.id] for it in written), []]
    assert await other == []
