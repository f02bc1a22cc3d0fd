"""The warehouses that tests share. A test that stops or harms a server starts one of its own."""

import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench import cache
from bench.server import Running, Server
from bench.sizes import MIB

WORKER_MEMORY_BYTES = 1024 * MIB


def pytest_configure() -> None:
    # As on Ctrl-C, the run ends and the fixtures stop their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def binary() -> Path:
    path = Path(os.environ.get("STADDLE_BINARY") or cache.binary("debug")).resolve()
    assert os.access(path, os.X_OK), f"{path} is not a program: build it, or name another in STADDLE_BINARY"
    return path


@pytest.fixture(scope="session")
def embedded(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Running]:
    with Server(binary, tmp_path_factory.mktemp("embedded"), WORKER_MEMORY_BYTES).launch() as running:
        yield running


@pytest.fixture(scope="session")
def three_workers(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Running]:
    with Server(binary, tmp_path_factory.mktemp("three_workers"), 3 * WORKER_MEMORY_BYTES, 3).launch() as running:
        yield running
