"""Random statements on one table, each with what it makes of the table's columns and rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import md5
from random import Random

from tests.system.client import Row

LAYOUTS = ["", "DISTRIBUTED BY (k)", "CLUSTER BY (k)", "DISTRIBUTED BY (v) CLUSTER BY (k)", "PARTITION BY (k % 2)"]
# So many that a file is uploaded before its commit, and that deleting half of them needs a file too.
BULK_ROWS = 3000
MAX_COLUMNS = 5


@dataclass(frozen=True)
class State:
    """The first two columns are always `k` and `v`. The others come and go, and no name is used twice."""

    columns: tuple[str, ...] = ("k", "v")
    # Of the others.
    defaults: Row = ()
    rows: tuple[Row, ...] = ()


Write = tuple[str, State]


def _new_rows(random: Random, defaults: Row = ()) -> tuple[str, tuple[Row, ...]]:
    first, salt = random.randrange(40), random.randrange(10**6)
    last = first + (BULK_ROWS if random.random() < 0.03 else random.randrange(5))
    query = f"SELECT k, md5((k + {salt})::text) AS v FROM generate_series({first}, {last}) AS s (k)"
    return query, tuple((k, md5(str(k + salt).encode()).hexdigest(), *defaults) for k in range(first, last + 1))


def _some(random: Random) -> tuple[str, Callable[[Row], bool]]:
    divisor = random.choice([2, 3, 7])
    remainder = random.randrange(divisor)
    return f"k % {divisor} = {remainder}", lambda row: row[0] % divisor == remainder


def create(random: Random, table: str, verb: str = "CREATE") -> Write:
    query, rows = _new_rows(random)
    return f"{verb} TABLE {table} {random.choice(LAYOUTS)} AS {query}", State(rows=rows)


def recreate(random: Random, table: str, _: State) -> Write:
    return create(random, table, "CREATE OR REPLACE")


def insert(random: Random, table: str, state: State) -> Write:
    query, rows = _new_rows(random, state.defaults)
    return f"INSERT INTO {table} (k, v) {query}", replace(state, rows=state.rows + rows)


def delete(random: Random, table: str, state: State) -> Write:
    condition, holds = _some(random)
    rows = tuple(row for row in state.rows if not holds(row))
    return f"DELETE FROM {table} WHERE {condition}", replace(state, rows=rows)


def update(random: Random, table: str, state: State) -> Write:
    (condition, holds), step = _some(random), random.randrange(3)
    rows = tuple((row[0] + step, *row[1:]) if holds(row) else row for row in state.rows)
    return f"UPDATE {table} SET k = k + {step} WHERE {condition}", replace(state, rows=rows)


def merge(random: Random, table: str, state: State) -> Write:
    keys = random.sample(range(40), 4)
    added = tuple((k, "new", *state.defaults) for k in set(keys) - {row[0] for row in state.rows})
    kept = tuple((row[0], "met", *row[2:]) if row[0] in keys else row for row in state.rows)
    sql = (
        f"MERGE INTO {table} t USING unnest(ARRAY{keys}) AS s (k) ON t.k = s.k"
        " WHEN MATCHED THEN UPDATE SET v = 'met' WHEN NOT MATCHED THEN INSERT (k, v) VALUES (s.k, 'new')"
    )
    return sql, replace(state, rows=kept + added)


def truncate(_: Random, table: str, state: State) -> Write:
    return f"TRUNCATE {table}", replace(state, rows=())


def optimize(_: Random, table: str, state: State) -> Write:
    return f"OPTIMIZE {table}", state


def recluster(random: Random, table: str, state: State) -> Write:
    return f"ALTER TABLE {table} CLUSTER BY {random.choice(['(k)', '(v)', '(v, k)', 'AUTO'])}", state


def reshape(random: Random, table: str, state: State) -> Write:
    name, count = f"c{random.getrandbits(48):x}", len(state.columns)
    choices = ["add"] * (count < MAX_COLUMNS) + ["drop", "rename", "retype"] * (count > 2)
    choice, last = random.choice(choices), state.columns[-1]
    if choice == "add":
        number = random.randrange(100)
        options: list[tuple[str, object]] = [
            ("int", None),
            (f"int DEFAULT {number}", number),
            (f"text DEFAULT '{number}'", str(number)),
        ]
        definition, default = random.choice(options)
        rows = tuple((*row, default) for row in state.rows)
        return f"ALTER TABLE {table} ADD {name} {definition}", State(
            (*state.columns, name), (*state.defaults, default), rows
        )
    if choice == "drop":
        rows = tuple(row[:-1] for row in state.rows)
        return f"ALTER TABLE {table} DROP {last}", State(state.columns[:-1], state.defaults[:-1], rows)
    if choice == "rename":
        return f"ALTER TABLE {table} RENAME {last} TO {name}", replace(state, columns=(*state.columns[:-1], name))
    rows = tuple((*row[:-1], row[0] * 2) for row in state.rows)
    sql = f"ALTER TABLE {table} ALTER {last} DROP DEFAULT, ALTER {last} TYPE bigint USING k * 2"
    return sql, State(state.columns, (*state.defaults[:-1], None), rows)


WEIGHTS = {insert: 12, delete: 4, update: 4, merge: 2, truncate: 1, recreate: 1, optimize: 3, recluster: 1, reshape: 4}


def any_write(random: Random, table: str, state: State) -> Write:
    [write] = random.choices(list(WEIGHTS), list(WEIGHTS.values()))
    return write(random, table, state)
