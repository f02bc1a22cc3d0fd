"""Rows from the peers that answer in Arrow."""

from collections.abc import Iterable

import pyarrow

from bench.compare import Row


def rows(batches: Iterable[pyarrow.RecordBatch]) -> list[Row]:
    return [row for batch in batches for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)]
