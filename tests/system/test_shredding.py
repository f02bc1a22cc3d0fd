"""Frequent paths into documents prune and scan as columns do, and give the answers that the documents would."""

import json
import random
from typing import Any

import psycopg
import pytest

from tests.system.client import ON_BOTH, Connection, rows, value
from tests.system.plans import explain, profile

EVENT = "jsonb_build_object('n', n, 'device', jsonb_build_object('os', 'os ' || n / 1000), 'noise', {noise})"
NOISE = "jsonb_build_array(md5(n::text), md5((-n)::text))"
SHAPES: list[list[Any]] = [
    [1, -7, 300, 70_000, 2**40],
    [1.5, 2.25, -0.125, 3],
    [0.1234567890123456, 12345.678901234567, 2**70],
    ["ios", "", "12", " 7 ", "1.50", "true", "2030-01-02"],
    [True, False],
    [1, "x", [1], {"b": 2}, 1e100],
]
TYPES = ["text", "varchar(2)", "smallint", "int", "bigint", "numeric(12, 2)", "numeric", "float8", "boolean", "date"]


@pytest.fixture
def events(db: Connection) -> Connection:
    db.execute("CREATE TABLE events (payload variant)")
    for start in range(0, 10_000, 2000):
        numbers = f"generate_series({start}, {start + 1999}) AS s (n)"
        db.execute(f"INSERT INTO events SELECT {EVENT.format(noise=NOISE)} FROM {numbers}")
    return db


@pytest.mark.parametrize(
    ("condition", "partitions", "matches"),
    [
        ("payload:n::int = 2500", 1, 1),
        ("(payload ->> 'n')::bigint BETWEEN 1990 AND 2009", 2, 20),
        ("payload:device.os::text = 'os 3'", 1, 1000),
        ("payload #>> '{device,os}' IS NULL", 0, 0),
    ],
)
def test_a_path_rules_out_micro_partitions(events: Connection, condition: str, partitions: int, matches: int) -> None:
    query = f"SELECT count(*) FROM events WHERE {condition}"
    assert f"partitions: {partitions} of 5" in explain(events, f"ANALYZE {query}")
    assert value(events, query) == matches


def test_a_file_of_another_shape_leaves_the_rest_to_be_pruned(events: Connection) -> None:
    events.execute("""INSERT INTO events VALUES ('{"n": "2500"}')""")
    query = "SELECT count(*) FROM events WHERE payload:n::int = 2500"
    assert "partitions: 2 of 6" in explain(events, f"ANALYZE {query}")
    assert value(events, query) == 2


@ON_BOTH
def test_the_documents_are_not_read(events: Connection) -> None:
    query = "SELECT payload:device.os::text, count(*) FROM events WHERE payload:n::int % 2 = 0 GROUP BY 1"
    shredded = profile(events, query).bytes_read
    events.execute("SET native_operators = off")
    # Had they been read, they would now be cached.
    assert profile(events, query).bytes_read > 5 * shredded


def test_a_shape_that_changes_inside_a_file(db: Connection) -> None:
    number = "CASE WHEN n = 200000 THEN to_jsonb('5'::text) ELSE to_jsonb(n) END"
    db.execute(f"""
        CREATE TABLE t AS SELECT jsonb_build_object('n', {number}) AS j FROM generate_series(1, 300000) AS s (n)
    """)
    assert value(db, "SELECT count(*) FROM t WHERE j:n::int = 5") == 2


def outcome(db: Connection, query: str) -> object:
    try:
        return sorted(map(repr, rows(db, query)))
    except psycopg.DataError:
        # Which of several bad rows is met first is up to the threads.
        return "error"


@ON_BOTH
@pytest.mark.parametrize("seed", range(2))
def test_random_documents_give_the_same_answers_either_way(db: Connection, seed: int) -> None:
    draw = random.Random(seed)
    db.execute("CREATE TABLE t (id int, j variant)")
    shapes = {key: draw.choice(SHAPES) for key in "abc"}
    for start in range(0, 160, 40):
        documents = []
        for number in range(start, start + 40):
            a, b, c = (draw.choice([*shapes[key], None]) for key in "abc")
            members = {key: item for key, item in {"a": a, "b": b, "o": {"c": c}}.items() if draw.random() < 0.9}
            documents.append(f"({number}, '{json.dumps(members)}')")
        db.execute(f"INSERT INTO t VALUES {', '.join(documents)}")
        if draw.random() < 0.5:
            shapes[draw.choice("abc")] = draw.choice(SHAPES)
    db.execute("DELETE FROM t WHERE id % 7 = 0")
    for _ in range(60):
        path = draw.choice(["j:a", "j:b", "j:o.c", "(j ->> 'a')", "(j #>> '{o,c}')", "(j ->> 'b')"])
        to, row = draw.choice(TYPES), draw.randrange(160)
        query = draw.choice(
            [
                f"SELECT id, {path}::{to} FROM t",
                f"SELECT id, TRY_CAST({path} AS {to}) FROM t",
                f"SELECT {path}::{to}, count(*) FROM t WHERE id BETWEEN {row} AND {row + 2} GROUP BY 1",
                f"SELECT id FROM t WHERE id < {row} AND {path}::{to} IS NOT NULL",
                f"SELECT id FROM t WHERE TRY_CAST({path} AS int) > 1",
                f"SELECT CASE WHEN id = {row} THEN {path}::{to} END FROM t",
                f"SELECT k, {path}::{to} FROM (VALUES ({row}), (-1)) AS v (k) LEFT JOIN t ON id = k",
            ]
        )
        db.execute("SET native_operators = on")
        shredded = outcome(db, query)
        db.execute("SET native_operators = off")
        assert shredded == outcome(db, query), query
