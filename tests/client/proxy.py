"""A loopback proxy that loses replies and connections on demand."""

import socket
import struct
import threading
from contextlib import suppress


class Proxy:
    """`sent` holds each chunk that a client wrote. `target` may be changed, or None for nowhere."""

    def __init__(self, target):
        self.target = target
        self.sent = []
        self.connections = 0
        self.silent = False  # replies vanish
        self.cut_reply_to = None  # once these bytes have passed, the next reply ends the connection
        self.trickle = False  # replies come a byte at a time
        self._sockets, self._threads = [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._start(self._accept)

    def count(self, text):
        return b"".join(self.sent).count(text)

    def cut(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for each in (self._listener, *self._sockets):
            each.close()

    def _start(self, *work):
        self._threads.append(threading.Thread(target=work[0], args=work[1:], daemon=True))
        self._threads[-1].start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                if self.target is None:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    client.close()
                    continue
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                host, _, port = self.target.rpartition(":")
                server = socket.create_connection((host, int(port)))
                self._sockets += client, server
                doomed = threading.Event()
                self._start(self._forward, client, server, doomed)
                self._start(self._answer, server, client, doomed)

    def _forward(self, client, server, doomed):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if self.cut_reply_to and self.cut_reply_to in data:
                    self.cut_reply_to = None
                    doomed.set()
                self.sent.append(data)
                server.sendall(data)

    def _answer(self, server, client, doomed):
        with suppress(OSError):
            while (data := server.recv(1 if self.trickle else 1 << 20)) and not doomed.is_set():
                if not self.silent:
                    client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
