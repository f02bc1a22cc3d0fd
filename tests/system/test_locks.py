"""Who waits for whom, and what ends a wait."""

from concurrent.futures import wait

import pytest

from tests.system.client import ON_BOTH, PATIENCE_SECONDS, Connection, connect, fails, rows, value
from tests.system.concurrency import NO_HANG, finished, in_background, waiting
from tests.system.wire import logged_in, query

pytestmark = [ON_BOTH, NO_HANG]

CONTENTS = "SELECT k, v FROM t ORDER BY k"
INSERT = "INSERT INTO t VALUES (2, 0)"
UPDATE = "UPDATE t SET v = v + 1"


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)")


@pytest.mark.parametrize(("first", "left"), [(INSERT, [(1, 0), (2, 0)]), (UPDATE, [(1, 1)]), ("DELETE FROM t", [])])
def test_neither_an_insert_nor_a_query_waits_for_a_writer(
    db: Connection, other: Connection, first: str, left: list[tuple[int, int]]
) -> None:
    db.execute(f"BEGIN; {first}")
    other.execute("BEGIN; INSERT INTO t VALUES (3, 0)")
    assert rows(other, CONTENTS) == [(1, 0), (3, 0)]
    other.execute("COMMIT")
    db.execute("COMMIT")
    assert rows(other, CONTENTS) == [*left, (3, 0)]


def test_of_two_open_inserts_of_one_key_the_later_commit_fails(db: Connection, other: Connection) -> None:
    # PostgreSQL would make the second insert wait.
    db.execute("BEGIN; INSERT INTO t VALUES (2, 1), (3, 1)")
    other.execute("BEGIN; INSERT INTO t VALUES (2, 2); COMMIT")
    with fails("23505", "(k)=(2)"):
        db.execute("COMMIT")
    assert rows(db, CONTENTS) == [(1, 0), (2, 2)]


@pytest.mark.parametrize(
    ("second", "left"),
    [
        ("UPDATE t SET v = v * 10", [(1, 10)]),
        ("DELETE FROM t WHERE v = 0", [(1, 1)]),
        ("MERGE INTO t USING (VALUES (1)) s (k) ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = v * 10", [(1, 10)]),
        ("INSERT INTO t VALUES (1, 0) ON CONFLICT (k) DO UPDATE SET v = t.v * 10", [(1, 10)]),
    ],
    ids=["update", "delete", "merge", "upsert"],
)
def test_a_change_waits_for_an_open_update_and_sees_its_result(
    db: Connection, other: Connection, second: str, left: list[tuple[int, int]]
) -> None:
    db.execute(f"BEGIN; {UPDATE}")
    change = waiting(other, second)
    db.execute("COMMIT")
    finished(change)
    assert rows(db, CONTENTS) == left


def test_a_waiter_goes_on_after_a_rollback(db: Connection, other: Connection) -> None:
    db.execute("BEGIN; UPDATE t SET v = 50")
    update = waiting(other, UPDATE)
    db.execute("ROLLBACK")
    assert finished(update) == "UPDATE 1"
    assert rows(db, CONTENTS) == [(1, 1)]


def test_repeatable_read_cannot_change_a_row_that_changed_since_its_snapshot(db: Connection, other: Connection) -> None:
    db.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {CONTENTS}")
    other.execute(UPDATE)
    with fails("40001"):
        db.execute("UPDATE t SET v = v + 10; COMMIT")
    assert rows(other, CONTENTS) == [(1, 1)]


def test_a_deadlock_fails_one_of_the_two(db: Connection, other: Connection) -> None:
    db.execute("CREATE TABLE u AS SELECT * FROM t")
    db.execute(f"BEGIN; {UPDATE}")
    other.execute("BEGIN; UPDATE u SET v = v + 1")
    # The loser sends no ROLLBACK: its error alone must free its locks.
    both = [waiting(db, "UPDATE u SET v = v + 1; COMMIT"), in_background(other, f"{UPDATE}; COMMIT")]
    assert not wait(both, PATIENCE_SECONDS / 2).not_done
    [loser] = [running for running in both if running.exception()]
    with fails("40P01", "deadlock"):
        finished(loser)
    db.execute("ROLLBACK")
    assert rows(db, "SELECT t.v, u.v FROM t, u") == [(1, 1)]


def assert_the_waiter_left_no_trace(holder: Connection, waiter: Connection) -> None:
    holder.execute("COMMIT")
    holder.execute(UPDATE)
    assert value(waiter, f"{UPDATE} RETURNING v") == 3


def test_a_waiter_can_be_cancelled(db: Connection, other: Connection) -> None:
    db.execute(f"BEGIN; {UPDATE}")
    update = waiting(other, UPDATE)
    other.cancel_safe()
    with fails("57014", "user request"):
        finished(update)
    assert_the_waiter_left_no_trace(db, other)


@pytest.mark.parametrize(("setting", "sqlstate"), [("statement_timeout", "57014"), ("lock_timeout", "55P03")])
def test_a_wait_ends_at_its_timeout(db: Connection, other: Connection, setting: str, sqlstate: str) -> None:
    db.execute(f"BEGIN; {UPDATE}")
    other.execute(f"BEGIN; SET LOCAL {setting} = '300ms'")
    with fails(sqlstate, setting.replace("_", " ")):
        other.execute(UPDATE)
    other.execute("ROLLBACK")
    assert_the_waiter_left_no_trace(db, other)


def test_a_closed_connection_frees_its_locks(dsn: str, db: Connection) -> None:
    holder = connect(dsn)
    holder.execute("BEGIN; UPDATE t SET v = 50")
    update = waiting(db, UPDATE)
    holder.close()
    assert finished(update) == "UPDATE 1"
    assert rows(db, CONTENTS) == [(1, 1)]


def test_a_connection_that_is_cut_frees_its_locks(dsn: str, db: Connection) -> None:
    with logged_in(dsn) as holder:
        assert holder.ask(query("BEGIN; UPDATE t SET v = 50")).sqlstates == []
        update = waiting(db, UPDATE)
        holder.hang_up()
        assert finished(update) == "UPDATE 1"
    assert rows(db, CONTENTS) == [(1, 1)]


@pytest.mark.parametrize("write", [INSERT, UPDATE])
def test_truncate_waits_for_an_open_writer(db: Connection, other: Connection, write: str) -> None:
    db.execute(f"BEGIN; {write}")
    truncate = waiting(other, "TRUNCATE t")
    db.execute("COMMIT")
    finished(truncate)
    assert rows(db, CONTENTS) == []


@pytest.mark.parametrize(("write", "left"), [(INSERT, [(1, 0, 7), (2, 0, 7)]), (UPDATE, [(1, 1, 7)])])
def test_alter_table_waits_for_an_open_writer(
    db: Connection, other: Connection, write: str, left: list[tuple[int, ...]]
) -> None:
    db.execute(f"BEGIN; {write}")
    alter = waiting(other, "ALTER TABLE t ADD COLUMN w int DEFAULT 7")
    db.execute("COMMIT")
    finished(alter)
    assert rows(db, "SELECT * FROM t ORDER BY k") == left


def test_a_new_key_is_checked_against_the_rows_that_it_waited_for(db: Connection, other: Connection) -> None:
    db.execute(f"BEGIN; {INSERT}")
    alter = waiting(other, "ALTER TABLE t ADD UNIQUE (v)")
    db.execute("COMMIT")
    with fails("23505"):
        finished(alter)


def test_an_insert_obeys_the_constraint_that_it_waited_for(db: Connection, other: Connection) -> None:
    db.execute("BEGIN; ALTER TABLE t ADD CHECK (k < 2)")
    insert = waiting(other, INSERT)
    db.execute("COMMIT")
    with fails("23514"):
        finished(insert)


def test_drop_table_does_not_wait_and_the_writer_cannot_commit(db: Connection, other: Connection) -> None:
    db.execute(f"BEGIN; {UPDATE}")
    other.execute("DROP TABLE t")
    with fails("40001"):
        db.execute("COMMIT")


def test_going_back_to_a_savepoint_gives_up_later_locks(db: Connection, other: Connection) -> None:
    db.execute(f"BEGIN; SAVEPOINT before; {UPDATE}; ROLLBACK TO before")
    other.execute(UPDATE)
    db.execute("COMMIT")
    assert rows(db, CONTENTS) == [(1, 1)]
