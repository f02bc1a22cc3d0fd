"""Staddle, as a user meets it: the binary, through the PostgreSQL wire."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.engines import Client, Engine
from bench.loading import load_statements
from bench.server import Server


class Staddle(Engine):
    @property
    def _server(self) -> Server:
        return Server(self.setup.binary, self.folder, self.setup.memory_limit_bytes, self.setup.workers)

    @contextmanager
    def start(self, *, cold: bool = False) -> Iterator[Client]:
        if cold:
            self._server.drop_caches()
        with self._server.start() as session:
            yield Client(session.execute, session.service.pid)

    def load_statements(self) -> list[str]:
        return load_statements(self.setup.dataset, self.setup.layout)

    def stored_bytes(self) -> int:
        return self._server.stored_bytes()
