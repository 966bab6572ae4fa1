"""The targets that need no store. Each yields a word for every input, which says how it fared.

Any exception that a target does not expect is a finding.
"""

import json
from itertools import pairwise

from machinery.core.checks import checked
from machinery.core.errors import CannotStart, MachineryError, Refused
from machinery.core.json import as_bytes
from machinery.core.steps import Call, History, Init, Repair, StaleSnapshot, Timeout
from machinery.kit.processor import KitProcessor
from machinery.server import configuration
from machinery.server.processors import BUILT_IN
from machinery.server.settings import Settings
from machinery.wire import codec
from machinery.wire.framing import Garbled, MessageReader
from machinery.wire.idl import extended
from machinery.wire.replies import read_reply
from machinery.wire.steps import result_from_wire
from machinery_jobs import calls as job_calls
from machinery_schedules import calls as schedule_calls
from tests.fuzz import inputs
from tests.thrift import raw

INPUTS_IN_A_CASE = 50
METHODS = sorted(extended.Machinery.thrift_services)
_STEPS = ["processSignal", "processCall"]
_PROCESSORS = {name: KitProcessor(make(Settings())) for name, make in BUILT_IN.items()}


def request(random, binary=inputs.variables, prefix=""):
    name = random.choice(METHODS)
    arguments = getattr(extended.Machinery, f"{name}_args")
    return raw.header(prefix + name) + inputs.thrift_of(random, arguments, binary), arguments


def messages_in(random, data, chance):
    """What comes out of a reader that gets the message spoiled, and in pieces."""
    framed = random.random() < 0.5
    data = inputs.spoiled(random, raw.sized(data) if framed else data, chance)
    reader, found = MessageReader(100_000, max_values=1000), []
    try:
        for begin, end in pairwise([0, random.randint(0, len(data)), len(data)]):
            reader.feed(data[begin:end])
            found += reader
    except Garbled:
        pass
    assert all(body in data for _, body in found)
    return found


def _assert_comes_from(body, value):
    if isinstance(value, bytes | str):
        assert (value.encode() if isinstance(value, str) else value) in body, "foreign bytes"
    elif isinstance(value, list):
        for each in value:
            _assert_comes_from(body, each)
    elif hasattr(value, "thrift_spec"):
        for name, default in value.default_spec:
            if getattr(value, name) != default:
                _assert_comes_from(body, getattr(value, name))


def thrift_requests(random, _folder):
    for number in range(INPUTS_IN_A_CASE):
        if number % 10 == 0:
            data, arguments = request(random, lambda random: random.randbytes(12))
        fared = "refused"
        for _, body in messages_in(random, data, 0.9):
            try:
                _assert_comes_from(body, codec.decode(body, arguments))
                fared = "taken"
            except Refused:
                pass
        yield fared


def processor_replies(random, _folder):
    for number in range(INPUTS_IN_A_CASE):
        if number % 5 == 0:
            name, kind = random.choice(_STEPS), random.choice([raw.REPLY] * 9 + [raw.EXCEPTION])
            result = getattr(extended.SnapshotProcessor, f"{name}_result")
            sent = result if kind == raw.REPLY else extended.ApplicationError
            data = raw.header(name, kind=kind) + inputs.thrift_of(random, sent, inputs.variables)
        fared = "refused"
        for header, body in messages_in(random, data, 0.7):
            try:
                _assert_comes_from(body, reply := read_reply(header.kind, body, result))
                checked(result_from_wire(reply, inputs.NOW), 100_000)
                fared = "taken"
            except (MachineryError, StaleSnapshot):
                pass
        yield fared


def _live(random, processor, start, call, repair):
    """Steps machines as the engine would. None may break, and each history must replay."""
    last, history, now = None, [], inputs.NOW
    for _ in range(INPUTS_IN_A_CASE):
        if last is None or random.random() < (0.5 if last.label.ended else 0.05):
            last, history, stimulus = None, [], Init(1, start(random))
        elif last.failure is not None:
            stimulus = Repair(repair(random))
        else:
            if last.timer is not None and random.random() < 0.3:
                now = max(now, last.timer)
                last = checked(processor.step(last.memory, Timeout(0), now), 2**24)
                history += last.events
            stimulus = Call(call(random), True)
        memory = last and (History(list(history)) if random.random() < 0.1 else last.memory)
        try:
            last = checked(processor.step(memory, stimulus, now), 2**24)
        except Refused:
            yield "refused"
            continue
        except Exception as error:
            error.add_note(f"the input: {stimulus!r:.2000}")
            raise
        history += last.events
        for body in [*last.events, as_bytes(last.response or b"{}")]:
            assert isinstance(json.loads(body.decode(), parse_int=str), dict)
        yield "taken"
        if last.failure is not None:
            assert last.label.state == "incident", last.failure


def job_start(random):
    return inputs.json_of(random, job_calls.StartArgument)


def job_call(random):
    return inputs.json_of(random, job_calls.AnyCall)


def job_repair(random):
    return inputs.json_of(random, job_calls.RepairArgument)


def jobs(random, _folder):
    return _live(random, _PROCESSORS["jobs"], job_start, job_call, job_repair)


def schedules(random, _folder):
    def cron(random):
        return json.dumps(
            " ".join(random.choices(inputs.CRON, k=random.choice((5, 5, 6))))
        ).encode()

    def zone(random):
        return json.dumps(random.choice([*inputs.ZONES, inputs.text(random)])).encode()

    def of(declared):
        def make(random):
            by_cron = {"cron": cron, "timezone": zone, "every_ms": lambda _: None}
            by_interval = {"every_ms": lambda r: b"%d" % (10 * inputs.integer(r))}
            special = {"job": job_start} | random.choice((by_cron, by_interval))
            return inputs.json_of(random, declared, special)

        return make

    declaration, call = of(schedule_calls.Declaration), of(schedule_calls.AnyCall)
    return _live(random, _PROCESSORS["schedules"], declaration, call, declaration)


_VALUES = ["1", "7000", "0.5", "true", "nan", "inf", "[1, 2]", "[]", "[[1]]", "1,2", "a=b", "info"]
_VALUES += ["{a = 'b'}", "{a = 1}", "2030-01-01", "[" * 600, "9" * 5000, *map(str, inputs.EDGES)]


def settings(random, folder):
    file, names = folder / "machinery.toml", sorted(configuration.FIELDS)
    for _ in range(INPUTS_IN_A_CASE):
        name = random.choice(names)
        value = random.choice(_VALUES) if random.random() < 0.7 else inputs.text(random)
        options, environment, source = {}, {}, random.randrange(5)
        if source == 0:
            value = json.dumps(value) if random.random() < 0.3 else value
            line = f"{name} = {value}\n".encode(errors="surrogatepass")
            file.write_bytes(inputs.spoiled(random, line, 0.3))
        elif source < 3:
            variable = inputs.spoiled(random, name.upper().encode(), 0.02)
            environment["MACHINERY_" + variable.decode(errors="surrogateescape")] = value
        else:
            options[name] = (value, value) if name == "processor" else value
        try:
            configuration.load_settings(options, environment, None if source else file)
            yield "taken"
        except CannotStart:
            yield "refused"
