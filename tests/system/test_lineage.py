"""`system.lineage`: where each column comes from, and so what depends on it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from bench.server import Running
from tests.system.client import Connection, column, connect, new_database, rows
from tests.system.drop import stage
from tests.system.visitors import PASSWORD, new_user

SOURCES = "CREATE TABLE s (a int, b int, c int, j jsonb); CREATE TABLE u (a int, x int)"


@pytest.fixture(scope="module")
def shared(embedded: Running) -> Iterator[Connection]:
    with closing(connect(new_database(embedded.dsn))) as db:
        db.execute(SOURCES)
        yield db


def sources(db: Connection, target: str) -> str:
    """Such as `s.a>b s.c>`: a makes b, and c only decides which rows there are."""
    edges = rows(
        db,
        """SELECT source_name, source_column, target_column FROM system.lineage
           WHERE target_catalog = current_database() AND target_name = %s AND distance = 1""",
        [target],
    )
    return " ".join(sorted({f"{table}.{source or ''}>{made or ''}" for table, source, made in edges}))


def what_breaks(db: Connection, table: str, dropped: str) -> list[str]:
    """The query in docs/system-views.md."""
    return column(
        db,
        f"""SELECT DISTINCT target_name FROM system.lineage
            WHERE source_catalog = current_database() AND source_name = '{table}' AND source_column = '{dropped}'
            ORDER BY 1""",
    )


@pytest.mark.parametrize("kind", ["VIEW", "TABLE"])
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT * FROM u", "u.a>a u.x>x"),
        ("SELECT CASE WHEN a > 0 THEN b END AS z FROM s WHERE c > 0", "s.a>z s.b>z s.c>"),
        ("SELECT b, x FROM s JOIN u ON s.a = u.a", "s.a> s.b>b u.a> u.x>x"),
        ("SELECT sum(b) AS z FROM s GROUP BY a HAVING max(c) > 0", "s.a> s.b>z s.c>"),
        ("SELECT a FROM s UNION SELECT x FROM u", "s.a>a u.x>a"),
        ("SELECT a FROM s EXCEPT SELECT x FROM u", "s.a> s.a>a u.x>"),
        ("SELECT sum(a) OVER (PARTITION BY b ORDER BY c) AS z FROM s", "s.a>z s.b>z s.c>z"),
        ("SELECT (SELECT max(x) FROM u WHERE u.a = s.a) AS z FROM s", "s.a> u.a> u.x>z"),
        ("WITH q AS (SELECT a + b AS z FROM s) SELECT q.z, r.z AS y FROM q, q r", "s.a>y s.a>z s.b>y s.b>z"),
        ("WITH RECURSIVE r (n) AS (SELECT a FROM s UNION ALL SELECT n + x FROM r, u) SELECT n FROM r", "s.a>n u.x>n"),
        ("SELECT f.value AS z FROM s, LATERAL flatten(input => j) f", "s.j>z"),
    ],
)
def test_a_query_gives_each_column_its_sources(shared: Connection, kind: str, query: str, expected: str) -> None:
    with shared.transaction(force_rollback=True):
        shared.execute(f"CREATE {kind} made AS {query}")
        assert sources(shared, "made") == expected


@pytest.mark.parametrize(
    ("statement", "operation", "expected"),
    [
        ("INSERT INTO t (v) SELECT b + c FROM s", "INSERT", "s.b>v s.c>v"),
        ("UPDATE t SET v = x FROM u WHERE u.a = k", "UPDATE", "u.a> u.x>v"),
        (
            "MERGE INTO t USING s ON k = a WHEN MATCHED THEN UPDATE SET v = b"
            " WHEN NOT MATCHED THEN INSERT VALUES (c, 0)",
            "MERGE",
            "s.a> s.b>v s.c>k",
        ),
        ("CREATE OR REPLACE TABLE t CLONE u", "CLONE", "u.a>a u.x>x"),
    ],
    ids=["insert", "update", "merge", "clone"],
)
def test_a_write_gives_each_column_its_sources(db: Connection, statement: str, operation: str, expected: str) -> None:
    db.execute(f"{SOURCES}; CREATE TABLE t (k int, v int)")
    db.execute(statement)
    assert sources(db, "t") == expected
    listed = "SELECT DISTINCT operation FROM system.lineage WHERE target_catalog = current_database()"
    assert column(db, listed) == [operation]


def test_a_load_leads_back_to_its_stage(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "id,name\n1,ann\n"})
    db.execute("CREATE TABLE t (id int, name text); COPY INTO t FROM @files")
    assert sources(db, "t") == "@files.id>id @files.name>name"


def test_a_write_that_is_rolled_back_leaves_none(db: Connection) -> None:
    db.execute(f"{SOURCES}; CREATE TABLE t (k int)")
    db.execute("BEGIN; INSERT INTO t SELECT a FROM s; ROLLBACK")
    assert sources(db, "t") == ""


def test_what_breaks_is_one_query(db: Connection) -> None:
    db.execute(f"""
        {SOURCES};
        CREATE VIEW kept AS SELECT a, b FROM s WHERE c > 0;
        CREATE MATERIALIZED VIEW sums AS SELECT sum(a) AS total FROM kept;
        CREATE TABLE copied AS SELECT b FROM kept
    """)
    assert what_breaks(db, "s", "a") == ["kept", "sums"]
    assert what_breaks(db, "s", "b") == ["copied", "kept"]
    assert what_breaks(db, "s", "c") == ["copied", "kept", "sums"]
    assert what_breaks(db, "s", "j") == []


def test_a_column_that_is_selected_can_also_decide_the_rows(db: Connection) -> None:
    db.execute(f"{SOURCES}; CREATE VIEW kept AS SELECT a, b FROM s WHERE a > 0; CREATE TABLE t AS SELECT b FROM kept")
    assert what_breaks(db, "s", "a") == ["kept", "t"]


def test_it_follows_renames_and_ends_with_its_target(db: Connection) -> None:
    db.execute(f"{SOURCES}; CREATE TABLE t AS SELECT a, b FROM s")
    db.execute("ALTER TABLE s RENAME TO raw; ALTER TABLE raw RENAME a TO id; ALTER TABLE t RENAME a TO k")
    assert sources(db, "t") == "raw.b>b raw.id>k"
    db.execute("ALTER TABLE t DROP COLUMN b")
    assert what_breaks(db, "raw", "b") == []
    db.execute("DROP TABLE t")
    assert what_breaks(db, "raw", "id") == []
    db.execute("UNDROP TABLE t")
    assert what_breaks(db, "raw", "id") == ["t"]


def test_a_cycle_ends(db: Connection) -> None:
    db.execute(f"{SOURCES}; INSERT INTO s (a) SELECT x FROM u; INSERT INTO u (x) SELECT a FROM s")
    assert what_breaks(db, "s", "a") == ["s", "u"]


def run_model(db: Connection, kind: str, name: str, query: str) -> None:
    """The statements of dbt-postgres's table and view materializations."""
    db.execute(f"""
        BEGIN;
        CREATE {kind} {name}__dbt_tmp AS ({query});
        ALTER TABLE IF EXISTS {name} RENAME TO {name}__dbt_backup;
        ALTER TABLE {name}__dbt_tmp RENAME TO {name};
        COMMIT
    """)
    db.execute(f"DROP {kind} IF EXISTS {name}__dbt_backup CASCADE")


@pytest.mark.parametrize("kind", ["VIEW", "TABLE"])
def test_it_survives_dbts_create_and_rename(db: Connection, kind: str) -> None:
    db.execute(SOURCES)
    run_model(db, kind, "staging", "SELECT a AS id FROM s")
    run_model(db, "TABLE", "mart", "SELECT id * 2 AS doubled FROM staging")
    assert what_breaks(db, "s", "a") == ["mart", "staging"]
    run_model(db, kind, "staging", "SELECT 0 AS added, b AS id FROM s")
    assert what_breaks(db, "s", "a") == []
    assert what_breaks(db, "s", "b") == ["mart", "staging"]
    assert sources(db, "mart") == "staging.id>doubled"


def test_it_passes_through_the_temporary_table_of_an_incremental_model(db: Connection, other: Connection) -> None:
    db.execute(f"{SOURCES}; CREATE TABLE facts (id int)")
    db.execute("CREATE TEMP TABLE facts__dbt_tmp AS SELECT a AS id FROM s WHERE c > 0")
    db.execute("INSERT INTO facts SELECT id FROM facts__dbt_tmp")
    assert sources(other, "facts") == "s.a>id s.c>"
    assert what_breaks(other, "s", "a") == ["facts"]


def test_a_user_sees_only_paths_between_what_they_may_see(db: Connection, dsn: str) -> None:
    db.execute(f"{SOURCES}; CREATE VIEW shown AS SELECT a FROM s; CREATE VIEW hidden AS SELECT a FROM s")
    ann = new_user(db)
    with connect(dsn, user=ann, password=PASSWORD) as hers:
        db.execute(f"GRANT SELECT ON shown TO {ann}")
        assert rows(hers, "SELECT * FROM system.lineage WHERE target_catalog = current_database()") == []
        db.execute(f"GRANT SELECT ON s TO {ann}")
        assert what_breaks(hers, "s", "a") == ["shown"]
