"""A relay on the loopback interface that records the HTTP requests passing through it."""

import socket
from collections import defaultdict

from bench.relay import REQUEST_LINE, Relay


class Proxy(Relay):
    def __init__(self, target_port: int) -> None:
        super().__init__(target_port)
        # While set, every connection is dropped at its next byte.
        self.is_cut = False
        self._sent: defaultdict[socket.socket, bytearray] = defaultdict(bytearray)

    def requests(self) -> list[tuple[str, str]]:
        """Methods and paths."""
        lines = (line for sent in list(self._sent.values()) for line in REQUEST_LINE.findall(bytes(sent)))
        return [(method.decode(), path.decode()) for method, path in lines]

    def passes(self, client: socket.socket, data: bytes, *, is_reply: bool) -> bool:
        if self.is_cut:
            return False
        if not is_reply:
            self._sent[client] += data
        return True
