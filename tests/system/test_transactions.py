"""What two connections see of each other's work."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.server import Running
from tests.system.client import Connection, column, connect, fails, rows, value
from tests.system.concurrency import NO_HANG, finished, waiting

pytestmark = NO_HANG

CONTENTS = "SELECT n FROM t ORDER BY n"


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute("CREATE TABLE t (n int)")


def test_rows_and_tables_appear_together_at_commit(db: Connection, other: Connection) -> None:
    db.execute("BEGIN; INSERT INTO t VALUES (1); CREATE TABLE u AS SELECT n + 1 AS n FROM t")
    assert rows(db, "SELECT * FROM t, u") == [(1, 2)]
    assert column(other, CONTENTS) == []
    with fails("42P01"):
        other.execute("SELECT * FROM u")
    db.execute("COMMIT")
    assert rows(other, "SELECT * FROM t, u") == [(1, 2)]


def test_rollback_undoes_rows_and_definitions(db: Connection) -> None:
    db.execute("INSERT INTO t VALUES (1)")
    db.execute("BEGIN; INSERT INTO t VALUES (2); DROP TABLE t; CREATE TABLE t (s text); ROLLBACK")
    assert column(db, CONTENTS) == [1]


def test_closing_the_connection_rolls_back(db: Connection, other: Connection) -> None:
    other.execute("BEGIN; INSERT INTO t VALUES (1)")
    other.close()
    db.execute("INSERT INTO t VALUES (2)")
    assert column(db, CONTENTS) == [2]


def test_a_failed_transaction_refuses_statements_and_cannot_commit(db: Connection) -> None:
    db.execute("BEGIN; INSERT INTO t VALUES (1)")
    with fails("42703"):
        db.execute("SELECT missing FROM t")
    with fails("25P02"):
        db.execute("SELECT 1")
    assert db.execute("COMMIT").statusmessage == "ROLLBACK"
    assert column(db, CONTENTS) == []


def test_a_savepoint_undoes_only_what_came_after_it(db: Connection, other: Connection) -> None:
    db.execute("BEGIN; INSERT INTO t VALUES (1); SAVEPOINT a; INSERT INTO t VALUES (2); SAVEPOINT b; DROP TABLE t")
    db.execute("ROLLBACK TO a")
    with fails("3B001"):
        db.execute("ROLLBACK TO b")
    db.execute("ROLLBACK TO a")
    db.execute("INSERT INTO t VALUES (3); RELEASE a")
    assert (column(db, CONTENTS), column(other, CONTENTS)) == ([1, 3], [])
    db.execute("COMMIT")
    assert column(other, CONTENTS) == [1, 3]


@pytest.mark.parametrize(("level", "seen"), [("READ COMMITTED", [1]), ("REPEATABLE READ", [])])
def test_the_level_decides_when_snapshots_are_taken(
    db: Connection, other: Connection, level: str, seen: list[int]
) -> None:
    db.execute(f"BEGIN ISOLATION LEVEL {level}")
    assert column(db, CONTENTS) == []
    other.execute("INSERT INTO t VALUES (1)")
    assert column(db, CONTENTS) == seen
    db.execute("INSERT INTO t VALUES (2)")
    assert column(db, CONTENTS) == [*seen, 2]
    db.execute("COMMIT")
    assert column(db, CONTENTS) == [1, 2]


def test_serializable_is_refused_not_faked(db: Connection) -> None:
    with fails("0A000", "SERIALIZABLE"):
        db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")


def test_a_read_only_transaction_cannot_write(db: Connection) -> None:
    db.execute("BEGIN READ ONLY")
    with fails("25006"):
        db.execute("INSERT INTO t VALUES (1)")


def test_rows_for_a_table_that_was_dropped_meanwhile_cannot_commit(db: Connection, other: Connection) -> None:
    db.execute("BEGIN; CREATE TABLE u (n int); INSERT INTO t VALUES (1)")
    other.execute("DROP TABLE t; CREATE TABLE t (n int)")
    with fails("40001"):
        db.execute("COMMIT")
    assert column(db, CONTENTS) == []
    with fails("42P01"):
        db.execute("SELECT * FROM u")


def test_concurrent_inserts_all_land_and_each_is_seen_whole(dsn: str, db: Connection) -> None:
    writers, inserts = 6, 10

    def write(writer: int) -> None:
        with connect(dsn) as own:
            for n in range(writer * inserts + 1, (writer + 1) * inserts + 1):
                own.execute(f"INSERT INTO t VALUES ({n}), ({-n})")

    with ThreadPoolExecutor(writers) as pool:
        writing = [pool.submit(write, writer) for writer in range(writers)]
        while not all(future.done() for future in writing):
            assert value(db, "SELECT coalesce(sum(n), 0) FROM t") == 0
        for future in writing:
            future.result()
    assert column(db, CONTENTS) == [n for n in range(-writers * inserts, writers * inserts + 1) if n]


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_truncate_does_not_remove_rows_committed_after_it(db: Connection, other: Connection, level: str) -> None:
    db.execute(f"BEGIN ISOLATION LEVEL {level}; INSERT INTO t VALUES (1); TRUNCATE t")
    insert = waiting(other, "INSERT INTO t VALUES (2)")
    db.execute("COMMIT")
    assert finished(insert) == "INSERT 0 1"
    assert column(db, CONTENTS) == [2]
