"""A worker's stream that a test drives message by message."""

import itertools
import json
import queue
import threading

import grpc

from machinery.wire import messages
from tests.support.thrift import as_json
from tests.support.waiting import PATIENCE_SECONDS, eventually

UNKNOWN_KEY = 2**53 - 1


class RawStream:
    """With `reads=False` it takes no response off the wire until `resume`."""

    def __init__(self, address, path, response_type, client_id=None, options=(), reads=True):
        options = [("grpc.use_local_subchannel_pool", 1), *options]
        self.channel = grpc.insecure_channel(address, options)
        self._requests, self._responses = queue.Queue(), queue.Queue()
        rpc = self.channel.stream_stream(path, None, response_type.FromString)
        metadata = [("client_id", client_id)] if client_id else []
        self._call = rpc(iter(self._requests.get, None), metadata=metadata)
        self._reading = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        if reads:
            self.resume()

    def resume(self):
        self._reading.set()

    def read_one(self):
        """Takes one response off the wire, while the stream does not read."""
        return next(self._call)

    def _read(self):
        self._reading.wait()
        try:
            for response in self._call:
                self._responses.put(response)
            self._responses.put(None)
        except grpc.RpcError as error:
            self._responses.put(error)

    def write(self, message):
        self._requests.put(message if isinstance(message, bytes) else message.SerializeToString())

    def read(self):
        """The next response; None if the stream ended well, or the error that ended it."""
        return self._responses.get(timeout=PATIENCE_SECONDS)

    def finish(self):
        """Says that no more requests follow."""
        self._requests.put(None)

    def close(self):
        self.channel.close()
        self.finish()
        self.resume()
        self._reader.join()


class Requests:
    """JobStream's requests, for a class that has `send`."""

    def subscribe(self, job_type, **fields):
        return self.send(subscription={"job_type": job_type, "type": "TYPE_SUBSCRIBE", **fields})

    def unsubscribe(self, job_type):
        return self.send(subscription={"job_type": job_type, "type": "TYPE_UNSUBSCRIBE"})

    def complete(self, key, variables=b""):
        return self.send(complete={"key": key, "variables": as_json(variables)})

    def fail(self, key, variables=b"", **fields):
        return self.send(fail={"key": key, "variables": as_json(variables), **fields})

    def take(self, job_type, **fields):
        """One delivery, after which the stream is sent no more of the type."""
        self.subscribe(job_type, max_active_jobs=1, **fields)
        job = self.job()
        self.unsubscribe(job_type)
        return job


class PlainWorker(Requests):
    """JobStream, for a class that has `write` and `read`."""

    def send(self, **request):
        self.write(messages.JobStreamRequest(**request))

    def extend(self, key, **fields):
        self.send(extend_lock={"key": key, **fields})
        return self.read()

    def job(self):
        response = self.read()
        assert response.HasField("job"), response
        assert not response.HasField("error"), response
        return response.job

    def refusal(self):
        return self.read().error.code

    def drain(self, key=UNKNOWN_KEY):
        """All that the server has to say once it has taken every earlier request about `key`."""
        responses = []
        for _ in range(2):  # an answer may overtake jobs that wait to be written
            self.send(extend_lock={"key": key, "delivery_token": UNKNOWN_KEY})
            while not (response := self.read()).HasField("lock_extended"):
                responses.append(response)
        return responses

    def refusals(self, key):
        """The error codes of those requests."""
        return [response.error.code for response in self.drain(key)]


class JobStream(PlainWorker, RawStream):
    def __init__(self, address, client_id=None, **options):
        super().__init__(
            address, messages.JOB_STREAM, messages.JobStreamResponse, client_id, **options
        )


class ExtendedStream(Requests, RawStream):
    """`send` waits for the confirmation. What else arrives gathers in `jobs` and `cancelled`."""

    def __init__(self, address, client_id=None, **options):
        super().__init__(
            address, messages.EXTENDED_STREAM, messages.Responses, client_id, **options
        )
        self.jobs, self.cancelled, self.confirmations = [], [], {}
        self._ids = itertools.count(1)

    def receive_until(self, condition):
        while not condition():
            message = self.read()
            assert isinstance(message, messages.Responses), message
            self.confirmations |= {each.id: list(each.results) for each in message.confirmations}
            self.jobs += message.jobs
            self.cancelled += message.cancelled

    def send_list(self, requests):
        """Returns the results."""
        number = next(self._ids)
        self.write(messages.Requests(id=number, requests=requests))
        self.receive_until(lambda: number in self.confirmations)
        return self.confirmations.pop(number)

    def send(self, **request):
        """Returns the result, which is empty for a plain success."""
        return next(iter(self.send_list([request])), messages.Result())

    def keep(self, job, **fields):
        return self.send(keep={"key": job.key, "delivery_token": job.delivery_token, **fields})

    def hand_back(self, job, **fields):
        return self.send(hand_back={"key": job.key, "delivery_token": job.delivery_token, **fields})

    def job(self):
        self.receive_until(lambda: self.jobs)
        return self.jobs.pop(0)


def lapse(stream, jobs, key):
    """Cuts short the lock that the stream holds, and waits until it has lapsed."""
    lost = jobs.kinds(key).count("delivery_lost")
    stream.send(extend_lock={"key": key, "lock_duration_ms": 1})
    eventually(lambda: jobs.kinds(key).count("delivery_lost") > lost)
    if isinstance(stream, PlainWorker):
        assert stream.read().lock_extended.lock_until


def variables_of(job):
    return json.loads(job.input_variables)
