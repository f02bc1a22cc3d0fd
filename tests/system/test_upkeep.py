"""Compaction and reclustering, on request and in the background."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass

import pytest

from bench.server import Running
from tests.system.client import ON_BOTH, Connection, column, connect, eventually, fails, new_database, rows, value
from tests.system.concurrency import NO_HANG, clients, finished
from tests.system.past import commit_each, files, ordered, version, versions
from tests.system.plans import explain

SMALL_FILES = 8
# Enough for a file's deleted rows to be worth folding in, and for a key to be worth choosing.
MANY_ROWS = 200_000
EDITS = [
    "UPDATE t SET n = n + 1 WHERE k = 0",
    "MERGE INTO t USING (VALUES (0)) AS s (k) ON t.k = s.k WHEN MATCHED THEN UPDATE SET n = n + 1",
    "WITH gone AS (DELETE FROM t WHERE k = 0 RETURNING n) INSERT INTO t SELECT 0, n + 1 FROM gone",
]


@dataclass(frozen=True)
class Busy:
    db: Connection
    # Each gives how many times it inserted a row and added one to row 0.
    writers: list[Future[int]]
    stop: threading.Event


@pytest.fixture(scope="module", autouse=True)
def busy(embedded: Running) -> Iterator[Busy]:
    """A table that never falls quiet. Upkeep takes seconds to come to one, so it is written during the other tests."""
    dsn, stop = new_database(embedded.dsn), threading.Event()

    def write(writer: Connection, number: int) -> int:
        done = 0
        while number < len(EDITS) and not stop.wait(0.2):
            commit_each(writer, f"INSERT INTO t VALUES ({1 + number + done * len(EDITS)}, 0)", EDITS[number])
            done += 1
        return done

    with closing(connect(dsn)) as db:
        db.execute("CREATE TABLE t (k int PRIMARY KEY, n int) CLUSTER BY (k); INSERT INTO t VALUES (0, 0)")
        writers = clients(dsn, write)
        yield Busy(db, writers, stop)
        stop.set()
        wait(writers)


def layout(db: Connection, table: str, columns: str) -> list[tuple[object, ...]]:
    return rows(db, f"SELECT {columns} FROM system.micro_partitions WHERE table_name = '{table}' ORDER BY 1")


def insert_singly(db: Connection, table: str) -> None:
    commit_each(db, *(f"INSERT INTO {table} VALUES ({k})" for k in range(SMALL_FILES)))


@ON_BOTH
def test_optimize_changes_files_and_nothing_else(db: Connection) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY, v text) DISTRIBUTED BY (k) CLUSTER BY (k)")
    commit_each(db, *(f"INSERT INTO t VALUES ({k}, 'a'), ({k + 10}, 'b')" for k in range(3)))
    commit_each(db, "DELETE FROM t WHERE k IN (0, 12)", "ALTER TABLE t ADD w int DEFAULT 7")
    before = ordered(db, "t"), versions(db, "t"), ordered(db, "t AT (VERSION => 3)")
    db.execute("OPTIMIZE t")
    assert layout(db, "t", "rows, deleted_rows, cluster_min, cluster_max") == [(4, 0, "1", "11")]
    assert (ordered(db, "t"), versions(db, "t"), ordered(db, "t AT (VERSION => 3)")) == before
    assert ordered(db, f"t CHANGES (SINCE VERSION => {version(db, 't')})") == []
    assert rows(db, "SELECT min(k), max(k), count(w) FROM t") == [(1, 11, 4)]
    with fails("23505"):
        db.execute("INSERT INTO t VALUES (1, 'again')")

    tidy = files(db, "t")
    db.execute("OPTIMIZE TABLE t")
    assert files(db, "t") == tidy


def test_optimize_keeps_partitions_apart(db: Connection) -> None:
    db.execute("CREATE TABLE t (k int) PARTITION BY (k % 2)")
    commit_each(db, "INSERT INTO t VALUES (1), (2)", "INSERT INTO t VALUES (3), (4), (5)", "OPTIMIZE t")
    assert layout(db, "t", "rows") == [(2,), (3,)]


def test_optimize_is_part_of_its_transaction(db: Connection) -> None:
    commit_each(db, "CREATE TABLE t AS SELECT 1 AS k", "INSERT INTO t VALUES (2)")
    before = files(db, "t")
    commit_each(db, "BEGIN", "OPTIMIZE t", "ROLLBACK")
    assert files(db, "t") == before
    commit_each(db, "BEGIN", "INSERT INTO t VALUES (3)", "OPTIMIZE t", "DELETE FROM t WHERE k = 1", "COMMIT")
    assert ordered(db, "t") == [(2,), (3,)]
    assert ordered(db, "t CHANGES (SINCE VERSION => 2)") == [(1, "delete"), (3, "insert")]


def test_a_kept_snapshot_can_change_rows_that_have_moved(db: Connection, other: Connection) -> None:
    commit_each(db, "CREATE TABLE t AS SELECT 1 AS k", "INSERT INTO t VALUES (2)")
    commit_each(db, "BEGIN ISOLATION LEVEL REPEATABLE READ", "TABLE t")
    other.execute("OPTIMIZE t")
    commit_each(db, "DELETE FROM t WHERE k = 1", "COMMIT")
    assert ordered(other, "t") == [(2,)]


@pytest.fixture(scope="module")
def untidy(embedded: Running) -> Iterator[Connection]:
    """A table for each test below, so that they wait for the background together."""
    with closing(connect(new_database(embedded.dsn))) as db:
        # Compaction leaves a cached answer valid, in the order that it had.
        db.execute("SET use_result_cache = off")
        db.execute(
            "CREATE TABLE suspended (k int); ALTER TABLE suspended SUSPEND RECLUSTER; CREATE TABLE small (k int)"
        )
        insert_singly(db, "suspended")
        insert_singly(db, "small")
        scattered = f"SELECT k, k * 7919 % {MANY_ROWS} AS x FROM generate_series(1, {MANY_ROWS}) AS s (k)"
        commit_each(
            db,
            f"CREATE TABLE holed AS {scattered}",
            "CREATE TABLE rekeyed CLONE holed; CREATE TABLE auto CLONE holed; CREATE TABLE nicked CLONE holed",
            "DELETE FROM nicked WHERE k = 1",
            "DELETE FROM holed WHERE k % 2 = 0",
            "ALTER TABLE rekeyed CLUSTER BY (x)",
            "ALTER TABLE auto CLUSTER BY AUTO",
        )
        for low in range(4):
            db.execute(f"SELECT sum(k) FROM auto WHERE x BETWEEN {low} AND {low + 100} AND k > 5")
        yield db


def test_small_files_are_merged_unless_that_is_suspended(untidy: Connection) -> None:
    eventually(lambda: len(files(untidy, "small")) == 1, "the small files are merged")
    assert ordered(untidy, "small") == [(k,) for k in range(SMALL_FILES)]
    assert version(untidy, "small") == 1 + SMALL_FILES
    # It fell quiet first, and so would have been first.
    assert len(files(untidy, "suspended")) == SMALL_FILES
    untidy.execute("ALTER TABLE suspended RESUME RECLUSTER")
    eventually(lambda: len(files(untidy, "suspended")) == 1, "upkeep is resumed")


def test_deleted_rows_are_folded_in_once_they_are_many(untidy: Connection) -> None:
    eventually(lambda: value(untidy, "SELECT sum(deleted_rows) FROM system.micro_partitions") == 1, "one is left")
    assert rows(untidy, "SELECT count(*), min(k % 2) FROM holed") == [(MANY_ROWS // 2, 1)]
    assert value(untidy, "SELECT count(*) FROM holed AT (VERSION => 1)") == MANY_ROWS


def is_sorted_by_x(db: Connection, table: str) -> bool:
    return column(db, f"SELECT x FROM {table} WHERE x < 1000") == list(range(1000))


def test_a_new_cluster_key_is_applied(untidy: Connection) -> None:
    eventually(lambda: is_sorted_by_x(untidy, "rekeyed"), "it is sorted")
    assert versions(untidy, "rekeyed") == [1]
    assert value(untidy, "SELECT clustering_depth FROM system.tables WHERE table_name = 'rekeyed'") == 1
    assert "partitions: 1 of" in explain(untidy, "SELECT * FROM rekeyed WHERE x = 5")


def test_auto_chooses_the_column_whose_filters_drop_most(untidy: Connection) -> None:
    key = "SELECT cluster_by FROM system.tables WHERE table_name = 'auto'"
    eventually(lambda: value(untidy, key) != "AUTO", "a key is chosen")
    assert value(untidy, key) == "AUTO (x)"
    eventually(lambda: is_sorted_by_x(untidy, "auto"), "it is sorted")


@NO_HANG
def test_background_work_fails_no_write_and_loses_none(busy: Busy) -> None:
    merged = "SELECT count(*) FROM system.micro_partitions WHERE rows > 1"
    eventually(lambda: value(busy.db, merged), "files are merged while they are written")
    busy.stop.set()
    done = sum(finished(writer) for writer in busy.writers)
    assert rows(busy.db, "SELECT count(*), count(DISTINCT k), sum(n) FROM t") == [(done + 1, done + 1, done)]
