"""Statements of every kind, mutated by token.

No input may name a place. The one stage is made here, on a scratch folder, and its paths are whole tokens. Statements
that take a URL or an address are not among the seeds, and `is_confined` stops any that mutation could spell.
"""

import re
import shutil
from pathlib import Path
from random import Random

from tests.fuzz.campaign import Case, Outcome
from tests.fuzz.mutate import NUMBERS, mutate
from tests.fuzz.subject import COPY_DONE, TIMEOUT, Subject, must
from tests.system.wire import Reply, Wire, query

HERE = Path(__file__).parent
TOKEN = re.compile(r"@files[\w/.]*|'[^']*'|\"[^\"]*\"|/\*\+|\*/|\$?\w+(?:\.\d+)?|::|=>|[-<>=!|#@?&~]+|\S")
NAMES_A_PLACE = re.compile(rb"url|endpoint|location|integration|coordinator|program|://|\.\.|'/", re.IGNORECASE)
STILL_THERE = "SELECT o.*, email, payload FROM orders o, customers, events, spare, recent, totals, shop.items LIMIT 0"
ODD_VALUES = [
    *["NULL", "''", "'é😀'", '""', '"Ab"', "x" * 70, "$1", "*", "DEFAULT", "true", "( )", "ARRAY [ ]", "( 1 , 2 )"],
    *["( SELECT 1 )", "( SELECT max ( id ) FROM orders )", "count ( * )", "rank ( ) OVER ( )", "random ( )", "now ( )"],
    *["nextval ( 'numbers' )", "generate_series ( 1 , 2 )", "'NaN' :: float8", "'infinity' :: timestamptz", "orders"],
    *["'-infinity' :: date", "INTERVAL '178000000y'", "'null' :: jsonb", "ARRAY [ NULL , 1 ]", "current_user"],
]
COLUMNS = "id customer_id amount placed_on status name email region tags payload"
# Words that can stand for one another.
FAMILIES = [
    COLUMNS,
    "orders customers events spare recent totals",
    "gone numbers hide own arrivals shop public system analyst reader bi",
    "int bigint smallint numeric float8 text date time timestamp timestamptz interval boolean uuid jsonb bytea variant",
    "TABLE VIEW SCHEMA DATABASE SEQUENCE STAGE PIPE WAREHOUSE ROLE USER COLUMN INDEX",
    "VERSION OFFSET TIMESTAMP STATEMENT",
    "sum count min max avg median array_agg listagg approx_count_distinct lag first_value",
]
# These keep a statement well formed, so that it gets past the parser. "_" is what was there.
AROUND_A_VALUE = [
    *["( SELECT _ )", "coalesce ( _ , NULL )", "max ( _ )", "min ( _ ) OVER ( )", "_ :: text", "( _ , _ )", "- _"],
    *["ARRAY [ _ ]", "to_jsonb ( _ )", "unnest ( ARRAY [ _ ] )", "( SELECT _ FROM spare s LIMIT 1 )", "( _ IS NULL )"],
]
AROUND_A_TABLE = [
    *["_ AT ( VERSION => 1 )", "_ CHANGES ( SINCE VERSION => 1 )", "_ BEFORE ( OFFSET => 0 )", "staddle . public . _"],
    *["_ TABLESAMPLE SYSTEM ( 50 )", "( SELECT * FROM _ LIMIT 0 )", "@files/in/orders.csv", "@files/lake"],
]
AROUND_A_QUERY = [
    "CREATE MATERIALIZED VIEW w AS _ ; UPDATE orders SET id = id + 1 ; SELECT * FROM w ; REFRESH MATERIALIZED VIEW w",
    "CREATE VIEW w AS _ ; ALTER TABLE orders RENAME TO renamed ; SELECT * FROM w , system . lineage",
    "CREATE ROW ACCESS POLICY w AS ( id bigint ) RETURNS boolean -> EXISTS ( _ ) ;"
    " ALTER TABLE spare ADD ROW ACCESS POLICY w ON ( id ) ; SELECT * FROM spare",
    *["CREATE TABLE w AS _", "EXPLAIN ANALYZE _", "COPY INTO @files/out/ FROM ( _ ) OVERWRITE = TRUE"],
    *["WITH w AS ( _ ) SELECT * FROM w UNION SELECT * FROM w", "SELECT * FROM spare , LATERAL ( _ ) w"],
    *["DELETE FROM orders WHERE EXISTS ( _ ) RETURNING *", "SET ROLE analyst ; _", "_ FOR UPDATE"],
]
KIN = {word: family.split() for family in FAMILIES for word in family.split()}


def lines_of(name: str) -> list[str]:
    return [line for line in (HERE / name).read_text().splitlines() if line and not line.startswith("--")]


def wrapped(random: Random, templates: list[str], tokens: list[str]) -> list[str]:
    return [token for word in random.choice(templates).split() for token in (tokens if word == "_" else [word])]


def is_confined(sql: bytes) -> bool:
    return not NAMES_A_PLACE.search(sql)


class Sql:
    def __init__(self, binary: Path, folder: Path) -> None:
        self._files = folder / "files"
        self._subject = Subject(binary, folder / "server", self._prepare, lifetime=3000)
        self.seeds = [TOKEN.findall(line) for line in lines_of("seeds.sql")]
        self._words = sorted({token for seed in self.seeds for token in seed})

    def _prepare(self, wire: Wire) -> None:
        shutil.rmtree(self._files, ignore_errors=True)
        (self._files / "in").mkdir(parents=True)
        (self._files / "in/orders.csv").write_text("id,customer_id,amount,placed_on,status\n7,1,2.50,2030-01-02,new\n")
        (self._files / "events.jsonl").write_text('{"device": {"os": "ios"}, "items": [{"sku": "a", "qty": 2}]}\n')
        must(wire, f"CREATE STAGE files URL = '{self._files.as_uri()}/'")
        for sql in lines_of("objects.sql"):
            must(wire, sql)

    def draw(self, random: Random) -> Case:
        while True:
            tokens = list(random.choice(self.seeds))
            is_query = tokens[0] == "SELECT" and ";" not in tokens
            for _ in range(random.choice([1, 1, 1, 1, 1, 2, 3])):
                self._mutate(random, tokens)
            if is_query and random.random() < 0.6:
                tokens = wrapped(random, AROUND_A_QUERY, tokens)
            # Most are undone, so that the objects which the seeds name last.
            case = self.case(tokens, is_undone=random.random() < 0.97)
            if is_confined(case.data):
                return case

    @staticmethod
    def case(tokens: list[str], is_undone: bool) -> Case:
        return Case(("BEGIN",) if is_undone else (), tuple(f"{token} ".encode() for token in tokens))

    def _mutate(self, random: Random, tokens: list[str]) -> None:
        at = random.randrange(len(tokens))
        end = at + random.choice([1, 1, 2, 3, 6])
        values = [index for index, token in enumerate(tokens) if token in KIN or re.match(r"['\d]", token)]
        match random.randrange(20):
            case 0 if len(tokens) > end - at:
                del tokens[at:end]
            case 1:
                tokens[at:at] = tokens[at:end]
            case 2:
                other = random.choice(self.seeds)
                start = random.choice([i for i, token in enumerate(other) if token == tokens[at]] or range(len(other)))
                tokens[at : random.choice([at, end, len(tokens)])] = other[start : start + random.choice([2, 5, 99])]
            case choice if choice > 3 and values:
                at = random.choice(values)
                tokens[at : at + 1] = self._other_value(random, tokens[at])
            case _:
                tokens[at : random.choice([at, at + 1])] = [random.choice(self._words)]

    def _other_value(self, random: Random, token: str) -> list[str]:
        if (token not in KIN or token in COLUMNS.split()) and random.random() < 0.65:
            return wrapped(random, random.choice([AROUND_A_VALUE, ODD_VALUES]), [token])
        if token in KIN["orders"] and random.random() < 0.4:
            return wrapped(random, AROUND_A_TABLE, [token])
        if token in KIN:
            return [random.choice(KIN[token])]
        if not token.startswith("'"):
            return [random.choice(NUMBERS)]
        text = mutate(random, token[1:-1].encode()).decode(errors="ignore")
        # A string that starts with @ is a stage's path.
        return ["'" + re.sub("[\0'@]", "", text) + "'"]

    def attempt(self, case: Case) -> Outcome:
        assert is_confined(case.data)

        def talk(wire: Wire) -> Reply:
            for sql in case.setting:
                wire.ask(query(sql))
            reply = wire.ask(query(case.data.decode()), until="ZG")
            while reply.kinds.endswith("G"):
                reply = wire.ask(COPY_DONE, until="ZG")
            cleaning = ["ROLLBACK", "DISCARD ALL", TIMEOUT]
            if "COMMIT" in reply.tags or not (case.setting or reply.sqlstates):
                cleaning.append(STILL_THERE)
            if not all(wire.ask(query(sql)).tags for sql in cleaning):
                self._subject.retire()
            return reply

        return self._subject.attempt(talk)

    def close(self) -> None:
        self._subject.close()
