"""Under random changes and queries, answers with views and the result cache equal answers with neither.

For a long run: REUSE_SEEDS=50 REUSE_STEPS=200 pytest tests/system/test_reuse_property.py -s
"""

import os
from collections import Counter
from contextlib import closing
from random import Random

from bench.server import Running
from tests.system import star
from tests.system.client import Connection, column, connect, new_database, value
from tests.system.reuse import afresh, answer, scanned

SEEDS = int(os.environ.get("REUSE_SEEDS", "3"))
STEPS = int(os.environ.get("REUSE_STEPS", "10"))
VIEWS = 5
QUERIES_PER_STEP = 3
CACHE_HITS = """
    SELECT count(*) FROM system.query_history
    WHERE database_name = current_database() AND from_cache AND query_text LIKE '%-- unnamed'
"""


class Run:
    def __init__(self, db: Connection, other: Connection, seed: int) -> None:
        self.db, self.other, self.random = db, other, Random(seed)
        self.views: dict[str, star.Query] = {}
        self.asked: list[str] = []
        self.counts = Counter[str]()
        self.log = [f"-- seed {seed}"]
        self.execute(star.TABLES)
        for table, count in (("sales", 40), ("shops", 6), ("items", 6)):
            self.execute(star.insert(self.random, table, count))
        for number in range(VIEWS):
            self.create_view(f"v{number}")

    def execute(self, sql: str, db: Connection | None = None) -> None:
        self.log.append(f"{sql}; -- in another session" if db else f"{sql};")
        (db or self.db).execute(sql)

    def create_view(self, name: str) -> None:
        self.views[name] = star.any_query(self.random)
        self.execute(f"CREATE MATERIALIZED VIEW {name} AS {self.views[name].text(self.random)}")
        # The others are refreshed in the background, at moments that the seed does not decide.
        if self.random.random() < 0.6:
            self.execute(f"ALTER MATERIALIZED VIEW {name} SUSPEND")

    def step(self) -> None:
        actions = {self.write: 10, self.refresh: 5, self.reorganize: 3, self.transaction: 2, self.snapshot: 1}
        self.random.choices(list(actions), list(actions.values()))[0]()
        self.ask()

    def write(self) -> None:
        self.execute(star.any_write(self.random))

    def refresh(self) -> None:
        for name in star.some(self.random, tuple(self.views), 1, VIEWS):
            self.execute(f"REFRESH MATERIALIZED VIEW {name}")

    def reorganize(self) -> None:
        table, view = self.random.choice(["sales", "sales", "shops"]), self.random.choice(list(self.views))
        match self.random.randrange(8):
            case 0:
                self.execute(f"TRUNCATE {table}; {star.insert(self.random, table, 20 if table == 'sales' else 6)}")
            case 1:
                version = self.random.choice(column(self.db, f"SHOW VERSIONS FOR TABLE {table}")[:4])
                self.execute(f"RESTORE TABLE {table} TO (VERSION => {version})")
            case 2:
                self.execute(f"CREATE OR REPLACE TABLE spare CLONE {table}; {star.insert(self.random, table, 2)}")
                self.execute(f"ALTER TABLE {table} SWAP WITH spare")
            case 3:
                self.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT * FROM {table} WHERE id <> 1")
            case 4:
                self.execute(f"ALTER TABLE {table} ADD extra int DEFAULT 1; ALTER TABLE {table} DROP extra")
            case 5:
                self.execute(f"DROP MATERIALIZED VIEW {view}")
                self.create_view(view)
            case _:
                self.execute(f"OPTIMIZE TABLE {table}")

    def transaction(self) -> None:
        self.execute("BEGIN")
        for _ in range(self.random.randint(1, 3)):
            self.random.choice([self.write, self.write, self.refresh])()
        self.ask()
        self.execute(self.random.choice(["COMMIT", "ROLLBACK"]))

    def snapshot(self) -> None:
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT count(*) FROM sales")
        self.execute(star.any_write(self.random), self.other)
        self.execute(f"REFRESH MATERIALIZED VIEW {self.random.choice(list(self.views))}", self.other)
        self.ask()
        self.execute("COMMIT")

    def ask(self) -> None:
        name = self.random.choice(list(self.views))
        self.compare(f"SELECT * FROM {name}", self.views[name].text(self.random))
        for _ in range(QUERIES_PER_STEP):
            if self.asked and self.random.random() < 0.45:
                # From before the last change, or since.
                query = self.random.choice(self.asked[-3:])
            else:
                query = star.query_near(self.random, self.random.choice(list(self.views.values()))).text(self.random)
                self.asked.append(query)
            read = scanned(self.db, query)
            self.counts["queries"] += 1
            self.counts["from a view"] += bool(read & set(self.views))
            self.counts["from a view that is behind"] += bool(read & set(self.views) and read - set(self.views))
            self.compare(f"{query} -- unnamed", query)

    def compare(self, query: str, meaning: str) -> None:
        assert answer(self.db, query) == afresh(self.db, meaning), "\n".join([*self.log, query, meaning])


def test_answers_are_the_same_with_and_without_reuse(warehouse: Running) -> None:
    counts = Counter[str]()
    for seed in range(SEEDS):
        dsn = new_database(warehouse.dsn)
        with closing(connect(dsn)) as db, closing(connect(dsn)) as other:
            run = Run(db, other, seed)
            for _ in range(STEPS):
                run.step()
            counts += run.counts
            counts["from the cache"] += value(db, CACHE_HITS)
    print(dict(counts))
    assert counts["from a view"] >= counts["queries"] * 0.25
    assert counts["from a view that is behind"] >= counts["queries"] * 0.1
    assert counts["from the cache"] >= counts["queries"] * 0.08
