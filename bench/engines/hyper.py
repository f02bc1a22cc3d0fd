"""Tableau's Hyper on its own format. The library runs the server as a child process."""

from collections.abc import Iterator
from contextlib import contextmanager

from tableauhyperapi import Connection, CreateMode, Date, HyperException, HyperProcess, Telemetry, Timestamp

from bench.compare import Row
from bench.data import sql_string
from bench.engines import Client, Engine
from bench.errors import QueryError
from bench.sizes import MIB


class Hyper(Engine):
    @contextmanager
    def start(self, *, cold: bool = False) -> Iterator[Client]:
        parameters = {"log_config": "", "memory_limit": f"{self.setup.memory_limit_bytes // MIB}m"}
        with (
            HyperProcess(Telemetry.DO_NOT_SEND_USAGE_DATA_TO_TABLEAU, parameters=parameters) as process,
            Connection(process.endpoint, self.folder / "bench.hyper", CreateMode.CREATE_IF_NOT_EXISTS) as connection,
        ):

            def execute(sql: str) -> list[Row]:
                try:
                    rows = connection.execute_list_query(sql)
                except HyperException as error:
                    raise QueryError(str(error)) from None
                return [tuple(map(_plain, row)) for row in rows]

            yield Client.in_process(execute)

    def load_statements(self) -> list[str]:
        return [
            f"CREATE TABLE {table} AS SELECT * FROM external({sql_string(path)}, FORMAT => 'parquet')"
            + self.order_by(table)
            for table, path in self.setup.dataset.files.items()
        ]


def _plain(value: object) -> object:
    if isinstance(value, Timestamp):
        return value.to_datetime()
    return value.to_date() if isinstance(value, Date) else value
