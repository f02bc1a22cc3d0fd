"""ADBC's PostgreSQL driver, which moves Arrow data as binary COPY."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import adbc_driver_postgresql.dbapi as adbc  # type: ignore[import-untyped]
import pyarrow as pa
import pytest

from tests.clients.conftest import Warehouse
from tests.clients.shop import WITH_SHOP
from tests.system.client import Connection, rows

pytestmark = WITH_SHOP

TABLE = pa.table(
    {
        "id": pa.array([1, 2], pa.int32()),
        "small": pa.array([-32768, None], pa.int16()),
        "big": pa.array([2**53 + 1, None]),
        "ratio": pa.array([0.1, None]),
        "flag": pa.array([True, None]),
        "label": pa.array(["Zoë", None]),
        "bytes": pa.array([b"\x00\xff", None]),
        "day": pa.array([date(1999, 12, 31), None]),
        "local": pa.array([datetime(1969, 7, 20, 20, 17, 40, 1), None]),
        "at": pa.array([datetime(2030, 1, 1, 8, tzinfo=UTC), None], pa.timestamp("us", "UTC")),
        "list": pa.array([[1, None], None]),
    }
)


@pytest.fixture
def connection(warehouse: Warehouse) -> Iterator[Any]:
    with adbc.connect(warehouse.url()) as opened:
        yield opened


@pytest.fixture
def cursor(connection: Any) -> Iterator[Any]:
    with connection.cursor() as opened:
        yield opened


def fetch(cursor: Any, sql: str, parameters: Any = None) -> Any:
    cursor.execute(sql, parameters)
    return cursor.fetch_arrow_table()


def test_a_query_gives_an_arrow_table(cursor: Any) -> None:
    table = fetch(cursor, "SELECT * FROM orders ORDER BY id")
    assert table.schema.field("placed_at").type == pa.timestamp("us", "UTC")
    assert table.to_pydict() == {
        "id": [1, 2, 3],
        "customer_id": [1, 2, None],
        "amount": ["10.50", "0.25", "7.00"],
        "placed_at": [datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC), None, datetime(2030, 6, 1, 10, tzinfo=UTC)],
    }


def test_a_query_takes_parameters(cursor: Any) -> None:
    table = fetch(cursor, "SELECT name FROM customers WHERE id > $1 AND region = $2", (1, "north"))
    assert table.to_pydict() == {"name": ["Zoë"]}


def test_a_long_result_is_whole(cursor: Any) -> None:
    table = fetch(cursor, "SELECT n FROM generate_series(1, 100000) AS n ORDER BY n")
    assert table["n"].to_pylist() == list(range(1, 100001))


@pytest.mark.parametrize("temporary", [False, True])
def test_an_ingested_table_comes_back(cursor: Any, temporary: bool) -> None:
    assert cursor.adbc_ingest("ingested", TABLE, temporary=temporary) == 2
    assert fetch(cursor, "SELECT * FROM ingested ORDER BY id") == TABLE


def test_ingested_decimals_and_zones_are_exact(connection: Any, cursor: Any, db: Connection) -> None:
    price, at = Decimal("-12345678901234567890.12"), datetime(2030, 1, 1, 8, tzinfo=UTC)
    table = pa.table({"price": [price], "at": pa.array([at], pa.timestamp("us", "Asia/Tokyo"))})
    cursor.adbc_ingest("exact", table, db_schema_name="archive")
    connection.commit()
    assert rows(db, "SELECT * FROM archive.exact") == [(price, at)]


@pytest.mark.parametrize(("mode", "kept"), [("append", [1, 2]), ("create_append", [1, 2]), ("replace", [2])])
def test_an_ingest_meets_an_existing_table(cursor: Any, mode: str, kept: list[int]) -> None:
    cursor.adbc_ingest("met", pa.table({"n": [1]}))
    cursor.adbc_ingest("met", pa.table({"n": [2]}), mode=mode)
    assert fetch(cursor, "SELECT n FROM met ORDER BY n")["n"].to_pylist() == kept


def test_many_rows_are_bound(cursor: Any) -> None:
    cursor.executemany("INSERT INTO customers VALUES ($1, $2, $3)", [(3, "Cy", "east"), (4, "Di", None)])
    assert fetch(cursor, "SELECT region FROM customers WHERE id > 2 ORDER BY id")[0].to_pylist() == ["east", None]


def test_objects_are_listed(connection: Any, warehouse: Warehouse) -> None:
    objects = connection.adbc_get_objects(catalog_filter=warehouse.database, db_schema_filter="public")
    [catalog] = objects.read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    tables = {table["table_name"]: table for table in schema["db_schema_tables"]}
    kinds = {name: table["table_type"] for name, table in tables.items()}
    assert kinds == {"customers": "table", "orders": "table", "names": "view"}
    # The driver's query has no ORDER BY.
    columns = sorted(tables["orders"]["table_columns"], key=lambda each: each["ordinal_position"])
    assert [(each["column_name"], each["remarks"]) for each in columns] == [
        ("id", None),
        ("customer_id", None),
        ("amount", "In euros"),
        ("placed_at", None),
    ]
    keys = {each["constraint_type"]: each for each in tables["orders"]["table_constraints"]}
    assert keys["PRIMARY KEY"]["constraint_column_names"] == ["id"]
    [target] = keys["FOREIGN KEY"]["constraint_column_usage"]
    assert (target["fk_table"], target["fk_column_name"]) == ("customers", "id")


def test_the_server_and_a_table_are_described(connection: Any, warehouse: Warehouse) -> None:
    assert connection.adbc_get_info()["vendor_name"] == "PostgreSQL"
    assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == (warehouse.database, "public")
    expected = pa.schema({"id": pa.int32(), "name": pa.string(), "region": pa.string()})
    assert connection.adbc_get_table_schema("customers") == expected
