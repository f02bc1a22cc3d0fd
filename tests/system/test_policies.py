"""Masking and row policies hold on every path. Every value that Ann may not see has `SECRET` in it."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest

from bench.server import Running, Server
from tests.conftest import WORKER_MEMORY_BYTES
from tests.system.client import Connection, Row, column, connect, fails, rows, value
from tests.system.plans import explain
from tests.system.protocols import everywhere

PEOPLE = """
    CREATE ROLE support; CREATE USER ann PASSWORD 'sesame';
    CREATE MASKING POLICY hide AS (v text) RETURNS text ->
        CASE WHEN is_role_in_session('support') OR current_user = 'staddle' THEN v ELSE '***' END;
    CREATE ROW ACCESS POLICY own AS (r text) RETURNS boolean -> r = current_user OR current_user = 'staddle'
"""
CREATE = """
    CREATE TABLE t (id int PRIMARY KEY, rep text, email text, note text, n int CHECK (n < 100));
    INSERT INTO t VALUES (1, 'ann', 'z SECRET', '1', 1), (2, 'bob', 'b SECRET', 'SECRET', 0),
        (3, 'ann', 'a SECRET', '3', 5)
"""
PROTECT = "ALTER TABLE t ALTER COLUMN email SET MASKING POLICY hide, ADD ROW ACCESS POLICY own ON (rep)"
SEEN = [(1, "ann", "***", "1", 1), (3, "ann", "***", "3", 5)]
SECRETS = ["z SECRET", "b SECRET", "a SECRET"]


@pytest.fixture(scope="module")
def server(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Running]:
    """Its own, since roles belong to the whole server."""
    with Server(binary, tmp_path_factory.mktemp("policies"), WORKER_MEMORY_BYTES).launch() as running:
        yield running


@pytest.fixture(scope="module")
def sessions(server: Running) -> Iterator[tuple[Connection, Connection]]:
    # Each test has another `t`, so the driver must prepare only what it is told to.
    with closing(connect(server.dsn, prepare_threshold=1000)) as admin:
        admin.execute(f"{PEOPLE}; GRANT CREATE ON DATABASE staddle TO ann")
        with closing(connect(server.dsn, user="ann", password="sesame", prepare_threshold=1000)) as ann:
            yield admin, ann


@pytest.fixture
def schema(sessions: tuple[Connection, Connection]) -> str:
    """A new one, with the protected table `t`. Ann may do anything there that a grant can allow."""
    name = f"s_{secrets.token_hex(4)}"
    sessions[0].execute(f"""
        CREATE SCHEMA {name}; SET search_path = {name}, public; REVOKE support FROM ann;
        GRANT ALL ON SCHEMA {name} TO ann; GRANT ALL ON FUTURE TABLES IN SCHEMA {name} TO ann; {CREATE}
    """)
    sessions[0].execute(PROTECT)
    sessions[1].execute(f"RESET ALL; SET search_path = {name}, public")
    return name


@pytest.fixture
def db(sessions: tuple[Connection, Connection], schema: str) -> Connection:
    return sessions[0]


@pytest.fixture
def ann(sessions: tuple[Connection, Connection], schema: str) -> Connection:
    return sessions[1]


def read(db: Connection, relation: str) -> list[Row]:
    return rows(db, f"SELECT * FROM {relation} ORDER BY 1")


def told(db: Connection, *statements: str) -> str:
    """All that comes back from them, rows and errors."""
    said: list[object] = []
    for sql in statements:
        try:
            cursor = db.execute(sql)
            said.append(cursor.fetchall() if cursor.description else cursor.statusmessage)
        except psycopg.Error as error:
            assert error.sqlstate not in (None, "42601", "XX000"), f"{error}\nin: {sql}"
            said.append(str(error))
    return str(said)


def test_expressions_meet_only_what_the_user_may_see(ann: Connection) -> None:
    answers: dict[str, list[Row]] = {
        "TABLE t ORDER BY id": SEEN,
        "SELECT id FROM t WHERE email LIKE '%SECRET' OR email = 'a SECRET'": [],
        "SELECT id FROM t WHERE note::int > 1": [(3,)],
        "SELECT id FROM t WHERE id = 2 AND note::int > 1": [],
        "SELECT id FROM t WHERE 10 / n = 2": [(3,)],
        "SELECT id FROM t ORDER BY email, id": [(1,), (3,)],
        "SELECT id FROM t ORDER BY n LIMIT 1": [(1,)],
        "SELECT count(*), min(n), max(email), count(DISTINCT email) FROM t": [(2, 1, "***", 1)],
        "SELECT count(*) FROM t": [(2,)],
        "SELECT count(*) FROM t TABLESAMPLE BERNOULLI (100)": [(2,)],
        "SELECT count(*) FROM t a JOIN t b USING (email)": [(4,)],
        "SELECT id FROM t JOIN (VALUES ('a SECRET')) v (email) USING (email)": [],
        "SELECT id FROM t JOIN (VALUES (3)) v (k) ON note::int = k": [(3,)],
        "SELECT k FROM (VALUES (2), (3)) v (k) WHERE EXISTS (SELECT FROM t WHERE note::int = k)": [(3,)],
        "SELECT id, email FROM t GROUP BY id HAVING max(note::int) = 1": [(1, "***")],
        "SELECT to_json(t) ->> 'email' FROM t WHERE id = 1": [("***",)],
        "SELECT DISTINCT first_value(email) OVER (ORDER BY n) FROM t": [("***",)],
        "WITH w AS (TABLE t) SELECT count(*) FROM w a, w b WHERE a.note::int = b.note::int": [(2,)],
    }
    for native in ("on", "off"):
        ann.execute(f"SET use_result_cache = off; SET native_operators = {native}")
        assert {sql: rows(ann, sql) for sql in answers} == answers
    with fails("22P02", '"***"'):
        ann.execute("SELECT email::int FROM t")


def test_a_policy_may_look_in_a_table_that_the_user_cannot_read(db: Connection, ann: Connection) -> None:
    db.execute("""
        CREATE TABLE deputies AS SELECT 'ann' AS deputy, 'ann' AS rep; REVOKE ALL ON deputies FROM ann;
        CREATE ROW ACCESS POLICY mapped AS (r text) RETURNS boolean ->
            EXISTS (SELECT FROM deputies WHERE deputy = current_user AND rep = r);
        ALTER TABLE t DROP ROW ACCESS POLICY own, ADD ROW ACCESS POLICY mapped ON (rep)
    """)
    ann.execute("CREATE TEMP TABLE deputies AS SELECT 'ann' AS deputy, 'bob' AS rep")
    query = "WITH deputies (deputy, rep) AS (VALUES ('ann', 'bob')) SELECT * FROM t WHERE note::int > 0 ORDER BY id"
    assert rows(ann, query) == SEEN
    ann.execute("DISCARD TEMP")
    assert read(ann, "t") == SEEN
    db.execute("UPDATE deputies SET rep = 'bob'")
    assert column(ann, "SELECT * FROM t ORDER BY 1") == [2]
    with fails("2BP01"):
        db.execute("DROP TABLE deputies")


def test_a_path_into_a_document_is_cast_only_in_visible_rows(db: Connection, ann: Connection) -> None:
    db.execute("""
        CREATE TABLE events AS SELECT rep, jsonb_build_object('note', note, 'email', email) AS payload FROM t;
        ALTER TABLE events ADD ROW ACCESS POLICY own ON (rep)
    """)
    assert value(ann, "SELECT sum(payload:note::int) FROM events WHERE payload:note::int > 0") == 4
    db.execute("""
        CREATE MASKING POLICY without AS (v jsonb) RETURNS jsonb -> jsonb_build_object('note', v -> 'note');
        ALTER TABLE events ALTER COLUMN payload SET MASKING POLICY without
    """)
    assert rows(ann, "SELECT payload:email::text FROM events WHERE payload:note::int = 3") == [(None,)]


def test_a_failing_constant_does_not_tell_of_hidden_rows(db: Connection, ann: Connection) -> None:
    db.execute("""
        CREATE TABLE reps AS SELECT * FROM (VALUES ('ann'), ('cy')) AS v (rep);
        CREATE ROW ACCESS POLICY mapped AS (r text) RETURNS boolean -> r IN (SELECT rep FROM reps);
        ALTER TABLE t DROP ROW ACCESS POLICY own, ADD ROW ACCESS POLICY mapped ON (rep)
    """)
    for query in [
        "SELECT id FROM t WHERE note = 'SECRET' AND email::int > 0",
        "SELECT id FROM (SELECT *, 'a'::text AS c FROM t) s WHERE note = 'SECRET' AND c::int > 0",
        "SELECT id FROM (SELECT *, 'a'::text AS c FROM t WHERE note = 'SECRET') s WHERE c::int > 0",
    ]:
        assert rows(ann, query) == []


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_view_shows_what_its_reader_may_see(db: Connection, ann: Connection, kind: str) -> None:
    db.execute(f"CREATE {kind} v AS TABLE t; CREATE {kind} above AS SELECT max(email), count(*) FROM v")
    db.execute("GRANT SELECT ON v, above TO ann; REVOKE ALL ON t FROM ann")
    assert rows(ann, "SELECT * FROM v WHERE note::int > 0 ORDER BY id") == SEEN
    assert (read(ann, "above"), read(db, "above")) == ([("***", 2)], [("z SECRET", 3)])


def test_a_materialized_view_from_before_the_policy_shows_no_more(db: Connection, ann: Connection) -> None:
    grouped = "SELECT rep, max(email) FROM t GROUP BY rep"
    db.execute("ALTER TABLE t ALTER COLUMN email UNSET MASKING POLICY, DROP ALL ROW ACCESS POLICIES")
    db.execute(f"""
        CREATE MATERIALIZED VIEW grouped AS {grouped};
        CREATE MATERIALIZED VIEW whole AS SELECT rep, email FROM t ORDER BY id LIMIT 5;
        CREATE MATERIALIZED VIEW snapshot AS SELECT rep, email FROM t WHERE now() > '2000-01-01';
        GRANT SELECT ON grouped, whole, snapshot TO ann
    """)
    assert "grouped" in explain(ann, grouped)
    db.execute(PROTECT)
    for query in (grouped, "TABLE grouped", "TABLE whole", "TABLE snapshot"):
        assert set(rows(ann, query)) == {("ann", "***")}, query


def test_history_is_read_through_todays_policies(db: Connection, ann: Connection) -> None:
    db.execute("UPDATE t SET email = 'new SECRET' WHERE id <= 2")
    db.execute("ALTER TABLE t RENAME COLUMN email TO mail")
    before = column(db, "SHOW VERSIONS FOR TABLE t")[-1]
    assert read(ann, f"t AT (VERSION => {before})") == SEEN
    assert read(ann, f"t CHANGES (SINCE VERSION => {before})") == []
    db.execute("DELETE FROM t WHERE id >= 2")
    assert read(ann, f"t CHANGES (SINCE VERSION => {before}) WHERE note::int > 0") == [(*SEEN[1], "delete")]
    ann.execute(f"CREATE TABLE old CLONE t AT (VERSION => {before})")
    db.execute(f"RESTORE TABLE t TO (VERSION => {before})")
    assert read(ann, "t") == read(ann, "old") == SEEN


@pytest.mark.parametrize("drop", ["ALTER TABLE t DROP COLUMN email", "CREATE OR REPLACE TABLE t (id int, rep text)"])
def test_history_does_not_show_a_masked_column_that_was_dropped(db: Connection, ann: Connection, drop: str) -> None:
    before = column(db, "SHOW VERSIONS FOR TABLE t")[0]
    db.execute(f"ALTER TABLE t ALTER COLUMN email UNSET MASKING POLICY; {drop}")
    past = f"t AT (VERSION => {before})"
    assert column(ann, f"SELECT id FROM {past} ORDER BY id") == [1, 3]
    assert "SECRET" not in told(ann, f"SELECT * FROM {past}", f"CREATE TABLE old CLONE {past}", "TABLE old")


def test_policies_outlast_undrop_replace_swap_and_rewrites(db: Connection, ann: Connection) -> None:
    db.execute("CREATE TABLE u (k int)")
    for change in [
        "DROP TABLE t",
        "UNDROP TABLE t",
        "CREATE OR REPLACE TABLE t AS TABLE t",
        "ALTER TABLE t ALTER COLUMN n TYPE bigint",
        "OPTIMIZE t",
    ]:
        db.execute(change)
        assert change.startswith("DROP") or read(ann, "t") == SEEN, change
    db.execute("ALTER TABLE t SWAP WITH u")
    assert read(ann, "u") == SEEN
    assert column(db, "SELECT email FROM u ORDER BY id") == SECRETS


def test_a_table_whose_policy_has_gone_cannot_be_read(db: Connection, ann: Connection) -> None:
    db.execute("CREATE MASKING POLICY brief AS (v text) RETURNS text -> ''")
    db.execute("ALTER TABLE t ALTER COLUMN email SET MASKING POLICY brief FORCE")
    with fails("2BP01"):
        db.execute("DROP MASKING POLICY brief")
    for statement in ("DROP TABLE t", "DROP MASKING POLICY brief", "UNDROP TABLE t"):
        db.execute(statement)
    with fails("42501", "has been dropped"):
        ann.execute("TABLE t")
    db.execute("ALTER TABLE t ALTER COLUMN email SET MASKING POLICY hide FORCE")
    assert read(ann, "t") == SEEN


def test_a_clone_keeps_the_policies_and_its_owner_cannot_lift_them(ann: Connection, schema: str) -> None:
    ann.execute(f"CREATE SCHEMA copy_{schema} CLONE {schema}; CREATE TABLE c CLONE t")
    assert read(ann, "c") == read(ann, f"copy_{schema}.t") == SEEN
    ann.execute("CREATE MASKING POLICY clear AS (v text) RETURNS text -> v")
    for alteration in [
        "ALTER COLUMN email UNSET MASKING POLICY",
        "ALTER COLUMN email SET MASKING POLICY clear FORCE",
        "DROP ROW ACCESS POLICY own",
        "DROP ALL ROW ACCESS POLICIES",
        "ADD COLUMN copy text GENERATED ALWAYS AS (email) STORED",
        "ALTER COLUMN note TYPE text USING email",
        "ALTER COLUMN note TYPE int USING note::int",
        "ADD CHECK (email::int > 0)",
        "ADD UNIQUE (email)",
        "CLUSTER BY (email)",
    ]:
        with fails("42501", "APPLY"):
            ann.execute(f"ALTER TABLE c {alteration}")
    ann.execute("CREATE OR REPLACE TABLE c AS TABLE c")
    ann.execute("ALTER TABLE c RENAME COLUMN email TO mail")
    assert read(ann, "c AT (VERSION => 1)") == SEEN


def test_a_readers_clone_has_no_constraint_or_order_to_probe(db: Connection, ann: Connection) -> None:
    db.execute("ALTER TABLE t ADD UNIQUE (email), ADD CHECK (email > note), CLUSTER BY (email)")
    ann.execute("CREATE TABLE c CLONE t")
    ann.execute("INSERT INTO c (id, email) VALUES (2, 'b SECRET'); UPDATE c SET note = 'zz'")
    layout = "SELECT cluster_by FROM system.tables WHERE table_schema = current_schema AND table_name = 'c'"
    assert value(ann, layout) is None
    ann.execute("RESTORE TABLE c TO (VERSION => 1); UPDATE c SET note = 'zz'")
    db.execute("CREATE TABLE whole CLONE t")
    with fails("23514"):
        db.execute("UPDATE whole SET note = 'zz'")


def test_a_clones_sequence_does_not_tell_the_greatest_hidden_value(db: Connection, ann: Connection) -> None:
    db.execute("INSERT INTO t (id, rep) VALUES (987654320, 'bob')")
    ann.execute("CREATE TABLE c CLONE t; CREATE SEQUENCE s OWNED BY c.id")
    cloning = ["CREATE TABLE d CLONE c AT (OFFSET => 0)", "SELECT nextval('d_id_seq')", "TABLE pg_sequences"]
    assert "98765432" not in told(ann, *cloning)


def test_a_mask_cannot_be_lifted_through_its_other_arguments(db: Connection, ann: Connection) -> None:
    db.execute("""
        CREATE MASKING POLICY unless AS (v text, n int) RETURNS text -> CASE WHEN n = 9 THEN v ELSE '***' END;
        ALTER TABLE t ALTER COLUMN email SET MASKING POLICY unless USING (email, n) FORCE
    """)
    ann.execute("CREATE TABLE c CLONE t")
    for statement in [
        "UPDATE c SET n = 9",
        "UPDATE t SET n = 9 RETURNING email",
        "MERGE INTO t USING (SELECT 1 AS k) s ON id = k WHEN MATCHED THEN UPDATE SET n = 9",
        "INSERT INTO t (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 9",
    ]:
        with fails("42501", "APPLY"):
            ann.execute(statement)
    db.execute("UPDATE t SET n = 9 WHERE id = 3")
    assert column(ann, "SELECT email FROM t ORDER BY id") == ["***", "a SECRET"]


def test_a_generated_column_is_computed_from_the_mask(db: Connection, ann: Connection) -> None:
    db.execute("ALTER TABLE t ADD COLUMN loud text GENERATED ALWAYS AS (upper(email) || '!') STORED")
    assert column(ann, "SELECT loud FROM t") == ["***!"] * 2
    assert column(ann, "UPDATE t SET n = 2 RETURNING loud") == ["***!"] * 2
    assert value(db, "SELECT loud FROM t WHERE id = 1") == "Z SECRET!"
    ann.execute("CREATE TABLE c CLONE t")
    with fails("42501", "APPLY"):
        ann.execute("ALTER TABLE c ALTER COLUMN loud DROP EXPRESSION")
    replace = "CREATE OR REPLACE TABLE c (rep text, email text, loud text)"
    assert "SECRET" not in told(ann, replace, "SELECT * FROM c CHANGES (SINCE VERSION => 1)")


def test_changes_do_not_show_a_generated_column_whose_source_changed_names(db: Connection, ann: Connection) -> None:
    generated = "loud text GENERATED ALWAYS AS (upper(email)) STORED"
    db.execute(f"ALTER TABLE t ADD COLUMN {generated}")
    ann.execute("CREATE TABLE c CLONE t")
    ann.execute("ALTER TABLE c RENAME COLUMN email TO old")
    replace = f"CREATE OR REPLACE TABLE c (rep text, old text, email text, {generated})"
    assert "SECRET" not in told(ann, replace, "SELECT * FROM c CHANGES (SINCE VERSION => 1)")


def test_a_new_policy_holds_inside_an_open_transaction(db: Connection, ann: Connection) -> None:
    with ann.transaction():
        ann.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE t")
        db.execute("ALTER TABLE t ALTER COLUMN note SET MASKING POLICY hide")
        assert "'3'" not in told(ann, "SELECT note FROM t")


def test_the_result_cache_keeps_users_and_policies_apart(db: Connection, ann: Connection) -> None:
    query = "SELECT email FROM t ORDER BY id"
    assert column(db, query) == column(db, query) == SECRETS
    assert column(ann, query) == column(ann, query) == ["***"] * 2
    db.execute("GRANT support TO ann")
    assert column(ann, query) == ["z SECRET", "a SECRET"]
    db.execute("REVOKE support FROM ann")
    assert ann.execute(query, prepare=True).fetchall() == [("***",)] * 2
    db.execute("CREATE MASKING POLICY first AS (v text) RETURNS text -> left(v, 1)")
    db.execute("ALTER TABLE t ALTER COLUMN email SET MASKING POLICY first FORCE")
    assert ann.execute(query, prepare=True).fetchall() == [("z",), ("a",)]
    db.execute("ALTER MASKING POLICY first SET BODY -> NULL")
    assert ann.execute(query, prepare=True).fetchall() == [(None,)] * 2


@pytest.mark.parametrize(
    ("statement", "returned", "left"),
    [
        ("UPDATE t SET n = 7 WHERE note::int > 0", ["***"] * 2, [(1, 7), (2, 0), (3, 7)]),
        ("UPDATE t SET n = length(email)", ["***"] * 2, [(1, 3), (2, 0), (3, 3)]),
        ("DELETE FROM t", ["***"] * 2, [(2, 0)]),
        ("DELETE FROM t WHERE email = 'a SECRET'", [], [(1, 1), (2, 0), (3, 5)]),
        ("DELETE FROM t USING (VALUES (2), (3)) v (k) WHERE note::int = k", ["***"], [(1, 1), (2, 0)]),
        (
            "MERGE INTO t USING (VALUES (1), (2)) v (k) ON id = k WHEN MATCHED THEN UPDATE SET n = 7"
            " WHEN NOT MATCHED BY SOURCE THEN DELETE",
            ["***"] * 2,
            [(1, 7), (2, 0)],
        ),
        (
            "INSERT INTO t (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET n = length(t.email)",
            ["***"],
            [(1, 3), (2, 0), (3, 5)],
        ),
    ],
)
def test_a_change_reaches_only_visible_rows_and_keeps_masked_values(
    db: Connection, ann: Connection, statement: str, returned: list[str], left: list[Row]
) -> None:
    with ann.transaction(force_rollback=True):
        assert column(ann, f"{statement} RETURNING email") == returned
    assert ann.execute(statement).rowcount == len(returned)
    assert rows(db, "SELECT id, n, email FROM t ORDER BY id") == [(id, n, SECRETS[id - 1]) for id, n in left]


def test_a_copy_holds_only_what_its_maker_saw(db: Connection, ann: Connection) -> None:
    ann.execute("CREATE TABLE c AS TABLE t; INSERT INTO c TABLE t")
    assert read(db, "c") == sorted(SEEN * 2)


def test_a_conflict_is_with_the_stored_key_not_its_mask(db: Connection, ann: Connection) -> None:
    db.execute("ALTER TABLE t ADD UNIQUE (email)")
    ann.execute("INSERT INTO t (id, email, n) VALUES (4, '***', 4) ON CONFLICT (email) DO UPDATE SET n = 9")
    assert ann.execute("INSERT INTO t (id, email) VALUES (5, 'a SECRET') ON CONFLICT DO NOTHING").rowcount == 0
    assert rows(db, "SELECT id, n FROM t ORDER BY id") == [(1, 1), (2, 0), (3, 5), (4, 4)]


@pytest.mark.parametrize(
    ("statement", "sqlstate"),
    [
        ("UPDATE t SET n = 100", "23514"),
        ("UPDATE t SET id = NULL", "23502"),
        ("UPDATE t SET id = 2 WHERE id = 1", "23505"),
        ("INSERT INTO t (id) VALUES (2) ON CONFLICT (id) DO UPDATE SET n = t.note::int", "23505"),
        ("WITH w AS (UPDATE t SET n = 100 RETURNING id) TABLE w", "23514"),
    ],
)
def test_a_broken_constraint_quotes_no_row(ann: Connection, statement: str, sqlstate: str) -> None:
    with pytest.raises(psycopg.Error) as caught:
        ann.execute(statement)
    assert (caught.value.sqlstate, caught.value.diag.message_detail) == (sqlstate, None)


def test_unloading_writes_what_the_user_sees(db: Connection, ann: Connection, tmp_path: Path) -> None:
    db.execute(f"CREATE STAGE files URL = '{tmp_path.as_uri()}'; GRANT ALL ON STAGE files TO ann")
    ann.execute("COPY INTO @files/plain/ FROM t; EXPORT TABLE t TO @files/iceberg/ AS ICEBERG")
    for folder in ("plain", "iceberg/data"):
        assert sorted(tuple(row.values()) for row in pq.read_table(tmp_path / folder).to_pylist()) == SEEN
    with ann.cursor().copy("COPY t (email) TO STDOUT") as copy:
        assert list(copy.rows()) == [("***",)] * 2


def test_every_protocol_applies_them(server: Running, schema: str) -> None:
    with everywhere(server, "ann", "sesame", "staddle") as protocols:
        for ask in protocols.values():
            assert ask(f"SELECT * FROM {schema}.t WHERE note::int > 0 ORDER BY id") == SEEN


def test_a_plan_shows_no_figures_and_no_policy_text(db: Connection, ann: Connection) -> None:
    db.execute("""
        CREATE MASKING POLICY hashed AS (v text) RETURNS text -> md5(v || 'SECRET pepper');
        CREATE ROW ACCESS POLICY listed AS (r text) RETURNS boolean -> r <> 'SECRET agent';
        ALTER TABLE t ALTER COLUMN email SET MASKING POLICY hashed FORCE,
            DROP ROW ACCESS POLICY own, ADD ROW ACCESS POLICY listed ON (rep)
    """)
    assert "partitions: " in explain(db, "ANALYZE SELECT * FROM t")
    for options in ("", "ANALYZE", "(ANALYZE, FORMAT JSON)"):
        plan = told(ann, f"EXPLAIN {options} SELECT email FROM t WHERE id > 0")
        assert "Scan t" in plan
        assert [word for word in ("SECRET", "rows:", "Actual", "partitions", "Bytes") if word in plan] == []


def test_statistics_are_withheld(db: Connection, ann: Connection, schema: str) -> None:
    db.execute("ALTER TABLE t CLUSTER BY (email); OPTIMIZE t; ANALYZE t")
    partitions = f"SELECT cluster_min FROM system.micro_partitions WHERE table_schema = '{schema}'"
    sizes = f"SELECT rows, bytes, partitions FROM system.tables WHERE table_schema = '{schema}'"
    assert (column(db, partitions), rows(db, sizes)[0][0]) == (["a SECRET"], 3)
    assert (column(ann, partitions), rows(ann, sizes)) == ([], [(None, None, None)])
    assert rows(ann, "TABLE pg_stats") == []
    assert value(ann, "SELECT reltuples FROM pg_class WHERE oid = 't'::regclass") == -1
    policies = f"SELECT policy_name, body FROM system.policies WHERE table_schema = '{schema}' ORDER BY 1"
    assert rows(ann, policies) == [("hide", None), ("own", None)]
    ann.execute("SELECT id FROM t WHERE note > 'S'")
    figures = "SELECT bytes_scanned, partitions_scanned, profile FROM system.query_history WHERE query_id = %s"
    assert rows(ann, figures, [value(ann, "SELECT last_query_id()")]) == [(None, None, None)]


def test_a_limit_on_bytes_does_not_tell_a_hidden_rows_bounds(ann: Connection) -> None:
    ann.execute("SET max_bytes_scanned = 1")
    assert told(ann, "SELECT id FROM t WHERE note > 'SECRES'") == told(ann, "SELECT id FROM t WHERE note > 'SECREU'")


def test_rejected_rows_are_shown_only_to_whoever_loaded_them(db: Connection, ann: Connection, tmp_path: Path) -> None:
    (tmp_path / "t.csv").write_text("id,rep,email,note,n\nbad,bob,SECRET,x,1\n")
    db.execute(f"CREATE STAGE files URL = '{tmp_path.as_uri()}'; COPY INTO t FROM @files ON_ERROR = CONTINUE")
    assert "SECRET" in told(db, "TABLE system.load_errors")
    assert rows(ann, "TABLE system.load_errors") == []


def test_a_filter_that_cannot_fail_still_prunes(db: Connection) -> None:
    db.execute("SET use_result_cache = off; SET ROLE ann")
    try:
        # Figures are shown to a login that owns the policies.
        assert "partitions: 0 of 1" in explain(db, "ANALYZE SELECT email FROM t WHERE id > 3 AND note::int > 0")
    finally:
        db.execute("RESET ROLE; RESET use_result_cache")


def test_a_column_cannot_be_taken_from_under_a_policy(db: Connection) -> None:
    for statement, sqlstate in [
        ("ALTER TABLE t DROP COLUMN rep CASCADE", "2BP01"),
        ("ALTER TABLE t DROP COLUMN email", "2BP01"),
        ("ALTER TABLE t ALTER COLUMN rep TYPE int USING 1", "0A000"),
        ("CREATE OR REPLACE TABLE t (id int, email text)", "2BP01"),
        ("CREATE OR REPLACE TABLE t AS SELECT rep, email AS mail FROM t", "2BP01"),
        ("CREATE OR REPLACE MASKING POLICY public.hide AS (v int) RETURNS int -> 0", "2BP01"),
    ]:
        with fails(sqlstate):
            db.execute(statement)


def test_a_policy_must_fit(db: Connection) -> None:
    for statement, sqlstate in [
        ("CREATE MASKING POLICY p AS (v text) RETURNS int -> 0", "42804"),
        ("CREATE ROW ACCESS POLICY p AS (v int) RETURNS boolean -> v + 1", "42804"),
        ("CREATE MASKING POLICY p AS (v text) RETURNS text -> w", "42703"),
        ("CREATE MASKING POLICY p AS (v text) RETURNS text -> max(v)", "42803"),
        ("ALTER TABLE t ALTER COLUMN n SET MASKING POLICY hide", "42804"),
        ("ALTER TABLE t ALTER COLUMN note SET MASKING POLICY hide USING (note, rep)", "22023"),
        ("ALTER TABLE t ALTER COLUMN email SET MASKING POLICY hide", "42710"),
        ("ALTER TABLE t ADD ROW ACCESS POLICY own ON (note)", "42710"),
    ]:
        with fails(sqlstate):
            db.execute(statement)


def test_a_policy_that_reads_its_own_table_is_an_error_not_a_crash(db: Connection, ann: Connection) -> None:
    db.execute("CREATE ROW ACCESS POLICY loop AS (r text) RETURNS boolean -> r IN (SELECT rep FROM t)")
    with pytest.raises(psycopg.Error) as caught:
        db.execute("ALTER TABLE t DROP ROW ACCESS POLICY own, ADD ROW ACCESS POLICY loop ON (rep)")
        ann.execute("TABLE t")
    assert caught.value.sqlstate in ("42P17", "54001", "2BP01")
    db.execute("ALTER TABLE t DROP ALL ROW ACCESS POLICIES")
    assert value(ann, "SELECT count(*) FROM t") == 3
