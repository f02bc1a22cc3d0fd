"""Random queries and changes for a small star schema."""

import re
from dataclasses import dataclass, replace
from random import Random

TABLES = """
    CREATE TABLE sales (id int, shop int, item int, day date, qty int, price numeric(12, 2), weight float8);
    CREATE TABLE shops (id int, region text) DISTRIBUTED BY (id);
    CREATE TABLE items (id int, kind text) DISTRIBUTED REPLICATED
"""


@dataclass(frozen=True)
class Part:
    """A table's part in a query. Its texts name tables by their parts' letters, as in `s.qty`."""

    table: str
    link: str
    keys: tuple[str, ...]
    # Each filter implies those before it in its tuple.
    filters: tuple[tuple[str, ...], ...]
    # Exact sums and counts can follow a delete, and the others cannot.
    sums: tuple[str, ...]
    others: tuple[str, ...]


PARTS = {
    "s": Part(
        "sales",
        "",
        ("s.shop", "s.item", "s.day", "s.qty", "coalesce(s.qty, 0)"),
        (
            ("s.qty IS NOT NULL", "s.qty > 0", "s.qty >= 2", "s.qty IN (2, 4)"),
            ("s.day >= '2026-01-29'", "s.day > '2026-01-30'", "s.day BETWEEN '2026-02-01' AND '2026-02-02'"),
            ("s.shop <> 2", "s.shop < 2", "s.shop = 1"),
            ("(s.item = 1 OR s.item IS NULL)", "s.item IS NULL"),
        ),
        (
            "count(*)",
            "count(s.qty)",
            "sum(s.qty)",
            "avg(s.qty)",
            "sum(s.price)",
            "avg(s.price)",
            "sum(s.price * s.qty)",
        ),
        ("min(s.price)", "max(s.day)", "max(s.qty)", "sum(s.weight)", "bool_or(s.qty > 2)", "count(DISTINCT s.shop)"),
    ),
    "h": Part(
        "shops",
        "h.id = s.shop",
        ("h.id", "h.region"),
        (("h.region <> 'a'", "h.region = 'b'"),),
        ("count(h.region)",),
        ("min(h.region)",),
    ),
    "i": Part("items", "i.id = s.item", ("i.kind",), (("i.kind IS NULL",),), ("sum(i.id)",), ("max(i.kind)",)),
    "t": Part("sales", "t.qty = s.item", ("t.shop",), (("t.shop > 1", "t.shop > 2"),), ("sum(t.price)",), ()),
}
COARSER = {"s.day": "date_trunc('month', s.day)", "s.qty": "s.qty % 2", "h.region": "upper(h.region)", "h.id": "s.shop"}


@dataclass(frozen=True)
class Query:
    letters: str
    filters: tuple[str, ...]
    keys: tuple[str, ...]
    # Without any, it does not group.
    calls: tuple[str, ...]

    def text(self, random: Random) -> str:
        """Under new aliases, with its tables and conditions in a new order."""
        letters = some(random, tuple(self.letters), len(self.letters), len(self.letters))
        links = [" = ".join(random.sample(PARTS[it].link.split(" = "), 2)) for it in letters if it != "s"]
        conditions = random.sample([*links, *self.filters], len(links) + len(self.filters))
        sql = f"SELECT {', '.join(f'{it} AS c{n}' for n, it in enumerate(self.keys + self.calls))} FROM "
        tables = [f"{PARTS[letter].table} AS {letter}." for letter in letters]
        if len(tables) > 1 and random.random() < 0.5:
            sql += f"{' CROSS JOIN '.join(tables[:-1])} JOIN {tables[-1]} ON {' AND '.join(conditions)}"
        else:
            sql += ", ".join(tables) + (f" WHERE {' AND '.join(conditions)}" if conditions else "")
        if self.keys and self.calls:
            sql += f" GROUP BY {', '.join(self.keys)}"
        aliases = dict(zip(PARTS, random.sample("abxyz", len(PARTS)), strict=True))
        return re.sub(r"\b([shit])\.(\w*)", lambda it: f"{aliases[it[1]]}.{it[2]}".removesuffix("."), sql)


def some(random: Random, choices: tuple[str, ...], least: int, most: int) -> tuple[str, ...]:
    return tuple(random.sample(choices, min(len(choices), random.randint(least, most))))


def chains(letters: str) -> list[tuple[str, ...]]:
    return [chain for letter in letters for chain in PARTS[letter].filters]


def any_query(random: Random, letters: str | None = None) -> Query:
    letters = letters or random.choice(["s", "s", "sh", "sh", "shi", "st"])
    parts = [PARTS[letter] for letter in letters]
    filters = tuple(random.choice(chain) for chain in chains(letters) if random.random() < 0.12)
    keys = tuple(key for part in parts for key in part.keys)
    if random.random() < 0.15:
        return Query(letters, filters, some(random, keys, 2, 5), ())
    is_exact = random.random() < 0.6
    calls = tuple(call for part in parts for call in part.sums + (() if is_exact else part.others))
    return Query(letters, filters, some(random, keys, 0, 4), some(random, calls, 1, 5))


def query_near(random: Random, view: Query) -> Query:
    """Mostly one that the view can answer. Otherwise it differs in one way, which is where a rewrite would go wrong."""
    keys = tuple(COARSER.get(it, it) if random.random() < 0.3 else it for it in some(random, view.keys, 0, 3))
    usable = [chain for chain in chains(view.letters) if any(key in chain[0] for key in view.keys)]
    narrower = tuple(random.choice(chain) for chain in usable if random.random() < 0.3)
    calls = some(random, view.calls, 1, 3)
    query = Query(view.letters, view.filters + narrower, keys or (() if calls else view.keys), calls)
    stranger = any_query(random, view.letters)
    shifted = tuple(random.choice(chain) for chain in chains(view.letters) if set(chain) & set(view.filters))
    misses = [
        replace(query, filters=shifted),
        replace(query, filters=query.filters + stranger.filters),
        replace(query, keys=query.keys + stranger.keys[:1]),
        replace(query, calls=query.calls + stranger.calls[:1]),
    ]
    return random.choice(misses) if random.random() < 0.3 else query


def insert(random: Random, table: str, count: int) -> str:
    def maybe(value: object) -> str:
        return "NULL" if random.random() < 0.15 else f"'{value}'"

    def row() -> list[object]:
        if table != "sales":
            return [random.randint(0, 4), random.choice("abc")]
        # Now and then a price has more digits than any before it. Weights add up exactly, in any order.
        price = random.randint(-999, 999) * (10**6 if random.random() < 0.02 else 1) / 100
        day = random.choice(["2026-01-28", "2026-01-30", "2026-01-31", "2026-02-01", "2026-02-03"])
        return [
            random.randint(0, 99),
            *(random.randint(0, 4) for _ in "si"),
            day,
            random.randint(0, 4),
            price,
            price // 1 / 4,
        ]

    values = ", ".join(f"({', '.join(map(maybe, row()))})" for _ in range(count))
    return f"INSERT INTO {table} VALUES {values}"


def any_write(random: Random) -> str:
    number, dimension = random.randint(0, 4), random.choice(["shops", "items"])
    writes = {
        insert(random, "sales", random.randint(1, 6)): 8,
        insert(random, dimension, 2): 2,
        f"DELETE FROM sales WHERE {random.choice(['shop', 'qty', 'id % 9'])} = {number}": 2,
        f"DELETE FROM sales WHERE {random.choice(['qty IS NULL', 'price IS NULL', 'abs(price) > 100'])}": 1,
        f"DELETE FROM {dimension} WHERE id = {number}": 1,
        f"UPDATE sales SET qty = nullif((qty + 1) % 5, 3), price = -price WHERE item = {number}": 2,
        f"UPDATE shops SET region = '{random.choice('abc')}' WHERE id = {number}": 1,
        f"""MERGE INTO items USING (SELECT {number} AS id) AS new ON items.id = new.id
            WHEN MATCHED THEN UPDATE SET kind = NULL WHEN NOT MATCHED THEN INSERT VALUES (new.id, 'a')""": 1,
    }
    return random.choices(list(writes), list(writes.values()))[0]
