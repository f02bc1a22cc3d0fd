"""Grants, owners and roles. `test_privileges` has what each kind of statement needs."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.system.client import Connection, column, connect, copy_in, fails, psql, rows, value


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


def test_privileges_on_a_table_give_no_say_over_roles_or_grants(db: Connection, hers: Connection, ann: str) -> None:
    db.execute(f"GRANT ALL ON t TO {ann}")
    for statement in [
        "ALTER TABLE t OWNER TO CURRENT_USER",
        "GRANT SELECT ON t TO PUBLIC",
        "DROP SCHEMA public CASCADE",
        f"ALTER ROLE {ann} SUPERUSER",
        f"ALTER ROLE {ann} VALID UNTIL '2999-01-01'",
        "ALTER ROLE staddle PASSWORD 'mine'",
        "ALTER USER staddle ADD TOKEN mine",
        f"GRANT staddle TO {ann}",
        f"REASSIGN OWNED BY staddle TO {ann}",
        "DROP OWNED BY staddle CASCADE",
        "SET ROLE staddle",
        "SELECT set_config('role', 'staddle', false), (SELECT 1 FROM pg_roles LIMIT 1)",
        "ALTER SYSTEM RUN COLLECTOR",
        "ALTER SYSTEM DROP COORDINATOR 'none'",
    ]:
        with fails("42501"):
            hers.execute(statement)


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


def test_a_revoke_holds_inside_an_open_transaction(db: Connection, hers: Connection, ann: str) -> None:
    db.execute(f"GRANT SELECT ON t TO {ann}")
    hers.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t")
    db.execute(f"REVOKE SELECT ON t FROM {ann}")
    with pytest.raises((psycopg.errors.InsufficientPrivilege, psycopg.errors.SerializationFailure)):
        hers.execute("TABLE t")


def test_a_role_that_is_taken_away_cannot_be_kept_by_set_role(db: Connection, hers: Connection, ann: str) -> None:
    group = new_role(db)
    db.execute(f"GRANT SELECT ON t TO {group}; GRANT {group} TO {ann}")
    hers.execute(f"SET ROLE {group}; TABLE t")
    db.execute(f"REVOKE {group} FROM {ann}")
    with fails("42501", group):
        hers.execute("TABLE t")
    hers.execute("RESET ROLE")
    assert value(hers, "SELECT current_user") == ann


def test_a_grant_option_passes_a_privilege_on_until_it_is_revoked(db: Connection, hers: Connection, ann: str) -> None:
    bob, cy = new_role(db), new_role(db)
    holds = f"SELECT has_table_privilege('{bob}', 't', 'select'), has_table_privilege('{cy}', 't', 'select')"
    db.execute(f"GRANT SELECT ON t TO {ann} WITH GRANT OPTION; GRANT INSERT ON t TO {ann}")
    with fails("42501", "INSERT privilege with the option"):
        hers.execute(f"GRANT INSERT ON t TO {bob}")
    hers.execute(f"GRANT SELECT ON t TO {bob} WITH GRANT OPTION")
    # A ring of options does not hold itself up.
    db.execute(f"SET ROLE {bob}; GRANT SELECT ON t TO {cy}, {ann} WITH GRANT OPTION; RESET ROLE")
    assert rows(db, holds) == [(True, True)]
    with fails("2BP01", "dependent privileges"):
        db.execute(f"REVOKE GRANT OPTION FOR SELECT ON t FROM {ann}")
    db.execute(f"REVOKE GRANT OPTION FOR SELECT ON t FROM {ann} CASCADE")
    assert rows(db, holds) == [(False, False)]
    assert value(hers, "SELECT v FROM t") == 10
    with fails("42501"):
        hers.execute(f"GRANT SELECT ON t TO {bob}")


def test_a_grantee_takes_back_only_what_it_gave(db: Connection, hers: Connection, ann: str) -> None:
    bob = new_role(db)
    db.execute(f"GRANT SELECT ON t TO {ann} WITH GRANT OPTION; GRANT SELECT ON t TO {bob}")
    hers.execute(f"GRANT SELECT ON t TO {bob}; REVOKE SELECT ON t FROM {bob}")
    assert value(db, f"SELECT has_table_privilege('{bob}', 't', 'select')") is True


def test_an_admin_option_lets_a_member_add_members(db: Connection, hers: Connection, ann: str) -> None:
    group, bob = new_role(db), new_role(db)
    db.execute(f"GRANT {group} TO {ann}")
    with fails("42501"):
        hers.execute(f"GRANT {group} TO {bob}")
    db.execute(f"GRANT {group} TO {ann} WITH ADMIN OPTION")
    hers.execute(f"GRANT {group} TO {bob}")
    assert {(row[4], row[5]) for row in rows(db, f"SHOW GRANTS OF ROLE {group}")} == {(ann, True), (bob, False)}
    assert value(db, f"SELECT pg_has_role('{bob}', '{group}', 'member')") is True


def test_a_grant_on_columns_opens_only_those(db: Connection, hers: Connection, ann: str) -> None:
    db.execute(f"ALTER TABLE t ADD COLUMN w int; GRANT SELECT (v), UPDATE (w), INSERT (k) ON t TO {ann}")
    assert rows(hers, "SELECT v, (SELECT count(*) FROM t) FROM t") == [(10, 1)]
    assert column(hers, "UPDATE t SET w = v RETURNING v") == [10]
    hers.execute("INSERT INTO t (k) VALUES (1), (2) ON CONFLICT DO NOTHING")
    for statement, privilege, name in [
        ("TABLE t", "SELECT", "k"),
        ("SELECT to_json(t) FROM t", "SELECT", "k"),
        ("SELECT v FROM t ORDER BY w", "SELECT", "w"),
        ("SELECT v FROM t NATURAL JOIN (SELECT 1 AS k) s", "SELECT", "k"),
        ("SELECT k FROM t AT (VERSION => 1)", "SELECT", "k"),
        ("SELECT k FROM t CHANGES (SINCE VERSION => 1)", "SELECT", "k"),
        ("UPDATE t SET w = 1 WHERE k = 1", "SELECT", "k"),
        ("UPDATE t SET w = 1 RETURNING k", "SELECT", "k"),
        ("UPDATE t SET v = 1", "UPDATE", "v"),
        ("INSERT INTO t VALUES (3, 3)", "INSERT", "v"),
        ("COPY t (k, w) FROM STDIN", "INSERT", "w"),
    ]:
        with fails("42501", f'{privilege} privilege on column "{name}"'):
            hers.execute(statement)
    with fails("42501"):
        hers.execute("CREATE TEMP TABLE mine CLONE t")
    asked = "has_column_privilege('t', 'v', 'select'), has_column_privilege('t', 'k', 'select')"
    asked += ", has_any_column_privilege('t', 'select'), has_table_privilege('t', 'select')"
    assert rows(hers, f"SELECT {asked}") == [(True, False, True, False)]


def test_a_grant_on_a_column_follows_the_column_not_its_name(db: Connection, hers: Connection, ann: str) -> None:
    db.execute(f"GRANT SELECT (v) ON t TO {ann}; ALTER TABLE t RENAME v TO old; ALTER TABLE t ADD COLUMN v int")
    assert value(hers, "SELECT old FROM t") == 10
    with fails("42501"):
        hers.execute("SELECT v FROM t")
    db.execute(f"REVOKE SELECT ON t FROM {ann}")
    with fails("42501"):
        hers.execute("SELECT old FROM t")


@pytest.mark.parametrize(
    ("grant", "revoke"),
    [
        ("GRANT SELECT ON FUTURE TABLES IN SCHEMA public TO ROLE", "REVOKE SELECT ON FUTURE TABLES IN SCHEMA public"),
        ("GRANT SELECT ON FUTURE TABLES IN DATABASE {} TO", "REVOKE SELECT ON FUTURE TABLES IN DATABASE {}"),
        ("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO", "ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES"),
    ],
)
def test_a_future_grant_covers_what_is_made_while_it_stands(
    db: Connection, hers: Connection, ann: str, grant: str, revoke: str
) -> None:
    db.execute(f"{grant.format(db.info.dbname)} {ann}")
    db.execute("CREATE TABLE made (k int); CREATE VIEW shown AS SELECT 1; CREATE TABLE cloned CLONE t")
    db.execute(f"{revoke.format(db.info.dbname)} FROM {ann}; CREATE TABLE late (k int)")
    visible = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public' ORDER BY 1"
    assert column(hers, visible) == ["cloned", "made", "shown"]


def test_default_privileges_cover_only_what_their_role_makes(db: Connection, hers: Connection, ann: str) -> None:
    bob = new_role(db)
    db.execute(f"GRANT CREATE ON SCHEMA public TO {ann}")
    hers.execute(f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO {bob}")
    hers.execute("CREATE TABLE hers (k int)")
    db.execute("CREATE TABLE his (k int)")
    holds = f"SELECT has_table_privilege('{bob}', 'hers', 'select'), has_table_privilege('{bob}', 'his', 'select')"
    assert rows(db, holds) == [(True, False)]
    [(privilege, on, *_, grantee, _, _)] = rows(db, "SHOW FUTURE GRANTS IN SCHEMA public")
    assert (privilege, on, grantee) == ("SELECT", "FUTURE TABLE", bob)


def test_what_a_role_has_can_be_handed_over_or_dropped(db: Connection, hers: Connection, ann: str) -> None:
    leaver = new_role(db)
    db.execute(f"CREATE TABLE u (k int); GRANT SELECT ON u TO {leaver}; GRANT OWNERSHIP ON TABLE t TO ROLE {leaver}")
    db.execute(f"GRANT SELECT ON FUTURE TABLES IN SCHEMA public TO {leaver}; REASSIGN OWNED BY {leaver} TO {ann}")
    with fails("2BP01"):
        db.execute(f"DROP ROLE {leaver}")
    db.execute(f"DROP OWNED BY {leaver}; DROP ROLE {leaver}")
    hers.execute("ALTER TABLE t ADD COLUMN w int")
    db.execute(f"DROP OWNED BY {ann}; DROP ROLE {ann}")
    assert column(db, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == ["u"]
    with fails("28000"):
        hers.execute("SELECT 1")


def test_show_grants_and_psql_list_them(db: Connection, hers: Connection, ann: str, dsn: str) -> None:
    bob, name = new_role(db), f"{db.info.dbname}.public.t"
    db.execute(f"GRANT INSERT ON t TO {ann} WITH GRANT OPTION; GRANT SELECT (v) ON t TO {ann}")
    db.execute(f"GRANT DELETE ON t TO {bob}")
    own = {("INSERT", "TABLE", name, None, ann, True, "staddle"), ("SELECT", "TABLE", name, "v", ann, False, "staddle")}
    assert set(rows(hers, "SHOW GRANTS ON TABLE t")) == own
    assert set(rows(hers, "SHOW GRANTS")) == set(rows(db, f"SHOW GRANTS TO USER {ann}")) > own
    assert rows(hers, f"SHOW GRANTS TO ROLE {bob}") == []
    assert sorted(column(db, "SHOW GRANTS ON t")) == ["DELETE", "INSERT", "OWNERSHIP", "SELECT"]
    listed = psql(dsn, "-c", r"\dp t").stdout
    assert all(text in listed for text in (f"{ann}=a*/staddle", f"{bob}=d/staddle", f"v:\n  {ann}=r/staddle")), listed
