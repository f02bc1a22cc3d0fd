"""What one round does: its tables, and a mix of queries, changes and transactions."""

from random import Random

from psycopg.pq import TransactionStatus

from .changes import Changes
from .large import LargeTable, Reports, large_table
from .queries import Generator
from .statement import Statement
from .tables import TABLES, Constraints, Table, random_constraints, random_table

BEGINNINGS = ["BEGIN", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"]
COMMIT = Statement("COMMIT", changes=TABLES, is_control=True)
ROLLBACK = Statement("ROLLBACK", changes=TABLES, is_control=True)
# How often a transaction is started, marked or ended, by the state that it is in.
CONTROL_SHARES = {TransactionStatus.IDLE: 0.12, TransactionStatus.INTRANS: 0.25, TransactionStatus.INERROR: 0.9}


class Workload:
    def __init__(self, seed: int, change_share: float) -> None:
        random = Random(seed)
        self._change_share = change_share
        self.tables = [
            random_table(random, name, random_constraints(random) if change_share else Constraints()) for name in TABLES
        ]
        self._queries, self._changes = Generator(random), Changes(random, self.tables)
        # Only a guide. A name that is gone tests the error.
        self._savepoints: list[str] = []

    def statement(self, status: TransactionStatus) -> Statement:
        if self._change_share and self._queries.chance(CONTROL_SHARES[status]):
            return self._control(status)
        if self._change_share and self._queries.chance(self._change_share):
            return self._changes.statement()
        return self._queries.statement()

    def _control(self, status: TransactionStatus) -> Statement:
        pick, chance = self._queries.pick, self._queries.chance
        if status == TransactionStatus.IDLE:
            self._savepoints = []
            return Statement(pick(BEGINNINGS), is_control=True)
        is_aborted = status == TransactionStatus.INERROR
        if self._savepoints and chance(0.8 if is_aborted else 0.3):
            return Statement(f"ROLLBACK TO {pick(self._savepoints)}", changes=TABLES, is_control=True)
        if self._savepoints and chance(0.15):
            return Statement(f"RELEASE {self._savepoints.pop()}", is_control=True)
        if not is_aborted and chance(0.4 if self._savepoints else 0.75):
            self._savepoints.append(pick(["a", "b", "c"]))
            return Statement(f"SAVEPOINT {self._savepoints[-1]}", is_control=True)
        return pick([COMMIT, COMMIT, ROLLBACK])


class LargeWorkload:
    """Only queries."""

    def __init__(self, seed: int) -> None:
        random = Random(seed)
        self.tables: list[Table | LargeTable] = [
            *(large_table(random, name, has_unique_key=name == "t2") for name in TABLES[:2]),
            *(random_table(random, name, Constraints()) for name in TABLES[2:]),
        ]
        self._queries = Reports(random)

    def statement(self, status: TransactionStatus) -> Statement:
        return self._queries.statement()


def workload_for(seed: int, change_share: float) -> Workload | LargeWorkload:
    """Of five rounds, two are large if there are only queries, one if half are changes, and none if most are."""
    is_large = seed % 5 < round(2 * (1 - change_share))
    return LargeWorkload(seed) if is_large else Workload(seed, change_share)
