"""Rows from the peers that answer in Arrow."""

from collections.abc import Iterable

import pyarrow

from bench.compare import Row


def rows(batches: Iterable[pyarrow.RecordBatch]) -> list[Row]:
    return [row for batch in batches for row in zip(*map(_values, batch.columns), strict=True)]


def _values(column: pyarrow.Array) -> list[object]:
    # ClickHouse has no timestamp without a zone, and gives those of the files UTC.
    is_timestamp = pyarrow.types.is_timestamp(column.type)
    return list((column.cast(pyarrow.timestamp("us")) if is_timestamp else column).to_pylist())
