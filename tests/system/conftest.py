"""A new database for each test, an S3 server, and clusters of separate roles."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from bench.data import Dataset
from bench.seaweedfs import Bucket, seaweedfs
from bench.server import Running
from bench.suites import TPCH
from tests.system.client import Connection, connect, new_database
from tests.system.roles import Cluster
from tests.system.wire import Wire, logged_in


@pytest.fixture
def warehouse(request: pytest.FixtureRequest) -> Running:
    """The server behind `dsn`, `db` and `wire`. A module overrides this to use another, or takes `ON_BOTH`."""
    running: Running = request.getfixturevalue(getattr(request, "param", "embedded"))
    return running


@pytest.fixture
def dsn(warehouse: Running) -> str:
    return new_database(warehouse.dsn)


@pytest.fixture
def db(dsn: str) -> Iterator[Connection]:
    with closing(connect(dsn)) as connection:
        yield connection


@pytest.fixture
def other(dsn: str) -> Iterator[Connection]:
    """A second connection to the same database."""
    with closing(connect(dsn)) as connection:
        yield connection


@pytest.fixture
def wire(dsn: str) -> Iterator[Wire]:
    with logged_in(dsn) as connection:
        yield connection


@pytest.fixture(scope="session")
def s3(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Bucket]:
    with seaweedfs(tmp_path_factory.mktemp("s3") / "seaweedfs") as bucket:
        yield bucket


@pytest.fixture
def bucket(s3: Bucket) -> Bucket:
    """An empty prefix."""
    return replace(s3, prefix=secrets.token_hex(8))


@pytest.fixture
def cluster(binary: Path, tmp_path: Path) -> Iterator[Cluster]:
    with ExitStack() as stack:
        yield Cluster(binary, tmp_path, stack)


@pytest.fixture(scope="session")
def tpch() -> Dataset:
    dataset = Dataset(TPCH, 0.01)
    dataset.generate()
    return dataset
