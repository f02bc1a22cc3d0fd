"""A `staddle start` process and a connection to it."""

import http.client
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg.rows import dict_row

from bench.compare import Row
from bench.errors import BenchError, QueryError
from bench.processes import LOOPBACK, Service, free_ports
from bench.seaweedfs import Bucket
from bench.sizes import MIB, folder_bytes


@dataclass(frozen=True)
class Running:
    """A coordinator's process and how to reach it."""

    service: Service
    port: int
    http_port: int
    password: str
    flight_port: int | None = None

    @property
    def dsn(self) -> str:
        return f"postgresql://staddle:{quote(self.password, safe='')}@{LOOPBACK}:{self.port}/staddle"


@dataclass(frozen=True)
class Session:
    service: Service
    url: str
    connection: psycopg.Connection[Row]

    def execute(self, sql: str) -> list[Row]:
        try:
            cursor = self.connection.execute(sql)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            message = f"{error.sqlstate or type(error).__name__}: {error}"
            if self.connection.broken:
                raise BenchError(f"{message}\nin: {sql}\n{self.service.log_tail()}") from None
            raise QueryError(message) from None

    def execute_all(self, statements: list[str]) -> None:
        for statement in statements:
            try:
                self.execute(statement)
            except QueryError as error:
                raise QueryError(f"{error}\nin: {statement}") from None

    def seconds(self, sql: str) -> float:
        started = time.perf_counter()
        self.execute_all([sql])
        return time.perf_counter() - started

    def explain(self, sql: str, *options: str) -> dict[str, Any]:
        [(explained,)] = self.execute(f"EXPLAIN ({', '.join([*options, 'FORMAT JSON'])}) {sql}")
        # The driver has parsed it already if the column's type is json.
        [root] = explained if isinstance(explained, list) else json.loads(str(explained))
        return dict(root)

    def another(self) -> AbstractContextManager["Session"]:
        return open_session(self.service, self.url)

    def await_workers(self, warehouse: str, count: int) -> None:
        def has_them() -> bool:
            listed = self.connection.cursor(row_factory=dict_row).execute("SHOW WAREHOUSES")
            return any((row["name"], row["running_workers"]) == (warehouse, count) for row in listed)

        self.service.wait_until(has_them)


@contextmanager
def open_session(service: Service, dsn: str) -> Iterator[Session]:
    """One that is fit for timing."""
    try:
        # Never prepared, so that a repeated query is sent and planned like the first.
        connection = psycopg.connect(dsn, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        raise BenchError(f"{error}\n{service.log_tail()}") from None
    with closing(connection):
        session = Session(service, dsn, connection)
        session.execute_all(["SET use_result_cache = off"])
        yield session


@dataclass(frozen=True)
class Server:
    """A warehouse kept in `folder`. It can be started any number of times."""

    binary: Path
    folder: Path
    memory_limit_bytes: int
    workers: int | None = None
    bucket: Bucket | None = None
    flags: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def data_dir(self) -> Path:
        return self.folder / "data"

    @property
    def catalog(self) -> Path:
        return self.data_dir / "catalog.redb"

    def cloned(self, folder: Path) -> "Server":
        """A copy of a stopped warehouse on a local bucket. Stored files never change, so they are only linked."""
        clone = replace(self, folder=folder)
        shutil.copytree(self.data_dir / "bucket", clone.data_dir / "bucket", copy_function=os.link)
        shutil.copy(self.catalog, clone.catalog)
        shutil.copy(self.folder / "password", folder)
        return clone

    def stored_bytes(self) -> int:
        return self.bucket.stored_bytes() if self.bucket else folder_bytes(self.data_dir / "bucket")

    def drop_caches(self) -> None:
        if (self.data_dir / "workers").exists():
            shutil.rmtree(self.data_dir / "workers")

    @contextmanager
    def launch(self) -> Iterator[Running]:
        if not os.access(self.binary, os.X_OK):
            raise BenchError(f"{self.binary} is not a program: build it, or name another with --binary")
        self.folder.mkdir(parents=True, exist_ok=True)
        port, http_port, flight_port = free_ports(3)
        password = self.password()
        settings = {**(self.bucket.environment if self.bucket else {}), **self.variables, "STADDLE_PASSWORD": password}
        command = self._command(port, http_port, flight_port)
        with Service(command, environment(settings), self.folder / "staddle.log") as service:
            service.wait_until(lambda: healthy(http_port))
            yield Running(service, port, http_port, password, flight_port)

    @contextmanager
    def start(self) -> Iterator[Session]:
        with self.launch() as running, open_session(running.service, running.dsn) as session:
            yield session

    def _command(self, port: int, http_port: int, flight_port: int) -> list[str]:
        # Staddle's limit is per worker; together they get what one peer gets.
        limit_mib = self.memory_limit_bytes // (self.workers or 1) // MIB
        flags = {
            "--data-dir": self.data_dir,
            "--port": port,
            "--http-port": http_port,
            "--flight-port": flight_port,
            "--workers": self.workers,
            "--storage": self.bucket.url if self.bucket else None,
            "--memory-limit": f"{limit_mib}MiB",
        }
        words = [str(word) for flag, value in flags.items() if value is not None for word in (flag, value)]
        return [str(self.binary), "start", *words, *self.flags]

    def password(self) -> str:
        """Kept, because the catalog remembers the password of its first start."""
        path = self.folder / "password"
        if not path.exists():
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(16))
        return path.read_text()


def environment(settings: dict[str, str]) -> dict[str, str]:
    # Inherited settings could point the server at somebody's real bucket.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("STADDLE_", "AWS_"))}
    return {**inherited, **settings, "NO_PROXY": LOOPBACK}


def healthy(http_port: int) -> bool:
    with closing(http.client.HTTPConnection(LOOPBACK, http_port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
