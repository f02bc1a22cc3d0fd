"""psqlODBC under unixODBC, through pyodbc."""

from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pyodbc  # type: ignore[import-not-found]
import pytest

from tests.clients.conftest import Warehouse
from tests.clients.shop import ENDLESS, WITH_SHOP

pytestmark = WITH_SHOP


def connect(warehouse: Warehouse, **options: Any) -> Any:
    login = {"uid": warehouse.user, "pwd": warehouse.password, "database": warehouse.database}
    return pyodbc.connect(driver="PostgreSQL Unicode", server=warehouse.host, port=warehouse.port, **login, **options)


@pytest.fixture
def cursor(warehouse: Warehouse) -> Iterator[Any]:
    with closing(connect(warehouse, BoolsAsChar=0)) as connection:
        yield connection.cursor()


def test_tables_are_listed(cursor: Any) -> None:
    listed = [(row.table_schem, row.table_name, row.table_type) for row in cursor.tables(schema="%")]
    assert ("system", "query_history", "VIEW") in listed
    assert [each for each in listed if each[0] != "system"] == [
        ("archive", "old_orders", "TABLE"),
        ("public", "customers", "TABLE"),
        ("public", "names", "VIEW"),
        ("public", "orders", "TABLE"),
    ]


def test_columns_are_listed(cursor: Any) -> None:
    columns = cursor.columns("orders").fetchall()
    assert [(row.column_name, row.type_name, row.nullable) for row in columns] == [
        ("id", "int8", 0),
        ("customer_id", "int4", 1),
        ("amount", "numeric", 0),
        ("placed_at", "timestamptz", 1),
    ]
    assert (columns[2].column_size, columns[2].decimal_digits) == (12, 2)


def test_the_primary_key_is_listed(cursor: Any) -> None:
    assert [(row.column_name, row.pk_name) for row in cursor.primaryKeys("orders")] == [("id", "orders_pkey")]


@pytest.mark.parametrize("side", [{"table": "customers"}, {"foreignTable": "orders"}], ids=["to", "from"])
def test_foreign_keys_are_listed(cursor: Any, side: dict[str, str]) -> None:
    keys = [(k.fktable_name, k.fkcolumn_name, k.pktable_name, k.pkcolumn_name) for k in cursor.foreignKeys(**side)]
    assert keys == [("orders", "customer_id", "customers", "id")]


def test_indexes_are_listed(cursor: Any) -> None:
    indexes = {row.index_name: (row.column_name, row.non_unique) for row in cursor.statistics("orders")}
    assert indexes == {"orders_pkey": ("id", 0), "orders_by_time": ("placed_at", 1)}


def test_a_result_is_described(cursor: Any) -> None:
    cursor.execute("SELECT name, amount, placed_at FROM customers, orders")
    assert [(name, kind, nullable) for name, kind, *_, nullable in cursor.description] == [
        ("name", str, False),
        ("amount", Decimal, False),
        ("placed_at", datetime, True),
    ]


@pytest.mark.parametrize("fast", [False, True])
def test_parameters_come_back(cursor: Any, fast: bool) -> None:
    # The fast path drops fractions of a second before it sends them.
    at = datetime(2030, 1, 2, 3, 4, 5, 0 if fast else 678000)
    row = (2**53 + 1, Decimal("-12345678901234567.89"), 0.1, "Zoë 🙂", True, date(1999, 12, 31), at)
    nulls = (None,) * len(row)
    cursor.execute("CREATE TABLE kinds (n int8, d numeric(19, 2), f float8, s varchar(9), b bool, a date, t timestamp)")
    cursor.fast_executemany = fast
    cursor.executemany("INSERT INTO kinds VALUES (?, ?, ?, ?, ?, ?, ?)", [row, nulls])
    assert [tuple(each) for each in cursor.execute("SELECT * FROM kinds ORDER BY n")] == [row, nulls]
    assert cursor.execute("DELETE FROM kinds WHERE n = ? AND d < ? AND t = ?", row[0], 0, at).rowcount == 1


def test_long_values_come_back(cursor: Any) -> None:
    row = ("é" * 20000, bytes(range(256)) * 100)
    assert tuple(cursor.execute("SELECT ?::text, ?::bytea", *row).fetchone()) == row


def test_a_time_is_given_in_the_session_s_zone(cursor: Any) -> None:
    cursor.execute("SET TimeZone = 'Asia/Tokyo'")
    assert cursor.execute("SELECT placed_at FROM orders WHERE id = 1").fetchval() == datetime(2030, 1, 2, 12, 4, 5)


def test_an_error_undoes_only_its_statement(cursor: Any) -> None:
    cursor.execute("INSERT INTO customers VALUES (?, ?)", 3, "Cy")
    with pytest.raises(pyodbc.IntegrityError, match="23505"):
        cursor.execute("INSERT INTO customers VALUES (?, ?)", 4, "Cy")
    assert cursor.execute("SELECT {fn ucase(name)} FROM customers WHERE id > 2").fetchval() == "CY"


@pytest.mark.parametrize("autocommit", [False, True])
def test_declare_and_fetch_read_in_pieces(warehouse: Warehouse, autocommit: bool) -> None:
    with closing(connect(warehouse, UseDeclareFetch=1, Fetch=10, autocommit=autocommit)) as connection:
        cursor = connection.execute("SELECT n FROM generate_series(1, 99) AS n WHERE n <= ? ORDER BY n", 35)
        assert cursor.fetchval() == 1
        assert connection.execute("SELECT sum(amount) FROM orders").fetchval() == Decimal("17.75")
        assert [row.n for row in cursor] == list(range(2, 36))


def test_a_timeout_ends_a_query(warehouse: Warehouse) -> None:
    # pyodbc's own `timeout` sets an attribute that this driver lacks.
    with (
        closing(connect(warehouse, ConnSettings="SET statement_timeout = 300")) as connection,
        pytest.raises(pyodbc.Error, match="statement timeout"),
    ):
        connection.execute(ENDLESS)
