"""The Automaton's rules, one step at a time, with no batches, cache or store.

Requests that are in flight together may take effect in any order that keeps each machine's own
requests in theirs. `explains` searches for such an order.
"""

from typing import NamedTuple

from tests.engine.scripted import Script

# The answers that a storage fault gives: nothing happened, and anything may have.
NOT_STORED, UNKNOWN = ("not stored",), ("unknown",)
NOT_FOUND, REFUSED, AWAY, BROKEN = ("not found",), ("refused",), ("away",), ("broken",)
FAILED, DONE = ("failed", None), ("done", None)
_RAISED = {"refused": REFUSED, "unavailable": AWAY, "broken": BROKEN}


class Machine(NamedTuple):
    events: tuple[str, ...] = ()
    timer: int | None = None
    state: str | None = None  # None while it is failed


class World(NamedTuple):
    machines: dict[int, Machine]
    tags: dict[str, int]
    # Owners of a tag that another machine has set. They fail before the burst is over.
    doomed: tuple[int, ...] = ()


class Request(NamedTuple):
    method: str
    ids: tuple[int, ...]
    scripts: tuple[Script, ...]
    answer: tuple


def take(world, request):
    """The world after a request, and the answer that is due."""
    method, ids, scripts, _ = request
    if method == "start":
        if raised := next((plan.raises for plan in scripts if plan.raises), None):
            return world, _RAISED[raised]
        for machine_id, plan in zip(ids, scripts, strict=True):
            world = _step(_with(world, machine_id, Machine()), machine_id, plan)
        return world, ("done", ids)
    (machine_id,), (plan,) = ids, scripts
    machine = world.machines.get(machine_id)
    if machine is None:
        return world, NOT_FOUND
    if method == "destroy":
        machines = {key: value for key, value in world.machines.items() if key != machine_id}
        tags = {tag: owner for tag, owner in world.tags.items() if owner != machine_id}
        return World(machines, tags, world.doomed), DONE
    failed = machine.state is None
    if method == "call" and failed:
        return world, FAILED
    if method == "repair" and not failed:
        return world, DONE
    if plan.raises == "broken":
        return _fail(world, machine_id), FAILED
    if plan.raises:
        return world, _RAISED[plan.raises]
    response = None if method == "repair" else " ".join(machine.events).encode()
    if method == "consult" and failed:
        return world, FAILED if plan.events else ("done", response)
    world = _step(world, machine_id, plan)
    return world, ("failed" if world.machines[machine_id].state is None else "done", response)


def _with(world, machine_id, machine):
    return world._replace(machines=world.machines | {machine_id: machine})


def _fail(world, machine_id):
    machine = world.machines.get(machine_id)
    return _with(world, machine_id, Machine(machine.events)) if machine else world


def _step(world, machine_id, plan):
    events = world.machines[machine_id].events + plan.events
    world = _with(world, machine_id, Machine(events, plan.timer, plan.state))
    owner = world.tags.get(plan.tag)
    if owner is None and plan.tag is not None:
        world = world._replace(tags=world.tags | {plan.tag: machine_id})
    if owner not in (None, machine_id):
        world = world._replace(doomed=(*world.doomed, owner))
    return _fail(world, machine_id) if plan.failure or owner else world


def explains(world, requests, now, on_timeout, observed):
    """Whether some order of the requests and due timers gives these answers and this world."""
    lanes = {}
    for number, request in enumerate(requests):
        lanes.setdefault(-number if request.method == "start" else request.ids, []).append(request)
    lanes = list(lanes.values())
    seen, frontier = set(), [(world, (0,) * len(lanes))]
    while frontier:
        world, taken = frontier.pop()
        key = (frozenset(world.machines.items()), frozenset(world.tags.items()), world.doomed)
        if (key, taken) in seen:
            continue
        seen.add((key, taken))
        if sum(taken) == len(requests) and world == observed:
            return True
        frontier += [(after, taken) for after in _unasked(world, now, on_timeout)]
        for number, lane in enumerate(lanes):
            if taken[number] < len(lane):
                further = (*taken[:number], taken[number] + 1, *taken[number + 1 :])
                frontier += [(after, further) for after in _asked(world, lane[taken[number]])]
    return False


def _asked(world, request):
    if request.answer in (NOT_STORED, UNKNOWN):
        yield world
    if request.answer != NOT_STORED:
        after, answer = take(world, request)
        if request.answer in (answer, UNKNOWN):
            yield after


def _unasked(world, now, on_timeout):
    for place, owner in enumerate(world.doomed):
        others = world.doomed[:place] + world.doomed[place + 1 :]
        yield _fail(world._replace(doomed=others), owner)
    for machine_id, machine in world.machines.items():
        if machine.timer is not None and machine.timer <= now:
            broke = on_timeout.raises
            yield _fail(world, machine_id) if broke else _step(world, machine_id, on_timeout)
