"""Measures what one commit, one worker and one file cost a coordinator, for docs/sizing.md."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from bench import cache
from bench.compare import Row
from bench.group import Group
from bench.server import Server
from bench.sizes import MIB

RUNS = 100
WRITERS = 16
WORKER_COUNTS = (1, 2, 4, 8)
FILES = 2000
COLUMNS = 16
SHUFFLING = "SELECT count(*) FROM (SELECT n % 100 FROM t GROUP BY 1) AS groups"


def print_costs(binary: Path) -> bool:
    with cache.scratch() as scratch:
        for coordinators in (1, 3):
            _commits(binary, scratch / f"group-{coordinators}", coordinators)
        for workers in WORKER_COUNTS:
            with Server(binary, scratch / f"workers-{workers}", 512 * MIB * workers, workers).start() as session:
                session.execute("CREATE TABLE t AS SELECT n FROM generate_series(1, 1000) AS s (n)")
                print(
                    f"a tiny query with one shuffle, {workers} workers: {_millis(session.connection, SHUFFLING):.2f} ms"
                )
        _files(binary, scratch / "files")
    return True


def _millis(db: psycopg.Connection[Row], sql: str, runs: int = RUNS) -> float:
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        db.execute(sql)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)


def _commits(binary: Path, folder: Path, coordinators: int) -> None:
    folder.mkdir()
    with ExitStack() as stack, ThreadPoolExecutor(WRITERS) as pool:
        group = Group(binary, folder, stack)
        last = group.found(coordinators)[-1]
        group.start_worker("worker")
        last.await_health()
        writers = [stack.enter_context(closing(last.connect())) for _ in range(WRITERS)]
        writers[0].execute("CREATE TABLE t (n int)")
        entry = _millis(writers[0], "COMMENT ON TABLE t IS 'changed'")
        insert, read = _millis(writers[0], "INSERT INTO t VALUES (1)"), _millis(writers[0], "SELECT 1")
        started = time.perf_counter()
        list(pool.map(lambda db: _millis(db, "INSERT INTO t VALUES (1)"), writers))
        rate = WRITERS * RUNS / (time.perf_counter() - started)
    print(
        f"{coordinators} coordinators: SELECT 1 {read:.2f} ms, a catalog commit {entry:.2f} ms,"
        f" a one-row INSERT {insert:.2f} ms, {rate:.0f} of those a second from {WRITERS} clients"
    )


def _files(binary: Path, folder: Path) -> None:
    values = ", ".join(f"n * {number} AS c{number}" for number in range(1, COLUMNS + 1))
    with Server(binary, folder, 4096 * MIB).start() as session:
        for table, files in (("one", 1), ("many", FILES)):
            session.execute(
                f"CREATE TABLE {table} PARTITION BY (c1) AS SELECT {values} FROM generate_series(1, {files}) AS s (n)"
            )
        one, many = (_millis(session.connection, f"SELECT * FROM {table} WHERE c1 = 1") for table in ("one", "many"))
    stored = [path for path in folder.rglob("tables/**/*") if path.is_file() and path.suffix != ".parquet"]
    sizes = sorted(path.stat().st_size for path in stored)
    print(
        f"each file of {COLUMNS} columns: {(many - one) * 1000 / FILES:.2f} microseconds to prune,"
        f" {(sizes[-1] - sizes[0]) / FILES:.0f} bytes of manifest"
    )
