"""Generated SQL: what is merely large runs on three workers, and what is absurdly deep is refused."""

import pytest

from bench.server import Running
from tests.system.client import Connection, copy_in, fails, rows, value

DEPTH = 50_000
TOO_DEEP = {
    "parentheses": "SELECT " + "(" * DEPTH + "1" + ")" * DEPTH,
    "10,000 parentheses": "SELECT " + "(" * 10_000 + "1" + ")" * 10_000,
    "subqueries": "SELECT * FROM (" * DEPTH + "SELECT 1" + ") AS s" * DEPTH,
    "calls": "SELECT " + "abs(" * DEPTH + "1" + ")" * DEPTH,
    "cases": "SELECT " + "CASE WHEN true THEN " * DEPTH + "1" + " END" * DEPTH,
    "negations": "SELECT " + "NOT " * 5000 + "true",
    "sum": "SELECT 1" + " + 1" * DEPTH,
    "casts": "SELECT 1" + "::int" * 5000,
    "doubling": "WITH c0 AS (SELECT n FROM t), "
    + ", ".join(f"c{level + 1} AS (SELECT a.n FROM c{level} a JOIN c{level} b USING (n))" for level in range(40))
    + " SELECT count(*) FROM c40",
}


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute("CREATE TABLE t DISTRIBUTED BY (n) AS SELECT n, 11 - n AS m FROM generate_series(1, 10) AS s (n)")


@pytest.mark.parametrize("shape", TOO_DEEP)
def test_very_deep_nesting_is_refused(db: Connection, shape: str) -> None:
    with fails("54001"):
        db.execute(TOO_DEEP[shape])
    assert value(db, "SELECT count(*) FROM t") == 10


@pytest.mark.parametrize("key", ["n", "m"], ids=["on the distribution key", "off it"])
def test_a_join_of_a_hundred_tables(db: Connection, key: str) -> None:
    joins = " ".join(f"JOIN t t{number} ON t{number}.n = t{number - 1}.{key}" for number in range(1, 100))
    assert rows(db, f"SELECT count(*), sum(t99.n) FROM t t0 {joins}") == [(10, 55)]


def test_a_sum_of_two_hundred_columns(db: Connection) -> None:
    db.execute(f"CREATE TABLE wide AS SELECT {', '.join(f'n + {index} AS c{index}' for index in range(200))} FROM t")
    total = " + ".join(f"c{index}" for index in range(200))
    assert value(db, f"SELECT sum({total}) FROM wide") == 200 * 55 + 10 * sum(range(200))


def test_long_lists(db: Connection) -> None:
    db.execute(f"INSERT INTO t VALUES {', '.join(f'({n}, 0)' for n in range(11, 5001))}")
    evens = [str(n) for n in range(0, 10_000, 2)]
    assert value(db, f"SELECT count(*) FROM t WHERE n IN ({', '.join(evens)})") == 2500
    assert value(db, f"SELECT count(*) FROM t WHERE n = {' OR n = '.join(evens[:500])}") == 499


def test_a_statement_of_100_mb_is_refused(db: Connection) -> None:
    with fails("54000", "longer than"):
        db.execute("SELECT 1" + ", 1" * (100_000_000 // 3))
    assert value(db, "SELECT count(*) FROM t") == 10


def test_an_in_list_of_100_000_values(db: Connection) -> None:
    values = ", ".join(map(str, range(300_000, 0, -3)))
    assert rows(db, f"SELECT n FROM t WHERE n IN ({values}) ORDER BY n") == [(3,), (6,), (9,)]


def test_a_table_of_2000_columns(db: Connection) -> None:
    db.execute(f"CREATE TABLE wide ({', '.join(f'c{index} int' for index in range(2000))})")
    first, second = tuple(range(2000)), tuple(range(1, 2001))
    db.execute(f"INSERT INTO wide VALUES {first}")
    assert copy_in(db, "COPY wide FROM STDIN (FORMAT csv)", ",".join(map(str, second)).encode()) == 1
    db.execute("UPDATE wide SET c0 = -1 WHERE c1999 = 2000")
    assert rows(db, "SELECT * FROM wide ORDER BY c1") == [first, (-1, *second[1:])]
