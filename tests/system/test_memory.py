"""Short of memory, a query spills. One that cannot gets SQLSTATE 53200, and the server lives."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bench.processes import family, peak_memory_bytes
from bench.server import Server, Session
from bench.sizes import MIB
from tests.system.client import Row, connect, fails, rows, value
from tests.system.plans import explain

LIMIT_BYTES = 32 * MIB
ROWS = 40_000
HALF = ROWS // 2
# About 80 MB, in few rows, which a debug build gets through quickly.
TEXT = "repeat('x', 2000) || n"


def wide(key: str) -> str:
    return f"(SELECT n, {key} AS k, {TEXT} AS s FROM t)"


def join(kind: str, condition: str, left: str = "n", right: str = f"n + {HALF}") -> str:
    return (
        f"SELECT count(*), count(a.s), count(b.s) FROM {wide(left)} AS a {kind} JOIN {wide(right)} AS b ON {condition}"
    )


WIDE = wide("n % 3")
# These compare the texts, so that the join has to hold them.
MATCH = "a.k = b.k AND a.s <> b.s"
EXISTS = f"EXISTS (SELECT FROM {wide(f'n + {HALF}')} AS b WHERE {MATCH})"
SPILLING: dict[str, tuple[str, Row]] = {
    "inner join": (join("INNER", MATCH), (HALF, HALF, HALF)),
    "left join": (join("LEFT", MATCH), (ROWS, ROWS, HALF)),
    "right join": (join("RIGHT", MATCH), (ROWS, HALF, ROWS)),
    "full join": (join("FULL", MATCH), (ROWS + HALF, ROWS, ROWS)),
    "semi join": (f"SELECT count(*), min(n) FROM {wide('n')} AS a WHERE {EXISTS}", (HALF, HALF + 1)),
    "anti join": (f"SELECT count(*), max(n) FROM {wide('n')} AS a WHERE NOT {EXISTS}", (HALF, HALF)),
    # Each side has a key that nearly all its rows share, and that one row of the other side has.
    "skewed join": (
        join(
            "FULL",
            MATCH,
            "CASE n WHEN 1 THEN 1 WHEN 2 THEN 3 ELSE 2 END",
            "CASE n WHEN 1 THEN 2 WHEN 2 THEN 4 ELSE 1 END",
        ),
        (2 * ROWS - 2, 2 * ROWS - 3, 2 * ROWS - 3),
    ),
    "null keys": (join("FULL", MATCH, "nullif(n, n)"), (2 * ROWS, ROWS, ROWS)),
    "group": (f"SELECT count(*), max(c) FROM (SELECT count(*) AS c FROM {WIDE} AS w GROUP BY s) AS g", (ROWS, 1)),
    "distinct": (f"SELECT count(DISTINCT s), count(*) FROM {WIDE} AS w", (ROWS, ROWS)),
    "sort": (f"SELECT n FROM {WIDE} AS w ORDER BY s OFFSET {ROWS - 1}", (9999,)),
    "running window": (
        f"SELECT max(place) FROM (SELECT row_number() OVER (ORDER BY s) AS place FROM {WIDE} AS w) AS r",
        (ROWS,),
    ),
    "peers": (
        f"SELECT count(s), max(c) FROM (SELECT s, count(*) OVER (ORDER BY n > 1) AS c FROM {WIDE} AS w) AS r",
        (ROWS, ROWS),
    ),
    "window totals": (
        f"SELECT count(*), max(c) FROM (SELECT count(*) OVER (PARTITION BY s) AS c FROM {WIDE} AS w) AS r",
        (ROWS, 1),
    ),
    "shared plan": (
        f"WITH g AS (SELECT DISTINCT s FROM {WIDE} AS w) "
        "SELECT (SELECT count(s) FROM g), (SELECT right(max(s), 4) FROM g)",
        (ROWS, "9999"),
    ),
}


@pytest.fixture(scope="module", params=[None, 2], ids=["embedded", "two workers"])
def cramped(
    request: pytest.FixtureRequest, binary: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Session]:
    server = Server(binary, tmp_path_factory.mktemp("cramped"), LIMIT_BYTES * (request.param or 1), request.param)
    with server.start() as session:
        session.execute(f"CREATE TABLE t AS SELECT n FROM generate_series(1, {ROWS}) AS s (n)")
        yield session


@pytest.mark.parametrize("shape", SPILLING)
def test_a_hungry_query_is_right(cramped: Session, shape: str) -> None:
    query, expected = SPILLING[shape]
    assert rows(cramped.connection, query) == [expected]


@pytest.mark.parametrize("shape", ["inner join", "group", "sort", "window totals"])
def test_explain_shows_the_spill(cramped: Session, shape: str) -> None:
    assert "bytes spilled" in explain(cramped.connection, f"ANALYZE {SPILLING[shape][0]}")


def test_a_join_without_a_key_spills(cramped: Session) -> None:
    # Few rows, since every pair is tried.
    side = "(SELECT n, repeat('x', 100000) || n AS s FROM t WHERE n <= 400)"
    query = f"SELECT count(*), count(a.s), count(b.s) FROM {side} AS a LEFT JOIN {side} AS b ON a.n - b.n = 390"
    assert rows(cramped.connection, query) == [(400, 400, 10)]
    assert "bytes spilled" in explain(cramped.connection, f"ANALYZE {query}")


def test_a_window_that_needs_its_whole_partition_keeps_to_the_limit(binary: Path, tmp_path: Path) -> None:
    limit_bytes, count = 128 * MIB, 1_000_000
    wide_rows = f"(SELECT n, repeat('x', 200) || n AS s FROM generate_series(1, {count}) AS g (n))"
    query = f"SELECT count(s), max(result) FROM (SELECT s, {{}} AS result FROM {wide_rows} AS w) AS r"
    with Server(binary, tmp_path, limit_bytes).start() as session:
        idle_bytes = peak_memory_bytes(session.service.pid)
        assert rows(session.connection, query.format("ntile(4) OVER (ORDER BY n)")) == [(count, 4)]
        to_the_end = "max(n) OVER (ORDER BY n ROWS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING)"
        with fails("53200"):
            session.connection.execute(query.format(to_the_end))
        assert peak_memory_bytes(session.service.pid) - idle_bytes < 2 * limit_bytes


def test_the_limit_is_enforced_and_the_memory_given_back(cramped: Session) -> None:
    processes = family(cramped.service.pid)
    # One value cannot spill.
    for _ in range(2):
        with fails("53200"):
            cramped.connection.execute(f"SELECT cardinality(array_agg(s)) FROM {WIDE} AS w")
    assert "bytes spilled" not in explain(cramped.connection, "ANALYZE SELECT count(*) FROM t a JOIN t b ON a.n = b.n")
    assert value(cramped.connection, "SELECT count(DISTINCT n % 1000) FROM t") == 1000
    assert family(cramped.service.pid) == processes


def test_wide_values_are_scanned_in_pieces(binary: Path, tmp_path: Path) -> None:
    server, count = Server(binary, tmp_path, 256 * MIB), 80_000
    files = "SELECT path FROM system.micro_partitions WHERE table_name = 'wide' AND rows > 8000"
    with server.start() as session:
        session.execute(
            f"CREATE TABLE wide AS SELECT repeat(md5(n::text), 250) AS s FROM generate_series(1, {count}) n"
        )
        full = set(session.execute(files))
        assert len(full) >= count * 8000 // (64 * MIB) - 1
        session.execute("OPTIMIZE wide")
        assert full <= set(session.execute(files))
    with server.start() as session:
        idle_bytes = peak_memory_bytes(session.service.pid)
        assert value(session.connection, "SELECT sum(octet_length(s)) FROM wide") == count * 8000
        assert peak_memory_bytes(session.service.pid) - idle_bytes < 2 * server.memory_limit_bytes


def test_a_query_that_fits_is_not_failed_by_one_that_does_not(binary: Path, tmp_path: Path) -> None:
    def gather(count: int) -> str:
        return f"SELECT length(string_agg(repeat('x', 1000), '')) FROM generate_series(1, {count})"

    def overflow(dsn: str) -> None:
        with connect(dsn) as hungry:
            for _ in range(20):
                with fails("53200"):
                    hungry.execute(gather(50_000_000))

    with Server(binary, tmp_path, 256 * MIB).launch() as running, connect(running.dsn) as db:
        db.execute("SET use_result_cache = off")
        with ThreadPoolExecutor() as pool:
            other = pool.submit(overflow, running.dsn)
            while not other.done():
                assert value(db, gather(30_000)) == 30_000_000
            other.result()
