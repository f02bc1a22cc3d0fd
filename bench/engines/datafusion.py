"""Stock DataFusion on the Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager

from datafusion import RuntimeEnvBuilder, SessionContext

from bench.compare import Row
from bench.engines import Client, Engine, arrow
from bench.errors import QueryError


class DataFusion(Engine):
    @contextmanager
    def start(self, *, cold: bool = False) -> Iterator[Client]:
        runtime = RuntimeEnvBuilder().with_greedy_memory_pool(self.setup.memory_limit_bytes)
        context = SessionContext(runtime=runtime.with_temp_file_path(self.folder))
        # Otherwise 0.06 + 0.01 is a float just below 0.07, and filters lose rows.
        context.sql("SET datafusion.sql_parser.parse_float_as_decimal = true")
        for table, path in self.setup.dataset.files.items():
            context.register_parquet(table, path)

        def execute(sql: str) -> list[Row]:
            try:
                batches = context.sql(sql).collect()
            except Exception as error:  # It has no error class of its own.
                raise QueryError(str(error)) from None
            return arrow.rows(batches)

        yield Client.in_process(execute)

    def load_statements(self) -> list[str]:
        return []
