"""Rounds on tables of thousands of rows, with the queries of reports: groups, windows, top rows and shared CTEs.

Small tables never fill a batch, grow a hash table or give a planner rule the statistics it waits for. Here columns
are sorted, unique, or drawn from few values or from many. Each server computes the rows itself, from their numbers.

`t1` and `t2` are large, and `t2.i` is unique, so a join on it adds no rows. `t3` and `t4` are small. The rules in
`queries` hold here too, and no subquery is correlated, since PostgreSQL would run it for every row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from .queries import AGGREGATES, BOOL, INT, JOINS, KINDS, Column, Generator, Scope, table_columns
from .shrink import optional
from .statement import Statement
from .tables import COLUMNS, VALUES, Kind, quoted

ROW_COUNTS = [2000, 3000, 5000, 9000, 20_000]
PRIME = 1_000_003
# Each turns a number below 20,000 into a value, and keeps the numbers' order.
SPELLINGS = {
    Kind.INT: ["{}", "{} - 50"],
    Kind.BIG: ["{}", "({} - 9) * 4294967297"],
    Kind.NUMERIC: ["{} * 0.25", "{} * 0.01 - 1"],
    Kind.FLOAT: ["{} * 0.25"],
    Kind.TEXT: ["'a' || lpad({}::text, 5, '0')", "'longer than twelve ' || lpad({}::text, 5, '0')"],
    Kind.DATE: ["DATE '2023-12-01' + {}::int"],
}


@dataclass(frozen=True)
class LargeTable:
    name: str
    # Each column's value in row number `g`.
    formulas: dict[str, str]
    layout: str
    # The first row of each INSERT, and the number of rows.
    bounds: list[int]

    def statements(self, *, for_postgresql: bool, is_reversed: bool = False) -> list[str]:
        definitions = ", ".join(f"{column} {kind.value}" for column, kind in COLUMNS.items())
        values = ", ".join(f"({self.formulas[column]})::{kind.value}" for column, kind in COLUMNS.items())
        inserts = [
            f"INSERT INTO {self.name} SELECT {values} FROM generate_series({first}::bigint, {end - 1}) AS numbers (g)"
            + " ORDER BY g DESC" * is_reversed
            for first, end in pairwise(self.bounds)
        ]
        create = f"CREATE TABLE {self.name} ({definitions}){'' if for_postgresql else self.layout}"
        return [create, *inserts, f"ANALYZE {self.name}"]


def large_table(random: Random, name: str, *, has_unique_key: bool) -> LargeTable:
    rows = random.choice(ROW_COUNTS)

    def below(limit: int) -> str:
        return f"((g * g * {random.randrange(1, PRIME)} + g * {random.randrange(PRIME)}) % {PRIME} % {limit})"

    def formula(kind: Kind) -> str:
        if kind == Kind.BOOL or random.random() < 0.3:
            value = f"(ARRAY[{', '.join(map(quoted, VALUES[kind]))}])[1 + {below(len(VALUES[kind]))}::int]"
        else:
            in_order = f"(g / {random.choice([1, 3, 40, 3000])})"
            skewed = f"({rows - 1} / (1 + {below(rows)}))"
            numbers = [in_order, in_order, skewed, below(5), below(300), below(rows)]
            value = random.choice(SPELLINGS[kind]).format(random.choice(numbers))
        null_percent = random.choice([0, 0, 0, 1, 15, 80])
        return f"CASE WHEN {below(100)} >= {null_percent} THEN {value} END" if null_percent else value

    formulas = {column: formula(kind) for column, kind in COLUMNS.items()}
    if has_unique_key:
        formulas["i"] = random.choice(["g", f"g * 7919 % {rows}"])
    distribution = random.choice(["", "", " DISTRIBUTED BY (i)", f" DISTRIBUTED BY ({random.choice(list(COLUMNS))})"])
    clustering = random.choice(["", "", " CLUSTER BY (i)", f" CLUSTER BY ({random.choice(list(COLUMNS))})"])
    cuts = sorted(random.sample(range(1, rows), random.choice([0, 0, 1, 2])))
    return LargeTable(name, formulas, distribution + clustering, [0, *cuts, rows])


@dataclass(frozen=True)
class Query:
    text: str
    kinds: Sequence[Kind]

    def columns(self, alias: str) -> list[Column]:
        return [(f"{alias}.c{index}", kind) for index, kind in enumerate(self.kinds)]

    @property
    def names(self) -> str:
        return ", ".join(f"c{index}" for index in range(len(self.kinds)))

    def named(self, alias: str) -> str:
        return f"({self.text}) {alias} ({self.names})"


def _select(columns: Sequence[Column], rest: str, prefix: str = "SELECT") -> Query:
    return Query(f"{prefix} {', '.join(name for name, _ in columns)} FROM {rest}", [kind for _, kind in columns])


class Reports(Generator):
    def candidate(self) -> Statement:
        makers = [self.groups] * 5 + [self.best_of_each] * 2 + [self.shared] * 2 + [self.running, self.plain]
        query = self.pick(makers)()
        if self.chance(0.45):
            limit = f" LIMIT {self.pick([1, 10, 100, 1500])}{self.pick(['', '', ' OFFSET 7'])}"
            return Statement(query.text + self.order(query.kinds) + optional(limit), is_ordered=True)
        if self.chance(0.5):
            return Statement(_select(self.aggregates(Scope(query.columns("q"))), query.named("q")).text)
        return Statement(query.text)

    def facts(self) -> tuple[str, Scope]:
        """A FROM and WHERE, and their columns."""
        text, columns = f"{self.pick(['t1', 't1', 't2'])} a1", table_columns("a1")
        if self.chance(0.35):
            text += f" {self.pick(JOINS)} t2 a2 ON a1.{self.pick('iij')} = a2.i"
            columns += table_columns("a2")
        if self.chance(0.2):
            key = self.pick("ijns")
            text += f" {self.pick(JOINS)} {self.pick(['t3', 't4'])} a3 ON a1.{key} = a3.{key}"
            columns += table_columns("a3")
        scope = Scope(columns)
        return text + (optional(f" WHERE {self.expression(BOOL, scope, 2)}") if self.chance(0.4) else ""), scope

    def some(self, scope: Scope, counts: Sequence[int]) -> list[Column]:
        return self.random.sample(scope.columns, self.pick(counts))

    def aggregates(self, scope: Scope) -> list[Column]:
        def one() -> Column:
            name, kind = self.pick(scope.columns)
            if self.chance(0.2):
                return f"count(DISTINCT {name})", INT
            return self.aggregate(kind, scope), kind

        return [one() for _ in range(self.pick([1, 1, 2, 4]))]

    def groups(self, key_count: int | None = None) -> Query:
        """The keys come first."""
        source, scope = self.facts()
        keys = self.some(scope, [key_count] if key_count else [1, 1, 2, 2, 3, 4])
        names, results = ", ".join(name for name, _ in keys), self.aggregates(scope)
        clause = names
        if self.chance(0.2):
            clause = f"{self.pick(['ROLLUP', 'ROLLUP', 'CUBE'] if len(keys) < 3 else ['ROLLUP'])} ({names})"
            results += [(f"grouping({names})", INT)] * self.chance(0.5)
        having = optional(f" HAVING count(*) > {self.pick([1, 2, 30])}") if self.chance(0.2) else ""
        return _select(keys + results, f"{source} GROUP BY {clause}{having}")

    def plain(self) -> Query:
        source, scope = self.facts()
        return _select(self.some(scope, [1, 2, 4]), source, self.pick(["SELECT", "SELECT DISTINCT"]))

    def windowed(self, calls: Sequence[Column]) -> Query:
        """Rows sort by all that is shown of them, so those that tie are the same. The window's value comes last."""
        query = self.groups() if self.chance(0.25) else self.plain()
        columns = query.columns("w")
        names = self.random.sample([name for name, _ in columns], len(columns))
        keys = min(self.pick([0, 1, 1, 2]), len(names) - 1)
        partition = f"PARTITION BY {', '.join(names[:keys])} " if keys else ""
        call, kind = self.pick(calls)
        window = f"{self.fill(call, Scope(columns), 0)} OVER ({partition}ORDER BY {self.sort_keys(names[keys:])})"
        return _select([*columns, (window, kind)], query.named("w"))

    def running(self) -> Query:
        kind = self.pick(KINDS)
        calls = [(form, kind) for form in AGGREGATES[kind] if "DISTINCT" not in form]
        return self.windowed([*calls, (f"lag({{{kind.name}}})", kind), ("rank()", INT), ("dense_rank()", INT)])

    def best_of_each(self) -> Query:
        ranked = self.windowed([("row_number()", INT)] * 3 + [("rank()", INT), ("dense_rank()", INT)])
        *columns, place = ranked.columns("r")
        test = self.pick(["= 1", "<= 1", "<= 3", "< 10", "<= 100", "BETWEEN 2 AND 4"])
        return _select(columns + [place] * self.chance(0.7), f"{ranked.named('r')} WHERE {place[0]} {test}")

    def shared(self) -> Query:
        """A CTE that is read two or three times, in part with filters of its own."""
        key_count = self.pick([1, 1, 2])
        cte = self.groups(key_count)
        prefix = f"WITH shared ({cte.names}) AS ({cte.text}) SELECT"
        x, y, z = map(cte.columns, "xyz")

        def where(columns: list[Column]) -> str:
            return optional(f" WHERE {self.expression(BOOL, Scope(columns), 1)}") if self.chance(0.6) else ""

        def joined(alias: str) -> str:
            same_keys = " AND ".join(f"x.c{index} = {alias}.c{index}" for index in range(key_count))
            return f" {self.pick(JOINS)} shared {alias} ON {same_keys}"

        if self.chance(0.4):
            return _select([x[0], y[-1], z[key_count]], f"shared x{joined('y')}{joined('z')}{where(x + y)}", prefix)
        if self.chance(0.5):
            rest = "".join(
                f" UNION ALL SELECT * FROM shared {a}{where(cte.columns(a))}" for a in self.pick(["y", "yz"])
            )
            return _select(x, f"shared x{where(x)}{rest}", prefix)
        name, kind = self.pick(x)
        extreme = f"(SELECT {self.aggregate(kind, Scope(y))} FROM shared y{where(y)})"
        return _select(x, f"shared x WHERE {name} {self.pick(['=', '<', '>='])} {extreme}", prefix)
