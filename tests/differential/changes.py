"""Random INSERTs, UPDATEs, DELETEs and MERGEs, each with exactly one right outcome.

- A value is cut down to fit any column of its kind, so that only constraints can refuse it.
- A source's columns are used only if at most one of its rows can match each target row. MERGE needs no such care,
  since there a second match is an error.
- Rows proposed to ON CONFLICT share no key unless they are the same throughout, so it does not matter which wins.
- Where PostgreSQL checks keys row by row, no row takes a key that another gives up in the same statement.
"""

from collections.abc import Sequence
from random import Random

from .queries import BOOL, INT, NUMERIC, TEXT, Column, Generator, Scope, table_columns
from .shrink import optional
from .statement import Statement
from .tables import COLUMNS, TABLES, Kind, Table, random_row, values

BOUNDS = {INT: "({} % 13)", NUMERIC: "({} % 50)", TEXT: "left({}, 30)"}
TARGET = table_columns("x")
TWICE_OR_BROKEN = frozenset({"21", "23"})


def bounded(expression: str, kind: Kind) -> str:
    return BOUNDS.get(kind, "{}").format(expression)


class Changes(Generator):
    def __init__(self, random: Random, tables: Sequence[Table]) -> None:
        super().__init__(random)
        self.tables = tables

    def candidate(self) -> Statement:
        table, scope = self.pick(self.tables), Scope(levels=self.pick([0, 0, 1, 1, 2]))
        makers = [self.insert] * 5 + [self.update] * 5 + [self.delete] * 2 + [self.merge] * 4
        makers += [] if table.constraints.is_deferred else [self.upsert] * (7 if table.constraints.keys else 1)
        if self.chance(0.01):
            return Statement(f"TRUNCATE {table.name}", changes=[table.name])
        return self.pick(makers)(table, scope)

    def value(self, column: str, scope: Scope) -> str:
        if self.chance(0.04):
            return self.pick(["DEFAULT", "NULL"])
        return bounded(self.expression(COLUMNS[column], scope, 2), COLUMNS[column])

    def condition(self, word: str, scope: Scope, share: float) -> str:
        return optional(f" {word} {self.expression(BOOL, scope, 2)}") if self.chance(share) else ""

    def returning(self, scope: Scope, *extras: str) -> str:
        if self.chance(0.6):
            return ""
        items = [self.expression(kind, scope, 2) for kind in self.kinds(2)]
        return optional(f" RETURNING {', '.join([*extras, *self.pick([items, ['x.*'], ['x.*', *items]])])}")

    def inserted_columns(self, table: Table) -> list[str]:
        """Those of keys, those that are never NULL, and some of the rest."""
        needed = [*table.constraints.key_columns, *(name for name, share in table.null_shares.items() if share == 0)]
        share = self.pick([0.3, 1])
        names = [name for name in COLUMNS if name in needed or self.chance(share)] or ["i"]
        return self.random.sample(names, len(names))

    def assignments(self, table: Table, scope: Scope, *, may_set_keys: bool) -> str:
        fixed = [] if table.constraints.is_deferred else table.constraints.key_columns
        free = [name for name in COLUMNS if may_set_keys or name not in fixed]
        names = self.random.sample(free, self.pick([1, 1, 2, 3]))
        # A row that already has the constant keeps it, so its key is never given up.
        news = [self.constant(COLUMNS[name]) if name in fixed else self.value(name, scope) for name in names]
        if len(names) > 1 and self.chance(0.15):
            return f"({', '.join(names)}) = ({', '.join(news)})"
        return ", ".join(f"{name} = {new}" for name, new in zip(names, news, strict=True))

    def selected_rows(self, names: Sequence[str], scope: Scope) -> str:
        """A query with these columns, and few enough rows that tables stay small."""
        kinds = [COLUMNS[name] for name in names]
        if self.chance(0.6):
            inner = Scope(table_columns("q"), (), scope.levels)
            source = f"{self.pick(TABLES)} q{self.where(inner)}"
        else:
            source = f"({self.query(kinds, scope)}) q ({', '.join(names)})"
        # Rounded here and not on assignment, where two keys could become one.
        items = {name: f"round(q.{name}, 2)" if COLUMNS[name] == NUMERIC else f"q.{name}" for name in names}
        listed = ", ".join(f"{bounded(item, COLUMNS[name])} AS {name}" for name, item in items.items())
        return f"SELECT {listed} FROM {source}{self.order(kinds)} LIMIT {self.pick([1, 2, 5, 20])}"

    def one_row_for_each(self, key: Sequence[str], query: str, names: Sequence[str]) -> str:
        order = ", ".join([*key, *(name for name in names if name not in key)])
        return f"SELECT DISTINCT ON ({', '.join(key)}) * FROM ({query}) u ORDER BY {order}"

    def joined(self, scope: Scope, *, is_unique: bool) -> tuple[str, list[Column], str]:
        """A source, its columns, and a condition that links it to the target."""
        if not is_unique:
            source, columns = self.relation(scope)
            return source, columns, self.link(TARGET, columns, ["="])
        key = self.pick([["i"], ["i"], ["i", "j"], self.random.sample(list(COLUMNS), 1)])
        names = list(dict.fromkeys([*key, *self.random.sample(list(COLUMNS), 3)]))
        query = self.one_row_for_each(key, self.selected_rows(names, scope), names)
        operator = "IS NOT DISTINCT FROM" if self.chance(0.1) else "="
        link = " AND ".join(f"x.{name} {operator} y.{name}" for name in key)
        return f"({query}) y", [(f"y.{name}", COLUMNS[name]) for name in names], link

    def chosen_rows(self, word: str, scope: Scope) -> tuple[str, Scope]:
        """The end of an UPDATE or DELETE, and what its values may use."""
        own = Scope(TARGET, (), scope.levels)
        if self.chance(0.2):
            name = self.pick(list(COLUMNS))
            return f" WHERE x.{name} = {self.constant(COLUMNS[name])}", own
        if self.chance(0.6):
            return self.condition("WHERE", own, 0.9), own
        is_unique = self.chance(0.6)
        source, columns, link = self.joined(scope, is_unique=is_unique)
        both = Scope(TARGET + columns, (), scope.levels)
        return f" {word} {source} WHERE {link}{self.condition('AND', both, 0.3)}", both if is_unique else own

    def insert(self, table: Table, scope: Scope) -> Statement:
        names = self.inserted_columns(table)
        source = self.one_of(
            lambda: values([random_row(self.random, table.null_shares) for _ in range(self.pick([1, 1, 3]))], names),
            lambda: f"VALUES ({', '.join(self.value(name, scope) for name in names)})",
            lambda: self.selected_rows(names, scope),
        )
        rows = "DEFAULT VALUES" if self.chance(0.03) else f"({', '.join(names)}) {source}"
        returning = self.returning(Scope(TARGET, (), scope.levels))
        return Statement(f"INSERT INTO {table.name} AS x {rows}{returning}", changes=[table.name])

    def upsert(self, table: Table, scope: Scope) -> Statement:
        names, keys = self.inserted_columns(table), table.constraints.keys
        rows = table.constraints.admitted([random_row(self.random, table.null_shares) for _ in range(6)])
        has_repeat = False
        if rows and self.chance(0.6):
            has_repeat = self.chance(0.15)
            source = values(rows + rows[:1] * has_repeat, names)
        else:
            source = self.selected_rows(names, scope)
            for key in keys:
                source = self.one_row_for_each(key, source, names)
        target = f"({', '.join(self.pick(keys))}) " if keys else ""
        if keys and self.chance(0.65):
            both = Scope(TARGET + table_columns("excluded"), (), scope.levels)
            action = f"{target}DO UPDATE SET {self.assignments(table, both, may_set_keys=False)}"
            action += self.condition("WHERE", both, 0 if has_repeat else 0.3)
        else:
            action = f"{self.pick([target, ''])}DO NOTHING"
        returning = self.returning(Scope(TARGET, (), scope.levels))
        return Statement(
            f"INSERT INTO {table.name} AS x ({', '.join(names)}) {source} ON CONFLICT {action}{returning}",
            changes=[table.name],
            rival_errors=TWICE_OR_BROKEN if has_repeat else frozenset(),
        )

    def update(self, table: Table, scope: Scope) -> Statement:
        rows, visible = self.chosen_rows("FROM", scope)
        assignments = self.assignments(table, visible, may_set_keys=True)
        return Statement(
            f"UPDATE {table.name} x SET {assignments}{rows}{self.returning(visible)}", changes=[table.name]
        )

    def delete(self, table: Table, scope: Scope) -> Statement:
        rows, visible = self.chosen_rows("USING", scope)
        return Statement(f"DELETE FROM {table.name} x{rows}{self.returning(visible)}", changes=[table.name])

    def merge_action(self, verb: str, table: Table, scope: Scope) -> str:
        if verb == "UPDATE":
            return f"UPDATE SET {self.assignments(table, scope, may_set_keys=False)}"
        if verb == "INSERT":
            names = self.inserted_columns(table)
            items = (bounded(self.leaf(COLUMNS[name], scope), COLUMNS[name]) for name in names)
            return f"INSERT ({', '.join(names)}) VALUES ({', '.join(items)})"
        return verb

    def merge(self, table: Table, scope: Scope) -> Statement:
        is_unique = self.chance(0.75)
        source, columns, link = self.joined(scope, is_unique=is_unique)
        both, own, theirs = (Scope(visible, (), scope.levels) for visible in (TARGET + columns, TARGET, columns))
        may_reuse_keys = table.constraints.is_deferred or not table.constraints.keys
        barred = "" if may_reuse_keys else self.pick(["DELETE", "DELETE", "INSERT"])
        cases = [
            ("MATCHED", both, ["UPDATE", "UPDATE", "DELETE"], [0, 1, 1, 1, 2]),
            ("NOT MATCHED", theirs, ["INSERT"] * 4, [0, 1, 1, 2]),
            ("NOT MATCHED BY SOURCE", own, ["UPDATE", "UPDATE", "DELETE"], [0, 0, 0, 1]),
        ]
        clauses = ""
        for case, visible, verbs, counts in cases:
            for remaining in reversed(range(self.pick(counts))):
                # A clause with no condition must be the last of its case.
                condition = self.condition("AND", visible, 1 if remaining else 0.3)
                verb = self.pick([verb for verb in [*verbs, "DO NOTHING"] if verb != barred])
                clauses += optional(f" WHEN {case}{condition} THEN {self.merge_action(verb, table, visible)}")
        if not clauses:
            return self.merge(table, scope)
        on = link + self.condition("AND", both, 0.2)
        return Statement(
            f"MERGE INTO {table.name} x USING {source} ON {on}{clauses}{self.returning(both, 'merge_action()')}",
            changes=[table.name],
            rival_errors=frozenset() if is_unique else TWICE_OR_BROKEN,
        )
