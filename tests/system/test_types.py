"""Every type in text and in binary, in both directions. The bytes are those that PostgreSQL sends."""

from decimal import Decimal
from struct import pack

import pytest
from psycopg.postgres import types

from tests.system.client import ON_BOTH, Connection, fails, rows
from tests.system.wire import BINARY, COPY_HEADER, COPY_TRAILER, SYNC, TEXT, Wire, bind, execute, fields, parse, query

pytestmark = ON_BOTH

DAY_MICROS = 86_400_000_000
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def numeric(weight: int, scale: int, *digits: int, negative: bool = False) -> bytes:
    return pack(f"!hhHh{len(digits)}h", len(digits), weight, 0x4000 * negative, scale, *digits)


def array(element_type: str, *elements: bytes | None) -> bytes:
    header = pack("!iii", bool(elements), None in elements, types[element_type].oid)
    # One dimension, which starts at 1. The elements follow without the count that `fields` puts first.
    return header + (pack("!ii", len(elements), 1) + fields(elements)[2:] if elements else b"")


DOCUMENTS = [
    "null",
    "true",
    "-1.5",
    '"é \\"q\\"\\n"',
    "[]",
    "{}",
    '{"b": [1, null, {"c": "x"}], "aa": 12345678901234567890}',
]

# Dates and timestamps count from 2000.
VALUES: dict[str, dict[str, bytes]] = {
    "bool": {"t": b"\1", "f": b"\0"},
    "int2": {str(n): pack("!h", n) for n in (-(2**15), 0, 2**15 - 1)},
    "int4": {str(n): pack("!i", n) for n in (-(2**31), 0, 2**31 - 1)},
    "int8": {str(n): pack("!q", n) for n in (-(2**63), 0, 2**63 - 1)},
    "float4": {text: pack("!f", float(text)) for text in ("0.1", "-0", "3.4028235e+38", "NaN", "-Infinity")},
    "float8": {text: pack("!d", float(text)) for text in ("0.1", "-0", "1e+15", "5e-324", "NaN", "Infinity")},
    "numeric(12,2)": {
        "0.00": numeric(0, 2),
        "-0.05": numeric(-1, 2, 500, negative=True),
        "10000.00": numeric(1, 2, 1),
        "1234567890.12": numeric(2, 2, 12, 3456, 7890, 1200),
    },
    "numeric(38,0)": {"9" * 38: numeric(9, 0, 99, *[9999] * 9)},
    "numeric": {"1.5": numeric(0, 1, 1, 5000), "0.000000001": numeric(-3, 9, 1000), "100": numeric(0, 0, 100)},
    "text": {text: text.encode() for text in ("", "it's", "naïve 🌾", "long " * 100)},
    "varchar(3)": {"ééé": "ééé".encode(), "a ": b"a "},
    "bpchar(4)": {"ab  ": b"ab  ", "éééé": "éééé".encode()},
    "bytea": {"\\x": b"", "\\x00ff5c": b"\0\xff\\"},
    "date": {"1999-12-31": pack("!i", -1), "2000-02-29": pack("!i", 59), "0001-01-01": pack("!i", -730119)},
    "time": {"00:00:00": pack("!q", 0), "23:59:59.999999": pack("!q", DAY_MICROS - 1)},
    "timestamp": {"1999-12-31 23:59:59.999999": pack("!q", -1), "2000-01-02 00:00:00": pack("!q", DAY_MICROS)},
    "timestamptz": {"2000-01-01 09:00:00.5+09": pack("!q", 500_000)},
    "interval": {
        "00:00:00": bytes(16),
        "1 year 2 mons 3 days 00:00:04.5": pack("!qii", 4_500_000, 3, 14),
        "-1 days +01:00:00": pack("!qii", 3_600_000_000, -1, 0),
    },
    "uuid": {UUID: bytes.fromhex(UUID.replace("-", ""))},
    "int4[]": {"{}": array("int4"), "{1,NULL,-3}": array("int4", pack("!i", 1), None, pack("!i", -3))},
    "text[]": {'{é,"","NULL",NULL,"a, \\"b\\""}': array("text", "é".encode(), b"", b"NULL", None, b'a, "b"')},
    "numeric(12,2)[]": {"{0.00,-0.05}": array("numeric", numeric(0, 2), numeric(-1, 2, 500, negative=True))},
    "date[]": {"{1999-12-31}": array("date", pack("!i", -1))},
    "jsonb": {text: b"\1" + text.encode() for text in DOCUMENTS},
}


@pytest.fixture(params=VALUES)
def sql_type(request: pytest.FixtureRequest, wire: Wire) -> str:
    """A table `t` has a column of this type."""
    declared = request.param.replace("bpchar", "char")
    assert wire.ask(query(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE t (n int, v {declared})")).kinds == "CCZ"
    return str(request.param)


def encoded(sql_type: str, form: int) -> list[bytes | None]:
    return [*(text.encode() if form == TEXT else data for text, data in VALUES[sql_type].items()), None]


def test_parameters_and_results(wire: Wire, db: Connection, sql_type: str) -> None:
    sent = [(form, item) for form in (TEXT, BINARY) for item in encoded(sql_type, form)]
    inserts = [
        parse(f"INSERT INTO t VALUES ({n}, $1)") + bind(item, sent_as=form) for n, (form, item) in enumerate(sent)
    ]
    assert wire.ask(*(insert + execute() for insert in inserts), SYNC).sqlstates == []
    for form in (TEXT, BINARY):
        reply = wire.ask(parse("SELECT v FROM t ORDER BY n"), bind(results=[form]), execute(), SYNC)
        assert [item for (item,) in reply.rows] == encoded(sql_type, form) * 2
    [described] = db.execute("SELECT v FROM t").description or []
    base = types[sql_type.removesuffix("[]").partition("(")[0]]
    assert described.type_code == (base.array_oid if sql_type.endswith("[]") else base.oid)


def test_binary_copy(db: Connection, sql_type: str) -> None:
    body = b"".join(fields([pack("!i", n), item]) for n, item in enumerate(encoded(sql_type, BINARY)))
    file = COPY_HEADER + body + COPY_TRAILER
    with db.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy:
        copy.write(file)
    with db.cursor().copy("COPY (SELECT * FROM t ORDER BY n) TO STDOUT (FORMAT binary)") as copy:
        assert b"".join(copy) == file


def test_a_result_describes_lengths_and_scales(db: Connection) -> None:
    db.execute("CREATE TABLE t (price numeric(12,2), code varchar(3), flag char(4))")
    described = db.execute("SELECT * FROM t").description or []
    assert [(column.name, column.type_display) for column in described] == [
        ("price", "numeric(12,2)"),
        ("code", "varchar(3)"),
        ("flag", "bpchar(4)"),
    ]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t (x) VALUES (1.25)",
        "INSERT INTO t (x) VALUES (1.5), (1.25)",
        "INSERT INTO t (x) VALUES ('1.25')",
        "INSERT INTO t (x) SELECT x + 1.25::float8 FROM t",
        "INSERT INTO t (a) VALUES (ARRAY[1.25])",
        "INSERT INTO t (a) VALUES ('{1.25}')",
        "UPDATE t SET x = x + 1.25",
        "MERGE INTO t USING (SELECT 1.25 AS y) AS s ON true WHEN MATCHED THEN UPDATE SET x = y",
    ],
)
def test_a_column_that_took_its_scale_from_a_query_refuses_to_round(db: Connection, statement: str) -> None:
    db.execute("CREATE TABLE t AS SELECT 0.0 AS x, ARRAY[0.0] AS a")
    with fails("22003", "1.25", "ALTER TABLE"):
        db.execute(statement)
    assert rows(db, "SELECT x::text, a::text FROM t") == [("0.0", "{0.0}")]
    db.execute("ALTER TABLE t ALTER COLUMN x TYPE numeric; ALTER TABLE t ALTER COLUMN a TYPE numeric[]")
    db.execute(statement)
    assert rows(db, "SELECT count(*) FROM t WHERE x = 1.25 OR a[1] = 1.25") == [(1,)]


def test_such_a_column_takes_whatever_it_can_hold_exactly(db: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 0.0 AS x; INSERT INTO t VALUES (1.500), (2), (NULL)")
    db.execute("INSERT INTO t SELECT 0.1::float8 + 0.2::float8")
    for placeholder in ("%t", "%b"):
        with fails("22003"):
            db.execute(f"INSERT INTO t VALUES ({placeholder})", [Decimal("1.25")])
    with fails("22003"), db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write("1.25\n")
    assert rows(db, "SELECT x::text FROM t ORDER BY t.x") == [("0.0",), ("0.3",), ("1.5",), ("2.0",), (None,)]
