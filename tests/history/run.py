"""Takes random steps in a warehouse and in the model, and compares the two."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from random import Random

from tests.history.model import Schema, Table, Version
from tests.history.writes import State, any_write, create
from tests.system.client import Row, column, connect, eventually, fails, rows, value
from tests.system.past import TimeMachine, collect

SCHEMAS = ["a", "b", "c"]
TABLES = ["p", "q", "r"]
RETENTIONS = [0, 1, 3, 7, 30]


class Run:
    def __init__(self, machine: TimeMachine, seed: int, stack: ExitStack) -> None:
        self.machine, self.random, self.today = machine, Random(seed), 0
        self.schemas: dict[str, Schema] = {}
        self.dropped: list[tuple[str, int, Schema]] = []
        self.log: list[str] = []
        self.tally = Counter[str]()
        self._write_seconds = 0.0
        self._processes = stack.enter_context(ExitStack())
        self._start()

    def step(self) -> None:
        weights: dict[Callable[[], None], int] = {
            self.write: 70,
            self.transaction: 16,
            self.travel: 24,
            self.changes: 14,
            self.restore: 10,
            self.clone_table: 10,
            self.drop_table: 6,
            self.undrop_table: 8,
            self.swap: 6,
            self.set_retention: 6,
            self.clone_schema: 3,
            self.drop_schema: 2,
            self.undrop_schema: 3,
            self.pass_time: 4,
            self.collect: 10,
            self.crash: 2,
        }
        [step] = self.random.choices(list(weights), list(weights.values()))
        self.tally[step.__name__] += 1
        step()

    def finish(self) -> None:
        self.collect()
        self.crash()

        def dead_files() -> set[str]:
            # Again each time, since background work may yet replace a file, which then has its own retention.
            self.pass_time(max(RETENTIONS))
            self.collect()
            stored = {path for path in self.machine.stored() if path.endswith((".parquet", ".history"))}
            return stored ^ set(column(self.db, "SELECT path FROM system.micro_partitions"))

        eventually(lambda: not dead_files(), "the bucket has the tables' files and no other")
        self.crash()
        # No view lists manifests or deletion vectors, so only an empty bucket shows that none was overlooked.
        for name in self.schemas:
            self._execute(f"DROP SCHEMA {name} CASCADE")
        eventually(lambda: not dead_files() and not self.machine.stored(), "the bucket is empty")

    def write(self) -> None:
        name, table = self._table()
        sql, state = any_write(self.random, name, table.state)
        started = time.monotonic()
        self._execute(sql)
        self._write_seconds = time.monotonic() - started
        self._settle(name, table, state)

    def transaction(self) -> None:
        name, table = self._table()
        state = table.state
        self._execute(self.random.choice(["BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"]))
        for _ in range(self.random.randint(2, 4)):
            sql, after = any_write(self.random, name, state)
            if self.random.random() < 0.2:
                self._execute(f"SAVEPOINT s; {sql}; ROLLBACK TO s")
            else:
                self._execute(sql)
                state = after
        ending = self.random.choice(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"])
        self._execute(ending)
        self._settle(name, table, state if ending == "COMMIT" else table.state)

    def travel(self) -> None:
        name, table = self._table()
        moment, version = self._moment(table)
        self._compare(f"{name} AT ({moment})", version.state)
        if (oldest := table.oldest(self.today)) > 1:
            with fails("22023", "oldest available"):
                self._execute(f"TABLE {name} AT (VERSION => {oldest - 1})")

    def changes(self) -> None:
        name, table = self._table()
        moment, since = self._moment(table)
        self.log.append(sql := f"SELECT * FROM {name} CHANGES (SINCE {moment})")
        found = rows(self.db, sql)
        added, removed = ([row[:-1] for row in found if row[-1] == word] for word in ("insert", "delete"))
        if len({replace(each.state, rows=()) for each in table.versions[since.number - 1 :]}) == 1:
            then, now = Counter(since.state.rows), Counter(table.state.rows)
            assert (Counter(added), Counter(removed)) == (now - then, then - now)
        else:
            assert _core([*since.state.rows, *added]) == _core([*table.state.rows, *removed])

    def restore(self) -> None:
        name, table = self._table()
        moment, version = self._moment(table)
        self._execute(f"RESTORE TABLE {name} TO ({moment})")
        self._settle(name, table, version.state)

    def clone_table(self) -> None:
        (source, table), (name, schema, own) = self._table(), self._place()
        moment, version = self._moment(table)
        at, state = self.random.choice([(f"AT ({moment})", version.state), ("", table.state)])
        if name == source:
            return
        self._execute(f"CREATE OR REPLACE TABLE {name} CLONE {source} {at}")
        if own in schema.tables:
            schema.dropped.append((own, self.today, schema.tables[own]))
        schema.tables[own] = Table(table.days)
        self._settle(name, schema.tables[own], state)

    def drop_table(self) -> None:
        name, _ = self._table()
        schema, own = self._split(name)
        self._execute(f"DROP TABLE {name}")
        schema.dropped.append((own, self.today, schema.tables.pop(own)))

    def undrop_table(self) -> None:
        name, schema, own = self._place()
        kept = [each for each in schema.dropped if each[0] == own and self.today - each[1] < each[2].days]
        if not kept or own in schema.tables:
            with fails("42P07" if kept else "42P01"):
                self._execute(f"UNDROP TABLE {name}")
            return
        self._execute(f"UNDROP TABLE {name}")
        self.tally["tables undropped"] += 1
        schema.dropped = [each for each in schema.dropped if each is not kept[-1]]
        schema.tables[own] = kept[-1][2]
        self._audit(name, schema.tables[own])

    def swap(self) -> None:
        (left, one), (right, other) = self._table(), self._table()
        if left != right:
            self._execute(f"ALTER TABLE {left} SWAP WITH {right}")
            for name, table in ((left, other), (right, one)):
                schema, own = self._split(name)
                schema.tables[own] = table
                self._settle(name, table, table.state)

    def set_retention(self) -> None:
        name, table = self._table()
        table.kept(self.today)
        table.days = self.random.choice(RETENTIONS)
        self._execute(f"ALTER TABLE {name} SET DATA_RETENTION_TIME_IN_DAYS = {table.days}")

    def clone_schema(self) -> None:
        source, name = self.random.sample(SCHEMAS, 2)
        if source not in self.schemas:
            return
        self._execute(f"CREATE OR REPLACE SCHEMA {name} CLONE {source}")
        if name in self.schemas:
            self.dropped.append((name, self.today, self.schemas[name]))
        self.schemas[name] = Schema()
        for own, table in self.schemas[source].tables.items():
            clone = self.schemas[name].tables[own] = Table(table.days)
            self._settle(f"{name}.{own}", clone, table.state)

    def drop_schema(self) -> None:
        if (name := self.random.choice(SCHEMAS)) in self.schemas:
            self._execute(f"DROP SCHEMA {name} CASCADE")
            self.dropped.append((name, self.today, self.schemas.pop(name)))

    def undrop_schema(self) -> None:
        name = self.random.choice(SCHEMAS)
        kept = [each for each in self.dropped if each[0] == name and self.today - each[1] < each[2].days]
        if not kept:
            with fails("3F000"):
                self._execute(f"UNDROP SCHEMA {name}")
            return
        if name in self.schemas:
            # Out of the way, and out of the model, so that it hides no dropped schema of this name.
            self._execute(f"ALTER SCHEMA {name} RENAME TO aside; DROP SCHEMA aside CASCADE")
        self._execute(f"UNDROP SCHEMA {name}")
        self.tally["schemas undropped"] += 1
        self.dropped = [each for each in self.dropped if each is not kept[-1]]
        _, day, schema = kept[-1]
        self.schemas[name] = schema
        for own, table in list(schema.tables.items()):
            # One whose own retention has passed comes back only if the collector has not been.
            if self.today - day >= table.days and value(self.db, f"SELECT to_regclass('{name}.{own}') IS NULL"):
                del schema.tables[own]
            else:
                self._audit(f"{name}.{own}", table)

    def pass_time(self, days: int | None = None) -> None:
        days = days or self.random.choice([1, 1, 1, 2, 5])
        self.log.append(f"-- {days} days pass")
        self.machine.advance(timedelta(days=days))
        self.today += days

    def collect(self) -> None:
        self.log.append("ALTER SYSTEM RUN COLLECTOR")
        self.tally["files collected"] += collect(self.db)

    def crash(self) -> None:
        """In the middle of a statement. With no cache left, every version is then read from the bucket."""
        name, table = self._table()
        sql, state = any_write(self.random, name, table.state)
        sql, state = self.random.choice([(sql, state), (sql, state), ("ALTER SYSTEM RUN COLLECTOR", table.state)])
        self.log.append(f"{sql} -- kill -9")
        self.db.pgconn.send_query(sql.encode())
        # So that kills fall all through a write, and after it, on a machine of any speed.
        time.sleep(self.random.uniform(0, 2) * self._write_seconds)
        self.running.service.kill()
        self._processes.close()
        self.machine.server.drop_caches()
        self._start()
        has_landed = column(self.db, f"SHOW VERSIONS FOR TABLE {name}")[0] > len(table.versions)
        self.tally["writes that outran a crash"] += has_landed
        self._settle(name, table, state if has_landed else table.state)
        listed = "SELECT table_schema || '.' || table_name FROM system.tables WHERE dropped_at IS NULL"
        assert sorted(column(self.db, listed)) == sorted(self._tables())
        for name, table in self._tables().items():
            self._audit(name, table)

    def _start(self) -> None:
        self.running = self._processes.enter_context(self.machine.launch())
        self.db = self._processes.enter_context(closing(connect(self.running.dsn, prepare_threshold=None)))

    def _execute(self, sql: str) -> None:
        self.log.append(sql)
        self.db.execute(sql)

    def _tables(self) -> dict[str, Table]:
        return {f"{name}.{own}": it for name, schema in self.schemas.items() for own, it in schema.tables.items()}

    def _split(self, name: str) -> tuple[Schema, str]:
        schema, own = name.split(".")
        return self.schemas[schema], own

    def _place(self) -> tuple[str, Schema, str]:
        """A table's name, which may be free, in a schema that exists."""
        schema = self.random.choice(list(self.schemas) or SCHEMAS)
        if schema not in self.schemas:
            self._execute(f"CREATE SCHEMA {schema}")
            self.schemas[schema] = Schema()
        name = f"{schema}.{self.random.choice(TABLES)}"
        return name, *self._split(name)

    def _table(self) -> tuple[str, Table]:
        while len(self._tables()) < len(TABLES):
            name, schema, own = self._place()
            if own not in schema.tables:
                sql, state = create(self.random, name)
                self._execute(sql)
                schema.tables[own] = Table()
                self._settle(name, schema.tables[own], state)
        return self.random.choice(list(self._tables().items()))

    def _moment(self, table: Table) -> tuple[str, Version]:
        version = self.random.choice(table.kept(self.today))
        # The oldest version was committed before the retention began, so that time is out of reach.
        if self.today - version.day < table.days and self.random.random() < 0.5:
            return f"TIMESTAMP => '{version.committed}'", version
        return f"VERSION => {version.number}", version

    def _settle(self, name: str, table: Table, state: State) -> None:
        """After a commit. One that changed nothing need not be a version."""
        number, committed, *_ = rows(self.db, f"SHOW VERSIONS FOR TABLE {name}")[0]
        if number == len(table.versions):
            assert _bag(state) == _bag(table.state), "the change is not a version"
        else:
            assert number == len(table.versions) + 1
            table.versions.append(Version(number, self.today, committed, state))
        self._compare(name, state)

    def _compare(self, source: str, state: State) -> None:
        self.log.append(sql := f"SELECT * FROM {source}")
        cursor = self.db.execute(sql)
        assert tuple(each.name for each in cursor.description or []) == state.columns
        assert Counter(cursor.fetchall()) == Counter(state.rows)
        self.tally["comparisons"] += 1

    def _audit(self, name: str, table: Table) -> None:
        listed = column(self.db, f"SHOW VERSIONS FOR TABLE {name}")
        assert listed == list(range(len(table.versions), listed[-1] - 1, -1))
        assert table.oldest(self.today) <= listed[-1] <= table.kept(self.today)[0].number
        for number in listed:
            self._compare(f"{name} AT (VERSION => {number})", table.versions[number - 1].state)


def _bag(state: State) -> tuple[State, Counter[Row]]:
    return replace(state, rows=()), Counter(state.rows)


def _core(found: list[Row]) -> Counter[Row]:
    """Only the columns that every version has."""
    return Counter(row[:2] for row in found)
