"""PostgreSQL's protocol, message by message, for what drivers hide or would never send."""

import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from bench.processes import LOOPBACK
from tests.system.client import PATIENCE_SECONDS, connect

TEXT, BINARY = 0, 1


def message(kind: str, body: bytes = b"") -> bytes:
    return kind.encode() + struct.pack("!i", len(body) + 4) + body


def _strings(*texts: str) -> bytes:
    return b"".join(text.encode() + b"\0" for text in texts)


def fields(values: Sequence[bytes | None]) -> bytes:
    """A count, then each value after its length: the layout of parameters and of binary rows."""
    encoded = (struct.pack("!i", -1) if item is None else struct.pack("!i", len(item)) + item for item in values)
    return struct.pack("!h", len(values)) + b"".join(encoded)


def startup(user: str = "staddle") -> bytes:
    return message("", struct.pack("!hh", 3, 0) + _strings("user", user, "database", "staddle", ""))


def query(sql: str) -> bytes:
    return message("Q", _strings(sql))


def parse(sql: str, name: str = "", oids: Sequence[int] = ()) -> bytes:
    return message("P", _strings(name, sql) + struct.pack(f"!h{len(oids)}i", len(oids), *oids))


def bind(
    *values: bytes | None, statement: str = "", portal: str = "", sent_as: int = TEXT, results: Sequence[int] = ()
) -> bytes:
    formats = struct.pack(f"!h{len(results)}h", len(results), *results)
    return message("B", _strings(portal, statement) + struct.pack("!hh", 1, sent_as) + fields(values) + formats)


def describe(kind: str, name: str = "") -> bytes:
    return message("D", _strings(kind + name))


def close(kind: str, name: str = "") -> bytes:
    return message("C", _strings(kind + name))


def execute(portal: str = "", limit: int = 0) -> bytes:
    return message("E", _strings(portal) + struct.pack("!i", limit))


def statement(sql: str) -> bytes:
    return parse(sql) + bind() + execute()


COPY_HEADER, COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), struct.pack("!h", -1)
SYNC, FLUSH = message("S"), message("H")


@dataclass(frozen=True)
class Reply:
    messages: list[tuple[str, bytes]]

    def bodies(self, kind: str) -> list[bytes]:
        return [body for found, body in self.messages if found == kind]

    @property
    def kinds(self) -> str:
        return "".join(kind for kind, _ in self.messages)

    @property
    def tags(self) -> list[str]:
        return [body[:-1].decode() for body in self.bodies("C")]

    @property
    def sqlstates(self) -> list[str]:
        return [field[1:].decode() for body in self.bodies("E") for field in body.split(b"\0") if field[:1] == b"C"]

    @property
    def rows(self) -> list[list[bytes | None]]:
        return [list(_values(body[2:])) for body in self.bodies("D")]

    @property
    def parameter_oids(self) -> list[int]:
        [body] = self.bodies("t")
        return [oid for (oid,) in struct.iter_unpack("!i", body[2:])]


def _values(rest: bytes) -> Iterator[bytes | None]:
    while rest:
        length = int.from_bytes(rest[:4], signed=True)
        yield None if length < 0 else rest[4 : 4 + length]
        rest = rest[4 + max(length, 0) :]


class Wire:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.socket.settimeout(PATIENCE_SECONDS)
        self._input = connected.makefile("rb")

    def ask(self, *messages: bytes, until: str = "Z") -> Reply:
        """Reads through the first message of the kind `until`, or to the end of the connection."""
        received: list[tuple[str, bytes]] = []
        with suppress(ConnectionError):
            self.socket.sendall(b"".join(messages))
        with suppress(ConnectionError):
            while header := self._input.read(5):
                kind, body = chr(header[0]), self._input.read(int.from_bytes(header[1:]) - 4)
                if kind not in "NS":  # Notices and settings may come at any time.
                    received.append((kind, body))
                if kind in until:
                    break
        return Reply(received)

    def hang_up(self) -> Reply:
        """Stops sending, and reads until the server has closed its side too."""
        with suppress(OSError):  # It may have done so already.
            self.socket.shutdown(socket.SHUT_WR)
        return self.ask(until="")

    def close(self) -> None:
        self._input.close()
        self.socket.close()


def before_login(port: int) -> closing[Wire]:
    return closing(Wire(socket.create_connection((LOOPBACK, port))))


@contextmanager
def logged_in(dsn: str) -> Iterator[Wire]:
    """libpq logs in, then hands over its socket."""
    with (
        closing(connect(dsn, sslmode="disable", gssencmode="disable")) as db,
        closing(Wire(socket.socket(fileno=socket.dup(db.fileno())))) as wire,
    ):
        yield wire
