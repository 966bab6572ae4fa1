"""A worker's stream that a test drives message by message."""

import json
import queue
import threading

import grpc

from machinery.wire import messages
from tests.support.thrift import as_json
from tests.support.waiting import PATIENCE_SECONDS

UNKNOWN_KEY = 2**53 - 1


class RawStream:
    def __init__(self, address, path, response_type, client_id=None, options=(), reads=True):
        options = [("grpc.use_local_subchannel_pool", 1), *options]
        self._channel = grpc.insecure_channel(address, options)
        self._requests, self._responses = queue.Queue(), queue.Queue()
        rpc = self._channel.stream_stream(path, None, response_type.FromString)
        metadata = [("client_id", client_id)] if client_id else []
        self._call = rpc(iter(self._requests.get, None), metadata=metadata)
        self._reader = threading.Thread(target=self._read if reads else None, daemon=True)
        self._reader.start()

    def _read(self):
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
        self.finish()
        self._channel.close()
        self._reader.join()


class JobStream(RawStream):
    def __init__(self, address, client_id=None, **options):
        super().__init__(
            address, messages.JOB_STREAM, messages.JobStreamResponse, client_id, **options
        )

    def send(self, **request):
        self.write(messages.JobStreamRequest(**request))

    def subscribe(self, job_type, **fields):
        self.send(subscription={"job_type": job_type, "type": "TYPE_SUBSCRIBE", **fields})

    def unsubscribe(self, job_type):
        self.send(subscription={"job_type": job_type, "type": "TYPE_UNSUBSCRIBE"})

    def complete(self, key, variables=b""):
        self.send(complete={"key": key, "variables": as_json(variables)})

    def fail(self, key, variables=b"", **fields):
        self.send(fail={"key": key, "variables": as_json(variables), **fields})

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

    def drain(self, key):
        """All that the server has to say up to a round trip through the job `key`."""
        self.send(extend_lock={"key": key, "delivery_token": UNKNOWN_KEY})
        responses = []
        while not (response := self.read()).HasField("lock_extended"):
            responses.append(response)
        return responses


def variables_of(job):
    return json.loads(job.input_variables)
