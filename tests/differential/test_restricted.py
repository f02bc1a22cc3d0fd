"""A restricted user's rows and errors equal those on a copy that holds only what the user may see.

Hidden rows and masked values are poisoned, and the queries have traps that fail on poison. So an expression that meets
a hidden value shows up as an error, even if its result is thrown away. For a long run:

    STADDLE_POLICY_ROUNDS=200 STADDLE_POLICY_SEED=1000 python -m pytest tests/differential/test_restricted.py
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from random import Random

import psycopg
import pytest

from tests.system.client import Connection, connect, new_database

from .compare import UNSUPPORTED, Row, compare_rows
from .queries import Generator, Scope
from .shrink import shrink
from .statement import Statement
from .tables import COLUMNS, TABLES, Constraints, Kind, random_table

FIRST_SEED = int(os.environ.get("STADDLE_POLICY_SEED", "1"))
ROUNDS = int(os.environ.get("STADDLE_POLICY_ROUNDS", "2"))
QUERIES_PER_ROUND = 25

POISON = {"i": "9999", "j": "9999", "s": "'SECRET'"}
# Each gives its argument, unless that is poison.
TRAPS = {
    Kind.INT: "({0} + 0 / ({0} - 9999))",
    Kind.TEXT: "CASE WHEN {0} = 'SECRET' THEN {0}::int::text ELSE {0} END",
}
# These fail on visible values too. Alone in a query they see every row, whatever the plan.
FRAGILE = ["s::int > 0", "10 / i > 1", "b + 1 > 0", "f::int > 0", "sqrt(j) > 1", "ln(n) > 0", "s::boolean"]
# The column that each takes is not poisoned.
ROW_POLICIES = [
    ("p", "{0}"),
    ("b", "{0} % 2 = 0 OR {0} IS NULL"),
    ("d", "{0} > '2024-01-01'"),
    ("n", "{0} IN (SELECT k FROM allowed)"),
    ("b", "NOT EXISTS (SELECT FROM allowed WHERE k = {0})"),
    ("n", "{0} <= (SELECT max(k) FROM allowed) AND current_user <> ''"),
]
# None lets poison through. The second argument is the column `p`.
MASKS = {
    Kind.INT: [
        "{0} % 4",
        "NULL",
        "1",
        "CASE WHEN {1} THEN {0} % 3 END",
        "(SELECT count(*) FROM allowed WHERE k < {0})",
    ],
    Kind.BIG: ["{0} % 3", "coalesce({0}, 0)"],
    Kind.NUMERIC: ["floor({0})", "0"],
    Kind.FLOAT: ["abs({0})", "NULL"],
    Kind.TEXT: ["left({0}, 1)", "'a'", "CASE WHEN {1} THEN lower({0}) ELSE '' END"],
    Kind.DATE: ["date_trunc('year', {0})::date"],
}
WIDEST = {Kind.INT: "bigint", Kind.NUMERIC: "numeric"}


class Trapper(Generator):
    def leaf(self, kind: Kind, scope: Scope) -> str:
        leaf = super().leaf(kind, scope)
        return TRAPS[kind].format(leaf) if kind in TRAPS and leaf.startswith("a") and self.chance(0.6) else leaf

    def candidate(self) -> Statement:
        if self.chance(0.1):
            return Statement(f"SELECT count(*) FROM {self.pick(TABLES)} WHERE {self.pick(FRAGILE)}")
        return super().candidate()


def protected_and_copied(random: Random, name: str) -> Iterator[str]:
    table = random_table(random, name, Constraints())
    yield from table.statements(for_postgresql=False)
    key, passes = random.choice(ROW_POLICIES) if random.random() < 0.8 else ("p", "true")
    masked = random.sample([column for column in COLUMNS if COLUMNS[column] in MASKS], random.choice([0, 1, 2, 4]))
    masks = {column: random.choice(MASKS[COLUMNS[column]]) for column in masked}
    spoiled = random.sample(list(POISON), 2)
    poisoning = ", ".join(f"{column} = {POISON[column]}" for column in spoiled)
    yield f"UPDATE {name} SET {poisoning} WHERE ({passes.format(key)}) IS NOT TRUE"
    yield from (f"UPDATE {name} SET {column} = {POISON[column]} WHERE b > 0" for column in masks if column in POISON)

    # A mask may give NULL in a column that has none.
    nullable = [definition.removesuffix(" NOT NULL") for definition in table.definitions]
    yield from replace(table, name=f"visible.{name}", definitions=nullable, batches=[]).statements(for_postgresql=False)
    shown = ", ".join(masks.get(column, "{0}").format(column, "p") for column in COLUMNS)
    yield f"INSERT INTO visible.{name} SELECT {shown} FROM {name} WHERE {passes.format(key)}"

    types = {column: WIDEST.get(kind, kind.value) for column, kind in COLUMNS.items()}
    yield f"CREATE ROW ACCESS POLICY {name} AS (v {types[key]}) RETURNS boolean -> {passes.format('v')}"
    yield f"ALTER TABLE {name} ADD ROW ACCESS POLICY {name} ON ({key})"
    for column, mask in masks.items():
        policy, body = f"{name}_{column}", mask.format("v", "w")
        yield f"CREATE MASKING POLICY {policy} AS (v {types[column]}, w boolean) RETURNS {types[column]} -> {body}"
        yield f"ALTER TABLE {name} ALTER COLUMN {column} SET MASKING POLICY {policy} USING ({column}, p)"


def outcome(db: Connection, sql: str) -> tuple[list[int] | str | None, list[Row]]:
    """Its columns' types and its rows, or its SQLSTATE."""
    try:
        cursor = db.execute(sql.encode())
        return [column.type_code for column in cursor.description or []], cursor.fetchall()
    except psycopg.Error as error:
        assert not db.broken, f"the connection was lost during: {sql}"
        return (str(error) if "SECRET" in (error.diag.message_primary or "") else error.sqlstate), []


def difference(copy: Connection, restricted: Connection, statement: Statement) -> str | None:
    (expected, expected_rows), (got, got_rows) = (outcome(db, statement.sql) for db in (copy, restricted))
    if expected == UNSUPPORTED:
        return None
    if expected != got:
        return f"expected {expected}, got {got}"
    verdict = compare_rows(expected_rows, got_rows, is_ordered=statement.is_ordered)
    return verdict.detail if verdict.is_fault else None


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + ROUNDS))
def test_random_queries(seed: int, request: pytest.FixtureRequest) -> None:
    random, user = Random(seed), f"reader_{secrets.token_hex(4)}"
    # Several workers take ten times as long.
    dsn = new_database(request.getfixturevalue("embedded" if seed % 5 else "three_workers").dsn)
    setup = ["CREATE SCHEMA visible", "CREATE TABLE allowed AS SELECT * FROM (VALUES (0), (1), (2)) AS v (k)"]
    setup += [sql for name in TABLES for sql in protected_and_copied(random, name)]
    with closing(connect(dsn, prepare_threshold=None)) as copy:
        for sql in setup:
            copy.execute(sql.encode())
        copy.execute(f"""
            CREATE USER {user} PASSWORD 'sesame'; GRANT CONNECT ON DATABASE {copy.info.dbname} TO {user};
            GRANT SELECT ON {", ".join(TABLES)} TO {user}; SET search_path = visible
        """)
        with closing(connect(dsn, user=user, password="sesame", prepare_threshold=None)) as restricted:
            generator = Trapper(random)
            statements = (generator.statement() for _ in range(QUERIES_PER_ROUND))
            if wrong := next((each for each in statements if difference(copy, restricted, each)), None):
                sql = shrink(wrong.marked, lambda sql: bool(difference(copy, restricted, replace(wrong, marked=sql))))
                found = difference(copy, restricted, replace(wrong, marked=sql))
                pytest.fail(";\n".join([*setup, sql, f"-- {found}"]), pytrace=False)
