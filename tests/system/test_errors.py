"""Bad queries and garbled packets get a clear error, and harm nothing else."""

import re
import struct

import psycopg
import pytest

from bench.processes import family
from bench.server import Running
from tests.system.client import ON_BOTH, Connection, connect, fails, rows, value
from tests.system.visitors import PASSWORD, new_user
from tests.system.wire import SYNC, Wire, before_login, bind, execute, message, parse, query, startup


@pytest.fixture
def warehouse(request: pytest.FixtureRequest) -> Running:
    running: Running = request.getfixturevalue(getattr(request, "param", "three_workers"))
    return running


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute("CREATE TABLE t DISTRIBUTED BY (n) AS SELECT n FROM generate_series(1, 100) AS s (n)")


@pytest.mark.parametrize(
    ("sql", "sqlstate", "complaint"),
    [
        ("SELEC 1", "42601", 'syntax error at or near "SELEC"'),
        ("SELECT 'open", "42601", ""),
        ("SELECT * FROM missing", "42P01", 'relation "missing" does not exist'),
        ("SELECT missing FROM t", "42703", 'column "missing" does not exist'),
        ("LISTEN news", "0A000", "LISTEN"),
        ("SELECT 1 / (n - 50) FROM t", "22012", "division by zero"),
        ("SELECT count(*) FROM t a JOIN t b ON a.n + 1 = b.n * 2147483647", "22003", "out of range"),
        ("INSERT INTO t SELECT 1 / (n - 50) FROM t", "22012", "division by zero"),
    ],
)
def test_a_bad_query_gets_its_sqlstate(db: Connection, sql: str, sqlstate: str, complaint: str) -> None:
    with fails(sqlstate, complaint):
        db.execute(sql)
    assert value(db, "SELECT count(*) FROM t") == 100


def hint_for(db: Connection, sql: str) -> str:
    with pytest.raises(psycopg.ProgrammingError) as caught:
        db.execute(sql)
    return caught.value.diag.message_hint or ""


def test_a_misspelled_name_gets_a_suggestion(db: Connection) -> None:
    db.execute('CREATE TABLE orders (amount int, "Region" text); CREATE SCHEMA shop; CREATE TABLE shop.items (n int)')
    meant = {
        "TABLE ordrs": "orders",
        "TABLE items": "shop.items",
        "DROP TABLE odrers": "orders",
        "WITH recent AS (SELECT 1) TABLE recnt": "recent",
        "TABLE system.lineag": "lineage",
        "TABLE query_history": "system.query_history",
        "SELECT amont FROM orders": "amount",
        "SELECT o.region FROM orders o": "Region",
        "UPDATE orders SET amuont = 1": "amount",
        "SELECT lenght('a')": "length",
        "SELECT coutn(*) FROM orders": "count",
        "SELECT cout(*) FROM orders": "count",
        "TABLE public.order_s": "public.orders",
        "SELECT * EXCLUDE (amuont) FROM orders": "amount",
        "SELECT 1 FROM orders a JOIN orders b USING (amuont)": "amount",
        "CREATE TABLE other (amount int) CLUSTER BY (amuont)": "amount",
        "SELECT 1::integr": "integer",
        "SET serach_path = public": "search_path",
        "SELECT row_numbr() OVER ()": "row_number",
    }
    hints = {sql: hint_for(db, sql) for sql in meant}
    assert {sql: hint for sql, hint in hints.items() if not hint.endswith(f'{meant[sql]}"?')} == {}
    assert "Did you mean" not in hint_for(db, "SELECT weight FROM orders") + hint_for(db, "SELECT length(1, 2)")


@pytest.mark.parametrize("name", ["system.tables", "pg_class", "pg_stat_activity"])
def test_writing_to_a_system_relation_does_not_say_that_it_is_missing(db: Connection, name: str) -> None:
    with pytest.raises(psycopg.errors.WrongObjectType, match="can only be queried"):
        db.execute(f"DELETE FROM {name}")


def test_a_suggestion_names_only_a_table_that_the_user_may_see(db: Connection, dsn: str) -> None:
    db.execute("CREATE TABLE salaries (n int)")
    with connect(dsn, user=new_user(db), password=PASSWORD) as hers:
        assert hint_for(hers, "TABLE salarys") == ""
    assert hint_for(db, "TABLE salarys") == 'Did you mean "salaries"?'


@ON_BOTH
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT debug_panic() FROM t",
        "SELECT debug_panic()",
        "SELECT n % 7, count(*) FROM t WHERE debug_panic() GROUP BY 1",
        "INSERT INTO t SELECT n FROM t WHERE debug_panic()",
    ],
)
def test_a_panic_fails_that_query_alone(warehouse: Running, db: Connection, wire: Wire, sql: str) -> None:
    processes = family(warehouse.service.pid)
    wire.ask(query("BEGIN"))
    assert len(wire.ask(parse("SELECT n FROM t"), bind(portal="open"), execute("open", 10), SYNC).rows) == 10
    with fails("XX000"):
        db.execute(sql)
    assert len(wire.ask(execute("open"), SYNC).rows) == 90
    assert value(db, "SELECT count(*) FROM t") == 100
    assert family(warehouse.service.pid) == processes


@pytest.mark.parametrize(
    "packet",
    [
        pytest.param(b"GET / HTTP/1.1\r\n\r\n", id="HTTP"),
        pytest.param(struct.pack("!ii", 2**29, 3 << 16), id="huge length"),
        pytest.param(struct.pack("!ii", -1, 3 << 16), id="negative length"),
        pytest.param(struct.pack("!ii", 3, 3 << 16), id="short length"),
        pytest.param(message("", struct.pack("!hh", 9, 9) + b"user\0staddle\0\0"), id="unknown version"),
        pytest.param(message("", struct.pack("!hh", 3, 0) + b"user\0unterminated"), id="unterminated"),
        pytest.param(message("", struct.pack("!hh", 3, 0) + b"\0"), id="no user"),
        pytest.param(startup() + b"p" + struct.pack("!i", 2**29), id="huge password"),
    ],
)
def test_a_garbled_login_is_turned_away(warehouse: Running, db: Connection, packet: bytes) -> None:
    with before_login(warehouse.port) as wire:
        reply = wire.ask(packet)
    assert reply.kinds.removeprefix("R") == "E"
    assert reply.sqlstates[0] in ("08P01", "0A000", "28000")
    assert value(db, "SELECT count(*) FROM t") == 100


@pytest.mark.parametrize(
    "packet",
    [
        pytest.param(message("?", b"what"), id="unknown kind"),
        pytest.param(b"Q" + struct.pack("!i", -5), id="negative length"),
        pytest.param(b"Q" + struct.pack("!i", 2**31 - 1), id="huge length"),
        pytest.param(message("Q", b"SELECT 1"), id="unterminated"),
        pytest.param(message("P", b"\0SELECT 1\0\x7f\xff"), id="missing types"),
        pytest.param(parse("SELECT $1") + message("B", b"\0\0\0\0\0\1\x7f\xff\xff\xff"), id="missing value"),
        pytest.param(message("B"), id="empty bind"),
        pytest.param(message("D", b"X\0"), id="unknown target"),
        pytest.param(message("E", b"\0"), id="missing limit"),
    ],
)
def test_a_garbled_message_is_a_protocol_violation(wire: Wire, db: Connection, packet: bytes) -> None:
    assert wire.ask(packet, SYNC).sqlstates == ["08P01"]
    assert value(db, "SELECT count(*) FROM t") == 100


def test_a_query_that_is_not_utf8_is_refused(wire: Wire) -> None:
    assert wire.ask(message("Q", b"SELECT '\xff'\0")).sqlstates == ["22021"]
    assert wire.ask(query("SELECT 1")).rows == [[b"1"]]


def test_a_stalled_client_holds_up_nobody(warehouse: Running, wire: Wire, db: Connection) -> None:
    with before_login(warehouse.port) as stalled:
        stalled.socket.sendall(startup()[:6])
        wire.socket.sendall(query("SELECT 1")[:7])
        assert rows(db, "SELECT count(*) FROM t") == [(100,)]
    assert wire.ask(query("SELECT 1")[7:]).rows == [[b"1"]]


def test_a_batch_of_huge_strings_is_refused(db: Connection) -> None:
    with fails("54000"):
        db.execute("SELECT sum(length(repeat('x', 50000000 + n))) FROM generate_series(1, 8192) n")


@pytest.mark.parametrize(
    ("level", "expected"), [("notice", ["NOTICE", "WARNING"]), ("warning", ["WARNING"]), ("error", [])]
)
def test_client_min_messages_hides_lesser_messages(db: Connection, level: str, expected: list[str]) -> None:
    received: list[str | None] = []
    db.add_notice_handler(lambda notice: received.append(notice.severity))
    for statement in (f"SET client_min_messages = {level}", "DROP TABLE IF EXISTS absent", "COMMIT"):
        db.execute(statement)
    assert received == expected


@pytest.mark.parametrize("sql", ["INSERT INTO u (n, nmae) VALUES (1, 'a')", "UPDATE u SET n = 1, nmae = 'a'"])
def test_a_misspelt_target_column_is_pointed_at(db: Connection, sql: str) -> None:
    db.execute("CREATE TABLE u (n int, name text)")
    with pytest.raises(psycopg.errors.UndefinedColumn) as caught:
        db.execute(sql)
    assert caught.value.diag.statement_position == str(sql.index("nmae") + 1)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT age(1)", "function age(integer) does not exist"),
        ("SELECT extract(year FROM 5)", "function extract(unknown, integer) does not exist"),
        ("SELECT * FROM (SELECT 1 AS a, 'x'::text AS b) t UNPIVOT (v FOR k IN (a, b))", "UNPIVOT types integer and"),
    ],
)
def test_an_error_names_the_call_as_it_was_written(db: Connection, sql: str, message: str) -> None:
    with pytest.raises(psycopg.Error, match=re.escape(message)):
        db.execute(sql)
