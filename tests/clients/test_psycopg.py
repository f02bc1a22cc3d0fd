"""psycopg 3, which binds parameters on the server, and psycopg 2, which writes them into the text."""

from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from decimal import Decimal
from threading import Timer
from typing import Any

import psycopg
import psycopg2  # type: ignore[import-untyped]
import psycopg2.errors  # type: ignore[import-untyped]
import psycopg2.extras  # type: ignore[import-untyped]
import pytest
from psycopg.types.json import Jsonb

from tests.clients.conftest import Warehouse
from tests.clients.shop import COLUMNS, ENDLESS, NULLS, ROW, WITH_SHOP
from tests.system.client import Connection, column, connect, fails, rows, value

pytestmark = WITH_SHOP

SERIES = "SELECT n FROM generate_series(1, %s) AS n ORDER BY n"


@pytest.fixture
def three(warehouse: Warehouse) -> Iterator[Connection]:
    with closing(psycopg.connect(warehouse.url())) as connection:
        yield connection


@pytest.fixture
def two(warehouse: Warehouse) -> Iterator[Any]:
    with closing(psycopg2.connect(warehouse.url())) as connection:
        yield connection


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_every_type_comes_back(three: Connection, placeholder: str) -> None:
    cursor = three.cursor(binary=placeholder == "%b")
    cursor.execute(f"CREATE TABLE kinds ({COLUMNS})")
    cursor.executemany(f"INSERT INTO kinds VALUES ({', '.join([placeholder] * len(ROW))})", [ROW, NULLS])
    assert cursor.execute("SELECT * FROM kinds ORDER BY c0").fetchall() == [ROW, NULLS]


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_lists_and_json_are_parameters(three: Connection, placeholder: str) -> None:
    cursor = three.cursor(binary=placeholder == "%b")
    cursor.execute(f"SELECT name FROM customers WHERE id = ANY({placeholder})", [[2, 3]])
    assert cursor.fetchall() == [("Zoë",)]
    cursor.execute(f"SELECT {placeholder} -> 'a', {placeholder}", [Jsonb({"a": [1, None]}), [Decimal("1.5"), None]])
    assert cursor.fetchall() == [([1, None], [Decimal("1.5"), None])]


def test_a_time_is_given_in_the_session_s_zone(three: Connection) -> None:
    three.execute("SET TimeZone = 'Asia/Kolkata'")
    for binary in (False, True):
        [(placed,)] = three.execute("SELECT placed_at FROM orders WHERE id = 1", binary=binary)
        assert placed.isoformat() == "2030-01-02T08:34:05+05:30"


def test_columns_are_described(three: Connection) -> None:
    columns = three.execute("SELECT name, amount FROM customers, orders").description
    assert [each.type_display for each in columns or []] == ["varchar(40)", "numeric(12,2)"]


def test_a_pipeline_answers_in_order(three: Connection) -> None:
    with three.pipeline():
        three.execute("CREATE TABLE piped (n int)")
        inserts = [three.execute("INSERT INTO piped VALUES (%s) RETURNING n * 2", [n]) for n in range(20)]
        total = three.execute("SELECT sum(n) FROM piped")
    assert [each.fetchone() for each in inserts] == [(n * 2,) for n in range(20)]
    assert total.fetchone() == (190,)


def test_an_error_undoes_a_pipeline_back_to_its_last_sync(db: Connection) -> None:
    db.execute("CREATE TEMPORARY TABLE synced (n int NOT NULL)")
    with fails("23502"), db.pipeline() as pipeline:
        db.execute("INSERT INTO synced VALUES (%s)", [1])
        pipeline.sync()
        for n in (2, None, 3):
            db.execute("INSERT INTO synced VALUES (%s)", [n])
    assert column(db, "SELECT n FROM synced") == [1]


def test_a_repeated_statement_is_prepared_and_outlives_a_rollback(three: Connection) -> None:
    for _ in range(2):
        assert [value(three, "SELECT name FROM customers WHERE id = %s", [2]) for _ in range(8)] == ["Zoë"] * 8
        three.rollback()


def test_a_nested_transaction_is_undone_alone(three: Connection) -> None:
    with three.transaction(force_rollback=True):
        three.execute("INSERT INTO customers VALUES (3, 'Cy')")
        with pytest.raises(psycopg.errors.UniqueViolation) as caught, three.transaction():
            three.execute("INSERT INTO customers VALUES (4, 'Di'), (5, 'Ada')")
        assert column(three, "SELECT id FROM customers ORDER BY id") == [1, 2, 3]
    assert caught.value.diag.message_detail == "Key (name)=(Ada) already exists."
    assert (caught.value.diag.table_name, caught.value.diag.constraint_name) == ("customers", "customers_name_key")


@pytest.mark.parametrize("in_binary", [False, True])
def test_a_named_cursor_is_read_in_pieces(three: Connection, in_binary: bool) -> None:
    with three.cursor("pieces", binary=in_binary) as cursor:
        cursor.execute(SERIES, [250])
        assert cursor.fetchmany(2) == [(1,), (2,)]
        assert value(three, "SELECT count(*) FROM customers") == 2
        cursor.scroll(8)
        assert list(cursor) == [(n,) for n in range(11, 251)]


def test_a_held_cursor_outlives_its_transaction(three: Connection) -> None:
    with three.cursor("held", withhold=True) as cursor:
        cursor.execute(SERIES, [3])
        three.commit()
        assert cursor.fetchall() == [(1,), (2,), (3,)]


def test_an_unused_named_cursor_closes(three: Connection) -> None:
    three.execute("SELECT 1")
    # psycopg looks in pg_cursors to learn whether there is anything to close.
    three.cursor("unused").close()
    three.execute("DECLARE mine CURSOR FOR SELECT 1")
    assert column(three, "SELECT name FROM pg_cursors WHERE name <> ''") == ["mine"]


def test_rows_are_streamed(three: Connection) -> None:
    assert list(three.cursor().stream(SERIES, [3])) == [(1,), (2,), (3,)]


def test_options_set_a_timeout(warehouse: Warehouse) -> None:
    with connect(warehouse.url(), options="-c statement_timeout=300 -c search_path=archive") as connection:
        with fails("57014", "statement timeout"):
            connection.execute(ENDLESS)
        assert rows(connection, "SHOW statement_timeout") == [("300ms",)]
        assert value(connection, "SELECT current_schema") == "archive"


def test_version_2_gets_every_type_back(two: Any) -> None:
    psycopg2.extras.register_uuid(conn_or_curs=two)
    cursor = two.cursor()
    cursor.execute(f"CREATE TABLE kinds ({COLUMNS})")
    psycopg2.extras.execute_values(cursor, "INSERT INTO kinds VALUES %s", [ROW, NULLS])
    cursor.execute("SELECT * FROM kinds ORDER BY c0")
    assert [tuple(bytes(each) if isinstance(each, memoryview) else each for each in row) for row in cursor] == [
        ROW,
        NULLS,
    ]


def test_version_2_inserts_in_pages(two: Any) -> None:
    cursor = two.cursor()
    cursor.execute("CREATE TABLE paged (n int PRIMARY KEY, s text)")
    insert = "INSERT INTO paged VALUES %s RETURNING n"
    returned = psycopg2.extras.execute_values(cursor, insert, [(n, "a") for n in range(250)], fetch=True)
    assert returned == [(n,) for n in range(250)]
    upsert = "INSERT INTO paged VALUES (%s, %s) ON CONFLICT (n) DO UPDATE SET s = excluded.s"
    psycopg2.extras.execute_batch(cursor, upsert, [(n, "b") for n in range(245, 255)])
    update = "UPDATE paged SET s = v.s FROM (VALUES %s) AS v (n, s) WHERE paged.n = v.n"
    psycopg2.extras.execute_values(cursor, update, [(0, "c"), (1, None)])
    cursor.execute("SELECT s, count(*) FROM paged GROUP BY s ORDER BY s")
    assert cursor.fetchall() == [("a", 243), ("b", 10), ("c", 1), (None, 1)]


def test_version_2_adapts_lists_tuples_and_zones(two: Any) -> None:
    cursor = two.cursor()
    cursor.execute("SET TIME ZONE 'America/St_Johns'")
    cursor.execute("SELECT placed_at, %s FROM orders WHERE id IN %s AND id = ANY(%s)", [["a", None], (1, 2), [1, 3]])
    [(placed, letters)] = cursor.fetchall()
    assert (placed.utcoffset(), placed.hour, letters) == (-timedelta(hours=3.5), 23, ["a", None])


def test_version_2_reads_a_named_cursor(two: Any) -> None:
    with two.cursor("pieces") as cursor:
        cursor.itersize = 100
        cursor.execute(SERIES, [250])
        assert cursor.fetchone() == (1,)
        assert list(cursor) == [(n,) for n in range(2, 251)]


def test_version_2_sets_up_its_transactions(two: Any) -> None:
    two.set_session(isolation_level="REPEATABLE READ", readonly=True)
    cursor = two.cursor()
    cursor.execute("SHOW transaction_isolation")
    assert cursor.fetchall() == [("repeatable read",)]
    with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction):
        cursor.execute("DELETE FROM orders")
    two.reset()
    cursor.execute("SHOW transaction_read_only")
    assert cursor.fetchall() == [("off",)]


def test_version_2_cancels_a_query(two: Any) -> None:
    Timer(0.3, two.cancel).start()
    with pytest.raises(psycopg2.errors.QueryCanceled, match="user request"):
        two.cursor().execute(ENDLESS)
