"""A loopback proxy whose connections can fall silent or break."""

import itertools
import socket
import threading
from contextlib import suppress


class Proxy:
    """Forwards loopback connections, and can go deaf on them or cut them.

    `sent` holds each chunk that a client wrote.
    """

    def __init__(self, target):
        host, _, port = target.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.refusing = False
        self.silent = False  # responses vanish, on new connections too
        self.trickle = False  # responses come a byte at a time
        self.cut_reply_to = None  # once these bytes have passed, the next reply ends the connection
        self.sent = []
        self.connections = 0
        self._pairs, self._muted, self._doomed = [], set(), set()
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()

    def count(self, text):
        return b"".join(self.sent).count(text)

    def mute(self, *, requests=True, responses=True):
        """Drops what the present connections carry from now on, but keeps them open."""
        for client, server in self._pairs:
            self._muted |= {end for end, mute in ((client, requests), (server, responses)) if mute}

    def cut(self):
        for end in itertools.chain(*self._pairs):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for end in (self._listener, *itertools.chain(*self._pairs)):
            end.close()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            self.connections += 1
            if self.refusing:
                client.close()
                continue
            server = socket.create_connection(self._target)
            self._pairs.append((client, server))
            for ends in ((client, server, True), (server, client, False)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._threads.append(threading.Thread(target=self._forward, args=ends))
                self._threads[-1].start()

    def _forward(self, source, sink, from_client):
        with suppress(OSError):
            while data := source.recv(1 if self.trickle and not from_client else 1 << 20):
                if source in self._doomed:
                    break
                if from_client:
                    self.sent.append(data)
                    if self.cut_reply_to and self.cut_reply_to in data:
                        self.cut_reply_to = None
                        self._doomed.add(sink)
                if source not in self._muted and (from_client or not self.silent):
                    sink.sendall(data)
        if source not in self._muted:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
