"""Reading a table as it was, and bringing it back."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

import psycopg
import pytest

from bench.server import Running
from tests.system.client import ON_BOTH, Connection, column, connect, fails, new_database, rows, value
from tests.system.past import commit_each, names, now, ordered, version, versions

BEFORE, AFTER = [(1, "a"), (2, "b")], [(1, "a"), (2, "B"), (3, "c")]


@dataclass(frozen=True)
class Edited:
    """Table `t` had the rows `BEFORE` in version 2, at `time`, until `statement` made them `AFTER`."""

    db: Connection
    time: datetime
    statement: str


@pytest.fixture(scope="module")
def edited(embedded: Running) -> Iterator[Edited]:
    with closing(connect(new_database(embedded.dsn))) as db:
        make(db)
        time = value(db, "SELECT now()")
        db.execute("INSERT INTO t VALUES (2, 'B'), (3, 'c') ON CONFLICT (k) DO UPDATE SET v = excluded.v")
        yield Edited(db, time, value(db, "SELECT last_query_id()"))


def make(db: Connection) -> None:
    commit_each(db, "CREATE TABLE t (k int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")


@pytest.mark.parametrize(
    ("moment", "expected"),
    [
        ("AT (VERSION => 1)", []),
        ("AT (VERSION => 2)", BEFORE),
        ("at(version=>1 + 2)", AFTER),
        ("BEFORE (VERSION => 3)", BEFORE),
        ("AT (TIMESTAMP => '{time}')", BEFORE),
        ("AT (TIMESTAMP => '{time}'::timestamptz AT TIME ZONE 'UTC')", BEFORE),
        ("AT (TIMESTAMP => now())", AFTER),
        ("AT (OFFSET => 0)", AFTER),
        ("AT (OFFSET => extract(epoch FROM TIMESTAMPTZ '{time}' - now()))", BEFORE),
        ("AT (STATEMENT => '{statement}')", AFTER),
        ("BEFORE (STATEMENT => '{statement}')", BEFORE),
        ("FOR SYSTEM_TIME AS OF '{time}'", BEFORE),
        ("FOR SYSTEM_TIME AS OF TIMESTAMP_SUB(TIMESTAMPTZ '{time}' + INTERVAL '1 hour', INTERVAL 1 HOUR)", BEFORE),
        ("FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP()", AFTER),
    ],
)
def test_every_spelling(edited: Edited, moment: str, expected: list[tuple[int, str]]) -> None:
    assert ordered(edited.db, "t " + moment.format(time=edited.time, statement=edited.statement)) == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT o.v FROM t o AT (VERSION => 2) WHERE o.k = 2",
        "SELECT o.v FROM public.t AS o AT (VERSION => 2) WHERE o.k = 2",
        "SELECT o.v FROM t AT (VERSION => 2) AS o WHERE o.k = 2",
        "SELECT o.b FROM t AT (VERSION => 2) o (a, b) WHERE a = 2",
        "SELECT o.v FROM t n JOIN t o AT (VERSION => 2) USING (k) WHERE n.v <> o.v",
        "SELECT o.v FROM t o FOR SYSTEM_TIME AS OF '{time}', t n WHERE n.k = o.k AND n.v <> o.v",
        "SELECT v FROM t AT (VERSION => 2) EXCEPT SELECT v FROM t",
        "WITH o AS (SELECT * FROM t AT (VERSION => 2)) SELECT max(v) FROM o",
        "SELECT (SELECT o.v FROM t AT (VERSION => 2) o WHERE o.k = t.k) FROM t WHERE k = 2",
        # With no arrow after them, these words are aliases.
        "SELECT lower(at.b) FROM t at (a, b) WHERE a = 2",
        "SELECT lower(before.v) FROM t before JOIN t changes USING (k) WHERE changes.k = 2",
    ],
)
def test_the_past_can_stand_wherever_a_table_can(edited: Edited, query: str) -> None:
    assert value(edited.db, query.format(time=edited.time)) == "b"


def test_a_clause_of_the_statement_can_follow_an_alias_and_its_moment(edited: Edited) -> None:
    edited.db.execute("CREATE TEMP TABLE copied AS SELECT o.v FROM t o AT (VERSION => 2) WITH NO DATA")
    assert value(edited.db, "SELECT count(*) FROM copied") == 0
    edited.db.execute("DROP TABLE copied")


def test_a_moment_can_be_a_parameter(edited: Edited) -> None:
    for number, count in [(1, 0), (2, 2), (3, 3)]:
        assert edited.db.execute("SELECT * FROM t AT (VERSION => %s)", [number], prepare=True).rowcount == count
    assert value(edited.db, "SELECT count(*) FROM t AT (TIMESTAMP => %s)", [edited.time]) == 2
    assert value(edited.db, "SELECT count(*) FROM t BEFORE (STATEMENT => %s)", [edited.statement]) == 2


@pytest.mark.parametrize(
    ("moment", "sqlstate", "message"),
    [
        ("AT (VERSION => 0)", "22023", "oldest available is version 1"),
        ("BEFORE (VERSION => 1)", "22023", "oldest available is version 1"),
        ("AT (OFFSET => -60*60)", "22023", "oldest available is version 1"),
        ("AT (OFFSET => -1e300)", "22023", "oldest available is version 1"),
        ("AT (TIMESTAMP => '-infinity')", "22023", "oldest available is version 1"),
        ("CHANGES (SINCE VERSION => 0)", "22023", "oldest available is version 1"),
        ("AT (VERSION => 4)", "22023", "the newest is 3"),
        ("AT (OFFSET => 3600)", "22023", "future"),
        ("AT (OFFSET => 'NaN')", "22023", ""),
        ("AT (VERSION => NULL)", "22004", "NULL"),
        ("AT (STATEMENT => 'yesterday')", "22023", "not the id of a statement"),
        ("AT (VERSION => k)", "42703", '"k"'),
        ("AT (EPOCH => 1)", "42601", "epoch"),
    ],
)
def test_a_moment_that_the_table_never_had(edited: Edited, moment: str, sqlstate: str, message: str) -> None:
    with fails(sqlstate, message):
        edited.db.execute(f"SELECT * FROM t {moment}")


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM t AT (VERSION => 2)",
        "UPDATE t AT (VERSION => 2) SET v = 'x'",
        "MERGE INTO t AT (VERSION => 2) USING t s ON t.k = s.k WHEN MATCHED THEN DELETE",
        "WITH w AS (SELECT 1) SELECT * FROM w AT (VERSION => 1)",
        "CREATE VIEW v AS TABLE t; SELECT * FROM v AT (VERSION => 1)",
        "SELECT * FROM pg_class AT (VERSION => 1)",
        "SELECT * FROM system.tables AT (VERSION => 1)",
    ],
)
def test_a_moment_is_never_ignored(edited: Edited, statement: str) -> None:
    with pytest.raises(psycopg.Error) as caught, edited.db.transaction(force_rollback=True):
        edited.db.execute(statement)
    assert caught.value.sqlstate in ("0A000", "42601", "42809")


def test_versions_are_listed_newest_first(edited: Edited) -> None:
    listed = rows(edited.db, "SHOW VERSIONS FOR TABLE t")
    assert [(row[0], row[2], row[3]) for row in listed] == [
        (3, "INSERT", "staddle"),
        (2, "INSERT", "staddle"),
        (1, "CREATE TABLE", "staddle"),
    ]
    assert str(listed[0][4]) == str(edited.statement)
    assert ordered(edited.db, f"t AT (TIMESTAMP => '{listed[0][1]}')") == AFTER
    assert ordered(edited.db, f"t BEFORE (TIMESTAMP => '{listed[0][1]}')") == BEFORE


def test_a_transaction_is_one_version_and_a_rollback_none(db: Connection) -> None:
    make(db)
    commit_each(db, "BEGIN", "DELETE FROM t", "ROLLBACK", "DELETE FROM t WHERE k = 9", "BEGIN")
    commit_each(db, "INSERT INTO t VALUES (3, 'c')", "UPDATE t SET v = 'B' WHERE k = 2")
    statement = value(db, "SELECT last_query_id()")
    assert ordered(db, "t AT (VERSION => 2)") == BEFORE
    db.execute("COMMIT")
    assert versions(db, "t") == [3, 2, 1]
    assert ordered(db, f"t BEFORE (STATEMENT => '{statement}')") == BEFORE


def test_a_version_names_no_statement_that_was_rolled_back(db: Connection) -> None:
    make(db)
    commit_each(db, "BEGIN", "INSERT INTO t VALUES (3, 'c')")
    statement = value(db, "SELECT last_query_id()")
    commit_each(db, "SAVEPOINT s", "DELETE FROM t", "ROLLBACK TO s", "COMMIT")
    latest = rows(db, "SHOW VERSIONS FOR TABLE t")[0]
    assert (latest[2], str(latest[4])) == ("INSERT", str(statement))


@ON_BOTH
def test_each_version_has_the_columns_that_it_had(db: Connection) -> None:
    commit_each(db, "CREATE TABLE t (k int, v text) DISTRIBUTED BY (k)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    steps = [
        ("ALTER TABLE t ADD COLUMN w int DEFAULT 7", ["k", "v", "w"], [(1, "a", 7), (2, "b", 7)]),
        ("ALTER TABLE t RENAME v TO u", ["k", "u", "w"], [(1, "a", 7), (2, "b", 7)]),
        ("ALTER TABLE t DROP COLUMN u", ["k", "w"], [(1, 7), (2, 7)]),
        ("ALTER TABLE t ALTER w TYPE text USING w + k", ["k", "w"], [(1, "8"), (2, "9")]),
        ("TRUNCATE t", ["k", "w"], []),
        ("CREATE OR REPLACE TABLE t DISTRIBUTED BY (w) AS SELECT true AS w, 'x' AS k", ["w", "k"], [(True, "x")]),
    ]
    commit_each(db, *(statement for statement, _, _ in steps))
    for number, (_, columns, expected) in enumerate(steps, 3):
        source = f"t AT (VERSION => {number})"
        assert (names(db, source), ordered(db, source)) == (columns, expected)
    assert rows(db, "SELECT k, v, w FROM t AT (VERSION => 2) a JOIN t AT (VERSION => 6) b USING (k) ORDER BY k") == [
        (1, "a", "8"),
        (2, "b", "9"),
    ]
    db.execute("RESTORE TABLE t TO (VERSION => 3)")
    assert (names(db, "t"), ordered(db, "t")) == steps[0][1:]


@pytest.mark.parametrize(
    "mistake",
    ["DELETE FROM t", "TRUNCATE t", "UPDATE t SET v = NULL", "CREATE OR REPLACE TABLE t AS SELECT 0 AS k, '' AS v"],
)
def test_one_statement_undoes_a_mistake(db: Connection, mistake: str) -> None:
    make(db)
    commit_each(db, "CREATE VIEW shown AS TABLE t", mistake, "RESTORE TABLE t BEFORE (STATEMENT => last_query_id())")
    assert ordered(db, "t") == ordered(db, "shown") == BEFORE
    assert versions(db, "t") == [4, 3, 2, 1]
    with fails("23505"):
        db.execute("INSERT INTO t VALUES (1, 'again')")


def test_a_restore_takes_any_moment_and_can_be_undone(db: Connection, other: Connection) -> None:
    make(db)
    then = now(db)
    commit_each(db, "DELETE FROM t WHERE k = 1", f"RESTORE TABLE t TO (TIMESTAMP => {then})")
    assert ordered(db, "t") == BEFORE
    commit_each(db, "RESTORE TABLE t TO (VERSION => 3)", "RESTORE TABLE t TO (OFFSET => 0)")
    assert ordered(db, "t") == BEFORE[1:]
    commit_each(db, "BEGIN", "INSERT INTO t VALUES (8, 'lost')", "RESTORE TABLE t TO (VERSION => 2)")
    db.execute("INSERT INTO t VALUES (9, 'kept')")
    assert ordered(other, "t") == BEFORE[1:]
    db.execute("COMMIT")
    assert ordered(other, "t") == [*BEFORE, (9, "kept")]


def test_a_column_added_after_a_restore_is_new(db: Connection) -> None:
    make(db)
    commit_each(db, "ALTER TABLE t ADD w int DEFAULT 1", "TABLE t", "RESTORE TABLE t TO (VERSION => 2)")
    db.execute("ALTER TABLE t ADD w text DEFAULT 'x'")
    assert column(db, "SELECT w FROM t") == ["x", "x"]


def test_a_restore_breaks_no_view(db: Connection) -> None:
    make(db)
    commit_each(db, "ALTER TABLE t RENAME v TO u", "CREATE VIEW renamed AS SELECT k, u FROM t")
    commit_each(db, "ALTER TABLE t ADD w int", "CREATE VIEW added AS SELECT w FROM t")
    with fails("2BP01", "added", '"w"'):
        db.execute("RESTORE TABLE t TO (VERSION => 2)")
    commit_each(db, "DROP VIEW added", "RESTORE TABLE t TO (VERSION => 2)")
    assert ordered(db, "renamed") == BEFORE


@pytest.mark.parametrize(
    "mistake", ["TRUNCATE t RESTART IDENTITY", "CREATE OR REPLACE TABLE t AS SELECT 'x' AS v", "ALTER TABLE t DROP id"]
)
def test_a_restored_identity_column_goes_on_past_its_values(db: Connection, mistake: str) -> None:
    db.execute("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text)")
    commit_each(db, "INSERT INTO t (v) VALUES ('a'), ('b')", mistake, "RESTORE TABLE t TO (VERSION => 2)")
    assert value(db, "INSERT INTO t (v) VALUES ('c') RETURNING id") > 2


@ON_BOTH
def test_changes_are_the_net_difference(db: Connection) -> None:
    commit_each(
        db,
        "CREATE TABLE t (k int, v text) DISTRIBUTED BY (k)",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, NULL), (3, NULL), (4, 'same')",
        "INSERT INTO t VALUES (5, 'passing'), (6, 'new'), (3, NULL)",
        "UPDATE t SET v = CASE k WHEN 2 THEN 'B' ELSE v END WHERE k IN (2, 4)",
        "OPTIMIZE t",
        "DELETE FROM t WHERE k IN (1, 5)",
    )
    assert ordered(db, "t CHANGES (SINCE VERSION => 2)") == [
        (1, "a", "delete"),
        (2, "B", "insert"),
        (2, "b", "delete"),
        (3, None, "insert"),
        (6, "new", "insert"),
    ]
    assert names(db, "t CHANGES (SINCE VERSION => 5)") == ["k", "v", "_change"]
    assert ordered(db, "t CHANGES (SINCE VERSION => 5)") == []
    assert rows(db, "SELECT c.k FROM t c CHANGES (SINCE VERSION => 3) WHERE _change = 'insert'") == [(2,)]
    then = now(db)
    commit_each(db, "TRUNCATE t", "RESTORE TABLE t TO (VERSION => 5)", "BEGIN", "DELETE FROM t WHERE k = 6")
    assert ordered(db, f"t CHANGES (SINCE TIMESTAMP => {then})") == [(6, "new", "delete")]


def test_changes_have_the_columns_of_now(db: Connection) -> None:
    make(db)
    commit_each(db, "ALTER TABLE t ADD w int DEFAULT 7", "ALTER TABLE t DROP v", "ALTER TABLE t ALTER k TYPE bigint")
    db.execute("DELETE FROM t WHERE k = 1")
    assert ordered(db, "t CHANGES (SINCE VERSION => 2)") == [(1, 7, "delete")]


def test_changes_of_values_that_are_hard_to_compare(db: Connection) -> None:
    db.execute("""
        CREATE TABLE t AS SELECT k, 'NaN'::float8 AS f, '{"a": [1]}'::jsonb AS j, ARRAY[1, NULL] AS a,
            INTERVAL '1 day' AS i
        FROM generate_series(1, 3) AS s (k)
    """)
    db.execute("UPDATE t SET j = CASE k WHEN 1 THEN '{\"a\": [2]}' ELSE j END")
    changed = "SELECT k, j::text, _change FROM t CHANGES (SINCE VERSION => 1) ORDER BY _change"
    assert rows(db, changed) == [(1, '{"a": [1]}', "delete"), (1, '{"a": [2]}', "insert")]


def test_undrop_brings_back_the_last_table_of_the_name_with_its_history(db: Connection) -> None:
    make(db)
    commit_each(db, "DROP TABLE t", "CREATE TABLE t AS SELECT 'second' AS v", "DROP TABLE t", "UNDROP TABLE t")
    assert ordered(db, "t") == [("second",)]
    with fails("42P07"):
        db.execute("UNDROP TABLE t")
    assert value(db, "SELECT count(*) FROM system.tables WHERE dropped_at IS NOT NULL") == 1
    commit_each(db, "ALTER TABLE t RENAME TO second", "UNDROP TABLE public.t")
    assert (ordered(db, "t"), ordered(db, "t AT (VERSION => 1)")) == (BEFORE, [])
    with fails("23505"):
        db.execute("INSERT INTO t VALUES (1, 'again')")
    with fails("42P01"):
        db.execute("UNDROP TABLE never")


def test_undrop_keeps_what_the_dropping_transaction_wrote(db: Connection) -> None:
    make(db)
    commit_each(db, "TRUNCATE t; INSERT INTO t VALUES (3, 'c'); DROP TABLE t", "UNDROP TABLE t")
    # Either is a state that the table had. An empty table is half of a transaction.
    assert ordered(db, "t") in ([(3, "c")], BEFORE)


def test_undrop_of_a_schema_brings_back_what_went_with_it(db: Connection) -> None:
    commit_each(
        db,
        """CREATE SCHEMA s; CREATE TABLE s.earlier (k int); CREATE TABLE s.t (id serial, v text);
        CREATE VIEW s.v AS TABLE s.t; CREATE MATERIALIZED VIEW s.m AS SELECT count(*) AS n FROM s.t""",
        "INSERT INTO s.t (v) VALUES ('a')",
        "DROP TABLE s.earlier",
        "DROP SCHEMA s CASCADE",
        "UNDROP SCHEMA s",
        "INSERT INTO s.t (v) VALUES ('b')",
    )
    assert value(db, "SELECT count(DISTINCT id) FROM s.v") == value(db, "TABLE s.m") == 2
    with fails("42P01"):
        db.execute("TABLE s.earlier")
    commit_each(db, "UNDROP TABLE s.earlier", "TABLE s.earlier")


def test_undrop_of_a_database(db: Connection) -> None:
    name = f"d_{secrets.token_hex(8)}"
    commit_each(db, f"CREATE DATABASE {name}", f"CREATE TABLE {name}.public.t AS SELECT 1 AS k")
    commit_each(db, f"DROP DATABASE {name}", f"UNDROP DATABASE {name}")
    assert ordered(db, f"{name}.public.t") == [(1,)]


def test_a_swap_exchanges_names_and_views_follow_the_name(db: Connection, other: Connection) -> None:
    make(db)
    db.execute("CREATE VIEW shown AS TABLE t; CREATE SCHEMA s; CREATE TABLE s.fresh AS SELECT 'z' AS v, 9 AS k")
    commit_each(db, "BEGIN", "ALTER TABLE t SWAP WITH s.fresh")
    assert ordered(other, "t") == BEFORE
    db.execute("COMMIT")
    assert (ordered(other, "t"), ordered(other, "shown"), ordered(other, "s.fresh")) == ([("z", 9)], [(9, "z")], BEFORE)
    assert (version(db, "t"), version(db, "s.fresh")) == (1, 2)
    with fails("23505"):
        db.execute("INSERT INTO s.fresh VALUES (1, 'again')")


def test_a_swap_that_would_break_a_view_is_refused(db: Connection) -> None:
    make(db)
    db.execute("CREATE VIEW shown AS TABLE t; CREATE TABLE narrow (k int)")
    with fails("42703", '"v"', "narrow"):
        db.execute("ALTER TABLE t SWAP WITH narrow")
    with fails("22023"):
        db.execute("ALTER TABLE t SWAP WITH t")
    with fails("42809"):
        db.execute("ALTER TABLE t SWAP WITH shown")


def test_only_an_owner_changes_the_past_and_only_a_reader_sees_it(db: Connection) -> None:
    make(db)
    role = f"r_{secrets.token_hex(8)}"
    db.execute(f"CREATE ROLE {role}; GRANT CREATE ON SCHEMA public TO {role}; CREATE TABLE gone (k int)")
    commit_each(db, "DROP TABLE gone", f"GRANT INSERT, UPDATE, DELETE ON t TO {role}", f"SET ROLE {role}")
    db.execute("CREATE TABLE own (k int)")
    for statement in [
        "SELECT * FROM t AT (VERSION => 2)",
        "SELECT * FROM t CHANGES (SINCE VERSION => 1)",
        "SHOW VERSIONS FOR TABLE t",
        "CREATE TABLE copy CLONE t",
        "RESTORE TABLE t TO (VERSION => 1)",
        "ALTER TABLE own SWAP WITH t",
        "ALTER TABLE t SET DATA_RETENTION_TIME_IN_DAYS = 0",
        "OPTIMIZE t",
        "UNDROP TABLE gone",
        "ALTER SYSTEM RUN COLLECTOR",
    ]:
        with fails("42501"):
            db.execute(statement)
