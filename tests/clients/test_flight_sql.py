"""Arrow Flight SQL, through ADBC's driver."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import flight

from tests.clients.conftest import Warehouse
from tests.system.client import Connection

AN_ID = UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
ENDLESS = "SELECT n FROM generate_series(1, 100000000000) AS s (n)"


def address(warehouse: Warehouse) -> str:
    return f"grpc://{warehouse.host}:{warehouse.flight_port}"


def connect(warehouse: Warehouse, autocommit: bool = True, **login: str) -> dbapi.Connection:
    options = {
        "username": login.get("user", warehouse.user),
        "password": login.get("password", warehouse.password),
        "adbc.flight.sql.rpc.call_header.database": login.get("database", warehouse.database),
    }
    return dbapi.connect(address(warehouse), db_kwargs=options, autocommit=autocommit)


@pytest.fixture
def connection(warehouse: Warehouse) -> Iterator[dbapi.Connection]:
    with connect(warehouse) as opened:
        yield opened


@pytest.fixture
def cursor(connection: dbapi.Connection) -> Iterator[dbapi.Cursor]:
    with connection.cursor() as opened:
        yield opened


def rows(cursor: dbapi.Cursor, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    return cursor.execute(sql, parameters).fetchall()


def fails(state: str) -> Any:
    # An error in the middle of a result comes through pyarrow, which picks its own class.
    return pytest.raises((dbapi.Error, pa.ArrowException, OSError), match=f"SQLSTATE {state}")


def handshake(warehouse: Warehouse, client: flight.FlightClient) -> flight.FlightCallOptions:
    return flight.FlightCallOptions(headers=[client.authenticate_basic_token(warehouse.user, warehouse.password)])


@pytest.mark.parametrize(
    ("login", "state"), [({"password": "wrong"}, "28P01"), ({"user": "nobody"}, "28P01"), ({"database": "no"}, "3D000")]
)
def test_a_bad_login_is_refused(warehouse: Warehouse, login: dict[str, Any], state: str) -> None:
    with fails(state):
        connect(warehouse, **login)


def test_a_call_needs_the_token_of_an_open_session(warehouse: Warehouse) -> None:
    with flight.connect(address(warehouse)) as client:
        closed = handshake(warehouse, client)
        list(client.do_action(flight.Action("CloseSession", b""), closed))
        for options in (None, flight.FlightCallOptions(headers=[(b"authorization", b"Bearer guess")]), closed):
            with pytest.raises(flight.FlightUnauthenticatedError):
                client.get_flight_info(flight.FlightDescriptor.for_command(b""), options)


def test_a_garbled_command_is_an_error(warehouse: Warehouse) -> None:
    with flight.connect(address(warehouse)) as client, fails("08P01"):
        client.get_flight_info(flight.FlightDescriptor.for_command(b"\xff\xff"), handshake(warehouse, client))


TYPES = [
    ("boolean", "true", pa.bool_(), True),
    ("smallint", "-3", pa.int16(), -3),
    ("integer", "7", pa.int32(), 7),
    ("bigint", "9007199254740993", pa.int64(), 9007199254740993),
    ("real", "1.5", pa.float32(), 1.5),
    ("double precision", "0.1", pa.float64(), 0.1),
    ("numeric(10,2)", "-12.3", pa.decimal128(10, 2), Decimal("-12.30")),
    ("numeric(30,4)", "1e25", pa.decimal128(30, 4), Decimal("1e25")),
    ("text", "longer than twelve bytes: æøå", pa.string(), "longer than twelve bytes: æøå"),
    ("char(4)", "ab", pa.string(), "ab  "),
    ("bytea", r"\x00ff", pa.binary(), b"\x00\xff"),
    ("date", "2024-02-29", pa.date32(), date(2024, 2, 29)),
    ("time", "01:02:03.000004", pa.time64("us"), time_of_day(1, 2, 3, 4)),
    ("timestamp", "2024-01-02 03:04:05", pa.timestamp("us"), datetime(2024, 1, 2, 3, 4, 5)),
    ("timestamptz", "2024-01-02 03:00+02", pa.timestamp("us", "UTC"), datetime(2024, 1, 2, 1, tzinfo=UTC)),
    ("interval", "1 mon 2 days 3 s", pa.month_day_nano_interval(), pa.MonthDayNano([1, 2, 3 * 10**9])),
    ("uuid", str(AN_ID), pa.uuid(), AN_ID),
    ("jsonb", '{"a":[1,null]}', pa.string(), '{"a": [1, null]}'),
    ("integer[]", "{1,NULL}", pa.list_(pa.int32()), [1, None]),
    ("text[]", "{a,b}", pa.list_(pa.string()), ["a", "b"]),
]


@pytest.mark.parametrize(("sql_type", "text", "arrow_type", "value"), TYPES, ids=[case[0] for case in TYPES])
def test_a_value_survives_the_round_trip(
    cursor: dbapi.Cursor, sql_type: str, text: str, arrow_type: pa.DataType, value: object
) -> None:
    cursor.execute(f"CREATE TEMPORARY TABLE typed (v {sql_type})")
    cursor.execute(f"INSERT INTO typed VALUES ('{text}'), (NULL)")
    table = cursor.execute("SELECT v FROM typed").fetch_arrow_table()
    assert table.schema.types == [arrow_type]
    assert cursor.adbc_ingest("typed", table, mode="append", temporary=True) == 2
    assert rows(cursor, "SELECT v FROM typed ORDER BY v IS NULL") == [(value,), (value,), (None,), (None,)]


def test_an_empty_result_has_its_columns(cursor: dbapi.Cursor) -> None:
    table = cursor.execute("SELECT 1 AS one WHERE false").fetch_arrow_table()
    assert (table.num_rows, table.schema.names) == (0, ["one"])


def test_describing_a_query_does_not_run_it(cursor: dbapi.Cursor) -> None:
    assert cursor.adbc_execute_schema(f"SELECT max(n) AS m FROM ({ENDLESS}) AS e").types == [pa.int64()]


def test_wide_rows_arrive_in_order_in_messages_that_fit(cursor: dbapi.Cursor) -> None:
    cursor.execute("SELECT n, repeat('x', 4000) || n AS t FROM generate_series(1, 10000) AS s (n) ORDER BY n")
    table = cursor.fetch_arrow_table()
    assert table["n"].to_pylist() == list(range(1, 10001))
    assert max(batch.nbytes for batch in table.to_batches()) < 4 << 20


def test_parameters(cursor: dbapi.Cursor) -> None:
    assert rows(cursor, "SELECT substr($1, $2)", "it's", 3) == [("'s",)]
    assert rows(cursor, "SELECT date '2024-01-02' > $1", "2024-01-01") == [(True,)]
    assert rows(cursor, "SELECT 2 < $1", 2.4) == [(True,)]
    assert rows(cursor, "SELECT 1 + $1", None) == [(None,)]
    assert rows(cursor, "SELECT 1.5 * $1", Decimal("0.25")) == [(Decimal("0.375"),)]
    assert rows(cursor, "SELECT 2 = ANY ($1)", [1, 2]) == [(True,)]
    with fails("08P01"):
        rows(cursor, "SELECT $1::int + $2::int", 1)


def test_a_change_is_made_though_nothing_is_fetched(cursor: dbapi.Cursor, db: Connection) -> None:
    cursor.execute("CREATE TABLE unfetched (id int)")
    assert cursor.execute("INSERT INTO unfetched VALUES (1), (2)").rowcount == 2
    cursor.execute("INSERT INTO unfetched VALUES (3) RETURNING id")
    assert db.execute("SELECT count(*) FROM unfetched").fetchall() == [(3,)]
    assert rows(cursor, "DELETE FROM unfetched WHERE id = $1 RETURNING id", 2) == [(2,)]


def test_many_rows_of_parameters_are_one_transaction(cursor: dbapi.Cursor) -> None:
    cursor.execute("CREATE TABLE many (id int NOT NULL, name text)")
    cursor.executemany("INSERT INTO many VALUES ($1, $2)", [(1, "a"), (2, None)])
    assert cursor.rowcount == 2
    with fails("23502"):
        cursor.executemany("INSERT INTO many VALUES ($1, $2)", [(3, "c"), (None, "d")])
    assert rows(cursor, "SELECT * FROM many ORDER BY id") == [(1, "a"), (2, None)]


def test_ingest_modes(cursor: dbapi.Cursor) -> None:
    data = pa.table({"id": [1, 2], "name": ["a", None]})
    with fails("42P01"):
        cursor.adbc_ingest("modes", data, mode="append")
    assert cursor.adbc_ingest("modes", data, mode="create") == 2
    with fails("42P07"):
        cursor.adbc_ingest("modes", data, mode="create")
    cursor.adbc_ingest("modes", pa.table({"name": ["c"], "id": [3]}), mode="append")
    cursor.adbc_ingest("modes", pa.table({"id": [4]}), mode="create_append")
    assert rows(cursor, "SELECT * FROM modes ORDER BY id") == [(1, "a"), (2, None), (3, "c"), (4, None)]
    cursor.adbc_ingest("modes", pa.table({"other": [True]}), mode="replace")
    assert rows(cursor, "SELECT * FROM modes") == [(True,)]


def test_a_temporary_ingest_is_private(cursor: dbapi.Cursor, db: Connection) -> None:
    cursor.adbc_ingest("private", pa.table({"id": range(20000)}), temporary=True)
    assert rows(cursor, "SELECT count(DISTINCT id) FROM private") == [(20000,)]
    assert db.execute("SELECT 1 FROM information_schema.tables WHERE table_name = 'private'").fetchall() == []


def test_ingest_quotes_names(cursor: dbapi.Cursor) -> None:
    cursor.adbc_ingest('Odd"; --', pa.table({'a "b", c': [1], "select": [2]}))
    assert cursor.execute('SELECT * FROM "Odd""; --"').fetch_arrow_table().to_pylist() == [{'a "b", c': 1, "select": 2}]


def test_ingest_takes_arrow_types_that_sql_lacks(cursor: dbapi.Cursor) -> None:
    data = {
        "unsigned": pa.array([2**64 - 1], pa.uint64()),
        "category": pa.array(["a"]).dictionary_encode(),
        "instant": pa.array([10**9], pa.timestamp("ns", "Europe/Oslo")),
        "span": pa.array([timedelta(seconds=1)]),
        "document": pa.array([json.dumps({"a": 1})], pa.json_()),
    }
    cursor.adbc_ingest("foreign_types", pa.table(data))
    found = rows(cursor, "SELECT unsigned, category, instant, span::text, document ->> 'a' FROM foreign_types")
    assert found == [(2**64 - 1, "a", datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), "00:00:01", "1")]


@pytest.mark.parametrize(
    ("sql_type", "values", "state"),
    [
        ("smallint", pa.array([1, 70000]), "22003"),
        ("integer", pa.array([1.0, 1.5]), "22023"),
        ("numeric(5,1)", pa.array([Decimal("1.25")]), "22023"),
        ("varchar(2)", pa.array(["abc"]), "22001"),
        ("text", pa.array(["a\0b"]), "22021"),
        ("timestamp", pa.array([1], pa.timestamp("ns")), "22008"),
        ("date", pa.array([datetime(2024, 1, 1, 12)]), "22023"),
        ("date", pa.array([True]), "42804"),
        ("text", pa.array([{"a": 1}]), "0A000"),
    ],
)
def test_ingest_refuses_what_does_not_fit(cursor: dbapi.Cursor, sql_type: str, values: pa.Array, state: str) -> None:
    cursor.execute(f"CREATE TEMPORARY TABLE narrow (v {sql_type})")
    with fails(state):
        cursor.adbc_ingest("narrow", pa.table({"v": values}), mode="append", temporary=True)
    assert rows(cursor, "SELECT count(*) FROM narrow") == [(0,)]


def test_a_failed_replace_keeps_the_old_table(cursor: dbapi.Cursor) -> None:
    cursor.adbc_ingest("kept", pa.table({"id": [1]}))
    with fails("22021"):
        cursor.adbc_ingest("kept", pa.table({"name": ["\0"]}), mode="replace")
    assert rows(cursor, "SELECT id FROM kept") == [(1,)]


def test_metadata(warehouse: Warehouse, connection: dbapi.Connection, db: Connection) -> None:
    db.execute("CREATE SCHEMA shop")
    db.execute("CREATE TABLE shop.orders (id int PRIMARY KEY, total numeric(12,2))")
    db.execute("CREATE VIEW shop.big AS SELECT id FROM shop.orders")
    assert connection.adbc_get_info()["vendor_name"] == "Staddle"
    assert {"TABLE", "VIEW"} <= set(connection.adbc_get_table_types())
    assert connection.adbc_get_table_schema("orders", db_schema_filter="shop") == pa.schema(
        [pa.field("id", pa.int32(), nullable=False), pa.field("total", pa.decimal128(12, 2))]
    )
    [catalog] = connection.adbc_get_objects(db_schema_filter="sh_p").read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    assert (catalog["catalog_name"], schema["db_schema_name"]) == (warehouse.database, "shop")
    assert {
        table["table_name"]: (table["table_type"], [column["column_name"] for column in table["table_columns"]])
        for table in schema["db_schema_tables"]
    } == {"big": ("VIEW", ["id"]), "orders": ("TABLE", ["id", "total"])}


def test_transactions(warehouse: Warehouse, db: Connection) -> None:
    db.execute("CREATE TABLE ledger (id bigint)")
    with connect(warehouse, autocommit=False) as connection, connection.cursor() as cursor:
        cursor.execute("INSERT INTO ledger VALUES (1)")
        cursor.adbc_ingest("draft", pa.table({"id": [1]}))
        assert connection.adbc_get_table_schema("draft").names == ["id"]
        connection.rollback()
        cursor.adbc_ingest("ledger", pa.table({"id": [2]}), mode="append")
        assert rows(cursor, "SELECT id FROM ledger") == [(2,)]
        assert db.execute("SELECT id FROM ledger").fetchall() == []
        connection.commit()
        cursor.execute("INSERT INTO ledger VALUES (3)")
    assert db.execute("SELECT id FROM ledger").fetchall() == [(2,)]
    assert db.execute("SELECT 1 FROM pg_class WHERE relname = 'draft'").fetchall() == []


def test_a_failed_transaction_does_not_seem_to_commit(warehouse: Warehouse) -> None:
    with connect(warehouse, autocommit=False) as connection, connection.cursor() as cursor:
        with fails("22012"):
            rows(cursor, "SELECT 1 / (n - 5) FROM generate_series(1, 9) AS s (n)")
        with fails("25P02"):
            rows(cursor, "SELECT 1")
        with fails("25P02"):
            connection.commit()


def test_an_unfinished_result_neither_blocks_nor_fails_its_transaction(warehouse: Warehouse) -> None:
    with connect(warehouse, autocommit=False) as connection, connection.cursor() as cursor:
        with connection.cursor() as slow:
            assert slow.execute(ENDLESS).fetchone() is not None
            assert rows(cursor, "SELECT 1") == [(1,)]
        assert rows(cursor, "SELECT 2") == [(2,)]
        connection.commit()


@pytest.mark.parametrize(
    ("sql", "state"),
    [("SELEC 1", "42601"), ("SELECT * FROM nowhere", "42P01"), ("SELECT 1 / 0", "22012"), ("", "42601")],
)
def test_an_error_has_its_sqlstate_and_the_session_goes_on(cursor: dbapi.Cursor, sql: str, state: str) -> None:
    with fails(state):
        rows(cursor, f"{sql};")
    assert rows(cursor, "SELECT 1") == [(1,)]


def test_statement_timeout(cursor: dbapi.Cursor) -> None:
    cursor.execute("SET statement_timeout = '500ms'")
    started = time.monotonic()
    with fails("57014"):
        rows(cursor, f"SELECT max(n % 7) FROM ({ENDLESS}) AS e")
    assert time.monotonic() - started < 10


def test_a_user_without_a_grant_is_refused(warehouse: Warehouse, db: Connection) -> None:
    db.execute("CREATE TABLE salaries AS SELECT 1::bigint AS amount")
    db.execute("CREATE USER flight_guest PASSWORD 'a:secret'")
    db.execute(f"GRANT CONNECT ON DATABASE {warehouse.database} TO flight_guest")
    with connect(warehouse, user="flight_guest", password="a:secret") as connection, connection.cursor() as cursor:
        with fails("42501"):
            rows(cursor, "SELECT * FROM salaries")
        with fails("42501"):
            cursor.adbc_ingest("salaries", pa.table({"amount": [2]}), mode="append")
        db.execute("GRANT SELECT ON salaries TO flight_guest")
        assert rows(cursor, "SELECT amount FROM salaries") == [(1,)]


def test_a_client_that_dies_gives_up_its_locks(warehouse: Warehouse, db: Connection) -> None:
    db.execute("CREATE TABLE abandoned AS SELECT 1 AS k")
    program = """
import os, sys
from adbc_driver_flightsql import dbapi
url, user, password, database = sys.argv[1:]
login = {"username": user, "password": password, "adbc.flight.sql.rpc.call_header.database": database}
dbapi.connect(url, db_kwargs=login).cursor().execute("UPDATE abandoned SET k = 2")
os._exit(0)
"""
    login = [f"grpc://{warehouse.host}:{warehouse.flight_port}", warehouse.user, warehouse.password, warehouse.database]
    subprocess.run([sys.executable, "-c", program, *login], check=True)
    db.execute("SET lock_timeout = '30s'; UPDATE abandoned SET k = k + 10")
    assert db.execute("TABLE abandoned").fetchall() == [(11,)]
