"""Changes with parameters and RETURNING, through the extended protocol."""

import pytest

from tests.system.client import ON_BOTH, Connection, column, fails, rows
from tests.system.wire import SYNC, Wire, bind, describe, execute, parse, statement

pytestmark = ON_BOTH

CONTENTS = "SELECT v FROM t ORDER BY k"


@pytest.fixture(autouse=True)
def table(db: Connection) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")


@pytest.mark.parametrize("is_binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize(
    ("sql", "tag"),
    [
        ("INSERT INTO t VALUES (%(k)s + 10, %(v)s) RETURNING k - 10, v", "INSERT 0 1"),
        ("INSERT INTO t VALUES (%(k)s, 0) ON CONFLICT (k) DO UPDATE SET v = %(v)s RETURNING *", "INSERT 0 1"),
        ("UPDATE t SET v = %(v)s WHERE k = %(k)s RETURNING *", "UPDATE 1"),
        ("DELETE FROM t WHERE k = %(k)s RETURNING k, v + %(v)s", "DELETE 1"),
        (
            "MERGE INTO t USING (SELECT %(k)s AS k) s ON t.k = s.k"
            " WHEN MATCHED THEN UPDATE SET v = %(v)s RETURNING t.*",
            "MERGE 1",
        ),
    ],
    ids=["insert", "upsert", "update", "delete", "merge"],
)
def test_a_prepared_change_takes_new_parameters_each_time(db: Connection, sql: str, tag: str, is_binary: bool) -> None:
    for k in (1, 2, 3):
        cursor = db.execute(sql, {"k": k, "v": 7 * k}, prepare=True, binary=is_binary)
        assert (cursor.fetchall(), cursor.statusmessage) == ([(k, 7 * k)], tag)


def test_describing_a_change_does_not_run_it(wire: Wire, db: Connection) -> None:
    assert wire.ask(parse("DELETE FROM t RETURNING k"), describe("S"), bind(), describe("P"), SYNC).kinds == "1tT2TZ"
    assert column(db, CONTENTS) == [0, 0, 0]


def test_a_change_runs_once_however_its_rows_are_fetched(wire: Wire, db: Connection) -> None:
    reply = wire.ask(parse("UPDATE t SET v = v + 1 RETURNING k"), bind(), execute(limit=2), execute(limit=2), SYNC)
    assert reply.kinds == "12DDsDCZ"
    assert {k for (k,) in reply.rows} == {b"1", b"2", b"3"}
    assert column(db, CONTENTS) == [1, 1, 1]


def test_a_change_is_whole_even_if_its_rows_are_not_all_fetched(wire: Wire, db: Connection) -> None:
    assert wire.ask(parse("UPDATE t SET v = 1 RETURNING k"), bind(), execute(limit=1), SYNC).kinds == "12DsZ"
    assert column(db, CONTENTS) == [1, 1, 1]


def test_a_change_that_fails_returns_no_rows(wire: Wire) -> None:
    reply = wire.ask(statement("INSERT INTO t VALUES (4, 0), (1, 0) RETURNING k"), SYNC)
    assert (reply.sqlstates, reply.rows) == (["23505"], [])


def test_a_pipeline_sees_its_own_changes_and_fails_whole(db: Connection) -> None:
    db.cursor().executemany("UPDATE t SET v = v + %s WHERE k = 1", [[1], [2], [3]])
    with fails("23505"):
        db.cursor().executemany("INSERT INTO t VALUES (%s, 0)", [[4], [5], [4]])
    assert rows(db, "SELECT * FROM t ORDER BY k") == [(1, 6), (2, 0), (3, 0)]
