"""COPY FROM STDIN and TO STDOUT."""

from pathlib import Path
from struct import pack

import pytest

from bench.server import Running
from tests.system.client import Connection, Row, copy_in, fails, rows, value
from tests.system.wire import COPY_HEADER, COPY_TRAILER, SYNC, Wire, fields, logged_in, message, query, statement

AWKWARD = [None, "", "\\N", "a\tb", "two\nlines\r\n", 'say "hi", twice', "\\.", " é🌾 "]
ROWS = list(enumerate(AWKWARD))
FILES = {
    "text": '0\t\\N\n1\t\n2\t\\\\N\n3\ta\\tb\n4\ttwo\\nlines\\r\\n\n5\tsay "hi", twice\n6\t\\\\.\n7\t é🌾 \n'.encode(),
    "csv": '0,\n1,""\n2,\\N\n3,a\tb\n4,"two\nlines\r\n"\n5,"say ""hi"", twice"\n6,\\.\n7, é🌾 \n'.encode(),
    "binary": COPY_HEADER
    + b"".join(fields([pack("!i", n), None if s is None else s.encode()]) for n, s in ROWS)
    + COPY_TRAILER,
}


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute("CREATE TABLE t (n int NOT NULL, s text DEFAULT 'unset')")


def copy_out(db: Connection, sql: str) -> bytes:
    with db.cursor().copy(sql) as copy:
        return b"".join(copy)


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1000])
@pytest.mark.parametrize("form", FILES)
def test_awkward_values_load_wherever_the_chunks_end(wire: Wire, db: Connection, form: str, chunk_bytes: int) -> None:
    file = FILES[form]
    assert wire.ask(query(f"COPY t FROM STDIN (FORMAT {form})"), until="GZ").kinds == "G"
    chunks = (message("d", file[start : start + chunk_bytes]) for start in range(0, len(file), chunk_bytes))
    assert wire.ask(*chunks, message("d"), message("c")).tags == [f"COPY {len(ROWS)}"]
    assert rows(db, "SELECT * FROM t ORDER BY n") == ROWS


@pytest.mark.parametrize("form", FILES)
def test_awkward_values_unload_as_postgresql_writes_them(db: Connection, form: str) -> None:
    db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", ROWS)
    assert copy_out(db, f"COPY (SELECT * FROM t ORDER BY n) TO STDOUT (FORMAT {form})") == FILES[form]


@pytest.mark.parametrize(
    ("options", "data", "expected"),
    [
        ("", b"", []),
        ("", b"1\tno newline", [(1, "no newline")]),
        ("", b"1\ta\r\n2\tb\r\n", [(1, "a"), (2, "b")]),
        ("", b"1\t\\101\\x42\\q\\b\n\\.\n", [(1, "ABq\b")]),
        ("(DELIMITER '|', NULL 'nil')", b"1|nil\n2|a\\|b\n", [(1, None), (2, "a|b")]),
        ("(FORMAT csv, HEADER)", b'n,"s\ns"\r\n1,a\r\n', [(1, "a")]),
        ("(FORMAT csv, NULL 'NA')", b'1,NA\n2,"NA"\n3,\n', [(1, None), (2, "NA"), (3, "")]),
        ("(FORMAT csv, QUOTE '''', ESCAPE '\\')", b"1,'it\\'s, \\\\'\n", [(1, "it's, \\")]),
        ("CSV DELIMITER ';'", b'1;a"b;c"d\n', [(1, "ab;cd")]),
    ],
)
def test_options_and_line_endings(db: Connection, options: str, data: bytes, expected: list[Row]) -> None:
    assert copy_in(db, f"COPY t FROM STDIN {options}", data) == len(expected)
    assert rows(db, "SELECT * FROM t ORDER BY n") == expected


def test_a_column_list_reorders_and_leaves_defaults(db: Connection) -> None:
    copy_in(db, "COPY t (n) FROM STDIN", b"1\n")
    assert copy_out(db, "COPY t (s, n) TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE *)") == b's,n\n"unset","1"\n'


def test_many_batches_make_the_round_trip(db: Connection) -> None:
    lines = [b"%d\trow %d\n" % (n, n) for n in range(50_000)]
    assert copy_in(db, "COPY t FROM STDIN", b"".join(lines)) == len(lines)
    assert sorted(copy_out(db, "COPY t TO STDOUT").splitlines(keepends=True)) == sorted(lines)


@pytest.mark.parametrize(
    ("form", "ending", "sqlstate"),
    [
        ("text", b"seven\tx\n", "22P02"),
        ("text", b"2147483648\tx\n", "22003"),
        ("text", b"\\N\tx\n", "23502"),
        ("text", b"1\n", "22P04"),
        ("text", b"1\tx\ty\n", "22P04"),
        ("text", b"1\t\xff\n", "22021"),
        ("text", b"1\ta\\000b\n", "22021"),
        ("csv", b'1,"never closed\n', "22P04"),
        ("binary", fields([bytes(4)]) + COPY_TRAILER, "22P04"),
        ("binary", fields([bytes(5), b""]) + COPY_TRAILER, "22P03"),
        ("binary", fields([bytes(4), b"cut short"])[:-3], "22P04"),
    ],
)
def test_a_bad_last_row_loads_nothing(db: Connection, form: str, ending: bytes, sqlstate: str) -> None:
    start, row = {"text": (b"", b"1\tx\n"), "csv": (b"", b"1,x\n"), "binary": (COPY_HEADER, fields([bytes(4), b"x"]))}[
        form
    ]
    with fails(sqlstate):
        copy_in(db, f"COPY t FROM STDIN (FORMAT {form})", start + row * 10_000 + ending)
    assert value(db, "SELECT count(*) FROM t") == 0


def test_an_early_error_names_its_line_and_the_rest_is_discarded(db: Connection) -> None:
    with fails("22P02", "line 2"):
        copy_in(db, "COPY t FROM STDIN", b"1\tx\nseven\tx\n" + b"1\tx\n" * 500_000)
    assert value(db, "SELECT count(*) FROM t") == 0


def test_a_copy_that_the_client_gives_up_loads_nothing(wire: Wire) -> None:
    wire.ask(query("COPY t FROM STDIN"), until="GZ")
    assert wire.ask(message("d", b"1\tx\n"), message("f", b"changed my mind\0")).sqlstates == ["57014"]
    assert wire.ask(query("SELECT count(*) FROM t")).rows == [[b"0"]]


def test_a_copy_whose_client_vanishes_loads_nothing(dsn: str, db: Connection) -> None:
    with logged_in(dsn) as wire:
        wire.ask(query("COPY t FROM STDIN"), until="GZ")
        wire.socket.sendall(message("d", b"1\tx\n" * 20_000))
        wire.hang_up()
    assert value(db, "SELECT count(*) FROM t") == 0


def test_copy_runs_in_the_extended_protocol(wire: Wire) -> None:
    # As libpq does it: the first Sync arrives during the copy, and is ignored.
    assert wire.ask(statement("COPY t FROM STDIN"), SYNC, until="GZ").kinds == "12G"
    assert wire.ask(message("d", b"1\tx\n"), message("c"), SYNC).kinds == "CZ"
    reply = wire.ask(statement("COPY t TO STDOUT"), SYNC)
    assert (reply.kinds, reply.bodies("d")) == ("12HdcCZ", [b"1\tx\n"])


def test_copy_is_part_of_its_transaction(db: Connection) -> None:
    db.execute("BEGIN")
    copy_in(db, "COPY t FROM STDIN", b"1\tx\n")
    assert value(db, "SELECT count(*) FROM t") == 1
    db.execute("ROLLBACK")
    assert value(db, "SELECT count(*) FROM t") == 0


def test_copy_touches_no_file_on_the_server(db: Connection, tmp_path: Path) -> None:
    for direction in ("TO", "FROM"):
        with fails("0A000"):
            db.execute(f"COPY t {direction} '{tmp_path / 'rows'}'")
    assert list(tmp_path.iterdir()) == []


def test_a_copy_whose_table_is_replaced_loads_nothing(db: Connection, other: Connection) -> None:
    with fails("40001"), db.cursor().copy("COPY t FROM STDIN") as copy:
        other.execute("DROP TABLE t; CREATE TABLE t (m int, s text)")
        copy.write(b"1\tone\n")
    assert rows(db, "SELECT * FROM t") == []
