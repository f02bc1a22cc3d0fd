"""Rows on their way in. Each time includes the commit."""

import statistics
import time
from pathlib import Path

from bench.clients.orders import CHECKSUM, COLUMNS, DEFINITIONS, Orders
from bench.clients.pair import Pair, connect, judge_speedup
from bench.errors import BenchError
from bench.sizes import MIB, format_size

BATCH_ROWS = 10_000
BATCH_RUNS = 3
COPY_SPEEDUP = 2
BATCH_SPEEDUP = 0.5


def copy_in(pair: Pair, orders: Orders, scratch: Path) -> bool:
    """Leaves the table `orders` on both servers."""
    path = scratch / "orders.csv"
    orders.write_csv(path)
    expected, seconds = orders.checksum(), {}
    for system, dsn in pair.dsns.items():
        with connect(dsn) as db, path.open("rb") as file:
            db.execute(f"CREATE TABLE orders ({DEFINITIONS})")
            started = time.perf_counter()
            with db.cursor().copy("COPY orders FROM STDIN (FORMAT csv)") as copy:
                while chunk := file.read(MIB):
                    copy.write(chunk)
            seconds[system] = time.perf_counter() - started
            # Otherwise PostgreSQL would vacuum during a later measurement.
            db.execute("VACUUM ANALYZE orders")
            if (found := db.execute(f"SELECT {CHECKSUM} FROM orders").fetchall()) != expected:
                raise BenchError(f"{system} loaded other rows: expected {expected}, got {found}")
    what = f"COPY FROM STDIN, {orders.count:,} rows in {format_size(path.stat().st_size)} of CSV"
    is_met = judge_speedup(what, seconds, at_least=COPY_SPEEDUP)
    print("  rows a second: " + ", ".join(f"{system} {orders.count / each:,.0f}" for system, each in seconds.items()))
    return is_met


def insert_batch(pair: Pair, count: int) -> bool:
    rows, seconds = Orders(count).rows(), {}
    for system, dsn in pair.dsns.items():
        runs = []
        with connect(dsn) as db:
            for _ in range(BATCH_RUNS):
                db.execute(f"CREATE TABLE batch ({DEFINITIONS})")
                started = time.perf_counter()
                with db.transaction():
                    db.cursor().executemany(f"INSERT INTO batch VALUES ({', '.join(['%s'] * len(COLUMNS))})", rows)
                runs.append(time.perf_counter() - started)
                if db.execute("SELECT * FROM batch ORDER BY id").fetchall() != rows:
                    raise BenchError(f"{system} does not hold the rows that were inserted")
                db.execute("DROP TABLE batch")
        seconds[system] = statistics.median(runs)
    return judge_speedup(f"{count:,} INSERTs in one batch, median of {BATCH_RUNS}", seconds, at_least=BATCH_SPEEDUP)
