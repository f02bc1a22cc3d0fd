"""Small random tables. Values are few, so that keys repeat and joins match."""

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


@dataclass(frozen=True)
class Table:
    create: str
    # Left out for PostgreSQL. It must change no answer.
    layout: str
    inserts: list[str]

    def statements(self, *, with_layout: bool) -> list[str]:
        return [self.create + (self.layout if with_layout else ""), *self.inserts]


def random_table(random: Random, name: str) -> Table:
    null_shares = {column: random.choice([0, 0, 0.15, 0.15, 0.3, 0.8]) for column in COLUMNS}

    def declare(column: str, kind: Kind) -> str:
        constraint = " NOT NULL" if null_shares[column] == 0 and random.random() < 0.5 else ""
        return f"{column} {random.choice(DECLARATIONS.get(kind, [kind.value]))}{constraint}"

    def value(column: str, kind: Kind) -> str:
        return "NULL" if random.random() < null_shares[column] else f"'{random.choice(VALUES[kind])}'"

    def row() -> str:
        return f"({', '.join(value(*column) for column in COLUMNS.items())})"

    def key() -> str:
        return ", ".join(random.sample(list(COLUMNS), random.choice([1, 1, 2])))

    distributions = ["", " DISTRIBUTED REPLICATED", " DISTRIBUTED BY (i)", f" DISTRIBUTED BY ({key()})"]
    layout = random.choice(distributions) + random.choice(["", f" CLUSTER BY ({key()})"])
    batches = [[row() for _ in range(random.choice([1, 3, 6, 12]))] for _ in range(random.choice([0, *[1, 2, 3] * 4]))]
    inserts = [f"INSERT INTO {name} VALUES {', '.join(rows + rows[: random.randrange(3)])}" for rows in batches]
    return Table(f"CREATE TABLE {name} ({', '.join(declare(*column) for column in COLUMNS.items())})", layout, inserts)
