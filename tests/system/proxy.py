"""A relay on the loopback interface that records the HTTP requests passing through it."""

import re
import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Self

from bench.processes import LOOPBACK

REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


class Proxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port: int) -> None:
        super().__init__((LOOPBACK, 0), BaseRequestHandler)
        self.port: int = self.socket.getsockname()[1]
        # While set, every connection is dropped at its next byte.
        self.is_cut = False
        self._target_port = target_port
        self._sent: list[bytearray] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def requests(self) -> list[tuple[str, str]]:
        """Methods and paths."""
        lines = (line for sent in self._sent for line in REQUEST_LINE.findall(bytes(sent)))
        return [(method.decode(), path.decode()) for method, path in lines]

    def finish_request(self, client: object, _address: object) -> None:
        assert isinstance(client, socket.socket)
        sent = bytearray()
        self._sent.append(sent)
        with suppress(OSError), socket.create_connection((LOOPBACK, self._target_port)) as target:
            while True:
                source = select.select([client, target], [], [])[0][0]
                data = source.recv(2**16)
                if not data or self.is_cut:
                    return
                if source is client:
                    sent += data
                (target if source is client else client).sendall(data)
