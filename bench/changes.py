"""Shows that changing a few rows of a large table costs little, and so does enforcing its key.

TPC-H's lineitem is loaded twice, without and with a primary key, each time into a new warehouse. A MERGE and some
one-row UPDATEs follow, and then the table is compared with what DuckDB expects. The limits apply to the keyed table.
"""

import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from bench import cache
from bench.compare import Row
from bench.data import Dataset, sql_string
from bench.engines.duckdb import attach_parquet, connect
from bench.errors import BenchError
from bench.loading import columns, create_stage, definitions
from bench.server import Server, Session

ROWS_PER_SCALE = 6_000_000
MERGED_ROWS = 100_000
UPDATES = 21
MERGE_SHARE_ALLOWED = 0.02
UPDATE_SECONDS_ALLOWED = 0.05
KEY_SHARE_ALLOWED = 0.3

KEY = "l_orderkey, l_linenumber"
# Weighted by the key, so that a change to the wrong row shows.
CHECKSUM = "count(*), sum(l_orderkey), sum(l_quantity), sum(l_quantity * (l_orderkey % 1009 + l_linenumber))"


@dataclass(frozen=True)
class Workload:
    dataset: Dataset
    staging: Path
    # Spread evenly over the table. The first line of each is updated.
    orders: list[int]
    checksum: list[Row]


@dataclass(frozen=True)
class Timings:
    load_seconds: float
    merge_seconds: float
    first_update_seconds: float
    median_update_seconds: float

    def __str__(self) -> str:
        return (
            f"load {self.load_seconds:.2f} s, MERGE {self.merge_seconds * 1000:.1f} ms, one-row UPDATE"
            f" {self.first_update_seconds * 1000:.1f} ms at first and {self.median_update_seconds * 1000:.1f} ms"
            " in the median"
        )


def check_changes(dataset: Dataset, binary: Path, memory_limit_bytes: int) -> bool:
    def timings(*, has_key: bool) -> Timings:
        with (
            cache.scratch() as folder,
            Server(binary, folder, memory_limit_bytes).start() as session,
        ):
            measured = time_changes(session, workload, has_key=has_key)
        print(f"{'with' if has_key else 'without'} a primary key: {measured}", flush=True)
        return measured

    with cache.scratch() as scratch:
        workload = prepare(dataset, scratch, memory_limit_bytes)
        plain, keyed = timings(has_key=False), timings(has_key=True)

    merge_share = keyed.merge_seconds / keyed.load_seconds
    update_seconds = keyed.median_update_seconds
    key_share = keyed.load_seconds / plain.load_seconds - 1
    print(f"MERGE: {merge_share:.2%} of the load (limit {MERGE_SHARE_ALLOWED:.0%})")
    print(f"one-row UPDATE: {update_seconds * 1000:.1f} ms (limit {UPDATE_SECONDS_ALLOWED * 1000:.0f} ms)")
    print(f"primary key: {key_share:+.1%} on the load (limit {KEY_SHARE_ALLOWED:+.0%})")
    return (
        merge_share < MERGE_SHARE_ALLOWED and update_seconds < UPDATE_SECONDS_ALLOWED and key_share <= KEY_SHARE_ALLOWED
    )


def prepare(dataset: Dataset, folder: Path, memory_limit_bytes: int) -> Workload:
    """Writes the rows to merge into `folder`: the table's last rows changed, and as many that follow them."""
    print("computing the changes and their result with DuckDB", file=sys.stderr)
    staging = folder / "staging.parquet"
    with connect(":memory:", folder, memory_limit_bytes) as db:
        attach_parquet(db, dataset)
        db.execute(f"""
            CREATE TABLE recent AS FROM lineitem ORDER BY l_orderkey DESC, l_linenumber DESC LIMIT {MERGED_ROWS // 2}
        """)
        [(first, last)] = db.execute("SELECT min(l_orderkey), max(l_orderkey) FROM recent").fetchall()
        db.execute(f"""
            CREATE TABLE staging AS FROM recent;
            UPDATE staging SET l_quantity = l_quantity + 1;
            INSERT INTO staging SELECT * REPLACE (l_orderkey + {last - first + 1} AS l_orderkey) FROM recent;
            COPY staging TO {sql_string(staging)}
        """)
        spread = f"SELECT min(l_orderkey) FROM lineitem GROUP BY l_orderkey * {UPDATES} // {last + 1} ORDER BY 1"
        orders = [order for (order,) in db.execute(spread).fetchall()]
        checksum = db.execute(f"""
            SELECT {CHECKSUM} FROM (
                SELECT {KEY}, l_quantity + (l_orderkey IN {orders} AND l_linenumber = 1)::int AS l_quantity
                FROM (FROM lineitem ANTI JOIN staging USING ({KEY}) UNION ALL FROM staging)
            )
        """).fetchall()
    return Workload(dataset, staging, orders, checksum)


def time_changes(session: Session, workload: Workload, *, has_key: bool) -> Timings:
    source = workload.dataset.files["lineitem"]
    key = f", PRIMARY KEY ({KEY})" if has_key else ""
    session.execute_all(
        [
            create_stage(workload.dataset),
            f"CREATE STAGE changes URL = {sql_string(workload.staging.parent.as_uri() + '/')}",
            f"CREATE TABLE staging AS SELECT * FROM @changes/{workload.staging.name}",
            f"CREATE TABLE lineitem ({definitions(source)}{key}) CLUSTER BY ({KEY})",
        ]
    )
    cache.warm(source)
    load = session.seconds(f"COPY INTO lineitem FROM @src/{source.name}")
    merge = session.seconds(_merge(list(columns(source))))
    updates = [
        session.seconds(
            f"UPDATE lineitem SET l_quantity = l_quantity + 1 WHERE l_orderkey = {order} AND l_linenumber = 1"
        )
        for order in workload.orders
    ]
    if (found := session.execute(f"SELECT {CHECKSUM} FROM lineitem")) != workload.checksum:
        raise BenchError(f"the changed table differs from DuckDB's: expected {workload.checksum}, got {found}")
    return Timings(load, merge, updates[0], statistics.median(updates))


def _merge(names: list[str]) -> str:
    return f"""
        MERGE INTO lineitem t USING staging s ON t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber
        WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = s.{name}" for name in names if name not in KEY.split(", "))}
        WHEN NOT MATCHED THEN INSERT VALUES ({", ".join(f"s.{name}" for name in names)})
    """
