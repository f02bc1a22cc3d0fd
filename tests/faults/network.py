"""The relays between the nodes, and in front of S3, that break on demand."""

import random
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary, WeakSet

from bench.group import Node
from bench.relay import REQUEST_LINE, Relay

S3_FAULTS = ("503", "500", "reset", "lost reply", "stall")
S3_ERROR_CODES = {"503": "SlowDown", "500": "InternalError"}
STALL_SECONDS = 2


class Network:
    """Every node is reached through a relay, which asks the kernel which node a connection comes from."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.nodes: list[Node] = []
        # The names of caller and callee.
        self.cut: frozenset[tuple[str, str]] = frozenset()
        self.resets = False
        self.interrupted = 0

    def front(self, name: str, port: int) -> int:
        return self._stack.enter_context(_Gate(self, name, port)).port

    @contextmanager
    def partition(self, cut: set[tuple[str, str]], *, resets: bool) -> Iterator[None]:
        """Connections are either reset, or fall silent and deliver late what was sent meanwhile."""
        self.resets, self.cut = resets, frozenset(cut)
        try:
            yield
        finally:
            self.cut = frozenset()

    def caller(self, client: socket.socket) -> str:
        ends = (f":{client.getpeername()[1]:04X}", f":{client.getsockname()[1]:04X}")
        table = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
        sockets = {f"socket:[{row[9]}]" for row in table if (row[1][-5:], row[2][-5:]) == ends}
        return next((node.name for node in self.nodes if sockets & _open_files(node.service.pid)), "")


def _open_files(pid: int) -> set[str]:
    found = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            found.add(str(descriptor.readlink()))
    return found


class _Gate(Relay):
    def __init__(self, network: Network, name: str, port: int) -> None:
        super().__init__(port)
        self._network, self._name = network, name
        self._callers: WeakKeyDictionary[socket.socket, str] = WeakKeyDictionary()

    def passes(self, client: socket.socket, data: bytes, *, is_reply: bool) -> bool:
        network = self._network
        if not network.cut:
            return True
        if not self._callers.get(client):
            self._callers[client] = network.caller(client)
        while (self._callers[client], self._name) in network.cut:
            network.interrupted += 1
            if network.resets:
                return False
            time.sleep(0.1)
        return True


class FlakyS3(Relay):
    def __init__(self, port: int, seed: int) -> None:
        super().__init__(port)
        self.injected: Counter[str] = Counter()
        self._random = random.Random(seed)
        self._share = 0.0
        self._unanswered: WeakSet[socket.socket] = WeakSet()

    @contextmanager
    def failing(self, share: float) -> Iterator[None]:
        self._share = share
        try:
            yield
        finally:
            self._share = 0

    def passes(self, client: socket.socket, data: bytes, *, is_reply: bool) -> bool:
        if is_reply:
            return client not in self._unanswered
        if not self._share or not REQUEST_LINE.match(data) or self._random.random() >= self._share:
            return True
        fault = self._random.choice(S3_FAULTS)
        self.injected[fault] += 1
        if fault == "stall":
            time.sleep(STALL_SECONDS)
        elif fault == "lost reply":
            self._unanswered.add(client)
        elif code := S3_ERROR_CODES.get(fault):
            body = f"<Error><Code>{code}</Code></Error>"
            head = f"HTTP/1.1 {fault} {code}\r\nConnection: close\r\nContent-Length: {len(body)}"
            client.sendall(f"{head}\r\n\r\n{body}".encode())
        return fault in ("stall", "lost reply")
