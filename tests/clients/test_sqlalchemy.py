"""SQLAlchemy's reflection, pool and ORM, and pandas on top of it, over both psycopgs."""

import csv
import io
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import pandas as pd  # type: ignore[import-untyped]
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.automap import automap_base
from sqlalchemy.orm import Session

from tests.clients.conftest import Warehouse
from tests.clients.shop import WITH_SHOP
from tests.system.client import Connection, rows

pytestmark = WITH_SHOP


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(request: pytest.FixtureRequest, warehouse: Warehouse, db: Connection) -> Iterator[sa.Engine]:
    engine = sa.create_engine(warehouse.url(f"postgresql+{request.param}"), pool_size=1, pool_pre_ping=True)
    yield engine
    engine.dispose()
    db.execute("DROP TABLE IF EXISTS frame, archive.frame")


def test_names_are_listed(engine: sa.Engine) -> None:
    inspector = sa.inspect(engine)
    assert inspector.default_schema_name == "public"
    assert inspector.get_schema_names() == ["archive", "information_schema", "public", "system"]
    assert sorted(inspector.get_table_names()) == ["customers", "orders"]
    assert inspector.get_table_names("archive") == ["old_orders"]
    assert inspector.get_view_names() == ["names"]
    assert inspector.get_materialized_view_names() == []
    assert inspector.get_sequence_names() == ["orders_id_seq"]
    assert (inspector.has_table("orders"), inspector.has_table("old_orders")) == (True, False)
    assert inspector.get_view_definition("names").split() == ["SELECT", "id,", "name", "FROM", "customers;"]


def test_columns_are_reflected(engine: sa.Engine) -> None:
    columns = sa.inspect(engine).get_columns("orders")
    assert [(c["name"], c["type"].compile(engine.dialect), c["nullable"], c["default"]) for c in columns] == [
        ("id", "BIGINT", False, "nextval('orders_id_seq'::regclass)"),
        ("customer_id", "INTEGER", True, None),
        ("amount", "NUMERIC(12, 2)", False, None),
        ("placed_at", "TIMESTAMP WITH TIME ZONE", True, None),
    ]
    assert (columns[0]["autoincrement"], columns[2]["comment"]) == (True, "In euros")


def test_keys_and_indexes_are_reflected(engine: sa.Engine) -> None:
    inspector = sa.inspect(engine)
    assert inspector.get_pk_constraint("orders")["constrained_columns"] == ["id"]
    [key] = inspector.get_foreign_keys("orders")
    assert (key["constrained_columns"], key["referred_table"]) == (["customer_id"], "customers")
    assert (key["referred_columns"], key["options"]) == (["id"], {})
    assert [each["column_names"] for each in inspector.get_unique_constraints("customers")] == [["name"]]
    assert [each["sqltext"] for each in inspector.get_check_constraints("orders")] == ["amount >= 0.01"]
    [index] = inspector.get_indexes("orders")
    assert (index["name"], index["column_names"], index["unique"]) == ("orders_by_time", ["placed_at"], False)
    assert inspector.get_table_comment("orders") == {"text": "One row for each sale"}


def test_the_orm_works_on_reflected_tables(engine: sa.Engine) -> None:
    base = automap_base()
    base.prepare(autoload_with=engine)
    customer, order = base.classes.customers, base.classes.orders
    with Session(engine) as session:
        bought = [order(amount=Decimal(n)) for n in (1, 2, 3)]
        session.add(customer(id=3, name="Cy", orders_collection=bought))
        session.flush()
        assert [each.id - bought[0].id for each in bought] == [0, 1, 2]
        bought[0].amount = Decimal("1.25")
        totals = sa.select(customer.name, sa.func.sum(order.amount)).join(order).group_by(customer.name)
        assert dict(session.execute(totals).all()) == {"Ada": 10.5, "Zoë": 0.25, "Cy": 6.25}


def test_the_pool_hands_back_a_clean_connection(engine: sa.Engine) -> None:
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        first = connection.connection.dbapi_connection
        assert connection.get_isolation_level() == "REPEATABLE READ"
        connection.execute(sa.text("DELETE FROM orders"))
    with engine.connect() as connection:
        assert connection.connection.dbapi_connection is first
        assert connection.get_isolation_level() == "READ COMMITTED"
        assert connection.scalar(sa.text("SELECT count(*) FROM orders")) == 3


@pytest.mark.parametrize("stream", [False, True])
def test_pandas_reads_chunks_with_parameters(engine: sa.Engine, stream: bool) -> None:
    query = sa.text("SELECT n, :label AS label FROM generate_series(1, 30) AS n WHERE n <= :last ORDER BY n")
    with engine.connect().execution_options(stream_results=stream) as connection:
        chunks = list(pd.read_sql(query, connection, params={"label": "é", "last": 25}, chunksize=10))
    assert [len(chunk) for chunk in chunks] == [10, 10, 5]
    assert pd.concat(chunks).to_dict("list") == {"n": list(range(1, 26)), "label": ["é"] * 25}


def test_pandas_reads_a_table_by_name(engine: sa.Engine) -> None:
    frame = pd.read_sql("customers", engine, index_col="id").sort_index()
    assert frame.to_dict("index") == {1: {"name": "Ada", "region": "north"}, 2: {"name": "Zoë", "region": "north"}}


def copy_rows(table: Any, connection: sa.Connection, names: list[str], data: Iterator[tuple[Any, ...]]) -> None:
    """A `method` for `to_sql`, after the one in pandas's guide."""
    file = io.StringIO()
    csv.writer(file).writerows(data)
    file.seek(0)
    columns = ", ".join(f'"{name}"' for name in names)
    sql = f"COPY {table.name} ({columns}) FROM STDIN WITH CSV"
    cursor: Any = connection.connection.cursor()
    if connection.dialect.driver == "psycopg2":
        cursor.copy_expert(sql, file)
    else:
        with cursor.copy(sql) as copy:
            copy.write(file.read())


@pytest.mark.parametrize("method", [None, "multi", copy_rows])
def test_a_frame_comes_back(engine: sa.Engine, db: Connection, method: Any) -> None:
    frame = pd.DataFrame(
        {
            "count": pd.array([2**53 + 1, None, -1], dtype="Int64"),
            "price": [Decimal("12345678901234567.89"), None, Decimal("-0.01")],
            "at": pd.to_datetime(["2030-01-01 09:00", None, "2030-07-01 09:00"]).tz_localize("Europe/Paris"),
            "day": [date(2030, 1, 1), None, date(1900, 1, 1)],
            "Ratio x": [0.1, None, 1e300],
            "flag": pd.array([True, None, False], dtype="boolean"),
            "label": ["é", None, "it's"],
        }
    )
    frame.to_sql("frame", engine, method=method, chunksize=2, dtype={"price": sa.Numeric(19, 2)})
    expected = [
        (0, 2**53 + 1, frame.price[0], datetime(2030, 1, 1, 8, tzinfo=UTC), date(2030, 1, 1), 0.1, True, "é"),
        (1, None, None, None, None, None, None, None),
        (2, -1, Decimal("-0.01"), datetime(2030, 7, 1, 7, tzinfo=UTC), date(1900, 1, 1), 1e300, False, "it's"),
    ]
    assert rows(db, "SELECT * FROM frame ORDER BY index") == expected
    query = "SELECT * FROM frame ORDER BY index"
    back = pd.read_sql(query, engine, coerce_float=False, dtype_backend="numpy_nullable")
    assert back["count"].equals(frame["count"])
    assert back["at"].dt.tz_convert("Europe/Paris").equals(frame["at"])
    # That backend makes strings of decimals, and the default one makes floats of nullable integers.
    assert list(pd.read_sql(query, engine, coerce_float=False).price) == list(frame.price)


@pytest.mark.parametrize(("mode", "kept"), [("append", [1, 2]), ("replace", [2]), ("delete_rows", [2]), ("fail", [1])])
def test_a_frame_meets_an_existing_table(engine: sa.Engine, db: Connection, mode: str, kept: list[int]) -> None:
    pd.DataFrame({"n": [1]}).to_sql("frame", engine, schema="archive")
    with pytest.raises(ValueError, match="already exists") if mode == "fail" else nullcontext():
        pd.DataFrame({"n": [2]}).to_sql("frame", engine, schema="archive", if_exists=mode)
    assert rows(db, "SELECT n FROM archive.frame ORDER BY n") == [(n,) for n in kept]
