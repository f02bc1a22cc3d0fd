"""The simple and the extended protocol. Replies are spelled as the letters of their messages."""

import struct

import psycopg
import pytest
from psycopg.postgres import types

from tests.system.client import Connection, column, fails, rows, value
from tests.system.wire import (
    BINARY,
    FLUSH,
    SYNC,
    TEXT,
    Wire,
    bind,
    close,
    describe,
    execute,
    parse,
    query,
    statement,
)

FIVE_ROWS = "SELECT n FROM generate_series(1, 5) AS g (n) ORDER BY n"


def test_a_simple_query_answers_each_of_its_statements(wire: Wire) -> None:
    reply = wire.ask(query("CREATE TABLE t (n int); INSERT INTO t VALUES (7); SELECT n FROM t; SELECT 1 WHERE false"))
    assert reply.kinds == "CCTDCTCZ"
    assert reply.tags == ["CREATE TABLE", "INSERT 0 1", "SELECT 1", "SELECT 0"]
    assert reply.rows == [[b"7"]]


def test_a_simple_query_is_one_transaction(wire: Wire, db: Connection) -> None:
    db.execute("CREATE TABLE t (n int)")
    reply = wire.ask(query("INSERT INTO t VALUES (1); SELECT 1 / (n - 1) FROM t; INSERT INTO t VALUES (2)"))
    assert (reply.tags, reply.sqlstates) == (["INSERT 0 1"], ["22012"])
    assert column(db, "SELECT n FROM t") == []


@pytest.mark.parametrize("sql", ["", ";", "-- nothing"])
def test_an_empty_query_has_its_own_reply(wire: Wire, sql: str) -> None:
    assert wire.ask(query(sql)).kinds == "IZ"
    assert wire.ask(parse(sql), bind(), describe("P"), execute(), SYNC).kinds == "12nIZ"


def test_ready_for_query_carries_the_transaction_s_state(wire: Wire) -> None:
    steps = [("SELECT 1", b"I"), ("BEGIN", b"T"), ("SELEC", b"E"), ("SELECT 1", b"E"), ("COMMIT", b"I")]
    assert [(sql, wire.ask(query(sql)).bodies("Z")[0]) for sql, _ in steps] == steps


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT * FROM t WHERE n = $1 AND s = $2", "int4 text"),
        ("SELECT * FROM t WHERE $1 < day AND price BETWEEN $2 AND $3", "date numeric numeric"),
        ("SELECT * FROM t WHERE n IN ($1, $2) OR s LIKE $3", "int4 int4 text"),
        ("SELECT * FROM t WHERE $1 LIMIT $2 OFFSET $3", "bool int8 int8"),
        ("SELECT $2::uuid, $1::float8 + 1", "float8 uuid"),
        ("SELECT n + $1, coalesce(day, $2) FROM t", "int4 date"),
        ("SELECT $1", "text"),
        ("INSERT INTO t VALUES ($1, $2, $3, $4)", "int4 text date numeric"),
        ("INSERT INTO t (day, n) VALUES ($1, $2), ($3, $4)", "date int4 date int4"),
        ("UPDATE t SET price = $1, n = n + $2 WHERE day = $3", "numeric int4 date"),
        ("DELETE FROM t WHERE n = ANY ($1) RETURNING s || $2", "int4[] text"),
        ("INSERT INTO t (n) VALUES ($1) ON CONFLICT DO NOTHING RETURNING n", "int4"),
        ("MERGE INTO t USING t u ON t.n = $1 WHEN MATCHED AND $2 THEN UPDATE SET day = $3", "int4 bool date"),
    ],
)
def test_parameter_types_are_inferred(wire: Wire, sql: str, expected: str) -> None:
    wire.ask(query("CREATE TABLE t (n int, s text, day date, price numeric(10,2))"))
    reply = wire.ask(parse(sql), describe("S"), SYNC)
    assert reply.kinds == ("1tTZ" if "SELECT" in sql or "RETURNING" in sql else "1tnZ")
    assert reply.parameter_oids == [types.get_oid(name) for name in expected.split()]


def test_a_declared_parameter_type_beats_inference(wire: Wire) -> None:
    reply = wire.ask(parse("SELECT 1 + $1, 1 + $2", oids=[types["int8"].oid, 0]), describe("S"), SYNC)
    assert [types[oid].name for oid in reply.parameter_oids] == ["int8", "int4"]


def test_each_result_column_has_its_own_format(wire: Wire) -> None:
    reply = wire.ask(parse("SELECT 7, 7"), bind(results=[TEXT, BINARY]), execute(), SYNC)
    assert reply.rows == [[b"7", struct.pack("!i", 7)]]


def test_a_prepared_statement_sees_new_rows_and_new_parameters(db: Connection) -> None:
    db.execute("CREATE TABLE t (n int)")
    for n in range(1, 8):
        db.execute("INSERT INTO t VALUES (%s)", [n], prepare=True)
        counted = db.execute("SELECT count(*), max(n) - %s FROM t", [n], prepare=True, binary=n > 5)
        assert counted.fetchall() == [(n, 0)]


def test_a_named_statement_lives_until_it_is_closed(wire: Wire) -> None:
    assert wire.ask(parse("SELECT $1::int + 1", "next"), SYNC).kinds == "1Z"
    assert wire.ask(parse("SELECT 1", "next"), SYNC).sqlstates == ["42P05"]
    assert wire.ask(bind(b"1", statement="next"), execute(), SYNC).rows == [[b"2"]]
    assert wire.ask(close("S", "next"), SYNC).kinds == "3Z"
    assert wire.ask(bind(b"1", statement="next"), SYNC).sqlstates == ["26000"]


@pytest.mark.parametrize(
    ("messages", "sqlstate"),
    [
        pytest.param(parse("SELECT 1; SELECT 2"), "42601", id="two statements"),
        pytest.param(parse("SELECT * FROM missing"), "42P01", id="missing table"),
        pytest.param(parse("SELECT $1::int") + bind(), "08P01", id="too few parameters"),
        pytest.param(parse("SELECT $1::int") + bind(b"seven"), "22P02", id="bad text"),
        pytest.param(parse("SELECT $1::int") + bind(bytes(5), sent_as=BINARY), "22P03", id="bad binary"),
        pytest.param(parse("SELECT $1::text") + bind(b"\xff"), "22021", id="bad UTF-8"),
        pytest.param(parse("SELECT 1") + bind(results=[TEXT, TEXT]), "08P01", id="too many formats"),
        pytest.param(execute("missing"), "34000", id="missing portal"),
    ],
)
def test_an_error_skips_everything_up_to_sync(wire: Wire, messages: bytes, sqlstate: str) -> None:
    reply = wire.ask(messages, execute(), statement("SELECT 1"), SYNC)
    assert (reply.sqlstates, reply.rows) == ([sqlstate], [])
    assert wire.ask(statement("SELECT 2"), SYNC).rows == [[b"2"]]


def test_a_portal_is_suspended_at_its_row_limit(wire: Wire) -> None:
    reply = wire.ask(parse(FIVE_ROWS), bind(), execute(limit=2), execute(limit=2), execute(limit=2), SYNC)
    assert reply.kinds == "12DDsDDsDCZ"
    assert reply.rows == [[b"%d" % n] for n in range(1, 6)]


def test_portals_take_turns_until_their_transaction_ends(wire: Wire) -> None:
    wire.ask(query("BEGIN"))
    wire.ask(parse(FIVE_ROWS), bind(portal="a"), bind(portal="b"), SYNC)
    assert wire.ask(execute("a", 2), SYNC).rows == [[b"1"], [b"2"]]
    assert wire.ask(execute("b", 1), SYNC).rows == [[b"1"]]
    assert wire.ask(execute("a"), SYNC).rows == [[b"3"], [b"4"], [b"5"]]
    wire.ask(query("COMMIT"))
    assert wire.ask(execute("b"), SYNC).sqlstates == ["34000"]


def test_a_portal_loses_no_row_between_batches(wire: Wire) -> None:
    sql = "SELECT n FROM generate_series(1, 20000) AS g (n) ORDER BY n"
    reply = wire.ask(parse(sql), bind(), execute(limit=777) * 26, SYNC)
    assert reply.rows == [[b"%d" % n] for n in range(1, 20001)]


def test_a_pipeline_commits_at_sync(wire: Wire, db: Connection) -> None:
    db.execute("CREATE TABLE t (n int)")
    assert wire.ask(statement("INSERT INTO t VALUES (1)"), FLUSH, until="C").kinds == "12C"
    assert wire.ask(statement("SELECT n FROM t"), FLUSH, until="C").rows == [[b"1"]]
    assert rows(db, "SELECT n FROM t") == []
    assert wire.ask(SYNC).kinds == "Z"
    assert rows(db, "SELECT n FROM t") == [(1,)]


def test_an_error_undoes_the_whole_pipeline(db: Connection) -> None:
    db.execute("CREATE TABLE t (n int NOT NULL)")
    with fails("23502"):
        db.cursor().executemany("INSERT INTO t VALUES (%s)", [[1], [2], [None], [4]])
    assert value(db, "SELECT count(*) FROM t") == 0


def test_a_pipeline_of_inserts_keeps_its_order_and_fails_whole(db: Connection) -> None:
    db.execute("CREATE TABLE t (id serial, k int PRIMARY KEY, v numeric(12, 2))")
    insert, given = "INSERT INTO t (k, v) VALUES (%s, %s)", [(k * 37, None if k % 3 else k) for k in range(3000)]
    db.cursor().executemany(insert, given)
    assert rows(db, "SELECT k, v FROM t ORDER BY id") == given
    with fails("23505", "(k)=(37)"):
        db.cursor().executemany(insert, [(-1, 0), (37, 0), (-2, 0)])
    assert value(db, "SELECT count(*) FROM t") == 3000


def test_a_pipeline_reports_an_error_at_the_insert_that_has_it(db: Connection) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY)")
    cursors: list[psycopg.Cursor[tuple[object, ...]]] = []
    with fails("23505"), db.pipeline():
        cursors.extend(db.execute("INSERT INTO t VALUES (%s)", [k], prepare=True) for k in [1, 2, 3, 4, 5, 2, 6, 7])
    assert [cursor.statusmessage for cursor in cursors].count("INSERT 0 1") == 5


def test_a_transaction_left_idle_can_be_timed_out(db: Connection, other: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS k; SET idle_in_transaction_session_timeout = 50")
    db.execute("BEGIN; UPDATE t SET k = 2")
    other.execute("UPDATE t SET k = k + 10")
    assert value(other, "TABLE t") == 11
