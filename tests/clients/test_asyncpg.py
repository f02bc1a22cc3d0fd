"""asyncpg, which lets the server choose every parameter's type and speaks only binary."""

import asyncio
import io
from collections.abc import Callable, Coroutine, Iterator
from decimal import Decimal
from typing import Any

import asyncpg  # type: ignore[import-untyped]
import pytest

from tests.clients.conftest import Warehouse
from tests.clients.shop import COLUMNS, ENDLESS, NULLS, ROW, VALUES, WITH_SHOP

pytestmark = WITH_SHOP

Wait = Callable[[Coroutine[Any, Any, Any]], Any]


@pytest.fixture
def wait() -> Iterator[Wait]:
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def connection(warehouse: Warehouse, wait: Wait) -> Iterator[Any]:
    opened = wait(asyncpg.connect(warehouse.url()))
    yield opened
    wait(opened.close())


def test_every_type_comes_back(connection: Any, wait: Wait) -> None:
    wait(connection.execute(f"CREATE TEMPORARY TABLE kinds ({COLUMNS})"))
    placeholders = ", ".join(f"${n + 1}" for n in range(len(ROW)))
    wait(connection.executemany(f"INSERT INTO kinds VALUES ({placeholders})", [ROW, NULLS]))
    assert [tuple(row) for row in wait(connection.fetch("SELECT * FROM kinds ORDER BY c0"))] == [ROW, NULLS]


@pytest.mark.parametrize("kind", VALUES)
def test_an_array_comes_back(connection: Any, wait: Wait, kind: str) -> None:
    for array in ([VALUES[kind], None], []):
        assert wait(connection.fetchval(f"SELECT $1::{kind}[]", array)) == array


@pytest.mark.parametrize(
    ("sql", "types"),
    [
        ("SELECT $1", "text"),
        ("SELECT $1 + 1, $2 * 1.5, $3 || 'a', NOT $4", "int4 numeric text bool"),
        ("SELECT * FROM orders WHERE id = $1 AND amount > $2 AND $3 < placed_at", "int8 numeric timestamptz"),
        ("SELECT * FROM customers WHERE name = $1 OR name LIKE $2", "text text"),
        ("SELECT * FROM orders WHERE customer_id IN ($1, $2) OR id BETWEEN $3 AND $4", "int4 int4 int8 int8"),
        ("SELECT * FROM orders WHERE id = ANY($1)", "int8[]"),
        ("SELECT * FROM orders LIMIT $1 OFFSET $2", "int8 int8"),
        ("SELECT * FROM orders WHERE $1::int IS NULL OR customer_id = $1", "int4"),
        ("SELECT coalesce(amount, $1), CASE WHEN $2 THEN id ELSE $3 END FROM orders", "numeric bool int8"),
        ("SELECT date_trunc($1, placed_at), round(amount, $2), placed_at + $3 FROM orders", "text int4 interval"),
        ("SELECT substr(name, $1, $2), length($3) FROM customers", "int4 int4 text"),
        ("SELECT id FROM orders UNION ALL SELECT $1", "int8"),
        ("SELECT count(*) FROM orders HAVING count(*) > $1 AND sum(amount) < $2", "int8 numeric"),
        ("SELECT * FROM generate_series(1, $1)", "int4"),
        ("SELECT * FROM unnest($1::int[], $2::text[])", "int4[] text[]"),
        ("INSERT INTO customers VALUES ($1, $2, $3)", "int4 varchar text"),
        ("INSERT INTO customers (id, name) VALUES ($1, 'a'), ($2, $3)", "int4 int4 varchar"),
        ("INSERT INTO customers (id, name) SELECT $1, $2", "int4 varchar"),
        ("UPDATE orders SET amount = $1 WHERE id = $2", "numeric int8"),
        ("DELETE FROM orders WHERE customer_id IN (SELECT id FROM customers WHERE region = $1)", "text"),
    ],
)
def test_parameter_types_are_inferred(connection: Any, wait: Wait, sql: str, types: str) -> None:
    assert [each.name for each in wait(connection.prepare(sql)).get_parameters()] == types.split()


def test_a_cursor_is_resumed(connection: Any, wait: Wait) -> None:
    async def read() -> None:
        series = "SELECT n FROM generate_series(1, $1) AS n ORDER BY n"
        async with connection.transaction(isolation="repeatable_read", readonly=True):
            cursor = await connection.cursor(series, 100)
            assert await cursor.fetch(2) == [(1,), (2,)]
            assert [n async for (n,) in connection.cursor(series, 25, prefetch=10)] == list(range(1, 26))
            assert await cursor.forward(10) == 10
            assert await cursor.fetchrow() == (13,)

    wait(read())


def test_records_are_copied_in_binary(connection: Any, wait: Wait) -> None:
    wait(connection.execute(f"CREATE TEMPORARY TABLE kinds ({COLUMNS})"))
    assert wait(connection.copy_records_to_table("kinds", records=[ROW, NULLS])) == "COPY 2"
    file = io.BytesIO()
    wait(connection.copy_from_table("kinds", output=file, format="binary"))
    file.seek(0)
    assert wait(connection.copy_to_table("kinds", source=file, format="binary")) == "COPY 2"
    assert [tuple(row) for row in wait(connection.fetch("SELECT * FROM kinds ORDER BY c0"))] == [ROW, ROW, NULLS, NULLS]


def test_a_cached_statement_follows_a_changed_table(connection: Any, wait: Wait) -> None:
    wait(connection.execute("CREATE TEMPORARY TABLE growing AS SELECT 1 AS a"))
    assert dict(wait(connection.fetchrow("SELECT * FROM growing"))) == {"a": 1}
    wait(connection.execute("ALTER TABLE growing ADD COLUMN b int DEFAULT 2"))
    assert dict(wait(connection.fetchrow("SELECT * FROM growing"))) == {"a": 1, "b": 2}


def test_a_timeout_cancels_the_query(connection: Any, wait: Wait) -> None:
    with pytest.raises(TimeoutError):
        wait(connection.fetch(ENDLESS, timeout=0.3))
    assert wait(connection.fetchval("SELECT sum(amount) FROM orders")) == Decimal("17.75")


def test_a_pool_resets_the_connections_that_it_shares(warehouse: Warehouse, wait: Wait) -> None:
    async def share() -> None:
        async with asyncpg.create_pool(warehouse.url(), min_size=2, max_size=2) as pool:
            await pool.execute("SET search_path = archive")
            queries = [pool.fetchval("SELECT current_schema || $1", str(n)) for n in range(6)]
            assert await asyncio.gather(*queries) == [f"public{n}" for n in range(6)]

    wait(share())
