"""Keeps the two servers in the same state while statements run on both.

Each round has tables of its own and the next seed, so an outcome's seed alone repeats its round. A fault ends the
round, since the servers may no longer hold the same rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import psycopg
from psycopg.pq import TransactionStatus

from .compare import Connection, Verdict, judge, scratch_schema
from .shrink import shrink
from .statement import Statement
from .workload import COMMIT, LargeWorkload, Workload, workload_for

STATEMENTS_PER_ROUND = 50
ABORT = "SELECT 1 / 0"


@dataclass(frozen=True)
class Outcome:
    seed: int
    sql: str
    verdict: Verdict
    # What Staddle ran before it, apart from queries.
    history: list[str]

    def __str__(self) -> str:
        return f"-- seed {self.seed}: {self.verdict.kind}\n{self.sql};\n{self.verdict.detail}\n"


class Pair:
    """A connection to each server."""

    def __init__(self, reference: Connection, staddle: Connection, *, both_ways: bool) -> None:
        self._reference, self._staddle, self._both_ways = reference, staddle, both_ways
        self.history: list[str] = []

    @property
    def status(self) -> TransactionStatus:
        return self._reference.info.transaction_status

    def run(self, statement: Statement) -> Verdict:
        verdict = self._judge(statement)
        if not verdict.is_fault and verdict.kind != "skipped":
            verdict = self._aftermath(statement) or verdict
        if verdict.kind == "skipped" and self.status != TransactionStatus.IDLE:
            # It has aborted one server's transaction.
            self.replay(ABORT)
        elif verdict.kind != "skipped" and not verdict.is_fault and not statement.is_query:
            self.history.append(statement.sql)
        return verdict

    def rehearse(self, statement: Statement) -> Verdict:
        """Runs a statement and undoes it."""
        is_nested = self.status != TransactionStatus.IDLE
        self.replay("SAVEPOINT rehearsal" if is_nested else "BEGIN")
        verdict = self.run(statement)
        self.replay("ROLLBACK TO rehearsal" if is_nested else "ROLLBACK")
        return verdict

    def replay(self, sql: str) -> None:
        self.history.append(sql)
        for connection in (self._reference, self._staddle):
            with suppress(psycopg.Error):
                connection.execute(sql.encode())

    def _judge(self, statement: Statement) -> Verdict:
        if statement.is_control or self.status != TransactionStatus.IDLE:
            return judge(self._reference, self._staddle, statement, both_ways=self._both_ways)
        # The reference keeps a change only once Staddle has taken it on.
        self._reference.execute("BEGIN")
        verdict = judge(self._reference, self._staddle, statement, both_ways=self._both_ways)
        self._reference.execute("ROLLBACK" if verdict.kind == "skipped" else "COMMIT")
        return verdict

    def _aftermath(self, statement: Statement) -> Verdict | None:
        """What differs in the state that a statement has left, even one that failed."""
        if (status := self._staddle.info.transaction_status) != self.status:
            return Verdict("wrong transaction status", f"-- expected {self.status.name}, got {status.name}")
        for table in statement.changes if status != TransactionStatus.INERROR else ():
            verdict = judge(self._reference, self._staddle, Statement(f"SELECT * FROM {table}"))
            if verdict.kind != "same":
                return Verdict("wrong contents", f"-- {table}: {verdict.kind}\n{verdict.detail}")
        return None


@dataclass(frozen=True)
class Comparison:
    reference_dsn: str
    dsn: str
    # Of the statements that do not control a transaction. With 0, tables have no keys and there are only queries.
    change_share: float
    # Whether `dsn` is a PostgreSQL too, which tests the generator. Its rows are loaded in the opposite order.
    is_postgresql: bool = False

    def run(self, seed: int, statements: int) -> Iterator[Outcome]:
        for round_seed, done in enumerate(range(0, statements, STATEMENTS_PER_ROUND), seed):
            yield from self._round(round_seed, min(STATEMENTS_PER_ROUND, statements - done))

    def _round(self, seed: int, statements: int) -> Iterator[Outcome]:
        workload = workload_for(seed, self.change_share)
        with self._loaded(workload) as (pair, setup):
            for remaining in reversed(range(statements)):
                is_due = remaining == 0 and pair.status != TransactionStatus.IDLE
                statement = COMMIT if is_due else workload.statement(pair.status)
                history = list(pair.history)
                verdict = pair.run(statement)
                if verdict.is_fault:
                    yield Outcome(seed, *self._shrunk(workload, history, statement, verdict), setup + history)
                    return
                yield Outcome(seed, statement.sql, verdict, setup + history)

    @contextmanager
    def _loaded(self, workload: Workload | LargeWorkload) -> Iterator[tuple[Pair, list[str]]]:
        """New tables on both servers, and the statements that made Staddle's."""

        def load(connection: Connection, *, for_postgresql: bool, is_reversed: bool) -> list[str]:
            tables = (
                table.statements(for_postgresql=for_postgresql, is_reversed=is_reversed) for table in workload.tables
            )
            statements = [sql for table in tables for sql in table]
            for sql in statements:
                try:
                    connection.execute(sql.encode())
                except psycopg.Error as error:
                    raise RuntimeError(f"{error}\nin: {sql}") from error
            return statements

        with scratch_schema(self.reference_dsn) as reference, scratch_schema(self.dsn) as staddle:
            reference.execute("SET statement_timeout = '2s'")
            staddle.execute("SET statement_timeout = '60s'")
            load(reference, for_postgresql=True, is_reversed=False)
            setup = load(staddle, for_postgresql=self.is_postgresql, is_reversed=self.is_postgresql)
            yield Pair(reference, staddle, both_ways=not self.is_postgresql), setup

    def _shrunk(
        self, workload: Workload | LargeWorkload, history: list[str], statement: Statement, verdict: Verdict
    ) -> tuple[str, Verdict]:
        """A fault that does not come back on new tables, inside a transaction, is reported as first seen."""
        if statement.is_control:
            return statement.sql, verdict
        with self._loaded(workload) as (pair, _):
            for sql in history:
                pair.replay(sql)

            def verdict_on(sql: str) -> Verdict:
                return pair.rehearse(replace(statement, marked=sql))

            shortest = shrink(statement.marked, lambda shorter: verdict_on(shorter).kind == verdict.kind)
            again = verdict_on(shortest)
        return (shortest, again) if again.is_fault else (statement.sql, verdict)
