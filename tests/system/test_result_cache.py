"""The result cache answers a repeated query, and only while nothing that decides its rows has changed."""

import secrets
from pathlib import Path

import pytest

from tests.system.client import Connection, fails, rows, value
from tests.system.reuse import was_cached

TOTAL = "SELECT sum(n) FROM t"


@pytest.fixture
def db(db: Connection) -> Connection:
    db.execute("CREATE TABLE t AS SELECT n, TIMESTAMPTZ '2026-01-01 02:00Z' AS at FROM generate_series(1, 4) AS s (n)")
    return db


@pytest.fixture
def role(db: Connection) -> str:
    name = f"reader_{secrets.token_hex(4)}"
    db.execute(f"CREATE ROLE {name}; GRANT USAGE ON WAREHOUSE default TO {name}; GRANT SELECT ON t TO {name}")
    return name


def test_another_session_gets_the_answer_unless_it_opts_out(db: Connection, other: Connection) -> None:
    assert (value(db, TOTAL), was_cached(db)) == (10, False)
    assert (value(other, "select SUM(n)\nfrom public.t -- again"), was_cached(other)) == (10, True)
    other.execute("SET use_result_cache = off")
    assert (value(other, TOTAL), was_cached(other)) == (10, False)


def test_every_change_to_the_table_is_seen(db: Connection, other: Connection) -> None:
    db.execute("CREATE TABLE spare AS SELECT 7 AS n")
    version = rows(db, "SHOW VERSIONS FOR TABLE t")[0][0]
    for change, total in [
        ("SELECT 1", 10),
        ("INSERT INTO t VALUES (5)", 15),
        ("UPDATE t SET n = 6 WHERE n = 5", 16),
        ("DELETE FROM t WHERE n = 1", 15),
        ("TRUNCATE t", None),
        (f"RESTORE TABLE t TO (VERSION => {version})", 10),
        ("ALTER TABLE t ALTER n TYPE int USING n * 2", 20),
        ("ALTER TABLE t DROP n; ALTER TABLE t ADD n int DEFAULT 1", 4),
        ("ALTER TABLE t DROP n; ALTER TABLE t ADD n int DEFAULT 2", 8),
        ("ALTER TABLE t SWAP WITH spare", 7),
        ("CREATE OR REPLACE TABLE t AS SELECT 3 AS n", 3),
        ("DROP TABLE t; CREATE TABLE t CLONE spare", 8),
        ("DROP TABLE t; CREATE VIEW t AS SELECT n + 1 AS n FROM spare", 12),
        ("CREATE OR REPLACE VIEW t AS SELECT n + 2 AS n FROM spare", 16),
    ]:
        other.execute(change)
        assert [value(db, TOTAL), value(db, TOTAL), was_cached(db)] == [total, total, True], change


def test_columns_that_trade_names_are_told_apart(db: Connection) -> None:
    db.execute("CREATE TABLE pair AS SELECT 1 AS a, 2 AS b")
    assert value(db, "SELECT a FROM pair") == 1
    db.execute("ALTER TABLE pair RENAME a TO c; ALTER TABLE pair RENAME b TO a; ALTER TABLE pair RENAME c TO b")
    assert value(db, "SELECT a FROM pair") == 2


def test_versions_of_a_table_are_told_apart(db: Connection) -> None:
    first = rows(db, "SHOW VERSIONS FOR TABLE t")[0][0]
    db.execute("INSERT INTO t VALUES (5)")
    db.execute("INSERT INTO t VALUES (6)")
    assert [value(db, f"{TOTAL} AT (VERSION => {first + later})") for later in range(3)] == [10, 15, 21]
    assert [value(db, f"{TOTAL} CHANGES (SINCE VERSION => {first + later})") for later in range(3)] == [11, 6, None]


def test_uncommitted_writes_are_neither_missed_nor_shared(db: Connection, other: Connection) -> None:
    assert value(db, TOTAL) == 10
    db.execute("BEGIN; INSERT INTO t VALUES (5)")
    assert [value(db, TOTAL), value(db, TOTAL), was_cached(db)] == [15, 15, False]
    assert value(other, TOTAL) == 10
    db.execute("ROLLBACK")
    assert (value(db, TOTAL), was_cached(db)) == (10, True)


def test_a_snapshot_keeps_its_own_answer(db: Connection, other: Connection) -> None:
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t")
    other.execute("INSERT INTO t VALUES (5)")
    assert [value(other, TOTAL), value(db, TOTAL), value(other, TOTAL)] == [15, 10, 15]


@pytest.mark.parametrize(
    "expression",
    [
        "now()",
        "statement_timestamp()",
        "clock_timestamp()",
        "random()",
        "gen_random_uuid()",
        "nextval('numbers')",
        "last_query_id()",
        "(SELECT max(random()) FROM t)",
        "(SELECT r FROM noise)",
    ],
)
def test_a_value_that_varies_is_computed_again(db: Connection, expression: str) -> None:
    db.execute("CREATE SEQUENCE numbers; CREATE VIEW noise AS SELECT random() AS r")
    query = f"SELECT {expression} FROM t WHERE n = 1"
    assert value(db, query) != value(db, query)


def test_a_sample_is_drawn_again(db: Connection) -> None:
    db.execute("INSERT INTO t SELECT * FROM generate_series(5, 200)")
    query = "SELECT n FROM t TABLESAMPLE BERNOULLI (50) ORDER BY n"
    assert rows(db, query) != rows(db, query)


def test_the_time_counts_only_as_far_as_the_query_uses_it(db: Connection) -> None:
    query = f"{TOTAL} WHERE at > date_trunc('century', now())"
    assert [value(db, query), value(db, query), was_cached(db)] == [10, 10, True]


def test_parameters_and_constants_are_told_apart(db: Connection) -> None:
    query = f"{TOTAL} WHERE n > %s"
    assert [db.execute(query, [least], prepare=True).fetchone() for least in (1, 3, 1)] == [(9,), (4,), (9,)]
    assert was_cached(db)
    constants = ["1.0", "1.00", "1", "0::float8", "-0::float8", "INTERVAL '1 day'", "INTERVAL '24 hours'"]
    shown = [value(db, f"SELECT coalesce(CASE WHEN n = 1 THEN {it} END)::text FROM t WHERE n = 1") for it in constants]
    assert shown == ["1.0", "1.00", "1", "0", "-0", "1 day", "24:00:00"]


def test_settings_are_told_apart(db: Connection) -> None:
    query = "SELECT at::date::text, extract(hour FROM at), current_setting('app.name') FROM t WHERE n = 1"
    db.execute("SET app.name = 'a'")
    assert rows(db, query) == [("2026-01-01", 2, "a")]
    db.execute("SET TimeZone = 'America/New_York'")
    assert rows(db, query) == [("2025-12-31", 21, "a")]
    db.execute("SET app.name = 'b'")
    assert rows(db, query) == [("2025-12-31", 21, "b")]
    db.execute("SET max_bytes_scanned = '1B'")
    with fails("54000", "max_bytes_scanned"):
        db.execute(query)


def test_a_cached_instant_is_shown_in_the_readers_zone(db: Connection) -> None:
    assert value(db, "SELECT max(at) FROM t").hour == 2
    db.execute("SET TimeZone = 'America/New_York'")
    assert value(db, "SELECT max(at) FROM t").hour == 21


def test_tables_of_one_name_are_told_apart(db: Connection, other: Connection) -> None:
    db.execute("CREATE SCHEMA elsewhere; CREATE TABLE elsewhere.t AS SELECT 3 AS n")
    assert value(db, TOTAL) == 10
    db.execute("SET search_path = elsewhere")
    assert value(db, TOTAL) == 3
    db.execute("CREATE TEMPORARY TABLE t AS SELECT 1 AS n")
    other.execute("CREATE TEMPORARY TABLE t AS SELECT 2 AS n")
    assert [value(db, TOTAL), value(other, TOTAL), value(db, TOTAL)] == [1, 2, 1]


def test_users_share_an_answer_unless_it_depends_on_who_asks(db: Connection, role: str) -> None:
    who = "SELECT current_user::text FROM t WHERE n = 1"
    assert (value(db, TOTAL), value(db, who)) == (10, "staddle")
    db.execute(f"SET ROLE {role}")
    assert value(db, who) == role
    assert (value(db, TOTAL), was_cached(db)) == (10, True)


def test_a_revoked_privilege_is_not_outlived(db: Connection, other: Connection, role: str) -> None:
    other.execute(f"SET ROLE {role}")
    assert value(other, TOTAL) == 10
    db.execute(f"REVOKE SELECT ON t FROM {role}")
    assert value(db, TOTAL) == 10
    with fails("42501"):
        other.execute(TOTAL)


def test_a_policy_and_its_mapping_table_are_followed(db: Connection, other: Connection, role: str) -> None:
    other.execute(f"SET ROLE {role}")
    assert value(other, TOTAL) == 10
    db.execute(f"""
        CREATE TABLE allowed AS SELECT * FROM (VALUES ('{role}', 1), ('staddle', 4)) AS v (who, number);
        CREATE ROW ACCESS POLICY listed AS (k int) RETURNS boolean
            -> EXISTS (SELECT 1 FROM allowed WHERE who = current_user AND number = k);
        ALTER TABLE t ADD ROW ACCESS POLICY listed ON (n)
    """)
    assert (value(db, TOTAL), value(other, TOTAL)) == (4, 1)
    db.execute("UPDATE allowed SET number = 2")
    assert value(other, TOTAL) == 2


def test_staged_files_and_catalogs_are_read_again(db: Connection, tmp_path: Path) -> None:
    db.execute(f"CREATE STAGE files URL = '{tmp_path.as_uri()}/'")
    for number in (1, 2):
        (tmp_path / "keys.csv").write_text(f"k\n{number}\n")
        assert value(db, f"{TOTAL} JOIN @files/keys.csv AS f ON f.k = n") == number
        db.execute(f"CREATE TABLE extra{number} (n int)")
        assert value(db, "SELECT count(*) FROM t, pg_tables WHERE n = 1 AND tablename LIKE 'extra%'") == number


def test_a_large_answer_or_a_failed_one_is_not_kept(db: Connection) -> None:
    large = "SELECT repeat(n::text, 1000000) FROM t"
    assert rows(db, large) == rows(db, large)
    assert not was_cached(db)
    for _ in range(2):
        with fails("22012"):
            db.execute("SELECT 1 / (n - 4) FROM t")


def test_a_query_that_locks_rows_is_run_again(db: Connection) -> None:
    assert rows(db, "SELECT n FROM t FOR UPDATE") == rows(db, "SELECT n FROM t FOR UPDATE")
    assert not was_cached(db)
