"""Random SELECTs, each with exactly one right answer.

- Nothing can fail on a value, since which rows an expression sees depends on the plan.
- A limit, or a window that counts rows, sorts by everything in sight: rows that tie are the same.
- Inexact values appear only in the outermost select list, where nothing groups, sorts or compares them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from random import Random

from .shrink import optional
from .statement import Statement
from .tables import COLUMNS, TABLES, VALUES, Kind

# Longer statements take most of the time, and are the hardest to read when they fail.
MAX_CHARACTERS = 1000

INT, BIG, NUMERIC, FLOAT, TEXT, DATE, BOOL = Kind
KINDS = [INT, INT, INT, INT, BIG, NUMERIC, NUMERIC, FLOAT, TEXT, TEXT, DATE, BOOL]
NUMBERS = [INT, BIG, NUMERIC, FLOAT]
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
JOINS = ["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
SET_OPERATORS = ["UNION", "UNION ALL", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]
DIRECTIONS = ["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"]

# In a form, `{TEXT}` stands for any expression of that kind.
FORMS = {
    INT: [
        "({INT} + {INT})",
        "({INT} - {INT})",
        "({INT} % 9 * ({INT} % 9))",
        "({INT} / nullif({INT}, 0))",
        "({BIG} % 5)",
        "abs({INT})",
        "length({TEXT})",
        "strpos({TEXT}, {TEXT})",
        "({NUMERIC})::bigint",
        "({BOOL})::int",
        "extract(month FROM {DATE})::int",
    ],
    BIG: ["({INT})::bigint", "({BIG} / 2)"],
    NUMERIC: [
        "({NUMERIC} + {NUMERIC})",
        "({NUMERIC} - {INT})",
        "({NUMERIC} * ({INT} % 9))",
        "round({NUMERIC}, 1)",
        "floor({NUMERIC})",
        "(- {NUMERIC})",
        "({NUMERIC} % 1.5)",
    ],
    FLOAT: ["({FLOAT} + {FLOAT})", "({FLOAT} - {INT})", "({FLOAT} * 0)", "(- {FLOAT})", "abs({FLOAT})"],
    TEXT: [
        "({TEXT} || {TEXT})",
        "upper({TEXT})",
        "substr({TEXT}, ({INT} % 4)::int, 2)",
        "left({TEXT}, ({INT} % 4)::int)",
        "rtrim({TEXT})",
        "concat({TEXT}, {INT})",
        "({INT})::text",
    ],
    DATE: ["({DATE} + ({INT} % 40)::int)", "date_trunc('month', {DATE})::date", "({DATE} + interval '1 month')::date"],
    BOOL: [
        "({BOOL} AND {BOOL})",
        "({BOOL} OR {BOOL})",
        "({BOOL} OR {BOOL})",
        "(NOT {BOOL})",
        "({BOOL} IS NOT TRUE)",
        "({BOOL} IS FALSE)",
        "({TEXT} LIKE 'a%')",
        "({TEXT} NOT LIKE '%_e%')",
        "(({INT}, {TEXT}) < ({INT}, {TEXT}))",
    ],
}
AGGREGATES = {
    INT: ["count(*)", "count({TEXT})", "count(DISTINCT {INT})", "count(DISTINCT {FLOAT})", "min({INT})", "max({INT})"],
    BIG: ["min({BIG})", "max({BIG})", "count({INT})"],
    NUMERIC: ["sum({NUMERIC})", "sum(DISTINCT {NUMERIC})", "sum({INT})", "min({NUMERIC})", "max({NUMERIC})"],
    FLOAT: ["sum({FLOAT}::float8)", "min({FLOAT})", "max({FLOAT})"],
    TEXT: ["min({TEXT})", "max({TEXT})"],
    DATE: ["min({DATE})", "max({DATE})"],
    BOOL: ["bool_and({BOOL})", "bool_or({BOOL})"],
}
INEXACT = ["avg({INT})", "avg({BIG})", "sum({BIG})", "avg({NUMERIC})", "avg({FLOAT})", "var_samp({INT})"]

Column = tuple[str, Kind]


@dataclass(frozen=True)
class Scope:
    columns: Sequence[Column] = ()
    outer: Sequence[Column] = ()
    # How many more levels of subquery may follow.
    levels: int = 0

    def nested(self) -> "Scope":
        return Scope((), [*self.columns, *self.outer], self.levels - 1)


def table_columns(alias: str) -> list[Column]:
    return [(f"{alias}.{name}", kind) for name, kind in COLUMNS.items()]


class Generator:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.pick = random.choice
        self.numbers = count(1)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def one_of(self, *makers: Callable[[], str]) -> str:
        return self.pick(makers)()

    def kinds(self, most: int) -> list[Kind]:
        return self.random.choices(KINDS, k=self.random.randint(1, most))

    def statement(self) -> Statement:
        while True:
            self.numbers = count(1)
            statement = self.candidate()
            if len(statement.sql) <= MAX_CHARACTERS:
                return statement

    def candidate(self) -> Statement:
        scope, kinds = Scope(levels=self.pick([0, 1, 1, 1, 2])), self.kinds(4)
        hint = f"/*+ {self.pick(['broadcast', 'shuffle'])}(a{self.pick([1, 2])}) */ " if self.chance(0.3) else ""
        if self.chance(0.06):
            source, scope = self.source(scope)
            key, value = self.pick(scope.columns)[0], self.fill(self.pick(INEXACT), scope, 1)
            return Statement(f"SELECT {hint}{key}, {value} FROM {source} GROUP BY 1")
        body = self.body(kinds, scope).replace("SELECT ", f"SELECT {hint}", 1)
        if self.chance(0.3):
            return Statement(
                body + self.order(kinds) + (optional(self.limit()) if self.chance(0.6) else ""), is_ordered=True
            )
        return Statement(body)

    def constant(self, kind: Kind) -> str:
        if self.chance(0.08):
            return f"NULL::{kind.value}"
        value = self.pick(VALUES[kind])
        if kind in (INT, NUMERIC, BOOL):
            # Not a bare integer, which GROUP BY and ORDER BY take for a position.
            return f"({value})::int" if kind == INT else f"({value})"
        return f"'{value}'::{kind.value}"

    def leaf(self, kind: Kind, scope: Scope) -> str:
        local, outer = ([name for name, its in columns if its == kind] for columns in (scope.columns, scope.outer))
        names = outer if outer and (not local or self.chance(0.2)) else local
        return self.pick(names) if names and self.chance(0.85) else self.constant(kind)

    def fill(self, form: str, scope: Scope, depth: int) -> str:
        first, *rest = form.split("{")
        holes = (part.split("}") for part in rest)
        return first + "".join(self.expression(Kind[name], scope, depth) + after for name, after in holes)

    def expression(self, kind: Kind, scope: Scope, depth: int) -> str:
        if depth <= 0 or self.chance(0.1 if kind == BOOL else 0.5):
            return self.leaf(kind, scope)
        same = f"{{{kind.name}}}"
        if scope.levels > 0 and self.chance(0.3):
            text = self.subquery_test(scope) if kind == BOOL else self.scalar_subquery(kind, scope)
        elif kind == BOOL and self.chance(0.6):
            text = self.comparison(scope, depth - 1)
        elif self.chance(0.35):
            choices = [f"{name}({same}, {same})" for name in ("coalesce", "nullif", "greatest", "least")]
            choices += [f"CASE WHEN {{BOOL}} THEN {same} ELSE {same} END", f"CASE {{INT}} WHEN 1 THEN {same} END"]
            text = self.fill(self.pick(choices), scope, depth - 1)
        else:
            text = self.fill(self.pick(FORMS[kind]), scope, depth - 1)
        return optional(text, "true" if kind == BOOL else f"NULL::{kind.value}")

    def comparable_with(self, kind: Kind) -> Kind:
        return self.pick(NUMBERS) if kind in NUMBERS and self.chance(0.25) else kind

    def comparison(self, scope: Scope, depth: int) -> str:
        kind, negation = self.pick(KINDS), self.pick(["", "NOT "])
        other = self.comparable_with(kind)
        left, right = self.expression(kind, scope, depth), self.expression(other, scope, depth)
        test = self.one_of(
            lambda: f"{self.pick(COMPARISONS)} {right}",
            lambda: f"{self.pick(COMPARISONS)} {self.constant(other)}",
            lambda: f"IS {negation}NULL",
            lambda: f"IS {negation}DISTINCT FROM {right}",
            lambda: f"{negation}BETWEEN {self.constant(other)} AND {right}",
            lambda: f"{negation}IN ({', '.join(self.constant(other) for _ in range(self.pick([1, 2, 4])))})",
        )
        return f"({left} {test})"

    def subquery_test(self, scope: Scope) -> str:
        kinds, negation = self.kinds(self.pick([1, 1, 2])), self.pick(["", "NOT "])
        row = ", ".join(self.expression(kind, scope, 1) for kind in kinds)
        query = self.query([self.comparable_with(kind) for kind in kinds], scope.nested())
        quantified = f"{self.pick(COMPARISONS)} {self.pick(['ANY', 'ALL'])}"
        return f"({self.pick([f'{negation}EXISTS', f'({row}) {negation}IN', f'({row}) {quantified}'])} ({query}))"

    def scalar_subquery(self, kind: Kind, scope: Scope) -> str:
        if self.chance(0.3):
            return f"({self.body([kind], scope.nested())}{self.order([kind])} LIMIT 1)"
        source, inner = self.source(scope.nested())
        return f"(SELECT {self.aggregate(kind, inner)} FROM {source}{self.where(inner)})"

    def link(self, left: Sequence[Column], right: Sequence[Column], operators: Sequence[str]) -> str:
        """A condition between a column of each side."""
        name, kind = self.pick(right)
        if self.chance(0.4):
            name, kind = right[0]
        return f"{self.leaf(self.comparable_with(kind), Scope(left))} {self.pick(operators)} {name}"

    def where(self, scope: Scope) -> str:
        conditions = [self.expression(BOOL, scope, 2) for _ in range(self.pick([0, 0, 1, 1, 1, 2]))]
        if scope.outer and self.chance(0.6):
            conditions.append(optional(self.link(scope.outer, scope.columns, ["="] * 5 + COMPARISONS), "true"))
        return optional(f" WHERE {' AND '.join(conditions)}") if conditions else ""

    def relation(self, scope: Scope) -> tuple[str, list[Column]]:
        alias = f"a{next(self.numbers)}"
        if scope.levels <= 0 or self.chance(0.65):
            return f"{self.pick(TABLES)} {alias}", table_columns(alias)
        kinds = [INT, *self.kinds(3)]
        query = self.query(kinds, Scope((), scope.outer, scope.levels - 1))
        names = [f"c{index}" for index in range(len(kinds))]
        columns = [(f"{alias}.{name}", kind) for name, kind in zip(names, kinds, strict=True)]
        return f"({query}) {alias} ({', '.join(names)})", columns

    def source(self, scope: Scope) -> tuple[str, Scope]:
        text, columns = self.relation(scope)
        for _ in range(self.pick([0, 0, 0, 1] if scope.outer else [0, 0, 1, 1, 2])):
            join = self.pick(JOINS)
            is_lateral = join in ("JOIN", "LEFT JOIN") and self.chance(0.3)
            right, added = self.relation(replace(scope, outer=[*columns, *scope.outer]) if is_lateral else scope)
            # PostgreSQL needs an equality for a full join.
            operators = ["="] if join == "FULL JOIN" else ["="] * 6 + ["<", "<>", "IS NOT DISTINCT FROM"]
            condition = self.link(columns, added, operators)
            if self.chance(0.2):
                condition += optional(f" AND {self.link(columns, added, operators)}")
            columns = columns + added
            if self.chance(0.35):
                visible = Scope(columns, scope.outer, scope.levels if self.chance(0.3) else 0)
                condition += optional(f" AND {self.expression(BOOL, visible, 2)}")
            lateral = "LATERAL " if is_lateral and right.startswith("(") else ""
            text += f" {join} {lateral}{right} ON {condition}"
        return text, replace(scope, columns=columns)

    def aggregate(self, kind: Kind, scope: Scope, *, is_window: bool = False) -> str:
        # Over outer columns alone, an aggregate would belong to the outer query.
        local = Scope(scope.columns, (), 0 if scope.outer else scope.levels)
        form = self.pick([form for form in AGGREGATES[kind] if not (is_window and "DISTINCT" in form)])
        condition = optional(f" FILTER (WHERE {self.expression(BOOL, local, 1)})") if self.chance(0.15) else ""
        return self.fill(form, local, 1) + condition

    def sort_keys(self, names: Sequence[str]) -> str:
        return ", ".join(name + self.pick(DIRECTIONS) for name in self.random.sample(names, len(names)))

    def frame(self, units: str, offsets: Sequence[int]) -> str:
        before, after = ([f"{self.pick(offsets)} {way}" for _ in offsets[:2]] for way in ("PRECEDING", "FOLLOWING"))
        ends = ["UNBOUNDED PRECEDING", *before, "CURRENT ROW", *after, "UNBOUNDED FOLLOWING"]
        start, end = sorted(self.random.sample(range(len(ends)), 2))
        return f" {units} BETWEEN {ends[start]} AND {ends[end]}"

    def window(self, kind: Kind, scope: Scope, *, may_count_rows: bool) -> str:
        names = [name for name, _ in scope.columns]
        partition = optional(f"PARTITION BY {self.pick(names)} ") if self.chance(0.6) else ""
        aggregate = self.aggregate(kind, replace(scope, levels=0), is_window=True)
        if may_count_rows and self.chance(0.5):
            value, default = self.leaf(kind, scope), self.leaf(kind, scope)
            calls = [f"lag({value})", f"lead({value}, 2, {default})", f"nth_value({value}, 2)", aggregate, aggregate]
            calls += [f"first_value({value})", f"last_value({value})"] + ["row_number()", "ntile(3)"] * (kind == INT)
            frame = optional(self.frame("ROWS", [0, 1, 3]))
            return f"{self.pick(calls)} OVER ({partition}ORDER BY {self.sort_keys(names)}{frame})"
        key, key_kind = self.pick(scope.columns)
        frames = ["", self.frame("GROUPS", [0, 1, 2]), self.frame("RANGE", [0, 1, 2] if key_kind in NUMBERS else [])]
        order = optional(f"ORDER BY {self.sort_keys([key])}{self.pick(frames)}") if self.chance(0.8) else ""
        return f"{self.pick([aggregate] + ['rank()', 'dense_rank()'] * (kind == INT))} OVER ({partition}{order})"

    def grouped(self, kinds: Sequence[Kind], scope: Scope) -> tuple[list[str], str]:
        keys = self.random.sample(scope.columns, min(self.pick([0, 1, 1, 2, 3]), len(scope.columns)))
        names = ", ".join(name for name, _ in keys)
        shapes = [names] * 4 + [f"ROLLUP ({names})", f"CUBE ({names})", f"GROUPING SETS (({names}), (), {names})"]
        clauses = f" GROUP BY {self.pick(shapes)}" if keys else ""
        results = [(self.aggregate(kind, scope), kind) for kind in kinds]
        results += [(f"grouping({names})", INT)] if keys and self.chance(0.3) else []
        # No subqueries: inside one, an aggregate such as count(*) would be the subquery's own.
        groups = Scope(keys + results, scope.outer)
        if self.chance(0.3):
            clauses += optional(f" HAVING {self.expression(BOOL, groups, 2)}")
        with_subqueries = replace(scope, columns=keys)
        return [self.expression(kind, with_subqueries if self.chance(0.15) else groups, 1) for kind in kinds], clauses

    def select(self, kinds: Sequence[Kind], scope: Scope) -> str:
        source, scope = self.source(scope)
        values, clauses = [self.expression(kind, scope, 2) for kind in kinds], ""
        if self.chance(0.3):
            values, clauses = self.grouped(kinds, scope)
        elif self.chance(0.25):
            # Only one may count rows: two could number identical rows differently.
            for nth, index in enumerate(self.random.sample(range(len(kinds)), min(len(kinds), self.pick([1, 2])))):
                window = self.window(kinds[index], scope, may_count_rows=nth == 0)
                values[index] = optional(window, f"NULL::{kinds[index].value}")
        distinct = optional("DISTINCT ") if self.chance(0.12) else ""
        return f"SELECT {distinct}{', '.join(values)} FROM {source}{self.where(scope)}{clauses}"

    def body(self, kinds: Sequence[Kind], scope: Scope) -> str:
        text = self.select(kinds, scope)
        while self.chance(0.13):
            text += optional(f" {self.pick(SET_OPERATORS)} {self.select(kinds, scope)}")
        return text

    def order(self, kinds: Sequence[Kind]) -> str:
        return f" ORDER BY {self.sort_keys([str(position + 1) for position in range(len(kinds))])}"

    def limit(self) -> str:
        return f" LIMIT {self.pick([0, 1, 2, 5, 5, 20])}{self.pick(['', '', ' OFFSET 1', ' OFFSET 4'])}"

    def query(self, kinds: Sequence[Kind], scope: Scope) -> str:
        return self.body(kinds, scope) + (optional(self.order(kinds) + self.limit()) if self.chance(0.15) else "")
