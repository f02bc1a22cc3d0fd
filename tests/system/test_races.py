"""Eight clients change the same rows at once."""

from collections import Counter
from random import Random

import psycopg
import pytest

from tests.system.client import ON_BOTH, Connection, column, rows, value
from tests.system.concurrency import CLIENTS, NO_HANG, clients, finished, together

pytestmark = [ON_BOTH, NO_HANG]

ACCOUNTS, OPENING_BALANCE = 5, 1000
ROUNDS = 5
TOTAL = "SELECT count(*), sum(balance) FROM accounts"


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_transfers_keep_the_total_and_none_is_lost(dsn: str, db: Connection, other: Connection, level: str) -> None:
    db.execute("CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL)")
    db.execute(f"INSERT INTO accounts SELECT id, {OPENING_BALANCE} FROM generate_series(1, {ACCOUNTS}) AS s (id)")

    def transfer(own: Connection, client: int) -> list[tuple[int, int]]:
        random, committed = Random(client), []
        for _ in range(ROUNDS):
            amount = random.randint(1, 100)
            # In order of account, as a client that avoids deadlocks would.
            moves = sorted(zip(random.sample(range(1, ACCOUNTS + 1), 2), (amount, -amount), strict=True))
            try:
                own.execute(f"BEGIN ISOLATION LEVEL {level}")
                for account, change in moves:
                    own.execute("UPDATE accounts SET balance = balance + %s WHERE id = %s", [change, account])
                own.execute("COMMIT")
                committed += moves
            except psycopg.errors.SerializationFailure:
                assert level == "REPEATABLE READ"
                own.execute("ROLLBACK")
        return committed

    transferring = clients(dsn, transfer)
    while not all(running.done() for running in transferring):
        assert rows(db, TOTAL) == [(ACCOUNTS, ACCOUNTS * OPENING_BALANCE)]
        # Two statements that share a snapshot must agree too.
        other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        parts = [value(other, f"SELECT sum(balance) FROM accounts WHERE id % 2 = {odd}") for odd in (0, 1)]
        other.execute("COMMIT")
        assert sum(parts) == ACCOUNTS * OPENING_BALANCE

    moves = [move for running in transferring for move in finished(running)]
    assert moves
    balances = dict.fromkeys(range(1, ACCOUNTS + 1), OPENING_BALANCE)
    for account, change in moves:
        balances[account] += change
    assert rows(db, "SELECT * FROM accounts ORDER BY id") == list(balances.items())


@pytest.mark.parametrize("constraint", ["PRIMARY KEY", "UNIQUE"])
@pytest.mark.parametrize("form", ["{}", "BEGIN; {}; COMMIT"], ids=["alone", "in a transaction"])
def test_of_those_that_insert_one_key_one_wins(dsn: str, db: Connection, constraint: str, form: str) -> None:
    db.execute(f"CREATE TABLE t (k int {constraint}, client int)")

    def insert(own: Connection, client: int) -> list[tuple[int, int]]:
        won = []
        for key in range(ROUNDS):
            try:
                for sql in form.format(f"INSERT INTO t VALUES ({key}, {client})").split(";"):
                    own.execute(sql)
                won.append((key, client))
            except psycopg.errors.UniqueViolation:
                own.execute("ROLLBACK")
        return won

    winners = sorted(win for won in together(dsn, insert) for win in won)
    assert [key for key, _ in winners] == list(range(ROUNDS))
    assert rows(db, "SELECT * FROM t ORDER BY k") == winners


def test_inserts_of_different_keys_all_land(dsn: str, db: Connection) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY)")

    def insert(own: Connection, client: int) -> None:
        for key in range(client, CLIENTS * ROUNDS, CLIENTS):
            own.execute("INSERT INTO t VALUES (%s)", [key])

    together(dsn, insert)
    assert column(db, "SELECT k FROM t ORDER BY k") == list(range(CLIENTS * ROUNDS))


@pytest.mark.parametrize(("action", "writes"), [("UPDATE SET n = t.n + 1", CLIENTS), ("NOTHING", 1)])
def test_upserts_never_fail(dsn: str, db: Connection, action: str, writes: int) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY, n int)")
    sql = f"INSERT INTO t VALUES (%s, 1) ON CONFLICT (k) DO {action} RETURNING k, n"
    returned = together(dsn, lambda own, _: [row for key in range(ROUNDS) for row in rows(own, sql, [key])])
    assert Counter(row for each in returned for row in each) == {
        (key, n): 1 for key in range(ROUNDS) for n in range(1, writes + 1)
    }
    assert rows(db, "SELECT * FROM t ORDER BY k") == [(key, writes) for key in range(ROUNDS)]


def test_a_sequence_gives_no_value_twice(dsn: str, db: Connection) -> None:
    db.execute("CREATE TABLE t (id serial, n int)")
    db.execute("CREATE TABLE source DISTRIBUTED BY (n) AS SELECT n FROM generate_series(1, 2000) AS s (n)")

    def draw(own: Connection, _: int) -> list[int]:
        return [
            *column(own, "SELECT nextval('t_id_seq')"),
            *column(own, "SELECT nextval('t_id_seq') FROM source"),
            *column(own, "INSERT INTO t (n) VALUES (0) RETURNING id"),
            *column(own, "INSERT INTO t (n) SELECT n FROM source RETURNING id"),
        ]

    given = [number for numbers in together(dsn, draw) for number in numbers]
    assert len(set(given)) == len(given) == CLIENTS * 2 * 2001
    assert value(db, "SELECT count(DISTINCT id) FROM t") == CLIENTS * 2001
