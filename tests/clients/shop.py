"""The objects and values that every client is shown."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from tests.system.client import Connection

STATEMENTS = [
    "CREATE TABLE customers (id int PRIMARY KEY, name varchar(40) NOT NULL UNIQUE, region text DEFAULT 'north')",
    """CREATE TABLE orders (
        id bigserial PRIMARY KEY,
        customer_id int REFERENCES customers,
        amount numeric(12, 2) NOT NULL CHECK (amount >= 0.01),
        placed_at timestamptz)""",
    "CREATE INDEX orders_by_time ON orders (placed_at)",
    "CREATE VIEW names AS SELECT id, name FROM customers",
    "CREATE SCHEMA archive",
    "CREATE TABLE archive.old_orders (id bigint)",
    "COMMENT ON TABLE orders IS 'One row for each sale'",
    "COMMENT ON COLUMN orders.amount IS 'In euros'",
    "INSERT INTO customers (id, name) VALUES (1, 'Ada'), (2, 'Zoë')",
    """INSERT INTO orders (customer_id, amount, placed_at)
        VALUES (1, 10.50, '2030-01-02 03:04:05+00'), (2, 0.25, NULL), (NULL, 7, '2030-06-01 12:00+02')""",
]

# Runs for hours, in little memory.
ENDLESS = """SELECT count(*) FROM generate_series(1, 20000) a, generate_series(1, 20000) b, generate_series(1, 20000) c
    WHERE (a + b + c) % 7 = 9"""

# A value of each type. Neither the bigint nor the numeric would survive a trip through a float.
VALUES = {
    "boolean": True,
    "smallint": -32768,
    "integer": 2147483647,
    "bigint": 2**53 + 1,
    "real": 1.5,
    "double precision": 0.1,
    "numeric(30, 10)": Decimal("-12345678901234567890.0123456789"),
    "text": 'Zoë\'s \\ "tab"\t🙂',
    "varchar(5)": "héllo",
    "bytea": b"\x00\xff\\",
    "date": date(1999, 12, 31),
    "time": time(23, 59, 58, 123456),
    "timestamp": datetime(1969, 7, 20, 20, 17, 40, 1),
    "timestamptz": datetime(2030, 3, 31, 1, 30, 0, 999999, UTC),
    "interval": timedelta(days=3, microseconds=7),
    "uuid": UUID("01234567-89ab-cdef-0123-456789abcdef"),
}
COLUMNS = ", ".join(f"c{number} {kind}" for number, kind in enumerate(VALUES))
ROW = tuple(VALUES.values())
NULLS = (None,) * len(VALUES)

WITH_SHOP = pytest.mark.usefixtures("shop")


def create(db: Connection) -> None:
    for statement in STATEMENTS:
        db.execute(statement)
