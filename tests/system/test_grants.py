"""Nothing is allowed unless it is owned or granted."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.system.client import Connection, column, connect, copy_in, fails, rows, value


def new_role(db: Connection, options: str = "") -> str:
    name = f"role_{secrets.token_hex(4)}"
    db.execute(f"CREATE ROLE {name} {options}")
    return name


@pytest.fixture
def ann(db: Connection) -> str:
    name = new_role(db, "LOGIN PASSWORD 'sesame'")
    db.execute(f"GRANT CONNECT ON DATABASE {db.info.dbname} TO {name}")
    db.execute("CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 10)")
    return name


@pytest.fixture
def hers(dsn: str, ann: str) -> Iterator[Connection]:
    with closing(connect(dsn, user=ann, password="sesame")) as connection:
        yield connection


@pytest.mark.parametrize(
    ("statement", "needs"),
    [
        ("SELECT count(*) FROM t", ["SELECT"]),
        ("EXPLAIN SELECT 1 WHERE EXISTS (SELECT 1 FROM t)", ["SELECT"]),
        ("CREATE TEMP TABLE mine AS TABLE t", ["SELECT"]),
        ("SELECT * FROM t FOR UPDATE", ["SELECT", "UPDATE"]),
        ("INSERT INTO t VALUES (2, 0)", ["INSERT"]),
        ("INSERT INTO t VALUES (2, 0) RETURNING v", ["INSERT", "SELECT"]),
        ("INSERT INTO t VALUES (1, 0) ON CONFLICT (k) DO UPDATE SET v = 1", ["INSERT", "UPDATE", "SELECT"]),
        ("UPDATE t SET v = v + 1", ["UPDATE", "SELECT"]),
        ("UPDATE t SET v = 1", ["UPDATE"]),
        ("DELETE FROM t", ["DELETE"]),
        ("WITH gone AS (DELETE FROM t WHERE v = 1) SELECT 1", ["DELETE", "SELECT"]),
        ("MERGE INTO t USING (SELECT 1 AS k) s ON s.k = t.k WHEN MATCHED THEN DELETE", ["DELETE", "SELECT"]),
        ("TRUNCATE t", ["TRUNCATE"]),
    ],
)
def test_a_statement_needs_exactly_its_privileges(
    db: Connection, hers: Connection, ann: str, statement: str, needs: list[str]
) -> None:
    for missing in needs:
        db.execute(f"GRANT ALL ON t TO {ann}; REVOKE {missing} ON t FROM {ann}")
        with fails("42501", "permission denied for table t", missing):
            hers.execute(statement)
    db.execute(f"REVOKE ALL ON TABLE t FROM {ann}; GRANT {', '.join(needs)} ON t TO {ann}")
    hers.execute(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE t",
        "ALTER TABLE t ADD COLUMN w int",
        "ALTER TABLE t RENAME TO u",
        "ALTER TABLE t OWNER TO CURRENT_USER",
        "CREATE INDEX ON t (v)",
        "COMMENT ON TABLE t IS 'mine'",
        "GRANT SELECT ON t TO PUBLIC",
        "CREATE OR REPLACE TABLE t (k int)",
        "CREATE TABLE u (k int)",
        "DROP SCHEMA public CASCADE",
        "CREATE SCHEMA mine",
        "CREATE DATABASE mine",
        "CREATE ROLE friend",
        "ALTER ROLE {ann} SUPERUSER",
        "ALTER ROLE staddle PASSWORD 'mine'",
        "GRANT staddle TO {ann}",
        "SET ROLE staddle",
        "SELECT set_config('role', 'staddle', false), (SELECT 1 FROM pg_roles LIMIT 1)",
        "CREATE STORAGE INTEGRATION mine ALLOWED_LOCATIONS = ('s3://anything/')",
    ],
)
def test_privileges_on_a_table_give_no_say_over_definitions(
    db: Connection, hers: Connection, ann: str, statement: str
) -> None:
    db.execute(f"GRANT ALL ON t TO {ann}")
    with fails("42501"):
        hers.execute(statement.format(ann=ann))


def test_copy_needs_the_same_privileges(hers: Connection) -> None:
    with fails("42501", "INSERT"):
        copy_in(hers, "COPY t FROM STDIN", b"2\t0\n")
    with fails("42501", "SELECT"), hers.cursor().copy("COPY t TO STDOUT"):
        pass


def test_only_a_superuser_opens_the_servers_files(db: Connection, hers: Connection, ann: str, tmp_path: Path) -> None:
    db.execute(f"GRANT CREATE ON SCHEMA public TO {ann}; CREATE STAGE files URL = '{tmp_path.as_uri()}'")
    with fails("42501", "SUPERUSER"):
        hers.execute(f"CREATE STAGE mine URL = '{tmp_path.as_uri()}'")
    with fails("42501", "stage files"):
        hers.execute("LIST @files")
    db.execute(f"GRANT USAGE ON STAGE files TO {ann}")
    assert rows(hers, "LIST @files") == []


def test_a_revoke_holds_from_the_next_run_of_a_prepared_statement(db: Connection, hers: Connection, ann: str) -> None:
    group, wider = new_role(db), new_role(db)
    db.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO ROLE {wider}")
    db.execute(f"GRANT {wider} TO {group}; GRANT ROLE {group} TO USER {ann}")
    assert hers.execute("SELECT v FROM t", prepare=True).fetchall() == [(10,)]
    with fails("0LP01"):
        db.execute(f"GRANT {ann} TO {wider}")
    db.execute(f"REVOKE {wider} FROM {group}")
    with fails("42501"):
        hers.execute("SELECT v FROM t", prepare=True)


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_view_reads_with_its_owners_rights(db: Connection, hers: Connection, ann: str, kind: str) -> None:
    db.execute(f"CREATE {kind} total AS SELECT sum(v) FROM t; GRANT SELECT ON total TO {ann}")
    db.execute("INSERT INTO t VALUES (2, 5)")
    assert value(hers, "TABLE total") == 15
    db.execute(f"ALTER {kind} total OWNER TO {ann}")
    with fails("42501", "table t"):
        hers.execute("TABLE total")


def test_a_schema_and_a_database_must_be_entered(db: Connection, hers: Connection, ann: str, dsn: str) -> None:
    db.execute(f"CREATE SCHEMA hr; CREATE TABLE hr.pay AS SELECT 1; GRANT SELECT ON hr.pay TO {ann}")
    with fails("42501", "schema hr"):
        hers.execute("TABLE hr.pay")
    db.execute(f"GRANT USAGE ON SCHEMA hr TO {ann}; REVOKE USAGE ON DATABASE {db.info.dbname} FROM {ann}")
    assert value(hers, "TABLE hr.pay") == 1
    with pytest.raises(psycopg.OperationalError, match="permission denied for database"):
        connect(dsn, user=ann, password="sesame")
    with connect(dsn, user=ann, password="sesame", dbname="staddle") as elsewhere, fails("42501", "CONNECT"):
        elsewhere.execute(f"TABLE {db.info.dbname}.hr.pay")


def test_set_role_changes_the_rights_and_the_owner_of_what_is_made(db: Connection, ann: str) -> None:
    db.execute(f"GRANT CREATE ON SCHEMA public TO {ann}; SET ROLE {ann}; CREATE TABLE mine (id serial)")
    db.execute("INSERT INTO mine DEFAULT VALUES")
    assert rows(db, "SELECT current_user, session_user") == [(ann, "staddle")]
    with fails("42501"):
        db.execute("TABLE t")
    db.execute("RESET ROLE")
    assert value(db, "SELECT tableowner FROM pg_tables WHERE tablename = 'mine'") == ann
    with fails("2BP01"):
        db.execute(f"DROP ROLE {ann}")
    db.execute(f"DROP TABLE mine; REVOKE ALL ON SCHEMA public FROM {ann}")
    db.execute(f"REVOKE ALL ON DATABASE {db.info.dbname} FROM {ann}; GRANT {new_role(db)} TO {ann}; DROP ROLE {ann}")


def test_the_catalog_shows_grants(db: Connection, hers: Connection, ann: str) -> None:
    listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
    assert column(hers, listed) == []
    db.execute(f"GRANT SELECT, INSERT ON t TO {ann}")
    assert column(hers, listed) == ["t"]
    assert value(db, "SELECT relacl FROM pg_class WHERE relname = 't'") == [
        "staddle=arwdDxt/staddle",
        f"{ann}=ar/staddle",
    ]
    assert column(hers, "SELECT privilege_type FROM information_schema.role_table_grants") == ["INSERT", "SELECT"]
    asked = "has_table_privilege('t', 'select'), has_table_privilege('t', 'update, delete')"
    assert rows(hers, f"SELECT {asked}, has_schema_privilege('public', 'create')") == [(True, False, False)]
    assert (
        value(db, f"SELECT has_table_privilege(rolname, 't', 'delete') FROM pg_roles WHERE rolname = '{ann}'") is False
    )


def test_a_password_is_needed_and_its_user_may_change_it(db: Connection, hers: Connection, ann: str, dsn: str) -> None:
    hashed = hers.pgconn.encrypt_password(b"open", ann.encode(), b"scram-sha-256").decode()
    hers.execute(f"ALTER USER {ann} PASSWORD '{hashed}'")
    connect(dsn, user=ann, password="open").close()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect(dsn, user=ann, password="sesame")
    db.execute(f"ALTER ROLE {ann} NOLOGIN")
    with pytest.raises(psycopg.OperationalError, match="not permitted to log in"):
        connect(dsn, user=ann, password="open")


def test_whoever_may_create_roles_cannot_make_a_stronger_one(db: Connection, hers: Connection, ann: str) -> None:
    db.execute(f"ALTER ROLE {ann} CREATEROLE")
    friend = new_role(hers, "LOGIN")
    for statement in [f"ALTER ROLE {friend} SUPERUSER", f"CREATE ROLE x{friend} IN ROLE staddle", "DROP ROLE staddle"]:
        with fails("42501"):
            hers.execute(statement)
    hers.execute(f"DROP ROLE {friend}")


def test_a_broken_constraint_shows_no_value_to_one_who_cannot_read(db: Connection, hers: Connection, ann: str) -> None:
    db.execute(f"GRANT UPDATE ON t TO {ann}")
    with pytest.raises(psycopg.errors.NotNullViolation) as caught:
        hers.execute("UPDATE t SET k = NULL")
    assert (caught.value.diag.column_name, caught.value.diag.message_detail) == ("k", None)


def test_a_views_reader_cannot_swap_its_tables_or_use_its_sequences(db: Connection, hers: Connection, ann: str) -> None:
    db.execute("CREATE TABLE shown (k int); CREATE SEQUENCE s; CREATE VIEW resets AS SELECT setval('s', 1)")
    db.execute("CREATE VIEW late AS SELECT v FROM t WHERE k IN (SELECT k FROM shown) WITH NO SCHEMA BINDING")
    db.execute(f"GRANT SELECT ON late, resets TO {ann}; CREATE SCHEMA {ann} AUTHORIZATION {ann}")
    hers.execute(f"CREATE TEMP TABLE shown AS SELECT 1 AS k; CREATE TABLE {ann}.shown AS SELECT 1 AS k")
    assert rows(hers, "TABLE late") == []
    with fails("42501", "sequence s"):
        hers.execute("TABLE resets")


def test_a_pools_reset_keeps_the_role(db: Connection, ann: str) -> None:
    db.execute(f"SET ROLE {ann}; RESET ALL")
    assert value(db, "SELECT current_user") == ann


def test_a_privilege_must_exist_and_suit_its_object(db: Connection, ann: str) -> None:
    with fails("42601", "unrecognized privilege"):
        db.execute(f"GRANT sight ON t TO {ann}")
    with fails("0LP01"):
        db.execute(f"GRANT CONNECT ON t TO {ann}")
