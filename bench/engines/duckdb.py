"""DuckDB, on its own format and on the Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb

from bench.compare import Row
from bench.data import Dataset, sql_string
from bench.engines import Client, Engine
from bench.errors import QueryError

FILE_NAME = "bench.duckdb"
# Where the two dialects read one text differently, the right answer is PostgreSQL's.
POSTGRESQL_MEANING = "SET integer_division = true; SET default_null_order = 'nulls_last_on_asc_first_on_desc'"


class DuckDb(Engine):
    @contextmanager
    def start(self, *, cold: bool = False) -> Iterator[Client]:
        with connect(str(self.folder / FILE_NAME), self.folder, self.setup.memory_limit_bytes) as connection:
            yield Client.in_process(partial(fetch, connection))

    def load_statements(self) -> list[str]:
        tables = _define("TABLE", self.setup.dataset)
        return [*(statement + self.order_by(table) for table, statement in tables.items()), "CHECKPOINT"]


class DuckDbOnParquet(Engine):
    @contextmanager
    def start(self, *, cold: bool = False) -> Iterator[Client]:
        with connect(":memory:", self.folder, self.setup.memory_limit_bytes) as connection:
            attach_parquet(connection, self.setup.dataset)
            yield Client.in_process(partial(fetch, connection))

    def load_statements(self) -> list[str]:
        return []


def connect(database: str, folder: Path, memory_limit_bytes: int) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        database,
        config={
            "autoinstall_known_extensions": False,
            "memory_limit": f"{memory_limit_bytes}B",
            "temp_directory": str(folder / "spill"),
        },
    )
    connection.execute(f"SET enable_progress_bar = false; {POSTGRESQL_MEANING}")
    return connection


def attach_parquet(connection: duckdb.DuckDBPyConnection, dataset: Dataset) -> None:
    for statement in _define("VIEW", dataset).values():
        connection.execute(statement)


def _define(kind: str, dataset: Dataset) -> dict[str, str]:
    files = dataset.files.items()
    return {table: f"CREATE {kind} {table} AS FROM read_parquet({sql_string(path)})" for table, path in files}


def fetch(connection: duckdb.DuckDBPyConnection, sql: str) -> list[Row]:
    try:
        return connection.execute(sql).fetchall()
    except duckdb.Error as error:
        raise QueryError(str(error)) from None
