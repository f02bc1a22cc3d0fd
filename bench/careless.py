"""Shows that a query written without thought for the engine runs about as fast as its careful twin.

Both must give DuckDB's answer. The tables are TPC-H's, and a few derived from them.
"""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench.compare import Answer, Row
from bench.engines import Setup
from bench.measure import checked_seconds, loaded_server
from bench.processes import isolated
from bench.reference import reference_answers
from bench.server import Session

RATIO_ALLOWED = 1.2
# Short queries are repeated more, since their times are noisier.
FEWEST_RUNS, MOST_RUNS, SECONDS_PER_PAIR = 3, 101, 1

EMAIL = "'Customer.' || {0} || '@Example.com'"
# By name, each with its layout and its query.
DERIVED = {
    "sales": ("CLUSTER BY (sold_on)", "SELECT l_shipdate AS sold_on, l_extendedprice AS price FROM lineitem"),
    "dates": (
        "",
        "SELECT d AS d_date, extract(year FROM d)::int AS d_year, extract(month FROM d)::int AS d_month"
        " FROM (SELECT DATE '1992-01-01' + n::int AS d FROM generate_series(0, 2600) AS g (n)) AS days",
    ),
    "accounts": (
        "",
        f"SELECT {EMAIL.format('c_custkey')} AS email, lower({EMAIL.format('c_custkey')}) AS lower_email,"
        " c_mktsegment AS segment FROM customer",
    ),
    "payments": (
        "",
        f"SELECT upper({EMAIL.format('o_custkey')}) AS email, lower({EMAIL.format('o_custkey')}) AS lower_email,"
        " o_totalprice AS amount FROM orders WHERE o_orderdate >= DATE '1997-01-01'",
    ),
}


@dataclass(frozen=True)
class Pair:
    name: str
    careless: str
    careful: str
    # A table that the careful version first stores, as its name and query. That time counts.
    temporary: tuple[str, str] | None = None
    # Two queries that differ only by a function which the careless version cannot avoid calling.
    function_cost: tuple[str, str] | None = None


def _sales(condition: str, joined: str = "") -> str:
    return f"SELECT count(*), sum(price) FROM sales{joined} WHERE {condition}"


def _sold(first: str, after: str) -> str:
    return f"sold_on >= DATE '{first}' AND sold_on < DATE '{after}'"


def _revenue(tables: str) -> str:
    return (
        f"SELECT n_name, sum(l_extendedprice) FROM {tables} WHERE r_name = 'ASIA' AND r_regionkey = n_regionkey"
        " AND n_nationkey = c_nationkey AND c_custkey = o_custkey AND o_orderkey = l_orderkey"
        " AND o_orderdate < DATE '1993-01-01' GROUP BY n_name"
    )


def _paid(key: str) -> str:
    condition = f"{key.format('p')} = {key.format('a')}"
    return f"SELECT segment, count(*), sum(amount) FROM payments p JOIN accounts a ON {condition} GROUP BY segment"


def _lengths(key: str) -> str:
    a, p = (f"(SELECT sum(length({key})) FROM {table})" for table in ("accounts", "payments"))
    return f"SELECT {a}, {p}"


MARCH = _sold("1995-03-01", "1995-04-01")
WITH_DATES = " JOIN dates ON sold_on = d_date"
TOTALS = "SELECT l_suppkey, sum(l_extendedprice * (1 - l_discount)) AS total FROM lineitem GROUP BY l_suppkey"
NEAR_THE_ENDS = (
    "SELECT count(*), sum(total) FROM totals"
    " WHERE total * 1.1 > (SELECT max(total) FROM totals) OR total < 1.1 * (SELECT min(total) FROM totals)"
)
PAIRS = (
    Pair(
        "date_trunc BETWEEN",
        _sales("date_trunc('month', sold_on) BETWEEN DATE '1995-03-01' AND DATE '1995-05-01'"),
        _sales(_sold("1995-03-01", "1995-06-01")),
    ),
    Pair("extract(year)", _sales("extract(year FROM sold_on) = 1995"), _sales(_sold("1995-01-01", "1996-01-01"))),
    Pair(
        "cast to timestamp",
        _sales("sold_on::timestamp BETWEEN TIMESTAMP '1995-03-01 00:00:00' AND TIMESTAMP '1995-03-31 23:59:59'"),
        _sales(MARCH),
    ),
    Pair("cast to text", _sales("sold_on::text = '1995-03-15'"), _sales("sold_on = DATE '1995-03-15'")),
    Pair(
        "filter on the date dimension",
        _sales("d_year = 1995 AND d_month = 3", WITH_DATES),
        _sales(f"d_year = 1995 AND d_month = 3 AND {MARCH}", WITH_DATES),
    ),
    Pair(
        "order of joins",
        _revenue("lineitem CROSS JOIN customer CROSS JOIN region CROSS JOIN orders CROSS JOIN nation"),
        _revenue("region, nation, customer, orders, lineitem"),
    ),
    Pair("CTE used three times", f"WITH totals AS ({TOTALS}) {NEAR_THE_ENDS}", NEAR_THE_ENDS, ("totals", TOTALS)),
    Pair(
        "join on lower(email)",
        _paid("lower({}.email)"),
        _paid("{}.lower_email"),
        function_cost=(_lengths("lower(email)"), _lengths("email")),
    ),
)
LARGE_JOINS = {
    "FULL OUTER JOIN": "SELECT count(o_clerk), count(c_name) FROM orders FULL JOIN customer ON o_custkey = c_custkey",
    "fact to fact": "SELECT sum(l_quantity), sum(o_totalprice) FROM lineitem JOIN orders ON l_orderkey = o_orderkey",
}


def check_careless(setup: Setup, *, reuse: bool) -> bool:
    derived = ", ".join(f"{name} AS NOT MATERIALIZED ({query})" for name, (_, query) in DERIVED.items())
    texts = {number: f"WITH {derived} SELECT * FROM ({pair.careless})" for number, pair in enumerate(PAIRS)}
    answers = isolated(partial(reference_answers, setup.dataset, texts, setup.memory_limit_bytes))
    with loaded_server(setup, reuse=reuse) as server:
        with server.start() as session:
            print("deriving tables", file=sys.stderr)
            session.execute_all([f"CREATE TABLE {name} {layout} AS {sql}" for name, (layout, sql) in DERIVED.items()])
            print(f"{setup.dataset.name:30}{'careless':>12}{'careful':>12}   (limit {RATIO_ALLOWED}x)")
            passed = [_check_pair(session, pair, answers[number]) for number, pair in enumerate(PAIRS)]
        with replace(server, workers=2).start() as session:
            session.await_workers("default", 2)
            passed += [_check_distributed(session, name, sql) for name, sql in LARGE_JOINS.items()]
    return all(passed)


def _check_pair(session: Session, pair: Pair, answer: Answer) -> bool:
    def carefully(sql: str) -> list[Row]:
        if pair.temporary:
            session.execute("CREATE TEMP TABLE {} AS {}".format(*pair.temporary))
        return session.execute(sql)

    def both() -> tuple[float, float]:
        times = (
            checked_seconds(session.execute, pair.careless, answer),
            checked_seconds(carefully, pair.careful, answer),
        )
        if pair.temporary:
            session.execute(f"DROP TABLE {pair.temporary[0]}")
        return times

    both()
    runs = [both()]
    while len(runs) < FEWEST_RUNS or (len(runs) < MOST_RUNS and sum(map(sum, runs)) < SECONDS_PER_PAIR):
        runs.append(both())
    careless, careful = map(statistics.median, zip(*runs, strict=True))
    ratio: float = careless / careful
    line = f"{pair.name:30}{careless * 1000:9.2f} ms{careful * 1000:9.2f} ms{ratio:7.2f}x"
    if pair.function_cost:
        calling, plain = (
            statistics.median(checked_seconds(session.execute, sql, None) for _ in range(FEWEST_RUNS))
            for sql in pair.function_cost
        )
        own = max(calling - plain, 0)
        ratio = (careless - own) / careful
        line += f", and {ratio:.2f}x without the function's own {own * 1000:.2f} ms"
    print(line + ("" if ratio <= RATIO_ALLOWED else "   MISSED"), flush=True)
    return ratio <= RATIO_ALLOWED


def _check_distributed(session: Session, name: str, sql: str) -> bool:
    """The join's stage must run on both workers. How its rows meet is the planner's choice, and is only shown."""
    steps = list(_steps(session.explain(sql)["Plan"], ""))
    stages = [stage for title, stage in steps if "join on" in title.lower()]
    moves = [move.lower() for move in ("Shuffle", "Broadcast") if any(title.startswith(move) for title, _ in steps)]
    is_distributed = bool(stages) and all("on 2 workers" in stage for stage in stages)
    if is_distributed:
        print(f"{name:30}on two workers, by {' and '.join(moves) or 'co-location'}")
    else:
        print(f"{name:30}not distributed   MISSED")
        print(*(f"    {line}" for (line,) in session.execute(f"EXPLAIN {sql}")), sep="\n")
    return is_distributed


def _steps(step: dict[str, Any], stage: str) -> Iterator[tuple[str, str]]:
    """Each step's title, with that of the exchange which ends its stage."""
    title = step["Node Type"]
    yield title, stage
    for below in step["Plans"]:
        yield from _steps(below, title if title.startswith(("Gather", "Shuffle", "Broadcast")) else stage)
