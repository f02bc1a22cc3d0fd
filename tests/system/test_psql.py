"""A session in stock psql."""

from pathlib import Path

from tests.system.client import psql


def test_a_script_gets_postgresql_s_command_tags(dsn: str) -> None:
    script = {
        "CREATE SCHEMA shop": "CREATE SCHEMA",
        "SET search_path = shop": "SET",
        "CREATE TABLE t (n int, s text)": "CREATE TABLE",
        "BEGIN": "BEGIN",
        "INSERT INTO t VALUES (1, 'é'), (2, NULL)": "INSERT 0 2",
        "COMMIT": "COMMIT",
        "CREATE TABLE u AS SELECT * FROM t": "SELECT 2",
        "CREATE VIEW v AS SELECT * FROM u": "CREATE VIEW",
        "SELECT * FROM v ORDER BY n": "1|é\n2|",
        "DROP VIEW v": "DROP VIEW",
        "DROP TABLE t, u": "DROP TABLE",
        "DROP SCHEMA shop": "DROP SCHEMA",
    }
    session = psql(dsn, stdin=";\n".join(script))
    assert (session.stderr, session.stdout) == ("", "\n".join(script.values()) + "\n")


def test_a_syntax_error_is_pointed_at_and_the_session_goes_on(dsn: str) -> None:
    session = psql(dsn, stdin="SELECT 'é', 1 +* FROM;\nSELEC 1;\nSELECT 2;")
    assert 'syntax error at or near "SELEC"\nLINE 1: SELEC 1;\n        ^' in session.stderr
    assert session.stdout == "2\n"


def test_backslash_copy_moves_a_file_both_ways(dsn: str, tmp_path: Path) -> None:
    source, target = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text('n,s\n1,"a,b"\n2,\n3,""\n')
    script = f"""
        CREATE TABLE t (n int, s text);
        \\copy t FROM '{source}' CSV HEADER
        \\copy (SELECT * FROM t ORDER BY n) TO '{target}' CSV HEADER
    """
    assert psql(dsn, stdin=script).stdout == "CREATE TABLE\nCOPY 3\nCOPY 3\n"
    assert target.read_text() == source.read_text()


def test_a_dump_s_inline_rows_load(dsn: str) -> None:
    script = "CREATE TABLE t (n int, s text);\nCOPY t (n, s) FROM stdin;\n1\ta\n2\t\\N\n\\.\nSELECT count(s) FROM t;"
    assert psql(dsn, stdin=script).stdout == "CREATE TABLE\nCOPY 2\n1\n"
