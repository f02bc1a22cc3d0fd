"""A new database for each module, on the shared server."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from bench.processes import LOOPBACK
from bench.server import Running
from tests.clients.shop import create
from tests.system.client import Connection, connect, new_database


@dataclass(frozen=True)
class Warehouse:
    host: str
    port: int
    flight_port: int
    user: str
    password: str
    database: str

    def url(self, scheme: str = "postgresql") -> str:
        return f"{scheme}://{self.user}:{quote(self.password, safe='')}@{self.host}:{self.port}/{self.database}"


@pytest.fixture(scope="module")
def warehouse(embedded: Running) -> Warehouse:
    assert embedded.flight_port is not None
    login = conninfo_to_dict(new_database(embedded.dsn))
    user, database = str(login["user"]), str(login["dbname"])
    return Warehouse(LOOPBACK, embedded.port, embedded.flight_port, user, embedded.password, database)


@pytest.fixture(scope="module")
def db(warehouse: Warehouse) -> Iterator[Connection]:
    """A connection beside the client's, to prepare what it reads and to check what it wrote."""
    with closing(connect(warehouse.url())) as connection:
        yield connection


@pytest.fixture(scope="module")
def shop(db: Connection) -> None:
    create(db)
