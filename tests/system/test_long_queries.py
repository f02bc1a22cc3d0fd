"""Queries that would never end: their rows stream, and they can be stopped."""

import struct
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.activity import cpu_ticks, is_idle
from tests.system.client import PATIENCE_SECONDS, Connection, eventually, fails, value
from tests.system.concurrency import in_background
from tests.system.wire import SYNC, Wire, before_login, bind, execute, logged_in, message, parse, query, statement

ENDLESS_ROWS = "SELECT g FROM t, generate_series(n, 1000000000000000) AS s (g)"
ENDLESS_WORK = {
    "series": f"SELECT max(g) FROM ({ENDLESS_ROWS}) AS endless",
    "join": "SELECT count(*) FROM t a, t b, t c WHERE a.n + b.n + c.n < 0",
    "insert": f"INSERT INTO t {ENDLESS_ROWS} WHERE g % 100000 = 0",
    "recursion": "WITH RECURSIVE s (n) AS (SELECT n FROM t UNION ALL SELECT n + 1 FROM s) SELECT max(n) FROM s",
}
TABLE_ROWS = 5000
CANCEL_REQUEST = 80877102


@pytest.fixture(scope="module", params=[None, 2], ids=["embedded", "two workers"])
def warehouse(
    request: pytest.FixtureRequest, binary: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Running]:
    """Not shared, since these tests watch its use of the processor."""
    with Server(binary, tmp_path_factory.mktemp("long"), 1024 * MIB, request.param).launch() as running:
        yield running


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute(f"CREATE TABLE t AS SELECT n::bigint FROM generate_series(1, {TABLE_ROWS}) AS s (n)")


def await_work(warehouse: Running) -> None:
    before = cpu_ticks(warehouse.service.pid)
    eventually(lambda: cpu_ticks(warehouse.service.pid) > before + 20, "the query is running")


def await_rest(warehouse: Running) -> None:
    eventually(lambda: is_idle(warehouse.service.pid), "the work stops")


@pytest.mark.parametrize("work", ENDLESS_WORK)
def test_cancel_stops_the_work_and_keeps_the_connection(warehouse: Running, db: Connection, work: str) -> None:
    running = in_background(db, ENDLESS_WORK[work])
    await_work(warehouse)
    db.cancel_safe()
    with fails("57014", "user request"):
        running.result(PATIENCE_SECONDS)
    await_rest(warehouse)
    assert value(db, "SELECT count(*) FROM t") == TABLE_ROWS


def test_a_cancel_with_the_wrong_key_does_nothing(warehouse: Running, db: Connection, other: Connection) -> None:
    running = in_background(db, ENDLESS_WORK["series"])
    await_work(warehouse)
    with before_login(warehouse.port) as stranger:
        assert stranger.ask(message("", struct.pack("!iii", CANCEL_REQUEST, db.info.backend_pid, 0))).kinds == ""
    assert value(other, "SELECT count(*) FROM t") == TABLE_ROWS
    assert not running.done()
    db.cancel_safe()
    with fails("57014"):
        running.result(PATIENCE_SECONDS)


def test_a_cancel_between_statements_spares_the_next(db: Connection) -> None:
    db.cancel_safe()
    assert value(db, "SELECT count(*) FROM t") == TABLE_ROWS


def test_statement_timeout_stops_the_work(warehouse: Running, db: Connection) -> None:
    db.execute("BEGIN; SET LOCAL statement_timeout = '300ms'")
    with fails("57014", "statement timeout"):
        db.execute(ENDLESS_WORK["series"])
    await_rest(warehouse)
    db.execute("ROLLBACK")
    assert value(db, "SHOW statement_timeout") == "0"


@pytest.mark.parametrize(
    ("asking", "first_row"),
    [
        (query(ENDLESS_ROWS), "D"),
        (statement(ENDLESS_ROWS) + SYNC, "D"),
        (query(f"COPY ({ENDLESS_ROWS}) TO STDOUT"), "d"),
    ],
    ids=["simple", "extended", "copy"],
)
def test_rows_stream_no_faster_than_the_client_reads(
    warehouse: Running, wire: Wire, asking: bytes, first_row: str
) -> None:
    assert wire.ask(asking, until=first_row + "Z").kinds.endswith(first_row)
    await_rest(warehouse)


def test_a_row_limit_takes_only_the_start_of_a_result(warehouse: Running, wire: Wire) -> None:
    assert wire.ask(parse(ENDLESS_ROWS), bind(), execute(limit=3), SYNC).kinds == "12DDDsZ"
    assert len(wire.ask(query(f"{ENDLESS_ROWS} LIMIT 3")).rows) == 3
    await_rest(warehouse)


def test_work_stops_when_its_client_vanishes(warehouse: Running, dsn: str, db: Connection) -> None:
    with logged_in(dsn) as wire:
        wire.socket.sendall(query(ENDLESS_WORK["insert"]))
        await_work(warehouse)
    await_rest(warehouse)
    assert value(db, "SELECT count(*) FROM t") == TABLE_ROWS
