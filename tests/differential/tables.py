"""Small random tables. Values are few, so that keys repeat and joins match."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from random import Random


class Kind(Enum):
    """What an expression gives, by the type that a NULL of it is written with."""

    INT = "int"
    # Holds the ends of its range, so nothing is added to it.
    BIG = "bigint"
    NUMERIC = "numeric(9,2)"
    # Only fractions of a power of two, so that sums are exact in any order.
    FLOAT = "float8"
    TEXT = "text"
    DATE = "date"
    BOOL = "boolean"


VALUES = {
    Kind.INT: ["0", "1", "1", "2", "2", "3", "4", "5", "7", "-1", "-3", "12"],
    Kind.BIG: ["0", "1", "2", "3", "-1", "256", "4294967297", "9223372036854775807", "-9223372036854775808"],
    Kind.NUMERIC: ["0.00", "1.00", "2.00", "0.50", "1.50", "-1.00", "-2.25", "3.00", "0.01", "99.99"],
    Kind.FLOAT: ["0", "-0", "1", "2", "0.5", "1.5", "-1", "-2.25", "3", "NaN", "Infinity", "-Infinity"],
    Kind.TEXT: ["", "a", "a", "b", "ab", "A", "a ", "é", "1", "%", "longer than twelve", "longer than twelve too"],
    Kind.DATE: ["2024-02-29", "2024-03-01", "2024-01-31", "2023-12-31", "1970-01-01", "1969-12-31"],
    Kind.BOOL: ["true", "false"],
}
COLUMNS = {
    "i": Kind.INT,
    "j": Kind.INT,
    "b": Kind.BIG,
    "n": Kind.NUMERIC,
    "f": Kind.FLOAT,
    "s": Kind.TEXT,
    "d": Kind.DATE,
    "p": Kind.BOOL,
}
DECLARATIONS = {
    Kind.INT: ["int", "int", "smallint", "bigint"],
    Kind.NUMERIC: ["numeric(9,2)", "numeric(5,3)", "numeric(24,2)"],
    Kind.FLOAT: ["float8", "float8", "real"],
    Kind.TEXT: ["text", "varchar(30)"],
}
TABLES = ["t1", "t2", "t3", "t4"]

# Literals by column, with None for NULL.
Literals = dict[str, str | None]
Key = tuple[str, ...]

# Each with a test for the rows that it refuses.
CHECKS: dict[str, Callable[[Literals], bool]] = {
    "i <> 7": lambda row: row["i"] == "7",
    "n >= -1": lambda row: row["n"] == "-2.25",
    "s NOT LIKE '%too'": lambda row: row["s"] == "longer than twelve too",
    "j <> 2 OR p": lambda row: row["j"] == "2" and row["p"] == "false",
}


@dataclass(frozen=True)
class Constraints:
    keys: Sequence[Key] = ()
    # Whether the first key is the primary one.
    has_primary_key: bool = False
    # Staddle checks keys at the end of a statement, and PostgreSQL after each row unless they are DEFERRABLE. With such
    # keys for reference, rows may trade keys in any order. But ON CONFLICT cannot use them.
    is_deferred: bool = False
    checks: Sequence[str] = ()
    defaults: Sequence[str] = ()

    @property
    def key_columns(self) -> list[str]:
        return [column for column in COLUMNS if any(column in key for key in self.keys)]

    @property
    def primary_key(self) -> Key:
        return self.keys[0] if self.has_primary_key else ()

    def clauses(self, *, for_postgresql: bool) -> list[str]:
        timing = " DEFERRABLE" if self.is_deferred and for_postgresql else ""
        keys = [f"{'PRIMARY KEY' if key == self.primary_key else 'UNIQUE'} ({', '.join(key)})" for key in self.keys]
        return [key + timing for key in keys] + [f"CHECK ({check})" for check in self.checks]

    def admitted(self, rows: list[Literals], beside: Sequence[Literals] = ()) -> list[Literals]:
        """The rows that pass the checks, and share no key with an earlier row or with those `beside`."""
        kept: list[Literals] = []
        for row in rows:
            is_repeat = any(_same_key(key, row, other) for key in self.keys for other in [*beside, *kept])
            if not is_repeat and not any(CHECKS[check](row) for check in self.checks):
                kept.append(row)
        return kept


@dataclass(frozen=True)
class Table:
    name: str
    definitions: list[str]
    constraints: Constraints
    null_shares: dict[str, float]
    # Left out for PostgreSQL. It must change no answer.
    layout: str
    batches: list[list[Literals]]

    def statements(self, *, for_postgresql: bool, is_reversed: bool = False) -> list[str]:
        elements = ", ".join(self.definitions + self.constraints.clauses(for_postgresql=for_postgresql))
        step = -1 if is_reversed else 1
        inserts = [f"INSERT INTO {self.name} {values(rows[::step], list(COLUMNS))}" for rows in self.batches[::step]]
        return [f"CREATE TABLE {self.name} ({elements}){'' if for_postgresql else self.layout}", *inserts]


def _same_key(key: Key, left: Literals, right: Literals) -> bool:
    return all(
        left[name] is not None and (left[name] == right[name] or {left[name], right[name]} == {"0", "-0"})
        for name in key
    )


def quoted(literal: str | None) -> str:
    return "NULL" if literal is None else f"'{literal}'"


def values(rows: Sequence[Literals], columns: Sequence[str]) -> str:
    return "VALUES " + ", ".join(f"({', '.join(quoted(row[column]) for column in columns)})" for row in rows)


def random_row(random: Random, null_shares: dict[str, float]) -> Literals:
    return {
        column: None if random.random() < null_shares[column] else random.choice(VALUES[kind])
        for column, kind in COLUMNS.items()
    }


def random_constraints(random: Random) -> Constraints:
    if random.random() < 0.25:
        return Constraints()
    candidates = [("i",), ("i", "j"), ("s",), ("f",), ("b",), ("n",), tuple(random.sample(list(COLUMNS), 3))]
    candidates += [("i", "j"), ("d", "s"), ("n", "b"), ("j", "f")]
    keys = list(dict.fromkeys(random.sample(candidates, random.choice([0, 1, 1, 1, 1, 2]))))
    return Constraints(
        keys,
        has_primary_key=bool(keys) and random.random() < 0.6,
        is_deferred=bool(keys) and random.random() < 0.3,
        checks=random.sample(list(CHECKS), random.choice([0, 0, 1, 2])),
        defaults=random.sample(list(COLUMNS), random.choice([0, 2, 4])),
    )


def random_table(random: Random, name: str, constraints: Constraints) -> Table:
    null_shares = {column: random.choice([0, 0, 0.15, 0.15, 0.3, 0.8]) for column in COLUMNS}
    null_shares |= dict.fromkeys(constraints.primary_key, 0)

    def declare(column: str, kind: Kind) -> str:
        clauses = " NOT NULL" if null_shares[column] == 0 and random.random() < 0.5 else ""
        clauses += f" DEFAULT {quoted(random.choice(VALUES[kind]))}" if column in constraints.defaults else ""
        return f"{column} {random.choice(DECLARATIONS.get(kind, [kind.value]))}{clauses}"

    def key() -> str:
        return ", ".join(random.sample(list(COLUMNS), random.choice([1, 1, 2])))

    def rows() -> list[Literals]:
        return [random_row(random, null_shares) for _ in range(random.choice([1, 3, 6, 12]))]

    distributions = ["", " DISTRIBUTED REPLICATED", " DISTRIBUTED BY (i)", f" DISTRIBUTED BY ({key()})"]
    layout = random.choice(distributions) + random.choice(["", f" CLUSTER BY ({key()})"])
    if constraints.keys and random.random() < 0.3:
        # Keys may be checked another way where the rows lie by them.
        columns = ", ".join(constraints.keys[0])
        layout = random.choice([f" DISTRIBUTED BY ({columns})", f" CLUSTER BY ({columns})"])
    batches: list[list[Literals]] = []
    for batch in [rows() for _ in range(random.choice([0, *[1, 2, 3] * 4]))]:
        earlier = [row for each in batches for row in each]
        if admitted := constraints.admitted(batch + batch[: random.randrange(3)], earlier):
            batches.append(admitted)
    return Table(name, [declare(*column) for column in COLUMNS.items()], constraints, null_shares, layout, batches)
