"""Running the same statements on both servers, and judging the answers.

Command tags and column types must be equal. Errors must be of one class, since a statement may break several
constraints. Numbers are compared by value, since a numeric's scale is fixed per column in Staddle.
Floats, and numerics with more than `EXACT_SCALE` decimals (quotients), may differ by `TOLERANCE`, relative or absolute.
"""

import math
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from .statement import Statement

TOLERANCE = 1e-9
EXACT_SCALE = 9
UNSUPPORTED = "0A000"
# A row changed twice, a broken constraint, an aborted transaction, an unknown savepoint.
FORESEEN_CLASSES = ("21", "23", "25", "3B")

Connection = psycopg.Connection[tuple[Any, ...]]
Cursor = psycopg.Cursor[tuple[Any, ...]]
Row = tuple[Any, ...]


@dataclass(frozen=True)
class Verdict:
    # "same", "same error", "skipped", or what differs.
    kind: str
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.kind not in ("same", "same error", "skipped")


def _is_inexact(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, Decimal) and -int(value.as_tuple().exponent) > EXACT_SCALE)


def _same_value(left: Any, right: Any) -> bool:
    if left is None or right is None or not (_is_inexact(left) or _is_inexact(right)):
        return bool(left == right)
    return (math.isnan(left) and math.isnan(right)) or math.isclose(left, right, rel_tol=TOLERANCE, abs_tol=TOLERANCE)


def _sort_key(row: Row) -> list[tuple[int, Any]]:
    return [(2, 0) if value is None else (1, 0) if value != value else (0, value) for value in row]


def compare_rows(expected: list[Row], got: list[Row], *, is_ordered: bool) -> Verdict:
    if expected == got or (not is_ordered and Counter(expected) == Counter(got)):
        return Verdict("same")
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


def _ask(connection: Connection, sql: str) -> Cursor | psycopg.Error:
    try:
        return connection.execute(sql.encode())
    except psycopg.Error as error:
        if connection.broken:
            raise RuntimeError(f"the connection was lost during: {sql}") from error
        return error


def _error_class(error: psycopg.Error) -> str:
    return (error.sqlstate or "")[:2]


def judge(reference: Connection, staddle: Connection, statement: Statement, *, both_ways: bool = False) -> Verdict:
    """Staddle does not see a statement that PostgreSQL fails for an unforeseen reason, such as its time limit.

    With `both_ways`, a query that Staddle answers rightly is asked again with its own operators turned off.
    """
    expected = _ask(reference, statement.sql)
    if isinstance(expected, psycopg.Error) and _error_class(expected) not in FORESEEN_CLASSES:
        return Verdict("skipped", f"-- PostgreSQL: {expected.sqlstate} {expected}")
    verdict = _verdict(expected, _ask(staddle, statement.sql), statement)
    if not (both_ways and statement.is_query and verdict.kind == "same"):
        return verdict
    staddle.execute("SET native_operators = off")
    verdict = _verdict(expected, _ask(staddle, statement.sql), statement)
    # If the query has aborted a transaction, rolling that back restores the setting.
    if staddle.info.transaction_status != TransactionStatus.INERROR:
        staddle.execute("SET native_operators = on")
    if verdict.kind == "same":
        return verdict
    # A refusal is a fault here, since the query ran the other way.
    return Verdict(f"{verdict.kind if verdict.is_fault else 'refused'} with native_operators off", verdict.detail)


def _rows(cursor: Cursor) -> list[Row]:
    """From the first, even if they have been read before."""
    if not cursor.description or not cursor.rowcount:
        return []
    cursor.scroll(0, "absolute")
    return cursor.fetchall()


def _verdict(expected: Cursor | psycopg.Error, got: Cursor | psycopg.Error, statement: Statement) -> Verdict:
    if isinstance(got, psycopg.Error):
        if isinstance(expected, psycopg.Error):
            classes = {_error_class(expected), _error_class(got)}
            if len(classes) == 1 or classes == statement.rival_errors:
                return Verdict("same error")
        return Verdict("skipped" if got.sqlstate == UNSUPPORTED else f"error {got.sqlstate}", f"-- {got}")
    if isinstance(expected, psycopg.Error):
        return Verdict("no error", f"-- expected {expected.sqlstate} {expected}")
    types = [[column.type_code for column in cursor.description or []] for cursor in (expected, got)]
    if types[0] != types[1]:
        return Verdict("wrong types", f"-- expected {types[0]}, got {types[1]}")
    verdict = compare_rows(_rows(expected), _rows(got), is_ordered=statement.is_ordered)
    if not verdict.is_fault and expected.statusmessage != got.statusmessage:
        return Verdict("wrong tag", f"-- expected {expected.statusmessage}, got {got.statusmessage}")
    return verdict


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
