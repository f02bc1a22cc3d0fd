"""`system.access_history`: logins, grants, and who read or wrote which columns."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from bench.server import Running
from tests.system.client import Connection, column, connect, copy_in, fails, rows, value
from tests.system.drop import stage
from tests.system.visitors import PASSWORD, new_user, over_flight, over_http


@pytest.fixture
def ann(db: Connection) -> str:
    db.execute("CREATE TABLE t (a int, b int, c int); CREATE TABLE u (a int, x int); INSERT INTO t VALUES (1, 2, 3)")
    return new_user(db)


@pytest.fixture
def hers(dsn: str, ann: str) -> Iterator[Connection]:
    with closing(connect(dsn, user=ann, password=PASSWORD)) as connection:
        yield connection


def trail(db: Connection, statement: str) -> list[str]:
    """Of the last run of this text: such as `READ t(a,b)`."""
    found = rows(
        db,
        """SELECT action, object_name, columns FROM system.access_history WHERE query_id = (
               SELECT query_id FROM system.query_history WHERE database_name = current_database() AND query_text = %s
               ORDER BY started_at DESC LIMIT 1)""",
        [statement],
    )
    prefix = f"{db.info.dbname}.public."
    return sorted(f"{action} {name.removeprefix(prefix)}({','.join(columns)})" for action, name, columns in found)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT b FROM t WHERE a IN (SELECT x FROM u)", ["READ t(a,b)", "READ u(x)"]),
        ("SELECT count(*) FROM t", ["READ t()"]),
        ("SELECT to_jsonb(t) FROM t", ["READ t(a,b,c)"]),
        ("EXPLAIN DELETE FROM t", []),
        ("UPDATE t SET b = c WHERE a = 1", ["READ t(a,c)", "WRITE t(b)"]),
        ("DELETE FROM t WHERE a = 1 RETURNING c", ["READ t(a,c)", "WRITE t()"]),
        (
            "MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN UPDATE SET c = x",
            ["READ t(a)", "READ u(a,x)", "WRITE t(c)"],
        ),
        ("CREATE TABLE n AS SELECT b FROM t", ["CREATE n()", "READ t(b)", "WRITE n(b)"]),
        ("CREATE TABLE n CLONE t", ["CREATE n()", "READ t(a,b,c)"]),
        ("TRUNCATE t", ["WRITE t()"]),
        ("DROP TABLE t", ["DROP t()"]),
    ],
)
def test_a_statement_leaves_its_columns(db: Connection, ann: str, statement: str, expected: list[str]) -> None:
    db.execute(statement)
    assert trail(db, statement) == expected


def test_every_way_out_for_rows_is_recorded(db: Connection, ann: str, tmp_path: Path) -> None:
    stage(db, tmp_path, {"in/a.csv": "a,x\n1,2\n"})
    db.execute("PREPARE p AS SELECT a FROM t")
    expected = {
        "EXECUTE p": ["READ t(a)"],
        "DECLARE c CURSOR WITH HOLD FOR SELECT b FROM t": ["READ t(b)"],
        "SELECT c FROM t AT (VERSION => 1)": ["READ t(c)"],
        "COPY INTO @files/out/ FROM (SELECT a FROM t)": ["READ t(a)", "WRITE @files/out/()"],
    }
    for statement, accesses in expected.items():
        db.execute(statement)
        assert trail(db, statement) == accesses
    with db.cursor().copy("COPY t (b) TO STDOUT") as copy:
        assert b"".join(copy) == b"2\n"
    assert trail(db, "COPY t (b) TO STDOUT") == ["READ t(b)"]


def test_loads_are_recorded(db: Connection, ann: str, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "a,x\n1,2\n"})
    copy_in(db, "COPY u FROM STDIN", b"1\t2\n")
    assert trail(db, "COPY u FROM STDIN") == ["WRITE u(a,x)"]
    db.execute("COPY INTO u FROM @files")
    read, written = trail(db, "COPY INTO u FROM @files")
    assert (read.startswith("READ") and "files" in read, written) == (True, "WRITE u(a,x)")


def test_an_answer_from_the_result_cache_is_a_read(db: Connection, ann: str) -> None:
    for _ in range(2):
        db.execute("SELECT b FROM t")
    assert value(db, "SELECT from_cache FROM system.query_history WHERE query_id = last_query_id()")
    assert trail(db, "SELECT b FROM t") == ["READ t(b)"]


def test_a_read_through_a_view_names_what_lies_below(db: Connection, ann: str, hers: Connection) -> None:
    db.execute(f"CREATE VIEW v AS SELECT b FROM t WHERE a > 0; GRANT SELECT ON v TO {ann}")
    hers.execute("TABLE v")
    assert trail(db, "TABLE v") == ["READ t(a,b)", "READ v(b)"]


def test_each_protocol_leaves_its_logins_and_reads(warehouse: Running, db: Connection, dsn: str, ann: str) -> None:
    db.execute(f"GRANT SELECT ON t TO {ann}")
    with pytest.raises(psycopg.OperationalError):
        connect(dsn, user=ann, password="wrong")
    with connect(dsn, user=ann, password=PASSWORD) as hers:
        hers.execute("SELECT a FROM t")
    over_flight(warehouse, "SELECT b FROM t", (ann, PASSWORD), db.info.dbname)
    token = rows(db, f"ALTER USER {ann} ADD TOKEN nightly")[0][1]
    over_http(warehouse, "SELECT c FROM t", (ann, token), db.info.dbname)
    listed = "SELECT action, columns, detail, succeeded FROM system.access_history WHERE user_name = %s"
    assert rows(db, f"{listed} ORDER BY occurred_at", [ann]) == [
        ("LOGIN", [], "client backend from 127.0.0.1", False),
        ("LOGIN", [], "client backend from 127.0.0.1", True),
        ("READ", ["a"], None, True),
        ("LOGIN", [], "flight sql from 127.0.0.1", True),
        ("READ", ["b"], None, True),
        ("LOGIN", [], "http from 127.0.0.1, with a token", True),
        ("READ", ["c"], None, True),
    ]


def test_grants_and_revokes_say_what_and_to_whom(db: Connection, ann: str) -> None:
    team = new_user(db)
    db.execute(f"GRANT SELECT (b) ON t TO {ann}; GRANT {team} TO {ann}; REVOKE SELECT (b) ON t FROM {ann}")
    listed = f"SELECT user_name, action, object_name, detail FROM system.access_history WHERE detail LIKE '% {ann}'"
    table = f"{db.info.dbname}.public.t"
    assert rows(db, f"{listed} ORDER BY occurred_at") == [
        ("staddle", "GRANT", db.info.dbname, f"CONNECT to {ann}"),
        ("staddle", "GRANT", table, f"SELECT (b) to {ann}"),
        ("staddle", "GRANT", team, f"MEMBER to {ann}"),
        ("staddle", "REVOKE", table, f"SELECT (b) from {ann}"),
    ]


def test_failures_and_refusals_are_recorded(db: Connection, ann: str, hers: Connection) -> None:
    db.execute(f"GRANT SELECT ON t TO {ann}")
    with fails("22012"):
        hers.execute("SELECT b / (a - 1) FROM t")
    with fails("42501"):
        hers.execute("TABLE u")
    listed = f"SELECT action, detail FROM system.access_history WHERE user_name = '{ann}' AND NOT succeeded"
    assert rows(db, f"{listed} ORDER BY occurred_at") == [("READ", None), ("DENIED", "permission denied for table u")]


def test_set_role_does_not_hide_who_logged_in(db: Connection, ann: str, hers: Connection) -> None:
    team = new_user(db)
    db.execute(f"GRANT {team} TO {ann}; GRANT SELECT ON t TO {team}")
    hers.execute(f"SET ROLE {team}")
    hers.execute("TABLE t")
    assert column(db, f"SELECT user_name FROM system.access_history WHERE role_name = '{team}'") == [ann]


def test_a_user_sees_only_their_own_trail(ann: str, hers: Connection) -> None:
    assert column(hers, "SELECT DISTINCT user_name FROM system.access_history") == [ann]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM system.access_history",
        "TRUNCATE system.access_history",
        "DROP TABLE system.access_history",
        "UPDATE system.query_history SET query_text = ''",
    ],
)
def test_not_even_a_superuser_can_change_it(db: Connection, statement: str) -> None:
    with pytest.raises(psycopg.ProgrammingError):
        db.execute(statement)
