"""Window frames, ordered aggregates and functions of dates, on enough rows to span batches, beside PostgreSQL."""

from collections.abc import Iterator
from itertools import product

import psycopg
import pytest

from bench.server import Running

from .compare import compare_rows

# One partition is longer than two batches, and most are a few rows.
TABLE = """CREATE TABLE framed AS SELECT g AS id, CASE WHEN g % 3 > 0 THEN 0 ELSE g / 20 END AS part,
    CASE WHEN g % 53 > 0 THEN g * 7919 % 9001 END AS k, CASE WHEN g % 7 > 0 THEN g * 31 % 1009 - 500 END AS n,
    CASE WHEN g % 59 > 0 THEN date '2020-01-01' + (g * 13 % 3000)::int END AS d, 'a longer text ' || g % 97 AS s
FROM generate_series(1::bigint, 27000) AS numbers (g)"""
TOTALS = ["count(n)", "sum(n)", "sum(n * 1e20::numeric(38, 0))", "avg(n::float8)", "min(n)", "max(d)"]
PICKS = ["first_value(s)", "last_value(n)", "nth_value(s, 3)"]
ROWS = ["3 PRECEDING AND 3 FOLLOWING", "5 PRECEDING AND 2 PRECEDING", "2 FOLLOWING AND 4 FOLLOWING"]
DISTANCES = ["2 PRECEDING AND CURRENT ROW", "CURRENT ROW AND 3 FOLLOWING", "4 PRECEDING AND 1 PRECEDING"]
FROM_THE_START = ["UNBOUNDED PRECEDING AND 2 PRECEDING", "UNBOUNDED PRECEDING AND CURRENT ROW"]
DIRECTIONS = ["", "DESC", "NULLS FIRST"]

WINDOWS = [
    *((TOTALS + PICKS, f"k, id ROWS BETWEEN {frame}") for frame in ROWS),
    *((TOTALS, f"k {way} RANGE BETWEEN {frame}") for way, frame in product(DIRECTIONS, DISTANCES)),
    *((PICKS, f"id DESC {unit} BETWEEN {frame}") for unit, frame in product(["ROWS", "RANGE"], FROM_THE_START)),
    (TOTALS, "d RANGE BETWEEN interval '36 hours' PRECEDING AND interval '1 day' FOLLOWING"),
    # Frames that are now short and now long.
    (["sum(n::float8)"], "k RANGE BETWEEN 30 PRECEDING AND 32 FOLLOWING"),
    (["sum(n::float8)"], "k, id ROWS BETWEEN 700 PRECEDING AND 5 PRECEDING"),
    (TOTALS[:3] + PICKS, "k, id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"),
    (["lag(s)", "lead(n, 9000, 7)", "lag(n, -2)", "rank()", "sum(n)", "ntile(3)"], "k, id"),
    (["percent_rank()", "cume_dist()", "bool_or(n > 0)"], "k DESC"),
]
QUERIES = [
    *(
        f"SELECT id, {', '.join(f'{call} OVER w' for call in calls)} FROM framed"
        f" WINDOW w AS (PARTITION BY part ORDER BY {window})"
        for calls, window in WINDOWS
    ),
    """SELECT part % 5, mode() WITHIN GROUP (ORDER BY s DESC), percentile_cont(0.37) WITHIN GROUP (ORDER BY n),
        percentile_disc(0) WITHIN GROUP (ORDER BY d), percentile_disc(0.9) WITHIN GROUP (ORDER BY s) FROM framed
        GROUP BY 1""",
    """SELECT id, to_char(d, 'YYYY-MM'), extract(dow FROM d + 1), concat(d, 'x'), d - (d - 3),
        CASE WHEN n > 0 THEN date_trunc('week', d)::date END FROM framed""",
    # No row has the day for which this fails.
    "SELECT id, 10000 / (d - date '2019-12-31') FROM framed",
]

Connections = tuple[psycopg.Connection, psycopg.Connection]


@pytest.fixture(scope="module")
def both(reference: str, embedded: Running) -> Iterator[Connections]:
    with psycopg.connect(reference) as theirs, psycopg.connect(embedded.dsn) as ours:
        for connection in (theirs, ours):
            connection.execute(TABLE)
        yield theirs, ours
        for connection in (theirs, ours):
            connection.rollback()


@pytest.mark.parametrize("sql", QUERIES, ids=range(len(QUERIES)))
def test_answers_are_postgresql_s(both: Connections, sql: str) -> None:
    expected, got = (connection.execute(f"{sql} ORDER BY 1").fetchall() for connection in both)
    verdict = compare_rows(expected, got, is_ordered=True)
    assert expected and not verdict.is_fault, f"{verdict}\n{sql}"
