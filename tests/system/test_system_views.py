"""The schema `system` and `pg_stat_activity`: what they show, and to whom."""

import json
import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg
import pytest
from psycopg.rows import dict_row

from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.client import Connection, column, connect, eventually, fails, rows, value
from tests.system.concurrency import finished, in_background
from tests.system.drop import stage
from tests.system.groups import ask, running_group
from tests.system.visitors import PASSWORD, new_user, over_flight, over_http

ENDLESS = "SELECT pg_sleep(600)"


@pytest.fixture
def ann(db: Connection) -> str:
    return new_user(db)


@pytest.fixture
def hers(dsn: str, ann: str) -> Iterator[Connection]:
    with closing(connect(dsn, user=ann, password=PASSWORD)) as connection:
        yield connection


def record(db: Connection, sql: str) -> dict[str, Any]:
    [only] = db.cursor(row_factory=dict_row).execute(sql).fetchall()
    return only


def history_of(db: Connection, sql: str) -> dict[str, Any]:
    db.execute(sql)
    return record(db, "SELECT * FROM system.query_history WHERE query_id = last_query_id()")


def await_active(db: Connection, pid: int) -> None:
    state = f"SELECT state, query FROM pg_stat_activity WHERE pid = {pid}"
    eventually(lambda: rows(db, state) == [("active", ENDLESS)], "the statement runs")


@pytest.mark.parametrize("warehouse", ["three_workers"], indirect=True)
def test_history_says_what_a_query_cost(db: Connection) -> None:
    db.execute("CREATE TABLE t (n int, k int)")
    db.execute("ALTER TABLE t SUSPEND RECLUSTER")
    for first in (0, 10_000):
        db.execute(f"INSERT INTO t SELECT n, n % 100 FROM generate_series({first}, {first + 9999}) AS s (n)")
    db.execute("SET query_tag = 'nightly'")
    sql = "SELECT k, count(*) FROM t WHERE n < 5000 GROUP BY k"
    found = history_of(db, sql)
    expected = {
        "query_text": sql,
        "query_tag": "nightly",
        "user_name": "staddle",
        "database_name": db.info.dbname,
        "warehouse": "default",
        "status": "succeeded",
        "rows": 100,
        "bytes_spilled": 0,
        "from_cache": False,
    }
    assert {name: found[name] for name in expected} == expected
    assert 0 < found["partitions_scanned"] < found["partitions_total"]
    assert found["bytes_scanned"] > 0 and found["duration_ms"] > 0
    assert json.loads(found["profile"])[0]["Plan"]["Actual Rows"] == 100
    again = history_of(db, sql)
    assert (again["from_cache"], again["rows"], again["bytes_scanned"]) == (True, 100, 0)
    assert history_of(db, "SELECT count(DISTINCT n) FROM t")["bytes_shuffled"] > 0


def test_history_says_how_each_statement_ended(db: Connection) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    for sqlstate, sql in [("42601", "SELECT part_key FRM t"), ("23505", "INSERT INTO t VALUES (1)")]:
        with fails(sqlstate):
            db.execute(sql)
    with fails("42P01"):
        db.execute("SELECT * FROM missing WHERE k = %s", [1])
    with fails("57014"):
        db.execute(f"SET statement_timeout = 50; {ENDLESS}")
    listed = """SELECT query_text, status, error_code, error_message IS NOT NULL, rows FROM system.query_history
                WHERE database_name = current_database() AND query_text NOT LIKE 'SET%' ORDER BY started_at"""
    assert rows(db, listed) == [
        ("CREATE TABLE t (k int PRIMARY KEY)", "succeeded", None, False, 0),
        ("INSERT INTO t VALUES (1), (2)", "succeeded", None, False, 2),
        ("SELECT part_key FRM t", "failed", "42601", True, 0),
        ("INSERT INTO t VALUES (1)", "failed", "23505", True, 0),
        ("SELECT * FROM missing WHERE k = $1", "failed", "42P01", True, 0),
        (ENDLESS, "canceled", "57014", True, 0),
    ]
    with fails("22012"):
        db.execute("SELECT k / 0 FROM t")
    cost = "SELECT warehouse, bytes_scanned > 0 FROM system.query_history WHERE query_text = 'SELECT k / 0 FROM t'"
    assert rows(db, f"{cost} AND database_name = current_database()") == [("default", True)]


def test_a_user_sees_their_own_history_from_every_protocol(
    warehouse: Running, db: Connection, ann: str, hers: Connection
) -> None:
    hers.execute("SELECT 'wire'")
    over_flight(warehouse, "SELECT 'flight'", (ann, PASSWORD))
    over_http(warehouse, "SELECT 'http'", (ann, PASSWORD))
    listed = "SELECT query_text, rows FROM system.query_history ORDER BY started_at"
    assert rows(hers, listed) == [("SELECT 'wire'", 1), ("SELECT 'flight'", 1), ("SELECT 'http'", 1)]
    assert value(db, f"SELECT count(*) FROM system.query_history WHERE user_name = '{ann}'") == 4


def test_no_view_or_error_shows_anothers_history(db: Connection, ann: str, hers: Connection) -> None:
    db.execute(f"CREATE VIEW lent AS TABLE system.query_history; GRANT SELECT ON lent TO {ann}")
    db.execute("CREATE VIEW sessions AS SELECT usename, query FROM pg_stat_activity")
    db.execute(f"GRANT SELECT ON sessions TO {ann}")
    hers.execute("SELECT 1")
    assert column(hers, "SELECT DISTINCT user_name FROM lent") == [ann]
    assert column(hers, "SELECT DISTINCT query FROM sessions WHERE usename = 'staddle'") == ["<insufficient privilege>"]
    # On another's row, the cast would fail and quote the text.
    probe = f"CASE WHEN user_name <> '{ann}' THEN query_text::int END = 1"
    assert value(hers, f"SELECT count(*) FROM system.query_history WHERE {probe}") == 0


def test_history_hides_the_sizes_of_what_a_policy_hides(db: Connection, ann: str, hers: Connection) -> None:
    db.execute(f"""
        CREATE TABLE t AS SELECT n FROM generate_series(1, 100) AS s (n);
        CREATE ROW ACCESS POLICY few AS (n int) RETURNS boolean -> n < 3;
        ALTER TABLE t ADD ROW ACCESS POLICY few ON (n);
        GRANT SELECT ON t TO {ann}
    """)
    found = history_of(hers, "TABLE t")
    assert [found[name] for name in ("rows", "profile", "bytes_scanned", "partitions_total")] == [2, None, None, None]
    assert rows(hers, "SELECT table_name, rows, bytes FROM system.tables") == [("t", None, None)]
    assert rows(hers, "TABLE system.micro_partitions") == []
    listed = "SELECT policy_name, body IS NULL, table_name, columns FROM system.policies"
    assert (rows(db, listed), rows(hers, listed)) == ([("few", False, "t", ["n"])], [("few", True, "t", ["n"])])


def test_history_outlives_a_restart_and_stays_out_of_the_catalog(binary: Path, tmp_path: Path) -> None:
    server, word = Server(binary, tmp_path, 256 * MIB), secrets.token_hex(8)
    kept = f"""SELECT q.query_text, a.action FROM system.query_history q JOIN system.access_history a USING (query_id)
               WHERE query_text LIKE 'SELECT n, ''{word}%' ORDER BY started_at"""
    expected = [(f"SELECT n, '{word}', {number} FROM t", "READ") for number in (1, 2)]
    with server.start() as session:
        session.execute_all(["CREATE TABLE t AS SELECT 1 AS n", expected[0][0]])
    with server.start() as session:
        session.execute(expected[1][0])
        assert session.execute(kept) == expected
        session.service.kill()
    with server.start() as session:
        session.execute("ALTER SYSTEM RUN COLLECTOR")
        assert session.execute(kept) == expected
        assert session.execute("SELECT sum(bytes_scanned) > 0 FROM system.warehouse_usage") == [(True,)]
    for path in (server.catalog, *(server.data_dir / "bucket" / "catalog").iterdir()):
        assert word.encode() not in path.read_bytes()


def test_history_is_one_for_all_coordinators(binary: Path, tmp_path: Path) -> None:
    with running_group(binary, tmp_path, 2) as group:
        first, second = group.coordinators
        for there, here in [(first, second), (second, first)]:
            sql = f"SELECT '{there.name}'"
            ask(there, sql)
            assert (sql,) in ask(here, "SELECT query_text FROM system.query_history")


def test_tables_and_their_partitions_add_up(db: Connection) -> None:
    db.execute("CREATE TABLE t (n int, day date) DISTRIBUTED BY (n) CLUSTER BY (day); COMMENT ON TABLE t IS 'facts'")
    db.execute("INSERT INTO t SELECT n, date '2030-01-01' + n % 10 FROM generate_series(1, 1000) AS s (n)")
    db.execute("DELETE FROM t WHERE n = 1")
    described = "SELECT table_name, owner, rows, distributed_by, cluster_by, comment, dropped_at FROM system.tables"
    assert rows(db, described) == [("t", "staddle", 999, "n", "day", "facts", None)]
    assert rows(
        db,
        """SELECT sum(p.rows - deleted_rows), min(cluster_min), max(cluster_max),
                  sum(p.bytes) = t.bytes, count(*) = partitions
           FROM system.micro_partitions p JOIN system.tables t USING (table_name) GROUP BY t.bytes, partitions""",
    ) == [(999, "2030-01-01", "2030-01-10", True, True)]
    db.execute("DROP TABLE t")
    assert rows(db, "SELECT table_name, dropped_at <= now() FROM system.tables") == [("t", True)]


def test_tables_and_loads_show_as_grants_allow(db: Connection, ann: str, hers: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "n\n1\nprivate\n"})
    db.execute("CREATE TABLE t (n int); COPY INTO t FROM @files ON_ERROR = CONTINUE")
    listed = {
        "SELECT table_name, rows FROM system.tables": [("t", 1)],
        "SELECT table_name, rows FROM system.micro_partitions": [("t", 1)],
        "SELECT status, rows_rejected FROM system.load_history": [("PARTIALLY_LOADED", 1)],
        "SELECT line, value FROM system.load_errors": [(3, "private")],
    }
    assert {sql: rows(db, sql) for sql in listed} == listed
    assert [rows(hers, sql) for sql in listed] == [[]] * 4
    db.execute(f"GRANT DELETE ON t TO {ann}")
    assert [rows(hers, sql) for sql in listed] == [[("t", None)], [], [], []]
    db.execute(f"GRANT SELECT ON t TO {ann}")
    assert [rows(hers, sql) for sql in list(listed)[:2]] == [[("t", 1)]] * 2


def test_warehouses_workers_and_usage_show_to_their_users(db: Connection, ann: str, hers: Connection) -> None:
    name = f"bi_{secrets.token_hex(4)}"
    db.execute(f"CREATE WAREHOUSE {name}")
    try:
        db.execute(f"USE WAREHOUSE {name}")
        db.execute("CREATE TABLE t AS SELECT n FROM generate_series(1, 100) AS s (n)")
        db.execute("SELECT count(*) FROM t WHERE n % 2 = 0")
        listed = {
            f"SELECT state, running_workers FROM system.warehouses WHERE name = '{name}'": [("STARTED", 1)],
            f"SELECT name, cores > 0 FROM system.workers WHERE warehouse = '{name}'": [("worker-0", True)],
            f"SELECT DISTINCT true FROM system.warehouse_usage WHERE warehouse = '{name}'": [(True,)],
        }
        assert [rows(hers, sql) for sql in listed] == [[]] * 3
        db.execute(f"GRANT USAGE ON WAREHOUSE {name} TO {ann}")
        assert [bool(rows(hers, sql)) for sql in listed] == [True, True, False]
        db.execute(f"GRANT OPERATE ON WAREHOUSE {name} TO {ann}")
        assert {sql: rows(hers, sql) for sql in listed} == listed
    finally:
        db.execute(f"DROP WAREHOUSE {name}")


def test_activity_follows_a_session(db: Connection, dsn: str) -> None:
    with closing(connect(dsn, application_name="nightly")) as watched:
        listed = f"""SELECT application_name, state, query, xact_start IS NOT NULL FROM pg_stat_activity
                     WHERE pid = {value(watched, "SELECT pg_backend_pid()")} AND client_addr IS NOT NULL"""
        assert rows(db, listed) == [("nightly", "idle", "SELECT pg_backend_pid()", False)]
        watched.execute("BEGIN")
        assert rows(db, listed) == [("nightly", "idle in transaction", "BEGIN", True)]
        with fails("22012"):
            watched.execute("SELECT 1 / 0")
        assert rows(db, listed) == [("nightly", "idle in transaction (aborted)", "SELECT 1 / 0", True)]
    eventually(lambda: not rows(db, listed), "the session has gone")


def test_a_user_cancels_their_own_statement(dsn: str, ann: str, hers: Connection) -> None:
    with closing(connect(dsn, user=ann, password=PASSWORD)) as busy:
        pid, running = busy.info.backend_pid, in_background(busy, ENDLESS)
        await_active(hers, pid)
        cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = %s"
        assert rows(hers, cancel, [ENDLESS]) == [(True,)]
        with fails("57014"):
            finished(running)
        # An idle session has nothing to cancel, now or later.
        assert value(hers, f"SELECT pg_cancel_backend({pid})")
        assert value(busy, "SELECT 1") == 1
    assert value(hers, "SELECT pg_cancel_backend(-1)") is False


def test_a_user_neither_sees_nor_stops_anothers_statement(db: Connection, other: Connection, hers: Connection) -> None:
    pid, running = other.info.backend_pid, in_background(other, ENDLESS)
    await_active(db, pid)
    seen = rows(hers, f"SELECT usename, query, state, client_addr, query_id FROM pg_stat_activity WHERE pid = {pid}")
    assert seen == [("staddle", "<insufficient privilege>", None, None, None)]
    for function in ("pg_cancel_backend", "pg_terminate_backend"):
        with fails("42501"):
            hers.execute(f"SELECT {function}({pid})")
    await_active(db, pid)
    db.execute(f"SELECT pg_terminate_backend({pid})")
    with fails("57P01"):
        finished(running)


def test_ending_a_session_rolls_it_back_and_frees_its_locks(db: Connection, other: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    other.execute("BEGIN; UPDATE t SET n = 100")
    assert value(db, f"SELECT pg_terminate_backend({other.info.backend_pid})")
    db.execute("UPDATE t SET n = n + 1")
    assert value(db, "TABLE t") == 2
    with pytest.raises(psycopg.OperationalError):
        other.execute("COMMIT")


def test_the_catalogs_list_each_view_with_the_columns_that_it_has(hers: Connection) -> None:
    views = column(hers, "SELECT table_name FROM information_schema.views WHERE table_schema = 'system'")
    assert len(views) == 11
    for view in views:
        found = f"attrelid = 'system.{view}'::regclass"
        listed = f"SELECT attname, atttypid FROM pg_attribute WHERE {found} ORDER BY attnum"
        described = hers.execute(f"SELECT * FROM system.{view} LIMIT 0").description or []
        assert rows(hers, listed) == [(each.name, each.type_code) for each in described]
