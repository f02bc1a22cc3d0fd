"""Shows what a materialized view saves a dashboard query that never names it, and what it costs to keep up.

The star is TPC-H's lineitem with its supplier, nation and region. The view's upkeep is suspended, and REFRESH does the
same work where it can be timed. Every answer is compared with DuckDB's.
"""

import statistics
from pathlib import Path

from bench import cache
from bench.compare import Answer
from bench.data import Dataset
from bench.errors import BenchError
from bench.loading import create_stage
from bench.measure import checked_seconds
from bench.reference import reference_answers
from bench.server import Server, Session

SPEEDUP_WANTED = 50
UPKEEP_SHARE_ALLOWED = 0.05
RUNS = 11
# Each adds about 0.1% of the rows. Order keys are sparse, so the divisor is a prime.
APPENDS = 5
DIVISOR = 997

TABLES = ("lineitem", "supplier", "nation", "region")
VIEW = """
    CREATE MATERIALIZED VIEW monthly AS
    SELECT r_name, n_name, l_shipmode, date_trunc('month', l_shipdate) AS month,
        sum(l_extendedprice * (1 - l_discount)) AS revenue, avg(l_quantity) AS quantity, count(*) AS lines
    FROM lineitem
    JOIN supplier ON s_suppkey = l_suppkey
    JOIN nation ON n_nationkey = s_nationkey
    JOIN region ON r_regionkey = n_regionkey
    GROUP BY ALL
"""
# Other aliases, another order of joins, a filter and a coarser grouping.
QUERY = """
    SELECT r.r_name, l.l_shipmode, sum(l.l_extendedprice * (1 - l.l_discount)), avg(l.l_quantity), count(*)
    FROM region r, nation n, supplier s, {lineitem} l
    WHERE n.n_regionkey = r.r_regionkey AND s.s_nationkey = n.n_nationkey AND l.l_suppkey = s.s_suppkey
        AND l.l_shipmode <> 'MAIL'
    GROUP BY 1, 2 ORDER BY 1, 2
"""
DASHBOARD = QUERY.format(lineitem="lineitem")


def check_views(dataset: Dataset, binary: Path, memory_limit_bytes: int) -> bool:
    def after(appends: int) -> str:
        added = f"SELECT * FROM lineitem WHERE l_orderkey % {DIVISOR} < {appends}"
        return QUERY.format(lineitem=f"(SELECT * FROM lineitem UNION ALL {added})")

    answers = reference_answers(dataset, {count: after(count) for count in range(APPENDS + 2)}, memory_limit_bytes)
    with (
        cache.scratch() as scratch,
        Server(binary, scratch, memory_limit_bytes).start() as session,
    ):
        loads = [f"CREATE TABLE {table} AS SELECT * FROM @src/{table}.parquet" for table in TABLES]
        # A compaction would take the cores from whatever is being timed.
        pauses = [f"ALTER TABLE {table} SUSPEND RECLUSTER" for table in TABLES]
        session.execute_all([create_stage(dataset), *loads, *pauses])
        direct = _query_seconds(session, answers[0])
        session.execute_all([VIEW, "ALTER MATERIALIZED VIEW monthly SUSPEND"])
        rebuild = statistics.median(_rebuild_seconds(session) for _ in range(3))
        _require_view(session, is_alone=True)
        through = _query_seconds(session, answers[0])
        upkeep = statistics.median(_upkeep_seconds(session, number, answers[number + 1]) for number in range(APPENDS))
        _append(session, APPENDS)
        behind = _query_seconds(session, answers[APPENDS + 1])

    speedup, share = direct / through, upkeep / rebuild
    print(
        f"{dataset.name}: the query takes {direct * 1000:.1f} ms on the tables and {through * 1000:.2f} ms through the"
        f" view: {speedup:.0f}x as fast (at least {SPEEDUP_WANTED}x)\n"
        f"after a 0.1% append it takes {behind * 1000:.2f} ms until the view is refreshed\n"
        f"that refresh takes {upkeep * 1000:.1f} ms and a rebuild {rebuild * 1000:.1f} ms:"
        f" {share:.1%} (limit {UPKEEP_SHARE_ALLOWED:.0%})"
    )
    return speedup >= SPEEDUP_WANTED and share < UPKEEP_SHARE_ALLOWED


def _query_seconds(session: Session, answer: Answer) -> float:
    runs = [checked_seconds(session.execute, DASHBOARD, answer) for _ in range(1 + RUNS)]
    return statistics.median(runs[1:])


def _rebuild_seconds(session: Session) -> float:
    session.execute_all(["REFRESH MATERIALIZED VIEW monthly WITH NO DATA"])
    return checked_seconds(session.execute, "REFRESH MATERIALIZED VIEW monthly", None)


def _upkeep_seconds(session: Session, number: int, answer: Answer) -> float:
    """Nothing reads the new rows before the refresh does, so they are not yet in the worker's cache."""
    _append(session, number)
    seconds = checked_seconds(session.execute, "REFRESH MATERIALIZED VIEW monthly", None)
    _require_view(session, is_alone=True)
    checked_seconds(session.execute, DASHBOARD, answer)
    return seconds


def _append(session: Session, number: int) -> None:
    added = f"SELECT * FROM @src/lineitem.parquet WHERE l_orderkey % {DIVISOR} = {number}"
    session.execute_all([f"INSERT INTO lineitem {added}"])
    _require_view(session, is_alone=False)


def _require_view(session: Session, *, is_alone: bool) -> None:
    plan = "\n".join(str(line) for (line,) in session.execute(f"EXPLAIN {DASHBOARD}"))
    if "Scan monthly" not in plan or ("Scan lineitem" not in plan) != is_alone:
        raise BenchError(f"the query should read the view {'alone' if is_alone else 'and the new rows'}:\n{plan}")
