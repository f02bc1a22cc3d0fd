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
# These peers can also load their tables in the order of Staddle's cluster keys.
SORTED = {peer: f"{peer}-sorted" for peer in ("duckdb", "hyper", "chdb")}
ENGINES |= {twin: ENGINES[peer] for peer, twin in SORTED.items()}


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

    def __init__(self, setup: Setup, folder: Path, *, is_sorted: bool = False) -> None:
        self.setup = setup
        self.folder = folder
        self.sort_keys = setup.dataset.suite.cluster_keys if is_sorted else {}

    def order_by(self, table: str) -> str:
        return f" ORDER BY {self.sort_keys[table]}" if table in self.sort_keys else ""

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
    return engine(setup, folder, is_sorted=name in SORTED.values())


def with_sorted_twins(names: list[str], setup: Setup) -> list[str]:
    """Where Staddle's tables are clustered, each peer also gets a turn with its tables in that order."""
    if setup.layout == "plain" or not setup.dataset.suite.cluster_keys:
        return names
    return list(dict.fromkeys(each for name in names for each in (name, SORTED.get(name, name))))
