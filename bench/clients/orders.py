"""The table that clients write and read. DuckDB makes its rows, and so knows what must come back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from bench.compare import Row
from bench.data import sql_string
from bench.errors import BenchError

# Each column's type, and its value in row `i`.
COLUMNS = {
    "id": ("bigint", "i"),
    "customer": ("integer", "hash(i, 1) % 1000000"),
    "placed_at": ("timestamp", "timestamp '2030-01-01' + to_seconds(i * 3 + (hash(i, 2) % 60)::int)"),
    "amount": ("numeric(12, 2)", "(hash(i, 3) % 500000)::int * 0.01"),
    "weight": ("double precision", "(hash(i, 4) % 100000) / 1000"),
    "is_gift": ("boolean", "hash(i, 5) % 10 = 0"),
    "status": ("text", "['placed', 'paid', 'shipped', 'returned'][1 + (hash(i, 6) % 4)::int]"),
    "coupon": ("text", "CASE WHEN hash(i, 7) % 4 > 0 THEN left(md5(i::text), 12) END"),
}
DEFINITIONS = ", ".join(f"{name} {sql_type}" for name, (sql_type, _) in COLUMNS.items())
CHECKSUM = (
    "count(*), sum(id), sum(customer), max(placed_at), sum(amount), max(weight), sum(is_gift::int),"
    " sum(length(status)), count(coupon), max(coupon)"
)
# Comparing every value of a DataFrame would take longer than fetching it.
SAMPLE_EVERY = 101


@dataclass(frozen=True)
class Orders:
    count: int

    def rows(self) -> list[Row]:
        with duckdb.connect() as db:
            return db.execute(self._query()).fetchall()

    def write_csv(self, path: Path) -> None:
        with duckdb.connect() as db:
            db.execute(f"SET enable_progress_bar = false; COPY ({self._query()}) TO {sql_string(path)} (HEADER false)")

    def checksum(self) -> list[Row]:
        with duckdb.connect() as db:
            return db.execute(f"SET enable_progress_bar = false; SELECT {CHECKSUM} FROM ({self._query()})").fetchall()

    def check_frame(self, frame: Any, source: str) -> None:
        """Every id must be there, and a sample of the rows must be right in every column."""
        import pyarrow

        ids = frame["id"]
        if len(frame) != self.count or not ids.is_unique or (ids.min(), ids.max()) != (0, self.count - 1):
            raise BenchError(f"{source} did not give each of the {self.count} ids once")
        sample = pyarrow.Table.from_pandas(frame[ids % SAMPLE_EVERY == 0].sort_values("id"), preserve_index=False)
        with duckdb.connect() as db:
            expected = db.execute(self._query(SAMPLE_EVERY)).fetchall()
        for found, row in zip(sample.to_pylist(), expected, strict=True):
            if found != dict(zip(COLUMNS, row, strict=True)):
                raise BenchError(f"{source} gave {found} for {row}")

    def _query(self, step: int = 1) -> str:
        values = ", ".join(f"({value})::{sql_type} AS {name}" for name, (sql_type, value) in COLUMNS.items())
        return f"SELECT {values} FROM range(0, {self.count}, {step}) AS numbers (i)"
