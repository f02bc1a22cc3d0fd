"""Running the same statements on both servers, and judging the answers.

Column types must be equal. Numbers are compared by value, since a numeric's scale is fixed per column in Staddle.
Floats, and numerics with more than `EXACT_SCALE` decimals (quotients), may differ by `TOLERANCE`, relative or absolute.
"""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from random import Random
from typing import Any

import psycopg

from .queries import Generator, Query
from .shrink import shrink, unmarked
from .tables import TABLES, Table, random_table

TOLERANCE = 1e-9
EXACT_SCALE = 9
STATEMENTS_PER_ROUND = 50
UNSUPPORTED = "0A000"

Connection = psycopg.Connection[tuple[Any, ...]]
Row = tuple[Any, ...]


@dataclass(frozen=True)
class Verdict:
    # "same", "skipped", or what differs.
    kind: str
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.kind not in ("same", "skipped")


@dataclass(frozen=True)
class Outcome:
    seed: int
    sql: str
    verdict: Verdict
    setup: list[str]

    def __str__(self) -> str:
        return f"-- seed {self.seed}: {self.verdict.kind}\n{self.sql};\n{self.verdict.detail}\n"


def _is_inexact(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, Decimal) and -int(value.as_tuple().exponent) > EXACT_SCALE)


def _same_value(left: Any, right: Any) -> bool:
    if left is None or right is None or not (_is_inexact(left) or _is_inexact(right)):
        return bool(left == right)
    return (math.isnan(left) and math.isnan(right)) or math.isclose(left, right, rel_tol=TOLERANCE, abs_tol=TOLERANCE)


def _sort_key(row: Row) -> list[tuple[int, Any]]:
    return [(2, 0) if value is None else (1, 0) if value != value else (0, value) for value in row]


def compare_rows(expected: list[Row], got: list[Row], *, is_ordered: bool) -> Verdict:
    if not is_ordered:
        expected, got = sorted(expected, key=_sort_key), sorted(got, key=_sort_key)
    pairs = enumerate(zip(expected, got, strict=False))
    first = next((index for index, (left, right) in pairs if not all(map(_same_value, left, right))), None)
    if first is None and len(expected) == len(got):
        return Verdict("same")
    first = min(len(expected), len(got)) if first is None else first
    sides = {"expected": expected, "got": got}.items()
    lines = (f"-- {side} {len(rows)} rows; from row {first + 1}: {rows[first : first + 3]}" for side, rows in sides)
    return Verdict("wrong rows", "\n".join(lines))


def judge(reference: Connection, staddle: Connection, sql: str, *, is_ordered: bool) -> Verdict:
    try:
        expected = reference.execute(sql.encode())
    except psycopg.Error as error:
        if reference.broken:
            raise
        return Verdict("skipped", f"-- PostgreSQL: {error.sqlstate} {error}")
    try:
        got = staddle.execute(sql.encode())
    except psycopg.Error as error:
        if staddle.broken:
            raise RuntimeError(f"the connection was lost during: {sql}") from error
        return Verdict("skipped" if error.sqlstate == UNSUPPORTED else f"error {error.sqlstate}", f"-- {error}")
    types = [[column.type_code for column in cursor.description or []] for cursor in (expected, got)]
    if types[0] != types[1]:
        return Verdict("wrong types", f"-- expected {types[0]}, got {types[1]}")
    return compare_rows(expected.fetchall(), got.fetchall(), is_ordered=is_ordered)


@contextmanager
def scratch_schema(dsn: str) -> Iterator[Connection]:
    """A connection to a new schema, which is dropped afterwards."""
    schema = f"scratch_{secrets.token_hex(6)}"
    with psycopg.connect(dsn, autocommit=True, prepare_threshold=None) as connection:
        connection.execute(f"CREATE SCHEMA {schema}".encode())
        connection.execute(f"SET search_path = {schema}".encode())
        try:
            yield connection
        finally:
            with psycopg.connect(dsn, autocommit=True) as cleaner:
                connection.close()
                cleaner.execute(f"DROP SCHEMA {schema} CASCADE".encode())


def _load(connection: Connection, tables: list[Table], *, with_layout: bool) -> list[str]:
    statements = [sql for table in tables for sql in table.statements(with_layout=with_layout)]
    for sql in statements:
        connection.execute(sql.encode())
    return statements


def _check(reference: Connection, staddle: Connection, query: Query) -> tuple[str, Verdict]:
    def verdict_on(sql: str) -> Verdict:
        return judge(reference, staddle, sql, is_ordered=query.is_ordered)

    sql = unmarked(query.marked)
    verdict = verdict_on(sql)
    if not verdict.is_fault:
        return sql, verdict
    shortest = shrink(query.marked, lambda shorter: verdict_on(shorter).kind == verdict.kind)
    again = verdict_on(shortest)
    # A fault that comes and goes is reported as first seen.
    return (shortest, again) if again.is_fault else (sql, verdict)


def run(reference_dsn: str, staddle_dsn: str, seed: int, statements: int) -> Iterator[Outcome]:
    """Each round has tables of its own and the next seed, so an outcome's seed alone repeats its round."""
    for round_seed, done in enumerate(range(0, statements, STATEMENTS_PER_ROUND), seed):
        random = Random(round_seed)
        tables, generator = [random_table(random, name) for name in TABLES], Generator(random)
        with scratch_schema(reference_dsn) as reference, scratch_schema(staddle_dsn) as staddle:
            reference.execute("SET statement_timeout = '2s'")
            staddle.execute("SET statement_timeout = '60s'")
            _load(reference, tables, with_layout=False)
            setup = _load(staddle, tables, with_layout=True)
            for _ in range(min(STATEMENTS_PER_ROUND, statements - done)):
                yield Outcome(round_seed, *_check(reference, staddle, generator.statement()), setup)
