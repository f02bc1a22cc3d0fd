"""A table with a column of every type and of arrays of it, filled with seeded values that are hard to write down."""

import json
from collections.abc import Callable
from datetime import datetime, timedelta
from random import Random
from uuid import UUID

from tests.system.client import Connection, Row, rows

ROWS = 200
PIECES = [
    "",
    " ",
    ",",
    ";",
    "\t",
    "\n",
    "\r\n",
    '"',
    "'",
    "\\",
    "\\N",
    "\\.",
    "NULL",
    "007",
    "1,5",
    "{",
    "é",
    "😀",
    "a",
]


def text(random: Random) -> str:
    return "".join(random.choices(PIECES, k=random.randrange(4)))


def integer(random: Random, bits: int) -> int:
    return random.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1))


def decimal(random: Random, precision: int, scale: int) -> str:
    digits = str(random.randrange(10**precision)).zfill(precision)
    return f"{random.choice('-+')}0{digits[: precision - scale]}.{digits[precision - scale :]}0"


def moment(random: Random) -> datetime:
    return datetime(1, 1, 2) + timedelta(microseconds=random.randrange(9990 * 365 * 86_400 * 10**6))


def document(random: Random, depth: int = 2) -> object:
    if depth == 0 or random.random() < 0.4:
        return random.choice([None, True, integer(random, 100), random.random(), text(random)])
    items = [document(random, depth - 1) for _ in range(random.randrange(4))]
    return items if random.random() < 0.5 else {text(random): item for item in items}


FLOATS = ["NaN", "Infinity", "-Infinity", "-0", "0.1"]
MOMENTS = ["infinity", "-infinity", "0044-03-15 12:00:00 BC", "12345-01-01 00:00:00"]

# For each type, its edge cases and a way to draw any other value.
TYPES: dict[str, tuple[list[str], Callable[[Random], object]]] = {
    "boolean": (["true"], lambda r: r.random() < 0.5),
    "smallint": (["-32768", "32767"], lambda r: integer(r, 16)),
    "integer": (["-2147483648", "2147483647"], lambda r: integer(r, 32)),
    "bigint": ([str(-(2**63)), str(2**63 - 1)], lambda r: integer(r, 64)),
    "real": ([*FLOATS, "3.4028235e38", "1e-45"], lambda r: r.uniform(1, 9) * 10.0 ** r.randint(-30, 30)),
    "float8": ([*FLOATS, "1.7976931348623157e308", "5e-324"], lambda r: r.uniform(1, 9) * 10.0 ** r.randint(-300, 300)),
    "numeric": (["0", "0.000000001"], lambda r: decimal(r, 38, 9)),
    "numeric(1, 0)": (["-9"], lambda r: decimal(r, 1, 0)),
    "numeric(15, 2)": (["1.50"], lambda r: decimal(r, 15, 2)),
    "numeric(38, 0)": (["9" * 38], lambda r: decimal(r, 38, 0)),
    "numeric(38, 38)": (["-0." + "9" * 38], lambda r: decimal(r, 38, 38)),
    "text": (PIECES, text),
    "varchar(12)": ([""], text),
    "char(12)": ([""], text),
    "bytea": (["\\x", "\\x00"], lambda r: "\\x" + r.randbytes(r.randrange(30)).hex()),
    "date": (["infinity", "-infinity", "0044-03-15 BC"], lambda r: moment(r).date()),
    "time": (["00:00:00", "24:00:00"], lambda r: moment(r).time()),
    "timestamp": (MOMENTS, moment),
    "timestamptz": (MOMENTS, lambda r: f"{moment(r)}+05:30"),
    "interval": (["0"], lambda r: f"{integer(r, 12)} months {integer(r, 12)} days {integer(r, 40)} microseconds"),
    "uuid": ([str(UUID(int=0))], lambda r: UUID(int=r.getrandbits(128))),
    "jsonb": (["null", '""', '"null"', "1.50", "[]"], lambda r: json.dumps(document(r))),
    "oid": (["4294967295"], lambda r: r.getrandbits(32)),
}
COLUMNS = [name + suffix for name in TYPES for suffix in ("", "[]")]


def draw(random: Random, sql_type: str) -> str | None:
    if random.random() < 0.1:
        return None
    if sql_type.endswith("[]"):
        items = [draw(random, sql_type.removesuffix("[]")) for _ in range(random.randrange(4))]
        escaped = (item and item.replace("\\", "\\\\").replace('"', '\\"') for item in items)
        return "{" + ",".join("NULL" if item is None else f'"{item}"' for item in escaped) + "}"
    edges, other = TYPES[sql_type]
    return random.choice(edges) if random.random() < 0.3 else str(other(random))


def create_tables(db: Connection, seed: int) -> None:
    """Makes `original`, and an empty `reloaded` with the same columns."""
    columns = ", ".join(f"c{index} {sql_type}" for index, sql_type in enumerate(COLUMNS))
    db.execute(f"CREATE TABLE original (id int, {columns}); CREATE TABLE reloaded (id int, {columns})")
    random = Random(seed)
    with db.cursor().copy("COPY original FROM STDIN") as copy:
        for row in range(ROWS):
            copy.write_row([row, *(draw(random, sql_type) for sql_type in COLUMNS)])


def assert_reloaded(db: Connection) -> None:
    """Compares text, in which NaN equals itself, and 0 differs from -0."""

    def texts(table: str, index: int) -> list[Row]:
        return rows(db, f"SELECT id, c{index}::text FROM {table} ORDER BY id")

    for index, sql_type in enumerate(COLUMNS):
        expected = texts("original", index)
        assert len(expected) == ROWS
        assert texts("reloaded", index) == expected, sql_type
