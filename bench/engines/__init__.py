"""The engines under test, behind one interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from bench.compare import Row
from bench.data import Dataset
from bench.sizes import folder_bytes

# Named, not imported: a process loads only the library whose memory it measures.
ENGINES = {
    "staddle": "bench.engines.staddle:Staddle",
    "duckdb": "bench.engines.duckdb:DuckDb",
    "duckdb-parquet": "bench.engines.duckdb:DuckDbOnParquet",
    "datafusion": "bench.engines.datafusion:DataFusion",
    "hyper": "bench.engines.hyper:Hyper",
    "chdb": "bench.engines.chdb:ChDb",
}


@dataclass(frozen=True)
class Setup:
    """What every engine is given. The last three fields concern Staddle alone."""

    dataset: Dataset
    memory_limit_bytes: int
    binary: Path
    layout: str
    workers: int | None


@dataclass(frozen=True)
class Client:
    """A running engine. `execute` fetches every row or raises QueryError; `pid` and its children hold the memory."""

    execute: Callable[[str], list[Row]]
    pid: int

    @staticmethod
    def in_process(execute: Callable[[str], list[Row]]) -> "Client":
        return Client(execute, os.getpid())


class Engine(ABC):
    """A database kept in `folder`."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        self.setup = setup
        self.folder = folder

    @abstractmethod
    def start(self, *, cold: bool = False) -> AbstractContextManager[Client]:
        """Starts with nothing cached in memory and, if `cold`, no cache of its own on disk either."""

    @abstractmethod
    def load_statements(self) -> list[str]:
        """Empty for an engine that queries the Parquet files in place."""

    def stored_bytes(self) -> int:
        return folder_bytes(self.folder if self.load_statements() else self.setup.dataset.folder)


def create(name: str, setup: Setup, folder: Path) -> Engine:
    engine: type[Engine] = resolve_name(ENGINES[name])
    return engine(setup, folder)
