"""ClickHouse, embedded, on MergeTree tables in load order or sorted."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow
from chdb.session import Session

from bench.compare import Row
from bench.data import sql_string
from bench.engines import Client, Engine, arrow
from bench.errors import QueryError

# ClickHouse departs from standard SQL unless told otherwise.
STANDARD_MEANING = (
    "aggregate_functions_null_for_empty = 1, cast_keep_nullable = 1, group_by_use_nulls = 1, join_use_nulls = 1, "
    "except_default_mode = 'DISTINCT', intersect_default_mode = 'DISTINCT', union_default_mode = 'DISTINCT', "
    "joined_subquery_requires_alias = 0"
)


class ChDb(Engine):
    @contextmanager
    def start(self, *, cold: bool = False) -> Iterator[Client]:
        with closing(Session(str(self.folder / "clickhouse"))) as session:

            def execute(sql: str) -> list[Row]:
                try:
                    stream = session.query(sql, "ArrowStream").bytes()
                except RuntimeError as error:
                    raise QueryError(str(error)) from None
                return arrow.rows(pyarrow.ipc.open_stream(stream)) if stream else []

            execute("CREATE DATABASE IF NOT EXISTS bench")
            execute("USE bench")
            execute(f"SET max_memory_usage = {self.setup.memory_limit_bytes}, {STANDARD_MEANING}")
            execute("SET output_format_arrow_compression_method = 'none', use_query_condition_cache = 0")
            yield Client.in_process(execute)

    def load_statements(self) -> list[str]:
        statements = []
        for table, path in self.setup.dataset.files.items():
            # Merged now, and the old parts dropped, so that no merge competes with the queries.
            statements += [
                f"CREATE TABLE {table} ENGINE = MergeTree ORDER BY ({self.sort_keys.get(table, '')})"
                " SETTINGS old_parts_lifetime = 0, allow_nullable_key = 1"
                f" AS SELECT * FROM file({sql_string(path)}, Parquet)",
                f"OPTIMIZE TABLE {table} FINAL",
            ]
        return statements

    def stored_bytes(self) -> int:
        with self.start() as client:
            [(size,)] = client.execute("SELECT sum(bytes_on_disk) FROM system.parts WHERE active")
        return int(str(size))
