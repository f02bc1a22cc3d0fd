"""A temporary table belongs to one session."""

import pytest

from tests.system.client import ON_BOTH, Connection, column, connect, fails
from tests.system.concurrency import NO_HANG

pytestmark = [ON_BOTH, NO_HANG]


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute("CREATE TEMP TABLE t AS SELECT 1 AS n")


def test_another_session_cannot_see_it(other: Connection) -> None:
    for sql in ("SELECT * FROM t", "SELECT * FROM pg_temp.t", "INSERT INTO t VALUES (2)", "DROP TABLE t"):
        with fails("42P01"):
            other.execute(sql)


def test_two_sessions_may_use_one_name(db: Connection, other: Connection) -> None:
    db.execute("BEGIN; UPDATE t SET n = 2")
    other.execute("CREATE TEMP TABLE t AS SELECT 10 AS n; UPDATE t SET n = n + 1")
    db.execute("COMMIT")
    assert [column(each, "SELECT n FROM t") for each in (db, other)] == [[2], [11]]


def test_it_hides_a_permanent_table_from_its_session_alone(db: Connection, other: Connection) -> None:
    other.execute("CREATE TABLE t AS SELECT 10 AS n")
    assert [column(db, f"SELECT n FROM {name}") for name in ("t", "pg_temp.t", "public.t")] == [[1], [1], [10]]
    assert column(other, "SELECT n FROM t") == [10]
    db.execute("DROP TABLE t")
    assert column(db, "SELECT n FROM t") == [10]


def test_it_ends_with_its_session(dsn: str, db: Connection) -> None:
    db.close()
    with connect(dsn) as successor:
        with fails("42P01"):
            successor.execute("SELECT * FROM t")
        successor.execute("CREATE TEMP TABLE t (n int)")
        assert column(successor, "SELECT n FROM t") == []


def test_discard_all_drops_it(db: Connection) -> None:
    db.execute("DISCARD ALL")
    with fails("42P01"):
        db.execute("SELECT * FROM t")
