"""Times loads of CSV and JSON Lines, and a query on two JSON paths, beside DuckDB on the same files."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import duckdb

from bench import cache
from bench.compare import Answer, Row, difference
from bench.data import sql_string
from bench.engines.duckdb import FILE_NAME, connect, fetch
from bench.errors import BenchError
from bench.measure import Execute
from bench.server import Server
from bench.sizes import format_size

SPEEDUP_WANTED = 2
SLOWDOWN_ALLOWED = 1.5
EVENT_BYTES = 410

LINEITEM = """CREATE TABLE lineitem (
    l_orderkey bigint, l_partkey bigint, l_suppkey bigint, l_linenumber integer, l_quantity numeric(15, 2),
    l_extendedprice numeric(15, 2), l_discount numeric(15, 2), l_tax numeric(15, 2), l_returnflag text,
    l_linestatus text, l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text,
    l_comment text)"""
LINEITEM_SUMMARY = """SELECT count(*), sum(l_orderkey), sum(l_extendedprice), max(l_shipdate), sum(length(l_comment))
    FROM lineitem"""

# Pasted together as text, which is quick and lets a key be absent. No value needs escaping.
EVENTS = """SELECT concat(
    '{"id":', i, ',"ts":"', TIMESTAMP '2030-01-01' + to_seconds(i // 10),
    '","type":"', ['view', 'click', 'search', 'cart', 'purchase'][1 + pick(i, 1, 5)],
    '","session":"', md5((i // 8)::text),
    '","user":{"id":', pick(i // 8, 2, 1000000), ',"plan":"', ['free', 'team', 'pro'][1 + pick(i // 8, 3, 3)],
    '"},"device":{"os":"', ['ios', 'android', 'windows', 'macos', 'linux'][1 + pick(i, 4, 5)],
    '","version":"', pick(i, 5, 18), '.', pick(i, 6, 10), '","mobile":', pick(i, 4, 5) < 2,
    '},"geo":{"country":"', ['US', 'DE', 'IN', 'BR', 'JP', 'FR', 'GB', 'NO'][1 + pick(i, 7, 8)],
    '","city":"city ', pick(i, 8, 5000),
    '"},"page":{"url":"https://shop.example/catalog/products/', pick(i, 9, 100000),
    '","title":"Details of product ', pick(i, 9, 100000), '"},"duration_ms":', pick(i, 10, 60000),
    ',"tags":["tag', pick(i, 11, 50), '","tag', pick(i, 12, 50), '"]',
    CASE WHEN pick(i, 13, 2) = 0 THEN concat(',"referrer":"https://search.example/?q=', pick(i, 14, 10000), '"') END,
    CASE WHEN pick(i, 1, 5) = 4 THEN concat(
        ',"order":{"total":', pick(i, 15, 500), '.', 10 + pick(i, 16, 90),
        ',"items":[{"sku":"S', pick(i, 9, 100000), '","quantity":', 1 + pick(i, 17, 4), '}]}') END,
    '}') FROM range($count) AS numbers(i)"""
PICK = "CREATE MACRO pick(i, salt, choices) AS (hash(i * 32 + salt) % choices)::bigint"

BY_COUNTRY = "SELECT {country}, count(*) FROM {table} WHERE {os} = 'ios' GROUP BY 1"
COUNTRY, OS = "(v -> 'geo' ->> 'country')", "(v -> 'device' ->> 'os')"
ON_PATHS = BY_COUNTRY.format(table="events", country=COUNTRY, os=OS)
# DuckDB parses a document once for each operator, so it gets each path whole.
ON_DUCKDB_PATHS = BY_COUNTRY.format(table="events", country="(v ->> '$.geo.country')", os="(v ->> '$.device.os')")
ON_COLUMNS = BY_COUNTRY.format(table="plain", country="country", os="os")


@dataclass(frozen=True)
class Figure:
    """A time, and the rows that show whether the work was right."""

    seconds: float
    rows: list[Row]


def check_files(scale: float, json_bytes: int, binary: Path, memory_limit_bytes: int, runs: int) -> bool:
    csv, events = lineitem_file(scale), events_file(json_bytes)
    verdicts = []

    def report(title: str, ours: Figure, other: str, theirs: Figure, least: float) -> None:
        if problem := difference(Answer([theirs.rows], len(theirs.rows)), ours.rows):
            raise BenchError(f"{title}: the answer differs from that of {other}\n{problem}")
        ratio = theirs.seconds / ours.seconds
        verdicts.append(ratio >= least)
        print(
            f"{title}: staddle {ours.seconds:.4f} s, {other} {theirs.seconds:.4f} s,"
            f" {ratio:.2f}x as fast (at least {least:.2f}x)",
            flush=True,
        )

    with staddle(binary, memory_limit_bytes, csv) as execute:
        ours = load(execute, csv, [LINEITEM, f"COPY INTO lineitem FROM @src/{csv.name}"], LINEITEM_SUMMARY)
    with peer(memory_limit_bytes) as execute:
        copy = f"COPY lineitem FROM {sql_string(csv)} (HEADER)"
        theirs = load(execute, csv, [LINEITEM, copy, "CHECKPOINT"], LINEITEM_SUMMARY)
    report(f"load {format_size(csv.stat().st_size)} of CSV", ours, "duckdb", theirs, SPEEDUP_WANTED)

    count = "SELECT count(*) FROM events"
    with staddle(binary, memory_limit_bytes, events) as execute:
        statements = ["CREATE TABLE events (v variant)", f"COPY INTO events FROM @src/{events.name}"]
        ours = load(execute, events, statements, count)
        our_paths = warm(execute, ON_PATHS, runs)
        execute(f"CREATE TABLE plain AS SELECT {COUNTRY} AS country, {OS} AS os FROM events")
        our_columns = warm(execute, ON_COLUMNS, runs)
    with peer(memory_limit_bytes) as execute:
        create = f"CREATE TABLE events AS SELECT json AS v FROM read_ndjson_objects({sql_string(events)})"
        theirs = load(execute, events, [create, "CHECKPOINT"], count)
        their_paths = warm(execute, ON_DUCKDB_PATHS, runs)
    report(f"load {format_size(events.stat().st_size)} of JSON Lines", ours, "duckdb", theirs, SPEEDUP_WANTED)
    report("two paths", our_paths, "duckdb", their_paths, SPEEDUP_WANTED)
    report("two paths", our_paths, "plain columns", our_columns, 1 / SLOWDOWN_ALLOWED)
    return all(verdicts)


@contextmanager
def staddle(binary: Path, memory_limit_bytes: int, file: Path) -> Iterator[Execute]:
    with (
        cache.scratch() as scratch,
        Server(binary, scratch, memory_limit_bytes).start() as session,
    ):
        session.execute(f"CREATE STAGE src URL = {sql_string(file.parent.as_uri() + '/')}")
        yield session.execute


@contextmanager
def peer(memory_limit_bytes: int) -> Iterator[Execute]:
    with (
        cache.scratch() as scratch,
        connect(str(scratch / FILE_NAME), scratch, memory_limit_bytes) as connection,
    ):
        yield partial(fetch, connection)


def load(execute: Execute, file: Path, statements: list[str], summary: str) -> Figure:
    cache.warm(file)
    start = time.perf_counter()
    for statement in statements:
        execute(statement)
    return Figure(time.perf_counter() - start, execute(summary))


def warm(execute: Execute, query: str, runs: int) -> Figure:
    rows = execute(query)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        execute(query)
        times.append(time.perf_counter() - start)
    return Figure(median(times), rows)


def lineitem_file(scale: float) -> Path:
    def write(path: Path) -> None:
        program = Path(sys.executable).with_name("tpchgen-cli")
        command = [str(program), "csv", "--tables=lineitem", f"--scale-factor={scale:g}", f"--output-dir={path.parent}"]
        if subprocess.run(command, stdout=sys.stderr).returncode != 0:
            raise BenchError(f"{program.name} could not generate {path.name}")

    return cached(f"csv-sf{scale:g}", "lineitem.csv", write)


def events_file(size_bytes: int) -> Path:
    def write(path: Path) -> None:
        with duckdb.connect() as connection:
            connection.execute(f"SET enable_progress_bar = false; {PICK}")
            copy = f"COPY ({EVENTS}) TO {sql_string(path)} (FORMAT csv, HEADER false, QUOTE '', ESCAPE '')"
            connection.execute(copy, {"count": max(1, size_bytes // EVENT_BYTES)})

    return cached(f"jsonl-{size_bytes}", "events.jsonl", write)


def cached(folder: str, name: str, write: Callable[[Path], None]) -> Path:
    path = cache.folder("data", folder) / name
    if not path.exists():
        print(f"generating {folder}", file=sys.stderr)
        # Moved into place last, so an interrupted run leaves nothing that looks complete.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch, name))
            Path(scratch, name).rename(path)
    return path
