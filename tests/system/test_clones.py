"""Clones share their sources' files, and nothing else."""

import secrets
import threading
from contextlib import closing
from pathlib import Path

from tests.system.client import ON_BOTH, Connection, column, connect, fails, rows, value
from tests.system.concurrency import clients, finished
from tests.system.past import commit_each, files, names, now, ordered, versions

SHOP = """
    CREATE SCHEMA shop;
    CREATE SEQUENCE shop.tickets;
    CREATE TABLE shop.items (
        id serial PRIMARY KEY, ticket int DEFAULT nextval('shop.tickets'), price int CHECK (price > 0)
    );
    CREATE TABLE shop.sales (item int REFERENCES shop.items);
    CREATE TABLE outside AS SELECT 10 AS rate;
    INSERT INTO shop.items (price) VALUES (5), (6);
    CREATE VIEW shop.taxed AS SELECT price * rate AS price FROM shop.items, public.outside;
    CREATE VIEW shop.total AS SELECT sum(price) FROM shop.taxed;
    CREATE MATERIALIZED VIEW shop.counted AS SELECT count(*) FROM shop.items
"""


@ON_BOTH
def test_a_clone_shares_files_and_then_goes_its_own_way(db: Connection) -> None:
    db.execute("CREATE TABLE t DISTRIBUTED BY (k) CLUSTER BY (k) AS SELECT k FROM generate_series(1, 5) AS s (k)")
    commit_each(db, "DELETE FROM t WHERE k = 5", "CREATE TABLE c CLONE t")
    assert files(db, "c") == files(db, "t") != set()
    assert rows(db, "SELECT DISTINCT distributed_by, cluster_by FROM system.tables") == [("k", "k")]
    assert versions(db, "c") == [1]
    commit_each(db, "DELETE FROM t WHERE k = 1", "UPDATE c SET k = 20 WHERE k = 2")
    # The same id, in the same files.
    commit_each(db, "ALTER TABLE t ADD w int DEFAULT 7", "ALTER TABLE c ADD w text DEFAULT 'x'")
    assert ordered(db, "t") == [(2, 7), (3, 7), (4, 7)]
    assert ordered(db, "c") == [(1, "x"), (20, "x"), (3, "x"), (4, "x")]
    assert rows(db, "SELECT k, t.w, c.w FROM t JOIN c USING (k) ORDER BY k") == [(3, 7, "x"), (4, 7, "x")]
    db.execute("DROP TABLE t")
    assert value(db, "SELECT sum(k) FROM c") == 28


def test_a_clone_of_the_past_has_the_columns_of_then(db: Connection) -> None:
    commit_each(db, "CREATE TABLE t AS SELECT 1 AS k, 'a' AS v", "ALTER TABLE t CLUSTER BY (k)")
    then = now(db)
    commit_each(db, "ALTER TABLE t DROP v", "TRUNCATE t")
    db.execute("CREATE TABLE by_statement CLONE t BEFORE (STATEMENT => last_query_id())")
    db.execute(
        f"CREATE TABLE by_version CLONE t AT (VERSION => 1); CREATE TABLE by_time CLONE t AT (TIMESTAMP => {then})"
    )
    assert (names(db, "by_statement"), ordered(db, "by_statement")) == (["k"], [(1,)])
    assert ordered(db, "by_version") == ordered(db, "by_time") == [(1, "a")]
    assert value(db, "SELECT cluster_by FROM system.tables WHERE table_name = 'by_time'") == "k"
    with fails("22023", "oldest available"):
        db.execute("CREATE TABLE early CLONE t AT (OFFSET => -3600)")


def test_a_cloned_table_has_its_own_sequences_and_constraints(db: Connection) -> None:
    db.execute(
        "CREATE TABLE t (a serial PRIMARY KEY, b int GENERATED ALWAYS AS IDENTITY, v int NOT NULL CHECK (v > 0))"
    )
    commit_each(db, "INSERT INTO t (v) VALUES (1), (2)", "CREATE TABLE c CLONE t")
    for table in ("t", "c"):
        assert rows(db, f"INSERT INTO {table} (v) VALUES (3) RETURNING a, b") == [(3, 3)]
    db.execute("DROP TABLE t")
    assert rows(db, "INSERT INTO c (v) VALUES (4) RETURNING a, b") == [(4, 4)]
    for sqlstate, values in [("23505", "1, 1"), ("23502", "9, NULL"), ("23514", "9, 0")]:
        with fails(sqlstate):
            db.execute(f"INSERT INTO c (a, v) VALUES ({values})")


def test_a_clone_has_its_transactions_writes(db: Connection, other: Connection) -> None:
    commit_each(db, "CREATE TABLE t AS SELECT 1 AS k UNION ALL SELECT 2", "BEGIN", "INSERT INTO t VALUES (3), (4)")
    commit_each(db, "DELETE FROM t WHERE k = 1", "CREATE TABLE c CLONE t", "CREATE TABLE d CLONE c")
    commit_each(db, "DELETE FROM t WHERE k = 3", "DELETE FROM c WHERE k = 4", "COMMIT")
    assert [ordered(other, table) for table in "tcd"] == [[(2,), (4,)], [(2,), (3,)], [(2,), (3,), (4,)]]


def test_a_clone_of_a_temporary_table_outlives_it(dsn: str, db: Connection) -> None:
    with closing(connect(dsn)) as passing:
        commit_each(passing, "CREATE TEMP TABLE t AS SELECT 1 AS k", "CREATE TABLE c CLONE t")
    db.execute("CREATE TEMP TABLE scratch CLONE c; DELETE FROM scratch")
    assert ordered(db, "c") == [(1,)]


def test_a_clone_where_the_name_is_taken(db: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS k; CREATE TABLE c AS SELECT 2 AS k; CREATE VIEW v AS TABLE t")
    with fails("42P07"):
        db.execute("CREATE TABLE c CLONE t")
    with fails("42809"):
        db.execute("CREATE TABLE w CLONE v")
    db.execute("CREATE TABLE IF NOT EXISTS c CLONE t")
    assert ordered(db, "c") == [(2,)]
    db.execute("CREATE OR REPLACE TABLE c CLONE t")
    assert ordered(db, "c") == [(1,)]


def test_views_read_the_clone_that_replaces_their_table(db: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS k; CREATE TABLE c AS SELECT 2 AS k; CREATE VIEW v AS TABLE c")
    commit_each(db, "CREATE OR REPLACE TABLE c CLONE t", "INSERT INTO c VALUES (3)", "UNDROP TABLE c_replaced")
    assert (ordered(db, "v"), ordered(db, "c_replaced")) == ([(1,), (3,)], [(2,)])


def test_a_clone_knows_which_files_were_loaded(db: Connection, tmp_path: Path) -> None:
    (tmp_path / "a.csv").write_text("1\n2\n")
    db.execute(f"CREATE STAGE files URL = '{tmp_path.as_uri()}/'; CREATE TABLE t (k int)")
    commit_each(db, "COPY INTO t FROM @files", "CREATE TABLE c CLONE t", "COPY INTO c FROM @files")
    assert ordered(db, "c") == [(1,), (2,)]


def test_a_cloned_schema_refers_to_itself(db: Connection) -> None:
    commit_each(db, SHOP, "CREATE SCHEMA dev CLONE shop")
    assert rows(db, "INSERT INTO dev.items (price) VALUES (100) RETURNING id, ticket") == [(3, 3)]
    assert rows(db, "INSERT INTO shop.items (price) VALUES (1), (1) RETURNING id, ticket") == [(3, 3), (4, 4)]
    assert rows(db, "SELECT * FROM dev.total, dev.counted, shop.total a, shop.counted b") == [(1110, 3, 130, 4)]
    db.execute("ALTER TABLE shop.items DROP CONSTRAINT items_price_check")
    with fails("23514"):
        db.execute("INSERT INTO dev.items (price) VALUES (0)")

    commit_each(db, "DROP SCHEMA shop CASCADE", "UPDATE outside SET rate = 1")
    assert rows(db, "INSERT INTO dev.items (price) VALUES (1) RETURNING id > 3, ticket > 3") == [(True, True)]
    assert rows(db, "SELECT * FROM dev.total, dev.counted") == [(112, 4)]
    assert column(db, "SELECT confrelid::regclass::text FROM pg_constraint WHERE contype = 'f'") == ["dev.items"]


def test_the_definitions_of_a_cloned_schema_name_the_clone(db: Connection) -> None:
    commit_each(db, SHOP, "CREATE SCHEMA dev CLONE shop")
    assert "shop" not in value(db, "SELECT pg_get_viewdef('dev.taxed'::regclass)")
    defaults = "SELECT column_default FROM information_schema.columns WHERE table_schema = 'dev'"
    assert [text for text in column(db, defaults) if text and "shop" in text] == []


def test_a_cloned_database_refers_to_itself(db: Connection, dsn: str) -> None:
    name = f"d_{secrets.token_hex(8)}"
    commit_each(db, SHOP, f"CREATE DATABASE {name} CLONE {db.info.dbname}", "DELETE FROM shop.items")
    with closing(connect(dsn, dbname=name)) as clone:
        assert files(clone, "outside") == files(db, "outside")
        commit_each(clone, "UPDATE outside SET rate = 2", "INSERT INTO shop.items (price) VALUES (1)")
        assert rows(clone, "SELECT * FROM shop.total, shop.counted") == [(24, 3)]
    assert rows(db, "SELECT rate, nextval('shop.tickets') FROM outside") == [(10, 3)]


def test_a_schema_as_it_was_has_the_tables_of_then(db: Connection) -> None:
    commit_each(db, SHOP, "CREATE TABLE shop.gone AS SELECT 1 AS k")
    then = now(db)
    commit_each(db, "DELETE FROM shop.items", "DROP TABLE shop.gone", "CREATE TABLE shop.later (k int)")
    commit_each(
        db, "CREATE VIEW shop.of_later AS TABLE shop.later", f"CREATE SCHEMA dev CLONE shop AT (TIMESTAMP => {then})"
    )
    assert rows(db, "SELECT * FROM dev.total, dev.counted") == [(110, 2)]
    tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'dev' ORDER BY 1"
    assert column(db, tables) == ["gone", "items", "sales", "taxed", "total"]
    with fails("22023"):
        db.execute("CREATE SCHEMA numbered CLONE shop AT (VERSION => 1)")


def test_a_schema_cannot_be_cloned_from_before_it_was(db: Connection) -> None:
    db.execute(SHOP)
    with fails("22023"):
        db.execute("CREATE SCHEMA dev CLONE shop AT (OFFSET => -3600)")


def test_a_statement_is_one_moment_for_every_table(db: Connection) -> None:
    db.execute("CREATE SCHEMA bank; CREATE TABLE bank.debits (n int); CREATE TABLE bank.credits (n int)")
    commit_each(db, "BEGIN", "INSERT INTO bank.debits VALUES (1)", "INSERT INTO bank.credits VALUES (1)")
    at = f"AT (STATEMENT => '{value(db, 'SELECT last_query_id()')}')"
    commit_each(db, "COMMIT", f"CREATE SCHEMA audit CLONE bank {at}")
    assert ordered(db, "audit.debits") == ordered(db, "audit.credits") == [(1,)]
    assert ordered(db, f"bank.debits {at}") == ordered(db, f"bank.credits {at}") == [(1,)]


def test_a_schema_is_cloned_from_one_snapshot(dsn: str, db: Connection) -> None:
    db.execute("CREATE SCHEMA bank; CREATE TABLE bank.debits (n int); CREATE TABLE bank.credits (n int)")
    cloned = threading.Event()

    def transfer(writer: Connection, number: int) -> None:
        while number < 2 and not cloned.is_set():
            writer.execute("INSERT INTO bank.debits VALUES (1); INSERT INTO bank.credits VALUES (1)")

    writers, seen = clients(dsn, transfer), set[int]()
    try:
        while len(seen) < 4 and not any(writer.done() and writer.exception() for writer in writers):
            db.execute("CREATE OR REPLACE SCHEMA audit CLONE bank" + (" AT (OFFSET => 0)" if len(seen) % 2 else ""))
            [(debits, credits)] = rows(db, "SELECT count(*), (SELECT count(*) FROM audit.credits) FROM audit.debits")
            assert debits == credits
            seen.add(debits)
    finally:
        cloned.set()
    for writer in writers:
        finished(writer)
