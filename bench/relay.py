"""A TCP relay on the loopback interface. Subclasses watch, delay or break what passes through it."""

import re
import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Self

from bench.processes import LOOPBACK
from bench.sizes import MIB

REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, target_port: int) -> None:
        super().__init__((LOOPBACK, 0), BaseRequestHandler)
        self.port: int = self.socket.getsockname()[1]
        self._target_port = target_port

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def passes(self, client: socket.socket, data: bytes, *, is_reply: bool) -> bool:
        """Whether to hand `data` on, or else drop the connection. Taking time holds up this connection alone."""
        return True

    def finish_request(self, client: object, _address: object) -> None:
        assert isinstance(client, socket.socket)
        with suppress(OSError), socket.create_connection((LOOPBACK, self._target_port)) as target:
            ends = {end.fileno(): end for end in (client, target)}
            readable = select.poll()
            for end in ends.values():
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                readable.register(end, select.POLLIN)
            while True:
                for descriptor, _ in readable.poll():
                    is_reply = ends[descriptor] is target
                    data = ends[descriptor].recv(MIB // 4)
                    if not data or not self.passes(client, data, is_reply=is_reply):
                        return
                    (client if is_reply else target).sendall(data)


class Distant(Relay):
    """Adds `delay_seconds` to each HTTP request."""

    delay_seconds = 0.0
    delayed = 0

    def passes(self, client: socket.socket, data: bytes, *, is_reply: bool) -> bool:
        if self.delay_seconds and not is_reply and REQUEST_LINE.match(data):
            self.delayed += 1
            time.sleep(self.delay_seconds)
        return True
