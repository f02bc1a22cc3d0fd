"""Shows that a one-month filter on a clustered table reads a small share of it from a cold cache."""

from pathlib import Path

from bench import cache
from bench.compare import difference
from bench.data import Dataset
from bench.errors import BenchError
from bench.loading import columns, create_stage
from bench.reference import reference_answers
from bench.server import Server
from bench.sizes import format_size

SHARE_ALLOWED = 0.05
LOAD = "CREATE TABLE lineitem CLUSTER BY (l_shipdate) AS SELECT * FROM @src/lineitem.parquet"
ONE_MONTH = "l_shipdate >= DATE '1995-03-01' AND l_shipdate < DATE '1995-04-01'"


def check_pruning(dataset: Dataset, binary: Path, memory_limit_bytes: int) -> bool:
    # Every column is read, so only skipped rows can make the share small.
    maxima = ", ".join(f"max({name})" for name in columns(dataset.files["lineitem"]))
    query = f"SELECT count(*), {maxima} FROM lineitem WHERE {ONE_MONTH}"
    answer = reference_answers(dataset, {1: query}, memory_limit_bytes)[1]

    with cache.scratch() as scratch:
        server = Server(binary, scratch, memory_limit_bytes)
        with server.start() as session:
            session.execute_all([create_stage(dataset), LOAD])
        stored_bytes = server.stored_bytes()
        server.drop_caches()
        with server.start() as session:
            profile = session.explain(query, "ANALYZE")
            rows = session.execute(query)

    if problem := difference(answer, rows):
        raise BenchError(f"the filter's answer differs from DuckDB's\n{problem}")
    read_bytes: int = profile["Bytes Read"]
    if read_bytes == 0 or stored_bytes == 0:
        raise BenchError(f"read {read_bytes} of {stored_bytes} bytes: the cache was not cold, or nothing was counted")
    share = read_bytes / stored_bytes
    print(f"read {format_size(read_bytes)} of {format_size(stored_bytes)}: {share:.2%} (limit {SHARE_ALLOWED:.0%})")
    return share < SHARE_ALLOWED
