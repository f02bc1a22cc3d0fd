"""Transfers, loads and the reads that check them.

Each minute has tables of its own, so that checking all of one costs as little at the end as at the start.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from tests.faults.history import History, Outcome, WrongAnswer
from tests.system.client import Connection, copy_in, rows

ACCOUNTS = 20
OPENING_BALANCE = 1000
LOADED_ROWS = 1000
OUTCOME_UNKNOWN = "40003"


@contextmanager
def committing(history: History, number: int) -> Iterator[None]:
    """Around the statement that commits. Every error from the server but one promises that nothing was written."""
    try:
        yield
    except psycopg.Error as error:
        history.end(number, Outcome.UNKNOWN if error.sqlstate in (None, OUTCOME_UNKNOWN) else Outcome.REFUSED)
        raise
    history.end(number, Outcome.ACKNOWLEDGED)


class Books:
    def __init__(self, schema: str) -> None:
        self._schema = schema
        self.transfers = History(f"{schema}.transfers")
        self.loads = History(f"{schema}.loads")
        self.marks = History(f"{schema}.marks")
        self._moved: dict[int, tuple[int, int, int]] = {}

    def create(self, db: Connection) -> None:
        # Only the accounts have a key: elsewhere it would hide a write that was made twice.
        db.execute(f"""
            CREATE SCHEMA {self._schema};
            CREATE TABLE {self._schema}.accounts (id int PRIMARY KEY, balance bigint);
            CREATE TABLE {self._schema}.transfers (id int, amount bigint);
            CREATE TABLE {self._schema}.loads (id int, n int) DISTRIBUTED BY (n);
            CREATE TABLE {self._schema}.marks (id int);
            INSERT INTO {self._schema}.accounts
                SELECT id, {OPENING_BALANCE} FROM generate_series(0, {ACCOUNTS - 1}) AS s (id)
        """)

    def transfer(self, db: Connection, chance: random.Random) -> None:
        number = self.transfers.begin()
        source, target = chance.sample(range(ACCOUNTS), 2)
        amount = chance.randint(1, 100)
        self._moved[number] = (source, target, amount)
        try:
            db.execute("BEGIN")
            for account, change in ((source, -amount), (target, amount)):
                update = f"UPDATE {self._schema}.accounts SET balance = balance + {change} WHERE id = {account}"
                if (count := db.execute(update).rowcount) != 1:
                    raise WrongAnswer(f"{count} rows changed by {update}")
            db.execute(f"INSERT INTO {self._schema}.transfers VALUES ({number}, {amount})")
        except psycopg.Error:
            self.transfers.end(number, Outcome.REFUSED)
            raise
        with committing(self.transfers, number):
            db.execute("COMMIT")

    def load(self, db: Connection, chance: random.Random) -> None:
        number = self.loads.begin()
        with committing(self.loads, number):
            if chance.random() < 0.5:
                data = "".join(f"{number}\t{n}\n" for n in range(LOADED_ROWS)).encode()
                count = copy_in(db, f"COPY {self._schema}.loads FROM STDIN", data)
            else:
                series = f"SELECT {number}, n FROM generate_series(0, {LOADED_ROWS - 1}) AS s (n)"
                count = db.execute(f"INSERT INTO {self._schema}.loads {series}").rowcount
        if count != LOADED_ROWS:
            raise WrongAnswer(f"{self.loads.table}: load {number} reported {count} rows")

    def mark(self, db: Connection) -> None:
        """The smallest write, which waits for no lock."""
        number = self.marks.begin()
        with committing(self.marks, number):
            db.execute(f"INSERT INTO {self._schema}.marks VALUES ({number})")

    def read(self, db: Connection, chance: random.Random) -> None:
        chance.choice((self._check_transfers, self._check_transfers, self._check_loads, self._check_marks))(db)

    def audit(self, db: Connection) -> None:
        self._check_transfers(db)
        self._check_loads(db)
        self._check_marks(db)

    def _check_transfers(self, db: Connection) -> None:
        owed = self.transfers.owed()
        both = f"SELECT true, * FROM {self._schema}.accounts UNION ALL SELECT false, * FROM {self._schema}.transfers"
        found = rows(db, both)
        transfers = [(number, amount) for is_account, number, amount in found if not is_account]
        self.transfers.check(owed, (number for number, _ in transfers))
        expected = [OPENING_BALANCE] * ACCOUNTS
        for number, recorded in transfers:
            source, target, amount = self._moved[number]
            if recorded != amount:
                raise WrongAnswer(f"{self.transfers.table}: transfer {number} moved {amount}, not {recorded}")
            expected[source] -= amount
            expected[target] += amount
        balances = sorted((account, balance) for is_account, account, balance in found if is_account)
        if balances != list(enumerate(expected)):
            raise WrongAnswer(f"{self._schema}.accounts holds {balances}, but its transfers give {expected}")

    def _check_loads(self, db: Connection) -> None:
        owed = self.loads.owed()
        found = rows(db, f"SELECT id, count(*), sum(n) FROM {self._schema}.loads GROUP BY id")
        self.loads.check(owed, (number for number, *_ in found))
        if torn := [row for row in found if row[1:] != (LOADED_ROWS, sum(range(LOADED_ROWS)))]:
            raise WrongAnswer(f"{self.loads.table}: partial or doubled loads (id, rows, sum): {torn[:10]}")

    def _check_marks(self, db: Connection) -> None:
        owed = self.marks.owed()
        self.marks.check(owed, (number for (number,) in rows(db, f"SELECT id FROM {self._schema}.marks")))
