"""Bad rows, and what the history shows to whom."""

import os
import secrets
from pathlib import Path

import pytest

from tests.system.client import Connection, column, fails, rows, value
from tests.system.drop import stage

CONTINUE = "COPY INTO t FROM @files ON_ERROR = CONTINUE"


@pytest.mark.parametrize(
    ("sql_type", "text", "sqlstate"),
    [
        ("int", "abc", "22P02"),
        ("int", "1.5", "22P02"),
        ("smallint", "40000", "22003"),
        ("numeric(9,2)", "1.005", "22P02"),
        ("varchar(3)", "abcd", "22001"),
        ("date", "2030-01-31 12:00:00", "22007"),
        ("timestamp", "2030-01-31 12:00:00+02", "22007"),
        ("int NOT NULL", "", "23502"),
    ],
)
def test_a_bad_value_is_named(db: Connection, tmp_path: Path, sql_type: str, text: str, sqlstate: str) -> None:
    stage(db, tmp_path, {"a.csv": f"k,v\n\n1,{text}\n"})
    db.execute(f"CREATE TABLE t (k int, v {sql_type})")
    with fails(sqlstate, "a.csv", "line 3", f'column v: "{text}"'):
        db.execute("COPY INTO t FROM @files")
    assert rows(db, "SELECT * FROM system.load_history") == []


def test_rejected_rows_are_kept(db: Connection, tmp_path: Path) -> None:
    files = {"a.csv": 'n,s\n1,"x\ny"\nbad,z\n3\n4,a,b\n', "b.jsonl": '{"n": 5}\n{"n": \n', "c.csv": "n,s\n6,\n"}
    stage(db, tmp_path, dict(files))
    db.execute("CREATE TABLE t (id serial, n int, s text)")
    results = [("PARTIALLY_LOADED", 1, 3), ("PARTIALLY_LOADED", 1, 1), ("LOADED", 1, 0)]
    assert [row[1:4] for row in rows(db, CONTINUE)] == results
    assert column(db, "SELECT n FROM t ORDER BY n") == [1, 5, 6]
    assert rows(db, "SELECT status, rows_loaded, rows_rejected FROM system.load_history ORDER BY file") == results
    assert rows(db, "SELECT line, column_name, value, rejected_row FROM system.load_errors ORDER BY file, line") == [
        (4, "n", "bad", "bad,z"),
        (5, None, None, "3"),
        (6, None, None, "4,a,b"),
        (2, None, None, '{"n":'),
    ]


def test_a_changed_file_loads_again_and_the_others_are_skipped(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "n\n1\n", "b.csv": "n\n2\n"})
    db.execute("CREATE TABLE t (n int); COPY INTO t FROM @files")
    stage(db, tmp_path, {"b.csv": "n\n30\n"})
    assert [row[1] for row in rows(db, "COPY INTO t FROM @files")] == ["SKIPPED", "LOADED"]
    assert column(db, "SELECT n FROM t ORDER BY n") == [1, 2, 30]


def test_the_history_is_shown_only_to_those_who_may_read_the_table(db: Connection, tmp_path: Path) -> None:
    role = f"reader_{secrets.token_hex(4)}"
    stage(db, tmp_path, {"a.csv": "n\nsecret\n"})
    db.execute(f"CREATE TABLE t (n int); CREATE ROLE {role}; GRANT USAGE ON SCHEMA public TO {role}; {CONTINUE}")
    for count in (0, 1):
        db.execute(f"SET ROLE {role}")
        assert [value(db, f"SELECT count(*) FROM system.load_{view}") for view in ("history", "errors")] == [count] * 2
        db.execute(f"RESET ROLE; GRANT SELECT ON t TO {role}")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", 'v\n"{1.250,NULL}"\n"{1,1.005}"\n'), ("a.jsonl", '{"v": [1.250, null]}\n{"v": [1, 1005e-3]}\n')],
    ids=["csv", "json"],
)
def test_an_array_s_element_is_never_rounded(db: Connection, tmp_path: Path, name: str, content: str) -> None:
    stage(db, tmp_path, {name: content})
    db.execute("CREATE TABLE t (v numeric(9,2)[])")
    with fails("22P02", name, "column v", "lose digits"):
        db.execute("COPY INTO t FROM @files")
    db.execute(CONTINUE)
    assert column(db, "SELECT v::text FROM t") == ["{1.25,NULL}"]


@pytest.mark.parametrize("later", ["plain", '"quoted"', '"two\nlines"'])
@pytest.mark.parametrize("count", [3, 700_000])
def test_a_stray_quote_spoils_only_its_own_line(db: Connection, tmp_path: Path, later: str, count: int) -> None:
    between = "1,in between\n" * count
    stage(db, tmp_path, {"a.csv": f'n,s\n1,first\n9,"stray\n{between}1,{later}\n1,last\n'})
    db.execute("CREATE TABLE t (n int, s text)")
    with fails("22P04", "line 3", "a quote is"):
        db.execute("COPY INTO t FROM @files")
    assert [row[1:4] for row in rows(db, CONTINUE)] == [("PARTIALLY_LOADED", count + 3, 1)]
    assert value(db, "SELECT sum(n) FROM t") == count + 3
    assert rows(db, "SELECT line, rejected_row FROM system.load_errors") == [(3, '9,"stray')]


def test_a_stray_key_is_a_bad_row_and_one_in_every_document_a_bad_file(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.jsonl": '{"extra": null, "n": 1}\n{"n": 2}\n{"n": 3, "more": 0}\n{"N": 4, "s": "x"}\n'})
    db.execute("CREATE TABLE t (n int, s text)")
    with fails("42703", "line 1", "extra"):
        db.execute("COPY INTO t FROM @files")
    assert [row[1:4] for row in rows(db, CONTINUE)] == [("PARTIALLY_LOADED", 2, 2)]
    assert rows(db, "SELECT * FROM t ORDER BY n") == [(2, None), (4, "x")]
    stage(db, tmp_path, {"b.jsonl": '{"n": 5, "extra": null}\n{"n": 6, "extra": 1}\n'})
    with fails("42703", "b.jsonl", "extra"):
        db.execute(CONTINUE)


@pytest.mark.parametrize("blank_lines", [0, 3 << 20])
def test_a_file_with_only_a_new_time_is_skipped(db: Connection, tmp_path: Path, blank_lines: int) -> None:
    db.execute("CREATE TABLE t (n int, s text)")
    for second, (n, status) in enumerate([(1, "LOADED"), (1, "SKIPPED"), (2, "LOADED"), (2, "SKIPPED")]):
        stage(db, tmp_path, {"a.csv": "n,s\n" + "\n" * blank_lines + f"{n},x\n"})
        os.utime(tmp_path / "a.csv", (second, second))
        assert [row[1] for row in rows(db, "COPY INTO t FROM @files")] == [status]
    assert column(db, "SELECT n FROM t ORDER BY n") == [1, 2]


def test_no_row_is_made_of_a_line_inside_a_bad_value(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": 'n,s\n1,ok\n2,"first\n77,inside\nsaid "hi" there"\n3,ok\n'})
    db.execute(f"CREATE TABLE t (n int, s text); {CONTINUE}")
    assert column(db, "SELECT n FROM t ORDER BY n") == [1, 3]
