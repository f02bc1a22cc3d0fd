"""Short of memory, a query gives the right answer or SQLSTATE 53200, and the server lives."""

from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest

from bench.processes import family
from bench.server import Server, Session
from bench.sizes import MIB
from tests.system.client import fails, value

LIMIT_BYTES = 32 * MIB
ROWS = 300_000
# Each holds about 60 MB at once, unless it spills.
WIDE = "(SELECT n, repeat('x', 200) || n AS s FROM t)"
HUNGRY = {
    "group": f"SELECT count(*) FROM (SELECT s FROM {WIDE} AS w GROUP BY s) AS g",
    "distinct": f"SELECT count(DISTINCT s) FROM {WIDE} AS w",
    "join": f"SELECT count(*) FROM {WIDE} AS a JOIN {WIDE} AS b ON a.s = b.s",
    "window": f"SELECT max(position) FROM (SELECT row_number() OVER (ORDER BY s) AS position FROM {WIDE} AS w) AS r",
}


@pytest.fixture(scope="module", params=[None, 2], ids=["embedded", "two workers"])
def cramped(
    request: pytest.FixtureRequest, binary: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Session]:
    server = Server(binary, tmp_path_factory.mktemp("cramped"), LIMIT_BYTES * (request.param or 1), request.param)
    with server.start() as session:
        session.execute(f"CREATE TABLE t AS SELECT n FROM generate_series(1, {ROWS}) AS s (n)")
        yield session


@pytest.mark.parametrize("shape", HUNGRY)
def test_a_hungry_query_is_right_or_refused(cramped: Session, shape: str) -> None:
    processes = family(cramped.service.pid)
    try:
        assert value(cramped.connection, HUNGRY[shape]) == ROWS
    except psycopg.Error as error:
        assert error.sqlstate == "53200", error
    assert value(cramped.connection, "SELECT count(DISTINCT n % 1000) FROM t") == 1000
    assert family(cramped.service.pid) == processes


def test_the_limit_is_enforced_and_the_memory_given_back(cramped: Session) -> None:
    # A hash join's build side cannot spill.
    for _ in range(2):
        with fails("53200"):
            cramped.connection.execute(HUNGRY["join"])
    assert value(cramped.connection, "SELECT count(*) FROM t a JOIN t b ON a.n = b.n WHERE a.n <= 50000") == 50_000
