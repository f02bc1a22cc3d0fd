"""Large files, many files, and files made to be too much."""

import gzip
from pathlib import Path

import pytest

from bench.server import Running
from bench.sizes import MIB
from tests.system.client import Connection, column, fails, rows, value
from tests.system.drop import stage

# Of rows of about 75 bytes. A file is cut once it is over 8 MiB.
COUNT = 120_000


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.mark.parametrize(
    "note",
    ["plain " * 12, "1,looks like a row\n" * 4, '\n"\n' * 20, "\n" * 70],
    ids=["plain", "rows", "quotes", "blank"],
)
def test_a_large_file_is_cut_only_between_rows(db: Connection, tmp_path: Path, note: str) -> None:
    field = '"' + note.replace('"', '""') + '"' if "\n" in note else note
    lines = "".join(f"{n},{field}\n" for n in range(COUNT))
    stage(db, tmp_path, {"a.csv": f"n,note\n{lines}bad,x\n"}, "TRIM_SPACE = FALSE")
    assert len(lines) > 8 * MIB
    last_line = lines.count("\n") + 2
    db.execute("CREATE TABLE t (n int, note text)")
    with fails("22P02", f"line {last_line},"):
        db.execute("COPY INTO t FROM @files")
    db.execute("COPY INTO t FROM @files ON_ERROR = CONTINUE")
    assert rows(db, "SELECT note, count(*), count(DISTINCT n) FROM t GROUP BY note") == [(note, COUNT, COUNT)]
    assert column(db, "SELECT line FROM system.load_errors") == [last_line]


def test_a_large_json_file_is_cut_only_between_lines(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.jsonl": "".join(f'{{"n": {n}, "note": "{"x" * 50}"}}\n' for n in range(COUNT))})
    assert rows(db, "SELECT count(*), count(DISTINCT n) FROM @files") == [(COUNT, COUNT)]


def test_ten_thousand_files_load_in_one_statement(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {f"{n}.csv": f"n\n{n}\n" for n in range(100)})
    # Removing as many separate files takes longer than loading them.
    for n in range(100, 10_000):
        (tmp_path / f"{n}.csv").hardlink_to(tmp_path / f"{n % 100}.csv")
    db.execute("CREATE TABLE t (n int)")
    for status in ("LOADED", "SKIPPED"):
        assert [row[1] for row in rows(db, "COPY INTO t FROM @files")] == [status] * 10_000
    assert rows(db, "SELECT n, count(*) FROM t GROUP BY n ORDER BY n") == [(n, 100) for n in range(100)]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_a_line_of_two_gigabytes_is_refused(db: Connection, tmp_path: Path, name: str) -> None:
    stage(db, tmp_path, {name: gzip.compress(b"x" * MIB) * 2048})
    db.execute("CREATE TABLE t (s text)")
    with fails("54000", name, "16 MiB"):
        db.execute("COPY INTO t FROM @files ON_ERROR = CONTINUE")


def test_deep_json_is_refused(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.json": '{"a":' * 100_000 + "1" + "}" * 100_000})
    db.execute("CREATE TABLE t (v variant)")
    for statement in ("COPY INTO t FROM @files", "SELECT * FROM @files"):
        with fails("54001", "a.json"):
            db.execute(statement)


def test_a_file_that_inflates_a_thousandfold_is_streamed(db: Connection, tmp_path: Path) -> None:
    line = gzip.compress(b"x" * (MIB - 1) + b"\n")
    # A reader that inflated the whole gigabyte first would find that its end is missing.
    stage(db, tmp_path, {"a.csv.gz": (line * 1024)[:-9]}, "HEADER = FALSE")
    assert rows(db, "SELECT 1 FROM @files LIMIT 1") == [(1,)]
    # More in all than one row may have.
    stage(db, tmp_path, {"a.csv.gz": line * 20}, "HEADER = FALSE")
    db.execute("CREATE TABLE t (s varchar(1))")
    assert rows(db, "COPY INTO t FROM @files ON_ERROR = CONTINUE")[0][1:4] == ("LOAD_FAILED", 0, 20)
    assert value(db, "SELECT max(length(rejected_row)) FROM system.load_errors") == 4096


@pytest.mark.parametrize(
    ("name", "content", "sqlstate"),
    [("a.csv.gz", gzip.compress(b"n\n1\n2\n")[:-9], "22P04"), ("a.json", b'[{"n": 1},', "22P02")],
    ids=["gzip", "array"],
)
def test_a_file_cut_short_loads_nothing(
    db: Connection, tmp_path: Path, name: str, content: bytes, sqlstate: str
) -> None:
    stage(db, tmp_path, {name: content})
    db.execute("CREATE TABLE t (n int)")
    with fails(sqlstate, name):
        db.execute("COPY INTO t FROM @files ON_ERROR = CONTINUE")
